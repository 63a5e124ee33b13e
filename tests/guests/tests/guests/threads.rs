//! `--threads`, on each device and against each peer.

use hermit_perftest::spec::Role;
use hermit_perftest_bench::results::{Bandwidth, Results};
use hermit_perftest_switch::Impairments;
use serde_json::Value;

use crate::launcher::Bench;
use crate::shared_memory::linux_peer;

/// The client's rows of its own messages: the sum, and each thread's. Those add up to the sum.
#[track_caller]
fn rows(bench: &Bench, options: &str, command: &str) -> (Bandwidth, Vec<Bandwidth>) {
    let outcome =
        bench.succeed(&format!("pair {options} {command} --out_json --out_json_file r.json"));
    assert!(outcome.remarks.contains("Threads"), "{outcome:#?}");
    let json = bench.read("r.json");
    let sum = serde_json::from_str::<Results>(&json).unwrap().bandwidth[0];
    let threads = serde_json::from_str::<Value>(&json).unwrap()["threads"].take();
    let first_row =
        |thread: &Value| serde_json::from_value(thread["bandwidth"][0].clone()).unwrap();
    let threads: Vec<Bandwidth> = threads.as_array().unwrap().iter().map(first_row).collect();
    let rate: f64 = threads.iter().map(|row| row.bytes_per_second).sum();
    assert!((rate / sum.bytes_per_second - 1.0).abs() < 1e-9, "{command}: {json}");
    (sum, threads)
}

#[track_caller]
fn assert_each_thread_sends(bench: &Bench, options: &str, command: &str, expected: &[u64]) {
    let (sum, threads) = rows(bench, options, command);
    assert_eq!(Vec::from_iter(threads.iter().map(|row| row.messages)), expected, "{command}");
    assert_eq!(sum.messages, expected.iter().sum::<u64>(), "{command}");
}

#[test]
fn each_thread_moves_its_share_of_valid_data_on_the_software_device() {
    let bench = Bench::new();
    for (command, expected) in [
        ("ib_write_bw --threads 2 -s 5000 -n 100 --data_validation", &[100; 2][..]),
        ("ib_read_bw --threads 3 -q 6 -s 5000 -n 50 --data_validation", &[100; 3]),
        ("ib_send_bw --threads 2 -q 4 -s 100 -n 700 -b --use-srq --data_validation", &[1400; 2]),
        ("ib_atomic_bw --threads 2 -n 100 -c XRC --pin_cores 1,2 --data_validation", &[100; 2]),
    ] {
        assert_each_thread_sends(&bench, "", command, expected);
    }
    let (sum, threads) = rows(
        &bench,
        "",
        "ib_send_bw --threads 2 -c UD -s 64 -D 1 --rate_limit 2000 --rate_units p",
    );
    assert!(
        sum.messages_per_second <= 2001.0 && threads.iter().all(|row| row.messages > 0),
        "{threads:?}"
    );
}

#[test]
fn threads_share_a_connectx() {
    let bench = Bench::new();
    let options = "--device connectx-model";
    assert_each_thread_sends(
        &bench,
        options,
        "ib_write_bw --threads 2 -s 5000 -n 50 --data_validation",
        &[50; 2],
    );
    assert_each_thread_sends(&bench, options, "ib_send_bw --threads 2 -c UD -s 64 -n 50", &[50; 2]);
}

#[test]
#[ignore = "slow: it boots Linux once more"]
fn on_the_wire_threads_are_queue_pairs_and_linux_has_them_too() {
    let mut peer = linux_peer(2, Impairments::default());
    for role in Role::BOTH {
        for (line, peers) in [
            ("ib_write_bw -s 4096 -n 40", "ib_write_bw -s 4096 -n 40 -q 2"),
            ("ib_send_bw -s 4096 -n 40", "ib_send_bw -s 4096 -n 40 -q 2"),
            (
                "ib_read_bw -s 4096 -n 40 -b --data_validation",
                "/hermit-perftest-native ib_read_bw -s 4096 -n 40 -b --data_validation --threads 2 --pin_cores 0,1",
            ),
        ] {
            let (hermit, _) = peer.pass(role, &format!("{line} --threads 2"), peers);
            assert_eq!(hermit.rows()[0][..2], [4096.0, 80.0], "{line} as the {role}");
        }
    }
}

#[test]
#[ignore = "slow: it boots Linux three times"]
fn pair_and_compare_give_stock_perftest_the_queue_pairs() {
    let bench = Bench::new();
    assert_each_thread_sends(
        &bench,
        "--server linux",
        "ib_write_bw --thr=2 -s 4096 -n 40 -F",
        &[40; 2],
    );
    let report =
        bench.succeed("compare --details --runs 1 ib_write_bw --threads 2 -s 4096 -n 100").output;
    assert!(report.contains("shared memory") && report.contains("2 vCPU"), "{report}");
}

#[test]
fn what_threads_cannot_do_is_refused() {
    let bench = Bench::new();
    for (line, words) in [
        ("pair ib_write_bw --threads 2 -q 3", "multiple of --threads"),
        ("pair ib_send_bw --threads 2 -e", "--threads goes with none"),
        ("pair ib_write_lat --threads 2", "--threads"),
        ("pair ib_write_bw --threads 3 --pin_cores 0,1", "a CPU for each"),
        ("pair --server linux --client linux ib_write_bw --threads 2", "linux-native"),
    ] {
        bench.run(line).assert_failed(2, &[words]);
    }
    let outcome = bench.run("pair --cpus 1 ib_write_bw --threads 2");
    assert!(outcome.status == 1 && outcome.remarks.contains("--cpus 2"), "{outcome:#?}");
}
