//! The verbs device `soft0`: software RoCEv2, ARP, ping and TCP on one Ethernet card.
//!
//! The device has no thread and no interrupt handler of its own. It advances inside the calls
//! that post, poll and wait, and in [`Host::service`], which a thread may call.
#![no_std]

extern crate alloc;

mod data_path;
mod floor;
mod handover;
mod host;
mod loopback;
mod port;
mod tcp;
mod verbs;

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::sync::atomic::AtomicBool;

use ibv_hermit::platform::{Clock, Cycles, IdlePolicy};
use ibv_hermit::{Gid, Mac, Path, Result};
use ibv_hermit_hal::Platform;
use ibv_hermit_hal::ethernet::Nic;
pub use ibv_hermit_net::{Host, IpConfig, Ipv6Config};
use ibv_hermit_net::{Interface, Stack};
pub use ibv_hermit_roce::crc::Crc;
use ibv_hermit_roce::wire::Endpoint;
use ibv_hermit_roce::{Config, Engine};
use spin::mutex::SpinMutexGuard;

pub use crate::data_path::{DataPath, Roce};
pub use crate::floor::Floor;
pub use crate::handover::Inboxes;
use crate::port::Port;

/// Finds the Ethernet address to which packets for a GID go.
type Resolver = Box<dyn Fn(Gid) -> Result<Mac> + Send + Sync>;

/// A software device: `soft0`, or with [`Floor`] as its data path `floor0`.
pub struct SoftDevice<N: Nic, P: Platform, T: DataPath = Roce> {
    interface: Interface<Port<N, T>, P>,
    idle: IdlePolicy,
    resolver: Option<Resolver>,
    /// As the port has it, but read without its lock.
    has_threads: AtomicBool,
}

impl<N: Nic, P: Platform, T: DataPath> SoftDevice<N, P, T> {
    /// Starts the device. It neither waits for the link nor sends anything.
    pub fn new(nic: N, platform: P, ip: IpConfig, idle: IdlePolicy) -> Result<Self> {
        let mac = nic.mac();
        let ethernet_mtu = nic.mtu();
        let hz = platform.hz();
        let crc = Crc::fastest(|| platform.now());
        let engine =
            Engine::new(Config { local: Endpoint { mac, ip: ip.address }, ethernet_mtu, hz, crc })?;
        let stack = Stack::new(ip, mac, ethernet_mtu, platform.now(), hz)?;
        let interface = Interface::new(Port::new(nic, engine, stack), platform, idle);
        Ok(Self { interface, idle, resolver: None, has_threads: false.into() })
    }

    /// Makes it one of several devices on a card, that of this pair of queues. Call it before any QP is
    /// created. Only the first device gets IP traffic, so the others need
    /// [`resolve_with`](Self::resolve_with).
    pub fn serve_queue(&self, queue: usize, inboxes: Arc<Inboxes>) -> Result<()> {
        let mut port = self.lock();
        port.engine.serve_queue(queue);
        port.nic.card.join(inboxes, queue)
    }

    /// Has `resolver` answer in place of [`first_hop`](Self::first_hop).
    pub fn resolve_with(&mut self, resolver: impl Fn(Gid) -> Result<Mac> + Send + Sync + 'static) {
        self.resolver = Some(Box::new(resolver));
    }

    /// The Ethernet address to which packets for a GID go. It may wait for a neighbour's answer.
    pub fn first_hop(&self, gid: Gid) -> Result<Mac> {
        self.resolver.as_ref().map_or_else(|| self.interface.first_hop(gid), |resolve| resolve(gid))
    }

    /// Gives the device an IPv6 address besides its link-local one: the GID with index 2.
    pub fn set_ipv6(&self, config: Ipv6Config) -> Result<()> {
        let mut port = self.lock();
        port.stack.set_ipv6(config)?;
        port.engine.set_ipv6(config.address);
        Ok(())
    }

    /// The ICRC routine that was the fastest on this CPU.
    pub fn crc(&self) -> Crc {
        self.lock().engine.config().crc
    }

    /// The machine under the device.
    pub fn platform(&self) -> &P {
        self.interface.platform()
    }

    #[inline]
    fn lock(&self) -> SpinMutexGuard<'_, Port<N, T>> {
        self.interface.lock()
    }

    #[inline]
    fn idle_until(&self, deadline: Cycles, policy: IdlePolicy) {
        self.interface.idle_until(deadline, policy);
    }

    fn run_until<R>(
        &self,
        deadline: Cycles,
        policy: IdlePolicy,
        ready: impl FnMut(&mut Port<N, T>) -> Option<R>,
    ) -> Option<R> {
        self.interface.run_until(deadline, policy, ready)
    }

    /// Keeps the interrupt on during `wait`, even if another thread spins on a CQ.
    fn count_as_halted<R>(&self, wait: impl FnOnce() -> R) -> R {
        self.lock().halted_threads += 1;
        let result = wait();
        self.lock().halted_threads -= 1;
        result
    }

    /// The Ethernet address of the first hop of a path.
    fn resolve(&self, path: &Path) -> Result<Mac> {
        let mut port = self.lock();
        port.engine.check_path(path)?;
        if port.engine.owns(path.gid) {
            return port.nic.enable().map(|()| port.nic.mac());
        }
        drop(port);
        self.first_hop(path.gid)
    }
}

impl<N: Nic, P: Platform, T: DataPath> Clock for SoftDevice<N, P, T> {
    #[inline]
    fn now(&self) -> Cycles {
        self.interface.now()
    }

    fn hz(&self) -> u64 {
        self.interface.hz()
    }
}

impl<N: Nic, P: Platform, T: DataPath> Drop for SoftDevice<N, P, T> {
    /// Sends the last ACKs before the program shuts the machine down.
    fn drop(&mut self) {
        self.drain();
    }
}
