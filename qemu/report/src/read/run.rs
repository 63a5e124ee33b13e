//! What one program reported, once.

use std::collections::{BTreeMap, HashMap};

use hermit_perftest_common::Setting;

use crate::{Column, Curve, Idle, Kernel, Quantity, Reading, System, Unit};

/// Where a run was read from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Form {
    #[default]
    Log,
    StockJson,
    OwnJson,
    Comparison,
}

/// A bandwidth test's result at one size.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Transfer {
    /// Bytes in a message.
    pub size: u64,
    /// The number of messages counted.
    pub messages: u64,
    /// The bandwidth, in `unit`.
    pub bandwidth: f64,
    /// The unit that the program printed.
    pub unit: Unit,
    /// Messages a second.
    pub rate: f64,
    /// Whether it counts what was sent, of which any part may have been lost.
    pub is_sent: bool,
    /// Messages that did not arrive, where that is known.
    pub lost: Option<u64>,
}

/// A latency test's result at one size, in microseconds.
#[derive(Clone, Debug, Default, PartialEq)]
#[expect(missing_docs, reason = "the names are the usual ones")]
pub struct Latency {
    pub size: u64,
    /// The iteration count that the table shows.
    pub iterations: u64,
    pub median: Option<f64>,
    pub p99: Option<f64>,
    /// The mean of a timed run, which is the only figure that perftest gives for one.
    pub mean: Option<f64>,
    pub curve: Option<Curve>,
    /// What `-U` or `-H` listed.
    pub samples: Vec<f64>,
}

/// What one program reported, once.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Run {
    /// Its command line, or as much of it as its banner shows.
    pub command: String,
    /// Its settings, under the names that our JSON gives them.
    pub settings: BTreeMap<String, String>,
    /// A bandwidth test's rows.
    pub transfers: Vec<Transfer>,
    /// A latency test's rows.
    pub latencies: Vec<Latency>,
    /// Why it is incomplete.
    pub error: Option<String>,
    /// Figures of any other kind.
    pub(super) others: Vec<Reading>,
    /// The program, and those of its flags that the banner's title shows.
    pub(super) title: String,
    pub(super) form: Form,
    pub(super) is_server: bool,
    pub(super) source: String,
    pub(super) line: u32,
}

impl Latency {
    /// Rebuilds the curve from the listed samples, if they are those that the exact figures cover.
    /// The exact figures omit the first exchange and the pauses of `--latency_gap`; the listing may
    /// not.
    pub(super) fn refine_curve(&mut self) {
        let Some(exact) = &self.curve else { return };
        let surplus = self.samples.len().checked_sub(exact.samples as usize);
        let covered = surplus.filter(|&surplus| surplus == 0 || !self.samples.is_sorted());
        let finer = covered.and_then(|surplus| Curve::of_samples(&self.samples[surplus..]));
        let agrees = |finer: &Curve| {
            finer
                .at(100.0)
                .zip(exact.at(100.0))
                .is_some_and(|(one, other)| (one - other).abs() < 0.01)
        };
        if let Some(finer) = finer.filter(agrees) {
            self.curve = Some(finer);
        }
    }
}

impl Run {
    pub(super) fn failed(error: String) -> Self {
        Self { error: Some(error), ..Self::default() }
    }

    /// The value of one of its settings.
    pub fn setting(&self, setting: Setting) -> Option<&str> {
        self.settings.get(setting.name()).map(String::as_str)
    }

    /// The value of a setting that is a number.
    pub fn number(&self, setting: Setting) -> Option<u64> {
        self.setting(setting)?.parse().ok()
    }

    pub(super) fn set(&mut self, setting: Setting, value: impl Into<String>) {
        self.settings.insert(setting.name().into(), value.into());
    }

    /// Records an error, unless there is an earlier one.
    pub(super) fn fail(&mut self, error: String) {
        self.error.get_or_insert(error);
    }

    pub(super) fn add_time(&mut self, size: u64, quantity: Quantity, value: f64) {
        self.others.push(Reading { size, quantity, unit: Unit::Microseconds, value });
    }

    /// Adds the gaps of `os_noise` as a distribution. Their median says nothing, so it is no figure.
    pub(super) fn add_gaps(&mut self, gaps: Latency) {
        self.latencies.push(Latency { median: None, p99: None, ..gaps });
    }

