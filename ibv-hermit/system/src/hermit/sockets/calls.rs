//! The calls that make, connect and use a socket. Pointers are valid as POSIX demands.

use alloc::format;
use alloc::sync::Arc;
use core::net::SocketAddrV4;
use core::slice;

use hermit_abi::errno::{
    EADDRINUSE, EADDRNOTAVAIL, EAFNOSUPPORT, EAGAIN, EINPROGRESS, EINVAL, EISCONN, ENETDOWN,
    ENOTCONN, EOPNOTSUPP, EPROTONOSUPPORT,
};
use hermit_abi::{
    AF_INET, MSG_PEEK, SHUT_RD, SHUT_RDWR, SHUT_WR, SOCK_CLOEXEC, SOCK_NONBLOCK, SOCK_STREAM,
    sockaddr, socklen_t,
};

use super::{Role, Socket, addresses, blocking, count, errno, insert, status, with, with_stack};
use crate::os::{descriptors, unattended};

#[unsafe(no_mangle)]
extern "C" fn sys_socket(family: i32, kind: i32, _protocol: i32) -> i32 {
    status(match (family, kind & !(SOCK_NONBLOCK | SOCK_CLOEXEC)) {
        (AF_INET, SOCK_STREAM) => {
            let socket = Socket { nonblocking: kind & SOCK_NONBLOCK != 0, ..Socket::default() };
            let started = unattended::host().map_err(|error| {
                // An error number cannot say what is wrong, or how to mend it.
                descriptors::write_error(format!("ibv-hermit: {error}\n").as_bytes());
                ENETDOWN
            });
            started.and_then(|_| with_stack(|_| Ok(insert(Arc::new(socket.into())))))
        }
        (AF_INET, _) => Err(EPROTONOSUPPORT),
        _ => Err(EAFNOSUPPORT),
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sys_bind(fd: i32, address: *const sockaddr, len: socklen_t) -> i32 {
    // SAFETY: the caller gives an address of this length.
    let address = unsafe { addresses::read(address, len) };
    status(with(fd, |socket, stack| {
        socket.port = match address? {
            _ if socket.port != 0 => Err(EINVAL),
            own if !own.ip().is_unspecified() && *own.ip() != stack.ip().address => {
                Err(EADDRNOTAVAIL)
            }
            own if stack.is_listening(own.port()) => Err(EADDRINUSE),
            own if own.port() == 0 => Ok(stack.ephemeral_port()),
            own => Ok(own.port()),
        }?;
        Ok(0)
    }))
}

#[unsafe(no_mangle)]
extern "C" fn sys_listen(fd: i32, backlog: i32) -> i32 {
    let listening = with(fd, |socket, stack| {
        if socket.port == 0 || !matches!(socket.role, Role::Fresh) {
            return Err(EINVAL);
        }
        stack.open_listener(socket.port, backlog.max(0) as usize).map_err(errno)?;
        socket.role = Role::Listener;
        Ok(0)
    });
    status(listening.inspect(|_| descriptors::announce_listener()))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sys_accept(fd: i32, address: *mut sockaddr, len: *mut socklen_t) -> i32 {
    let accept = |socket: &mut Socket, stack: &mut ibv_hermit_net::Stack| {
        let Role::Listener = socket.role else { return Err(EINVAL) };
        let (stream, client) = stack.accept(socket.port).map_err(errno)?;
        // SAFETY: the caller gives room of this length, or none.
        unsafe { addresses::write(client, address, len) };
        let role = Role::Stream(stream, client);
        Ok(insert(Arc::new(Socket { role, port: socket.port, ..Socket::default() }.into())))
    };
    status(blocking(fd, |socket| socket.read_timeout, accept))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sys_connect(fd: i32, address: *const sockaddr, len: socklen_t) -> i32 {
    // SAFETY: the caller gives an address of this length.
    let server = unsafe { addresses::read(address, len) };
    let dialled = with(fd, |socket, stack| {
        let (Role::Fresh, server) = (socket.role, server?) else { return Err(EISCONN) };
        if socket.port == 0 {
            socket.port = stack.ephemeral_port();
        }
        let stream = stack.dial(server, socket.port).map_err(errno)?;
        socket.role = Role::Stream(stream, server);
        Ok(stream)
    });
    let connected = dialled.and_then(|stream| {
        blocking(fd, |socket| socket.write_timeout, |_, stack| stack.check(stream).map_err(errno))
    });
    status(connected.map(|()| 0).map_err(|errno| if errno == EAGAIN { EINPROGRESS } else { errno }))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn sys_recv(fd: i32, start: *mut u8, len: usize, flags: i32) -> isize {
    if flags & !MSG_PEEK != 0 || len == 0 {
        return count(if len == 0 { Ok(0) } else { Err(EOPNOTSUPP) });
    }
    count(blocking(
        fd,
        |socket| socket.read_timeout,
        |socket, stack| {
            let stream = socket.stream()?;
            let len = match stack.readable(stream).map_err(errno) {
                Err(EAGAIN) if socket.reads_ended => return Ok(0),
                waiting => waiting?.min(len),
            };
            // SAFETY: the caller gives room for that many bytes, and a slice needs them initialised.
            let out = unsafe {
                start.write_bytes(0, len);
                slice::from_raw_parts_mut(start, len)
            };
            stack.read(stream, out, flags != MSG_PEEK).map_err(errno)
        },
    ))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sys_send(fd: i32, start: *const u8, len: usize, flags: i32) -> isize {
    if flags == 0 {
        // SAFETY: the caller gives `len` bytes.
        unsafe { descriptors::sys_write(fd, start, len) }
    } else {
        count(Err(EOPNOTSUPP))
    }
}

/// There are no datagram sockets. A program that names them must still link.
#[unsafe(no_mangle)]
extern "C" fn sys_sendto() -> isize {
    count(Err(EOPNOTSUPP))
}

#[unsafe(no_mangle)]
extern "C" fn sys_recvfrom() -> isize {
    count(Err(EOPNOTSUPP))
}

#[unsafe(no_mangle)]
extern "C" fn sys_shutdown(fd: i32, how: i32) -> i32 {
    status(with(fd, |socket, stack| {
        let stream = socket.stream()?;
        if ![SHUT_RD, SHUT_WR, SHUT_RDWR].contains(&how) {
            return Err(EINVAL);
        }
        socket.reads_ended |= how != SHUT_WR;
        if how != SHUT_RD {
            stack.finish(stream);
        }
        Ok(0)
    }))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sys_getsockname(fd: i32, address: *mut sockaddr, len: *mut socklen_t) -> i32 {
    status(with(fd, |socket, stack| {
        // SAFETY: the caller gives room of this length.
        unsafe {
            addresses::write(SocketAddrV4::new(stack.ip().address, socket.port), address, len)
        };
        Ok(0)
    }))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sys_getpeername(fd: i32, address: *mut sockaddr, len: *mut socklen_t) -> i32 {
    status(with(fd, |socket, _| {
        let Role::Stream(_, peer) = socket.role else { return Err(ENOTCONN) };
        // SAFETY: the caller gives room of this length.
        unsafe { addresses::write(peer, address, len) };
        Ok(0)
    }))
}
