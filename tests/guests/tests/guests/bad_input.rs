//! Each fault gives one clear message and a status that is not 0.

use std::fs::{self, File};

use crate::launcher::{Bench, Running};

#[test]
fn wrong_usage_is_status_2() {
    let bench = Bench::new();
    let cases = [
        ("run ib_write_bw --sise 8", "unknown flag \"--sise\""),
        ("run ib_write_bw -s 2048M", "1 to 1073741824 bytes"),
        ("run ib_write_bw \"-d it's\" --\\\"", "unknown flag \"--\\\"\""),
        ("run ib_wrote_bw", "there is no program"),
        ("run --memory 16 ib_write_bw", "raise --memory to 64"),
        ("run --gateway 198.51.100.1 ib_write_bw", "gateway must be in"),
        ("run --net udp:1 ib_write_bw", "connect:PATH, listen:PATH or tap:NAME"),
        ("pair ib_write_bw --sise 8", "unknown flag"),
        ("pair ib_write_bw 192.0.2.1", "leave out the server's address"),
        ("pair --server linux raw_ethernet_bw", "no raw Ethernet"),
        ("pair ib_write_lat -n 50 --accel tcg", "`pair --accel ... ib_write_lat ...`"),
        ("run selftest --memory=64", "--memory is an option of `run`"),
        ("compare ib_write_lat --json x", "goes before the program"),
        ("run mr_reg --memory 64", "malloc"),
        ("pair ib_write_lat --pin_cores=16", "at most CPUs 0 to 15"),
        ("compare ib_write_bw --run_infinitely", "leave out --run_infinitely"),
        (&format!("run ib_write_bw -d {}", "x".repeat(5000)), "over the limit of 4000 bytes"),
    ];
    cases.into_iter().for_each(|(line, words)| bench.run(line).assert_failed(2, &[words]));
    let refused_by_the_server = bench.run("pair ib_write_lat -I 600");
    assert!(
        refused_by_the_server.status == 2 && refused_by_the_server.remarks.contains("which is 512")
    );
}

#[test]
fn what_is_missing_is_named() {
    let bench = Bench::new();
    fs::write(bench.folder().join("precious"), "kept").unwrap();
    let cases = [
        ("run ib_write_lat", "Intel gigabit card found; give the guest a link with --net"),
        ("run --memory 64 --net listen:link ib_write_bw -s 100M", "too little memory"),
        ("run --net connect:nowhere ib_write_lat", "start the other guest first"),
        ("run --net listen:precious ib_write_lat", "is not a socket"),
        ("run --net tap:no-such-tap ib_write_lat", "ip tuntap add dev no-such-tap"),
        ("pair --pcap no/folder ib_write_lat", "cannot write"),
        ("pair ib_write_lat --out_json_file no/folder", "cannot write"),
    ];
    cases.into_iter().for_each(|(line, words)| bench.run(line).assert_failed(1, &[words]));
    assert_eq!(bench.read("precious"), "kept");

    let mut without_qemu = bench.command("pair ib_write_lat");
    without_qemu.env("PATH", bench.folder());
    Running::start(without_qemu).finish().assert_failed(1, &["apt install qemu-system-x86"]);
}

#[test]
fn a_panic_or_a_cpu_exception_ends_the_guest_with_a_message() {
    let bench = Bench::new();
    for (kind, words) in [
        ("panic", "selftest asked for it"),
        ("fault", "invalid instruction\nbacktrace:\n  hermit_perftest_image::"),
    ] {
        let guest = bench.run(&format!("run selftest {kind}"));
        assert!(guest.status == 1 && guest.remarks.contains(words), "{guest:#?}");
    }
}

