//! What the launcher downloads and assembles once.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hermit_image_builder::cache_dir;
use walkdir::WalkDir;

use super::sysfs::names_in;

const LOCK_SUFFIX: &str = ".lock";

/// Returns a folder of the cache, which `make` fills on first use. The arguments of `make` are a
/// scratch folder and the folder to fill.
pub fn cached(name: &str, make: impl FnOnce(&Path, &Path) -> Result<()>) -> Result<PathBuf> {
    let cache = cache_dir()?;
    let place = cache.join(name);
    let kind = name.split('-').next().unwrap_or(name);
    if place.exists() {
        return Ok(place);
    }
    let _lock = fs::create_dir_all(&cache)
        .and_then(|()| lock(&cache.join(format!("{kind}{LOCK_SUFFIX}"))))
        .with_context(|| {
            format!("cannot write to {cache:?}; set XDG_CACHE_HOME to another folder")
        })?;
    if !place.exists() {
        let work = cache.join(format!("{kind}-unfinished"));
        _ = fs::remove_dir_all(&work);
        let result = work.join("result");
        fs::create_dir_all(&result)?;
        let made = make(&work, &result).and_then(|()| {
            // Syncs before the rename, or a crash could leave the folder without its contents.
            rustix::fs::syncfs(File::open(&result)?)?;
            Ok(fs::rename(result, &place)?)
        });
        _ = fs::remove_dir_all(work);
        made?;
    }
    Ok(place)
}

fn lock(path: &Path) -> io::Result<File> {
    let file = File::create(path)?;
    file.lock().map(|()| file)
}

/// The name of each entry, and its bytes.
pub fn entries() -> Result<Vec<(String, u64)>> {
    let cache = cache_dir()?;
    let size = |name: String| {
        let files = WalkDir::new(cache.join(&name)).follow_root_links(false).into_iter().flatten();
        (name, files.filter_map(|file| file.metadata().ok()).map(|it| it.len()).sum())
    };
    Ok(names_in(&cache).into_iter().filter(|name| !name.ends_with(LOCK_SUFFIX)).map(size).collect())
}

/// Deletes every entry, once no other run is making one.
pub fn clear() -> Result<()> {
    let cache = cache_dir()?;
    let locks = names_in(&cache).into_iter().filter(|name| name.ends_with(LOCK_SUFFIX));
    let _locks: Vec<_> = locks.map(|name| lock(&cache.join(name))).collect();
    for (name, _) in entries()? {
        let path = cache.join(name);
        let deleted =
            if path.is_dir() { fs::remove_dir_all(&path) } else { fs::remove_file(&path) };
        deleted.with_context(|| format!("cannot delete {path:?}"))?;
    }
    Ok(())
}
