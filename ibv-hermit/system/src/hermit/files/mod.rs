//! The system calls on files. Every path that is not ours goes to the kernel, which has almost none.

mod built_in;
mod output;

use alloc::string::String;
use alloc::sync::Arc;
use core::ffi::{CStr, c_char};

use hermit_abi::errno::{EACCES, EBADF, EILSEQ, EINVAL, ENOENT};
use hermit_abi::{
    O_APPEND, O_CREAT, O_RDWR, O_WRONLY, S_IFCHR, S_IFDIR, S_IFREG, S_IFSOCK, SEEK_CUR, SEEK_END,
    SEEK_SET, stat,
};

use self::output::Output;
use super::runtime::Mutex;
use super::table::{self, Entry};
use super::{Outcome, copy_to, status};

unsafe extern "C" {
    fn sys_kernel_fstat(fd: i32, out: *mut stat) -> i32;
    fn sys_kernel_open(path: *const c_char, flags: i32, mode: u32) -> i32;
    fn sys_kernel_stat(path: *const c_char, out: *mut stat) -> i32;
}

enum Contents {
    Null,
    Random,
    BuiltIn(String),
    Output { file: Arc<Mutex<Output>>, appends: bool },
}

impl Contents {
    fn of_system(path: &str) -> Option<Self> {
        match path {
            "/dev/null" => Some(Self::Null),
            "/dev/random" | "/dev/urandom" => Some(Self::Random),
            _ => built_in::contents(path).map(Self::BuiltIn),
        }
    }

    /// Its type in a mode, and its length.
    fn describe(&self) -> (u32, usize) {
        match self {
            Self::Null | Self::Random => (S_IFCHR, 0),
            Self::BuiltIn(text) => (S_IFREG, text.len()),
            Self::Output { file, .. } => (S_IFREG, file.lock().len),
        }
    }
}

/// An open file.
pub struct File {
    contents: Contents,
    position: usize,
}

impl File {
    /// # Safety
    /// `start` has room for `len` bytes.
    pub unsafe fn read(&mut self, start: *mut u8, len: usize) -> Outcome<usize> {
        let read = match &self.contents {
            Contents::Null => 0,
            // SAFETY: the caller's promise.
            Contents::Random => unsafe { hermit_abi::read_entropy(start, len, 0) }.max(0) as usize,
            Contents::BuiltIn(text) => {
                let rest = text.as_bytes().get(self.position..).unwrap_or_default();
                // SAFETY: the caller's promise.
                unsafe { copy_to(start, len, rest) }
            }
            Contents::Output { .. } => return Err(EBADF),
        };
        self.position += read;
        Ok(read)
    }

    pub fn write(&mut self, bytes: &[u8]) -> Outcome<usize> {
        match &self.contents {
            Contents::Null => {}
            Contents::Output { file, appends } => {
                let mut file = file.lock();
                file.write((!appends).then_some(self.position), bytes);
                self.position = if *appends { file.len } else { self.position + bytes.len() };
            }
            _ => return Err(EBADF),
        }
        Ok(bytes.len())
    }

    pub fn seek(&mut self, offset: isize, whence: i32) -> Outcome<usize> {
        let origin = match whence {
            SEEK_SET => 0,
            SEEK_CUR => self.position,
            SEEK_END => self.contents.describe().1,
            _ => return Err(EINVAL),
        };
        let position = offset.checked_add_unsigned(origin).and_then(|sum| sum.try_into().ok());
        self.position = position.ok_or(EINVAL)?;
        Ok(self.position)
    }
}

/// # Safety
/// `path` is a C string.
unsafe fn text<'a>(path: *const c_char) -> Outcome<&'a str> {
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(path) }.to_str().or(Err(EILSEQ))
}

/// The kernel calls a path invalid if it has no such file.
fn of_kernel(result: i32) -> i32 {
    if result == -EINVAL { status(Err(ENOENT)) } else { result }
}

