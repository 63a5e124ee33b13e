//! Registered memory. Every access checks the key, the domain, the rights and the bounds first.

mod windows;

use alloc::boxed::Box;
use core::ops::Range;
use core::ptr::{self, NonNull};

use ibv_hermit::provider::memory;
use ibv_hermit::{Access, Error, MemoryKeys, RemoteAddress, Result, Sge};
use slab::Slab;

use self::windows::Window;
use crate::{Engine, limits};

/// An access that the region's key does not allow. Nothing was touched.
#[derive(Clone, Copy, Debug)]
pub struct Denied;

/// Memory whose keys and pages are managed outside the engine, such as by a model of a card. Each
/// call checks the key, the PD, the rights and the bounds. An access is local if `needed` has no
/// remote right.
pub trait ForeignMemory: Send {
    /// Whether `len` bytes at `place` may be accessed.
    fn check(&self, pd: u32, place: RemoteAddress, len: u32, needed: Access) -> Result<(), Denied>;

    /// Copies the bytes at `at` into `out`.
    fn read(
        &self,
        pd: u32,
        at: RemoteAddress,
        out: &mut [u8],
        needed: Access,
    ) -> Result<(), Denied>;

    /// Copies `bytes` to `at`.
    fn write(&self, pd: u32, at: RemoteAddress, bytes: &[u8], needed: Access)
    -> Result<(), Denied>;

    /// Invalidates a key, as the peer asks.
    fn invalidate(&self, pd: u32, key: u32) -> Result<(), Denied>;
}

struct Region {
    key: u32,
    pd: u32,
    access: Access,
    /// The address that requests use for the region's first byte.
    iova: u64,
    memory: NonNull<[u8]>,
    /// A window has its key from the same table. It has no memory of its own.
    window: Option<Box<Window>>,
}

// SAFETY: registration hands the memory over to the engine, whichever thread runs that.
unsafe impl Send for Region {}

#[derive(Default)]
pub struct Regions {
    table: Slab<Region>,
    /// The low byte of the newest key. It varies, so that a stale key does not match a new region
    /// that reuses its index.
    variant: u8,
    foreign: Option<Box<dyn ForeignMemory>>,
}

/// Index 0 is left out, so that key 0 is never valid.
fn index_of(key: u32) -> usize {
    ((key >> 8) as usize).wrapping_sub(1)
}

impl Engine {
    /// Registers memory. Requests and packets address its first byte as `iova`.
    ///
    /// # Safety
    /// The memory stays valid, and no Rust reference points into it, until it is deregistered.
    pub unsafe fn register(
        &mut self,
        pd: u32,
        memory: NonNull<[u8]>,
        iova: u64,
        access: Access,
    ) -> Result<MemoryKeys> {
        let key = self.shared.regions.insert(Region {
            key: 0,
            pd,
            access,
            iova,
            memory,
            window: None,
        })?;
        Ok(MemoryKeys { local: key, remote: key })
    }

    /// Sets the fallback that handles every access which no registered region allows.
    pub fn set_foreign_memory(&mut self, memory: Box<dyn ForeignMemory>) {
        self.shared.regions.foreign = Some(memory);
    }

    /// Reads a registered byte by its local key.
    pub fn load_byte(&self, pd: u32, place: RemoteAddress) -> Result<u8, Denied> {
        let mut byte = [0];
        self.shared.regions.of(pd).read(place, &mut byte, Access::empty()).map(|()| byte[0])
    }

    /// Writes a registered byte, as a peer may.
    pub fn store_byte(&self, pd: u32, place: RemoteAddress, byte: u8) -> Result<(), Denied> {
        self.shared.regions.of(pd).write(place, &[byte], Access::REMOTE_WRITE)
    }

    /// Ends all access through these keys.
    pub fn deregister(&mut self, keys: MemoryKeys) {
        self.shared.regions.table.try_remove(index_of(keys.local));
    }
}

/// The regions of one protection domain.
#[derive(Clone, Copy)]
pub struct Domain<'a> {
    regions: &'a Regions,
    pd: u32,
    /// The queue pair on which a remote access has come.
    qp: u32,
}

impl Regions {
    #[inline]
    pub fn of(&self, pd: u32) -> Domain<'_> {
        self.through(0, pd)
    }

    /// The regions and the windows that a peer reaches through a queue pair.
    #[inline(always)]
    pub fn through(&self, qp: u32, pd: u32) -> Domain<'_> {
        Domain { regions: self, pd, qp }
    }

    /// Gives a region its key, and returns that.
    fn insert(&mut self, region: Region) -> Result<u32> {
        Error::check_limit("memory region", self.table.len() as u64 + 1, limits::REGIONS.into())?;
        self.variant = self.variant.wrapping_add(1);
        let key = (self.table.vacant_key() as u32 + 1) << 8 | u32::from(self.variant);
        self.table.insert(Region { key, ..region });
        Ok(key)
    }
}

