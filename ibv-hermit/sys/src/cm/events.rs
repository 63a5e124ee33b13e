//! Turns the manager's events into those of rdma_cm.

use alloc::vec::Vec;

use core::time::Duration;

use ibv_hermit::Peer;
use ibv_hermit_cm::{Event, EventKind, Id, Rejection, Remote};
use rdma_cm_event_type::*;

use super::Cm;
use super::channel::announce;
use super::identifier::{Stage, create_id, own, port_space};
use crate::errno::*;
use crate::object::state;
use crate::*;

pub(super) fn event(
    id: *mut rdma_cm_id,
    event: rdma_cm_event_type::Type,
    status: c_int,
) -> rdma_cm_event {
    rdma_cm_event { id, event, status, ..Default::default() }
}

/// The peer's parameters from this side's point of view: `responder_resources` and
/// `initiator_depth` are swapped.
pub(super) fn mirrored(remote: &Remote) -> rdma_conn_param {
    rdma_conn_param {
        responder_resources: remote.initiator_depth,
        initiator_depth: remote.responder_resources,
        flow_control: remote.flow_control.into(),
        retry_count: remote.retry_count,
        rnr_retry_count: remote.rnr_retry_count,
        srq: remote.has_srq.into(),
        qp_num: remote.qp_number,
        ..Default::default()
    }
}

unsafe fn is_datagram(id: *mut rdma_cm_id) -> bool {
    (*id).ps == rdma_port_space::RDMA_PS_UDP
}

unsafe fn parameters(id: *mut rdma_cm_id, remote: &Remote) -> param_t {
    let mut param = param_t::default();
    if is_datagram(id) {
        param.ud.ah_attr = ah_attr(&remote.path);
        param.ud.qp_num = remote.qp_number;
        param.ud.qkey = remote.qkey;
    } else {
        param.conn = mirrored(remote);
    }
    param
}

/// Records the attributes that the manager has set on a connected QP, for `ibv_query_qp`.
pub(super) unsafe fn record_connection(id: *mut rdma_cm_id, remote: &Remote) {
    let Ok(pair) = state((*id).qp) else { return };
    (*(*id).qp).state = pair.state();
    if !is_datagram(id) {
        let mut attr = pair.attr.lock();
        attr.ah_attr = ah_attr(&remote.path);
        attr.dest_qp_num = remote.qp_number;
        attr.path_mtu = remote.mtu.code().into();
        attr.max_rd_atomic = attr.max_rd_atomic.min(remote.responder_resources);
        attr.min_rnr_timer = Peer::DEFAULT_RNR_TIMER;
        attr.rnr_retry = remote.rnr_retry_count;
        if matches!(own(id).stage, Stage::Asked(_)) {
            attr.retry_cnt = remote.retry_count;
            attr.max_dest_rd_atomic = attr.max_dest_rd_atomic.min(remote.initiator_depth);
        }
    }
}

unsafe fn rejected(id: *mut rdma_cm_id, why: Rejection) -> rdma_cm_event {
    let kind = if is_datagram(id) { RDMA_CM_EVENT_UNREACHABLE } else { RDMA_CM_EVENT_REJECTED };
    event(id, kind, why.code(port_space(id)).into())
}

impl Cm {
    pub(super) unsafe fn sort_events(&mut self) -> Result {
        while let Some(Event { id, kind }) = self.manager.poll()? {
            match (kind, self.identifiers.get(&id).copied()) {
                (EventKind::ConnectRequest(listener, remote), _) => {
                    self.take_request(id, listener, remote)?
                }
                (kind, Some(identifier)) => {
                    if kind == EventKind::Disconnected {
                        // As on Linux, timewait lasts one ACK timeout, while packets may still be
                        // in flight.
                        let timewait = Duration::from_nanos(4096 << own(identifier).ack_timeout);
                        self.timewait.insert((self.context()?.after(timewait), id));
                    }
                    take_outcome(identifier, kind)?;
                }
                (_, None) => {}
            }
        }
        self.end_timewaits()
    }

    unsafe fn end_timewaits(&mut self) -> Result {
        while let Some(&(end, managed)) = self.timewait.first()
            && end <= self.context()?.now()
        {
            self.timewait.pop_first();
            if let Some(&id) = self.identifiers.get(&managed) {
                announce(event(id, RDMA_CM_EVENT_TIMEWAIT_EXIT, 0), Vec::new())?;
            }
        }
        Ok(())
    }

    unsafe fn take_request(&mut self, managed: Id, listener: Id, remote: Remote) -> Result {
        let Some(&listen_id) = self.identifiers.get(&listener) else {
            return Ok(self.manager.destroy(managed)?);
        };
        let id = create_id((*listen_id).channel, (*listen_id).context, (*listen_id).ps);
        let local = self.manager.source_of(managed)?;
        self.attach(id, local);
        self.set_peer(id, remote.address);
        self.set_route(id, remote.mtu);
        self.manage(id, managed);
        let request = rdma_cm_event {
            listen_id,
            param: parameters(id, &remote),
            ..event(id, RDMA_CM_EVENT_CONNECT_REQUEST, 0)
        };
        let private_data = remote.private_data.clone();
        (own(id).stage, own(id).ack_timeout) = (Stage::Asked(remote), own(listen_id).ack_timeout);
        announce(request, private_data)
    }
}

unsafe fn take_outcome(id: *mut rdma_cm_id, kind: EventKind) -> Result {
    let (stage, event, private_data) = match kind {
        EventKind::Established(_) if own(id).stage == Stage::Accepting => {
            (Stage::Connected, event(id, RDMA_CM_EVENT_ESTABLISHED, 0), Vec::new())
        }
        EventKind::Established(remote) => {
            record_connection(id, &remote);
            let param = parameters(id, &remote);
            let established = rdma_cm_event { param, ..event(id, RDMA_CM_EVENT_ESTABLISHED, 0) };
            (Stage::Connected, established, remote.private_data)
        }
        EventKind::Replied(remote) => {
            let response = rdma_cm_event {
                param: parameters(id, &remote),
                ..event(id, RDMA_CM_EVENT_CONNECT_RESPONSE, 0)
            };
            (Stage::Replied, response, remote.private_data)
        }
        EventKind::Rejected(why, private_data) => (Stage::Over, rejected(id, why), private_data),
        EventKind::Disconnected => {
            (Stage::Over, event(id, RDMA_CM_EVENT_DISCONNECTED, 0), Vec::new())
        }
        _ => (Stage::Over, event(id, RDMA_CM_EVENT_UNREACHABLE, -libc::ETIMEDOUT), Vec::new()),
    };
    own(id).stage = stage;
    announce(event, private_data)
}
