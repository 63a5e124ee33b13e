//! The traits between a driver and the machine under it: PCI, DMA, halting, and Ethernet cards.
//!
//! Drivers depend on this crate and on no platform. So the same driver runs on Hermit, in a
//! Linux process and, in the tests, on a simulated machine.
#![no_std]

extern crate alloc;

pub mod dma;
pub mod ethernet;
pub mod pci;
mod platform;
pub mod qos;
pub mod tcp;
mod vlan;

pub use platform::Platform;
pub use vlan::Vlan;
