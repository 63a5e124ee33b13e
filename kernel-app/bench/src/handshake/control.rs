//! The handshake's connection, and the exchange of messages that every step uses.

use alloc::format;
use core::cell::Cell;
use core::net::{IpAddr, Ipv4Addr, SocketAddr};
use core::time::Duration;

use ibv_hermit::platform::{Cycles, NEVER};
use ibv_hermit::{Context, Device};
use ibv_hermit_hal::tcp::{Tcp, TcpError};

use super::key::KeyFormat;
use crate::failure::{Failure, Result};
use crate::layout::memory_needed;
use crate::options::Options;
use crate::step::Step;
use crate::watchdog::{Timeouts, Watchdog, fatal_event};
use hermit_perftest_common::{Environment, connect};

/// How long to wait for the rest of a partly received message. A message is one TCP segment, so the
/// rest is unlikely to come.
const REST_OF_MESSAGE: Duration = Duration::from_secs(2);
/// What stock perftest may need on an emulated CPU: to fill a MiB of buffer, to create a QP, and
/// for one step of its quadratic search for the peak.
const PEER_TIME_PER_MIB: Duration = Duration::from_millis(250);
const PEER_TIME_PER_QP: Duration = Duration::from_millis(20);
const PEER_NANOSECONDS_PER_PEAK_STEP: u64 = 50;
/// How often a second port, or the device of a thread that does not run, is polled.
const POLL_UNATTENDED: Duration = Duration::from_millis(1);

/// As [`Tcp::wait`]. A card with several queues may put TCP's frames into any of them, and only that
/// queue's device can pass them on. A second port must answer the peer's address resolution.
fn wait<D: Device>(tcp: &dyn Tcp, unattended: &[Context<D>], deadline: Cycles) {
    unattended.iter().for_each(Context::progress);
    tcp.wait(unattended.first().map_or(deadline, |it| deadline.min(it.after(POLL_UNATTENDED))));
}

pub struct Control<'a, D> {
    context: &'a Context<D>,
    /// The second port or the other threads' devices, whose packets are progress too.
    others: &'a [Context<D>],
    threads_are_running: Cell<bool>,
    tcp: &'a dyn Tcp,
    /// Whether this side writes first. The side that connected does, whatever its role in the test.
    pub speaks_first: bool,
    pub peer: IpAddr,
    pub key_format: KeyFormat,
    timeouts: Timeouts,
    set_up_time: Duration,
    reporting_time: Duration,
}

impl<'a, D: Device> Control<'a, D> {
    /// Connects, or waits for a client as long as it takes.
    pub fn open(
        options: &Options,
        environment: &Environment<'a, D>,
        others: &'a [Context<D>],
        on_listening: impl FnOnce(),
    ) -> Result<Self> {
        let tcp = environment.tcp;
        let port = options.tcp_port;
        if let Some(wanted) = options.source_ip.filter(|&wanted| tcp.bind(wanted).is_err()) {
            let flag = if wanted.is_ipv6() { "--ip6" } else { "--ip" };
            return Err(Failure::Usage(format!(
                "--bind_source_ip {wanted} is not an address of this side; a guest gets its own from {flag}"
            )));
        }
        let explain = |error| connection_failure(error, options, tcp.local_address());
        let wait = |deadline| wait(tcp, others, deadline);
        let peer = if let Some(server) = options.server {
            connect(environment, options.source_ip, SocketAddr::new(server, port), wait)
                .map_err(explain)?
        } else {
            tcp.listen(port).map_err(explain)?;
            on_listening();
            loop {
                match tcp.peer().map_err(explain)? {
                    Some(peer) => break peer,
                    None => wait(NEVER),
                }
            }
        };
        // Discards port events from before the connection, which do not concern the test.
        while environment.context.async_event().is_some() {}

        let messages = options.iterations.min(20_000) * u64::from(options.qps);
        let peak_steps =
            messages * messages / u64::from(2 * options.cq_moderation * options.post_list);
        Ok(Self {
            context: environment.context,
            others,
            threads_are_running: false.into(),
            tcp,
            speaks_first: options.server.is_some(),
            peer,
            key_format: if options.cm_control { KeyFormat::Binary } else { KeyFormat::Text },
            timeouts: Timeouts::of(options, environment.context),
            set_up_time: PEER_TIME_PER_MIB * (memory_needed(options) >> 19) as u32
                + PEER_TIME_PER_QP * options.qps,
            reporting_time: Duration::from_nanos(peak_steps * PEER_NANOSECONDS_PER_PEAK_STEP),
        })
    }

    /// Leaves the other threads' devices alone during `work`, in which those threads run.
    pub fn beside_threads<T>(&self, work: impl FnOnce() -> T) -> T {
        self.threads_are_running.set(true);
        let outcome = work();
        self.threads_are_running.set(false);
        outcome
    }

    fn wait(&self, deadline: Cycles) {
        wait(self.tcp, if self.threads_are_running.get() { &[] } else { self.others }, deadline);
    }

    /// Recomputes the timeouts after the handshake has updated the options.
    pub fn update_timeouts(&mut self, options: &Options) {
        self.timeouts = Timeouts::of(options, self.context);
    }

