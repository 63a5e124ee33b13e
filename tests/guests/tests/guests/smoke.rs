//! `smoke`.

use std::fs;

use hermit_perftest::linux;

use crate::comparison::assert_has;
use crate::launcher::{Bench, Running};

#[test]
fn every_verb_passes_and_the_junit_file_says_so() {
    let bench = Bench::new();
    let lines = bench.succeed("smoke --junit s.xml").output;
    assert_has(&lines, &["s  compare and swap, data validated", "9 passed, 0 failed"]);
    assert_has(
        &bench.read("s.xml"),
        &["tests=\"9\" failures=\"0\"", "name=\"read, data validated\""],
    );
    bench.run("smoke --junit /bin/sh").assert_failed(2, &["which is not a report of --junit"]);
}

#[test]
#[ignore = "slow"]
fn a_card_that_fails_makes_its_checks_fail() {
    let bench = Bench::new();
    let mut command = bench.command("smoke --device connectx-model --junit s.xml");
    command.env("CONNECTX_MODEL_FAULT", "error-cqe:20");
    let outcome = Running::start(command).finish();
    assert_eq!(outcome.status, 1, "{outcome:#?}");
    assert_has(
        &outcome.output,
        &["FAILED ", "`ib_read_bw -s 5000 -n 100 --data_validation` failed"],
    );
    assert_has(&bench.read("s.xml"), &["tests=\"9\"", "<failure message=\"`ib_write_bw"]);
}

#[test]
#[ignore = "slow: it boots Linux twice"]
fn a_users_kernel_is_checked_against_stock_perftest() {
    let bench = Bench::new();
    fs::write(bench.folder().join("bzImage"), linux::files().unwrap().kernel).unwrap();
    let lines = bench.succeed("smoke --linux-kernel bzImage").output;
    assert_has(&lines, &["from bzImage", "s  read, against stock perftest", "15 passed, 0 failed"]);

    let outcome = bench.run("smoke --linux-kernel bzImage --linux-modules . --junit s.xml");
    assert_eq!(outcome.status, 1);
    assert_has(&bench.read("s.xml"), &["tests=\"1\" failures=\"1\"", "CONFIG_RDMA_RXE"]);
}
