//! Completion queues and their channels.

use alloc::sync::Arc;

use ibv_hermit::{Completion, CompletionChannel, CompletionKind, CompletionQueue, Notify, Status};

use crate::device::Queue;
use crate::errno::*;
use crate::lock::Lock;
use crate::object::{self, handle, state, using};
use crate::waiting::Events;
use crate::*;

/// Completions that are taken from the device in one call.
const BATCH: usize = 16;

handle!(ibv_comp_channel: (Arc<CompletionChannel<Device>>, Events<u32>));
handle!(ibv_cq as ibv_cq_ex: Completions);

pub(crate) struct Completions {
    pub queue: CompletionQueue<Device>,
    /// The completion that the `ibv_wc_read_*` calls read, and its timestamp.
    pub current: Lock<(ibv_wc, u64)>,
    /// Only if it keeps timestamps.
    pub epoch: Option<Epoch>,
}

/// Creates a completion channel.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_create_comp_channel(
    context: *mut ibv_context,
) -> *mut ibv_comp_channel {
    or_null(|| {
        let channel = Arc::new(context_of(context)?.create_channel()?);
        let source = channel.clone();
        let events = Events::new(move |deadline| source.wait(deadline));
        let visible = ibv_comp_channel { context, fd: events.waiter.fd(), refcnt: 0 };
        Ok(object::create(visible, (channel, events), [using(context)]))
    })
}

/// Destroys a completion channel, or gives `EBUSY` while a queue uses it.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_destroy_comp_channel(channel: *mut ibv_comp_channel) -> c_int {
    or_errno(|| object::destroy(channel).map(drop))
}

pub(crate) unsafe fn create_cq(
    context: *mut ibv_context,
    cqe: c_int,
    cq_context: *mut c_void,
    channel: *mut ibv_comp_channel,
    vector: c_int,
    has_timestamps: bool,
) -> Result<*mut ibv_cq> {
    let device = context_of(context)?;
    require(cqe > 0 && (0..(*context).num_comp_vectors).contains(&vector), INVALID)?;
    let queue = match state(channel) {
        Ok((channel, _)) => channel.create_cq(cqe as u32, vector as u32)?,
        Err(_) => device.create_cq(cqe as u32)?,
    };
    let handle = queue.number();
    let visible = ibv_cq_ex { context, channel, cq_context, handle, cqe, ..completion_ex::calls() };
    let epoch = has_timestamps
        .then(|| queue.keep_timestamps().and_then(|()| Epoch::now(device)))
        .transpose()?;
    let completions = Completions { queue, current: Lock::new(Default::default()), epoch };
    let cq = object::create(visible, completions, [using(context), using(channel)]);
    Queue::Completion(handle).remember(device, cq);
    Ok(cq)
}

/// Creates a completion queue.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_create_cq(
    context: *mut ibv_context,
    cqe: c_int,
    cq_context: *mut c_void,
    channel: *mut ibv_comp_channel,
    comp_vector: c_int,
) -> *mut ibv_cq {
    or_null(|| create_cq(context, cqe, cq_context, channel, comp_vector, false))
}

/// Succeeds if the queue is large enough already. A queue cannot grow.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_resize_cq(cq: *mut ibv_cq, cqe: c_int) -> c_int {
    or_errno(|| require(cqe > 0, INVALID).and(require(cqe <= given(cq)?.cqe, UNSUPPORTED)))
}

/// Destroys a completion queue, or gives `EBUSY` while something uses it.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_destroy_cq(cq: *mut ibv_cq) -> c_int {
    or_errno(|| {
        let context = context_of(given(cq)?.context)?;
        let completions = object::destroy(cq)?;
        Queue::Completion(completions.queue.number()).forget(context);
        Ok(())
    })
}

