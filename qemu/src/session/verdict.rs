//! Remembers how a trial boot went.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use hermit_image_builder::cache_dir;

use crate::vm::Qemu;

/// A file in the cache with a trial's failure, which is empty after a success.
pub struct Verdict(PathBuf);

impl Verdict {
    /// Hosts may share a home folder, so the file's name stands for the host, its kernel, the QEMU and
    /// `details`.
    pub fn of(trial: &str, details: &str) -> Result<Self> {
        let host = rustix::system::uname();
        let subject = format!("{:?} {} {details}", host.release(), Qemu::selected()?.describe());
        let hash = crc32fast::hash(subject.as_bytes());
        let name = format!("{trial}-{}-{hash:08x}", host.nodename().to_string_lossy());
        Ok(Self(cache_dir()?.join(name.replace('/', "_"))))
    }

    /// Runs `trial`. Unless `afresh`, it reuses an earlier success, or a failure within its lifetime.
    pub fn get(
        self,
        afresh: bool,
        failure_lifetime: Duration,
        trial: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let Self(file) = self;
        let age = file.metadata().ok().and_then(|it| it.modified().ok()?.elapsed().ok());
        let is_recent = age.is_some_and(|age| age < failure_lifetime);
        let failure = match fs::read_to_string(&file) {
            Ok(remembered) if !afresh && (remembered.is_empty() || is_recent) => remembered,
            _ => {
                let failure = trial().err().map(|error| format!("{error:#}")).unwrap_or_default();
                // Without a cache the trial just runs again next time.
                _ = fs::create_dir_all(cache_dir()?).and_then(|()| fs::write(file, &failure));
                failure
            }
        };
        if failure.is_empty() { Ok(()) } else { bail!(failure) }
    }
}
