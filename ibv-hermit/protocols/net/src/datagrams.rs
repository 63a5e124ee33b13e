//! UDP ports, as the basis of a socket API. No call blocks, and no datagram is fragmented.

use alloc::collections::btree_map::Entry;
use alloc::collections::{BTreeMap, VecDeque};
use alloc::vec;
use alloc::vec::Vec;
use core::net::{IpAddr, Ipv4Addr, SocketAddr};

use ibv_hermit_hal::ethernet::FrameSink;
use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{IpProtocol, IpRepr, UdpPacket, UdpRepr};

use crate::link::Link;
use crate::{SocketError, Stack};

/// A port drops what arrives beyond this many unread datagrams.
const MOST_UNREAD: usize = 256;
const MOST_UNSENT: usize = 64;
const HOP_LIMIT: u8 = 64;

struct Port {
    /// `None` stands for every address.
    address: Option<IpAddr>,
    /// Each with its sender.
    unread: VecDeque<(SocketAddr, Vec<u8>)>,
}

#[derive(Default)]
pub struct Datagrams {
    ports: BTreeMap<u16, Port>,
    /// Whole IP packets.
    unsent: VecDeque<Vec<u8>>,
}

impl Datagrams {
    pub fn receive(&mut self, source: IpAddr, destination: IpAddr, bytes: &[u8]) -> Option<()> {
        let packet = UdpPacket::new_checked(bytes).ok()?;
        let port = self.ports.get_mut(&packet.dst_port())?;
        let checks = ChecksumCapabilities::default();
        UdpRepr::parse(&packet, &source.into(), &destination.into(), &checks).ok()?;
        let is_wanted = port.address.is_none_or(|own| own == destination);
        let datagram = ((source, packet.src_port()).into(), packet.payload().into());
        (is_wanted && port.unread.len() < MOST_UNREAD).then(|| port.unread.push_back(datagram))
    }

    /// Returns false if the link ran out of room first.
    pub fn transmit(&mut self, link: &mut Link<'_, impl FrameSink>) -> bool {
        while let Some(packet) = self.unsent.pop_front_if(|_| link.sink.buffer().is_some()) {
            link.send(packet.len(), |room| room.copy_from_slice(&packet));
        }
        self.unsent.is_empty()
    }
}

impl Stack {
    /// Takes datagrams on a port of one address, or of all. Returns the port, which it chooses for 0.
    pub fn open_port(&mut self, address: Option<IpAddr>, wanted: u16) -> Result<u16, SocketError> {
        let tries = if wanted == 0 { u16::MAX } else { 1 };
        for _ in 0..tries {
            let port = if wanted == 0 { self.ephemeral_port() } else { wanted };
            if let Entry::Vacant(entry) = self.datagrams.ports.entry(port) {
                entry.insert(Port { address, unread: VecDeque::new() });
                return Ok(port);
            }
        }
        Err(SocketError::PortInUse)
    }

    /// Closes a UDP port. What it has sent still leaves.
    pub fn close_port(&mut self, port: u16) {
        self.datagrams.ports.remove(&port);
    }

    /// The datagrams that have come to an open port, oldest first, each with its sender.
    pub fn unread_datagrams(&mut self, port: u16) -> &mut VecDeque<(SocketAddr, Vec<u8>)> {
        &mut self.datagrams.ports.get_mut(&port).expect("the port is open").unread
    }

    /// Whether [`send_datagram`](Self::send_datagram) has room.
    pub fn can_send_datagram(&self) -> bool {
        self.datagrams.unsent.len() < MOST_UNSENT
    }

    /// Whether a datagram may still wait for the link, or for a neighbour's address.
    pub fn is_sending_datagrams(&self) -> bool {
        !self.datagrams.unsent.is_empty() || self.neighbours.holds_frames()
    }

    /// Queues a datagram from an open port.
    pub fn send_datagram(
        &mut self,
        port: u16,
        to: SocketAddr,
        bytes: &[u8],
    ) -> Result<(), SocketError> {
        let destination = to.ip().to_canonical();
        let is_routed =
            self.addresses.is_remote(destination) && self.addresses.next_hop(destination).is_some();
        let source = self.datagrams.ports[&port].address.or(self.addresses.source_for(destination));
        let source = source.ok_or(SocketError::LeaseEnded)?;
        if !(is_routed || destination == Ipv4Addr::BROADCAST)
            || source.is_ipv4() != destination.is_ipv4()
        {
            return Err(SocketError::Unreachable);
        }
        let (source, destination) = (source.into(), destination.into());
        let udp = UdpRepr { src_port: port, dst_port: to.port() };
        let ip = IpRepr::new(
            source,
            destination,
            IpProtocol::Udp,
            udp.header_len() + bytes.len(),
            HOP_LIMIT,
        );
        if ip.buffer_len() > self.mtu.into() {
            return Err(SocketError::TooLong);
        } else if !self.can_send_datagram() {
            return Err(SocketError::WouldBlock);
        }
        let checks = ChecksumCapabilities::default();
        let mut packet = vec![0; ip.buffer_len()];
        ip.emit(&mut packet[..], &checks);
        let datagram = &mut UdpPacket::new_unchecked(&mut packet[ip.header_len()..]);
        udp.emit(
            datagram,
            &source,
            &destination,
            bytes.len(),
            |room| room.copy_from_slice(bytes),
            &checks,
        );
        self.datagrams.unsent.push_back(packet);
        self.due = 0;
        Ok(())
    }
}
