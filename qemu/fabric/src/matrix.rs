//! One system's results by client and server.

use hermit_perftest_report::median;

use crate::{Flow, Pattern, Results};

/// What is known of a flow.
#[derive(Clone, Copy, PartialEq)]
pub enum Entry {
    Unmeasured,
    /// Every run has failed.
    Failed,
    /// The median of the runs that succeeded.
    Value(f32),
}

pub struct Matrix {
    pub nodes: usize,
    entries: Vec<Entry>,
    is_cost: bool,
    is_mirrored: bool,
    /// The median of the nodes' medians. Unlike that of all flows, it stays put if one of four nodes is slow.
    pub baseline: Option<f64>,
}

impl Matrix {
    pub fn of(results: &Results, system: usize) -> Self {
        let (nodes, figure) = (results.head.plan.nodes.len(), results.figure());
        let mut matrix = Self {
            nodes,
            entries: vec![Entry::Unmeasured; nodes * nodes],
            is_cost: figure.is_none_or(|figure| figure.quantity.is_cost()),
            is_mirrored: results.head.plan.pattern == Pattern::Pairs,
            baseline: None,
        };
        let mut runs = Vec::new();
        for (flow, value) in results
            .rounds
            .iter()
            .filter(|round| round.system == system)
            .flat_map(|round| round.values(figure))
        {
            let index = flow.client * nodes + flow.server;
            matrix.entries[index] = Entry::Failed;
            runs.extend(value.map(|value| (index, value)));
        }
        runs.sort_unstable_by_key(|run| run.0);
        for of_flow in runs.chunk_by(|one, other| one.0 == other.0) {
            let value = median(&Vec::from_iter(of_flow.iter().map(|run| run.1)))
                .expect("a chunk is not empty");
            matrix.entries[of_flow[0].0] = Entry::Value(value as f32);
        }
        let of_node = |node| matrix.median_of(matrix.as_client(node).chain(matrix.as_server(node)));
        matrix.baseline = median(&Vec::from_iter((0..nodes).filter_map(of_node)));
        matrix
    }

    pub fn get(&self, flow: Flow) -> Entry {
        self.entries[flow.client * self.nodes + flow.server]
    }

    /// The flow between the same nodes that stands for this one. The pattern `pairs` measures only one direction.
    pub fn as_measured(&self, flow: Flow) -> Flow {
        if self.is_mirrored && self.get(flow) == Entry::Unmeasured { flow.reversed() } else { flow }
    }

    pub fn shown(&self, flow: Flow) -> Entry {
        self.get(self.as_measured(flow))
    }

    fn measured(&self, flows: impl Iterator<Item = Flow>) -> impl Iterator<Item = Flow> {
        flows.filter(|&flow| self.get(flow) != Entry::Unmeasured)
    }

    pub fn as_client(&self, client: usize) -> impl Iterator<Item = Flow> {
        self.measured((0..self.nodes).map(move |server| Flow { client, server }))
    }

    pub fn as_server(&self, server: usize) -> impl Iterator<Item = Flow> {
        self.measured((0..self.nodes).map(move |client| Flow { client, server }))
    }

    pub fn flows(&self) -> impl Iterator<Item = Flow> {
        (0..self.nodes).flat_map(|client| self.as_client(client))
    }

    pub fn value(&self, flow: Flow) -> Option<f64> {
        if let Entry::Value(value) = self.get(flow) { Some(value.into()) } else { None }
    }

    pub fn median_of(&self, flows: impl Iterator<Item = Flow>) -> Option<f64> {
        median(&Vec::from_iter(flows.filter_map(|flow| self.value(flow))))
    }

    /// How many times as slow as `baseline` a value is.
    pub fn slowdown_of(&self, value: f64, baseline: f64) -> f64 {
        if self.is_cost { value / baseline } else { baseline / value }
    }

    /// The same for an entry and the rack's baseline. A failure is infinitely slow.
    pub fn slowdown(&self, entry: Entry) -> Option<f64> {
        match entry {
            Entry::Unmeasured => None,
            Entry::Failed => Some(f64::INFINITY),
            Entry::Value(value) => Some(self.slowdown_of(value.into(), self.baseline?)),
        }
    }

    pub fn is_cost(&self) -> bool {
        self.is_cost
    }
}
