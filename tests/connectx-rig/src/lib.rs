//! The mlx5 driver on the ConnectX model, in one process and on virtual time.
//!
//! Two machines share a link. Each has a model, and a plain network card for the software device
//! or for the handshake beside InfiniBand.

mod machine;
mod programs;
mod tampering;
mod world;

pub use machine::{Bar, Device, Machine};
pub use programs::{Kind, run_pair, succeed};
pub use tampering::Verdict;
pub use world::World;
