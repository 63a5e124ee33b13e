//! A ring of descriptors, each with a buffer of its own.

use alloc::vec::Vec;
use core::slice;
use core::sync::atomic::Ordering::{Acquire, Release};
use core::sync::atomic::fence;

use ibv_hermit::Result;
use ibv_hermit_hal::Platform;
use ibv_hermit_hal::dma::ContiguousBuffer;

use crate::registers::{BASE_HIGH, BASE_LOW, Bar, HEAD, RING_LEN, TAIL};

/// A ring of `u8` indices, which wrap by themselves.
const SIZE: usize = 256;
const DESCRIPTOR_LEN: usize = 16;

/// The card has the descriptors from `oldest` up to `next`. Equal indices mean none, so one always
/// stays with the driver.
pub struct Ring {
    bar: Bar,
    /// The offset of the ring's registers.
    registers: usize,
    descriptors: ContiguousBuffer,
    buffers: Vec<ContiguousBuffer>,
    buffer_len: usize,
    pub oldest: u8,
    pub next: u8,
    /// What the card's tail register has.
    tail: u8,
}

impl Ring {
    pub fn new(
        bar: Bar,
        registers: usize,
        platform: &impl Platform,
        buffer_len: usize,
    ) -> Result<Self> {
        let descriptors = ContiguousBuffer::new(platform, SIZE * DESCRIPTOR_LEN)?;
        let buffers = (0..SIZE).map(|_| ContiguousBuffer::new(platform, buffer_len));
        let buffers = buffers.collect::<Result<_>>()?;
        let address = descriptors.bus_address();
        for (offset, value) in [
            (BASE_LOW, address as u32),
            (BASE_HIGH, (address >> 32) as u32),
            (RING_LEN, (SIZE * DESCRIPTOR_LEN) as u32),
            (HEAD, 0),
            (TAIL, 0),
        ] {
            bar.write(registers + offset, value);
        }
        Ok(Self { bar, registers, descriptors, buffers, buffer_len, oldest: 0, next: 0, tail: 0 })
    }

    #[inline(always)]
    fn descriptor(&self, index: u8) -> *mut [u64; 2] {
        self.descriptors.start().cast::<[u64; 2]>().as_ptr().wrapping_add(index.into())
    }

    #[inline(always)]
    pub fn is_full(&self) -> bool {
        self.next.wrapping_add(1) == self.oldest
    }

    /// # Safety
    /// The card does not have the descriptor, or is done with it.
    #[inline(always)]
    pub unsafe fn buffer(&mut self, index: u8) -> &mut [u8] {
        let start = self.buffers[usize::from(index)].start();
        // SAFETY: the buffer has this length, and the caller's promise keeps the card out.
        unsafe { slice::from_raw_parts_mut(start.as_ptr(), self.buffer_len) }
    }

    /// Fills in the next descriptor: its buffer's address, and then `command`. The ring is not full.
    #[inline(always)]
    pub fn push(&mut self, command: u64) {
        let address = self.buffers[usize::from(self.next)].bus_address();
        // SAFETY: the descriptor lies in the ring, and the card does not have it.
        unsafe { self.descriptor(self.next).write_volatile([address, command]) };
        self.next = self.next.wrapping_add(1);
    }

    /// The second word of the oldest descriptor, once the card has set the bit `done` in it.
    #[inline(always)]
    pub fn finished(&self, done: u64) -> Option<u64> {
        // SAFETY: the descriptor lies in the ring.
        let word = unsafe { self.descriptor(self.oldest).cast::<u64>().add(1).read_volatile() };
        fence(Acquire);
        (self.oldest != self.next && word & done != 0).then_some(word)
    }

    /// Rings the doorbell, if there are new descriptors.
    #[inline(always)]
    pub fn publish(&mut self) {
        if self.tail != self.next {
            self.tail = self.next;
            fence(Release);
            self.bar.write(self.registers + TAIL, self.tail.into());
        }
    }

    /// How many descriptors wait for the doorbell.
    #[inline(always)]
    pub fn unpublished(&self) -> u8 {
        self.next.wrapping_sub(self.tail)
    }
}
