//! Two software RoCE devices on virtual time, over a link that can lose, reorder, repeat and damage.
//!
//! Everything above the platform trait is the code that runs in the image. A run is a function of
//! its seed.

pub mod allocations;
pub mod captures;
pub mod fuzz;
mod hardware;
pub mod programs;
pub mod rig;
mod world;

pub use hardware::{SimDevice, SimNic, SimPlatform};
pub use world::{Faults, Frame, Side, World};

/// The virtual clock counts nanoseconds.
pub const SECOND: u64 = 1_000_000_000;
