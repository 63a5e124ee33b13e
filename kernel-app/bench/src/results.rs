//! What a test found: the document of `--out_json`.

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;

use hermit_perftest_common::stats::Distribution;
use serde::{Deserialize, Serialize};

/// The value of [`Results::format`].
pub const FORMAT: &str = "hermit-perftest-result";
/// The value of [`Results::version`]. Adding a field does not change it.
pub const VERSION: u32 = 1;

/// One side's results of one test.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Results {
    /// [`FORMAT`].
    pub format: String,
    /// [`VERSION`].
    pub version: u32,
    /// Such as `ib_write_bw`.
    pub program: String,
    /// The arguments that followed the program's name.
    pub arguments: Vec<String>,
    /// The settings in force and the machine, as text.
    pub conditions: BTreeMap<String, String>,
    /// A bandwidth test's exact rows.
    pub bandwidth: Vec<Bandwidth>,
    /// Any other test's rows.
    pub latency: Vec<Latency>,
    /// Why the test failed. The rows measured before the failure are still valid.
    pub error: Option<String>,
}

/// Whose messages a row counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    /// Those that this side posted.
    Local,
    /// Those that the peer posted.
    Remote,
    /// The sum of both.
    Both,
}

/// Which messages a row counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Counts {
    /// Those that reached their target.
    Delivered,
    /// Those that were posted on an unreliable transport, whether or not they arrived.
    Sent,
}

/// One size in one direction.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bandwidth {
    /// Bytes in a message.
    pub size: u32,
    /// Whose messages they are.
    pub direction: Direction,
    /// Which messages are counted. Stored files may not say.
    pub counts: Option<Counts>,
    /// How many were counted, on all QPs.
    pub messages: u64,
    /// The time in which they were counted; `None` for a sum.
    pub window_seconds: Option<f64>,
    /// `messages` over `window_seconds`.
    pub messages_per_second: f64,
    /// Payload only.
    pub bytes_per_second: f64,
    /// perftest's peak, where it is computed.
    pub peak_bytes_per_second: Option<f64>,
    /// Messages that never arrived, where the receiver of an unreliable transport can tell.
    pub lost: Option<u64>,
}

/// What a latency covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Span {
    /// Half of a ping and its pong.
    HalfRoundTrip,
    /// A request and its response.
    RoundTrip,
    /// One call into the device.
    Call,
}

/// One size.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Latency {
    /// Bytes in a message.
    pub size: u32,
    /// Exchanges that were counted.
    pub iterations: u64,
    /// What a sample covers.
    pub span: Span,
    /// The time in which they were counted, in a timed run.
    pub window_seconds: Option<f64>,
    /// Without the first exchange and without `--latency_gap`. In a timed run the percentiles are right to 0.4%.
    pub exact_usec: Distribution,
    /// The same samples as pairs of a percentile and its value, from 0 to 100. It is empty with
    /// `--latency_gap`, and older files lack it.
    #[serde(default)]
    pub percentiles_usec: Vec<[f64; 2]>,
    /// The figures as perftest computes them. A timed run has none.
    pub perftest_usec: Option<PerftestLatency>,
    /// Exchanges that got no answer, on an unreliable transport.
    pub lost: Option<u64>,
}

/// The columns of perftest's latency table.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the names are perftest's")]
pub struct PerftestLatency {
    pub t_min: f64,
    pub t_max: f64,
    pub t_typical: f64,
    pub t_avg: f64,
    pub t_stdev: f64,
    pub percentile_99: f64,
    pub percentile_99_9: f64,
}

/// A bandwidth, and how it was spread over the ports.
#[derive(Clone, Copy)]
pub(crate) struct Row {
    pub total: Bandwidth,
    /// The second port's share, from 0 to 1. It is counted only with `--report-per-port`.
    pub on_second_port: f64,
}

impl Row {
    pub fn ports(&self) -> [Bandwidth; 2] {
        let total = self.total;
        let second =
            ((total.messages as f64 * self.on_second_port + 0.5) as u64).min(total.messages);
        [(total.messages - second, 1.0 - self.on_second_port), (second, self.on_second_port)]
            .map(|(messages, share)| total.part(messages, share))
    }

    pub fn plus(&self, other: &Self) -> Self {
        let total = self.total.plus(&other.total);
        let second = self.ports()[1].plus(&other.ports()[1]);
        Self {
            total,
            on_second_port: second.messages_per_second
                / total.messages_per_second.max(f64::MIN_POSITIVE),
        }
    }
}

/// The rows of one size.
#[derive(Clone, Copy, Default)]
pub(crate) struct Directions {
    pub local: Option<Row>,
    pub remote: Option<Row>,
}

impl Directions {
    pub fn each(&self) -> impl Iterator<Item = Row> + use<> {
        self.local.into_iter().chain(self.remote)
    }

    /// `None` unless both directions are there.
    pub fn sum(&self) -> Option<Row> {
        Some(self.local?.plus(&self.remote?))
    }
}

/// What `--report-per-port` adds to the document: [`Results::bandwidth`] for each port alone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PerPort {
    /// The first port's rows.
    pub bandwidth_port_1: Vec<Bandwidth>,
    /// The second port's.
    pub bandwidth_port_2: Vec<Bandwidth>,
}

/// What `--threads` adds to the document, as an element of `threads`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PerThread {
    /// This thread's part of each row of [`Results::bandwidth`] whose messages it posted or polled.
    pub bandwidth: Vec<Bandwidth>,
}

impl Bandwidth {
    /// `messages` of this row's, which are this share of them.
    pub(crate) fn part(&self, messages: u64, share: f64) -> Self {
        Self {
            messages,
            messages_per_second: self.messages_per_second * share,
            bytes_per_second: self.bytes_per_second * share,
            peak_bytes_per_second: None,
            lost: None,
            ..*self
        }
    }

    pub(crate) fn new(size: u32, direction: Direction, messages: u64, window_seconds: f64) -> Self {
        let messages_per_second =
            if window_seconds > 0.0 { messages as f64 / window_seconds } else { 0.0 };
        Self {
            size,
            direction,
            counts: None,
            messages,
            window_seconds: Some(window_seconds),
            messages_per_second,
            bytes_per_second: messages_per_second * f64::from(size),
            peak_bytes_per_second: None,
            lost: None,
        }
    }

    pub(crate) fn plus(&self, other: &Self) -> Self {
        let peaks = self.peak_bytes_per_second.zip(other.peak_bytes_per_second);
        Self {
            size: self.size,
            direction: Direction::Both,
            counts: self.counts.max(other.counts),
            messages: self.messages.saturating_add(other.messages),
            window_seconds: None,
            messages_per_second: self.messages_per_second + other.messages_per_second,
            bytes_per_second: self.bytes_per_second + other.bytes_per_second,
            peak_bytes_per_second: peaks.map(|(one, other)| one + other),
            lost: None,
        }
    }
}
