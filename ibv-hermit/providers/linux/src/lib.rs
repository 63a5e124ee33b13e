//! The verbs API over Linux's libibverbs and librdmacm, so that a program for Hermit is also an
//! ordinary Linux program.
//!
//! The libraries are loaded when they are first needed, so building takes no headers, and a host
//! without them can still start the program and gets an error from the call.

mod clock;
mod cm;
mod device;
mod dmabuf;
mod extended;
mod flow;
mod gpu;
pub mod level_zero;
mod library;
mod multicast;
mod query;
mod queue_pair;
mod rate;
mod requests;
mod tcp;
mod verbs;

pub use clock::{cycles_off_cpu, cycles_per_second, describe_clock, now};
pub use device::{LinuxDevice, device_names};
pub use dmabuf::allocate_dmabuf;
pub use gpu::allocate_on_gpu;
pub use library::set_errno;
pub use tcp::SystemTcp;
