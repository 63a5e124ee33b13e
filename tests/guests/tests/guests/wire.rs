//! Our packets, as Wireshark's dissectors read them.

use std::collections::BTreeSet;
use std::process::Command;

use crate::ipv6_and_groups::{IPV4_GROUP, IPV6_GROUP};
use crate::launcher::Bench;

pub const CAPTURE: &str = "a,b.pcap";

/// One field of each packet that matches.
pub fn tshark(bench: &Bench, filter: &str, field: &str) -> Vec<String> {
    // These take our payloads for their own protocols.
    let guessers =
        ["rpcordma", "smb_direct", "nvme-rdma", "iser", "smc", "lnet", "infiniband_sdp", "fcoib"]
            .map(|name| ["--disable-protocol", name]);
    let checksums = ["ip", "udp", "tcp"].map(|name| format!("-o{name}.check_checksum:TRUE"));
    let output = Command::new("tshark")
        .args(["-n", "-r", CAPTURE, "-Y", filter, "-T", "fields", "-e", field])
        .args(guessers.as_flattened())
        .args(checksums)
        // RoCEv2 has no UDP checksum, over IPv6 either.
        .arg("-oudp.ignore_ipv6_zero_checksum:TRUE")
        .current_dir(bench.folder())
        .output()
        .expect("tshark is missing; tests/run installs it");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).lines().map(String::from).collect()
}

fn capture(bench: &Bench, line: &str) {
    bench.succeed(&format!("pair --pcap {CAPTURE} {line} -n 5"));
    let faulty = "_ws.malformed || _ws.expert.severity >= error || ip.checksum.status == 0 || udp.checksum.status == 0 || tcp.checksum.status == 0 || icmpv6.checksum.status == 0 || igmp.checksum.status == 0";
    assert_eq!(tshark(bench, faulty, "frame.number"), [""; 0], "{line}");
}

#[test]
#[ignore = "slow: it starts tshark for each test"]
fn no_packet_is_malformed_and_each_has_the_opcode_of_its_test() {
    let bench = Bench::new();
    let cases: [(&str, &[u8]); 9] = [
        ("ib_write_lat", &[10, 17]),
        ("ib_write_bw -s 2501", &[6, 7, 8, 17]),
        ("--server linux ib_write_bw -s 2501", &[6, 7, 8, 17]),
        ("ib_read_bw -s 2501", &[12, 13, 14, 15]),
        ("ib_send_bw -s 2501 --send_with_imm", &[0, 1, 3, 17]),
        ("ib_atomic_lat -A CMP_AND_SWAP", &[18, 19]),
        ("ib_write_bw -c UC -s 1025 --write_with_imm", &[0x26, 0x29]),
        ("ib_send_lat -c UD -s 64", &[0x64]),
        ("ib_write_lat -c XRC -s 64", &[0xaa, 0xb1]),
    ];
    for (line, expected) in cases {
        capture(&bench, line);
        let opcodes = tshark(&bench, "udp.dstport == 4791", "infiniband.bth.opcode");
        let opcodes: BTreeSet<u8> = opcodes.iter().map(|opcode| opcode.parse().unwrap()).collect();
        assert_eq!(Vec::from_iter(opcodes), expected, "{line}");
        if line.ends_with("write_bw -s 2501") {
            assert!(
                tshark(&bench, "infiniband.reth", "infiniband.reth.dmalen")
                    .iter()
                    .all(|length| length == "2501")
            );
        }
    }
}

#[test]
fn ipv6_and_multicast_packets_are_well_formed() {
    let bench = Bench::new();
    capture(&bench, "ib_write_bw -s 2501 --ipv6 --tclass 104 --flow_label 0x12345");
    let first = "ipv6.src == fe80::c0ff:fe00:202 && ipv6.tclass == 104 && ipv6.flow == 0x12345 && infiniband.reth";
    assert_eq!(tshark(&bench, first, "infiniband.reth.dmalen"), ["2501"; 5]);
    assert!(!tshark(&bench, "icmpv6.type == 136", "frame.number").is_empty());

    for (flags, group, report) in [
        (IPV6_GROUP, "eth.dst == 33:33:00:01:00:02 && ipv6.dst == ff0e::1:2", "icmpv6.type == 131"),
        (
            IPV4_GROUP,
            "eth.dst == 01:00:5e:01:02:03 && ip.dst == 239.1.2.3",
            "igmp.maddr == 239.1.2.3",
        ),
    ] {
        capture(&bench, &format!("ib_send_bw -g {flags}"));
        assert_eq!(
            tshark(&bench, &format!("{group} && udp"), "infiniband.bth.destqp"),
            ["0xffffff"; 5]
        );
        assert!(!tshark(&bench, report, "frame.number").is_empty(), "{report}");
    }
}

#[test]
fn raw_frames_are_well_formed() {
    let bench = Bench::new();
    capture(
        &bench,
        "raw_ethernet_bw -s 99 --vlan_pcp 5 -J 192.0.2.1 -j 192.0.2.2 -K 50000 -k 50100 --flows 2 \
         --rate_limit 20 --rate_units p",
    );
    assert_eq!(
        tshark(&bench, "vlan.priority == 5 && udp.checksum.status == 1", "udp.dstport"),
        ["50000", "50001", "50000", "50001", "50000"]
    );
    capture(
        &bench,
        "raw_ethernet_lat -s 200 --raw_ipv6 --tcp -J 2001:db8::1 -j 2001:db8::2 -K 50000 -k 50100",
    );
    assert_eq!(
        tshark(&bench, "ipv6.src == 2001:db8::1 && tcp.checksum.status == 1", "tcp.srcport"),
        ["50000"; 5]
    );
}

#[test]
#[ignore = "slow: it captures many runs"]
fn the_floor_sends_the_frames_that_the_transport_does() {
    const ACK_LEN: &str = "62";
    let bench = Bench::new();
    for line in [
        "ib_write_lat",
        "ib_write_bw -s 2501",
        "ib_send_bw -s 1100",
        "ib_read_bw -s 2501",
        "ib_atomic_lat",
    ] {
        let [transport, floor] =
            [("soft0", "udp.dstport == 4791"), ("floor0", "eth.type == 0x88b5")].map(
                |(device, filter)| {
                    bench.succeed(&format!("pair --pcap {CAPTURE} {line} -n 5 -d {device}"));
                    let mut lengths = tshark(&bench, filter, "frame.len");
                    lengths.sort();
                    // How many requests one ACK answers depends on the timing.
                    lengths.dedup_by(|one, other| one == other && one == ACK_LEN);
                    lengths
                },
            );
        assert!(transport.len() >= 10, "{line}");
        assert_eq!(floor, transport, "{line}");
    }
    let refused = bench.run("pair ib_write_bw -q 2 -d floor0");
    assert!(refused.status == 1 && refused.remarks.contains("one RC queue pair"), "{refused:#?}");
}
