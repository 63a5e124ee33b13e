//! Starts the program in `main.c`.

use std::ffi::{c_char, c_int};

unsafe extern "C" {
    fn c_main(argc: c_int, argv: *mut *mut c_char) -> c_int;
}

fn main() {
    // SAFETY: the function is a C program's `main`.
    std::process::exit(unsafe { rdma_sys::c::run(c_main, std::env::args()) });
}
