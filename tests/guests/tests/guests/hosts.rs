//! `compare --hosts` over real ssh, with real guests.
//!
//! Each host is a folder, an sshd on ssh's own pipes, and a network namespace. Its sysfs is fake,
//! its guests get an emulated card, and its native runs print a recording.

use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use hermit_perftest::vm::QEMU;
use rustix::process::{Pid, Signal, kill_process};

use crate::comparison::{assert_has, each, stored};
use crate::launcher::{Bench, TIMEOUT};
use crate::passthrough::fake_host::{CARD, FakeHost, assert_same_lines};
use crate::passthrough::restoring::tuned_network;
use crate::wire::{CAPTURE, tshark};

const COMPARE: &str =
    "compare --details --runs 1 --hosts a,b --vfio 3b:00.0 --ssh 'ssh -F config' --json c.json";
const SCRIPTS: [(&str, &str); 4] = [
    ("sshd", include_str!("hosts/sshd")),
    ("session", include_str!("hosts/session")),
    (QEMU, include_str!("hosts/qemu")),
    ("taskset", include_str!("hosts/taskset")),
];

/// `networks` are the shell commands that set up each host's interface. The hosts are named a, b and so on.
pub fn hosts<const N: usize>(bench: &Bench, networks: [&str; N]) -> [FakeHost; N] {
    let here = bench.folder().display();
    let mut keygen = Command::new("ssh-keygen");
    let made =
        keygen.args(["-q", "-t", "ed25519", "-N", "", "-f", &format!("{here}/key")]).status();
    assert!(made.expect("openssh-client is installed").success());
    let mut config = format!(
        "User tester\nIdentityFile {here}/key\nIdentitiesOnly yes\nIdentityAgent none\nBatchMode yes\n\
         UserKnownHostsFile {here}/known\nStrictHostKeyChecking accept-new\nLogLevel ERROR\n"
    );
    let hosts = std::array::from_fn(|side| {
        let host = FakeHost::on(bench.another());
        let root = host.bench.folder().display().to_string();
        config += &format!(
            "Host {}\nProxyCommand {root}/bin/sshd {root}\n",
            char::from(b'a' + side as u8)
        );
        for (name, script) in SCRIPTS {
            host.install(name, script);
        }
        host.install("ib_write_lat", "#!/bin/sh\necho Version: 6.06\nexit 1\n");
        host.shell("mkdir login opt; cp bin/ib_write_lat opt; mv bin/ib_write_lat login");
        host.write("passwd", &format!("tester:x:1000:1000::{root}:/bin/sh\n"));
        host.write(
            "sshd_config",
            &format!(
                "HostKey {here}/key\nAuthorizedKeysFile {here}/key.pub\nStrictModes no\n\
                 ForceCommand unshare -Urn bin/session\n"
            ),
        );
        for (attribute, value) in [
            ("vendor", "0x1af4"),
            ("device", "0x1041"),
            ("numa_node", "-1"),
            ("infiniband/card7/ports/1/state", "4: ACTIVE"),
            ("infiniband/card7/ports/1/link_layer", "Ethernet"),
        ] {
            host.set(CARD, attribute, value);
        }
        // Its CPUs must be real, since QEMU is pinned to one.
        let status = fs::read_to_string("/proc/self/status").unwrap();
        let cpus = status.lines().find(|line| line.starts_with("Cpus_allowed_list")).unwrap();
        host.write("proc/self/status", cpus);
        let [own, peer] = [side, side ^ 1].map(|end| format!("{here}/end{end}"));
        let netdev = format!(
            "dgram,id=link,local.type=unix,local.path={own},remote.type=unix,remote.path={peer}"
        );
        host.write("netdev", &netdev);
        host.write("mac", &format!("02:00:00:00:00:0{side}"));
        host.write("network", &format!("ip link set dev ens1 mtu 4200\n{}", networks[side]));
        host.write(
            "table",
            &include_str!("../../../../qemu/report/tests/files/stock-lat.txt")
                .replace("1024[B]", "4096[B]"),
        );
        // Every column must report the same inline size and path MTU.
        host.write(
            "result",
            &include_str!("../../../../qemu/report/tests/files/result-lat.json")
                .replace("\"220\"", "\"0\"")
                .replace("\"1024\"", "\"4096\""),
        );
        fs::create_dir(format!("{root}/tmp")).unwrap();
        host
    });

    // No other name may lead anywhere.
    fs::write(bench.folder().join("config"), config + "Host *\nProxyCommand false\n").unwrap();
    hosts
}

pub fn wait_for(host: &FakeHost, file: &str) {
    let deadline = Instant::now() + TIMEOUT;
    while !host.bench.folder().join(file).exists() {
        assert!(Instant::now() < deadline, "no {file}: {}", host.bench.read("sshd.log"));
        thread::sleep(Duration::from_millis(20));
    }
}

