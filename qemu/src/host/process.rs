//! Child processes, none of which outlives the launcher.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::LazyLock;
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Signal, getpid, getppid, set_parent_process_death_signal};
use shared_child::SharedChild;

/// Names this program's file where it runs on a copied C library. `/proc/self/exe` is then that
/// library's loader.
pub const COPY_VARIABLE: &str = "HERMIT_PERFTEST_COPY";

/// A command that starts this program again.
pub fn this_program() -> Command {
    match std::env::var_os(COPY_VARIABLE) {
        Some(copy) => command_of(&super::libraries::on_copy_beside(copy.as_ref())),
        None => Command::new("/proc/self/exe"),
    }
}

/// The command whose program is the first of these words.
pub fn command_of(words: &[impl AsRef<std::ffi::OsStr>]) -> Command {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    command
}

/// Makes the kernel kill the child when the thread that spawned it ends, however that happens.
pub fn tie_to_this_thread(command: &mut Command) -> &mut Command {
    let launcher = getpid();
    let tie = move || {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        // The launcher may have died before the signal was set up.
        if getppid() == Some(launcher) { Ok(()) } else { Err(io::ErrorKind::Interrupted.into()) }
    };
    // SAFETY: the closure makes two system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(tie) }
}

/// Passes a descriptor to the child, and returns its number there. The parent's copy closes when
/// the command is dropped.
pub fn inherit(command: &mut Command, descriptor: OwnedFd) -> RawFd {
    let number = descriptor.as_raw_fd();
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(move || Ok(fcntl_setfd(&descriptor, FdFlags::empty())?)) };
    number
}

/// Starts the child with this much more niceness.
pub fn lower_priority(command: &mut Command, niceness: i32) {
    // SAFETY: the closure only makes system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(move || Ok(rustix::process::nice(niceness).map(drop)?)) };
}

/// Runs a tool to its end and returns what it printed.
pub fn output_of(command: &mut Command) -> Result<Vec<u8>> {
    let program = command.get_program().to_string_lossy().into_owned();
    let output = tie_to_this_thread(command).env("LC_ALL", "C").stdin(Stdio::null()).output();
    let output = output.with_context(|| format!("cannot run {program}; install it"))?;
    ensure!(
        output.status.success(),
        "{program} failed: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(output.stdout)
}

/// A running process that threads can share. It is killed when this is dropped.
pub struct Child(SharedChild);

impl Child {
    /// Starts the command. Any thread may call this, even one that ends before the child.
    pub fn spawn(mut command: Command) -> io::Result<Self> {
        type Request = (Command, Sender<io::Result<SharedChild>>);
        // The kernel ties a child to a thread, so all are started by one that never ends.
        static PARENT: LazyLock<Sender<Request>> = LazyLock::new(|| {
            let (sender, requests) = mpsc::channel::<Request>();
            thread::spawn(move || {
                for (mut command, reply) in requests {
                    let child = SharedChild::spawn(&mut command);
                    // Our copies of the child's descriptors close with the command.
                    drop(command);
                    _ = reply.send(child);
                }
            });
            sender
        });
        tie_to_this_thread(&mut command);
        let (reply, child) = mpsc::channel();
        PARENT.send((command, reply)).expect("that thread never ends");
        child.recv().expect("it answers every request").map(Self)
    }

    /// Starts a command that ends by itself once its input does, and must not be cut short. Neither this
    /// process's death nor the terminal's signals reach it.
    pub fn spawn_untied(mut command: Command) -> io::Result<Self> {
        SharedChild::spawn(command.process_group(0)).map(Self)
    }

    /// Waits for the child to exit, and kills it after `timeout`. Returns `None` if it was killed.
    pub fn finish_within(&self, timeout: Duration) -> Option<ExitStatus> {
        let status = self.wait_timeout(timeout).ok().flatten();
        self.end();
        status
    }

    /// The CPU time of all its threads so far. `None` once it has been waited for.
    pub fn cpu_time(&self) -> Option<Duration> {
        let stat = procfs::process::Process::new(self.id() as i32).ok()?.stat().ok()?;
        Some(Duration::from_secs(stat.utime + stat.stime) / procfs::ticks_per_second() as u32)
    }

    /// Kills the child if it is still running, and waits for it.
    pub fn end(&self) {
        _ = self.kill();
        _ = self.wait();
    }
}

impl std::ops::Deref for Child {
    type Target = SharedChild;

    fn deref(&self) -> &SharedChild {
        &self.0
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.end();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_child_outlives_the_thread_that_asked_for_it() {
        let mut cat = Command::new("cat");
        cat.stdin(Stdio::piped());
        let child = thread::spawn(|| Child::spawn(cat)).join().unwrap().unwrap();
        drop(child.take_stdin());
        assert!(child.wait().unwrap().success());
    }
}
