//! A node is one place where programs run: a Hermit guest, a Linux guest or a process of the host.

mod guest;
mod hermit;
mod linux;
mod process;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use hermit_perftest_common::FAILED;

pub use self::guest::Guest;
pub use self::hermit::HermitNode;
pub use self::linux::{LinuxNode, LinuxSoftware, join_group};
pub use self::process::{HostCard, HostPrograms, ProcessNode};
use crate::spec::{Event, Kernel, RunSpec, Sink, System};

/// Runs one program at a time, and reports events to the [`Sink`] that it was created with.
/// Dropping a node ends its program. A node never waits for a program: the session does that.
pub trait Node {
    /// Starts a run, whose last event is [`Event::Finished`] or [`Event::Died`].
    fn start(&mut self, run: &RunSpec) -> Result<()>;

    /// Makes the current run finish.
    fn stop(&mut self) -> Result<()>;

    /// Whether it takes its first run only after it has reported [`Event::Ready`].
    fn needs_to_boot(&self) -> bool {
        false
    }

    /// What to add to the message if it does not boot.
    fn boot_advice(&self) -> &str {
        ""
    }
}

/// Everything needed to create a node on this machine.
pub enum NodeSpec<'a> {
    /// A Hermit guest, which boots at its first run.
    Hermit(Guest),
    /// A Linux guest, which boots once and then takes one run after another.
    Linux(Guest, LinuxSoftware<'a>),
    /// The host's own Linux.
    Process(HostPrograms),
}

impl<'a> NodeSpec<'a> {
    /// The guest that runs `system`. One of Linux needs its software.
    pub fn of_guest(
        system: System,
        guest: Guest,
        linux: Option<LinuxSoftware<'a>>,
    ) -> Result<Self> {
        Ok(match system.kernel {
            Kernel::Hermit => Self::Hermit(guest),
            Kernel::Linux => Self::Linux(
                Guest { uses_vfio: system.uses_vfio(), ..guest },
                linux.context("there is no Linux to boot")?,
            ),
        })
    }

    /// Makes the node. A Linux guest starts to boot.
    pub fn create(self, sink: Sink) -> Result<Box<dyn Node>> {
        Ok(match self {
            Self::Hermit(guest) => Box::new(HermitNode::new(guest, sink)),
            Self::Linux(guest, software) => Box::new(LinuxNode::boot(guest, &software, sink)?),
            Self::Process(programs) => Box::new(ProcessNode::new(programs, sink)),
        })
    }
}

/// Tells a run's reader thread that its process was killed on purpose, so that it reports no death.
#[derive(Clone, Default)]
struct Stopped(Arc<AtomicBool>);

impl Stopped {
    fn set(&self) {
        self.0.store(true, Ordering::SeqCst);
    }

    fn filter(&self, sink: Sink) -> Sink {
        let stopped = self.0.clone();
        Arc::new(move |event| match event {
            Event::Died(_) if stopped.load(Ordering::SeqCst) => sink(Event::Finished(FAILED)),
            event => sink(event),
        })
    }
}
