//! The loop of every test that has many messages in flight.

use alloc::vec::Vec;

use ibv_hermit::fallible::filled;
use ibv_hermit::platform::{Cycles, NEVER};
use ibv_hermit::{Completion, Device};

use super::arrivals::Bursts;
use super::receiver::Receiver;
use super::sender::Sender;
use super::window::Tally;
use super::{CpuLoad, Purpose, Tag, Window};
use crate::endpoint::{Endpoint, Share};
use crate::failure::Result;
use crate::options::Options;
use crate::program::Metric;
use crate::watchdog::Watchdog;
use hermit_perftest_common::stats::Samples;

/// What [`Stream::drive`] waits for.
#[derive(Clone, Copy)]
pub struct Goal {
    /// The sender has nothing left to post or to complete.
    pub sent: bool,
    /// This many messages have arrived since the size began.
    pub received: u64,
    pub deadline: Cycles,
    /// Gives up after this long without a post or a completion.
    pub silence: Cycles,
}

impl Goal {
    pub const SENT: Self = Self { sent: true, received: 0, deadline: NEVER, silence: NEVER };

    pub fn received(received: u64) -> Self {
        Self { sent: false, received, ..Self::SENT }
    }

    pub fn time(deadline: Cycles) -> Self {
        Self { deadline, ..Self::received(u64::MAX) }
    }
}

/// Why [`Stream::drive`] has returned.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Reached,
    Deadline,
    Silence,
}

/// What the loop counts for one row.
#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub window: Option<Window>,
    /// Completions and arrivals inside the window, as perftest counts them.
    pub sent: Tally,
    pub received: Tally,
    /// For `--report-per-port`: what was sent and received.
    pub on_second_port: [Tally; 2],
    /// Arrivals inside or outside the window, since the caller last reset this tally.
    pub arrivals: Tally,
    pub bursts: Bursts,
    pub last_completion: Cycles,
    pub cpu_load: CpuLoad,
}

impl Counts {
    /// The counts of two threads together. The bursts and the CPU's load are those of `self`.
    pub fn plus(self, other: Self) -> Self {
        let earlier =
            |one: Window, other: Window| if other.opens < one.opens { other } else { one };
        Self {
            window: self.window.zip(other.window).map(|(one, other)| earlier(one, other)),
            sent: self.sent.plus(other.sent),
            received: self.received.plus(other.received),
            arrivals: self.arrivals.plus(other.arrivals),
            last_completion: self.last_completion.max(other.last_completion),
            ..self
        }
    }
}

/// One thread's loop.
pub struct Stream<'a, D: Device> {
    endpoint: &'a Endpoint<D>,
    options: &'a Options,
    pub(super) share: Share<'a, D>,
    pub(super) sender: Option<Sender<'a, D>>,
    pub(super) receiver: Option<Receiver<'a, D>>,
    pub(super) counts: Counts,
    /// When it last posted or completed anything.
    pub(super) last_progress: Cycles,
    completions: Vec<Completion>,
    /// Under load: the time from each ping to its pong.
    pub round_trips: Option<Samples>,
}

impl<'a, D: Device> Stream<'a, D> {
    /// Allocates all memory and posts the receives.
    pub fn new(endpoint: &'a Endpoint<D>, options: &'a Options, thread: usize) -> Result<Self> {
        let share = Share::of_thread(endpoint, options, thread);
        let sender = (options.sends() && !options.echoes())
            .then(|| Sender::new(endpoint, options, share.lanes.clone()))
            .transpose()?;
        let times_replies = options.program.metric == Metric::LatencyUnderLoad && options.is_client;
        Ok(Self {
            endpoint,
            options,
            sender,
            receiver: Receiver::new(endpoint, options, share.lanes.clone())?,
            share,
            last_progress: 0,
            counts: Counts::default(),
            completions: filled(options.poll_batch as usize, Completion::default())?,
            round_trips: times_replies
                .then(|| Samples::new(Some(options.iterations)))
                .transpose()?,
        })
    }

    /// Readies both directions for messages of `size`.
    pub(super) fn begin(&mut self, size: u32) -> Result<()> {
        self.sender.iter_mut().for_each(|sender| sender.begin(size));
        self.receiver.iter_mut().try_for_each(|receiver| receiver.begin(size))
    }

