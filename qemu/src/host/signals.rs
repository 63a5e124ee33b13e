//! The signals that ask the launcher to end.

use std::{io, thread};

use procfs::process::Process;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

/// Whether SIGHUP is ignored, as it is under nohup.
fn ignores_hang_ups() -> bool {
    let status = Process::myself().and_then(|process| process.status());
    status.is_ok_and(|status| status.sigign >> (SIGHUP - 1) & 1 == 1)
}

/// Runs `report` on a thread of its own at the first such signal. It must call its argument, which ends the
/// process as the signal would have. It can hold a lock until then.
pub fn on_interruption(report: impl FnOnce(&dyn Fn()) + Send + 'static) -> io::Result<()> {
    let mut signals =
        Signals::new([SIGINT, SIGTERM].into_iter().chain((!ignores_hang_ups()).then_some(SIGHUP)))?;
    thread::spawn(move || {
        signals.forever().next().map(|signal| report(&|| _ = emulate_default_handler(signal)))
    });
    Ok(())
}
