//! ARP, ping and TCP, for a card whose main work is RDMA; and what RoCE needs of IPv6 and multicast.
//!
//! The [`Stack`] does no I/O of its own: a device hands it the frames that are not RDMA, and polls
//! it when it is [due](Stack::due). An [`Interface`] does that on any card.
#![no_std]
#![deny(unsafe_code)]

extern crate alloc;

mod connection;
pub mod dhcp;
mod groups;
mod host;
mod icmpv6;
mod inbox;
mod interface;
mod ipv6;
mod link;
mod neighbours;
mod port;
mod streams;

use alloc::vec::Vec;
use core::net::Ipv4Addr;

use ibv_hermit::ethernet::FrameSink;
use ibv_hermit::platform::{Cycles, NEVER};
use ibv_hermit::tcp::TcpError;
use ibv_hermit::{Error, Mac, Result};
use smoltcp::iface::{self, Config, PollIngressSingleResult, SocketSet};
use smoltcp::time::Instant;
use smoltcp::wire::{EthernetAddress, Ipv4Cidr};

use crate::connection::Connection;
use crate::groups::Groups;
pub use crate::host::Host;
use crate::icmpv6::{Kind, Message};
pub use crate::inbox::Inbox;
pub use crate::interface::Interface;
use crate::ipv6::Discovery;
pub use crate::ipv6::Ipv6Config;
use crate::link::Link;
use crate::neighbours::Neighbours;
pub use crate::port::{PlainPort, Port};
use crate::streams::Streams;
pub use crate::streams::{SocketError, Stream};

/// The place of an interface in an IPv4 network.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IpConfig {
    /// Its address.
    pub address: Ipv4Addr,
    /// The bits of that address which name the network.
    pub prefix_len: u8,
    /// The router to every other network.
    pub gateway: Option<Ipv4Addr>,
}

impl IpConfig {
    /// Refuses settings that cannot work.
    pub fn check(&self) -> Result<()> {
        Error::check_limit("prefix length", self.prefix_len.into(), 32)?;
        if !is_unicast(self.address) {
            return Err(Error::Invalid("the interface needs a unicast IP address"));
        }
        if self.gateway.is_some_and(|gateway| !is_unicast(gateway) || !self.is_on_link(gateway)) {
            return Err(Error::Invalid("the gateway must be in the interface's own network"));
        }
        Ok(())
    }

    /// The neighbour to which packets for `destination` go.
    pub fn next_hop(&self, destination: Ipv4Addr) -> Option<Ipv4Addr> {
        if self.is_on_link(destination) { Some(destination) } else { self.gateway }
    }

    fn is_on_link(&self, other: Ipv4Addr) -> bool {
        self.cidr().contains_addr(&other)
    }

    fn cidr(&self) -> Ipv4Cidr {
        Ipv4Cidr::new(self.address, self.prefix_len)
    }
}

fn is_unicast(address: Ipv4Addr) -> bool {
    !(address.is_unspecified() || address.is_multicast() || address.is_broadcast())
}

/// An IP interface.
pub struct Stack {
    ip: IpConfig,
    mac: Mac,
    hz: u64,
    interface: iface::Interface,
    sockets: SocketSet<'static>,
    connection: Connection,
    streams: Streams,
    neighbours: Neighbours,
    discovery: Discovery,
    groups: Groups,
    inbox: Inbox,
    due: Cycles,
}

impl Stack {
    /// `now` seeds the TCP sequence numbers and ports; `hz` is its rate.
    pub fn new(ip: IpConfig, mac: Mac, mtu: u16, now: Cycles, hz: u64) -> Result<Self> {
        ip.check()?;
        if !EthernetAddress(mac.0).is_unicast() {
            return Err(Error::Invalid("the card needs a unicast MAC address"));
        }
        let mut inbox = Inbox::new(mtu)?;
        let mut config = Config::new(EthernetAddress(mac.0).into());
        config.random_seed = now;
        let mut interface = iface::Interface::new(
            config,
            &mut Link::new(&mut inbox, &mut link::Unplugged),
            Instant::ZERO,
        );
        interface.update_ip_addrs(|addresses| addresses.extend([ip.cidr().into()]));
        if let Some(gateway) = ip.gateway {
            interface
                .routes_mut()
                .add_default_ipv4_route(gateway)
                .expect("the routing table is empty");
        }
        let mut sockets = SocketSet::new(Vec::new());
        let connection = Connection::new(&mut sockets, now);
        let (streams, neighbours) = (Streams::new(now), Neighbours::default());
        Ok(Self {
            ip,
            mac,
            hz,
            interface,
            sockets,
            connection,
            streams,
            neighbours,
            discovery: Discovery::default(),
            groups: Groups::default(),
            inbox,
            due: NEVER,
        })
    }

    /// The settings that it was created with.
    pub fn ip(&self) -> &IpConfig {
        &self.ip
    }

    /// Takes any frame, and keeps it for the next poll if it is for this interface.
    pub fn deliver(&mut self, frame: &[u8]) {
        let is_to = |mac: Mac| frame.starts_with(&mac.0);
        if let Some(message) = Message::parse(frame) {
            match message.kind {
                Kind::Query => self.answer_query(true),
                _ => self.hear_neighbour(&message),
            }
        } else if groups::is_igmp_query(frame) {
            self.answer_query(false);
        } else if is_to(self.mac) || is_to(Mac::BROADCAST) {
            self.neighbours.learn(frame, self.ip.address);
            self.inbox.push(frame);
            self.due = 0;
        }
    }

    /// When it must be polled next.
    #[inline]
    pub fn due(&self) -> Cycles {
        self.due
    }

    /// Handles the delivered frames and the timers.
    pub fn poll(&mut self, sink: &mut impl FrameSink, now: Cycles) {
        let time = Instant::from_micros((u128::from(now) * 1_000_000 / u128::from(self.hz)) as i64);
        let all_sent = self.neighbours.transmit_question(sink, self.mac, self.ip.address)
            && self.transmit_reports(sink)
            && self.discovery.transmit(sink);
        let mut link = Link::new(&mut self.inbox, sink);

        // smoltcp does not say why a socket closed, but a reset comes in and a timeout goes out.
        while self.interface.poll_ingress_single(time, &mut link, &mut self.sockets)
            != PollIngressSingleResult::None
        {}
        self.connection.observe(&mut self.sockets, TcpError::Closed);
        self.streams.observe(&mut self.sockets, SocketError::Reset);
        self.interface.poll_egress(time, &mut link, &mut self.sockets);
        self.connection.observe(&mut self.sockets, TcpError::Silent);
        self.streams.observe(&mut self.sockets, SocketError::TimedOut);

        self.due = match self.interface.poll_delay(time, &self.sockets) {
            _ if !all_sent || !self.inbox.is_empty() => now,
            Some(delay) => {
                now + (u128::from(delay.total_micros()) * u128::from(self.hz) / 1_000_000) as Cycles
            }
            None => NEVER,
        };
    }
}
