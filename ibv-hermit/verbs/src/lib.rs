//! A safe RDMA verbs API for the Hermit unikernel and for Linux.
//!
//! A program creates all its objects from a [`Context`], which `ibv_hermit_system::open` returns.
//! That crate also re-exports every item of this one.
//!
//! Objects are handles: a clone is the same object. An object keeps alive the objects that it was
//! created from, and is destroyed with its last handle. Calls reach the device by static dispatch,
//! and posting and polling never allocate.
//!
//! In this example a QP writes to itself. `ibv_hermit_cm` connects the QPs of two machines.
//!
//! ```
//! use ibv_hermit::*;
//!
//! # let context = hermit_perftest_sim::rig::Rig::new(0, 1).server.context;
//! let pd = context.create_pd()?;
//! let cq = context.create_cq(16)?;
//! let access = Access::LOCAL_WRITE | Access::REMOTE_WRITE;
//! let region = pd.register(Buffer::new(10)?, access)?;
//! let qp = pd.create_qp(&QpConfig::new(Transport::Rc, &cq, 16))?;
//!
//! let gid_index = context.ipv4_gid_index(1)?;
//! let peer = Peer {
//!     path: Path::new(context.gid(1, gid_index)?.unwrap(), gid_index),
//!     mtu: context.port(1)?.active_mtu,
//!     qp_number: qp.number(),
//!     psn: 0,
//!     max_incoming_reads: 1,
//!     min_rnr_timer: Peer::DEFAULT_RNR_TIMER,
//! };
//! qp.modify(Transition::Init { port: 1, access, qkey: 0 })?;
//! qp.modify(Transition::ReadyToReceive(Some(peer)))?;
//! let retries = Retries::default();
//! qp.modify(Transition::ReadyToSend { psn: 0, retries, max_outstanding_reads: 1 })?;
//!
//! region.write(0, b"hello");
//! let write = Operation::Write(region.remote_address(5));
//! qp.post_send([SendRequest::new(1, write, region.sge(0, 5).into()).signalled(true)])?;
//! assert_eq!(cq.wait(platform::NEVER)?.id, 1);
//! assert_eq!(region.to_vec(), b"hellohello");
//! # Ok::<(), Error>(())
//! ```
//!
//! The module [`provider`] is for the authors of devices.
#![no_std]
#![warn(missing_debug_implementations)]

extern crate alloc;

mod address;
mod attributes;
mod buffer;
pub mod cm;
mod completion;
mod context;
mod details;
pub mod dmabuf;
mod domain;
mod error;
pub mod fallible;
mod features;
mod flow;
pub mod grh;
mod owned;
pub mod platform;
mod prepared;
pub mod provider;
mod queue_pair;
mod queues;
mod rate;
mod region;
mod request;
mod window;

pub use address::{Gid, Mac, Mtu, Path};
pub use attributes::{
    Access, Counters, DeviceAttributes, LinkLayer, PortAttributes, QueueSize, Transport,
};
pub use buffer::Buffer;
pub use completion::{AsyncEvent, Completion, CompletionKind, Notify, Status};
pub use context::{Context, Device};
pub use details::{DeviceClock, DeviceDetails, LinkRate, SequenceNumbers};
pub use domain::{AddressHandle, ProtectionDomain, XrcDomain};
pub use error::{Error, PostError, Result};
pub use features::Features;
pub use flow::{FlowMatch, FlowRule};
pub use prepared::PreparedSend;
pub use queue_pair::{DcSettings, Peer, QpConfig, QpState, Retries, Transition};
pub use queues::{
    CompletionChannel, CompletionQueue, Flow, Membership, QueuePair, SharedReceiveQueue,
};
pub use rate::{RateLimit, StaticRate};
pub use region::{MemoryKeys, MemoryRegion};
pub use request::{
    Destination, Operation, Payload, ReceiveRequest, RemoteAddress, SendFlags, SendRequest, Sge,
};
pub use window::{Binding, MemoryWindow, WindowType};

/// Bytes at the start of every UD receive buffer that hold the network header.
pub const GRH_LEN: usize = 40;

/// The queue pair number of a datagram to a multicast group.
pub const MULTICAST_QPN: u32 = 0xff_ffff;
