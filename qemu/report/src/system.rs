//! What runs a test. Two systems that differ in one field show what that field changes.

use serde::{Deserialize, Serialize};

/// The operating system.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Kernel {
    Linux,
    Hermit,
}

/// The drivers and the transport.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stack {
    /// The drivers and the transport of ibv-hermit.
    Ours,
    /// Our driver and the same frames, with no RDMA work.
    Floor,
    /// Linux's stack, through libibverbs.
    Linux,
}

/// The benchmark.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Program {
    /// This project's programs.
    Ours,
    /// A user's own.
    App,
    /// Stock perftest.
    Stock,
}

/// Where it runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Place {
    /// As a process of the host's own Linux.
    Host,
    /// In a virtual machine.
    Guest,
}

/// What it does while it waits. Linux halts with `-e`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Idle {
    /// It polls.
    Spin,
    /// It sleeps until an interrupt.
    Halt,
}

impl Idle {
    /// As in the JSON.
    pub fn name(self) -> &'static str {
        if self == Self::Spin { "spin" } else { "halt" }
    }
}

/// One way to run a test.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the types say it")]
pub struct System {
    pub kernel: Kernel,
    pub stack: Stack,
    pub program: Program,
    pub place: Place,
    pub idle: Idle,
}

/// A combination of kernel, stack and program that exists.
pub(crate) struct Kind {
    pub system: System,
    /// Its name in stored files.
    pub stored: &'static str,
    pub heading: &'static str,
    pub description: &'static str,
}

pub(crate) const KINDS: [Kind; 8] = [
    Kind {
        system: System::HERMIT,
        stored: "hermit",
        heading: "Hermit",
        description: "Our loops in the unikernel",
    },
    Kind {
        system: System::FLOOR,
        stored: "floor",
        heading: "Floor",
        description: "Hermit's driver, batching and frames, with no RDMA work",
    },
    Kind {
        system: System::SAME_STACK,
        stored: "linux_same_stack",
        heading: "Linux, same stack",
        description: "Hermit's loops, transport and driver in a Linux process, through VFIO",
    },
    Kind {
        system: System::LINUX_FLOOR,
        stored: "linux_floor",
        heading: "Linux, floor",
        description: "The floor in a Linux process, through VFIO",
    },
    Kind {
        system: System::LINUX_OWN,
        stored: "linux_own",
        heading: "Linux, our loops",
        description: "The same loops over libibverbs",
    },
    Kind {
        system: System::LINUX_STOCK,
        stored: "linux_stock",
        heading: "Linux",
        description: "Stock perftest",
    },
    Kind {
        system: System::HERMIT_APP,
        stored: "hermit_app",
        heading: "Hermit, app",
        description: "The user's program in the unikernel",
    },
    Kind {
        system: System::LINUX_APP,
        stored: "linux_app",
        heading: "Linux, app",
        description: "The user's program on libibverbs",
    },
];

impl System {
    /// Our programs in the unikernel. This and the next seven are guests that spin.
    pub const HERMIT: Self = Self {
        kernel: Kernel::Hermit,
        stack: Stack::Ours,
        program: Program::Ours,
        place: Place::Guest,
        idle: Idle::Spin,
    };
    /// What the link alone costs.
    pub const FLOOR: Self = Self { stack: Stack::Floor, ..Self::HERMIT };
    /// Our programs and our drivers in a Linux process.
    pub const SAME_STACK: Self = Self { kernel: Kernel::Linux, ..Self::HERMIT };
    /// What the link alone costs in such a process.
    pub const LINUX_FLOOR: Self = Self { kernel: Kernel::Linux, ..Self::FLOOR };
    /// Our programs on Linux's own stack.
    pub const LINUX_OWN: Self = Self { kernel: Kernel::Linux, stack: Stack::Linux, ..Self::HERMIT };
    /// Stock perftest on Linux.
    pub const LINUX_STOCK: Self = Self { program: Program::Stock, ..Self::LINUX_OWN };

