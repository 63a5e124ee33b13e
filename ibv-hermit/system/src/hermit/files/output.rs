//! The folder whose files go to the launcher as they are written. The guest keeps only their lengths.
//!
//! `qemu/src/output_folder.rs` has the other end.

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;

use hermit_abi::errno::{EEXIST, EISDIR, ENAMETOOLONG, ENOENT, EROFS};
use hermit_abi::{O_CREAT, O_EXCL, O_TRUNC};

use crate::os::runtime::Mutex;
use crate::os::{Outcome, environment};

const FOLDER: &str = "/output";
const LONGEST_NAME: usize = 255;
/// With a change's header and the longest name, this fills one frame of the kernel's channel.
const LONGEST_PIECE: usize = 1776;

/// Each file that this run has written, and each folder (`None`) that it has made.
static ENTRIES: Mutex<BTreeMap<String, Option<Arc<Mutex<Output>>>>> = Mutex::new(BTreeMap::new());

unsafe extern "C" {
    fn sys_program_change_file(start: *const u8, len: usize) -> bool;
}

#[derive(Clone, Copy)]
enum Change {
    Truncate = 1,
    Touch,
    CreateNew,
    Write,
    Append,
    Remove,
    MakeFolder,
    Rename,
}

/// Sends the change, an offset in 64 bits, the name's length in 8 bits, the name and the data.
fn send(change: Change, name: &str, offset: usize, data: &[u8]) {
    let frame =
        [&[change as u8][..], &offset.to_le_bytes(), &[name.len() as u8], name.as_bytes(), data]
            .concat();
    // SAFETY: the range is a slice's.
    unsafe { sys_program_change_file(frame.as_ptr(), frame.len()) };
}

/// A file that the program writes.
pub struct Output {
    /// `None` once it has been removed.
    name: Option<String>,
    pub len: usize,
}

impl Output {
    /// Writes at an offset, or with `None` after all that the host's file has.
    pub fn write(&mut self, offset: Option<usize>, bytes: &[u8]) {
        let start = offset.unwrap_or(self.len);
        let change = if offset.is_some() { Change::Write } else { Change::Append };
        if let Some(name) = &self.name {
            let pieces = bytes.chunks(LONGEST_PIECE).zip((start..).step_by(LONGEST_PIECE));
            pieces.for_each(|(piece, offset)| send(change, name, offset, piece));
        }
        self.len = self.len.max(start + bytes.len());
    }
}

/// The name of `path` in the folder, which is also the working directory. It is empty for the folder.
pub fn name_of(path: &str) -> Outcome<String> {
    let inside = path.strip_prefix(FOLDER).filter(|rest| rest.is_empty() || rest.starts_with('/'));
    let relative = inside.or((!path.starts_with('/')).then_some(path)).ok_or(EROFS)?;
    environment::variable(c"IBV_HERMIT_OUTPUT").ok_or(EROFS)?;
    let mut parts = Vec::new();
    for part in relative.split('/') {
        match part {
            "" | "." => {}
            ".." => _ = parts.pop().ok_or(EROFS)?,
            name => parts.push(name),
        }
    }
    Some(parts.join("/")).filter(|name| name.len() <= LONGEST_NAME).ok_or(ENAMETOOLONG)
}

/// The length of a file, or `None` for a folder.
pub fn len_of(name: &str) -> Outcome<Option<usize>> {
    let entry =
        if name.is_empty() { None } else { ENTRIES.lock().get(name).ok_or(ENOENT)?.clone() };
    Ok(entry.map(|file| file.lock().len))
}

pub fn open(name: String, flags: i32) -> Outcome<Arc<Mutex<Output>>> {
    let has = |flag| flags & flag == flag;
    match len_of(&name) {
        Ok(_) if has(O_CREAT | O_EXCL) => return Err(EEXIST),
        Ok(None) => return Err(EISDIR),
        Err(errno) if !has(O_CREAT) => return Err(errno),
        _ => {}
    }
    let new = || Some(Arc::new(Mutex::new(Output { name: Some(name.clone()), len: 0 })));
    let file = ENTRIES.lock().entry(name.clone()).or_insert_with(new).clone().ok_or(EISDIR)?;
    let change = if has(O_CREAT | O_EXCL) {
        Change::CreateNew
    } else if has(O_TRUNC) {
        file.lock().len = 0;
        Change::Truncate
    } else {
        Change::Touch
    };
    send(change, &name, 0, &[]);
    Ok(file)
}

pub fn make_folder(name: String) -> Outcome<()> {
    len_of(&name).err().ok_or(EEXIST)?;
    send(Change::MakeFolder, &name, 0, &[]);
    ENTRIES.lock().insert(name, None);
    Ok(())
}

/// Gives a file another name, or removes it.
pub fn rename(name: &str, new_name: Option<String>) -> Outcome<()> {
    len_of(name)?.ok_or(EISDIR)?;
    if new_name.as_deref().is_some_and(|new_name| len_of(new_name) == Ok(None)) {
        return Err(EISDIR);
    }
    let mut entries = ENTRIES.lock();
    let file = entries.remove(name).flatten().ok_or(ENOENT)?;
    file.lock().name.clone_from(&new_name);
    match new_name {
        None => send(Change::Remove, name, 0, &[]),
        Some(new_name) => {
            send(Change::Rename, name, 0, new_name.as_bytes());
            if let Some(replaced) = entries.insert(new_name, Some(file)).flatten() {
                replaced.lock().name = None;
            }
        }
    }
    Ok(())
}
