//! A folder that stands for a host's `/`, a thread that stands for its kernel, and a script for QEMU.
//!
//! Its interfaces are real ones, in a network namespace. They vanish when their function is unbound.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use hermit_perftest::host::sysfs::ROOT_VARIABLE;
use hermit_perftest::vm::QEMU;
use hermit_perftest_sim::programs::Outcome;

use super::namespace::{self, Namespace};
use crate::launcher::{Bench, Running, TIMEOUT};

/// A ConnectX-5 in group 40, with the interface `ens1`.
pub const CARD: &str = "0000:3b:00.0";
const DRIVERS: [&str; 3] = ["mlx5_core", "vfio-pci", "nvme"];

/// It notes its arguments, says which driver the card has, and ends as its file `then` says.
const FAKE_QEMU: &str = r#"#!/bin/sh
case $* in
--version) exec echo QEMU emulator version 9.0.0 ;;
-netdev\ help) exec printf 'stream\ntap\n' ;;
-device*,help) exec echo "${2%,help} options:" ;;
esac
echo "$*" >arguments
printf '\036r\n\036obound to %s\n' "$(basename "$(readlink sys/bus/pci/devices/0000:3b:00.0/driver)")"
. ./then
"#;

/// What a driver does when it starts. The peer stands for the cable's other end.
const MAKE_INTERFACE: &str = r#"queues="numtxqueues 4 numrxqueues 4"
ip link add name "$1" $queues type veth peer name "$1-peer" $queues
ip link set dev "$1-peer" up
"#;

pub struct FakeHost {
    /// The kernel's thread ends with it.
    root: Arc<PathBuf>,
    pub network: Namespace,
    pub bench: Bench,
}

fn device(root: &Path, address: &str) -> PathBuf {
    root.join("sys/bus/pci/devices").join(address)
}

/// Runs a script as the host's root. The file `namespace` names a process of the host.
#[track_caller]
fn shell(root: &Path, script: &str) -> String {
    let id = fs::read_to_string(root.join("namespace")).unwrap();
    namespace::shell(id.trim().parse().unwrap(), root, script)
}

/// Gives a function the interface that its file `first_name` names, if it has that.
fn start_driver(root: &Path, device: &Path) {
    if let Ok(name) = fs::read_to_string(device.join("first_name")) {
        shell(root, &format!("sh -e make-interface {name}"));
        fs::create_dir_all(device.join("net").join(name.trim())).unwrap();
    }
}

/// Removes a function's interface, and runs the host's script `on-unbind`.
fn stop_driver(root: &Path, device: &Path) {
    for entry in fs::read_dir(device.join("net")).into_iter().flatten().flatten() {
        shell(root, &format!("ip link delete dev {}; . ./on-unbind", entry.file_name().display()));
        fs::remove_dir(entry.path()).unwrap();
    }
}

/// Takes what is written to the drivers' `bind` and `unbind`, by the real kernel's rules.
fn kernel(root: &Weak<PathBuf>) {
    while let Some(root) = root.upgrade() {
        let take = |name| {
            DRIVERS.map(|driver| {
                let file = root.join("sys/bus/pci/drivers").join(driver).join(name);
                let address = fs::read_to_string(&file).ok().filter(|text| text.ends_with('\n'))?;
                fs::write(file, "").ok().map(|()| (driver, device(&root, address.trim())))
            })
        };
        for (driver, device) in take("unbind").into_iter().flatten() {
            if fs::read_link(device.join("driver")).is_ok_and(|bound| bound.ends_with(driver)) {
                stop_driver(&root, &device);
                fs::remove_file(device.join("driver")).unwrap();
            }
        }
        for (driver, device) in take("bind").into_iter().flatten() {
            let matches = match fs::read_to_string(device.join("driver_override")).unwrap().trim() {
                "" | "(null)" => driver != "vfio-pci",
                reserved_for => reserved_for == driver,
            };
            if matches {
                if driver == "mlx5_core" {
                    start_driver(&root, &device);
                }
                _ = symlink(format!("../../drivers/{driver}"), device.join("driver"));
            }
        }
        thread::sleep(Duration::from_millis(2));
    }
}

/// It shows only the lines that differ, since there are hundreds.
#[track_caller]
pub fn assert_same_lines(before: &str, after: &str) {
    let only_in = |one: &str, other: &str| -> String {
        one.split_inclusive('\n').filter(|line| !other.contains(line)).collect()
    };
    let moved = before.lines().zip(after.lines()).find(|(old, new)| old != new);
    let lost = only_in(before, after);
    let new = only_in(after, before);
    assert!(before == after, "lost:\n{lost}new:\n{new}the first to differ: {moved:#?}");
}

impl FakeHost {
    /// Nothing stands in the way of `--bind`. It has two NUMA nodes of two cores with two threads.
    pub fn new() -> Self {
        Self::on(Bench::new())
    }

