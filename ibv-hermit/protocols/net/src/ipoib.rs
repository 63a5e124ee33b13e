//! Translates between the stack's Ethernet frames and IP over InfiniBand in datagram mode (RFC 4391).
//!
//! The stack knows each neighbour by a MAC address that is made of its QP number and its LID. Only
//! ARP and neighbour discovery carry link addresses, so only they are rewritten.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use ibv_hermit::{Gid, Mac};
use ibv_hermit_hal::ethernet::HEADER_LEN;

use crate::icmpv6::{FIXED_LEN, ICMPV6, IP_HEADER_LEN, Kind, address_at, body_checksum};

/// Each packet starts with its EtherType and two reserved bytes.
pub const PACKET_HEADER_LEN: usize = 4;
const ARP: [u8; 2] = [0x08, 0x06];
const IPV6: [u8; 2] = [0x86, 0xdd];
/// The start of an ARP packet for IPv4: the types and the lengths of the addresses.
const ARP_OVER_ETHERNET: [u8; 6] = [0, 1, 8, 0, 6, 4];
const ARP_OVER_INFINIBAND: [u8; 6] = [0, 32, 8, 0, 20, 4];
/// Where a solicitation or an advertisement has its options.
const OPTIONS: usize = IP_HEADER_LEN + FIXED_LEN;
const MAX_NEIGHBOURS: usize = 4096;

/// An interface on the subnet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Station {
    /// Its UD queue pair.
    pub qp_number: u32,
    /// Its port's LID.
    pub lid: u16,
    /// Its port's GID; all zeros if that is unknown.
    pub gid: Gid,
}

impl Station {
    /// The address by which the stack knows it.
    pub fn mac(&self) -> Mac {
        let [_, a, b, c] = self.qp_number.to_be_bytes();
        let [d, e] = self.lid.to_be_bytes();
        Mac([2, a, b, c, d, e])
    }

    /// Flags, none of which we set, then the QP number and the GID.
    fn link_address(&self) -> Vec<u8> {
        [&self.qp_number.to_be_bytes()[..], &self.gid.0].concat()
    }
}

/// The translation for one interface.
pub struct Translator {
    own: Station,
    gids: BTreeMap<Mac, Gid>,
}

/// Replaces the options of a solicitation or an advertisement by what `rewrite` makes of them.
/// Returns `None` for any other IPv6 packet.
fn rewrite_discovery(
    packet: &[u8],
    rewrite: impl FnOnce(&[u8]) -> Option<Vec<u8>>,
) -> Option<Vec<u8>> {
    let (fixed, options) = packet.split_at_checked(OPTIONS)?;
    let kinds = [Kind::Solicitation as u8, Kind::Advertisement as u8];
    if fixed[6] != ICMPV6 || !kinds.contains(&fixed[IP_HEADER_LEN]) {
        return None;
    }
    let mut packet = [fixed, &rewrite(options)?].concat();
    let (header, body) = packet.split_at_mut(IP_HEADER_LEN);
    header[4..6].copy_from_slice(&(body.len() as u16).to_be_bytes());
    body[2..4].fill(0);
    let checksum = body_checksum(address_at(header, 8)?, address_at(header, 24)?, body);
    body[2..4].copy_from_slice(&checksum.to_be_bytes());
    Some(packet)
}

impl Translator {
    /// `own` is this interface.
    pub fn new(own: Station) -> Self {
        Self { own, gids: BTreeMap::new() }
    }

    fn station(&self, mac: Mac) -> Station {
        let Mac([_, a, b, c, d, e]) = mac;
        Station {
            qp_number: u32::from_be_bytes([0, a, b, c]),
            lid: u16::from_be_bytes([d, e]),
            gid: self.gids.get(&mac).copied().unwrap_or_default(),
        }
    }

    fn learn(&mut self, mac: Mac, link_address: &[u8]) -> Option<()> {
        if self.gids.len() == MAX_NEIGHBOURS {
            self.gids.pop_first();
        }
        self.gids.insert(mac, Gid(*link_address.last_chunk()?));
        Some(())
    }

