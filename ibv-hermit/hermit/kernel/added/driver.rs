//! What a driver that is linked into the program needs from the kernel.
//!
//! The image builder adds this file to the kernel as `syscalls::driver`.
#![deny(clippy::all, unused)]

use core::sync::atomic::{
    AtomicBool, AtomicI32, AtomicU16, AtomicU64, AtomicUsize, Ordering::Relaxed,
};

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
const APIC_BASE: u32 = 0x1b;
const X2APIC_ENABLED: u64 = 1 << 10;
const X2APIC_TIMER_DIVIDER: u32 = 0x83e;
const XAPIC_TIMER_DIVIDER: u64 = 0x3e0;
const DIVIDE_BY_8: u32 = 0b0010;

/// What each core keeps for its halts.
pub(super) struct Core {
    was_interrupted: AtomicBool,
    /// When its timer fires next, in the kernel's microseconds; 0 if it is off.
    timer_due: AtomicU64,
    /// The time stamp at which the current halt began; 0 while it runs.
    halt_start: AtomicU64,
    halted_cycles: AtomicU64,
    /// In a program with threads: the one that has halted it, or 0.
    pub halted_thread: AtomicI32,
}

impl Core {
    const fn new() -> Self {
        Self {
            was_interrupted: AtomicBool::new(false),
            timer_due: AtomicU64::new(0),
            halt_start: AtomicU64::new(0),
            halted_cycles: AtomicU64::new(0),
            halted_thread: AtomicI32::new(0),
        }
    }

    pub fn current() -> &'static Self {
        static CORES: [Core; 256] = [const { Core::new() }; 256];
        &CORES[core_id() as usize]
    }

    pub fn has_timer(&self) -> bool {
        self.timer_due.load(Relaxed) != 0
    }

    /// Halts until an interrupt or the deadline. Call it with interrupts off; it turns them on.
    #[inline]
    pub fn halt(&self, deadline: u64) {
        // Setting the timer is slow in a guest, and an earlier wake-up does no harm.
        let due = deadline / u64::from(processor::get_frequency());
        if deadline != u64::MAX && !(1..=due).contains(&self.timer_due.load(Relaxed)) {
            apic::set_oneshot_timer(Some(due));
        }
        self.halt_start.store(time_stamp(), Relaxed);
        interrupts::enable_and_hlt();
        // The device's handler ends the halt itself, so that its work counts as running.
        if self.halt_start.load(Relaxed) != 0 {
            interrupts::without_interrupts(|| self.end_halt());
        }
    }

    /// Call it with interrupts off.
    fn end_halt(&self) {
        let start = self.halt_start.load(Relaxed);
        if start != 0 {
            let total = self.halted_cycles.load(Relaxed) + (time_stamp() - start);
            self.halted_cycles.store(total, Relaxed);
            self.halt_start.store(0, Relaxed);
        }
    }
}

fn time_stamp() -> u64 {
    // SAFETY: every x86-64 CPU has the instruction.
    unsafe { core::arch::x86_64::_rdtsc() }
}

pub(crate) static PM_TIMER_PORT: AtomicU16 = AtomicU16::new(0);

/// The addresses of the ACPI tables that drivers read.
static ACPI_TABLES: [AtomicUsize; 8] = [const { AtomicUsize::new(0) }; 8];

pub(crate) fn keep_acpi_table(address: usize) {
    if let Some(free) = ACPI_TABLES.iter().find(|table| table.load(Relaxed) == 0) {
        free.store(address, Relaxed);
    }
}

/// One of the MCFG, DMAR and IVRS tables, which stay mapped; null after the last.
#[unsafe(no_mangle)]
pub extern "C" fn sys_driver_acpi_table(index: usize) -> *const u8 {
    core::ptr::with_exposed_provenance(ACPI_TABLES.get(index).map_or(0, |it| it.load(Relaxed)))
}

pub(crate) fn note_timer(due: Option<u64>) {
    Core::current().timer_due.store(due.unwrap_or(0), Relaxed);
}

/// As a rule it only ends a halt, so it skips the scheduler that the kernel's general handler runs.
extern "x86-interrupt" fn device_interrupt(_frame: ExceptionStackFrame) {
    let core = Core::current();
    core.end_halt();
    core.was_interrupted.store(true, Relaxed);
    apic::eoi();
    super::program::wake_waiting_threads(core);
}

