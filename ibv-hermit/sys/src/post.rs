//! Posting lists of work requests.

use core::mem::offset_of;
use core::{iter, ptr, slice};

use ibv_hermit::{
    Destination, Operation, Payload, PostError, ReceiveRequest, RemoteAddress, SendFlags,
    SendRequest, Sge,
};
use ibv_wr_opcode::*;

use crate::errno::*;
use crate::object::state;
use crate::*;

/// The size of the buffer for gathering inline data, which exceeds every device's inline limit.
const MAX_GATHERED: usize = 1024;
const INLINE: c_uint = ibv_send_flags::IBV_SEND_INLINE.0;

// The program's SGE lists go to the device without a copy, so the two layouts must match.
const _: () = assert!(
    size_of::<Sge>() == size_of::<ibv_sge>()
        && align_of::<Sge>() == align_of::<ibv_sge>()
        && offset_of!(Sge, address) == offset_of!(ibv_sge, addr)
        && offset_of!(Sge, length) == offset_of!(ibv_sge, length)
        && offset_of!(Sge, key) == offset_of!(ibv_sge, lkey)
);

/// A C array, whose pointer may be null if it is empty.
#[inline]
pub(crate) unsafe fn array<'a, T>(start: *const T, len: usize) -> &'a [T] {
    if len == 0 { &[] } else { slice::from_raw_parts(start, len) }
}

#[inline]
unsafe fn sges<'a>(list: *mut ibv_sge, len: c_int) -> Result<&'a [Sge]> {
    require(len == 0 || !list.is_null(), INVALID)?;
    Ok(array(list.cast(), len.try_into()?))
}

#[inline]
unsafe fn bytes<'a>(sge: &Sge) -> &'a [u8] {
    array(ptr::with_exposed_provenance(sge.address as usize), sge.length as usize)
}

/// Copies pieces to the start of `room`.
pub(crate) fn gather<'a, 'b>(
    pieces: impl Iterator<Item = &'a [u8]>,
    room: &'b mut [u8],
) -> Result<&'b [u8]> {
    let mut len = 0;
    for piece in pieces {
        room[len..].get_mut(..piece.len()).ok_or(INVALID)?.copy_from_slice(piece);
        len += piece.len();
    }
    Ok(&room[..len])
}

/// Whether inline data must first be copied together, since the device takes it in one piece.
#[inline]
fn needs_gathering(wr: &ibv_send_wr) -> bool {
    wr.send_flags & INLINE != 0 && wr.num_sge > 1
}

#[inline]
unsafe fn send_request<'a>(
    wr: &ibv_send_wr,
    transport: ibv_qp_type::Type,
    signals_all: bool,
) -> Result<SendRequest<'a>> {
    let immediate = || u32::from_be(wr.imm_data_invalidated_rkey_union.imm_data);
    let invalidated = || wr.imm_data_invalidated_rkey_union.invalidated_rkey;
    let range = || RemoteAddress { address: wr.wr.rdma.remote_addr, key: wr.wr.rdma.rkey };
    let word = || RemoteAddress { address: wr.wr.atomic.remote_addr, key: wr.wr.atomic.rkey };
    let operation = match wr.opcode {
        IBV_WR_SEND => Operation::Send,
        IBV_WR_SEND_WITH_IMM => Operation::SendWithImmediate(immediate()),
        IBV_WR_RDMA_WRITE => Operation::Write(range()),
        IBV_WR_RDMA_WRITE_WITH_IMM => Operation::WriteWithImmediate(range(), immediate()),
        IBV_WR_RDMA_READ => Operation::Read(range()),
        IBV_WR_ATOMIC_FETCH_AND_ADD => Operation::FetchAdd(word(), wr.wr.atomic.compare_add),
        IBV_WR_ATOMIC_CMP_AND_SWP => Operation::CompareSwap {
            target: word(),
            expected: wr.wr.atomic.compare_add,
            new: wr.wr.atomic.swap,
        },
        IBV_WR_SEND_WITH_INV => Operation::SendWithInvalidate(invalidated()),
        IBV_WR_LOCAL_INV => Operation::Invalidate(invalidated()),
        IBV_WR_BIND_MW => Operation::Bind(binding(&wr.bind_mw_tso_union.bind_mw)?),
        IBV_WR_TSO..=IBV_WR_ATOMIC_WRITE => return Err(UNSUPPORTED),
        _ => return Err(INVALID),
    };
    let destination = match transport {
        ibv_qp_type::IBV_QPT_UD => {
            // Check the opcode first: for others the union holds a remote address, not an address
            // handle.
            require(matches!(wr.opcode, IBV_WR_SEND | IBV_WR_SEND_WITH_IMM), INVALID)?;
            state(wr.wr.ud.ah)?.destination(wr.wr.ud.remote_qpn, wr.wr.ud.remote_qkey)
        }
        ibv_qp_type::IBV_QPT_XRC_SEND => Destination::Xrc(wr.qp_type.xrc.remote_srqn),
        _ => Destination::Implied,
    };
    // Linux ignores the list of these two, and programs leave an earlier one there.
    let count = if matches!(wr.opcode, IBV_WR_LOCAL_INV | IBV_WR_BIND_MW) { 0 } else { wr.num_sge };
    let payload = match sges(wr.sg_list, count)? {
        list if wr.send_flags & INLINE != 0 => {
            Payload::Inline(list.first().map_or(&[], |sge| bytes(sge)))
        }
        list => Payload::List(list),
    };
    require(wr.send_flags & ibv_send_flags::IBV_SEND_IP_CSUM.0 == 0, UNSUPPORTED)?;
    let mut flags = SendFlags::from_bits_truncate(wr.send_flags as u8);
    if signals_all {
        flags |= SendFlags::SIGNALLED;
    }
    Ok(SendRequest { id: wr.wr_id, operation, payload, flags, destination })
}

