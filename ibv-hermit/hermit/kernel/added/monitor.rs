//! The kernel under the loader's monitor, on a machine that may be a real one.
//!
//! The monitor owns the terminal, and gets the machine back when the program ends. The image builder
//! adds this file to the kernel as `apic::monitor`.
#![deny(clippy::all, unused)]

use core::sync::atomic::AtomicI32;
use core::sync::atomic::Ordering::SeqCst;

use hermit_sync::Lazy;
use x86_64::instructions::interrupts::{self, without_interrupts};

use super::{IOAPIC_REG_TABLE, SPURIOUS_INTERRUPT_NUMBER, eoi, ioapic_write};
use crate::arch::core_local::core_id;
use crate::arch::kernel::interrupts::{ExceptionStackFrame, IDT};
use crate::env;

/// The keyboard's, the second serial port's and the first one's.
const TERMINAL_IRQS: [u8; 3] = [1, 3, 4];
const FIRST_IRQ_VECTOR: u8 = 0x20;
const MASKED: u32 = 1 << 16;
/// The local APIC's and the two PICs'.
const SPURIOUS_VECTORS: [u8; 3] = [SPURIOUS_INTERRUPT_NUMBER, 0x27, 0x2f];

/// As many as `--threads` can use.
const MAX_CORES: usize = 16;
const TO_ALL_OTHER_CORES: u64 = 0b11 << 18;
/// The loader's status for a command that Ctrl-C has ended.
const INTERRUPTED: i32 = -1;

/// The status with which another core has ended the program, once it is not negative.
static EXIT_STATUS: AtomicI32 = AtomicI32::new(-1);

/// `loader/src/monitor.rs` has the same layout. Each is called with interrupts off.
#[repr(C)]
struct Services {
    write: unsafe extern "C" fn(*const u8, usize),
    interrupt_was_typed: extern "C" fn() -> bool,
    note_function: extern "C" fn(u64),
    leave: extern "C" fn(i32) -> !,
}

static SERVICES: Lazy<Option<&Services>> = Lazy::new(|| {
    let address = env::fdt()?.find_node("/hermit,monitor")?.reg()?.next()?.starting_address;
    // SAFETY: the loader stays in memory, and stays mapped.
    unsafe { address.cast::<Services>().as_ref() }
});

pub(crate) fn is_present() -> bool {
    SERVICES.is_some()
}

/// Returns false if there is no monitor to show the text.
pub(crate) fn write(text: &[u8]) -> bool {
    // SAFETY: these are the parts of a slice.
    SERVICES.map(|services| unsafe { (services.write)(text.as_ptr(), text.len()) }).is_some()
}

/// Returns only if there is no monitor.
pub(crate) fn leave(status: i32) {
    let Some(services) = *SERVICES else { return };
    interrupts::disable();
    if core_id() == 0 {
        return_to(services, status & 0xff);
    }
    // The monitor's stack and the terminal's interrupts are the first core's.
    EXIT_STATUS.store(status & 0xff, SeqCst);
    super::interrupt_core(0, FIRST_IRQ_VECTOR + TERMINAL_IRQS[0]);
    loop {
        x86_64::instructions::hlt();
    }
}

/// Stops the other cores first, since the next command overwrites the code that they run.
fn return_to(services: &Services, status: i32) -> ! {
    if super::local_apic_id_count() > 1 {
        let init = super::APIC_ICR_LEVEL_ASSERT | super::APIC_ICR_DELIVERY_MODE_INIT;
        super::local_apic_write(super::IA32_X2APIC_ICR, TO_ALL_OTHER_CORES | init);
    }
    (services.leave)(status)
}

/// Has the monitor, if there is one, stop a PCI function when the program ends. `place` is its
/// routing ID in segment 0, or else the physical address of its configuration space.
#[unsafe(no_mangle)]
pub extern "C" fn sys_driver_note_function(place: u64) {
    if let Some(services) = *SERVICES {
        without_interrupts(|| (services.note_function)(place));
    }
}

/// It does not return after a Ctrl-C, or once another core has ended the program.
fn take_input() {
    let Some(services) = *SERVICES else { return };
    if let status @ 0.. = EXIT_STATUS.load(SeqCst) {
        return_to(services, status);
    } else if (services.interrupt_was_typed)() {
        return_to(services, INTERRUPTED);
    }
}

extern "x86-interrupt" fn terminal_interrupt(_frame: ExceptionStackFrame) {
    eoi();
    take_input();
}

/// Real machines have them now and then. They are not acknowledged.
extern "x86-interrupt" fn spurious_interrupt(_frame: ExceptionStackFrame) {}

/// Makes this core the first, and the only one unless the command has `--threads`. Lets nothing but the
/// terminal interrupt it by the I/O APIC.
pub(crate) fn take_interrupts() {
    let own_id = (core::arch::x86_64::__cpuid(1).ebx >> 24) as u8;
    let has_threads = env::args().iter().any(|word| word.starts_with("--th"));
    let mut ids = super::CPU_LOCAL_APIC_IDS.lock();
    ids.retain(|&id| id != own_id);
    ids.insert(0, own_id);
    ids.truncate(if has_threads { MAX_CORES } else { 1 });
    drop(ids);

    let terminal = TERMINAL_IRQS.map(|irq| (FIRST_IRQ_VECTOR + irq, terminal_interrupt as _));
    let spurious = SPURIOUS_VECTORS.map(|vector| (vector, spurious_interrupt as _));
    for (vector, handler) in terminal.into_iter().chain(spurious) {
        // SAFETY: every interrupt handler of the kernel uses stack 0, and none of them nests.
        unsafe { IDT.lock()[vector].set_handler_fn(handler).set_stack_index(0) };
    }
    for irq in 0..=super::ioapic_max_redirection_entry() {
        let entry = IOAPIC_REG_TABLE + 2 * u32::from(irq);
        let wanted = TERMINAL_IRQS.contains(&irq);
        ioapic_write(entry + 1, u32::from(own_id) << 24);
        ioapic_write(entry, if wanted { (FIRST_IRQ_VECTOR + irq).into() } else { MASKED });
    }
    // A device that has input already will not interrupt again until it is emptied.
    take_input();
}