impl<'a> Domain<'a> {
    #[cold]
    fn foreign(self) -> Result<&'a dyn ForeignMemory, Denied> {
        self.regions.foreign.as_deref().ok_or(Denied)
    }

    /// An empty range is always allowed, as the specification says, and is never dereferenced.
    #[inline(always)]
    fn locate(self, place: RemoteAddress, len: usize, needed: Access) -> Result<*mut u8, Denied> {
        if len == 0 {
            return Ok(ptr::dangling_mut());
        }
        let region = self.regions.table.get(index_of(place.key)).ok_or(Denied)?;
        let start = region.memory.cast::<u8>().as_ptr();
        let offset = place.address.wrapping_sub(region.iova) as usize;
        let allowed = region.key == place.key
            && region.pd == self.pd
            && region.access.contains(needed)
            && offset <= region.memory.len()
            && len <= region.memory.len() - offset;
        if allowed {
            Ok(start.wrapping_add(offset))
        } else {
            self.locate_in_window(place, len, needed)
        }
    }

    #[inline]
    pub fn check(self, place: RemoteAddress, len: u32, needed: Access) -> Result<(), Denied> {
        let located = self.locate(place, len as usize, needed);
        located.map(drop).or_else(|_| self.foreign()?.check(self.pd, place, len, needed))
    }

    #[inline(always)]
    pub fn read(self, place: RemoteAddress, out: &mut [u8], needed: Access) -> Result<(), Denied> {
        let Ok(source) = self.locate(place, out.len(), needed) else {
            return self.foreign()?.read(self.pd, place, out, needed);
        };
        // SAFETY: the range is registered, and no reference such as `out` points into a region.
        unsafe { memory::copy(source, out.as_mut_ptr(), out.len()) };
        Ok(())
    }

    #[inline(always)]
    pub fn write(self, place: RemoteAddress, bytes: &[u8], needed: Access) -> Result<(), Denied> {
        let Ok(target) = self.locate(place, bytes.len(), needed) else {
            return self.foreign()?.write(self.pd, place, bytes, needed);
        };
        // SAFETY: as in `read`.
        unsafe { memory::copy(bytes.as_ptr(), target, bytes.len()) };
        Ok(())
    }

    /// Replaces a word with `change(word)`, and returns the old value. This is atomic with respect
    /// to the device's other operations, which is what verbs guarantee.
    pub fn update(
        self,
        place: RemoteAddress,
        change: impl FnOnce(u64) -> u64,
    ) -> Result<u64, Denied> {
        let mut word = [0; 8];
        self.read(place, &mut word, Access::REMOTE_ATOMIC)?;
        let earlier = u64::from_ne_bytes(word);
        self.write(place, &change(earlier).to_ne_bytes(), Access::REMOTE_ATOMIC)?;
        Ok(earlier)
    }

    #[inline]
    pub fn check_list(self, sges: &[Sge], needed: Access) -> Result<(), Denied> {
        sges.iter().try_for_each(|sge| self.check(start_of(sge), sge.length, needed))
    }

    /// Copies out the part of a list that starts `offset` bytes into it.
    pub fn gather(self, sges: &[Sge], offset: u32, out: &mut [u8]) -> Result<(), Denied> {
        each_piece(sges, offset, out.len(), |place, part| {
            self.read(place, &mut out[part], Access::empty())
        })
    }

    /// Copies into the part of a list that starts `offset` bytes into it.
    #[inline]
    pub fn scatter(self, sges: &[Sge], offset: u32, bytes: &[u8]) -> Result<(), Denied> {
        each_piece(sges, offset, bytes.len(), |place, part| {
            self.write(place, &bytes[part], Access::LOCAL_WRITE)
        })
    }
}

/// As `copy_from_slice`, but a short copy makes no function call.
#[inline(always)]
pub fn copy_slice(source: &[u8], target: &mut [u8]) {
    assert_eq!(source.len(), target.len());
    // SAFETY: both are slices of this length, and one is borrowed exclusively.
    unsafe { memory::copy(source.as_ptr(), target.as_mut_ptr(), source.len()) }
}

pub fn start_of(sge: &Sge) -> RemoteAddress {
    RemoteAddress { address: sge.address, key: sge.key }
}

/// Splits the `len` bytes at `offset` among the SGEs. `visit` gets each piece's address and its
/// range within those bytes.
#[inline]
fn each_piece(
    sges: &[Sge],
    mut offset: u32,
    len: usize,
    mut visit: impl FnMut(RemoteAddress, Range<usize>) -> Result<(), Denied>,
) -> Result<(), Denied> {
    let mut done = 0;
    for sge in sges {
        let share = (sge.length.saturating_sub(offset) as usize).min(len - done);
        visit(start_of(sge).offset(offset.into()), done..done + share)?;
        offset = offset.saturating_sub(sge.length);
        done += share;
    }
    if done == len { Ok(()) } else { Err(Denied) }
}
