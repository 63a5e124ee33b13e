//! A card and an IP interface make a device.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU8};
use core::time::Duration;

use ibv_hermit::ethernet::Nic;
use ibv_hermit::platform::{Clock, Cycles, IdlePolicy, Platform};
use ibv_hermit::{Error, Path, Result};
use ibv_hermit_net::{Host, Interface, IpConfig, PlainPort};
use spin::mutex::SpinMutex;

use crate::address::Route;
use crate::ethernet::Flow;
use crate::hca::{Hca, Slots};
use crate::network::{Network, NoCard};
use crate::{Bus, Card};

/// A link trains for some seconds, and longer with some cables.
const LINK_PATIENCE: Duration = Duration::from_secs(30);
const LINK_INTERVAL: Duration = Duration::from_millis(50);

/// The verbs device on a ConnectX card. Dropping it shuts the card down.
pub struct Mlx5<B: Bus> {
    pub(crate) hca: Arc<Hca<B>>,
    pub(crate) network: Box<dyn Network>,
    pub(crate) has_network: bool,
    pub(crate) flows: SpinMutex<Slots<Flow>>,
    /// Counts the calls that only pass time, few of which serve the card.
    pub(crate) idle_calls: AtomicU8,
    link_was_up: AtomicBool,
}

impl<B: Bus> Mlx5<B> {
    /// Puts ARP and TCP on `nic`. For RoCE that must be the card's own
    /// [Ethernet queue](Card::ethernet_queue), whose address becomes the GID; beside an InfiniBand
    /// port any card will do. `idle` is for waits on TCP: those for RDMA spin, or take events.
    pub fn new(
        card: Card<B>,
        nic: impl Nic + Send + 'static,
        ip: IpConfig,
        idle: IdlePolicy,
    ) -> Result<Self> {
        let hca = card.hca;
        let port = PlainPort::new(nic, ip, &hca.platform)?;
        // A card with RoCE turned off still has raw queues.
        if hca.capabilities.is_ethernet() && hca.require_roce().is_ok() {
            hca.set_gid(ip.address)?;
        }
        Ok(Self {
            network: Box::new(Interface::new(port, hca.platform.clone(), idle)),
            hca,
            has_network: true,
            flows: Default::default(),
            idle_calls: 0.into(),
            link_was_up: false.into(),
        })
    }

    /// For an InfiniBand port with no Ethernet card beside it. All but TCP works.
    pub fn without_network(card: Card<B>, ip: IpConfig) -> Result<Self> {
        let mut device = Self::new(card, NoCard([0; _]), ip, IdlePolicy::Halt)?;
        device.has_network = false;
        Ok(device)
    }

    /// Does all the work that is due, for the card and for the interface.
    pub(crate) fn serve(&self) {
        self.hca.serve();
        self.network.with_stack(&mut |_| {});
    }

    /// Halts until `ready` has a result, or until the deadline or the card's failure.
    pub(crate) fn halt_until<T>(
        &self,
        deadline: Cycles,
        mut ready: impl FnMut() -> Option<T>,
    ) -> Option<T> {
        loop {
            let due = self.advance_unattended();
            let result = ready();
            if result.is_some() || self.now() >= deadline || !self.hca.base.is_working() {
                return result;
            }
            self.hca.platform.halt(deadline.min(due));
        }
    }

    /// Waits for the link to come up for the first time.
    pub(crate) fn await_link(&self) -> Result<()> {
        let deadline = self.after(LINK_PATIENCE);
        while !self.link_was_up.load(Relaxed) {
            if self.hca.port()?.active {
                self.link_was_up.store(true, Relaxed);
                self.hca.firmware().forget_port_events();
            } else if self.now() >= deadline {
                return Err(Error::LinkDown(self.hca.base.name));
            } else {
                self.halt_until(self.after(LINK_INTERVAL), || None::<()>);
            }
        }
        Ok(())
    }

    /// This may wait for the link and for ARP.
    pub(crate) fn route(&self, path: &Path) -> Result<Route> {
        let route = self.hca.route(path, |gid| {
            let remote = gid.to_ipv4().ok_or(self.hca.base.lacks("GIDs other than IPv4 ones"))?;
            if remote == self.network.local_address() {
                return Ok(self.hca.ethernet()?.mac);
            }
            self.await_link()?;
            self.network.first_hop(remote)
        });
        route.map_err(|error| self.hca.base.failure().unwrap_or(error))
    }
}

impl<B: Bus> Clock for Mlx5<B> {
    #[inline]
    fn now(&self) -> Cycles {
        self.hca.platform.now()
    }

    fn hz(&self) -> u64 {
        self.hca.platform.hz()
    }
}

impl<B: Bus> Drop for Mlx5<B> {
    fn drop(&mut self) {
        self.shut_down();
    }
}
