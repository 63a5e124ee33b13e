//! `--output-dir`: the folder on the host that gets the files of a user's program.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::spec::{Event, FileChange};
use crate::terminal::streams::eprint;

pub struct OutputFolder {
    path: PathBuf,
    /// The files that the program has opened. It can change no others.
    opened: BTreeSet<String>,
    has_failed: bool,
}

impl OutputFolder {
    pub fn create(path: PathBuf) -> Result<Self> {
        fs::create_dir_all(&path).with_context(|| format!("cannot create the folder {path:?}"))?;
        Ok(Self { path, opened: BTreeSet::new(), has_failed: false })
    }

    /// Whether everything that the program wrote is there.
    pub fn is_whole(&self) -> bool {
        !self.has_failed
    }

    /// Carries out the event if it is a change. The program cannot hear of a failure, so that is printed.
    pub fn take(&mut self, event: &Event) {
        let Event::OutputFile(name, change) = event else { return };
        if let Err(error) = self.apply(name, change) {
            eprint(format_args!("error: cannot write {:?}: {error:#}", self.path.join(name)));
            self.opened.remove(name);
            self.has_failed = true;
        }
    }

    fn place_of(&self, name: &str) -> Result<PathBuf> {
        let is_inside =
            Path::new(name).components().all(|part| matches!(part, Component::Normal(_)));
        ensure!(is_inside && !name.is_empty(), "it is outside --output-dir");
        Ok(self.path.join(name))
    }

    fn apply(&mut self, name: &str, change: &FileChange) -> Result<()> {
        let path = self.place_of(name)?;
        let mut options = File::options();
        match change {
            FileChange::MakeFolder => fs::create_dir_all(path)?,
            FileChange::Truncate | FileChange::Touch | FileChange::CreateNew => {
                fs::create_dir_all(path.parent().unwrap_or(&self.path))?;
                options.write(true).create(true).create_new(*change == FileChange::CreateNew);
                options.truncate(*change == FileChange::Truncate).open(path)?;
                self.opened.insert(name.into());
            }
            // Its failure has been reported.
            _ if !self.opened.contains(name) => {}
            FileChange::Write(offset, bytes) => {
                options.write(true).open(path)?.write_all_at(bytes, *offset)?
            }
            FileChange::Append(bytes) => options.append(true).open(path)?.write_all(bytes)?,
            FileChange::Remove => fs::remove_file(path)?,
            FileChange::Rename(new_name) => {
                fs::rename(path, self.place_of(new_name)?)?;
                self.opened.insert(new_name.clone());
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_changes_only_what_it_has_opened_in_its_folder() {
        let outside = tempfile::tempdir().unwrap();
        let path = outside.path().join("out");
        let mut folder = OutputFolder::create(path.clone()).unwrap();
        fs::write(path.join("old"), "kept").unwrap();
        let mut change = |name: &str, change| {
            folder.has_failed = false;
            folder.take(&Event::OutputFile(name.into(), change));
            folder.is_whole()
        };
        assert!(change("old", FileChange::Remove) && !change("old", FileChange::CreateNew));
        assert!(change("old", FileChange::Write(0, b"lost".into())));
        assert!(!change("../escaped", FileChange::Truncate));
        assert!(!change(outside.path().join("escaped").to_str().unwrap(), FileChange::Truncate));
        assert!(
            change("new", FileChange::Truncate)
                && !change("new", FileChange::Rename("../escaped".into()))
        );
        assert_eq!(fs::read(path.join("old")).unwrap(), b"kept");
        assert!(!outside.path().join("escaped").exists());
    }
}
