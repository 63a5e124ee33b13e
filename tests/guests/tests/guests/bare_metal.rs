//! The images that boot without the launcher.

mod memory_map;
mod network_boot;
mod pc;
mod servers;

use std::fs;
use std::process::Command;

use hermit_perftest::link::{Link, Plug};
use hermit_perftest::spec::{Accelerator, Card, Machine, Role, mac_for};
use hermit_perftest::vm::model::{self, Model};
use hermit_perftest_launch::Cidr;
use hermit_perftest_sim::programs::table_rows;

use self::pc::Pc;
use crate::launcher::{Bench, Running};
use crate::linux_peer::LinuxPeer;

const SEABIOS: &str = "";
const OVMF: &str = "-bios /usr/share/ovmf/OVMF.fd";
const EXIT_DEVICE: &str = "-device isa-debug-exit,iobase=0xf4,iosize=4";
const LISTENING_LINK: &str = "-netdev stream,id=link,server=on,addr.type=unix,addr.path=link";

/// Its card is behind a switch on a second root bus. The heap starts in the first whole GiB, which
/// is above 4 GiB, and a large BAR makes SeaBIOS put the card's there too.
const BIG_SERVER: &str = "-smp 2 -m 3G -machine max-ram-below-4g=1G -vga std -serial stdio \
    -device pci-testdev,membar=4G -device pxb-pcie,id=second,bus_nr=128 \
    -device pcie-root-port,id=root,bus=second,chassis=1 -device x3130-upstream,id=up,bus=root \
    -device xio3130-downstream,id=down,bus=up,chassis=2 \
    -device virtio-net-pci,bus=down,netdev=link,romfile=";

fn image_command(bench: &Bench, line: &str) -> Command {
    let mut command = bench.command("image");
    command.args(shell_words::split(line).unwrap());
    command
}

#[track_caller]
fn write_image(bench: &Bench, line: &str) {
    let outcome = Running::start(image_command(bench, line)).finish();
    assert_eq!(outcome.status, 0, "{outcome:#?}");
}

#[test]
fn the_iso_boots_as_a_disk_under_both_firmwares_runs_its_command_and_takes_more() {
    let bench = Bench::new();
    write_image(&bench, "--format iso -o a.iso --ip 192.0.2.7/24 --idle halt ib_write_bw -n 20");
    for firmware in [SEABIOS, OVMF] {
        let disk = "-drive file=a.iso,format=raw";
        let mut server =
            Pc::power_on(&bench, &format!("{firmware} {LISTENING_LINK} {BIG_SERVER} {disk}"));
        server.wait_for("Hermit has ");
        let memory_mib: u32 = server.wait_for(" MiB").parse().unwrap();
        assert!((2950..3072).contains(&memory_mib), "{memory_mib}");

        server.wait_for("Waiting for client");
        bench.succeed("run --net connect:link ib_write_bw -n 20 192.0.2.7");
        let report = server.ends_with(0);
        assert!(table_rows(&report).iter().any(|row| row[..2] == [65536.0, 20.0]), "{report}");
        assert!(report.contains("measured against the ACPI timer"), "{report}");
        assert!(server.screen_shows("[exit status 0]") && !server.screen_shows("[exit status 0 ]"));

        // The card must serve again, even after a command that never let go of it.
        server.send("ib_read_lat\r");
        server.wait_for("Waiting for client");
        server.press("ctrl-c");
        server.wait_for("[interrupted]");
        server.send("--ip 192.0.2.8/24 ib_send_lat -n 20\rselftest devices\r");
        server.wait_for("Waiting for client");
        bench.succeed("run --net connect:link ib_send_lat -n 20 192.0.2.8");
        server.ends_with(0);

        server.wait_for("83:00.0 0200 1af4:1041, memory at 0x");
        server.wait_for(" 0x");
        let wide_bar = u64::from_str_radix(&server.wait_for("\r"), 16).unwrap();
        assert!(wide_bar >= 1 << 32, "{wide_bar:#x}");
    }
}

#[test]
fn the_iso_drives_the_connectx_model_again_after_a_command_that_left_it_running() {
    let bench = Bench::new();
    write_image(&bench, "--format iso -o a.iso --idle halt ib_write_lat");
    let link = Link::Listen(bench.folder().join("link").display().to_string());
    let plug = Plug { link, mac: mac_for(Cidr::SERVER.address), capture: None };
    let machine = Machine { card: Card::ConnectxModel, ..Machine::plain(Accelerator::Tcg) };
    let mut qemu = model::qemu().unwrap().command();
    let _model = Model::start(&machine, 256, plug, &model::Options::default(), &mut qemu).unwrap();
    let mut server = Pc::start(qemu, &bench, "-m 256M -serial stdio -drive file=a.iso,format=raw");

    server.wait_for("Waiting for client");
    server.send("\x03--trace-hca ib_read_bw -s 4K -n 20\r");
    assert!(server.wait_for("Waiting for client").contains("ENABLE_HCA"));
    bench.succeed("run --net connect:link ib_read_bw -s 4K -n 20 192.0.2.1");
    assert!(server.ends_with(0).contains("mlx5_0"));
}

