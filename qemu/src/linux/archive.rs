//! The cpio archives that Linux takes as its initramfs. It unpacks several that are joined.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Read, Write};

use anyhow::Result;

const FOLDER_MODE: u32 = 0o040_755;
const FILE_MODE: u32 = 0o100_755;
const LINK_MODE: u32 = 0o120_777;

/// Relative paths, each with its mode and its contents. Folders are implied.
#[derive(Clone, Default)]
pub struct Archive(BTreeMap<String, (u32, Vec<u8>)>);

impl Archive {
    /// Adds an executable file.
    pub fn add(&mut self, path: impl Into<String>, contents: impl Into<Vec<u8>>) {
        self.0.insert(path.into(), (FILE_MODE, contents.into()));
    }

    pub(super) fn add_link(&mut self, path: impl Into<String>, target: &str) {
        self.0.insert(path.into(), (LINK_MODE, target.into()));
    }

    pub(super) fn add_folder(&mut self, path: &str) {
        self.0.insert(path.into(), (FOLDER_MODE, Vec::new()));
    }

    pub(super) fn has(&self, path: &str) -> bool {
        self.0.contains_key(path)
    }

    pub(super) fn take(&mut self, path: &str) -> Option<Vec<u8>> {
        Some(self.0.remove(path)?.1)
    }

    /// What it has beyond `base`.
    pub(super) fn without(mut self, base: &Self) -> Self {
        self.0.retain(|path, _| !base.has(path));
        self
    }

    /// Its bytes, in the format `newc`.
    pub fn pack(&self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let parents =
            self.0.keys().flat_map(|path| path.match_indices('/').map(|(end, _)| &path[..end]));
        for folder in parents.collect::<BTreeSet<_>>() {
            cpio::NewcBuilder::new(folder).mode(FOLDER_MODE).write(&mut bytes, 0).finish()?;
        }
        for (path, (mode, contents)) in &self.0 {
            let entry = cpio::NewcBuilder::new(path).mode(*mode);
            let mut file = entry.write(&mut bytes, contents.len().try_into()?);
            file.write_all(contents)?;
            file.finish()?;
        }
        Ok(cpio::newc::trailer(bytes)?)
    }

    pub(super) fn unpack(mut bytes: &[u8]) -> Result<Self> {
        let mut archive = Self::default();
        loop {
            let mut file = cpio::NewcReader::new(bytes)?;
            if file.entry().is_trailer() {
                return Ok(archive);
            }
            let mut contents = Vec::new();
            file.read_to_end(&mut contents)?;
            archive.0.insert(file.entry().name().into(), (file.entry().mode(), contents));
            bytes = file.finish()?;
        }
    }
}
