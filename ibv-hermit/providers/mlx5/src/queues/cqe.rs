//! The CQE format, and the conversion of CQEs to completions.

use core::sync::atomic::Ordering::{Relaxed, Release};

use ibv_hermit::{Completion, CompletionKind, Status};

use super::tracker::Tracker;

pub const SENT: u8 = 0;
pub const RECEIVED_WRITE: u8 = 1;
const RECEIVED_WITH_IMMEDIATE: u8 = 3;
pub const RECEIVED_WITH_INVALIDATE: u8 = 4;
pub const SEND_FAILED: u8 = 13;
/// In the last byte: the CQE's first half holds the message.
const HAS_DATA: u8 = 1 << 2;
/// A CQE's initial last byte: an invalid opcode, and owned by the card until first written.
pub const UNUSED: u8 = 0xf1;

/// A completion queue entry. Its numbers are big-endian.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Cqe {
    _offloads: [u8; 22],
    pub source_lid: u16,
    source_qp: u32,
    _headers: [u8; 6],
    pub user_index: u16,
    immediate: u32,
    _application: u32,
    length: u32,
    /// With the next two bytes, which an error uses otherwise: the timestamp.
    time: [u8; 6],
    pub vendor_syndrome: u8,
    pub syndrome: u8,
    qp_number: u32,
    wqe_counter: u16,
    _signature: u8,
    pub opcode_and_owner: u8,
}

const _: () = assert!(size_of::<Cqe>() == 64);

impl Cqe {
    /// # Safety
    /// The CQE lies in a ring. The card may be writing it.
    #[inline(always)]
    pub unsafe fn last_byte(cqe: *const Self) -> u8 {
        // SAFETY: the caller's promise.
        unsafe { (&raw const (*cqe).opcode_and_owner).read_volatile() }
    }

    #[inline(always)]
    pub fn opcode(&self) -> u8 {
        self.opcode_and_owner >> 4
    }

    #[inline(always)]
    pub fn has_data(&self) -> bool {
        self.opcode_and_owner & HAS_DATA != 0
    }

    /// The message of a CQE that [has one](Self::has_data).
    #[inline(always)]
    pub fn data(&self) -> Option<&[u8]> {
        // SAFETY: the first half is plain numbers, without padding.
        let half = unsafe { &*core::ptr::from_ref(self).cast::<[u8; 32]>() };
        half.get(..u32::from_be(self.length) as usize)
    }

    /// For a send, the index of its first WQEBB. For an SRQ receive, the index of its WQE.
    #[inline(always)]
    pub fn wqe_counter(&self) -> u16 {
        u16::from_be(self.wqe_counter)
    }

    pub fn timestamp(&self) -> u64 {
        let [a, b, c, d, e, f] = self.time;
        u64::from_be_bytes([a, b, c, d, e, f, self.vendor_syndrome, self.syndrome])
    }

    /// The status that an error CQE reports.
    pub fn status(&self) -> Status {
        match self.syndrome {
            0x01 => Status::LocalLength,
            0x02 => Status::LocalQpOperation,
            0x04 => Status::LocalProtection,
            0x05 => Status::Flushed,
            0x06 => Status::WindowBind,
            0x10 => Status::BadResponse,
            0x11 => Status::LocalAccess,
            0x12 => Status::RemoteInvalidRequest,
            0x13 => Status::RemoteAccess,
            0x14 => Status::RemoteOperation,
            0x15 => Status::RetryExceeded,
            0x16 => Status::RnrRetryExceeded,
            0x22 => Status::RemoteAborted,
            _ => Status::General,
        }
    }

    /// Fills in a send's completion, and frees its WQE and all earlier ones in the send queue.
    #[inline(always)]
    pub fn finish_send(&self, tracker: &Tracker, out: &mut Completion) {
        // SAFETY: the card has completed the request, and `sends_done` has not passed it.
        *out = unsafe { tracker.sent_at(self.wqe_counter().into()).read() };
        tracker.sends_done.store(core::mem::take(&mut out.source_qp), Release);
    }

    /// Fills in the completion of the oldest receive in the QP's own queue, and frees its WQE.
    #[inline(always)]
    pub fn finish_own_receive(&self, tracker: &Tracker, out: &mut Completion) {
        let done = tracker.receives_done.load(Relaxed);
        out.id = tracker.receive_at(done).load(Relaxed);
        tracker.receives_done.store(done.wrapping_add(1), Release);
        out.qp_number = tracker.qp_number;
        self.describe_receive(out);
    }

    #[inline(always)]
    pub fn qp_number(&self) -> u32 {
        u32::from_be(self.qp_number) & 0xff_ffff
    }

    /// Fills in a receive's completion, except for the request ID and the QP number.
    #[inline(always)]
    pub fn describe_receive(&self, out: &mut Completion) {
        let opcode = self.opcode();
        out.status = Status::Success;
        out.kind = match opcode {
            RECEIVED_WRITE => CompletionKind::ReceiveWrite,
            RECEIVED_WITH_INVALIDATE => CompletionKind::ReceiveInvalidate,
            _ => CompletionKind::Receive,
        };
        out.length = u32::from_be(self.length);
        out.immediate =
            matches!(opcode, RECEIVED_WRITE | RECEIVED_WITH_IMMEDIATE | RECEIVED_WITH_INVALIDATE)
                .then_some(u32::from_be(self.immediate));
        out.source_qp = u32::from_be(self.source_qp) & 0xff_ffff;
    }
}
