//! Failures that a test asks for.

use std::str::FromStr;

use crate::Nanoseconds;
use crate::firmware::commands::COMMANDS;

/// The faults, as the command line gives them.
pub const FAULT_NAMES: &str = "initializing, stuck:COMMAND, fail:COMMAND, error-cqe:N, health:N, \
    stall:N, syndrome:N, refuse-pages:N, link-down:N, slow-link:MS, flap:MS, slow-firmware:MS, \
    refuse-optional, no-mac, no-write-combining or unconfigured";

/// A failure, or a trait that makes a card harder to drive. Requests are counted from 1, over the send queues of all QPs
/// other than QP0 and QP1.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    /// `initializing`: firmware never finishes its start.
    Initializing,
    /// `stuck:COMMAND`: the command never completes.
    Stuck(String),
    /// `fail:COMMAND`: the command ends with an internal error.
    Fail(String),
    /// `error-cqe:N`: that request completes with a local protection error.
    ErrorCqe(u64),
    /// `health:N`: at that request firmware dies, with a syndrome and a request for a reset.
    Health(u64),
    /// `stall:N`: the same with no syndrome; only the health counter stops.
    Stall(u64),
    /// `link-down:N`: at that request the link goes down.
    LinkDown(u64),
    /// `syndrome:N`: at that request firmware reports an error and its health counter stops, but the
    /// card works on.
    Syndrome(u64),
    /// `refuse-pages:N`: at that request firmware asks to return pages, and then refuses to.
    RefusePages(u64),
    /// `slow-link:MS`: the link takes this long to come up.
    SlowLink(Nanoseconds),
    /// `flap:MS`: the link comes up, goes down and comes up for good, each after this long.
    Flap(Nanoseconds),
    /// `slow-firmware:MS`: each command takes this long, and firmware's start a hundred times as long.
    SlowFirmware(Nanoseconds),
    /// `refuse-optional`: another host owns the port, and firmware refuses each step that Linux can
    /// do without.
    RefuseOptional,
    /// `no-mac`: the function has no permanent MAC address.
    NoMac,
    /// `no-write-combining`: BlueFlame writes arrive in pieces, so the card ignores their contents.
    NoWriteCombining,
    /// `unconfigured`: an InfiniBand port has no LID until it has answered the subnet manager on QP0.
    Unconfigured,
}

impl FromStr for Fault {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (kind, value) = text.split_once(':').unwrap_or((text, ""));
        let command = || match COMMANDS.iter().any(|command| command.name == value) {
            true => Ok(value.to_string()),
            false => Err(format!("the model has no command {value:?}; try CREATE_QP")),
        };
        let count = || {
            let number = value.parse().ok().filter(|&number| number > 0);
            number.ok_or_else(|| format!("{value:?} is not the number of a request, from 1"))
        };
        let time = || {
            let milliseconds = value.parse().ok().filter(|time| (1..=600_000).contains(time));
            let time = milliseconds.map(|time: Nanoseconds| time * 1_000_000);
            time.ok_or_else(|| format!("{value:?} is not a time of 1 to 600000 ms"))
        };
        match kind {
            "initializing" if value.is_empty() => Ok(Self::Initializing),
            "stuck" => command().map(Self::Stuck),
            "fail" => command().map(Self::Fail),
            "error-cqe" => count().map(Self::ErrorCqe),
            "health" => count().map(Self::Health),
            "stall" => count().map(Self::Stall),
            "link-down" => count().map(Self::LinkDown),
            "syndrome" => count().map(Self::Syndrome),
            "refuse-pages" => count().map(Self::RefusePages),
            "slow-link" => time().map(Self::SlowLink),
            "flap" => time().map(Self::Flap),
            "slow-firmware" => time().map(Self::SlowFirmware),
            "refuse-optional" if value.is_empty() => Ok(Self::RefuseOptional),
            "no-mac" if value.is_empty() => Ok(Self::NoMac),
            "no-write-combining" if value.is_empty() => Ok(Self::NoWriteCombining),
            "unconfigured" if value.is_empty() => Ok(Self::Unconfigured),
            _ => Err(format!("expected {FAULT_NAMES}")),
        }
    }
}
