//! The ICMPv6 messages of neighbour discovery and MLD, which share one layout. smoltcp's own
//! handling is not used: it ignores unicast solicitations, and its joins are read as leaves.

use core::net::Ipv6Addr;

use ibv_hermit::Mac;
use ibv_hermit_hal::ethernet::{FrameSink, HEADER_LEN};

const ETHERTYPE: [u8; 2] = [0x86, 0xdd];
pub const IP_HEADER_LEN: usize = 40;
const HOP_BY_HOP: u8 = 0;
pub const ICMPV6: u8 = 58;
/// A hop-by-hop header that makes routers look at an MLD message.
const ROUTER_ALERT: [u8; 8] = [ICMPV6, 0, 5, 2, 0, 0, 1, 0];
pub const FIXED_LEN: usize = 24;
/// A hop limit that no router has decremented, which proves that the sender is on this link.
const UNROUTED: u8 = 255;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Query = 130,
    Report = 131,
    Done = 132,
    Solicitation = 135,
    Advertisement = 136,
}

impl Kind {
    /// The type of the option that holds an Ethernet address. MLD has none.
    fn address_option(self) -> Option<u8> {
        match self {
            Self::Solicitation => Some(1),
            Self::Advertisement => Some(2),
            _ => None,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Message {
    pub kind: Kind,
    pub source: Ipv6Addr,
    pub destination: Ipv6Addr,
    pub flags: u8,
    /// The address of the neighbour or the group that the message is about.
    pub subject: Ipv6Addr,
    /// The sender's MAC address or, in an advertisement, that of `subject`.
    pub mac: Mac,
}

/// The Internet checksum of parts that each have an even length.
pub fn checksum(parts: &[&[u8]]) -> u16 {
    let words = parts.iter().flat_map(|part| part.as_chunks().0);
    let sum: u32 = words.map(|word| u32::from(u16::from_be_bytes(*word))).sum();
    let sum = (sum & 0xffff) + (sum >> 16);
    !(sum + (sum >> 16)) as u16
}

pub fn body_checksum(source: Ipv6Addr, destination: Ipv6Addr, body: &[u8]) -> u16 {
    let len = (body.len() as u16).to_be_bytes();
    checksum(&[&source.octets(), &destination.octets(), &len, &[0, ICMPV6], body])
}

pub fn address_at(bytes: &[u8], offset: usize) -> Option<Ipv6Addr> {
    Some((*bytes.get(offset..)?.first_chunk::<16>()?).into())
}

impl Message {
    /// Parses a frame as a valid query, solicitation or advertisement.
    pub fn parse(frame: &[u8]) -> Option<Self> {
        let ip = frame.get(HEADER_LEN - 2..)?.strip_prefix(&ETHERTYPE)?;
        let (header, payload) = ip.split_first_chunk::<IP_HEADER_LEN>()?;
        let payload = payload.get(..u16::from_be_bytes([header[4], header[5]]).into())?;
        let body = match (header[6], payload) {
            (ICMPV6, _) => payload,
            (HOP_BY_HOP, [ICMPV6, units, ..]) => payload.get(8 + 8 * usize::from(*units)..)?,
            _ => return None,
        };
        let source = address_at(header, 8)?;
        let destination = address_at(header, 24)?;
        let (fixed, mut options) = body.split_first_chunk::<FIXED_LEN>()?;
        let mut kinds = [Kind::Query, Kind::Solicitation, Kind::Advertisement].into_iter();
        let kind = kinds.find(|&kind| kind as u8 == fixed[0])?;
        let mut mac = Mac(*frame[6..].first_chunk()?);
        if let Some(wanted) = kind.address_option() {
            while let [option, units, value @ ..] = options {
                if (*option, *units) == (wanted, 1) {
                    mac = Mac(*value.first_chunk()?);
                }
                options = options.get(8 * usize::from(*units)..).filter(|_| *units > 0)?;
            }
        }
        let subject = address_at(fixed, 8)?;
        let intact = (kind == Kind::Query || header[7] == UNROUTED)
            && body_checksum(source, destination, body) == 0;
        intact.then_some(Self { kind, source, destination, flags: fixed[4], subject, mac })
    }

    /// Sends the message from `self.mac`, or returns false if the sink has no room.
    pub fn transmit(&self, sink: &mut impl FrameSink, to: Mac) -> bool {
        let Some(frame) = sink.buffer() else { return false };
        let mut body = heapless::Vec::<u8, { FIXED_LEN + 8 }>::new();
        body.extend([self.kind as u8, 0, 0, 0, self.flags, 0, 0, 0]);
        body.extend(self.subject.octets());
        let (next_header, hop_limit, extension) = match self.kind.address_option() {
            Some(option) => {
                body.extend([option, 1].into_iter().chain(self.mac.0));
                (ICMPV6, UNROUTED, &[][..])
            }
            None => (HOP_BY_HOP, 1, &ROUTER_ALERT[..]),
        };
        let sum = body_checksum(self.source, self.destination, &body);
        body[2..4].copy_from_slice(&sum.to_be_bytes());
        let ip = [0x60, 0, 0, 0, 0, (extension.len() + body.len()) as u8, next_header, hop_limit];
        let source = self.source.octets();
        let destination = self.destination.octets();
        let len = concatenate(
            frame,
            &[&to.0, &self.mac.0, &ETHERTYPE, &ip, &source, &destination, extension, &body],
        );
        sink.commit(len);
        true
    }
}

/// Writes `parts` one after the other, and returns their length.
pub fn concatenate(frame: &mut [u8], parts: &[&[u8]]) -> usize {
    parts.iter().fold(0, |len, part| {
        frame[len..][..part.len()].copy_from_slice(part);
        len + part.len()
    })
}
