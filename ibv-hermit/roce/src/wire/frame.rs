//! The envelope of a packet: Ethernet, IP and UDP before it, the invariant CRC after it.

use core::net::{IpAddr, Ipv4Addr};

use ibv_hermit::{Mac, Path};

use super::{Header, Opcode, ipv4, ipv6};
use crate::crc::Crc;

/// The UDP destination port of RoCEv2.
pub const UDP_PORT: u16 = 4791;

/// The most that an IPv4 packet holds besides the path MTU: IP, UDP, transport headers and ICRC.
pub const MAX_OVERHEAD: u32 = 20 + 8 + 36 + 4;
/// The same for an IPv6 packet.
pub const MAX_IPV6_OVERHEAD: u32 = MAX_OVERHEAD + 20;

pub(super) const PROTOCOL_UDP: u8 = 17;
pub(super) const BASE_HEADER_LEN: usize = 12;
pub(super) const ICRC_LEN: usize = 4;
/// The register after the eight bytes of ones that stand in for InfiniBand's link header.
pub(super) const ICRC_START: u32 = 0xdebb_20e3;

/// Offsets from the start of the frame.
pub(super) mod at {
    pub const SOURCE_MAC: usize = 6;
    pub const ETHERTYPE: usize = 12;
    pub const IP: usize = 14;
}

#[inline(always)]
pub(super) fn get<const N: usize>(frame: &[u8], offset: usize) -> [u8; N] {
    *frame[offset..].first_chunk().expect("the frame's length was checked")
}

#[inline(always)]
pub(super) fn get_u16(frame: &[u8], offset: usize) -> u16 {
    u16::from_be_bytes(get(frame, offset))
}

#[inline(always)]
pub(super) fn put<const N: usize>(frame: &mut [u8], offset: usize, bytes: [u8; N]) {
    frame[offset..][..N].copy_from_slice(&bytes);
}

/// The start of a frame: enough for the IP addresses of either version, and no packet is shorter.
#[derive(Clone, Copy, Debug)]
struct Addresses<'a>(&'a [u8; ipv6::at::UDP]);

impl Addresses<'_> {
    #[inline]
    fn is_ipv4(self) -> bool {
        get(self.0, at::ETHERTYPE) == ipv4::ETHERTYPE
    }

    #[inline]
    fn ip(self, ipv4_offset: usize, ipv6_offset: usize) -> IpAddr {
        if self.is_ipv4() {
            get::<4>(self.0, ipv4_offset).into()
        } else {
            get::<16>(self.0, ipv6_offset).into()
        }
    }

    #[inline]
    fn source(self) -> IpAddr {
        self.ip(ipv4::at::SOURCE_IP, ipv6::at::SOURCE_IP)
    }

    #[inline]
    fn destination(self) -> IpAddr {
        self.ip(ipv4::at::DESTINATION_IP, ipv6::at::DESTINATION_IP)
    }
}

#[inline]
fn ipv4_or_unspecified(ip: IpAddr) -> Ipv4Addr {
    match ip {
        IpAddr::V4(ip) => ip,
        IpAddr::V6(_) => Ipv4Addr::UNSPECIFIED,
    }
}

/// The addresses of one end of an IPv4 link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Endpoint {
    /// Its Ethernet address, or for a routed peer the gateway's.
    pub mac: Mac,
    /// Its IP address.
    pub ip: Ipv4Addr,
}

/// An [`Endpoint`] of either IP version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Station {
    /// Its Ethernet address, or for a routed peer the gateway's.
    pub mac: Mac,
    /// Its IP address.
    pub ip: IpAddr,
}

impl From<Endpoint> for Station {
    fn from(Endpoint { mac, ip }: Endpoint) -> Self {
        Self { mac, ip: ip.into() }
    }
}

/// The prebuilt envelope of every packet to one peer.
#[derive(Clone, Copy, Debug)]
pub struct Route {
    /// Over IPv4, only its start is used.
    envelope: ipv6::Envelope,
    /// The sum of an IPv4 header's words, without its length.
    ipv4_header_sum: u32,
}

impl Route {
    /// `entropy` selects the UDP source port, unless the path has a flow label.
    pub fn new(local: Endpoint, remote: Endpoint, path: &Path, entropy: u32) -> Self {
        Self::between(local.into(), remote.into(), path, entropy).expect("both are IPv4")
    }

