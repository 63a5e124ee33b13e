//! System calls on file descriptors. They replace the kernel's, and forward to the kernel for every
//! descriptor that is not in our [table](super::table).

use core::ffi::c_void;
use core::slice;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;

use hermit_abi::errno::{EBADF, EINVAL, ESPIPE};
use hermit_abi::{
    F_GETFL, F_SETFL, FIONBIO, O_NONBLOCK, O_RDWR, POLLIN, POLLOUT, STDERR_FILENO, iovec, pollfd,
};

use super::runtime::{self, Wait};
use super::table::{self, Entry};
use super::{Outcome, array, count, service_thread, sockets, status};

/// The source behind a watched descriptor may have timers that run only when it is polled.
const TIMER_INTERVAL: Duration = Duration::from_millis(10);

unsafe extern "C" {
    safe fn sys_dup2(from: i32, to: i32) -> i32;
    safe fn sys_kernel_close(fd: i32) -> i32;
    safe fn sys_kernel_dup(fd: i32) -> i32;
    safe fn sys_kernel_exit(status: i32) -> !;
    safe fn sys_kernel_fcntl(fd: i32, command: i32, argument: i32) -> i32;
    fn sys_kernel_ioctl(fd: i32, command: i32, argument: *mut c_void) -> i32;
    safe fn sys_kernel_lseek(fd: i32, offset: isize, whence: i32) -> isize;
    fn sys_kernel_poll(fds: *mut pollfd, len: usize, timeout: i32) -> i32;
    fn sys_kernel_read(fd: i32, start: *mut u8, len: usize) -> isize;
    fn sys_kernel_write(fd: i32, start: *const u8, len: usize) -> isize;
    safe fn sys_program_listening();
}

fn kernel_write(fd: i32, bytes: &[u8]) -> isize {
    // SAFETY: the range is a slice's.
    unsafe { sys_kernel_write(fd, bytes.as_ptr(), bytes.len()) }
}

/// Signals that the program is listening, so that the `pair` command can start the client.
pub fn announce_listener() {
    sys_program_listening();
}

pub fn write_error(bytes: &[u8]) -> isize {
    kernel_write(STDERR_FILENO, bytes)
}

/// The machine stops when the program exits, so the last data and ACKs must be sent first.
#[unsafe(no_mangle)]
extern "C" fn sys_exit(mut status: i32) -> ! {
    if let Some(host) = service_thread::host_if_open() {
        if !sockets::close_all(host) && status == 0 {
            status = 1;
        }
        host.shut_down();
    }
    sys_kernel_exit(status)
}

#[unsafe(no_mangle)]
pub extern "C" fn sys_close(fd: i32) -> i32 {
    if let Some(Entry::Socket(socket)) = table::take(fd) {
        sockets::close(&socket);
    }
    sys_kernel_close(fd)
}

/// Lets `copy`, which is a number from the kernel or its error, stand for what `fd` does.
fn share(fd: i32, copy: i32) -> i32 {
    if let Some(entry) = table::get(fd).filter(|_| copy >= 0) {
        if let Entry::Socket(socket) = &entry {
            socket.lock().copies += 1;
        }
        table::put(copy, entry);
    }
    copy
}

#[unsafe(no_mangle)]
extern "C" fn sys_dup(fd: i32) -> i32 {
    share(fd, sys_kernel_dup(fd))
}

/// `dup2`. Returns `to`, or the negative of an `errno`.
pub fn redirect(from: i32, to: i32) -> i32 {
    if to < 0 || sys_kernel_close(sys_kernel_dup(from)) != 0 {
        return -EBADF;
    } else if from == to {
        return to;
    }
    sys_close(to);
    share(from, sys_dup2(from, to))
}

