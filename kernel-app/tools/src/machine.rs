//! What a fair timing needs from the machine: ordered readings of the counter, and untouched pages.
#![allow(unsafe_code)]

use core::ptr::NonNull;
use core::sync::atomic::{Ordering, compiler_fence};

use ibv_hermit::platform::{Clock, Cycles};
use ibv_hermit::{Buffer, Result};

pub const PAGE: usize = 4096;
/// glibc maps a block of this size afresh, and leaves its zeroing to the first touch.
pub const LEAST_ARENA: usize = 32 << 20;

/// Returns the call's result and its duration.
#[inline]
pub fn timed<T>(clock: &impl Clock, call: impl FnOnce() -> T) -> (T, Cycles) {
    let start = serialised_now(clock);
    let result = call();
    (result, serialised_now(clock).saturating_sub(start))
}

/// Reads the clock after all earlier instructions and before all later ones.
#[inline]
fn serialised_now(clock: &impl Clock) -> Cycles {
    serialise();
    let now = clock.now();
    serialise();
    now
}

#[inline]
fn serialise() {
    compiler_fence(Ordering::SeqCst);
    #[cfg(target_arch = "x86_64")]
    // SAFETY: it only waits. CPUID would do too, but leaves a guest for the hypervisor.
    unsafe {
        core::arch::asm!("lfence", options(nostack, preserves_flags));
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: it only waits.
    unsafe {
        core::arch::asm!("isb", options(nostack, preserves_flags));
    }
}

/// Calls `work` with `count` buffers that each start on a page of their own, which the program has
/// never touched.
///
/// # Safety
/// `work` drops every buffer that it takes before it returns.
pub unsafe fn with_fresh_pages<T>(
    count: usize,
    size: usize,
    work: impl FnOnce(&mut dyn Iterator<Item = Buffer>) -> Result<T>,
) -> Result<T> {
    let stride = size.next_multiple_of(PAGE);
    // With page alignment, the allocator would zero the memory itself and so touch the pages.
    let arena = Buffer::aligned((count * stride + PAGE).max(LEAST_ARENA), 1)?;
    let first = arena.start().addr().get().wrapping_neg() % PAGE;
    work(&mut (0..count).map(|index| {
        // SAFETY: the ranges are disjoint and lie in the arena, which outlives `work`.
        unsafe {
            let start = arena.start().add(first + index * stride);
            Buffer::borrowed(NonNull::slice_from_raw_parts(start, size))
        }
    }))
}
