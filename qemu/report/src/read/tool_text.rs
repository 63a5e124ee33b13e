//! Reads what `multi_mr`, `mr_reg_time` and `sample_stream` print.

use std::sync::LazyLock;

use regex_lite::Regex;

use super::Run;
use super::text::trailing_numbers;
use crate::{Curve, Quantity};

const TOOLS: [&str; 3] = ["multi_mr", "mr_reg_time", "sample_stream"];

static PATTERNS: LazyLock<[Regex; 5]> = LazyLock::new(|| {
    [
        r"(?:^|\s)(multi_mr): \d+ regions|(?:^|\s)(mr_reg_time): buffers|(?:^|\s)(sample_stream): ",
        r"multi_mr: \d+ regions of (\d+) bytes",
        r"(\d+) round trips in ([\d.]+) msec",
        r"(\d+) +\d+ +ibv_(?:de)?reg_mr +msec ",
        r"of (\d+) samples: min (\S+), median (\S+), mean \S+, 99% (\S+), 99.9% (\S+), max (\S+)",
    ]
    .map(|pattern| Regex::new(pattern).expect("it is valid"))
});

/// The tool whose banner starts with this line.
pub fn tool_in(line: &str) -> Option<&str> {
    let title =
        TOOLS.iter().any(|tool| line.contains(tool)).then(|| PATTERNS[0].captures(line))??;
    title.iter().skip(1).flatten().next().map(|name| name.as_str())
}

pub fn is_tool(run: &Run) -> bool {
    TOOLS.contains(&run.command.as_str())
}

fn numbers<const N: usize>(pattern: &Regex, line: &str) -> Option<[f64; N]> {
    let fields = pattern.captures(line)?.extract::<N>().1;
    fields.iter().map(|field| field.parse().ok()).collect::<Option<Vec<_>>>()?.try_into().ok()
}

pub fn read_line(line: &str, run: &mut Run) {
    let [_, regions, round_trips, calls, stream] = &*PATTERNS;
    if let Some([size]) = numbers(regions, line) {
        run.set("region_size", &size.to_string());
    } else if let Some([count, milliseconds]) = numbers(round_trips, line) {
        let size = run.condition("region_size").and_then(|size| size.parse().ok());
        run.add_time(size.unwrap_or(0), Quantity::MeanLatency, milliseconds * 1e3 / count);
    } else if let Some([size]) = numbers(calls, line)
        && let [_total, _min, median, _p99, _p99_9, _max] = trailing_numbers(line)[..]
    {
        let undoes = line.contains("ibv_dereg_mr");
        let quantity = if undoes { Quantity::Deregistration } else { Quantity::Registration };
        run.add_time(size as u64, quantity, median * 1e3);
    } else if let Some([samples, min, median, p99, p99_9, max]) = numbers(stream, line) {
        run.add_time(0, Quantity::MedianLatency, median);
        run.add_time(0, Quantity::P99Latency, p99);
        let points = [[0.0, min], [50.0, median], [99.0, p99], [99.9, p99_9], [100.0, max]];
        run.curves.push((0, Curve::new(samples as u64, points)));
    }
}
