//! Protection domains and what is made from them.

use alloc::sync::Arc;

use crate::context::Numbered;
use crate::dmabuf::{DmaBuf, DmaBufRange};
use crate::{
    Access, Buffer, Context, Destination, Device, Error, MemoryKeys, MemoryRegion, Path, Result,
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
        let memory = buffer.memory();
        // SAFETY: the region keeps the buffer until it has deregistered, and lends no references.
        let keys = unsafe { self.device(access)?.register(self.0.number, memory, access)? };
        Ok(self.region(keys, memory.addr().get() as u64, buffer))
    }

    /// As [`register`](Self::register), but requests and packets call the first byte `iova`.
    pub fn register_at(
        &self,
        buffer: Buffer,
        iova: u64,
        access: Access,
    ) -> Result<MemoryRegion<D>> {
        let memory = buffer.memory();
        // SAFETY: as in `register`.
        let keys =
            unsafe { self.device(access)?.register_at(self.0.number, memory, iova, access)? };
        Ok(self.region(keys, iova, buffer))
    }

    /// Registers a whole dma-buf by its handle.
    pub fn register_dmabuf(&self, dmabuf: DmaBuf, access: Access) -> Result<MemoryRegion<D>> {
        let range = DmaBufRange { handle: dmabuf.handle(), offset: 0, len: dmabuf.memory().len() };
        let iova = dmabuf.memory().addr().get() as u64;
        // SAFETY: as in `register`.
        let keys =
            unsafe { self.device(access)?.register_dmabuf(self.0.number, range, iova, access)? };
        Ok(self.region(keys, iova, dmabuf.into()))
    }

    /// The device, if it may be asked to register memory with these rights.
    fn device(&self, access: Access) -> Result<&D> {
        if access.intersects(Access::REMOTE_WRITE | Access::REMOTE_ATOMIC)
            && !access.contains(Access::LOCAL_WRITE)
        {
            return Err(Error::Invalid("remote write and atomic access need local write access"));
        }
        Ok(self.0.context.device())
    }

    fn region(&self, keys: MemoryKeys, iova: u64, buffer: Buffer) -> MemoryRegion<D> {
        MemoryRegion::new(self.0.clone(), keys, iova, buffer)
    }

    /// Creates the address of a UD or DC peer, or of a group. This may wait for address resolution.
    pub fn create_ah(&self, path: &Path) -> Result<AddressHandle<D>> {
        let number = self.0.context.device().create_ah(self.0.number, path)?;
        let handle = Numbered::new(&self.0.context, number, D::destroy_ah);
        Ok(AddressHandle { handle, _pd: self.0.clone() })
    }
}

/// The address of a UD or DC peer, or of a multicast group.
pub struct AddressHandle<D: Device> {
    handle: Numbered<D>,
    _pd: Arc<Numbered<D>>,
}

impl<D: Device> AddressHandle<D> {
    /// A queue pair at this address.
    pub fn destination(&self, qp_number: u32, qkey: u32) -> Destination {
        Destination::Datagram { handle: self.handle.number, qp_number, qkey }
    }

    /// The DC target with this number and access key at this address.
    pub fn dc_target(&self, target: u32, key: u64) -> Destination {
        Destination::Dc { handle: self.handle.number, target, key: key.to_be_bytes() }
    }
}
