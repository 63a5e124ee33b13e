//! Other QEMUs, other distributions, no root and no apt.

use std::fs;
use std::path::Path;
use std::process::Command;

use hermit_perftest::host::process::tie_to_this_thread;
use hermit_perftest::host::{apt, libraries};
use hermit_perftest::vm::QEMU;
use hermit_perftest_sim::programs::{Outcome, table_rows};

use crate::comparison::assert_has;
use crate::debian::{self, OLD_RELEASE, write_script};
use crate::launcher::{Bench, Running};

/// `pair` with each OS at each end, and a short `compare`.
const EACH_OS: [&str; 4] = [
    "pair ib_write_lat -n 20",
    "pair --server linux --client linux-native ib_send_lat -n 20 -F",
    "pair --server linux-native ib_read_lat -n 20",
    "compare --details --runs 1 ib_write_lat -n 20",
];

/// Starts a command on a host whose only QEMU is a `qemu-kvm` that lacks these parts.
fn start_without(bench: &Bench, parts: &str, line: &str) -> Running {
    let folder = bench.folder().join("bin");
    if !folder.exists() {
        write_script(&folder.join("qemu-kvm"), include_str!("any_host/qemu-kvm"));
    }
    let mut command = bench.command(line);
    command.env("PATH", folder).env("REAL", which::which(QEMU).unwrap()).env("LACKS", parts);
    Running::start(command)
}

#[track_caller]
fn succeeded(outcome: Outcome) -> Outcome {
    assert_eq!(outcome.status, 0, "{}{}", outcome.output, outcome.remarks);
    outcome
}

#[test]
fn a_missing_device_costs_only_the_feature_that_needs_it() {
    let bench = Bench::new();
    let without = |parts, line| start_without(&bench, parts, line).finish();
    for parts in ["ivshmem-plain|vfio-pci|tap|stream|isa-debug-exit", "virtio-serial-pci"] {
        let client = succeeded(without(parts, "pair ib_write_lat -n 20 --out_json"));
        assert_eq!(client.rows()[0][..2], [2.0, 20.0]);
        assert_has(&bench.read("perftest_out.json"), &["hermit-perftest-result"]);
        fs::remove_file(bench.folder().join("perftest_out.json")).unwrap();
        assert_eq!(without(parts, "run selftest panic").status, 1);
    }
    for (part, line, feature) in [
        ("ivshmem-plain", "run mr_reg -m shared", "mr_reg -m device or shared"),
        ("vfio-pci", "run --vfio ff:1f.7 --dry-run selftest", "--vfio"),
        ("virtio-net-pci", "pair ib_write_lat", "software RoCE"),
        ("vfio-user-pci", "pair --qemu qemu-kvm --device connectx-model ib_write_lat", "model"),
    ] {
        without(part, line).assert_failed(1, &["qemu-kvm", &format!("lacks {part}"), feature]);
    }
    assert_has(&succeeded(without("ivshmem-plain", "doctor")).output, &["lacks ivshmem-plain"]);

    bench.run("run --qemu none selftest").assert_failed(2, &["\"none\" is not a program"]);
    bench.run("run --qemu /bin/true selftest").assert_failed(1, &["is not QEMU"]);
    let mut command = bench.command("run selftest");
    command.env("PATH", "/none");
    Running::start(command).finish().assert_failed(1, &["there is no QEMU", "--qemu"]);
}

#[test]
fn a_qemu_that_cannot_listen_gets_a_relay() {
    let bench = Bench::new();
    let start = |line| start_without(&bench, "stream", line);
    let server = start("run --net listen:link ib_send_lat -n 20").wait_for("Waiting for client");
    succeeded(start("run --net connect:link ib_send_lat -n 20 192.0.2.1").finish());
    assert_has(&succeeded(server.finish()).remarks, &["relays the frames"]);
}

