//! An IP stack on a NIC: the calls that wait for traffic, and the TCP connection.

use core::net::{IpAddr, Ipv4Addr, SocketAddr};
use core::time::Duration;

use ibv_hermit::platform::{Clock, Cycles, IdlePolicy, NEVER};
use ibv_hermit::{Error, Gid, Mac, Result};
use ibv_hermit_hal::Platform;
use ibv_hermit_hal::tcp::{Tcp, TcpError};
use spin::mutex::{SpinMutex, SpinMutexGuard};

use crate::neighbours::LOOKUP_TIMEOUT;
use crate::{Host, Port, Stack};

/// Long enough for one retransmission of the last message.
const LINGER: Duration = Duration::from_millis(1500);
/// How long the service thread backs off to let the program run, when the port is locked or traffic
/// never stops.
const PAUSE: Duration = Duration::from_micros(100);
const ROUNDS_BETWEEN_PAUSES: u32 = 8;
/// Long enough for a card that works to send a full ring.
const DRAIN_LIMIT: Duration = Duration::from_millis(200);

/// An IP interface. It has no thread of its own, and makes progress inside the calls that wait.
pub struct Interface<T, P> {
    platform: P,
    idle: IdlePolicy,
    /// Never held during a halt, so that a background thread can take it.
    port: SpinMutex<T>,
}

impl<T: Port, P: Platform> Interface<T, P> {
    /// Creates the interface, without waiting for the link or sending anything.
    pub fn new(port: T, platform: P, idle: IdlePolicy) -> Self {
        Self { platform, idle, port: SpinMutex::new(port) }
    }

    /// The platform that the interface runs on.
    #[inline]
    pub fn platform(&self) -> &P {
        &self.platform
    }

    /// Locks the port.
    #[inline]
    pub fn lock(&self) -> SpinMutexGuard<'_, T> {
        self.platform.lock(&self.port)
    }

    /// Waits for traffic or the deadline. Returns at once if there has been traffic since this
    /// thread's last call.
    #[inline]
    pub fn idle_until(&self, deadline: Cycles, policy: IdlePolicy) {
        let mut port = self.lock();
        if port.activity().take() {
            return;
        }
        let now = self.now();
        port.progress(now);
        if port.activity().take() || policy == IdlePolicy::Spin {
            return;
        }
        let Some(until) = port.prepare_to_halt(deadline, now) else { return };
        drop(port);
        self.platform.halt(until);
        let mut port = self.lock();
        port.progress(self.now());
        if port.activity().has_threads() {
            port.hand_over_to_service(|| self.now());
        }
        port.activity().take();
    }

    /// Runs the port until `ready` has a result, or until the deadline.
    pub fn run_until<R>(
        &self,
        deadline: Cycles,
        policy: IdlePolicy,
        mut ready: impl FnMut(&mut T) -> Option<R>,
    ) -> Option<R> {
        loop {
            let result = ready(&mut self.lock());
            if result.is_some() || self.now() >= deadline {
                return result;
            }
            self.idle_until(deadline, policy);
        }
    }

    /// Whether the interface has lost its IPv4 address. It never waits, and returns false while the
    /// port is locked.
    pub fn has_lost_ipv4(&self) -> bool {
        self.port.try_lock().is_some_and(|mut port| port.stack().addresses().ipv4().is_none())
    }

    /// The Ethernet address to which packets for a GID go: a group's, a neighbour's or the
    /// gateway's. It may wait for ARP or neighbour discovery.
    pub fn first_hop(&self, remote: Gid) -> Result<Mac> {
        if remote.is_multicast() {
            return Ok(Mac::of_group(remote.to_ip()));
        }
        let hop = self.lock().stack().addresses.next_hop(remote.to_ip());
        let hop = hop.ok_or(Error::NoRoute(remote))?;
        let known = |port: &mut T| port.stack().neighbours.get(hop, self.now());
        let mut port = self.lock();
        if let Some(mac) = known(&mut port) {
            return Ok(mac);
        }
        port.stack().neighbours.look_up(hop, None);
        port.stack().due = 0;
        drop(port);
        let deadline = self.after(LOOKUP_TIMEOUT);
        self.run_until(deadline, self.idle, known).ok_or(Error::Unreachable(remote))
    }
}

impl<T, P: Clock> Clock for Interface<T, P> {
    #[inline]
    fn now(&self) -> Cycles {
        self.platform.now()
    }

    fn hz(&self) -> u64 {
        self.platform.hz()
    }
}

impl<T: Port, P: Platform> Tcp for Interface<T, P> {
    fn local_address(&self) -> Ipv4Addr {
        self.lock().stack().addresses().ipv4().unwrap_or(Ipv4Addr::UNSPECIFIED)
    }

    fn bind(&self, source: IpAddr) -> Result<(), TcpError> {
        self.lock().stack().bind(source)
    }

    fn listen(&self, port: u16) -> Result<(), TcpError> {
        self.lock().stack().listen(port)
    }

    fn connect(&self, server: SocketAddr) -> Result<(), TcpError> {
        self.lock().stack().connect(server)
    }

    fn peer(&self) -> Result<Option<IpAddr>, TcpError> {
        self.lock().stack().peer()
    }

    fn send(&self, message: &[u8]) -> Result<bool, TcpError> {
        let mut port = self.lock();
        let queued = port.stack().send(message);
        port.progress(self.now());
        queued
    }

    fn receive(&self, out: &mut [u8]) -> Result<usize, TcpError> {
        self.lock().stack().receive(out)
    }

    fn pending(&self) -> Result<usize, TcpError> {
        self.lock().stack().pending()
    }

    fn wait(&self, deadline: Cycles) {
        self.idle_until(deadline, self.idle);
    }

    fn close(&self) {
        self.lock().stack().close();
        self.run_until(self.after(LINGER), self.idle, |port| {
            (!port.stack().is_closing()).then_some(())
        });
        self.drain();
    }
}

impl<T: Port, P: Platform> Host for Interface<T, P> {
    fn with_stack(&self, act: &mut dyn FnMut(&mut Stack)) {
        let mut port = self.lock();
        act(port.stack());
        port.progress(self.now());
    }

    fn track_threads(&self, current: fn() -> usize) {
        self.lock().activity().track_threads(current);
    }

    fn sleep(&self, deadline: Cycles) {
        self.idle_until(deadline, IdlePolicy::Halt);
    }

    fn service(&self) -> Cycles {
        let quiet_until = self.port.try_lock().and_then(|mut port| {
            (0..ROUNDS_BETWEEN_PAUSES).find_map(|_| {
                let now = self.now();
                port.poll_and_flush(now);
                port.prepare_to_halt(NEVER, now)
            })
        });
        quiet_until.unwrap_or_else(|| self.after(PAUSE))
    }

    fn drain(&self) {
        let deadline = self.after(DRAIN_LIMIT);
        self.lock().progress(self.now());
        self.run_until(deadline, IdlePolicy::Spin, |port| port.drained().then_some(()));
    }

    fn shut_down(&self) {
        self.drain();
        self.lock().shut_down();
    }
}
