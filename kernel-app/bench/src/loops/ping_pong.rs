//! The loop of every test that has one message in flight.
//!
//! As in perftest, a sample is the time from one post to the next. The exact samples leave out the
//! first exchange, the pause of `--latency_gap`, and any exchange whose pong may answer another
//! ping.

use alloc::format;
use alloc::vec::Vec;
use core::time::Duration;

use ibv_hermit::fallible::filled;
use ibv_hermit::platform::{Cycles, NEVER};
use ibv_hermit::{Completion, Device, MemoryRegion, Payload, PreparedSend, SendRequest};

use super::atomics::AtomicValidator;
use super::receiver::Receiver;
use super::{
    CpuLoad, LATE_ARRIVALS, Purpose, SILENCE_MEANS_LOST, Tag, Window, operation, payload_len,
};
use crate::endpoint::Endpoint;
use crate::failure::{Failure, Result};
use crate::handshake::{Control, RoundTrips, Total};
use crate::layout::{Position, Steps};
use crate::options::Options;
use crate::program::Verb;
use crate::watchdog::{Watchdog, planned_pause};
use hermit_perftest_common::stats::{Distribution, Samples};

/// How long a ping on an unreliable transport waits for its pong. The first waits longer, because
/// stock perftest calibrates before its first pong.
const PONG_TIMEOUT: Duration = Duration::from_millis(250);
const FIRST_PONG_TIMEOUT: Duration = Duration::from_secs(2);
/// Longer messages get more time, as if the link moved only this many bytes in a microsecond.
const SLOWEST_LINK: u32 = 1;

/// How often a side that waits for a ping checks whether the peer has said that it is done.
const LOOK_INTERVAL: Duration = Duration::from_millis(100);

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

/// The results of one run.
pub struct Exchanges {
    /// The samples as perftest takes them.
    pub samples: Samples,
    pub exact: Exact,
    pub counted: u64,
    pub lost: u64,
    pub window: Option<Window>,
    pub cpu_percent: Option<f64>,
}

impl Exchanges {
    pub fn new(samples: Samples, exact: Exact, counted: u64, window: Option<Window>) -> Self {
        Self { samples, exact, counted, lost: 0, window, cpu_percent: None }
    }
}

/// The outcome of a wait for the peer's message.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Heard {
    InStep,
    /// No message arrived in time, or the one that did may not answer the latest post.
    OutOfStep,
    EndOfRun,
}

pub struct PingPong<'a, D: Device> {
    endpoint: &'a Endpoint<D>,
    options: &'a Options,
    receiver: Option<Receiver<'a, D>>,
    validator: Option<AtomicValidator<'a, D>>,
    /// How many atomic results have been validated.
    checked: u64,
    completions: Vec<Completion>,
    /// The message of this size. Raw Ethernet has one for each flow.
    requests: Vec<PreparedSend<D>>,
    region: &'a MemoryRegion<D>,
    /// Where a message's last byte is sent from, and where the peer's lands.
    last_bytes: [usize; 2],
    /// How often a wait looks for its end before it reads the clock.
    polls_per_idle: u32,
    len: u32,
    steps: Steps,
    position: Position,
    in_flight: bool,
    /// How many of the peer's messages have been seen. A plain write carries its number, modulo
    /// 256, in its last byte.
    heard: u64,
    cpu_load: CpuLoad,
    /// The connection to the peer. Raw Ethernet has none.
    control: Option<&'a Control<'a, D>>,
}

