//! A model of a ConnectX card (mlx5), for testing drivers where there is no card.
//!
//! A [`Card`] takes accesses to its configuration space and its BAR, and frames from its link. It
//! reaches the driver's memory through [`Memory`], and everything else through [`Host`]. It has no
//! thread and no clock of its own, so a test can run it in its own process on virtual time. The
//! program `connectx-model` serves one to QEMU over vfio-user.
//!
//! It is strict. A wrong command fails with a status and a syndrome, a wrong work request with an
//! error completion, and a [`Record`] says why. A bit that it does not model counts as reserved.
#![deny(unsafe_code)]

#[macro_use]
mod refusal;

mod card;
mod completions;
mod config;
mod doorbells;
mod ethernet;
mod events;
mod fault;
mod firmware;
mod hca;
mod host;
mod keys;
mod layout;
mod pci;
pub mod probe;
mod rdma;
mod record;
pub mod reference;
mod registers;
mod rings;
#[cfg(test)]
mod tests;

pub use card::Card;
pub use config::{Config, Product, Variant};
pub use fault::{FAULT_NAMES, Fault};
pub use host::{Host, Memory, NEVER, Nanoseconds, Unmapped};
pub use pci::{BAR_SIZE, CONFIG_SIZE, VECTORS};
pub use record::{Fields, Record};
