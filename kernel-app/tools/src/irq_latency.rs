//! `irq_latency`: how much later a completion reaches a program that sleeps until the card's
//! interrupt than one that polls.
//!
//! No program can see the moment of an interrupt. So the client waits for replies in both ways by
//! turns, and takes the difference. The server holds each reply back until the client surely sleeps,
//! and says for how long.

use alloc::vec::Vec;
use alloc::{format, vec};
use core::time::Duration;

use hermit_perftest_common::stats::Samples;
use hermit_perftest_common::values::{number, set};
use hermit_perftest_common::{DEFAULT_PORT, Setting};
use ibv_hermit::fallible::reserved;
use ibv_hermit::platform::Cycles;
use ibv_hermit::{
    Access, Buffer, Completion, CompletionChannel, CompletionKind, Device, MemoryRegion, Notify,
    Operation, ReceiveRequest, SendFlags, SendRequest,
};
use serde::{Deserialize, Serialize};
use zerocopy::big_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::connection::{Connection, DEPTH, TIMEOUT, WireAddress};
use crate::control::Control;
use crate::failure::{Failure, Result};
use crate::flags::{Flag, Tool, switch, value};
use crate::machine::timed;
use crate::report::{Port, Report};
use crate::series::Series;

/// The note of a client whose polling has held up the server, on a core that they share.
pub const NO_WAKE_UP: &str = "polling was slower than sleeping, so irq_latency has no wake-up \
                              time; give each end a core of its own";

const PROTOCOL_VERSION: u16 = 1;
const MESSAGE_LEN: u32 = 8;
/// Pairs of exchanges that go first, and are not counted.
const WARM_UP: u32 = 10;
/// Five samples, and one of them listed.
const BYTES_PER_ITERATION: u64 = 256;

#[derive(Clone, Debug)]
pub struct Options {
    iterations: u32,
    hold_usec: u32,
    lists: bool,
    tcp_port: u16,
}

impl Default for Options {
    fn default() -> Self {
        Self { iterations: 500, hold_usec: 100, lists: false, tcp_port: DEFAULT_PORT }
    }
}

impl Tool for Options {
    const NAME: &str = "irq_latency";
    const ABOUT: &str =
        "Measures how much later a completion reaches a program that sleeps than one that polls.";
    const HAS_PEER: bool = true;

    #[rustfmt::skip]
    fn flags() -> Vec<Flag<Self>> {
        vec![
            value("n iters", "N", "Waits of each kind (500)",
                |o, v| set(&mut o.iterations, number(v, 1..=1_000_000u32))),
            value("hold", "USEC", "How long the server holds each reply back (100)",
                |o, v| set(&mut o.hold_usec, number(v, 0..=1_000_000u32))),
            switch("U report-unsorted", "List each wake-up",
                |o| o.lists = true),
            value("p port", "PORT", "TCP port on which the QPs' addresses are swapped (18515)",
                |o, v| set(&mut o.tcp_port, number(v, 1..=u16::MAX))),
        ]
    }
}

impl Options {
    pub fn memory_needed(&self) -> u64 {
        u64::from(self.iterations) * BYTES_PER_ITERATION
    }
}

/// What the client of `irq_latency` saves.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WakeUps {
    /// The round trips of a client that polls, without the server's hold.
    pub polling: Series,
    /// The same for a client that sleeps.
    pub sleeping: Series,
    /// Each of `sleeping` less the median of `polling`, or 0 if it is shorter. There is none if
    /// polling was the slower way.
    pub wake_up: Option<Series>,
    /// The median time of a polling client's post.
    pub post_cycles: Cycles,
    /// The median time of the poll that gives it the reply.
    pub poll_cycles: Cycles,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Terms {
    iterations: U32,
    hold_usec: U32,
    address: WireAddress,
}

/// A message from the peer.
struct Arrival {
    time: Cycles,
    /// How long the poll took that found it.
    poll: Cycles,
    immediate: u32,
}

