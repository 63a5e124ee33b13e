//! rdma_cm: connects queue pairs by IPv4 or IPv6 address and port, without TCP. It interoperates
//! with Linux's rdma_cm.
//!
//! An [`Endpoint`] makes a [`Connection`] in one call:
//!
//! ```
//! use ibv_hermit::platform::NEVER;
//! use ibv_hermit::{Access, Buffer, Operation};
//! use ibv_hermit_cm::Endpoint;
//!
//! # hermit_perftest_sim::run_pair(|context| {
//! // The server lets one client write.
//! let pd = context.create_pd()?;
//! let region = pd.register(Buffer::new(5)?, Access::LOCAL_WRITE | Access::REMOTE_WRITE)?;
//! let connection = Endpoint::new(&pd)?.listen(7471)?.accept(NEVER)?;
//! connection.swap_region(&region)?;
//! connection.wait_for_disconnect(NEVER)?;
//! assert_eq!(region.to_vec(), b"hello");
//! # Ok(()) }, |context| {
//!
//! // The client, on another machine.
//! let pd = context.create_pd()?;
//! let region = pd.register(Buffer::new(5)?, Access::empty())?;
//! let connection = Endpoint::new(&pd)?.connect(([10, 77, 0, 1], 7471))?;
//! let target = connection.swap_region(&region)?;
//! region.write(0, b"hello");
//! connection.post_send(0, Operation::Write(target), region.sge(0, 5))?;
//! connection.wait(NEVER)?;
//! # Ok(()) });
//! ```
//!
//! Beneath it, a [`Manager`] has the calls and events of librdmacm, for queue pairs of your own,
//! private data and UD. On Hermit it owns QP1 of its port, and on Linux it calls librdmacm. It has
//! no thread: it answers and retransmits inside [`Manager::poll`] and [`Manager::wait`].
#![no_std]
#![deny(unsafe_code)]
#![warn(missing_debug_implementations)]

extern crate alloc;

mod connection;
mod endpoint;
mod manager;
pub mod message;
mod own;
mod unmanaged;

pub use connection::Connection;
pub use endpoint::Endpoint;
pub use ibv_hermit::cm::{Event, EventKind, Id, Parameters, PortSpace, Rejection, Remote};
pub use manager::{Manager, set_listen_hook};
pub use unmanaged::UnmanagedQp;

/// The Q_Key that UD queue pairs in the UDP port space must have.
pub const UDP_QKEY: u32 = 0x0123_4567;
