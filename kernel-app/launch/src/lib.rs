//! What the launcher and the image agree on: the settings going in, and the output coming back.
#![no_std]
#![deny(unsafe_code)]

extern crate alloc;

mod addresses;
mod job;
mod record;
mod settings;

pub use addresses::{Address, Cidr, Cidr6};
pub use ibv_hermit_hal::qos;
pub use ibv_hermit_net::IpConfig;
pub use job::{Job, is_tool, program_names, resolve_server};
pub use record::Record;
pub use settings::{MAX_WAIT, Settings, parse_idle, parse_vlan};

/// The program in the image that checks the image itself.
pub const SELF_TEST: &str = "selftest";
