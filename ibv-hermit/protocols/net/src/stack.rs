//! The IP stack, which dispatches received frames to the protocols and runs their timers.

use alloc::vec::Vec;
use core::net::{IpAddr, SocketAddr};

use ibv_hermit::platform::{Cycles, NEVER, cycles_in};
use ibv_hermit::{Error, Mac, Result};
use ibv_hermit_hal::ethernet::FrameSink;
use ibv_hermit_hal::tcp::TcpError;
use smoltcp::iface::{self, Config, PollResult, SocketSet};
use smoltcp::time::Instant;
use smoltcp::wire::{
    EthernetAddress, EthernetFrame, EthernetProtocol, HardwareAddress, IpProtocol, Ipv4Packet,
    Ipv6Packet, TcpPacket,
};

use crate::connection::Connection;
use crate::datagrams::Datagrams;
use crate::dhcp::Lease;
use crate::groups::{self, Groups};
use crate::icmpv6::{Kind, Message};
use crate::link::Link;
use crate::ndp::ALL_NODES;
use crate::neighbours::Neighbours;
use crate::streams::Streams;
use crate::{Addresses, FrameQueue, IpConfig, Ipv6Config, SocketError};

/// An IP interface.
pub struct Stack {
    pub(crate) addresses: Addresses,
    pub(crate) mtu: u16,
    hz: u64,
    pub(crate) interface: iface::Interface,
    pub(crate) sockets: SocketSet<'static>,
    pub(crate) connections: Vec<Connection>,
    /// The index of the current one.
    pub(crate) current: usize,
    pub(crate) streams: Streams,
    pub(crate) datagrams: Datagrams,
    pub(crate) neighbours: Neighbours,
    pub(crate) groups: Groups,
    pub(crate) lease: Option<Lease>,
    /// Whether the neighbours may know its IPv4 address under another MAC address.
    pub(crate) is_unannounced: bool,
    /// Answers to received frames, which leave with the next poll.
    pub(crate) replies: FrameQueue,
    pub(crate) due: Cycles,
}

/// A received IP packet.
struct Packet<'a> {
    whole: &'a [u8],
    source: IpAddr,
    destination: IpAddr,
    protocol: IpProtocol,
    payload: &'a [u8],
}

impl Stack {
    /// Creates a stack. `now` seeds the TCP sequence numbers and ports, and `hz` is the clock's
    /// rate.
    pub fn new(ip: IpConfig, mac: Mac, mtu: u16, now: Cycles, hz: u64) -> Result<Self> {
        ip.check()?;
        if !EthernetAddress(mac.0).is_unicast() {
            return Err(Error::Invalid("the card needs a unicast MAC address"));
        }
        let addresses = Addresses { mac, ipv4: Some(ip), ipv6: None };
        let mut neighbours = Neighbours::new(hz);
        let mut replies = FrameQueue::new(mtu)?;
        let mut link = Link {
            addresses: &addresses,
            neighbours: &mut neighbours,
            mtu,
            now,
            received: None,
            sink: &mut replies,
        };
        let mut config = Config::new(HardwareAddress::Ip);
        config.random_seed = now;
        let interface = iface::Interface::new(config, &mut link, Instant::ZERO);
        let mut sockets = SocketSet::new(Vec::new());
        let mut stack = Self {
            addresses,
            mtu,
            hz,
            interface,
            connections: [Connection::new(&mut sockets, now)].into(),
            current: 0,
            sockets,
            streams: Streams::new(now),
            datagrams: Datagrams::default(),
            neighbours,
            groups: Groups::default(),
            lease: None,
            is_unannounced: false,
            replies,
            due: NEVER,
        };
        stack.apply_addresses();
        Ok(stack)
    }

    /// The stack's current addresses.
    #[inline]
    pub fn addresses(&self) -> &Addresses {
        &self.addresses
    }

    /// Gives the interface an IPv6 address besides its link-local one.
    pub fn set_ipv6(&mut self, config: Ipv6Config) -> Result<()> {
        config.check()?;
        self.addresses.ipv6 = Some(config);
        self.apply_addresses();
        self.announce_ipv6();
        Ok(())
    }

    /// Tells smoltcp of a change to the addresses.
    pub(crate) fn apply_addresses(&mut self) {
        self.interface.update_ip_addrs(|list| *list = self.addresses.networks().collect());
    }

    /// Handles a received frame of any kind. The frame is always processed; if the reply queue is
    /// full, the oldest reply is dropped.
    pub fn deliver(&mut self, frame: &[u8], now: Cycles) {
        let Ok(ethernet) = EthernetFrame::new_checked(frame) else { return };
        if self.replies.is_full() {
            self.replies.pop();
        }
        if let Some(message) = Message::parse(frame) {
            self.due = 0;
            return match message.kind {
                Kind::Query => self.answer_query(true),
                _ => self.receive_ndp(&message, now),
            };
        }
        if groups::is_igmp_query(frame) {
            return self.answer_query(false);
        }
        let own_macs = [self.addresses.mac, Mac::BROADCAST, Mac::of_group(ALL_NODES.into())];
        if !own_macs.contains(&Mac(ethernet.dst_addr().0)) {
            return;
        }
        self.due = 0;
        self.follow_lease(frame, now);
        let packet = match ethernet.ethertype() {
            EthernetProtocol::Arp => return self.receive_arp(ethernet.payload(), now),
            EthernetProtocol::Ipv4 => self.accept_ipv4(ethernet.payload()),
            EthernetProtocol::Ipv6 => self.accept_ipv6(ethernet.payload()),
            _ => None,
        };
        if let Some(packet) = packet {
            if let Some(hop) = self.addresses.next_hop(packet.source) {
                self.neighbours.confirm(hop, Mac(ethernet.src_addr().0), now);
            }
            self.receive_ip(&packet, now);
        }
    }

