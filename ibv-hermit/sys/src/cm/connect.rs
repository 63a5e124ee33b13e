//! Listening, connecting and disconnecting.

use core::net::IpAddr;

use ibv_hermit::{QueuePair, Retries};
use ibv_hermit_cm::{Id, Parameters, PortSpace, UnmanagedQp};

use super::Cm;
use super::channel::has_events;
use super::events::{mirrored, record_connection};
use super::identifier::{Stage, complete, own, port_space, with_id};
use super::socket_address::from_c;

use crate::errno::*;
use crate::object::state;
use crate::*;

const LONGEST_BACKLOG: u32 = 1024;
const MOST_RETRIES: u8 = 7;

enum Qp<'a> {
    Managed(&'a QueuePair<Device>),
    Unmanaged(UnmanagedQp),
}

impl Cm {
    /// Collects the arguments for the manager's `connect` or `accept`. The manager moves only the
    /// identifier's own QP; of any other the program gives the number.
    unsafe fn terms<'a>(
        &self,
        id: *mut rdma_cm_id,
        asked: &rdma_conn_param,
    ) -> Result<(Id, Qp<'a>, Parameters<'a>)> {
        let context = self.context()?;
        let most = context.attributes().max_outstanding_reads;
        let depth = |asked| if asked == RDMA_MAX_INIT_DEPTH { most } else { asked };
        require(asked.private_data_len == 0 || !asked.private_data.is_null(), INVALID)?;
        let parameters = Parameters {
            private_data: array(asked.private_data.cast(), asked.private_data_len.into()),
            responder_resources: depth(asked.responder_resources),
            initiator_depth: depth(asked.initiator_depth),
            retries: Retries {
                timeout: own(id).ack_timeout,
                count: asked.retry_count.min(MOST_RETRIES),
                rnr_count: asked.rnr_retry_count.min(MOST_RETRIES),
            },
            mtu: None,
            type_of_service: own(id).type_of_service,
        };
        let managed = own(id).managed.ok_or(INVALID)?;
        let Ok(pair) = state((*id).qp) else {
            return Ok((
                managed,
                Qp::Unmanaged(UnmanagedQp { number: asked.qp_num, has_srq: asked.srq != 0 }),
                parameters,
            ));
        };
        if port_space(id) == PortSpace::Tcp {
            let mut attr = pair.attr.lock();
            attr.max_rd_atomic = parameters.initiator_depth;
            attr.max_dest_rd_atomic = parameters.responder_resources;
            attr.timeout = parameters.retries.timeout;
            attr.retry_cnt = parameters.retries.count;
        }
        Ok((managed, Qp::Managed(&pair.queues), parameters))
    }
}

/// Listens for connection requests, on a free port if the identifier is not bound.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn rdma_listen(id: *mut rdma_cm_id, backlog: c_int) -> c_int {
    or_minus_one(|| {
        with_id(id, |cm| {
            if own(id).stage == Stage::New {
                cm.bind(id, None)?;
            }
            let port = own(id).port.filter(|_| own(id).stage == Stage::Bound).ok_or(INVALID)?;
            let backlog =
                if backlog > 0 { LONGEST_BACKLOG.min(backlog as u32) } else { LONGEST_BACKLOG };
            let managed = cm.manager.listen(port_space(id), port, backlog)?;
            cm.manage(id, managed);
            let address = from_c(&raw const (*id).route.addr.src_addr_union.src_addr)?.ip();
            match address {
                IpAddr::V6(ip) if ip.is_unspecified() && !own(id).is_one_family => {}
                // A program reaches itself at the card's address.
                _ if address.is_loopback() => {}
                _ => cm.manager.restrict(managed, address)?,
            }
            own(id).stage = Stage::Listening;
            Ok(())
        })
    })
}

