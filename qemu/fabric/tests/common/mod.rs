//! A rack whose results come from a formula.

use anyhow::Result;
use fastrand::Rng;
use hermit_perftest_fabric::{Flow, Head, Outcome, Pattern, Plan, Rack, Results, Round, Stage};
use hermit_perftest_report::{Quantity, Reading, Unit};

pub fn results(nodes: usize, systems: usize, pattern: Pattern) -> Results {
    let nodes = (1..=nodes).map(|node| format!("node{node:02}")).collect();
    let systems = ["Hermit", "Linux"][..systems].iter().map(|&name| name.into()).collect();
    let plan = Plan {
        nodes,
        systems,
        pattern,
        test: "ib_write_bw".into(),
        load: None,
        margin_percent: 10.0,
    };
    Results::new(Head {
        plan,
        command: "hermit-perftest fabric".into(),
        conditions: Vec::new(),
        caveats: Vec::new(),
    })
}

pub struct Simulated {
    pub random: Rng,
    /// How many times as slow each flow is; infinity for one that fails.
    pub slowdown: Box<dyn Fn(Flow) -> f64>,
    /// A node, and the count of rounds after which it dies.
    pub mortal: Option<(usize, usize)>,
    pub rounds: Vec<Round>,
}

impl Simulated {
    pub fn new(seed: u64, slowdown: impl Fn(Flow) -> f64 + 'static) -> Self {
        Self {
            random: Rng::with_seed(seed),
            slowdown: Box::new(slowdown),
            mortal: None,
            rounds: Vec::new(),
        }
    }

    /// Skewed, with an outlier now and then.
    fn noise(&mut self) -> f64 {
        let outlier = if self.random.f64() < 0.02 { 1.8 } else { 1.0 };
        (1.0 - 0.02 * (1.0 - self.random.f64()).ln()) * outlier
    }
}

impl Rack for Simulated {
    fn open(&mut self, _: usize) -> Result<()> {
        Ok(())
    }

    fn run(&mut self, round: &Round, _: Stage) -> Vec<Outcome> {
        let nodes = || round.flows.iter().chain(&round.load).flat_map(|flow| flow.ends());
        assert!(nodes().all(|node| self.death(node).is_none()));
        self.rounds.push(round.clone());
        let is_shared = !round.load.is_empty()
            || round.flows.iter().all(|it| it.server == round.flows[0].server);
        let is_spoilt = is_shared && nodes().any(|node| self.death(node).is_some());
        let mut outcome = |flow: Flow| match 11_000.0 / ((self.slowdown)(flow) * self.noise()) {
            _ if is_spoilt || flow.ends().iter().any(|&node| self.death(node).is_some()) => {
                Outcome::Lost
            }
            0.0 => Outcome::Failed("transport retry counter exceeded".into()),
            value => Outcome::Measured(vec![
                Reading {
                    size: 65536,
                    quantity: Quantity::Bandwidth,
                    unit: Unit::Mebibytes,
                    value,
                },
                Reading {
                    size: 65536,
                    quantity: Quantity::MessageRate,
                    unit: Unit::Messages,
                    value: value * 16.0,
                },
            ]),
        };
        round.flows.iter().map(|&flow| outcome(flow)).collect()
    }

    fn death(&self, node: usize) -> Option<&str> {
        self.mortal
            .filter(|&(mortal, rounds)| mortal == node && self.rounds.len() > rounds)
            .map(|_| "it was switched off")
    }
}
