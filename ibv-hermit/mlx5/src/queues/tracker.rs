//! What a poll must know of the requests that were posted.
//!
//! Every completion entry carries a number that the driver chose for its queue, the user index.
//! That leads to the queue's tracker with one load, and without a lock.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::cell::UnsafeCell;
use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Release};
use core::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64};

use ibv_hermit::{CompletionKind, Error, Result, reserved};
use spin::mutex::SpinMutex;

use super::shared::SharedQueue;
use crate::hca::Slots;

pub const MAX_QUEUES: usize = 1 << 16;

/// A request in a send queue.
#[derive(Clone, Copy, Default)]
pub struct Sent {
    pub id: u64,
    pub length: u32,
    /// The requests posted so far, with this one.
    pub count: u32,
    pub kind: CompletionKind,
}

pub struct Tracker {
    /// What completions give as the QP's number.
    pub qp_number: u32,
    /// Whether entries name the QP instead: an XRC queue has none, a DC target no number yet.
    pub serves_many: bool,
    /// By a request's first block. A power of two, and never empty.
    pub sent: Box<[UnsafeCell<Sent>]>,
    /// The count of the newest send that has been polled.
    pub sends_done: AtomicU32,
    /// The identifiers of receives. A power of two, and never empty.
    pub receives: Box<[AtomicU64]>,
    pub receives_done: AtomicU32,
    /// Takes the place of `receives`.
    pub shared: Option<Arc<SharedQueue>>,
}

// SAFETY: an entry of `sent` is written before the card is given its request, read only after the
// card has completed it, and not written again before `sends_done` has passed it.
unsafe impl Sync for Tracker {}

pub fn table<T>(len: usize, entry: impl FnMut() -> T) -> Result<Box<[T]>> {
    let mut entries: Vec<T> = reserved(len)?;
    entries.resize_with(len, entry);
    Ok(entries.into())
}

impl Tracker {
    pub fn new(blocks: u32, receives: u32, shared: Option<Arc<SharedQueue>>) -> Result<Self> {
        Ok(Self {
            qp_number: 0,
            serves_many: false,
            sent: table(blocks.max(1) as usize, UnsafeCell::default)?,
            sends_done: 0.into(),
            receives: table(receives.max(1) as usize, AtomicU64::default)?,
            receives_done: 0.into(),
            shared,
        })
    }

    #[inline(always)]
    pub fn sent_at(&self, block: u32) -> *mut Sent {
        // SAFETY: the length is a power of two.
        unsafe { self.sent.get_unchecked(block as usize & (self.sent.len() - 1)).get() }
    }

    #[inline(always)]
    pub fn receive_at(&self, count: u32) -> &AtomicU64 {
        // SAFETY: the length is a power of two.
        unsafe { self.receives.get_unchecked(count as usize & (self.receives.len() - 1)) }
    }
}

/// The trackers of a card, by user index.
pub struct Trackers {
    by_index: Box<[AtomicPtr<Tracker>; MAX_QUEUES]>,
    owners: SpinMutex<Slots<Option<Arc<Tracker>>>>,
}

impl Trackers {
    pub fn new() -> Result<Self> {
        let by_index = table(MAX_QUEUES, AtomicPtr::default)?.try_into();
        Ok(Self { by_index: by_index.expect("it has that length"), owners: Default::default() })
    }

    /// # Safety
    /// The caller holds a completion queue with an entry of this index, and keeps the tracker no
    /// longer. A tracker is removed only after its entries have been purged.
    #[inline(always)]
    pub unsafe fn get(&self, index: u16) -> Option<&Tracker> {
        // SAFETY: the caller's promise.
        unsafe { self.by_index[usize::from(index)].load(Acquire).as_ref() }
    }
}

impl<B: crate::Bus> crate::hca::Hca<B> {
    /// Chooses a user index, and has `create` make the queue that uses it.
    pub(super) fn with_new_index<T>(&self, create: impl FnOnce(u32) -> Result<T>) -> Result<T> {
        let index = self.lock(&self.trackers.owners).insert(None);
        Error::check_limit("number of queues", u64::from(index) + 1, MAX_QUEUES as u64)
            .and_then(|()| create(index))
            .inspect_err(|_| self.lock(&self.trackers.owners).remove(index))
    }

    pub(super) fn track(&self, index: u32, tracker: Tracker) -> Arc<Tracker> {
        let tracker = Arc::new(tracker);
        self.trackers.by_index[index as usize].store(Arc::as_ptr(&tracker).cast_mut(), Release);
        if let Some(owner) = self.lock(&self.trackers.owners).get_mut(index) {
            *owner = Some(tracker.clone());
        }
        tracker
    }

    /// No completion queue may hold an entry with this index any more.
    pub(super) fn untrack(&self, index: u32) {
        self.trackers.by_index[index as usize].store(ptr::null_mut(), Release);
        self.lock(&self.trackers.owners).remove(index);
    }
}
