//! Socket addresses in C's form.

use core::net::{Ipv4Addr, SocketAddrV4};

use hermit_abi::errno::EAFNOSUPPORT;
use hermit_abi::{AF_INET, EAI_NONAME, in_addr, sockaddr, sockaddr_in, socklen_t};

use super::Outcome;

/// # Safety
/// `address` has `len` bytes.
pub unsafe fn read(address: *const sockaddr, len: socklen_t) -> Outcome<SocketAddrV4> {
    let fits = len as usize >= size_of::<sockaddr_in>();
    // SAFETY: the caller's promise.
    let address = fits.then(|| unsafe { address.cast::<sockaddr_in>().read_unaligned() });
    let address =
        address.filter(|found| i32::from(found.sin_family) == AF_INET).ok_or(EAFNOSUPPORT)?;
    let ip = Ipv4Addr::from(address.sin_addr.s_addr.to_ne_bytes());
    Ok(SocketAddrV4::new(ip, u16::from_be(address.sin_port)))
}

/// # Safety
/// `out` is null, or has room for `*len` bytes.
pub unsafe fn write(address: SocketAddrV4, out: *mut sockaddr, len: *mut socklen_t) {
    let address = sockaddr_in {
        sin_len: size_of::<sockaddr_in>() as u8,
        sin_family: AF_INET as u8,
        sin_port: address.port().to_be(),
        sin_addr: in_addr { s_addr: u32::from_ne_bytes(address.ip().octets()) },
        sin_zero: [0; 8],
    };
    // SAFETY: the caller's promise.
    unsafe { copy_out(address, out.cast(), len) }
}

/// Gives a caller as much of `value` as it has room for, and the whole length.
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

/// A guest has no resolver, and `std` reads numeric addresses by itself.
#[unsafe(no_mangle)]
extern "C" fn sys_getaddrinfo() -> i32 {
    EAI_NONAME
}

#[unsafe(no_mangle)]
extern "C" fn sys_freeaddrinfo() {}
