//! The host's GRUB, which loads the image from an ISO or from the network.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

/// GRUB's platforms, each with its Debian package. If one is missing, GRUB silently leaves out BIOS
/// or UEFI.
const PLATFORMS: [(&str, &str); 2] =
    [("i386-pc", "grub-pc-bin"), ("x86_64-efi", "grub-efi-amd64-bin")];

/// Finds GRUB's program `tool`, such as `mkimage`, or names all that `purpose` takes and this host lacks.
/// `helpers` are further programs, each with its Debian package.
pub fn find(tool: &str, helpers: &[(&str, &'static str)], purpose: &str) -> Result<PathBuf> {
    // Debian's name and Fedora's.
    let names = ["grub", "grub2"].map(|family| format!("{family}-{tool}"));
    let maker = names.iter().find_map(|name| which::which(name).ok());
    let prefix = maker
        .as_ref()
        .and_then(|maker| Some(maker.canonicalize().ok()?.ancestors().nth(2)?.to_owned()));
    let prefix = prefix.as_deref().unwrap_or(Path::new("/usr"));
    let has_platform = |name: &str| {
        ["lib/grub", "lib/grub2", "share/grub2"]
            .iter()
            .any(|folder| prefix.join(folder).join(name).join("multiboot2.mod").exists())
    };
    let mut missing = Vec::from_iter(maker.is_none().then(|| (names[0].clone(), "grub-common")));
    let platforms = PLATFORMS.into_iter().filter(|(name, _)| !has_platform(name));
    missing.extend(platforms.map(|(name, package)| (format!("GRUB for {name}"), package)));
    let helpers = helpers.iter().filter(|(name, _)| which::which(name).is_err());
    missing.extend(helpers.map(|&(name, package)| (name.into(), package)));
    match (maker, missing.into_iter().unzip::<String, &str, Vec<_>, Vec<_>>()) {
        (Some(maker), (names, _)) if names.is_empty() => Ok(maker),
        (_, (names, packages)) => bail!(
            "{purpose} takes {}, which this host lacks (Debian: `sudo apt install {}`)",
            names.join(", "),
            packages.join(" ")
        ),
    }
}
