//! The Linux-specific parts of the program.

use std::fs::File;
use std::io::Read;
use std::net::{IpAddr, Ipv4Addr, ToSocketAddrs};
use std::thread;
use std::time::Duration;

use hermit_perftest_bench::options::Options;
use hermit_perftest_common::values::cpu_list;
use hermit_perftest_common::{Console, FAILED};
use hermit_perftest_launch::{Job, Settings, program_names};
use ibv_hermit::{Context, DeviceAttributes};
use ibv_hermit_hal::tcp::Tcp;
use ibv_hermit_linux::{LinuxDevice, SystemTcp};
use rustix::thread::{CpuSet, sched_setaffinity};

use crate::{Refusal, not_opened, wrong_usage};

/// The arguments. If the file is called by a program's name, as through a link, that name goes first.
pub fn command_line() -> Vec<String> {
    let mut words = std::env::args_os().map(|word| word.to_string_lossy().into_owned());
    let path = words.next().unwrap_or_default();
    let program = program_names().find(|&name| path.rsplit('/').next() == Some(name));
    program.map(String::from).into_iter().chain(words).collect()
}

fn help() -> String {
    let names: String = program_names().map(|name| format!("\n  {name}")).collect();
    format!(
        "hermit-perftest's programs for Linux, on the devices of libibverbs.\n\n\
         Usage:\n  \
         hermit-perftest-native PROGRAM [FLAGS] [SERVER]\n  \
         PROGRAM [FLAGS] [SERVER]   through a link of that name, in perftest's place\n\n\
         `PROGRAM --help` lists its flags. The programs are:{names}"
    )
}

/// Answers `--help` and `--version`, and refuses settings that apply only to a Hermit guest.
/// Returns `None` if the command is to run.
pub fn run_own(
    settings: &[String],
    command: &[String],
    console: &dyn Console,
) -> Option<Result<u8, Refusal>> {
    if let Some(setting) = Settings::first_for_a_machine(settings) {
        let message = format!("{setting} sets up a Hermit guest; on Linux leave it out");
        return Some(Err(wrong_usage(message)));
    }
    console.output(&match command.first()?.as_str() {
        "-h" | "--help" => help(),
        "-V" | "--version" => format!("hermit-perftest-native {}", env!("CARGO_PKG_VERSION")),
        _ => return None,
    });
    Some(Ok(0))
}

pub fn read_file(name: &str) -> Result<Vec<u8>, String> {
    let mut contents = Vec::new();
    // Caps the read, as a device file may be endless. The parser's own limit is far lower.
    let read = File::open(name).and_then(|file| file.take(16 << 20).read_to_end(&mut contents));
    read.map(|_| contents).map_err(|error| error.to_string())
}

pub fn resolve(name: &str) -> Result<Vec<IpAddr>, String> {
    let addresses = (name, 0).to_socket_addrs().map_err(|error| error.to_string())?;
    Ok(addresses.map(|address| address.ip()).collect())
}

/// Runs `test` where `--pin_cores` or `--numa_node` asks. Its memory comes from the same node,
/// since Linux places a page where it is first touched.
pub fn on_chosen_cpu<T>(options: &Options, test: impl FnOnce() -> T) -> Result<T, String> {
    let (flag, cpus) = match options.numa_node() {
        Some(node) => {
            let list =
                std::fs::read_to_string(format!("/sys/devices/system/node/node{node}/cpulist"));
            let cpus = list.ok().and_then(|list| cpu_list(&list).ok());
            (
                "--numa_node",
                cpus.ok_or(format!(
                    "--numa_node: no CPU belongs to node {node}; `lscpu` lists them"
                ))?,
            )
        }
        None => ("--pin_cores", options.pinned_cpus().into()),
    };
    if !cpus.is_empty() {
        pin(flag, &cpus)?;
    }
    Ok(test())
}

/// Lets the calling thread run only on these CPUs.
fn pin(flag: &str, cpus: &[usize]) -> Result<(), String> {
    let mut set = CpuSet::new();
    cpus.iter().for_each(|&cpu| set.set(cpu));
    sched_setaffinity(None, &set).map_err(|_| {
        format!("{flag}: this process may run on none of those CPUs; `lscpu` lists them")
    })
}

/// As [`Threads::run`](hermit_perftest_bench::Threads::run). With `--pin_cores` each has its own CPU.
pub fn run_threads(
    options: &Options,
    work: &(dyn Fn(usize) + Sync),
    own: &mut dyn FnMut(),
) -> Result<(), String> {
    let move_to_cpu_of = |thread: usize| {
        options.pinned_cpus().get(thread).map_or(Ok(()), |&cpu| pin("--pin_cores", &[cpu]))
    };
    // Tries every CPU first, since threads that have started cannot be called off from here.
    (0..options.threads()).try_for_each(move_to_cpu_of)?;
    thread::scope(|scope| {
        for thread in (1..options.threads()).rev() {
            // A thread inherits the CPUs of the one that starts it.
            _ = move_to_cpu_of(thread);
            scope.spawn(move || work(thread));
        }
        _ = move_to_cpu_of(0);
        own();
    });
    Ok(())
}

/// The card or the kernel answers the peer, so the thread can sleep.
pub fn rest(_: &Context<LinuxDevice>) {
    thread::sleep(Duration::from_millis(10));
}

pub struct Device {
    context: Context<LinuxDevice>,
    second: Option<Context<LinuxDevice>>,
    for_other_threads: Vec<Context<LinuxDevice>>,
    tcp: SystemTcp,
}

impl Device {
    pub fn open(_: &Settings, job: &Job, _: &dyn Console) -> Result<Self, Refusal> {
        let context = ibv_hermit_system::open(job.device()).map_err(not_opened)?;
        let address = LinuxDevice::ip_address(&context);
        let tcp =
            SystemTcp::new(address.unwrap_or(Ipv4Addr::UNSPECIFIED)).on_port(context.device(), 1);
        // Each port of a ConnectX is a device of its own.
        let DeviceAttributes { name: own, ports, .. } = context.attributes();
        let names = (job.has_two_ports() && ports == 1).then(ibv_hermit_system::device_names);
        let next = names.into_iter().flatten().skip_while(|name| name != own).nth(1);
        let second = next.map(|name| ibv_hermit_system::open(Some(&name))).transpose();
        // A context has its own doorbells and locks.
        let threads = if let Job::Perftest(options) = job { options.threads() } else { 1 };
        let others = (1..threads).map(|_| LinuxDevice::open(own).map(Context::new));
        let for_other_threads =
            others.collect::<Result<_, _>>().map_err(|error| (FAILED, error.to_string()))?;
        Ok(Self { context, second: second.map_err(not_opened)?, for_other_threads, tcp })
    }

    /// The device of the second port, if the job wants one and there is one.
    pub fn second(&self) -> Option<&Context<LinuxDevice>> {
        self.second.as_ref()
    }

    pub fn for_other_threads(&self) -> &[Context<LinuxDevice>] {
        &self.for_other_threads
    }

    pub fn context(&self) -> &Context<LinuxDevice> {
        &self.context
    }

    pub fn tcp(&self) -> &dyn Tcp {
        &self.tcp
    }

    pub fn conditions(&self) -> Vec<(&'static str, String)> {
        let mhz = self.context.hz() as f64 / 1e6;
        let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
        vec![
            ("clock", format!("TSC at {mhz:.3} MHz, measured against the system's clock")),
            ("idle_policy", "spin".into()),
            ("system", format!("Linux {}", release.trim())),
        ]
    }
}
