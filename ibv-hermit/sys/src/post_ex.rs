//! The `ibv_wr_*` calls. They build a list, which `ibv_wr_complete` posts.

use alloc::vec::Vec;
use core::ptr::null_mut;

use ibv_hermit::fallible::{filled, reserved};
use ibv_wr_opcode::*;

use crate::errno::*;
use crate::object::state;
use crate::*;

/// The list that is being built. It has room for a whole send queue, with a fixed share of `sges`
/// and `inline` for each request.
pub(crate) struct Batch {
    cap: ibv_qp_cap,
    requests: Vec<ibv_send_wr>,
    sges: Vec<ibv_sge>,
    inline: Vec<u8>,
    /// The first failure, which `ibv_wr_complete` reports.
    outcome: Result,
}

impl Batch {
    pub fn new(cap: ibv_qp_cap) -> Result<Self> {
        let depth = cap.max_send_wr as usize;
        Ok(Self {
            cap,
            requests: reserved(depth)?,
            sges: filled(depth * cap.max_send_sge as usize, ibv_sge::default())?,
            inline: filled(depth * cap.max_inline_data as usize, 0)?,
            outcome: Ok(()),
        })
    }

    fn latest(&mut self) -> Result<&mut ibv_send_wr> {
        self.requests.last_mut().ok_or(INVALID)
    }

    /// The latest request's share of a pool.
    fn share<'a, T>(requests: &[ibv_send_wr], pool: &'a mut [T], len: u32) -> Result<&'a mut [T]> {
        let index = requests.len().checked_sub(1).ok_or(INVALID)?;
        Ok(&mut pool[index * len as usize..][..len as usize])
    }

    fn set_sges(&mut self, list: &[ibv_sge]) -> Result {
        let share = Self::share(&self.requests, &mut self.sges, self.cap.max_send_sge)?;
        share.get_mut(..list.len()).ok_or(INVALID)?.copy_from_slice(list);
        self.latest().map(|wr| wr.num_sge = list.len() as c_int)
    }

    fn set_inline<'a>(&mut self, pieces: impl Iterator<Item = &'a [u8]>) -> Result {
        let share = Self::share(&self.requests, &mut self.inline, self.cap.max_inline_data)?;
        let length = gather(pieces, share)?.len() as u32;
        self.latest()?.send_flags |= ibv_send_flags::IBV_SEND_INLINE.0;
        self.set_sges(&[ibv_sge { length, ..Default::default() }])
    }

    /// Links the requests and sets their pointers. This is done last, when the buffers no longer
    /// move or are borrowed.
    unsafe fn link(&mut self) -> *mut ibv_send_wr {
        let first = self.requests.as_mut_ptr();
        let mut next = null_mut();
        for index in (0..self.requests.len()).rev() {
            let wr = first.add(index);
            (*wr).next = next;
            (*wr).sg_list = self.sges.as_mut_ptr().add(index * self.cap.max_send_sge as usize);
            if (*wr).send_flags & ibv_send_flags::IBV_SEND_INLINE.0 != 0 {
                let data = self.inline.as_ptr().add(index * self.cap.max_inline_data as usize);
                (*(*wr).sg_list).addr = data.expose_provenance() as u64;
            }
            next = wr;
        }
        next
    }
}

/// An `ibv_qp_ex` in which only the function pointers are set.
pub(crate) fn calls() -> ibv_qp_ex {
    ibv_qp_ex {
        wr_atomic_cmp_swp: Some(ibv_wr_atomic_cmp_swp),
        wr_atomic_fetch_add: Some(ibv_wr_atomic_fetch_add),
        wr_rdma_read: Some(ibv_wr_rdma_read),
        wr_rdma_write: Some(ibv_wr_rdma_write),
        wr_rdma_write_imm: Some(ibv_wr_rdma_write_imm),
        wr_send: Some(ibv_wr_send),
        wr_send_inv: Some(ibv_wr_send_inv),
        wr_local_inv: Some(ibv_wr_local_inv),
        wr_bind_mw: Some(ibv_wr_bind_mw),
        wr_send_imm: Some(ibv_wr_send_imm),
        wr_set_ud_addr: Some(ibv_wr_set_ud_addr),
        wr_set_xrc_srqn: Some(ibv_wr_set_xrc_srqn),
        wr_set_inline_data: Some(ibv_wr_set_inline_data),
        wr_set_inline_data_list: Some(ibv_wr_set_inline_data_list),
        wr_set_sge: Some(ibv_wr_set_sge),
        wr_set_sge_list: Some(ibv_wr_set_sge_list),
        wr_start: Some(ibv_wr_start),
        wr_complete: Some(ibv_wr_complete),
        wr_abort: Some(ibv_wr_abort),
        ..Default::default()
    }
}

