//! Shared libraries, for programs that are to run on another system than this one.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};

use super::process::output_of;

/// The file name of glibc's dynamic loader.
pub const LOADER: &str = "ld-linux-x86-64.so.2";
/// The parts of glibc that other systems' libraries may ask for. They work only with the `libc.so.6`
/// of their own release.
const GLIBC_PARTS: [&str; 6] =
    ["libdl.so.2", "libm.so.6", "libpthread.so.0", "libresolv.so.2", "librt.so.1", "libutil.so.1"];

/// The paths of all libraries that `program` loads at its start, with the loader.
pub fn of(program: &Path) -> Result<Vec<PathBuf>> {
    let listing = String::from_utf8(output_of(
        Command::new(Path::new("/lib64").join(LOADER)).arg("--list").arg(program),
    )?)?;
    let path = |line: &str| {
        let place = line.rsplit(" => ").next()?.rsplit_once(" (0x")?.0.trim();
        place.starts_with('/').then(|| place.into())
    };
    Ok(listing.lines().filter_map(path).collect())
}

/// The C library that this program runs on, with its loader and the other libraries, by file name.
/// Whatever was built with this program runs on them, on any Linux.
pub fn own() -> Result<BTreeMap<String, Vec<u8>>> {
    let mut paths = of(&env::current_exe()?)?;
    let libc = paths.iter().find(|path| path.ends_with("libc.so.6"));
    let libc = libc.context("this program does not run on glibc")?.clone();
    paths.extend(GLIBC_PARTS.map(|name| libc.with_file_name(name)));
    let read = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Ok((name, fs::read(path).with_context(|| format!("cannot read {path:?}"))?))
    };
    paths.iter().filter(|path| path.exists()).map(read).collect()
}

/// The words that run `program` on a copy of [`own`] that lies in the same folder.
pub fn on_copy_beside(program: &Path) -> Vec<PathBuf> {
    vec![program.with_file_name(LOADER), "--library-path".into(), "$ORIGIN".into(), program.into()]
}
