//! PCI, DMA, interrupts and a calibrated clock for programs on the Hermit kernel.
//!
//! The program runs in ring 0 beside the kernel, so its drivers reach the hardware directly. The
//! crate links only against the kernel of `ibv-hermit/hermit/kernel`.
#![no_std]

extern crate alloc;

mod acpi;
pub mod clock;
mod cpus;
mod iommu;
mod kernel;
mod machine;
pub mod pci;
mod pci_bus;
pub mod pci_memory;
mod ports;

pub use cpus::{interrupt_cpu, run_beside, run_on_cpu};
pub use machine::Machine;

/// Waits for a line on the serial port, with the CPU halted. Nothing is echoed.
pub fn read_serial_line() -> alloc::vec::Vec<u8> {
    let bytes = core::iter::repeat_with(|| kernel::sys_driver_read_serial());
    bytes.take_while(|&byte| byte != b'\n').collect()
}
