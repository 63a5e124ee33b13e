//! Picks what looks slow after the planned rounds. A suspect is only measured again, and not yet blamed.

use crate::matrix::Matrix;
use crate::{Flow, Role, Subject};

/// With fewer flows in one role, a single slow link would make its node a suspect in that role.
const LEAST_FLOWS_IN_A_ROLE: usize = 3;

/// The median slowdown of some flows, and their number. Of two in the middle it takes the lower.
fn typical_slowdown(matrix: &Matrix, flows: impl Iterator<Item = Flow>) -> (f64, usize) {
    let mut all = Vec::from_iter(flows.filter_map(|flow| matrix.slowdown(matrix.get(flow))));
    match all.len() {
        0 => (1.0, 0),
        count => (*all.select_nth_unstable_by((count - 1) / 2, f64::total_cmp).1, count),
    }
}

fn worst_first(mut suspects: Vec<(f64, Subject)>) -> Vec<Subject> {
    suspects.sort_by(|one, other| other.0.total_cmp(&one.0));
    suspects.into_iter().map(|(_, subject)| subject).collect()
}

/// The nodes most of whose flows are slower than `limit` times the baseline, in both roles or in one.
pub fn nodes(matrix: &Matrix, limit: f64, candidates: &[usize]) -> Vec<Subject> {
    let suspect = |&node: &usize| {
        let [client, server] = [
            typical_slowdown(matrix, matrix.as_client(node)),
            typical_slowdown(matrix, matrix.as_server(node)),
        ];
        let both = typical_slowdown(matrix, matrix.as_client(node).chain(matrix.as_server(node)));
        let is_judged = client.1.min(server.1) >= LEAST_FLOWS_IN_A_ROLE;
        let (slowdown, role) = match [client.0, server.0].map(|slowdown| slowdown > limit) {
            [true, false] if is_judged => (client.0, Some(Role::Client)),
            [false, true] if is_judged => (server.0, Some(Role::Server)),
            _ if both.1 >= 2 => (both.0, None),
            _ => return None,
        };
        (slowdown > limit).then_some((slowdown, Subject::Node { node, role }))
    };
    worst_first(candidates.iter().filter_map(suspect).collect())
}

/// The flows that are as slow, between two of `candidates`, which are in ascending order.
pub fn links(matrix: &Matrix, limit: f64, candidates: &[usize]) -> Vec<Subject> {
    let suspect = |flow: Flow| {
        let slowdown = matrix.slowdown(matrix.get(flow)).filter(|&slowdown| slowdown > limit)?;
        flow.ends()
            .iter()
            .all(|end| candidates.binary_search(end).is_ok())
            .then_some((slowdown, Subject::Link(flow)))
    };
    worst_first(matrix.flows().filter_map(suspect).collect())
}
