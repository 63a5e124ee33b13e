//! The course of runs that go on at the same time.

use std::time::{Duration, Instant};

use anyhow::{Error, Result, anyhow};

use super::{Hung, NodeId, Session, Transcript, after};
use crate::spec::{Event, Kernel, Role, RunSpec};
use crate::vm::active_now;

/// What a benchmark prints when its traffic is about to start.
const TABLE_HEADING: &str = "#bytes";

/// Runs that need each other, such as a server and its clients. A failure stays within its group.
pub struct Group {
    /// Each is on a node of its own.
    pub runs: Vec<(NodeId, RunSpec)>,
    /// Whether it only carries traffic: from before the other groups' clients start, until they have ended.
    pub is_load: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    NotStarted,
    Booting,
    /// A server for which clients wait.
    NotListening,
    Running,
    Stopping,
    Ended,
}

/// How far one run has come.
struct Run<'a> {
    node: NodeId,
    spec: &'a RunSpec,
    stage: Stage,
    /// When it must have left this stage.
    deadline: Option<Instant>,
    transcript: Transcript,
}

impl Run<'_> {
    fn enter(&mut self, stage: Stage, timeout: Duration) {
        self.stage = stage;
        self.deadline = after(timeout);
    }

    fn is_under_way(&self) -> bool {
        !matches!(self.stage, Stage::NotStarted | Stage::Ended)
    }
}

/// How far a group has come.
struct Progress<'a> {
    runs: Vec<Run<'a>>,
    is_load: bool,
    has_traffic: bool,
    last_event: Instant,
    /// How long the others may stay silent now that a run has ended.
    grace: Duration,
    failure: Option<Error>,
}

impl<'a> Progress<'a> {
    fn new(Group { runs, is_load }: &'a Group) -> Self {
        let run = |(node, spec): &'a (NodeId, RunSpec)| Run {
            node: *node,
            spec,
            stage: Stage::NotStarted,
            deadline: None,
            transcript: Transcript::default(),
        };
        Self {
            runs: runs.iter().map(run).collect(),
            is_load: *is_load,
            has_traffic: false,
            last_event: active_now(),
            grace: Duration::MAX,
            failure: None,
        }
    }

    fn all(&self, role: Role, stage: Stage) -> bool {
        self.runs.iter().all(|run| run.spec.role != role || run.stage == stage)
    }

    fn has(&self, stage: Stage) -> bool {
        self.runs.iter().any(|run| run.stage == stage)
    }

    fn is_under_way(&self) -> bool {
        self.runs.iter().any(Run::is_under_way)
    }

    /// Whether only other groups keep its clients from starting.
    fn is_ready(&self) -> bool {
        self.failure.is_none()
            && self.has(Stage::NotStarted)
            && self.all(Role::Server, Stage::Running)
    }

    fn silent_at(&self, silence: Duration) -> Option<Instant> {
        let is_timed = self.is_under_way() && !self.is_ready() && !self.has(Stage::Stopping);
        // A load prints a row only now and then.
        let is_quiet_load = self.is_load && self.has_traffic && self.grace == Duration::MAX;
        self.last_event.checked_add(self.grace.min(silence)).filter(|_| is_timed && !is_quiet_load)
    }

    fn deadline(&self, silence: Duration) -> Option<Instant> {
        self.runs.iter().filter_map(|run| run.deadline).chain(self.silent_at(silence)).min()
    }
}