#[test]
#[ignore = "slow: it boots Linux once more"]
fn a_saved_guest_needs_neither_apt_nor_the_cache() {
    let bench = Bench::new();
    bench.succeed("image --format linux-guest -o 'a, b'");
    let offline = |line| {
        let mut command = bench.command(line);
        command.env("XDG_CACHE_HOME", bench.folder().join("cache"));
        Running::start(command).finish()
    };
    let line =
        "pair --link socket --linux-guest 'a, b' --client linux ib_write_lat -n 50 -F --out_json";
    let client = succeeded(offline(line));
    assert!(client.output.contains("rxe0") && client.rows()[0][..2] == [2.0, 50.0]);
    assert_has(&bench.read("perftest_out.json"), &["t_typical"]);
    assert!(!bench.folder().join("cache").exists());

    for (line, words) in [
        ("compare --linux-guest perftest_out.json", "not written by `image --format linux-guest`"),
        ("compare --linux-guest none", "No such file"),
        ("compare --linux-guest 'a, b' --json 'a, b'", "would overwrite the input"),
        ("pair --linux-guest 'a, b' ib_write_lat", "needs a Linux guest"),
        ("image --format linux-guest -o perftest_out.json", "which is not a Linux guest"),
        ("image --format linux-guest -o c --ip dhcp", "leave out all but -o"),
    ] {
        offline(line).assert_failed(2, &[words]);
    }
}

#[test]
fn the_cache_is_shown_and_emptied() {
    let bench = Bench::new();
    let cache = bench.folder().join("hermit-perftest");
    write_script(&cache.join("linux-4/guest"), &" ".repeat(3 << 20));
    write_script(&bench.folder().join("mine/kept"), "");
    std::os::unix::fs::symlink("../mine", cache.join("link")).unwrap();
    let run = |line| {
        let mut command = bench.command(line);
        command.env("XDG_CACHE_HOME", bench.folder());
        succeeded(Running::start(command).finish()).output
    };
    assert_has(&run("cache"), &["3.0 MiB  linux-4", &cache.display().to_string()]);
    assert_has(&run("cache --clear"), &["Deleted 3.0 MiB"]);
    assert_eq!(fs::read_dir(&cache).unwrap().count(), 0);
    assert!(bench.folder().join("mine/kept").exists());
}

#[test]
fn the_set_up_uses_dnf_or_says_what_to_install() {
    let bench = Bench::new();
    let bin = bench.folder().join("bin");
    write_script(&bin.join("cc"), "");
    std::os::unix::fs::symlink("/usr/bin/env", bin.join("env")).unwrap();
    let set_up = |user: &str| {
        let script = "PATH=$PWD/bin; source \"$0\"; need_programs \"$NEED_CC\" \"$NEED_QEMU\"";
        let mut command = Command::new("unshare");
        command.args(["--map-user", user, "bash", "-c", script]).current_dir(bench.folder());
        tie_to_this_thread(&mut command)
            .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/../../qemu/setup.sh"));
        Running::start(command).finish()
    };
    let refused = |user, words: &[&str]| {
        let outcome = set_up(user);
        outcome.assert_failed(1, &["install what is missing"]);
        assert_has(&outcome.remarks, words);
    };
    refused("0", &["Missing: qemu-system-x86_64", "neither apt nor dnf"]);
    write_script(&bin.join("dnf"), "#!/bin/sh\necho \"$*\" >>installed\n");
    refused("1000", &["takes root: dnf install qemu-kvm-core"]);
    write_script(&bin.join("sudo"), "#!/bin/sh\nexit 1\n");
    refused("1000", &["takes root"]);
    succeeded(set_up("0"));
    write_script(&bin.join("qemu-kvm"), "");
    assert_eq!(succeeded(set_up("1000")).remarks, "");
    let installed = "install --assumeyes --setopt=install_weak_deps=False qemu-kvm-core\n";
    assert_eq!(bench.read("installed"), installed);
}

/// Runs [`EACH_OS`] on the QEMU of a tree, as the only QEMU there is and under RHEL's name.
fn each_os_runs_on(tree: &Path, version: &str) {
    let bench = Bench::new();
    // A guest must be in the cache, since this PATH has no apt.
    hermit_perftest::linux::files().unwrap();
    let tree = shell_words::quote(tree.to_str().unwrap());
    let script = format!(
        r#"#!/bin/sh
        tree={tree} libraries=lib/x86_64-linux-gnu
        for loader in "$tree"/$libraries/ld-linux-* "$tree"/usr/$libraries/ld-linux-*; do [ ! -e "$loader" ] || break; done
        QEMU_MODULE_DIR=$tree/usr/$libraries/qemu exec "$loader" --library-path "$tree/$libraries:$tree/usr/$libraries" \
            "$tree/usr/bin/{QEMU}" -L "$tree/usr/share/qemu" -L "$tree/usr/share/seabios" "$@""#
    );
    write_script(&bench.folder().join("bin/qemu-kvm"), &script);
    let outputs = EACH_OS.map(|line| {
        let mut command = bench.command(line);
        command.env("PATH", bench.folder().join("bin"));
        succeeded(Running::start(command).finish()).output
    });
    assert!(outputs[..3].iter().all(|output| table_rows(output)[0][1] == 20.0), "{outputs:#?}");
    assert_has(&outputs[3], &[&format!("QEMU {version}"), "Linux (spin)"]);
}

