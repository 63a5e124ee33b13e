//! The loop of every test that has many messages in flight.

use alloc::vec::Vec;

use ibv_hermit::platform::{Cycles, NEVER};
use ibv_hermit::{Completion, Device, filled};

use super::receiver::Receiver;
use super::sender::Sender;
use super::window::Tally;
use super::{Purpose, SILENCE_MEANS_LOST, Tag, Window};
use crate::endpoint::Endpoint;
use crate::failure::{Failure, Result};
use crate::options::Options;
use crate::program::Metric;
use crate::report::Report;
use crate::results::{Bandwidth, Direction, Row};
use crate::stats::Samples;
use crate::watch::{Watch, planned_pause};

/// What one run moved in each direction that this side can see.
pub struct Rows {
    pub sent: Option<Row>,
    pub received: Option<Row>,
}

impl Rows {
    /// Prints the one direction that there is, or the sum of both.
    pub fn report(&self, report: &mut Report<'_>) {
        let mut rows = self.sent.into_iter().chain(self.received);
        if let Some(first) = rows.next() {
            report.bandwidth(first, rows.next());
        }
    }
}

pub struct Stream<'a, D: Device> {
    endpoint: &'a Endpoint<D>,
    options: &'a Options,
    sender: Option<Sender<'a, D>>,
    receiver: Option<Receiver<'a, D>>,
    completions: Vec<Completion>,
    /// For `--report-per-port`: what was sent and received.
    on_second_port: [Tally; 2],
    /// Under load: the time from each ping to its pong.
    pub round_trips: Option<Samples>,
}

impl<'a, D: Device> Stream<'a, D> {
    /// Sets all memory aside and posts the receives.
    pub fn new(endpoint: &'a Endpoint<D>, options: &'a Options) -> Result<Self> {
        let sender = (options.sends() && !options.echoes())
            .then(|| Sender::new(endpoint, options))
            .transpose()?;
        let times_replies = options.program.metric == Metric::LatencyUnderLoad && options.is_client;
        Ok(Self {
            endpoint,
            options,
            sender,
            receiver: Receiver::new(endpoint, options)?,
            completions: filled(options.poll_batch as usize, Completion::default())?,
            on_second_port: Default::default(),
            round_trips: times_replies
                .then(|| Samples::new(Some(options.iterations)))
                .transpose()?,
        })
    }

    /// Whether this side has anything to do in a run.
    pub fn takes_part(&self) -> bool {
        self.sender.is_some() || self.receiver.is_some()
    }

    /// Fills each send queue once, and waits for it to empty.
    pub fn warm_up(&mut self, size: u32, watch: &mut Watch<'_, D>) -> Result<()> {
        let Some(sender) = &mut self.sender else { return Ok(()) };
        let count =
            u64::from(self.options.tx_depth / self.options.post_list * self.options.post_list);
        sender.begin(size, Some(count));
        self.drive(count * u64::from(self.options.qps), None, watch).map(drop)
    }

    /// An endless run reports each of its windows, and returns only with an error.
    pub fn run(
        &mut self,
        size: u32,
        watch: &mut Watch<'_, D>,
        report: &mut Report<'_>,
    ) -> Result<Rows> {
        let count = self.options.duration.is_none().then_some(self.options.iterations);
        self.sender.iter_mut().for_each(|sender| sender.begin(size, count));
        self.receiver.iter_mut().try_for_each(|receiver| receiver.begin(size))?;
        loop {
            let rows = self.measure(size, watch)?;
            if !self.options.endless {
                return Ok(rows);
            }
            rows.report(report);
        }
    }

    fn measure(&mut self, size: u32, watch: &mut Watch<'_, D>) -> Result<Rows> {
        let (options, hz) = (self.options, self.endpoint.context.device().hz());
        let window = Window::of(options, hz);
        let goal =
            if window.is_some() { u64::MAX } else { options.iterations * u64::from(options.qps) };
        let [sent, received] = self.drive(goal, window, watch)?;

        let row = |size, direction, tally: Tally| {
            let cycles =
                window.map_or(tally.last - tally.first.unwrap_or(0), |window| window.length);
            (tally.counted > 0)
                .then(|| Bandwidth::new(size, direction, tally.counted, cycles as f64 / hz as f64))
        };
        let share = |direction: usize, all: Tally| {
            self.on_second_port[direction].counted as f64 / all.counted as f64
        };
        let mut rows = Rows { sent: None, received: None };
        if let Some(sender) = &self.sender {
            let timeline = sender.timeline.as_ref().filter(|_| options.peak);
            let least = timeline.and_then(|timeline| {
                timeline.least_cycles_per_message(|| self.endpoint.progress())
            });
            let peak_bytes_per_second =
                least.map(|cycles| f64::from(size) * hz as f64 / cycles as f64);
            let row = row(size, Direction::Local, sent).ok_or(Failure::NothingMeasured)?;
            let total = Bandwidth { peak_bytes_per_second, ..row };
            rows.sent = Some(Row { total, on_second_port: share(0, sent) });
        }
        if let Some(receiver) = &self.receiver {
            // Nothing tells a raw receiver the sender's size but the frames.
            let size = if options.program.is_raw() {
                receiver.last_len + crate::raw::FRAME_CHECKSUM_LEN
            } else {
                size
            };
            let can_tell = window.is_none() && !options.connection.is_reliable();
            let lost = can_tell.then(|| self.expected(goal).saturating_sub(received.counted));
            let row = row(size, Direction::Remote, received).ok_or(Failure::NothingMeasured)?;
            rows.received =
                Some(Row { total: Bandwidth { lost, ..row }, on_second_port: share(1, received) });
        }
        Ok(rows)
    }

