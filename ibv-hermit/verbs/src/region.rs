//! Memory regions.

use alloc::sync::Arc;
use core::ptr;
use core::sync::atomic::{Ordering, fence};

use crate::context::Numbered;
use crate::{Buffer, Device, MemoryKeys, RemoteAddress, Sge};

struct Registration<D: Device> {
    pd: Arc<Numbered<D>>,
    keys: MemoryKeys,
}

/// Registered memory. The device may change it at any time, so it is copied in and out and never
/// borrowed. The accessors panic on a range beyond the region.
pub struct MemoryRegion<D: Device> {
    /// Dropped before the buffer.
    registration: Registration<D>,
    iova: u64,
    buffer: Buffer,
}

impl<D: Device> MemoryRegion<D> {
    pub(crate) fn new(pd: Arc<Numbered<D>>, keys: MemoryKeys, iova: u64, buffer: Buffer) -> Self {
        Self { registration: Registration { pd, keys }, iova, buffer }
    }

    /// Ends the registration and gives the memory back.
    pub fn deregister(self) -> Buffer {
        self.buffer
    }

    /// The local and the remote key.
    pub fn keys(&self) -> MemoryKeys {
        self.registration.keys
    }

    /// The length in bytes.
    pub fn size(&self) -> usize {
        self.buffer.size()
    }

    /// A range for a local work request.
    #[inline]
    pub fn sge(&self, offset: usize, length: u32) -> Sge {
        Sge { address: self.address(offset, length as usize), length, key: self.keys().local }
    }

    /// What the peer needs to reach the byte at `offset`.
    pub fn remote_address(&self, offset: usize) -> RemoteAddress {
        RemoteAddress { address: self.address(offset, 0), key: self.keys().remote }
    }

    /// Copies bytes out.
    #[inline]
    pub fn read(&self, offset: usize, out: &mut [u8]) {
        let source = self.at(offset, out.len());
        fence(Ordering::Acquire);
        // SAFETY: `at` checked the range, and `out` cannot lie in a region, which is never lent.
        unsafe { ptr::copy_nonoverlapping(source, out.as_mut_ptr(), out.len()) }
    }

    /// Copies bytes in.
    #[inline]
    pub fn write(&self, offset: usize, bytes: &[u8]) {
        let target = self.at(offset, bytes.len());
        // SAFETY: as in `read`.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), target, bytes.len()) }
        fence(Ordering::Release);
    }

    /// Reads one byte afresh, as a loop that waits for a remote write must.
    #[inline]
    pub fn byte(&self, offset: usize) -> u8 {
        // SAFETY: `at` checked the range.
        unsafe { self.at(offset, 1).read_volatile() }
    }

    /// Reads an aligned 64-bit word afresh and in one piece.
    #[inline]
    pub fn word(&self, offset: usize) -> u64 {
        let word = self.at(offset, 8).cast::<u64>();
        assert!(word.is_aligned(), "offset {offset} is not aligned");
        // SAFETY: the range and the alignment were just checked.
        unsafe { word.read_volatile() }
    }

    #[inline]
    fn address(&self, offset: usize, length: usize) -> u64 {
        self.at(offset, length);
        self.iova.wrapping_add(offset as u64)
    }

    #[inline]
    fn at(&self, offset: usize, length: usize) -> *mut u8 {
        let inside = offset <= self.size() && length <= self.size() - offset;
        assert!(inside, "{length} bytes at offset {offset} lie beyond the memory region");
        self.buffer.start().as_ptr().wrapping_add(offset)
    }
}

impl<D: Device> Drop for Registration<D> {
    fn drop(&mut self) {
        self.pd.context.device().deregister(self.keys);
    }
}
