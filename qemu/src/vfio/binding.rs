//! Lends a function to VFIO, and gives it back to its driver however the launcher ends.
//!
//! A killed process restores nothing. So a second process, the guardian, does it: it waits on a pipe
//! that the kernel closes when the launcher ends.

use std::fs::{File, TryLockError};
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;

use super::checks::access_problem;
use super::sysfs::{Function, path};

/// The hidden command that a guardian runs.
pub const GUARDIAN_COMMAND: &str = "restore-driver";
const VFIO_DRIVER: &str = "vfio-pci";
/// What `driver_override` reads as when there is none.
const NO_OVERRIDE: &str = "(null)";
/// A ConnectX driver takes some seconds to start on a function.
const PATIENCE: Duration = Duration::from_secs(5);

/// Returns whether `done` came true in time.
fn wait_until(mut done: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + PATIENCE;
    while !done() {
        if Instant::now() > deadline {
            return false;
        }
        thread::sleep(Duration::from_millis(10));
    }
    true
}

fn write(file: PathBuf, line: &str) -> Result<()> {
    let mut options = File::options();
    let opened = options.write(true).truncate(true).open(&file);
    opened
        .and_then(|mut opened| opened.write_all(format!("{line}\n").as_bytes()))
        .with_context(|| format!("cannot write {line:?} to {}", file.display()))
}

/// A function's driver, and the one that it is reserved for. Either may be empty.
#[derive(Args)]
pub struct Binding {
    function: Function,
    driver: String,
    reserved_for: String,
}

impl Binding {
    fn of(function: Function) -> Self {
        let reserved_for = function.attribute("driver_override").replace(NO_OVERRIDE, "");
        Self { function, driver: function.driver().unwrap_or_default(), reserved_for }
    }

    /// Brings it about from any other state. Leaving VFIO waits until QEMU has let go.
    fn establish(&self) -> Result<()> {
        let Self { function, driver, reserved_for } = self;
        let current = || function.driver().unwrap_or_default();
        let order = |driver: &str, verb: &str, outcome: &str| {
            write(path("sys/bus/pci/drivers").join(driver).join(verb), &function.to_string())?;
            let is_done = wait_until(|| current() == outcome);
            ensure!(is_done, "{driver} did not {verb} it; `dmesg` may say why");
            Ok(())
        };
        write(function.folder().join("driver_override"), reserved_for)?;
        let before = current();
        if before != *driver && !before.is_empty() {
            order(&before, "unbind", "")?;
            // VFIO skips its own reset if the unbinding overtakes a dying QEMU, and the old driver
            // would meet a card that is still running.
            let reset = function.folder().join("reset");
            if before == VFIO_DRIVER && reset.exists() {
                _ = write(reset, "1").inspect_err(|error| eprintln!("note: {error:#}"));
            }
        }
        if before != *driver && !driver.is_empty() {
            order(driver, "bind", driver)?;
        }
        Ok(())
    }

    fn restore(&self) -> Result<()> {
        self.establish().with_context(|| {
            let Self { function, driver, .. } = self;
            format!(
                "{function} is not back with its driver {driver:?}; rebind it by hand, or reboot"
            )
        })
    }

    /// The guardian's work.
    pub fn restore_when_input_ends(&self) -> Result<()> {
        _ = io::copy(&mut io::stdin(), &mut io::sink());
        self.restore()
    }
}

/// One run's sole use of a function.
pub struct Loan {
    function: Function,
    /// On the function's folder.
    lock: File,
    rebound: Option<(Binding, Child)>,
}

impl Loan {
    /// Waits a little for the guardian of an earlier run.
    pub fn take(function: Function) -> Result<Self> {
        let lock = File::open(function.folder())?;
        if !wait_until(|| !matches!(lock.try_lock(), Err(TryLockError::WouldBlock))) {
            bail!("another run has {function}; wait for it to end, or pass another port or VF");
        }
        Ok(Self { function, lock, rebound: None })
    }

    /// Binds it to VFIO until this is dropped, or the process ends.
    pub fn bind_to_vfio(&mut self) -> Result<()> {
        let function = self.function;
        if function.is_bound_to_vfio() {
            return Ok(());
        }
        let old = Binding::of(function);
        let guardian = self
            .start_guardian(&old)
            .context("cannot start the process that would restore the driver")?;
        self.rebound = Some((old, guardian));

        let new =
            Binding { function, driver: VFIO_DRIVER.into(), reserved_for: VFIO_DRIVER.into() };
        new.establish().with_context(|| format!("cannot bind {function} to {VFIO_DRIVER}"))?;
        wait_until(|| access_problem(function).is_none());
        access_problem(function).map_or(Ok(()), |problem| bail!(problem))
    }

    fn start_guardian(&self, old: &Binding) -> io::Result<Child> {
        let mut command = Command::new("/proc/self/exe");
        command.args([
            GUARDIAN_COMMAND,
            "--",
            &old.function.to_string(),
            &old.driver,
            &old.reserved_for,
        ]);
        // It never writes there, and so holds the lock until the driver is back.
        command.stdin(Stdio::piped()).stdout(self.lock.try_clone()?);
        // What ends the launcher often goes to its whole group, session or service.
        let detach = || {
            for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM] {
                // SAFETY: ignoring a signal installs no handler.
                unsafe { libc::signal(signal, libc::SIG_IGN) };
            }
            Ok(rustix::process::setsid().map(drop)?)
        };
        // SAFETY: the closure makes only system calls, and neither allocates nor locks.
        unsafe { command.pre_exec(detach) }.spawn()
    }

    /// Returns whether the function has its old driver. The reason why not has been printed.
    pub fn give_back(&mut self) -> bool {
        let Some((old, mut guardian)) = self.rebound.take() else { return true };
        // Waiting closes its input.
        match guardian.wait().ok().and_then(|status| status.code()) {
            Some(code) => code == 0,
            None => old.restore().inspect_err(|error| eprintln!("error: {error:#}")).is_ok(),
        }
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.give_back();
    }
}