#[test]
fn a_command_with_threads_starts_the_other_cores_and_its_end_stops_them() {
    let bench = Bench::new();
    write_image(&bench, "--format iso -o a.iso --idle halt ib_write_bw --threads 2");
    let link = Link::Listen(bench.folder().join("link").display().to_string());
    let plug = Plug { link, mac: mac_for(Cidr::SERVER.address), capture: None };
    let machine = Machine { card: Card::ConnectxModel, ..Machine::plain(Accelerator::Tcg) };
    let mut qemu = model::qemu().unwrap().command();
    let _model = Model::start(&machine, 256, plug, &model::Options::default(), &mut qemu).unwrap();
    let options = "-smp 2 -m 256M -serial stdio -drive file=a.iso,format=raw";
    let mut server = Pc::start(qemu, &bench, options);

    server.wait_for("Waiting for client");
    server.send("\x03");
    server.wait_for("[interrupted]");
    for threads in [2, 1, 2] {
        let line = "ib_send_bw -s 4K -n 20 -q 2 --data_validation";
        server.send(&format!("{line} --threads {threads}\r"));
        server.wait_for("Waiting for client");
        bench.succeed(&format!("run --net connect:link {line} 192.0.2.1"));
        assert_eq!(table_rows(&server.ends_with(0))[0][..2], [4096.0, 40.0]);
    }
}

#[test]
fn the_same_iso_boots_from_a_cd_and_a_usb_stick_without_a_screen() {
    let bench = Bench::new();
    write_image(&bench, "--format iso -o a.iso selftest");
    let stick = "-drive if=none,id=stick,file=a.iso,format=raw \
        -device qemu-xhci -device usb-storage,drive=stick";
    for (firmware, medium) in [(SEABIOS, stick), (SEABIOS, "-cdrom a.iso"), (OVMF, "-cdrom a.iso")]
    {
        let options = format!("{firmware} {medium} -serial stdio {EXIT_DEVICE}");
        let mut pc = Pc::power_on(&bench, &options);
        let output = pc.ends_with(0);
        // GRUB would say this of a module that the ISO lacks.
        assert!(output.contains("Hermit is up") && !output.contains("not found"), "{output}");
        assert_eq!(pc.exit_code(), Some(65));
    }
}

#[test]
fn the_prompt_takes_keys_and_the_second_serial_port_and_outlives_every_failure() {
    let bench = Bench::new();
    write_image(&bench, "--format elf -o a.elf");
    let options = format!("-kernel a.elf -vga std -serial null -serial stdio {EXIT_DEVICE}");
    let mut pc = Pc::power_on(&bench, &options);
    pc.wait_for("PROGRAM FLAGS");
    pc.wait_for("\n> ");
    pc.press("s e l f t e s shift-x backspace t ret");
    pc.ends_with(0);
    let screen = pc.screen_text();
    assert!(screen.contains("> selftest  ") && screen.contains("Hermit is up"), "{screen}");

    for (line, status, words) in [
        ("selftest panic", 1, "selftest asked for it"),
        ("selftest fault", 1, "invalid instruction"),
        ("selftest 'open", 2, "an open quote"),
        ("ib_wrote_bw", 2, "there is no program"),
        ("\x1b[A\x1b[A\x1b[A\x1b[B'", 2, "selftest takes"),
        ("set --gateway 198.51.100.1\r\nib_write_bw", 2, "gateway must be in"),
        ("set\rforgotten\x15cancelled\x03selftest devices", 0, "Network cards: 0"),
        (&format!("{}\rselftest", "x".repeat(1001)), 0, "at most 1000 characters"),
    ] {
        pc.wait_for("> ");
        pc.send(&format!("{line}\r"));
        let output = pc.ends_with(status);
        assert!(output.contains(words), "{line}: {output}");
    }
    pc.send("reboot\r");
    pc.wait_for("Hermit has");
}

