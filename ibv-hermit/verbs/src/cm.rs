//! What a program gives a connection manager, and what it gets back. Programs use these types
//! through the crate `ibv-hermit-cm`.

use alloc::vec::Vec;
use core::fmt;
use core::net::SocketAddr;

use crate::{Mtu, Path, Retries};

/// Names a listener or a connection until it is destroyed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Id(u32);

impl Id {
    /// Wraps a number. Only connection managers call this, since they assign the numbers.
    pub const fn new(number: u32) -> Self {
        Self(number)
    }

    /// The identifier as a number.
    pub const fn number(self) -> u32 {
        self.0
    }
}

/// An rdma_cm port space. The two are independent of each other, and of real TCP and UDP ports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PortSpace {
    /// Connects RC queue pairs.
    Tcp = 0x0106,
    /// Looks up the number of a UD queue pair.
    Udp = 0x0111,
}

/// The settings with which one side connects or accepts.
#[derive(Clone, Copy, Debug)]
pub struct Parameters<'a> {
    /// Bytes that the peer gets in its event: up to 56 in a request and 196 in a reply. In the UDP
    /// port space the limits are 180 and 136.
    pub private_data: &'a [u8],
    /// Reads and atomics that the peer may have outstanding. A server offers no more than the
    /// request asks for.
    pub responder_resources: u8,
    /// Reads and atomics that this side wants to have outstanding. The peer's limit caps it.
    pub initiator_depth: u8,
    /// The ACK timeout applies to this side only. The client's retry count applies to both sides.
    /// Each side's RNR retry count applies to the other side.
    pub retries: Retries,
    /// The path MTU. The client's value applies to both sides. `None` selects the port's largest.
    pub mtu: Option<Mtu>,
    /// The IP type of service. The client's value applies to both sides.
    pub type_of_service: u8,
}

impl Default for Parameters<'_> {
    fn default() -> Self {
        let retries = Retries::default();
        Self {
            private_data: &[],
            responder_resources: 1,
            initiator_depth: 1,
            retries,
            mtu: None,
            type_of_service: 0,
        }
    }
}

/// The peer's address, and the connection settings that it sent.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Remote {
    /// The peer's IP address and port.
    pub address: SocketAddr,
    /// The path to the peer, from which an address handle can be created.
    pub path: Path,
    /// The connection's path MTU. In a request it may exceed the local port's MTU.
    pub mtu: Mtu,
    /// The peer's QP number. It is 0 in a request in the UDP port space.
    pub qp_number: u32,
    /// That queue pair's Q_Key. UDP only.
    pub qkey: u32,
    /// Reads and atomics that it accepts at once.
    pub responder_resources: u8,
    /// Reads and atomics that it wants to have outstanding.
    pub initiator_depth: u8,
    /// The retry count after an ACK timeout, for both sides. Only a request carries it.
    pub retry_count: u8,
    /// This side's retries after "receiver not ready".
    pub rnr_retry_count: u8,
    /// Whether the peer supports end-to-end flow control credits.
    pub flow_control: bool,
    /// Whether its receives come from a shared queue.
    pub has_srq: bool,
    /// The peer's private data, padded with zeros to the message's maximum.
    pub private_data: Vec<u8>,
}

impl Remote {
    /// A peer whose connection settings are not known yet.
    pub fn new(address: SocketAddr, path: Path, mtu: Mtu) -> Self {
        Self {
            address,
            path,
            mtu,
            qp_number: 0,
            qkey: 0,
            responder_resources: 0,
            initiator_depth: 0,
            retry_count: 0,
            rnr_retry_count: 0,
            flow_control: false,
            has_srq: false,
            private_data: Vec::new(),
        }
    }
}

/// Why the peer rejected a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rejection {
    /// Nothing listens on that port.
    NoListener,
    /// The peer's program rejected the request.
    ByProgram,
    /// The InfiniBand reason code, or on UDP the status.
    Other(u16),
    /// The requested path MTU was too large. The value is the largest that the peer's link
    /// supports.
    Mtu(Mtu),
}

impl Rejection {
    /// The InfiniBand reason code, or on UDP the status.
    pub fn code(self, space: PortSpace) -> u16 {
        match (self, space) {
            (Self::NoListener, PortSpace::Tcp) => 8,
            (Self::ByProgram, PortSpace::Tcp) => 28,
            (Self::NoListener, PortSpace::Udp) => 1,
            (Self::ByProgram, PortSpace::Udp) => 2,
            (Self::Mtu(_), _) => 26,
            (Self::Other(code), _) => code,
        }
    }

    /// Decodes a reason code. The code for a wrong MTU gives `Other`, since it carries no MTU.
    pub fn from_code(code: u16, space: PortSpace) -> Self {
        let mut named = [Self::NoListener, Self::ByProgram].into_iter();
        named.find(|named| named.code(space) == code).unwrap_or(Self::Other(code))
    }
}

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoListener => f.write_str("nothing listens on that port"),
            Self::ByProgram => f.write_str("the program there refused"),
            Self::Mtu(mtu) => write!(f, "its link carries a path MTU of only {}", mtu.bytes()),
            Self::Other(code) => write!(f, "reason {code}"),
        }
    }
}

/// An event on a listener or a connection.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    /// The identifier that the event concerns. A connection request brings a new identifier, which
    /// the program must accept, reject or destroy.
    pub id: Id,
    /// What happened.
    pub kind: EventKind,
}

/// The kinds of event.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EventKind {
    /// A client has asked this listener for a connection.
    ConnectRequest(Id, Remote),
    /// The queue pair is in RTS. A server on UDP gets no such event.
    Established(Remote),
    /// The server has accepted a client that moves its queue pair itself. The client must now confirm.
    Replied(Remote),
    /// The peer rejected the connection, with this private data.
    Rejected(Rejection, Vec<u8>),
    /// The other side has not answered, in about 9 s of retransmissions.
    Unreachable,
    /// One side has ended the connection. If the peer did, the local QP keeps working until this
    /// side calls `disconnect` too.
    Disconnected,
}
