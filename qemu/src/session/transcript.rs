//! The output and the outcome of a run.

use std::fmt;
use std::time::{Duration, Instant};

use crate::spec::{Event, Role};

/// How much raw output is kept, since a user's program may print without end.
const KEPT_RAW_BYTES: usize = 1 << 20;

/// The error when all runs were stopped, since they had been silent for so long.
#[derive(Debug)]
pub struct Hung(pub Duration);

impl fmt::Display for Hung {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "it hung, and was stopped after {} s of silence", self.0.as_secs())
    }
}

impl std::error::Error for Hung {}

/// What one side printed, and how it ended.
#[derive(Clone, Debug, Default)]
pub struct Transcript {
    /// Its standard output.
    pub output: Vec<String>,
    /// Its standard error.
    pub remarks: Vec<String>,
    /// Its result file.
    pub file: Option<String>,
    /// `None` if it was stopped, or never started.
    pub status: Option<u8>,
    /// When its node was told to start it; `None` if it never was.
    pub start: Option<Instant>,
    /// The time from then to its end.
    pub duration: Option<Duration>,
    /// What the host has spent on it, if that is known.
    pub cpu_time: Option<Duration>,
    /// The latest bytes of a user's program's standard output. They join `output` when it ends.
    pub raw_output: Vec<u8>,
    /// The latest bytes of its standard error. They join `remarks` when it ends.
    pub raw_errors: Vec<u8>,
}

impl Transcript {
    /// Keeps what an event says.
    pub fn record(&mut self, event: Event) {
        match event {
            Event::Output(line) => self.output.push(line),
            Event::Remark(line) | Event::Died(line) => self.remarks.push(line),
            Event::File(contents) => self.file = Some(contents),
            Event::RawOutput(bytes) => keep_latest(&mut self.raw_output, bytes),
            Event::RawError(bytes) => keep_latest(&mut self.raw_errors, bytes),
            Event::Finished(status) => {
                self.status = Some(status);
                self.duration = self.start.map(|start| start.elapsed());
                self.output.extend(take_lines(&mut self.raw_output));
                self.remarks.extend(take_lines(&mut self.raw_errors));
            }
            Event::CpuTime(time) => self.cpu_time = Some(time),
            Event::Ready | Event::Listening | Event::OutputFile(..) => {}
        }
    }

    /// Whether it started, and then did not end with status 0.
    pub fn has_failed(&self) -> bool {
        self.start.is_some() && self.status != Some(0)
    }

    /// Whether stock perftest gave up measuring its clock, which it does now and then on a busy
    /// host. It then fails or prints nonsense, and another try is fair.
    pub fn lost_its_clock(&self) -> bool {
        self.remarks.iter().any(|line| line.contains("Correlation coefficient r^2"))
    }
}

fn keep_latest(kept: &mut Vec<u8>, bytes: Vec<u8>) {
    kept.extend(bytes);
    if kept.len() > 2 * KEPT_RAW_BYTES {
        kept.drain(..kept.len() - KEPT_RAW_BYTES);
    }
}

fn take_lines(bytes: &mut Vec<u8>) -> Vec<String> {
    String::from_utf8_lossy(&std::mem::take(bytes)).lines().map(String::from).collect()
}

/// Describes what went wrong in a run, quoting each side that failed; `None` if nothing did.
pub fn failure(transcripts: &[Transcript; 2], roles: &[Role]) -> Option<String> {
    let some_side_failed =
        transcripts.iter().any(|side| side.status.is_some_and(|status| status != 0));
    let complaint = |&role: &Role| {
        let Transcript { remarks, output, status, .. } = &transcripts[role as usize];
        let last_words =
            if remarks.is_empty() { &output[output.len().saturating_sub(3)..] } else { remarks };
        let quoted = last_words.iter().map(|line| format!("\n  {line}")).collect::<String>();
        match status {
            Some(0) => None,
            Some(status) => Some(format!("the {role} ended with status {status}:{quoted}")),
            None => (!some_side_failed).then(|| {
                format!("the {role} was still running when its peer had ended, and was stopped")
            }),
        }
    };
    Some(roles.iter().filter_map(complaint).collect::<Vec<_>>().join("\n"))
        .filter(|text| !text.is_empty())
}
