//! Medians, and estimates of a ratio with their confidence intervals.
//!
//! All work on logarithms, since noise multiplies a time. They use Student's t, since a bootstrap or
//! a rank test cannot reach 95% with three runs.

use std::f64::consts::FRAC_PI_2;

use statrs::distribution::{ContinuousCDF, StudentsT};
use statrs::statistics::{Data, Median, Statistics};

/// The chance that the true ratio lies above a 95% interval.
const TAIL: f64 = 0.025;
/// A smaller one keeps a paired interval at 95% when the runs are skewed or have two peaks.
const PAIRED_TAIL: f64 = 0.015;

/// `None` of no values.
pub fn median(values: &[f64]) -> Option<f64> {
    (!values.is_empty()).then(|| Data::new(values.to_vec()).median())
}

/// One system's figure over another's.
#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    pub ratio: f64,
    /// The number of runs on the side that has fewer.
    pub runs: usize,
    /// `None` if a side has a single run, or a zero.
    error: Option<StandardError>,
}

/// That of a ratio's logarithm.
#[derive(Clone, Copy, Debug)]
struct StandardError {
    value: f64,
    freedom: f64,
    tail: f64,
}

/// The variance of the logarithm of the runs' median, and its degrees of freedom.
fn uncertainty(runs: &[f64]) -> Option<(f64, f64)> {
    let count = runs.len() as f64;
    // The median of two runs is their mean. With more, its variance is up to pi/2 times the mean's.
    let of_median = if runs.len() > 2 { FRAC_PI_2 } else { 1.0 };
    let variance = of_median * runs.iter().map(|run| run.ln()).variance() / count;
    variance.is_finite().then_some((variance, count - 1.0))
}

impl Estimate {
    /// The ratio of two medians, with Welch's interval.
    pub fn unpaired(runs: &[f64], baseline: &[f64]) -> Option<Self> {
        let ratio = Some(median(runs)? / median(baseline)?).filter(|ratio| ratio.is_normal())?;
        let error = uncertainty(runs).zip(uncertainty(baseline)).map(|(one, other)| {
            let variance = one.0 + other.0;
            let freedom = variance.powi(2) / (one.0.powi(2) / one.1 + other.0.powi(2) / other.1);
            StandardError { value: variance.sqrt(), freedom, tail: TAIL }
        });
        Some(Self { ratio, runs: runs.len().min(baseline.len()), error })
    }

    /// The trimmed geometric mean of the ratios of runs that were taken together, with Tukey and
    /// McLaughlin's interval. Whatever slows both runs of a pair drops out. The later runs of
    /// the side that has more are left out. Returns `None` unless there are two pairs, and no zero.
    pub fn paired(runs: &[f64], baseline: &[f64]) -> Option<Self> {
        let mut logs: Vec<_> = runs.iter().zip(baseline).map(|(a, b)| (a / b).ln()).collect();
        let count = logs.len();
        if count < 2 || !logs.iter().all(|log| log.is_finite()) {
            return None;
        }
        logs.sort_by(f64::total_cmp);
        // Up to a fifth at each end. With under 7 pairs that would leave too few.
        let trimmed = (count - 2) / 5;
        let kept = &logs[trimmed..count - trimmed];
        let winsorized = logs.iter().map(|log| log.clamp(kept[0], kept[kept.len() - 1]));
        let freedom = kept.len() as f64 - 1.0;
        let variance = winsorized.variance() * (count - 1) as f64 / (freedom * (freedom + 1.0));
        let error = StandardError { value: variance.max(0.0).sqrt(), freedom, tail: PAIRED_TAIL };
        let ratio = Some(kept.mean().exp()).filter(|ratio| ratio.is_normal())?;
        Some(Self { ratio, runs: count, error: Some(error) })
    }

    /// The 95% confidence interval.
    pub fn interval(&self) -> Option<[f64; 2]> {
        self.interval_with(self.error?.tail)
    }

    /// The interval that the true ratio lies above with the chance `tail`, and likewise below.
    pub fn interval_with(&self, tail: f64) -> Option<[f64; 2]> {
        let StandardError { value, freedom, .. } = self.error?;
        // There is no distribution if all runs agree.
        let t = StudentsT::new(0.0, 1.0, freedom).map_or(0.0, |t| t.inverse_cdf(1.0 - tail));
        let factor = (t * value).exp().min(f32::MAX.into());
        Some([self.ratio / factor, self.ratio * factor])
    }

