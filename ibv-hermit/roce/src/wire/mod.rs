//! The bytes of RoCEv2 over IPv4.

mod frame;
mod header;
mod opcode;
mod psn;
mod syndrome;

pub use frame::{Endpoint, MAX_OVERHEAD, Packet, Rejection, Route, UDP_PORT};
pub use header::Header;
pub use opcode::{Kind, Opcode, Service};
pub use psn::Psn;
pub use syndrome::{Nak, Syndrome, rnr_delay};
