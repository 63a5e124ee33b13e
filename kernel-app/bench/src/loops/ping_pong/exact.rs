//! The exact figures of a run whose samples can hold a pause or a lost message.

use core::time::Duration;

use hermit_perftest_common::stats::Distribution;
use ibv_hermit::Device;

use super::PingPong;
use crate::failure::{Failure, Result};
use crate::handshake::{Control, RoundTrips, Total};
use crate::loops::LATE_ARRIVALS;
use crate::watchdog::Watchdog;

/// Where a run's exact figures come from.
pub enum Exact {
    /// perftest's samples, all of them.
    AllSamples,
    /// perftest's samples without the first, which includes the peer's calibration and cold caches.
    AllButTheFirst,
    /// The distribution of separately recorded samples, in cycles.
    Apart(Distribution),
    /// There are no exact figures, for this reason.
    Unknown(&'static str),
}

impl<'a, D: Device> PingPong<'a, D> {
    /// Whether the time from one post to the next can hold more than a round trip.
    pub(super) fn is_disturbed(&self) -> bool {
        let has_gap = !(self.options.latency_gap + self.peer_gap()).is_zero();
        has_gap || !self.options.connection.is_reliable()
    }

    pub(super) fn peer_gap(&self) -> Duration {
        let plan = self.options.peer_plan.filter(|_| !self.options.program.fetches());
        plan.map_or(Duration::ZERO, |plan| plan.latency_gap)
    }

    /// The connection to a hermit-perftest peer, if only the leader can tell a round trip from a
    /// pause or a loss. The leader then makes both sides' pauses, and sends the follower its
    /// figures.
    pub(super) fn partner(&self) -> Option<&'a Control<'a, D>> {
        let options = self.options;
        let is_needed = self.is_disturbed() && !options.program.fetches();
        self.control.filter(|_| is_needed && options.peer_swaps_totals())
    }

    /// Ends a run with a hermit-perftest peer: the leader counts the losses and sends its figures.
    pub(super) fn settle(
        &mut self,
        control: &Control<'_, D>,
        sent: u64,
        cycles: &mut Option<Distribution>,
        lost: &mut u64,
        watchdog: &mut Watchdog<'_, D>,
    ) -> Result<()> {
        let clock = self.endpoint.context.device();
        let per_microsecond = clock.hz() as f64 / 1e6;
        let done = Total { messages: sent, ..Total::default() };
        if !self.leads() {
            control.receive_total()?;
            control.send_total(done)?;
            let theirs = control.receive_round_trips()?;
            *cycles = theirs.microseconds.map(|found| found.divided_by(1.0 / per_microsecond));
            *lost = theirs.lost;
            return Ok(());
        }
        // The follower answers every ping that it has received before it replies to this total.
        control.send_total(done)?;
        control.receive_total()?;
        watchdog.note_progress();
        if self.receiver.is_some() {
            self.wait_for(clock.after(LATE_ARRIVALS), watchdog, |this| this.received() >= sent)?;
            *lost = sent.saturating_sub(self.received());
        }
        let microseconds = cycles.map(|found| found.divided_by(per_microsecond));
        control.send_round_trips(RoundTrips { microseconds, lost: *lost })
    }

    /// Decides whether the separately recorded samples can serve as exact figures.
    pub(super) fn judge(&self, cycles: Option<Distribution>) -> Result<Exact> {
        let options = self.options;
        let gap = self.endpoint.context.device().cycles(options.latency_gap) as f64;
        let knows_the_peer = options.program.fetches() || self.partner().is_some();
        match cycles {
            // A round trip shorter than the gap shows that the peer does not pause.
            Some(cycles) if knows_the_peer || gap == 0.0 || cycles.min < gap => {
                Ok(Exact::Apart(cycles))
            }
            Some(_) => Ok(Exact::Unknown(
                "the peer's own --latency_gap is part of each round trip, and it does not tell its length",
            )),
            None if knows_the_peer || self.leads() => Err(Failure::NothingMeasured),
            None => Ok(Exact::Unknown("the peer paused or lost a message between any two pings")),
        }
    }
}