    /// The messages that the second port has sent and received since the first run.
    #[cold]
    fn second_port_totals(&self) -> [u64; 2] {
        let first = self.options.lanes_per_port() as usize;
        [
            self.sender.as_ref().map_or(0, |sender| sender.totals().skip(first).sum()),
            self.receiver.as_ref().map_or(0, |receiver| receiver.totals().skip(first).sum()),
        ]
    }

    /// How many messages arrive when `goal` are sent.
    fn expected(&self, goal: u64) -> u64 {
        if self.round_trips.is_some() {
            goal / u64::from(self.options.raw.reply_every)
        } else {
            goal
        }
    }

    /// Runs until `goal` messages have gone each way or the window has ended.
    fn drive(
        &mut self,
        goal: u64,
        mut window: Option<Window>,
        watch: &mut Watch<'_, D>,
    ) -> Result<[Tally; 2]> {
        let (endpoint, options) = (self.endpoint, self.options);
        let (expected, unreliable) = (self.expected(goal), !options.connection.is_reliable());
        let loss_limit =
            endpoint.context.device().cycles(SILENCE_MEANS_LOST + planned_pause(options));
        let mut sent = Tally {
            seen: self.sender.as_ref().map_or(0, |sender| sender.completed),
            ..Tally::default()
        };
        let mut received = Tally {
            seen: self.receiver.as_ref().map_or(0, |receiver| receiver.received),
            ..Tally::default()
        };
        self.on_second_port =
            self.second_port_totals().map(|seen| Tally { seen, ..Tally::default() });
        // With no handshake, the first frame is a raw server's sign to start.
        let waits_for_peer = options.program.is_raw() && !options.is_client;
        loop {
            let mut busy = false;
            if let Some(sender) = &mut self.sender
                && (!waits_for_peer || received.seen > 0)
            {
                if sent.first.is_none() {
                    let start = *sent.first.insert(endpoint.now());
                    window.iter_mut().for_each(|window| window.begin(start));
                }
                busy = sender.post()?;
            }

            let count = endpoint.poll(&mut self.completions)?;
            let now = endpoint.now();
            (0..count).try_for_each(|index| self.complete(index, now))?;
            let mut done = true;
            if let Some(sender) = &self.sender {
                sent.update(sender.completed, now, &window);
                done = sent.seen >= goal;
            }
            if let Some(receiver) = &mut self.receiver {
                receiver.scan()?;
                if receiver.received > received.seen {
                    window.iter_mut().for_each(|window| window.begin(now));
                }
                busy |= received.update(receiver.received, now, &window);
                let rest_is_lost = unreliable
                    && window.is_none()
                    && received.seen > 0
                    && watch.silence(now) > loss_limit;
                done &=
                    (received.seen >= expected || rest_is_lost) && receiver.echoes_in_flight == 0;
            }

            if options.report_per_port {
                let totals = self.second_port_totals();
                for (tally, total) in self.on_second_port.iter_mut().zip(totals) {
                    tally.update(total, now, &window);
                }
            }

            let end = window.map_or(NEVER, |window| window.end_of_run());
            if done || now >= end {
                // A receiver is timed from its first poll to the end of its last, which may be one.
                received.last =
                    if received.seen >= expected { endpoint.now() } else { received.last };
                return Ok([sent, received]);
            }
            if busy || count > 0 {
                watch.note_progress();
            } else {
                let resumes = self.sender.as_ref().map_or(NEVER, Sender::resumes);
                endpoint.wait(watch.bound(end.min(resumes)), options.credits)?;
            }
            watch.tick(now)?;
        }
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
    pub fn validated(&self) -> Vec<u64> {
        match (&self.sender, &self.receiver) {
            (Some(sender), _) if self.options.program.fetches() => sender.totals().collect(),
            (_, Some(receiver)) => receiver.totals().collect(),
            _ => Vec::new(),
        }
    }
}
