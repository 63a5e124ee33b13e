//! The headers of a frame, as far as offloads and steering need them.

use std::ops::Range;

use crate::layout::{fte_match_set_lyr_2_4 as key, set_all};

pub const HEADER_LEN: usize = 14;
pub const TAG: Range<usize> = 12..16;
pub const VLAN: u16 = 0x8100;
const IPV4: u16 = 0x0800;
const IPV6: u16 = 0x86dd;
pub const TCP: u8 = 6;
pub const UDP: u8 = 17;

pub fn word(bytes: &[u8], offset: usize) -> u16 {
    u16::from_be_bytes([bytes[offset], bytes[offset + 1]])
}

pub fn put_word(bytes: &mut [u8], offset: usize, value: u16) {
    bytes[offset..][..2].copy_from_slice(&value.to_be_bytes());
}

/// The ones' complement sum of the words of some parts.
pub fn sum(parts: &[&[u8]]) -> u16 {
    let words = parts.iter().flat_map(|part| part.chunks(2));
    let total: u64 = words.map(|w| u64::from(w[0]) << 8 | u64::from(*w.get(1).unwrap_or(&0))).sum();
    if total == 0 { 0 } else { ((total - 1) % 0xffff + 1) as u16 }
}

/// An IP packet, as byte ranges of the frame.
pub struct Ip {
    pub is_v4: bool,
    pub header: Range<usize>,
    /// The source, then the destination.
    pub addresses: Range<usize>,
    pub payload: Range<usize>,
    protocol: u8,
    class: u8,
    is_fragment: bool,
}

pub struct Headers {
    pub vlan: Option<u16>,
    ethertype: u16,
    pub ip: Option<Ip>,
}

impl Headers {
    /// `frame` has at least an Ethernet header.
    pub fn parse(frame: &[u8]) -> Self {
        let vlan = (word(frame, 12) == VLAN && frame.len() >= 18).then(|| word(frame, 14));
        let start = HEADER_LEN + vlan.map_or(0, |_| TAG.len());
        let ethertype = word(frame, start - 2);
        Self { vlan, ethertype, ip: Ip::parse(frame, start, ethertype) }
    }

    /// The key that flow table entries are matched against.
    pub fn match_key(&self, frame: &[u8]) -> Vec<u8> {
        let mut bytes = key::LAYOUT.zeroed();
        key::dmac_47_16.put(&mut bytes, &frame[..6]);
        key::smac_47_16.put(&mut bytes, &frame[6..12]);
        key::ethertype.set(&mut bytes, self.ethertype);
        key::cvlan_tag.set(&mut bytes, self.vlan.is_some());
        key::first_prio.put(&mut bytes, &self.vlan.unwrap_or(0).to_be_bytes());
        let Some(ip) = &self.ip else { return bytes };
        let fields = [
            (key::ip_protocol, ip.protocol),
            (key::ip_dscp, ip.class >> 2),
            (key::ip_ecn, ip.class),
            (key::frag, ip.is_fragment.into()),
            (key::ip_version, if ip.is_v4 { 4 } else { 6 }),
        ];
        set_all(&mut bytes, &fields.map(|(field, value)| (field, value.into())));
        let addresses = frame[ip.addresses.clone()].chunks(ip.addresses.len() / 2);
        for (field, address) in
            [key::src_ipv4_src_ipv6, key::dst_ipv4_dst_ipv6].iter().zip(addresses)
        {
            field.of_mut(&mut bytes)[16 - address.len()..16].copy_from_slice(address);
        }
        let segment = &frame[ip.payload.clone()];
        match ip.transport() {
            Some(TCP) => {
                key::tcp_sport.put(&mut bytes, &segment[..4]);
                key::tcp_flags.set(&mut bytes, word(segment, 12));
            }
            Some(_) => key::udp_sport.put(&mut bytes, &segment[..4]),
            None => {}
        }
        bytes
    }
}

impl Ip {
    /// A packet whose length is 0 or too large, as before segmentation, ends with the frame.
    fn parse(frame: &[u8], start: usize, ethertype: u16) -> Option<Self> {
        let packet = &frame[start..];
        let is_v4 = ethertype == IPV4;
        let (header_len, len, addresses, protocol, class) = match ethertype {
            IPV4 if packet.len() >= 20 => (
                usize::from(packet[0] & 0xf) * 4,
                word(packet, 2).into(),
                12..20,
                packet[9],
                packet[1],
            ),
            IPV6 if packet.len() >= 40 => (
                40,
                40 + usize::from(word(packet, 4)),
                8..40,
                packet[6],
                (word(packet, 0) >> 4) as u8,
            ),
            _ => return None,
        };
        let len = if len <= header_len { packet.len() } else { len.min(packet.len()) };
        (20..=len).contains(&header_len).then(|| Self {
            is_v4,
            header: start..start + header_len,
            addresses: start + addresses.start..start + addresses.end,
            payload: start + header_len..start + len,
            protocol,
            class,
            is_fragment: is_v4 && word(packet, 6) & 0x3fff != 0,
        })
    }

    /// The protocol, TCP or UDP, if the packet has a complete header of either.
    pub fn transport(&self) -> Option<u8> {
        let whole = matches!((self.protocol, self.payload.len()), (TCP, 20..) | (UDP, 8..));
        (whole && !self.is_fragment).then_some(self.protocol)
    }

    /// The sum over the pseudo-header and the payload.
    pub fn transport_sum(&self, frame: &[u8]) -> u16 {
        let len = (self.payload.len() as u32).to_be_bytes();
        sum(&[
            &frame[self.addresses.clone()],
            &[0, self.protocol],
            &len,
            &frame[self.payload.clone()],
        ])
    }

    pub fn insert_checksums(&self, frame: &mut [u8], network: bool, transport: bool) {
        if network && self.is_v4 {
            put_word(frame, self.header.start + 10, 0);
            put_word(frame, self.header.start + 10, !sum(&[&frame[self.header.clone()]]));
        }
        if let Some(protocol) = self.transport().filter(|_| transport) {
            let place = self.payload.start + if protocol == TCP { 16 } else { 6 };
            put_word(frame, place, 0);
            let checksum = !self.transport_sum(frame);
            put_word(frame, place, if checksum == 0 { 0xffff } else { checksum });
        }
    }
}