#[track_caller]
pub fn assert_restored(hosts: &[FakeHost]) {
    for host in hosts {
        wait_for(host, "after");
        assert_same_lines(&host.bench.read("before"), &host.bench.read("after"));
        assert!(host.is_untouched(CARD));
        assert_eq!(fs::read_dir(host.bench.folder().join("tmp")).unwrap().count(), 0);
    }
}

const UP: &str = "ip link set dev ens1 up; ip address add 198.51.100.8/24 dev ens1";

#[test]
#[ignore = "slow: it boots Linux on both hosts"]
fn every_system_has_the_cards_in_turn_and_the_hosts_are_restored() {
    let bench = Bench::new();
    let hosts = hosts(&bench, [&tuned_network(), UP]);
    let append = "--linux-append 'x=\"$(touch oops); y\"'";
    let table = bench.succeed(&format!("{COMPARE} {append} ib_write_lat -n 20")).output;
    assert_has(
        &table,
        &["what the virtual machine costs", "4096 bytes", "$(touch oops)", "emulated"],
    );
    assert_restored(&hosts);

    let json = stored(&bench, "c.json");
    assert_has(&json.to_string(), &["perftest's protocol 6.06 (/", "/login/ib_write_lat)"]);
    let linux = [
        "Linux, same stack (spin)",
        "Linux, same stack (halt)",
        "Linux, our loops (spin)",
        "Linux (spin)",
    ];
    let names = ["Hermit (spin)", "Hermit (halt)"]
        .map(String::from)
        .into_iter()
        .chain(linux.map(|it| format!("Native {it}")));
    let names = Vec::from_iter(names.chain(linux.map(String::from)));
    assert_eq!(each(&json["systems"], "name"), names.iter().collect::<Vec<_>>());
    let runs = &json["tests"][0]["figures"][0]["runs"];
    assert!((0..10).all(|system| runs[system][0].as_f64().unwrap() > 0.0) && runs[5][0] == 345.45);
    for host in &hosts {
        assert_eq!(host.bench.read("drivers"), "vfio-pci\n".repeat(3));
        let native = host.bench.read("native");
        assert_eq!(native.matches("mlx5_core").count(), 2);
        let is_on_vfio =
            |line: &str| line.starts_with("vfio-pci") && line.contains("--vfio 0000:3b:00.0");
        assert!(native.lines().any(is_on_vfio), "{native}");
    }
    let [ours, stock] = ["--inline_size=0 --out_json", "-U --inline_size=0"]
        .map(|flags| format!("ib_write_lat --ib-dev=card7 {flags} -n 20 198.51.100.7\n"));
    assert_has(
        &hosts[1].bench.read("native"),
        &[&format!("/native --records {ours}"), &format!("/login/{stock}")],
    );
}

#[test]
fn a_killed_comparison_keeps_its_results_and_the_hosts_restore_themselves() {
    let bench = Bench::new();
    let hosts = hosts(&bench, ["", ""]);
    // With this seed native Linux comes first.
    let options = "--systems hermit,linux --seed 1 --perftest-dir opt";
    let running = bench.start(&format!("{COMPARE} {options} ib_write_lat -n 20"));
    hosts.iter().for_each(|host| wait_for(host, "drivers"));
    assert!(!hosts[0].is_untouched(CARD));
    kill_process(Pid::from_raw(running.id() as i32).unwrap(), Signal::KILL).unwrap();
    assert_restored(&hosts);

    assert_has(
        &hosts[1].bench.read("native"),
        &["192.0.2.2/24", "/opt/ib_write_lat ", "-n 20 192.0.2.1"],
    );
    let json = stored(&bench, "c.json");
    assert!(
        json["error"] == "it was interrupted"
            && json["tests"][0]["figures"][0]["runs"][2][0] == 345.45,
        "{json:#}"
    );
}

#[test]
fn cards_in_two_networks_are_found_by_name_with_their_groups_and_need_a_route_each() {
    let bench = Bench::new();
    let routed = |own: u8| {
        format!(
            "ip link set dev ens1 up; ip address add 10.{own}.0.7/24 dev ens1
ip route add default via 10.{own}.0.1 table 101; ip rule add from 10.{own}.0.7 table 101"
        )
    };
    let hosts = hosts(&bench, [&routed(1), UP]);
    hosts[0].add_function("0000:3b:00.1", "15b3:1017:020000", "mlx5_core", 40);
    let line = COMPARE.replace("3b:00.0", "ens1,card7") + " --dry-run --pin none ib_write_lat";
    let outcome = bench.run(&line);
    outcome.assert_failed(1, &["b: no route leads from 198.51.100.8 to 10.1.0.7"]);
    assert!(!outcome.remarks.contains("a: "), "{outcome:#?}");

    hosts[1].write("network", &format!("ip link set dev ens1 mtu 4200; {}", routed(2)));
    assert_has(&bench.succeed(&line).output, &["a: 0000:3b:00.1 would go from mlx5_core"]);
    bench.run(&line.replace("--pin none", "--pin 0,77")).assert_failed(1, &["b: --pin takes"]);
}

