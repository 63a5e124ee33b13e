//! `compare` on this host, and `report`.

use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use hermit_perftest::linux;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::launcher::{Bench, TIMEOUT};

pub fn stored(bench: &Bench, file: &str) -> Value {
    serde_json::from_str(&bench.read(file)).unwrap()
}

pub fn each<'a>(list: &'a Value, field: &'a str) -> Vec<&'a Value> {
    list.as_array().unwrap().iter().map(|item| &item[field]).collect()
}

#[track_caller]
pub fn assert_has(text: &str, phrases: &[&str]) {
    phrases.iter().for_each(|phrase| assert!(text.contains(phrase), "no {phrase:?} in\n{text}"));
}

#[test]
fn compare_puts_every_system_side_by_side_with_ratios_and_conditions() {
    let bench = Bench::new();
    let answer = bench.succeed("compare --runs 1 --idle halt --json c.json").output;
    assert_has(
        &answer,
        &[
            "Hermit beside the same stack on Linux, halting",
            "Undecided in write 2 B p99 latency",
            "Our stack beside Linux's",
        ],
    );
    assert!(answer.lines().count() <= 24 && answer.lines().all(|it| it.len() <= 100), "{answer}");
    let table = bench.succeed("report --details c.json").output;
    assert_has(
        &table,
        &["only the loops differ", "rdma_rxe", "ACPI timer", "emulator", "Governor"],
    );
    assert_has(&table, &["compare --runs 1 --suite quick --accel tcg --idle halt"]);

    let json = stored(&bench, "c.json");
    assert_eq!((&json["version"], &json["error"]), (&json!(1), &Value::Null));
    assert_eq!(
        each(&json["systems"], "name"),
        [
            "Hermit (halt)",
            "Hermit (spin)",
            "Floor (halt)",
            "Linux, same stack (halt)",
            "Linux, same stack (spin)",
            "Linux, our loops (spin)",
            "Linux (spin)"
        ]
    );
    assert_eq!(json["systems"][3]["kind"], "linux_same_stack");
    let tests = each(&json["tests"], "figures");
    let figures: Vec<_> = tests.iter().flat_map(|figures| figures.as_array().unwrap()).collect();
    assert_eq!(figures.len(), 4);
    for figure in figures {
        let run = |system: usize| figure["runs"][system][0].as_f64().unwrap();
        assert!((0..7).all(|system| run(system) > 0.0));
        let first = json!({
            "system": 1, "baseline": 6, "ratio": run(1) / run(6), "interval": null,
            "within_noise": null, "verdict": "undecided", "runs_to_decide": null,
        });
        assert_eq!(figure["ratios"][0], first);
    }
    // Each column ran what it claims, with the same settings, and its figure is that of its samples.
    let latency = &json["tests"][0];
    for (system, device) in
        ["soft0", "soft0", "floor0", "soft0", "soft0", "rxe0", "rxe0"].into_iter().enumerate()
    {
        let settings = latency["conditions"][system].as_array().unwrap();
        assert!(settings.contains(&json!({"name": "device", "value": device})));
        assert!(settings.contains(&json!({"name": "max_inline", "value": "0"})));
        let curve = &latency["distributions"][0]["runs"][system][0];
        let [listed, median] =
            [&curve["percentiles"][3][1], &latency["figures"][0]["runs"][system][0]];
        assert!(curve["samples"].as_u64() >= Some(998) && curve["percentiles"][3][0] == 50.0);
        assert!((listed.as_f64().unwrap() - median.as_f64().unwrap()).abs() < 0.001);
    }

    assert_eq!(bench.run("report c.json --html c.html").output, answer);
    assert_has(&bench.read("c.html"), &["<svg", "Latency by percentile", "--suite quick"]);
}

