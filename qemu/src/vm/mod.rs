//! A running QEMU, and its guest's output.

mod backport;
pub(crate) mod backtrace;
pub(crate) mod channel;
pub(crate) mod gdb;
mod launch;
pub mod model;
mod qemu;
pub(crate) mod records;
pub(crate) mod shared_memory;
mod suspend;

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{ChildStdin, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};

pub use self::launch::Launch;
use self::model::Model;
pub use self::qemu::{Feature, QEMU, Qemu};
use self::records::Decoder;
use self::suspend::Monitor;
pub(crate) use self::suspend::active_now;
use crate::host::process::{Child, inherit};
use crate::spec::{Event, Sink};
use crate::sync::locked;

/// QEMU exits with `2 * value + 1` for a value at its exit device, and the kernel adds 0x20.
const GUEST_EXIT_CODES: std::ops::Range<i32> = 0x41..0x81;

/// All that runs on the host for one guest.
struct Processes {
    qemu: Child,
    models: Vec<Model>,
    monitor: Mutex<Monitor>,
    /// Their CPU time when the current run began.
    cpu_time_at_start: Mutex<Option<Duration>>,
}

impl Processes {
    /// `None` once QEMU has ended.
    fn cpu_time(&self) -> Option<Duration> {
        let models = self.models.iter().map(Model::process);
        models.chain([&self.qemu]).map(Child::cpu_time).sum()
    }

    /// Passes an event on, and the run's CPU time before its end. A boot does not count.
    fn report(&self, event: Event, sink: &Sink) {
        let mut start = locked(&self.cpu_time_at_start);
        let spent = match event {
            Event::Ready if start.is_none() => {
                *start = self.cpu_time();
                None
            }
            Event::Finished(_) => {
                self.cpu_time().zip(*start).map(|(now, start)| now.saturating_sub(start))
            }
            _ => None,
        };
        drop(start);
        spent.map(Event::CpuTime).into_iter().chain([event]).for_each(|event| sink(event));
    }
}

/// A QEMU process. It ends when this is dropped.
pub struct Vm {
    processes: Arc<Processes>,
    serial_input: ChildStdin,
}

impl Vm {
    /// Starts QEMU. `unmarked` turns a serial line that has no record mark into an event.
    pub(crate) fn start(
        mut launch: Launch,
        unmarked: fn(String) -> Event,
        sink: Sink,
    ) -> Result<Self> {
        let monitor = Monitor::attach(&mut launch)?.into();
        let models = launch.start_models()?;
        let Launch { qemu, mut command, inherited, channel, .. } = launch;
        for descriptor in inherited {
            inherit(&mut command, descriptor);
        }
        // In its own process group QEMU gets no Ctrl-C to complain about. It dies with the
        // launcher.
        command
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let qemu =
            Child::spawn(command).with_context(|| format!("cannot start {}", qemu.describe()))?;
        let serial_input = qemu.take_stdin().expect("it is a pipe");
        let serial_output = qemu.take_stdout().expect("it is a pipe");
        let complaints = qemu.take_stderr().expect("it is a pipe");

        let processes =
            Arc::new(Processes { qemu, models, monitor, cpu_time_at_start: None.into() });
        let vm = Self { processes: processes.clone(), serial_input };
        suspend::register(&processes)?;
        thread::spawn(move || {
            let Processes { qemu, models, .. } = &*processes;
            let sink = &|event| processes.report(event, &sink);
            sink(thread::scope(|scope| {
                let complaints = scope.spawn(|| collect_complaints(complaints, qemu));
                let reported = scope.spawn(|| channel?.relay(sink));
                let watch = |model| (model, scope.spawn(move || watch_model(model, qemu, sink)));
                let watches: Vec<_> = models.iter().map(watch).collect();
                Decoder::new(unmarked).relay(serial_output, sink);

                let complaints = complaints.join().unwrap_or_default();
                let reported = reported.join().unwrap_or_default();
                let status = qemu.wait();
                let model_failure = watches.into_iter().fold(None, |failure, (model, watch)| {
                    model.finish();
                    failure.or(watch.join().ok().flatten())
                });
                match (model_failure, status) {
                    (Some(reason), _) => Event::Died(reason),
                    (None, Ok(status)) => ending(reported, status, &complaints),
                    (None, Err(error)) => Event::Died(error.to_string()),
                }
            }));
        });
        Ok(vm)
    }

    /// QEMU's process id.
    pub fn id(&self) -> u32 {
        self.processes.qemu.id()
    }

    /// The process ids of its ConnectX models.
    pub(crate) fn model_ids(&self) -> Vec<u32> {
        self.processes.models.iter().map(|model| model.process().id()).collect()
    }

    pub(crate) fn is_running(&self) -> bool {
        self.processes.qemu.try_wait().is_ok_and(|status| status.is_none())
    }

    /// Types a line at the guest's serial port. The next run's CPU time counts from here.
    pub(crate) fn type_line(&mut self, line: &str) -> Result<()> {
        *locked(&self.processes.cpu_time_at_start) = self.processes.cpu_time();
        writeln!(self.serial_input, "{line}").ok().context("the guest has ended")
    }
}

impl Drop for Vm {
    fn drop(&mut self) {
        self.processes.qemu.end();
        self.processes.models.iter().for_each(|model| _ = model.finish());
    }
}

/// Passes on the model's log. If the model fails, this ends the guest and says why.
fn watch_model(model: &Model, qemu: &Child, sink: &impl Fn(Event)) -> Option<String> {
    let log = model.take_log()?;
    let mut first_error = None;
    for line in BufReader::new(log).lines().map_while(Result::ok).filter(|line| !line.is_empty()) {
        first_error = first_error.or(line.strip_prefix("error: ").map(String::from));
        sink(Event::Remark(format!("connectx-model: {line}")));
    }
    let status = model.finish().filter(|status| !status.success())?;
    _ = qemu.kill();
    Some(format!("the ConnectX model ended: {}", first_error.unwrap_or(status.to_string())))
}

/// Collects QEMU's standard error. Kills QEMU after a KVM fault, which would pause it for ever.
fn collect_complaints(stream: impl Read, qemu: &Child) -> String {
    let mut text = String::new();
    for line in BufReader::new(stream).lines().map_while(Result::ok) {
        // QEMU prints this for every vfio-user device.
        if !line.contains("Could not enable error recovery") {
            text.extend([&line, "\n"]);
        }
        if line.starts_with("KVM internal error") || line.starts_with("KVM: entry failed") {
            _ = qemu.kill();
            break;
        }
    }
    text
}

/// `reported` is the status that came over the guest's channel.
fn ending(reported: Option<u8>, status: ExitStatus, complaints: &str) -> Event {
    match (reported, status.code()) {
        (Some(status), _) => Event::Finished(status),
        (_, Some(code)) if GUEST_EXIT_CODES.contains(&code) => {
            Event::Finished(((code - GUEST_EXIT_CODES.start) / 2) as u8)
        }
        _ if !complaints.trim().is_empty() => Event::Died(complaints.trim().into()),
        (_, Some(0)) => Event::Died("the guest reset its machine".into()),
        _ => Event::Died(format!("QEMU ended with {status}")),
    }
}
