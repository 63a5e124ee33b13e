//! The verbs device, which combines a card with an IP interface.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::net::{Ipv4Addr, Ipv6Addr};

use core::sync::atomic::AtomicU8;

use crossbeam_utils::CachePadded;
use ibv_hermit::platform::{Clock, Cycles, IdlePolicy};
use ibv_hermit::{Gid, Mac, Path, Result};
use ibv_hermit_hal::Platform;
use ibv_hermit_hal::ethernet::Nic;
use ibv_hermit_net::{Host, Interface, IpConfig, Ipv6Config, PlainPort, Stack};
use spin::mutex::SpinMutex;

use crate::address::Route;
use crate::ethernet::{Flow, GidKind};
use crate::hca::{Hca, Slots};
use crate::multicast::Attachments;
use crate::network::{Network, NoCard};
use crate::{Bus, Card};

/// The multicast groups to which routers send their membership queries.
const ALL_IPV4_SYSTEMS: Ipv4Addr = Ipv4Addr::new(224, 0, 0, 1);
const ALL_IPV6_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1);

/// The MAC address of an IPv6 address's solicited-node group, which neighbour discovery uses.
fn solicitations_for(Gid([.., a, b, c]): Gid) -> Mac {
    Mac([0x33, 0x33, 0xff, a, b, c])
}

/// The verbs device on a ConnectX card. Dropping it shuts the card down.
pub struct Mlx5<B: Bus> {
    pub(crate) hca: Arc<Hca<B>>,
    pub(crate) network: Box<dyn Network>,
    pub(crate) has_network: bool,
    pub(crate) flows: SpinMutex<Slots<Flow>>,
    pub(crate) attachments: SpinMutex<Attachments>,
    /// Counts calls of `idle`, so that only a few of them poll the card's events. It is padded
    /// since other cores read its neighbours at every post.
    pub(crate) idle_calls: CachePadded<AtomicU8>,
}

impl<B: Bus> Mlx5<B> {
    /// Creates the device, with ARP and TCP running on `nic`. For RoCE, `nic` must be the card's
    /// own [Ethernet queue](Card::ethernet_queue), whose addresses become the GIDs. With an
    /// InfiniBand port, its [IPoIB interface](Card::ipoib) or any NIC will do. `idle` applies only to TCP: RDMA waits spin or use
    /// completion events.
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
            hca.enable_roce()?;
            hca.set_gid(GidKind::Ipv4, ip.address.into())?;
            hca.listen(Mac::of_group(ALL_IPV4_SYSTEMS.into()))?;
        }
        if hca.require_roce_over_ipv6().is_ok() {
            let link_local = hca.ethernet()?.mac.link_local();
            hca.set_gid(GidKind::LinkLocal, link_local.into())?;
            hca.listen(Mac::of_group(ALL_IPV6_NODES.into()))?;
            hca.listen(solicitations_for(link_local.into()))?;
        }
        Ok(Self {
            network: Box::new(Interface::new(port, hca.platform.clone(), idle)),
            hca,
            has_network: true,
            flows: Default::default(),
            attachments: Default::default(),
            idle_calls: Default::default(),
        })
    }

    /// Creates the device for an InfiniBand port with no IP interface. Everything but TCP works.
    pub fn without_network(card: Card<B>, ip: IpConfig) -> Result<Self> {
        let mut device = Self::new(card, NoCard([0; _]), ip, IdlePolicy::Halt)?;
        device.has_network = false;
        Ok(device)
    }

    /// Gives an Ethernet port an IPv6 address besides its link-local one: the GID with index 2.
    pub fn set_ipv6(&self, config: Ipv6Config) -> Result<()> {
        self.hca.require_roce_over_ipv6()?;
        config.check()?;
        let gid = config.address.into();
        self.hca.listen(solicitations_for(gid))?;
        let replaced = self.hca.set_gid(GidKind::Ipv6, gid);
        if let Some(unused) = replaced.unwrap_or(Some(gid)) {
            self.hca.stop_listening(solicitations_for(unused));
        }
        let mut outcome = replaced.map(drop);
        self.network
            .with_stack(&mut |stack| outcome = outcome.and_then(|()| stack.set_ipv6(config)));
        outcome
    }

    /// Shuts the card down, and returns the first step of that which failed. Nothing works afterwards.
    pub fn shut_down_card(&self) -> Result<()> {
        self.hca.firmware().try_shut_down()
    }

    /// Handles the card's pending events, and the IP interface's received frames and timers.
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
            let due = self.service();
            let result = ready();
            if result.is_some() || self.now() >= deadline || !self.hca.base.is_working() {
                return result;
            }
            self.hca.platform.halt(deadline.min(due));
        }
    }

    /// Waits for the link to come up for the first time.
    pub(crate) fn await_link(&self) -> Result<()> {
        if self.hca.await_link(|deadline| _ = self.halt_until(deadline, || None::<()>))? {
            self.network.with_stack(&mut Stack::announce_when_listening);
        }
        Ok(())
    }

    /// Checks and resolves a path. This may wait for the link and for address resolution.
    pub(crate) fn route(&self, path: &Path) -> Result<Route> {
        let route = self.hca.route(path, |gid| {
            if self.hca.owns(gid) {
                return Ok(self.hca.ethernet()?.mac);
            }
            self.await_link()?;
            self.network.first_hop(gid)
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