    fn accept_ipv4<'a>(&self, whole: &'a [u8]) -> Option<Packet<'a>> {
        let ip = Ipv4Packet::new_checked(whole).ok().filter(|ip| ip.version() == 4)?;
        let protocol = ip.next_header();
        let is_own = self.addresses.ipv4()? == ip.dst_addr();
        // smoltcp would answer any other protocol with an error.
        let is_wanted = match protocol {
            IpProtocol::Tcp => is_own,
            IpProtocol::Udp => {
                (is_own || ip.dst_addr().is_broadcast())
                    && !ip.more_frags()
                    && ip.frag_offset() == 0
            }
            _ => protocol == IpProtocol::Icmp,
        };
        let source = ip.src_addr().into();
        is_wanted.then(|| Packet {
            whole,
            source,
            destination: ip.dst_addr().into(),
            protocol,
            payload: ip.payload(),
        })
    }

    fn accept_ipv6<'a>(&self, whole: &'a [u8]) -> Option<Packet<'a>> {
        let ip = Ipv6Packet::new_checked(whole).ok().filter(|ip| ip.version() == 6)?;
        let protocol = ip.next_header();
        let is_own = self.addresses.contains(ip.dst_addr().into());
        let is_wanted = match protocol {
            IpProtocol::Tcp | IpProtocol::Udp => is_own,
            IpProtocol::Icmpv6 => is_own || ip.dst_addr() == ALL_NODES,
            _ => false,
        };
        let source = ip.src_addr().into();
        is_wanted.then(|| Packet {
            whole,
            source,
            destination: ip.dst_addr().into(),
            protocol,
            payload: ip.payload(),
        })
    }

    fn receive_ip(&mut self, packet: &Packet<'_>, now: Cycles) {
        if packet.protocol == IpProtocol::Udp {
            self.datagrams.receive(packet.source, packet.destination, packet.payload);
            return;
        }
        let time = self.time(now);
        let mut link = Link {
            addresses: &self.addresses,
            neighbours: &mut self.neighbours,
            mtu: self.mtu,
            now,
            received: Some(packet.whole),
            sink: &mut self.replies,
        };
        self.interface.poll_ingress_single(time, &mut link, &mut self.sockets);
        if packet.protocol == IpProtocol::Tcp
            && let Ok(segment) = TcpPacket::new_checked(packet.payload)
        {
            let peer = SocketAddr::new(packet.source, segment.src_port());
            self.streams.note_window(segment.dst_port(), peer, segment.window_len());
            // smoltcp does not say why a socket closed. A close while receiving means a reset, and
            // a close while sending means a timeout.
            self.connections
                .iter_mut()
                .for_each(|it| it.observe(&mut self.sockets, TcpError::Closed));
            self.streams.observe(&mut self.sockets, SocketError::Reset);
        }
    }

    /// When the stack must next be polled.
    #[inline]
    pub fn due(&self) -> Cycles {
        self.due
    }

    /// Runs the timers, and sends what is waiting.
    pub fn poll(&mut self, sink: &mut impl FrameSink, now: Cycles) {
        self.follow_lease(&[], now);
        if self.neighbours.is_about_to_solicit(now) {
            self.announce_ipv6();
        }
        let all_reported = self.transmit_reports(sink);
        self.neighbours.transmit(sink, &self.addresses, now);
        self.replies.move_to(sink);

        let time = self.time(now);
        let mut link = Link {
            addresses: &self.addresses,
            neighbours: &mut self.neighbours,
            mtu: self.mtu,
            now,
            received: None,
            sink,
        };
        if let Some(lease) = &mut self.lease {
            lease.renew(&mut link);
        }
        let all_sent = self.datagrams.transmit(&mut link);
        while self.interface.poll_egress(time, &mut link, &mut self.sockets) != PollResult::None {}
        self.connections.iter_mut().for_each(|it| it.observe(&mut self.sockets, TcpError::Silent));
        self.streams.observe(&mut self.sockets, SocketError::TimedOut);

        let tcp_due = match self.interface.poll_delay(time, &self.sockets) {
            _ if !all_reported || !all_sent || !self.replies.is_empty() => now,
            Some(delay) => now + cycles_in(delay.into(), self.hz),
            None => NEVER,
        };
        let lease_due = self.lease.as_ref().map_or(NEVER, Lease::due);
        self.due = tcp_due.min(lease_due).min(self.neighbours.due());
    }

    fn time(&self, now: Cycles) -> Instant {
        Instant::from_micros((u128::from(now) * 1_000_000 / u128::from(self.hz)) as i64)
    }
}