    /// A user's program in the unikernel.
    pub const HERMIT_APP: Self = Self { program: Program::App, ..Self::HERMIT };
    /// The same on Linux's own stack.
    pub const LINUX_APP: Self = Self { program: Program::App, ..Self::LINUX_OWN };

    /// A copy of this system with another idle policy.
    pub fn with_idle(self, idle: Idle) -> Self {
        Self { idle, ..self }
    }

    /// Whether it is Linux, and leaves the card to our drivers.
    pub fn uses_vfio(self) -> bool {
        self.kernel == Kernel::Linux && self.stack != Stack::Linux
    }

    /// Systems for which this is equal can take turns on one node, with no boot between them.
    pub fn node_kind(self) -> (Place, Kernel, bool) {
        (self.place, self.kernel, self.uses_vfio())
    }

    /// Whether the two differ at most in their place and their idle policy.
    pub fn has_software_of(self, other: Self) -> bool {
        (self.kernel, self.stack, self.program) == (other.kernel, other.stack, other.program)
    }

    pub(crate) fn kind(self) -> &'static Kind {
        let kind = KINDS.iter().find(|kind| self.has_software_of(kind.system));
        kind.expect("every system is made from one of the kinds")
    }

    /// The name of its software, such as `Linux`.
    pub fn heading(self) -> &'static str {
        self.kind().heading
    }

    /// A column's heading, such as `Linux (spin)`.
    pub fn name(self) -> String {
        if self.program == Program::App {
            return self.kind().heading.into();
        }
        let place = if self.place == Place::Host { "Native " } else { "" };
        format!("{place}{} ({})", self.kind().heading, self.idle.name())
    }

    /// What the ratio of this system to `baseline` shows, if anything. Idle policies are ignored.
    pub(crate) fn change_from(self, baseline: Self) -> Option<Change> {
        use {Kernel::Hermit, Program::Stock};
        let is_same_place = self.place == baseline.place;
        let is_beside_linux = self.kernel == Hermit && baseline.kernel == Kernel::Linux;
        let is_same_linux = self.kernel == baseline.kernel && is_same_place;
        Some(match (self.stack, baseline.stack) {
            (Stack::Floor, Stack::Floor) if is_beside_linux => Change::Link,
            (Stack::Ours, Stack::Floor) if is_same_linux => Change::RdmaWork,
            (Stack::Floor, _) | (_, Stack::Floor) => return None,
            (_, Stack::Ours) if is_beside_linux && is_same_place => Change::Kernel,
            (_, Stack::Ours) if is_beside_linux => Change::KernelAndPlace,
            _ if is_beside_linux && baseline.program == Stock => Change::All,
            _ if is_beside_linux => Change::KernelAndStack,
            (Stack::Ours, Stack::Linux) if is_same_linux && baseline.program != Stock => {
                Change::Stack
            }
            (Stack::Linux, Stack::Linux) if is_same_linux && baseline.program == Stock => {
                Change::Loops
            }
            _ if self.has_software_of(baseline) && self.place > baseline.place => Change::Place,
            _ => return None,
        })
    }
}

/// What differs between two systems. The first three are the ladder from Hermit down to stock perftest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Change {
    Kernel,
    Stack,
    Loops,
    All,
    KernelAndStack,
    KernelAndPlace,
    Place,
    RdmaWork,
    Link,
}

impl Change {
    pub fn meaning(self) -> &'static str {
        match self {
            Self::Kernel => "the same loops and stack, so only the kernel differs",
            Self::Stack => "the same Linux and loops, so only the RDMA stack differs",
            Self::Loops => "the same Linux, so only the loops differ",
            Self::All => "the unikernel against stock perftest",
            Self::KernelAndStack => "the same loops on another kernel and RDMA stack",
            Self::KernelAndPlace => "the same stack in a unikernel and in a process of the host",
            Self::Place => "what the virtual machine costs",
            Self::RdmaWork => "what the RDMA work adds to the link",
            Self::Link => "the link alone, under each kernel",
        }
    }
}