#[inline]
pub(crate) fn work_completion(completion: &Completion) -> ibv_wc {
    use ibv_wc_opcode::*;
    let opcode = match completion.kind {
        CompletionKind::Write => IBV_WC_RDMA_WRITE,
        CompletionKind::Read => IBV_WC_RDMA_READ,
        CompletionKind::CompareSwap => IBV_WC_COMP_SWAP,
        CompletionKind::FetchAdd => IBV_WC_FETCH_ADD,
        CompletionKind::Bind => IBV_WC_BIND_MW,
        CompletionKind::Invalidate => IBV_WC_LOCAL_INV,
        CompletionKind::Receive | CompletionKind::ReceiveInvalidate => IBV_WC_RECV,
        CompletionKind::ReceiveWrite => IBV_WC_RECV_RDMA_WITH_IMM,
        _ => IBV_WC_SEND,
    };
    let is_datagram = completion.status == Status::Success && completion.source_qp != 0;

    // A key is in the host's byte order.
    let (imm_data, extra) = match completion.immediate {
        None => (0, 0),
        Some(key) if completion.kind == CompletionKind::ReceiveInvalidate => {
            (key, ibv_wc_flags::IBV_WC_WITH_INV.0)
        }
        Some(immediate) => (immediate.to_be(), ibv_wc_flags::IBV_WC_WITH_IMM.0),
    };
    ibv_wc {
        wr_id: completion.id,
        status: completion.status as c_uint,
        opcode,
        byte_len: completion.length,
        imm_data_invalidated_rkey_union: imm_data_invalidated_rkey_union_t { imm_data },
        qp_num: completion.qp_number,
        src_qp: completion.source_qp,
        wc_flags: extra | if is_datagram { ibv_wc_flags::IBV_WC_GRH.0 } else { 0 },
        ..Default::default()
    }
}

/// Takes up to `num_entries` completions and returns how many, or a negative error number.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_poll_cq(
    cq: *mut ibv_cq,
    num_entries: c_int,
    wc: *mut ibv_wc,
) -> c_int {
    let Ok(Completions { queue, .. }) = state(cq) else { return -INVALID.set() };
    // A loop that polls for one completion should not clear room for many each time.
    if num_entries <= 2 {
        take::<2>(queue, num_entries, wc)
    } else {
        take::<BATCH>(queue, num_entries, wc)
    }
}

#[inline]
unsafe fn take<const AT_ONCE: usize>(
    queue: &CompletionQueue<Device>,
    num_entries: c_int,
    wc: *mut ibv_wc,
) -> c_int {
    let mut batch = [Completion::default(); AT_ONCE];
    let mut taken = 0;
    while taken < num_entries {
        let room = AT_ONCE.min((num_entries - taken) as usize);
        let found = match queue.poll(&mut batch[..room]) {
            Ok(found) => found,
            Err(error) if taken == 0 => return -Errno::from(error).set(),
            Err(_) => break,
        };
        for completion in &batch[..found] {
            wc.add(taken as usize).write(work_completion(completion));
            taken += 1;
        }
        if found < room {
            break;
        }
    }
    taken
}

/// Asks for one event on the queue's channel.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_req_notify_cq(cq: *mut ibv_cq, solicited_only: c_int) -> c_int {
    or_errno(|| {
        // Programs arm queues that have no channel, and Linux lets them.
        if given(cq)?.channel.is_null() {
            return Ok(());
        }
        let notify = if solicited_only == 0 { Notify::Any } else { Notify::Solicited };
        Ok(state(cq)?.queue.request_notify(notify)?)
    })
}

/// Sleeps until one of the channel's queues raises an event.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_get_cq_event(
    channel: *mut ibv_comp_channel,
    cq: *mut *mut ibv_cq,
    cq_context: *mut *mut c_void,
) -> c_int {
    or_minus_one(|| {
        let (_, events) = state(channel)?;
        let context = context_of((*channel).context)?;
        let raised: *mut ibv_cq =
            events.next(context, |number| Queue::Completion(number).find(context))?;
        give(cq, raised).and(give(cq_context, (*raised).cq_context))
    })
}

/// Does nothing, since no call here waits for events to be acknowledged.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_ack_cq_events(_cq: *mut ibv_cq, _nevents: c_uint) {}
