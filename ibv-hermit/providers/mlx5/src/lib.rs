//! A verbs driver for ConnectX-4 and later cards (mlx5): physical and virtual functions, RoCEv2 and
//! InfiniBand. It is checked against a model that Linux's driver accepts, and has never run on a
//! card. `docs/design/connectx-driver.md` says how it works.
//!
//! Start a [`Card`] on a [`Bus`], and make an [`Mlx5`] of it and an IP interface.
#![no_std]

extern crate alloc;

mod address;
mod bus;
mod card;
mod counters;
mod details;
mod device;
mod ethernet;
mod firmware;
mod hca;
mod infiniband;
mod ip_queue;
mod ipoib;
mod keys;
pub mod layout;
mod multicast;
mod network;
mod own;
mod queues;
mod verbs;

pub use bus::{Bus, Mmio, Pci, is_connectx, product};
pub use card::{Card, Options, Trace};
pub use device::Mlx5;
pub use ethernet::EthernetQueue;
pub use ipoib::Ipoib;
pub use queues::{Cq, Qp, Srq};