impl<'a, D: Device> PingPong<'a, D> {
    /// Posts the receives.
    pub fn new(
        endpoint: &'a Endpoint<D>,
        options: &'a Options,
        control: Option<&'a Control<'a, D>>,
    ) -> Result<Self> {
        Ok(Self {
            endpoint,
            options,
            receiver: Receiver::new(endpoint, options, 0..endpoint.lanes.len())?,
            validator: AtomicValidator::new(endpoint, options)?,
            checked: 0,
            completions: filled(options.poll_batch as usize, Completion::default())?,
            requests: Vec::new(),
            region: endpoint.region(0),
            last_bytes: [0; 2],
            polls_per_idle: 0,
            len: 0,
            steps: endpoint.layout.source_steps(options, options.size),
            position: Position::default(),
            in_flight: false,
            heard: 0,
            cpu_load: CpuLoad::default(),
            control,
        })
    }

    pub fn run(&mut self, size: u32, watchdog: &mut Watchdog<'_, D>) -> Result<Exchanges> {
        let options = self.options;
        let window = Window::of(options, self.endpoint.context.hz());
        let new_samples = || Samples::new(window.is_none().then_some(options.iterations));
        let exact = if window.is_some() { Exact::AllSamples } else { Exact::AllButTheFirst };
        let mut found = Exchanges::new(new_samples()?, exact, 0, window);
        let takes_samples_apart = self.is_disturbed() && (self.leads() || self.partner().is_none());
        let mut apart = takes_samples_apart.then(new_samples).transpose()?;
        self.prepare(size)?;
        self.heard = 0;
        self.receiver.iter_mut().try_for_each(|receiver| receiver.begin(size))?;
        let exchange =
            if self.validator.is_some() { Self::exchange::<true> } else { Self::exchange::<false> };
        let sent = exchange(self, &mut found, &mut apart, watchdog)
            .map_err(|failure| self.stray_write().unwrap_or(failure))?;
        // `--checksum` reads the region, which an inline write has left behind.
        if let Some(&mut [.., last]) = self.requests.first_mut().map(PreparedSend::inline_bytes) {
            self.region.write(self.last_bytes[0], &[last]);
        }
        found.cpu_percent = self.cpu_load.percent(self.endpoint.context.device());

        let mut cycles = apart.and_then(|mut samples| {
            samples.sort(|| self.endpoint.progress());
            samples.distribution(1.0)
        });
        if let Some(control) = self.partner() {
            self.settle(control, sent, &mut cycles, &mut found.lost, watchdog)?;
        }
        if self.is_disturbed() {
            found.exact = self.judge(cycles)?;
        }
        Ok(found)
    }

    /// Does all that a post of `size` bytes allows before the clock starts.
    fn prepare(&mut self, size: u32) -> Result<()> {
        let Self { endpoint, options, steps, .. } = *self;
        let lane = &endpoint.lanes[0];
        let len = payload_len(options, size);
        self.len = len;
        self.last_bytes =
            [lane.start, endpoint.target_start(0)].map(|start| start + len as usize - 1);
        // A pause must end on time, and with events the CPU is to halt.
        let spins = !options.events && (options.latency_gap + self.peer_gap()).is_zero();
        self.polls_per_idle = if spins { endpoint.context.polls_per_idle() } else { 0 };
        let mut inline = (len <= endpoint.inline).then(|| filled(len as usize, 0)).transpose()?;
        self.requests.clear();
        for slot in (0..steps.count).filter(|_| self.validator.is_none()) {
            let start = lane.start + slot * steps.stride;
            let payload = match &mut inline {
                Some(bytes) => {
                    self.region.read(start, bytes);
                    Payload::Inline(bytes)
                }
                None => Payload::Buffer(endpoint.source(0, start, len)),
            };
            let request = SendRequest::new(
                Tag::id(Purpose::Message, 0, 1),
                operation(options, lane.remote),
                payload,
            );
            self.requests
                .push(endpoint.qps[0].prepare_send(request.signalled(true).to(lane.destination))?);
        }
        Ok(())
    }

    /// Whether this side sends the pings. That is the client, except in ib_write_lat.
    fn leads(&self) -> bool {
        self.options.is_client != (self.options.program.verb == Verb::Write)
    }

