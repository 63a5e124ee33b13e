//! ARP (RFC 826).

use core::net::Ipv4Addr;

use ibv_hermit::Mac;
use ibv_hermit::platform::Cycles;
use ibv_hermit_hal::ethernet::{FrameSink, HEADER_LEN};
use smoltcp::wire::{ArpOperation, ArpPacket, ArpRepr, EthernetAddress, EthernetProtocol};

use crate::Stack;
use crate::link::write_header;

type Station = (Mac, Ipv4Addr);

/// Sends an ARP packet. Returns false if the sink has no room.
fn transmit(
    sink: &mut impl FrameSink,
    operation: ArpOperation,
    sender: Station,
    target: Station,
) -> bool {
    let Some(frame) = sink.buffer() else { return false };
    let packet = ArpRepr::EthernetIpv4 {
        operation,
        source_hardware_addr: EthernetAddress(sender.0.0),
        source_protocol_addr: sender.1,
        target_hardware_addr: EthernetAddress(target.0.0),
        target_protocol_addr: target.1,
    };
    let to = if operation == ArpOperation::Request { Mac::BROADCAST } else { target.0 };
    write_header(frame, to, sender.0, EthernetProtocol::Arp);
    packet.emit(&mut ArpPacket::new_unchecked(&mut frame[HEADER_LEN..]));
    sink.commit(HEADER_LEN + packet.buffer_len());
    true
}

/// Broadcasts an ARP request for `wanted`. Returns false if the sink has no room.
pub fn request(sink: &mut impl FrameSink, own: Station, wanted: Ipv4Addr) -> bool {
    transmit(sink, ArpOperation::Request, own, (Mac([0; 6]), wanted))
}

impl Stack {
    /// Has the next listen send a gratuitous ARP, so that neighbours forget a MAC address that this IP had
    /// before. A client needs none, since its own ARP request tells them.
    pub fn announce_when_listening(&mut self) {
        self.is_unannounced = true;
    }

    pub(crate) fn announce(&mut self) {
        if let Some(ip) =
            self.addresses.ipv4().filter(|_| core::mem::take(&mut self.is_unannounced))
        {
            request(&mut self.replies, (self.addresses.mac, ip), ip);
            self.due = 0;
        }
    }

    pub(crate) fn receive_arp(&mut self, packet: &[u8], now: Cycles) {
        let Ok(ArpRepr::EthernetIpv4 {
            operation,
            source_hardware_addr,
            source_protocol_addr,
            target_protocol_addr,
            ..
        }) = ArpPacket::new_checked(packet).and_then(|packet| ArpRepr::parse(&packet))
        else {
            return;
        };
        let sender = Mac(source_hardware_addr.0);
        if self.addresses.ipv4() != Some(target_protocol_addr) {
            // This may be the gratuitous ARP of a neighbour that has moved.
            return self.neighbours.update(source_protocol_addr.into(), sender, now);
        }
        self.neighbours.insert(source_protocol_addr.into(), sender, now);
        if operation == ArpOperation::Request && source_hardware_addr.is_unicast() {
            let own = (self.addresses.mac, target_protocol_addr);
            transmit(&mut self.replies, ArpOperation::Reply, own, (sender, source_protocol_addr));
        }
    }
}