/// Applies a step, unless an earlier one has failed.
pub(crate) unsafe fn build(qp: *mut ibv_qp_ex, step: impl FnOnce(&mut Batch) -> Result) {
    if let Ok(Pair { batch: Some(batch), .. }) = state(qp.cast::<ibv_qp>()) {
        let mut batch = batch.lock();
        batch.outcome = batch.outcome.and_then(|()| step(&mut batch));
    }
}

unsafe fn begin(qp: *mut ibv_qp_ex, opcode: ibv_wr_opcode::Type, wr: wr_t, imm_data: __be32) {
    build(qp, |batch| {
        require(batch.requests.len() < batch.cap.max_send_wr as usize, Errno(libc::ENOMEM))?;
        batch.requests.push(ibv_send_wr {
            wr_id: (*qp).wr_id,
            opcode,
            send_flags: (*qp).wr_flags & !ibv_send_flags::IBV_SEND_INLINE.0,
            imm_data_invalidated_rkey_union: imm_data_invalidated_rkey_union_t { imm_data },
            wr,
            ..Default::default()
        });
        Ok(())
    });
}

pub(crate) fn range(rkey: u32, remote_addr: u64) -> wr_t {
    wr_t { rdma: rdma_t { remote_addr, rkey } }
}

/// The extended form of a queue pair that was created with `send_ops_flags`, or else null.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_qp_to_qp_ex(qp: *mut ibv_qp) -> *mut ibv_qp_ex {
    if state(qp).is_ok_and(|pair| pair.batch.is_some()) { qp.cast() } else { null_mut() }
}

/// Starts a list. Only one thread at a time may build one on a queue pair.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_wr_start(qp: *mut ibv_qp_ex) {
    ibv_wr_abort(qp);
}

/// Discards the list.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_wr_abort(qp: *mut ibv_qp_ex) {
    if let Ok(Pair { batch: Some(batch), .. }) = state(qp.cast::<ibv_qp>()) {
        let mut batch = batch.lock();
        batch.requests.clear();
        batch.outcome = Ok(());
    }
}

/// Posts the whole list, or none of it if any request fails.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_wr_complete(qp: *mut ibv_qp_ex) -> c_int {
    let status = or_errno(|| {
        let mut batch = state(qp.cast::<ibv_qp>())?.batch.as_ref().ok_or(INVALID)?.lock();
        batch.outcome?;
        let list = batch.link();
        check_send(qp.cast(), list)?;
        let status = ibv_post_send(qp.cast(), list, null_mut());
        require(status == 0, Errno(status))
    });
    ibv_wr_abort(qp);
    status
}

/// Adds a send.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_wr_send(qp: *mut ibv_qp_ex) {
    begin(qp, IBV_WR_SEND, wr_t::default(), 0);
}

/// Adds a send with immediate data.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_wr_send_imm(qp: *mut ibv_qp_ex, imm_data: __be32) {
    begin(qp, IBV_WR_SEND_WITH_IMM, wr_t::default(), imm_data);
}

/// Adds a send that invalidates a window of the peer's.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_wr_send_inv(qp: *mut ibv_qp_ex, invalidate_rkey: u32) {
    begin(qp, IBV_WR_SEND_WITH_INV, wr_t::default(), invalidate_rkey);
}

/// Adds the invalidation of a window.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_wr_local_inv(qp: *mut ibv_qp_ex, invalidate_rkey: u32) {
    begin(qp, IBV_WR_LOCAL_INV, wr_t::default(), invalidate_rkey);
}

