//! The loop of every test that has one message in flight.
//!
//! As in perftest, a sample is the time from one post to the next.

use alloc::format;
use alloc::vec::Vec;
use core::time::Duration;

use ibv_hermit::platform::{Cycles, NEVER};
use ibv_hermit::{Completion, Device, Operation, Payload, SendRequest, filled};

use super::atomics::Ledger;
use super::receiver::Receiver;
use super::{Purpose, SILENCE_MEANS_LOST, Tag, Window, operation, payload_len};
use crate::endpoint::Endpoint;
use crate::failure::{Failure, Result};
use crate::layout::{Position, Steps};
use crate::options::Options;
use crate::program::Verb;
use crate::stats::Samples;
use crate::watch::{Watch, planned_pause};

/// How long an unreliable ping waits for its pong. Stock perftest calibrates before its first.
const PONG_TIMEOUT: Duration = Duration::from_millis(250);
const FIRST_PONG_TIMEOUT: Duration = Duration::from_secs(2);
/// Longer messages get more time, as if the link moved only this many bytes in a microsecond.
const SLOWEST_LINK: u32 = 1;

/// What one run found.
pub struct Exchanges {
    pub samples: Samples,
    pub counted: u64,
    pub lost: u64,
    pub window: Option<Window>,
}

pub struct PingPong<'a, D: Device> {
    endpoint: &'a Endpoint<D>,
    options: &'a Options,
    receiver: Option<Receiver<'a, D>>,
    ledger: Option<Ledger<'a, D>>,
    /// Atomics whose results were right.
    checked: u64,
    completions: Vec<Completion>,
    inline: Vec<u8>,
    operation: Operation,
    len: u32,
    steps: Steps,
    position: Position,
    in_flight: bool,
    /// The peer's messages that have been seen. A plain write carries its number, modulo 256, in
    /// its last byte.
    heard: u64,
}

impl<'a, D: Device> PingPong<'a, D> {
    /// Posts the receives.
    pub fn new(endpoint: &'a Endpoint<D>, options: &'a Options) -> Result<Self> {
        Ok(Self {
            endpoint,
            options,
            receiver: Receiver::new(endpoint, options)?,
            ledger: Ledger::new(endpoint, options)?,
            checked: 0,
            completions: filled(options.poll_batch as usize, Completion::default())?,
            inline: filled(endpoint.inline as usize, 0)?,
            operation: operation(options, endpoint.lanes[0].remote),
            len: 0,
            steps: endpoint.layout.source_steps(options, options.size),
            position: Position::default(),
            in_flight: false,
            heard: 0,
        })
    }

    pub fn run(&mut self, size: u32, watch: &mut Watch<'_, D>) -> Result<Exchanges> {
        let window = Window::of(self.options, self.endpoint.context.device().hz());
        let samples = Samples::new(window.is_none().then_some(self.options.iterations))?;
        let mut exchanges = Exchanges { samples, counted: 0, lost: 0, window };
        (self.len, self.heard) = (payload_len(self.options, size), 0);
        self.receiver.iter_mut().try_for_each(|receiver| receiver.begin(size))?;
        let exchange =
            if self.ledger.is_some() { Self::exchange::<true> } else { Self::exchange::<false> };
        exchange(self, &mut exchanges, watch)
            .map_err(|failure| self.stray_write().unwrap_or(failure))?;
        Ok(exchanges)
    }

    /// How many results this side has checked on its one lane.
    pub fn validated(&self) -> [u64; 1] {
        [self.checked]
    }

    /// The usual loop has no trace of validation.
    fn exchange<const VALIDATES: bool>(
        &mut self,
        found: &mut Exchanges,
        watch: &mut Watch<'_, D>,
    ) -> Result<()> {
        let (endpoint, options) = (self.endpoint, self.options);
        let goal = if found.window.is_some() { u64::MAX } else { options.iterations };
        // In ib_write_lat it is the server that starts.
        let leads = options.is_client != (options.program.verb == Verb::Write);
        let patience = |base: Duration| match options.connection.is_reliable() {
            true => NEVER,
            false => {
                let transfer = Duration::from_micros((self.len / SLOWEST_LINK).into());
                endpoint.context.device().cycles(base + planned_pause(options) + transfer)
            }
        };
        let [first_pong, pong, next_ping] =
            [FIRST_PONG_TIMEOUT, PONG_TIMEOUT, SILENCE_MEANS_LOST].map(patience);
        let gap = endpoint.context.device().cycles(options.latency_gap);

        // The last post, unless the exchange that it began was lost.
        let mut previous: Option<Cycles> = None;
        let (mut sent, mut posted_at) = (0, NEVER);
        loop {
            let end = found.window.map_or(NEVER, |window| window.end_of_run());
            if !options.program.fetches() && (sent > 0 || !leads) {
                let timeout = if !leads {
                    next_ping
                } else if sent == 1 {
                    first_pong
                } else {
                    pong
                };
                let heard_before = self.heard;
                let heard = |this: &mut Self| this.hear(leads.then_some(sent));
                if self.wait_for(posted_at.saturating_add(timeout).min(end), watch, heard)? {
                    watch.note_progress();
                    found.lost += self.heard - heard_before - 1;
                } else if endpoint.now() >= end {
                    return Ok(());
                } else if leads {
                    (found.lost, previous) = (found.lost + 1, None);
                } else {
                    found.lost += options.duration.map_or(goal - self.heard, |_| 0);
                    return Ok(());
                }
            }
            if leads && sent == goal {
                return Ok(());
            }
            if gap > 0 {
                self.wait_for(end.min(endpoint.now() + gap), watch, |_| false)?;
                watch.note_progress();
            }

            posted_at = endpoint.now();
            if posted_at >= end {
                return Ok(());
            }
            // A follower that has waited as long as the leader does has seen a loss, not a latency.
            previous = previous.filter(|&previous| posted_at - previous < pong);
            sent = if leads { sent + 1 } else { self.heard };
            self.post::<VALIDATES>(sent)?;

            // The bookkeeping overlaps with the message's flight.
            if let Some(window) = &mut found.window
                && (previous.is_some() || !leads)
            {
                window.begin(posted_at);
            }
            let counts = |time| found.window.is_none_or(|window| window.contains(time));
            found.counted += u64::from(counts(posted_at));
            if let Some(previous) = previous
                .replace(posted_at)
                .filter(|&previous| counts(previous) && counts(posted_at))
            {
                found.samples.record(posted_at - previous);
            }
            watch.tick(posted_at)?;

            if !self.wait_for(end, watch, |this| !this.in_flight)? || (!leads && sent >= goal) {
                return Ok(());
            }
            if options.program.fetches() {
                watch.note_progress();
                if let (true, Some(ledger)) = (VALIDATES, &mut self.ledger) {
                    ledger.check(0, sent - 1)?;
                    self.checked += 1;
                }
            }
        }
    }

