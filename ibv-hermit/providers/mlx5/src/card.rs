//! A card that has been started, and has no IP address yet.

use alloc::boxed::Box;
use alloc::format;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;
use core::net::{Ipv4Addr, Ipv6Addr};

use ibv_hermit::{Error, LinkLayer, Mac, Result};
use ibv_hermit_hal::Vlan;
use ibv_hermit_hal::qos::Qos;
use ibv_hermit_net::{ALL_NODES, solicited_node};

use crate::bus::{MELLANOX, product};
use crate::firmware::Base;
use crate::hca::Hca;
use crate::{Bus, EthernetQueue, Ipoib};

/// A callback that gets one line of text for each command, reply, event and error completion.
pub type Trace = Box<dyn Fn(&str) + Send + Sync>;

/// How a card is started.
#[non_exhaustive]
pub struct Options {
    /// The device's name, such as `mlx5_0`.
    pub name: &'static str,
    /// The MTU of an Ethernet port. `None` keeps what the port has.
    pub ethernet_mtu: Option<u16>,
    /// The VLAN of an Ethernet port's GIDs and IP traffic.
    pub vlan: Option<u16>,
    /// Changes to an Ethernet port's priorities. The shutdown takes them back.
    pub qos: Qos,
    /// Whether the card may put a message of up to 32 bytes in its CQE, which saves it a DMA write.
    pub scatter_to_cqe: bool,
    /// Whether to test that BlueFlame's writes arrive whole, and otherwise to trust that they do.
    pub tests_write_combining: bool,
    /// The interface's address, if it is known. A function without a MAC address derives one from it.
    pub ipv4: Option<Ipv4Addr>,
    /// Receives a trace of the firmware's commands, replies and events.
    pub trace: Option<Trace>,
}

impl Options {
    /// Options that keep the port's settings and turn tracing off.
    pub fn new(name: &'static str) -> Self {
        Self {
            name,
            ethernet_mtu: None,
            vlan: None,
            qos: Qos::default(),
            scatter_to_cqe: true,
            tests_write_combining: true,
            ipv4: None,
            trace: None,
        }
    }
}

/// A card whose firmware is running and whose port has been told to come up. The card shuts down
/// once this value and everything created from it have been dropped.
pub struct Card<B: Bus> {
    pub(crate) hca: Arc<Hca<B>>,
    description: String,
}

impl<B: Bus> Card<B> {
    /// Starts the card. It does not wait for the link.
    pub fn start(bus: B, mut options: Options) -> Result<Self> {
        let (product, is_virtual) = product(MELLANOX, bus.device_id())
            .ok_or(Error::Invalid("the PCI function is no ConnectX"))?;
        let base = Base::new(bus, options.name, options.trace.take());
        let hca = Hca::start(base, is_virtual, &options)?;
        let [major, minor, build] = hca.firmware().version();
        let function = if is_virtual { " VF" } else { "" };
        let description = format!("{product}{function}, firmware {major}.{minor}.{build}");
        Ok(Self { hca: Arc::new(hca), description })
    }

    /// What bears on a measurement, as pairs of a snake-case name and a value. The first is `card`:
    /// the product and the version of its firmware.
    pub fn conditions(&self) -> Vec<(&'static str, String)> {
        let hca = &self.hca;
        let mut found = vec![
            ("card", self.description.clone()),
            ("write_combining", format!("{}", hca.has_blueflame())),
            ("scatter_to_cqe", format!("{}", hca.scatters_to_cqe)),
        ];
        found.extend(hca.express.map(|express| ("pcie", express.describe())));
        found.extend(hca.ethernet().ok().and_then(|_| Some(("qos", hca.describe_qos()?))));
        found
    }

    /// Whether the port is configured for Ethernet or InfiniBand.
    pub fn link_layer(&self) -> LinkLayer {
        if self.hca.capabilities.is_ethernet() {
            LinkLayer::Ethernet
        } else {
            LinkLayer::InfiniBand
        }
    }

    /// The queue that carries the IP traffic of an Ethernet port. Make only one.
    pub fn ethernet_queue(&self) -> Result<Vlan<EthernetQueue<B>>> {
        Ok(Vlan::new(EthernetQueue::new(self.hca.clone())?, self.hca.ethernet()?.vlan, 0))
    }

    /// Subscribes that queue to neighbour discovery for the link-local address and for `other`. A
    /// verbs device on the same card subscribes by itself.
    pub fn listen_for_ipv6(&self, other: Option<Ipv6Addr>) -> Result<()> {
        let own = other.into_iter().chain([self.hca.ethernet()?.mac.link_local()]);
        let mut groups = own.map(solicited_node).chain([ALL_NODES]);
        groups.try_for_each(|group| self.hca.listen(Mac::of_group(group.into())))
    }

    /// The interface that carries IP on an InfiniBand port. It waits for the port to become active.
    /// `ipv6` is the address that it will have besides its link-local one. Make only one.
    pub fn ipoib(&self, ipv6: Option<Ipv6Addr>) -> Result<Ipoib<B>> {
        Ipoib::new(self.hca.clone(), ipv6)
    }
}
