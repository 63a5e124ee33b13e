//! `--ipv6`.

use std::collections::BTreeSet;

use hermit_perftest_bench::Program;
use hermit_perftest_sim::World;
use hermit_perftest_sim::programs::{Part, run_parts, succeed};

/// The ethertypes of a test's RoCE packets, and the client's report.
fn ethertypes(line: &str) -> (Vec<u16>, String) {
    let world = World::new(0);
    let log = world.record();
    let [_, client] = succeed(&world, line);
    let log = log.borrow();
    let packets = log.iter().filter(|frame| frame.packet().is_some());
    let types: BTreeSet<_> =
        packets.map(|frame| u16::from_be_bytes([frame.bytes[12], frame.bytes[13]])).collect();
    (Vec::from_iter(types), client.output)
}

#[test]
fn every_program_and_transport_runs_on_the_link_local_gid() {
    let programs = Program::ALL.into_iter().filter(|program| !program.is_raw());
    let others = [
        "ib_write_bw -s 5000 -b -q 2 --data_validation",
        "ib_send_bw -c UD --data_validation",
        "ib_write_lat -c UC",
        "ib_read_bw -c XRC --data_validation",
    ];
    for line in programs.map(|program| program.name).chain(others) {
        let (types, output) = ethertypes(&format!("{line} -n 20 --ipv6"));
        assert_eq!(types, [0x86dd], "{line}");
        assert!(
            output.contains("GID index       : 0\n") && output.contains(" GID: 254:128:"),
            "{output}"
        );
    }
}

#[test]
fn ipv4_stays_the_default_and_carries_rdma_cm() {
    assert_eq!(ethertypes("ib_write_lat -n 5").0, [0x0800]);
    assert_eq!(ethertypes("ib_write_lat -n 5 -x 0").0, [0x86dd]);
    assert_eq!(ethertypes("ib_write_lat -n 5 --ipv6 -z").0, [0x0800, 0x86dd]);
}

#[test]
fn the_longer_header_counts_against_the_mtu() {
    for (ethernet_mtu, flags, path_mtu) in
        [(4164, "", 4096), (4183, "--ipv6", 2048), (4184, "--ipv6", 4096)]
    {
        let world = World::new(0);
        world.ethernet_mtu.set(ethernet_mtu);
        let line = format!("ib_write_bw -c XRC --write_with_imm -s 4096 -n 5 {flags}");
        let [_, client] = succeed(&world, &line);
        assert_eq!(client.results().conditions["mtu"], path_mtu.to_string(), "{ethernet_mtu}");
    }
}

#[test]
fn each_end_names_the_fix_if_only_one_has_it() {
    let parts = ["ib_write_lat --ipv6", "ib_write_lat"].map(Part::new);
    let [server, client] = run_parts(&World::new(0), parts, 5);
    server.assert_failed(1, &["give the peer --ipv6"]);
    client.assert_failed(1, &["link-local", "give this side --ipv6"]);
}
