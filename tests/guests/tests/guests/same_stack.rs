//! Our drivers in a Linux process, and the measurements in which a unikernel can differ.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use hermit_perftest::vm::Qemu;

use crate::comparison::{assert_has, each, stored};
use crate::launcher::Bench;

fn each_verb_passes(device: &str) {
    let bench = Bench::new();
    for server in ["hermit", "linux"] {
        for verb in ["write_bw -s 5001", "read_bw -s 5001 -o 16", "send_lat", "atomic_lat -o 16"] {
            let is_checked = server == "hermit" && verb.contains("_bw");
            let check = if is_checked { "--data_validation" } else { "" };
            let ends = format!("--device {device} --server {server} --client linux-same-stack");
            let outcome = bench.succeed(&format!("pair {ends} ib_{verb} -n 20 {check}"));
            assert_eq!(outcome.rows()[0][1], 20.0, "{outcome:#?}");
            assert_has(&outcome.remarks, &["Linux 6.", "VFIO"]);
        }
    }
}

#[test]
#[ignore = "slow: it boots Linux twelve times"]
fn each_verb_passes_against_hermit_and_stock_linux_on_the_software_device() {
    each_verb_passes("soft");
}

#[test]
#[ignore = "slow: it boots Linux twelve times"]
fn each_verb_passes_against_hermit_and_stock_linux_on_the_model() {
    each_verb_passes("connectx-model");
}

/// Under `-icount` the guest's cycle counter counts instructions, so these are no timings.
#[test]
#[ignore = "slow: Linux boots while QEMU counts its instructions"]
fn a_post_and_a_poll_take_as_many_instructions_as_on_hermit() {
    let bench = Bench::new();
    let qemu = Qemu::selected().unwrap().command();
    let qemu = shell_words::quote(qemu.get_program().to_str().unwrap());
    let script = bench.folder().join("qemu");
    fs::write(&script, format!("#!/bin/sh\nexec {qemu} \"$@\" -icount shift=0\n")).unwrap();
    fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
    let [hermit, linux] = ["hermit", "linux-same-stack"].map(|client| {
        bench.succeed(&format!(
            "pair --qemu ./qemu --link socket --idle spin --client {client} \
             irq_latency -n 20 --hold 50 --out_json"
        ));
        let results = stored(&bench, "perftest_out.json")["results"].take();
        ["post_cycles", "poll_cycles"].map(|name| results[name].as_f64().unwrap())
    });
    assert!((0..2).all(|it| (linux[it] / hermit[it] - 1.0).abs() < 0.05), "{hermit:?} {linux:?}");
}

#[test]
#[ignore = "slow: it boots Linux about ten times"]
fn the_system_suite_has_every_figure_on_both_kernels() {
    let bench = Bench::new();
    let mut running = bench.start(
        "compare --suite system --systems hermit,linux-same-stack --runs 1 --samples raw --json c.json",
    );
    running.timeout *= 5;
    let outcome = running.finish();
    assert_eq!(outcome.status, 0, "{outcome:#?}");
    assert_has(&outcome.output, &["os_noise time lost", "-q 1000 destroy", "least memory"]);
    let json = stored(&bench, "c.json");
    for figures in each(&json["tests"], "figures") {
        assert!(
            each(figures, "runs").iter().all(|runs| runs[0][0].is_f64() && runs[1][0].is_f64())
        );
    }
    let samples = bench.read("raw/2-irq_latency-2-linux-same-stack-spin-run-1.csv");
    assert_eq!(samples.lines().count(), 501);
}

#[test]
#[ignore = "slow: it boots Linux for each run"]
fn an_isolated_linux_checks_its_tuning_after_every_boot() {
    let bench = Bench::new();
    let options = "--linux-tuning isolated --reboot --runs 2 --systems linux-same-stack:spin";
    let outcome = bench.succeed(&format!("compare {options} --json c.json os_noise"));
    assert_eq!(outcome.remarks.matches("Booting Linux").count(), 2, "{outcome:#?}");
    assert_has(&bench.read("c.json"), &["nohz_full=1", "locked", "fresh guests for every run"]);
    bench.run("compare --linux-tuning isolated --cpus 2 os_noise").assert_failed(2, &["isolated"]);
}
