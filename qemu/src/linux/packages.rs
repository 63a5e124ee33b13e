//! A guest from the packages that the host's apt offers, on Debian and Ubuntu.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::assemble::assemble;
use super::index::Index;
use super::{Files, Origin, release_of};
use crate::host;
use crate::host::apt::{Apt, updated};
use crate::host::cache::cached;
use crate::terminal::progress;

const WANTED: [&str; 6] = [
    "perftest",
    "rdmacm-utils",
    "ibverbs-utils",
    "ibverbs-providers",
    "iproute2",
    "busybox-static",
];
/// The packages that stand for the current kernel, in Debian and in Ubuntu.
const KERNELS: [&str; 2] = ["linux-image-amd64", "linux-image-generic"];
/// Ubuntu and newer Debian split a kernel into packages whose names start like this.
const KERNEL_PARTS: [&str; 3] = ["linux-image-", "linux-binary-", "linux-modules-"];

/// The packages with the current kernel and its modules, without the firmware and the tools that
/// they depend on.
fn kernel_packages(dependencies: impl Fn(&str) -> Vec<String>) -> Vec<String> {
    let parts = |package: &str| {
        let mut names = dependencies(package);
        names.retain(|name| KERNEL_PARTS.iter().any(|start| name.starts_with(start)));
        names
    };
    let mut left = KERNELS.into_iter().map(parts).find(|it| !it.is_empty()).unwrap_or_default();
    let mut found = Vec::new();
    while let Some(package) = left.pop() {
        if !found.contains(&package) {
            left.extend(parts(&package));
            found.push(package);
        }
    }
    found
}

/// Downloads the packages into the folder `work`, and assembles the guest.
pub fn download(work: &Path) -> Result<Files> {
    let apt = updated(work)?;
    let kernel = kernel_packages(|package| apt.dependencies(package));
    ensure!(!kernel.is_empty(), "apt finds no {}; check the network", KERNELS.join(" or "));

    let downloading = progress::step(format!("Downloading {} and perftest (once)", kernel[0]));
    apt.download(&WANTED)?;
    apt.run(
        "apt-get",
        &Vec::from_iter(["download"].into_iter().chain(kernel.iter().map(|it| &**it))),
    )?;
    drop(downloading);

    let _progress = progress::step("Assembling the Linux guest".into());
    let tree = work.join("tree");
    let versions = apt.extract(&tree)?;
    let mut index = Index::default();
    index.add_tree(&tree)?;
    let image = fs::read(index.starting_with("vmlinuz").context("the packages have no vmlinuz")?)?;
    let version = |wanted: &str| {
        versions.iter().find(|(name, _)| name == wanted).map_or("", |(_, version)| version)
    };
    let origin = Origin {
        source: format!("the packages of {}", host::distribution()),
        kernel: format!("{} ({})", release_of(&image).unwrap_or_default(), version(&kernel[0])),
        perftest: version("perftest").into(),
    };
    assemble(&index, image, origin)
}

/// The folder `include/linux/mlx5` of Debian 12's kernel headers, which is downloaded on first use.
/// Later headers rename fields, so the tests take these on any host.
pub fn mlx5_headers() -> Result<PathBuf> {
    cached("headers-bookworm", |work, folder| {
        let apt = Apt::of_suites(work, &["bookworm"])?;
        let tree = work.join("tree");
        let ours = apt.dependencies("linux-headers-amd64");
        let mut needed = ours.iter().flat_map(|name| apt.dependencies(name));
        let common = needed.find(|name| name.ends_with("-common"));
        let common = common.context("apt finds no kernel headers of Debian")?;
        apt.run("apt-get", &["download", &common])?;
        apt.extract(&tree)?;
        Ok(fs::rename(tree.join("usr/src").join(common).join("include/linux/mlx5"), folder)?)
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_kernel_is_followed_into_its_parts_and_no_further() {
        let parts = |archive: &[(&str, &str)]| {
            let mut found = super::kernel_packages(|package| {
                let entry = archive.iter().find(|(name, _)| *name == package);
                entry.map_or(vec![], |(_, names)| names.split(' ').map(String::from).collect())
            });
            found.sort();
            found.join(" ")
        };
        let debian = [("linux-image-amd64", "linux-image-6"), ("linux-image-6", "kmod linux-base")];
        assert_eq!(parts(&debian), "linux-image-6");
        let split = [debian[0], ("linux-image-6", "linux-base-6 linux-binary-6 linux-modules-6")];
        assert_eq!(parts(&split), "linux-binary-6 linux-image-6 linux-modules-6");
        let ubuntu = [
            ("linux-image-generic", "linux-image-5 linux-modules-extra-5 linux-firmware"),
            ("linux-image-5", "kmod linux-modules-5"),
            ("linux-modules-extra-5", "linux-image-5 wireless-regdb"),
        ];
        assert_eq!(parts(&ubuntu), "linux-image-5 linux-modules-5 linux-modules-extra-5");
        assert_eq!(parts(&[]), "");
    }
}
