//! Memory as a device sees it: one range of bus addresses, or a list of pages.

use alloc::vec::Vec;
use core::ptr::NonNull;

use crate::Platform;
use ibv_hermit::fallible::reserved;
use ibv_hermit::{Buffer, Error, Result};

/// The smallest page.
pub const PAGE: usize = 4096;

/// The bus addresses of the pages that a range of memory touches.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PageList {
    /// log2 of the page size in bytes.
    pub log_size: u32,
    /// Where each page starts.
    pub addresses: Vec<u64>,
}

impl PageList {
    /// Lists the pages of `memory` (RAM or a BAR) for a device that addresses its first byte as
    /// `iova`. The pages are as large as the memory allows, up to `1 << max_log_size` bytes.
    pub fn of(
        platform: &impl Platform,
        memory: NonNull<[u8]>,
        iova: u64,
        max_log_size: u32,
    ) -> Result<Self> {
        let start = memory.addr().get();
        Self::translated(
            |offset| platform.bus_address(start + offset),
            memory.len(),
            iova,
            max_log_size,
        )
    }

    fn translated(
        bus_address: impl Fn(usize) -> Result<u64>,
        len: usize,
        iova: u64,
        max_log_size: u32,
    ) -> Result<Self> {
        if len == 0 || iova.checked_add(len as u64 - 1).is_none() {
            return Err(Error::Invalid("a region needs a length, and must not wrap around"));
        }
        let later_pages = |size: usize| (size - iova as usize % size..len).step_by(size);
        let mut shift = bus_address(0)?.wrapping_sub(iova);
        // The page size is limited by the alignment of `shift` (bus address minus IOVA), and of
        // every address at which the memory is not contiguous.
        let mut alignment = shift | 1 << max_log_size;
        if !alignment.is_multiple_of(PAGE as u64) {
            return Err(Error::Invalid(
                "a region's address must have the same offset in its 4 KiB page as its memory",
            ));
        }
        for offset in later_pages(PAGE) {
            let address = iova + offset as u64;
            let next_shift = bus_address(offset)?.wrapping_sub(address);
            if next_shift != shift {
                shift = next_shift;
                alignment |= shift | address;
            }
        }
        let log_size = alignment.trailing_zeros();
        let size = 1 << log_size;
        let mut addresses = reserved(len / size + 2)?;
        for offset in [0].into_iter().chain(later_pages(size)) {
            addresses.push(bus_address(offset)? & !(size as u64 - 1));
        }
        Ok(Self { log_size, addresses })
    }
}

/// Zeroed, page-aligned memory that is contiguous for a device too. It is freed when it is dropped, so
/// the device must be done with it by then.
pub struct ContiguousBuffer {
    buffer: Buffer,
    bus_address: u64,
}

impl ContiguousBuffer {
    const TRIES: usize = 4;

    /// Allocates `len` bytes, which should be far fewer than a huge page has.
    pub fn new(platform: &impl Platform, len: usize) -> Result<Self> {
        // The heap is not contiguous everywhere. A buffer that spans a gap stays allocated during
        // the retries, so that the next one lies elsewhere.
        let mut rejected = Vec::new();
        while rejected.len() < Self::TRIES {
            let DmaBuffer { buffer, pages } = DmaBuffer::new(platform, len)?;
            if pages.array_windows().all(|[page, next]| page + PAGE as u64 == *next) {
                return Ok(Self { buffer, bus_address: pages[0] });
            }
            rejected.push(buffer);
        }
        Err(Error::OutOfMemory { bytes: len })
    }

    /// The CPU's pointer to the first byte.
    pub fn start(&self) -> NonNull<u8> {
        self.buffer.start()
    }

    /// The address at which a device reaches the first byte.
    pub fn bus_address(&self) -> u64 {
        self.bus_address
    }
}

/// Zeroed memory for a device that takes lists of 4 KiB pages. It is freed when it is dropped, so
/// the device must be done with it by then.
pub struct DmaBuffer {
    buffer: Buffer,
    pages: Vec<u64>,
}

// SAFETY: a shared reference gives out addresses, and touches no contents.
unsafe impl Sync for DmaBuffer {}

impl DmaBuffer {
    /// Allocates `len` page-aligned bytes.
    pub fn new(platform: &impl Platform, len: usize) -> Result<Self> {
        let buffer = Buffer::new(len)?;
        let iova = buffer.start().addr().get() as u64;
        let pages = PageList::of(platform, buffer.memory(), iova, PAGE.ilog2())?.addresses;
        Ok(Self { buffer, pages })
    }

    /// The CPU's pointer to the byte at `offset`. Panics if `offset` is out of range.
    pub fn at(&self, offset: usize) -> NonNull<u8> {
        assert!(offset < self.buffer.size());
        // SAFETY: the offset was just checked.
        unsafe { self.buffer.start().add(offset) }
    }

    /// The bus address of the byte at `offset`.
    pub fn bus_address(&self, offset: usize) -> u64 {
        self.pages[offset / PAGE] + (offset % PAGE) as u64
    }

    /// The bus address of each page.
    pub fn pages(&self) -> &[u64] {
        &self.pages
    }

    /// Copies bytes into the buffer. Panics if they run past its end.
    pub fn write(&mut self, offset: usize, bytes: &[u8]) {
        assert!(bytes.len() <= self.buffer.size().saturating_sub(offset));
        // SAFETY: the range was just checked, and no reference points into it.
        unsafe { self.at(offset).as_ptr().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) }
    }

    /// Copies bytes out of the buffer. Panics if they run past its end.
    pub fn read(&self, offset: usize, out: &mut [u8]) {
        assert!(out.len() <= self.buffer.size().saturating_sub(offset));
        // SAFETY: as in `write`.
        unsafe { self.at(offset).as_ptr().copy_to_nonoverlapping(out.as_mut_ptr(), out.len()) }
    }

    /// Reads one byte with a volatile load, for loops that poll for the device's writes.
    pub fn byte(&self, offset: usize) -> u8 {
        // SAFETY: `at` checks the offset.
        unsafe { self.at(offset).read_volatile() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Memory that starts at bus address 0x40_0100, and jumps by `jump` at offset `seam`.
    fn list(len: usize, iova: u64, seam: usize, jump: u64) -> Result<(u32, Vec<u64>)> {
        let bus = |offset| Ok(0x40_0100 + offset as u64 + if offset < seam { 0 } else { jump });
        PageList::translated(bus, len, iova, 21).map(|list| (list.log_size, list.addresses))
    }

    #[test]
    fn pages_are_as_large_as_the_seams_and_the_address_allow() {
        assert_eq!(list(0x20_0000, 0x100, !0, 0), Ok((21, [0x40_0000, 0x60_0000].into())));
        assert_eq!(list(0x1f01, 0x2100, !0, 0), Ok((13, [0x40_0000, 0x40_2000].into())));
        assert_eq!(list(0x5000, 0x100, 0x3f00, 0x10_0000), Ok((14, [0x40_0000, 0x50_4000].into())));
        assert_eq!(
            list(0x2000, 0x100, 0x1f00, 0x1000).unwrap().1,
            [0x40_0000, 0x40_1000, 0x40_3000]
        );
        assert!(list(16, 0x101, !0, 0).is_err() && list(0, 0x100, !0, 0).is_err());
    }
}
