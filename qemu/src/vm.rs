//! A running QEMU, and what its guest says.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdin, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex, PoisonError};
use std::{io, mem, thread};

use anyhow::{Context, Result};
use hermit_perftest_launch::Record;
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Signal, getpid, getppid, set_parent_process_death_signal};

use crate::machine::{Launch, QEMU};

/// QEMU exits with `2 * value + 1` for a value at its exit device, and the kernel adds 0x20.
const GUEST_EXIT_CODES: std::ops::Range<i32> = 0x41..0x81;

/// Something that a guest did.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// It has booted, and describes itself.
    Ready(String),
    /// A line of standard output.
    Output(String),
    /// A line of standard error.
    Remark(String),
    /// The contents of its result file.
    File(String),
    /// Its server is ready for a client.
    Listening,
    /// Its program has ended with this status.
    Finished(u8),
    /// QEMU has ended with no status from the guest, for this reason.
    Died(String),
}

/// Takes a guest's events, from another thread.
pub type Sink = Box<dyn Fn(Event) + Send>;

/// A sink, and where its events come out.
pub fn channel() -> (Sink, Receiver<Event>) {
    let (sender, receiver) = mpsc::channel();
    (Box::new(move |event| _ = sender.send(event)), receiver)
}

/// Has the kernel kill the command when the calling thread ends, however that happens.
pub fn tie_to_this_thread(command: &mut Command) -> &mut Command {
    let launcher = getpid();
    let tie = move || {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        // The launcher may have died just before that.
        if getppid() == Some(launcher) { Ok(()) } else { Err(io::ErrorKind::Interrupted.into()) }
    };
    // SAFETY: the closure makes two system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(tie) }
}

/// A QEMU process. It ends when this is dropped, or with the thread that started it.
pub struct Vm {
    process: Arc<Mutex<Child>>,
    serial_input: ChildStdin,
}

impl Vm {
    /// `unmarked` says what a line without a mark is.
    pub(crate) fn start(launch: Launch, unmarked: fn(String) -> Event, sink: Sink) -> Result<Self> {
        let Launch { mut command, inherited } = launch;
        let numbers: Vec<_> = inherited.iter().map(AsRawFd::as_raw_fd).collect();
        // SAFETY: the descriptors stay open until the spawn, and the closure only calls fcntl.
        unsafe {
            command.pre_exec(move || {
                Ok(numbers.iter().try_for_each(|&number| {
                    fcntl_setfd(BorrowedFd::borrow_raw(number), FdFlags::empty())
                })?)
            });
        }
        // In a group of its own it gets no Ctrl-C to complain about; it dies with the launcher.
        tie_to_this_thread(&mut command).process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut process = command.spawn().with_context(|| format!("cannot start {QEMU}"))?;

        let streams = (process.stdin.take(), process.stdout.take(), process.stderr.take());
        let (Some(serial_input), Some(serial_output), Some(complaints)) = streams else {
            unreachable!("all three are pipes")
        };
        let process = Arc::new(Mutex::new(process));
        let watched = process.clone();
        let complaints = thread::spawn(move || collect_complaints(complaints, &watched));
        let watched = process.clone();
        thread::spawn(move || {
            relay(serial_output, unmarked, &sink);
            let complaints = complaints.join().unwrap_or_default();
            let status = watched.lock().unwrap_or_else(PoisonError::into_inner).wait();
            sink(status.map_or_else(
                |error| Event::Died(error.to_string()),
                |status| ending(status, &complaints),
            ));
        });
        Ok(Self { process, serial_input })
    }

    /// QEMU's process ID.
    pub fn id(&self) -> u32 {
        self.process.lock().unwrap_or_else(PoisonError::into_inner).id()
    }

    /// Types a line at the guest's serial port.
    pub(crate) fn type_line(&mut self, line: &str) -> Result<()> {
        writeln!(self.serial_input, "{line}").ok().context("the guest has ended")
    }
}

impl Drop for Vm {
    fn drop(&mut self) {
        let mut process = self.process.lock().unwrap_or_else(PoisonError::into_inner);
        _ = process.kill();
        _ = process.wait();
    }
}

fn relay(serial_output: impl Read, unmarked: fn(String) -> Event, sink: &Sink) {
    let mut file = String::new();
    for line in BufReader::new(serial_output).split(b'\n').map_while(Result::ok) {
        let line = String::from_utf8_lossy(&line);
        let (text, record) = Record::parse(line.trim_end_matches('\r'));
        if record.is_none() || !text.is_empty() {
            sink(unmarked(text.into()));
        }
        match record {
            None => {}
            Some(Record::Ready(about)) => sink(Event::Ready(about.into())),
            Some(Record::Output(text)) => sink(Event::Output(text.into())),
            Some(Record::Error(text)) => sink(Event::Remark(text.into())),
            Some(Record::FileLine(text)) => file.extend([text, "\n"]),
            Some(Record::FileEnd) => sink(Event::File(mem::take(&mut file))),
            Some(Record::Listening) => sink(Event::Listening),
            Some(Record::Status(status)) => sink(Event::Finished(status)),
        }
    }
}

/// QEMU's own standard error. After a fault of KVM it would pause the guest for ever.
fn collect_complaints(stream: impl Read, process: &Mutex<Child>) -> String {
    let mut text = String::new();
    for line in BufReader::new(stream).lines().map_while(Result::ok) {
        text.extend([&line, "\n"]);
        if line.starts_with("KVM internal error") || line.starts_with("KVM: entry failed") {
            _ = process.lock().unwrap_or_else(PoisonError::into_inner).kill();
            break;
        }
    }
    text
}

fn ending(status: ExitStatus, complaints: &str) -> Event {
    match status.code() {
        Some(code) if GUEST_EXIT_CODES.contains(&code) => {
            Event::Finished(((code - GUEST_EXIT_CODES.start) / 2) as u8)
        }
        _ if !complaints.trim().is_empty() => Event::Died(complaints.trim().into()),
        Some(0) => Event::Died("the guest reset its machine".into()),
        _ => Event::Died(format!("QEMU ended with {status}")),
    }
}
