//! Builds the frames for one peer.

use core::net::IpAddr;

use ibv_hermit::Path;

use super::frame::{Addresses, ICRC_LEN, at, get, put};
use super::{Endpoint, Header, Packet, Station, UDP_PORT, ipv4, ipv6};
use crate::crc::Crc;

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

    /// As [`new`](Self::new), for either IP version. `None` if the two ends differ in IP version.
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

    /// Whether the route runs over IPv4.
    pub fn is_ipv4(&self) -> bool {
        self.addresses().is_ipv4()
    }

    /// Whether a packet comes from the peer's IP address.
    #[inline(always)]
    pub fn leads_to_source_of(&self, packet: &Packet<'_>) -> bool {
        let ours = self.addresses();
        let theirs = packet.addresses;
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
        // Write the headers early: the ICRC reads them back, and would stall on very recent stores.
        if is_ipv4 {
            ipv4::address(get(&self.envelope, 0), self.ipv4_header_sum, frame);
        }
        // Four zeros cover any padding, and the ICRC overwrites those that are not needed.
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
