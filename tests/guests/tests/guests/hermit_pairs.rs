//! Hermit against Hermit: the defaults, and what Debian's perftest on rxe cannot do.

use hermit_perftest_bench::results::Results;

use crate::launcher::Bench;

#[test]
fn the_default_tests_run_in_64_mib_on_either_card_and_under_either_policy() {
    let bench = Bench::new();
    for (options, program, size, iterations) in [
        ("--idle halt", "ib_write_bw", 65536.0, 5000.0),
        ("--idle halt --cpus 2", "ib_write_lat", 2.0, 1000.0),
        ("--idle spin --device soft-transitional", "ib_write_lat", 2.0, 1000.0),
    ] {
        let client = bench.succeed(&format!("pair --memory 64 {options} {program}"));
        assert_eq!(client.rows()[0][..2], [size, iterations]);
        assert!(
            client.remarks.contains(&format!("Idle policy     : {}", &options[7..11]))
                && !client.remarks.contains("note: ")
        );
    }
    assert_eq!(
        bench.succeed("pair --memory 64 --eth-mtu 9000 ib_write_lat -a -n 5").rows().len(),
        23
    );
}

#[test]
fn every_byte_arrives_at_every_path_mtu() {
    let bench = Bench::new();
    let programs =
        ["ib_write_bw", "ib_send_bw", "ib_read_bw", "ib_write_bw --write_with_imm", "ib_write_bw"];
    for (program, mtu) in programs.into_iter().zip([256, 512, 1024, 2048, 4096]) {
        let client = bench.succeed(&format!(
            "pair --eth-mtu 4200 {program} -m {mtu} -s 10001 -n 100 -q 2 -b --data_validation"
        ));
        assert!(
            client.output.contains(&format!(": {mtu}[B]"))
                && client.remarks.contains("all 200 messages were right")
        );
    }
}

#[test]
#[ignore = "slow: it boots many pairs"]
fn what_only_hermit_has_works() {
    let bench = Bench::new();
    let udp = "-J 192.0.2.1 -j 192.0.2.2 -K 7000 -k 9000";
    let cases = [
        ("ib_write_bw -c XRC -b -q 2 -s 3000", 200),
        ("ib_send_bw -c XRC -s 3000", 100),
        ("ib_read_lat -c XRC", 100),
        ("ib_atomic_bw -c XRC", 100),
        ("ib_write_lat --write_with_imm -e", 100),
        ("ib_send_lat --send_with_imm -c UD", 100),
        ("ib_send_bw -b -e -q 16 -s 4096", 1600),
        ("ib_read_bw -s 1024 -q 5 -t 12", 500),
        ("ib_send_bw --credits -r 4 -s 64 --use_hugepages --cqe_poll 3", 100),
        ("ib_write_bw -q 4096 -s 8 -t 20", 409_600),
        ("raw_ethernet_bw", 100),
        (&format!("raw_ethernet_bw -v {udp} --flows 4"), 100),
        (&format!("raw_ethernet_bw -G {udp} --flows 8 --tcp"), 200),
        ("raw_ethernet_lat --vlan_en", 100),
        ("raw_ethernet_burst_lat --burst_size 10 --reply_every 10", 100),
    ];
    for (line, messages) in cases {
        let client = bench.succeed(&format!("pair {line} -n 100"));
        assert!(
            client.rows()[0][1] == f64::from(messages) && !client.remarks.contains("note: "),
            "{line}: {client:#?}"
        );
    }
    assert_eq!(bench.succeed("run raw_ethernet_fs_rate -n 5000").rows()[0][0], 5000.0);
}

#[test]
fn json_lands_on_the_host_under_the_users_own_name() {
    let bench = Bench::new();
    let name = "a \"b\", c$(d) é's.json";
    bench.succeed(&format!(
        "pair ib_write_bw -b --report-both -s 64 -n 100 --out_json_file {}",
        shell_words::quote(name)
    ));
    let results: Results = serde_json::from_str(&bench.read(name)).unwrap();
    assert_eq!((results.bandwidth.len(), results.arguments[7].as_str()), (3, name));
    assert!(
        results.conditions["accelerator"] == "tcg"
            && results.conditions["clock"].contains("ACPI timer")
    );

    let client = bench.succeed("pair ib_write_lat -D 1 --out_json --output latency");
    let results: Results = serde_json::from_str(&bench.read("perftest_out.json")).unwrap();
    assert_eq!((client.output.lines().count(), results.latency[0].window_seconds), (1, Some(1.0)));
}
