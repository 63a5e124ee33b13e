//! A QP's own receive queue.

use alloc::sync::Arc;
use core::ptr::NonNull;
use core::sync::atomic::Ordering::{Acquire, Relaxed};

use ibv_hermit::{Error, Payload, QpState, QueueSize, ReceiveRequest, Result, Sge};

use super::ring::{DoorbellRecord, Ring};
use super::tracker::Tracker;
use super::{SEGMENT, Segment, WQEBB_SIZE, data_segment};

/// Ends a scatter list that does not fill its WQE.
pub const END_OF_LIST: Sge = Sge { address: 0, length: 0, key: 0x100 };

/// A receive queue's dimensions.
#[derive(Clone, Copy)]
pub struct ReceiveShape {
    pub size: QueueSize,
    /// The number of WQEs: a power of two, or 0.
    pub entries: u32,
    /// The number of segments in a WQE: a power of two.
    pub stride: usize,
}

impl ReceiveShape {
    pub fn new(size: QueueSize) -> Self {
        let stride = size.max_sge.next_power_of_two() as usize;
        // The send queue follows in the same buffer, and must start on a WQEBB boundary.
        let fewest = (WQEBB_SIZE / SEGMENT / stride) as u32;
        let entries = if size.depth == 0 { 0 } else { size.depth.next_power_of_two().max(fewest) };
        Self { size, entries, stride }
    }

    pub fn bytes(&self) -> usize {
        self.entries as usize * self.stride * SEGMENT
    }
}

/// Writes a scatter list into a receive WQE.
///
/// # Safety
/// The driver owns `room` segments at `list`, and `room` is at least `max_sge` and at least 1.
#[inline(always)]
pub unsafe fn scatter(
    (list, room): (NonNull<Segment>, usize),
    payload: &Payload<'_>,
    max_sge: u32,
) -> Result<()> {
    match payload {
        Payload::Inline(_) => return Err(Error::Invalid("a receive cannot be inline")),
        Payload::List(sges) => Error::check_limit("SGE count", sges.len() as u64, max_sge.into())?,
        Payload::Buffer(_) => {}
    }
    let mut used = 0;
    for sge in payload.sges().iter().filter(|sge| sge.length > 0) {
        // The top bit is no part of a length, and no message is that long.
        let sge = Sge { length: sge.length.min(i32::MAX as u32), ..*sge };
        // SAFETY: the count was just checked.
        unsafe { list.add(used).write(data_segment(&sge)) };
        used += 1;
    }
    if used < room {
        // SAFETY: `used` is less than `room`.
        unsafe { list.add(used).write(data_segment(&END_OF_LIST)) };
    }
    Ok(())
}

pub struct ReceiveQueue {
    ring: NonNull<Segment>,
    record: DoorbellRecord,
    shape: ReceiveShape,
    tracker: Arc<Tracker>,
    /// The depth from `shape`, or 0 in RESET so that posting fails.
    depth: u32,
    count: u32,
}

// SAFETY: the pointers point into the ring, which the same `Qp` owns.
unsafe impl Send for ReceiveQueue {}

impl ReceiveQueue {
    pub fn new(ring: &Ring, shape: ReceiveShape, tracker: Arc<Tracker>) -> Self {
        let record = ring.first_doorbell_record();
        Self { ring: ring.at(0).cast(), record, shape, tracker, depth: 0, count: 0 }
    }

    pub fn open(&mut self) {
        self.depth = self.shape.size.depth;
    }

    /// Empties the queue, after a move to RESET has made the card discard its WQEs.
    pub fn reset(&mut self) {
        self.depth = 0;
        self.count = 0;
        self.tracker.receives_done.store(0, Relaxed);
        self.publish();
    }

    #[inline(always)]
    pub fn write(&mut self, request: &ReceiveRequest<'_>) -> Result<()> {
        if self.count.wrapping_sub(self.tracker.receives_done.load(Acquire)) >= self.depth {
            return Err(self.refusal());
        }
        let ReceiveShape { size, entries, stride } = self.shape;
        // SAFETY: the WQE lies in the ring, and the queue has room, so the card is done with it.
        unsafe {
            let entry = self.ring.add((self.count & (entries - 1)) as usize * stride);
            scatter((entry, stride), &request.payload, size.max_sge)?;
        }
        self.tracker.receive_at(self.count).store(request.id, Relaxed);
        self.count = self.count.wrapping_add(1);
        Ok(())
    }

    #[cold]
    fn refusal(&self) -> Error {
        if self.tracker.shared.is_some() {
            Error::Invalid("the queue pair takes its receives from a shared queue")
        } else if self.depth < self.shape.size.depth {
            Error::State { state: QpState::Reset, action: "take receives" }
        } else {
            Error::QueueFull
        }
    }

    /// Updates the doorbell record. The card reads it when a message arrives, so there is no
    /// doorbell to ring.
    #[inline(always)]
    pub fn publish(&mut self) {
        // SAFETY: the posted WQEs have been written, and the card checks their keys.
        unsafe { self.record.publish(self.count & 0xffff) }
    }
}
