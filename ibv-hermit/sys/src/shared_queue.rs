//! Shared receive queues.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use ibv_hermit::{QueueSize, SharedReceiveQueue};

use crate::device::Queue;
use crate::errno::*;
use crate::object::{self, handle, state, using};
use crate::*;

handle!(ibv_srq: Receives);

pub(crate) struct Receives {
    pub queue: SharedReceiveQueue<Device>,
    pub attr: ibv_srq_attr,
    /// 0 once its event has been read.
    pub limit: AtomicU32,
}

pub(crate) unsafe fn create_srq(init: &ibv_srq_init_attr_ex) -> Result<*mut ibv_srq> {
    use ibv_srq_init_attr_mask as Mask;
    let has = |field: Mask| init.comp_mask & field.0 == field.0;
    require(init.comp_mask < Mask::IBV_SRQ_INIT_ATTR_RESERVED.0, INVALID)?;
    require(has(Mask::IBV_SRQ_INIT_ATTR_PD) && init.attr.max_wr > 0, INVALID)?;
    let pd = init.pd;
    let attr = ibv_srq_attr { srq_limit: 0, ..init.attr };
    let size = QueueSize { depth: attr.max_wr, max_sge: attr.max_sge };
    let kind = if has(Mask::IBV_SRQ_INIT_ATTR_TYPE) {
        init.srq_type
    } else {
        ibv_srq_type::IBV_SRQT_BASIC
    };
    let (queue, parents) = match kind {
        ibv_srq_type::IBV_SRQT_BASIC => (state(pd)?.create_srq(size)?, [using(pd), None, None]),
        ibv_srq_type::IBV_SRQT_XRC => {
            require(has(Mask::IBV_SRQ_INIT_ATTR_XRCD | Mask::IBV_SRQ_INIT_ATTR_CQ), INVALID)?;
            let queue =
                state(pd)?.create_xrc_srq(size, state(init.xrcd)?, &state(init.cq)?.queue)?;
            (queue, [using(pd), using(init.xrcd), using(init.cq)])
        }
        _ => return Err(UNSUPPORTED),
    };
    let context = (*pd).context;
    let srq_context = init.srq_context;
    let handle = queue.number();
    let visible = ibv_srq { context, srq_context, pd, handle, ..Default::default() };
    let srq = object::create(visible, Receives { queue, attr, limit: 0.into() }, parents);
    Queue::Shared(handle).remember(context_of(context)?, srq);
    Ok(srq)
}

pub(crate) fn extend_srq_attr(init: &ibv_srq_init_attr, pd: *mut ibv_pd) -> ibv_srq_init_attr_ex {
    let srq_context = init.srq_context;
    let attr = init.attr;
    let comp_mask = ibv_srq_init_attr_mask::IBV_SRQ_INIT_ATTR_PD.0;
    ibv_srq_init_attr_ex { srq_context, attr, comp_mask, pd, ..Default::default() }
}

/// Creates a shared receive queue.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_create_srq(
    pd: *mut ibv_pd,
    srq_init_attr: *mut ibv_srq_init_attr,
) -> *mut ibv_srq {
    or_null(|| create_srq(&extend_srq_attr(given(srq_init_attr)?, pd)))
}

/// Creates a shared receive queue, plain or for XRC.
pub unsafe fn ibv_create_srq_ex(
    _context: *mut ibv_context,
    srq_init_attr_ex: *mut ibv_srq_init_attr_ex,
) -> Option<*mut ibv_srq> {
    or_none(|| create_srq(given(srq_init_attr_ex)?))
}

/// Sets the limit below which the queue raises one event. A queue cannot be resized.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_modify_srq(
    srq: *mut ibv_srq,
    srq_attr: *mut ibv_srq_attr,
    srq_attr_mask: c_int,
) -> c_int {
    or_errno(|| {
        let receives = state(srq)?;
        require(srq_attr_mask as c_uint & !ibv_srq_attr_mask::IBV_SRQ_LIMIT.0 == 0, UNSUPPORTED)?;
        if srq_attr_mask != 0 {
            let limit = given(srq_attr)?.srq_limit;
            require(limit <= receives.attr.max_wr, INVALID)?;
            receives.queue.set_limit(limit)?;
            receives.limit.store(limit, Relaxed);
        }
        Ok(())
    })
}

/// A queue's size and its limit.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_query_srq(srq: *mut ibv_srq, srq_attr: *mut ibv_srq_attr) -> c_int {
    or_errno(|| {
        let Receives { attr, limit, .. } = state(srq)?;
        give(srq_attr, ibv_srq_attr { srq_limit: limit.load(Relaxed), ..*attr })
    })
}

/// The number by which XRC senders name a queue.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_get_srq_num(srq: *mut ibv_srq, srq_num: *mut u32) -> c_int {
    or_errno(|| give(srq_num, state(srq)?.queue.number()))
}

/// Destroys a queue, or gives `EBUSY` while a queue pair uses it.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_destroy_srq(srq: *mut ibv_srq) -> c_int {
    or_errno(|| destroy_srq(srq))
}

pub(crate) unsafe fn destroy_srq(srq: *mut ibv_srq) -> Result {
    let context = context_of(given(srq)?.context)?.clone();
    Queue::Shared(object::destroy(srq)?.queue.number()).forget(&context);
    Ok(())
}
