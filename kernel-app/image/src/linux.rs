//! The Linux-specific parts of the program.

use std::fs::File;
use std::io::Read;
use std::net::{IpAddr, ToSocketAddrs};

use hermit_perftest_common::{Console, FAILED, Setting};
use hermit_perftest_launch::{Job, Settings, program_names};
pub use ibv_hermit_vfio::{self as machine, Heap as Allocator};
use rustix::mm::{MlockAllFlags, mlockall};

use crate::console::Terminal;
use crate::drivers::Drivers;
use crate::libibverbs::Libibverbs;
use crate::{Refusal, stack, wrong_usage};

/// What a virtio card's pair of queues takes of the heap, at the usual MTU.
const RING_BYTES: u64 = 4 << 20;

/// The arguments. If the file is called by a program's name, as through a link, that name goes first.
pub fn command_line() -> Vec<String> {
    let mut words = std::env::args_os().map(|word| word.to_string_lossy().into_owned());
    let path = words.next().unwrap_or_default();
    let program = program_names().find(|&name| path.rsplit('/').next() == Some(name));
    program.map(String::from).into_iter().chain(words).collect()
}

/// A process runs one command.
pub fn next_command_line() -> Option<Vec<String>> {
    None
}

fn help() -> String {
    let names: String = program_names().map(|name| format!("\n  {name}")).collect();
    format!(
        "hermit-perftest's programs for Linux, on the devices of libibverbs.\n\n\
         Usage:\n  \
         hermit-perftest-native PROGRAM [FLAGS] [SERVER]\n  \
         PROGRAM [FLAGS] [SERVER]   through a link of that name, in perftest's place\n  \
         hermit-perftest-native --vfio PCI_ADDRESS --ip CIDR [SETTINGS] PROGRAM [FLAGS] [SERVER]\n\n\
         With --vfio, Hermit's own drivers run the card, and take the image's settings.\n\
         --lock-memory, before PROGRAM, locks all of the process's memory.\n\n\
         `PROGRAM --help` lists its flags. The programs are:{names}"
    )
}

/// Answers `--help` and `--version`, and refuses settings that libibverbs has no use for.
/// Returns `None` if the command is to run.
pub fn run_own(
    settings: &[String],
    command: &[String],
    console: &dyn Console,
) -> Option<Result<u8, Refusal>> {
    if !settings.iter().any(|word| word == "--vfio")
        && let Some(setting) = Settings::first_for_a_machine(settings)
    {
        let message =
            format!("{setting} sets up our own drivers; on Linux leave it out, or give --vfio");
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

pub fn run(mut settings: Settings, job: &Job, console: &mut Terminal) -> Result<u8, Refusal> {
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let mut conditions = vec![(Setting::System.name(), format!("Linux {}", release.trim()))];
    let has_own_drivers = !settings.vfio.is_empty();
    if has_own_drivers {
        // The heap can grow, but should not while a test is timed.
        let heap_len = job.memory_needed() + RING_BYTES * job.threads() as u64;
        machine::open(&settings.vfio, heap_len as usize).map_err(|message| (FAILED, message))?;
        settings.scatter_to_cqe &=
            std::env::var_os("MLX5_SCATTER_TO_CQE").is_none_or(|it| it != "0");
        conditions.push((Setting::Vfio.name(), settings.vfio.join(", ")));
    }
    if settings.lock_memory {
        mlockall(MlockAllFlags::CURRENT | MlockAllFlags::FUTURE).map_err(|error| {
            (FAILED, format!("--lock-memory: {error}; run it as root, or raise `ulimit -l`"))
        })?;
        conditions.push(("memory", "locked".into()));
    }
    settings.conditions.splice(..0, conditions.into_iter().map(|(name, it)| (name.into(), it)));
    if has_own_drivers {
        stack::run::<Drivers>(&settings, job, console)
    } else {
        stack::run::<Libibverbs>(&settings, job, console)
    }
}
