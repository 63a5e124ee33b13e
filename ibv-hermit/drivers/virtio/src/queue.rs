//! A split virtqueue (section 2.7) in which each descriptor has one buffer for ever.

use alloc::vec::Vec;
use core::ptr::NonNull;
use core::slice;
use core::sync::atomic::{Ordering, fence};

use ibv_hermit::Result;
use ibv_hermit::fallible::reserved;

const DESCRIPTOR_LEN: usize = 16;
const DESCRIPTOR_LENGTH_FIELD: usize = 8;
const DESCRIPTOR_FLAGS_FIELD: usize = 12;
const DESCRIPTOR_NEXT_FIELD: usize = 14;
const HAS_NEXT: u16 = 1;
const DEVICE_WRITES: u16 = 2;
/// In the available ring: do not interrupt. In the used ring: do not ring the doorbell.
const QUIET: u16 = 1;
/// Both rings hold flags, an index, the entries and an event index.
const RING_INDEX: usize = 2;
const RING_ENTRIES: usize = 4;
const PAGE: usize = 4096;
const CACHE_LINE: usize = 64;

struct Slot {
    buffer: NonNull<u8>,
    /// Whether the device owns the buffer. The used ring is trusted only for such buffers.
    with_device: bool,
}

/// A [`ContiguousBuffer`](ibv_hermit_hal::dma::ContiguousBuffer) that the transport owns.
#[derive(Clone, Copy)]
pub struct DmaMemory {
    pub start: NonNull<u8>,
    pub bus_address: u64,
}

pub struct Queue {
    rings: DmaMemory,
    available: usize,
    used: usize,
    size: u16,
    event_index: bool,
    slots: Vec<Slot>,
    buffer_len: usize,
    offered: u16,
    published: u16,
    /// The number of buffers published since the last doorbell, capped at the ring's size.
    unannounced: u16,
    taken: u16,
}

// SAFETY: the queue alone uses its DMA memory.
unsafe impl Send for Queue {}

impl Queue {
    /// `size` is a power of two. Every buffer starts out with the driver.
    ///
    /// # Safety
    /// `allocate` returns as many zeroed, page-aligned bytes as it is asked for, which outlive the queue.
    pub unsafe fn new(
        allocate: impl Fn(usize) -> Result<DmaMemory>,
        size: u16,
        buffer_len: usize,
        device_writes: bool,
        event_index: bool,
    ) -> Result<Self> {
        let count = usize::from(size);
        let available = count * DESCRIPTOR_LEN;
        let used = (available + RING_ENTRIES + 2 * count + 2).next_multiple_of(CACHE_LINE);
        let rings = allocate(used + RING_ENTRIES + 8 * count + 2)?;
        let slots = reserved(count)?;
        let mut queue = Self {
            rings,
            available,
            used,
            size,
            event_index,
            slots,
            buffer_len,
            offered: 0,
            published: 0,
            unannounced: 0,
            taken: 0,
        };

        // QEMU maps a buffer quickest if it lies within one page.
        let stride = if buffer_len <= PAGE {
            buffer_len.next_power_of_two()
        } else {
            buffer_len.next_multiple_of(CACHE_LINE)
        };
        let per_allocation = count.min(16);
        for first in (0..count).step_by(per_allocation) {
            let memory = allocate(per_allocation * stride)?;
            for index in 0..per_allocation {
                let descriptor = (first + index) * DESCRIPTOR_LEN;
                queue.write(descriptor, memory.bus_address + (index * stride) as u64);
                queue.write(
                    descriptor + DESCRIPTOR_FLAGS_FIELD,
                    if device_writes { DEVICE_WRITES } else { 0 },
                );
                // SAFETY: the offset lies inside the allocation.
                let buffer = unsafe { memory.start.add(index * stride) };
                queue.slots.push(Slot { buffer, with_device: false });
            }
        }
        queue.write(available, if event_index { 0 } else { QUIET });
        Ok(queue)
    }

    /// The descriptor table, the available ring and the used ring.
    pub fn bus_addresses(&self) -> [u64; 3] {
        [0, self.available, self.used].map(|offset| self.rings.bus_address + offset as u64)
    }

    pub fn size(&self) -> u16 {
        self.size
    }

    pub fn buffer_len(&self) -> usize {
        self.buffer_len
    }

    /// Buffers that have been offered and not yet taken back.
    #[inline(always)]
    pub fn outstanding(&self) -> u16 {
        self.offered.wrapping_sub(self.taken)
    }

    #[inline(always)]
    fn read<T: Copy>(&self, offset: usize) -> T {
        // SAFETY: every caller derives an aligned offset from the layout that `new` allocated.
        unsafe { self.rings.start.add(offset).cast().read_volatile() }
    }

    #[inline(always)]
    fn write<T>(&self, offset: usize, value: T) {
        // SAFETY: as in `read`.
        unsafe { self.rings.start.add(offset).cast().write_volatile(value) }
    }

    #[inline(always)]
    fn position(&self, index: u16) -> usize {
        (index & (self.size - 1)).into()
    }

    /// # Panics
    /// If the device has the buffer.
    #[inline(always)]
    pub fn buffer(&mut self, id: u16) -> &mut [u8] {
        let slot = &self.slots[usize::from(id)];
        assert!(!slot.with_device);
        // SAFETY: the buffer has this length, and the device does not touch it now.
        unsafe { slice::from_raw_parts_mut(slot.buffer.as_ptr(), self.buffer_len) }
    }

