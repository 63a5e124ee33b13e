//! Ends a program after a CPU exception or an abort, and sends the launcher the stack for a backtrace.
//!
//! `qemu/src/vm/backtrace.rs` has the other end. The image builder adds this file to the kernel as
//! `syscalls::fault`.

#![deny(clippy::all, unused)]

use core::arch::naked_asm;
use core::fmt::{self, Write};

use memory_addresses::VirtAddr;
use x86_64::registers::control::Cr2;

use super::channel::{self, Frame};
use crate::arch::kernel::interrupts::IDT;
use crate::arch::mm::paging;

const PAGE: u64 = 4096;
const MOST_STACK_PAGES: usize = 16;
const LOWER_HALF: u64 = 1 << 47;

const DIVIDE_ERROR: u64 = 0;
const BREAKPOINT: u64 = 3;
const INVALID_OPCODE: u64 = 6;
const STACK_SEGMENT_FAULT: u64 = 12;
const GENERAL_PROTECTION: u64 = 13;
const PAGE_FAULT: u64 = 14;
/// Bits of a page fault's error code.
const WRITE: u64 = 1 << 1;
const INSTRUCTION_FETCH: u64 = 1 << 4;

/// What an entry has pushed, and then what the CPU has.
#[repr(C)]
struct Exception {
    rbp: u64,
    vector: u64,
    error_code: u64,
    rip: u64,
    _cs_and_flags: [u64; 2],
    rsp: u64,
}

/// The kernel's own handlers cannot see `rbp`, without which a stack cannot be unwound.
#[unsafe(naked)]
extern "C" fn entry<const VECTOR: u64>() -> ! {
    naked_asm!(
        // The lower vectors come without an error code.
        ".if {vector} < 8",
        "push 0",
        ".endif",
        "push {vector}",
        "push rbp",
        "mov rdi, rsp",
        "and rsp, -16",
        "cld",
        "call {handle}",
        vector = const VECTOR,
        handle = sym handle,
    )
}

pub(crate) fn init() {
    let mut idt = IDT.lock();
    macro_rules! take_over {
        ($($field:ident: $vector:ident),*) => {$(
            let address = x86_64::VirtAddr::from_ptr(entry::<$vector> as *const ());
            // SAFETY: the entry never returns. Stack 0 is the interrupted thread's own for interrupts.
            unsafe { idt.$field.set_handler_addr(address).set_stack_index(0) };
        )*};
    }
    take_over! {
        divide_error: DIVIDE_ERROR, breakpoint: BREAKPOINT, invalid_opcode: INVALID_OPCODE,
        stack_segment_fault: STACK_SEGMENT_FAULT, general_protection_fault: GENERAL_PROTECTION,
        page_fault: PAGE_FAULT
    }
}

/// Standard error, without the locks and the allocations of a descriptor.
struct Errors;

impl Write for Errors {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if !channel::send(Frame::Stderr, text.as_bytes()) {
            crate::console::CONSOLE.lock().write(text.as_bytes());
        }
        Ok(())
    }
}

extern "C" fn handle(exception: &Exception) -> ! {
    let &Exception { rbp, vector, error_code, rip, rsp, .. } = exception;
    let address = Cr2::read_raw();
    let access = match error_code {
        code if code & INSTRUCTION_FETCH != 0 => "jump to",
        code if code & WRITE != 0 => "write to",
        _ => "read of",
    };
    _ = match vector {
        // Below each stack lies a page that is not mapped.
        PAGE_FAULT if address.abs_diff(rsp) < PAGE => writeln!(Errors, "error: stack overflow"),
        PAGE_FAULT => writeln!(Errors, "error: page fault: a {access} {address:#x}"),
        DIVIDE_ERROR => writeln!(Errors, "error: division by zero"),
        BREAKPOINT | INVALID_OPCODE => writeln!(Errors, "error: a trap or an invalid instruction"),
        _ => writeln!(Errors, "error: general protection fault, as from a wild pointer"),
    };
    report(rip, rsp, rbp)
}

/// A panic ends here too. The report shows the call, which is just before the return address.
#[unsafe(naked)]
#[unsafe(no_mangle)]
pub extern "C" fn sys_abort() -> ! {
    naked_asm!(
        "mov rdi, [rsp]",
        "dec rdi",
        "lea rsi, [rsp + 8]",
        "mov rdx, rbp",
        "jmp {report}",
        report = sym report,
    )
}

/// Sends five numbers, of which the last is the address of the bytes of the stack that follow.
extern "C" fn report(rip: u64, rsp: u64, rbp: u64) -> ! {
    let base = crate::env::get_base_address().as_u64();
    let is_mapped = |address: &u64| {
        *address < LOWER_HALF && paging::virtual_to_physical(VirtAddr::new(*address)).is_some()
    };
    let next_page = |address: u64| (address | (PAGE - 1)).wrapping_add(1);
    // After an overflow the stack pointer may be in the guard page.
    let start = if is_mapped(&rsp) { rsp } else { next_page(rsp) };
    let registers = [base, rip, rsp, rbp, start].map(u64::to_le_bytes);
    if channel::send(Frame::Stack, registers.as_flattened()) {
        let pieces = core::iter::successors(Some(start), |&piece| Some(next_page(piece)));
        for piece in pieces.take(MOST_STACK_PAGES).take_while(is_mapped) {
            let len = (next_page(piece) - piece) as usize;
            // SAFETY: the page is mapped.
            channel::send(Frame::Stack, unsafe { core::slice::from_raw_parts(piece as _, len) });
        }
    } else {
        _ = writeln!(Errors, "  at {:#x} in the program's file", rip.wrapping_sub(base));
    }
    crate::scheduler::shutdown(1)
}