    /// What this would be after `runs` runs with the same ratio and the same noise.
    pub fn after(&self, runs: usize) -> Self {
        let [now, then] = [self.runs, runs].map(|count| count as f64);
        let error = self.error.map(|error| StandardError {
            value: error.value * (now / then).sqrt(),
            freedom: error.freedom * (then - 1.0) / (now - 1.0),
            ..error
        });
        Self { runs, error, ..*self }
    }
}

#[cfg(test)]
mod tests {
    use std::f64::consts::TAU;

    use super::*;

    #[test]
    fn two_runs_each_give_the_textbook_interval() {
        // Each side's logarithms lie 0.2 apart: 2 degrees of freedom, for which tables give 4.303.
        let runs = [1.0, 0.2f64.exp()];
        let estimate = Estimate::unpaired(&runs.map(|run| 3.0 * run), &runs).unwrap();
        let [_, high] = estimate.interval().unwrap();
        assert!((estimate.ratio - 3.0).abs() < 1e-9);
        assert!(((high / 3.0).ln() / 0.02f64.sqrt() - 4.303).abs() < 0.001);
    }

    #[test]
    fn the_interval_holds_the_true_ratio_19_times_in_20() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut runs = |count, centre: f64, spread: f64| -> Vec<f64> {
            let mut normal =
                || (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (TAU * random.f64()).cos();
            (0..count).map(|_| centre * (spread * normal()).exp()).collect()
        };
        for count in [2, 3, 5, 15] {
            let holds = |_: &u32| {
                let ratio = Estimate::unpaired(&runs(count, 400.0, 0.3), &runs(count, 100.0, 0.15));
                let [low, high] = ratio.unwrap().interval().unwrap();
                (low..high).contains(&4.0)
            };
            let hits = (0..2000).filter(holds).count();
            assert!((1880..1985).contains(&hits), "{hits} of 2000 with {count} runs");
        }
    }

    #[test]
    fn odd_runs_give_no_false_certainty() {
        let interval = |runs, baseline| Estimate::unpaired(runs, baseline).map(|it| it.interval());
        assert_eq!(interval(&[2.0], &[1.0, 1.1]), Some(None));
        assert_eq!(interval(&[2.0, 0.0, 2.0], &[1.0, 1.1]), Some(None));
        assert_eq!([interval(&[], &[1.0]), interval(&[1.0], &[0.0])], [None; 2]);
        assert_eq!(interval(&[2.0; 3], &[2.0; 3]), Some(Some([1.0; 2])));
        for runs in [&[1.0, 0.0, 1.0][..], &[1.0]] {
            assert!(Estimate::paired(runs, &[1.0; 3]).is_none());
        }
        let uneven = Estimate::paired(&[2.0, 2.0, 2.0, 9.0], &[1.0; 3]).unwrap();
        assert_eq!((uneven.ratio, uneven.runs), (2.0, 3));
    }

    #[test]
    fn unequal_runs_get_welchs_degrees_of_freedom() {
        // The logarithms' variances of the mean are 0.01 and pi / 600, which give 2.04 degrees.
        let runs = [0.0, 0.2].map(f64::exp);
        let baseline = [0.0, 0.1, 0.2].map(f64::exp);
        let estimate = Estimate::unpaired(&runs, &baseline).unwrap();
        let t =
            (estimate.interval().unwrap()[1] / estimate.ratio).ln() / (0.01 + TAU / 1200.0).sqrt();
        assert!((t - 4.22).abs() < 0.01, "{t}");
    }

    #[test]
    fn pairs_lose_their_common_drift_and_their_outliers() {
        // The kept logarithms are 0.1 to 0.5, and the winsorized ones' squares add up to 0.18.
        let logs = [0.3, -9.0, 0.1, 0.5, 0.2, 7.0, 0.4];
        let baseline = [1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0];
        let runs: Vec<_> =
            baseline.iter().zip(logs).map(|(run, log)| run * f64::exp(log)).collect();
        let estimate = Estimate::paired(&runs, &baseline).unwrap();
        assert!((estimate.ratio.ln() - 0.3).abs() < 1e-9);
        // Tables give 2.776 for 4 degrees of freedom.
        let [_, high] = estimate.interval_with(0.025).unwrap();
        assert!(((high.ln() - 0.3) / (0.18f64 / 20.0).sqrt() - 2.776).abs() < 0.001);
    }
}
