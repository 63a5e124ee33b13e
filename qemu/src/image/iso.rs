//! One ISO for a CD, a USB stick or virtual media, under BIOS and UEFI. The host's GRUB makes it.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use super::grub;
use crate::host::process::output_of;
use hermit_perftest_outputs::ISO_VOLUME_ID;

const HELPERS: [(&str, &str); 2] = [("xorriso", "xorriso"), ("mformat", "mtools")];
/// GRUB's start-up loads the module of every kind of partition table, and complains of any it lacks.
const MODULES: &str = "normal multiboot2 all_video echo read part_acorn part_amiga part_apple \
    part_bsd part_dfly part_dvh part_gpt part_msdos part_plan part_sun part_sunpc";
const MENU_SECONDS: u8 = 3;

/// Finds the program that makes the ISO, or names everything that is missing.
pub fn check_tools() -> Result<PathBuf> {
    grub::find("mkrescue", &HELPERS, "an ISO")
}

/// The ISO that boots `image`. With `menu`, GRUB first waits a moment for a key.
pub fn wrap(image: &[u8], menu: bool) -> Result<Vec<u8>> {
    let maker = check_tools()?;
    let work = tempfile::tempdir().context("cannot make a temporary folder; check TMPDIR")?;
    let boot = work.path().join("tree/boot");
    fs::create_dir_all(boot.join("grub"))?;
    fs::write(boot.join("hermit-perftest.elf"), image)?;
    let timeout = if menu { MENU_SECONDS } else { 0 };
    let script = format!("set timeout={timeout}\n{}", include_str!("grub.cfg"));
    fs::write(boot.join("grub/grub.cfg"), script)?;

    let mut command = Command::new(&maker);
    command
        .current_dir(&work)
        .env("TMPDIR", work.path())
        .args(["--fonts=", "--locales=", "--themes=", "--install-modules", MODULES])
        .args(["--output", "image.iso", "tree", "-volid", ISO_VOLUME_ID]);
    output_of(&mut command)?;
    Ok(fs::read(work.path().join("image.iso"))?)
}
