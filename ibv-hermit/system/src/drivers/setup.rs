//! How a device is to be started.

use core::net::Ipv4Addr;

use ibv_hermit::Mac;
use ibv_hermit::platform::IdlePolicy;
use ibv_hermit_hal::ethernet::Nic;
use ibv_hermit_hal::qos::Qos;
use ibv_hermit_net::dhcp::{self, Lease};
use ibv_hermit_net::{Host, IpConfig, Ipv6Config};

use super::failed;
use crate::OpenError;
use crate::machine::Machine;

/// Where an interface gets its address.
#[derive(Clone, Copy, Debug)]
pub enum Address {
    /// From the caller.
    Fixed(IpConfig),
    /// From a DHCP server, before the device starts. The device renews the lease.
    Dhcp {
        /// Overrides the gateway that the DHCP server names.
        gateway: Option<Ipv4Addr>,
    },
}

impl Address {
    /// Obtains the interface's IP settings. With DHCP it also returns the lease, which the IP stack
    /// must then renew.
    pub(super) fn settle(
        self,
        card: &mut impl Nic,
        machine: Machine,
    ) -> Result<(IpConfig, Option<Lease>), OpenError> {
        match self {
            Self::Fixed(ip) => Ok((ip, None)),
            Self::Dhcp { gateway } => {
                let lease = dhcp::lease(card, &machine, gateway).map_err(failed)?;
                Ok((lease.ip(), Some(lease)))
            }
        }
    }
}

pub fn keep_lease(host: &dyn Host, lease: Option<Lease>) {
    if let Some(lease) = lease {
        host.with_stack(&mut |stack| stack.keep_lease(lease));
    }
}

/// How a device is started.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Setup {
    /// The address of its interface.
    pub address: Address,
    /// What the CPU does in [`Context::idle`](ibv_hermit::Context::idle).
    pub idle: IdlePolicy,
    /// Print every command to a card's firmware.
    pub trace_hca: bool,
    /// Gets each line of that trace, whether or not it is printed.
    pub trace_to: Option<fn(&str)>,
    /// The MTU of a ConnectX's Ethernet port or of an Intel card. `None` keeps what the port has.
    pub ethernet_mtu: Option<u16>,
    /// An IPv6 address besides the link-local one.
    pub ipv6: Option<Ipv6Config>,
    /// The VLAN of all traffic.
    pub vlan: Option<u16>,
    /// The priority in the software device's VLAN tags. A ConnectX takes that from each path.
    pub vlan_priority: u8,
    /// Changes to a ConnectX's priorities.
    pub qos: Qos,
    /// Whether a ConnectX may put short messages in their CQEs.
    pub scatter_to_cqe: bool,
    /// The port for the software device. `None` takes virtio's, or else an Intel port with a link.
    pub nic: Option<Mac>,
    /// Whether an InfiniBand port carries IP itself even if there is an Ethernet card for that.
    pub ipoib: bool,
    /// Without a peer, an InfiniBand port needs no IP interface, and so no subnet manager.
    pub has_peer: bool,
}

impl Setup {
    /// A setup without tracing, that keeps the port's settings and adds no IPv6 address.
    pub fn new(address: Address, idle: IdlePolicy) -> Self {
        Self {
            address,
            idle,
            trace_hca: false,
            trace_to: None,
            ethernet_mtu: None,
            ipv6: None,
            vlan: None,
            vlan_priority: 0,
            qos: Qos::default(),
            scatter_to_cqe: true,
            nic: None,
            ipoib: false,
            has_peer: true,
        }
    }
}
