//! Address lookup, and the synchronous endpoints that are made from its answers.

use alloc::vec::Vec;
use core::ffi::CStr;
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use core::ptr::null_mut;

use libc::{sockaddr, sockaddr_in6};
use rdma_port_space::*;

use super::channel::next_event;
use super::identifier::{Stage, forget_event, own, transport, with_id};
use super::queues::create_own_qp;
use super::socket_address::{self, family, from_c, speaks_linux, to_c};
use crate::errno::*;
use crate::object::{self, handle, state};
use crate::*;

// The state is the source and the destination address.
handle!(rdma_addrinfo: [sockaddr_in6; 2]);

#[cfg(target_os = "hermit")]
use crate::system::runtime::look_up as ask_name_server;

/// Only the tests run elsewhere, and they have no name server.
#[cfg(not(target_os = "hermit"))]
fn ask_name_server(_name: &str) -> core::result::Result<Vec<IpAddr>, c_int> {
    Err(libc::ENOENT)
}

/// Why a lookup failed: the `EAI_*` code on Linux, and the one on Hermit.
type LookupError = (c_int, c_int);
const NO_NAME: LookupError = (-2, libc::EAI_NONAME);
const NO_ANSWER: LookupError = (-3, libc::EAI_AGAIN);
const NO_FAMILY: LookupError = (-6, libc::EAI_FAMILY);
const NO_SERVICE: LookupError = (-8, libc::EAI_SERVICE);

unsafe fn look_up(
    node: *const c_char,
    service: *const c_char,
    hints: &rdma_addrinfo,
) -> core::result::Result<SocketAddr, LookupError> {
    let has = |flag: u32| hints.ai_flags & flag as c_int != 0;
    let wanted = Some(hints.ai_family).filter(|&family| family != 0);
    if wanted.is_some_and(|wanted| ![family(false), family(true)].contains(&wanted)) {
        return Err(NO_FAMILY);
    }
    let text =
        |text: *const c_char| (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy());
    let found: Vec<IpAddr> = match text(node).as_deref() {
        None if has(RAI_PASSIVE) => {
            [Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into()].into()
        }
        None | Some("localhost") => [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()].into(),
        // A guest has one interface, so a scope says nothing.
        Some(node) => match node.split('%').next().unwrap_or(node).parse() {
            Ok(ip) => [ip].into(),
            Err(_) if has(RAI_NUMERICHOST) => return Err(NO_NAME),
            Err(_) => ask_name_server(node)
                .map_err(|errno| if errno == libc::ENOENT { NO_NAME } else { NO_ANSWER })?,
        },
    };
    let ip =
        found.into_iter().find(|ip| wanted.is_none_or(|wanted| wanted == family(ip.is_ipv6())));
    let port = text(service).map_or(Ok(0), |port| port.parse()).or(Err(NO_SERVICE))?;
    Ok(SocketAddr::new(ip.ok_or(NO_NAME)?, port))
}

unsafe fn answer(
    hints: &rdma_addrinfo,
    source: Option<SocketAddr>,
    peer: Option<SocketAddr>,
) -> Result<*mut rdma_addrinfo> {
    let or_hinted = |found: Option<SocketAddr>, hint: *mut sockaddr, len: socklen_t| match found {
        None if len > 0 => from_c(hint).map(Some),
        found => Ok(found),
    };
    let source = or_hinted(source, hints.ai_src_addr, hints.ai_src_len)?;
    let peer = or_hinted(peer, hints.ai_dst_addr, hints.ai_dst_len)?;
    let space = match (hints.ai_port_space as c_uint, hints.ai_qp_type as c_uint) {
        (0, ibv_qp_type::IBV_QPT_UD) => RDMA_PS_UDP,
        (0, _) => RDMA_PS_TCP,
        (space, _) => space,
    };
    let visible = rdma_addrinfo {
        ai_flags: hints.ai_flags,
        ai_family: family(peer.or(source).is_some_and(|address| address.is_ipv6())),
        ai_qp_type: if hints.ai_qp_type == 0 {
            transport(space) as c_int
        } else {
            hints.ai_qp_type
        },
        ai_port_space: space as c_int,
        ..Default::default()
    };
    let stored =
        [source, peer].map(|address| to_c(address.unwrap_or((Ipv4Addr::UNSPECIFIED, 0).into())));
    let info: *mut rdma_addrinfo = object::create(visible, stored, None);
    let stored = state(info)?.as_ptr().cast_mut();

    if let Some(source) = source {
        (*info).ai_src_addr = stored.cast();
        (*info).ai_src_len = socket_address::len(source) as socklen_t;
    }
    if let Some(peer) = peer {
        (*info).ai_dst_addr = stored.add(1).cast();
        (*info).ai_dst_len = socket_address::len(peer) as socklen_t;
    }
    Ok(info)
}

