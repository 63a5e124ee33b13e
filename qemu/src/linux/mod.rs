//! What the Linux guest boots: a distribution's kernel with rdma_rxe, and its unmodified perftest.

mod archive;
mod assemble;
mod files;
mod index;
mod installed;
mod packages;
mod recipe;
mod tuning;

use std::fs;
use std::path::PathBuf;

use anyhow::{Result, anyhow};
use flate2::Compression;
use hermit_image_builder::cache_dir;

pub use self::archive::Archive;
pub use self::assemble::{CONNECTX_MODULE, MODULES};
pub use self::files::{Files, Origin};
pub use self::index::modules_archive;
pub(crate) use self::installed::protocol_version;
pub use self::packages::mlx5_headers;
pub(crate) use self::recipe::EMULATED;
pub use self::recipe::{OwnLinux, Recipe};
pub use self::tuning::{QUIET, Tuning};
use crate::host::{apt, cache};
use crate::terminal::streams::eprint;

/// The guest's folder in the cache. Raise the number when the same packages give another guest.
const CACHED: &str = "linux-7";
const CACHED_FILE: &str = "guest";

/// The image's programs, built for Linux.
pub static OWN_PROGRAM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/linux-program"));
/// The path in the guest of our programs, or of a user's program.
pub const NATIVE_PATH: &str = "/hermit-perftest-native";
/// The script that runs a user's program.
pub(crate) const RUN_APP_PATH: &str = "/run-app";

/// The release that a bzImage's setup header names.
fn release_of(kernel: &[u8]) -> Option<&str> {
    let pointer = kernel.get(0x20e..0x210).filter(|_| &kernel[0x202..0x206] == b"HdrS")?;
    let text = kernel.get(0x200 + usize::from(u16::from_le_bytes([pointer[0], pointer[1]]))..)?;
    str::from_utf8(text.split(|&byte| byte <= b' ').next()?).ok()
}

fn cached_folder() -> Option<PathBuf> {
    Some(cache_dir().ok()?.join(CACHED)).filter(|folder| folder.exists())
}

/// Whether [`files`] would have to download packages.
pub(crate) fn needs_download() -> bool {
    cached_folder().is_none() && apt::check_tools().is_ok()
}

fn from_apt() -> Result<Files> {
    if let Some(folder) = cached_folder() {
        match Files::read(&folder.join(CACHED_FILE)) {
            Ok(files) => return Ok(files),
            Err(_) => eprint(format_args!("note: {folder:?} is damaged, and is made again")),
        }
        fs::remove_dir_all(folder)?;
    }
    apt::check_tools()?;
    let folder = cache::cached(CACHED, |work, folder| {
        let packed = packages::download(work)?.pack(Compression::none())?;
        Ok(fs::write(folder.join(CACHED_FILE), packed)?)
    })?;
    Files::read(&folder.join(CACHED_FILE))
}

/// This host's guest: from apt's packages where apt serves, and else from what is installed.
pub fn files() -> Result<Files> {
    let without_apt = match from_apt() {
        Ok(files) => return Ok(files),
        Err(error) => error,
    };
    let files = installed::collect().map_err(|error| {
        anyhow!(
            "cannot make a Linux guest\n  from packages: {without_apt:#}\n  from what is installed: {error:#}\n  \
             Or save one on another host with `image --format linux-guest`, and give it with --linux-guest."
        )
    })?;
    if apt::check_tools().is_ok() {
        eprint(format_args!(
            "note: the Linux guest is made from what is installed, since {without_apt:#}"
        ));
    }
    Ok(files)
}
