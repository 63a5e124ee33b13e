//! Nodes on other machines. ssh or srun starts this program there as an agent, which creates the same
//! nodes that the launcher creates locally. They only carry the agent's two pipes.

pub mod agent;
mod agents;
mod card;
mod cluster;
mod connection;
mod host;
mod native;
mod perftest;
pub mod protocol;

pub use self::cluster::{Cluster, HostSpec};
pub use self::connection::Login;

/// The hidden command that runs on each host.
pub const AGENT_COMMAND: &str = "agent";
