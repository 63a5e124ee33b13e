//! Downloads and unpacks Debian's packages. Nothing is installed, so it needs no root.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::vm::tie_to_this_thread;
use crate::{host, progress};

pub const WANTED: [&str; 5] =
    ["perftest", "rdmacm-utils", "ibverbs-providers", "iproute2", "busybox-static"];
const KERNEL: &str = "linux-image-amd64";
const NEEDS_DEBIAN: &str = "the Linux guest is made from Debian's packages, so it needs a Debian host or container; Hermit guests need neither";

/// Whether this host can assemble the guest.
pub fn check_tools() -> Result<()> {
    for tool in ["apt-get", "apt-cache", "dpkg-deb"] {
        ensure!(host::find_program(tool).is_some(), "{tool} is missing: {NEEDS_DEBIAN}");
    }
    Ok(())
}

/// Runs a tool to its end and returns what it printed.
pub fn output_of(command: &mut Command) -> Result<Vec<u8>> {
    let program = command.get_program().to_string_lossy().into_owned();
    let output = tie_to_this_thread(command).env("LC_ALL", "C").stdin(Stdio::null()).output();
    let output = output.with_context(|| format!("cannot run {program}; install it"))?;
    ensure!(
        output.status.success(),
        "{program} failed: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(output.stdout)
}

/// apt with the host's sources and keys but a state of its own, in which nothing is installed.
struct Apt(PathBuf);

impl Apt {
    fn new(folder: PathBuf) -> Result<Self> {
        fs::create_dir_all(folder.join("lists/partial"))?;
        fs::create_dir_all(folder.join("archives/partial"))?;
        fs::write(folder.join("status"), "")?;
        Ok(Self(folder))
    }

    fn run(&self, tool: &str, arguments: &[&str]) -> Result<String> {
        let mut command = Command::new(tool);
        for (setting, place) in [
            ("Dir::State=", ""),
            ("Dir::State::status=", "status"),
            ("Dir::Cache=", ""),
            ("Dir::Cache::archives=", "archives"),
        ] {
            let mut option = OsString::from(setting);
            option.push(self.0.join(place));
            command.arg("-o").arg(option);
        }
        command
            .args(["-o", "Debug::NoLocking=1"])
            .args(arguments)
            .current_dir(self.0.join("archives"));
        Ok(String::from_utf8_lossy(&output_of(&mut command)?).into())
    }
}

/// Unpacks the kernel, the programs and all their libraries into `tree`, and names the versions.
pub fn unpack(work: &Path, tree: &Path) -> Result<String> {
    let apt = Apt::new(work.join("apt"))?;
    let listing =
        progress::step("Reading Debian's package lists for the Linux guest (once)".into());
    apt.run("apt-get", &["update"])
        .context("cannot read the package lists; check the network and apt's sources")?;
    let dependencies = apt.run("apt-cache", &["depends", KERNEL]).unwrap_or_default();
    let kernel = dependencies.lines().find_map(|line| {
        line.trim().strip_prefix("Depends: ").filter(|name| name.starts_with("linux-image-"))
    });
    let kernel = kernel.with_context(|| {
        format!("apt finds no {KERNEL}; check the network, and note that {NEEDS_DEBIAN}")
    })?;
    drop(listing);

    let downloading = progress::step(format!("Downloading {kernel} and perftest (about 100 MB)"));
    apt.run(
        "apt-get",
        &[&["install", "--download-only", "--yes", "--no-install-recommends"], &WANTED[..]]
            .concat(),
    )?;
    apt.run("apt-get", &["download", kernel])?;
    drop(downloading);

    let _unpacking = progress::step("Unpacking them".into());
    let mut versions = Vec::new();
    for entry in fs::read_dir(apt.0.join("archives"))? {
        let package = entry?.path();
        let name = package.file_name().unwrap_or_default().to_string_lossy();
        if let [name, version, _] = name.split('_').collect::<Vec<_>>()[..] {
            output_of(Command::new("dpkg-deb").arg("--extract").args([&package, tree]))?;
            match name {
                "perftest" => versions.push(format!("perftest {version}")),
                _ if name == kernel => versions.insert(0, format!("Debian's kernel {version}")),
                _ => {}
            }
        }
    }
    Ok(versions.join(", "))
}
