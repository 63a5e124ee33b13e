//! An interface's addresses, and the routes that follow from them.

use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ibv_hermit::{Error, Mac, Result};
use smoltcp::wire::{IpCidr, Ipv4Cidr};

const LINK_LOCAL_PREFIX_LEN: u8 = 64;

/// An interface's IPv4 settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IpConfig {
    /// The interface's address.
    pub address: Ipv4Addr,
    /// The length of the network prefix in bits.
    pub prefix_len: u8,
    /// The default gateway.
    pub gateway: Option<Ipv4Addr>,
}

impl IpConfig {
    /// Refuses settings that cannot work.
    pub fn check(&self) -> Result<()> {
        Error::check_limit("prefix length", self.prefix_len.into(), 32)?;
        if !is_unicast(self.address) {
            return Err(Error::Invalid("the interface needs a unicast IP address"));
        }
        if self.gateway.is_some_and(|gateway| !is_unicast(gateway) || !self.is_on_link(gateway)) {
            return Err(Error::Invalid("the gateway must be in the interface's own network"));
        }
        Ok(())
    }

    /// The neighbour to which packets for `destination` go.
    pub fn next_hop(&self, destination: Ipv4Addr) -> Option<Ipv4Addr> {
        if self.is_on_link(destination) { Some(destination) } else { self.gateway }
    }

    fn is_on_link(&self, other: Ipv4Addr) -> bool {
        Ipv4Cidr::new(self.address, self.prefix_len).contains_addr(&other)
    }
}

/// An interface's IPv6 settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ipv6Config {
    /// The interface's address.
    pub address: Ipv6Addr,
    /// The length of the network prefix in bits.
    pub prefix_len: u8,
    /// The default gateway.
    pub gateway: Option<Ipv6Addr>,
}

impl Ipv6Config {
    /// Refuses settings that cannot work.
    pub fn check(&self) -> Result<()> {
        Error::check_limit("prefix length", self.prefix_len.into(), 128)?;
        if !is_unicast(self.address) {
            return Err(Error::Invalid("the interface needs a unicast IPv6 address"));
        }
        if self.gateway.is_some_and(|gateway| !is_unicast(gateway) || !self.is_on_link(gateway)) {
            return Err(Error::Invalid(
                "the IPv6 gateway must be link-local or in the interface's own network",
            ));
        }
        Ok(())
    }

    fn is_on_link(&self, other: Ipv6Addr) -> bool {
        let shared_bits = (self.address.to_bits() ^ other.to_bits()).leading_zeros();
        other.is_unicast_link_local() || shared_bits >= self.prefix_len.into()
    }
}

pub fn is_unicast(address: impl Into<IpAddr>) -> bool {
    let address = address.into();
    let is_special = match address {
        IpAddr::V4(address) => address.is_broadcast(),
        IpAddr::V6(address) => address.is_loopback() || address.to_ipv4_mapped().is_some(),
    };
    !(is_special || address.is_unspecified() || address.is_multicast())
}

/// All the addresses of an interface. The link-local one follows from its MAC address.
#[derive(Clone, Copy, Debug)]
pub struct Addresses {
    pub(crate) mac: Mac,
    /// `None` once its DHCP lease has ended.
    pub(crate) ipv4: Option<IpConfig>,
    pub(crate) ipv6: Option<Ipv6Config>,
}

impl Addresses {
    /// The IPv4 address, unless its DHCP lease has ended.
    #[inline]
    pub fn ipv4(&self) -> Option<Ipv4Addr> {
        self.ipv4.map(|config| config.address)
    }

    pub(crate) fn ipv6(&self) -> impl Iterator<Item = Ipv6Addr> + use<> {
        self.ipv6.map(|config| config.address).into_iter().chain([self.mac.link_local()])
    }

    pub(crate) fn networks(&self) -> impl Iterator<Item = IpCidr> + use<> {
        let ipv4 = self.ipv4.map(|config| IpCidr::new(config.address.into(), config.prefix_len));
        let ipv6 = self.ipv6.map(|config| IpCidr::new(config.address.into(), config.prefix_len));
        let link_local = IpCidr::new(self.mac.link_local().into(), LINK_LOCAL_PREFIX_LEN);
        ipv4.into_iter().chain(ipv6).chain([link_local])
    }

    /// Whether `address` is one of the interface's addresses.
    pub fn contains(&self, address: IpAddr) -> bool {
        match address {
            IpAddr::V4(address) => self.ipv4() == Some(address),
            IpAddr::V6(address) => self.ipv6().any(|own| own == address),
        }
    }

    /// Whether `address` can be that of another machine.
    pub(crate) fn is_remote(&self, address: IpAddr) -> bool {
        is_unicast(address) && !address.is_loopback() && !self.contains(address)
    }

    /// The source address for packets to `destination`.
    pub fn source_for(&self, destination: IpAddr) -> Option<IpAddr> {
        match destination {
            IpAddr::V4(_) => self.ipv4().map(IpAddr::from),
            IpAddr::V6(destination) => Some(self.ipv6_source_for(destination).into()),
        }
    }

    pub(crate) fn ipv6_source_for(&self, destination: Ipv6Addr) -> Ipv6Addr {
        let is_link_local = destination.is_unicast_link_local();
        let same_scope = self.ipv6().find(|own| own.is_unicast_link_local() == is_link_local);
        same_scope.unwrap_or(self.mac.link_local())
    }

    /// The neighbour to which packets for `destination` go.
    pub(crate) fn next_hop(&self, destination: IpAddr) -> Option<IpAddr> {
        match (destination, self.ipv6) {
            _ if !is_unicast(destination) => None,
            (IpAddr::V4(ip), _) => self.ipv4?.next_hop(ip).map(IpAddr::from),
            (IpAddr::V6(ip), Some(own)) if !own.is_on_link(ip) => own.gateway.map(IpAddr::from),
            (IpAddr::V6(ip), None) if !ip.is_unicast_link_local() => None,
            _ => Some(destination),
        }
    }
}
