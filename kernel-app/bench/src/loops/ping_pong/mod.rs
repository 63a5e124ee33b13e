//! The loop of every test that has one message in flight.
//!
//! As in perftest, a sample is the time from one post to the next. The exact samples leave out the
//! first exchange, the pause of `--latency_gap`, and any exchange whose pong may answer another
//! ping.

mod exact;
mod waiting;

use alloc::format;
use alloc::vec::Vec;
use core::time::Duration;

use hermit_perftest_common::stats::Samples;
use ibv_hermit::fallible::filled;
use ibv_hermit::platform::{Cycles, NEVER};
use ibv_hermit::{Completion, Device, MemoryRegion, Payload, PreparedSend, SendRequest};

pub use self::exact::Exact;
use self::waiting::Heard;
use super::atomics::AtomicValidator;
use super::receiver::Receiver;
use super::{CpuLoad, Purpose, Tag, Window, operation, payload_len};
use crate::endpoint::Endpoint;
use crate::failure::{Failure, Result};
use crate::handshake::Control;
use crate::layout::{Position, Steps};
use crate::options::Options;
use crate::program::Verb;
use crate::watchdog::{Watchdog, planned_pause};

/// How long a ping on an unreliable transport waits for its pong. The first waits longer, because
/// stock perftest calibrates before its first pong.
const PONG_TIMEOUT: Duration = Duration::from_millis(250);
const FIRST_PONG_TIMEOUT: Duration = Duration::from_secs(2);
/// Longer messages get more time, as if the link moved only this many bytes in a microsecond.
const SLOWEST_LINK: u32 = 1;

/// How often a side that waits for a ping checks whether the peer has said that it is done.
const LOOK_INTERVAL: Duration = Duration::from_millis(100);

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