/// `None` leaves the path to the kernel.
fn open(path: &str, flags: i32) -> Outcome<Option<Contents>> {
    match Contents::of_system(path) {
        Some(Contents::Null) => Ok(Some(Contents::Null)),
        _ if flags & (O_WRONLY | O_RDWR | O_CREAT) != 0 => {
            let file = output::open(output::name_of(path)?, flags)?;
            Ok(Some(Contents::Output { file, appends: flags & O_APPEND != 0 }))
        }
        // What was written has left the guest.
        None if output::name_of(path).is_ok_and(|name| output::len_of(&name).is_ok()) => {
            Err(EACCES)
        }
        None if !path.starts_with('/') => Err(ENOENT),
        found => Ok(found),
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sys_open(path: *const c_char, flags: i32, mode: u32) -> i32 {
    // SAFETY: the caller gives a C string.
    match unsafe { text(path) }.and_then(|path| open(path, flags)) {
        Ok(Some(contents)) => {
            table::insert(Entry::File(Arc::new(Mutex::new(File { contents, position: 0 }))))
        }
        // SAFETY: as above.
        Ok(None) => of_kernel(unsafe { sys_kernel_open(path, flags, mode) }),
        Err(errno) => status(Err(errno)),
    }
}

/// # Safety
/// `out` has room.
unsafe fn give_stat((kind, len): (u32, usize), out: *mut stat) -> i32 {
    let st_mode = kind | if kind == S_IFDIR { 0o755 } else { 0o644 };
    // SAFETY: the caller's promise.
    unsafe { out.write(stat { st_mode, st_nlink: 1, st_size: len as i64, ..stat::default() }) };
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sys_fstat(fd: i32, out: *mut stat) -> i32 {
    // SAFETY: the caller gives room.
    unsafe {
        match table::get(fd) {
            Some(Entry::File(file)) => give_stat(file.lock().contents.describe(), out),
            Some(Entry::Socket(_)) => give_stat((S_IFSOCK, 0), out),
            None if fd > hermit_abi::STDERR_FILENO => sys_kernel_fstat(fd, out),
            _ => give_stat((S_IFCHR, 0), out),
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sys_stat(path: *const c_char, out: *mut stat) -> i32 {
    let describe = |path| match Contents::of_system(path) {
        Some(contents) => Ok(contents.describe()),
        None => {
            Ok(output::len_of(&output::name_of(path)?)?.map_or((S_IFDIR, 0), |len| (S_IFREG, len)))
        }
    };
    // SAFETY: the caller gives a C string, and room.
    unsafe {
        match text(path).and_then(describe) {
            Ok(found) => give_stat(found, out),
            Err(_) if text(path).is_ok_and(|path| path.starts_with('/')) => {
                of_kernel(sys_kernel_stat(path, out))
            }
            Err(_) => status(Err(ENOENT)),
        }
    }
}

/// There are no links.
#[unsafe(no_mangle)]
unsafe extern "C" fn sys_lstat(path: *const c_char, out: *mut stat) -> i32 {
    // SAFETY: the calls have the same conditions.
    unsafe { sys_stat(path, out) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sys_mkdir(path: *const c_char, _mode: u32) -> i32 {
    // SAFETY: the caller gives a C string.
    status(
        unsafe { text(path) }.and_then(output::name_of).and_then(output::make_folder).map(|()| 0),
    )
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sys_unlink(path: *const c_char) -> i32 {
    // SAFETY: the caller gives a C string.
    let name = unsafe { text(path) }.and_then(output::name_of);
    status(name.and_then(|name| output::rename(&name, None)).map(|()| 0))
}

/// Renames a file that the program has written. The error is an `errno`.
pub fn rename(from: &CStr, to: &CStr) -> Result<(), i32> {
    let name_of = |path: &CStr| output::name_of(path.to_str().or(Err(EILSEQ))?);
    output::rename(&name_of(from)?, Some(name_of(to)?))
}
