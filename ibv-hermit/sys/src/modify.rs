//! `ibv_modify_qp`: which attributes each transition takes, and what the device is told.

use ibv_hermit::{Access, Mtu, Peer, Retries, Transition};
use ibv_qp_state::*;
use ibv_qp_type::*;

use crate::errno::*;
use crate::object::state;
use crate::*;

macro_rules! mask {
    ($($bit:ident)|*) => { 0 $(| ibv_qp_attr_mask::$bit.0)* };
}

const SEQUENCE_NUMBER: u32 = 0xff_ffff;
pub(crate) const PEER: u32 = mask!(IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN);
pub(crate) const RESPONDER: u32 = mask!(IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
pub(crate) const REQUESTER: u32 =
    mask!(IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
/// Attributes that the specification allows, but that no device here supports.
const LACKING: u32 = mask!(IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE | IBV_QP_RATE_LIMIT);

/// The masks of a transition's required and optional attributes.
fn attributes(
    transport: ibv_qp_type::Type,
    from: ibv_qp_state::Type,
    to: ibv_qp_state::Type,
) -> Result<(u32, u32)> {
    let only = |transports: &[ibv_qp_type::Type], bits: u32| {
        if transports.contains(&transport) { bits } else { 0 }
    };
    let connected =
        |bits| only(&[IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_XRC_SEND, IBV_QPT_XRC_RECV], bits);
    let responding = |bits| only(&[IBV_QPT_RC, IBV_QPT_XRC_RECV], bits);
    let guard = connected(mask!(IBV_QP_ACCESS_FLAGS)) | only(&[IBV_QPT_UD], mask!(IBV_QP_QKEY));
    let partition = if transport == IBV_QPT_RAW_PACKET { 0 } else { mask!(IBV_QP_PKEY_INDEX) };
    let initial = mask!(IBV_QP_PORT) | partition | guard;
    let sending = guard
        | mask!(IBV_QP_CUR_STATE | IBV_QP_RATE_LIMIT)
        | connected(LACKING)
        | responding(mask!(IBV_QP_MIN_RNR_TIMER));
    Ok(match (from, to) {
        (_, IBV_QPS_RESET) | (IBV_QPS_INIT.., IBV_QPS_ERR) => (0, 0),
        (IBV_QPS_RESET, IBV_QPS_INIT) => (initial, 0),
        (IBV_QPS_INIT, IBV_QPS_INIT) => (0, initial),
        (IBV_QPS_INIT, IBV_QPS_RTR) => (
            connected(PEER) | responding(RESPONDER),
            partition | guard | connected(mask!(IBV_QP_ALT_PATH)),
        ),
        (IBV_QPS_RTR, IBV_QPS_RTS) => {
            let first = if transport == IBV_QPT_RAW_PACKET { 0 } else { mask!(IBV_QP_SQ_PSN) };
            let retries = only(&[IBV_QPT_RC, IBV_QPT_XRC_SEND], REQUESTER)
                | only(&[IBV_QPT_XRC_RECV], mask!(IBV_QP_TIMEOUT));
            (first | retries, sending)
        }
        (IBV_QPS_RTS, IBV_QPS_RTS) => (0, sending),
        (IBV_QPS_RTS, IBV_QPS_SQD) => return Err(UNSUPPORTED),
        _ => return Err(INVALID),
    })
}

/// `old`, with the fields of `new` that the mask names.
fn merge(mut old: ibv_qp_attr, new: &ibv_qp_attr, mask: u32) -> ibv_qp_attr {
    macro_rules! take {
        ($($bit:ident: $field:ident),*) => {$(
            if mask & mask!($bit) != 0 {
                old.$field = new.$field;
            }
        )*};
    }
    take! {
        IBV_QP_ACCESS_FLAGS: qp_access_flags, IBV_QP_PKEY_INDEX: pkey_index, IBV_QP_PORT: port_num,
        IBV_QP_QKEY: qkey, IBV_QP_AV: ah_attr, IBV_QP_PATH_MTU: path_mtu, IBV_QP_TIMEOUT: timeout,
        IBV_QP_RETRY_CNT: retry_cnt, IBV_QP_RNR_RETRY: rnr_retry, IBV_QP_RQ_PSN: rq_psn,
        IBV_QP_MAX_QP_RD_ATOMIC: max_rd_atomic, IBV_QP_MIN_RNR_TIMER: min_rnr_timer,
        IBV_QP_SQ_PSN: sq_psn, IBV_QP_MAX_DEST_RD_ATOMIC: max_dest_rd_atomic,
        IBV_QP_DEST_QPN: dest_qp_num
    }
    // Truncate the PSNs to 24 bits, as Linux does: programs pass random 32-bit values.
    ibv_qp_attr {
        rq_psn: old.rq_psn & SEQUENCE_NUMBER,
        sq_psn: old.sq_psn & SEQUENCE_NUMBER,
        ..old
    }
}

fn init(attr: &ibv_qp_attr) -> Transition {
    let access = Access::from_bits_truncate(attr.qp_access_flags);
    Transition::Init { port: attr.port_num, access, qkey: attr.qkey }
}

unsafe fn peer(context: &Context, attr: &ibv_qp_attr) -> Result<Peer> {
    Ok(Peer {
        path: path(context, &attr.ah_attr)?,
        mtu: Mtu::from_code(attr.path_mtu.try_into()?).ok_or(INVALID)?,
        qp_number: attr.dest_qp_num,
        psn: attr.rq_psn,
        max_incoming_reads: attr.max_dest_rd_atomic,
        min_rnr_timer: attr.min_rnr_timer,
    })
}

pub(crate) unsafe fn modify_qp(qp: *mut ibv_qp, asked: &ibv_qp_attr, mask: u32) -> Result {
    let pair = state(qp)?;
    let mut old = pair.attr.lock();
    let from = pair.state();
    let to = if mask & mask!(IBV_QP_STATE) == 0 { from } else { asked.qp_state };
    let (needed, optional) = attributes((*qp).qp_type, from, to)?;
    require(mask & needed == needed, INVALID)?;
    require(mask & !(needed | optional | mask!(IBV_QP_STATE)) == 0, INVALID)?;
    require(mask & mask!(IBV_QP_CUR_STATE) == 0 || asked.cur_qp_state == from, INVALID)?;
    require(mask & LACKING == 0, UNSUPPORTED)?;
    let mut new = merge(*old, asked, mask);
    require(new.pkey_index == 0, INVALID)?;

    let guard = |attr: &ibv_qp_attr| (attr.qp_access_flags, attr.qkey);
    let modify = |transition| pair.queues.modify(transition);
    match to {
        IBV_QPS_RESET => {
            modify(Transition::Reset)?;
            new = ibv_qp_attr { cap: old.cap, ..Default::default() };
        }
        IBV_QPS_INIT => modify(init(&new))?,
        IBV_QPS_RTR => {
            let context = context_of((*qp).context)?;
            let peer = (mask & PEER != 0).then(|| peer(context, &new)).transpose()?;
            if guard(&new) != guard(&old) {
                modify(init(&new))?;
            }
            // On failure, restore the old INIT attributes, so that a refused call changes nothing.
            modify(Transition::ReadyToReceive(peer)).inspect_err(|_| _ = modify(init(&old)))?;
        }
        IBV_QPS_RTS => {
            // The device cannot change the access flags, Q_Key or RNR timer once the QP is in RTR.
            require(
                guard(&new) == guard(&old) && new.min_rnr_timer == old.min_rnr_timer,
                UNSUPPORTED,
            )?;
            if from == IBV_QPS_RTR {
                let retries = Retries {
                    timeout: new.timeout,
                    count: new.retry_cnt,
                    rnr_count: new.rnr_retry,
                };
                let psn = new.sq_psn;
                let max_outstanding_reads = new.max_rd_atomic;
                modify(Transition::ReadyToSend { psn, retries, max_outstanding_reads })?;
            }
        }
        _ => modify(Transition::Error)?,
    }
    *old = new;
    (*qp).state = to;
    Ok(())
}

/// Moves a queue pair to another state. The mask must have every attribute that the transition
/// requires, and none that it does not allow. The move to RTR may wait for ARP.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_modify_qp(
    qp: *mut ibv_qp,
    attr: *mut ibv_qp_attr,
    attr_mask: c_int,
) -> c_int {
    or_errno(|| modify_qp(qp, given(attr)?, attr_mask as u32))
}
