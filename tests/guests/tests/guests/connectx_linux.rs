//! Stock Linux on the ConnectX model: its mlx5 driver and perftest are what the model answers to.

pub mod duo;

use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use connectx_model::probe::{self, Claim};
use connectx_model::{Record, reference};
use hermit_perftest::linux::{self, OwnLinux};
use hermit_perftest::spec::{Card, Product};
use hermit_perftest_sim::programs::table_rows;
use rustix::process::{Pid, Signal, kill_process};

use self::duo::Duo;
use crate::debian;
use crate::launcher::{Bench, Running, TIMEOUT};

impl Duo {
    fn pass_and_record(&mut self, prefix: &str, server: usize, line: &str) {
        self.record(&format!("{prefix}{line}"), server, |duo| duo.pass(server, line));
    }

    /// They get the GID index 2.
    fn give_ipv6_addresses(&mut self) {
        for (guest, host) in self.guests.iter_mut().zip(1..) {
            guest.shell(&format!(
                "ip addr add 2001:db8::{host}/64 dev eth0; \
                 until grep -qs ^2001 /sys/class/infiniband/*/ports/1/gids/2; do usleep 20000; done"
            ));
        }
    }

    /// Sends a file of 2 MB by TCP, which takes segmentation and checksums on the card.
    fn copy_file(&mut self, from: usize) {
        let fetch = format!("nc {} 99 -e sh -c 'cat >/tmp/copy'", self.guests[from].address);
        self.run(
            from,
            ["nc -l -p 99 -e cat /bin/busybox", &format!("{fetch}; cmp /tmp/copy /bin/busybox")],
        );
    }

    fn frames(&self, filter: &str) -> usize {
        let mut tshark = Command::new("tshark");
        tshark.arg("-r").arg(self.bench.folder().join("link.pcap")).args(["-Y", filter]);
        let checks = ["ip.check_checksum:TRUE", "tcp.check_checksum:TRUE"];
        let output = tshark.args(checks.iter().flat_map(|check| ["-o", check])).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        output.stdout.iter().filter(|&&byte| byte == b'\n').count()
    }
}

#[test]
fn the_models_fields_and_opcodes_are_those_of_linuxs_header() {
    let headers = linux::mlx5_headers().unwrap();
    let mut claims = probe::claims_of_the_model();
    assert!(claims.len() > 1000);
    // The probe must be able to fail.
    claims.extend(Claim::field("qpc", "remote_qpn", 0xa0, 24));
    assert_eq!(
        probe::check(&headers, &claims).unwrap(),
        ["offsetof(struct mlx5_ifc_qpc_bits, remote_qpn) is 0xa8, not 0xa0"]
    );
}

#[test]
#[ignore = "slow: it boots Linux once more"]
fn linux_on_the_model_passes_against_linux_on_soft_roce() {
    let mut duo = Duo::boot([(Card::ConnectxModel, &[]), (Card::Soft, &[])]);
    // rxe would ask for 128 outstanding reads, and a ConnectX has 16.
    for line in [
        "ib_write_bw -n 20",
        "ib_write_lat -n 20",
        "ib_read_bw -n 20 -o 16",
        "ib_send_lat -n 20",
        "ib_atomic_lat -n 20 -o 16",
    ] {
        (0..2).for_each(|server| duo.pass_and_record("", server, line));
    }
    for (server, line) in [
        (1, "ib_read_lat -n 20 -o 16"),
        (1, "ib_send_bw -n 20"),
        (1, "ib_atomic_bw -n 20 -o 16 -A CMP_AND_SWAP"),
        (1, "ib_write_lat -n 20 -s 200 -I 200"),
        (1, "ib_write_bw -n 20 -c UC -s 3000"),
        (0, "ib_send_lat -n 20 -c UC"),
        (0, "ib_send_lat -n 20 -c UD"),
        (0, "ib_send_bw -n 600 -s 3000 --use-srq -q 2"),
    ] {
        duo.pass_and_record("", server, line);
    }
    // rxe drops a packet whose ICRC is wrong.
    duo.give_ipv6_addresses();
    duo.pass_and_record("", 1, "ib_write_bw -n 20 -s 3000 -x 2");
    duo.pass_and_record("", 0, "ib_send_lat -n 20 -c UD -x 2");
    // perftest's own group is interface-local, and rxe keeps that off the link.
    let group = "-M 255:14:0:0:0:0:0:0:0:0:0:0:0:0:1:2";
    duo.pass_and_record("", 0, &format!("ib_send_bw -n 20 -s 200 -c UD -x 2 -g {group}"));
    duo.check_recorded();
    duo.pass(0, "ib_send_bw -n 20 -s 64 -e");
    duo.pass(1, "ib_read_lat -n 20 -o 16 -e");
    duo.pass(0, "ib_write_bw -n 20 -s 64 -R");
    for server in 0..2 {
        // rping checks the data of its sends, reads and writes.
        let flags = format!("-C 5 -S 9000 -V -a {}", duo.guests[server].address);
        duo.run(server, [&format!("rping -s {flags}"), &format!("rping -c {flags}")]);
        duo.copy_file(server);
    }
    duo.run(0, ["udaddy", "udaddy -s 192.0.2.1"]);

    let records = duo.guests[0].records();
    let count = |wanted: &str| {
        records.iter().filter_map(Record::essence).filter(|(name, _)| name == wanted).count()
    };
    assert!(count("LSO") > 0, "TCP had the card cut no segment");
    assert!(count("MANAGE_PAGES") > 2, "no pages were asked for by event");
    assert!(
        records
            .iter()
            .any(|record| matches!(record, Record::BlueFlame { queue } if *queue > 0x1001))
    );
    duo.guests[0].unload();

    assert!(duo.frames("ip.src == 192.0.2.1 && infiniband") > 3000);
    assert!(duo.frames("ipv6.src == 2001:db8::1 && infiniband") >= 80);
    // Linux writes a TCP checksum of 0 as 0xffff, which is as right, and which tshark refuses.
    let is_wrong =
        "ip.checksum.status == 0 || (tcp.checksum.status == 0 && tcp.checksum != 0xffff)";
    assert_eq!(duo.frames(is_wrong), 0);
}

