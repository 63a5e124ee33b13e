//! Starts the C part of a crate.

use alloc::string::String;

use crate::*;

/// Starts the C library and a C program's `main`, and returns its status when it exits.
pub unsafe fn run(
    main: ibv_hermit_libc::Main,
    arguments: impl IntoIterator<Item = String>,
) -> c_int {
    ibv_hermit_libc::run(main, arguments.into_iter().collect())
}

pub(crate) unsafe fn complain(text: &str) {
    hermit_abi::write(hermit_abi::STDERR_FILENO, text.as_ptr(), text.len());
}
