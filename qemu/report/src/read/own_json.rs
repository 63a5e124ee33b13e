//! Reads the `--out_json` of our benchmarks and tools.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use hermit_perftest_bench::results::{self, Counts, Direction, Results};
use hermit_perftest_common::Setting;
use hermit_perftest_common::stats::Distribution;
use hermit_perftest_tools::{ControlTimes, Noise, Series, WakeUps};
use serde::Deserialize;
use serde_json::Value;

use super::run::Form;
use super::{Latency, Run, Transfer, banner};
use crate::{Curve, Quantity, Unit};

/// What the documents of the benchmarks and of the tools share.
#[derive(Deserialize)]
struct Document {
    program: String,
    arguments: Vec<String>,
    conditions: BTreeMap<String, String>,
    error: Option<String>,
}

fn latency_of(distribution: &Distribution, size: u64) -> Latency {
    let Distribution { samples, min, median, p99, p99_9, p99_99, max, .. } = *distribution;
    let points = [Some(min), Some(median), p99, p99_9, p99_99, Some(max)];
    let curve = Some(Curve::of_summary(samples, points));
    Latency { size, median: Some(median), p99, curve, ..Latency::default() }
}

pub fn read(value: &Value) -> Result<Run> {
    let Document { program, arguments, conditions, error } = Document::deserialize(value)?;
    let (words, has_server) = banner::test_in(&[vec![program], arguments].concat());
    let mut run = Run {
        command: words.join(" "),
        title: banner::title_of(&words),
        settings: conditions,
        error,
        form: Form::OwnJson,
        ..Run::default()
    };
    if value["format"] == results::FORMAT {
        let is_driver = run.setting(Setting::TxDepth).is_some();
        run.is_server = if run.is_bidirectional() { !has_server } else { !is_driver };
        let gigabits = words.iter().any(|word| word.starts_with("--report_g"));
        let unit = if gigabits { Unit::Gigabits } else { Unit::Mebibytes };
        read_benchmark(Results::deserialize(value)?, unit, &mut run);
    } else {
        run.is_server = ["multi_mr", "irq_latency"].contains(&&*run.title) && !has_server;
        match (&*run.title, &value["results"]) {
            (_, Value::Null) => {}
            ("os_noise", results) => read_noise(Noise::deserialize(results)?, &mut run),
            ("control_time", results) => {
                read_control(ControlTimes::deserialize(results)?, &mut run)
            }
            ("irq_latency", results) => {
                run.latencies.extend(WakeUps::deserialize(results)?.wake_up.map(latency_in));
            }
            (_, results) => read_tool(results, &mut run)?,
        }
    }
    ensure!(
        run.readings().all(|it| (0.0..f64::INFINITY).contains(&it.value)),
        "a figure is negative"
    );
    Ok(run)
}

fn read_benchmark(Results { bandwidth, latency, .. }: Results, unit: Unit, run: &mut Run) {
    let has_sums = bandwidth.iter().any(|row| row.direction == Direction::Both);
    if run.is_bidirectional() && !bandwidth.is_empty() {
        run.set(Setting::Directions, if has_sums { "both" } else { "one" });
        if !has_sums {
            run.fail(format!("{} has the figures of only one direction", run.command));
        }
    }
    let table_counts_sent = run.table_counts_sent();
    for row in bandwidth.iter().filter(|row| !has_sums || row.direction == Direction::Both) {
        run.transfers.push(Transfer {
            size: row.size.into(),
            messages: row.messages,
            bandwidth: row.bytes_per_second / unit.worth(),
            unit,
            rate: row.messages_per_second,
            is_sent: row.counts.map_or(table_counts_sent, |counts| counts == Counts::Sent),
            lost: row.lost,
        });
    }
    for row in &latency {
        let mut exact = latency_of(&row.exact_usec, row.size.into());
        if !row.percentiles_usec.is_empty() {
            let points =
                row.percentiles_usec.iter().map(|&[percent, value]| (percent, Some(value)));
            exact.curve = Some(Curve::new(row.exact_usec.samples, points));
        }
        run.latencies.push(match row.window_seconds {
            Some(_) => {
                Latency { median: None, p99: None, mean: Some(row.exact_usec.mean), ..exact }
            }
            None => exact,
        });
    }
    let lost = bandwidth.iter().filter(|row| row.direction != Direction::Both).map(|row| row.lost);
    let lost = lost.chain(latency.iter().map(|row| row.lost)).flatten();
    if let Some(lost) = lost.reduce(u64::saturating_add) {
        run.set(Setting::Lost, lost.to_string());
    }
}

fn latency_in(Series { usec, percentiles_usec, samples_usec }: Series) -> Latency {
    let points = percentiles_usec.into_iter().map(|[percent, value]| (percent, Some(value)));
    let curve = Some(Curve::new(usec.samples, points));
    Latency { curve, samples: samples_usec, ..latency_of(&usec, 0) }
}

fn read_noise(Noise { gaps_per_second, lost_percent, gaps, .. }: Noise, run: &mut Run) {
    if let Some(gaps) = gaps {
        run.add_gaps(latency_in(gaps));
    }
    run.add_noise(gaps_per_second, lost_percent);
}

fn read_control(
    ControlTimes { register, create, connect, destroy, .. }: ControlTimes,
    run: &mut Run,
) {
    run.add_time(0, Quantity::RegisterTime, register.usec.median);
    run.add_time(0, Quantity::CreateTime, create.usec.median);
    run.add_time(0, Quantity::ConnectTime, connect.usec.median);
    run.add_time(0, Quantity::DestroyTime, destroy.usec.median);
}

fn read_tool(results: &Value, run: &mut Run) -> Result<()> {
    let list = |name| results[name].as_array().into_iter().flatten();
    let size = |owner: &Value| owner["size"].as_u64().context("a size is missing");
    if let Some((seconds, regions)) = results["seconds"].as_f64().zip(results["regions"].as_f64()) {
        run.add_time(size(results)?, Quantity::MeanLatency, seconds * 1e6 / regions);
    }
    if let Some(microseconds) = results["registration_usec"].as_f64() {
        run.add_time(size(results)?, Quantity::Registration, microseconds);
    }
    for row in list("rows") {
        for (call, quantity) in
            [("reg", Quantity::Registration), ("dereg", Quantity::Deregistration)]
        {
            let milliseconds = Distribution::deserialize(&row[call]["msec"])?;
            run.add_time(size(row)?, quantity, milliseconds.median * 1e3);
        }
    }
    for stream in list("streams") {
        let round_trips = Option::<Distribution>::deserialize(&stream["round_trip_usec"])?;
        run.latencies.extend(round_trips.map(|round_trips| latency_of(&round_trips, 0)));
    }
    Ok(())
}
