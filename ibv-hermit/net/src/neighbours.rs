//! Neighbours' Ethernet addresses for the RDMA device, and ARP for them; smoltcp keeps its own
//! table to itself.

use core::net::{IpAddr, Ipv4Addr};

use ibv_hermit::Mac;
use ibv_hermit::ethernet::{FrameSink, HEADER_LEN};
use smoltcp::wire::{
    ArpOperation, ArpPacket, ArpRepr, EthernetAddress, EthernetFrame, EthernetProtocol,
    EthernetRepr,
};

use crate::Stack;

#[derive(Default)]
pub struct Neighbours {
    /// Oldest first.
    known: heapless::Vec<(IpAddr, Mac), 64>,
    question: Option<Ipv4Addr>,
}

impl Neighbours {
    /// Notes the sender of any ARP packet that is meant for `own`.
    pub fn learn(&mut self, frame: &[u8], own: Ipv4Addr) {
        if let Ok(frame) = EthernetFrame::new_checked(frame)
            && frame.ethertype() == EthernetProtocol::Arp
            && let Ok(packet) = ArpPacket::new_checked(frame.payload())
            && let Ok(ArpRepr::EthernetIpv4 {
                source_hardware_addr,
                source_protocol_addr,
                target_protocol_addr,
                ..
            }) = ArpRepr::parse(&packet)
            && target_protocol_addr == own
        {
            self.note(source_protocol_addr.into(), Mac(source_hardware_addr.0));
        }
    }

    pub fn note(&mut self, ip: IpAddr, mac: Mac) {
        if EthernetAddress(mac.0).is_unicast() {
            self.known.retain(|(known, _)| *known != ip);
            if self.known.is_full() {
                self.known.remove(0);
            }
            self.known.extend([(ip, mac)]);
        }
    }

    /// Returns false if a request is left that the sink had no room for.
    pub fn transmit_question(
        &mut self,
        sink: &mut impl FrameSink,
        mac: Mac,
        own: Ipv4Addr,
    ) -> bool {
        let Some(wanted) = self.question else { return true };
        let Some(buffer) = sink.buffer() else { return false };
        let mac = EthernetAddress(mac.0);
        let request = ArpRepr::EthernetIpv4 {
            operation: ArpOperation::Request,
            source_hardware_addr: mac,
            source_protocol_addr: own,
            target_hardware_addr: EthernetAddress([0; 6]),
            target_protocol_addr: wanted,
        };
        let mut frame = EthernetFrame::new_unchecked(buffer);
        EthernetRepr {
            src_addr: mac,
            dst_addr: EthernetAddress::BROADCAST,
            ethertype: EthernetProtocol::Arp,
        }
        .emit(&mut frame);
        request.emit(&mut ArpPacket::new_unchecked(frame.payload_mut()));
        sink.commit(HEADER_LEN + request.buffer_len());
        self.question = None;
        true
    }
}

impl Stack {
    /// A neighbour's Ethernet address, if it is known.
    pub fn neighbour(&self, ip: Ipv4Addr) -> Option<Mac> {
        self.mac_of(ip.into())
    }

    pub(crate) fn mac_of(&self, ip: IpAddr) -> Option<Mac> {
        self.neighbours.known.iter().find(|(known, _)| *known == ip).map(|(_, mac)| *mac)
    }

    /// The neighbour to which packets for `destination` go.
    pub(crate) fn next_hop(&self, destination: IpAddr) -> Option<IpAddr> {
        match destination {
            IpAddr::V4(destination) => self.ip.next_hop(destination).map(IpAddr::from),
            IpAddr::V6(destination) => self.next_ipv6_hop(destination).map(IpAddr::from),
        }
    }

    pub(crate) fn ask_for(&mut self, ip: IpAddr) {
        match ip {
            IpAddr::V4(ip) => self.ask_for_neighbour(ip),
            IpAddr::V6(ip) => self.solicit(ip),
        }
    }

    /// Sends one ARP request with the next poll.
    pub fn ask_for_neighbour(&mut self, ip: Ipv4Addr) {
        self.neighbours.question = Some(ip);
        self.due = 0;
    }
}
