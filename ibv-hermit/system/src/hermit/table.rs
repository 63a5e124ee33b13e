//! The descriptors that are ours and not the kernel's.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;

use super::files::File;
use super::runtime::Mutex;
use super::sockets::Socket;
use super::watched::Source;

static TABLE: Mutex<BTreeMap<i32, Entry>> = Mutex::new(BTreeMap::new());

#[derive(Clone)]
pub enum Entry {
    Socket(Arc<Mutex<Socket>>),
    Watched(Arc<Source>),
    File(Arc<Mutex<File>>),
}

/// Gives an entry the lowest free number, as `select` needs. An unused object of the kernel holds it.
pub fn insert(entry: Entry) -> i32 {
    // SAFETY: the call takes no pointer.
    let fd = unsafe { hermit_abi::eventfd(0, 0) };
    put(fd, entry);
    fd
}

/// Gives an entry a number that the kernel has just handed out.
pub fn put(fd: i32, entry: Entry) {
    TABLE.lock().insert(fd, entry);
}

pub fn get(fd: i32) -> Option<Entry> {
    TABLE.lock().get(&fd).cloned()
}

/// The kernel still holds the number afterwards.
pub fn take(fd: i32) -> Option<Entry> {
    TABLE.lock().remove(&fd)
}
