//! Protection domains and what lives in them: memory regions and address handles.

use alloc::sync::Arc;
use core::ptr::{self, NonNull};
use core::sync::atomic::{Ordering, fence};

use crate::context::Numbered;
use crate::{
    Access, Buffer, Context, Destination, Device, Error, MemoryKeys, Path, RemoteAddress, Result,
    Sge,
};

/// Queue pairs reach only the memory regions of their own protection domain.
pub struct ProtectionDomain<D: Device>(pub(crate) Arc<Numbered<D>>);

/// XRC receivers reach only the shared receive queues of their own XRC domain.
pub struct XrcDomain<D: Device>(pub(crate) Arc<Numbered<D>>);

impl<D: Device> Context<D> {
    /// Creates a protection domain.
    pub fn create_pd(&self) -> Result<ProtectionDomain<D>> {
        let number = self.device().create_pd()?;
        Ok(ProtectionDomain(Arc::new(Numbered::new(self, number, D::destroy_pd))))
    }

    /// Creates an XRC domain.
    pub fn create_xrc_domain(&self) -> Result<XrcDomain<D>> {
        let number = self.device().create_xrc_domain()?;
        Ok(XrcDomain(Arc::new(Numbered::new(self, number, D::destroy_xrc_domain))))
    }
}

impl<D: Device> ProtectionDomain<D> {
    /// Registers `buffer`, which the region owns from now on.
    pub fn register(&self, buffer: Buffer, access: Access) -> Result<MemoryRegion<D>> {
        if access.intersects(Access::REMOTE_WRITE | Access::REMOTE_ATOMIC)
            && !access.contains(Access::LOCAL_WRITE)
        {
            return Err(Error::Invalid("remote write and atomic access need local write access"));
        }
        let memory = NonNull::slice_from_raw_parts(buffer.start(), buffer.size());
        // SAFETY: the region keeps the buffer until it has deregistered, and lends no references.
        let keys = unsafe { self.0.context.device().register(self.0.number, memory, access)? };
        Ok(MemoryRegion { pd: self.0.clone(), keys, buffer })
    }

    /// Creates the address of a UD peer. This may wait for address resolution.
    pub fn create_ah(&self, path: &Path) -> Result<AddressHandle<D>> {
        let number = self.0.context.device().create_ah(self.0.number, path)?;
        let handle = Numbered::new(&self.0.context, number, D::destroy_ah);
        Ok(AddressHandle { handle, _pd: self.0.clone() })
    }
}

/// The address of a UD peer.
pub struct AddressHandle<D: Device> {
    handle: Numbered<D>,
    _pd: Arc<Numbered<D>>,
}

impl<D: Device> AddressHandle<D> {
    /// A queue pair at this address.
    pub fn destination(&self, qp_number: u32, qkey: u32) -> Destination {
        Destination::Datagram { handle: self.handle.number, qp_number, qkey }
    }
}

/// Registered memory. The device may change it at any time, so it is copied in and out and never
/// borrowed. The accessors panic on a range beyond the region.
pub struct MemoryRegion<D: Device> {
    pd: Arc<Numbered<D>>,
    keys: MemoryKeys,
    buffer: Buffer,
}

impl<D: Device> MemoryRegion<D> {
    /// The length in bytes.
    pub fn size(&self) -> usize {
        self.buffer.size()
    }

    /// A range for a local work request.
    #[inline]
    pub fn sge(&self, offset: usize, length: u32) -> Sge {
        let address = self.at(offset, length as usize).addr() as u64;
        Sge { address, length, key: self.keys.local }
    }

    /// What the peer needs to reach the byte at `offset`.
    pub fn remote_address(&self, offset: usize) -> RemoteAddress {
        RemoteAddress { address: self.at(offset, 0).addr() as u64, key: self.keys.remote }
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
    fn at(&self, offset: usize, length: usize) -> *mut u8 {
        let inside = offset <= self.size() && length <= self.size() - offset;
        assert!(inside, "{length} bytes at offset {offset} lie beyond the memory region");
        self.buffer.start().as_ptr().wrapping_add(offset)
    }
}

impl<D: Device> Drop for MemoryRegion<D> {
    fn drop(&mut self) {
        self.pd.context.device().deregister(self.keys);
    }
}
