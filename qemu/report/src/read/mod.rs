//! Reads results: ours and stock perftest's, as JSON or as saved output.

mod banner;
mod columns;
mod own_json;
mod stock_json;
mod text;
mod tool_text;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

pub use self::text::read_runs;
use crate::comparison::{self, entry};
use crate::{Comparison, Condition, Curve, Idle, Kind, Quantity, Reading, System, Test, Unit};

const NOTHING: &str = "it holds no result; expected the JSON of `compare --json` or `--out_json`, \
    or saved output with its table, from the `#bytes` heading on";

/// What one program reported, once.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Run {
    /// Its command line, or as much of it as its banner shows.
    pub command: String,
    /// Its figures.
    pub readings: Vec<Reading>,
    /// Its latencies at each size.
    pub curves: Vec<(u64, Curve)>,
    /// Its settings, under the names that our JSON gives them.
    pub conditions: Vec<Condition>,
    /// Why it is incomplete.
    pub error: Option<String>,
    is_ours: bool,
    is_server: bool,
}

impl Run {
    /// The value of one of its conditions.
    pub fn condition(&self, name: &str) -> Option<&str> {
        let found = self.conditions.iter().find(|condition| condition.name == name);
        found.map(|condition| condition.value.as_str())
    }

    fn set(&mut self, name: &str, value: &str) {
        self.conditions.retain(|condition| condition.name != name);
        self.conditions.push(Condition { name: name.into(), value: value.into() });
    }

    fn add(&mut self, size: u64, quantity: Quantity, unit: Unit, value: f64) {
        if value.is_finite() && value >= 0.0 {
            self.readings.push(Reading { size, quantity, unit, value });
        } else {
            self.error = Some(format!("its {} at {size} bytes is {value}", quantity.name()));
        }
    }

    fn add_time(&mut self, size: u64, quantity: Quantity, microseconds: f64) {
        self.add(size, quantity, Unit::Microseconds, microseconds);
    }

    /// Replaces a coarser one.
    fn set_curve(&mut self, size: u64, curve: Curve) {
        match self.curves.iter_mut().rfind(|(known, _)| *known == size) {
            Some((_, known)) if known.percentiles.len() > curve.percentiles.len() => {}
            Some((_, known)) => *known = curve,
            None => self.curves.push((size, curve)),
        }
    }

    fn system(&self) -> System {
        let kind = match (self.condition("system"), self.condition("device")) {
            _ if !self.is_ours => Kind::LinuxStock,
            (Some(system), _) if system.starts_with("Linux") => Kind::LinuxOwn,
            (_, Some("floor0")) => Kind::Floor,
            _ => Kind::Hermit,
        };
        let halts = self.condition("idle_policy") == Some("halt")
            || self.condition("events") == Some("true");
        System::new(kind, if halts { Idle::Halt } else { Idle::Spin })
    }
}

/// Reads a file in any of the formats. UTF-16 needs its byte order mark.
pub fn read(bytes: &[u8]) -> Result<Comparison> {
    let text = text::plain(&encoding_rs::UTF_8.decode(bytes).0);
    let comparison = match (text.trim_start().starts_with('{'), read_runs(&text)) {
        (false, runs) if !runs.is_empty() => gather(runs),
        // With --output a serial log has no table, but it may have the JSON.
        _ => read_json(&text[text.find("{\n").or(text.find("{\"")).context(NOTHING)?..])?,
    };
    let is_empty = comparison.figures().next().is_none();
    match &comparison.error {
        Some(error) if is_empty => bail!("it holds no result: {error}"),
        _ if is_empty => bail!(NOTHING),
        _ => Ok(comparison),
    }
}

/// One document, or several results one after another.
fn read_json(text: &str) -> Result<Comparison> {
    if !text.contains("\"format\"") && text.contains("test_info") {
        return stock_json::read(text).map(gather);
    }
    let mut runs = Vec::new();
    let mut documents = serde_json::Deserializer::from_str(text).into_iter::<Value>();
    while runs.is_empty() || text[documents.byte_offset()..].trim_start().starts_with('{') {
        let document = documents.next().context(NOTHING)?;
        let document = document.context("its JSON is damaged or cut short")?;
        let (format, version) =
            (document["format"].as_str().context(NOTHING)?, &document["version"]);
        ensure!(format.starts_with("hermit-perftest-"), NOTHING);
        ensure!(
            version == 1,
            "it is version {version} of {format}, and this program reads version 1"
        );
        let damaged = format!("it is a damaged {format}");
        if format == comparison::FORMAT {
            let stands_alone = runs.is_empty() && !text[documents.byte_offset()..].contains('{');
            ensure!(stands_alone, "it holds a comparison and more; give each a file of its own");
            let stored = serde_json::from_value(document).map_err(Into::into);
            return stored.and_then(Comparison::checked).context(damaged);
        }
        runs.push(own_json::read(document).context(damaged)?);
    }
    Ok(gather(runs))
}

/// Repeats of a test are its runs. A server's table only repeats its client's, if that is there.
fn gather(mut runs: Vec<Run>) -> Comparison {
    let clients = runs.iter().filter(|run| !run.is_server && !run.readings.is_empty());
    let clients: Vec<_> = clients.map(|run| run.command.clone()).collect();
    runs.retain(|run| !(run.is_server && clients.contains(&run.command)));

    let mut systems = Vec::new();
    let mut column = |run: &Run| {
        let system = run.system();
        (!run.readings.is_empty())
            .then(|| entry(&mut systems, |known| *known == system, || system.clone()))
    };
    let columns: Vec<_> = runs.iter().map(&mut column).collect();
    let mut comparison = Comparison::new(systems);
    for (run, column) in runs.into_iter().zip(columns) {
        comparison.error = comparison.error.or(run.error.clone());
        let Some(column) = column else { continue };
        for Condition { name, value } in &run.conditions {
            comparison.note(name, value);
        }
        let is_soft = |name: &str| ["soft", "rxe", "siw"].iter().any(|soft| name.starts_with(soft));
        if run.condition("device").is_some_and(is_soft) {
            comparison.warn("These are figures of a software RDMA stack, not hardware figures.");
        }
        if run.condition("accelerator") == Some("tcg") {
            comparison.warn("Under TCG it is mostly the emulator that is timed.");
        }
        let new = || Test::new(run.command.clone());
        let test = entry(&mut comparison.tests, |test| test.command == run.command, new);
        comparison.record(test, column, run);
    }
    comparison
}
