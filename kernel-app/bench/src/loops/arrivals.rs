//! Computes a receiver's exact figure when the sender reports no totals, as with stock perftest or
//! raw Ethernet.
//!
//! A receiver sees a message only once it is complete, and only when it polls. So each figure here
//! is taken between two moments at which the count is known to within a few percent.

use alloc::format;
use core::time::Duration;

use ibv_hermit::platform::{Cycles, cycles_in};

use super::Window;
use super::stream::Counts;
use super::window::Tally;
use crate::failure::{Failure, Result};

/// A silence of the window's length divided by this separates two bursts.
const PARTS_OF_WINDOW: u64 = 20;
/// In a shorter run, messages that queued up before the first polls can be a large share.
const SHORTEST_STEADY_RUN: Duration = Duration::from_millis(50);

/// A number of messages and the time that they took.
pub type Stretch = (u64, Cycles);

/// The arrivals just before or after a long silence, each as a time and the message count so far.
#[derive(Clone, Copy, Default)]
pub struct Bursts {
    /// The first and last arrivals in the window that ended a silence. Between them lie whole
    /// bursts, each with its pause.
    first: Option<(Cycles, u64)>,
    last: (Cycles, u64),
    /// The last arrival before a silence at the window's start. If this side was stopped, messages
    /// that crossed the link since then are seen only inside the window.
    before_the_window: Option<(Cycles, u64)>,
    /// The count at the window's end.
    seen: u64,
}

impl Bursts {
    /// Records that the count has reached `seen`. Call it before `earlier` is updated.
    #[inline]
    pub fn note(&mut self, earlier: &Tally, seen: u64, now: Cycles, window: &Window) {
        let long = window.length / PARTS_OF_WINDOW;
        if now >= window.closes() {
            return;
        }
        self.seen = seen;
        if now - earlier.last < long {
            return;
        }
        if now >= window.opens {
            self.last = (now, earlier.seen);
            self.first.get_or_insert(self.last);
        }
        if earlier.counted > 0 && earlier.last < window.opens && now + long >= window.opens {
            self.before_the_window = Some((earlier.last, earlier.seen));
        }
    }
}

/// The time from the first arrival to the last, scaled up to cover the messages that the first poll
/// found. Returns 0 if that poll found them all.
pub fn time_of_all(arrivals: &Tally) -> Cycles {
    let first = arrivals.first.filter(|&(_, found)| found < arrivals.counted);
    first.map_or(0, |(first, found)| {
        let stretch = arrivals.counted as f64 / (arrivals.counted - found) as f64;
        ((arrivals.last - first) as f64 * stretch) as Cycles
    })
}

/// `partial` is how many other messages may be half received when one completes. `start` is a time
/// before which the peer cannot have sent, if one is known.
pub fn of_counted_run(
    arrivals: &Tally,
    partial: u64,
    start: Option<Cycles>,
    hz: u64,
) -> Result<Stretch> {
    let (_, found_first) = arrivals.first.ok_or(Failure::NothingMeasured)?;
    let time = time_of_all(arrivals);
    let is_steady = (found_first - 1 + partial) * 100 <= arrivals.counted
        && time >= cycles_in(SHORTEST_STEADY_RUN, hz);
    match start {
        Some(start) if !is_steady => Ok((arrivals.counted, arrivals.last - start)),
        _ if found_first * 2 <= arrivals.counted => Ok((arrivals.counted, time)),
        _ => Err(Failure::CannotBeTimed(format!(
            "{found_first} of the {} had arrived at the first poll; raise -n",
            arrivals.counted
        ))),
    }
}

pub fn of_timed_run(counts: &Counts, window: &Window, partial: u64) -> Result<Stretch> {
    let Counts { received, bursts, .. } = counts;
    let (first, _) = received.first.ok_or(Failure::NothingMeasured)?;
    let whole_bursts =
        bursts.first.map(|(time, seen)| (bursts.last.1 - seen, bursts.last.0 - time));
    let silence_at_an_edge = (first - window.opens).max(window.closes() - received.last);
    let (messages, cycles) = match whole_bursts {
        Some(stretch) if stretch.1 >= window.length / 2 => stretch,
        _ if silence_at_an_edge <= window.length / 4 => match bursts.before_the_window {
            Some((time, seen)) => (bursts.seen - seen, window.closes() - time),
            None => (received.counted, window.length),
        },
        _ => {
            return Err(Failure::CannotBeTimed(
                "they arrived in only a part of the window; give both ends the same -D, or raise it"
                    .into(),
            ));
        }
    };
    if messages < partial * 20 {
        return Err(Failure::CannotBeTimed(format!(
            "{messages} arrived in the window, and up to {partial} more in part; raise -D, or lower -s or -q"
        )));
    }
    Ok((messages, cycles))
}

/// The messages of two threads, and the time in which they arrive at the sum of the two rates.
pub fn side_by_side(one: Stretch, other: Stretch) -> Stretch {
    let rate = |(messages, cycles): Stretch| messages as f64 / cycles as f64;
    let messages = one.0 + other.0;
    (messages, (messages as f64 / (rate(one) + rate(other))) as Cycles)
}
