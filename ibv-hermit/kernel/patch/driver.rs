//! What a driver that is linked into the program needs from the kernel.
//!
//! The image builder adds this file to the kernel as `syscalls::driver`.
#![deny(clippy::all, unused)]

use core::sync::atomic::{AtomicBool, AtomicU16, AtomicU64, Ordering::Relaxed};

use memory_addresses::{PhysAddr, VirtAddr};
use x86_64::instructions::interrupts;
use x86_64::registers::model_specific::Msr;

use crate::arch::core_local::core_id;
use crate::arch::kernel::interrupts::{ExceptionStackFrame, IDT};
use crate::arch::kernel::{apic, processor};
use crate::arch::mm::paging::{self, BasePageSize, PageTableEntryFlags, PageTableEntryFlagsExt};
use crate::arch::mm::virtualmem;

/// Above the I/O APIC's vectors and below the kernel's own.
const DEVICE_VECTOR: u8 = 0x50;
const PAGE_ATTRIBUTE_TABLE: u32 = 0x277;
const WRITE_COMBINING: u64 = 1;

static DEVICE_INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// When each core's timer fires next, in the kernel's microseconds.
static TIMER_DUE: [AtomicU64; 256] = [const { AtomicU64::new(u64::MAX) }; 256];

pub(crate) static PM_TIMER_PORT: AtomicU16 = AtomicU16::new(0);

pub(crate) fn note_timer(due: Option<u64>) {
    TIMER_DUE[core_id() as usize].store(due.unwrap_or(u64::MAX), Relaxed);
}

/// As a rule it only ends a halt, so it skips the scheduler that the kernel's general handler runs.
extern "x86-interrupt" fn device_interrupt(_frame: ExceptionStackFrame) {
    DEVICE_INTERRUPTED.store(true, Relaxed);
    apic::eoi();
    super::program::wake_waiting_threads();
}

/// Installs the handler for device interrupts and returns its vector.
#[unsafe(no_mangle)]
pub extern "C" fn sys_driver_interrupt_vector() -> u8 {
    // SAFETY: every interrupt handler of the kernel uses stack 0, and none of them nests.
    unsafe { IDT.lock()[DEVICE_VECTOR].set_handler_fn(device_interrupt).set_stack_index(0) };
    DEVICE_VECTOR
}

/// Halts until an interrupt, at the latest when the time-stamp counter reaches `deadline`.
#[unsafe(no_mangle)]
pub extern "C" fn sys_driver_halt(deadline: u64) {
    if super::program::has_threads() {
        return super::program::block_thread(deadline);
    }
    interrupts::disable();
    if DEVICE_INTERRUPTED.load(Relaxed) {
        interrupts::enable();
    } else {
        // Setting the timer is slow in a guest, and an earlier wake-up does no harm.
        let due = deadline / u64::from(processor::get_frequency());
        if deadline != u64::MAX && due < TIMER_DUE[core_id() as usize].load(Relaxed) {
            apic::set_oneshot_timer(Some(due));
        }
        interrupts::enable_and_hlt();
    }
    DEVICE_INTERRUPTED.store(false, Relaxed);
}

/// Maps `len` bytes of device registers, uncached. Returns null if there is no address space.
#[unsafe(no_mangle)]
pub extern "C" fn sys_driver_map_registers(physical: u64, len: usize) -> *mut u8 {
    map(physical, len, *PageTableEntryFlags::empty().device())
}

/// The same, write-combining on the calling core. On the others the firmware's range registers
/// keep it uncached, which is slower and as correct.
#[unsafe(no_mangle)]
pub extern "C" fn sys_driver_map_write_combining(physical: u64, len: usize) -> *mut u8 {
    let mut table = Msr::new(PAGE_ATTRIBUTE_TABLE);
    // SAFETY: every x86-64 CPU has the table. This changes entry 1, which the write-through bit
    // selects and which no other mapping uses.
    unsafe { table.write(table.read() & !0xff00 | WRITE_COMBINING << 8) };
    map(physical, len, PageTableEntryFlags::WRITE_THROUGH)
}

fn map(physical: u64, len: usize, mut flags: PageTableEntryFlags) -> *mut u8 {
    let offset = physical % 4096;
    let pages = (offset as usize + len).div_ceil(4096);
    let Ok(start) = virtualmem::allocate(pages * 4096) else {
        return core::ptr::null_mut();
    };
    flags.writable().execute_disable();
    paging::map::<BasePageSize>(start, PhysAddr::new(physical - offset), pages, flags);
    (start + offset).as_mut_ptr()
}

/// The physical address behind a virtual one, or 0 if it is not mapped.
#[unsafe(no_mangle)]
pub extern "C" fn sys_driver_physical_address(address: usize) -> u64 {
    paging::virtual_to_physical(VirtAddr::new(address as u64)).map_or(0, |found| found.as_u64())
}

/// The I/O port of the ACPI power-management timer, or 0 if there is none.
#[unsafe(no_mangle)]
pub extern "C" fn sys_driver_pm_timer_port() -> u16 {
    PM_TIMER_PORT.load(Relaxed)
}
