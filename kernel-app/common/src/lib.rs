//! What the benchmarks and the tools share, so that they read flags, choose a port, sum up samples
//! and report in one way.
#![no_std]
#![deny(unsafe_code)]

extern crate alloc;

mod connect;
mod console;
pub mod getopt;
pub mod port;
mod setting;
pub mod stats;
pub mod values;

pub use connect::{Patience, connect};
pub use console::{Console, Environment, FAILED, WRONG_USAGE, announce_listening, packet_counts};
pub use setting::Setting;

/// The file that `--out_json` writes unless it is given another.
pub const DEFAULT_JSON_FILE: &str = "perftest_out.json";
/// The port of the handshake unless it is given another.
pub const DEFAULT_PORT: u16 = 18515;
