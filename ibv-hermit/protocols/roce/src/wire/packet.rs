//! Checks and parses received frames.

use core::net::{IpAddr, Ipv4Addr};

use ibv_hermit::Mac;

use super::frame::{Addresses, at, get, ipv4_or_unspecified, put};
use super::{Endpoint, Header, Opcode, Station, ipv4, ipv6};
use crate::crc::Crc;

/// The opcode of a frame that is RoCE over IPv4, be it intact or not.
#[inline(always)]
pub(crate) fn ipv4_opcode(frame: &[u8]) -> Option<Opcode> {
    frame.get(ipv4::at::TRANSPORT).filter(|_| ipv4::is_roce(frame)).copied().map(Opcode)
}

/// The QP that a RoCE frame is for, be it intact or not.
#[inline]
pub(crate) fn destination_qp(frame: &[u8]) -> Option<u32> {
    let transport = if ipv4::is_roce(frame) {
        ipv4::at::TRANSPORT
    } else {
        ipv6::is_roce(frame).then_some(ipv6::at::TRANSPORT)?
    };
    let &[.., high, middle, low] = frame.get(transport..)?.first_chunk::<8>()?;
    Some(u32::from_be_bytes([0, high, middle, low]))
}

/// Why a frame was not accepted as a RoCE packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rejection {
    /// The frame belongs to some other protocol.
    NotRoce,
    /// The ICRC is wrong, the lengths are impossible, or the header version or P_Key does not
    /// match.
    Damaged,
}

/// A received packet whose ICRC is right.
#[derive(Clone, Copy, Debug)]
pub struct Packet<'a> {
    pub(super) addresses: Addresses<'a>,
    /// The transport headers.
    pub header: Header,
    /// The payload, without padding.
    pub payload: &'a [u8],
}

impl<'a> Packet<'a> {
    /// Checks and parses an Ethernet frame.
    #[inline]
    pub fn parse(frame: &'a [u8], routine: Crc) -> Result<Self, Rejection> {
        let transport = if ipv4::is_roce(frame) {
            ipv4::open(frame, routine)
        } else if ipv6::is_roce(frame) {
            ipv6::open(frame, routine)
        } else {
            return Err(Rejection::NotRoce);
        };
        let split = |transport: &'a [u8]| Self::split(frame, transport, Opcode(transport[0]));
        transport.and_then(split).ok_or(Rejection::Damaged)
    }

    /// As [`parse`](Self::parse), for a frame whose [`ipv4_opcode`] is known.
    #[inline(always)]
    pub(crate) fn parse_ipv4(frame: &'a [u8], routine: Crc, opcode: Opcode) -> Option<Self> {
        Self::split(frame, ipv4::open(frame, routine)?, opcode)
    }

    #[inline(always)]
    fn split(frame: &'a [u8], transport: &'a [u8], opcode: Opcode) -> Option<Self> {
        let (header, payload) = Header::parse(transport, opcode)?;
        Some(Self { addresses: Addresses(frame.first_chunk()?), header, payload })
    }

    /// The sender's IP address.
    #[inline]
    pub fn source(&self) -> IpAddr {
        self.addresses.source()
    }

    /// The addresses that the packet was sent to.
    #[inline]
    pub fn recipient(&self) -> Station {
        Station { mac: Mac(get(self.addresses.0, 0)), ip: self.addresses.destination() }
    }

    /// Whether the packet was sent to this endpoint's MAC and IPv4 addresses.
    #[inline(always)]
    pub(crate) fn is_for(&self, endpoint: &Endpoint) -> bool {
        let frame = self.addresses.0;
        self.addresses.is_ipv4()
            && get(frame, ipv4::at::DESTINATION_IP) == endpoint.ip.octets()
            && get(frame, 0) == endpoint.mac.0
    }

    /// As [`source`](Self::source); unspecified over IPv6.
    #[inline]
    pub fn source_ip(&self) -> Ipv4Addr {
        ipv4_or_unspecified(self.source())
    }

    /// As [`recipient`](Self::recipient); the IP address is unspecified over IPv6.
    #[inline]
    pub fn destination(&self) -> Endpoint {
        let Station { mac, ip } = self.recipient();
        Endpoint { mac, ip: ipv4_or_unspecified(ip) }
    }

    /// What a UD receiver finds in place of the global route header: the IPv6 header, or zeros
    /// and then the IPv4 header.
    pub fn grh(&self) -> [u8; ibv_hermit::GRH_LEN] {
        if !self.addresses.is_ipv4() {
            return get(self.addresses.0, at::IP);
        }
        let mut grh = [0; _];
        put::<20>(&mut grh, 20, get(self.addresses.0, at::IP));
        grh
    }
}
