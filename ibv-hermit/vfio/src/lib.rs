//! The platform under our drivers in a Linux process, as under DPDK's: cards through VFIO, a heap of
//! pinned huge pages, and interrupts by eventfd.
//!
//! It has the names of `ibv-hermit-platform`, so that the code above builds on either. A program
//! makes [`Heap`] its global allocator, and calls [`open`] before it starts a driver.

mod cpus;
mod heap;
mod machine;
pub mod pci;

use std::sync::Arc;

pub use cpus::{interrupt_cpu, run_beside, run_on_cpu};
pub use heap::Heap;
pub use machine::Machine;
use vfio_ioctls::VfioContainer;

/// Opens the PCI functions with these addresses, and moves the heap to memory that they can reach.
/// The heap starts with `heap_len` bytes, and grows as needed. The error names the cause and the fix.
pub fn open(addresses: &[String], heap_len: usize) -> Result<(), String> {
    let folders: Vec<_> = addresses.iter().map(|it| pci::find(it)).collect::<Result<_, _>>()?;
    let container = VfioContainer::new(None)
        .map_err(|error| format!("cannot use VFIO: {error}; run it as root"))?;
    let container = Arc::new(container);
    cpus::start().map_err(|error| format!("cannot prepare for interrupts: {error}"))?;
    pci::open_all(folders, &container)?;
    heap::start(container, heap_len)
}
