//! Everything that a test prints or saves.

mod bandwidth;
mod banner;
mod latency;

use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;

use ibv_hermit::Device;
use serde::Serialize;

use crate::failure::{Failure, Result};
use crate::options::{Options, Output};
use crate::results::{FORMAT, PerPort, Results, VERSION};
use crate::{Console, Environment};

const RULE: &str =
    "---------------------------------------------------------------------------------------";
const PER_PORT_RULE_LEN: usize = 163;

#[derive(Serialize)]
struct Document<'a> {
    #[serde(flatten)]
    results: &'a Results,
    #[serde(flatten)]
    per_port: &'a Option<PerPort>,
}

/// Prints the lines by which scripts know that a server is up.
pub fn announce_listening(print: impl Fn(&str)) {
    let stars = "************************************";
    ["", stars, "* Waiting for client to connect... *", stars].into_iter().for_each(print);
}

pub struct Report<'a> {
    options: &'a Options,
    console: &'a dyn Console,
    conditions: &'a [(String, String)],
    /// Lets the device answer the peer: a serial line is slow.
    breathe: &'a dyn Fn(),
    hz: u64,
    results: Results,
    per_port: Option<PerPort>,
    table_is_open: bool,
    /// Lines for after the table. None starts with a number, so no script takes one for a row.
    footnotes: Vec<String>,
}

impl<'a> Report<'a> {
    pub fn new<D: Device>(
        options: &'a Options,
        environment: &Environment<'a, D>,
        breathe: &'a dyn Fn(),
    ) -> Self {
        let results = Results {
            format: FORMAT.into(),
            version: VERSION,
            program: options.program.to_string(),
            arguments: options.arguments.clone(),
            conditions: environment.conditions.iter().cloned().collect(),
            bandwidth: Vec::new(),
            latency: Vec::new(),
            error: None,
        };
        let report = Self {
            options,
            console: environment.console,
            conditions: environment.conditions,
            breathe,
            hz: environment.context.device().hz(),
            results,
            per_port: options.report_per_port.then(PerPort::default),
            table_is_open: false,
            footnotes: Vec::new(),
        };
        options.notes.iter().for_each(|note| report.note(note));
        report
    }

    pub fn note(&self, text: &str) {
        self.console.remark(&format!("note: {text}"));
    }

    /// A line that `--output` keeps.
    fn always(&self, line: &str) {
        self.console.output(line);
        (self.breathe)();
    }

    fn line(&self, line: &str) {
        if self.options.output == Output::Full {
            self.always(line);
        }
    }

    pub fn footnote(&mut self, line: String) {
        if self.options.endless {
            self.line(&line);
        } else {
            self.footnotes.push(line);
        }
    }

    pub fn condition(&mut self, name: &str, value: impl ToString) {
        self.results.conditions.insert(name.into(), value.to_string());
    }

    pub fn waiting_for_client(&self) {
        announce_listening(|line| self.line(line));
        self.console.listening();
    }

    fn table_rule(&self) {
        self.line(&"-".repeat(if self.options.report_per_port {
            PER_PORT_RULE_LEN
        } else {
            RULE.len()
        }));
    }

    /// `counts` has the messages that this side has checked on each lane.
    pub fn validated(&mut self, counts: &[u64]) {
        if self.options.validate && !counts.is_empty() {
            let all: u64 = counts.iter().sum();
            self.footnote(format!(" Data validation: all {all} messages were right"));
        }
        if self.options.validate_verbosely {
            for (lane, count) in counts.iter().enumerate() {
                self.footnote(format!(" Data validation, QP {lane}: {count} messages"));
            }
        }
    }

    fn open_table(&mut self, heading: &str) {
        self.table_rule();
        self.line(heading);
        self.table_is_open = true;
    }

    fn note_losses(&self, lost: Option<u64>, size: u32) {
        if let Some(lost @ 1..) = lost {
            self.note(&format!("messages of {size} bytes that were lost: {lost}"));
        }
    }

    /// `-w` and `-y`.
    pub fn check_limits(&self) -> Result<()> {
        let rows = || self.results.bandwidth.iter();
        let best_bandwidth =
            rows().map(|row| row.bytes_per_second / self.unit()).fold(0.0, f64::max);
        let best_rate = rows().map(|row| row.messages_per_second / 1e6).fold(0.0, f64::max);
        let limits = [
            ("bandwidth", "-w", best_bandwidth, self.options.least_bandwidth),
            ("message rate", "-y", best_rate, self.options.least_message_rate),
        ];
        for (what, flag, best, least) in limits {
            if let Some(least) = least.filter(|&least| best < least) {
                return Err(Failure::Plain(format!(
                    "the {what} of {best:.6} is below the {least} that {flag} asks for"
                )));
            }
        }
        Ok(())
    }

    fn save(&self) {
        if self.options.json_file.is_some() {
            let document = Document { results: &self.results, per_port: &self.per_port };
            let json = serde_json::to_string_pretty(&document).expect("the results are plain data");
            self.console.save(&json);
        }
    }

    /// Closes the table and saves what was measured, even after an error.
    pub fn finish(&mut self, error: Option<String>) {
        if self.table_is_open {
            self.table_rule();
        }
        self.footnotes.iter().for_each(|line| self.line(line));
        self.results.error = error;
        self.save();
    }
}
