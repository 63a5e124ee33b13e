//! Debian's packages from the host's mirror, unpacked once into the cache.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use hermit_perftest::host::apt::{self, Apt};
use hermit_perftest::host::cache::cached;
use hermit_perftest::host::process::{output_of, tie_to_this_thread};

use crate::launcher::Bench;

/// Debian 11, whose QEMU 5.2 and glibc 2.31 stand for an old distribution.
pub const OLD_RELEASE: &str = "bullseye";

/// The code name of the host's own release, on whose C library the launcher runs.
pub fn own_release() -> String {
    let system = fs::read_to_string("/etc/os-release").unwrap();
    system.lines().find_map(|line| line.strip_prefix("VERSION_CODENAME=")).unwrap().into()
}

/// A root file system with QEMU, a kernel and perftest. It has neither apt nor a C compiler.
pub fn system(release: &str) -> PathBuf {
    let packages = "base-files bash coreutils dash grep ibverbs-providers iproute2 kmod \
        linux-image-amd64 mount perftest qemu-system-x86 sed util-linux";
    apt::unpacked("system", &[release], &Vec::from_iter(packages.split(' '))).unwrap()
}

/// A source package of Debian 13, as its authors released it.
pub fn source(package: &str) -> PathBuf {
    let unpack = |work: &Path, tree: &Path| {
        Apt::of_sources(work, "trixie")?
            .run("apt-get", &["source", "--tar-only", "--download-only", package])?;
        let script = r#"tar -xf apt/archives/*.orig.tar.?z --strip-components=1 -C "$0""#;
        output_of(Command::new("sh").args(["-c", script]).arg(tree).current_dir(work)).map(drop)
    };
    cached(&format!("source-{package}-trixie"), unpack).unwrap()
}

pub fn kernel_in(system: &Path) -> PathBuf {
    let mut booted = fs::read_dir(system.join("boot")).unwrap().map(|entry| entry.unwrap().path());
    booted.find(|path| path.to_string_lossy().contains("/vmlinuz-")).unwrap()
}

pub fn write_script(path: &Path, text: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
    fs::set_permissions(path, PermissionsExt::from_mode(0o755)).unwrap();
}

/// Runs a script as an ordinary user with `root` as its read-only `/`, and with no network. Its
/// home is the bench's folder, and the launcher is on its PATH.
pub fn inside(root: &Path, bench: &Bench, script: &str) -> Command {
    let programs = bench.folder().join("bin");
    fs::create_dir_all(&programs).unwrap();
    fs::copy(env!("CARGO_BIN_EXE_launcher"), programs.join("hermit-perftest")).unwrap();
    let mut command = Command::new("unshare");
    command.args(["-Urmn", "sh", "-ec", include_str!("any_host/enter"), "sh"]);
    tie_to_this_thread(&mut command).arg(root).arg(script).current_dir(bench.folder());
    command
}
