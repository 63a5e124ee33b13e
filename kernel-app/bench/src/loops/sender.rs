//! The sending half of a stream: keeps every send queue full.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use ibv_hermit::platform::{Cycles, NEVER};
use ibv_hermit::{Device, Payload, SendRequest, filled, reserved};

use super::atomics::Ledger;
use super::pacer::Pacer;
use super::patterns::{Pattern, spoil};
use super::{Purpose, Tag, operation, payload_len};
use crate::endpoint::Endpoint;
use crate::failure::Result;
use crate::layout::{Position, Steps};
use crate::options::Options;
use crate::program::{Metric, Verb};
use crate::stats::Timeline;

/// Messages posted before the completions get a look.
const TURN: u32 = 256;

/// The counts run on from one size to the next.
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
    /// Counts a message. Returns how many its completion would stand for, and whether it has one.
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
    lanes: Vec<Progress>,
    /// The lanes that have room and something left to send; the others cost nothing.
    line: VecDeque<usize>,
    len: u32,
    steps: Steps,
    pacer: Option<Pacer>,
    ledger: Option<Ledger<'a, D>>,
    /// The payloads of one list of inline messages.
    inline: Vec<u8>,
    pub timeline: Option<Timeline>,
    /// Messages completed in this run.
    pub completed: u64,
}

impl<'a, D: Device> Sender<'a, D> {
    pub fn new(endpoint: &'a Endpoint<D>, options: &'a Options) -> Result<Self> {
        let (lanes, iterations) = (u64::from(options.qps), options.iterations);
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
            ledger: Ledger::new(endpoint, options)?,
            inline: filled((endpoint.inline * options.post_list) as usize, 0)?,
            timeline: timeline.transpose()?,
            completed: 0,
        })
    }

    /// Sets out to send `count` more messages on each lane, or without end.
    pub fn begin(&mut self, size: u32, count: Option<u64>) {
        let (endpoint, options) = (self.endpoint, self.options);
        (self.len, self.steps) =
            (payload_len(options, size), endpoint.layout.source_steps(options, size));
        (self.pacer, self.completed) =
            (Pacer::of(options, size, endpoint.context.device().hz()), 0);
        self.timeline.iter_mut().for_each(Timeline::clear);
        for lane in 0..self.lanes.len() {
            let progress = &mut self.lanes[lane];
            (progress.goal, progress.position) =
                (count.map_or(u64::MAX, |count| progress.posted + count), Position::default());
            self.line_up(lane);
        }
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

    #[inline]
    fn line_up(&mut self, lane: usize) {
        if self.has_room(lane) && !core::mem::replace(&mut self.lanes[lane].in_line, true) {
            self.line.push_back(lane);
        }
    }

    /// When there is something to post even if nothing arrives.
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
        let (list, mut posted, mut turn_goes_on) = (self.options.post_list, 0, true);
        for _ in 0..self.line.len() {
            let Some(lane) = self.line.pop_front() else { break };
            while turn_goes_on && self.has_room(lane) && self.has_credit(lane) {
                self.post_list(lane)?;
                posted += list;
                turn_goes_on =
                    self.pacer.as_mut().is_none_or(|pacer| pacer.spend(list)) && posted < TURN;
            }
            self.lanes[lane].in_line = false;
            self.line_up(lane);
            if !turn_goes_on {
                break;
            }
        }
        Ok(posted > 0)
    }

    /// Fills the next message's buffer. An atomic has its own operands, so it is posted here, and
    /// the result is true.
    #[cold]
    fn prepare_checked(&mut self, lane: usize) -> Result<bool> {
        let (endpoint, options, progress) = (self.endpoint, self.options, &mut self.lanes[lane]);
        let (region, number, size) = (endpoint.region(lane), progress.posted, self.len);
        let start = endpoint.lanes[lane].start + self.steps.offset_of(number);
        match &self.ledger {
            Some(ledger) => {
                self.timeline.iter_mut().for_each(|timeline| timeline.posted(endpoint.now()));
                let (covered, signalled) = progress.count(options.cq_moderation);
                ledger.post(lane, number, Tag::id(Purpose::Message, lane, covered), signalled)?;
            }
            None if options.program.verb == Verb::Read => spoil(region, start, size),
            None if options.validates_datagrams() => {
                Pattern { lane, number, size }.write_labelled(region, start)
            }
            None => Pattern { lane, number, size }.write(region, start),
        }
        Ok(self.ledger.is_some())
    }

    #[inline]
    fn post_list(&mut self, lane: usize) -> Result<()> {
        let (endpoint, options, steps, len) = (self.endpoint, self.options, self.steps, self.len);
        if options.validate && self.prepare_checked(lane)? {
            return Ok(());
        }
        let (region, place, progress) =
            (endpoint.region(lane), &endpoint.lanes[lane], &mut self.lanes[lane]);
        let is_inline = len <= endpoint.inline;
        if is_inline {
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
                false => Payload::Buffer(region.sge(place.start + offset, len)),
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
        let (lane, earlier) = (tag.lane, self.lanes[tag.lane].completed);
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
        if let Some(ledger) = &mut self.ledger {
            return ledger.check(lane, number);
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
