//! `fabric`, on guests of this host and on fake hosts.

mod slurm;

use std::time::{Duration, Instant};
use std::{fs, thread};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::comparison::{assert_has, stored};
use crate::hosts::{assert_restored, hosts};
use crate::launcher::{Bench, TIMEOUT};

/// Four guests on two cores differ a lot, so only a gross difference counts.
const FABRIC: &str = "fabric --margin 400 --json f.json";

const UNJUDGED: &str = "fabric --margin 100000 --json f.json";

/// The findings without their figures.
fn named(bench: &Bench) -> Value {
    let mut findings = stored(bench, "f.json")["findings"].take();
    for finding in findings.as_array_mut().unwrap() {
        finding
            .as_object_mut()
            .unwrap()
            .retain(|key, _| ["node", "client", "server", "fault"].contains(&key.as_str()));
    }
    findings
}

/// How many runs of the planned rounds have figures.
fn measured_cells(bench: &Bench) -> usize {
    let json = stored(bench, "f.json");
    let planned =
        json["rounds"].as_array().unwrap().iter().filter(|round| round["is_retest"] == false);
    planned
        .flat_map(|round| round["cells"].as_array().unwrap())
        .filter(|cell| cell["values"][0].is_f64())
        .count()
}

#[test]
fn a_slowed_guest_is_named_first_and_report_shows_the_same() {
    let bench = Bench::new();
    let outcome =
        bench.run(&format!("{FABRIC} --impair node3 --delay 20ms --csv f.csv ib_write_lat -n 10"));
    assert!(
        outcome.status == 3 && outcome.output.starts_with("node3 is slow on Hermit: "),
        "{outcome:#?}"
    );
    assert_eq!(named(&bench), json!([{ "node": 2, "fault": "slow" }]));
    assert_eq!(outcome.output.matches('*').count(), 6 + 1, "{}", outcome.output);

    let again = bench.run("report --html f.html f.json");
    assert_eq!((again.status, &again.output), (3, &outcome.output));
    assert_has(&bench.read("f.html"), &["node3 is slow on Hermit"]);
    assert_eq!(bench.run("report --csv f.json").output, bench.read("f.csv"));
}

#[test]
#[ignore = "slow: it measures three racks"]
fn a_slowed_link_is_named_and_nothing_is_on_a_sound_rack() {
    let bench = Bench::new();
    let outcome = bench
        .run(&format!("{FABRIC} --local 5 --impair node2,node5 --delay 20ms ib_read_lat -n 10"));
    assert_eq!(
        (outcome.status, named(&bench)),
        (3, json!([{ "client": 1, "server": 4, "fault": "slow" }])),
        "{outcome:#?}"
    );
    bench.succeed(&format!("{FABRIC} multi_mr -c 4"));
    assert_has(
        &bench.succeed(&format!("{FABRIC} ib_send_bw -c UD -n 50")).output,
        &["no node or link is over 400% slower"],
    );
}

#[test]
fn a_killed_guest_costs_only_its_own_cells_and_resume_measures_them() {
    let bench = Bench::new();
    let line = format!("{FABRIC} --local 5 --delay 5ms ib_write_lat -n 30");
    let running = bench.start(&line);
    let deadline = Instant::now() + TIMEOUT;
    while !bench.folder().join("f.json").exists() {
        assert!(Instant::now() < deadline);
        thread::sleep(Duration::from_millis(5));
    }
    let threads = fs::read_dir(format!("/proc/{}/task", running.id())).unwrap().flatten();
    let children = String::from_iter(
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok()),
    );
    let is_second = |id: &&str| {
        fs::read_to_string(format!("/proc/{id}/cmdline"))
            .is_ok_and(|line| line.contains("--ip 192.0.2.2/"))
    };
    let guest = children.split_whitespace().find(is_second).unwrap().parse().unwrap();
    kill_process(Pid::from_raw(guest).unwrap(), Signal::KILL).unwrap();

    let outcome = running.finish();
    assert!(
        outcome.status == 3 && outcome.output.contains("node2 is dead on Hermit: "),
        "{outcome:#?}"
    );
    assert_eq!(named(&bench), json!([{ "node": 1, "fault": "dead" }]));
    assert!((7..10).contains(&measured_cells(&bench)));

    bench.run(&line.replace("--local 5", "--resume")).assert_failed(2, &["differs in its nodes"]);
    bench.succeed(&line.replace("--local", "--resume --local"));
    assert_eq!((named(&bench), measured_cells(&bench)), (json!([]), 10));
}

