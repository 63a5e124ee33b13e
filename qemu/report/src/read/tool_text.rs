//! Reads what the tools print.

use std::sync::LazyLock;

use hermit_perftest_common::Setting;
use regex_lite::Regex;

use super::table::Number;
use super::{Latency, Run};
use crate::{Curve, Quantity};

const TOOLS: [&str; 6] =
    ["multi_mr", "mr_reg_time", "sample_stream", "os_noise", "irq_latency", "control_time"];

/// The rows of `control_time`.
const CONTROL_STEPS: [(&str, Quantity); 4] = [
    ("register", Quantity::RegisterTime),
    ("create", Quantity::CreateTime),
    ("connect", Quantity::ConnectTime),
    ("destroy", Quantity::DestroyTime),
];

/// A percentile of too few samples is `-`.
static PATTERNS: LazyLock<[Regex; 7]> = LazyLock::new(|| {
    [
        concat!(
            r"\b(?:multi_mr: \d+ regions|mr_reg_time: buffers|sample_stream: \d+ value",
            r"|os_noise: gaps of|irq_latency: \d+ waits|control_time: \d+ rounds)"
        ),
        r"regions of (\d+) bytes",
        r"^(\d+) round trips in (\S+) msec",
        r"^(\d+)\s+\d+\s+ibv_(de|)reg_mr\s+msec\s+\S+\s+\S+\s+(\S+)\s+\S+\s+\S+\s+\d+\.\d{6}",
        r"of (\d+) samples: min (\S+), median (\S+), mean \S+, 99% (\S+), 99.9% (\S+), max (\d+\.\d\d)",
        r"^\S+\s+(\d+)\s+(\S+)\s+(\S+)\s+\S+\s+(\S+)\s+(\S+)\s+(\d+\.\d\d)$",
        r"^\d+ gaps, (\S+) in a second, took (\S+)% of the time",
    ]
    .map(|pattern| Regex::new(pattern).expect("it is valid"))
});

/// Where a tool's banner starts in `line`, and the tool.
pub fn find_title(line: &str) -> Option<(usize, &'static str)> {
    let title = TOOLS.iter().any(|tool| line.contains(tool)).then(|| PATTERNS[0].find(line))??;
    Some((title.start(), TOOLS.into_iter().find(|tool| title.as_str().starts_with(tool))?))
}

fn figure(text: &str) -> Option<f64> {
    Number::parse(text).map(|number| number.value)
}

/// The latency of a line with a count, the minimum, the median, two percentiles and the maximum.
fn summary(pattern: &Regex, line: &str) -> Option<Latency> {
    let found = pattern.captures(line)?;
    let [_, min, median, p99, p99_9, max] = found.extract().1.map(figure);
    let curve = Curve::of_summary(found[1].parse().ok()?, [min, median, p99, p99_9, None, max]);
    Some(Latency { median: Some(median?), p99, curve: Some(curve), ..Latency::default() })
}

/// `listing` has the samples of `-U`, which come before their row.
pub fn read_line(line: &str, run: &mut Run, listing: &mut Option<Vec<f64>>) {
    if read_result(line, run, listing).is_none() {
        run.fail(format!("this line of {} is damaged or cut short: {line}", run.title));
    }
}

/// Returns `None` if the line starts as a result, and does not go on as one.
fn read_result(line: &str, run: &mut Run, listing: &mut Option<Vec<f64>>) -> Option<()> {
    let [_, regions, round_trips, calls, stream, row, noise] = &*PATTERNS;
    let mut listed_row = || {
        let samples = listing.take().unwrap_or_default();
        let mut latency = Latency { samples, ..summary(row, line)? };
        latency.refine_curve();
        Some(latency)
    };
    let name = line.split_once("  ").map(|(name, _)| name);
    match (&*run.title, name) {
        ("multi_mr", _) if line.contains("round trips in") => {
            let [count, milliseconds] = round_trips.captures(line)?.extract().1.map(figure);
            let size = regions.captures(run.setting(Setting::Title)?)?[1].parse().ok()?;
            let count = count.filter(|&count| count > 0.0)?;
            run.add_time(size, Quantity::MeanLatency, milliseconds? * 1e3 / count);
        }
        ("mr_reg_time", _) if line.contains("reg_mr") && line.contains("msec") => {
            let [size, undoes, median] = calls.captures(line)?.extract().1;
            let quantity =
                if undoes.is_empty() { Quantity::Registration } else { Quantity::Deregistration };
            run.add_time(size.parse().ok()?, quantity, figure(median)? * 1e3);
        }
        ("sample_stream", _) if line.contains("round trip[usec]") => {
            run.latencies.push(summary(stream, line)?);
        }
        ("irq_latency", Some("wake-up")) => run.latencies.push(listed_row()?),
        ("os_noise", Some("gap")) => run.add_gaps(listed_row()?),
        ("os_noise", _) if line.contains(" gaps, ") => {
            let [per_second, percent] = noise.captures(line)?.extract().1.map(figure);
            // Gaps without their row would read as a longest gap of 0.
            (per_second? == 0.0 || !run.latencies.is_empty()).then_some(())?;
            run.add_noise(per_second?, percent?);
        }
        ("control_time", Some(name)) => {
            if let Some((_, quantity)) = CONTROL_STEPS.into_iter().find(|(step, _)| *step == name) {
                run.add_time(0, quantity, summary(row, line)?.median?);
            }
        }
        _ => {}
    }
    Some(())
}

/// Whether the output has only some of the rows that the tool always prints.
pub fn lacks_rows(run: &Run) -> bool {
    run.title == "control_time" && run.readings().count() < CONTROL_STEPS.len()
}
