//! Starts a C program. The image builder renames both functions, so that the program's is `main`.

use std::ffi::{CStr, c_char, c_int};

unsafe extern "C" {
    fn program_main(argc: c_int, argv: *mut *mut c_char) -> c_int;
}

#[unsafe(no_mangle)]
unsafe extern "C" fn main(argc: c_int, argv: *const *const c_char) -> c_int {
    // SAFETY: the kernel gives that many C strings, and the function is a C program's `main`.
    unsafe {
        let argument = |index| CStr::from_ptr(*argv.add(index)).to_string_lossy().into_owned();
        rdma_sys::c::run(program_main, (0..argc as usize).map(argument))
    }
}
