//! `run --vfio` on a real kernel: a Linux guest with a virtual IOMMU is the host.

use std::process::Command;

use hermit_perftest::link::{Link, Net, Plug};
use hermit_perftest::spec::{Accelerator, Card, Machine, Product, mac_for};
use hermit_perftest::vm::QEMU;
use hermit_perftest::vm::model::{self, Model};
use hermit_perftest_launch::Cidr;
use hermit_perftest_sim::programs::table_rows;

use crate::comparison::assert_has;
use crate::launcher::{Bench, Running};
use crate::nested::{self, MEMORY_MIB};

fn start_model(link: Link, outer: &mut Command) -> Model {
    let plug = Plug { link, mac: mac_for(Cidr::CLIENT.address), capture: None };
    let machine = Machine {
        card: Card::ConnectxModel,
        product: Product::Cx6dx,
        ..Machine::plain(Accelerator::Tcg)
    };
    Model::start(&machine, MEMORY_MIB, plug, &model::Options::default(), outer).unwrap()
}

/// The peer of the innermost guest.
fn start_peer(bench: &Bench) -> Running {
    let line = "run --idle halt --net listen:link ib_write_bw -s 4K -n 50";
    bench.start(line).wait_for("Waiting for client")
}

/// Follows `init` through its steps, and returns what it printed.
fn check_steps(outer: Command, peer: Running, host_driver: &str, device: &str) -> String {
    let steps = ["doctor", "unbound", "routed", "measured", "killed", "end"];
    let start = |outer: Running, step| outer.wait_for(&format!("== {step}"));
    let log = steps.into_iter().fold(Running::start(outer), start).finish().output;
    let mac = mac_for(Cidr::CLIENT.address);
    let device = format!("Device         : {device}");
    let expected: [(u8, &[&str]); 5] = [
        (0, &["ok       IOMMU"]),
        (1, &[&format!("is bound to {host_driver}, not to vfio-pci")]),
        (1, &["default route, through eth0"]),
        (0, &[&device, "Huge pages      : 2 MiB", "Pinned to       : 0"]),
        (0, &["Waiting for client", "meanwhile vfio-pci, HugePages_Free: 40"]),
    ];
    for (output, (status, words)) in log.split("== ").skip(1).zip(expected) {
        let ending = format!("status {status}, {host_driver} (null) {mac}");
        let is_right = output.contains(&ending) && words.iter().all(|words| output.contains(words));
        assert!(is_right, "no {words:?} or no {ending:?} in\n{log}");
    }
    let peer = peer.finish();
    assert_eq!(peer.status, 0, "{peer:#?}");
    assert_eq!(table_rows(&log), peer.rows(), "{log}");
    log
}

#[test]
#[ignore = "an emulator inside an emulator"]
fn linux_lends_a_virtio_card_to_our_guest_and_gets_it_back() {
    let bench = Bench::new();
    let peer = start_peer(&bench);
    let mut outer = nested::machine(&bench, Command::new(QEMU), include_str!("init"), "ACCEL=tcg");
    let card = format!(
        "virtio-net-pci,netdev=link,romfile=,disable-legacy=on,iommu_platform=on,mac={}",
        mac_for(Cidr::CLIENT.address)
    );
    outer.args(["-netdev", "stream,id=link,server=off,addr.type=unix,addr.path=link"]);
    outer.args(["-device", &card]);
    check_steps(outer, peer, "virtio-pci", "soft0");
}

#[test]
#[ignore = "an emulator inside an emulator"]
fn linux_lends_the_connectx_model_to_our_guest_under_kvm_and_gets_it_back() {
    let bench = Bench::new();
    let peer = start_peer(&bench);
    let mut outer = nested::machine(
        &bench,
        model::qemu().unwrap().command(),
        include_str!("init"),
        "ACCEL=kvm",
    );
    let link = Link::open(
        &Net::Connect(bench.folder().join("link").display().to_string()),
        &Default::default(),
    )
    .unwrap();
    let _model = start_model(link, &mut outer);
    let log = check_steps(outer, peer, "mlx5_core", "mlx5_0");
    assert!(log.contains("mlx5_core, mlx5_0, eth0, IOMMU group"), "{log}");
    assert_has(&log, &["Accelerator     : kvm"]);
}

#[test]
#[ignore = "slow"]
fn linuxs_own_driver_gets_its_settings_back() {
    let bench = Bench::new();
    let mut outer =
        nested::machine(&bench, model::qemu().unwrap().command(), include_str!("tuned-init"), "");
    let [link, _other_end] = Link::cable().unwrap();
    let _model = start_model(link, &mut outer);
    let log = Running::start(outer).wait_for("== used").wait_for("== lent").finish().output;
    let refusal = "has RDMA users on rail0 (ib_write_bw with PID";
    assert_has(
        &log,
        &[
            "tuned with status 0",
            refusal,
            "--eth-mtu 4200 --trust dscp --pfc none --dscp-prio 46:6",
            "VLAN ens1.7",
            "lent with status 0",
            "all is back",
        ],
    );
}
