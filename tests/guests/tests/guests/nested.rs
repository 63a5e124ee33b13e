//! An emulated machine that plays a user's host. It has an IOMMU, and a KVM that works, since QEMU
//! emulates AMD's virtualisation. Behaviour is KVM's there; timings mean nothing.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use hermit_perftest::host::process::tie_to_this_thread;
use hermit_perftest::host::{self, libraries};
use hermit_perftest::linux::{self, Archive};
use hermit_perftest::vm::QEMU;

use crate::debian;
use crate::launcher::Bench;

pub const MEMORY_MIB: u64 = 3072;
/// What Debian's QEMU opens by itself to boot a PVH image and a bzImage.
const QEMU_FILES: [&str; 4] = [
    "/usr/share/seabios/bios-256k.bin",
    "/usr/share/qemu/pvh.bin",
    "/usr/share/qemu/kvmvapic.bin",
    "/usr/share/qemu/linuxboot_dma.bin",
];
/// Some builds have the emulator itself in a module.
const QEMU_MODULE: &str = "/usr/lib/x86_64-linux-gnu/qemu/accel-tcg-x86_64.so";
/// What `--bind` calls.
const TOOLS: [&str; 7] = [
    "/sbin/dcb",
    "/sbin/devlink",
    "/sbin/ethtool",
    "/sbin/ip",
    "/sbin/tc",
    "/usr/bin/rdma",
    "/usr/bin/ss",
];
const HOST_MODULES: [&str; 6] =
    [linux::CONNECTX_MODULE, "vfio_pci", "vfio_iommu_type1", "kvm_amd", "vhost_net", "bridge"];

/// This host's QEMU and tools, the launcher, `init`, and any saved Linux guest in the bench's folder.
fn own_files(bench: &Bench, init: &str) -> Archive {
    let mut archive = Archive::default();
    let mut copy = |from: &Path, to: &str| archive.add(to, fs::read(from).unwrap());
    let name_of = |path: &Path| path.file_name().unwrap().to_str().unwrap().to_owned();
    let installed = TOOLS.map(PathBuf::from).into_iter().chain([which::which(QEMU).unwrap()]);
    let launcher = ("hermit-perftest".into(), env!("CARGO_BIN_EXE_launcher").into());
    for (name, program) in installed.map(|path| (name_of(&path), path)).chain([launcher]) {
        copy(&program, &format!("usr/bin/{name}"));
        for library in libraries::of(&program).unwrap() {
            copy(&library, &format!("usr/lib/{}", name_of(&library)));
        }
    }
    let module = Some(QEMU_MODULE).filter(|module| Path::new(module).exists());
    QEMU_FILES.into_iter().chain(module).for_each(|file| copy(file.as_ref(), &file[1..]));
    Some(bench.folder().join("guest"))
        .filter(|file| file.exists())
        .inspect(|file| copy(file, "guest"));
    archive.add("init", init);
    archive
}

/// The machine's QEMU command, but for its card. `/host-modules` has its kernel's modules, and
/// `variables` go to `init`.
pub fn machine(bench: &Bench, mut qemu: Command, init: &str, variables: &str) -> Command {
    let system = debian::system(&debian::own_release());
    let kernel = debian::kernel_in(&system);
    let modules = Vec::from_iter(linux::MODULES.into_iter().chain(HOST_MODULES));
    let files = linux::files().unwrap();
    let parts = [
        files.initramfs,
        files.connectx,
        linux::modules_archive(Some(&system), &modules, "host-modules").unwrap(),
        own_files(bench, init).pack().unwrap(),
    ];
    fs::write(bench.folder().join("initramfs"), parts.concat()).unwrap();
    let options = format!(
        "-accel tcg -machine q35 -cpu max -m {MEMORY_MIB}M -nodefaults -display none -no-reboot \
         -serial stdio -device intel-iommu,intremap=on,caching-mode=on -initrd initramfs"
    );
    let kernel_options = format!(
        "console=ttyS0 quiet panic=-1 intel_iommu=on iommu=pt {} tsc_early_khz={} {variables}",
        linux::QUIET,
        host::tsc_khz()
    );
    tie_to_this_thread(&mut qemu).args(options.split(' ')).current_dir(bench.folder());
    qemu.arg("-kernel").arg(kernel).args(["-append", &kernel_options]);
    qemu
}
