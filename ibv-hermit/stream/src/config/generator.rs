//! The signal generator that feeds a node.

use alloc::string::String;
use alloc::vec::Vec;

use serde_json::{Value, json};

use super::json::Entry;
use super::{Result, member};
use crate::MAX_VALUES;

/// VILLASnode's default.
const DEFAULT_RATE: f64 = 10.0;
/// The slowest and the fastest rate, in samples a second.
pub const RATES: core::ops::RangeInclusive<f64> = 0.001..=1e9;

/// What a `signal` or a `signal.v2` node produces.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Generator {
    /// The node's name.
    pub name: String,
    /// Samples in a second; 0 for as many as can be sent.
    pub rate: f64,
    /// Values in a sample.
    pub values: u16,
    /// Samples in all, if it has a limit.
    pub count: Option<u64>,
}

impl Generator {
    pub(super) fn read(node: &Entry<'_>) -> Result<Self> {
        let keys = node.members()?;
        let rate = |entry: &Entry<'_>| {
            let rate = entry.text().parse().ok().filter(|rate| RATES.contains(rate));
            rate.ok_or_else(|| entry.wrong("expected a number from 0.001 to 1e9"))
        };
        let rate = member(&keys, "rate").map_or(Ok(DEFAULT_RATE), rate)?;
        let is_paced = member(&keys, "realtime").map_or(Ok(true), Entry::boolean)?;
        // VILLASnode takes -1 and 0 for no limit.
        let limit = member(&keys, "limit").filter(|limit| !["-1", "0"].contains(&&*limit.text()));
        let count = limit.map(|limit| limit.number(1..=u32::MAX)).transpose()?;
        let values = Self::values(&keys)? as u16;
        Ok(Self {
            name: node.key.clone(),
            rate: if is_paced { rate } else { 0.0 },
            values,
            count: count.map(u64::from),
        })
    }

    /// `values`, or else the signals of `in`, which are a list or one with a `count`.
    fn values(keys: &[Entry<'_>]) -> Result<u32> {
        let range = 0..=MAX_VALUES.into();
        let input = member(keys, "in").map(Entry::members).transpose()?.unwrap_or_default();
        match (member(keys, "values"), member(&input, "signals")) {
            (Some(values), _) => values.number(range),
            (None, None) => Ok(1),
            (None, Some(signals)) => match signals.value().as_array().map(Vec::len) {
                Some(len) if len <= MAX_VALUES.into() => Ok(len as u32),
                Some(_) => {
                    Err(signals.wrong(&alloc::format!("expected at most {MAX_VALUES} signals")))
                }
                None => {
                    member(&signals.members()?, "count").map_or(Ok(1), |count| count.number(range))
                }
            },
        }
    }

    /// The shortest node that means the same.
    pub(super) fn to_json(&self) -> Value {
        let mut node =
            json!({ "type": "signal", "values": self.values, "limit": self.count.unwrap_or(0) });
        match self.rate {
            0.0 => node["realtime"] = false.into(),
            rate => node["rate"] = rate.into(),
        }
        node
    }
}

/// The names in a path's `in` or `out`, which is one or a list.
fn names(end: &Value) -> impl Iterator<Item = &str> {
    end.as_array().into_iter().flatten().chain([end]).filter_map(Value::as_str)
}

/// The generator that is the only input of the paths to the node `target`. In a file without paths it
/// is the only generator.
pub fn feeding<'e, 'a>(
    target: &str,
    nodes: &'e [Entry<'a>],
    paths: Option<&Entry<'_>>,
) -> Option<&'e Entry<'a>> {
    let is_generator = |node: &&Entry<'_>| {
        let kind = node.value()["type"].as_str().unwrap_or_default().trim().to_ascii_lowercase();
        ["signal", "signal.v2"].contains(&&*kind)
    };
    let found: Vec<_> = match paths.map(Entry::value) {
        None => nodes.iter().filter(is_generator).collect(),
        Some(paths) => {
            let enabled = paths.as_array()?.iter().filter(|path| path["enabled"] != false);
            let mut inputs = enabled
                .filter(|path| names(&path["out"]).any(|name| name == target))
                .flat_map(|path| names(&path["in"]));
            let only = inputs.next().filter(|first| inputs.all(|other| other == *first))?;
            member(nodes, only.strip_suffix(".data").unwrap_or(only))
                .filter(is_generator)
                .into_iter()
                .collect()
        }
    };
    if let [only] = found[..] { Some(only) } else { None }
}
