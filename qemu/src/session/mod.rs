//! Runs any number of nodes together: servers first, then their clients. All timeouts are here.

pub mod accelerator;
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

pub use self::pair::{LocalPair, Pair};
pub use self::transcript::{Hung, Transcript, failure};
use crate::node::Node;
use crate::spec::{Event, Kernel, Role, RunSpec, Sink};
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
}

/// Some nodes, and their events. The nodes end when it is dropped.
pub struct Session {
    // Dropped first, so that no node is left waiting to report.
    events: Receiver<(NodeId, Event)>,
    sender: SyncSender<(NodeId, Event)>,
    members: Vec<Member>,
    timeouts: Timeouts,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    NotStarted,
    Booting,
    /// A server for which clients wait.
    NotListening,
    Running,
    Ended,
}

/// How far one run has come.
struct Progress<'a> {
    node: NodeId,
    run: &'a RunSpec,
    stage: Stage,
    /// When it must have left this stage.
    deadline: Option<Instant>,
    transcript: Transcript,
}

impl Progress<'_> {
    fn enter(&mut self, stage: Stage, timeout: Duration) {
        self.stage = stage;
        self.deadline = after(timeout);
    }

    fn is_under_way(&self) -> bool {
        !matches!(self.stage, Stage::NotStarted | Stage::Ended)
    }
}

/// The deadline `timeout` from now. `None` means never.
fn after(timeout: Duration) -> Option<Instant> {
    active_now().checked_add(timeout)
}

impl Session {
    /// Creates a session with no nodes.
    pub fn new(timeouts: Timeouts) -> Self {
        let (sender, events) = mpsc::sync_channel(EVENT_BACKLOG);
        Self { events, sender, members: Vec::new(), timeouts }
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
        self.members.push(Member { name, is_booting: node.needs_to_boot(), node });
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

    /// Waits until all nodes have booted, which they do in parallel.
    pub fn wait_until_ready(&mut self) -> Result<()> {
        let deadline = after(self.timeouts.node_boot);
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
            let Member { name, node, .. } = &self.members[index];
            bail!("{name} did not boot{cause}{}{}", logs[index], node.boot_advice());
        }
        Ok(())
    }

    /// Makes one run on each of these nodes, and returns what each printed. Clients start once all
    /// servers listen. `observe` sees each event as it comes. If all are silent for `silence`, they
    /// are stopped and the error is [`Hung`].
    pub fn run(
        &mut self,
        runs: &[(NodeId, RunSpec)],
        silence: Duration,
        mut observe: impl FnMut(NodeId, &Event) -> Result<()>,
    ) -> Result<Vec<Transcript>> {
        self.wait_until_ready()?;
        let mut all = Vec::new();
        for (node, run) in runs {
            all.push(Progress {
                node: *node,
                run,
                stage: Stage::NotStarted,
                deadline: None,
                transcript: Transcript::default(),
            });
        }
        // How long the others may stay silent once a run has ended.
        let mut grace = Duration::MAX;
        let has_app = runs.iter().any(|(_, run)| run.workload.app().is_some());
        self.start_all(&mut all, Role::Server)?;
        loop {
            let mut servers = all.iter().filter(|it| it.run.role == Role::Server);
            if servers.all(|it| it.stage == Stage::Running) {
                self.start_all(&mut all, Role::Client)?;
            }
            if !all.iter().any(Progress::is_under_way) {
                break;
            }
            let deadlines = all.iter().map(|it| it.deadline).chain([after(grace.min(silence))]);
            if let Some((node, event)) = self.next_event(deadlines.flatten().min()) {
                observe(node, &event)?;
                if let Event::Finished(status) = event {
                    grace = match status {
                        0 if has_app => self.timeouts.app_after_success,
                        0 => self.timeouts.after_success,
                        _ => self.timeouts.after_failure,
                    };
                }
                self.advance(&mut all, node, event)?;
            } else if let Some(late) =
                all.iter_mut().find(|it| it.deadline.is_some_and(|it| it < active_now()))
            {
                self.judge_lateness(late)?;
            } else {
                self.stop(&all)?;
                if silence < grace {
                    bail!(Hung(silence));
                }
                break;
            }
        }
        Ok(all.into_iter().map(|it| it.transcript).collect())
    }

    fn start_all(&mut self, all: &mut [Progress<'_>], role: Role) -> Result<()> {
        let clients_wait = role == Role::Server && all.iter().any(|it| it.run.role == Role::Client);
        for progress in
            all.iter_mut().filter(|it| it.run.role == role && it.stage == Stage::NotStarted)
        {
            let RunSpec { system, workload, .. } = progress.run;
            progress.transcript.start = Some(Instant::now());
            self.members[progress.node.0].node.start(progress.run)?;
            // A user's program need not print anything, so its boot cannot be seen.
            if system.kernel == Kernel::Hermit && workload.app().is_none() {
                progress.enter(Stage::Booting, self.timeouts.hermit_boot);
            } else {
                self.note_boot(progress, clients_wait);
            }
        }
        Ok(())
    }

    fn note_boot(&self, progress: &mut Progress<'_>, clients_wait: bool) {
        match (clients_wait, progress.run.workload.app()) {
            (false, _) => progress.enter(Stage::Running, Duration::MAX),
            (true, None) => progress.enter(Stage::NotListening, self.timeouts.listen),
            (true, Some(_)) => progress.enter(Stage::NotListening, self.timeouts.app_listen),
        }
    }

    fn advance(&self, all: &mut [Progress<'_>], node: NodeId, event: Event) -> Result<()> {
        let clients_wait = all.iter().any(|it| it.stage == Stage::NotStarted);
        if let Event::Died(reason) = &event {
            bail!("{} died: {reason}", self.members[node.0].name);
        }
        let Some(progress) = all.iter_mut().find(|it| it.node == node) else { return Ok(()) };
        match (&event, progress.stage) {
            (Event::Ready, Stage::Booting) => self.note_boot(progress, clients_wait),
            (Event::Listening, Stage::NotListening) => {
                progress.enter(Stage::Running, Duration::MAX)
            }
            (Event::Finished(_), _) => progress.enter(Stage::Ended, Duration::MAX),
            _ => {}
        }
        progress.transcript.record(event);
        Ok(())
    }

    /// Handles a missed deadline. That is an error, unless a user's server was not seen to listen.
    fn judge_lateness(&self, late: &mut Progress<'_>) -> Result<()> {
        let name = &self.members[late.node.0].name;
        if late.stage == Stage::Booting {
            bail!(
                "{name} did not boot in {} s; try --accel tcg",
                self.timeouts.hermit_boot.as_secs()
            );
        }
        if late.run.workload.app().is_none() {
            bail!("{name} did not listen in {} s", self.timeouts.listen.as_secs());
        }
        late.enter(Stage::Running, Duration::MAX);
        Ok(())
    }

    /// Ends the runs that are under way, and leaves their nodes ready for the next.
    fn stop(&mut self, all: &[Progress<'_>]) -> Result<()> {
        let mut left: Vec<_> =
            all.iter().filter(|it| it.is_under_way()).map(|it| it.node).collect();
        for node in &left {
            self.members[node.0].node.stop()?;
        }
        let deadline = after(self.timeouts.stop);
        while let Some(laggard) = left.first() {
            match self.next_event(deadline) {
                Some((node, Event::Finished(_))) => left.retain(|&other| other != node),
                Some((node, Event::Died(reason))) => {
                    bail!("{} died: {reason}", self.members[node.0].name)
                }
                Some(_) => {}
                None => bail!("{} hangs", self.members[laggard.0].name),
            }
        }
        Ok(())
    }
}
