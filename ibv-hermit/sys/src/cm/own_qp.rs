//! The calls for a queue pair that the program has made, and moves, itself.

use ibv_hermit::{Access, Transition};
use ibv_hermit_cm::PortSpace;
use ibv_qp_attr_mask as Mask;
use ibv_qp_state::*;

use super::identifier::{Stage, own, port_space, with_id};
use super::{Cm, PORT};
use crate::errno::*;
use crate::*;

/// The attributes with which a UD queue pair enters a state, or an RC one INIT.
pub(super) unsafe fn without_peer(
    id: *mut rdma_cm_id,
    qp_state: ibv_qp_state::Type,
) -> Result<(ibv_qp_attr, Mask)> {
    let qp_access_flags = Access::all().bits();
    let attr = ibv_qp_attr {
        qp_state,
        port_num: PORT,
        qkey: RDMA_UDP_QKEY,
        qp_access_flags,
        ..Default::default()
    };
    let initial = Mask::IBV_QP_PORT | Mask::IBV_QP_PKEY_INDEX;
    let mask = match (qp_state, port_space(id)) {
        (IBV_QPS_INIT, PortSpace::Tcp) => initial | Mask::IBV_QP_ACCESS_FLAGS,
        (IBV_QPS_INIT, PortSpace::Udp) => initial | Mask::IBV_QP_QKEY,
        (IBV_QPS_RTR, PortSpace::Udp) => Mask(0),
        (IBV_QPS_RTS, PortSpace::Udp) => Mask::IBV_QP_SQ_PSN,
        _ => return Err(INVALID),
    };
    Ok((attr, mask | Mask::IBV_QP_STATE))
}

impl Cm {
    /// Those with which an RC queue pair enters RTR or RTS.
    unsafe fn with_peer(
        &mut self,
        id: *mut rdma_cm_id,
        qp_state: ibv_qp_state::Type,
    ) -> Result<(ibv_qp_attr, Mask)> {
        let [receiving, sending] = self.manager.transitions(own(id).managed.ok_or(INVALID)?)?;
        let mut attr = ibv_qp_attr { qp_state, ..Default::default() };
        let mask = match (qp_state, receiving, sending) {
            (IBV_QPS_RTR, Transition::ReadyToReceive(Some(peer)), _) => {
                attr.ah_attr = ah_attr(&peer.path);
                attr.path_mtu = peer.mtu.code().into();
                attr.dest_qp_num = peer.qp_number;
                attr.rq_psn = peer.psn;
                attr.max_dest_rd_atomic = peer.max_incoming_reads;
                attr.min_rnr_timer = peer.min_rnr_timer;
                modify::PEER | modify::RESPONDER
            }
            (IBV_QPS_RTS, _, Transition::ReadyToSend { psn, retries, max_outstanding_reads }) => {
                attr.sq_psn = psn;
                attr.timeout = own(id).ack_timeout;
                attr.retry_cnt = retries.count;
                attr.rnr_retry = retries.rnr_count;
                attr.max_rd_atomic = max_outstanding_reads;
                modify::REQUESTER | Mask::IBV_QP_SQ_PSN.0
            }
            _ => return Err(INVALID),
        };
        Ok((attr, Mask(mask) | Mask::IBV_QP_STATE))
    }
}

/// Fills in what `ibv_modify_qp` needs to move a queue pair to `qp_attr->qp_state`.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn rdma_init_qp_attr(
    id: *mut rdma_cm_id,
    qp_attr: *mut ibv_qp_attr,
    qp_attr_mask: *mut c_int,
) -> c_int {
    or_minus_one(|| {
        let wanted = given(qp_attr)?.qp_state;
        let (attr, mask) = with_id(id, |cm| {
            given((*id).verbs)?;
            without_peer(id, wanted).or_else(|_| cm.with_peer(id, wanted))
        })?;
        give(qp_attr, attr).and(give(qp_attr_mask, mask.0 as c_int))
    })
}

/// Confirms a connection after `RDMA_CM_EVENT_CONNECT_RESPONSE`. No event follows on this side.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn rdma_establish(id: *mut rdma_cm_id) -> c_int {
    or_minus_one(|| {
        with_id(id, |cm| {
            cm.manager.establish(own(id).managed.ok_or(INVALID)?)?;
            own(id).stage = Stage::Connected;
            Ok(())
        })
    })
}
