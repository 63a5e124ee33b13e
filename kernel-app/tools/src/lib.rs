//! The programs that perftest lacks, over any verbs device. [`NAMES`] lists them.
//!
//! The crate knows no device and no operating system. [`parse`] needs neither, so a launcher can
//! learn from it what a command needs before it boots a machine.
#![no_std]
#![deny(unsafe_code)]

extern crate alloc;

mod connection;
mod control;
mod control_time;
mod device_check;
mod failure;
mod flags;
mod irq_latency;
mod machine;
mod mr_reg;
mod mr_reg_time;
mod multi_mr;
mod os_noise;
mod pattern;
mod report;
mod sample_stream;
mod series;

use alloc::boxed::Box;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::net::Ipv4Addr;

pub use control_time::ControlTimes;
pub use device_check::{check_device, describe_device};
use hermit_perftest_common::Environment;
use ibv_hermit::Device;
use ibv_hermit::dmabuf::{MemoryKind, MemorySource};
pub use irq_latency::{NO_WAKE_UP, WakeUps};
pub use os_noise::Noise;
pub use pattern::mr_reg_pattern;
pub use report::{FORMAT, VERSION};
pub use series::Series;

use crate::flags::{Common, Parsed, Tool};
use crate::report::{Port, Report};

/// The tools' names.
pub const NAMES: [&str; 7] = [
    multi_mr::Options::NAME,
    mr_reg::Options::NAME,
    mr_reg_time::Options::NAME,
    sample_stream::Options::NAME,
    os_noise::Options::NAME,
    irq_latency::Options::NAME,
    control_time::Options::NAME,
];

/// The heap that every tool needs for its queues, its report and the connection manager.
const BASE_MEMORY: u64 = 8 << 20;

/// What a command line asks for.
#[derive(Clone, Debug)]
pub enum Request {
    /// A run.
    Run(Box<Command>),
    /// This text, such as the help, and nothing else.
    Print(String),
}

#[derive(Clone, Debug)]
enum Options {
    MultiMr(multi_mr::Options),
    MrReg(mr_reg::Options),
    MrRegTime(mr_reg_time::Options),
    SampleStream(Box<sample_stream::Options>),
    OsNoise(os_noise::Options),
    IrqLatency(irq_latency::Options),
    ControlTime(control_time::Options),
}

/// One side's run of a tool.
#[derive(Clone, Debug)]
pub struct Command {
    common: Common,
    options: Options,
}

/// Reads `TOOL FLAGS [SERVER]`. The error is the message for a wrong usage.
///
/// `read_file` is asked for the contents of the file that `--config` names, if any. Its error is
/// shown after that name. A value that starts with `{` is the contents, and names no file.
pub fn parse(
    words: &[String],
    read_file: impl FnOnce(&str) -> Result<Vec<u8>, String>,
) -> Result<Request, String> {
    fn request<T>(parsed: Parsed<T>, wrap: impl FnOnce(T) -> Options) -> Request {
        match parsed {
            Parsed::Print(text) => Request::Print(text),
            Parsed::Run(common, own) => Request::Run(Command { common, options: wrap(own) }.into()),
        }
    }
    let (name, arguments) = words.split_first().map_or(("", words), |(name, rest)| (name, rest));
    Ok(match name {
        multi_mr::Options::NAME => request(flags::parse(arguments)?, Options::MultiMr),
        mr_reg::Options::NAME => request(flags::parse(arguments)?, Options::MrReg),
        mr_reg_time::Options::NAME => request(flags::parse(arguments)?, Options::MrRegTime),
        sample_stream::Options::NAME => {
            request(sample_stream::parse(arguments, read_file)?, |own| {
                Options::SampleStream(own.into())
            })
        }
        os_noise::Options::NAME => request(flags::parse(arguments)?, Options::OsNoise),
        irq_latency::Options::NAME => request(flags::parse(arguments)?, Options::IrqLatency),
        control_time::Options::NAME => request(flags::parse(arguments)?, Options::ControlTime),
        _ => return Err(format!("there is no tool {name:?}; choose from {}", NAMES.join(", "))),
    })
}

/// The position of SERVER among the arguments of the tool with this name.
pub fn server_position(name: &str, arguments: &[String]) -> Option<usize> {
    match name {
        multi_mr::Options::NAME => flags::server_position::<multi_mr::Options>(arguments),
        sample_stream::Options::NAME => flags::server_position::<sample_stream::Options>(arguments),
        irq_latency::Options::NAME => flags::server_position::<irq_latency::Options>(arguments),
        _ => None,
    }
}

