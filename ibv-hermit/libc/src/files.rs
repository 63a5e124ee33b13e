//! The calls on descriptors and paths whose form differs between Linux and Hermit.

use alloc::vec::Vec;
use core::ffi::{CStr, c_char, c_void};

use hermit_abi::{POLLERR, POLLHUP, POLLIN, POLLNVAL, POLLOUT, POLLPRI, iovec, pollfd};
use ibv_hermit_system::runtime;
use linux_raw_sys::errno::{EBADF, EINVAL, ENOTTY, ERANGE};
use linux_raw_sys::general::*;
use linux_raw_sys::ioctl::FIONBIO;

use crate::{Outcome, array, checked, give, time};

const WORKING_DIRECTORY: &[u8] = b"/output\0";

/// Writes all of `bytes` unless that fails, since C programs count on Linux's doing so.
pub unsafe fn write(fd: i32, bytes: &[u8]) -> Outcome {
    transfer_all(bytes.len(), |done| {
        checked(hermit_abi::write(fd, bytes[done..].as_ptr(), bytes.len() - done))
    })
}

/// Repeats a partial transfer. A failure after some progress is left for the next call to find.
pub fn transfer_all(len: usize, mut transfer: impl FnMut(usize) -> Outcome) -> Outcome {
    let mut done = transfer(0)?;
    while (1..len).contains(&done)
        && let Ok(more @ 1..) = transfer(done)
    {
        done += more;
    }
    Ok(done)
}

pub unsafe fn gather(parts: *const iovec, len: usize) -> Vec<u8> {
    let parts =
        array(parts, len).iter().map(|part| array::<u8>(part.iov_base.cast(), part.iov_len));
    parts.flatten().copied().collect()
}

pub unsafe fn open(path: *const c_char, flags: u32) -> Outcome {
    let known = O_ACCMODE | O_CREAT | O_EXCL | O_TRUNC | O_APPEND;
    checked(hermit_abi::open(path, (flags & known) as i32, 0))
}

pub unsafe fn rename(from: *const c_char, to: *const c_char) -> Outcome {
    runtime::rename(CStr::from_ptr(from), CStr::from_ptr(to))
        .map(|()| 0)
        .map_err(|errno| errno as u32)
}

pub unsafe fn working_directory(out: *mut u8, room: usize) -> Outcome {
    if room < WORKING_DIRECTORY.len() {
        return Err(ERANGE);
    }
    out.copy_from(WORKING_DIRECTORY.as_ptr(), WORKING_DIRECTORY.len());
    Ok(WORKING_DIRECTORY.len())
}

pub unsafe fn control(fd: i32, command: u32, argument: u32) -> Outcome {
    match command {
        // Nothing is ever executed, so close-on-exec means nothing.
        F_GETFD | F_SETFD => {
            let mut entry = pollfd { fd, events: 0, revents: 0 };
            hermit_abi::poll(&mut entry, 1, 0);
            if fd < 0 || entry.revents & POLLNVAL != 0 { Err(EBADF) } else { Ok(0) }
        }
        F_GETFL | F_SETFL => {
            checked(hermit_abi::fcntl(fd, command as i32, (argument & O_NONBLOCK) as i32))
        }
        _ => Err(EINVAL),
    }
}

pub unsafe fn control_device(fd: i32, command: u32, argument: *mut c_void) -> Outcome {
    if command == FIONBIO {
        checked(hermit_abi::ioctl(fd, hermit_abi::FIONBIO, argument))
    } else {
        Err(ENOTTY)
    }
}

pub unsafe fn status(out: *mut stat, ask: impl FnOnce(*mut hermit_abi::stat) -> i32) -> Outcome {
    let mut found = hermit_abi::stat::default();
    checked(ask(&mut found))?;
    give(
        out,
        stat {
            st_mode: found.st_mode,
            st_size: found.st_size,
            st_nlink: 1,
            st_blksize: 4096,
            ..core::mem::zeroed()
        },
    )
}

/// `sets` are those for reading, writing and exceptions.
pub unsafe fn select(count: i32, sets: [*mut u8; 3], timeout: *mut timeval) -> Outcome {
    const EVENTS: [(i16, i16); 3] = [(POLLIN, POLLHUP | POLLERR), (POLLOUT, POLLERR), (POLLPRI, 0)];
    let place = |set: *mut u8, fd: i32| (set.add(fd as usize / 8), 1u8 << (fd % 8));
    let mut entries = Vec::new();
    let mut origins = Vec::new();
    for (set, (events, failures)) in sets.into_iter().zip(EVENTS).filter(|(set, _)| !set.is_null())
    {
        for fd in (0..count).filter(|&fd| *place(set, fd).0 & place(set, fd).1 != 0) {
            entries.push(pollfd { fd, events, revents: 0 });
            origins.push((place(set, fd), events | failures));
        }
    }
    let longest = timeout.as_ref().map(time::from_timeval).transpose()?;
    let millis =
        longest.map_or(-1, |it| it.as_micros().div_ceil(1000).try_into().unwrap_or(i32::MAX));
    let start = runtime::uptime();
    checked(hermit_abi::poll(entries.as_mut_ptr(), entries.len(), millis))?;
    give(
        timeout,
        time::to_timeval(longest.unwrap_or_default().saturating_sub(runtime::uptime() - start)),
    )?;
    let mut ready = 0;
    for (entry, ((byte, bit), wanted)) in entries.iter().zip(origins) {
        match entry.revents {
            found if found & POLLNVAL != 0 => return Err(EBADF),
            found if found & wanted != 0 => ready += 1,
            _ => *byte &= !bit,
        }
    }
    Ok(ready)
}
