//! What a figure measures, and in which unit.

use serde::{Deserialize, Serialize};

/// What a figure measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(missing_docs, reason = "`name` describes each")]
pub enum Quantity {
    MedianLatency,
    P99Latency,
    MeanLatency,
    Bandwidth,
    MessageRate,
    SentBandwidth,
    SentMessageRate,
    Loss,
    Registration,
    Deregistration,
    Gaps,
    TimeLost,
    LongestGap,
    RegisterTime,
    CreateTime,
    ConnectTime,
    DestroyTime,
    BootTime,
    RunTime,
    LeastMemory,
    ImageSize,
    CpuTime,
}

impl Quantity {
    /// In the order in which a summary lists them.
    pub(crate) const ALL: [Self; 21] = [
        Self::MedianLatency,
        Self::P99Latency,
        Self::MeanLatency,
        Self::Bandwidth,
        Self::MessageRate,
        Self::SentBandwidth,
        Self::SentMessageRate,
        Self::Loss,
        Self::Registration,
        Self::Deregistration,
        Self::Gaps,
        Self::TimeLost,
        Self::LongestGap,
        Self::RegisterTime,
        Self::CreateTime,
        Self::ConnectTime,
        Self::DestroyTime,
        Self::BootTime,
        Self::RunTime,
        Self::LeastMemory,
        Self::ImageSize,
    ];

    /// The name that labels use.
    pub fn name(self) -> &'static str {
        match self {
            Self::MedianLatency => "median latency",
            Self::P99Latency => "p99 latency",
            Self::MeanLatency => "mean latency",
            Self::Bandwidth => "bandwidth",
            Self::MessageRate => "message rate",
            Self::SentBandwidth => "bandwidth sent",
            Self::SentMessageRate => "message rate sent",
            Self::Loss => "messages lost",
            Self::Registration => "median ibv_reg_mr",
            Self::Deregistration => "median ibv_dereg_mr",
            Self::Gaps => "gaps",
            Self::TimeLost => "time lost",
            Self::LongestGap => "longest gap",
            Self::RegisterTime => "register",
            Self::CreateTime => "create",
            Self::ConnectTime => "connect",
            Self::DestroyTime => "destroy",
            Self::BootTime => "time to the first write",
            Self::RunTime => "run time",
            Self::LeastMemory => "least memory",
            Self::ImageSize => "image size",
            Self::CpuTime => "CPU time",
        }
    }

    /// Whether it gets a ratio and a verdict. A size has no noise and no speed, and the CPU time
    /// includes a run's set-up.
    pub(crate) fn is_judged(self) -> bool {
        !matches!(self, Self::LeastMemory | Self::ImageSize | Self::CpuTime)
    }

    /// Whether less of it is better.
    pub fn is_cost(self) -> bool {
        !matches!(
            self,
            Self::Bandwidth | Self::MessageRate | Self::SentBandwidth | Self::SentMessageRate
        )
    }
}

/// What a figure is counted in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Unit {
    /// Microseconds.
    #[serde(rename = "us")]
    Microseconds,
    /// 2^20 bytes a second, which older perftest calls MB.
    #[serde(rename = "MiB/s")]
    Mebibytes,
    /// 10^9 bits a second.
    #[serde(rename = "Gb/s")]
    Gigabits,
    /// Messages a second.
    #[serde(rename = "msg/s")]
    Messages,
    /// A percentage of the messages that were sent, or of the time.
    #[serde(rename = "%")]
    Percent,
    /// Seconds.
    #[serde(rename = "s")]
    Seconds,
    /// Events in a second.
    #[serde(rename = "1/s")]
    PerSecond,
    /// 2^20 bytes.
    #[serde(rename = "MiB")]
    Size,
}

impl Unit {
    /// As in the JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Microseconds => "us",
            Self::Mebibytes => "MiB/s",
            Self::Gigabits => "Gb/s",
            Self::Messages => "msg/s",
            Self::Percent => "%",
            Self::Seconds => "s",
            Self::PerSecond => "1/s",
            Self::Size => "MiB",
        }
    }

    /// The factor that converts between units of one quantity. For a bandwidth it is in bytes a
    /// second.
    pub(crate) fn worth(self) -> f64 {
        match self {
            Self::Mebibytes => 1_048_576.0,
            Self::Gigabits => 125e6,
            _ => 1.0,
        }
    }
}

/// One run's value of one figure.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reading {
    /// Bytes in a message or a region; 0 if unknown.
    pub size: u64,
    /// What it measures.
    pub quantity: Quantity,
    /// The unit of `value`.
    pub unit: Unit,
    /// The value, which is finite and not negative.
    pub value: f64,
}

/// Formats a value with about three significant digits, and never an exponent.
pub fn show(value: f64) -> String {
    let decimals = if value > 0.0 { (2.0 - value.log10().floor()).clamp(0.0, 9.0) } else { 0.0 };
    format!("{value:.*}", decimals as usize)
}

/// Formats a size in the largest unit that divides it.
pub fn show_size(bytes: u64) -> String {
    let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")].into_iter();
    let mut fitting = units.filter(|&(shift, _)| bytes > 0 && bytes.trailing_zeros() >= shift);
    let (shift, unit) = fitting.next().unwrap_or((0, "B"));
    format!("{} {unit}", bytes >> shift)
}
