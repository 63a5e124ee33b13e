//! Trackers, which hold what a poll needs to know about a queue's posted requests.
//!
//! Every CQE carries the user index, a number that the driver chose for the queue. The index finds
//! the queue's tracker with one load and no lock.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::cell::UnsafeCell;
use core::ptr;
use core::sync::atomic::Ordering::Release;
use core::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64};

use ibv_hermit::fallible::reserved;
use ibv_hermit::{Completion, Error, Result};
use spin::mutex::SpinMutex;

use super::scatter::ScatterLists;
use super::shared::SharedQueue;
use crate::hca::Slots;

pub const MAX_QUEUES: usize = 1 << 16;

/// A send's completion, prepared when it is posted so that a poll only copies it. Sends do not use
/// `source_qp`, so that field holds the number of requests posted up to and including this one.
pub type Sent = Completion;

/// The trackers, indexed by the big-endian user index so that a poll need not swap its bytes.
pub type TrackerTable = Arc<[AtomicPtr<Tracker>; MAX_QUEUES]>;

pub struct Tracker {
    /// The QP number to report in completions.
    pub qp_number: u32,
    /// Whether to take the QP number from each CQE instead. An XRC SRQ has no QP number, and a DC
    /// target has none yet when its tracker is created.
    pub serves_many: bool,
    /// Indexed by a WQE's first WQEBB. The length is a power of two, and never 0.
    sent: Box<[UnsafeCell<Sent>]>,
    /// The length of `sent` minus one, used as an index mask.
    last_wqebb: usize,
    /// The number of sends up to and including the newest one that has been polled.
    pub sends_done: AtomicU32,
    /// The request IDs of posted receives. The length is a power of two, and never 0.
    receives: Box<[AtomicU64]>,
    pub receives_done: AtomicU32,
    /// The SRQ, if there is one. It is used instead of `receives`.
    pub shared: Option<Arc<SharedQueue>>,
    /// Those of its own receive queue or of the SRQ, if the card may scatter to the CQE.
    pub scatter_lists: Option<ScatterLists>,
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
    pub fn new(wqebbs: u32, receives: u32, shared: Option<Arc<SharedQueue>>) -> Result<Self> {
        Ok(Self {
            qp_number: 0,
            serves_many: false,
            sent: table(wqebbs.max(1) as usize, UnsafeCell::default)?,
            last_wqebb: wqebbs.max(1) as usize - 1,
            sends_done: 0.into(),
            receives: table(receives.max(1) as usize, AtomicU64::default)?,
            receives_done: 0.into(),
            shared,
            scatter_lists: None,
        })
    }

    pub fn of_qp(mut self, qp_number: u32, serves_many: bool) -> Self {
        self.sent.iter_mut().for_each(|sent| sent.get_mut().qp_number = qp_number);
        Self { qp_number, serves_many, ..self }
    }

    /// A pointer to a WQEBB's slot in `sent`. The pointer may be offset to reach the whole table.
    #[inline(always)]
    pub fn sent_at(&self, block: usize) -> *mut Sent {
        UnsafeCell::raw_get(self.sent.as_ptr().wrapping_add(block & self.last_wqebb))
    }

    #[inline(always)]
    pub fn receive_at(&self, count: u32) -> &AtomicU64 {
        // SAFETY: the length is a power of two.
        unsafe { self.receives.get_unchecked(count as usize & (self.receives.len() - 1)) }
    }
}

/// The trackers of a card, by user index.
pub struct Trackers {
    pub(super) by_index: TrackerTable,
    owners: SpinMutex<Slots<Option<Arc<Tracker>>>>,
}

impl Trackers {
    pub fn new() -> Result<Self> {
        let by_index = Arc::<[_]>::from(table(MAX_QUEUES, AtomicPtr::default)?).try_into();
        Ok(Self { by_index: by_index.expect("it has that length"), owners: Default::default() })
    }

    fn place(&self, index: u32) -> &AtomicPtr<Tracker> {
        &self.by_index[usize::from((index as u16).to_be())]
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
        self.trackers.place(index).store(Arc::as_ptr(&tracker).cast_mut(), Release);
        if let Some(owner) = self.lock(&self.trackers.owners).get_mut(index) {
            *owner = Some(tracker.clone());
        }
        tracker
    }

    /// Frees a user index. No CQ may still hold a CQE with this index.
    pub(super) fn untrack(&self, index: u32) {
        self.trackers.place(index).store(ptr::null_mut(), Release);
        self.lock(&self.trackers.owners).remove(index);
    }
}