    /// As [`new`](Self::new), for either IP version. `None` if the two differ in it.
    pub fn between(local: Station, remote: Station, path: &Path, entropy: u32) -> Option<Self> {
        let mut envelope = [0; _];
        put(&mut envelope, 0, remote.mac.0);
        put(&mut envelope, at::SOURCE_MAC, local.mac.0);
        let (udp, ipv4_header_sum) = match (local.ip, remote.ip) {
            (IpAddr::V4(local), IpAddr::V4(remote)) => {
                (ipv4::at::UDP, ipv4::prepare(&mut envelope, local, remote, path))
            }
            (IpAddr::V6(local), IpAddr::V6(remote)) => {
                ipv6::prepare(&mut envelope, local, remote, path);
                (ipv6::at::UDP, 0)
            }
            _ => return None,
        };
        let label = if path.flow_label == 0 { entropy } else { path.flow_label } & 0xf_ffff;
        let source_port = 0xc000 | (label ^ label >> 14) as u16;
        put(&mut envelope, udp, source_port.to_be_bytes());
        put(&mut envelope, udp + 2, UDP_PORT.to_be_bytes());
        Some(Self { envelope, ipv4_header_sum })
    }

    #[inline]
    fn addresses(&self) -> Addresses<'_> {
        Addresses(self.envelope.first_chunk().expect("the envelope is longer"))
    }

    /// The peer's IPv4 address; unspecified over IPv6.
    #[inline]
    pub fn remote_ip(&self) -> Ipv4Addr {
        ipv4_or_unspecified(self.addresses().destination())
    }

    /// Whether a packet comes from the peer's IP address.
    #[inline(always)]
    pub fn leads_to_source_of(&self, packet: &Packet<'_>) -> bool {
        let (ours, theirs) = (self.addresses(), packet.addresses);
        match (ours.is_ipv4(), theirs.is_ipv4()) {
            (true, true) => {
                get::<4>(ours.0, ipv4::at::DESTINATION_IP) == get(theirs.0, ipv4::at::SOURCE_IP)
            }
            (false, false) => {
                get::<16>(ours.0, ipv6::at::DESTINATION_IP) == get(theirs.0, ipv6::at::SOURCE_IP)
            }
            _ => false,
        }
    }

    /// Builds a frame whose payload `fill` writes in place, and returns its length.
    ///
    /// # Panics
    /// If `frame` is too short.
    #[inline(always)]
    pub fn emit<E>(
        &self,
        frame: &mut [u8],
        routine: Crc,
        header: &Header,
        payload_len: usize,
        fill: impl FnOnce(&mut [u8]) -> Result<(), E>,
    ) -> Result<usize, E> {
        let is_ipv4 = self.addresses().is_ipv4();
        let transport = if is_ipv4 { ipv4::at::TRANSPORT } else { ipv6::at::TRANSPORT };
        let padding = payload_len.wrapping_neg() % 4;
        let payload_start = transport
            + match frame[transport..].first_chunk_mut() {
                Some(room) => header.emit(room, padding),
                None => emit_tightly(*header, &mut frame[transport..], padding),
            };
        let payload_end = payload_start + payload_len;
        let frame = &mut frame[..payload_end + padding + ICRC_LEN];
        // As early as can be: the ICRC reads these bytes back, and waits for stores that are fresh.
        if is_ipv4 {
            ipv4::address(get(&self.envelope, 0), self.ipv4_header_sum, frame);
        }
        // Four zeros cover any padding, and the ICRC overwrites those to spare.
        put(frame, payload_end, [0; 4]);
        fill(&mut frame[payload_start..payload_end])?;
        if is_ipv4 {
            ipv4::seal(frame, routine);
        } else {
            ipv6::seal(&self.envelope, frame, routine);
        }
        Ok(frame.len())
    }
}

#[cold]
fn emit_tightly(header: Header, out: &mut [u8], padding: usize) -> usize {
    let mut room = [0; _];
    let len = header.emit(&mut room, padding);
    out[..len].copy_from_slice(&room[..len]);
    len
}

/// The opcode of a frame that is RoCE over IPv4, be it intact or not.
#[inline(always)]
pub(crate) fn ipv4_opcode(frame: &[u8]) -> Option<Opcode> {
    frame.get(ipv4::at::TRANSPORT).filter(|_| ipv4::is_roce(frame)).copied().map(Opcode)
}

/// Why a frame is not a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rejection {
    /// It is some other protocol.
    NotRoce,
    /// Its ICRC is wrong, its lengths are impossible, or its version or partition is another.
    Damaged,
}

/// A received packet whose ICRC is right.
#[derive(Clone, Copy, Debug)]
pub struct Packet<'a> {
    addresses: Addresses<'a>,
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

    /// Whether it was sent to these addresses.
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