fn incast_passes(bench: &Bench, options: &str, test: &str, cells: usize) {
    let outcome =
        bench.succeed(&format!("{UNJUDGED} --pattern incast --target node2 {options} {test}"));
    assert_eq!(measured_cells(bench), cells, "{outcome:#?}");
}

#[test]
fn an_incast_has_one_server_for_all_clients() {
    let bench = Bench::new();
    incast_passes(&bench, "", "ib_write_bw -n 50 --data_validation", 3);
    incast_passes(&bench, "", "ib_send_lat -n 20", 3);
}

#[test]
#[ignore = "slow: it boots Linux six times"]
fn an_incast_runs_on_linux_and_on_the_model() {
    let bench = Bench::new();
    incast_passes(
        &bench,
        "--local 3 --systems hermit,linux,linux-same-stack",
        "ib_send_bw -n 50",
        6,
    );
    incast_passes(&bench, "--local 3 --device connectx-model", "ib_read_bw -n 20", 2);
    incast_passes(&bench, "--local 9", "ib_write_bw -D 4 -u 18", 8);
}

#[test]
#[ignore = "slow: it boots Linux four times"]
fn a_pair_is_measured_under_the_load_of_the_others() {
    let bench = Bench::new();
    let options = "--pattern loaded --load 'ib_read_bw -s 4096'";
    let outcome = bench.succeed(&format!("{UNJUDGED} {options} ib_write_lat -n 20"));
    assert!(measured_cells(&bench) == 4 && !outcome.remarks.contains("warning"), "{outcome:#?}");
    let outcome = bench.succeed(&format!(
        "{FABRIC} {options} --systems linux --pair node4,node2 ib_write_lat -n 20"
    ));
    assert!(measured_cells(&bench) == 1 && !outcome.remarks.contains("warning"), "{outcome:#?}");
    assert_has(&outcome.output, &["4 node4", "ib_read_bw -s 4096 --run_infinitely"]);
}

#[test]
fn linux_alone_changes_nothing_and_a_host_that_cannot_run_costs_only_its_cells() {
    let bench = Bench::new();
    let hosts = hosts(&bench, [""; 4]);
    for (host, number) in hosts.iter().zip(1..) {
        let state = if number == 3 { "1: DOWN" } else { "4: ACTIVE" };
        for (file, text) in [
            ("state", state),
            ("gids/1", &format!("0000:0000:0000:0000:0000:ffff:c633:640{number}")),
            ("gid_attrs/types/1", "RoCE v2"),
        ] {
            host.write(&format!("sys/class/infiniband/rxe0/ports/1/{file}"), text);
        }
        host.install("ib_write_lat", "#!/bin/sh\n[ \"$1\" = --version ] && echo Version: 6.06 && exit 1\nexec taskset -c 0 \"$@\"\n");
    }
    let outcome = bench
        .run(&format!("{FABRIC} --hosts a,b,c,d,nowhere --ssh 'ssh -F config' ib_write_lat -n 20"));
    assert_has(
        &outcome.output,
        &[
            "c is dead on Linux: it has no RDMA device with an active port",
            "nowhere is dead on Linux: the ssh session",
        ],
    );
    assert_eq!((outcome.status, measured_cells(&bench)), (3, 3), "{outcome:#?}");
    assert_restored(&hosts);
    assert_has(
        &hosts[0].bench.read("native"),
        &["mlx5_core ", " DOWN ", "--ib-dev=rxe0 --gid-index=1 ", " 198.51.100.2\n"],
    );
}

#[test]
fn a_wrong_command_is_refused_before_anything_starts() {
    let bench = Bench::new();
    fs::write(bench.folder().join("notes.json"), "{}").unwrap();
    for (options, words) in [
        ("--hosts n[1-99999]", "over the limit of 2048"),
        ("--hosts a", "at least 2"),
        ("--hosts a,b --systems hermit", "--vfio"),
        ("--hosts a,b --delay 1ms", "--delay needs --local"),
        ("--vfio ens1", "--vfio needs --hosts"),
        ("--target node1", "--target needs --pattern incast"),
        ("--pattern incast --target node9", "no node \"node9\""),
        ("--pattern incast ib_write_bw -R", "leave out -p, -R"),
        ("--pattern loaded --local 3", "at least 4"),
        ("--pattern loaded --load ib_write_lat", "a bandwidth test"),
        ("--impair node1", "needs --loss"),
        ("--json notes.json", "would overwrite"),
        ("--systems linux ib_write_bw --data_validation", "cannot run this test"),
        ("os_noise", "needs no peer"),
    ] {
        bench.run(&format!("fabric {options}")).assert_failed(2, &[words]);
    }
    assert_eq!(fs::read_dir(bench.folder()).unwrap().count(), 1);
}