#[test]
#[ignore = "slow: it downloads Debian 11"]
fn qemu_5_2_runs_each_os() {
    each_os_runs_on(&debian::system(OLD_RELEASE), "5.2.");
}

#[test]
#[ignore = "slow: it downloads Debian 12"]
fn qemu_7_2_runs_each_os() {
    each_os_runs_on(&debian::system("bookworm"), "7.2.");
}

#[test]
#[ignore = "slow: it downloads Debian 13's QEMU"]
fn qemu_10_runs_each_os() {
    each_os_runs_on(&apt::unpacked("qemu", &["trixie"], &["qemu-system-x86"]).unwrap(), "10.0.");
}

#[test]
#[ignore = "slow: it downloads a root file system"]
fn an_ordinary_user_without_apt_gets_the_installed_linux() {
    let bench = Bench::new();
    let root = debian::system(&debian::own_release());
    let run =
        |script: &str| succeeded(Running::start(debian::inside(&root, &bench, script)).finish());
    run("[ $(id -u) = 1000 ]; if command -v apt-get || touch /file; then exit 1; fi");
    let outcomes = EACH_OS.map(|line| run(&format!("hermit-perftest {line}")));
    assert_has(&outcomes[0].remarks, &["the guests are emulated", "there is no /dev/kvm"]);
    assert_has(&outcomes[3].output, &["what is installed on Debian", "Linux (spin)"]);

    let line = "PATH=/none /tmp/bin/hermit-perftest image --format linux-guest -o guest";
    let words = ["has no apt-get", "there is no ", "ib_write_bw", "--linux-guest"];
    let outcome = Running::start(debian::inside(&root, &bench, line)).finish();
    outcome.assert_failed(1, &["cannot make a Linux guest"]);
    assert_has(&outcome.remarks, &words);
}

#[test]
#[ignore = "slow: it downloads Debian 11"]
fn our_programs_run_in_a_guest_with_an_older_c_library() {
    let bench = Bench::new();
    for (name, contents) in libraries::own().unwrap() {
        write_script(&bench.folder().join("bin").join(&name), "");
        fs::write(bench.folder().join("bin").join(name), contents).unwrap();
    }
    let launcher = libraries::on_copy_beside("/tmp/bin/hermit-perftest".as_ref());
    let launcher = shell_words::join(launcher.iter().map(|word| word.to_str().unwrap()));
    let script =
        format!("! hermit-perftest --version; {launcher} image --format linux-guest -o old");
    let saved = Running::start(debian::inside(&debian::system(OLD_RELEASE), &bench, &script));
    assert_has(&succeeded(saved.finish()).remarks, &["GLIBC_2.34' not found"]);

    let table =
        bench.succeed("compare --details --runs 1 --linux-guest old ib_write_lat -n 20").output;
    assert_has(&table, &["(bullseye), saved in old", "kernel 5.10.", "Linux, our loops"]);
    bench.succeed("pair --linux-guest old --server linux-native ib_send_lat --use-srq -n 20");
}

#[test]
#[ignore = "slow: it downloads Debian 11"]
fn the_agent_runs_on_a_host_with_an_older_c_library() {
    let bench = Bench::new();
    write_script(&bench.folder().join("enter"), include_str!("any_host/enter"));
    let root = debian::system(OLD_RELEASE);
    let ssh = format!(
        "#!/bin/sh\nfor command; do :; done\nexec unshare -Urmn sh -e enter {} \"TMPDIR=/tmp $command\"\n",
        shell_words::quote(root.to_str().unwrap())
    );
    write_script(&bench.folder().join("ssh"), &ssh);
    let outcome =
        bench.run("compare --hosts a,b --vfio ff:1f.7 --ssh ./ssh --dry-run ib_write_lat");
    assert_has(&outcome.output, &["a: this program and its guests would be"]);
    assert_has(&outcome.remarks, &["a: this host has no PCI function", "b: this host has no PCI"]);
}
