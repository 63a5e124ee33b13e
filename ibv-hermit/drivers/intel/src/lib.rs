//! A driver for Intel's gigabit Ethernet cards with copper ports: the families of Linux's e1000e and
//! igb. It follows the datasheets of the 82574 and the 82576, and has run only on QEMU's models of them.
//!
//! Frames are built and read in the buffers that the card uses, with no offloads. A doorbell covers a
//! batch, and the card interrupts, by MSI, only when the driver is about to halt.
#![no_std]

extern crate alloc;

mod nic;
mod products;
mod registers;
mod ring;
mod start;

pub use nic::IntelNic;
pub use products::{is_intel_nic, product};

/// Why a card could not be started.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum IntelError {
    /// The card is not as its datasheet has it.
    #[error("the Intel card {0}")]
    Faulty(&'static str),
    /// The MTU is too large, or there is no memory for the rings.
    #[error(transparent)]
    Refused(#[from] ibv_hermit::Error),
}
