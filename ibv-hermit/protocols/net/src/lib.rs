//! IPv4, IPv6, ping, DHCP, DNS, UDP and TCP, for a card whose main work is RDMA.
//!
//! smoltcp handles IP packets. Ethernet, routing and the neighbour cache are this crate's, since
//! RoCE needs them too. The [`Stack`] does no I/O of its own: a device hands it the frames that are
//! not RDMA, and polls it when it is [due](Stack::due). An [`Interface`] does that on any card.
#![no_std]
#![deny(unsafe_code)]

extern crate alloc;

mod activity;
mod addresses;
mod arp;
mod connection;
mod datagrams;
pub mod dhcp;
pub mod dns;
mod frame_queue;
mod groups;
mod host;
mod icmpv6;
mod interface;
pub mod ipoib;
mod link;
mod ndp;
mod neighbours;
mod port;
mod stack;
mod streams;

pub use crate::activity::Activity;
pub use crate::addresses::{Addresses, IpConfig, Ipv6Config};
pub use crate::frame_queue::FrameQueue;
pub use crate::host::Host;
pub use crate::interface::Interface;
pub use crate::ndp::{ALL_NODES, solicited_node};
pub use crate::port::{PlainPort, Port};
pub use crate::stack::Stack;
pub use crate::streams::{BUFFER_LEN, LostData, SocketError, Stream, close_all_streams};
