//! Binding, and resolving addresses and routes.

use alloc::vec::Vec;
use core::net::{IpAddr, Ipv4Addr, SocketAddr};
use core::ops::Range;

use ibv_hermit::{Gid, Mtu};
use libc::sockaddr;
use rdma_cm_event_type::*;

use super::channel::announce;
use super::events::event;
use super::identifier::{Stage, complete, own, port_space, with_id};
use super::socket_address::{from_c, optional, to_c};
use super::{Cm, PORT};
use crate::errno::*;
use crate::*;

const EPHEMERAL_PORTS: Range<u16> = 32768..61000;
const ANYWHERE: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::UNSPECIFIED), 0);

pub(super) fn gid(ip: IpAddr) -> ibv_gid {
    ibv_gid { raw: Gid::from(ip).0 }
}

impl Cm {
    /// Ties an identifier to the device.
    pub(super) unsafe fn attach(&self, id: *mut rdma_cm_id, address: SocketAddr) {
        (*id).verbs = self.verbs;
        (*id).port_num = PORT;
        if (*id).pd.is_null() {
            (*id).pd = self.pd;
        }
        let addresses = &mut (*id).route.addr;
        addresses.src_addr_union.src_sin6 = to_c(address);
        addresses.addr.ibaddr.sgid = gid(address.ip());
        addresses.addr.ibaddr.pkey = DEFAULT_PARTITION;
    }

    pub(super) unsafe fn set_peer(&self, id: *mut rdma_cm_id, peer: SocketAddr) {
        (*id).route.addr.dst_addr_union.dst_sin6 = to_c(peer);
        (*id).route.addr.addr.ibaddr.dgid = gid(peer.ip());
    }

    pub(super) unsafe fn set_route(&self, id: *mut rdma_cm_id, mtu: Mtu) {
        let rdma_ib_addr { sgid, dgid, pkey } = (*id).route.addr.addr.ibaddr;
        let own = own(id);
        own.path = ibv_sa_path_rec {
            dgid,
            sgid,
            pkey,
            mtu: mtu.code(),
            hop_limit: 64,
            traffic_class: own.type_of_service,
            reversible: 1,
            numb_path: 1,
            ..Default::default()
        };
        (*id).route.path_rec = &raw mut own.path;
        (*id).route.num_paths = 1;
    }

    pub(super) unsafe fn bind(
        &mut self,
        id: *mut rdma_cm_id,
        address: Option<SocketAddr>,
    ) -> Result {
        let address = address.unwrap_or(ANYWHERE);
        let space = (*id).ps;
        require(own(id).stage == Stage::New, INVALID)?;
        let is_wildcard = address.ip().is_unspecified() || address.ip().is_loopback();
        let is_own = find_gid(self.context()?, PORT, |gid| gid.to_ip() == address.ip()).is_ok();
        require(is_wildcard || is_own, Errno(libc::EADDRNOTAVAIL))?;
        let is_free = |port: &u16| !self.bound.contains_key(&(space, *port));
        let port = match address.port() {
            0 => EPHEMERAL_PORTS.into_iter().find(is_free).ok_or(Errno(libc::EADDRNOTAVAIL))?,
            port => match self.bound.get(&(space, port)) {
                None => port,
                Some(false) if !is_wildcard => return Err(Errno(libc::EADDRINUSE)),
                // Linux returns this error if either of the two binds is to the wildcard address.
                Some(_) => return Err(Errno(libc::EADDRNOTAVAIL)),
            },
        };
        self.bound.insert((space, port), is_wildcard);
        own(id).stage = Stage::Bound;
        own(id).port = Some(port);
        let address = SocketAddr::new(address.ip(), port);
        (*id).route.addr.src_addr_union.src_sin6 = to_c(address);
        if !is_wildcard {
            self.attach(id, address);
        }
        Ok(())
    }

    unsafe fn resolve(
        &mut self,
        id: *mut rdma_cm_id,
        source: *mut sockaddr,
        mut peer: SocketAddr,
    ) -> Result {
        if own(id).stage == Stage::New {
            self.bind(id, optional(source)?)?;
        }
        require(own(id).stage == Stage::Bound, INVALID)?;
        if peer.ip().is_unspecified() || peer.ip().is_loopback() {
            let context = self.context()?;
            let index = find_gid(context, PORT, |gid| gid.to_ip().is_ipv4() == peer.is_ipv4())?;
            peer.set_ip(context.gid(PORT, index)?.ok_or(INVALID)?.to_ip());
        }
        let port = own(id).port.unwrap_or(0);
        let outcome = match self.manager.resolve_from(port_space(id), port, peer) {
            Ok(managed) => {
                self.manage(id, managed);
                let source = self.manager.source_of(managed)?;
                self.attach(id, source);
                self.set_peer(id, peer);
                own(id).stage = Stage::AddressResolved;
                event(id, RDMA_CM_EVENT_ADDR_RESOLVED, 0)
            }
            Err(error) => event(id, RDMA_CM_EVENT_ADDR_ERROR, -Errno::from(error).0),
        };
        announce(outcome, Vec::new())
    }
}

/// Binds an identifier to an address and a port. Port 0 picks a free one.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn rdma_bind_addr(id: *mut rdma_cm_id, addr: *mut sockaddr) -> c_int {
    or_minus_one(|| with_id(id, |cm| cm.bind(id, Some(from_c(addr)?))))
}

/// Resolves a peer's address. The call itself waits for ARP, for up to 3 s whatever the timeout.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn rdma_resolve_addr(
    id: *mut rdma_cm_id,
    src_addr: *mut sockaddr,
    dst_addr: *mut sockaddr,
    _timeout_ms: c_int,
) -> c_int {
    or_minus_one(|| {
        with_id(id, |cm| cm.resolve(id, src_addr, from_c(dst_addr)?))?;
        complete(id)
    })
}

/// Fills in the route to a resolved address. On RoCE that takes no time.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn rdma_resolve_route(id: *mut rdma_cm_id, _timeout_ms: c_int) -> c_int {
    or_minus_one(|| {
        with_id(id, |cm| {
            require(own(id).stage == Stage::AddressResolved, INVALID)?;
            cm.set_route(id, cm.context()?.port(PORT)?.active_mtu);
            own(id).stage = Stage::RouteResolved;
            announce(event(id, RDMA_CM_EVENT_ROUTE_RESOLVED, 0), Vec::new())
        })?;
        complete(id)
    })
}

/// The local port, in network byte order; 0 if there is none yet.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn rdma_get_src_port(id: *mut rdma_cm_id) -> __be16 {
    (*id).route.addr.src_addr_union.src_sin.sin_port
}

/// The peer's port, in network byte order; 0 if there is none yet.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn rdma_get_dst_port(id: *mut rdma_cm_id) -> __be16 {
    (*id).route.addr.dst_addr_union.dst_sin.sin_port
}

/// The local address.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn rdma_get_local_addr(id: &rdma_cm_id) -> &sockaddr {
    &id.route.addr.src_addr_union.src_addr
}

/// The peer's address.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn rdma_get_peer_addr(id: &rdma_cm_id) -> &sockaddr {
    &id.route.addr.dst_addr_union.dst_addr
}