impl Session {
    /// As [`run`](Self::run), for several groups at once, whose clients start together. Returns each group's
    /// outcome, and fails only if `observe` does.
    pub fn run_groups(
        &mut self,
        groups: &[Group],
        silence: Duration,
        mut observe: impl FnMut(NodeId, &Event) -> Result<()>,
    ) -> Result<Vec<Result<Vec<Transcript>>>> {
        let mut all = Vec::from_iter(groups.iter().map(Progress::new));
        all.iter_mut().for_each(|group| self.start(group, Role::Server));
        loop {
            self.start_and_stop_together(&mut all);
            if !all.iter().any(|group| group.is_under_way() || group.is_ready()) {
                break;
            }
            match self.next_event(all.iter().filter_map(|group| group.deadline(silence)).min()) {
                Some((node, _)) if self.members[node.0].death.is_some() => {}
                Some((node, event)) => {
                    if let Event::Died(reason) = &event {
                        self.members[node.0].death = Some(reason.clone());
                    }
                    let place =
                        |group: &Progress<'_>| group.runs.iter().position(|run| run.node == node);
                    let Some((index, group)) =
                        all.iter_mut().find_map(|group| Some((place(group)?, group)))
                    else {
                        continue;
                    };
                    if group.runs[index].stage != Stage::Stopping {
                        observe(node, &event)?;
                    }
                    self.advance(group, index, event);
                }
                None => all.iter_mut().for_each(|group| self.handle_timeouts(group, silence)),
            }
        }
        let outcome = |group: Progress<'_>| {
            group
                .failure
                .map_or(Ok(group.runs.into_iter().map(|run| run.transcript).collect()), Err)
        };
        Ok(all.into_iter().map(outcome).collect())
    }

    /// The steps in which groups wait for each other.
    fn start_and_stop_together(&mut self, all: &mut [Progress<'_>]) {
        let is_starting = |group: &Progress<'_>| {
            group.has(Stage::NotStarted) && group.is_under_way() && !group.is_ready()
        };
        if !all.iter().any(is_starting) {
            all.iter_mut()
                .filter(|group| group.is_load && group.is_ready())
                .for_each(|load| self.start(load, Role::Client));
            if all.iter().all(|group| !group.is_load || group.has_traffic || !group.is_under_way())
            {
                all.iter_mut()
                    .filter(|group| group.is_ready())
                    .for_each(|group| self.start(group, Role::Client));
            }
        }
        if all.iter().all(|group| group.is_load || !(group.is_under_way() || group.is_ready())) {
            all.iter_mut().for_each(|load| self.stop(load));
        }
    }

    fn start(&mut self, group: &mut Progress<'_>, role: Role) {
        let clients_wait = role == Role::Server && !group.all(Role::Client, Stage::Ended);
        group.last_event = active_now();
        let started =
            group.runs.iter_mut().filter(|run| run.spec.role == role).try_for_each(|run| {
                let member = &mut self.members[run.node.0];
                if let Some(reason) = &member.death {
                    return Err(anyhow!("{} died: {reason}", member.name));
                }
                run.transcript.start = Some(Instant::now());
                member
                    .node
                    .start(run.spec)
                    .inspect_err(|error| member.death = Some(format!("{error:#}")))?;
                // A user's program need not print anything, so its boot cannot be seen.
                if run.spec.system.kernel == Kernel::Hermit && run.spec.workload.app().is_none() {
                    run.enter(Stage::Booting, self.timeouts.hermit_boot);
                } else {
                    self.note_boot(run, clients_wait);
                }
                Ok(())
            });
        started.unwrap_or_else(|error| self.fail(group, error));
    }

    fn note_boot(&self, run: &mut Run<'_>, clients_wait: bool) {
        match (clients_wait, run.spec.workload.app()) {
            (false, _) => run.enter(Stage::Running, Duration::MAX),
            (true, None) => run.enter(Stage::NotListening, self.timeouts.listen),
            (true, Some(_)) => run.enter(Stage::NotListening, self.timeouts.app_listen),
        }
    }

    fn advance(&mut self, group: &mut Progress<'_>, index: usize, event: Event) {
        let clients_wait = group.has(Stage::NotStarted);
        group.last_event = active_now();
        let run = &mut group.runs[index];
        match (&event, run.stage) {
            (Event::Died(reason), _) => {
                run.enter(Stage::Ended, Duration::MAX);
                let error = anyhow!("{} died: {reason}", self.members[run.node.0].name);
                return self.fail(group, error);
            }
            (Event::Finished(_), Stage::Stopping) => return run.enter(Stage::Ended, Duration::MAX),
            (_, Stage::NotStarted | Stage::Stopping | Stage::Ended) => return,
            (Event::Ready, Stage::Booting) => self.note_boot(run, clients_wait),
            (Event::Listening, Stage::NotListening) => run.enter(Stage::Running, Duration::MAX),
            (Event::Finished(_), _) => run.enter(Stage::Ended, Duration::MAX),
            (Event::Output(line), _) => {
                group.has_traffic |= run.spec.role == Role::Client && line.contains(TABLE_HEADING)
            }
            _ => {}
        }
        let (role, is_app) = (run.spec.role, run.spec.workload.app().is_some());
        let status = if let Event::Finished(status) = event { Some(status) } else { None };
        run.transcript.record(event);
        // One of several clients may end long before the others.
        if let Some(status) =
            status.filter(|_| role == Role::Server || group.all(Role::Client, Stage::Ended))
        {
            group.grace = match status {
                0 if is_app => self.timeouts.app_after_success,
                0 => self.timeouts.after_success,
                _ => self.timeouts.after_failure,
            };
        }
    }

    fn handle_timeouts(&mut self, group: &mut Progress<'_>, silence: Duration) {
        let has_passed = |time: Option<Instant>| time.is_some_and(|time| time < active_now());
        if let Some(late) = group.runs.iter_mut().find(|run| has_passed(run.deadline)) {
            let cause = match late.stage {
                Stage::Booting => format!(
                    "did not boot in {} s; try --accel tcg",
                    self.timeouts.hermit_boot.as_secs()
                ),
                Stage::Stopping => "hangs".into(),
                // A user's server may wait in a way that cannot be seen.
                _ if late.spec.workload.app().is_some() => {
                    return late.enter(Stage::Running, Duration::MAX);
                }
                _ => format!("did not listen in {} s", self.timeouts.listen.as_secs()),
            };
            let member = &mut self.members[late.node.0];
            if late.stage != Stage::NotListening {
                member.death = Some(format!("it {cause}"));
                late.enter(Stage::Ended, Duration::MAX);
                _ = member.node.stop();
            }
            let error = anyhow!("{} {cause}", member.name);
            self.fail(group, error);
        } else if has_passed(group.silent_at(silence)) {
            group.failure = (silence < group.grace).then(|| Hung(silence).into());
            self.stop(group);
        }
    }

    /// Keeps the first failure, unless that is a mere silence.
    fn fail(&mut self, group: &mut Progress<'_>, error: Error) {
        group.failure.take_if(|failure| failure.is::<Hung>());
        group.failure.get_or_insert(error);
        self.stop(group);
    }

    /// Ends a group's runs, and leaves their nodes ready for the next.
    fn stop(&mut self, group: &mut Progress<'_>) {
        for run in
            group.runs.iter_mut().filter(|run| run.is_under_way() && run.stage != Stage::Stopping)
        {
            // A node that cannot take the order has died, and will say so.
            _ = self.members[run.node.0].node.stop();
            run.enter(Stage::Stopping, self.timeouts.stop);
        }
    }
}
