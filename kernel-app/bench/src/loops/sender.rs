//! The sending half of a stream: keeps every send queue full.

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::ops::Range;

use ibv_hermit::fallible::{filled, reserved};
use ibv_hermit::platform::{Cycles, NEVER};
use ibv_hermit::{Device, Payload, SendRequest};

use super::atomics::AtomicValidator;
use super::in_flight::InFlightLimit;
use super::pacer::Pacer;
use super::patterns::{Pattern, spoil};
use super::{Purpose, Tag, Window, operation, payload_len};
use crate::endpoint::Endpoint;
use crate::failure::Result;
use crate::layout::{Position, Steps};
use crate::options::Options;
use crate::program::{Metric, Verb};
use crate::stats::Timeline;

/// How many messages are posted before the CQ is polled again.
const TURN: u64 = 256;

/// One lane's counters, which carry over from one message size to the next.
#[derive(Clone, Copy, Default)]
struct Progress {
    posted: u64,
    completed: u64,
    goal: u64,
    unsignalled: u32,
    position: Position,
    in_line: bool,
}

impl Progress {
    /// Counts a message. Returns how many messages its completion would cover, and whether it is
    /// signalled.
    #[inline]
    fn count(&mut self, cq_moderation: u32) -> (u32, bool) {
        self.posted += 1;
        let covered = self.unsignalled + 1;
        let signalled = covered == cq_moderation || self.posted == self.goal;
        self.unsignalled = if signalled { 0 } else { covered };
        (covered, signalled)
    }
}

pub struct Sender<'a, D: Device> {
    endpoint: &'a Endpoint<D>,
    options: &'a Options,
    /// The lanes that this thread serves. `lanes` has an element for every lane of the endpoint.
    own: Range<usize>,
    lanes: Vec<Progress>,
    /// The queue of lanes that have room and something left to send. Other lanes are not visited.
    line: VecDeque<usize>,
    len: u32,
    steps: Steps,
    pacer: Option<Pacer>,
    /// The limit on messages in flight. Only a timed run has one.
    limit: Option<InFlightLimit>,
    /// The lane at which the next phase starts, so that all lanes get a turn.
    first_in_line: usize,
    validator: Option<AtomicValidator<'a, D>>,
    /// The payloads of one list of inline messages.
    inline: Vec<u8>,
    pub timeline: Option<Timeline>,
    /// Messages of the current size, over all lanes.
    posted: u64,
    pub completed: u64,
    goal: u64,
}

impl<'a, D: Device> Sender<'a, D> {
    pub fn new(endpoint: &'a Endpoint<D>, options: &'a Options, own: Range<usize>) -> Result<Self> {
        let lanes = u64::from(options.qps);
        let iterations = options.iterations;
        let timeline =
            (options.peak || options.program.metric == Metric::LatencyUnderLoad).then(|| {
                let completions = lanes * iterations.div_ceil(options.cq_moderation.into());
                Timeline::new(
                    lanes * iterations / u64::from(options.post_list),
                    options.post_list,
                    completions,
                )
            });
        Ok(Self {
            endpoint,
            options,
            lanes: filled(endpoint.lanes.len(), Progress::default())?,
            line: reserved(endpoint.lanes.len())?.into(),
            len: 0,
            steps: endpoint.layout.source_steps(options, options.size),
            pacer: None,
            limit: None,
            first_in_line: own.start,
            own,
            validator: AtomicValidator::new(endpoint, options)?,
            inline: filled((endpoint.inline * options.post_list) as usize, 0)?,
            timeline: timeline.transpose()?,
            posted: 0,
            completed: 0,
            goal: 0,
        })
    }

    /// Prepares for messages of `size` bytes. The send queues must be empty.
    pub fn begin(&mut self, size: u32) {
        self.len = payload_len(self.options, size);
        self.steps = self.endpoint.layout.source_steps(self.options, size);
        self.pacer = Pacer::of(self.options, size, self.endpoint.context.hz());
        self.posted = 0;
        self.completed = 0;
        self.timeline.iter_mut().for_each(Timeline::clear);
        self.lanes.iter_mut().for_each(|lane| lane.position = Position::default());
    }

