//! The verbs device `soft0`: software RoCEv2, ARP, ping and TCP on one Ethernet card.
//!
//! The device has no thread and no interrupt handler of its own. It advances inside the calls
//! that post, poll and wait, and in [`Host::advance_unattended`], which a thread may call.
#![no_std]

extern crate alloc;

mod floor;
mod host;
mod loopback;
mod port;
mod tcp;
mod verbs;

use core::time::Duration;

use ibv_hermit::ethernet::Nic;
use ibv_hermit::platform::{Clock, Cycles, IdlePolicy, Platform};
use ibv_hermit::{Error, Mac, Path, Result};
use ibv_hermit_net::Stack;
pub use ibv_hermit_net::{Host, IpConfig};
pub use ibv_hermit_roce::crc::Crc;
use ibv_hermit_roce::wire::Endpoint;
use ibv_hermit_roce::{Config, Engine};
use spin::mutex::{SpinMutex, SpinMutexGuard};

use crate::port::Port;

const ARP_TRIES: u32 = 12;
const ARP_INTERVAL: Duration = Duration::from_millis(250);

/// A software RoCEv2 device.
pub struct SoftDevice<N: Nic, P: Platform> {
    platform: P,
    idle: IdlePolicy,
    /// Never held during a halt, so that a background thread can take it.
    port: SpinMutex<Port<N>>,
}

impl<N: Nic, P: Platform> SoftDevice<N, P> {
    /// Starts the device. It neither waits for the link nor sends anything.
    pub fn new(nic: N, platform: P, ip: IpConfig, idle: IdlePolicy) -> Result<Self> {
        let (mac, ethernet_mtu, hz) = (nic.mac(), nic.mtu(), platform.hz());
        let crc = Crc::fastest(|| platform.now());
        let engine =
            Engine::new(Config { local: Endpoint { mac, ip: ip.address }, ethernet_mtu, hz, crc })?;
        let stack = Stack::new(ip, mac, ethernet_mtu, platform.now(), hz)?;
        Ok(Self { platform, idle, port: SpinMutex::new(Port::new(nic, engine, stack)) })
    }

    /// Makes it `floor0`, which measures what the link alone costs. It sends the frames of one RC
    /// queue pair, to another such device, and does no RDMA work: no payload arrives.
    pub fn into_floor(self) -> Self {
        self.lock().floor = Some(alloc::boxed::Box::default());
        self
    }

    /// The ICRC routine that was the fastest on this CPU.
    pub fn crc(&self) -> Crc {
        self.lock().engine.config().crc
    }

    /// The machine under the device.
    pub fn platform(&self) -> &P {
        &self.platform
    }

    #[inline]
    fn lock(&self) -> SpinMutexGuard<'_, Port<N>> {
        self.platform.lock(&self.port)
    }

    /// Returns at once if there was traffic since the last call, else on traffic or by the deadline.
    #[inline]
    fn pass_time(&self, deadline: Cycles, policy: IdlePolicy) {
        let mut port = self.lock();
        if port.take_activity() {
            return;
        }
        let now = self.now();
        port.progress(now);
        if port.take_activity() || policy == IdlePolicy::Spin {
            return;
        }
        let Some(until) = port.prepare_to_halt(deadline, now) else { return };
        drop(port);
        self.platform.halt(until);
        let mut port = self.lock();
        port.progress(self.now());
        port.take_activity();
    }

    /// Runs the device until `ready` has a result, or until the deadline.
    fn run_until<T>(
        &self,
        deadline: Cycles,
        policy: IdlePolicy,
        mut ready: impl FnMut(&mut Port<N>) -> Option<T>,
    ) -> Option<T> {
        loop {
            let result = ready(&mut self.lock());
            if result.is_some() || self.now() >= deadline {
                return result;
            }
            self.pass_time(deadline, policy);
        }
    }

    /// The Ethernet address of the first hop of a path.
    fn resolve(&self, path: &Path) -> Result<Mac> {
        let remote = Config::remote_ip(path)?;
        let local = self.lock().engine.config().local;
        if remote == local.ip {
            return self.lock().nic.enable().map(|()| local.mac);
        }
        let hop = self.lock().stack.ip().next_hop(remote).ok_or(Error::NoRoute(path.gid))?;
        let known = self.lock().stack.neighbour(hop);
        let ask = |_| {
            self.lock().stack.ask_for_neighbour(hop);
            self.run_until(self.after(ARP_INTERVAL), self.idle, |port| port.stack.neighbour(hop))
        };
        known.or_else(|| (0..ARP_TRIES).find_map(ask)).ok_or(Error::Unreachable(path.gid))
    }
}

impl<N: Nic, P: Platform> Clock for SoftDevice<N, P> {
    #[inline]
    fn now(&self) -> Cycles {
        self.platform.now()
    }

    fn hz(&self) -> u64 {
        self.platform.hz()
    }
}

impl<N: Nic, P: Platform> Drop for SoftDevice<N, P> {
    /// The last ACKs must be out before the program ends the machine.
    fn drop(&mut self) {
        self.drain();
    }
}
