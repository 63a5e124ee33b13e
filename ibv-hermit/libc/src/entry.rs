//! The target of the `syscall` instruction, and the CPU's registers for it and for threads.

use core::arch::{asm, naked_asm};

const STAR: u32 = 0xc000_0081;
const LSTAR: u32 = 0xc000_0082;
const SFMASK: u32 = 0xc000_0084;
const FS_BASE: u32 = 0xc000_0100;
const KERNEL_CODE_SEGMENT: u64 = 8;

unsafe fn write_msr(register: u32, value: u64) {
    asm!("wrmsr", in("ecx") register, in("eax") value as u32, in("edx") (value >> 32) as u32);
}

/// The address from which a thread finds its thread-local variables.
pub unsafe fn thread_pointer() -> u64 {
    let pointer;
    asm!("mov {}, fs:0", out(reg) pointer);
    pointer
}

pub unsafe fn set_thread_pointer(pointer: u64) {
    write_msr(FS_BASE, pointer);
}

/// Directs this core's system calls to us. They run with interrupts on, on the caller's stack.
pub unsafe fn take_system_calls() {
    write_msr(STAR, KERNEL_CODE_SEGMENT << 32);
    write_msr(SFMASK, 0);
    write_msr(LSTAR, entry as *const () as u64);
}

/// Linux changes no register but `rax`, `rcx` and `r11`, and leaves the caller's red zone alone.
#[unsafe(naked)]
unsafe extern "C" fn entry() {
    naked_asm!(
        ".cfi_startproc",
        "lea rsp, [rsp - 128]",
        "push rcx",
        "push rbp",
        "mov rbp, rsp",
        ".cfi_def_cfa rbp, 144",
        ".cfi_offset rip, -136",
        ".cfi_offset rbp, -144",
        ".irp argument, r9, r8, r10, rdx, rsi, rdi",
        "push \\argument",
        ".endr",
        "mov rdi, rax",
        "mov rsi, rsp",
        "and rsp, -16",
        "sub rsp, 256",
        ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15",
        "movaps [rsp + 16 * \\n], xmm\\n",
        ".endr",
        "call {answer}",
        ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15",
        "movaps xmm\\n, [rsp + 16 * \\n]",
        ".endr",
        "lea rsp, [rbp - 48]",
        ".irp saved, rdi, rsi, rdx, r10, r8, r9, rbp, rcx",
        "pop \\saved",
        ".endr",
        "lea rsp, [rsp + 128]",
        "jmp rcx",
        ".cfi_endproc",
        answer = sym crate::calls::answer,
    )
}
