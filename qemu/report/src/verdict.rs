//! What a ratio says: faster, slower, equal or undecided.

use serde::{Deserialize, Serialize};

use crate::statistics::Estimate;

/// Two runs that happen to agree say too little about the noise.
pub(crate) const LEAST_RUNS: usize = 3;
/// As many as `compare` takes.
const MOST_RUNS: usize = 1000;
/// The widest interval shown. Two runs that disagree can give one over many powers of ten.
pub(crate) const WIDEST_SHOWN: f64 = 1e4;

/// How a comparison's runs are judged.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Method {
    /// Whether the nth runs of all systems were taken together, in a random order.
    pub paired: bool,
    /// Two figures are equal if neither is more than this above the other.
    pub margin_percent: f64,
}

impl Default for Method {
    fn default() -> Self {
        Self { paired: false, margin_percent: 5.0 }
    }
}

/// How a system does beside its baseline.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// The whole interval is on the better side of 1, and reaches beyond the margin.
    Faster,
    /// The same on the worse side.
    Slower,
    /// The whole interval is within the margin: two one-sided tests have both passed.
    Equal,
    /// None of those, or there are too few runs.
    Undecided,
}

impl Verdict {
    /// As in the JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Faster => "faster",
            Self::Slower => "slower",
            Self::Equal => "equal",
            Self::Undecided => "undecided",
        }
    }
}

/// One system's figure over another's.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Ratio {
    /// The quotient.
    pub ratio: f64,
    /// Its 95% confidence interval; `None` if either side has a single run.
    pub interval: Option<[f64; 2]>,
    /// Whether the interval contains 1.
    pub within_noise: Option<bool>,
    /// What the interval shows.
    pub verdict: Verdict,
    /// About how many runs in all would decide it, if it is undecided and up to 1000 would.
    pub runs_to_decide: Option<usize>,
}

impl Method {
    /// Judges a system's runs against its baseline's. `is_cost` is whether less is better. Returns
    /// `None` unless both have a median above zero.
    pub fn judge(self, runs: &[f64], baseline: &[f64], is_cost: bool) -> Option<Ratio> {
        let paired = self.paired.then(|| Estimate::paired(runs, baseline)).flatten();
        let estimate = paired.or_else(|| Estimate::unpaired(runs, baseline))?;
        let interval = estimate.interval();
        let verdict = self.verdict(&estimate, is_cost);
        let is_open =
            |&runs: &usize| self.verdict(&estimate.after(runs), is_cost) == Verdict::Undecided;
        let runs_to_decide = (verdict == Verdict::Undecided).then(|| {
            let more = Vec::from_iter(estimate.runs + 1..=MOST_RUNS);
            more.get(more.partition_point(is_open)).copied()
        });
        Some(Ratio {
            ratio: estimate.ratio,
            interval,
            within_noise: interval.map(|[low, high]| (low..=high).contains(&1.0)),
            verdict,
            runs_to_decide: runs_to_decide.flatten(),
        })
    }

    fn verdict(self, estimate: &Estimate, is_cost: bool) -> Verdict {
        let margin = 1.0 + self.margin_percent / 100.0;
        match estimate.interval().filter(|_| estimate.runs >= LEAST_RUNS) {
            Some([low, high]) if low * margin >= 1.0 && high <= margin => Verdict::Equal,
            Some([low, high]) if low > 1.0 || high < 1.0 => match (high < 1.0) == is_cost {
                true => Verdict::Faster,
                false => Verdict::Slower,
            },
            _ => Verdict::Undecided,
        }
    }
}

pub(crate) fn show_factor(factor: f64) -> String {
    let decimals = [2.0, 100.0].iter().filter(|&&bound| factor < bound).count();
    format!("{factor:.decimals$}")
}

/// Such as `4.6x lower`.
pub fn factor_in_words(ratio: f64) -> String {
    let direction = if ratio < 1.0 { "lower" } else { "higher" };
    match ratio {
        1.0 => "the same".into(),
        _ => format!("{}x {direction}", show_factor(ratio.max(ratio.recip()))),
    }
}

impl Ratio {
    /// Such as `4.6x lower`, and its interval in the same direction.
    pub(crate) fn words(&self) -> (String, Option<String>) {
        let interval = self.interval.map(|[low, high]| match self.ratio < 1.0 {
            _ if high / low > WIDEST_SHOWN => "very wide".into(),
            true => format!("{} to {}", show_factor(high.recip()), show_factor(low.recip())),
            false => format!("{} to {}", show_factor(low), show_factor(high)),
        });
        (factor_in_words(self.ratio), interval)
    }

