//! What a user's program needs from the kernel: its settings, the time, and threads that wait for a device.
//!
//! The image builder adds this file to the kernel as `syscalls::program`.
#![deny(clippy::all, unused)]

use alloc::format;
use alloc::vec::Vec;
use core::cell::Cell;
use core::ffi::{CStr, c_char};
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32};

use x86_64::instructions::interrupts;

use super::driver::Core;
use crate::arch::core_local::{core_id, core_scheduler};
use crate::arch::kernel::interrupts::IST_SIZE;
use crate::arch::kernel::processor;
use crate::arch::mm::physicalmem;
use crate::config::DEFAULT_STACK_SIZE;
use crate::scheduler::PerCoreSchedulerExt;
use crate::synch::futex::{Flags, futex_wait, futex_wake};
use crate::time::timespec;

/// One thread can take the traffic that another waits for, which then looks again this late.
const LONGEST_BLOCK_US: u64 = 10_000;

static HAS_THREADS: AtomicBool = AtomicBool::new(false);
/// The count of a device's interrupts, on which the program's threads wait.
static INTERRUPTS: AtomicU32 = AtomicU32::new(0);
static BLOCKED_THREADS: AtomicU32 = AtomicU32::new(0);
/// The count of those that no thread of the program has halted for. The service thread waits on it.
static UNCLAIMED_INTERRUPTS: AtomicU32 = AtomicU32::new(0);

#[thread_local]
static INTERRUPTS_SEEN: Cell<u32> = Cell::new(0);

/// From now on a halt leaves the core to other threads, and a device interrupt wakes those that wait.
/// Returns the caller's core.
#[unsafe(no_mangle)]
pub extern "C" fn sys_program_share_cpu() -> u32 {
    HAS_THREADS.store(true, Relaxed);
    core_id()
}

pub(crate) fn has_threads() -> bool {
    HAS_THREADS.load(Relaxed)
}

fn block_on(count: &AtomicU32, deadline: u64) {
    let remaining = deadline.saturating_sub(processor::get_timestamp());
    let timeout = remaining.div_ceil(processor::get_frequency().into()).min(LONGEST_BLOCK_US);
    futex_wait(count, INTERRUPTS_SEEN.get(), Some(timeout), Flags::RELATIVE);
}

/// Blocks the service thread until the deadline, or until an interrupt that is left to it.
#[unsafe(no_mangle)]
pub extern "C" fn sys_program_await_service(deadline: u64) {
    block_on(&UNCLAIMED_INTERRUPTS, deadline);
    INTERRUPTS_SEEN.set(UNCLAIMED_INTERRUPTS.load(Relaxed));
}

/// A halt in a program with threads. If no other thread can run it halts the core, and then takes the
/// interrupt itself. That saves three context switches.
pub(crate) fn halt_thread(deadline: u64) {
    let core = Core::current();
    interrupts::disable();
    if INTERRUPTS.load(Relaxed) != INTERRUPTS_SEEN.get() {
        interrupts::enable();
    } else if *core_scheduler().get_priority_bitmap() == 0 && core.has_timer() {
        core.halted_thread.store(core_scheduler().get_current_task_id().into(), Relaxed);
        core.halt(deadline);
        core.halted_thread.store(0, Relaxed);
    } else {
        interrupts::enable();
        BLOCKED_THREADS.fetch_add(1, SeqCst);
        block_on(&INTERRUPTS, deadline);
        BLOCKED_THREADS.fetch_sub(1, SeqCst);
    }
    INTERRUPTS_SEEN.set(INTERRUPTS.load(Relaxed));
}

/// The end of a device interrupt.
pub(crate) fn wake_waiting_threads(core: &Core) {
    if !has_threads() {
        return;
    }
    INTERRUPTS.fetch_add(1, SeqCst);
    let current: i32 = core_scheduler().get_current_task_id().into();
    let is_claimed = current != 0 && core.halted_thread.load(Relaxed) == current;
    if !is_claimed {
        UNCLAIMED_INTERRUPTS.fetch_add(1, Relaxed);
        futex_wake(&raw const UNCLAIMED_INTERRUPTS, 1);
    }
    if BLOCKED_THREADS.load(SeqCst) > 0 {
        futex_wake(&raw const INTERRUPTS, i32::MAX);
    }
    if !is_claimed {
        core_scheduler().reschedule();
    }
}

/// Whether there is memory for one more thread with this much stack. A spawn panics without.
#[unsafe(no_mangle)]
pub extern "C" fn sys_program_has_room_for_stack(len: usize) -> bool {
    // The stack's page tables come from the same memory.
    let len = (len + len / 256 + 2 * (DEFAULT_STACK_SIZE + IST_SIZE)).next_multiple_of(4096);
    physicalmem::allocate(len).map(|start| physicalmem::deallocate(start, len)).is_ok()
}

/// The time on a clock that showed `micros_at_start` when the time-stamp counter showed 0.
pub(crate) fn time_since(micros_at_start: u64) -> timespec {
    let (cycles, mhz) = (processor::get_timestamp(), u64::from(processor::get_frequency()));
    let micros = micros_at_start + cycles / mhz;
    let nanos = micros % 1_000_000 * 1000 + cycles % mhz * 1000 / mhz;
    timespec { tv_sec: (micros / 1_000_000) as _, tv_nsec: nanos as _ }
}

/// The value of an environment variable and, in `len`, its length; or null.
///
/// # Safety
/// `name` is a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sys_program_variable(name: *const c_char, len: &mut usize) -> *const u8 {
    // SAFETY: the caller's promise.
    let name = unsafe { CStr::from_ptr(name) }.to_str().unwrap_or_default();
    let Some(value) = crate::env::var(name) else { return core::ptr::null() };
    *len = value.len();
    value.as_ptr()
}

/// Every variable as a C string `NAME=VALUE`, with null after the last. The list is never freed.
#[unsafe(no_mangle)]
pub extern "C" fn sys_program_variables() -> *const *const u8 {
    let all = crate::env::vars().map(|(name, value)| format!("{name}={value}\0").leak().as_ptr());
    Vec::from_iter(all.chain([core::ptr::null()])).leak().as_ptr()
}
