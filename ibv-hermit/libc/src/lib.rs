//! The layer beneath musl on Hermit.
//!
//! musl is Debian's own build for Linux, so it makes Linux's system calls. On Hermit a program runs in
//! ring 0, where the `syscall` instruction is a jump to the module `calls`, which answers with Hermit's calls.
//! Beside this crate are the rest of what `hermit-perftest cc` builds with: `c`, `include` and `gcc.specs`.
//!
//! # Safety
//! Every function that takes a pointer has the contract of the system call that it stands for.
#![no_std]
#![cfg(target_os = "hermit")]
#![feature(thread_local)]
#![allow(unsafe_op_in_unsafe_fn, clippy::missing_safety_doc, reason = "see the one contract above")]

extern crate alloc;

mod calls;
mod entry;
mod files;
mod futex;
mod memory;
mod process;
mod signals;
mod sockets;
mod threads;
mod time;

pub use process::{Main, has_started, run};
pub use threads::resumes_after_signal;

/// A system call's result, or its `errno`.
type Outcome<T = usize> = Result<T, u32>;

/// Converts the result of one of Hermit's calls. Its error numbers are Linux's.
fn checked(result: impl TryInto<isize>) -> Outcome {
    let result = result.try_into().unwrap_or(isize::MAX);
    result.try_into().map_err(|_| -result as u32)
}

/// Stores a result, unless the caller has no use for it.
unsafe fn give<T>(out: *mut T, value: T) -> Outcome {
    if !out.is_null() {
        out.write_unaligned(value);
    }
    Ok(0)
}

/// A C array, whose pointer may be null if it is empty.
unsafe fn array<'a, T>(start: *const T, len: usize) -> &'a [T] {
    if len == 0 { &[] } else { core::slice::from_raw_parts(start, len) }
}

fn complain(text: &str) {
    // SAFETY: the range is a string's.
    unsafe { hermit_abi::write(hermit_abi::STDERR_FILENO, text.as_ptr(), text.len()) };
}
