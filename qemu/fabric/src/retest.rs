//! Measures suspects again, beside healthy pairs, and judges them by those runs alone. The run that
//! raised the suspicion was picked for being slow, so it would bias the verdict.

use anyhow::Result;
use hermit_perftest_report::{Method, Verdict, median};

use crate::matrix::Matrix;
use crate::measure::{Stage, SystemRun};
use crate::{Fault, Flow, Pattern, Role, Subject};

const LEAST_RUNS: usize = 3;
const MOST_RUNS: usize = 9;
const PAIRED: Method = Method { paired: true, margin_percent: 0.0 };

struct Suspect {
    subject: Subject,
    /// Each of its values, and the healthy pairs' median beside it.
    runs: Vec<(f64, f64)>,
    errors: Vec<String>,
}

enum Ruling {
    Open,
    Cleared,
    Named(Fault),
}

impl Suspect {
    fn ruling(&self, matrix: &Matrix, limit: f64, is_last: bool) -> Ruling {
        if self.errors.len() > self.runs.len() {
            return Ruling::Named(Fault::Failing {
                reason: self.errors[self.errors.len() - 1].clone(),
            });
        }
        let slowdowns = Vec::from_iter(
            self.runs.iter().map(|&(value, others)| matrix.slowdown_of(value, others)),
        );
        if median(&slowdowns).is_none_or(|slowdown| slowdown <= limit) {
            return Ruling::Cleared;
        }
        let (values, others): (Vec<_>, Vec<_>) = self.runs.iter().copied().unzip();
        let at_limit = Vec::from_iter(
            others.iter().map(|it| if matrix.is_cost() { it * limit } else { it / limit }),
        );
        let is_sure = PAIRED
            .judge(&values, &at_limit, matrix.is_cost())
            .is_some_and(|it| it.verdict == Verdict::Slower);
        match (PAIRED.judge(&values, &others, matrix.is_cost()), median(&values), median(&others)) {
            (Some(judged), Some(value), Some(others)) if is_sure || is_last => {
                Ruling::Named(Fault::Slow {
                    is_sure,
                    value,
                    others,
                    ratio: judged.ratio,
                    interval: judged.interval,
                    runs: values.len(),
                })
            }
            _ => Ruling::Open,
        }
    }
}

/// One system's suspects of one kind.
pub struct Retest<'a> {
    pub matrix: &'a Matrix,
    pub pattern: Pattern,
    /// The slowdown up to which nothing is slow.
    pub limit: f64,
    /// The nodes that nothing is held against.
    pub healthy: Vec<usize>,
}