    #[inline]
    fn watched_byte(&self) -> usize {
        self.endpoint.target_start(0) + self.len as usize - 1
    }

    /// Takes the peer's next message if it has come. `answer_to` is the ping that it must answer.
    #[inline]
    fn hear(&mut self, answer_to: Option<u64>) -> bool {
        let news = match &self.receiver {
            Some(receiver) => u64::from(receiver.received > self.heard),
            None => {
                let byte = self.endpoint.region(0).byte(self.watched_byte());
                match answer_to {
                    Some(ping) => u64::from(byte == ping as u8),
                    None if self.options.connection.is_reliable() => {
                        u64::from(byte == (self.heard + 1) as u8)
                    }
                    None => byte.wrapping_sub(self.heard as u8).into(),
                }
            }
        };
        self.heard += news;
        news > 0
    }

    #[inline]
    fn post<const VALIDATES: bool>(&mut self, number: u64) -> Result<()> {
        let (endpoint, len, id) = (self.endpoint, self.len, Tag::id(Purpose::Message, 0, 1));
        self.in_flight = true;
        if let (true, Some(ledger)) = (VALIDATES, &self.ledger) {
            return ledger.post(0, number - 1, id, true);
        }
        let (region, lane) = (endpoint.region(0), &endpoint.lanes[0]);
        let start = lane.start + self.steps.advance(&mut self.position);
        if self.options.program.verb == Verb::Write {
            region.write(start + len as usize - 1, &[number as u8]);
        }
        let payload = match self.inline.get_mut(..len as usize) {
            Some(bytes) => {
                region.read(start, bytes);
                Payload::Inline(bytes)
            }
            None => Payload::Buffer(region.sge(start, len)),
        };
        let request = SendRequest::new(id, self.operation, payload);
        Ok(endpoint.qps[0].post_send([request.signalled(true).to(lane.destination)])?)
    }

    /// Returns false if the deadline comes first.
    #[inline]
    fn wait_for(
        &mut self,
        deadline: Cycles,
        watch: &mut Watch<'_, D>,
        mut done: impl FnMut(&mut Self) -> bool,
    ) -> Result<bool> {
        loop {
            if done(self) {
                return Ok(true);
            }
            let count = self.endpoint.first.cq.poll(&mut self.completions)?;
            for completion in &self.completions[..count] {
                let tag = Tag::of(completion, self.endpoint)?;
                match &mut self.receiver {
                    Some(receiver) if tag.purpose != Purpose::Message => {
                        receiver.complete(tag, completion)?
                    }
                    _ => self.in_flight = false,
                }
            }
            if done(self) {
                return Ok(true);
            }
            let now = self.endpoint.now();
            if now >= deadline {
                return Ok(false);
            }
            watch.tick(now)?;
            if count == 0 {
                self.endpoint.wait(watch.bound(deadline), false)?;
            }
        }
    }

    /// A first write whose last byte landed somewhere else gives the peer's size away.
    fn stray_write(&self) -> Option<Failure> {
        let endpoint = self.endpoint;
        if self.options.program.verb != Verb::Write || self.options.all_sizes || self.heard > 0 {
            return None;
        }
        let bytes = (0..endpoint.layout.area_len)
            .map(|offset| endpoint.region(0).byte(endpoint.target_start(0) + offset));
        let mut written = bytes.enumerate().filter(|(_, byte)| *byte != 0);
        Some(Failure::Mismatch(match (written.next()?, written.next()) {
            ((offset, 1), None) if offset + 1 == self.len as usize => return None,
            ((offset, 1), None) => {
                format!("-s is {} here and {} at the peer", self.len, offset + 1)
            }
            _ => "the peer's writes are not those of ib_write_lat".into(),
        }))
    }
}
