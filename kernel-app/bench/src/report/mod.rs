//! Everything that a test prints or saves.

mod bandwidth;
mod banner;
mod counters;
mod latency;
mod perftest_json;

use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;

use hermit_perftest_common::{Setting, announce_listening};
use ibv_hermit::Device;
use serde::Serialize;

pub use self::counters::Counts;
use self::perftest_json::PerftestJson;
use crate::failure::{Failure, Result};
use crate::options::{Options, Output};
use crate::results::{FORMAT, PerPort, PerThread, Results, VERSION};
use hermit_perftest_common::{Console, Environment};

const RULE: &str =
    "---------------------------------------------------------------------------------------";
const PER_PORT_RULE_LEN: usize = 163;

#[derive(Serialize)]
struct Document<'a> {
    #[serde(flatten)]
    results: &'a Results,
    #[serde(flatten)]
    per_port: &'a Option<PerPort>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    threads: &'a [PerThread],
    #[serde(skip_serializing_if = "Counts::is_empty")]
    port_counters: &'a Counts,
    #[serde(flatten)]
    perftest: &'a PerftestJson,
}

/// What a report asks of the devices under test.
#[derive(Clone, Copy)]
pub struct Devices<'a> {
    /// Lets them answer the peer, because printing to a serial line is slow.
    pub keep_alive: &'a dyn Fn(),
    pub counters: &'a dyn Fn() -> Counts,
    pub warnings: &'a dyn Fn() -> Vec<String>,
}

pub struct Report<'a> {
    options: &'a Options,
    console: &'a dyn Console,
    conditions: &'a [(String, String)],
    devices: Devices<'a>,
    counts_at_start: Counts,
    counts_at_row: Counts,
    port_counters: Counts,
    hz: u64,
    results: Results,
    per_port: Option<PerPort>,
    /// Empty with a single thread.
    threads: Vec<PerThread>,
    perftest_json: PerftestJson,
    /// The best figures of all rows, for `-w` and `-y`.
    best_bandwidth: f64,
    best_message_rate: f64,
    table_is_open: bool,
    /// Lines of our own, for after the table.
    footnotes: Vec<String>,
}

impl<'a> Report<'a> {
    pub fn new<D: Device>(
        options: &'a Options,
        environment: &Environment<'a, D>,
        devices: Devices<'a>,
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
            devices,
            counts_at_start: Counts::new(),
            counts_at_row: Counts::new(),
            port_counters: Counts::new(),
            hz: environment.context.hz(),
            results,
            per_port: options.report_per_port.then(PerPort::default),
            threads: Vec::new(),
            perftest_json: PerftestJson::default(),
            best_bandwidth: 0.0,
            best_message_rate: 0.0,
            table_is_open: false,
            footnotes: Vec::new(),
        };
        options.notes.iter().for_each(|note| report.note(note));
        report.note_warnings();
        report
    }

    fn note_warnings(&self) {
        (self.devices.warnings)().iter().for_each(|warning| self.note(warning));
    }

    pub fn note(&self, text: &str) {
        self.console.remark(&format!("note: {text}"));
    }

    /// Prints a line even under `--output`.
    fn always(&self, line: &str) {
        self.console.output(line);
        (self.devices.keep_alive)();
    }

    fn line(&self, line: &str) {
        if self.options.output == Output::Full {
            self.always(line);
        }
    }

    /// A row of the table, with the column of `--cpu_util`.
    fn row(&self, cpu_percent: Option<f64>, row: &str) {
        match cpu_percent.filter(|_| self.options.cpu_util && self.options.output == Output::Full) {
            Some(percent) => self.always(&format!("{row}\t    {percent:<3.2}")),
            None => self.always(row),
        }
    }

    /// Prints a line that perftest lacks. It goes to standard error, as scripts read standard
    /// output.
    fn own_line(&self, line: &str) {
        if self.options.output == Output::Full {
            self.console.remark(line);
            (self.devices.keep_alive)();
        }
    }

    pub fn footnote(&mut self, line: String) {
        if self.options.endless {
            self.own_line(&line);
        } else {
            self.footnotes.push(line);
        }
    }

    pub fn condition(&mut self, setting: Setting, value: impl ToString) {
        self.results.conditions.insert(setting.name().into(), value.to_string());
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
        let cpu_util = if self.options.cpu_util { "    CPU_Util[%]" } else { "" };
        self.line(&format!("{heading}{cpu_util}"));
        self.table_is_open = true;
    }

    fn note_losses(&self, lost: Option<u64>, size: u32) {
        if let Some(lost @ 1..) = lost {
            // A write that the next one overwrites before the target looks is not answered either.
            let fate = if self.options.uses_receives() { "were lost" } else { "got no answer" };
            self.note(&format!("messages of {size} bytes that {fate}: {lost}"));
        }
    }

    /// Checks the limits of `-w` and `-y`. As in perftest, a passive target skips the check.
    pub fn check_limits(&self) -> Result<()> {
        let options = self.options;
        if options.has_passive_target() && !options.is_client {
            return Ok(());
        }
        let limits = [
            (
                "bandwidth",
                "-w",
                self.best_bandwidth / options.bandwidth_unit(),
                options.least_bandwidth,
            ),
            ("message rate", "-y", self.best_message_rate / 1e6, options.least_message_rate),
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
            let document = Document {
                results: &self.results,
                per_port: &self.per_port,
                threads: &self.threads,
                port_counters: &self.port_counters,
                perftest: &self.perftest_json,
            };
            let json = serde_json::to_string_pretty(&document).expect("the results are plain data");
            self.console.save(&json);
        }
    }

    /// Closes the table and saves what was measured, even after an error.
    pub fn finish(&mut self, error: Option<String>) {
        if self.table_is_open {
            self.table_rule();
        }
        self.finish_counting();
        self.footnotes.iter().for_each(|line| self.own_line(line));
        self.note_warnings();
        self.results.error = error;
        self.save();
    }
}