struct End<'a, D: Device> {
    report: &'a Report<'a, D>,
    connection: Connection<D>,
    channel: CompletionChannel<D>,
    region: MemoryRegion<D>,
    /// Sends that have not completed.
    outstanding: u32,
}

impl<'a, D: Device> End<'a, D> {
    fn new(port: &Port, report: &'a Report<'a, D>) -> Result<Self> {
        let context = report.context();
        let (pd, channel) = (context.create_pd()?, context.create_channel()?);
        let connection = Connection::create(context, &pd, &channel.create_cq(2 * DEPTH, 0)?, port)?;
        connection.init(Access::empty())?;
        let region = pd.register(Buffer::new(2 * MESSAGE_LEN as usize)?, Access::LOCAL_WRITE)?;
        let this = Self { report, connection, channel, region, outstanding: 0 };
        this.post_receive().map(|()| this)
    }

    fn clock(&self) -> &'a D {
        self.report.context().device()
    }

    fn post_receive(&self) -> Result<()> {
        let payload = self.region.sge(MESSAGE_LEN as usize, MESSAGE_LEN).into();
        Ok(self.connection.qp.post_receive([ReceiveRequest { id: 0, payload }])?)
    }

    /// Only the peer's message raises an event, and not the completion of our own.
    fn arm(&self) -> Result<()> {
        Ok(self.connection.cq.request_notify(Notify::Solicited)?)
    }

    /// Returns how long the post took.
    fn send(&mut self, immediate: u32) -> Result<Cycles> {
        let payload = self.region.sge(0, MESSAGE_LEN).into();
        let mut request = SendRequest::new(0, Operation::SendWithImmediate(immediate), payload);
        request.flags = SendFlags::SIGNALLED | SendFlags::SOLICITED;
        let (outcome, cycles) = timed(self.clock(), || self.connection.qp.post_send([request]));
        self.outstanding += 1;
        Ok(outcome.map(|()| cycles)?)
    }

    fn silence(&self) -> Failure {
        let seconds = TIMEOUT.as_secs();
        format!("the peer has not answered for {seconds} s{}", self.report.packets()).into()
    }

    /// Waits for the peer's next message. With `sleeps`, the CQ must have been armed for it.
    fn receive(&mut self, sleeps: bool) -> Result<Arrival> {
        let clock = self.clock();
        let deadline = clock.after(TIMEOUT);
        if sleeps && self.channel.wait(deadline).is_none() {
            return Err(self.silence());
        }
        let mut found = [Completion::default(); 2];
        loop {
            let (count, poll) = timed(clock, || self.connection.cq.poll(&mut found));
            let time = clock.now();
            let mut arrival = None;
            for completion in &found[..count?] {
                match completion.result()?.kind {
                    CompletionKind::Receive => arrival = Some(completion.immediate.unwrap_or(0)),
                    _ => self.outstanding -= 1,
                }
            }
            match arrival {
                Some(immediate) => return Ok(Arrival { time, poll, immediate }),
                None if time >= deadline => return Err(self.silence()),
                None => {}
            }
        }
    }

    fn finish_sends(&mut self) -> Result<()> {
        while self.outstanding > 0 {
            self.connection
                .next(self.clock().after(TIMEOUT))?
                .ok_or_else(|| self.silence())?
                .result()?;
            self.outstanding -= 1;
        }
        Ok(())
    }

    /// The CQ must have been armed before the client could send.
    fn serve(&mut self, options: &Options) -> Result<()> {
        let clock = self.clock();
        let hold = clock.cycles(Duration::from_micros(options.hold_usec.into()));
        for _ in 0..2 * (WARM_UP + options.iterations) {
            let since = self.receive(true)?.time;
            self.post_receive()?;
            self.arm()?;
            // No event can come before the reply, so this sleeps. Spinning would take a core from
            // the client where the two share a host.
            self.channel.wait(since + hold);
            self.send((self.report.seconds(clock.now() - since) * 1e9) as u32)?;
        }
        self.finish_sends()
    }

    /// Returns the round trip without the hold, and the times of the post and the last poll.
    fn ask(&mut self, sleeps: bool) -> Result<[Cycles; 3]> {
        if sleeps {
            self.arm()?;
        }
        let start = self.clock().now();
        let post = self.send(0)?;
        let Arrival { time, poll, immediate } = self.receive(sleeps)?;
        self.post_receive()?;
        self.finish_sends()?;
        let held = self.clock().cycles(Duration::from_nanos(immediate.into()));
        Ok([(time - start).saturating_sub(held), post, poll])
    }

    fn measure(&mut self, options: &Options) -> Result<WakeUps> {
        let count = options.iterations as usize;
        let new = || reserved::<Cycles>(count);
        let [mut polling, mut posts, mut polls, mut sleeping] = [new()?, new()?, new()?, new()?];
        for round in 0..WARM_UP + options.iterations {
            let ([polled, post, poll], [slept, ..]) = (self.ask(false)?, self.ask(true)?);
            if round >= WARM_UP {
                polling.push(polled);
                posts.push(post);
                polls.push(poll);
                sleeping.push(slept);
            }
        }
        let median = |samples: &mut [Cycles]| *samples.select_nth_unstable((count - 1) / 2).1;
        let usual = median(&mut polling);
        let mut added = new()?;
        added.extend(sleeping.iter().map(|slept| slept.saturating_sub(usual)));
        let is_resolved = median(&mut sleeping) >= usual;
        let listed = if options.lists { added.clone() } else { Vec::new() };
        let series = |samples, listed: &[Cycles]| {
            Series::new(Samples::Each(samples), listed, self.clock().hz())
                .expect("there is a round")
        };
        Ok(WakeUps {
            polling: series(polling, &[]),
            sleeping: series(sleeping, &[]),
            wake_up: is_resolved.then(|| series(added, &listed)),
            post_cycles: median(&mut posts),
            poll_cycles: median(&mut polls),
        })
    }
}