#[test]
fn a_refused_connection_leaves_the_server_waiting_and_a_vanished_peer_ends_the_other_side() {
    let bench = Bench::new();
    for survivor in [0, 1] {
        let server =
            bench.start("run --net listen:a,b ib_write_bw -D 200").wait_for("Waiting for client");
        bench
            .run("run --net connect:a,b ib_write_bw -p 1 192.0.2.1")
            .assert_failed(1, &["connection refused"]);
        let client =
            bench.start("run --net connect:a,b ib_write_bw -D 200 192.0.2.1").wait_for("#bytes");
        let mut sides = vec![server.wait_for("#bytes"), client];
        drop(sides.remove(1 - survivor));
        sides.remove(0).finish().assert_failed(1, &[["192.0.2.2", "192.0.2.1"][survivor]]);
    }
}

#[test]
fn an_option_of_image_after_the_program_is_explained_even_if_it_is_required() {
    let bench = Bench::new();
    let mut image = bench.command("image");
    image.args(["-o", "a", "ib_write_lat", "--format", "elf"]);
    Running::start(image).finish().assert_failed(2, &["--format is an option of `image`"]);
}

#[test]
fn no_output_overwrites_an_input_another_output_or_a_foreign_file() {
    let bench = Bench::new();
    let config = r#"{"type": "infiniband", "in": {"address": "192.0.2.1:1337"}}"#;
    fs::write(bench.folder().join("c.json"), config).unwrap();
    fs::write(bench.folder().join("notes.txt"), "kept").unwrap();
    for (line, words) in [
        ("pair --pcap x ib_write_lat --out_json_file=./x", "overwrite the output"),
        ("pair sample_stream --config c.json --out_json_file=c.json", "overwrite the input"),
        ("pair --pcap c.json sample_stream --config c.json", "overwrite the input"),
        ("run ib_write_lat --out_json_file=notes.txt", "not a result"),
        ("run --shared-file notes.txt mr_reg -m shared", "not the memory of an earlier mr_reg"),
    ] {
        bench.run(line).assert_failed(2, &[words]);
    }
    let mut image = bench.command("image");
    image.args("--format elf -o c.json sample_stream --config c.json".split(' '));
    Running::start(image).finish().assert_failed(2, &["overwrite the input"]);
    assert_eq!([bench.read("c.json"), bench.read("notes.txt")], [config, "kept"]);
    assert!(bench.succeed("run sample_stream --config c.json --print").output.contains("1337"));
}

#[test]
fn a_full_device_is_an_error_and_costs_no_other_output() {
    let bench = Bench::new();
    let full = || File::create("/dev/full").unwrap();
    let mut pair = bench.command("pair --pcap /dev/full ib_write_lat -n 50 --out_json_file=r.json");
    let outcome = pair.stdout(full()).output().unwrap();
    let errors = String::from_utf8(outcome.stderr).unwrap();
    assert_eq!(outcome.status.code(), Some(1));
    assert!(errors.contains("cannot write \"/dev/full\""), "{errors}");
    assert!(errors.contains("cannot write to standard output"), "{errors}");
    assert!(bench.read("r.json").contains("hermit-perftest-result"));

    let outcome = bench.run("run mr_reg --out_json_file=/dev/full");
    assert!(outcome.status == 1 && outcome.output.contains("tool-result"), "{outcome:#?}");
    let status = bench.command("report").arg("nofile").stderr(full()).status().unwrap();
    assert_eq!(status.code(), Some(1));
}

#[test]
fn a_socket_that_is_in_use_is_not_taken_over() {
    let bench = Bench::new();
    let server = bench.start("run --net listen:link ib_write_lat -n 50").wait_for("Waiting for");
    bench.run("run --net listen:link ib_write_lat").assert_failed(1, &["another program listens"]);
    bench.succeed("run --net connect:link ib_write_lat -n 50 192.0.2.1");
    assert_eq!(server.finish().status, 0);
}

#[test]
#[ignore = "slow"]
fn a_linux_guest_that_runs_out_of_memory_names_what_it_needs() {
    let outcome = Bench::new().run("pair --server linux --memory 192 ib_write_bw -s 64M -n 5");
    assert!(outcome.status == 1 && outcome.remarks.contains("raise --memory to "), "{outcome:#?}");
}