/// Adds the binding of a window of type 2.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_wr_bind_mw(
    qp: *mut ibv_qp_ex,
    mw: *mut ibv_mw,
    rkey: u32,
    bind_info: *const ibv_mw_bind_info,
) {
    begin(qp, IBV_WR_BIND_MW, wr_t::default(), 0);
    build(qp, |batch| {
        batch.latest()?.bind_mw_tso_union.bind_mw =
            bind_mw_t { mw, rkey, bind_info: *given(bind_info)? };
        Ok(())
    });
}

/// Adds a read.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_wr_rdma_read(qp: *mut ibv_qp_ex, rkey: u32, remote_addr: u64) {
    begin(qp, IBV_WR_RDMA_READ, range(rkey, remote_addr), 0);
}

/// Adds a write.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_wr_rdma_write(qp: *mut ibv_qp_ex, rkey: u32, remote_addr: u64) {
    begin(qp, IBV_WR_RDMA_WRITE, range(rkey, remote_addr), 0);
}

/// Adds a write with immediate data.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_wr_rdma_write_imm(
    qp: *mut ibv_qp_ex,
    rkey: u32,
    remote_addr: u64,
    imm_data: __be32,
) {
    begin(qp, IBV_WR_RDMA_WRITE_WITH_IMM, range(rkey, remote_addr), imm_data);
}

/// Adds a compare-and-swap.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_wr_atomic_cmp_swp(
    qp: *mut ibv_qp_ex,
    rkey: u32,
    remote_addr: u64,
    compare: u64,
    swap: u64,
) {
    let atomic = atomic_t { remote_addr, compare_add: compare, swap, rkey };
    begin(qp, IBV_WR_ATOMIC_CMP_AND_SWP, wr_t { atomic }, 0);
}

/// Adds a fetch-and-add.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_wr_atomic_fetch_add(
    qp: *mut ibv_qp_ex,
    rkey: u32,
    remote_addr: u64,
    add: u64,
) {
    let atomic = atomic_t { remote_addr, compare_add: add, swap: 0, rkey };
    begin(qp, IBV_WR_ATOMIC_FETCH_AND_ADD, wr_t { atomic }, 0);
}

/// Addresses the latest request, on UD.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_wr_set_ud_addr(
    qp: *mut ibv_qp_ex,
    ah: *mut ibv_ah,
    remote_qpn: u32,
    remote_qkey: u32,
) {
    build(qp, |batch| batch.latest().map(|wr| wr.wr.ud = ud_t { ah, remote_qpn, remote_qkey }));
}

/// Addresses the latest request, on XRC.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_wr_set_xrc_srqn(qp: *mut ibv_qp_ex, remote_srqn: u32) {
    build(qp, |batch| batch.latest().map(|wr| wr.qp_type.xrc = xrc_t { remote_srqn }));
}

/// Gives the latest request one registered range.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_wr_set_sge(qp: *mut ibv_qp_ex, lkey: u32, addr: u64, length: u32) {
    build(qp, |batch| batch.set_sges(&[ibv_sge { addr, length, lkey }]));
}

/// Gives the latest request several registered ranges.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_wr_set_sge_list(
    qp: *mut ibv_qp_ex,
    num_sge: usize,
    sg_list: *const ibv_sge,
) {
    build(qp, |batch| batch.set_sges(array(sg_list, num_sge)));
}

/// Copies bytes into the latest request.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_wr_set_inline_data(
    qp: *mut ibv_qp_ex,
    addr: *mut c_void,
    length: usize,
) {
    ibv_wr_set_inline_data_list(qp, 1, &ibv_data_buf { addr, length });
}

/// Copies several pieces into the latest request.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_wr_set_inline_data_list(
    qp: *mut ibv_qp_ex,
    num_buf: usize,
    buf_list: *const ibv_data_buf,
) {
    let pieces =
        array(buf_list, num_buf).iter().map(|piece| array(piece.addr.cast(), piece.length));
    build(qp, |batch| batch.set_inline(pieces));
}
