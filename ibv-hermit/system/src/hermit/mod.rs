//! Hermit: our own drivers, and what the kernel lacks for programs that use them.

mod descriptors;
mod environment;
mod files;
mod memory;
pub mod runtime;
mod service_thread;
mod sockets;
mod table;
mod watched;

pub use memory::allocate;
pub use service_thread::open;
pub use watched::Descriptor;

pub use crate::drivers::{Address, Device, PolledDevice, Setup, device_names, no_device};

unsafe extern "C" {
    safe fn sys_errno_location() -> *mut i32;
}

pub fn write_error(text: &str) {
    _ = descriptors::write_error(text.as_bytes());
}

pub fn set_errno(errno: i32) {
    // SAFETY: the kernel returns the address of this thread's own `errno`.
    unsafe { sys_errno_location().write(errno) }
}

/// The error is an `errno`.
type Outcome<T> = Result<T, i32>;

/// Converts an outcome to Hermit's convention: an error sets `errno` and returns its negative.
fn status(outcome: Outcome<i32>) -> i32 {
    outcome.inspect_err(|&errno| set_errno(errno)).unwrap_or_else(|errno| -errno)
}

fn count(outcome: Outcome<usize>) -> isize {
    outcome.map_or_else(|errno| status(Err(errno)) as isize, |count| count as isize)
}

/// A C array, whose pointer may be null if it is empty.
///
/// # Safety
/// `start` has `len` elements.
unsafe fn array<'a, T>(start: *const T, len: usize) -> &'a [T] {
    // SAFETY: the caller's promise.
    if len == 0 { &[] } else { unsafe { core::slice::from_raw_parts(start, len) } }
}

/// Copies as many of `bytes` as fit, and returns how many.
///
/// # Safety
/// `start` has room for `len` bytes.
unsafe fn copy_to(start: *mut u8, len: usize, bytes: &[u8]) -> usize {
    let len = len.min(bytes.len());
    // SAFETY: the caller's promise.
    unsafe { start.copy_from(bytes.as_ptr(), len) };
    len
}
