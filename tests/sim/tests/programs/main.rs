//! Whole benchmark programs against each other, on virtual time.

mod against_the_link;
mod command_line;
mod effects;
mod fabric;
mod failures;
mod fuzzing;
mod ipv6;
mod loops;
mod manual;
mod memory;
mod multicast;
mod protocol;
mod raw_ethernet;
mod rdma_cm;
mod reports;
mod validation;

use std::rc::Rc;

use hermit_perftest_sim::{Frame, Side, World};

/// Drops the RoCE packets of one side that `is_victim` picks by their index.
fn drop_packets(world: &Rc<World>, from: Side, is_victim: impl Fn(usize) -> bool + 'static) {
    let mut indices = 0..;
    world.filter(move |frame: &mut Frame| {
        frame.from != from || frame.packet().is_none() || !is_victim(indices.next().unwrap())
    });
}

#[track_caller]
fn assert_near(found: f64, expected: f64, tolerance: f64) {
    assert!(
        (found / expected - 1.0).abs() <= tolerance,
        "{found} is not within {tolerance} of {expected}"
    );
}
