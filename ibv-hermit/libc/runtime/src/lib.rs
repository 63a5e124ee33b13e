//! Starts a C program. The image builder renames `main` and `program_main`, so that the
//! program's function is `main`.

use std::arch::global_asm;
use std::ffi::{CStr, c_char, c_int};

unsafe extern "C" {
    fn program_main(argc: c_int, argv: *mut *mut c_char) -> c_int;
}

// A function called `main` would keep that name in the debug information, and gdb would stop in it.
global_asm!(".globl main", "main: jmp {}", sym start_program);

unsafe extern "C" fn start_program(argc: c_int, argv: *const *const c_char) -> c_int {
    // SAFETY: the kernel gives that many C strings, and the function is a C program's `main`.
    unsafe {
        let argument = |index| CStr::from_ptr(*argv.add(index)).to_string_lossy().into_owned();
        rdma_sys::c::run(program_main, (0..argc as usize).map(argument))
    }
}
