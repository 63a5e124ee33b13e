//! Which nodes talk to which, in each round. Nodes are known by their index.

use serde::{Deserialize, Serialize};

/// One test between two nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Flow {
    pub client: usize,
    pub server: usize,
}

impl Flow {
    /// Both of its nodes.
    pub fn ends(self) -> [usize; 2] {
        [self.client, self.server]
    }

    pub(crate) fn reversed(self) -> Self {
        Self { client: self.server, server: self.client }
    }
}

/// The flows that run at the same time.
#[derive(Clone, Debug, Default)]
pub struct Round {
    /// Those that are measured. Only in an incast do they share a node, which is their server.
    pub flows: Vec<Flow>,
    /// Those that only carry traffic meanwhile.
    pub load: Vec<Flow>,
}

/// A way to measure a rack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "name", rename_all = "snake_case")]
pub enum Pattern {
    /// Every pair once, in rounds of disjoint pairs.
    Pairs,
    /// All other nodes at once, as clients of one.
    Incast {
        /// Their server.
        target: usize,
    },
    /// One pair at a time, while the other nodes carry traffic in pairs.
    Loaded {
        /// `None` takes each node with the next in turn.
        pair: Option<Flow>,
    },
}

/// A round of the circle method: one place is fixed, and the others turn by one in each round. With an
/// odd count the fixed place is empty, and the node opposite it rests.
fn tournament_round(nodes: usize, round: usize) -> Vec<Flow> {
    let turning = nodes - 1 + nodes % 2;
    let across = (1..=turning / 2)
        .map(|step| [(round + step) % turning, (round + turning - step) % turning]);
    let pairs = across.chain(nodes.is_multiple_of(2).then_some([round, turning]));
    // Each node is the client of every other one of its peers.
    let flow = |[one, other]: [usize; 2]| {
        let upwards = Flow { client: one.min(other), server: one.max(other) };
        if (one + other) % 2 == 1 { upwards } else { upwards.reversed() }
    };
    pairs.map(flow).collect()
}

impl Pattern {
    /// As `--pattern` names it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Pairs => "pairs",
            Self::Incast { .. } => "incast",
            Self::Loaded { .. } => "loaded",
        }
    }

    /// How many rounds it takes for so many nodes.
    pub fn round_count(self, nodes: usize) -> usize {
        match self {
            Self::Pairs => nodes - 1 + nodes % 2,
            Self::Incast { .. } | Self::Loaded { pair: Some(_) } => 1,
            Self::Loaded { pair: None } => nodes,
        }
    }

    /// The flows that it measures in one of those rounds.
    pub fn flows(self, nodes: usize, round: usize) -> Vec<Flow> {
        match self {
            Self::Pairs => tournament_round(nodes, round),
            Self::Incast { target } => (0..nodes)
                .filter(|&client| client != target)
                .map(|client| Flow { client, server: target })
                .collect(),
            Self::Loaded { pair } => {
                vec![pair.unwrap_or(Flow { client: round, server: (round + 1) % nodes })]
            }
        }
    }

    /// The rounds that measure these flows under this pattern's conditions. `alive` is in ascending order.
    pub(crate) fn rounds_for(self, flows: &[Flow], alive: &[usize]) -> Vec<Round> {
        let flows = flows
            .iter()
            .copied()
            .filter(|flow| flow.ends().iter().all(|end| alive.binary_search(end).is_ok()));
        let flows = Vec::from_iter(flows);
        let loaded = |flow: &Flow| {
            // A node's load goes to the other half of the list, which is most likely on another switch.
            let others =
                Vec::from_iter(alive.iter().copied().filter(|node| !flow.ends().contains(node)));
            let (clients, servers) = others.split_at(others.len() / 2);
            let load =
                clients.iter().zip(servers).map(|(&client, &server)| Flow { client, server });
            Round { flows: vec![*flow], load: load.collect() }
        };
        match self {
            _ if flows.is_empty() => Vec::new(),
            Self::Pairs => vec![Round { flows, load: Vec::new() }],
            Self::Incast { target } => {
                let clients = alive.iter().filter(|&&client| client != target);
                vec![Round {
                    flows: clients.map(|&client| Flow { client, server: target }).collect(),
                    load: Vec::new(),
                }]
            }
            Self::Loaded { .. } => flows.iter().map(loaded).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn every_pair_meets_once_in_the_fewest_rounds_and_the_roles_are_balanced() {
        for nodes in 2..=65 {
            let count = Pattern::Pairs.round_count(nodes);
            assert_eq!(count, if nodes % 2 == 0 { nodes - 1 } else { nodes });
            let rounds = Vec::from_iter((0..count).map(|round| Pattern::Pairs.flows(nodes, round)));
            for flows in &rounds {
                assert_eq!(
                    BTreeSet::from_iter(flows.iter().flat_map(|flow| flow.ends())).len(),
                    nodes / 2 * 2
                );
            }
            let all = rounds.concat();
            let pairs = BTreeSet::from_iter(all.iter().map(|flow| BTreeSet::from(flow.ends())));
            assert_eq!([all.len(), pairs.len()], [nodes * (nodes - 1) / 2; 2]);
            for node in 0..nodes {
                let as_client = all.iter().filter(|flow| flow.client == node).count();
                assert!((2 * as_client).abs_diff(nodes - 1) <= 1, "{node} of {nodes}");
            }
        }
    }

    #[test]
    fn a_load_leaves_out_the_measured_pair_and_the_dead() {
        let flow = Flow { client: 1, server: 2 };
        let [round] =
            &Pattern::Loaded { pair: None }.rounds_for(&[flow], &[0, 1, 2, 4, 5, 6, 7])[..]
        else {
            panic!()
        };
        assert_eq!(Vec::from_iter(round.load.iter().map(|flow| flow.ends())), [[0, 5], [4, 6]]);
    }
}