#[test]
#[ignore = "slow: it boots Linux once more"]
fn an_interrupted_comparison_of_the_tools_keeps_what_it_had() {
    let bench = Bench::new();
    let running = bench.start(
        "compare --details --runs 1000 --suite tools --systems hermit,linux-native --json c.json --html c.html",
    );
    let has_a_whole_run = || {
        bench.folder().join("c.json").exists()
            && stored(&bench, "c.json")["tests"][2]["figures"][0]["runs"][2][0].is_f64()
    };
    let deadline = Instant::now() + TIMEOUT;
    while !has_a_whole_run() && Instant::now() < deadline {
        sleep(Duration::from_millis(100));
    }
    kill_process(Pid::from_raw(running.id() as i32).unwrap(), Signal::INT).unwrap();
    let outcome = running.finish();
    assert!(outcome.status == 128 && has_a_whole_run(), "{}", outcome.remarks);
    for text in [outcome.output, bench.read("c.html")] {
        assert_has(
            &text,
            &["4 KiB mean latency", "ibv_dereg_mr", "p99 latency", "it was interrupted"],
        );
    }
    assert_eq!(stored(&bench, "c.json")["systems"][2]["kind"], "linux_own");
}

#[test]
#[ignore = "slow: it boots Linux once more"]
fn columns_with_different_path_mtus_are_an_error() {
    // The appended word prevails over ours, and so gives Linux alone a smaller path MTU.
    let columns = "--systems hermit:spin,linux-native --linux-append MTU=700";
    let outcome = Bench::new().run(&format!("compare --runs 1 {columns} ib_write_lat -n 5"));
    assert_eq!(outcome.status, 1, "{}", outcome.remarks);
    // The order is random, so either column may be the one that fails.
    assert_has(&outcome.remarks, &["is 512", "is 1024", "give -m a value that both take"]);
}

#[test]
#[ignore = "slow: it boots Linux once more"]
fn a_column_that_fails_costs_only_its_own_figures() {
    let bench = Bench::new();
    // Only our stack has this device.
    let outcome = bench
        .run("compare --details --runs 2 --idle halt --json c.json ib_send_bw -c UD -s 1024 -n 500 -d soft0");
    assert_eq!(outcome.status, 1, "{}", outcome.remarks);
    assert_has(&outcome.remarks, &["on Linux, our loops (spin) failed", "on Linux (spin) failed"]);
    assert_has(&outcome.output, &["2 of each figure", "Incomplete:", "messages lost"]);
    let json = stored(&bench, "c.json");
    let runs = json["tests"][0]["figures"][0]["runs"].as_array().unwrap();
    let counts: Vec<_> = runs.iter().map(|runs| runs.as_array().unwrap().len()).collect();
    assert_eq!(counts, [2, 2, 2, 2, 0, 0]);
}

