//! Protection domains and what is made from them.

use alloc::sync::Arc;

use crate::dmabuf::{DmaBuf, DmaBufRange};
use crate::owned::{Numbered, Owned, shared_handles};
use crate::{Access, Buffer, Context, Destination, Device, Error, MemoryRegion, Path, Result};

const PAGE: u64 = 4096;

/// Queue pairs reach only the memory regions of their own protection domain.
pub struct ProtectionDomain<D: Device>(pub(crate) Numbered<D>);

/// XRC receivers reach only the shared receive queues of their own XRC domain.
pub struct XrcDomain<D: Device>(pub(crate) Numbered<D>);

/// The address of a UD or DC peer, or of a multicast group.
pub struct AddressHandle<D: Device>(Arc<Owned<D, u32, Numbered<D>>>);

shared_handles!(ProtectionDomain, XrcDomain, AddressHandle);

impl<D: Device> Context<D> {
    /// Creates a protection domain.
    pub fn create_pd(&self) -> Result<ProtectionDomain<D>> {
        let number = self.device().create_pd()?;
        // SAFETY: the domain is new.
        Ok(ProtectionDomain(unsafe { Owned::new(self, number, D::destroy_pd, ()) }))
    }

    /// Creates an XRC domain.
    pub fn create_xrc_domain(&self) -> Result<XrcDomain<D>> {
        let number = self.device().create_xrc_domain()?;
        // SAFETY: the domain is new.
        Ok(XrcDomain(unsafe { Owned::new(self, number, D::destroy_xrc_domain, ()) }))
    }
}

fn check_access(access: Access) -> Result<()> {
    let peer_writes = access.intersects(Access::REMOTE_WRITE | Access::REMOTE_ATOMIC);
    if peer_writes && !access.contains(Access::LOCAL_WRITE) {
        return Err(Error::Invalid("remote write and atomic access need local write access"));
    }
    Ok(())
}

impl<D: Device> ProtectionDomain<D> {
    /// The device that it belongs to.
    pub fn context(&self) -> &Context<D> {
        &self.0.context
    }

    /// Registers `buffer`, which the region owns from now on.
    pub fn register(&self, buffer: Buffer, access: Access) -> Result<MemoryRegion<D>> {
        let address = buffer.start().addr().get() as u64;
        self.register_at(buffer, address, access)
    }

    /// Like [`register`](Self::register), but requests and packets address the first byte as
    /// `iova`. A card maps whole pages, so `iova` must have the same offset in its 4 KiB page as
    /// the buffer.
    pub fn register_at(
        &self,
        buffer: Buffer,
        iova: u64,
        access: Access,
    ) -> Result<MemoryRegion<D>> {
        check_access(access)?;
        if iova % PAGE != buffer.start().addr().get() as u64 % PAGE {
            return Err(Error::Invalid(
                "a region's address must have the same offset in its 4 KiB page as its memory",
            ));
        }
        // SAFETY: the region keeps the buffer until it has deregistered, and lends no references.
        unsafe {
            let keys = self.0.device().register(*self.0.handle(), buffer.memory(), iova, access)?;
            Ok(MemoryRegion::new(&self.0, keys, iova, buffer))
        }
    }

    /// Registers a whole dma-buf by its handle.
    pub fn register_dmabuf(&self, dmabuf: DmaBuf, access: Access) -> Result<MemoryRegion<D>> {
        check_access(access)?;
        let range = DmaBufRange { handle: dmabuf.handle(), offset: 0, len: dmabuf.memory().len() };
        let iova = dmabuf.memory().addr().get() as u64;
        // SAFETY: as in `register_at`.
        unsafe {
            let keys = self.0.device().register_dmabuf(*self.0.handle(), range, iova, access)?;
            Ok(MemoryRegion::new(&self.0, keys, iova, dmabuf.into()))
        }
    }

    /// The local key of a ConnectX's null region. Through it any address reads as zeros, and what is
    /// written is dropped, so the data crosses no PCIe bus.
    pub fn null_key(&self) -> Result<u32> {
        // SAFETY: the domain is live.
        unsafe { self.0.device().null_key(*self.0.handle()) }
    }

    /// Creates the address of a UD or DC peer, or of a group. This may wait for address resolution.
    pub fn create_ah(&self, path: &Path) -> Result<AddressHandle<D>> {
        // SAFETY: the domain is live, and the new handle keeps it alive.
        unsafe {
            let number = self.0.device().create_ah(*self.0.handle(), path)?;
            Ok(AddressHandle(Owned::new(self.context(), number, D::destroy_ah, self.0.clone())))
        }
    }
}

impl<D: Device> AddressHandle<D> {
    /// The destination for a UD send to a QP at this address. Keep the address handle until the
    /// request has completed.
    pub fn destination(&self, qp_number: u32, qkey: u32) -> Destination {
        Destination::Datagram { handle: *self.0.handle(), qp_number, qkey }
    }

    /// The DC target with this number and access key at this address.
    pub fn dc_target(&self, target: u32, key: u64) -> Destination {
        Destination::Dc { handle: *self.0.handle(), target, key: key.to_be_bytes() }
    }
}
