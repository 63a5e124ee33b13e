//! Descriptors that stand for a source of events, such as a completion channel.

use alloc::sync::Arc;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use super::descriptors;
use super::table::{self, Entry};

pub struct Source<F: ?Sized = dyn Fn() -> bool + Send + Sync> {
    pub nonblocking: AtomicBool,
    pub is_readable: F,
}

/// A descriptor on which `poll` and `O_NONBLOCK` work, and nothing else. It closes when dropped.
pub struct Descriptor(i32, Arc<Source>);

impl Descriptor {
    /// Creates a descriptor that `poll` reports as readable whenever `is_readable` returns true.
    pub fn new(is_readable: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        let source: Arc<Source> = Arc::new(Source { nonblocking: false.into(), is_readable });
        Self(table::insert(Entry::Watched(source.clone())), source)
    }

    /// The descriptor's number.
    pub fn fd(&self) -> i32 {
        self.0
    }

    /// Whether the program has set `O_NONBLOCK`.
    pub fn is_nonblocking(&self) -> bool {
        self.1.nonblocking.load(Relaxed)
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        // The program may have closed it, and the number may be another's by now.
        if matches!(table::get(self.0), Some(Entry::Watched(source)) if Arc::ptr_eq(&source, &self.1))
        {
            descriptors::sys_close(self.0);
        }
    }
}