/// Turns a name or an address, and a port number, into what the other calls take.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn rdma_getaddrinfo(
    node: *const c_char,
    service: *const c_char,
    hints: *const rdma_addrinfo,
    res: *mut *mut rdma_addrinfo,
) -> c_int {
    let is_named = !node.is_null() || !service.is_null();
    let wanted = hints.as_ref().copied().unwrap_or_default();
    let is_passive = wanted.ai_flags & RAI_PASSIVE as c_int != 0;
    let named = match is_named.then(|| look_up(node, service, &wanted)).transpose() {
        Ok(named) => named,
        Err((linux, own)) => return if speaks_linux() { linux } else { own },
    };
    or_minus_one(|| {
        require((is_named || !hints.is_null()) && !res.is_null(), INVALID)?;
        let (source, peer) = if is_passive { (named, None) } else { (None, named) };
        give(res, answer(&wanted, source, peer)?)
    })
}

/// Frees an answer of [`rdma_getaddrinfo`].
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn rdma_freeaddrinfo(res: *mut rdma_addrinfo) {
    object::destroy(res).ok();
}

/// Runs `rest` to finish setting up a new identifier, and stores the identifier in `out`. If `rest`
/// fails, it has set `errno`, and the identifier is destroyed.
unsafe fn finish(
    id: *mut rdma_cm_id,
    out: *mut *mut rdma_cm_id,
    rest: impl FnOnce() -> bool,
) -> c_int {
    if rest() {
        return or_minus_one(|| give(out, id));
    }
    rdma_destroy_ep(id);
    -1
}

/// Creates a synchronous identifier. A passive one is bound. An active one has its route resolved,
/// and gets a queue pair if `qp_init_attr` is given.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn rdma_create_ep(
    id: *mut *mut rdma_cm_id,
    res: *mut rdma_addrinfo,
    pd: *mut ibv_pd,
    qp_init_attr: *mut ibv_qp_init_attr,
) -> c_int {
    let Some(&info) = res.as_ref() else { return rdma_seterrno(libc::EINVAL) };
    let mut new = null_mut();
    if rdma_create_id(null_mut(), &mut new, null_mut(), info.ai_port_space as c_uint) != 0 {
        return -1;
    }
    if let Some(attr) = qp_init_attr.as_mut() {
        attr.qp_type = info.ai_qp_type as c_uint;
    }
    finish(new, id, || {
        if info.ai_flags & RAI_PASSIVE as c_int != 0 {
            (*new).pd = pd;
            own(new).template = qp_init_attr.as_ref().copied();
            return rdma_bind_addr(new, info.ai_src_addr) == 0;
        }
        rdma_resolve_addr(new, info.ai_src_addr, info.ai_dst_addr, 0) == 0
            && rdma_resolve_route(new, 0) == 0
            && (qp_init_attr.is_null() || rdma_create_qp(new, pd, qp_init_attr) == 0)
    })
}

/// Waits for a synchronous listener's next request, whose event is left in the new identifier.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn rdma_get_request(
    listen: *mut rdma_cm_id,
    id: *mut *mut rdma_cm_id,
) -> c_int {
    let mut template = None;
    let event = or_null(|| {
        with_id(listen, |_| {
            template = own(listen).template;
            require(own(listen).is_synchronous && own(listen).stage == Stage::Listening, INVALID)
        })?;
        forget_event(listen);
        loop {
            let event = next_event((*listen).channel)?;
            if (*event).event == rdma_cm_event_type::RDMA_CM_EVENT_CONNECT_REQUEST {
                return Ok(event);
            }
            rdma_ack_cm_event(event);
        }
    });
    let Some(&rdma_cm_event { id: new, .. }) = event.as_ref() else { return -1 };
    finish(new, id, || {
        let has_moved = rdma_migrate_id(new, null_mut()) == 0;
        (*new).event = event;
        let create =
            |attr: &mut _| with_extended(attr, (*listen).pd, |init| create_own_qp(new, init));
        has_moved && or_errno(|| template.as_mut().map_or(Ok(()), create)) == 0
    })
}

/// Destroys an identifier with its queues.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn rdma_destroy_ep(id: *mut rdma_cm_id) {
    rdma_destroy_qp(id);
    rdma_destroy_srq(id);
    rdma_destroy_id(id);
}
