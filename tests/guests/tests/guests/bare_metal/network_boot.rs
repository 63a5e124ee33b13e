//! Machines that boot from a real dnsmasq, in a network namespace.

use std::fs;
use std::process::Command;

use hermit_perftest::host::process::tie_to_this_thread;
use hermit_perftest::vm::QEMU;

use super::pc::Pc;
use super::{EXIT_DEVICE, OVMF, write_image};
use crate::comparison::{assert_has, each, stored};
use crate::launcher::{Bench, Running};
use crate::passthrough::namespace::{Namespace, enter};

const TESTS: [&str; 3] = [
    "ib_write_lat -n 50",
    "ib_read_bw -n 50 -s 4096 -W hw_counters/sent_pkts",
    "ib_send_lat -n 50",
];
const NETWORK: &str = "
ip link add name rack type bridge
ip address add 192.0.2.1/24 dev rack
ip link set dev rack up
for tap in tap0 tap1; do ip tuntap add $tap mode tap; ip link set dev $tap master rack up; done";

#[test]
#[ignore = "slow: firmware takes its time"]
fn two_machines_boot_from_dnsmasq_and_run_a_list_whose_consoles_report_reads() {
    let bench = Bench::new();
    let file = |name: &str| bench.folder().join(name);
    fs::create_dir(file("lists")).unwrap();
    // The server is found by its name, and the client by its MAC address, as Windows would save it.
    fs::write(file("lists/node-a"), TESTS.join("\n") + "\nrepeat\n").unwrap();
    let client = TESTS.map(|test| format!("{test} 192.0.2.11\r\n")).concat().repeat(2);
    fs::write(file("lists/02-00-00-00-00-0B.txt"), format!("\u{feff}# twice\r\n{client}")).unwrap();
    write_image(&bench, "--format pxe -o 'the rack' --idle halt --commands lists");

    let network = Namespace::new();
    network.shell(NETWORK);
    let mut dnsmasq = Command::new("/usr/sbin/dnsmasq");
    enter(tie_to_this_thread(&mut dnsmasq), network.id()).current_dir(file("the rack"));
    let options = "--no-daemon --conf-file=dnsmasq.conf --interface=rack --dhcp-range=192.0.2.100,192.0.2.200 \
                   --no-ping --quiet-dhcp --leasefile-ro --dhcp-host=02:00:00:00:00:0a,node-a,192.0.2.11";
    dnsmasq.args(options.split_whitespace());
    let _dnsmasq = Running::start(dnsmasq);
    let power_on = |tap: u8, options: &str| {
        let mut qemu = Command::new(QEMU);
        enter(&mut qemu, network.id());
        let link = format!("-netdev tap,id=link,ifname=tap{tap},script=no,downscript=no");
        Pc::start(
            qemu,
            &bench,
            &format!("-m 256M -serial stdio {link} {options},netdev=link,bootindex=0"),
        )
    };
    // The client is up first, and must wait.
    let mut client = power_on(1, &format!("{EXIT_DEVICE} -device e1000e,mac=02:00:00:00:00:0b"));
    let mut consoles = [String::new(), client.wait_for("note: waiting up to")];
    let mut server =
        power_on(0, &format!("{OVMF} -device virtio-net-pci,romfile=,mac=02:00:00:00:00:0a"));
    for _ in 0..2 * TESTS.len() {
        for (console, pc) in consoles.iter_mut().zip([&mut server, &mut client]) {
            *console += &(pc.ends_with(0) + "[exit status 0]\r\n");
        }
    }
    assert_eq!(client.exit_code(), Some(65));
    server.wait_for("Waiting for client");

    for (name, machine, console, tests) in
        [("a", "node-a", &consoles[0], 3), ("b", "192.0.2.1", &consoles[1], 3)]
    {
        fs::write(file(name), console).unwrap();
        let table = bench.succeed(&format!("report --json {name}.json {name}")).output;
        assert_has(&table, &[machine]);
        let json = stored(&bench, &format!("{name}.json"));
        assert_eq!(each(&json["tests"], "command").len(), tests, "{table}");
        let runs =
            |test: usize| json["tests"][test]["figures"][0]["runs"][0].as_array().unwrap().len();
        assert!((0..tests).all(|test| runs(test) == 2), "{table}");
    }
}

#[test]
fn a_built_in_list_goes_on_after_a_failure_and_a_wrong_one_is_refused() {
    let bench = Bench::new();
    let list = bench.folder().join("list");
    fs::write(&list, "selftest panic\nset --name 'my pc'\nselftest\n").unwrap();
    write_image(&bench, "--format elf -o a.elf --commands list");
    let mut pc = Pc::power_on(&bench, &format!("-kernel a.elf -serial stdio {EXIT_DEVICE}"));
    pc.ends_with(1);
    assert_has(&pc.ends_with(0), &["> set --name 'my pc'", "Hermit is up"]);
    assert_eq!(pc.exit_code(), Some(67));

    write_image(&bench, "--format pxe -o rack repeat ib_write_bw");
    assert!(bench.read("rack/commands/default").ends_with("\nrepeat ib_write_bw\n"));
    fs::write(bench.folder().join("rack/commands/default"), "mine").unwrap();
    bench.run("image --format pxe -o rack --commands list").assert_failed(2, &["would overwrite"]);
    write_image(&bench, "--format pxe -o rack");
    assert_eq!(bench.read("rack/commands/default"), "mine");
    fs::write(&list, "selftest\nib_write_bw --sise 8").unwrap();
    bench
        .run("image --format iso -o a.iso --commands list")
        .assert_failed(2, &["list: line 2: unknown flag"]);
}