#[test]
#[ignore = "slow: it boots Linux twice"]
fn linux_on_a_virtual_function_passes_xrc_dc_and_raw_ethernet_against_a_physical_one() {
    let mut duo = Duo::boot([(Card::ConnectxModelVf, &[]), (Card::ConnectxModel, &[])]);
    duo.pass(0, "ib_write_bw -n 20 -s 3000");
    duo.pass(1, "ib_read_bw -n 20 -s 3000");
    for connection in ["XRC", "DC"] {
        let programs = ["ib_write_bw", "ib_read_bw", "ib_send_bw", "ib_atomic_bw"];
        for (server, program) in [0, 1, 0, 1].into_iter().zip(programs) {
            duo.pass_and_record("", server, &format!("{program} -n 20 -c {connection}"));
        }
    }

    let macs = ["02:00:c0:00:02:01", "02:00:c0:00:02:02"];
    let paced = "--rate_limit=10 --rate_units=M --rate_limit_type=PP";
    for (server, to, flags) in
        [(0, macs[0], ["", ""]), (1, "02:00:c0:00:02:77", ["--promiscuous", paced])]
    {
        let line = "raw_ethernet_bw -n 200 -s 200";
        let from = macs[1 - server];
        let scripts = [
            format!("{line} -F --server -B {} -E {from} {}", macs[server], flags[0]),
            format!("{line} -F --client -B {from} -E {to} {}", flags[1]),
        ];
        duo.record(format!("{line} {}", flags[1]).trim(), server, |duo| {
            let [received, _] = duo.run(server, [&scripts[0], &scripts[1]]);
            assert_eq!(table_rows(&received)[0][..2], [200.0, 200.0]);
        });
    }
    duo.check_recorded();
    let steps = reference::steps(&duo.guests[0].records(), None);
    assert!(
        steps.iter().any(|(_, fields)| fields.contains_key("ctx.packet_pacing_rate_limit_index"))
    );

    let line = "raw_ethernet_bw -n 200 -s 200";
    let paced = "--rate_limit 1 --rate_limit_type PP --burst_size 8 --typical_pkt_size 200";
    let ours = format!("{} {line} --client -E {} {paced}", linux::NATIVE_PATH, macs[0]);
    duo.run(0, [&format!("{line} -F --server -B {} -E {}", macs[0], macs[1]), &ours]);
    let entry = "ctx.burst_upper_bound=0x640 ctx.rate_limit=0xf4240 ctx.typical_packet_size=0xc8";
    assert!(duo.guests[1].records().iter().any(|record| record.to_string().contains(entry)));
    duo.guests.iter_mut().for_each(duo::Guest::unload);
}

#[test]
#[ignore = "slow: it boots Linux once more"]
fn linux_on_infiniband_finds_its_lid_with_and_without_ib_virt_and_passes() {
    let card = Card::ConnectxModelIb;
    let mut duo = Duo::boot([(card, &[]), (card, &["--no-ib-virt"])]);
    for (guest, lid) in duo.guests.iter_mut().zip(["201", "202"]) {
        let port =
            guest.shell("cd /sys/class/infiniband/mlx5_0/ports/1; cat link_layer state lid gids/0");
        assert_eq!(
            port,
            format!("InfiniBand\n4: ACTIVE\n0x{lid}\nfe80:0000:0000:0000:0002:c903:0000:0{lid}")
        );
    }
    for (server, line) in [
        (0, "ib_write_bw -n 20"),
        (1, "ib_read_bw -n 20"),
        (0, "ib_atomic_lat -n 20"),
        (1, "ib_send_lat -n 20 -c UD -s 4096"),
        (0, "ib_send_lat -n 20 -c UD -x 0"),
        (1, "ib_send_bw -n 20 -c DC"),
        (0, "ib_write_bw -n 20 -s 64 --rate_limit=25 --rate_units=g --rate_limit_type=HW"),
    ] {
        duo.pass_and_record("on InfiniBand ", server, line);
    }
    let limited = "ib_write_bw -n 20 --rate_limit 10 --rate_limit_type HW 192.0.2.1";
    duo.run(0, ["ib_write_bw -n 20 -F", &format!("{} {limited}", linux::NATIVE_PATH)]);
    let is_limited = |record: &Record| record.to_string().contains("path.stat_rate=0x8");
    assert!(duo.guests[1].records().iter().any(is_limited));
    duo.check_recorded();
    duo.guests.iter_mut().for_each(duo::Guest::unload);
}

