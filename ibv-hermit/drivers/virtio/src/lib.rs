//! A virtio-net driver for PCI devices, modern or transitional (virtio 1.2, sections 4.1 and 5.1).
//!
//! Frames are built and read in the buffers that the device uses. A doorbell covers a batch, and
//! the device interrupts only when the driver is about to halt.
#![no_std]

extern crate alloc;

mod control;
mod net;
mod queue;
mod transport;

pub use net::VirtioNet;

/// Whether a PCI vendor and device ID are those of a virtio network card.
pub fn is_virtio_net(vendor: u16, device: u16) -> bool {
    let transitional = 0x1000;
    let modern = 0x1041;
    vendor == 0x1af4 && (device == transitional || device == modern)
}

/// Why a card could not be started.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum VirtioError {
    /// The card has no virtio 1.0 interface.
    #[error("the virtio-net card is legacy-only; remove disable-modern=on from its options")]
    LegacyOnly,
    /// The card has no MSI-X, so it cannot interrupt.
    #[error("the virtio-net card has no MSI-X; remove vectors=0 from its options")]
    NoInterrupt,
    /// The card cannot give each thread its own queues.
    #[error(
        "{wanted} threads need as many pairs of queues, and the virtio-net card has {most}; use --link \
         shared-memory or a multi_queue tap, with --cpus {wanted}"
    )]
    TooFewPairs {
        /// How many were asked for.
        wanted: u16,
        /// How many the card has.
        most: u16,
    },
    /// The card does not follow the specification.
    #[error("the virtio-net card {0}")]
    Faulty(&'static str),
    /// There is no memory for its rings.
    #[error(transparent)]
    Memory(#[from] ibv_hermit::Error),
}