/// The kernel sets the APIC timer's divider only on the boot core, so that the timers of the others
/// would fire after a quarter of their time.
fn set_timer_divider() {
    // SAFETY: the register is this core's own, and gets the value with which the kernel calibrated.
    unsafe {
        let base = Msr::new(APIC_BASE).read();
        if base & X2APIC_ENABLED != 0 {
            return Msr::new(X2APIC_TIMER_DIVIDER).write(DIVIDE_BY_8.into());
        }
        let register = sys_driver_map_registers((base & !0xfff) + XAPIC_TIMER_DIVIDER, 4);
        if !register.is_null() {
            register.cast::<u32>().write_volatile(DIVIDE_BY_8);
        }
    }
}

/// Prepares the calling core for a device, and returns the vector of its interrupts.
#[unsafe(no_mangle)]
pub extern "C" fn sys_driver_interrupt_vector() -> u8 {
    if core_id() != 0 {
        set_timer_divider();
    }
    enable_write_combining();
    // SAFETY: every interrupt handler of the kernel uses stack 0, and none of them nests.
    unsafe { IDT.lock()[DEVICE_VECTOR].set_handler_fn(device_interrupt).set_stack_index(0) };
    DEVICE_VECTOR
}

/// Halts until an interrupt, at the latest when the time-stamp counter reaches `deadline`.
#[unsafe(no_mangle)]
pub extern "C" fn sys_driver_halt(deadline: u64) {
    if super::program::has_threads() {
        return super::program::halt_thread(deadline);
    }
    let core = Core::current();
    interrupts::disable();
    if core.was_interrupted.load(Relaxed) {
        interrupts::enable();
    } else {
        core.halt(deadline);
    }
    core.was_interrupted.store(false, Relaxed);
}

/// The cycles that the calling core has spent halted in [`sys_driver_halt`].
#[unsafe(no_mangle)]
pub extern "C" fn sys_driver_halted_cycles() -> u64 {
    Core::current().halted_cycles.load(Relaxed)
}

/// The number of the calling core.
#[unsafe(no_mangle)]
pub extern "C" fn sys_driver_current_core() -> u32 {
    core_id()
}

/// Makes a core that idles look for new threads.
#[unsafe(no_mangle)]
pub extern "C" fn sys_driver_wake_core(core: u32) {
    apic::wakeup_core(core);
}

/// Sends a core the interrupt of devices.
#[unsafe(no_mangle)]
pub extern "C" fn sys_driver_interrupt_core(core: u32) {
    apic::interrupt_core(core, DEVICE_VECTOR);
}

/// Maps `len` bytes of device registers, uncached. Returns null if there is no address space.
#[unsafe(no_mangle)]
pub extern "C" fn sys_driver_map_registers(physical: u64, len: usize) -> *mut u8 {
    map(physical, len, *PageTableEntryFlags::empty().device())
}

/// The same, write-combining on the calling core and on those that are prepared for a device. On the
/// others the firmware's range registers keep it uncached, which is slower and as correct.
#[unsafe(no_mangle)]
pub extern "C" fn sys_driver_map_write_combining(physical: u64, len: usize) -> *mut u8 {
    enable_write_combining();
    map(physical, len, PageTableEntryFlags::WRITE_THROUGH)
}

fn enable_write_combining() {
    let mut table = Msr::new(PAGE_ATTRIBUTE_TABLE);
    // SAFETY: every x86-64 CPU has the table. This changes entry 1, which the write-through bit
    // selects and which no other mapping uses.
    unsafe { table.write(table.read() & !0xff00 | WRITE_COMBINING << 8) };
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

/// Halts until a byte has come from the serial port. Unlike standard input it echoes nothing.
#[unsafe(no_mangle)]
pub extern "C" fn sys_driver_read_serial() -> u8 {
    loop {
        interrupts::disable();
        let byte = crate::console::CONSOLE.lock().read();
        if let Some(byte) = byte {
            interrupts::enable();
            return byte;
        }
        interrupts::enable_and_hlt();
    }
}
