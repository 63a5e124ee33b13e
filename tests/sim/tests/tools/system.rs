//! `irq_latency` and `control_time`.

use hermit_perftest_sim::{Faults, Side, World};

use crate::{pair, results, run, succeeded, tool};

#[test]
fn irq_latency_leaves_the_servers_hold_out_of_a_round_trip() {
    let medians = [100, 20_000].map(|hold| {
        let line = format!("irq_latency -n 30 --hold {hold} -U");
        let [_, client] = succeeded(pair(&World::new(1), &line));
        let found = results(&client);
        // A simulated wake-up takes no time, so either way may be the slower one.
        match found["wake_up"]["samples_usec"].as_array() {
            Some(samples) => assert_eq!(samples.len(), 30),
            None => assert!(client.remarks.contains(hermit_perftest_tools::NO_WAKE_UP)),
        }
        found["polling"]["usec"]["median"].as_f64().unwrap()
    });
    assert!(medians[0] > 0.0 && (medians[1] / medians[0] - 1.0).abs() < 0.2, "{medians:?}");
}

#[test]
fn irq_latency_outlasts_a_bad_link_and_names_unequal_flags() {
    let world = World::new(1);
    world.faults.set(Faults { loss: 0.03, duplication: 0.03, ..Faults::default() });
    succeeded(pair(&world, "irq_latency -n 50 --hold 20"));

    let world = World::new(1);
    let ends = [(Side::Server, "irq_latency -n 5"), (Side::Client, "irq_latency -n 6")];
    for outcome in run(&world, ends.map(|(side, line)| tool(&world, side, line))) {
        outcome.assert_failed(1, &["-n 5", "-n 6"]);
    }
}

#[test]
fn control_time_has_a_sample_of_each_step_for_each_round() {
    let alone = |line| tool(&World::new(1), Side::Server, line)();
    let found = results(&alone("control_time -q 50 -n 7"));
    for step in ["register", "create", "connect", "destroy"] {
        assert_eq!(found[step]["usec"]["samples"], 7, "{found}");
    }
    alone("control_time -q 100000").assert_failed(2, &["-q"]);
}
