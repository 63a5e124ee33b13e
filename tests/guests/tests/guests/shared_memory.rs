//! The link through the launcher's switch, and bad links.

use std::process::Command;
use std::time::Duration;

use hermit_perftest::link::{LONGEST_HOLD, Wiring};
use hermit_perftest::linux::OWN_PROGRAM;
use hermit_perftest::spec::{Accelerator, Machine};
use hermit_perftest_bench::results::Results;
use hermit_perftest_switch::{Impairments, Protocol};

use crate::interoperation::{pairwise_matrix, pass_in_both_roles};
use crate::launcher::{Bench, Running};
use crate::linux_peer::LinuxPeer;

pub fn linux_peer(cpus: u8, impairments: Impairments) -> LinuxPeer {
    let machine = Machine { cpus, ..Machine::plain(Accelerator::Tcg) };
    let wiring = Wiring { protocol: Protocol::VhostUser, impairments, ..Wiring::default() };
    LinuxPeer::boot_with(machine, &wiring, OWN_PROGRAM)
}

fn results(bench: &Bench, options: &str, command: &str) -> Results {
    bench.succeed(&format!("pair {options} {command} --out_json --out_json_file r.json"));
    serde_json::from_str(&bench.read("r.json")).unwrap()
}

/// The sequence numbers of the write requests in a capture, as tshark reads them.
fn captured_writes(bench: &Bench) -> Vec<u32> {
    let mut tshark = Command::new("tshark");
    tshark.current_dir(bench.folder()).args(["-r", "a.pcap", "-Y", "infiniband.bth.opcode == 10"]);
    tshark.args(["-T", "fields", "-e", "infiniband.bth.psn"]);
    Running::start(tshark).finish().output.lines().map(|psn| psn.parse().unwrap()).collect()
}

#[test]
fn each_link_is_recorded_and_can_lose_delay_and_reorder_frames() {
    let bench = Bench::new();
    let writes = "ib_write_bw -s 64 -n 300 -t 8 -Q 1 -u 16 --data_validation";
    for link in ["shared-memory", "socket"] {
        for (impairment, is_bad) in
            [("", false), ("--loss 3", true), ("--reorder 10% --seed 7", true)]
        {
            let options = format!("--link {link} {impairment} --pcap a.pcap");
            let results = results(&bench, &options, writes);
            assert_eq!(results.bandwidth[0].messages, 300, "{options}");
            assert_eq!(results.conditions.contains_key("link"), link == "shared-memory");
            // The server's credits are writes too, with sequence numbers of their own.
            let mut numbers = captured_writes(&bench);
            let captured = numbers.len();
            numbers.sort_unstable();
            numbers.dedup();
            assert!(numbers.len() >= 300, "{options}");
            assert_eq!(captured > numbers.len() + 5, is_bad, "{options}: retransmissions");
        }
        // The switch holds a frame for the whole delay, however fast the host is.
        let delayed = results(&bench, &format!("--link {link} --delay 3ms"), "ib_read_lat -n 10");
        assert!(delayed.latency[0].exact_usec.min >= 6000.0, "{link}");
    }
}

#[test]
fn guests_come_and_die_at_one_switch_while_two_others_go_on() {
    let bench = Bench::new();
    let run = |net, host: u8, command: &str| {
        let options =
            format!("--link shared-memory --idle halt --net {net}:link --ip 192.0.2.{host}/24");
        bench.start(&format!("run {options} {command}"))
    };
    let server = run("listen", 1, "ib_send_lat -n 50").wait_for("Waiting for client");
    let victim = run("connect", 3, "ib_write_bw -D 60").wait_for("Waiting for client");
    let survivor = run("connect", 4, "ib_write_bw -D 60 192.0.2.3").wait_for("#bytes");
    drop(victim);

    let client = run("connect", 2, "ib_send_lat -n 50 192.0.2.1");
    assert_eq!([client.finish().status, server.finish().status], [0, 0]);
    survivor.finish().assert_failed(1, &["192.0.2.3"]);
}

#[test]
fn options_that_cannot_apply_are_refused() {
    let bench = Bench::new();
    for (line, words) in [
        ("pair --link shared-memory --device connectx-model ib_write_bw", "only --link socket"),
        ("pair --link socket ib_write_bw --threads 2", "use --link shared-memory"),
        ("pair --seed 3 ib_write_bw", "--seed needs"),
        ("pair --loss 2,5 ib_write_bw", "percentage"),
        ("pair --delay 5 ib_write_bw", "with a unit"),
        ("run --net connect:link --loss 1 ib_write_bw", "listen:PATH"),
        ("run --link shared-memory selftest", "--link needs"),
        ("compare --hosts a,b --vfio 01:00.0 --loss 1", "cannot be used with"),
    ] {
        bench.run(line).assert_failed(2, &[words]);
    }
}

#[test]
#[ignore = "slow: it runs about a hundred tests"]
fn the_matrix_against_stock_perftest_passes_on_shared_memory() {
    let mut peer = linux_peer(1, Impairments::default());
    pairwise_matrix().iter().for_each(|line| pass_in_both_roles(&mut peer, line));
}

/// UC and UD recover from no loss, and stock perftest waits for ever for what they have lost.
#[test]
#[ignore = "slow: each lost packet costs a timeout"]
fn the_matrix_passes_on_rc_with_two_percent_loss() {
    let mut peer = linux_peer(1, Impairments { loss: 0.02, ..Impairments::default() });
    for line in pairwise_matrix().iter().filter(|line| line.contains("-c RC")) {
        // Each loss may stall a test for 67 ms, so it gets fewer packets, or more time.
        let size = if line.contains("-s") || line.contains("atomic") { "" } else { "-s 3000" };
        pass_in_both_roles(&mut peer, &format!("{} {size}", line.replace("-D 1", "-D 4")));
    }
}

#[test]
#[ignore = "slow: it boots Linux once more"]
fn stock_perftest_copes_with_a_long_link_that_reorders() {
    let delay = Duration::from_millis(2);
    let mut peer = linux_peer(
        1,
        Impairments { loss: 0.0, delay, reordering: 0.02, longest_hold: LONGEST_HOLD, only: None },
    );
    for program in ["ib_write_bw", "ib_read_bw", "ib_send_bw"] {
        pass_in_both_roles(&mut peer, &format!("{program} -s 8192 -n 100"));
    }
}
