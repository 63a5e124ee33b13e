//! Sockets. Hermit has BSD's numbers, and a byte of length before an address's family.

use alloc::vec;

use hermit_abi::{POLLIN, POLLOUT, iovec, pollfd, sockaddr};
use linux_raw_sys::errno::{EAFNOSUPPORT, EAGAIN, EINVAL, ENOPROTOOPT, EOPNOTSUPP};
use linux_raw_sys::general::{F_SETFL, O_CLOEXEC, O_NONBLOCK};
use linux_raw_sys::net::*;

use crate::files::{self, transfer_all};
use crate::{Outcome, array, checked};

const FAMILIES: [(u32, i32); 2] =
    [(AF_INET, hermit_abi::AF_INET), (AF_INET6, hermit_abi::AF_INET6)];

/// Room for an address of either family. Past the first two bytes both systems lay it out alike.
type Address = [u32; 7];

fn hermit_family(family: u32) -> Outcome<i32> {
    Ok(FAMILIES.into_iter().find(|pair| pair.0 == family).ok_or(EAFNOSUPPORT)?.1)
}

pub unsafe fn create(family: u32, kind: u32, protocol: i32) -> Outcome {
    let kind = match kind & !(O_NONBLOCK | O_CLOEXEC) {
        SOCK_STREAM => hermit_abi::SOCK_STREAM,
        SOCK_DGRAM => hermit_abi::SOCK_DGRAM,
        _ => 0,
    } | (kind & O_NONBLOCK) as i32;
    checked(hermit_abi::socket(hermit_family(family)?, kind, protocol))
}

/// Calls Hermit with its form of the program's address.
pub unsafe fn with_address<T: TryInto<isize>>(
    address: *const u8,
    len: u32,
    call: impl FnOnce(*const sockaddr, u32) -> T,
) -> Outcome {
    let mut copy = Address::default();
    let start = copy.as_mut_ptr().cast::<u8>();
    let len = Some(size_of::<Address>().min(len as usize)).filter(|&len| len >= 2).ok_or(EINVAL)?;
    start.copy_from(address, len);
    let family = hermit_family(start.cast::<u16>().read().into())?;
    start.cast::<[u8; 2]>().write([len as u8, family as u8]);
    checked(call(start.cast(), len as u32))
}

/// Gives the program Linux's form of the address that Hermit returns.
pub unsafe fn for_address<T: TryInto<isize>>(
    out: *mut u8,
    room: *mut u32,
    call: impl FnOnce(*mut sockaddr, *mut u32) -> T,
) -> Outcome {
    let (mut found, mut len) = (Address::default(), size_of::<Address>() as u32);
    let start = found.as_mut_ptr().cast::<u8>();
    let result = checked(call(start.cast(), &mut len))?;
    let family = FAMILIES.into_iter().find(|pair| pair.1 == start.add(1).read().into());
    if !out.is_null() {
        start.cast::<u16>().write(family.map_or(0, |pair| pair.0 as u16));
        out.copy_from(start, room.replace(len).min(len) as usize);
    }
    Ok(result)
}

pub unsafe fn accept(fd: i32, peer: *mut u8, room: *mut u32, flags: u32) -> Outcome {
    let accepted = for_address(peer, room, |peer, len| hermit_abi::accept(fd, peer, len))?;
    files::control(accepted as i32, F_SETFL, flags).and(Ok(accepted))
}

/// Checks a call's flags, and makes `MSG_DONTWAIT` fail it unless the socket has `event`.
unsafe fn check_flags(fd: i32, flags: u32, known: u32, event: i16) -> Outcome<()> {
    // No write ever raises SIGPIPE.
    if flags & !(known | MSG_DONTWAIT | MSG_NOSIGNAL) != 0 {
        return Err(EOPNOTSUPP);
    }
    let would_block = || hermit_abi::poll(&mut pollfd { fd, events: event, revents: 0 }, 1, 0) == 0;
    if flags & MSG_DONTWAIT != 0 && would_block() { Err(EAGAIN) } else { Ok(()) }
}

pub unsafe fn send(fd: i32, bytes: &[u8], flags: u32, to: *const u8, to_len: u32) -> Outcome {
    transfer_all(bytes.len(), |done| {
        check_flags(fd, flags, 0, POLLOUT)?;
        let send = |to, len| {
            hermit_abi::sendto(fd, bytes[done..].as_ptr().cast(), bytes.len() - done, 0, to, len)
        };
        if to.is_null() {
            checked(send(core::ptr::null(), 0))
        } else {
            with_address(to, to_len, send)
        }
    })
}

