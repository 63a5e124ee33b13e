//! A rack of real nodes: one session runs each round's tests, and they are read as `compare` reads its own.

mod hosts;
mod local;
mod outputs;

use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use hermit_perftest_bench::options::Options;
use hermit_perftest_common::DEFAULT_PORT;
use hermit_perftest_fabric::{Flow, Outcome, Plan, Rack, Round, Stage};
use hermit_perftest_report::{Condition, Reading};
use indicatif::ProgressBar;
use serde_json::value::RawValue;

pub use self::local::{LocalRack, local_address};
pub use self::outputs::Outputs;
use crate::experiment::{Case, figures};
use crate::node::Node;
use crate::session::{Group, NodeId, Session, Timeouts, Transcript, failure};
use crate::spec::{Program, Role, RunSpec, Sink, System, Workload};
use crate::terminal::{progress, streams};

/// How often a round is tried while stock perftest fails to measure its clock in it.
const TRIES: usize = 3;

/// The machines that the nodes run on.
pub trait Machines {
    /// The conditions and the caveats of a report.
    fn describe(&self) -> (Vec<Condition>, Vec<String>);
    /// Whether they have cards that stock perftest knows, and not soft-RoCE.
    fn is_on_cards(&self) -> bool;
    fn timeouts(&self) -> Timeouts;
    /// A node for `system` on one machine, in the place of that machine's last one.
    fn create(&mut self, machine: usize, system: System, sink: Sink) -> Result<Box<dyn Node>>;
    fn address(&self, machine: usize) -> Ipv4Addr;
    /// A flag that every test needs here.
    fn flag_for(&self, _options: &Options) -> Option<String> {
        None
    }
    /// Fails if a run did not have its machine's settings.
    fn check(&self, _machine: usize, _end: &Transcript) -> Result<()> {
        Ok(())
    }
    /// Leaves them as they were found.
    fn close(&mut self) -> Result<()> {
        Ok(())
    }
}

/// What runs on the nodes.
pub struct Work {
    pub case: Case,
    /// The command line of the load, which goes on until it is stopped.
    pub load: Vec<String>,
    /// In the order of the plan's names.
    pub systems: Vec<System>,
    /// How long a test may print nothing.
    pub silence: Duration,
}

/// The load, and an incast's server, are our programs beside stock perftest too.
pub fn with_our_program(system: System) -> System {
    System { program: Program::Ours, ..system }
}

/// The nodes of one system.
pub struct Nodes<'a> {
    /// Dropped before the machines are closed.
    session: Session,
    /// Each node, or why there is none.
    ids: Vec<Result<NodeId, String>>,
    system: usize,
    machines: &'a mut dyn Machines,
    plan: &'a Plan,
    work: &'a Work,
    bar: &'a ProgressBar,
}

impl<'a> Nodes<'a> {
    pub fn new(
        machines: &'a mut dyn Machines,
        plan: &'a Plan,
        work: &'a Work,
        bar: &'a ProgressBar,
    ) -> Self {
        Self {
            session: Session::new(machines.timeouts()),
            ids: Vec::new(),
            system: 0,
            machines,
            plan,
            work,
            bar,
        }
    }

    /// One end of a flow. `more` is a flag besides `words`.
    fn end(
        &self,
        flow: Flow,
        role: Role,
        system: System,
        words: &[String],
        more: Option<String>,
    ) -> (NodeId, RunSpec) {
        let mut workload = Workload::new(words.into());
        let flag = workload
            .for_role(Role::Server)
            .options()
            .and_then(|options| self.machines.flag_for(options));
        workload.words.splice(1..1, flag.into_iter().chain(more));
        let workload = workload.for_role_with(role, self.machines.address(flow.server).into());
        let workload =
            if system.program == Program::Stock { workload.for_stock() } else { workload };
        let node = if role == Role::Server { flow.server } else { flow.client };
        (
            *self.ids[node].as_ref().expect("a round has only living nodes"),
            RunSpec { system, role, workload },
        )
    }

    /// The runs of flows that have one server: first that, and then the clients.
    fn group(&self, flows: &[Flow]) -> Group {
        let system = self.work.systems[self.system];
        let words = |system| {
            self.work
                .case
                .words_on(system, self.machines.is_on_cards())
                .expect("the systems were chosen for the test")
        };
        let several = Some(flows.len()).filter(|&count| count > 1);
        let on_server = several.map_or(system, |_| with_our_program(system));

        let server = self.end(
            flows[0],
            Role::Server,
            on_server,
            &words(on_server),
            several.map(|count| format!("--clients={count}")),
        );
        let client = |(&flow, port): (&Flow, u16)| {
            self.end(
                flow,
                Role::Client,
                system,
                &words(system),
                several.map(|_| format!("--port={port}")),
            )
        };
        Group {
            runs: [server]
                .into_iter()
                .chain(flows.iter().zip(DEFAULT_PORT..).map(client))
                .collect(),
            is_load: false,
        }
    }

    fn load(&self, flow: Flow) -> Group {
        let system = with_our_program(self.work.systems[self.system]);
        Group {
            runs: Role::BOTH.map(|role| self.end(flow, role, system, &self.work.load, None)).into(),
            is_load: true,
        }
    }