pub fn run<D: Device>(options: &Options, port: &Port, report: &mut Report<'_, D>) -> Result<()> {
    let Options { iterations, hold_usec, .. } = *options;
    let control = Control::open(options.tcp_port, report)?;
    report.condition(Setting::Peer, control.peer);
    report.banner(&format!(
        "{iterations} waits of each kind, for replies that take {hold_usec} usec"
    ));
    let mut end = End::new(port, report)?;
    control.greet(PROTOCOL_VERSION)?;
    let address = (&end.connection.address).into();
    let ours = Terms { iterations: iterations.into(), hold_usec: hold_usec.into(), address };
    let theirs = control.swap("the exchange of settings", ours)?;
    let flags = |iterations, hold| format!("-n {iterations} --hold {hold}");
    control.check_flags(
        &flags(iterations, hold_usec),
        &flags(theirs.iterations.get(), theirs.hold_usec.get()),
    )?;
    end.connection.connect(&theirs.address.check(control.peer)?)?;
    if !control.is_client {
        end.arm()?;
    }
    control.swap("the start", 0u8)?;

    let measured = if control.is_client {
        Some(end.measure(options)?)
    } else {
        end.serve(options).map(|()| None)?
    };
    // Each QP stays until the other end has its last ACK.
    control.swap("the end", 0u8)?;
    drop(end);
    let Some(found) = measured else {
        control.linger();
        return Ok(());
    };
    found.wake_up.iter().flat_map(Series::listing).for_each(|line| report.line(&line));
    report.line(&Series::heading());
    report.line(&found.polling.row("round trip, polling"));
    report.line(&found.sleeping.row("round trip, sleeping"));
    match &found.wake_up {
        Some(series) => report.line(&series.row("wake-up")),
        None => report.note(NO_WAKE_UP),
    }
    report.line(&format!(
        "A post takes {} cycles, and the poll that finds the reply {}",
        found.post_cycles, found.poll_cycles
    ));
    report.results(&found);
    Ok(())
}
