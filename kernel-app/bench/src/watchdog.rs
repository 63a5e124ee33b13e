//! The watchdog: every wait goes through it, so none lasts for ever.

use core::time::Duration;

use ibv_hermit::platform::{Cycles, NEVER};
use ibv_hermit::{AsyncEvent, Context, Device};
use ibv_hermit_hal::tcp::{Tcp, TcpError};

use crate::failure::{Failure, Result};
use crate::options::{Limiter, Options};
use crate::step::Step;

const CHECK_INTERVAL: Duration = Duration::from_millis(100);
const BASE_TIMEOUT: Duration = Duration::from_secs(10);
/// A peer that is done may close before its last ACK has been polled here.
const GRACE_AFTER_CLOSE: Duration = Duration::from_secs(1);

/// Stock perftest does not announce its pauses, and uses this timeout for a silent peer itself.
const STOCK_PEER_TIMEOUT: Duration = Duration::from_secs(120);
/// A link that moves fewer bytes a second than this counts as stalled.
const SLOWEST_LINK: u64 = 1_000_000;

/// The longest pause that the flags of either side put between two messages.
pub fn planned_pause(options: &Options) -> Duration {
    // A device that enforces the limit completes a whole send queue at that rate.
    let is_software = options.limiter == Limiter::Software;
    let messages = if is_software { options.burst_for(options.size) } else { options.tx_depth };
    options.latency_gap * 2
        + options.time_for(messages, options.size).unwrap_or_default()
        + options.peer_plan.map_or(Duration::ZERO, |plan| plan.longest_pause)
}

/// How long a test may make no progress before it counts as stalled.
#[derive(Clone, Copy)]
pub struct Timeouts {
    /// In a step of the handshake.
    pub step: Duration,
    /// In this side's loop.
    pub run: Duration,
    /// While the peer is in its loop and this side is not.
    pub peers_run: Duration,
    /// The minimum timeout after the first message from a peer that sets the pace alone.
    pub once_started: Duration,
}

impl Timeouts {
    pub fn of<D: Device>(options: &Options, context: &Context<D>) -> Self {
        let longest_ack_timeout = Duration::from_nanos(4 * (4096 << options.ack_timeout));
        let step = BASE_TIMEOUT + planned_pause(options) + longest_ack_timeout;
        let starts_the_ping_pong = options.program.name == "ib_write_lat";
        let sets_the_pace = options.is_client || options.bidirectional || starts_the_ping_pong;
        let follows_stock = options.peer_is_stock && !sets_the_pace;
        let once_started = if follows_stock { STOCK_PEER_TIMEOUT } else { Duration::ZERO };
        if context.counters().is_some() {
            return Self { step, run: step, peers_run: step, once_started };
        }
        // Without packet counters only completions show progress, and a passive target has none. It
        // waits for as long as the connection lives, whose keep-alive finds a dead peer.
        let messages = u64::from(options.qps) * u64::from(options.cq_moderation);
        let between_completions = messages * u64::from(options.size) / SLOWEST_LINK;
        let run = step + Duration::from_secs(between_completions);
        Self { step, run, peers_run: Duration::MAX, once_started }
    }
}

/// The oldest asynchronous event that ends a test. A port that comes up does not.
pub fn fatal_event<D: Device>(context: &Context<D>) -> Option<AsyncEvent> {
    core::iter::from_fn(|| context.async_event())
        .find(|event| !matches!(event, AsyncEvent::PortUp(_)))
}

pub struct Watchdog<'a, D> {
    context: &'a Context<D>,
    others: &'a [Context<D>],
    step: Step,
    /// The handshake's connection, if its end means that the peer has gone.
    control: Option<&'a dyn Tcp>,
    timeout: Cycles,
    timeout_once_started: Cycles,
    has_started: bool,
    interval: Cycles,
    next_check: Cycles,
    progressed: bool,
    /// `NEVER` while a server waits for its first frame.
    last_progress: Cycles,
    useful_packets: u64,
    give_up_after_close: Cycles,
}

impl<'a, D: Device> Watchdog<'a, D> {
    pub fn new(
        context: &'a Context<D>,
        step: Step,
        control: Option<&'a dyn Tcp>,
        timeout: Duration,
    ) -> Self {
        let clock = context.device();
        let now = clock.now();
        let interval = clock.cycles(CHECK_INTERVAL);
        Self {
            context,
            others: &[],
            step,
            control,
            timeout: clock.cycles(timeout),
            timeout_once_started: 0,
            has_started: false,
            interval,
            next_check: now + interval,
            progressed: false,
            last_progress: now,
            useful_packets: useful_packets(context),
            give_up_after_close: NEVER,
        }
    }

    /// Counts the packets of these devices too.
    pub fn counting(self, others: &'a [Context<D>]) -> Self {
        let mut this = Self { others, ..self };
        if !others.is_empty() {
            this.useful_packets = this.useful_packets();
        }
        this
    }

    fn useful_packets(&self) -> u64 {
        let is_another =
            |other: &&Context<D>| !core::ptr::eq(other.device(), self.context.device());
        self.others.iter().filter(is_another).chain([self.context]).map(useful_packets).sum()
    }

    /// Allows at least `timeout` from the first progress on.
    pub fn once_started(self, timeout: Duration) -> Self {
        Self { timeout_once_started: self.context.device().cycles(timeout), ..self }
    }

    /// Starts the timeout only at the first progress.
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
    fn silence(&self, now: Cycles) -> Cycles {
        if self.progressed { 0 } else { now.saturating_sub(self.last_progress) }
    }

    #[inline]
    pub fn tick(&mut self, now: Cycles) -> Result<()> {
        if now < self.next_check { Ok(()) } else { self.check(now) }
    }

    #[cold]
    fn check(&mut self, now: Cycles) -> Result<()> {
        self.next_check = now + self.interval;
        // Reading a card's counters needs a firmware command, so a loop that progresses skips it.
        if core::mem::take(&mut self.progressed) {
            self.last_progress = now;
        } else if let useful_packets = self.useful_packets()
            && useful_packets > self.useful_packets
        {
            self.last_progress = now;
            self.useful_packets = useful_packets;
        }
        self.has_started |= self.last_progress == now;
        if let Some(event) = fatal_event(self.context) {
            return Err(Failure::Event(event));
        }
        let unread = self.control.map(Tcp::pending);
        if let Some(Err(error)) = unread {
            let grace = self.context.device().cycles(GRACE_AFTER_CLOSE);
            self.give_up_after_close = self.give_up_after_close.min(now + grace);
            if error == TcpError::Silent || now >= self.give_up_after_close {
                return Err(Failure::PeerLost(self.step, error));
            }
        }
        // A peer that has gone on to its next step is not pausing.
        let may_pause = self.has_started && unread.is_none_or(|unread| unread == Ok(0));
        let timeout = self.timeout.max(if may_pause { self.timeout_once_started } else { 0 });
        if self.silence(now) > timeout {
            return Err(Failure::Stalled(self.step, timeout / self.context.hz()));
        }
        Ok(())
    }
}

/// Counts received packets, which show progress within a long message and at a passive target.
/// Retries are subtracted, because endless retries are not progress.
fn useful_packets<D: Device>(context: &Context<D>) -> u64 {
    context.counters().map_or(0, |counters| {
        let wasted =
            counters.rnr_naks + counters.duplicates + counters.out_of_sequence + counters.dropped;
        counters.received.saturating_sub(wasted)
    })
}
