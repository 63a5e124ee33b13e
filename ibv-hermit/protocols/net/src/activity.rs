//! Tells a thread that is about to wait whether something has happened since it last asked.

use alloc::vec::Vec;

/// Whether there has been traffic that a waiting program may not have seen.
#[derive(Default)]
pub struct Activity {
    is_new: bool,
    /// `None` while the program has one thread.
    threads: Option<Threads>,
}

struct Threads {
    current: fn() -> usize,
    /// The threads that have called `take` since the latest traffic.
    informed: Vec<usize>,
}

impl Activity {
    /// From now on each thread gets its own answer. `current` identifies the calling thread.
    pub fn track_threads(&mut self, current: fn() -> usize) {
        self.threads = Some(Threads { current, informed: Vec::new() });
    }

    /// Whether a service thread shares the device with the program.
    #[inline(always)]
    pub fn has_threads(&self) -> bool {
        self.threads.is_some()
    }

    /// Records that something has happened, if `happened`.
    #[inline(always)]
    pub fn note(&mut self, happened: bool) {
        self.is_new |= happened;
    }

    /// Whether anything has happened since this thread's last call.
    #[inline]
    pub fn take(&mut self) -> bool {
        let is_new = core::mem::take(&mut self.is_new);
        let Some(Threads { current, informed }) = &mut self.threads else { return is_new };
        if is_new {
            informed.clear();
        }
        let thread = current();
        let is_uninformed = !informed.contains(&thread);
        if is_uninformed {
            informed.push(thread);
        }
        is_uninformed
    }
}
