//! `os_noise`: the gaps that a spinning loop sees, which are the times that something else had its CPU.

use alloc::vec::Vec;
use alloc::{format, vec};
use core::time::Duration;

use hermit_perftest_common::stats::Samples;
use hermit_perftest_common::values::{number, set};
use ibv_hermit::Device;
use ibv_hermit::fallible::reserved;
use ibv_hermit::platform::{Clock, Cycles};
use serde::{Deserialize, Serialize};

use crate::failure::Result;
use crate::flags::{Flag, Tool, switch, value};
use crate::report::Report;
use crate::series::Series;

const MOST_LISTED: usize = 100_000;
/// A listed gap as cycles, as a number and as JSON text.
const BYTES_PER_LISTED: u64 = 160;

#[derive(Clone, Debug)]
pub struct Options {
    seconds: u32,
    threshold_ns: u32,
    lists: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self { seconds: 1, threshold_ns: 5000, lists: false }
    }
}

impl Tool for Options {
    const NAME: &str = "os_noise";
    const ABOUT: &str =
        "Spins on the clock, and counts the gaps in which something else had the CPU.";
    const HAS_PEER: bool = false;
    const SENDS: bool = false;

    #[rustfmt::skip]
    fn flags() -> Vec<Flag<Self>> {
        vec![
            value("D duration", "SECONDS", "How long to spin (1)",
                |o, v| set(&mut o.seconds, number(v, 1..=86_400u32))),
            value("threshold", "NSEC", "The shortest gap that counts (5000)",
                |o, v| set(&mut o.threshold_ns, number(v, 50..=1_000_000_000u32))),
            switch("U report-unsorted", "List each gap, up to 100000",
                |o| o.lists = true),
        ]
    }
}

impl Options {
    pub fn memory_needed(&self) -> u64 {
        u64::from(self.lists) * MOST_LISTED as u64 * BYTES_PER_LISTED
    }
}

/// What `os_noise` saves.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Noise {
    /// How long it spun.
    pub seconds: f64,
    /// The shortest gap that counts.
    pub threshold_usec: f64,
    /// How many gaps there were in a second.
    pub gaps_per_second: f64,
    /// The share of the time that they took.
    pub lost_percent: f64,
    /// Their lengths; `None` if there was no gap.
    pub gaps: Option<Series>,
}

/// Calls `on_gap` for each gap. Returns how long the loop ran.
fn spin(
    clock: &impl Clock,
    length: Cycles,
    threshold: Cycles,
    mut on_gap: impl FnMut(Cycles),
) -> Cycles {
    let start = clock.now();
    let mut last = start;
    while last - start < length {
        let now = clock.now().max(last);
        let gap = now - last;
        last = now;
        if gap >= threshold {
            on_gap(gap);
            // The bookkeeping is no gap.
            last = clock.now().max(last);
        }
    }
    last - start
}

pub fn run<D: Device>(options: &Options, report: &mut Report<'_, D>) -> Result<()> {
    let clock = report.context().device();
    let threshold_usec = f64::from(options.threshold_ns) / 1e3;
    report.banner(&format!("gaps of {threshold_usec} usec or more in {} s", options.seconds));
    let mut gaps = Samples::new(None)?;
    let most_listed = if options.lists { MOST_LISTED } else { 0 };
    let mut listed = reserved(most_listed)?;
    let length = clock.cycles(Duration::from_secs(options.seconds.into()));
    let threshold = clock.cycles(Duration::from_nanos(options.threshold_ns.into()));
    let seconds = report.seconds(spin(clock, length, threshold, |gap| {
        gaps.record(gap);
        if listed.len() < most_listed {
            listed.push(gap);
        }
    }));

    let gaps = Series::new(gaps, &listed, clock.hz());
    let (count, mean) = gaps.as_ref().map_or((0, 0.0), |it| (it.usec.samples, it.usec.mean));
    let gaps_per_second = count as f64 / seconds;
    let lost_percent = gaps_per_second * mean / 1e4;
    if let Some(gaps) = &gaps {
        let lines = gaps.listing().chain([Series::heading(), gaps.row("gap")]);
        lines.for_each(|line| report.line(&line));
    }
    report.line(&format!(
        "{count} gaps, {gaps_per_second:.1} in a second, took {lost_percent:.4}% of the time"
    ));
    if options.lists && count > listed.len() as u64 {
        report.note(&format!("only the first {MOST_LISTED} gaps are listed"));
    }
    report.results(&Noise { seconds, threshold_usec, gaps_per_second, lost_percent, gaps });
    Ok(())
}

#[cfg(test)]
mod tests {
    use core::cell::Cell;

    use super::*;

    /// A reading takes 10 cycles, and the CPU is away for 500 at 1000 and for 89 at 2000.
    struct Interrupted(Cell<Cycles>);

    impl Clock for Interrupted {
        fn now(&self) -> Cycles {
            let away = [(1000, 500), (2000, 89)].into_iter().find(|it| it.0 == self.0.get());
            self.0.replace(self.0.get() + 10 + away.map_or(0, |it| it.1))
        }

        fn hz(&self) -> u64 {
            1
        }
    }

    #[test]
    fn a_gap_counts_from_the_threshold_on() {
        for (threshold, expected) in [(100, &[510][..]), (99, &[510, 99])] {
            let mut gaps = Vec::new();
            let length = spin(&Interrupted(0.into()), 3000, threshold, |gap| gaps.push(gap));
            assert_eq!((&gaps[..], length), (expected, 3009));
        }
    }
}