    pub fn watch_run(&self) -> Watchdog<'a, D> {
        Watchdog::new(self.context, Step::Run, Some(self.tcp), self.timeouts.run)
            .counting(self.others)
            .once_started(self.timeouts.once_started)
    }

    pub fn watch_connections(&self) -> Watchdog<'a, D> {
        Watchdog::new(
            self.context,
            Step::Connections,
            Some(self.tcp),
            self.timeouts.step + self.set_up_time,
        )
    }

    fn watchdog(&self, step: Step) -> Watchdog<'a, D> {
        let extra = match step {
            Step::Versions | Step::PageSizes | Step::Mtus | Step::Settings => Duration::ZERO,
            Step::Connections | Step::Keys => self.set_up_time,
            _ => self.reporting_time,
        };
        let timeout =
            if step.follows_traffic() { self.timeouts.peers_run } else { self.timeouts.step };
        let watchdog = Watchdog::new(self.context, step, None, timeout.saturating_add(extra))
            .counting(self.others);
        if step == Step::Run { watchdog.once_started(self.timeouts.once_started) } else { watchdog }
    }

    pub fn write(&self, step: Step, message: &[u8]) -> Result<()> {
        let mut watchdog = self.watchdog(step);
        while !self.tcp.send(message).map_err(|error| Failure::PeerLost(step, error))? {
            self.wait(watchdog.bound(NEVER));
            watchdog.tick(self.context.now())?;
        }
        Ok(())
    }

    pub fn read(&self, step: Step, message: &mut [u8]) -> Result<()> {
        let clock = self.context.device();
        let mut watchdog = self.watchdog(step);
        let mut filled = 0;
        let mut rest_due = NEVER;
        loop {
            let count = self.tcp.receive(&mut message[filled..]);
            if let Ok(count) = count {
                filled += count;
                if filled == message.len() {
                    return Ok(());
                }
            }
            if filled > 0 && (count.is_err() || clock.now() >= rest_due) {
                let expected = message.len();
                return Err(Failure::Mismatch(format!(
                    "the peer sent {filled} bytes instead of {expected} during {step}"
                )));
            }
            if let Err(error) = count {
                // If this side's device refused a request, that is probably why the peer left.
                return Err(fatal_event(self.context)
                    .map_or(Failure::PeerLost(step, error), Failure::Event));
            }
            if filled > 0 {
                rest_due = rest_due.min(clock.after(REST_OF_MESSAGE));
            }
            self.wait(watchdog.bound(rest_due));
            watchdog.tick(clock.now())?;
        }
    }

    /// Whether the peer has sent its next message, or has gone.
    pub fn peer_has_spoken(&self) -> bool {
        self.tcp.pending() != Ok(0)
    }

    /// Fails if the peer has gone in the middle of a run.
    pub fn check_connection(&self) -> Result<()> {
        self.tcp.pending().map(drop).map_err(|error| Failure::PeerLost(Step::Run, error))
    }

    /// Bytes that have arrived and were not read yet.
    pub fn unread(&self) -> usize {
        self.tcp.pending().unwrap_or(0)
    }

    /// Sends `ours` and calls `read` for the peer's message, in the order that the protocol sets.
    pub fn exchange_with<T>(
        &self,
        step: Step,
        ours: &[u8],
        read: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        if self.speaks_first {
            self.write(step, ours)?;
            return read();
        }
        let theirs = read()?;
        self.write(step, ours).map(|()| theirs)
    }

    pub fn exchange<const N: usize>(&self, step: Step, ours: [u8; N]) -> Result<[u8; N]> {
        self.exchange_with(step, &ours, || {
            let mut theirs = [0; N];
            self.read(step, &mut theirs).map(|()| theirs)
        })
    }

    /// Keeps the device answering until the peer has closed, or for a few seconds.
    pub fn linger(&self) {
        let deadline = self.context.after(Duration::from_secs(3));
        while self.tcp.pending().is_ok() && self.context.now() < deadline {
            self.wait(deadline);
        }
    }
}

fn connection_failure(error: TcpError, options: &Options, own: Ipv4Addr) -> Failure {
    let port = options.tcp_port;
    let Some(server) = options.server else {
        return Failure::Plain(format!("the connection on port {port} failed: {error}"));
    };
    let (cause, fix) = match error {
        TcpError::Refused => {
            ("connection refused", "start the server first, with the same -p, -R and -z")
        }
        TcpError::Silent if options.cm_control => (
            "no answer",
            "check the address, that the server has -R or -z too, and that no firewall drops UDP port 4791",
        ),
        TcpError::NoRoute if server.is_ipv6() => {
            ("no route", "give --gateway6, or an --ip6 in the server's network")
        }
        TcpError::NoRoute => ("no route", "give --gateway, or an --ip in the server's network"),
        TcpError::LinkDown => ("the link is down", "check the cable and the switch"),
        TcpError::BadAddress => ("not another machine's address", "give this side another --ip"),
        _ => ("no answer", "check the address, the link, and that no firewall drops the port"),
    };
    let from = if server.is_ipv4() { format!(" from {own}") } else { Default::default() };
    Failure::Plain(format!("cannot connect{from} to {server} port {port}: {cause}; {fix}"))
}
