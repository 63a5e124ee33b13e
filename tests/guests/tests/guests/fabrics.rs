//! Intel's cards, VLANs, QoS and IPoIB, against stock Linux.

use std::fs;
use std::process::Command;

use hermit_perftest::host::apt;
use hermit_perftest::link::Wiring;
use hermit_perftest::linux::OWN_PROGRAM;
use hermit_perftest::spec::{Accelerator, Card, Machine, Role};

use crate::comparison::assert_has;
use crate::debian;
use crate::interoperation::pass_in_both_roles;
use crate::launcher::Bench;
use crate::linux_peer::LinuxPeer;

const VERBS: [&str; 5] = [
    "ib_write_bw -n 200 -s 9001",
    "ib_read_bw -n 20 -s 5001 -o 16",
    "ib_send_lat -n 20 -e",
    "ib_atomic_lat -n 20 -o 16",
    "ib_write_bw -n 20 -s 64 -R",
];

fn pass_on(devices: &[&str], vlan: Option<u16>, ethernet_mtu: u16) {
    let machine = Machine { ethernet_mtu, ..Machine::plain(Accelerator::Tcg) };
    let mut peer = LinuxPeer::boot_in(vlan, machine, &Wiring::default(), OWN_PROGRAM);
    let options = peer.hermit_options.clone();
    for device in devices {
        peer.hermit_options = format!("{options} --device {device}");
        VERBS.iter().for_each(|line| pass_in_both_roles(&mut peer, line));
    }
}

#[test]
#[ignore = "slow: it boots Linux once more"]
fn intels_cards_pass_against_soft_roce_in_both_roles() {
    pass_on(&["e1000e", "igb"], None, 1500);
}

#[test]
#[ignore = "slow: it boots Linux once more"]
fn every_device_passes_against_soft_roce_in_a_vlan_with_jumbo_frames() {
    pass_on(
        &["soft", "e1000e", "igb", "connectx-model", "connectx-model --model cx6dx"],
        Some(100),
        4200,
    );
}

#[test]
fn two_guests_pass_on_each_intel_card_and_tshark_sees_their_tags() {
    let bench = Bench::new();
    for (device, product) in [("e1000e", "82574"), ("igb", "82576")] {
        let line = "--vlan 100 --pcap a.pcap ib_send_bw -S 3 -n 600 -s 2000 --data_validation";
        let outcome = bench.succeed(&format!("pair --device {device} {line}"));
        assert_has(&outcome.remarks, &[product, "VLAN            : 100", "local: 600 messages"]);
        let mut tshark = Command::new("tshark");
        tshark.arg("-r").arg(bench.folder().join("a.pcap"));
        let fields = tshark
            .args("-T fields -E occurrence=f -e vlan.id -e vlan.priority".split(' '))
            .output()
            .unwrap();
        let tags = String::from_utf8(fields.stdout).unwrap();
        assert!(tags.lines().count() > 1200 && tags.lines().all(|tag| tag == "100\t3"), "{tags}");
    }
    let steps = bench.succeed("run --device e1000e selftest card").output;
    assert_has(&steps, &["ok     bring-up: soft0 on Intel 82574", "ok     teardown"]);
}

#[test]
#[ignore = "slow: it boots Linux four times"]
fn every_column_of_a_comparison_has_the_card_the_vlan_and_the_qos() {
    let bench = Bench::new();
    let compare = "compare --details --runs 1 --systems hermit,linux --vlan 7";
    let table = bench.succeed(&format!("{compare} --device e1000e ib_write_lat -n 50")).output;
    assert_has(&table, &["e1000e over", "VLAN 7", "--vlan 7"]);
    let card = "--device connectx-model --model cx6dx --dscp-prio 26:3 --pfc 3 --no-scatter-to-cqe";
    let table = bench.succeed(&format!("{compare} {card} ib_send_lat -n 50 --tclass 106")).output;
    assert_has(&table, &["trust dscp; PFC 3", "--model cx6dx", "--no-scatter-to-cqe"]);
}

#[test]
#[ignore = "slow: it boots Linux on the model once more"]
fn our_ipoib_exchanges_tcp_with_linuxs() {
    let mut peer = LinuxPeer::boot_on(Card::ConnectxModelIb, 1500, OWN_PROGRAM);
    peer.hermit_options += " --device connectx-model-ib";
    VERBS[..4].iter().for_each(|line| pass_in_both_roles(&mut peer, line));
    // Its list of regions takes many full datagrams.
    let line = "multi_mr -c 500 -v";
    peer.pass(Role::Server, line, &format!("{} {line}", hermit_perftest::linux::NATIVE_PATH));
    assert_eq!(peer.shell("ls /sys/class/net | cat"), "ib0\nlo");
}

#[test]
fn an_option_that_the_card_cannot_act_on_is_refused() {
    let bench = Bench::new();
    for (options, words) in [
        ("--pfc 3", "for a ConnectX, not for --device soft"),
        ("--model cx6dx", "--model needs"),
        ("--device connectx-model-ib --model cx6dx", "no InfiniBand port"),
        ("--device connectx-model-ib --vlan 7", "--vlan is for Ethernet"),
        ("--device connectx-model --trust pcp --dscp-prio 26:3", "no effect"),
        ("--device connectx-model --pfc 0,0,0,1,0,0,0,0", "each once"),
        ("--device igb --link shared-memory", "only --link socket"),
        ("--vlan 4095", "from 1 to 4094"),
    ] {
        bench.run(&format!("pair {options} ib_write_lat")).assert_failed(2, &[words]);
    }
}

/// The counterpart of `cargo bench -p connectx-rig`. With `--nocapture` it shows the counts.
#[test]
#[ignore = "slow: it boots Linux on the model once more"]
fn rdma_cores_instructions_for_a_post_and_a_poll_can_be_counted() {
    let folder = tempfile::tempdir().unwrap();
    let tree = apt::unpacked("verbs", &[&debian::own_release()], &["libibverbs-dev"]).unwrap();
    let libraries = tree.join("usr/lib/x86_64-linux-gnu");
    let mut cc = Command::new("cc");
    cc.args([
        "-O2",
        "-Wall",
        "-Werror",
        concat!(env!("CARGO_MANIFEST_DIR"), "/instructions.c"),
        "-o",
        "count",
    ]);
    cc.arg("-I").arg(tree.join("usr/include")).arg(libraries.join("libibverbs.so.1"));
    assert!(cc.arg("-Wl,--allow-shlib-undefined").current_dir(&folder).status().unwrap().success());
    let program = fs::read(folder.path().join("count")).unwrap();
    let mut peer = LinuxPeer::boot_on(Card::ConnectxModel, 1500, &program);
    let counts = peer.shell(hermit_perftest::linux::NATIVE_PATH);
    println!("{counts}");
    let totals = counts.lines().filter_map(|row| row.split(' ').next_back()?.parse::<u32>().ok());
    // The card itself needs 62.
    assert_eq!(totals.filter(|&total| total > 62).count(), 4, "{counts}");
}
