//! Creating, querying and destroying queue pairs.

use alloc::vec::Vec;
use core::ptr::null_mut;

use ibv_hermit::{
    Features, Gid, Membership, QpConfig, QpState, QueuePair, QueueSize, Transition, Transport,
};
use ibv_qp_init_attr_mask as Mask;
use ibv_qp_type::*;

use crate::device::Queue;
use crate::errno::*;
use crate::lock::Lock;
use crate::object::{self, handle, state, using};
use crate::post_ex::Batch;
use crate::*;

/// The bits of [`ibv_qp_create_send_ops_flags`] for writes, sends, reads, atomics and windows.
const SEND_OPERATIONS: u64 = 0x3ff;

handle!(ibv_qp as ibv_qp_ex: Pair);

type Group = (Gid, u16);

pub(crate) struct Pair {
    pub queues: QueuePair<Device>,
    pub signals_all: bool,
    /// The attributes set so far, kept for `ibv_query_qp` because the device does not report them.
    pub attr: Lock<ibv_qp_attr>,
    /// The multicast groups that the QP is attached to, by GID and LID.
    pub groups: Lock<Vec<(Group, Membership<Device>)>>,
    /// Only for a queue pair that was created for the `ibv_wr_*` calls.
    pub batch: Option<Lock<Batch>>,
}

impl Pair {
    pub fn state(&self) -> ibv_qp_state::Type {
        match self.queues.state() {
            QpState::Reset => ibv_qp_state::IBV_QPS_RESET,
            QpState::Init => ibv_qp_state::IBV_QPS_INIT,
            QpState::ReadyToReceive => ibv_qp_state::IBV_QPS_RTR,
            QpState::ReadyToSend => ibv_qp_state::IBV_QPS_RTS,
            _ => ibv_qp_state::IBV_QPS_ERR,
        }
    }
}

/// An XRC receiver has no queues or memory of its own, but the device still requires a CQ and a PD.
unsafe fn create_xrc_receiver(
    context: &Context,
    domain: *mut ibv_xrcd,
) -> Result<QueuePair<Device>> {
    let cq = context.create_cq(1)?;
    let mut config = QpConfig::new(Transport::XrcReceive, &cq, 0);
    config.xrc_domain = Some(state(domain)?);
    Ok(context.create_pd()?.create_qp(&config)?)
}

unsafe fn create_queues(init: &ibv_qp_init_attr_ex) -> Result<QueuePair<Device>> {
    let transport = match init.qp_type {
        IBV_QPT_RC => Transport::Rc,
        IBV_QPT_UC => Transport::Uc,
        IBV_QPT_UD => Transport::Ud,
        IBV_QPT_RAW_PACKET => Transport::RawPacket,
        IBV_QPT_XRC_SEND => Transport::XrcSend,
        _ => return Err(UNSUPPORTED),
    };
    let mut config = QpConfig::new(transport, &state(init.send_cq)?.queue, 0);
    if transport != Transport::XrcSend {
        config.receive_cq = &state(init.recv_cq)?.queue;
    }
    config.send = QueueSize { depth: init.cap.max_send_wr, max_sge: init.cap.max_send_sge };
    config.receive = QueueSize { depth: init.cap.max_recv_wr, max_sge: init.cap.max_recv_sge };
    config.max_inline = init.cap.max_inline_data;
    // C cannot declare that it will bind windows.
    if matches!(transport, Transport::Rc | Transport::Uc) {
        config.features = state(init.pd)?.context().features() & Features::WINDOWS;
    }
    config.srq = state(init.srq).ok().map(|receives| &receives.queue);
    Ok(state(init.pd)?.create_qp(&config)?)
}

/// Creates a queue pair, and writes its actual sizes back to `asked.cap`.
pub(crate) unsafe fn create_qp(
    context: *mut ibv_context,
    asked: &mut ibv_qp_init_attr_ex,
) -> Result<*mut ibv_qp> {
    let device = context_of(context)?;
    let mut init = *asked;
    let has = |field: Mask| asked.comp_mask & field.0 != 0;
    let known = Mask::IBV_QP_INIT_ATTR_PD
        | Mask::IBV_QP_INIT_ATTR_XRCD
        | Mask::IBV_QP_INIT_ATTR_CREATE_FLAGS
        | Mask::IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    let is_extended = has(Mask::IBV_QP_INIT_ATTR_SEND_OPS_FLAGS);
    require(!has(Mask(!known.0)), UNSUPPORTED)?;
    require(!has(Mask::IBV_QP_INIT_ATTR_CREATE_FLAGS) || init.create_flags == 0, UNSUPPORTED)?;
    require(!is_extended || init.send_ops_flags & !SEND_OPERATIONS == 0, UNSUPPORTED)?;

    let queues = if init.qp_type == IBV_QPT_XRC_RECV {
        require(has(Mask::IBV_QP_INIT_ATTR_XRCD), INVALID)?;
        let qp_context = init.qp_context;
        let qp_type = init.qp_type;
        let xrcd = init.xrcd;
        init = ibv_qp_init_attr_ex { qp_context, qp_type, xrcd, ..Default::default() };
        create_xrc_receiver(device, xrcd)?
    } else {
        require(has(Mask::IBV_QP_INIT_ATTR_PD), INVALID)?;
        init.xrcd = null_mut();
        // Drivers round sizes up, and programs that leave these at 0 have come to rely on it.
        init.cap.max_send_sge = init.cap.max_send_sge.max(1);
        init.cap.max_recv_sge = init.cap.max_recv_sge.max(1);
        if !init.srq.is_null() || init.qp_type == IBV_QPT_XRC_SEND {
            init.cap.max_recv_wr = 0;
            init.cap.max_recv_sge = 0;
        }
        create_queues(&init)?
    };

    let ibv_qp_init_attr_ex { qp_context, pd, send_cq, recv_cq, srq, qp_type, cap, .. } = init;
    let qp_num = queues.number();
    let qp_base = ibv_qp {
        context,
        qp_context,
        pd,
        send_cq,
        recv_cq,
        srq,
        handle: qp_num,
        qp_num,
        qp_type,
        ..Default::default()
    };
    let pair = Pair {
        queues,
        signals_all: init.sq_sig_all != 0,
        attr: Lock::new(ibv_qp_attr { cap, ..Default::default() }),
        groups: Lock::new(Vec::new()),
        batch: is_extended.then(|| Batch::new(cap)).transpose()?.map(Lock::new),
    };
    let parents = [using(pd), using(send_cq), using(recv_cq), using(srq), using(init.xrcd)];
    let qp = object::create(ibv_qp_ex { qp_base, ..post_ex::calls() }, pair, parents);
    Queue::Pair(qp_num).remember(device, qp);
    asked.cap = cap;
    Ok(qp)
}

