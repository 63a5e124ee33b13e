//! Socket addresses in C's form.

use core::net::{IpAddr, SocketAddr};

use hermit_abi::errno::EAFNOSUPPORT;
use hermit_abi::{
    AF_INET, AF_INET6, in_addr, in6_addr, sockaddr, sockaddr_in, sockaddr_in6, socklen_t,
};

use super::Outcome;

/// Reads a C socket address. An IPv6 scope is ignored, since a guest has only one interface.
///
/// # Safety
/// `address` has `len` bytes.
pub unsafe fn read(address: *const sockaddr, len: socklen_t) -> Outcome<SocketAddr> {
    let len = len as usize;
    if len < size_of::<sockaddr_in>() {
        return Err(EAFNOSUPPORT);
    }
    // SAFETY: the caller's promise, and the length was checked.
    let ipv4 = unsafe { address.cast::<sockaddr_in>().read_unaligned() };
    match ipv4.sin_family.into() {
        AF_INET => Ok((ipv4.sin_addr.s_addr.to_ne_bytes(), u16::from_be(ipv4.sin_port)).into()),
        AF_INET6 if len >= size_of::<sockaddr_in6>() => {
            // SAFETY: as above.
            let ipv6 = unsafe { address.cast::<sockaddr_in6>().read_unaligned() };
            Ok((ipv6.sin6_addr.s6_addr, u16::from_be(ipv6.sin6_port)).into())
        }
        _ => Err(EAFNOSUPPORT),
    }
}

/// Writes a C socket address. For an IPv6 socket, an IPv4 address is written in its mapped form.
///
/// # Safety
/// `out` is null, or has room for `*len` bytes.
pub unsafe fn write(address: SocketAddr, is_ipv6: bool, out: *mut sockaddr, len: *mut socklen_t) {
    let ip = match address.ip() {
        IpAddr::V6(ip) => ip,
        IpAddr::V4(ip) if is_ipv6 => ip.to_ipv6_mapped(),
        IpAddr::V4(ip) => {
            let address = sockaddr_in {
                sin_len: size_of::<sockaddr_in>() as u8,
                sin_family: AF_INET as u8,
                sin_port: address.port().to_be(),
                sin_addr: in_addr { s_addr: u32::from_ne_bytes(ip.octets()) },
                sin_zero: [0; 8],
            };
            // SAFETY: the caller's promise.
            return unsafe { copy_out(address, out.cast(), len) };
        }
    };
    let address = sockaddr_in6 {
        sin6_len: size_of::<sockaddr_in6>() as u8,
        sin6_family: AF_INET6 as u8,
        sin6_port: address.port().to_be(),
        sin6_flowinfo: 0,
        sin6_addr: in6_addr { s6_addr: ip.octets() },
        sin6_scope_id: 0,
    };
    // SAFETY: the caller's promise.
    unsafe { copy_out(address, out.cast(), len) }
}

/// Copies as much of `value` as fits into `out`, and sets `*len` to the full size of `value`.
///
/// # Safety
/// `out` is null, or has room for `*len` bytes.
pub unsafe fn copy_out<T>(value: T, out: *mut u8, len: *mut socklen_t) {
    if !out.is_null() {
        // SAFETY: the caller's promise.
        unsafe {
            let room = len.replace(size_of::<T>() as socklen_t) as usize;
            out.copy_from((&raw const value).cast(), room.min(size_of::<T>()));
        }
    }
}