    /// Sets the goal to `count` more messages on each lane.
    pub fn send(&mut self, count: u64) {
        self.goal = self.posted.saturating_add(count.saturating_mul(self.own.len() as u64));
        self.pacer.iter_mut().for_each(Pacer::restart);
        for lane in (self.first_in_line..self.own.end).chain(self.own.start..self.first_in_line) {
            self.lanes[lane].goal = self.lanes[lane].posted.saturating_add(count);
            self.line_up(lane);
        }
    }

    /// Keeps the lanes sending until [`stop`](Self::stop) is called.
    pub fn send_until_stopped(&mut self, window: &Window) {
        let clock = self.endpoint.context.device();
        self.limit.get_or_insert_with(|| {
            InFlightLimit::new(self.options, window, clock.now(), clock.hz())
        });
        self.send(u64::MAX);
    }

    /// Stops posting, except for one signalled message on each lane that ends with unsignalled
    /// ones.
    pub fn stop(&mut self) {
        self.first_in_line = self.line.front().copied().unwrap_or(self.own.start);
        self.goal = self.posted;
        for lane in &mut self.lanes {
            let last_one = u64::from(lane.unsignalled > 0);
            lane.goal = lane.posted + last_one;
            lane.in_line &= last_one > 0;
            self.goal += last_one;
        }
        self.line.retain(|&lane| self.lanes[lane].in_line);
    }

    #[inline]
    pub fn is_done(&self) -> bool {
        self.completed >= self.goal
    }

    /// When the rate limit's pause after the last message is over.
    pub fn end_of_pause(&self) -> Cycles {
        self.pacer.as_ref().map_or(0, Pacer::end_of_pause)
    }

    #[inline]
    fn has_room(&self, lane: usize) -> bool {
        let Progress { posted, completed, goal, .. } = self.lanes[lane];
        posted < goal
            && posted - completed + u64::from(self.options.post_list)
                <= self.options.tx_depth.into()
    }

    #[inline]
    fn has_credit(&self, lane: usize) -> bool {
        let endpoint = self.endpoint;
        let granted = || {
            u64::from_le(
                endpoint
                    .region(lane)
                    .word(endpoint.lanes[lane].start + endpoint.layout.credit_offset()),
            )
        };
        !self.options.credits
            || self.lanes[lane].posted + u64::from(self.options.post_list) <= granted()
    }

    /// Whether the in-flight limit lets the lane post. A lane with unsignalled messages always may,
    /// because they complete only with a later message.
    #[inline]
    fn is_within_limit(&self, lane: usize) -> bool {
        self.limit.as_ref().is_none_or(|limit| {
            self.lanes[lane].unsignalled > 0 || self.posted - self.completed < limit.messages()
        })
    }

    #[inline]
    fn line_up(&mut self, lane: usize) {
        if self.has_room(lane) && !core::mem::replace(&mut self.lanes[lane].in_line, true) {
            // Posting stops at the first lane that the limit blocks, so this one goes first.
            if self.limit.is_some() && self.lanes[lane].unsignalled > 0 && self.has_credit(lane) {
                self.line.push_front(lane);
            } else {
                self.line.push_back(lane);
            }
        }
    }

    /// When the pacer next allows a post, or `NEVER` if no lane is waiting for it.
    #[inline]
    pub fn resumes(&self) -> Cycles {
        self.pacer
            .as_ref()
            .and_then(Pacer::resumes)
            .filter(|_| !self.line.is_empty())
            .unwrap_or(NEVER)
    }

    /// Returns whether it posted anything.
    #[inline]
    pub fn post(&mut self) -> Result<bool> {
        if self.line.is_empty()
            || self.pacer.as_mut().is_some_and(|pacer| !pacer.allows(self.endpoint.now()))
        {
            return Ok(false);
        }
        let list = self.options.post_list;
        let before = self.posted;
        let mut turn_goes_on = true;
        let mut blocked_lanes = 0;
        while turn_goes_on && blocked_lanes < self.line.len() {
            let lane = self.line[0];
            // Credits come and go, so a lane that must not wait may be anywhere in the line.
            if !self.options.credits && !self.is_within_limit(lane) {
                break;
            }
            self.line.pop_front();
            blocked_lanes += 1;
            while self.has_room(lane) && self.has_credit(lane) && self.is_within_limit(lane) {
                self.post_list(lane)?;
                self.posted += u64::from(list);
                blocked_lanes = 0;
                turn_goes_on = self.pacer.as_mut().is_none_or(|pacer| pacer.spend(list))
                    && self.posted - before < TURN;
                // Under a limit the lanes take turns, or the first ones would use it all.
                let gives_way = self.limit.is_some()
                    && self.lanes[lane].unsignalled == 0
                    && !self.line.is_empty();
                if !turn_goes_on || gives_way {
                    break;
                }
            }
            self.lanes[lane].in_line = false;
            self.line_up(lane);
        }
        Ok(self.posted > before)
    }

