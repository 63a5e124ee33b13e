//! Runs any number of nodes together: servers first, then their clients. All timeouts are here.

pub mod accelerator;
mod groups;
pub mod link_trial;
mod pair;
#[cfg(test)]
mod tests;
mod transcript;
mod verdict;

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

pub use self::groups::Group;
pub use self::pair::{LocalPair, Pair};
pub use self::transcript::{Hung, Transcript, failure};
use crate::node::Node;
use crate::spec::{Event, RunSpec, Sink};
use crate::vm::active_now;

/// A node blocks once this many events are queued.
const EVENT_BACKLOG: usize = 1024;

/// How long a session waits for each thing.
#[derive(Clone, Copy)]
pub struct Timeouts {
    /// For a node to be ready. Linux takes 4 to 13 s under emulation, and far more on a busy host.
    pub node_boot: Duration,
    /// For a Hermit guest's first output, which usually comes within a second.
    pub hermit_boot: Duration,
    /// For a server to listen.
    pub listen: Duration,
    /// For a user's server to listen by TCP or rdma_cm. It may wait in some other way, so after
    /// this its clients start anyway.
    pub app_listen: Duration,
    /// For output from the other runs, after one has succeeded.
    pub after_success: Duration,
    /// As `after_success`, for a user's program. Its exit may wait 30 s for a silent TCP peer.
    pub app_after_success: Duration,
    /// For output from the other runs, after one has failed.
    pub after_failure: Duration,
    /// For a run to end once it has been stopped.
    pub stop: Duration,
}

impl Timeouts {
    /// For guests on this machine.
    pub const LOCAL: Self = Self {
        node_boot: Duration::from_secs(180),
        hermit_boot: Duration::from_secs(30),
        listen: Duration::MAX,
        app_listen: Duration::from_secs(10),
        after_success: Duration::from_secs(20),
        app_after_success: Duration::from_secs(45),
        after_failure: Duration::from_secs(3),
        stop: Duration::from_secs(20),
    };
    /// For remote hosts, where resetting a real card and pinning a guest's memory take long.
    pub const REMOTE: Self = Self {
        hermit_boot: Duration::from_secs(180),
        listen: Duration::from_secs(180),
        stop: Duration::from_secs(180),
        ..Self::LOCAL
    };
    /// While a person holds a guest in a debugger.
    pub const DEBUGGING: Self = Self {
        hermit_boot: Duration::MAX,
        after_success: Duration::MAX,
        app_after_success: Duration::MAX,
        after_failure: Duration::MAX,
        ..Self::LOCAL
    };

    /// Short timeouts for a trial boot: a working KVM boots quickly, and under a broken one guests
    /// hang.
    pub const KVM_TRIAL: Self = Self {
        node_boot: Duration::from_secs(30),
        hermit_boot: Duration::from_secs(5),
        ..Self::LOCAL
    };
}

/// A node of one [`Session`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NodeId(usize);

struct Member {
    /// What messages call it, such as "the server".
    name: String,
    node: Box<dyn Node>,
    is_booting: bool,
    /// Why it takes no more runs.
    death: Option<String>,
}

/// Some nodes, and their events. The nodes end when it is dropped.
pub struct Session {
    // Dropped first, so that no node is left waiting to report.
    events: Receiver<(NodeId, Event)>,
    sender: SyncSender<(NodeId, Event)>,
    members: Vec<Member>,
    timeouts: Timeouts,
    /// Set while nodes boot.
    boot_deadline: Option<Option<Instant>>,
}

/// The deadline `timeout` from now. `None` means never.
fn after(timeout: Duration) -> Option<Instant> {
    active_now().checked_add(timeout)
}

impl Session {
    /// Creates a session with no nodes.
    pub fn new(timeouts: Timeouts) -> Self {
        let (sender, events) = mpsc::sync_channel(EVENT_BACKLOG);
        Self { events, sender, members: Vec::new(), timeouts, boot_deadline: None }
    }

    /// Adds the node that `create` makes. Messages call it `name`.
    pub fn add(
        &mut self,
        name: String,
        create: impl FnOnce(Sink) -> Result<Box<dyn Node>>,
    ) -> Result<NodeId> {
        let id = NodeId(self.members.len());
        let sender = self.sender.clone();
        let node = create(Arc::new(move |event| _ = sender.send((id, event))))?;
        self.members.push(Member { name, is_booting: node.needs_to_boot(), death: None, node });
        Ok(id)
    }

    /// `None` once the deadline has passed.
    fn next_event(&self, deadline: Option<Instant>) -> Option<(NodeId, Event)> {
        loop {
            let left = deadline
                .map_or(Some(Duration::MAX), |it| it.checked_duration_since(active_now()))?;
            if let Ok(event) = self.events.recv_timeout(left) {
                return Some(event);
            }
        }
    }

    /// Why a node takes no more runs, if it does not.
    pub fn death(&self, node: NodeId) -> Option<&str> {
        self.members[node.0].death.as_deref()
    }

    /// Waits until all nodes have booted, which they do in parallel, or until one has failed to. That one
    /// is dead then, and another call waits for the rest.
    pub fn wait_until_ready(&mut self) -> Result<()> {
        let deadline = *self.boot_deadline.get_or_insert_with(|| after(self.timeouts.node_boot));
        let mut logs = vec![String::new(); self.members.len()];
        while let Some(laggard) = self.members.iter().position(|member| member.is_booting) {
            let (index, cause) = match self.next_event(deadline) {
                Some((NodeId(index), Event::Died(reason))) => (index, format!(": {reason}")),
                Some((NodeId(index), event)) => {
                    match event {
                        Event::Ready => self.members[index].is_booting = false,
                        Event::Output(line) => logs[index].extend(["\n", &line]),
                        _ => {}
                    }
                    continue;
                }
                None => (
                    laggard,
                    format!(" in {} s; try --accel tcg", self.timeouts.node_boot.as_secs()),
                ),
            };
            let Member { name, node, is_booting, death } = &mut self.members[index];
            let cause = format!("did not boot{cause}{}{}", logs[index], node.boot_advice());
            (*is_booting, *death) = (false, Some(format!("it {cause}")));
            bail!("{name} {cause}");
        }
        self.boot_deadline = None;
        Ok(())
    }

    /// Makes one run on each of these nodes, and returns what each printed. Clients start once all
    /// servers listen. `observe` sees each event as it comes. If all are silent for `silence`, they
    /// are stopped and the error is [`Hung`].
    pub fn run(
        &mut self,
        runs: &[(NodeId, RunSpec)],
        silence: Duration,
        observe: impl FnMut(NodeId, &Event) -> Result<()>,
    ) -> Result<Vec<Transcript>> {
        self.wait_until_ready()?;
        self.run_groups(&[Group { runs: runs.into(), is_load: false }], silence, observe)?.remove(0)
    }
}