    /// Whether the time from one post to the next can hold more than a round trip.
    fn is_disturbed(&self) -> bool {
        let has_gap = !(self.options.latency_gap + self.peer_gap()).is_zero();
        has_gap || !self.options.connection.is_reliable()
    }

    fn peer_gap(&self) -> Duration {
        let plan = self.options.peer_plan.filter(|_| !self.options.program.fetches());
        plan.map_or(Duration::ZERO, |plan| plan.latency_gap)
    }

    /// The connection to a hermit-perftest peer, if only the leader can tell a round trip from a
    /// pause or a loss. The leader then makes both sides' pauses, and sends the follower its
    /// figures.
    fn partner(&self) -> Option<&'a Control<'a, D>> {
        let options = self.options;
        let is_needed = self.is_disturbed() && !options.program.fetches();
        self.control.filter(|_| is_needed && options.peer_swaps_totals())
    }

    /// Ends a run with a hermit-perftest peer: the leader counts the losses and sends its figures.
    fn settle(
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
    fn judge(&self, cycles: Option<Distribution>) -> Result<Exact> {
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

    /// How many results this side has checked on its one lane.
    pub fn validated(&self) -> [u64; 1] {
        [self.checked]
    }

    /// The timeout for the peer's message. A reliable transport has none.
    fn timeout(&self, base: Duration) -> Cycles {
        if self.options.connection.is_reliable() {
            return NEVER;
        }
        let transfer = Duration::from_micros((self.len / SLOWEST_LINK).into());
        self.endpoint.context.device().cycles(base + planned_pause(self.options) + transfer)
    }

    /// Runs the ping-pong loop, and returns how many messages it sent. `VALIDATES` is a constant so
    /// that the usual loop contains no validation code.
    fn exchange<const VALIDATES: bool>(
        &mut self,
        found: &mut Exchanges,
        apart: &mut Option<Samples>,
        watchdog: &mut Watchdog<'_, D>,
    ) -> Result<u64> {
        let endpoint = self.endpoint;
        let options = self.options;
        let clock = endpoint.context.device();
        let goal = if found.window.is_some() { u64::MAX } else { options.iterations };
        let leads = self.leads();
        let is_led_by_partner = !leads && self.partner().is_some();
        let gap = match self.partner() {
            Some(_) if leads => clock.cycles(options.latency_gap + self.peer_gap()),
            Some(_) => 0,
            None => clock.cycles(options.latency_gap),
        };
        let first_pong_timeout = self.timeout(FIRST_PONG_TIMEOUT);
        let mut pong_timeout = self.timeout(PONG_TIMEOUT);
        let look_interval = if self.is_disturbed() { clock.cycles(LOOK_INTERVAL) } else { NEVER };

        // The time of the last post, or `None` if its exchange must not count as a sample.
        let mut previous: Option<Cycles> = None;
        let mut posted_at = clock.now();
        let mut sent = 0;
        let mut exchanges = 0u64;
        let mut first_exact_exchange = 2;
        loop {
            let window = found.window.filter(|_| !is_led_by_partner);
            let end = window.map_or(NEVER, |window| window.end_of_run());
            let heard = if options.program.fetches() || (leads && sent == 0) {
                Heard::InStep
            } else if leads {
                let timeout = if sent == 1 { first_pong_timeout } else { pong_timeout };
                self.await_pong(sent, posted_at, timeout, end, &mut found.lost, watchdog)?
            } else {
                self.await_ping(posted_at, look_interval, end, &mut found.lost, watchdog)?
            };
            match heard {
                Heard::InStep if sent == 1 && leads => {
                    // A long link needs a longer timeout.
                    let round_trip = clock.now() - posted_at;
                    pong_timeout = pong_timeout.saturating_add(round_trip).min(first_pong_timeout);
                }
                Heard::InStep => {}
                Heard::OutOfStep => previous = None,
                Heard::EndOfRun => return Ok(sent),
            }
            if leads && sent == goal {
                return Ok(sent);
            }
            let mut answered_at = None;
            if gap > 0 {
                let now = *answered_at.insert(clock.now());
                self.wait_for(end.min(now + gap), watchdog, |_| false)?;
                watchdog.note_progress();
            }

            posted_at = clock.now();
            if posted_at >= end {
                return Ok(sent);
            }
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
            if let Some(previous) = previous.replace(posted_at) {
                let sample = posted_at - previous;
                if !leads && sample >= pong_timeout {
                    // The leader may have timed out on pings that are queued here and get an
                    // instant answer.
                    first_exact_exchange = exchanges + sample / pong_timeout + 1;
                }
                let is_exact = exchanges >= first_exact_exchange;
                if counts(previous) && counts(posted_at) {
                    if exchanges > 1 || found.window.is_none() {
                        found.samples.record(sample);
                    }
                    if let (true, Some(apart)) = (is_exact, &mut *apart) {
                        apart.record(answered_at.unwrap_or(posted_at) - previous);
                    }
                }
            }
            exchanges += 1;
            if options.cpu_util {
                self.cpu_load.observe(clock, posted_at, &found.window);
            }
            watchdog.tick(posted_at)?;

            if !self.wait_for(end, watchdog, |this| !this.in_flight)? || (!leads && sent >= goal) {
                return Ok(sent);
            }
            if options.program.fetches() {
                watchdog.note_progress();
                if let (true, Some(validator)) = (VALIDATES, &mut self.validator) {
                    validator.check(0, sent - 1)?;
                    self.checked += 1;
                }
            }
        }
    }

    #[inline]
    fn received(&self) -> u64 {
        self.receiver.as_ref().map_or(self.heard, |receiver| receiver.received)
    }

    /// Waits for the answer to the ping with the number `sent`.
    #[inline]
    fn await_pong(
        &mut self,
        sent: u64,
        posted_at: Cycles,
        timeout: Cycles,
        end: Cycles,
        lost: &mut u64,
        watchdog: &mut Watchdog<'_, D>,
    ) -> Result<Heard> {
        let deadline = posted_at.saturating_add(timeout).min(end);
        let is_answered = self.wait_for(deadline, watchdog, |this| this.hear(Some(sent)))?;
        if is_answered {
            watchdog.note_progress();
            if self.receiver.is_none() || self.received() + *lost == sent {
                return Ok(Heard::InStep);
            }
        } else if self.endpoint.now() >= end {
            return Ok(Heard::EndOfRun);
        }
        if self.receiver.is_none() {
            // A write carries its number, so a late pong cannot be mistaken for the next one.
            *lost += 1;
        } else if is_answered || sent == self.options.iterations && end == NEVER {
            // Pongs carry no number, so this one may answer an earlier ping. If the missing pongs
            // were only late, they follow now. No other ping may be sent until that is known.
            let due = sent - *lost;
            let deadline = (self.endpoint.now() + self.timeout(PONG_TIMEOUT).max(timeout)).min(end);
            self.wait_for(deadline, watchdog, |this| this.received() >= due)?;
            self.heard = self.received();
            *lost = sent.saturating_sub(self.heard);
        }
        Ok(Heard::OutOfStep)
    }

    #[inline]
    fn await_ping(
        &mut self,
        posted_at: Cycles,
        look_interval: Cycles,
        end: Cycles,
        lost: &mut u64,
        watchdog: &mut Watchdog<'_, D>,
    ) -> Result<Heard> {
        let heard_before = self.heard;
        let mut deadline = posted_at.saturating_add(look_interval).min(end);
        while !self.wait_for(deadline, watchdog, |this| this.hear(None))? {
            let now = self.endpoint.now();
            if now >= end {
                return Ok(Heard::EndOfRun);
            }
            if self.leader_is_done(now - posted_at)? {
                // The leader's "done" may have arrived together with its last ping.
                let late = self.endpoint.context.after(LATE_ARRIVALS);
                if self.wait_for(late, watchdog, |this| this.hear(None))? {
                    break;
                }
                if self.options.duration.is_none() {
                    *lost += self.options.iterations - self.heard;
                }
                return Ok(Heard::EndOfRun);
            }
            deadline = (now + look_interval).min(end);
        }
        watchdog.note_progress();
        *lost += self.heard - heard_before - 1;
        Ok(Heard::InStep)
    }

    /// Whether no more pings will come, after this much silence.
    #[cold]
    fn leader_is_done(&self, silence: Cycles) -> Result<bool> {
        let is_partner = self.partner().is_some();
        match self.control {
            // Stock perftest speaks first only if it connected, and on RC only after its last ping.
            Some(control) if is_partner || !control.speaks_first => {
                control.check_connection()?;
                Ok(control.peer_has_spoken()
                    && (is_partner || !self.options.connection.is_reliable()))
            }
            _ => Ok(self.heard > 0 && silence >= self.timeout(SILENCE_MEANS_LOST)),
        }
    }

    /// Consumes the peer's next message, and returns whether there was one. `answer_to` is the ping
    /// that it must answer.
    #[inline]
    fn hear(&mut self, answer_to: Option<u64>) -> bool {
        let arrivals = match &self.receiver {
            Some(receiver) => u64::from(receiver.received > self.heard),
            None => {
                let byte = self.region.byte(self.last_bytes[1]);
                match answer_to {
                    Some(ping) => u64::from(byte == ping as u8),
                    None if self.options.connection.is_reliable() => {
                        u64::from(byte == (self.heard + 1) as u8)
                    }
                    None => byte.wrapping_sub(self.heard as u8).into(),
                }
            }
        };
        self.heard += arrivals;
        arrivals > 0
    }

    #[inline]
    fn post<const VALIDATES: bool>(&mut self, number: u64) -> Result<()> {
        self.in_flight = true;
        if let (true, Some(validator)) = (VALIDATES, &self.validator) {
            return validator.post(0, number - 1, Tag::id(Purpose::Message, 0, 1), true);
        }
        let request = match &mut self.requests[..] {
            [only] => only,
            all => &mut all[self.steps.next_slot(&mut self.position)],
        };
        if self.options.program.verb == Verb::Write {
            match request.inline_bytes() {
                [.., last] => *last = number as u8,
                [] => self.region.write(self.last_bytes[0], &[number as u8]),
            }
        }
        Ok(request.post()?)
    }

    /// Returns how many completions there were.
    #[inline]
    fn poll(&mut self) -> Result<usize> {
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
        Ok(count)
    }

    /// Polls until `done` returns true. Returns false if the deadline comes first.
    #[inline]
    fn wait_for(
        &mut self,
        deadline: Cycles,
        watchdog: &mut Watchdog<'_, D>,
        mut done: impl FnMut(&mut Self) -> bool,
    ) -> Result<bool> {
        let mut is_overdue = false;
        loop {
            // As in perftest, a wait for a plain write looks at nothing but its last byte.
            let awaits_completions = self.in_flight || self.receiver.is_some();
            for _ in 0..self.polls_per_idle {
                if done(self) {
                    return Ok(true);
                } else if awaits_completions {
                    self.poll()?;
                }
            }
            if done(self) {
                return Ok(true);
            }
            let count = self.poll()?;
            if done(self) {
                return Ok(true);
            }
            let now = self.endpoint.now();
            if now >= deadline {
                // Polls once more: this side may have been stopped while the answer arrived.
                if core::mem::replace(&mut is_overdue, true) {
                    return Ok(false);
                }
                continue;
            }
            watchdog.tick(now)?;
            if count == 0 {
                self.endpoint.first.wait(watchdog.bound(deadline), false)?;
            }
        }
    }

    /// Detects a peer with another `-s`, from where the last byte of its first write landed.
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
