//! An Ethernet switch between guests.
//!
//! [`Bridge`] decides where each frame goes and when. It has no I/O and no clock, so the simulation
//! runs it on virtual time. `Switch` runs it in a thread, between vhost-user ports and sockets.
#![deny(unsafe_code)]

mod bridge;
pub mod framing;
mod impairments;
pub mod pcap;
#[cfg(feature = "server")]
mod server;

pub use bridge::{Bridge, Egress, Nanoseconds, PortId};
pub use impairments::Impairments;
#[cfg(feature = "server")]
pub use server::{Core, Protocol, Switch};
