//! The watchdog: every wait goes through it, so none lasts for ever.

use core::time::Duration;

use ibv_hermit::platform::{Cycles, NEVER};
use ibv_hermit::tcp::{Tcp, TcpError};
use ibv_hermit::{Context, Device};

use crate::failure::{Failure, Result};
use crate::handshake::Step;
use crate::options::{Limiter, Options};

const CHECK_INTERVAL: Duration = Duration::from_millis(100);
const BASE_PATIENCE: Duration = Duration::from_secs(10);
/// A peer that is done may close before its last ACK has been polled here.
const GRACE_AFTER_CLOSE: Duration = Duration::from_secs(1);

/// The longest pause that the flags themselves put between two messages.
pub fn planned_pause(options: &Options) -> Duration {
    // A device that keeps the limit completes a whole send queue at that rate.
    let messages =
        if options.limiter == Limiter::Software { options.burst } else { options.tx_depth };
    options.latency_gap * 2 + options.time_for(messages, options.size).unwrap_or_default()
}

/// How long nothing may move before a run counts as stalled.
pub fn patience(options: &Options) -> Duration {
    let longest_ack_timeout = Duration::from_nanos(4 * (4096 << options.ack_timeout));
    BASE_PATIENCE + planned_pause(options) + longest_ack_timeout
}

pub struct Watch<'a, D> {
    context: &'a Context<D>,
    step: Step,
    /// The handshake's connection, if its end means that the peer has gone.
    control: Option<&'a dyn Tcp>,
    patience: Cycles,
    interval: Cycles,
    next_check: Cycles,
    progressed: bool,
    /// `NEVER` while a server waits for its first frame.
    last_progress: Cycles,
    useful_packets: u64,
    give_up_after_close: Cycles,
}

impl<'a, D: Device> Watch<'a, D> {
    pub fn new(
        context: &'a Context<D>,
        step: Step,
        control: Option<&'a dyn Tcp>,
        patience: Duration,
    ) -> Self {
        let clock = context.device();
        let (now, interval) = (clock.now(), clock.cycles(CHECK_INTERVAL));
        Self {
            context,
            step,
            control,
            patience: clock.cycles(patience),
            interval,
            next_check: now + interval,
            progressed: false,
            last_progress: now,
            useful_packets: useful_packets(context),
            give_up_after_close: NEVER,
        }
    }

    /// Starts to count only with the first progress.
    pub fn waiting_for_the_first(self) -> Self {
        Self { last_progress: NEVER, ..self }
    }

    #[inline]
    pub fn note_progress(&mut self) {
        self.progressed = true;
    }

    /// When a wait must end, so that `tick` is called in time.
    #[inline]
    pub fn bound(&self, deadline: Cycles) -> Cycles {
        deadline.min(self.next_check)
    }

    /// How long nothing has moved, to within the interval between checks.
    #[inline]
    pub fn silence(&self, now: Cycles) -> Cycles {
        if self.progressed { 0 } else { now.saturating_sub(self.last_progress) }
    }

    #[inline]
    pub fn tick(&mut self, now: Cycles) -> Result<()> {
        if now < self.next_check { Ok(()) } else { self.check(now) }
    }

    #[cold]
    fn check(&mut self, now: Cycles) -> Result<()> {
        self.next_check = now + self.interval;
        // A card's counters take a command to its firmware, which a timed loop is spared.
        if core::mem::take(&mut self.progressed) {
            self.last_progress = now;
        } else if let useful_packets = useful_packets(self.context)
            && useful_packets > self.useful_packets
        {
            (self.last_progress, self.useful_packets) = (now, useful_packets);
        }
        if let Some(event) = self.context.async_event() {
            return Err(Failure::Event(event));
        }
        if let Some(Err(error)) = self.control.map(Tcp::pending) {
            let grace = self.context.device().cycles(GRACE_AFTER_CLOSE);
            self.give_up_after_close = self.give_up_after_close.min(now + grace);
            if error == TcpError::Silent || now >= self.give_up_after_close {
                return Err(Failure::PeerLost(self.step, error));
            }
        }
        if self.silence(now) > self.patience {
            return Err(Failure::Stalled(self.step, self.patience / self.context.device().hz()));
        }
        Ok(())
    }
}

/// Packets show that a long message is under way, and that a passive target is in use; but
/// endless retries are no progress.
fn useful_packets<D: Device>(context: &Context<D>) -> u64 {
    context.counters().map_or(0, |counters| {
        let wasted =
            counters.rnr_naks + counters.duplicates + counters.out_of_sequence + counters.dropped;
        counters.received.saturating_sub(wasted)
    })
}