impl Retest<'_> {
    /// Gives as many suspects as it can a flow of their own, but keeps two nodes for a healthy pair.
    /// Returns those flows by the suspects' indices, and the healthy pairs.
    fn pack(
        &self,
        waiting: &mut Vec<usize>,
        suspects: &[Suspect],
        alive: &[usize],
        attempt: usize,
    ) -> (Vec<(usize, Flow)>, Vec<Flow>) {
        if let Pattern::Incast { .. } = self.pattern {
            let flow_of = |index: usize| suspects[index].subject.nodes();
            let trials = waiting.drain(..).map(|index| {
                (index, Flow { client: flow_of(index)[0], server: flow_of(index)[1] })
            });
            return (trials.collect(), Vec::new());
        }
        let mut free = Vec::from_iter(
            self.healthy.iter().copied().filter(|node| alive.binary_search(node).is_ok()),
        );
        // A node gets another peer each time, so that one slow link cannot convict it.
        let turn = attempt % free.len().max(1);
        free.rotate_right(turn);
        let mut trials = Vec::new();
        waiting.retain(|&index| {
            let is_first = trials.is_empty();
            let flow = match suspects[index].subject {
                Subject::Link(flow)
                    if is_first
                        || free.len() >= 4 && flow.ends().iter().all(|end| free.contains(end)) =>
                {
                    flow
                }
                Subject::Node { node, role } if is_first || free.len() >= 3 => {
                    let any_other = || {
                        alive.iter().copied().filter(|&other| other != node).cycle().nth(attempt)
                    };
                    let Some(peer) = free.last().copied().or_else(any_other) else { return false };
                    let flow = Flow { client: node, server: peer };
                    match role {
                        None => self.matrix.as_measured(flow),
                        Some(Role::Client) => flow,
                        Some(Role::Server) => flow.reversed(),
                    }
                }
                _ => return true,
            };
            free.retain(|node| !flow.ends().contains(node));
            trials.push((index, flow));
            false
        });
        let pairs = free
            .as_chunks()
            .0
            .iter()
            .map(|&[client, server]| self.matrix.as_measured(Flow { client, server }));
        let is_fast = |flow: &Flow| {
            self.matrix.slowdown(self.matrix.get(*flow)).is_none_or(|it| it <= self.limit)
        };
        // Under load each pair takes a round of its own.
        let most = if self.pattern == Pattern::Pairs { usize::MAX } else { 1 };
        let mut pairs = Vec::from_iter(pairs);
        pairs.sort_by_key(|flow| !is_fast(flow));
        pairs.truncate(most);
        (trials, pairs)
    }

    /// Returns the faults of those that it does not clear, in the order of `subjects`.
    pub fn run(
        &self,
        subjects: &[Subject],
        system: &mut SystemRun<'_>,
    ) -> Result<Vec<(Subject, Fault)>> {
        let mut suspects = Vec::from_iter(subjects.iter().map(|&subject| Suspect {
            subject,
            runs: Vec::new(),
            errors: Vec::new(),
        }));
        let mut faults = vec![None; suspects.len()];
        let mut open = Vec::from_iter(0..suspects.len());
        for attempt in 0..MOST_RUNS {
            let mut waiting = open.clone();
            while !waiting.is_empty() {
                let (trials, healthy) =
                    self.pack(&mut waiting, &suspects, &system.alive(), attempt);
                let flows = Vec::from_iter(trials.iter().map(|trial| trial.1).chain(healthy));
                let measured = system.run(&flows, Stage::Retest { suspects: open.len() })?;
                let of_others =
                    measured.iter().filter(|(flow, _)| trials.iter().all(|trial| trial.1 != *flow));
                let others =
                    median(&Vec::from_iter(of_others.filter_map(|(_, value)| value.clone().ok())));
                for (index, flow) in trials {
                    let suspect = &mut suspects[index];
                    match measured.iter().find(|(found, _)| *found == flow) {
                        Some((_, Ok(value))) => suspect.runs.extend(
                            others
                                .or_else(|| self.earlier_baseline(suspect.subject))
                                .map(|others| (*value, others)),
                        ),
                        Some((_, Err(error))) => suspect.errors.push(error.clone()),
                        None => {}
                    }
                }
            }
            open.retain(|&index| {
                attempt + 1 < LEAST_RUNS
                    || match suspects[index].ruling(
                        self.matrix,
                        self.limit,
                        attempt + 1 == MOST_RUNS,
                    ) {
                        Ruling::Open => true,
                        Ruling::Cleared => false,
                        Ruling::Named(fault) => {
                            faults[index] = Some(fault);
                            false
                        }
                    }
            });
        }
        Ok(subjects
            .iter()
            .zip(faults)
            .filter_map(|(&subject, fault)| Some((subject, fault?)))
            .collect())
    }

    /// For a rack too small to have a healthy pair beside a suspect: the planned rounds' other flows.
    fn earlier_baseline(&self, subject: Subject) -> Option<f64> {
        self.matrix.median_of(self.matrix.flows().filter(|&flow| match subject {
            Subject::Node { node, .. } => !flow.ends().contains(&node),
            Subject::Link(own) => flow != own,
        }))
    }
}
