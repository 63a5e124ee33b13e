//! Memory windows. A window names its region by key, so it ends with the region.

use alloc::boxed::Box;
use core::ptr::NonNull;

use ibv_hermit::{Access, Binding, RemoteAddress, Result, WindowType};

use super::{Denied, Domain, Region, Regions, index_of};
use crate::Engine;

pub struct Window {
    kind: WindowType,
    /// With the queue pair that has bound it.
    binding: Option<(Binding, u32)>,
}

fn allow(condition: bool) -> Result<(), Denied> {
    if condition { Ok(()) } else { Err(Denied) }
}

impl Engine {
    /// Creates a window that is not bound, and returns its key. [`deregister`](Self::deregister)
    /// destroys it.
    pub fn create_window(&mut self, pd: u32, kind: WindowType) -> Result<u32> {
        self.shared.regions.insert(Region {
            key: 0,
            pd,
            access: Access::empty(),
            iova: 0,
            memory: NonNull::slice_from_raw_parts(NonNull::dangling(), 0),
            window: Some(Box::new(Window { kind, binding: None })),
        })
    }
}

impl Regions {
    fn window(&mut self, pd: u32, key: u32) -> Option<(&mut u32, &mut Window)> {
        let entry = self.table.get_mut(index_of(key)).filter(|it| (it.key, it.pd) == (key, pd))?;
        Some((&mut entry.key, entry.window.as_mut()?))
    }

    pub fn bind(&mut self, pd: u32, qp: u32, binding: &Binding) -> Result<(), Denied> {
        let mut needed = Access::WINDOW_BIND;
        needed.set(
            Access::LOCAL_WRITE,
            binding.access.intersects(Access::REMOTE_WRITE | Access::REMOTE_ATOMIC),
        );
        let place = RemoteAddress { address: binding.address, key: binding.region };
        self.of(pd).locate(place, binding.length as usize, needed)?;
        let (key, window) = self.window(pd, binding.old_key).ok_or(Denied)?;
        allow(window.kind == binding.kind && index_of(binding.key) == index_of(*key))?;
        allow(window.kind == WindowType::One || (window.binding.is_none() && binding.length > 0))?;
        (*key, window.binding) = (binding.key, Some((*binding, qp)));
        Ok(())
    }

    #[cold]
    pub fn invalidate(&mut self, pd: u32, key: u32) -> Result<(), Denied> {
        match self.window(pd, key) {
            Some((_, window)) => {
                allow(window.kind == WindowType::Two).map(|()| window.binding = None)
            }
            None => self.of(pd).foreign()?.invalidate(pd, key),
        }
    }
}

impl Domain<'_> {
    #[cold]
    #[inline(never)]
    pub(super) fn locate_in_window(
        self,
        place: RemoteAddress,
        len: usize,
        needed: Access,
    ) -> Result<*mut u8, Denied> {
        let entry = self.regions.table.get(index_of(place.key)).filter(|entry| entry.pd == self.pd);
        let (binding, qp) = entry.and_then(|entry| entry.window.as_ref()?.binding).ok_or(Denied)?;
        let rights = binding.access & (Access::all() - Access::LOCAL_WRITE);
        let end = place
            .address
            .checked_sub(binding.address)
            .and_then(|offset| offset.checked_add(len as u64));
        allow(binding.key == place.key && !needed.is_empty() && rights.contains(needed))?;
        allow(end.is_some_and(|end| end <= binding.length.into()))?;
        allow(binding.kind == WindowType::One || qp == self.qp)?;
        // The region's index may have gone to another since, which then must allow as much.
        let local =
            if needed == Access::REMOTE_READ { Access::empty() } else { Access::LOCAL_WRITE };
        self.locate(
            RemoteAddress { key: binding.region, ..place },
            len,
            Access::WINDOW_BIND | local,
        )
    }
}
