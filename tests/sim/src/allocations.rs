//! Counts the heap allocations of the code under test, and can refuse large ones.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use crate::Side;

thread_local! {
    static COUNTS: Cell<[u64; 2]> = const { Cell::new([0; 2]) };
    static BYTES: Cell<[usize; 2]> = const { Cell::new([0; 2]) };
    static LARGEST: Cell<usize> = const { Cell::new(usize::MAX) };
    static CHARGED: Cell<Option<Side>> = const { Cell::new(None) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call fails, or goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if layout.size() > LARGEST.get() {
            return std::ptr::null_mut();
        }
        if let Some(side) = CHARGED.get() {
            let mut counts = COUNTS.get();
            counts[side as usize] += 1;
            COUNTS.set(counts);
            let mut bytes = BYTES.get();
            bytes[side as usize] += layout.size();
            BYTES.set(bytes);
        }
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// Runs `work` with its allocations charged to `side`, or to nobody.
pub fn charging<T>(side: Option<Side>, work: impl FnOnce() -> T) -> T {
    let earlier = CHARGED.replace(side);
    let result = work();
    CHARGED.set(earlier);
    result
}

/// Runs `work` on a heap that has no block of more than `bytes`.
pub fn limited<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    let earlier = LARGEST.replace(bytes);
    let result = work();
    LARGEST.set(earlier);
    result
}

/// The allocations charged to `side` so far on this thread.
pub fn count(side: Side) -> u64 {
    COUNTS.get()[side as usize]
}

/// The bytes of those allocations, whether or not they were freed since.
pub fn bytes(side: Side) -> usize {
    BYTES.get()[side as usize]
}
