//! Everything that a tool prints or saves.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::{String, ToString};

use hermit_perftest_common::port::{await_subnet_manager, choose_gid, choose_port};
use hermit_perftest_common::{
    Environment, FAILED, Setting, WRONG_USAGE, announce_listening, packet_counts,
};
use ibv_hermit::platform::Cycles;
use ibv_hermit::{Context, Device, Gid, PortAttributes};
use serde::Serialize;
use serde_json::Value;

use crate::failure::{Failure, Result};
use crate::flags::Common;

/// The `format` of the JSON that `--out_json` writes.
pub const FORMAT: &str = "hermit-perftest-tool-result";
/// Its `version`. Adding a field does not change it.
pub const VERSION: u32 = 1;

#[derive(Serialize)]
struct Document<'a> {
    format: &'static str,
    version: u32,
    program: &'static str,
    arguments: &'a [String],
    conditions: BTreeMap<String, String>,
    results: Value,
    error: Option<String>,
}

/// A figure with so many decimals, or `-` if there were too few samples for it.
pub fn or_dash(figure: Option<f64>, decimals: usize) -> String {
    figure.map_or("-".into(), |figure| format!("{figure:.decimals$}"))
}

/// The port that the flags have chosen.
pub struct Port {
    pub number: u8,
    pub attributes: PortAttributes,
    /// With its index. A tool that sends nothing does not mind if there is none.
    gid: core::result::Result<(u8, Gid), String>,
}

impl Port {
    /// With `sends`, an InfiniBand port must be active, and is waited for.
    pub fn choose<D: Device>(context: &Context<D>, flags: &Common, sends: bool) -> Result<Self> {
        let number = flags.port.unwrap_or(1);
        let mut attributes =
            choose_port(context, flags.device.as_deref(), number).map_err(Failure::Usage)?;
        if sends {
            attributes = await_subnet_manager(context, number, attributes)?;
        }
        match choose_gid(context, number, flags.gid_index) {
            Err(problem) if flags.gid_index.is_some() => Err(Failure::Usage(problem)),
            gid => Ok(Self { number, attributes, gid }),
        }
    }

    pub fn gid(&self) -> Result<(u8, Gid)> {
        Ok(self.gid.clone()?)
    }
}

pub struct Report<'a, D> {
    pub common: &'a Common,
    pub environment: &'a Environment<'a, D>,
    document: Document<'a>,
}

impl<'a, D: Device> Report<'a, D> {
    pub fn new(common: &'a Common, environment: &'a Environment<'a, D>) -> Self {
        let document = Document {
            format: FORMAT,
            version: VERSION,
            program: common.program,
            arguments: &common.arguments,
            conditions: environment.conditions.iter().cloned().collect(),
            results: Value::Null,
            error: None,
        };
        Self { common, environment, document }
    }

    pub fn context(&self) -> &'a Context<D> {
        self.environment.context
    }

    pub fn seconds(&self, cycles: Cycles) -> f64 {
        cycles as f64 / self.context().hz() as f64
    }

    /// The packet counts, for a message about silence.
    pub fn packets(&self) -> String {
        packet_counts(self.context().counters())
    }

    pub fn line(&self, line: &str) {
        self.environment.console.output(line);
        // A serial line is slow, and the peer waits for its ACKs.
        self.context().progress();
    }

    pub fn note(&self, text: &str) {
        self.environment.console.remark(&format!("note: {text}"));
    }

    pub fn condition(&mut self, setting: Setting, value: impl ToString) {
        self.document.conditions.insert(setting.name().into(), value.to_string());
    }

    /// Adds conditions that only this tool has.
    pub fn add_conditions(&mut self, conditions: impl Iterator<Item = (&'static str, String)>) {
        self.document.conditions.extend(conditions.map(|(name, value)| (name.into(), value)));
    }

    /// Prints what the tool is about to do, and on what.
    pub fn banner(&mut self, title: &str) {
        self.condition(Setting::Device, self.context().attributes().name);
        self.line(&format!("{}: {title}", self.common.program));
        for (name, value) in &self.document.conditions {
            self.line(&format!(" {:<16}: {value}", name.replace('_', " ")));
        }
    }

    pub fn listening(&self) {
        announce_listening(|line| self.line(line));
        self.environment.console.listening();
    }

    /// Keeps these for the JSON, in place of any earlier ones.
    pub fn results(&mut self, results: &impl Serialize) {
        self.document.results = serde_json::to_value(results).expect("the results are plain data");
    }

    pub fn save(&self) {
        if self.common.json_file.is_some() {
            let json = serde_json::to_string_pretty(&self.document).expect("its keys are text");
            self.environment.console.save(&json);
        }
    }

    /// Saves what was found, even after an error, and returns the exit status.
    pub fn finish(mut self, outcome: Result<()>, memory_needed: u64) -> u8 {
        self.document.error = outcome.as_ref().err().map(|failure| failure.explain(memory_needed));
        self.save();
        self.context().warnings().iter().for_each(|warning| self.note(warning));
        if let Some(message) = &self.document.error {
            self.environment.console.remark(&format!("error: {message}"));
        }
        outcome.map_or_else(
            |failure| if matches!(failure, Failure::Usage(_)) { WRONG_USAGE } else { FAILED },
            |()| 0,
        )
    }
}
