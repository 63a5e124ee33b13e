//! Takes functions from the host for a run, and gives them back however the launcher ends.
//!
//! A killed process cannot restore anything, so a second process, the guardian, does it. The
//! guardian reads the saved state from a socket, and restores it when the launcher closes the
//! socket or dies.

use std::fs::{File, TryLockError};
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::binding::{BIND_TIMEOUT, Driver, bind_to_vfio};
use crate::host::port::{self, Snapshot};
use crate::host::process::{inherit, this_program};
use crate::host::sysfs::Function;
use crate::host::wait_until;
use crate::terminal::streams;

/// The hidden command that a guardian runs.
pub const GUARDIAN_COMMAND: &str = "restore-driver";

/// Each function's driver and settings from before the run.
#[derive(Serialize, Deserialize)]
struct Saved(Vec<(Driver, Snapshot)>);

impl Saved {
    /// Restores everything, continuing after failures. Returns what could not be restored.
    fn restore(self) -> Vec<String> {
        let mut failures = Vec::new();
        let mut snapshots = Vec::new();
        for (driver, snapshot) in self.0 {
            match driver.restore() {
                Ok(()) => snapshots.push(snapshot),
                Err(error) => {
                    failures.push(format!("{error:#}"));
                    let function = snapshot.function();
                    failures.extend(
                        snapshot.describe().iter().map(|it| format!("{function} had {it}")),
                    );
                }
            }
        }
        failures.extend(port::restore(snapshots));
        failures
    }
}

fn outcome(failures: &[String]) -> Result<()> {
    ensure!(failures.is_empty(), "the host is not as it was:\n  {}", failures.join("\n  "));
    Ok(())
}

/// The guardian's main function. It sends the outcome to the launcher or, if the launcher is gone,
/// returns it.
pub fn restore_when_input_ends(functions: &[String]) -> Result<()> {
    let mut launcher = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut input = Vec::new();
    _ = launcher.read_to_end(&mut input);
    // The launcher changes nothing before it has sent the whole state.
    let saved: Saved = serde_json::from_slice(&input)
        .with_context(|| format!("no saved state of {}", functions.join(", ")))?;
    let failures = saved.restore();
    launcher.write_all(&serde_json::to_vec(&failures)?).or_else(|_| outcome(&failures))
}

struct Guardian {
    process: Child,
    socket: UnixStream,
    /// The launcher's own copy, in case the guardian is killed.
    saved: Saved,
}

impl Guardian {
    /// Starts the guardian, which holds `locks` until it has restored the host.
    fn start(saved: Saved, locks: &[File]) -> Result<Self> {
        let (mut socket, its_end) = UnixStream::pair()?;
        let mut command = this_program();
        command.arg(GUARDIAN_COMMAND);
        command.args(saved.0.iter().map(|(_, snapshot)| snapshot.function().to_string()));
        command.stdin(OwnedFd::from(its_end)).stdout(Stdio::null());
        for lock in locks {
            inherit(&mut command, lock.try_clone()?.into());
        }
        // A signal that ends the launcher often goes to its whole group, session or service.
        let detach = || {
            for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM] {
                // SAFETY: ignoring a signal installs no handler.
                unsafe { libc::signal(signal, libc::SIG_IGN) };
            }
            Ok(rustix::process::setsid().map(drop)?)
        };
        // SAFETY: the closure makes only system calls, and neither allocates nor locks.
        let process = unsafe { command.pre_exec(detach) }.spawn()?;
        drop(command);
        socket.write_all(&serde_json::to_vec(&saved)?)?;
        Ok(Self { process, socket, saved })
    }

    fn restore(mut self) -> Result<()> {
        _ = self.socket.shutdown(Shutdown::Write);
        let failures = serde_json::from_reader(io::BufReader::new(&self.socket));
        _ = self.process.wait();
        outcome(&failures.unwrap_or_else(|_| self.saved.restore()))
    }
}

/// One run's exclusive use of some PCI functions.
pub struct Loan {
    /// The functions that are not already bound to VFIO.
    from_host: Vec<Function>,
    /// Locks on the functions' sysfs folders.
    locks: Vec<File>,
    guardian: Option<Guardian>,
}

impl Loan {
    /// Locks the functions, waiting briefly for an earlier run's guardian. Functions that do not
    /// exist are left out.
    pub fn take(functions: &[Function]) -> Result<Self> {
        let mut loan = Self { from_host: Vec::new(), locks: Vec::new(), guardian: None };
        for &function in functions.iter().filter(|function| function.folder().exists()) {
            let lock = File::open(function.folder())?;
            let is_free = || !matches!(lock.try_lock(), Err(TryLockError::WouldBlock));
            if !wait_until(BIND_TIMEOUT, is_free) {
                bail!("another run has {function}; wait for it to end, or pass another port or VF");
            }
            loan.locks.push(lock);
            loan.from_host.extend((!function.is_bound_to_vfio()).then_some(function));
        }
        Ok(loan)
    }

    /// Saves the functions' drivers and settings. They are restored when the loan is dropped, or
    /// the process ends.
    pub fn save(&mut self) -> Result<()> {
        if self.guardian.is_some() || self.from_host.is_empty() {
            return Ok(());
        }
        let save = |&function| (Driver::of(function), Snapshot::take(function));
        let saved = Saved(self.from_host.iter().map(save).collect());
        let problems = Vec::from_iter(saved.0.iter().flat_map(|(_, it)| it.problems.clone()));
        ensure!(problems.is_empty(), problems.join("\nerror: "));
        let guardian = Guardian::start(saved, &self.locks);
        self.guardian =
            Some(guardian.context("cannot start the process that would restore the host")?);
        Ok(())
    }

    /// Saves the functions' state, and binds them to VFIO.
    pub fn bind_to_vfio(&mut self) -> Result<()> {
        self.save()?;
        self.from_host.iter().copied().try_for_each(bind_to_vfio)
    }

    /// Restores what was saved. The error lists all that differs from it.
    pub fn restore(&mut self) -> Result<()> {
        self.guardian.take().map_or(Ok(()), Guardian::restore)
    }

    /// As [`restore`](Self::restore), but it prints the error, and returns whether there was none.
    pub fn give_back(&mut self) -> bool {
        self.restore().inspect_err(|error| streams::eprint(format!("error: {error:#}"))).is_ok()
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.give_back();
    }
}
