//! The host program's commands.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use hermit_perftest::host;
use rustix::process::{Pid, Signal, kill_process};

use crate::launcher::{Bench, PATIENCE};

#[test]
fn no_qemu_outlives_its_launcher() {
    let bench = Bench::new();
    for signal in [Signal::INT, Signal::TERM, Signal::KILL] {
        let launcher = bench.start("pair ib_write_bw --run_infinitely").wait_for("#bytes");
        let id = launcher.id();
        let guests = fs::read_to_string(format!("/proc/{id}/task/{id}/children")).unwrap();
        assert_eq!(guests.split_whitespace().count(), 2);

        kill_process(Pid::from_raw(id as i32).unwrap(), signal).unwrap();
        assert_eq!(launcher.finish().status, 128);
        let is_alive = |guest| {
            fs::read_to_string(format!("/proc/{guest}/stat"))
                .is_ok_and(|stat| !stat.contains(") Z "))
        };
        let deadline = Instant::now() + PATIENCE;
        while guests.split_whitespace().any(is_alive) {
            assert!(Instant::now() < deadline, "QEMU outlives {signal:?}");
            thread::sleep(Duration::from_millis(20));
        }
    }
}

#[test]
fn the_guests_clock_is_right_on_a_loaded_host() {
    let (bench, true_khz, done) = (Bench::new(), host::tsc_khz() as f64, AtomicBool::new(false));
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
fn pair_takes_linux_as_the_client_and_fetches_its_json() {
    let bench = Bench::new();
    let client = bench.succeed("pair --client linux ib_write_lat -n 50 --out_json");
    assert!(client.output.contains("rxe0") && client.rows()[0][..2] == [2.0, 50.0]);
    assert!(bench.read("perftest_out.json").contains("t_typical"));
}

#[test]
fn doctor_and_help_say_what_there_is() {
    let bench = Bench::new();
    let report = bench.succeed("doctor").output;
    assert!(
        ["ok       QEMU", "ok       Hermit image", "Linux guest", "KVM, Hermit", "Cores"]
            .iter()
            .all(|words| report.contains(words)),
        "{report}"
    );
    assert!(bench.succeed("run ib_write_bw --help").output.contains("--post_list"));
    assert_eq!(bench.succeed("pair ib_write_bw -V").output, "Version: 6.06\n");
}
