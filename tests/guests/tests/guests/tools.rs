//! The tools in the image.

use std::fs;

use hermit_perftest_tools::mr_reg_pattern;
use serde_json::Value;

use crate::launcher::Bench;

fn results(bench: &Bench) -> Value {
    serde_json::from_str::<Value>(&bench.read("perftest_out.json")).unwrap()["results"].take()
}

#[test]
fn multi_mr_verifies_every_region() {
    let bench = Bench::new();
    for count in [16, 10_000] {
        let outcome = bench.succeed(&format!("pair multi_mr -c {count} -v"));
        let verdict = format!("At the peer: {count} remote writes, {count} regions verified");
        assert!(outcome.output.contains(&verdict), "{}", outcome.output);
    }
}

#[test]
fn mr_reg_proves_each_kind_of_memory() {
    let bench = Bench::new();
    let by_address = "ibv_reg_mr";
    let by_handle = "ibv_reg_dmabuf_mr";
    let kinds = [
        ("malloc", by_address),
        ("HOST", by_handle),
        ("device", by_handle),
        ("Shared", by_handle),
        ("device -R -S 3M", by_address),
    ];
    for (kind, call) in kinds {
        bench.succeed(&format!("run mr_reg -m {kind} --out_json"));
        let results = results(&bench);
        assert_eq!(results["call"], call, "{kind}");
        assert!(results["write_verified"] == true && results["read_verified"] == true, "{results}");
    }
    bench.run("run mr_reg -m device -d 1").assert_failed(1, &["no PCI device 1"]);
}

#[test]
fn the_written_bytes_are_in_the_hosts_file() {
    let bench = Bench::new();
    let name = "a,b=c d";
    let earlier = Vec::from_iter((0..6000).map(|offset| !mr_reg_pattern(offset)));
    fs::write(bench.folder().join(name), &earlier).unwrap();
    bench.succeed(&format!("run --shared-file '{name}' mr_reg -m shared -S 5000"));
    let found = fs::read(bench.folder().join(name)).unwrap();
    assert_eq!(&found[..16], b"mreg\0\0\0\0mreg\0\0\0\x01");
    assert!(found[..5000].iter().copied().eq((0..5000).map(mr_reg_pattern)));
    assert_eq!(found[5000..6000], earlier[5000..], "what lies beyond the region stays");

    bench.run("run --shared-file unused mr_reg").assert_failed(2, &["-m device or shared"]);
    assert!(!bench.folder().join("unused").exists());
}

#[test]
fn mr_reg_time_sweeps_to_64_mib() {
    let bench = Bench::new();
    let rows = bench.succeed("run mr_reg_time").output;
    assert!(["cycles", "msec", "ibv_dereg_mr"].iter().all(|word| rows.contains(word)), "{rows}");
    bench.succeed("run mr_reg_time -a -s 1M -m pages --out_json");
    let rows = results(&bench)["rows"].take();
    assert_eq!((&rows[6]["size"], &rows[6]["buffers"]), (&(64 << 20).into(), &4.into()));
}

#[test]
fn sample_stream_runs_with_flags_or_with_a_file() {
    let bench = Bench::new();
    let node = "\u{feff}{\r\n \"type\": \"infiniband\",\r\n \"rdma_transport_mode\": \"ud\",\r\n \
                \"in\": {\"poll_mode\": \"Event\"}\r\n}\r\n";
    fs::write(bench.folder().join("it's.json"), node).unwrap();
    for (flags, settings) in [
        ("", "RDMA_PS_TCP, poll mode BUSY"),
        ("--config \"it's.json\"", "RDMA_PS_UDP, poll mode EVENT"),
    ] {
        let outcome = bench.succeed(&format!("pair sample_stream --count 500 {flags} --out_json"));
        assert!(outcome.output.contains(settings), "{}", outcome.output);
        assert_eq!(results(&bench)["streams"][0]["to_sink"]["sent"], 500);
    }

    fs::write(bench.folder().join("wrong.json"), node.replace("poll_mode", "pol_mode")).unwrap();
    for command in ["run", "pair"] {
        bench
            .run(&format!("{command} sample_stream --config wrong.json"))
            .assert_failed(2, &["wrong.json", "4", "pol_mode"]);
        bench
            .run(&format!("{command} sample_stream --config none.json"))
            .assert_failed(2, &["none.json", "No such file"]);
    }
}

#[test]
fn a_tool_in_the_wrong_place_is_told_the_right_one() {
    let bench = Bench::new();
    bench.run("pair mr_reg").assert_failed(2, &["use `run`"]);
    bench.run("pair --server linux multi_mr").assert_failed(2, &["linux-native"]);
    bench
        .run("pair --device connectx-model-ib --server linux-native multi_mr")
        .assert_failed(2, &["InfiniBand"]);
    bench.run("run multi_nr").assert_failed(2, &["ib_write_bw", "multi_mr"]);
}
