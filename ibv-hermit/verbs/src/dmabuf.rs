//! dma-bufs, as Linux calls them: memory that is exported by a handle, such as a device's memory.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::string::String;
use core::fmt;
use core::ptr::NonNull;

use spin::mutex::SpinMutex;

use crate::{Buffer, Error, Result};

/// Handles start far above file and socket descriptors, so passing one of those by mistake fails.
const FIRST_HANDLE: i32 = 1 << 24;

struct Mapping(NonNull<[u8]>);

// SAFETY: a mapping belongs to no thread.
unsafe impl Send for Mapping {}

/// Hermit has no kernel object behind a handle, so drivers look the memory up here.
static EXPORTED: SpinMutex<BTreeMap<i32, Mapping>> = SpinMutex::new(BTreeMap::new());

/// Withdraws a handle from the table when it is dropped.
struct Export(i32);

impl Drop for Export {
    fn drop(&mut self) {
        EXPORTED.lock().remove(&self.0);
    }
}

/// Memory with a handle for devices and a mapping for the CPU.
pub struct DmaBuf {
    handle: i32,
    memory: NonNull<[u8]>,
    _owner: Box<dyn Send>,
}

// SAFETY: it owns its memory, as a `Box<[u8]>` does.
unsafe impl Send for DmaBuf {}

impl fmt::Debug for DmaBuf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DmaBuf")
            .field("handle", &self.handle)
            .field("memory", &self.memory)
            .finish()
    }
}

impl DmaBuf {
    /// Gives memory a handle that the drivers in this program understand.
    ///
    /// # Safety
    /// The memory stays mapped until `owner` is dropped, and nothing else in the program uses it.
    pub unsafe fn export(memory: NonNull<[u8]>, owner: impl Send + 'static) -> Self {
        let mut exported = EXPORTED.lock();
        let handle = exported.last_key_value().map_or(FIRST_HANDLE, |(last, _)| last + 1);
        exported.insert(handle, Mapping(memory));
        Self { handle, memory, _owner: Box::new((Export(handle), owner)) }
    }

    /// Wraps a dma-buf of the operating system.
    ///
    /// # Safety
    /// `memory` maps the whole of `descriptor`. Both stay valid until `owner` is dropped, and
    /// nothing else in the program uses them.
    pub unsafe fn from_descriptor(
        descriptor: i32,
        memory: NonNull<[u8]>,
        owner: impl Send + 'static,
    ) -> Self {
        Self { handle: descriptor, memory, _owner: Box::new(owner) }
    }

    /// The handle, which `ibv_reg_dmabuf_mr` takes as its `fd`.
    pub fn handle(&self) -> i32 {
        self.handle
    }

    /// The CPU's mapping of the memory.
    pub fn memory(&self) -> NonNull<[u8]> {
        self.memory
    }

    /// Converts the dma-buf to a buffer, so that it can be registered by address.
    pub fn into_buffer(self) -> Buffer {
        Buffer::from(self)
    }
}

/// A part of a dma-buf.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DmaBufRange {
    /// The dma-buf.
    pub handle: i32,
    /// The offset of the range's first byte in the dma-buf.
    pub offset: u64,
    /// Its length.
    pub len: usize,
}

/// Lets a driver look up a range of the memory behind a handle from [`DmaBuf::export`].
pub fn exported(handle: i32, offset: u64, len: usize) -> Result<NonNull<[u8]>> {
    let whole = EXPORTED.lock().get(&handle).map(|mapping| mapping.0);
    let whole = whole.ok_or(Error::Invalid("the handle names no dma-buf"))?;
    Error::check_limit("end of the range", offset.saturating_add(len as u64), whole.len() as u64)?;
    // SAFETY: the offset lies within the mapping.
    Ok(NonNull::slice_from_raw_parts(unsafe { whole.cast::<u8>().add(offset as usize) }, len))
}

/// Where a dma-buf's memory lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MemoryKind {
    /// Pinned RAM.
    Host,
    /// The memory of the device with this number, counted from 0.
    Device(u32),
    /// Memory that is shared with the hypervisor's host, or on Linux with other processes.
    Shared,
}

/// An allocation on an Intel GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GpuRequest {
    /// The GPU, counted from 0.
    pub gpu: u32,
    /// Level Zero's three kinds. The number of a `Device` is not read.
    pub kind: MemoryKind,
    /// Bytes.
    pub len: usize,
    /// Whether it is to have a handle. Otherwise it can be registered only by its address.
    pub is_exported: bool,
}

/// Copies to and from an allocation by the GPU. The CPU faults if it touches a GPU's own memory.
pub trait GpuCopies {
    /// Copies `bytes` to this offset.
    fn write(&self, offset: usize, bytes: &[u8]) -> Result<(), String>;
    /// Fills `out` from this offset.
    fn read(&self, offset: usize, out: &mut [u8]) -> Result<(), String>;
}

/// An allocator of dma-bufs.
pub trait MemorySource {
    /// Allocates exactly `len` page-aligned bytes. An error says what is missing and how to fix
    /// that.
    fn allocate(&self, kind: MemoryKind, len: usize) -> Result<DmaBuf, String>;

    /// Allocates through Level Zero.
    fn allocate_on_gpu(
        &self,
        _request: GpuRequest,
    ) -> Result<(DmaBuf, Box<dyn GpuCopies>), String> {
        Err("Level Zero runs only on Linux; use the Linux build, or on Hermit leave out --gpu"
            .into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_handle_reaches_only_its_own_memory_and_only_while_it_lives() {
        let buffer = Buffer::new(100).unwrap();
        let memory = buffer.memory();
        // SAFETY: the buffer is the owner.
        let dmabuf = unsafe { DmaBuf::export(memory, buffer) };
        let handle = dmabuf.handle();
        assert_eq!(exported(handle, 0, 100), Ok(memory));
        assert_eq!(exported(handle, 60, 40).unwrap().addr().get(), memory.addr().get() + 60);
        assert!(exported(handle, 61, 40).is_err() && exported(handle, u64::MAX, 2).is_err());
        drop(dmabuf);
        assert!(exported(handle, 0, 1).is_err());
    }
}