/// Debian 12's Linux 6.1 and Debian 13's 6.12.
fn kernels() -> [OwnLinux; 2] {
    ["bookworm", "trixie"].map(|release| {
        let system = debian::system(release);
        OwnLinux {
            kernel: Some(debian::kernel_in(&system)),
            modules: Some(system),
            ..OwnLinux::default()
        }
    })
}

const VERBS: [&str; 6] = [
    "ib_write_bw -n 20 -s 3000",
    "ib_write_lat -n 20",
    "ib_read_bw -n 20 -s 3000",
    "ib_send_lat -n 20",
    "ib_send_lat -n 20 -c UD",
    "ib_atomic_lat -n 20",
];

#[test]
#[ignore = "slow: it boots Linux twice"]
fn linux_on_a_connectx_6_dx_is_recorded() {
    let card = (Card::ConnectxModel, &[][..]);
    let mut duo = Duo::boot_on(Product::Cx6dx, &OwnLinux::default(), [card; 2]);
    let others = [
        "ib_write_bw -n 20 --disable_pcie_relaxed",
        "ib_send_bw -n 20 -c XRC",
        "ib_write_bw -n 20 -c DC",
    ];
    for line in VERBS.into_iter().chain(others) {
        duo.pass_and_record("on a ConnectX-6 Dx ", 0, line);
    }
    duo.check_recorded();
}

#[test]
#[ignore = "slow: it boots Linux eight times"]
fn two_kernels_accept_both_products_as_physical_and_virtual_functions() {
    for (linux, release) in kernels().iter().zip(["6.1.", "6.12."]) {
        for product in [Product::Cx6dx, Product::Cx4] {
            let mut duo = Duo::boot_on(
                product,
                linux,
                [(Card::ConnectxModel, &[]), (Card::ConnectxModelVf, &[])],
            );
            assert!(duo.guests[0].shell("uname -r").starts_with(release));
            VERBS.iter().zip([0, 1].repeat(3)).for_each(|(line, server)| duo.pass(server, line));
            duo.guests.iter_mut().for_each(duo::Guest::unload);
        }
    }
}

#[test]
#[ignore = "slow: it boots Linux four times"]
fn linux_survives_the_faults_that_our_driver_must() {
    let faults = [
        &["--fault", "slow-link:4000,refuse-optional,syndrome:5,no-write-combining"][..],
        &["--fault", "flap:500,slow-firmware:2,refuse-pages:5,no-mac"],
    ];
    for linux in kernels() {
        let cards = [(Card::ConnectxModel, faults[0]), (Card::ConnectxModelVf, faults[1])];
        let mut duo = Duo::boot_on(Product::Cx6dx, &linux, cards);
        VERBS.iter().zip([0, 1].repeat(3)).for_each(|(line, server)| duo.pass(server, line));
        duo.guests[0]
            .shell("until dmesg | grep -q 'health compromised\\|synd 0x'; do sleep 0.2; done");
    }
}

#[test]
fn a_model_that_cannot_start_says_why_and_none_outlives_its_launcher() {
    let bench = Bench::new();
    let line = "run --device connectx-model --net listen:link ib_write_bw";
    let mut command = bench.command(line);
    command.env("CONNECTX_MODEL_FAULT", "stuck:CREATE_PQ");
    let outcome = Running::start(command).finish();
    assert_eq!(outcome.status, 1, "{outcome:#?}");
    assert!(outcome.remarks.contains("the guest died: the ConnectX model ended"), "{outcome:#?}");
    assert!(outcome.remarks.contains("no command \"CREATE_PQ\""), "{outcome:#?}");

    // This model waits for a QEMU that never connects, so only the launcher's end can end it.
    let script = bench.folder().join("model");
    fs::write(&script, "#!/bin/sh\necho $$ >started\nmv started id\nexec sleep 1000\n").unwrap();
    fs::set_permissions(&script, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    let mut command = bench.command(line);
    command.env("CONNECTX_MODEL", &script);
    let launcher = Running::start(command);
    wait_until(|| bench.folder().join("id").exists());
    kill_process(Pid::from_raw(launcher.id() as i32).unwrap(), Signal::KILL).unwrap();
    let state = format!("/proc/{}/stat", bench.read("id").trim());
    wait_until(|| !fs::read_to_string(&state).is_ok_and(|state| !state.contains(") Z ")));
}

#[track_caller]
fn wait_until(condition: impl Fn() -> bool) {
    let deadline = Instant::now() + TIMEOUT;
    while !condition() {
        assert!(Instant::now() < deadline);
        thread::sleep(Duration::from_millis(20));
    }
}
