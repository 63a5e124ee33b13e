//! The figures in what a user's program prints.

use std::sync::LazyLock;
use std::time::Duration;

use regex_lite::Regex;

use super::{Run, read_stock_output};
use crate::Quantity::{self, Bandwidth, MeanLatency, MedianLatency, MessageRate, P99Latency};
use crate::{Reading, Unit};

const MIB: f64 = 1_048_576.0;

/// A number and its unit. A comma before or in the number would make its value a guess.
static FIGURE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?:^|[\s=:(])(\d+(?:\.\d+)?) ?([A-Za-zµ]+(?:/[a-z]+)?)")
        .expect("the pattern is valid")
});

/// The quantity that a unit stands for, and the factor to our unit of that.
fn meaning(unit: &str) -> Option<(Quantity, Unit, f64)> {
    let time = |micros| Some((MeanLatency, Unit::Microseconds, micros));
    let bytes = |bytes| Some((Bandwidth, Unit::Mebibytes, bytes / MIB));
    let messages = |count| Some((MessageRate, Unit::Messages, count));
    let (amount, per) = unit.split_once('/').unwrap_or((unit, ""));
    match (amount, ["s", "sec"].contains(&per)) {
        ("ns" | "nsec", false) => time(1e-3),
        ("us" | "µs" | "usec", false) => time(1.0),
        ("ms" | "msec", false) => time(1e3),
        ("MiB", true) => bytes(MIB),
        ("GiB", true) => bytes(1024.0 * MIB),
        ("MB", true) => bytes(1e6),
        ("GB", true) => bytes(1e9),
        ("Mb" | "Mbit", true) | ("Mbps", false) => bytes(125e3),
        ("Gb" | "Gbit", true) | ("Gbps", false) => bytes(125e6),
        ("msg" | "ops", true) => messages(1.0),
        ("Mops", true) | ("Mpps", false) => messages(1e6),
        _ => None,
    }
}

fn readings_in(line: &str) -> Vec<Reading> {
    let mut label_start = 0;
    let read = |found: regex_lite::Captures<'_>| {
        let (quantity, unit, factor) = meaning(&found[2])?;
        let whole = found.get(0)?;
        let label =
            line[std::mem::replace(&mut label_start, whole.end())..whole.start()].to_lowercase();
        let has = |words: &[&str]| words.iter().any(|word| label.contains(word));
        let quantity = match quantity {
            _ if has(&["min", "max", "dev", "total", "p90", "p95", "p999", "99.9"]) => return None,
            MeanLatency if has(&["median", "p50"]) => MedianLatency,
            MeanLatency if has(&["p99", "99%"]) => P99Latency,
            other => other,
        };
        let value =
            Some(found[1].parse::<f64>().ok()? * factor).filter(|value| value.is_finite())?;
        Some(Reading { size: 0, quantity, unit, value })
    };
    FIGURE.captures_iter(line).filter_map(read).collect()
}

/// Reads perftest's table, or else the last figure of each quantity, such as `median 3.1 us`. A
/// program that prints none has only its `run_time`.
pub fn read_app_output(text: &str, run_time: Option<Duration>) -> Run {
    if let Some(run) = read_stock_output(text) {
        return run;
    }
    let mut others = Vec::<Reading>::new();
    for reading in text.lines().flat_map(readings_in) {
        others.retain(|earlier| earlier.quantity != reading.quantity);
        others.push(reading);
    }
    let time = run_time.filter(|_| others.is_empty()).map(|time| time.as_secs_f64());
    others.extend(time.map(|value| Reading {
        size: 0,
        quantity: Quantity::RunTime,
        unit: Unit::Seconds,
        value,
    }));
    Run { others, ..Run::default() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn figures(text: &str) -> Vec<(Quantity, f64)> {
        let run = read_app_output(text, Some(Duration::from_secs(2)));
        run.readings().map(|reading| (reading.quantity, reading.value)).collect()
    }

    #[test]
    fn figures_are_known_by_their_units_and_their_labels() {
        let pingpong = "8192000 bytes in 0.05 seconds = 8388.608 Mbit/sec\n1000 iters in 0.05 seconds = 50.00 usec/iter";
        assert_eq!(figures(pingpong), [(Bandwidth, 1000.0), (MeanLatency, 50.0)]);
        let own = "warm-up: median 9 ms\nmin 1 us, median 2500ns, p99 4 µs, max 9 us; 2 Mops/s";
        assert_eq!(figures(own), [(MedianLatency, 2.5), (P99Latency, 4.0), (MessageRate, 2e6)]);
        assert_eq!(figures("took 1,5 ms or 1,500 us for 3 users"), [(Quantity::RunTime, 2.0)]);
    }
}
