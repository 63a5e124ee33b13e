//! The queues of an identifier. The identifier owns the CQs that the program did not supply.

use core::mem::take;
use core::ptr::null_mut;

use ibv_qp_state::*;

use crate::errno::*;
use crate::object::state;
use crate::*;

/// If `cq` is null, creates a CQ and a completion channel that the identifier owns.
unsafe fn supply_cq(
    id: *mut rdma_cm_id,
    cq: &mut *mut ibv_cq,
    entries: u32,
    own_cq: *mut *mut ibv_cq,
    own_channel: *mut *mut ibv_comp_channel,
) -> Result {
    if cq.is_null() {
        *own_channel = ibv_create_comp_channel((*id).verbs);
        *own_cq =
            create_cq((*id).verbs, entries.max(1).try_into()?, id.cast(), *own_channel, 0, false)?;
        *cq = *own_cq;
    }
    Ok(())
}

unsafe fn destroy_cqs(id: *mut rdma_cm_id) {
    let id = &mut *id;
    for cq in [take(&mut id.send_cq), take(&mut id.recv_cq)] {
        if !cq.is_null() {
            ibv_destroy_cq(cq);
        }
    }
    for channel in [take(&mut id.send_cq_channel), take(&mut id.recv_cq_channel)] {
        object::destroy(channel).ok();
    }
}

/// Moves a new QP out of RESET. An RC QP waits in INIT for its peer; a UD QP goes on to RTS.
unsafe fn prepare(id: *mut rdma_cm_id, qp: *mut ibv_qp) -> Result {
    let is_reliable = (*qp).qp_type == ibv_qp_type::IBV_QPT_RC;
    for state in IBV_QPS_INIT..=if is_reliable { IBV_QPS_INIT } else { IBV_QPS_RTS } {
        let (attr, mask) = super::own_qp::without_peer(id, state)?;
        modify_qp(qp, &attr, mask.0)?;
    }
    Ok(())
}

/// The program's protection domain, or else the identifier's.
unsafe fn domain(id: *mut rdma_cm_id, pd: *mut ibv_pd, is_given: bool) -> Result<*mut ibv_pd> {
    let pd = if is_given && !pd.is_null() { pd } else { given(id)?.pd };
    require(given(pd)?.context == given(id)?.verbs, INVALID).map(|()| pd)
}

pub(super) unsafe fn create_own_qp(id: *mut rdma_cm_id, asked: &mut ibv_qp_init_attr_ex) -> Result {
    let mut init = *asked;
    let has_pd = ibv_qp_init_attr_mask::IBV_QP_INIT_ATTR_PD.0;
    init.pd = domain(id, init.pd, init.comp_mask & has_pd != 0)?;
    init.comp_mask |= has_pd;
    require((*id).qp.is_null() && init.qp_type == (*id).qp_type, INVALID)?;
    if init.srq.is_null() {
        init.srq = (*id).srq;
    }
    let receives = state(init.srq).map_or(init.cap.max_recv_wr, |shared| shared.attr.max_wr);
    let mut create = || {
        supply_cq(
            id,
            &mut init.send_cq,
            init.cap.max_send_wr,
            &raw mut (*id).send_cq,
            &raw mut (*id).send_cq_channel,
        )?;
        supply_cq(
            id,
            &mut init.recv_cq,
            receives,
            &raw mut (*id).recv_cq,
            &raw mut (*id).recv_cq_channel,
        )?;
        (*id).qp = create_qp((*id).verbs, &mut init)?;
        prepare(id, (*id).qp)
    };
    create().inspect_err(|_| rdma_destroy_qp(id))?;
    (*id).pd = init.pd;
    asked.cap = init.cap;
    Ok(())
}

/// Gives an identifier a QP that is ready for receives. A null PD selects the identifier's, and
/// null CQs are created.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn rdma_create_qp(
    id: *mut rdma_cm_id,
    pd: *mut ibv_pd,
    qp_init_attr: *mut ibv_qp_init_attr,
) -> c_int {
    or_minus_one(|| with_extended(qp_init_attr, pd, |init| create_own_qp(id, init)))
}

/// As [`rdma_create_qp`], with extended attributes.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn rdma_create_qp_ex(
    id: *mut rdma_cm_id,
    qp_init_attr: *mut ibv_qp_init_attr_ex,
) -> c_int {
    or_minus_one(|| create_own_qp(id, qp_init_attr.as_mut().ok_or(INVALID)?))
}

/// Destroys an identifier's queue pair and the completion queues that were made for it.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn rdma_destroy_qp(id: *mut rdma_cm_id) {
    // Take the QP under the lock, since another thread may be handling this identifier's events.
    let qp = super::identifier::with_id(id, |_| Ok(take(&mut (*id).qp)));
    if let Ok(qp) = qp {
        if !qp.is_null() {
            ibv_destroy_qp(qp);
        }
        destroy_cqs(id);
    }
}

/// Gives an identifier a shared receive queue, which its queue pair will use.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn rdma_create_srq(
    id: *mut rdma_cm_id,
    pd: *mut ibv_pd,
    attr: *mut ibv_srq_init_attr,
) -> c_int {
    let mut extended = attr.as_ref().map(|attr| extend_srq_attr(attr, pd));
    rdma_create_srq_ex(id, extended.as_mut().map_or(null_mut(), |attr| attr))
}

/// As [`rdma_create_srq`], with extended attributes.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn rdma_create_srq_ex(
    id: *mut rdma_cm_id,
    attr: *mut ibv_srq_init_attr_ex,
) -> c_int {
    or_minus_one(|| {
        let mut init = *given(attr)?;
        let has_pd = ibv_srq_init_attr_mask::IBV_SRQ_INIT_ATTR_PD.0;
        init.pd = domain(id, init.pd, init.comp_mask & has_pd != 0)?;
        init.comp_mask |= has_pd;
        require((*id).srq.is_null(), INVALID)?;
        (*id).srq = create_srq(&init)?;
        (*id).pd = init.pd;
        Ok(())
    })
}

/// Destroys an identifier's shared receive queue.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn rdma_destroy_srq(id: *mut rdma_cm_id) {
    if id.as_ref().is_some_and(|id| destroy_srq(id.srq).is_ok()) {
        (*id).srq = null_mut();
    }
}
