//! Scatter-to-CQE: the card puts a short message in its CQE, and the driver copies it to the buffers.

use alloc::sync::Arc;
use core::cell::Cell;
use core::ptr::NonNull;

use ibv_hermit::{Sge, Status};

use super::Segment;
use super::receive::END_OF_LIST;
use crate::Bus;
use crate::hca::Hca;
use crate::keys::Region;

/// `cs_res` for up to 32 bytes, as many as a CQE of 64 bytes holds.
pub const SCATTER_32_BYTES: u8 = 1;

/// Where a receive queue has its scatter lists.
#[derive(Clone, Copy)]
pub struct ScatterLists {
    /// The first WQE's.
    pub start: NonNull<Segment>,
    /// The number of WQEs, a power of two, and the segments in each WQE and in its list.
    pub entries: usize,
    pub stride: usize,
    pub len: usize,
    pub pd: u32,
}

// SAFETY: a list is read only between the completion of its WQE and the release of that WQE.
unsafe impl Send for ScatterLists {}
// SAFETY: as above.
unsafe impl Sync for ScatterLists {}

impl<B: Bus> Hca<B> {
    /// Copies a message to the buffers of the completed WQE `index`, with the checks that the card
    /// would make. `last` is the region that this CQ has used last, which saves a shared lock.
    #[inline]
    pub(super) fn scatter(
        &self,
        (lists, index): (&ScatterLists, usize),
        mut message: &[u8],
        last: &Cell<Option<Arc<Region>>>,
    ) -> Status {
        let first = (index & (lists.entries - 1)) * lists.stride;
        for position in first..first + lists.len {
            // SAFETY: the segment lies in the ring, which lives while its queue has CQEs.
            let [words, address] = unsafe { lists.start.add(position).read() };
            let [length, key] = [words as u32, (words >> 32) as u32].map(u32::from_be);
            let range = Sge { address: u64::from_be(address), length, key };
            if range == END_OF_LIST {
                break;
            }
            let part;
            (part, message) = message.split_at(message.len().min(length as usize));
            let write =
                |region: &Arc<Region>| region.write(&self.platform, (lists.pd, &range), part);
            match last.take().filter(write).or_else(|| self.region(key).filter(write)) {
                None if self.null_key.get() != Some(&key) => return Status::LocalProtection,
                region => last.set(region),
            }
            if message.is_empty() {
                return Status::Success;
            }
        }
        if message.is_empty() { Status::Success } else { Status::LocalLength }
    }
}
