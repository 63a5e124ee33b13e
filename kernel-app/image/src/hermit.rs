//! The Hermit-specific parts of the program.

pub use std::alloc::System as Allocator;

use hermit_perftest_common::Console;
use hermit_perftest_launch::{Job, SELF_TEST, Settings};
pub use ibv_hermit_platform as machine;

use crate::console::Terminal;
use crate::drivers::Drivers;
use crate::{Refusal, self_test, stack, wrong_usage};

pub fn command_line() -> Vec<String> {
    std::env::args().skip(1).collect()
}

/// Waits for the launcher's next command line, which is a JSON array of its words.
pub fn next_command_line() -> Option<Vec<String>> {
    // SAFETY: the last job has returned, and has dropped its devices.
    unsafe { machine::pci::release_all() };
    serde_json::from_slice(&machine::read_serial_line()).ok()
}

/// Runs the command if it is the self-test. Returns `None` for any other command.
pub fn run_own(
    settings: &[String],
    command: &[String],
    console: &dyn Console,
) -> Option<Result<u8, Refusal>> {
    let (_, arguments) = command.split_first().filter(|(name, _)| *name == SELF_TEST)?;
    let settings = Settings::parse(settings).map_err(wrong_usage);
    Some(settings.and_then(|(settings, _)| self_test::run(&settings, arguments, console)))
}

pub fn read_file(_name: &str) -> Result<Vec<u8>, String> {
    Err("a guest has no files; give --config the node's JSON itself, or let the launcher carry the file in".into())
}

pub fn run(settings: Settings, job: &Job, console: &mut Terminal) -> Result<u8, Refusal> {
    if !settings.vfio.is_empty() || settings.lock_memory {
        return Err(wrong_usage("--vfio and --lock-memory are for the Linux build".into()));
    }
    stack::run::<Drivers>(&settings, job, console)
}
