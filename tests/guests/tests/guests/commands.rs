//! The host program's commands.

use std::fs;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use hermit_perftest::host;
use rustix::process::{Pid, Signal, kill_process};

use crate::launcher::{Bench, Running, TIMEOUT};

/// Their process ids, with spaces between them.
pub fn children(process: u32) -> String {
    let threads = fs::read_dir(format!("/proc/{process}/task")).unwrap();
    threads
        .filter_map(|thread| fs::read_to_string(thread.ok()?.path().join("children")).ok())
        .collect()
}

#[test]
fn no_qemu_outlives_its_launcher() {
    let bench = Bench::new();
    for signal in [Signal::INT, Signal::TERM, Signal::KILL] {
        let launcher = bench.start("pair ib_write_bw --run_infinitely").wait_for("#bytes");
        let id = launcher.id();
        let guests = children(id);
        assert_eq!(guests.split_whitespace().count(), 2);

        kill_process(Pid::from_raw(id as i32).unwrap(), signal).unwrap();
        assert_eq!(launcher.finish().status, 128);
        let is_alive = |guest| {
            fs::read_to_string(format!("/proc/{guest}/stat"))
                .is_ok_and(|stat| !stat.contains(") Z "))
        };
        let deadline = Instant::now() + TIMEOUT;
        while guests.split_whitespace().any(is_alive) {
            assert!(Instant::now() < deadline, "QEMU outlives {signal:?}");
            thread::sleep(Duration::from_millis(20));
        }
    }
}

#[test]
fn the_guests_clock_is_right_on_a_loaded_host() {
    let bench = Bench::new();
    let true_khz = host::tsc_khz() as f64;
    let done = AtomicBool::new(false);
    let guests: Vec<_> = thread::scope(|scope| {
        for _ in 0..2 * host::cores() {
            scope.spawn(|| {
                while !done.load(Ordering::Relaxed) {
                    std::hint::spin_loop();
                }
            });
        }
        let guests = (0..3).map(|_| bench.run("run selftest")).collect();
        done.store(true, Ordering::Relaxed);
        guests
    });
    for guest in guests {
        let mhz: f64 = guest.output.split(' ').find_map(|word| word.parse().ok()).unwrap();
        assert!(
            (mhz * 1e3 / true_khz - 1.0).abs() < 0.001,
            "{} against {true_khz} kHz",
            guest.output
        );
    }
}

#[test]
fn a_pair_is_pinned_only_if_each_thread_has_a_core() {
    let bench = Bench::new();
    let outcome = bench.run("pair --pin 0,1 ib_write_lat");
    outcome.assert_failed(2, &["--pin takes a different CPU for each of 4 threads"]);
    let outcome = bench.succeed("pair --pin auto --cpus 16 --memory 128 ib_write_lat -n 5");
    assert!(host::cores() >= 34 || outcome.remarks.contains("takes 34 free cores"), "{outcome:#?}");
}

#[test]
fn doctor_and_help_say_what_there_is() {
    let bench = Bench::new();
    let report = bench.succeed("doctor").output;
    assert!(
        ["ok       QEMU", "ok       Hermit image", "Linux guest", "Cores"]
            .iter()
            .all(|words| report.contains(words)),
        "{report}"
    );
    assert!(bench.succeed("run ib_write_bw --help").output.contains("--post_list"));
    let advised = bench.command("ib_write_bw").arg("--help").output().unwrap();
    assert!(String::from_utf8(advised.stdout).unwrap().contains("--post_list"));
    assert_eq!(bench.succeed("pair ib_write_bw -V").output, "Version: 6.06\n");
}

#[test]
fn guests_stop_and_continue_with_the_launcher() {
    let bench = Bench::new();
    let launcher = bench.start("pair ib_write_bw -D 3").wait_for("#bytes");
    let id = launcher.id();
    let guests = children(id);
    assert_eq!(guests.split_whitespace().count(), 2);
    let pid = Pid::from_raw(id as i32).unwrap();

    kill_process(pid, Signal::TSTP).unwrap();
    let is_stopped =
        |id: &str| fs::read_to_string(format!("/proc/{id}/stat")).unwrap().contains(") T ");
    let deadline = Instant::now() + TIMEOUT;
    while !(is_stopped(&id.to_string()) && guests.split_whitespace().all(is_stopped)) {
        assert!(Instant::now() < deadline, "a guest runs on");
        thread::sleep(Duration::from_millis(20));
    }
    kill_process(pid, Signal::CONT).unwrap();
    let outcome = launcher.finish();
    assert_eq!(outcome.status, 0, "{outcome:#?}");
}

#[test]
fn a_closed_pipe_costs_no_file_and_ends_only_an_endless_run() {
    let bench = Bench::new();
    let run_unread = |line| {
        let (_, closed) = std::io::pipe().unwrap();
        let outcome = bench.command(line).stdout(closed).output().unwrap();
        assert!(!String::from_utf8_lossy(&outcome.stderr).contains("error"), "{outcome:?}");
        outcome.status.code()
    };
    assert_eq!(
        run_unread("pair --pcap a.pcap ib_write_lat -n 100 --out_json_file=r.json"),
        Some(0)
    );
    assert!(bench.read("r.json").contains("hermit-perftest-result"));
    assert!(fs::metadata(bench.folder().join("a.pcap")).unwrap().len() > 200 * 60);
    assert_eq!(run_unread("pair ib_write_bw --run_infinitely"), Some(1));
}

#[test]
fn a_servers_name_is_resolved_and_an_unknown_one_is_named() {
    let bench = Bench::new();
    fs::write(bench.folder().join("hosts"), "192.0.2.77 far\n").unwrap();
    let image = |server| {
        // With no network of its own, no question can leave this namespace.
        let mut command = Command::new("unshare");
        command.args(["-rmn", "sh", "-c", r#"mount --bind hosts /etc/hosts && exec "$@""#, "sh"]);
        command.arg(env!("CARGO_BIN_EXE_launcher")).current_dir(bench.folder());
        command.args(["image", "--format", "elf", "-o", "a.elf", "ib_write_lat", server]);
        Running::start(command).finish()
    };
    assert_eq!(image("far").status, 0);
    let written = fs::read(bench.folder().join("a.elf")).unwrap();
    assert!(String::from_utf8_lossy(&written).contains("ib_write_lat 192.0.2.77\0"));
    image("nowhere.invalid").assert_failed(1, &["cannot find the server \"nowhere.invalid\""]);
}