#[test]
#[ignore = "slow: it boots Linux on both hosts"]
fn guests_get_a_routed_hosts_gateway() {
    let bench = Bench::new();
    // Each is the other's router, so that the guests need no third machine.
    let routed = |own: u8, other: u8| {
        format!(
            "ip link set dev ens1 up; ip address add 10.0.0.{own}/{} dev ens1; ip route add 10.0.0.{other} via 10.0.0.{other}",
            23 + own
        )
    };
    let hosts = hosts(&bench, [&routed(1, 2), &routed(2, 1)]);
    let table =
        bench.succeed(&format!("{COMPARE} --systems hermit,linux ib_write_lat -n 20")).output;
    assert_has(&table, &["the server has router 10.0.0.2", "the client has router 10.0.0.1"]);
    assert_restored(&hosts);
}

#[test]
#[ignore = "slow: it boots Linux on both hosts"]
fn every_system_is_in_the_vlan_that_has_the_address_or_that_is_asked_for() {
    let tagged = |own: u8| {
        format!(
            "ip link set dev ens1 up; ip link add link ens1 name ens1.7 type vlan id 7
ip link set dev ens1.7 up; ip address add 198.51.100.{own}/24 dev ens1.7"
        )
    };
    for (networks, options, native) in [
        ([&*tagged(7), &*tagged(8)], "--systems hermit,linux", "-n 20 198.51.100.7"),
        (["", ""], "--systems hermit,linux-same-stack,linux --vlan 7", "-n 20 192.0.2.1"),
    ] {
        let bench = Bench::new();
        let hosts = hosts(&bench, networks);
        for host in &hosts {
            host.install("ip", include_str!("hosts/ip"));
            host.write(CAPTURE, "");
        }
        let table = bench.succeed(&format!("{COMPARE} {options} ib_write_lat -n 20")).output;
        assert_has(&table, &["VLAN 7"]);
        assert_restored(&hosts);
        assert_has(&hosts[1].bench.read("native"), &[native]);
        let tags = tshark(&hosts[1].bench, "infiniband", "vlan.id");
        assert!(tags.len() >= 40 && tags.iter().all(|id| id == "7"), "{tags:?}");
    }
}

#[test]
fn an_obstacle_on_either_host_is_named_before_anything_changes() {
    let bench = Bench::new();
    let hosts = hosts(&bench, [UP, ""]);
    for (line, status, words) in [
        (format!("{COMPARE} ib_write_lat"), 1, "198.51.100.8/24 and none"),
        (
            format!("{COMPARE} ib_write_lat").replace("3b:00.0", "3b:00.0,3c:00.0"),
            1,
            "b: this host has no PCI function",
        ),
        (COMPARE.replace("a,b", "unknown,b"), 1, "unknown: the ssh session has ended"),
        (COMPARE.replace("a,b", "a,-oProxyCommand=x"), 2, "two names"),
        (COMPARE.replace("a,b", "a"), 2, "two names"),
    ] {
        let outcome = bench.run(&line);
        assert!(
            outcome.status == status && outcome.remarks.contains(words),
            "{line}: {outcome:#?}"
        );
    }
    assert_restored(&hosts);
    assert!(!hosts[0].bench.folder().join("native").exists());
}

#[test]
fn a_dry_run_lists_the_changes_and_every_obstacle_on_both_hosts() {
    let bench = Bench::new();
    let hosts = hosts(&bench, [&tuned_network(), UP]);
    let changes = bench.succeed(&format!("{COMPARE} --dry-run ib_write_lat")).output;
    let moves =
        ["a", "b"].map(|host| format!("{host}: {CARD} would go from mlx5_core to vfio-pci"));
    assert_has(&changes, &[&moves[0], &moves[1], "nexthop id 3 group", "address 198.51.100.8/24"]);
    assert_restored(&hosts);

    hosts[0].write("network", &format!("{UP}; ip route add default via 198.51.100.1 table 7"));
    hosts[1]
        .write("network", "ip link set dev ens1 mtu 9000; ip link add mv0 link ens1 type macvlan");
    hosts[1].set(CARD, "sriov_numvfs", "2");
    for dry_run in ["--dry-run", ""] {
        let outcome =
            bench.run(&format!("{COMPARE} {dry_run} --perftest-dir opt,none ib_write_lat"));
        let obstacles = [
            "a: 0000:3b:00.0 carries a default route",
            "b: 0000:3b:00.0 has other devices on top of ens1 (mv0)",
            "b: 0000:3b:00.0 has 2 VFs",
            "b: the native runs need ib_write_lat, not found in /",
            "MTUs are 1500 and 9000",
            "198.51.100.8/24 and none",
        ];
        assert_has(&outcome.remarks, &obstacles);
        assert_eq!(outcome.status, 1);
    }
    for file in ["native", "drivers"] {
        assert!(hosts.iter().all(|host| !host.bench.folder().join(file).exists()));
    }
    assert!(!bench.folder().join("c.json").exists());
}
