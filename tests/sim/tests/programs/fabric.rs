//! `fabric` on virtual time: each flow is the real benchmark, on a link of its own.

use std::time::Duration;

use fastrand::Rng;
use hermit_perftest_fabric::{
    Flow, Head, Outcome, Pattern, Plan, Rack, Results, Round, Stage, Store, Subject, measure,
};
use hermit_perftest_report::read_own_json;
use hermit_perftest_sim::World;
use hermit_perftest_sim::programs::succeed;

const LATENCY: Duration = Duration::from_micros(20);

struct VirtualRack {
    test: &'static str,
    random: Rng,
    /// Cables differ by a few percent.
    cables: Vec<f64>,
    slowed: Option<Subject>,
    slowdown: f64,
}

impl VirtualRack {
    fn run_flow(&mut self, flow: Flow) -> Outcome {
        let is_slowed = match self.slowed {
            Some(Subject::Node { node, .. }) => flow.ends().contains(&node),
            Some(Subject::Link(link)) => link.ends().iter().all(|end| flow.ends().contains(end)),
            None => false,
        };
        // Each run has noise of its own, and one in 50 is an outlier.
        let noise =
            1.0 + 0.04 * self.random.f64() + if self.random.u8(..50) == 0 { 1.0 } else { 0.0 };
        let factor = self.cables[flow.client]
            * self.cables[flow.server]
            * noise
            * if is_slowed { self.slowdown } else { 1.0 };
        let world = World::new(self.random.u64(..));
        world.latency.set(LATENCY.mul_f64(factor).as_nanos() as u64);
        let [_, client] = succeed(&world, self.test);
        Outcome::Measured(read_own_json(&client.json).unwrap().readings().collect())
    }
}

impl Rack for VirtualRack {
    fn open(&mut self, _: usize) -> anyhow::Result<()> {
        Ok(())
    }

    fn run(&mut self, round: &Round, _: Stage) -> Vec<Outcome> {
        round.flows.iter().map(|&flow| self.run_flow(flow)).collect()
    }

    fn death(&self, _: usize) -> Option<&str> {
        None
    }
}

/// Checks a rack three times: sound, with a slowed node, and with a slowed link.
fn check(nodes: usize, seed: u64) {
    let mut random = Rng::with_seed(seed);
    let node = Subject::Node { node: random.usize(..nodes), role: None };
    let link = Subject::Link(
        random.choice(Pattern::Pairs.flows(nodes, random.clone().usize(..nodes - 1))).unwrap(),
    );
    for slowed in [None, Some(node), Some(link)] {
        let mut rack = VirtualRack {
            test: ["ib_write_lat -n 5", "ib_read_bw -n 5 -t 1 -s 64"][seed as usize % 2],
            cables: (0..nodes).map(|_| 1.0 + 0.02 * random.f64()).collect(),
            slowdown: 1.5 + 2.0 * random.f64(),
            random: random.fork(),
            slowed,
        };
        let names = (0..nodes).map(|node| node.to_string()).collect();
        let plan = Plan {
            nodes: names,
            systems: vec!["Hermit".into()],
            pattern: Pattern::Pairs,
            test: rack.test.into(),
            load: None,
            margin_percent: 10.0,
        };
        let file = tempfile::NamedTempFile::new().unwrap();
        let store = Store::new(
            Results::new(Head {
                plan,
                command: String::new(),
                conditions: Vec::new(),
                caveats: Vec::new(),
            }),
            file.path(),
        );
        measure(&mut rack, &store).unwrap();
        let named = store.with(|results| {
            Vec::from_iter(
                results.findings().iter().map(|finding| (finding.subject, finding.blames())),
            )
        });
        assert_eq!(
            named,
            Vec::from_iter(slowed.map(|subject| (subject, true))),
            "{nodes} nodes, seed {seed}"
        );
    }
}

#[test]
fn the_slowed_node_or_link_is_named_and_no_other() {
    [4, 4, 5, 6, 7, 8, 11, 16].into_iter().zip(0..).for_each(|(nodes, seed)| check(nodes, seed));
}

#[test]
#[ignore = "slow: it runs the benchmark some 40000 times"]
fn the_same_holds_for_many_racks_of_up_to_64_nodes() {
    (4..=16)
        .cycle()
        .take(52)
        .chain([23, 32, 47, 63, 64])
        .zip(100..)
        .for_each(|(nodes, seed)| check(nodes, seed));
}
