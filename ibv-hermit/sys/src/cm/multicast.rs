//! Joining multicast groups. On RoCEv2 a group's GID is its IP address, so nobody has to be asked.

use alloc::vec::Vec;

use ibv_hermit::{Gid, Path};
use ibv_hermit_cm::PortSpace;
use libc::sockaddr;
use rdma_cm_join_mc_attr_mask as Mask;
use rdma_cm_mc_join_flags as Flags;

use super::PORT;
use super::address::gid;
use super::channel::announce;
use super::events::event;
use super::identifier::{complete, own, port_space, with_id};
use super::socket_address::from_c;
use crate::errno::*;
use crate::*;

/// The QP number to which a group's datagrams are sent.
const GROUP_QP: u32 = 0xff_ffff;

unsafe fn join(
    id: *mut rdma_cm_id,
    address: *mut sockaddr,
    receives: bool,
    context: *mut c_void,
) -> Result {
    with_id(id, |cm| {
        let group = from_c(address)?.ip();
        require(
            !(*id).verbs.is_null() && port_space(id) == PortSpace::Udp && group.is_multicast(),
            INVALID,
        )?;
        require(own(id).groups.iter().all(|joined| joined.0 != group), Errno(libc::EADDRINUSE))?;
        let source = Gid((*id).route.addr.addr.ibaddr.sgid.raw);
        require(source.to_ip().is_ipv4() == group.is_ipv4(), INVALID)?;
        let direct = Path::new(group.into(), find_gid(cm.context()?, PORT, |gid| gid == source)?);
        let attaches = receives && !(*id).qp.is_null();
        if attaches {
            let status = ibv_attach_mcast((*id).qp, &gid(group), 0);
            require(status == 0, Errno(status))?;
        }
        own(id).groups.push((group, attaches));
        let mut joined = event(id, rdma_cm_event_type::RDMA_CM_EVENT_MULTICAST_JOIN, 0);
        joined.param.ud = rdma_ud_param {
            private_data: context,
            private_data_len: 0,
            ah_attr: ah_attr(&Path { traffic_class: own(id).type_of_service, ..direct }),
            qp_num: GROUP_QP,
            qkey: RDMA_UDP_QKEY,
        };
        announce(joined, Vec::new())
    })?;
    // A member waits for datagrams as a server does for clients.
    #[cfg(target_os = "hermit")]
    system::runtime::announce_listener();
    complete(id)
}

/// Joins a group, and attaches the identifier's queue pair to it. The event has `context` as its private data.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn rdma_join_multicast(
    id: *mut rdma_cm_id,
    addr: *mut sockaddr,
    context: *mut c_void,
) -> c_int {
    or_minus_one(|| join(id, addr, true, context))
}

/// As [`rdma_join_multicast`], or as a member that only sends.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn rdma_join_multicast_ex(
    id: *mut rdma_cm_id,
    mc_join_attr: *mut rdma_cm_join_mc_attr_ex,
    context: *mut c_void,
) -> c_int {
    or_minus_one(|| {
        let &rdma_cm_join_mc_attr_ex { comp_mask, join_flags, addr } = given(mc_join_attr)?;
        require(
            comp_mask
                == (Mask::RDMA_CM_JOIN_MC_ATTR_ADDRESS | Mask::RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS).0,
            INVALID,
        )?;
        require(join_flags < Flags::RDMA_MC_JOIN_FLAG_RESERVED.0, INVALID)?;
        join(id, addr, join_flags == Flags::RDMA_MC_JOIN_FLAG_FULLMEMBER.0, context)
    })
}

/// Leaves a group, and detaches the queue pair.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn rdma_leave_multicast(id: *mut rdma_cm_id, addr: *mut sockaddr) -> c_int {
    or_minus_one(|| {
        with_id(id, |_| {
            let group = from_c(addr)?.ip();
            let index = own(id).groups.iter().position(|joined| joined.0 == group);
            let (_, is_attached) =
                own(id).groups.swap_remove(index.ok_or(Errno(libc::EADDRNOTAVAIL))?);
            if is_attached && !(*id).qp.is_null() {
                ibv_detach_mcast((*id).qp, &gid(group), 0);
            }
            Ok(())
        })
    })
}
