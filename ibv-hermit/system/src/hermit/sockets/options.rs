//! Socket options.

use core::time::Duration;

use hermit_abi::errno::{EAGAIN, EINVAL, ENOPROTOOPT};
use hermit_abi::{
    IPPROTO_IPV6, IPPROTO_TCP, IPV6_V6ONLY, SO_BROADCAST, SO_ERROR, SO_KEEPALIVE, SO_RCVBUF,
    SO_RCVTIMEO, SO_REUSEADDR, SO_SNDBUF, SO_SNDTIMEO, SOCK_DGRAM, SOCK_STREAM, SOL_SOCKET,
    TCP_NODELAY, socklen_t, timeval,
};

use super::addresses::copy_out;
use super::{Outcome, Role, Socket, errno, status, with};

/// BSD's number, which `hermit_abi` does not name.
const SO_TYPE: i32 = 0x1008;

/// The value that an option has on every socket.
fn fixed_value(option: (i32, i32)) -> Option<i32> {
    match option {
        (SOL_SOCKET, SO_REUSEADDR | SO_KEEPALIVE | SO_BROADCAST) | (IPPROTO_TCP, TCP_NODELAY) => {
            Some(1)
        }
        (IPPROTO_IPV6, IPV6_V6ONLY) => Some(0),
        (SOL_SOCKET, SO_RCVBUF | SO_SNDBUF) => Some(ibv_hermit_net::BUFFER_LEN as i32),
        _ => None,
    }
}

fn timeout_of(socket: &mut Socket, option: (i32, i32)) -> Outcome<&mut Option<Duration>> {
    match option {
        (SOL_SOCKET, SO_RCVTIMEO) => Ok(&mut socket.read_timeout),
        (SOL_SOCKET, SO_SNDTIMEO) => Ok(&mut socket.write_timeout),
        _ => Err(ENOPROTOOPT),
    }
}

/// # Safety
/// `value` has `len` bytes, and any bits are a `T`.
unsafe fn copy_in<T>(value: *const u8, len: socklen_t) -> Outcome<T> {
    // SAFETY: the caller's promise.
    (len as usize >= size_of::<T>())
        .then(|| unsafe { value.cast::<T>().read_unaligned() })
        .ok_or(EINVAL)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sys_setsockopt(
    fd: i32,
    level: i32,
    name: i32,
    value: *const u8,
    len: socklen_t,
) -> i32 {
    status(with(fd, |socket, _| {
        if let Some(fixed) = fixed_value((level, name)) {
            // SAFETY: the caller gives `len` bytes.
            let wanted = unsafe { copy_in::<i32>(value, len) }?;
            // A switch must agree. A buffer's size is only a wish, on Linux too.
            return if fixed > 1 || (wanted != 0) == (fixed != 0) {
                Ok(0)
            } else {
                Err(ENOPROTOOPT)
            };
        }
        let timeout = timeout_of(socket, (level, name))?;
        // SAFETY: as above.
        let timeval { tv_sec, tv_usec } = unsafe { copy_in(value, len) }?;
        let (Ok(seconds), Ok(micros)) = (tv_sec.try_into(), tv_usec.try_into()) else {
            return Err(EINVAL);
        };
        let duration = Duration::from_secs(seconds) + Duration::from_micros(micros);
        *timeout = Some(duration).filter(|duration| !duration.is_zero());
        Ok(0)
    }))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sys_getsockopt(
    fd: i32,
    level: i32,
    name: i32,
    out: *mut u8,
    len: *mut socklen_t,
) -> i32 {
    status(with(fd, |socket, stack| {
        let number = match (level, name) {
            option if let Some(fixed) = fixed_value(option) => fixed,
            (SOL_SOCKET, SO_TYPE) if matches!(socket.role, Role::Datagrams(_)) => SOCK_DGRAM,
            (SOL_SOCKET, SO_TYPE) => SOCK_STREAM,
            (SOL_SOCKET, SO_ERROR) => {
                let failure = socket.stream().ok().and_then(|stream| stack.check(stream).err());
                failure.map(errno).filter(|&errno| errno != EAGAIN).unwrap_or(0)
            }
            option => {
                let timeout = timeout_of(socket, option)?.unwrap_or_default();
                // This is a `timeval` with its padding cleared, which on Linux is part of the field.
                let value = [timeout.as_secs(), timeout.subsec_micros().into()];
                // SAFETY: the caller gives room of this length.
                unsafe { copy_out(value, out, len) };
                return Ok(0);
            }
        };
        // SAFETY: as above.
        unsafe { copy_out::<i32>(number, out, len) };
        Ok(0)
    }))
}
