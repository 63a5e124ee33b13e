//! What a program runs on, and where it reports.

use alloc::format;
use alloc::string::String;

use ibv_hermit::{Context, Counters};
use ibv_hermit_hal::tcp::Tcp;

use crate::Patience;

/// The exit status of a test that failed.
pub const FAILED: u8 = 1;
/// The exit status of a wrong command line.
pub const WRONG_USAGE: u8 = 2;

/// Where a test's output goes.
pub trait Console {
    /// A line of standard output, which has only what perftest prints there.
    fn output(&self, line: &str);
    /// A line of standard error: an exact figure, a condition, a note or an error.
    fn remark(&self, line: &str);
    /// The whole of the `--out_json` file, in place of any earlier version.
    fn save(&self, json: &str);
    /// The server is ready for its client.
    fn listening(&self);
}

/// What a test runs on.
pub struct Environment<'a, D> {
    /// The device under test.
    pub context: &'a Context<D>,
    /// Carries the handshake.
    pub tcp: &'a dyn Tcp,
    /// Takes the report.
    pub console: &'a dyn Console,
    /// Names in snake case and values, for the banner and the JSON: the clock, the idle policy.
    pub conditions: &'a [(String, String)],
    /// How long a client waits for its server.
    pub patience: Patience,
}

/// Prints the lines by which scripts know that a server is up.
pub fn announce_listening(print: impl Fn(&str)) {
    let stars = "************************************";
    ["", stars, "* Waiting for client to connect... *", stars].into_iter().for_each(print);
}

/// Formats the packet counts as a suffix for a timeout message. Empty if the device has no
/// counters.
pub fn packet_counts(counters: Option<Counters>) -> String {
    let Some(Counters { sent, received, damaged, .. }) = counters else { return String::new() };
    let damaged = if damaged > 0 { format!(", {damaged} damaged") } else { String::new() };
    format!(" ({sent} packets sent, {received} received{damaged})")
}
