//! Keeps each allocation off its neighbours' cache lines, so that the threads of `--threads` share none.
//!
//! It pads and does not align: the gaps that alignment leaves make Hermit's allocator slow.

use std::alloc::{GlobalAlloc, Layout};

use crate::os::Allocator;

const CACHE_LINE: usize = 64;

struct Padded;

#[global_allocator]
static ALLOCATOR: Padded = Padded;

/// A layout that is too large to be padded cannot be allocated anyway.
fn padded(layout: Layout) -> Layout {
    Layout::from_size_align(layout.size() + CACHE_LINE, layout.align()).unwrap_or(layout)
}

// SAFETY: each call goes to the system's allocator, with the same padding for the same layout.
unsafe impl GlobalAlloc for Padded {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe { Allocator.alloc(padded(layout)) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe { Allocator.alloc_zeroed(padded(layout)) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { Allocator.dealloc(start, padded(layout)) }
    }
}
