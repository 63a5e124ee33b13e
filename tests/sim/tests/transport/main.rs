//! The software device through the verbs API, on virtual time.

mod api;
mod captures;
mod chaos;
mod connections;
mod delivery;
mod dhcp;
mod endpoints;
mod ipv6;
mod ipv6_captures;
mod loopback;
mod multicast;
mod neighbours;
mod queues;
mod recovery;
mod refusals;
mod requester;
mod responder;
mod scheduling;
mod solo;
mod streams;
mod tcp;
mod transports;
mod waiting;
mod wire;

use hermit_perftest_sim::rig::Node;
use ibv_hermit::{Completion, Operation, Payload, ReceiveRequest, SendRequest, Status};
use ibv_hermit_net::{Host, Stack};

/// A signalled request for `len` bytes at the start of the node's memory.
fn request(node: &Node, id: u64, operation: Operation, len: u32) -> [SendRequest<'static>; 1] {
    [SendRequest::new(id, operation, Payload::Buffer(node.memory.sge(0, len))).signalled(true)]
}

fn receive(node: &Node, id: u64, offset: usize, len: u32) -> [ReceiveRequest<'static>; 1] {
    [ReceiveRequest { id, payload: Payload::Buffer(node.memory.sge(offset, len)) }]
}

fn random_bytes(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

fn statuses(node: &Node) -> Vec<(u64, Status)> {
    node.completions().iter().map(|Completion { id, status, .. }| (*id, *status)).collect()
}

fn with_stack<T>(device: &impl Host, act: impl FnOnce(&mut Stack) -> T) -> T {
    let mut act = Some(act);
    let mut result = None;
    device.with_stack(&mut |stack| result = act.take().map(|act| act(stack)));
    result.unwrap()
}