    pub fn on(bench: Bench) -> Self {
        let host = Self { root: Arc::new(bench.folder().into()), network: Namespace::new(), bench };
        host.write("namespace", &host.network.id().to_string());
        host.write("make-interface", MAKE_INTERFACE);
        host.write("on-unbind", "");
        for driver in DRIVERS {
            host.write(&format!("sys/bus/pci/drivers/{driver}/bind"), "");
            host.write(&format!("sys/bus/pci/drivers/{driver}/unbind"), "");
        }
        host.add_function("0000:3a:00.0", "8086:2030:060400", "pcieport", 40);
        host.add_function(CARD, "15b3:1017:020000", "mlx5_core", 40);
        host.add_interface(CARD, "ens1");
        host.write("sys/class/iommu/dmar0/uevent", "");
        host.write("sys/devices/system/cpu/online", "0-7");
        host.write("sys/devices/system/node/node0/cpulist", "0-1,4-5");
        for cpu in 0..8 {
            let file = format!("sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list");
            host.write(&file, &format!("{},{}", cpu % 4, cpu % 4 + 4));
        }
        host.write("proc/self/status", "CapEff:\t0000000000000000\nCpus_allowed_list:\t0-7\n");
        host.write("proc/self/limits", "Max locked memory   65536   unlimited   bytes");
        host.write("then", "exit 65");
        host.install(QEMU, FAKE_QEMU);
        host.install("settings", include_str!("settings"));
        host.answer("rdma resource show pd", "");
        host.answer("rdma resource show qp", "");
        symlink("/proc/sys", host.root.join("proc/sys")).unwrap();

        let root = Arc::downgrade(&host.root);
        thread::spawn(move || kernel(&root));
        host
    }

    pub fn write(&self, file: &str, text: &str) {
        let file = self.root.join(file);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, text).unwrap();
    }

    /// Puts a script on the host's PATH.
    pub fn install(&self, name: &str, script: &str) {
        self.write(&format!("bin/{name}"), script);
        let mode = PermissionsExt::from_mode(0o755);
        fs::set_permissions(self.root.join("bin").join(name), mode).unwrap();
    }

    /// Replaces the tool of this command line with one that gives only such answers.
    pub fn answer(&self, line: &str, output: &str) {
        self.install(line.split(' ').next().unwrap(), include_str!("tool"));
        self.write(&format!("answers/{}", line.replace('/', "_")), output);
    }

    #[track_caller]
    pub fn shell(&self, script: &str) -> String {
        shell(&self.root, script)
    }

    /// All that is set on its network, as text.
    pub fn settings(&self) -> String {
        self.shell("bin/settings")
    }

    #[track_caller]
    pub fn assert_settings(&self, before: &str) {
        assert_same_lines(before, &self.settings());
    }

    pub fn add_interface(&self, address: &str, name: &str) {
        self.set(address, "first_name", name);
        start_driver(&self.root, &device(&self.root, address));
    }

    /// A second network namespace, as `ip netns add` makes one.
    pub fn add_container(&self, name: &str) -> Namespace {
        let container = self.network.sibling();
        self.shell(&format!(
            "mkdir -p run/netns; ln -s /proc/{}/ns/net run/netns/{name}",
            container.id()
        ));
        container
    }

    pub fn remove(&self, path: &str) {
        let path = self.root.join(path);
        fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path)).unwrap();
    }

    pub fn set(&self, address: &str, attribute: &str, value: &str) {
        self.write(&format!("sys/bus/pci/devices/{address}/{attribute}"), &format!("{value}\n"));
    }

    pub fn link(&self, address: &str, name: &str, target: &str) {
        let link = device(&self.root, address).join(name);
        _ = fs::remove_file(&link);
        symlink(self.root.join(target), link).unwrap();
    }

    /// `identity` is `VENDOR:DEVICE:CLASS`.
    pub fn add_function(&self, address: &str, identity: &str, driver: &str, group: u32) {
        for (attribute, value) in ["vendor", "device", "class"].into_iter().zip(identity.split(':'))
        {
            self.set(address, attribute, &format!("0x{value}"));
        }
        self.set(address, "numa_node", "0");
        self.set(address, "driver_override", "(null)");
        self.write(&format!("sys/kernel/iommu_groups/{group}/devices/{address}"), "");
        self.write(&format!("dev/vfio/{group}"), "");
        self.link(address, "iommu_group", &format!("sys/kernel/iommu_groups/{group}"));
        self.link(address, "driver", &format!("sys/bus/pci/drivers/{driver}"));
    }

    /// Whether it has its first driver, and is reserved for no other.
    pub fn is_untouched(&self, address: &str) -> bool {
        let folder = device(&self.root, address);
        fs::read_link(folder.join("driver")).is_ok_and(|driver| driver.ends_with("mlx5_core"))
            && !fs::read_to_string(folder.join("driver_override")).unwrap().contains("vfio")
    }

    pub fn wait_until_untouched(&self, address: &str) {
        let deadline = Instant::now() + TIMEOUT;
        while !self.is_untouched(address) {
            assert!(Instant::now() < deadline, "{address} does not get its driver back");
            thread::sleep(Duration::from_millis(5));
        }
    }

    pub fn command(&self, line: &str) -> Command {
        self.inside(self.bench.command(line))
    }

    /// Has a command run on this host.
    pub fn inside(&self, mut command: Command) -> Command {
        let path = format!("{}/bin:{}", self.root.display(), env::var("PATH").unwrap());
        namespace::enter(&mut command, self.network.id())
            .env(ROOT_VARIABLE, &*self.root)
            .env("PATH", path)
            .env("XDG_CACHE_HOME", &*self.root);
        command
    }

    pub fn run(&self, line: &str) -> Outcome {
        Running::start(self.command(line)).finish()
    }
}
