//! `rdma-sys` for Hermit: the calls of libibverbs and librdmacm on the devices of ibv-hermit.
//!
//! ```toml
//! rdma-sys = { package = "ibv-hermit-sys", path = "hermit-perftest/ibv-hermit/sys" }
//! ```
//!
//! Each call takes, returns and sets `errno` as its manual page in rdma-core says. What the device
//! cannot do fails with `EOPNOTSUPP`. Posting and polling never allocate. On Hermit the calls are
//! also C symbols, behind rdma-core's own headers.
//!
//! # Safety
//! All calls share one contract, which is C's. A handle came from this crate and has not been
//! destroyed; any other pointer is valid for what the manual page does with it; and registered
//! memory stays allocated until it is deregistered.
#![cfg_attr(not(test), no_std)]
#![allow(unsafe_op_in_unsafe_fn, clippy::missing_safety_doc, reason = "see the one contract above")]
#![allow(clippy::too_many_arguments, reason = "the signatures are rdma-core's")]
#![cfg_attr(test, allow(clippy::arc_with_non_send_sync, reason = "the simulation has one thread"))]

extern crate alloc;
#[cfg(test)]
extern crate self as rdma_sys;

mod address;
#[cfg(target_os = "hermit")]
pub mod c;
mod cm;
mod completion;
mod completion_ex;
mod context_table;
mod device;
mod errno;
mod flow;
mod lock;
mod memory;
mod modify;
mod multicast;
mod names;
mod object;
mod post;
mod post_ex;
mod query;
mod queue_pair;
mod shared_queue;
#[cfg(test)]
#[path = "simulated/mod.rs"]
mod system;
mod unsupported;
mod waiting;
mod window;

use core::ffi::{c_char, c_int, c_uint, c_void};

pub use ibv_hermit_abi::*;
#[cfg(not(test))]
use ibv_hermit_system as system;

pub use crate::{
    address::*, cm::*, completion::*, completion_ex::*, device::*, flow::*, memory::*, modify::*,
    multicast::*, names::*, post::*, post_ex::*, query::*, queue_pair::*, shared_queue::*,
    unsupported::*, window::*,
};

type Device = system::SystemDevice;
type Context = ibv_hermit::Context<Device>;
