//! How guests on this host are joined: by which link, and how bad that is.

use std::time::Duration;

use anyhow::Result;
use hermit_perftest_switch::{Core, Impairments, Protocol, Switch};

use super::Link;
use crate::terminal::streams;

/// How long a frame that `--reorder` picks is held back, at most.
pub const LONGEST_HOLD: Duration = Duration::from_millis(1);

/// A kind of link. Each call that makes one starts afresh, with the same seed.
#[derive(Clone, Copy)]
pub struct Wiring {
    /// What the cards speak.
    pub protocol: Protocol,
    /// What befalls the frames.
    pub impairments: Impairments,
    /// Decides which frames that is.
    pub seed: u64,
    /// The core for the switch, if there is one.
    pub core: Core,
}

/// A faultless link over sockets.
impl Default for Wiring {
    fn default() -> Self {
        Self {
            protocol: Protocol::Frames,
            impairments: Impairments::default(),
            seed: 0,
            core: Core::Shared,
        }
    }
}

impl Wiring {
    /// The value of `--link`.
    pub fn name_of(protocol: Protocol) -> &'static str {
        match protocol {
            Protocol::VhostUser => "shared-memory",
            Protocol::Frames => "socket",
        }
    }

    /// Whether a plain socket from one guest to the other will not do.
    pub fn needs_switch(&self) -> bool {
        self.protocol == Protocol::VhostUser || !self.impairments.are_none()
    }

    /// Starts a switch without ports.
    pub fn switch(&self) -> Result<Switch> {
        let complain = |text| streams::eprint(format_args!("warning: the switch: {text}"));
        Ok(Switch::start(self.impairments, self.seed, self.core, complain)?)
    }

    /// The two ends of a link that any number of guests can take, one after the other or at once.
    pub fn switched_cable(&self) -> Result<[Link; 2]> {
        let switch = self.switch()?;
        Ok([(); 2].map(|()| Link::Switch(switch.clone(), self.protocol)))
    }

    /// The two ends of the most direct link, each for one boot.
    pub fn cable(&self) -> Result<[Link; 2]> {
        if self.needs_switch() { self.switched_cable() } else { Link::cable() }
    }

    /// The link between the second ports of `-O`, which is as bad as the first. Only models have those.
    pub fn second_cable(&self) -> Result<[Link; 2]> {
        Self { protocol: Protocol::Frames, core: Core::Shared, ..*self }.cable()
    }

    /// The link in words, for a report.
    pub fn describe(&self) -> String {
        let mut text = String::from(match (self.protocol, self.core) {
            (Protocol::VhostUser, Core::Shared) => {
                "shared memory and a switch on the guests' cores"
            }
            (Protocol::VhostUser, Core::Spare(_)) => "shared memory and a switch on a spare core",
            (Protocol::Frames, _) if self.needs_switch() => "Unix sockets and a switch",
            (Protocol::Frames, _) => "a Unix socket",
        });
        let flags = self.impairment_flags();
        text.extend(flags.iter().map(|(flag, value)| format!(", {flag} {value}")));
        text
    }

    /// The options that make the same bad link again; none for a faultless one.
    pub fn impairment_flags(&self) -> Vec<(&'static str, String)> {
        let Impairments { loss, delay, reordering, .. } = self.impairments;
        let percent = |chance: f64| format!("{}%", (chance * 1e11).round() / 1e9);
        let all = [
            (loss > 0.0, "loss", percent(loss)),
            (!delay.is_zero(), "delay", format!("{}us", delay.as_micros())),
            (reordering > 0.0, "reorder", percent(reordering)),
            (loss + reordering > 0.0, "seed", self.seed.to_string()),
        ];
        all.into_iter().filter_map(|(is_on, flag, value)| is_on.then_some((flag, value))).collect()
    }
}