pub unsafe fn receive(
    fd: i32,
    start: *mut u8,
    len: usize,
    flags: u32,
    sender: *mut u8,
    room: *mut u32,
) -> Outcome {
    let peek = if flags & MSG_PEEK != 0 { hermit_abi::MSG_PEEK } else { 0 };
    let receive = |done| {
        check_flags(fd, flags, MSG_PEEK | MSG_WAITALL, POLLIN)?;
        for_address(sender, room, |from, from_len| {
            hermit_abi::recvfrom(fd, start.add(done), len - done, peek, from, from_len)
        })
    };
    // Programs pass this flag to datagram sockets too, where it means nothing.
    let is_stream = || {
        let (mut kind, mut len) = (0, size_of::<i32>() as u32);
        hermit_abi::getsockopt(
            fd,
            hermit_abi::SOL_SOCKET,
            TYPE_OPTION,
            (&raw mut kind).cast(),
            &mut len,
        );
        kind == hermit_abi::SOCK_STREAM
    };
    if flags & (MSG_WAITALL | MSG_PEEK) == MSG_WAITALL && is_stream() {
        transfer_all(len, receive)
    } else {
        receive(0)
    }
}

pub unsafe fn send_message(fd: i32, message: &msghdr, flags: u32) -> Outcome {
    if message.msg_controllen != 0 {
        return Err(EOPNOTSUPP);
    }
    let bytes = files::gather(message.msg_iov.cast(), message.msg_iovlen);
    send(fd, &bytes, flags, message.msg_name.cast(), message.msg_namelen as u32)
}

pub unsafe fn receive_message(fd: i32, message: &mut msghdr, flags: u32) -> Outcome {
    let parts = array::<iovec>(message.msg_iov.cast(), message.msg_iovlen);
    let mut bytes = vec![0; parts.iter().map(|part| part.iov_len).sum()];
    let (sender, room) = (message.msg_name.cast(), (&raw mut message.msg_namelen).cast());
    let len = receive(fd, bytes.as_mut_ptr(), bytes.len(), flags, sender, room)?;
    let mut rest = &bytes[..len];
    for part in parts {
        let piece;
        (piece, rest) = rest.split_at(rest.len().min(part.iov_len));
        part.iov_base.cast::<u8>().copy_from(piece.as_ptr(), piece.len());
    }
    (message.msg_controllen, message.msg_flags) = (0, 0);
    Ok(len)
}

/// BSD's `SO_TYPE`, which `hermit_abi` does not name.
const TYPE_OPTION: i32 = 0x1008;

/// Hermit's level and name of an option.
pub fn option(level: u32, name: u32) -> Outcome<(i32, i32)> {
    let general = |name| Ok((hermit_abi::SOL_SOCKET, name));
    match (level, name) {
        (SOL_SOCKET, SO_REUSEADDR) => general(hermit_abi::SO_REUSEADDR),
        (SOL_SOCKET, SO_KEEPALIVE) => general(hermit_abi::SO_KEEPALIVE),
        (SOL_SOCKET, SO_BROADCAST) => general(hermit_abi::SO_BROADCAST),
        (SOL_SOCKET, SO_SNDBUF) => general(hermit_abi::SO_SNDBUF),
        (SOL_SOCKET, SO_RCVBUF) => general(hermit_abi::SO_RCVBUF),
        (SOL_SOCKET, SO_SNDTIMEO_OLD) => general(hermit_abi::SO_SNDTIMEO),
        (SOL_SOCKET, SO_RCVTIMEO_OLD) => general(hermit_abi::SO_RCVTIMEO),
        (SOL_SOCKET, SO_ERROR) => general(hermit_abi::SO_ERROR),
        (SOL_SOCKET, SO_TYPE) => general(TYPE_OPTION),
        (SOL_TCP, TCP_NODELAY) => Ok((hermit_abi::IPPROTO_TCP, hermit_abi::TCP_NODELAY)),
        (SOL_IPV6, IPV6_V6ONLY) => Ok((hermit_abi::IPPROTO_IPV6, hermit_abi::IPV6_V6ONLY)),
        _ => Err(ENOPROTOOPT),
    }
}
