//! The bytes of RoCEv2.

mod frame;
mod header;
mod ipv4;
mod ipv6;
mod opcode;
mod packet;
mod psn;
mod route;
mod syndrome;

pub use frame::{Endpoint, MAX_IPV6_OVERHEAD, MAX_OVERHEAD, Station, UDP_PORT};
pub use header::Header;
pub use opcode::{Kind, Opcode, Service};
pub use packet::{Packet, Rejection};
pub(crate) use packet::{destination_qp, ipv4_opcode};
pub use psn::Psn;
pub use route::Route;
pub use syndrome::{Nak, Syndrome, rnr_delay};