    /// Adds the figures of `os_noise`, after any gaps.
    pub(super) fn add_noise(&mut self, gaps_per_second: f64, lost_percent: f64) {
        let longest = self.latencies.last().and_then(|gaps| gaps.curve.as_ref()?.at(100.0));
        let figures = [
            (Quantity::Gaps, Unit::PerSecond, gaps_per_second),
            (Quantity::TimeLost, Unit::Percent, lost_percent),
            (Quantity::LongestGap, Unit::Microseconds, longest.unwrap_or(0.0)),
        ];
        let reading = |(quantity, unit, value)| Reading { size: 0, quantity, unit, value };
        self.others.extend(figures.map(reading));
    }

    /// Whether it has any figure.
    pub fn has_figures(&self) -> bool {
        self.readings().next().is_some()
    }

    /// All its figures.
    pub fn readings(&self) -> impl Iterator<Item = Reading> {
        let transfers = self.transfers.iter().flat_map(|transfer| {
            let Transfer { size, messages, bandwidth, unit, rate, is_sent, lost } = *transfer;
            let [bytes, count] = match is_sent {
                true => [Quantity::SentBandwidth, Quantity::SentMessageRate],
                false => [Quantity::Bandwidth, Quantity::MessageRate],
            };
            let share = |lost| 100.0 * lost as f64 / (lost as f64 + messages as f64).max(1.0);
            [
                (size, bytes, unit, Some(bandwidth)),
                (size, count, Unit::Messages, Some(rate)),
                (size, Quantity::Loss, Unit::Percent, lost.filter(|_| !is_sent).map(share)),
            ]
        });
        let latencies = self.latencies.iter().flat_map(|it| {
            [
                (it.size, Quantity::MedianLatency, Unit::Microseconds, it.median),
                (it.size, Quantity::P99Latency, Unit::Microseconds, it.p99),
                (it.size, Quantity::MeanLatency, Unit::Microseconds, it.mean),
            ]
        });
        let reading = |(size, quantity, unit, value): (_, _, _, Option<f64>)| {
            Some(Reading { size, quantity, unit, value: value? })
        };
        transfers.chain(latencies).filter_map(reading).chain(self.others.iter().copied())
    }

    pub(super) fn is_bidirectional(&self) -> bool {
        self.title.split(' ').any(|word| word == "-b")
    }

    /// Whether perftest's table at this end counts sends that nobody acknowledges. The target of a
    /// plain write only repeats its client's row.
    pub(super) fn table_counts_sent(&self) -> bool {
        let is_unreliable =
            matches!(self.setting(Setting::Connection), Some("UC" | "UD" | "RawEth"));
        let is_plain_write = self.title.starts_with("ib_write") && !self.title.contains("_imm");
        is_unreliable && (!self.is_server || self.is_bidirectional() || is_plain_write)
    }

    /// Takes the samples from the same run's log, since JSON has none.
    pub(super) fn with_samples_of(mut self, log: Self) -> Self {
        let mut listed: HashMap<_, _> =
            log.latencies.into_iter().map(|latency| (latency.size, latency.samples)).collect();
        for latency in &mut self.latencies {
            latency.samples = listed.remove(&latency.size).unwrap_or_default();
            latency.refine_curve();
        }
        self
    }

    /// The system that made the run, guessed where the run does not show it.
    pub(super) fn system(&self) -> Column {
        let device = self.setting(Setting::Device).unwrap_or_default();
        let policy = self.setting(Setting::IdlePolicy);
        let has_events = self.setting(Setting::Events) == Some("true");
        let idle = if has_events || policy == Some("halt") { Idle::Halt } else { Idle::Spin };
        let guess = |name| Column::guessed(name, System::LINUX_STOCK.with_idle(idle));
        let system = match self.setting(Setting::System) {
            Some(system) if system.starts_with("Linux") => match device {
                "floor0" => System::LINUX_FLOOR,
                _ if device == "soft0" || self.setting(Setting::Vfio).is_some() => {
                    System::SAME_STACK
                }
                _ => System::LINUX_OWN,
            },
            _ if device == "floor0" => System::FLOOR,
            _ if device == "soft0" || policy.is_some() => System::HERMIT,
            _ if device.starts_with("rxe") || device.starts_with("siw") => System::LINUX_STOCK,
            _ if has_events => return guess("perftest -e"),
            _ => return guess("perftest"),
        };
        let system = system.with_idle(idle);
        if system.kernel == Kernel::Hermit && policy.is_none() && !has_events {
            Column::guessed(system.kind().heading, system)
        } else {
            system.into()
        }
    }
}
