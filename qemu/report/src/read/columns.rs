//! A row of perftest's tables, whose columns its JSON has too.

use super::Run;
use crate::{Curve, Quantity, Unit};

/// Below these a printed bandwidth or message rate has fewer than three digits.
const COARSE_BANDWIDTH: f64 = 1.0;
const COARSE_RATE: f64 = 100.0;

impl Run {
    /// Tiny messages show as 0.01 MiB/s and huge ones as 1 a second, so either figure may have to
    /// come from the other.
    pub(super) fn add_bandwidth(&mut self, size: u64, unit: Unit, average: f64, mpps: f64) {
        let (rate, per_message) = ((mpps * 1e6).round(), size as f64 / unit.worth());
        let (average, rate) = match (average < COARSE_BANDWIDTH, rate < COARSE_RATE) {
            (true, false) => (rate * per_message, rate),
            (false, true) => (average, average / per_message),
            _ => (average, rate),
        };
        self.add(size, Quantity::Bandwidth, unit, average);
        self.add(size, Quantity::MessageRate, Unit::Messages, rate);
    }

    /// Old releases have no percentiles.
    pub(super) fn add_latency(
        &mut self,
        [size, iterations]: [u64; 2],
        [min, max, typical]: [f64; 3],
        [p99, p99_9]: [Option<f64>; 2],
    ) {
        self.add_time(size, Quantity::MedianLatency, typical);
        p99.into_iter().for_each(|p99| self.add_time(size, Quantity::P99Latency, p99));
        let points = [
            (0.0, Some(min)),
            (50.0, Some(typical)),
            (99.0, p99),
            (99.9, p99_9),
            (100.0, Some(max)),
        ];
        let points = points.into_iter().filter_map(|(percent, value)| Some([percent, value?]));
        self.set_curve(size, Curve::new(iterations.saturating_sub(1), points));
    }
}