#[test]
fn report_gates_on_a_slowdown_and_guards_its_inputs() {
    let bench = Bench::new();
    let log = include_str!("../../../../qemu/report/tests/files/stock-lat.txt");
    let runs = |medians: [&str; 3]| medians.map(|median| log.replace("345.45", median)).concat();
    fs::write(bench.folder().join("a"), runs(["345.44", "345.45", "345.46"])).unwrap();
    fs::write(bench.folder().join("b"), runs(["399.99", "400.00", "400.01"])).unwrap();
    fs::write(bench.folder().join("once"), log.replace("345.45", "400.00")).unwrap();
    fs::write(bench.folder().join("1-ratios.svg"), "<svg/>").unwrap();
    for (line, status, words) in [
        ("a b --fail-if-slower 15", 1, "is 15.8% higher"),
        ("a once --fail-if-slower 15", 0, "15.8% higher, but it takes 3 runs"),
        ("a b --fail-if-slower 15 --figures p99", 0, "nothing that is slower"),
        ("a b --figures bandwidth", 1, "none of its figures"),
        ("a b --margin 20", 0, "equal"),
        ("a b --markdown --svg plots", 0, "| 1.16x higher | 1.16 to 1.16 | slower |"),
        ("a b --svg plots", 0, "slower"),
        ("a b --svg .", 2, "not a figure of --svg"),
        ("a b --fail-if-slower 16%", 0, "1.16x higher"),
        ("b a --fail-if-slower 0", 0, "1.16x lower"),
        ("--csv a b", 0, "median_latency,us,B: Linux (spin),3,400.0"),
        ("a b --name old --name new", 0, "B: new / A: old"),
        ("a --name old --name new", 2, "once for each file"),
        ("a --csv a.csv", 0, "median latency, us     345"),
        ("a --fail-if-slower 5", 2, "needs two results"),
        ("a b --fail-if-slower -1", 2, "expected a percentage"),
        ("a --html ./a", 2, "would overwrite"),
        ("a --html x --json x", 2, "a file of its own"),
        ("--html a b", 2, "not a page of --html"),
        ("a --html /dev/full --json saved.json", 1, "No space left"),
        ("saved.json", 0, "345"),
        ("a --only hermit", 1, "none of its systems"),
        ("a missing", 1, "cannot read \"missing\""),
    ] {
        let outcome = bench.run(&format!("report {line}"));
        assert_eq!(outcome.status, status, "{line}: {}", outcome.remarks);
        assert_has(&(outcome.output + &outcome.remarks), &[words]);
    }
    assert_has(&bench.read("a.csv"), &["test,size,", "345.45"]);
    assert_has(
        &bench.read("plots/1-ratios.svg"),
        &["B: Linux (spin) beside A: Linux (spin): slower"],
    );
}

#[test]
fn a_self_check_sets_one_system_against_itself_and_needs_no_linux() {
    let bench = Bench::new();
    let options = "--self-check --systems floor --idle halt --seed 7 --margin 1e6 --label 'a <b>' --json c.json";
    let outcome = bench.succeed(&format!("compare {options} ib_write_bw -n 20 --report_gbits"));
    assert_has(
        &outcome.output,
        &[
            "A: Floor (halt) beside B: Floor (halt), from 3 runs",
            "Equal in write 64 KiB bandwidth",
            "Gb/s",
            "Label:  a <b>",
        ],
    );
    assert!(
        !outcome.remarks.contains("Linux") && outcome.remarks.contains("Run 3 of 3, about"),
        "{outcome:#?}"
    );
    let json = stored(&bench, "c.json");
    assert_eq!(json["method"], json!({"paired": true, "margin_percent": 1e6}));
    assert_has(json["command"].as_str().unwrap(), &["--self-check", "--systems floor", "--seed 7"]);

    for (options, words) in [
        ("--systems linux:nap", "perhaps with :spin or :halt"),
        ("--systems hermit,floor --self-check", "takes one of --systems"),
        ("--systems floor ib_write_bw -q 2", "floor cannot run this test here"),
    ] {
        bench.run(&format!("compare {options}")).assert_failed(2, &[words]);
    }
}

#[test]
#[ignore = "slow: it boots Linux once more"]
fn a_kernel_of_ones_own_is_told_what_it_lacks() {
    let bench = Bench::new();
    let outcome = bench.run("compare --linux-kernel /bin/sh");
    assert!(outcome.status == 2 && outcome.remarks.contains("no x86 bzImage"), "{outcome:#?}");

    fs::write(bench.folder().join("a, b"), linux::files().unwrap().kernel).unwrap();
    for (system, options) in [
        ("linux", ["CONFIG_VIRTIO_NET", "CONFIG_RDMA_RXE"]),
        ("linux-same-stack", ["CONFIG_VFIO_PCI", "CONFIG_VFIO_IOMMU_TYPE1"]),
    ] {
        let outcome = bench
            .run(&format!("compare --systems {system} --linux-kernel 'a, b' --linux-modules ."));
        assert_eq!(outcome.status, 1);
        assert_has(&outcome.remarks, &[options[0], options[1], "--linux-modules"]);
    }
}
