//! The course of a measurement: for each system the planned rounds, and then the suspects.

use anyhow::Result;
use hermit_perftest_report::Reading;

use crate::matrix::{Entry, Matrix};
use crate::results::{INTERRUPTED, Record};
use crate::retest::Retest;
use crate::{Fault, Finding, Flow, Pattern, Plan, Round, Store, Subject, suspects};

/// How many nodes, and how many links, are measured again. A bad uplink makes suspects of a large part of all.
const MOST_SUSPECTS: usize = 64;
/// In a large rack it is one link in so many, which adds a tenth to the rounds.
const LINKS_FOR_A_SUSPECT: usize = 32;

/// How one flow has ended.
#[derive(Clone, Debug)]
pub enum Outcome {
    /// With these figures.
    Measured(Vec<Reading>),
    /// With this error, while its nodes lived.
    Failed(String),
    /// A node's death has spoilt it.
    Lost,
}

/// What a round is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// It is the planned round of this index.
    Planned(usize),
    /// It measures suspects again.
    Retest {
        /// How many of them are undecided.
        suspects: usize,
    },
}

/// Nodes that can run tests.
pub trait Rack {
    /// Starts the system of this index on all nodes, in the place of the last one.
    fn open(&mut self, system: usize) -> Result<()>;
    /// Runs a round on living nodes, and returns an outcome for each of its measured flows.
    fn run(&mut self, round: &Round, stage: Stage) -> Vec<Outcome>;
    /// Why a node cannot run the current system, if it cannot.
    fn death(&self, node: usize) -> Option<&str>;
}

/// One system's turn on the rack.
pub(crate) struct SystemRun<'a> {
    rack: &'a mut dyn Rack,
    store: &'a Store,
    plan: &'a Plan,
    system: usize,
}

impl SystemRun<'_> {
    /// In ascending order.
    pub fn alive(&self) -> Vec<usize> {
        (0..self.plan.nodes.len()).filter(|&node| self.rack.death(node).is_none()).collect()
    }

    /// Measures and stores those of the flows whose nodes live. Returns each judged figure, or the error.
    pub fn run(
        &mut self,
        flows: &[Flow],
        stage: Stage,
    ) -> Result<Vec<(Flow, Result<f64, String>)>> {
        let mut measured = Vec::new();
        let mut left = flows.to_vec();
        loop {
            let alive = self.alive();
            for round in self.plan.pattern.rounds_for(&std::mem::take(&mut left), &alive) {
                let outcomes =
                    Vec::from_iter(round.flows.iter().copied().zip(self.rack.run(&round, stage)));
                left.extend(
                    outcomes
                        .iter()
                        .filter(|(_, outcome)| matches!(outcome, Outcome::Lost))
                        .map(|it| it.0),
                );
                self.store.add(Record::new(
                    self.system,
                    matches!(stage, Stage::Retest { .. }),
                    outcomes.into_iter(),
                ))?;
                self.store.with(|results| {
                    let values = results.rounds[results.rounds.len() - 1].values(results.figure());
                    measured
                        .extend(values.map(|(flow, value)| (flow, value.map_err(String::from))));
                });
            }
            // The flows that another node's death has spoilt run again without it.
            if left.is_empty() || self.alive() == alive {
                return Ok(measured);
            }
        }
    }

    fn matrix(&self) -> Matrix {
        self.store.with(|results| Matrix::of(results, self.system))
    }

    fn run_missing_flows(&mut self) -> Result<()> {
        let (known, pattern) = (self.matrix(), self.plan.pattern);
        for round in 0..pattern.round_count(known.nodes) {
            let mut flows = pattern.flows(known.nodes, round);
            flows.retain(|&flow| known.get(flow) == Entry::Unmeasured);
            self.run(&flows, Stage::Planned(round))?;
        }
        Ok(())
    }

    /// Returns the faults, and the number of suspects that were not measured again. Nodes come first, since
    /// a slow node makes all its links look slow.
    fn find_faults(&mut self) -> Result<(Vec<(Subject, Fault)>, usize)> {
        let (matrix, pattern) = (&self.matrix(), self.plan.pattern);
        let limit = 1.0 + self.plan.margin_percent / 100.0;
        let without = |mut nodes: Vec<usize>, subjects: &[Subject]| {
            nodes.retain(|&node| subjects.iter().all(|subject| subject.nodes()[0] != node));
            nodes
        };
        // In an incast every node has one peer, so a node cannot be told from its link.
        let candidates =
            if matches!(pattern, Pattern::Incast { .. }) { Vec::new() } else { self.alive() };
        let nodes = suspects::nodes(matrix, limit, &candidates);
        let (first_nodes, other_nodes) = nodes.split_at(nodes.len().min(MOST_SUSPECTS));
        let mut faults = Retest { matrix, pattern, limit, healthy: without(self.alive(), &nodes) }
            .run(first_nodes, self)?;

        let named =
            Vec::from_iter(faults.iter().map(|fault| fault.0).chain(other_nodes.iter().copied()));
        let healthy = without(self.alive(), &named);
        let links = suspects::links(matrix, limit, &healthy);
        let (first_links, other_links) = links.split_at(
            links.len().min(MOST_SUSPECTS.max(matrix.flows().count() / LINKS_FOR_A_SUSPECT)),
        );
        faults.extend(Retest { matrix, pattern, limit, healthy }.run(first_links, self)?);
        Ok((faults, other_nodes.len() + other_links.len()))
    }

    fn complete(&mut self) -> Result<()> {
        let system = self.system;
        self.rack.open(system)?;
        self.run_missing_flows()?;
        let (mut faults, unchecked) = self.find_faults()?;
        let death = |node| {
            Some((
                Subject::Node { node, role: None },
                Fault::Dead { reason: self.rack.death(node)?.into() },
            ))
        };
        faults.extend((0..self.plan.nodes.len()).filter_map(death));
        self.store.change_tail(|tail| {
            tail.findings.retain(|finding| finding.system != system);
            tail.findings.extend(faults.into_iter().map(|(subject, fault)| Finding {
                system,
                subject,
                fault,
            }));
            tail.unchecked.resize(self.plan.systems.len(), None);
            tail.unchecked[system] = Some(unchecked);
        })
    }
}

/// Measures what the store's results lack. A node that was dead gets another chance.
pub fn measure(rack: &mut dyn Rack, store: &Store) -> Result<()> {
    let plan = &store.with(|results| results.head.plan.clone());
    let is_complete = |system: usize| {
        store.with(|results| {
            let has_died =
                |it: &Finding| it.system == system && matches!(it.fault, Fault::Dead { .. });
            matches!(results.tail.unchecked.get(system), Some(Some(_)))
                && !results.findings().iter().any(has_died)
        })
    };
    store.change_tail(|tail| tail.error = Some(INTERRUPTED.into()))?;
    let mut incomplete = (0..plan.systems.len()).filter(|&system| !is_complete(system));
    let outcome =
        incomplete.try_for_each(|system| SystemRun { rack, store, plan, system }.complete());
    let saved = store
        .change_tail(|tail| tail.error = outcome.as_ref().err().map(|error| format!("{error:#}")));
    outcome.and(saved)
}
