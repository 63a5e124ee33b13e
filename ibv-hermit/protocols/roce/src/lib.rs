//! Software RoCEv2: the wire formats and the RC, UC, UD, XRC and raw-packet transports.
//!
//! The [`Engine`] is deterministic: it does no I/O and reads no clock. Its driver hands it frames
//! with [`Engine::receive`], takes frames with [`Engine::transmit`], and calls
//! [`Engine::handle_timeouts`] when [`Engine::next_timeout`] has come. None of these allocates.
#![no_std]
#![deny(unsafe_code)]

extern crate alloc;

mod completions;
pub mod crc;
mod engine;
mod flows;
#[expect(unsafe_code, reason = "the one place that touches registered memory")]
mod memory;
mod qp;
mod receive_queue;
mod ring;
mod send_queue;
mod shared;
pub mod steering;
pub mod wire;

pub use completions::Completions;
pub use engine::{Engine, Verdict};
pub use memory::{Denied, ForeignMemory};
pub use shared::{Config, check_port};

/// The limits of the software transport.
pub mod limits {
    /// Queue pairs at once.
    pub const QUEUE_PAIRS: u32 = 65536;
    /// Work requests in one queue.
    pub const QUEUE_DEPTH: u32 = 32768;
    /// Scatter/gather entries in one request.
    pub const SGES: u32 = 16;
    /// Inline bytes in one request.
    pub const INLINE: u32 = 512;
    /// Entries in one completion queue.
    pub const COMPLETIONS: u32 = 1 << 24;
    /// Reads and atomics outstanding on one queue pair.
    pub const OUTSTANDING_READS: u8 = 128;
    /// Bytes in one message: at the smallest MTU, a quarter of all sequence numbers.
    pub const MESSAGE: u32 = 1 << 30;
    /// Memory regions at once: a key has 24 bits of index.
    pub const REGIONS: u32 = (1 << 24) - 1;
}
