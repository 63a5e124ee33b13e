//! The calls that make, connect and use a socket. Pointers are valid as POSIX demands.

use core::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use core::ptr::null_mut;
use core::slice;

use hermit_abi::errno::{
    EADDRINUSE, EADDRNOTAVAIL, EAFNOSUPPORT, EAGAIN, EINPROGRESS, EINVAL, EISCONN, ENETDOWN,
    EOPNOTSUPP, EPROTONOSUPPORT,
};
use hermit_abi::{
    AF_INET, AF_INET6, MSG_PEEK, SHUT_RD, SHUT_RDWR, SHUT_WR, SOCK_CLOEXEC, SOCK_DGRAM,
    SOCK_NONBLOCK, SOCK_STREAM, sockaddr, socklen_t,
};
use ibv_hermit_net::SocketError;

use super::{
    Role, Socket, addresses, blocking, count, errno, insert, remark, send, status, with, with_stack,
};
use crate::os::{array, copy_to, descriptors, service_thread};

#[unsafe(no_mangle)]
extern "C" fn sys_socket(family: i32, kind: i32, _protocol: i32) -> i32 {
    status(match (family, kind & !(SOCK_NONBLOCK | SOCK_CLOEXEC)) {
        (AF_INET | AF_INET6, protocol @ (SOCK_STREAM | SOCK_DGRAM)) => {
            let socket = Socket {
                role: if protocol == SOCK_DGRAM { Role::Datagrams(None) } else { Role::Fresh },
                nonblocking: kind & SOCK_NONBLOCK != 0,
                is_ipv6: family == AF_INET6,
                ..Socket::default()
            };
            let started = service_thread::host().map_err(|error| {
                remark(error);
                ENETDOWN
            });
            started.and_then(|_| with_stack(|_| Ok(insert(socket))))
        }
        (AF_INET | AF_INET6, _) => Err(EPROTONOSUPPORT),
        _ => Err(EAFNOSUPPORT),
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sys_bind(fd: i32, address: *const sockaddr, len: socklen_t) -> i32 {
    // SAFETY: the caller gives an address of this length.
    let address = unsafe { addresses::read(address, len) };
    status(with(fd, |socket, stack| {
        let address = address?;
        let ip = Some(address.ip().to_canonical()).filter(|ip| !ip.is_unspecified());
        socket.port = match address {
            own if own.is_ipv6() != socket.is_ipv6 => Err(EAFNOSUPPORT),
            _ if socket.port != 0 => Err(EINVAL),
            _ if ip.is_some_and(|ip| !stack.addresses().contains(ip)) => Err(EADDRNOTAVAIL),
            own if matches!(socket.role, Role::Datagrams(_)) => {
                let announce =
                    |_: &u16| (own.port() != 0).then(descriptors::announce_listener).unwrap_or(());
                stack.open_port(ip, own.port()).map_err(errno).inspect(announce)
            }
            own if stack.is_listening(own.port()) => Err(EADDRINUSE),
            own if own.port() == 0 => Ok(stack.ephemeral_port()),
            own => Ok(own.port()),
        }?;
        socket.address = ip;
        Ok(0)
    }))
}

#[unsafe(no_mangle)]
extern "C" fn sys_listen(fd: i32, backlog: i32) -> i32 {
    let listening = with(fd, |socket, stack| {
        if socket.port == 0 || !matches!(socket.role, Role::Fresh) {
            return Err(EINVAL);
        }
        let address = match socket.address {
            None if !socket.is_ipv6 => {
                Some(stack.addresses().ipv4().ok_or_else(|| errno(SocketError::LeaseEnded))?.into())
            }
            address => address,
        };
        stack.open_listener(address, socket.port, backlog.max(0) as usize).map_err(errno)?;
        socket.role = Role::Listener;
        Ok(0)
    });
    status(listening.inspect(|_| descriptors::announce_listener()))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sys_accept(fd: i32, address: *mut sockaddr, len: *mut socklen_t) -> i32 {
    let accept = |socket: &mut Socket, stack: &mut ibv_hermit_net::Stack| {
        let Role::Listener = socket.role else { return Err(EINVAL) };
        let stream = stack.accept(socket.port).map_err(errno)?;
        let Socket { is_ipv6, port, .. } = *socket;
        // SAFETY: the caller gives room of this length, or none.
        unsafe { addresses::write(stack.peer_address(stream), is_ipv6, address, len) };
        let role = Role::Stream(stream);
        Ok(insert(Socket { role, is_ipv6, port, ..Socket::default() }))
    };
    status(blocking(fd, |socket| socket.read_timeout, accept))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sys_connect(fd: i32, address: *const sockaddr, len: socklen_t) -> i32 {
    // SAFETY: the caller gives an address of this length.
    let server = unsafe { addresses::read(address, len) };
    let dialled = with(fd, |socket, stack| {
        let server = server?;
        match socket.role {
            Role::Listener | Role::Stream(_) => return Err(EISCONN),
            _ if server.is_ipv6() != socket.is_ipv6 => return Err(EAFNOSUPPORT),
            // It checks no route, since `getaddrinfo` asks for IP's versions by connecting to loopback.
            Role::Datagrams(_) => {
                socket.role = Role::Datagrams(Some(server));
                return socket.open_port(stack).map(|_| None);
            }
            Role::Fresh => {}
        }
        if socket.port == 0 {
            socket.port = stack.ephemeral_port();
        }
        let stream = stack.dial(server, socket.address, socket.port).map_err(errno)?;
        socket.role = Role::Stream(stream);
        Ok(Some(stream))
    });
    let connected = dialled.and_then(|stream| {
        let Some(stream) = stream else { return Ok(()) };
        blocking(fd, |socket| socket.write_timeout, |_, stack| stack.check(stream).map_err(errno))
    });
    status(connected.map(|()| 0).map_err(|errno| if errno == EAGAIN { EINPROGRESS } else { errno }))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn sys_recv(fd: i32, start: *mut u8, len: usize, flags: i32) -> isize {
    // SAFETY: the caller gives room for `len` bytes.
    unsafe { sys_recvfrom(fd, start, len, flags, null_mut(), null_mut()) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sys_recvfrom(
    fd: i32,
    start: *mut u8,
    len: usize,
    flags: i32,
    sender: *mut sockaddr,
    sender_len: *mut socklen_t,
) -> isize {
    if flags & !MSG_PEEK != 0 || len == 0 {
        return count(if len == 0 { Ok(0) } else { Err(EOPNOTSUPP) });
    }
    let attempt = |socket: &mut Socket, stack: &mut ibv_hermit_net::Stack| {
        if let Role::Datagrams(_) = socket.role {
            let unread = socket.next_datagram(stack).ok_or(EAGAIN)?;
            // SAFETY: the caller gives room of these lengths.
            let len = unsafe {
                addresses::write(unread[0].0, socket.is_ipv6, sender, sender_len);
                copy_to(start, len, &unread[0].1)
            };
            unread.pop_front_if(|_| flags != MSG_PEEK);
            return Ok(len);
        }
        let stream = socket.stream()?;
        let len = match stack.readable(stream).map_err(errno) {
            Err(EAGAIN) if socket.reads_ended => return Ok(0),
            waiting => waiting?.min(len),
        };
        // SAFETY: the caller gives room of these lengths, and a slice needs its bytes initialised.
        let out = unsafe {
            addresses::write(stack.peer_address(stream), socket.is_ipv6, sender, sender_len);
            start.write_bytes(0, len);
            slice::from_raw_parts_mut(start, len)
        };
        stack.read(stream, out, flags != MSG_PEEK).map_err(errno)
    };
    count(blocking(fd, |socket| socket.read_timeout, attempt))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sys_send(fd: i32, start: *const u8, len: usize, flags: i32) -> isize {
    // SAFETY: the caller gives `len` bytes.
    unsafe { sys_sendto(fd, start, len, flags, null_mut(), 0) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sys_sendto(
    fd: i32,
    start: *const u8,
    len: usize,
    flags: i32,
    to: *const sockaddr,
    to_len: socklen_t,
) -> isize {
    // SAFETY: the caller gives `len` bytes, and an address of its length or none.
    let (bytes, to) =
        unsafe { (array(start, len), (!to.is_null()).then(|| addresses::read(to, to_len))) };
    count(if flags == 0 {
        to.transpose().and_then(|to| send(fd, bytes, to))
    } else {
        Err(EOPNOTSUPP)
    })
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
        let unbound: IpAddr = if socket.is_ipv6 {
            Ipv6Addr::UNSPECIFIED.into()
        } else {
            stack.addresses().ipv4().unwrap_or(Ipv4Addr::UNSPECIFIED).into()
        };
        let own = match socket.role {
            Role::Stream(stream) => stack.local_address(stream),
            Role::Datagrams(Some(peer)) => {
                let source =
                    socket.address.or(stack.addresses().source_for(peer.ip().to_canonical()));
                SocketAddr::new(source.unwrap_or(unbound), socket.port)
            }
            _ => SocketAddr::new(socket.address.unwrap_or(unbound), socket.port),
        };
        // SAFETY: the caller gives room of this length.
        unsafe { addresses::write(own, socket.is_ipv6, address, len) };
        Ok(0)
    }))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sys_getpeername(fd: i32, address: *mut sockaddr, len: *mut socklen_t) -> i32 {
    status(with(fd, |socket, stack| {
        let peer = match socket.role {
            Role::Datagrams(Some(peer)) => peer,
            _ => stack.peer_address(socket.stream()?),
        };
        // SAFETY: the caller gives room of this length.
        unsafe { addresses::write(peer, socket.is_ipv6, address, len) };
        Ok(0)
    }))
}