    fn readings(&self, flow: Flow, ends: &[Transcript; 2], roles: &[Role]) -> Result<Vec<Reading>> {
        // Our programs print their conditions among their remarks, and a cell needs only the error.
        let only_errors = |end: &Transcript| {
            let start =
                end.remarks.iter().position(|line| line.starts_with("error: ")).unwrap_or(0);
            Transcript { remarks: end.remarks[start..].into(), ..end.clone() }
        };
        if let Some(complaint) = failure(&ends.each_ref().map(only_errors), roles) {
            bail!(complaint);
        }
        [flow.server, flow.client]
            .into_iter()
            .zip(ends)
            .try_for_each(|(node, end)| self.machines.check(node, end))?;
        let run = figures::of(&self.work.case, self.work.systems[self.system], ends)?;
        ensure!(run.has_figures(), run.error.unwrap_or("it printed no result".into()));
        Ok(run.readings().collect())
    }

    /// The outcome of each flow of a group.
    fn outcomes(&self, flows: &[Flow], transcripts: Result<Vec<Transcript>>) -> Vec<Outcome> {
        let mut clients = match transcripts {
            Ok(transcripts) => transcripts,
            Err(_) if self.has_lost_a_node(flows) => return vec![Outcome::Lost; flows.len()],
            Err(error) => return vec![Outcome::Failed(format!("{error:#}")); flows.len()],
        };
        let mut server = Some(clients.remove(0));
        let has_started = clients.iter().any(|client| client.start.is_some());
        // The server of several clients has a document for each, and fails if any of them does.
        let shared = server
            .take_if(|_| flows.len() > 1 && has_started)
            .and_then(|server| server.file)
            .unwrap_or_default();
        let mut documents =
            serde_json::Deserializer::from_str(&shared).into_iter::<&RawValue>().flatten();
        let outcome = |(&flow, client): (&Flow, Transcript)| {
            let roles = if server.is_some() { &Role::BOTH[..] } else { &[Role::Client] };
            let server = server.clone().unwrap_or_else(|| Transcript {
                file: documents.next().map(RawValue::to_string),
                ..Transcript::default()
            });
            self.readings(flow, &[server, client], roles)
                .map_or_else(|error| Outcome::Failed(format!("{error:#}")), Outcome::Measured)
        };
        flows.iter().zip(clients).map(outcome).collect()
    }

    fn has_lost_a_node(&self, flows: &[Flow]) -> bool {
        flows.iter().flat_map(|flow| flow.ends()).any(|node| self.death(node).is_some())
    }

    /// Returns the outcomes, and whether another try is fair.
    fn try_round(&mut self, round: &Round) -> (Vec<Outcome>, bool) {
        let by_server =
            Vec::from_iter(round.flows.chunk_by(|one, other| one.server == other.server));
        let groups = by_server
            .iter()
            .map(|flows| self.group(flows))
            .chain(round.load.iter().map(|&flow| self.load(flow)));
        let groups = Vec::from_iter(groups);
        let mut ends = self
            .session
            .run_groups(&groups, self.work.silence, |_, _| Ok(()))
            .expect("nothing observes them");
        if self.has_lost_a_node(&round.load) {
            return (vec![Outcome::Lost; round.flows.len()], false);
        }
        for (flow, load) in round.load.iter().zip(ends.split_off(by_server.len())) {
            let ended = load.and_then(|ends| {
                ends.into_iter()
                    .find(|end| end.status.is_some())
                    .map_or(Ok(()), |end| Err(anyhow!(end.remarks.join("\n"))))
            });
            let [client, server] = flow.ends().map(|node| &self.plan.nodes[node]);
            if let Err(error) =
                ended.with_context(|| format!("the load from {client} to {server} ended early"))
            {
                self.bar.suspend(|| streams::eprint(format_args!("warning: {error:#}")));
            }
        }
        let is_spoilt = ends.iter().flatten().flatten().any(Transcript::lost_its_clock);
        (
            by_server
                .into_iter()
                .zip(ends)
                .flat_map(|(flows, ends)| self.outcomes(flows, ends))
                .collect(),
            is_spoilt,
        )
    }
}

impl Rack for Nodes<'_> {
    fn open(&mut self, system: usize) -> Result<()> {
        let name = &self.plan.systems[system];
        self.bar.set_message(format!("Starting {name}"));
        progress::announce(
            self.bar,
            &format!("Starting {name} on {} nodes", self.plan.nodes.len()),
        );
        (self.session, self.system) = (Session::new(self.machines.timeouts()), system);
        let add = |(index, name): (usize, &String)| {
            let create = |sink| self.machines.create(index, self.work.systems[system], sink);
            self.session.add(name.clone(), create).map_err(|error| format!("{error:#}"))
        };
        self.ids = self.plan.nodes.iter().enumerate().map(add).collect();
        while self.session.wait_until_ready().is_err() {}
        Ok(())
    }

    fn run(&mut self, round: &Round, stage: Stage) -> Vec<Outcome> {
        let (name, rounds) =
            (&self.plan.systems[self.system], self.plan.pattern.round_count(self.plan.nodes.len()));
        let message = match stage {
            Stage::Planned(round) => {
                self.bar.set_position((self.system * rounds + round) as u64);
                format!("{name}: round {} of {rounds}", round + 1)
            }
            Stage::Retest { suspects } => {
                format!("{name}: measuring suspects again ({suspects} open)")
            }
        };
        if self.bar.message() != message {
            progress::announce(self.bar, &message);
            self.bar.set_message(message);
        }
        let mut tries = (1..).map(|count| (count, self.try_round(round)));
        tries
            .find(|(count, (_, is_spoilt))| !is_spoilt || *count == TRIES)
            .expect("the tries are endless")
            .1
            .0
    }

    fn death(&self, node: usize) -> Option<&str> {
        self.ids[node].as_ref().map_or_else(|reason| Some(&**reason), |&id| self.session.death(id))
    }
}
