//! The interface's IPv6 addresses and their neighbour discovery. Only RoCE runs over them.

use core::net::Ipv6Addr;

use ibv_hermit::ethernet::FrameSink;
use ibv_hermit::{Error, Mac, Result};

use crate::Stack;
use crate::icmpv6::{Kind, Message};

pub const ALL_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1);
const SOLICITED: u8 = 0x40;
const OVERRIDE: u8 = 0x20;

/// The place of an interface in an IPv6 network.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ipv6Config {
    /// Its address.
    pub address: Ipv6Addr,
    /// The bits of that address which name the network.
    pub prefix_len: u8,
    /// The router to every other network.
    pub gateway: Option<Ipv6Addr>,
}

impl Ipv6Config {
    /// Refuses settings that cannot work.
    pub fn check(&self) -> Result<()> {
        Error::check_limit("prefix length", self.prefix_len.into(), 128)?;
        if !is_unicast(self.address) {
            return Err(Error::Invalid("the interface needs a unicast IPv6 address"));
        }
        if self.gateway.is_some_and(|gateway| !is_unicast(gateway) || !self.is_on_link(gateway)) {
            return Err(Error::Invalid(
                "the IPv6 gateway must be link-local or in the interface's own network",
            ));
        }
        Ok(())
    }

    fn is_on_link(&self, other: Ipv6Addr) -> bool {
        let shared_bits = (self.address.to_bits() ^ other.to_bits()).leading_zeros();
        other.is_unicast_link_local() || shared_bits >= self.prefix_len.into()
    }
}

fn is_unicast(address: Ipv6Addr) -> bool {
    let is_special = address.is_unspecified() || address.is_loopback() || address.is_multicast();
    !is_special && address.to_ipv4_mapped().is_none()
}

/// The group on which an address is asked for.
pub fn solicited_node(address: Ipv6Addr) -> Ipv6Addr {
    let prefix = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 1, 0xff00, 0);
    (prefix.to_bits() | address.to_bits() & 0xff_ffff).into()
}

#[derive(Default)]
pub struct Discovery {
    config: Option<Ipv6Config>,
    /// Solicitations and advertisements, each with the Ethernet address that it goes to. A
    /// neighbour whose answer finds no room asks again.
    unsent: heapless::Deque<(Message, Mac), 8>,
}

impl Discovery {
    /// Returns false if something is left that the sink had no room for.
    pub fn transmit(&mut self, sink: &mut impl FrameSink) -> bool {
        while self.unsent.front().is_some_and(|(message, to)| message.transmit(sink, *to)) {
            self.unsent.pop_front();
        }
        self.unsent.is_empty()
    }
}

impl Stack {
    /// Gives the interface an IPv6 address besides its link-local one.
    pub fn set_ipv6(&mut self, config: Ipv6Config) -> Result<()> {
        config.check()?;
        self.discovery.config = Some(config);
        self.announce_ipv6();
        Ok(())
    }

    pub(crate) fn ipv6_addresses(&self) -> impl Iterator<Item = Ipv6Addr> + use<> {
        self.discovery
            .config
            .map(|config| config.address)
            .into_iter()
            .chain([self.mac.link_local()])
    }

    pub(crate) fn next_ipv6_hop(&self, destination: Ipv6Addr) -> Option<Ipv6Addr> {
        match self.discovery.config {
            _ if !is_unicast(destination) => None,
            Some(config) if !config.is_on_link(destination) => config.gateway,
            None if !destination.is_unicast_link_local() => None,
            _ => Some(destination),
        }
    }

    pub(crate) fn solicit(&mut self, wanted: Ipv6Addr) {
        let suits = |own: &Ipv6Addr| own.is_unicast_link_local() == wanted.is_unicast_link_local();
        let source = self.ipv6_addresses().find(suits).unwrap_or(self.mac.link_local());
        let destination = solicited_node(wanted);
        let (kind, mac) = (Kind::Solicitation, self.mac);
        let question = Message { kind, source, destination, flags: 0, subject: wanted, mac };
        _ = self.discovery.unsent.push_back((question, Mac::of_group(destination.into())));
        self.announce_ipv6();
    }

    /// Notes the sender of a solicitation or advertisement for this interface, and answers the first.
    pub(crate) fn hear_neighbour(&mut self, heard: &Message) {
        let is_own = |address| self.ipv6_addresses().any(|own| own == address);
        match heard.kind {
            Kind::Advertisement if is_own(heard.destination) || heard.destination == ALL_NODES => {
                self.neighbours.note(heard.subject.into(), heard.mac);
            }
            Kind::Solicitation if is_own(heard.subject) => {
                // One without a source checks whether the address is free, and all hear that it is not.
                let (destination, to, flags) = if heard.source.is_unspecified() {
                    (ALL_NODES, Mac::of_group(ALL_NODES.into()), OVERRIDE)
                } else {
                    self.neighbours.note(heard.source.into(), heard.mac);
                    (heard.source, heard.mac, SOLICITED | OVERRIDE)
                };
                let (kind, source, mac) = (Kind::Advertisement, heard.subject, self.mac);
                let answer = Message { kind, source, destination, flags, subject: source, mac };
                _ = self.discovery.unsent.push_back((answer, to));
                self.due = 0;
            }
            _ => {}
        }
    }
}