#[unsafe(no_mangle)]
extern "C" fn sys_fcntl(fd: i32, command: i32, argument: i32) -> i32 {
    let control = |nonblocking: &mut bool| match command {
        F_GETFL => Ok(O_RDWR | if *nonblocking { O_NONBLOCK } else { 0 }),
        F_SETFL => {
            *nonblocking = argument & O_NONBLOCK != 0;
            Ok(0)
        }
        _ => Err(EINVAL),
    };
    status(match table::get(fd) {
        None => return sys_kernel_fcntl(fd, command, argument),
        Some(Entry::Socket(socket)) => control(&mut socket.lock().nonblocking),
        // A file never blocks.
        Some(Entry::File(_)) => control(&mut false),
        Some(Entry::Watched(source)) => {
            let mut nonblocking = source.nonblocking.load(Relaxed);
            control(&mut nonblocking).inspect(|_| source.nonblocking.store(nonblocking, Relaxed))
        }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sys_ioctl(fd: i32, command: i32, argument: *mut c_void) -> i32 {
    match command {
        // SAFETY: the caller's argument suits the command.
        _ if table::get(fd).is_none() => unsafe { sys_kernel_ioctl(fd, command, argument) },
        // SAFETY: this command takes an int.
        FIONBIO if unsafe { argument.cast::<i32>().read() } == 0 => sys_fcntl(fd, F_SETFL, 0),
        FIONBIO => sys_fcntl(fd, F_SETFL, O_NONBLOCK),
        _ => status(Err(EINVAL)),
    }
}

#[unsafe(no_mangle)]
extern "C" fn sys_lseek(fd: i32, offset: isize, whence: i32) -> isize {
    match table::get(fd) {
        Some(Entry::File(file)) => count(file.lock().seek(offset, whence)),
        None if fd > STDERR_FILENO => sys_kernel_lseek(fd, offset, whence),
        _ => count(Err(ESPIPE)),
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sys_read(fd: i32, start: *mut u8, len: usize) -> isize {
    // SAFETY: the caller gives room for `len` bytes.
    unsafe {
        match table::get(fd) {
            None => sys_kernel_read(fd, start, len),
            Some(Entry::Socket(_)) => sockets::sys_recv(fd, start, len, 0),
            Some(Entry::File(file)) => count(file.lock().read(start, len)),
            Some(Entry::Watched(_)) => count(Err(EINVAL)),
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sys_write(fd: i32, start: *const u8, len: usize) -> isize {
    // SAFETY: the caller gives `len` bytes.
    let bytes = unsafe { array(start, len) };
    match table::get(fd) {
        None => kernel_write(fd, bytes),
        Some(Entry::Socket(_)) => count(sockets::send(fd, bytes, None)),
        Some(Entry::File(file)) => count(file.lock().write(bytes)),
        Some(Entry::Watched(_)) => count(Err(EINVAL)),
    }
}

/// The first non-empty buffer. `readv` and `writev` may return a short count, so they use only
/// that.
unsafe fn first_part(parts: *const iovec, len: usize) -> Option<iovec> {
    // SAFETY: the caller gives `len` parts.
    unsafe { array(parts, len) }.iter().copied().find(|part| part.iov_len > 0)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sys_readv(fd: i32, parts: *const iovec, len: usize) -> isize {
    // SAFETY: the caller gives `len` valid parts.
    unsafe {
        first_part(parts, len).map_or(0, |part| sys_read(fd, part.iov_base.cast(), part.iov_len))
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sys_writev(fd: i32, parts: *const iovec, len: usize) -> isize {
    // SAFETY: the caller gives `len` valid parts.
    unsafe {
        first_part(parts, len).map_or(0, |part| sys_write(fd, part.iov_base.cast(), part.iov_len))
    }
}

fn update_events(entry: &mut pollfd) {
    entry.revents = 0;
    match table::get(entry.fd) {
        Some(Entry::Watched(source)) if (source.is_readable)() => {
            entry.revents = entry.events & POLLIN
        }
        Some(Entry::Socket(_)) => entry.revents = sockets::events(entry.fd, entry.events),
        Some(Entry::File(_)) => entry.revents = entry.events & (POLLIN | POLLOUT),
        // SAFETY: it is one entry.
        None if entry.fd >= 0 => _ = unsafe { sys_kernel_poll(entry, 1, 0) },
        _ => {}
    }
}

fn poll(entries: &mut [pollfd], timeout: Duration) -> Outcome<i32> {
    let (wait, deadline) = (Wait::start(), runtime::uptime().saturating_add(timeout));
    let needs_device = entries.iter().any(|entry| table::get(entry.fd).is_some());
    loop {
        entries.iter_mut().for_each(update_events);
        let ready = entries.iter().filter(|entry| entry.revents != 0).count();
        let left = deadline.saturating_sub(runtime::uptime()).min(TIMER_INTERVAL);
        if ready > 0 || left.is_zero() {
            return Ok(ready as i32);
        }
        wait.check()?;
        if needs_device {
            runtime::sleep(left);
        } else {
            // SAFETY: the entries are a slice's.
            unsafe {
                sys_kernel_poll(entries.as_mut_ptr(), entries.len(), left.as_millis() as i32)
            };
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sys_poll(start: *mut pollfd, len: usize, timeout_ms: i32) -> i32 {
    // SAFETY: the caller gives `len` entries.
    let entries = if len == 0 { &mut [] } else { unsafe { slice::from_raw_parts_mut(start, len) } };
    status(poll(entries, u64::try_from(timeout_ms).map_or(Duration::MAX, Duration::from_millis)))
}
