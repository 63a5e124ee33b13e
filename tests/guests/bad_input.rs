//! Each fault gives one clear message and a status that is not 0.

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
    std::fs::write(bench.folder().join("precious"), "kept").unwrap();
    let cases = [
        ("run ib_write_lat", "no virtio-net card found; give the guest a link with --net"),
        ("run --memory 64 --net listen:link ib_write_bw -s 100M", "too little memory"),
        ("run --net connect:nowhere ib_write_lat", "start the other guest first"),
        ("run --net listen:precious ib_write_lat", "is not a socket"),
        ("run --net tap:no-such-tap ib_write_lat", "ip tuntap add no-such-tap"),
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
    for (kind, words) in [("panic", "selftest asked for it"), ("fault", "Invalid Opcode")] {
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
