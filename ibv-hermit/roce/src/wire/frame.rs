//! The envelope of a packet: Ethernet, IPv4 and UDP before it, the invariant CRC after it.

use core::net::Ipv4Addr;

use ibv_hermit::{Mac, Path};

use super::Header;
use crate::crc::Crc;

/// The UDP destination port of RoCEv2.
pub const UDP_PORT: u16 = 4791;

/// The most that an IP packet holds besides the path MTU: IP, UDP, transport headers and ICRC.
pub const MAX_OVERHEAD: u32 = 20 + 8 + 36 + 4;

const ETHERTYPE_IPV4: [u8; 2] = [0x08, 0x00];
const IPV4_WITHOUT_OPTIONS: u8 = 0x45;
const DONT_FRAGMENT: u16 = 0x4000;
const FRAGMENT_BITS: u16 = 0x3fff;
const PROTOCOL_UDP: u8 = 17;
const ICRC_LEN: usize = 4;

/// Offsets from the start of the frame.
mod at {
    pub const SOURCE_MAC: usize = 6;
    pub const ETHERTYPE: usize = 12;
    pub const IP: usize = 14;
    pub const TOS: usize = 15;
    pub const IP_LENGTH: usize = 16;
    pub const FRAGMENT: usize = 20;
    pub const TTL: usize = 22;
    pub const PROTOCOL: usize = 23;
    pub const IP_CHECKSUM: usize = 24;
    pub const SOURCE_IP: usize = 26;
    pub const DESTINATION_IP: usize = 30;
    pub const UDP: usize = 34;
    pub const DESTINATION_PORT: usize = 36;
    pub const UDP_LENGTH: usize = 38;
    pub const TRANSPORT: usize = 42;
}

type Envelope = [u8; at::TRANSPORT];

#[inline]
fn get<const N: usize>(envelope: &Envelope, offset: usize) -> [u8; N] {
    core::array::from_fn(|index| envelope[offset + index])
}

#[inline]
fn get_u16(envelope: &Envelope, offset: usize) -> u16 {
    u16::from_be_bytes(get(envelope, offset))
}

#[inline]
fn put<const N: usize>(frame: &mut [u8], offset: usize, bytes: [u8; N]) {
    frame[offset..][..N].copy_from_slice(&bytes);
}

/// The ICRC of an IP packet of at least 40 bytes, given without it.
#[inline(always)]
fn icrc(routine: Crc, ip_packet: &[u8]) -> [u8; ICRC_LEN] {
    // What a router may change counts as all ones: the type of service; the time to live and the
    // IP checksum; the UDP checksum; the congestion bits of the transport header.
    const VARIANT_BITS: [u64; 5] = [0xff00, 0xffff_00ff, 0, 0xffff_0000, 0xff];
    // The register after the eight bytes of ones that stand in for InfiniBand's link header.
    const START: u64 = 0xdebb_20e3;

    let (headers, rest) = ip_packet.split_at(8 * VARIANT_BITS.len());
    let mut head = core::array::from_fn(|index| {
        u64::from_le_bytes(headers.as_chunks().0[index]) | VARIANT_BITS[index]
    });
    head[0] ^= START;
    (!routine.of_packet(head, rest)).to_le_bytes()
}

/// The addresses of one end of a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Endpoint {
    /// Its Ethernet address, or for a routed peer the gateway's.
    pub mac: Mac,
    /// Its IP address.
    pub ip: Ipv4Addr,
}

/// The prebuilt envelope of every packet to one peer.
#[derive(Clone, Copy, Debug)]
pub struct Route {
    envelope: Envelope,
    /// The sum of the IP header's words, without its length.
    ip_header_sum: u32,
}

impl Route {
    /// `entropy` selects the UDP source port, unless the path has a flow label.
    pub fn new(local: Endpoint, remote: Endpoint, path: &Path, entropy: u32) -> Self {
        let label = if path.flow_label == 0 { entropy } else { path.flow_label } & 0xf_ffff;
        let source_port = 0xc000 | (label ^ label >> 14) as u16;

        let mut envelope = [0; _];
        put(&mut envelope, 0, remote.mac.0);
        put(&mut envelope, at::SOURCE_MAC, local.mac.0);
        put(&mut envelope, at::ETHERTYPE, ETHERTYPE_IPV4);
        envelope[at::IP] = IPV4_WITHOUT_OPTIONS;
        envelope[at::TOS] = path.traffic_class;
        put(&mut envelope, at::FRAGMENT, DONT_FRAGMENT.to_be_bytes());
        envelope[at::TTL] = path.hop_limit;
        envelope[at::PROTOCOL] = PROTOCOL_UDP;
        put(&mut envelope, at::SOURCE_IP, local.ip.octets());
        put(&mut envelope, at::DESTINATION_IP, remote.ip.octets());
        put(&mut envelope, at::UDP, source_port.to_be_bytes());
        put(&mut envelope, at::DESTINATION_PORT, UDP_PORT.to_be_bytes());

        let words =
            (at::IP..at::UDP).step_by(2).map(|offset| u32::from(get_u16(&envelope, offset)));
        Self { ip_header_sum: words.sum(), envelope }
    }

