//! Memory whose allocation may fail without ending the program.

use alloc::alloc::{Layout, alloc_zeroed, dealloc};
use alloc::vec::Vec;
use core::ptr::NonNull;
use core::slice;

use crate::{Error, Result};

/// An empty vector with room for `capacity` items.
pub fn reserved<T>(capacity: usize) -> Result<Vec<T>> {
    let mut items = Vec::new();
    items
        .try_reserve_exact(capacity)
        .map_err(|_| Error::OutOfMemory { bytes: capacity.saturating_mul(size_of::<T>()) })?;
    Ok(items)
}

/// A vector of `len` copies of `value`.
pub fn filled<T: Clone>(len: usize, value: T) -> Result<Vec<T>> {
    let mut items = reserved(len)?;
    items.resize(len, value);
    Ok(items)
}

/// Aligned, zeroed heap memory, ready to be registered.
#[derive(Debug)]
pub struct Buffer {
    start: NonNull<u8>,
    layout: Layout,
}

// SAFETY: a buffer owns its allocation, as a `Box<[u8]>` does.
unsafe impl Send for Buffer {}

impl Buffer {
    /// `len` bytes that start on a 4 KiB page.
    pub fn new(len: usize) -> Result<Self> {
        Self::aligned(len, 4096)
    }

    /// `len` bytes that start on a multiple of `alignment`, a power of two.
    pub fn aligned(len: usize, alignment: usize) -> Result<Self> {
        let layout = Layout::from_size_align(len, alignment)
            .ok()
            .filter(|_| len > 0)
            .ok_or(Error::Invalid("a buffer needs a length and a power-of-two alignment"))?;
        // SAFETY: the layout's size is not zero.
        let start = unsafe { alloc_zeroed(layout) };
        let start = NonNull::new(start).ok_or(Error::OutOfMemory { bytes: len })?;
        Ok(Self { start, layout })
    }

    /// The address of the first byte.
    pub fn start(&self) -> NonNull<u8> {
        self.start
    }

    /// The length in bytes.
    pub fn size(&self) -> usize {
        self.layout.size()
    }

    /// The contents.
    pub fn as_mut_slice(&mut self) -> &mut [u8] {
        // SAFETY: the allocation is initialised, and `&mut self` makes the access exclusive.
        unsafe { slice::from_raw_parts_mut(self.start.as_ptr(), self.size()) }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: `aligned` allocated this with the same layout.
        unsafe { dealloc(self.start.as_ptr(), self.layout) }
    }
}
