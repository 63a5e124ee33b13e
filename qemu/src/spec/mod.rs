//! What is to run and what it reports, as plain data. Nothing here starts a process.

mod event;
mod machine;
mod role;
mod workload;

use hermit_perftest_launch::Settings;
pub use hermit_perftest_report::{Idle, Kernel, Place, Program, Stack, System};
use ibv_hermit::platform::IdlePolicy;

pub use self::event::{Event, FileChange, Sink};
pub use self::machine::{Accelerator, Card, Machine, Product, mac_for};
pub use self::role::Role;
pub use self::workload::{App, Workload};

/// One run of a program on one node.
#[derive(Clone)]
pub struct RunSpec {
    /// The system to run. Its kernel and place must match the node's.
    pub system: System,
    /// Servers start first.
    pub role: Role,
    /// The command line.
    pub workload: Workload,
}

impl RunSpec {
    /// The settings of our drivers for this run, given those of its node.
    pub fn settings(&self, node: &Settings) -> Settings {
        Settings {
            ip6: node.ip6.or(self.workload.own_ipv6_address()),
            idle: if self.system.idle == Idle::Spin { IdlePolicy::Spin } else { IdlePolicy::Halt },
            ..node.clone()
        }
    }
}

/// The variable with which rdma-core's mlx5 provider, and our library, turn scatter-to-CQE off.
pub const SCATTER_VARIABLE: &str = "MLX5_SCATTER_TO_CQE";
