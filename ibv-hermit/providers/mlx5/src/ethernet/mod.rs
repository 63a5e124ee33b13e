//! An Ethernet port: its addresses, its raw queues, and the rules that steer frames to them.
//!
//! A rule delivers frames to a TIR (transport interface receive), which names one or more receive
//! queues. A send queue transmits through a TIS (transport interface send).

mod flows;
mod gids;
mod groups;
mod nic;
mod port;
mod qos;
mod raw;
mod rss;

pub(crate) use flows::Flow;
pub(crate) use gids::GidKind;
pub use nic::EthernetQueue;
pub(crate) use port::{EthernetPort, PMTU};
pub(crate) use raw::RawQueues;