/// Asks for a connection on a resolved route, or on UDP for the server's queue pair.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn rdma_connect(
    id: *mut rdma_cm_id,
    conn_param: *mut rdma_conn_param,
) -> c_int {
    let generous = rdma_conn_param {
        responder_resources: RDMA_MAX_RESP_RES,
        initiator_depth: RDMA_MAX_INIT_DEPTH,
        retry_count: MOST_RETRIES,
        rnr_retry_count: MOST_RETRIES,
        ..Default::default()
    };
    or_minus_one(|| {
        with_id(id, |cm| {
            require(own(id).stage == Stage::RouteResolved, INVALID)?;
            require(!(conn_param.is_null() && (*id).qp.is_null()), INVALID)?;
            let (managed, qp, parameters) =
                cm.terms(id, conn_param.as_ref().unwrap_or(&generous))?;
            match qp {
                Qp::Managed(qp) => cm.manager.connect(managed, qp, &parameters),
                Qp::Unmanaged(qp) => cm.manager.connect_unmanaged(managed, qp, &parameters),
            }?;
            own(id).stage = Stage::Connecting;
            Ok(())
        })?;
        complete(id)
    })
}

/// Accepts a request. If `conn_param` is null, the parameters match the client's.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn rdma_accept(
    id: *mut rdma_cm_id,
    conn_param: *mut rdma_conn_param,
) -> c_int {
    or_minus_one(|| {
        with_id(id, |cm| {
            require(!(conn_param.is_null() && (*id).qp.is_null()), INVALID)?;
            let Stage::Asked(remote) = &own(id).stage else { return Err(INVALID) };
            let remote = remote.clone();
            let most = cm.context()?.attributes().max_outstanding_reads;
            let mut matching =
                rdma_conn_param { rnr_retry_count: MOST_RETRIES, ..mirrored(&remote) };
            matching.responder_resources = matching.responder_resources.min(most);
            matching.initiator_depth = matching.initiator_depth.min(most);
            let (managed, qp, parameters) =
                cm.terms(id, conn_param.as_ref().unwrap_or(&matching))?;
            let accepted = match qp {
                Qp::Managed(qp) => cm.manager.accept(managed, qp, &parameters),
                Qp::Unmanaged(qp) => cm.manager.accept_unmanaged(managed, qp, &parameters),
            };
            accepted.inspect_err(|_error| {
                // An `errno` cannot say that the two links' MTUs differ, so print that.
                #[cfg(target_os = "hermit")]
                if remote.mtu > cm.manager.mtu() {
                    c::complain(&alloc::format!("rdma_accept: {_error}; raise --eth-mtu\n"));
                }
            })?;
            record_connection(id, &remote);
            own(id).stage = Stage::Accepting;
            Ok(())
        })?;
        // The client does not confirm a lookup reply, so in the UDP port space no event follows.
        if port_space(id) == PortSpace::Udp { Ok(()) } else { complete(id) }
    })
}

/// Rejects a connection request.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn rdma_reject(
    id: *mut rdma_cm_id,
    private_data: *const c_void,
    private_data_len: u8,
) -> c_int {
    or_minus_one(|| {
        require(private_data_len == 0 || !private_data.is_null(), INVALID)?;
        with_id(id, |cm| {
            let private_data = array(private_data.cast(), private_data_len.into());
            cm.manager.reject(own(id).managed.ok_or(INVALID)?, private_data)?;
            own(id).stage = Stage::Over;
            Ok(())
        })
    })
}

/// Flushes the queue pair and ends the connection. Both sides call it.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn rdma_disconnect(id: *mut rdma_cm_id) -> c_int {
    or_minus_one(|| {
        let has_event = with_id(id, |cm| {
            let has_begun =
                matches!(own(id).stage, Stage::Accepting | Stage::Connected | Stage::Over);
            require(has_begun && port_space(id) == PortSpace::Tcp, INVALID)?;
            let is_to_come = cm.manager.disconnect(own(id).managed.ok_or(INVALID)?)?;
            cm.sort_events()?;
            if let Ok(pair) = state((*id).qp) {
                (*(*id).qp).state = pair.state();
            }
            Ok(is_to_come || has_events((*id).channel))
        })?;
        if has_event { complete(id) } else { Ok(()) }
    })
}
