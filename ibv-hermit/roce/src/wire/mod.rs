//! The bytes of RoCEv2.

mod frame;
mod header;
mod ipv4;
mod ipv6;
mod opcode;
mod psn;
mod syndrome;

pub(crate) use frame::ipv4_opcode;
pub use frame::{
    Endpoint, MAX_IPV6_OVERHEAD, MAX_OVERHEAD, Packet, Rejection, Route, Station, UDP_PORT,
};
pub use header::Header;
pub use opcode::{Kind, Opcode, Service};
pub use psn::Psn;
pub use syndrome::{Nak, Syndrome, rnr_delay};