    /// Prepares the next message for validation. An atomic has its own operands, so this function
    /// posts it and returns true.
    #[cold]
    fn prepare_checked(&mut self, lane: usize) -> Result<bool> {
        let endpoint = self.endpoint;
        let options = self.options;
        let progress = &mut self.lanes[lane];
        let region = endpoint.region(lane);
        let number = progress.posted;
        let size = self.len;
        let start = endpoint.lanes[lane].start + self.steps.offset_of(number);
        match &self.validator {
            Some(validator) => {
                self.timeline.iter_mut().for_each(|timeline| timeline.posted(endpoint.now()));
                let (covered, signalled) = progress.count(options.cq_moderation);
                validator.post(
                    lane,
                    number,
                    Tag::id(Purpose::Message, lane, covered),
                    signalled,
                )?;
            }
            None if options.program.verb == Verb::Read => spoil(region, start, size),
            None if options.validates_datagrams() => {
                Pattern { lane, number, size }.write_labelled(region, start)
            }
            None => Pattern { lane, number, size }.write(region, start),
        }
        Ok(self.validator.is_some())
    }

    #[inline]
    fn post_list(&mut self, lane: usize) -> Result<()> {
        let endpoint = self.endpoint;
        let options = self.options;
        let steps = self.steps;
        let len = self.len;
        if options.validate && self.prepare_checked(lane)? {
            return Ok(());
        }
        let region = endpoint.region(lane);
        let place = &endpoint.lanes[lane];
        let progress = &mut self.lanes[lane];
        let is_inline = len <= endpoint.inline;
        // Any other message is all zeros, as `inline` is.
        if is_inline
            && (options.validate
                || options.checksum
                || options.program.is_raw()
                || options.has_unseen_writes())
        {
            let mut position = progress.position;
            for payload in self.inline.chunks_mut(len as usize).take(options.post_list as usize) {
                region.read(place.start + steps.advance(&mut position), payload);
            }
        }
        if let Some(timeline) = &mut self.timeline {
            timeline.posted(endpoint.now());
        }

        let requests = (0..options.post_list).map(|index| {
            let offset = steps.advance(&mut progress.position);
            let payload = match is_inline {
                true => Payload::Inline(&self.inline[(index * len) as usize..][..len as usize]),
                false => Payload::Buffer(endpoint.source(lane, place.start + offset, len)),
            };
            let (covered, signalled) = progress.count(options.cq_moderation);
            let operation = operation(options, place.remote.offset(offset as u64));
            SendRequest::new(Tag::id(Purpose::Message, lane, covered), operation, payload)
                .signalled(signalled)
                .to(place.destination)
        });
        Ok(endpoint.qps[lane].post_send(requests)?)
    }

    #[inline]
    pub fn complete(&mut self, tag: Tag, now: Cycles) -> Result<()> {
        let lane = tag.lane;
        let earlier = self.lanes[tag.lane].completed;
        if let Some(limit) = &mut self.limit {
            limit.note_completion(tag.detail, now);
        }
        self.lanes[lane].completed += u64::from(tag.detail);
        self.completed += u64::from(tag.detail);
        if let Some(timeline) = &mut self.timeline {
            timeline.completed(self.completed, now);
        }
        if self.options.validate && self.options.program.fetches() {
            (earlier..self.lanes[lane].completed)
                .try_for_each(|number| self.check(lane, number))?;
        }
        self.line_up(lane);
        Ok(())
    }

    #[cold]
    fn check(&mut self, lane: usize, number: u64) -> Result<()> {
        if let Some(validator) = &mut self.validator {
            return validator.check(lane, number);
        }
        let pattern = Pattern { lane, number: number % self.steps.count as u64, size: self.len };
        pattern.check(
            self.endpoint.region(lane),
            self.endpoint.lanes[lane].start + self.steps.offset_of(number),
        )
    }

    /// Messages completed on each lane since the first run.
    pub fn totals(&self) -> impl Iterator<Item = u64> {
        self.lanes.iter().map(|lane| lane.completed)
    }
}
