//! The DHCP messages of a client, in their IP packets.

use core::net::Ipv4Addr;

use ibv_hermit::Mac;
use ibv_hermit::platform::Cycles;
use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{
    DHCP_CLIENT_PORT, DHCP_SERVER_PORT, DhcpMessageType, DhcpPacket, DhcpRepr, EthernetAddress,
    EthernetFrame, EthernetProtocol, IPV4_HEADER_LEN, IpAddress, IpProtocol, Ipv4Packet, Ipv4Repr,
    UDP_HEADER_LEN, UdpPacket, UdpRepr,
};

/// Relays may drop a shorter message (RFC 1542), and none of ours is longer.
const MESSAGE_LEN: usize = 300;
pub const PACKET_LEN: usize = IPV4_HEADER_LEN + UDP_HEADER_LEN + MESSAGE_LEN;
/// The subnet mask, the router, the name server, the lease time, T1 and T2.
const WANTED_OPTIONS: [u8; 6] = [1, 3, 6, 51, 58, 59];

/// What a client asks for.
#[derive(Clone, Copy)]
pub enum Request {
    Discover,
    /// Accepts an offer.
    Select {
        address: Ipv4Addr,
        server: Ipv4Addr,
    },
    /// Renews a lease or, if `to` is the broadcast address, rebinds it.
    Extend {
        address: Ipv4Addr,
        to: Ipv4Addr,
    },
}

/// A server's offer, ACK or NAK.
pub struct Reply {
    pub kind: DhcpMessageType,
    pub server: Ipv4Addr,
    pub address: Ipv4Addr,
    pub prefix_len: Option<u8>,
    pub router: Option<Ipv4Addr>,
    pub name_server: Option<Ipv4Addr>,
    pub lease_seconds: Option<u32>,
    pub renew_seconds: Option<u32>,
    pub rebind_seconds: Option<u32>,
}

/// A request and the replies to it.
#[derive(Clone, Copy, Debug)]
pub struct Transaction {
    mac: EthernetAddress,
    id: u32,
    pub start: Cycles,
}

impl Transaction {
    pub fn new(mac: Mac, now: Cycles) -> Self {
        // Mix in the MAC address, so that machines that boot together get different IDs.
        let [_, _, serial @ ..] = mac.0;
        Self {
            mac: EthernetAddress(mac.0),
            id: u32::from_le_bytes(serial) ^ now as u32,
            start: now,
        }
    }

    /// Writes an IP packet of [`PACKET_LEN`] bytes.
    pub fn emit(&self, request: Request, packet: &mut [u8]) {
        let (source, destination) = match request {
            Request::Extend { address, to } => (address, to),
            _ => (Ipv4Addr::UNSPECIFIED, Ipv4Addr::BROADCAST),
        };
        let (requested_ip, server_identifier) = match request {
            Request::Select { address, server } => (Some(address), Some(server)),
            _ => (None, None),
        };
        let message = DhcpRepr {
            message_type: match request {
                Request::Discover => DhcpMessageType::Discover,
                _ => DhcpMessageType::Request,
            },
            transaction_id: self.id,
            secs: 0,
            client_hardware_address: self.mac,
            client_ip: source,
            your_ip: Ipv4Addr::UNSPECIFIED,
            server_ip: Ipv4Addr::UNSPECIFIED,
            router: None,
            subnet_mask: None,
            relay_agent_ip: Ipv4Addr::UNSPECIFIED,
            broadcast: false,
            requested_ip,
            client_identifier: Some(self.mac),
            server_identifier,
            parameter_request_list: Some(&WANTED_OPTIONS),
            dns_servers: None,
            max_size: None,
            lease_duration: None,
            renew_duration: None,
            rebind_duration: None,
            additional_options: &[],
        };
        let header = Ipv4Repr {
            src_addr: source,
            dst_addr: destination,
            next_header: IpProtocol::Udp,
            payload_len: UDP_HEADER_LEN + MESSAGE_LEN,
            hop_limit: 64,
        };
        let checksums = ChecksumCapabilities::default();
        packet.fill(0);
        let mut ip = Ipv4Packet::new_unchecked(packet);
        header.emit(&mut ip, &checksums);
        UdpRepr { src_port: DHCP_CLIENT_PORT, dst_port: DHCP_SERVER_PORT }.emit(
            &mut UdpPacket::new_unchecked(ip.payload_mut()),
            &source.into(),
            &destination.into(),
            MESSAGE_LEN,
            |out| message.emit(&mut DhcpPacket::new_unchecked(out)).expect("the options fit"),
            &checksums,
        );
    }

    /// The reply in a frame, if it is intact and belongs to this transaction.
    pub fn parse(&self, frame: &[u8]) -> Option<Reply> {
        let checksums = ChecksumCapabilities::default();
        let frame = EthernetFrame::new_checked(frame).ok();
        let frame = frame.filter(|frame| frame.ethertype() == EthernetProtocol::Ipv4)?;
        let ip = Ipv4Packet::new_checked(frame.payload()).ok()?;
        let header = Ipv4Repr::parse(&ip, &checksums).ok();
        let header = header.filter(|header| header.next_header == IpProtocol::Udp)?;
        let udp = UdpPacket::new_checked(ip.payload()).ok()?;
        let ports =
            UdpRepr::parse(&udp, &header.src_addr.into(), &header.dst_addr.into(), &checksums);
        if ports != Ok(UdpRepr { src_port: DHCP_SERVER_PORT, dst_port: DHCP_CLIENT_PORT }) {
            return None;
        }
        let packet = DhcpPacket::new_checked(udp.payload()).ok()?;
        let message = DhcpRepr::parse(&packet).ok()?;
        if message.transaction_id != self.id || message.client_hardware_address != self.mac {
            return None;
        }
        Some(Reply {
            kind: message.message_type,
            server: message.server_identifier?,
            address: message.your_ip,
            prefix_len: message.subnet_mask.and_then(|mask| IpAddress::Ipv4(mask).prefix_len()),
            router: message.router,
            name_server: message.dns_servers.as_ref().and_then(|servers| servers.first().copied()),
            lease_seconds: message.lease_duration,
            renew_seconds: message.renew_duration,
            rebind_seconds: message.rebind_duration,
        })
    }
}