/// Runs `create` on the extended form of `attr`, and hands the sizes back.
pub(crate) unsafe fn with_extended<T>(
    attr: *mut ibv_qp_init_attr,
    pd: *mut ibv_pd,
    create: impl FnOnce(&mut ibv_qp_init_attr_ex) -> Result<T>,
) -> Result<T> {
    let &ibv_qp_init_attr { qp_context, send_cq, recv_cq, srq, cap, qp_type, sq_sig_all } =
        given(attr)?;
    let comp_mask = Mask::IBV_QP_INIT_ATTR_PD.0;
    let mut extended = ibv_qp_init_attr_ex {
        qp_context,
        send_cq,
        recv_cq,
        srq,
        cap,
        qp_type,
        sq_sig_all,
        comp_mask,
        pd,
        ..Default::default()
    };
    create(&mut extended).inspect(|_| (*attr).cap = extended.cap)
}

/// Creates a queue pair in RESET.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_create_qp(
    pd: *mut ibv_pd,
    qp_init_attr: *mut ibv_qp_init_attr,
) -> *mut ibv_qp {
    or_null(|| with_extended(qp_init_attr, pd, |init| create_qp(given(pd)?.context, init)))
}

/// Creates a queue pair in RESET, also for XRC or for the `ibv_wr_*` calls.
pub unsafe fn ibv_create_qp_ex(
    context: *mut ibv_context,
    qp_init_attr_ex: *mut ibv_qp_init_attr_ex,
) -> Option<*mut ibv_qp> {
    or_none(|| create_qp(context, qp_init_attr_ex.as_mut().ok_or(INVALID)?))
}

/// Returns a queue pair's state, its attributes and its current PSNs.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_query_qp(
    qp: *mut ibv_qp,
    attr: *mut ibv_qp_attr,
    _attr_mask: c_int,
    init_attr: *mut ibv_qp_init_attr,
) -> c_int {
    or_errno(|| {
        let pair = state(qp)?;
        let mut set = *pair.attr.lock();
        let qp_state = pair.state();
        let sq_sig_all = pair.signals_all.into();
        let is_running = matches!(qp_state, ibv_qp_state::IBV_QPS_RTR | ibv_qp_state::IBV_QPS_RTS);
        if is_running && (*qp).qp_type != IBV_QPT_RAW_PACKET {
            let numbers = pair.queues.sequence_numbers()?;
            set.sq_psn = numbers.send;
            set.rq_psn = numbers.receive;
        }
        (*qp).state = qp_state;
        let ibv_qp { qp_context, send_cq, recv_cq, srq, qp_type, .. } = *qp;
        give(attr, ibv_qp_attr { qp_state, cur_qp_state: qp_state, ..set })?;
        give(
            init_attr,
            ibv_qp_init_attr {
                qp_context,
                send_cq,
                recv_cq,
                srq,
                cap: set.cap,
                qp_type,
                sq_sig_all,
            },
        )
    })
}

/// Always 0: no order is promised for the bytes within one message.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_query_qp_data_in_order(
    _qp: *mut ibv_qp,
    _op: ibv_wr_opcode::Type,
    _flags: u32,
) -> c_int {
    0
}

/// Whether a set of transports has this one.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_is_qpt_supported(caps: u32, qpt: ibv_qp_type::Type) -> c_int {
    (caps.checked_shr(qpt).unwrap_or(0) & 1) as c_int
}

/// Destroys a queue pair. Gives `EBUSY` while a flow steers to it or it is in a multicast group.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_destroy_qp(qp: *mut ibv_qp) -> c_int {
    or_errno(|| {
        let context = context_of(given(qp)?.context)?.clone();
        require(state(qp)?.groups.lock().is_empty(), Errno(libc::EBUSY))?;
        let queues = object::destroy(qp)?.queues;
        Queue::Pair(queues.number()).forget(&context);
        // The connection manager may still hold a reference, so reset the QP to stop its traffic
        // now.
        queues.modify(Transition::Reset).ok();
        Ok(())
    })
}
