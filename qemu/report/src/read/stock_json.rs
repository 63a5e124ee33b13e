//! Reads stock perftest's `--out_json`.
//!
//! In older releases that is not JSON: names and words have no quotes, and commas are left over. So it is
//! read as a series of `name: value`.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use regex_lite::Regex;

use super::{Run, banner};
use crate::{Quantity, Unit};

static FIELD: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"([\w.% -]+)"?\s*:[ \t]*"?([^"{},\n]*)"#).expect("it is valid"));

pub fn read(text: &str) -> Result<Vec<Run>> {
    ensure!(text.matches('{').count() <= text.matches('}').count(), "its JSON is cut short");
    text.split("test_info").skip(1).map(read_one).collect()
}

fn read_one(text: &str) -> Result<Run> {
    let fields = FIELD.captures_iter(text).map(|field| field.extract().1.map(str::trim));
    let fields: BTreeMap<_, _> = fields.map(|[name, value]| (name, value)).collect();
    let command = fields.get("test").and_then(|title| banner::command_in(title));
    let mut run = Run { command: command.context("it names no known test")?, ..Run::default() };
    fields.iter().for_each(|(name, value)| run.set_labelled(name, value));
    if text.contains("with events") {
        run.set("events", "true");
    }
    run.complete_command();

    let number = |name: &str| -> Result<f64> {
        let value =
            fields.get(name).with_context(|| format!("it has no {name}; leave out --output"))?;
        value.parse().with_context(|| format!("its {name} is {value:?}"))
    };
    let size = number("MsgSize")? as u64;
    if fields.contains_key("BW_average") {
        let (average, mpps) = (number("BW_average")?, number("MsgRate")?);
        // It does not say whether --report_gbits was given. The two units are a factor of 119 apart.
        let in_mebibytes = mpps * 1e6 * size as f64 / Unit::Mebibytes.worth();
        let unit = if average * 11.0 < in_mebibytes { Unit::Gigabits } else { Unit::Mebibytes };
        run.add_bandwidth(size, unit, average, mpps);
    } else if fields.contains_key("t_typical") {
        let range = [number("t_min")?, number("t_max")?, number("t_typical")?];
        let tail = ["percentile_99", "percentile_99.9"].map(|name| number(name).ok());
        run.add_latency([size, number("n_iterations")? as u64], range, tail);
    } else {
        run.add_time(size, Quantity::MeanLatency, number("t_avg")?);
    }
    Ok(run)
}
