//! The one way to write a user's file: [`check`] before the work, and [`write()`] after it.
#![deny(unsafe_code)]

mod kind;

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{Access, AtFlags, CWD, StatxAttributes, StatxFlags, access, statx};
use tempfile::NamedTempFile;

pub use self::kind::{
    FABRIC_START, ISO_VOLUME_ID, JUNIT_START, Kind, LINUX_GUEST_FORMAT, NETWORK_BOOT_START,
};

/// An error in the command line, as opposed to one at run time. It ends the program with status 2.
#[derive(Debug)]
pub struct WrongUsage(pub String);

impl std::fmt::Display for WrongUsage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for WrongUsage {}

/// Refuses outputs that would cost the user a file, or that cannot be written. It changes nothing.
///
/// An output must not be an input or another output, under any name, and replaces only an empty
/// file or one of its own kind. Breaking these rules is [`WrongUsage`]. The input `-` is standard
/// input.
pub fn check(inputs: &[&Path], outputs: &[(&Path, Kind)]) -> Result<()> {
    let mut taken = Vec::new();
    for &input in inputs {
        let file = if input == "-" { Path::new("/dev/stdin") } else { input };
        if let Ok(metadata) = file.metadata() {
            taken.push((Identity::of(&metadata), "input", input));
        }
    }
    for &(path, kind) in outputs {
        let target = Target::find(path).with_context(|| cannot_write(path))?;
        if let Some(identity) = target.identity() {
            if let Some((_, role, other)) = taken.iter().find(|(known, ..)| *known == identity) {
                bail!(WrongUsage(format!(
                    "{path:?} would overwrite the {role} {other:?}; each needs a file of its own"
                )));
            }
            taken.push((identity, "output", path));
            let is_empty = target.old.as_ref().is_none_or(|old| old.len() == 0);
            ensure!(
                is_empty || kind.matches(path).with_context(|| format!("cannot read {path:?}"))?,
                WrongUsage(format!(
                    "that would overwrite {path:?}, which is not {kind}; name another file, or delete it first"
                ))
            );
        }
        target.check_writable().with_context(|| cannot_write(path))?;
    }
    Ok(())
}

/// Replaces a file in one step, so that a full disk or a kill leaves the old one whole. The file
/// keeps its permissions, and a symbolic link stays one. A pipe or a device is written directly.
pub fn write(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    write_with(Output::create(path)?, contents.as_ref())
}

/// As [`write()`], but makes the file executable.
pub fn write_executable(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    let output = Output::create(path)?;
    let metadata = output.file.metadata()?;
    if output.draft.is_some() {
        // Whoever may read it may run it.
        let mode = metadata.mode() | (metadata.mode() & 0o444) >> 2;
        output.file.set_permissions(Permissions::from_mode(mode))?;
    }
    write_with(output, contents.as_ref())
}

fn write_with(mut output: Output, contents: &[u8]) -> Result<()> {
    output.append(contents)?;
    output.commit()
}

/// Whether a second [`write()`] would follow the first and not replace it, as on a pipe or a device.
pub fn is_stream(path: &Path) -> bool {
    Target::find(path).is_ok_and(|target| target.identity().is_none())
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {path:?}")
}

/// An output that is written piece by piece.
pub struct Output {
    path: PathBuf,
    file: File,
    /// The temporary name of `file`, and the name that it is to get.
    draft: Option<(tempfile::TempPath, PathBuf)>,
}

impl Output {
    /// Opens the output. An existing file stays in place until [`commit`](Self::commit).
    pub fn create(path: &Path) -> Result<Self> {
        let open = || {
            let target = Target::find(path)?;
            io::Result::Ok(match target.method {
                Method::Stream(file) => (file, None),
                Method::InPlace => (File::create(path)?, None),
                Method::Rename => {
                    let (file, name) = target.draft()?.into_parts();
                    (file, Some((name, target.path)))
                }
            })
        };
        let (file, draft) = open().with_context(|| cannot_write(path))?;
        Ok(Self { path: path.into(), file, draft })
    }

    /// Appends bytes to the output.
    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        match self.file.write_all(bytes) {
            // The pipe's reader wants no more, which is not an error.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
            outcome => outcome.with_context(|| cannot_write(&self.path)),
        }
    }

    /// Replaces the old file with the new one. Later appends go to the new file.
    pub fn commit(&mut self) -> Result<()> {
        let Some((draft, name)) = self.draft.take() else { return Ok(()) };
        self.sync()?;
        draft.persist(name).map_err(io::Error::from).with_context(|| cannot_write(&self.path))
    }

    /// Waits until the data is on disk. Some file systems report a full disk only now.
    pub fn sync(&self) -> Result<()> {
        if self.file.metadata()?.is_file() {
            self.file.sync_all().with_context(|| cannot_write(&self.path))?;
        }
        Ok(())
    }
}