#[test]
fn a_built_in_command_keeps_its_quoting_and_yields_to_one_from_the_hypervisor() {
    let bench = Bench::new();
    write_image(&bench, r#"--format elf -o a.elf ib_write_bw --out_json_file "it's $x \\" -n 5"#);
    let mut pc = Pc::power_on(&bench, &format!("-kernel a.elf -serial stdio {EXIT_DEVICE}"));
    assert!(pc.ends_with(1).contains("found"));
    assert_eq!(pc.exit_code(), Some(67));

    let mut pc = Pc::power_on(&bench, "-kernel a.elf -serial stdio -append '-- selftest'");
    assert!(pc.ends_with(0).contains("Hermit is up"));
    pc.wait_for("> ");
}

#[test]
#[ignore = "slow: it boots Linux once more"]
fn an_image_takes_its_address_from_busybox_and_measures_against_stock_perftest() {
    let mut linux = LinuxPeer::boot(1500);
    linux.shell(
        "printf '%s\\n' 'interface eth0' 'start 192.0.2.77' 'end 192.0.2.77' 'lease_file /tmp/leases' \
         'option subnet 255.255.255.128' 'option router 192.0.2.1' >/tmp/dhcp; \
         touch /tmp/leases; udhcpd -a 1 /tmp/dhcp",
    );
    linux.start("exec ib_write_bw -n 20", Role::Server);
    let line = "--format elf -o a.elf --ip dhcp --idle halt ib_write_bw -n 20 192.0.2.1";
    write_image(&linux.bench, line);
    let options = "-kernel a.elf -serial stdio -device virtio-net-pci,netdev=link,romfile= \
        -netdev stream,id=link,server=off,addr.type=unix,addr.path=link";
    let mut client = Pc::power_on(&linux.bench, options);
    client.wait_for("DHCP: 192.0.2.77/25");
    assert_eq!(table_rows(&client.ends_with(0))[0][..2], [65536.0, 20.0]);
    assert!(linux.succeed().contains("192:00:02:77"));
}

#[test]
fn mistakes_and_missing_tools_are_named_and_leave_the_old_file() {
    let bench = Bench::new();
    fs::write(bench.folder().join("a"), "\x7fELF kept").unwrap();
    let too_long = format!("--format elf -o a ib_write_bw --out_json_file {}", "x".repeat(9000));
    for (line, status, words) in [
        ("--format iso -o a ib_write_bw --sise 8", 2, "unknown flag"),
        ("--format elf -o a --ip 192.0.2.1 ib_write_bw", 2, "ADDRESS/PREFIX"),
        ("--format elf -o a --gateway 198.51.100.1", 2, "gateway must be in"),
        (&too_long, 2, "over the limit of"),
        ("--format linux -o a ib_write_bw", 2, "takes its command when it is run"),
        ("--format iso -o a", 2, "which is not an ISO"),
        ("--format elf -o no/folder", 1, "cannot write"),
        ("--format iso -o b", 1, "apt install grub-common xorriso mtools"),
    ] {
        let mut without_tools = image_command(&bench, line);
        without_tools.env("PATH", bench.folder());
        Running::start(without_tools).finish().assert_failed(status, &[words]);
    }
    assert_eq!(bench.read("a"), "\x7fELF kept");
}

#[test]
fn the_linux_format_is_an_executable() {
    let bench = Bench::new();
    write_image(&bench, "--format linux -o program");
    let mut program = Command::new(bench.folder().join("program"));
    program.args(["ib_write_bw", "--help"]);
    assert!(Running::start(program).finish().output.contains("--post_list"));

    let run = |arguments: &str, output| {
        let mut program = Command::new(bench.folder().join("program"));
        program.args(arguments.split(' ')).current_dir(bench.folder());
        program.stdout(fs::File::create(output).unwrap()).output().unwrap().status.code()
    };
    assert_eq!(run("ib_write_bw --help", "/dev/full"), Some(1));
    fs::write(bench.folder().join("notes"), "kept").unwrap();
    assert_eq!(run("ib_write_bw --out_json_file=notes", "/dev/null"), Some(2));
}

#[test]
#[ignore = "slow: it builds an app"]
fn a_users_crate_gets_the_prompt_too_and_takes_its_settings_there() {
    let bench = Bench::new();
    let app =
        concat!("--app '", env!("CARGO_MANIFEST_DIR"), "/../../ibv-hermit/examples/first-write'");
    write_image(&bench, &format!("--format elf -o a.elf --idle halt {app}"));
    let card = "-device virtio-net-pci,netdev=link,romfile=";
    let options = format!("-kernel a.elf -serial stdio {LISTENING_LINK} {card}");
    let mut server = Pc::power_on(&bench, &options);
    for address in ["192.0.2.1", "192.0.2.9"] {
        server.wait_for("> ");
        bench.succeed(&format!("run --net connect:link {app} {address}"));
        assert!(server.ends_with(0).contains("The client wrote: Hello"));
        server.send("env=IBV_HERMIT_IP=192.0.2.9/24 --\r");
    }
}
