//! The folder that a TFTP or HTTP server offers to machines that boot from the network.

use std::fs;
use std::path::{self, Path};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use hermit_perftest_outputs::{self as outputs, Kind, NETWORK_BOOT_START, WrongUsage};
use ibv_hermit::Mac;

use super::grub;
use crate::host::process::output_of;

/// Each of GRUB's files, its format, and its driver for the firmware's network.
const LOADERS: [(&str, &str, &str); 2] =
    [("bios.pxe", "i386-pc-pxe", "pxe"), ("uefi.efi", "x86_64-efi", "efinet")];
/// They are built in, so the folder needs no modules.
const MODULES: &str = "normal configfile multiboot2 all_video echo eval sleep test tftp http";
const IMAGE: &str = "hermit-perftest.elf";
const SCRIPT: &str = "grub.cfg";
const LISTS: &str = "commands";
/// The name of the list for a machine that has none of its own.
pub const DEFAULT_LIST: &str = "default";

/// The machine that a user's file is named after. GRUB spells a MAC address with colons and in lower case.
pub fn machine_in(file_name: &str) -> String {
    let name = file_name.strip_suffix(".txt").unwrap_or(file_name);
    name.replace('-', ":").parse::<Mac>().map_or(name.into(), |mac| mac.to_string())
}

/// Writes the folder. `lists` has each machine's name and commands. With `takes_name`, the image gets
/// the name that DHCP has for its machine.
pub fn write(
    folder: &Path,
    image: Vec<u8>,
    lists: &[(String, String)],
    takes_name: bool,
    inputs: &[&Path],
) -> Result<()> {
    let maker = grub::find("mkimage", &[], "network boot")?;
    let root = path::absolute(folder)?;
    let root = root
        .to_str()
        .filter(|root| !root.contains(|it: char| it.is_control() || "\"\\".contains(it)));
    let root =
        root.ok_or(WrongUsage("dnsmasq cannot name this folder; choose another for -o".into()))?;
    let name = if takes_name { "--name" } else { "" };
    let mut texts = vec![
        (SCRIPT.into(), format!("set name_option={name}\n{}", include_str!("pxe/grub.cfg"))),
        (
            "dnsmasq.conf".into(),
            format!("{}tftp-root=\"{root}\"\n", include_str!("pxe/dnsmasq.conf")),
        ),
    ];
    texts.extend(lists.iter().map(|(machine, list)| (format!("{LISTS}/{machine}"), list.clone())));
    // A machine without a list stops at its prompt.
    let default = format!("{LISTS}/{DEFAULT_LIST}");
    if texts.iter().all(|(name, _)| *name != default) && !folder.join(&default).exists() {
        texts.push((default, "help\n".into()));
    }

    let mut files = vec![(folder.join(IMAGE), image, Kind::Elf)];
    for (name, text) in texts {
        files.push((
            folder.join(name),
            format!("{NETWORK_BOOT_START}{text}").into(),
            Kind::NetworkBoot,
        ));
    }
    let mut loaders = Vec::new();
    for (name, format, driver) in LOADERS {
        // GRUB's files have no mark of ours, so the script vouches for them.
        ensure!(
            folder.join(SCRIPT).exists() || !folder.join(name).exists(),
            WrongUsage(format!(
                "that would overwrite {:?}; name another folder, or delete it first",
                folder.join(name)
            ))
        );
        // With an empty prefix GRUB looks for its script in the folder that it came from.
        let made =
            tempfile::NamedTempFile::new().context("cannot make a temporary file; check TMPDIR")?;
        let mut command = Command::new(&maker);
        command.args(["--format", format, "--prefix=", "--output"]).arg(made.path());
        output_of(command.arg(driver).args(MODULES.split(' ')))?;
        loaders.push((folder.join(name), fs::read(&made)?));
    }
    fs::create_dir_all(folder.join(LISTS)).with_context(|| format!("cannot write {folder:?}"))?;
    outputs::check(inputs, &Vec::from_iter(files.iter().map(|(path, _, kind)| (&**path, *kind))))?;
    let files = files.into_iter().map(|(path, contents, _)| (path, contents));
    files.chain(loaders).try_for_each(|(path, contents)| outputs::write(&path, contents))
}