    /// The packet for a frame of the stack's, and its recipient. With `None` that is everybody: all
    /// multicast goes to the broadcast group.
    pub fn to_packet(&self, frame: &[u8]) -> Option<(Vec<u8>, Option<Station>)> {
        let (&[to @ .., _, _, _, _, _, _, a, b], payload) =
            frame.split_first_chunk::<HEADER_LEN>()?;
        let to = (to[0] & 1 == 0).then(|| self.station(Mac(to)));
        let own = self.own.link_address();
        let rewritten = match [a, b] {
            ARP => {
                let arp: &[u8; 28] = payload.first_chunk()?;
                let target = to.map_or([0; 20].into(), |to| to.link_address());
                Some(
                    [&ARP_OVER_INFINIBAND, &arp[6..8], &own, &arp[14..18], &target, &arp[24..]]
                        .concat(),
                )
            }
            IPV6 => rewrite_discovery(payload, |options| {
                Some([&[*options.first()?, 3, 0, 0], &own[..]].concat())
            }),
            _ => None,
        };
        Some(([&[a, b, 0, 0], rewritten.as_deref().unwrap_or(payload)].concat(), to))
    }

    /// The frame for a packet from this QP and LID. A malformed packet has none, and nor has one of
    /// our own that the broadcast group returns.
    pub fn to_frame(&mut self, packet: &[u8], qp_number: u32, lid: u16) -> Option<Vec<u8>> {
        let from = Station { qp_number, lid, gid: Gid::default() }.mac();
        let own = self.own.mac();
        let (&[a, b, _, _], payload) = packet.split_first_chunk().filter(|_| from != own)?;
        let rewritten = match [a, b] {
            ARP => {
                let arp: &[u8; 50] = payload.strip_prefix(&ARP_OVER_INFINIBAND)?.first_chunk()?;
                self.learn(from, &arp[2..22]);
                Some(
                    [&ARP_OVER_ETHERNET, &arp[..2], &from.0, &arp[22..26], &own.0, &arp[46..]]
                        .concat(),
                )
            }
            IPV6 => rewrite_discovery(payload, |options| {
                let &[kind @ (1 | 2), 3, ..] = options else { return None };
                self.learn(from, options.get(4..24)?);
                Some([&[kind, 1], &from.0[..]].concat())
            }),
            _ => None,
        };
        Some([&own.0, &from.0, &[a, b][..], rewritten.as_deref().unwrap_or(payload)].concat())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OURS: Station = Station { qp_number: 0x123, lid: 7, gid: Gid([0xaa; 16]) };
    const THEIRS: Station = Station { qp_number: 0x4_5678, lid: 9, gid: Gid([0xbb; 16]) };

    #[test]
    fn an_arp_request_is_answered_with_both_link_addresses() {
        let mut translator = Translator::new(OURS);
        // Linux sets the first flag if it also has the connected mode.
        let sender = [&[0x80, 4, 0x56, 0x78], &THEIRS.gid.0[..], &[10, 0, 0, 2]].concat();
        let request =
            [&[8, 6, 0, 0, 0, 32, 8, 0, 20, 4, 0, 1], &sender[..], &[0; 20], &[10, 0, 0, 1]]
                .concat();
        let frame = translator.to_frame(&request, THEIRS.qp_number, THEIRS.lid).unwrap();
        assert_eq!(frame[20..32], [0, 1, 2, 4, 0x56, 0x78, 0, 9, 10, 0, 0, 2]);
        assert!((0..request.len()).all(|len| translator.to_frame(&request[..len], 1, 1).is_none()));
        assert_eq!(translator.to_frame(&request, OURS.qp_number, OURS.lid), None);

        let [own, other] = [OURS, THEIRS].map(|station| station.mac().0);
        let arp = [&ARP_OVER_ETHERNET[..], &[0, 2], &own, &[10, 0, 0, 1], &other, &[10, 0, 0, 2]];
        let reply = [&other[..], &own, &ARP, &arp.concat()].concat();
        let (packet, to) = translator.to_packet(&reply).unwrap();
        assert_eq!(to, Some(THEIRS));
        assert_eq!(packet[12..36], [&[0, 0, 1, 0x23], &OURS.gid.0[..], &[10, 0, 0, 1]].concat());
        assert_eq!(packet[37..], sender[1..]);
    }
}