/// Identifies a file regardless of the path that names it.
#[derive(PartialEq)]
enum Identity {
    Inode(u64, u64),
    /// The canonical path of a file that does not exist yet.
    New(PathBuf),
}

impl Identity {
    fn of(metadata: &Metadata) -> Self {
        Self::Inode(metadata.dev(), metadata.ino())
    }
}

enum Method {
    /// Through our standard output or error, so that it keeps its order with what is printed.
    Stream(File),
    /// Directly, for what a rename cannot replace: a pipe, a device, `/dev/fd/N`, or a file mounted
    /// into a container.
    InPlace,
    /// By renaming a temporary file in the same folder.
    Rename,
}

/// Where an output's path leads.
struct Target {
    path: PathBuf,
    old: Option<Metadata>,
    method: Method,
}

impl Target {
    fn find(path: &Path) -> io::Result<Self> {
        let old = match path.metadata() {
            Ok(metadata) if metadata.is_dir() => return Err(ErrorKind::IsADirectory.into()),
            Ok(metadata) => Some(metadata),
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            Err(error) => return Err(error),
        };
        let path = follow_links(path)?;
        let method = match &old {
            Some(old) if let Some(stream) = own_stream(old) => Method::Stream(stream),
            Some(old) if !old.is_file() || path.starts_with("/proc") || is_mount_point(&path) => {
                Method::InPlace
            }
            _ => Method::Rename,
        };
        Ok(Self { path, old, method })
    }

    /// `None` for a stream, where writing overwrites nothing.
    fn identity(&self) -> Option<Identity> {
        match (&self.method, &self.old) {
            (Method::Stream(_), _) => None,
            (_, Some(old)) => old.is_file().then(|| Identity::of(old)),
            (_, None) => Some(Identity::New(self.path.clone())),
        }
    }

    /// Checks write access without opening a pipe, whose reader would see the close as end of file.
    fn check_writable(&self) -> io::Result<()> {
        match self.method {
            Method::Stream(_) => Ok(()),
            Method::InPlace => Ok(access(&self.path, Access::WRITE_OK)?),
            Method::Rename => self.draft().map(drop),
        }
    }

    /// A temporary file beside this one, with its permissions.
    fn draft(&self) -> io::Result<NamedTempFile> {
        if self.old.is_some() {
            // A rename would replace a read-only file too.
            access(&self.path, Access::WRITE_OK)?;
        }
        let draft = tempfile::Builder::new()
            .prefix(".hermit-perftest-")
            .make_in(self.path.parent().unwrap_or(&self.path), |name| File::create_new(name))?;
        if let Some(old) = &self.old {
            // Keeps the old owner. Only root may do that, and it matters under sudo.
            _ = fchown(draft.as_file(), Some(old.uid()), Some(old.gid()));
            draft.as_file().set_permissions(old.permissions())?;
        }
        Ok(draft)
    }
}

/// As `canonicalize`, but the file need not exist, and a descriptor's link in /proc is not followed.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = std::path::absolute(path)?;
    loop {
        let ends_in_slash = path.as_os_str().as_bytes().ends_with(b"/");
        let (Some(folder), Some(name), false) = (path.parent(), path.file_name(), ends_in_slash)
        else {
            return Err(ErrorKind::IsADirectory.into());
        };
        let folder = folder.canonicalize()?;
        let file = folder.join(name);
        match fs::read_link(&file) {
            Ok(link) if !folder.starts_with("/proc") => path = folder.join(link),
            _ => return Ok(file),
        }
    }
}

/// Our standard output or error, if it is this file.
fn own_stream(file: &Metadata) -> Option<File> {
    [io::stdout().as_fd().try_clone_to_owned(), io::stderr().as_fd().try_clone_to_owned()]
        .into_iter()
        .flatten()
        .map(File::from)
        .find(|stream| stream.metadata().is_ok_and(|it| Identity::of(&it) == Identity::of(file)))
}

fn is_mount_point(path: &Path) -> bool {
    statx(CWD, path, AtFlags::empty(), StatxFlags::empty())
        .is_ok_and(|status| status.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
}

#[cfg(test)]
mod tests;
