//! Durations that a tool has measured, as it prints and saves them.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use hermit_perftest_common::stats::{Distribution, Samples};
use ibv_hermit::platform::Cycles;
use serde::{Deserialize, Serialize};

use crate::report::or_dash;

/// Some durations, in microseconds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Series {
    /// Their summary.
    pub usec: Distribution,
    /// Pairs of a percentile and its value, from 0 to 100.
    pub percentiles_usec: Vec<[f64; 2]>,
    /// With `-U`, each one in the order of its measurement.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub samples_usec: Vec<f64>,
}

impl Series {
    /// `listed` are the samples to keep. Returns `None` if there are no samples.
    pub(crate) fn new(mut samples: Samples, listed: &[Cycles], hz: u64) -> Option<Self> {
        let per_usec = hz as f64 / 1e6;
        samples.sort(|| {});
        Some(Self {
            usec: samples.distribution(per_usec)?,
            percentiles_usec: samples.percentiles(per_usec),
            samples_usec: listed.iter().map(|&sample| sample as f64 / per_usec).collect(),
        })
    }

    pub(crate) fn heading() -> String {
        let names = ["#samples", "min", "median", "mean", "99%", "99.9%", "max"];
        format!("{:<22}{}", "[usec]", names.map(|name| format!(" {name:>10}")).concat())
    }

    /// A line under the [heading](Self::heading).
    pub(crate) fn row(&self, name: &str) -> String {
        let Distribution { samples, min, median, mean, p99, p99_9, max, .. } = self.usec;
        let figures = [Some(min), Some(median), Some(mean), p99, p99_9, Some(max)];
        let figures = figures.map(|figure| format!(" {:>10}", or_dash(figure, 2))).concat();
        format!("{name:<22} {samples:>10}{figures}")
    }

    /// The lines of `-U`, in perftest's form.
    pub(crate) fn listing(&self) -> impl Iterator<Item = String> {
        let heading = (!self.samples_usec.is_empty()).then(|| "#, usec".into());
        let lines = (1..).zip(&self.samples_usec).map(|(number, it)| format!("{number}, {it:.3}"));
        heading.into_iter().chain(lines)
    }
}
