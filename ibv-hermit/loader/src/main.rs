//! Loads the Hermit program that is built into this file, so that `qemu -kernel` needs no other.
#![no_std]
#![no_main]

mod device_tree;
mod failure;
mod pvh;

use core::arch::{asm, global_asm};
use core::num::NonZero;
use core::slice;

use hermit_entry::boot_info::{BootInfo, HardwareInfo, PlatformInfo, RawBootInfo};
use hermit_entry::elf::KernelObject;

global_asm!(include_str!("entry.s"), main = sym main, options(att_syntax));

const MIB: u64 = 1 << 20;
/// Below this the kernel finds no room for its heap and its stacks.
const MIN_MEMORY_MIB: u64 = 32;

#[repr(C, align(8))]
struct Aligned<T: ?Sized>(T);

static PROGRAM: &Aligned<[u8]> = &Aligned(*include_bytes!(env!("HERMIT_PROGRAM")));

unsafe extern "C" {
    static zeroed_end: u8;
    static kernel_stack_bottom: u8;
    static mut first_page_table: [u64; 512];
}

/// The kernel reads the device tree and the boot info from this frame, which is never left.
extern "C" fn main(start_info: &pvh::StartInfo) -> ! {
    assert!(start_info.has_memory_map(), "the hypervisor passed no PVH memory map");
    let ram_end = start_info.ram().map(|range| range.end).max().unwrap_or(0);
    let memory_mib = ram_end.div_ceil(MIB);
    assert!(
        memory_mib >= MIN_MEMORY_MIB,
        "the guest has {memory_mib} MiB of memory and needs at least {MIN_MEMORY_MIB}; raise --memory"
    );

    let mut tree = Aligned([0; 16384]);
    device_tree::write(&mut tree.0, start_info.command_line(), start_info.ram());

    let program = KernelObject::parse(&PROGRAM.0).expect("the built-in program is a Hermit ELF");
    let base = (&raw const zeroed_end as u64).next_multiple_of(2 * MIB);
    assert!(
        base + program.mem_size() as u64 <= ram_end,
        "the program does not fit; raise --memory"
    );
    // SAFETY: this is identity-mapped RAM beyond the loader, which nothing else uses yet.
    let memory = unsafe { slice::from_raw_parts_mut(base as *mut _, program.mem_size()) };
    let loaded = program.load_kernel(memory, base);

    let boot_info = RawBootInfo::from(BootInfo {
        hardware_info: HardwareInfo {
            phys_addr_range: 0..ram_end,
            serial_port_base: NonZero::new(failure::SERIAL_PORT),
            device_tree: NonZero::new(&raw const tree as u64),
        },
        load_info: loaded.load_info,
        platform_info: PlatformInfo::Fdt,
    });

    // SAFETY: the loader lives above the first MiB and is done with the start info below it. The
    // kernel's ACPI scan maps those pages itself, and panics if they are mapped already.
    unsafe { (&raw mut first_page_table).cast::<u64>().write_bytes(0, 256) };
    // SAFETY: this is the kernel's entry convention: the boot info, core 0, and a 32 KiB stack
    // that is passed by its lowest address.
    unsafe {
        asm!(
            "mov rax, cr3",
            "mov cr3, rax",
            "mov rsp, rdx",
            "jmp rcx",
            in("rdi") &raw const boot_info,
            in("rsi") 0,
            in("rdx") &raw const kernel_stack_bottom,
            in("rcx") loaded.entry_point,
            options(noreturn),
        )
    }
}
