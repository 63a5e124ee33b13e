//! Starts a C program. The image builder renames both functions, so that the program's is `main`.

use std::ffi::{c_char, c_int};

unsafe extern "C" {
    fn program_main(argc: c_int, argv: *mut *mut c_char) -> c_int;
}

#[unsafe(no_mangle)]
extern "C" fn main() -> c_int {
    // SAFETY: the function is a C program's `main`.
    unsafe { rdma_sys::c::run(program_main, std::env::args()) }
}