/// Posts requests from `*rest` onwards with one doorbell, until `translate` returns `None`.
/// Afterwards `*rest` is the first request that was not posted.
#[inline]
unsafe fn post_run<Wr, Request>(
    rest: &mut *mut Wr,
    next: impl Fn(&Wr) -> *mut Wr,
    translate: impl Fn(&Wr) -> Result<Option<Request>>,
    post: impl FnOnce(&mut dyn Iterator<Item = Request>) -> core::result::Result<(), PostError>,
) -> Result {
    let first = *rest;
    let mut refusal = Ok(());
    let posted = post(&mut iter::from_fn(|| {
        let wr = rest.as_ref()?;
        let request = translate(wr).inspect_err(|&errno| refusal = Err(errno)).ok()??;
        *rest = next(wr);
        Some(request)
    }));
    if let Err(PostError { index, error }) = posted {
        *rest = (0..index).fold(first, |wr, _| next(&*wr));
        return Err(error.into());
    }
    refusal
}

/// Runs `post`. On failure it returns the error number, and sets `*bad_wr` to the first request
/// that was not posted.
#[inline]
unsafe fn post_list<Wr>(
    mut rest: *mut Wr,
    bad_wr: *mut *mut Wr,
    post: impl FnOnce(&mut *mut Wr) -> Result,
) -> c_int {
    or_errno(|| post(&mut rest).inspect_err(|_| _ = give(bad_wr, rest)))
}

/// Returns the result that [`ibv_post_send`] would give, but posts nothing. Each request's inline
/// data must be in one piece.
pub(crate) unsafe fn check_send(qp: *mut ibv_qp, mut list: *mut ibv_send_wr) -> Result {
    let pair = state(qp)?;
    let translate = |wr: &_| send_request(wr, (*qp).qp_type, pair.signals_all).map(Some);
    post_run(&mut list, |wr| wr.next, translate, |run| pair.queues.check_send(run))
}

#[cold]
unsafe fn post_gathered(pair: &Pair, wr: &ibv_send_wr, request: SendRequest<'_>) -> Result {
    let mut room = [0; MAX_GATHERED];
    let pieces = sges(wr.sg_list, wr.num_sge)?.iter().map(|sge| bytes(sge));
    let payload = Payload::Inline(gather(pieces, &mut room)?);
    Ok(pair
        .queues
        .post_send([SendRequest { payload, ..request }])
        .map_err(|refusal| refusal.error)?)
}

/// Posts a list of send requests.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_post_send(
    qp: *mut ibv_qp,
    wr: *mut ibv_send_wr,
    bad_wr: *mut *mut ibv_send_wr,
) -> c_int {
    post_list(wr, bad_wr, |rest| {
        let pair = state(qp)?;
        let request = |wr: &ibv_send_wr| send_request(wr, (*qp).qp_type, pair.signals_all);
        while let Some(wr) = rest.as_ref() {
            if needs_gathering(wr) {
                post_gathered(pair, wr, request(wr)?)?;
                *rest = wr.next;
            } else if wr.next.is_null() {
                // The commonest case needs no iterator.
                return Ok(pair
                    .queues
                    .post_send([request(wr)?])
                    .map_err(|refusal| refusal.error)?);
            } else {
                let translate = |wr: &_| (!needs_gathering(wr)).then(|| request(wr)).transpose();
                post_run(rest, |wr| wr.next, translate, |run| pair.queues.post_send(run))?;
            }
        }
        Ok(())
    })
}

#[inline]
unsafe fn post_receives<'a>(
    rest: &mut *mut ibv_recv_wr,
    post: impl FnOnce(
        &mut dyn Iterator<Item = ReceiveRequest<'a>>,
    ) -> core::result::Result<(), PostError>,
) -> Result {
    let translate = |wr: &ibv_recv_wr| {
        let payload = Payload::List(sges(wr.sg_list, wr.num_sge)?);
        Ok(Some(ReceiveRequest { id: wr.wr_id, payload }))
    };
    post_run(rest, |wr| wr.next, translate, post)
}

/// Posts a list of receive requests.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_post_recv(
    qp: *mut ibv_qp,
    wr: *mut ibv_recv_wr,
    bad_wr: *mut *mut ibv_recv_wr,
) -> c_int {
    post_list(wr, bad_wr, |rest| {
        let pair = state(qp)?;
        require((*qp).srq.is_null(), INVALID)?;
        post_receives(rest, |run| pair.queues.post_receive(run))
    })
}

/// Posts a list of receive requests to a shared queue.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_post_srq_recv(
    srq: *mut ibv_srq,
    recv_wr: *mut ibv_recv_wr,
    bad_recv_wr: *mut *mut ibv_recv_wr,
) -> c_int {
    post_list(recv_wr, bad_recv_wr, |rest| {
        let receives = state(srq)?;
        post_receives(rest, |run| receives.queue.post_receive(run))
    })
}