    /// The peer's IP address.
    #[inline]
    pub fn remote_ip(&self) -> Ipv4Addr {
        get(&self.envelope, at::DESTINATION_IP).into()
    }

    /// Builds a frame whose payload `fill` writes in place, and returns its length.
    ///
    /// # Panics
    /// If `frame` is too short.
    #[inline]
    pub fn emit<E>(
        &self,
        frame: &mut [u8],
        routine: Crc,
        header: &Header,
        payload_len: usize,
        fill: impl FnOnce(&mut [u8]) -> Result<(), E>,
    ) -> Result<usize, E> {
        let padding = payload_len.wrapping_neg() % 4;
        let payload_start = at::TRANSPORT + header.emit(&mut frame[at::TRANSPORT..], padding);
        let payload_end = payload_start + payload_len;
        fill(&mut frame[payload_start..payload_end])?;
        // Four zeros cover any padding, and the ICRC overwrites those to spare.
        put(frame, payload_end, [0; 4]);
        let icrc_start = payload_end + padding;
        let len = icrc_start + ICRC_LEN;

        let ip_length = (len - at::IP) as u16;
        let sum = self.ip_header_sum + u32::from(ip_length);
        let sum = (sum & 0xffff) + (sum >> 16);
        put(frame, 0, self.envelope);
        put(frame, at::IP_LENGTH, ip_length.to_be_bytes());
        put(frame, at::IP_CHECKSUM, (!(sum + (sum >> 16)) as u16).to_be_bytes());
        put(frame, at::UDP_LENGTH, ((len - at::UDP) as u16).to_be_bytes());
        put(frame, icrc_start, icrc(routine, &frame[at::IP..icrc_start]));
        Ok(len)
    }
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
    envelope: &'a Envelope,
    /// The transport headers.
    pub header: Header,
    /// The payload, without padding.
    pub payload: &'a [u8],
}

impl<'a> Packet<'a> {
    /// Checks and parses an Ethernet frame.
    #[inline]
    pub fn parse(frame: &'a [u8], routine: Crc) -> Result<Self, Rejection> {
        let envelope = frame.first_chunk().ok_or(Rejection::NotRoce)?;
        let is_roce = get(envelope, at::ETHERTYPE) == ETHERTYPE_IPV4
            && envelope[at::IP] == IPV4_WITHOUT_OPTIONS
            && envelope[at::PROTOCOL] == PROTOCOL_UDP
            && get_u16(envelope, at::DESTINATION_PORT) == UDP_PORT
            && get_u16(envelope, at::FRAGMENT) & FRAGMENT_BITS == 0;
        if !is_roce {
            return Err(Rejection::NotRoce);
        }
        Self::parse_roce(frame, envelope, routine).ok_or(Rejection::Damaged)
    }

    #[inline]
    fn parse_roce(frame: &'a [u8], envelope: &'a Envelope, routine: Crc) -> Option<Self> {
        let len = at::IP + usize::from(get_u16(envelope, at::IP_LENGTH));
        let (covered, trailer) = frame.get(..len)?.split_last_chunk()?;
        let transport = covered.get(at::TRANSPORT..)?;
        let (header, payload) = Header::parse(transport)?;
        let intact = at::UDP + usize::from(get_u16(envelope, at::UDP_LENGTH)) == len
            && transport.len() % 4 == 0
            && icrc(routine, &covered[at::IP..]) == *trailer;
        intact.then_some(Self { envelope, header, payload })
    }

    /// The sender's IP address.
    #[inline]
    pub fn source_ip(&self) -> Ipv4Addr {
        get(self.envelope, at::SOURCE_IP).into()
    }

    /// The addresses that the packet was sent to.
    #[inline]
    pub fn destination(&self) -> Endpoint {
        Endpoint {
            mac: Mac(get(self.envelope, 0)),
            ip: get(self.envelope, at::DESTINATION_IP).into(),
        }
    }

    /// What a UD receiver finds in place of the global route header: zeros, then the IP header.
    pub fn grh(&self) -> [u8; ibv_hermit::GRH_LEN] {
        let mut grh = [0; _];
        put::<20>(&mut grh, 20, get(self.envelope, at::IP));
        grh
    }
}