    /// Adds the first `len` bytes of a buffer to the available ring. The device sees the buffer
    /// after the next `publish`.
    #[inline(always)]
    pub fn offer(&mut self, id: u16, len: usize) {
        assert!(len <= self.buffer_len);
        self.slots[usize::from(id)].with_device = true;
        self.write(usize::from(id) * DESCRIPTOR_LEN + DESCRIPTOR_LENGTH_FIELD, len as u32);
        self.write(self.available + RING_ENTRIES + 2 * self.position(self.offered), id);
        self.offered = self.offered.wrapping_add(1);
    }

    /// Has the device write its one-byte answer to buffer `request` into buffer `answer`.
    pub fn chain(&mut self, request: u16, answer: u16) {
        assert!(request < self.size && answer < self.size);
        let [first, second] = [request, answer].map(|id| usize::from(id) * DESCRIPTOR_LEN);
        self.write(first + DESCRIPTOR_FLAGS_FIELD, HAS_NEXT);
        self.write(first + DESCRIPTOR_NEXT_FIELD, answer);
        self.write(second + DESCRIPTOR_LENGTH_FIELD, 1u32);
        self.write(second + DESCRIPTOR_FLAGS_FIELD, DEVICE_WRITES);
    }

    /// Makes the offered buffers visible to the device, and returns whether to ring the doorbell.
    ///
    /// If nothing is new, it checks again for all buffers published since the last doorbell. An
    /// emulator may drop the fence, and one missed doorbell would then stall the queue for good.
    #[inline(always)]
    pub fn publish(&mut self) -> bool {
        let new = self.offered.wrapping_sub(self.published);
        if new != 0 {
            self.published = self.offered;
            self.unannounced = self.unannounced.saturating_add(new).min(self.size);
            if !self.event_index {
                // The driver is awake, so turn interrupts off. Unlike an event index, this flag
                // does not lapse by itself.
                self.write(self.available, QUIET);
            }
            fence(Ordering::Release);
            self.write(self.available + RING_INDEX, self.offered);
            // Either the device sees the new index, or we see that it has stopped looking.
            fence(Ordering::SeqCst);
        }
        let latest = if new == 0 { self.unannounced } else { new };
        let wanted = latest != 0 && self.device_waits_for(latest);
        if wanted {
            self.unannounced = 0;
        }
        wanted
    }

    /// Whether the device wants the doorbell for one of the `latest` published buffers.
    #[inline(always)]
    fn device_waits_for(&self, latest: u16) -> bool {
        if !self.event_index {
            return self.read::<u16>(self.used) & QUIET == 0;
        }
        let wanted_at: u16 = self.read(self.used + RING_ENTRIES + 8 * usize::from(self.size));
        wanted_at.wrapping_sub(self.published.wrapping_sub(latest)) < latest
    }

    /// Takes back a buffer that the device is done with. Returns its ID and the bytes written.
    #[inline(always)]
    pub fn take(&mut self) -> Option<(u16, usize)> {
        if self.read::<u16>(self.used + RING_INDEX) == self.taken {
            return None;
        }
        fence(Ordering::Acquire);
        let entry = self.used + RING_ENTRIES + 8 * self.position(self.taken);
        let (id, len): (u32, u32) = (self.read(entry), self.read(entry + 4));
        let slot = self.slots.get_mut(id as usize).filter(|slot| slot.with_device);
        slot.expect("the virtio-net card returned a buffer that it did not have").with_device =
            false;
        self.taken = self.taken.wrapping_add(1);
        Some((id as u16, self.buffer_len.min(len as usize)))
    }

    /// Withdraws the request for an interrupt. The device passes an event index that lies behind only
    /// after a whole wrap.
    pub fn disarm(&mut self) {
        if self.event_index {
            let event = self.available + RING_ENTRIES + 2 * usize::from(self.size);
            self.write(event, self.taken.wrapping_sub(1));
        } else {
            self.write(self.available, QUIET);
        }
    }

    /// Requests an interrupt for when `count` used buffers are waiting. Returns false if that many
    /// are waiting already.
    #[inline(always)]
    pub fn arm(&mut self, count: u16) -> bool {
        if self.event_index {
            let event = self.available + RING_ENTRIES + 2 * usize::from(self.size);
            self.write(event, self.taken.wrapping_add(count - 1));
        } else {
            self.write(self.available, 0u16);
        }
        fence(Ordering::SeqCst);
        self.read::<u16>(self.used + RING_INDEX).wrapping_sub(self.taken) < count
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A queue with two buffers that are offered but not yet published.
    fn queue_in(rings: &mut [u64; 32], event_index: bool) -> Queue {
        let queue = Queue {
            rings: DmaMemory { start: NonNull::from(rings).cast(), bus_address: 0 },
            available: 0,
            used: 64,
            size: 4,
            event_index,
            slots: Vec::new(),
            buffer_len: 0,
            offered: 9,
            published: 7,
            unannounced: 0,
            taken: 7,
        };
        queue.write(queue.used + RING_INDEX, queue.taken);
        queue
    }

    #[test]
    fn a_request_for_the_doorbell_that_shows_late_is_met_once() {
        let mut rings = [0u64; 32];
        let mut queue = queue_in(&mut rings, true);
        let event = queue.used + RING_ENTRIES + 8 * usize::from(queue.size);
        queue.write(event, 6u16);
        assert_eq!([queue.publish(), queue.publish()], [false, false]);

        queue.write(event, 7u16);

        assert_eq!([queue.publish(), queue.publish()], [true, false]);
    }

    #[test]
    fn without_an_event_index_interrupts_are_on_only_until_buffers_are_recycled() {
        let mut rings = [0u64; 32];
        let mut queue = queue_in(&mut rings, false);
        assert!(queue.arm(1));
        assert_eq!(queue.read::<u16>(queue.available), 0);

        queue.publish();

        assert_eq!(queue.read::<u16>(queue.available), QUIET);
    }
}