/// The flags to put before the user's on a server that is booted for one client. They make it
/// listen regardless of its configuration file, and exit when that client is done.
pub fn pair_server_flags(name: &str) -> &'static [&'static str] {
    if name == sample_stream::Options::NAME { &["--sink", "--one_source"] } else { &[] }
}

impl Command {
    /// Whether it talks to another machine.
    pub fn has_peer(&self) -> bool {
        matches!(
            self.options,
            Options::MultiMr(_) | Options::SampleStream(_) | Options::IrqLatency(_)
        )
    }

    /// Whether it measures the system under the verbs. The idle policy does not change such a figure.
    pub fn measures_the_system(&self) -> bool {
        matches!(
            self.options,
            Options::OsNoise(_) | Options::IrqLatency(_) | Options::ControlTime(_)
        )
    }

    /// Whether `-U` makes it list its samples.
    pub fn can_list_samples(&self) -> bool {
        matches!(self.options, Options::OsNoise(_) | Options::IrqLatency(_))
    }

    /// The address that it connects to.
    pub fn server(&self) -> Option<Ipv4Addr> {
        match &self.options {
            Options::SampleStream(own) => own.node.remote.map(|remote| *remote.ip()),
            _ => self.common.server,
        }
    }

    /// The address that its configuration file expects this machine to have.
    pub fn local_address(&self) -> Option<Ipv4Addr> {
        let Options::SampleStream(own) = &self.options else { return None };
        own.node.local.map(|local| *local.ip()).filter(|ip| !ip.is_unspecified())
    }

    /// The same command line for a machine without files: `--config` holds the chosen node's JSON
    /// instead of a file name. The node depends on the side, so parse each side's own arguments.
    pub fn portable_words(&self) -> Vec<String> {
        let arguments = match &self.options {
            Options::SampleStream(own) => own.portable(&self.common.arguments),
            _ => self.common.arguments.clone(),
        };
        [self.common.program.into()].into_iter().chain(arguments).collect()
    }

    /// A note on what its file holds besides the node. A run prints it, but a run of
    /// [`portable_words`](Self::portable_words) cannot.
    pub fn unread_config(&self) -> Option<&str> {
        let Options::SampleStream(own) = &self.options else { return None };
        own.unread_config.as_deref()
    }

    /// The verbs device that it names.
    pub fn device(&self) -> Option<&str> {
        self.common.device.as_deref()
    }

    /// The file that `--out_json` writes.
    pub fn json_file(&self) -> Option<&str> {
        self.common.json_file.as_deref()
    }

    /// An upper bound on the command's heap use, in bytes.
    pub fn memory_needed(&self) -> u64 {
        BASE_MEMORY
            + match &self.options {
                Options::MultiMr(own) => own.memory_needed(),
                Options::MrReg(own) => own.memory_needed(),
                Options::MrRegTime(own) => own.memory_needed(),
                Options::SampleStream(own) => own.memory_needed(),
                Options::OsNoise(own) => own.memory_needed(),
                Options::IrqLatency(own) => own.memory_needed(),
                Options::ControlTime(own) => own.memory_needed(),
            }
    }

    /// The memory that it wants from a PCI device, and how many bytes.
    pub fn pci_memory(&self) -> Option<(MemoryKind, usize)> {
        let Options::MrReg(own) = &self.options else { return None };
        own.kind()
            .filter(|kind| *kind != MemoryKind::Host && own.gpu.is_none())
            .map(|kind| (kind, own.size as usize))
    }
}

/// Runs one side of a tool and returns its exit status. Only `mr_reg` uses `memory`.
pub fn run<D: Device>(
    command: &Command,
    environment: &Environment<'_, D>,
    memory: &dyn MemorySource,
) -> u8 {
    let mut report = Report::new(&command.common, environment);
    let sends = command.has_peer() || matches!(command.options, Options::ControlTime(_));
    let outcome = Port::choose(environment.context, &command.common, sends).and_then(|port| {
        match &command.options {
            Options::MultiMr(own) => multi_mr::run(own, &port, &mut report),
            Options::MrReg(own) => mr_reg::run(own, &port, memory, &mut report),
            Options::MrRegTime(own) => mr_reg_time::run(own, &mut report),
            Options::SampleStream(own) => sample_stream::run(own, &port, &mut report),
            Options::OsNoise(own) => os_noise::run(own, &mut report),
            Options::IrqLatency(own) => irq_latency::run(own, &port, &mut report),
            Options::ControlTime(own) => control_time::run(own, &port, &mut report),
        }
    });
    report.finish(outcome, command.memory_needed())
}
