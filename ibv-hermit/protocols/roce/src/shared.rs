//! The configuration and the state that all the QPs of an engine share.

use core::net::{IpAddr, Ipv6Addr};

use ibv_hermit::provider::HandleTable;
use ibv_hermit::{Counters, Error, Mac, Mtu, Path, Result};
use slab::Slab;

use crate::completions::Completions;
use crate::crc::Crc;
use crate::memory::Regions;
use crate::receive_queue::SharedQueue;
use crate::wire::{Endpoint, MAX_IPV6_OVERHEAD, MAX_OVERHEAD, Route, Station};

/// What an engine needs to know of its surroundings.
#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// The engine's own addresses.
    pub local: Endpoint,
    /// The link's MTU.
    pub ethernet_mtu: u16,
    /// The frequency of the clock whose times the engine is given.
    pub hz: u64,
    /// How to compute the ICRC.
    pub crc: Crc,
}

impl Config {
    /// The largest path MTU that the link carries.
    pub fn active_mtu(&self) -> Result<Mtu> {
        let fits = |mtu: &Mtu| mtu.bytes() + MAX_OVERHEAD <= self.ethernet_mtu.into();
        Mtu::ALL
            .into_iter()
            .rfind(fits)
            .ok_or(Error::Invalid("the link's MTU is too small for RoCE"))
    }
}

/// Refuses any port number but 1, the device's only port.
pub fn check_port(port: u8) -> Result<()> {
    if port == 1 { Ok(()) } else { Err(Error::Invalid("the device has only port 1")) }
}

pub struct Shared {
    pub config: Config,
    pub ipv6: Option<Ipv6Addr>,
    pub regions: Regions,
    pub completions: Completions,
    pub srqs: Slab<SharedQueue>,
    /// The address handles, each with its PD.
    pub address_handles: HandleTable<(u32, Route)>,
    pub counters: Counters,
    /// The current frame took the last receive of its queue.
    pub receives_ran_out: bool,
}

impl Config {
    /// The index of the link-local IPv6 GID. The GID indices match those of Linux's soft-RoCE, so
    /// that the same `-x` works on both.
    pub const LINK_LOCAL_GID_INDEX: u8 = 0;
    /// The index of the IPv4 GID.
    pub const GID_INDEX: u8 = 1;
    /// The index of the GID that [`Engine::set_ipv6`](crate::Engine::set_ipv6) gives.
    pub const IPV6_GID_INDEX: u8 = 2;
}

pub fn check_path(path: &Path) -> Result<()> {
    check_port(path.port)?;
    Error::check_limit("flow label", path.flow_label.into(), 0xf_ffff)
}

impl Shared {
    pub fn address(&self, gid_index: u8) -> Option<IpAddr> {
        match gid_index {
            Config::LINK_LOCAL_GID_INDEX => Some(self.config.local.mac.link_local().into()),
            Config::GID_INDEX => {
                Some(self.config.local.ip).filter(|ip| !ip.is_unspecified()).map(IpAddr::from)
            }
            Config::IPV6_GID_INDEX => self.ipv6.map(IpAddr::from),
            _ => None,
        }
    }

    pub fn owns(&self, ip: IpAddr) -> bool {
        (0..=Config::IPV6_GID_INDEX).any(|index| self.address(index) == Some(ip))
    }

    /// Builds the route for packets of up to `mtu`, which must not exceed the port's MTU.
    pub fn route(&self, path: &Path, mtu: Mtu, next_hop: Mac, entropy: u32) -> Result<Route> {
        check_path(path)?;
        let ip = self.address(path.source_gid_index);
        let ip = ip.ok_or(Error::Invalid("the port has no GID at the source index"))?;
        if ip.is_ipv6() {
            let room = u32::from(self.config.ethernet_mtu).saturating_sub(MAX_IPV6_OVERHEAD);
            Error::check_limit("path MTU over IPv6", mtu.bytes().into(), room.into())?;
        }
        let local = Station { mac: self.config.local.mac, ip };
        let remote = Station { mac: next_hop, ip: path.gid.to_ip() };
        Route::between(local, remote, path, entropy).ok_or(Error::Invalid(
            "one GID is an IPv4 address and the other an IPv6 address; choose alike at both ends",
        ))
    }
}