    /// What stands behind the verdict, such as `4.6x lower (3.9 to 5.4)`.
    pub fn evidence(&self, method: Method) -> String {
        let (factor, range) = self.words();
        let Some((bounds, range)) = self.interval.zip(range) else {
            return format!("{factor}; a verdict takes {LEAST_RUNS} runs, each above zero");
        };
        let [low, high] = bounds.map(factor_in_words);
        let runs =
            self.runs_to_decide.map_or(format!("over {MOST_RUNS}"), |runs| format!("about {runs}"));
        match self.verdict {
            Verdict::Faster | Verdict::Slower => format!("{factor} ({range})"),
            Verdict::Equal => format!("within {}%, from {low} to {high}", method.margin_percent),
            Verdict::Undecided if bounds[1] / bounds[0] > WIDEST_SHOWN => {
                format!("{factor}, but no useful bound; {runs} runs may decide")
            }
            Verdict::Undecided => format!("{low} to {high}; {runs} runs may decide"),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::f64::consts::TAU;

    use fastrand::Rng;

    use super::*;

    const PAIRED: Method = Method { paired: true, margin_percent: 5.0 };

    #[test]
    fn each_verdict_comes_with_its_evidence() {
        let judged = |runs: &[f64], is_cost| {
            let ratio = PAIRED.judge(runs, &vec![100.0; runs.len()], is_cost).unwrap();
            format!("{}: {}", ratio.verdict.name(), ratio.evidence(PAIRED))
        };
        assert_eq!(judged(&[24.0, 25.0, 26.0], true), "faster: 4.0x lower (3.5 to 4.6)");
        assert_eq!(judged(&[24.0, 25.0, 26.0], false), "slower: 4.0x lower (3.5 to 4.6)");
        assert_eq!(judged(&[297.0, 300.0, 303.0], false), "faster: 3.0x higher (2.9 to 3.1)");
        // A difference that is certain, but small, is none.
        assert_eq!(
            judged(&[101.9, 102.0, 102.1], true),
            "equal: within 5%, from 1.02x higher to 1.02x higher"
        );
        assert_eq!(
            judged(&[95.0, 100.0, 105.0], true),
            "undecided: 1.18x lower to 1.18x higher; about 9 runs may decide"
        );
        assert_eq!(
            judged(&[25.0, 25.0], true),
            "undecided: 4.0x lower to 4.0x lower; about 3 runs may decide"
        );
        assert_eq!(
            judged(&[25.0], true),
            "undecided: 4.0x lower; a verdict takes 3 runs, each above zero"
        );
        assert!(
            judged(&[1.0, 100.0, 1e4], true)
                .ends_with("no useful bound; over 1000 runs may decide")
        );
    }

    #[test]
    fn a_ratio_is_within_noise_if_its_interval_holds_one() {
        let is_noise = |runs: &[f64], baseline: &[f64]| {
            Method::default().judge(runs, baseline, true).unwrap().within_noise
        };
        let runs = [1.0, 0.2f64.exp()];
        assert_eq!(is_noise(&runs.map(|run| 3.0 * run), &runs), Some(false));
        assert_eq!(is_noise(&[2.0; 3], &[2.0; 3]), Some(true));
        assert_eq!(is_noise(&[9.0, 12.0, 11.0], &[10.0; 3]), Some(true));
    }

    #[test]
    fn a_ratio_is_worded_as_a_factor_above_one() {
        let any = PAIRED.judge(&[1.0], &[1.0], true).unwrap();
        for (ratio, interval, factor, range) in [
            (1.0, [0.5, 2.0], "the same", "0.50 to 2.0"),
            (0.25, [0.01, 0.8], "4.0x lower", "1.25 to 100"),
            (1.5, [1.0, 1e4], "1.50x higher", "1.00 to 10000"),
            (300.0, [0.1, 9000.0], "300x higher", "very wide"),
        ] {
            let ratio = Ratio { ratio, interval: Some(interval), ..any };
            assert_eq!(ratio.words(), (factor.into(), Some(range.into())));
        }
    }

    fn normal(random: &mut Rng) -> f64 {
        (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (TAU * random.f64()).cos()
    }

    /// Draws the logarithm of a run's noise, given the run's place in time.
    type Noise = fn(&mut Rng, f64) -> f64;

    const NOISES: [(&str, Noise); 5] = [
        ("normal", |random, _| 0.02 * normal(random)),
        ("skewed", |random, _| -0.3 * (1.0 - random.f64()).ln()),
        ("two equal peaks", |random, _| 0.02 * normal(random) + 0.7 * f64::from(random.bool())),
        ("a rare peak", |random, _| 0.01 * normal(random) + 0.7 * f64::from(random.f64() < 0.05)),
        ("drifting", |random, time| 0.01 * normal(random) + 0.02 * time),
    ];

    /// How many of 1000 experiments end in a verdict for which `counts` holds.
    fn tally(noise: Noise, runs: usize, truth: f64, counts: impl Fn(Verdict) -> bool) -> usize {
        let mut random = Rng::with_seed(1);
        let mut experiment = || {
            let pair = |run: usize| {
                let first = f64::from(random.bool());
                let mut draw = |turn: f64| noise(&mut random, 2.0 * run as f64 + turn).exp();
                (truth * draw(first), draw(1.0 - first))
            };
            let (system, baseline): (Vec<_>, Vec<_>) = (0..runs).map(pair).unzip();
            PAIRED.verdict(&Estimate::paired(&system, &baseline).unwrap(), true)
        };
        (0..1000).filter(|_| counts(experiment())).count()
    }

    #[test]
    fn at_most_one_verdict_in_twenty_is_wrong() {
        use Verdict::{Equal, Faster, Slower};
        let cases: [(f64, &[Verdict]); 3] =
            [(1.0, &[Faster, Slower]), (1.051, &[Faster, Equal]), (0.5, &[Slower, Equal])];
        for (name, noise) in NOISES {
            for runs in [3, 5, 7, 10, 30] {
                for (truth, wrong) in cases {
                    let count = tally(noise, runs, truth, |verdict| wrong.contains(&verdict));
                    assert!(count <= 50, "{count} of 1000: {name}, {runs} runs, {truth}");
                }
            }
        }
    }

    #[test]
    fn enough_runs_decide_in_spite_of_drift_and_outliers() {
        for (name, noise) in [NOISES[0], NOISES[3], NOISES[4]] {
            assert!(tally(noise, 30, 1.0, |verdict| verdict == Verdict::Equal) > 600, "{name}");
            assert!(tally(noise, 30, 1.3, |verdict| verdict == Verdict::Slower) > 950, "{name}");
        }
    }
}