    pub(super) fn restart_counts(&mut self, window: Option<Window>) {
        let received = Tally::after(self.receiver.as_ref().map_or(0, |receiver| receiver.received));
        self.counts = Counts {
            window,
            sent: Tally::after(self.sender.as_ref().map_or(0, |sender| sender.completed)),
            received,
            on_second_port: self.second_port_totals().map(Tally::after),
            arrivals: received,
            ..Counts::default()
        };
    }

    /// The messages that the second port has sent and received since the first run.
    #[cold]
    pub(super) fn second_port_totals(&self) -> [u64; 2] {
        let first = self.options.lanes_per_port() as usize;
        [
            self.sender.as_ref().map_or(0, |sender| sender.totals().skip(first).sum()),
            self.receiver.as_ref().map_or(0, |receiver| receiver.totals().skip(first).sum()),
        ]
    }

    /// Posts and polls in both directions until the goal is reached or one of its timeouts expires.
    pub(super) fn drive(&mut self, goal: Goal, watchdog: &mut Watchdog<'_, D>) -> Result<Ending> {
        let endpoint = self.endpoint;
        let options = self.options;
        let entered = endpoint.now();
        loop {
            let mut busy = match &mut self.sender {
                Some(sender) => sender.post()?,
                None => false,
            };
            let count = self.share.poll(&mut self.completions)?;
            let now = endpoint.now();
            (0..count).try_for_each(|index| self.complete(index, now))?;

            let counts = &mut self.counts;
            let mut is_reached = counts.arrivals.seen >= goal.received;
            if let Some(receiver) = &mut self.receiver {
                receiver.scan()?;
                if receiver.received > counts.arrivals.seen {
                    busy = true;
                    if let Some(window) = &mut counts.window {
                        window.begin(now);
                        counts.bursts.note(&counts.arrivals, receiver.received, now, window);
                    }
                    counts.received.update(receiver.received, now, &counts.window);
                    counts.arrivals.update(receiver.received, now, &None);
                }
                is_reached = receiver.received >= goal.received && receiver.echoes_in_flight == 0;
            }
            if let Some(sender) = &self.sender {
                if sender.completed > counts.sent.seen {
                    counts.sent.update(sender.completed, now, &counts.window);
                    counts.last_completion = now;
                }
                is_reached &= !goal.sent || sender.is_done();
            }
            if options.report_per_port || options.cpu_util {
                self.count_extras(now);
            }

            if busy || count > 0 {
                watchdog.note_progress();
                self.last_progress = now;
            }
            if is_reached {
                return Ok(Ending::Reached);
            } else if now >= goal.deadline {
                return Ok(Ending::Deadline);
            } else if !busy && count == 0 {
                let end_of_silence = self.last_progress.max(entered).saturating_add(goal.silence);
                if now >= end_of_silence {
                    return Ok(Ending::Silence);
                }
                let resumes = self.sender.as_ref().map_or(NEVER, Sender::resumes);
                let deadline = goal.deadline.min(end_of_silence).min(resumes);
                self.share.wait(watchdog.bound(deadline), options.credits)?;
            }
            watchdog.tick(now)?;
        }
    }

    #[cold]
    fn count_extras(&mut self, now: Cycles) {
        if self.options.report_per_port {
            let totals = self.second_port_totals();
            for (tally, total) in self.counts.on_second_port.iter_mut().zip(totals) {
                tally.update(total, now, &self.counts.window);
            }
        }
        self.counts.cpu_load.observe(self.endpoint.context.device(), now, &self.counts.window);
    }

    #[inline]
    fn complete(&mut self, index: usize, now: Cycles) -> Result<()> {
        let completion = &self.completions[index];
        let tag = Tag::of(completion, self.endpoint)?;
        match (&mut self.sender, &mut self.receiver) {
            (Some(sender), _) if tag.purpose == Purpose::Message => sender.complete(tag, now),
            (sender, Some(receiver)) => {
                receiver.complete(tag, completion)?;
                if let Some(round_trips) = &mut self.round_trips
                    && let Some(timeline) =
                        sender.as_ref().and_then(|sender| sender.timeline.as_ref())
                    && let Some(ping) = timeline
                        .post_time(receiver.received * u64::from(self.options.raw.reply_every) - 1)
                {
                    round_trips.record(now - ping);
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// How many messages this side has checked on each lane.
    pub(super) fn validated(&self) -> Vec<u64> {
        match (&self.sender, &self.receiver) {
            (Some(sender), _) if self.options.program.fetches() => sender.totals().collect(),
            (_, Some(receiver)) => receiver.totals().collect(),
            _ => Vec::new(),
        }
    }
}
