//! The port's counters: those that `-W` names, and those that explain a bad figure.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use super::Report;
use crate::failure::{Failure, Result};

/// Parts of the names of the counters that stay still on a healthy link.
const SIGNS_OF_TROUBLE: [&str; 13] = [
    "pause",
    "discard",
    "drop",
    "err",
    "cnp",
    "ecn",
    "out_of_",
    "duplicate",
    "retrans",
    "retry",
    "rnr",
    "xmit_wait",
    "link_downed",
];

/// Counters by name.
pub type Counts = BTreeMap<String, u64>;

/// A counter of 32 bits may have wrapped.
fn rise(before: &Counts, name: &str, now: u64) -> u64 {
    let before = before.get(name).copied().unwrap_or(now);
    now.checked_sub(before).unwrap_or(now.wrapping_sub(before) & u64::from(u32::MAX))
}

impl Report<'_> {
    /// Fails if `-W` names a counter that the port lacks.
    pub fn check_counters(&self) -> Result<()> {
        if self.options.counters.is_empty() {
            return Ok(());
        }
        let all = (self.devices.counters)();
        let Some(unknown) = self.options.counters.iter().find(|name| !all.contains_key(*name))
        else {
            return Ok(());
        };
        let names = Vec::from_iter(all.into_keys()).join(", ");
        Err(Failure::Usage(format!("-W: the port has no counter {unknown:?}; it has {names}")))
    }

    pub(super) fn start_counting(&mut self) {
        self.counts_at_start = (self.devices.counters)();
        self.counts_at_row = self.counts_at_start.clone();
    }

    /// What perftest prints after a row.
    pub(super) fn print_counters(&mut self) {
        if self.options.counters.is_empty() {
            return;
        }
        let now = (self.devices.counters)();
        for (name, &count) in self.options.counters.iter().filter_map(|it| now.get_key_value(it)) {
            self.always(&format!("\t{name}={}", rise(&self.counts_at_row, name, count)));
        }
        self.always("");
        self.counts_at_row = now;
    }

    /// Keeps the rises over the whole test for the JSON, and shows those that mean trouble.
    pub(super) fn finish_counting(&mut self) {
        if self.counts_at_start.is_empty() {
            return;
        }
        let mut trouble = Vec::new();
        for (name, count) in (self.devices.counters)() {
            let rise = rise(&self.counts_at_start, &name, count);
            let is_trouble = rise > 0 && SIGNS_OF_TROUBLE.iter().any(|sign| name.contains(sign));
            trouble.extend(is_trouble.then(|| format!("{name}={rise}")));
            if is_trouble || self.options.counters.contains(&name) {
                self.port_counters.insert(name, rise);
            }
        }
        if !trouble.is_empty() {
            self.footnotes.push(format!(" Port counters that rose: {}", trouble.join(", ")));
        }
    }
}
