//! Socket addresses in C's forms. A C program has Linux's, which starts with the family in 16 bits.
//! Rust on Hermit has BSD's: a byte of length, and a byte with another number. The rest is alike.

use core::net::{IpAddr, SocketAddr};

use libc::{sockaddr, sockaddr_in, sockaddr_in6};

use crate::errno::*;
use crate::*;

/// Linux's numbers of IPv4 and IPv6.
const LINUX_FAMILIES: [c_int; 2] = [2, 10];
const OWN_FAMILIES: [c_int; 2] = [libc::AF_INET, libc::AF_INET6];

/// Whether the program has Linux's forms and numbers.
pub(super) fn speaks_linux() -> bool {
    #[cfg(target_os = "hermit")]
    return ibv_hermit_libc::has_started();
    #[cfg(not(target_os = "hermit"))]
    true
}

pub(super) fn family(is_ipv6: bool) -> c_int {
    (if speaks_linux() { LINUX_FAMILIES } else { OWN_FAMILIES })[usize::from(is_ipv6)]
}

pub(super) fn len(address: SocketAddr) -> usize {
    if address.is_ipv6() { size_of::<sockaddr_in6>() } else { size_of::<sockaddr_in>() }
}

/// The longer struct has room for an address of either version.
pub(super) fn to_c(address: SocketAddr) -> sockaddr_in6 {
    let mut bytes = [0; size_of::<sockaddr_in6>()];
    let family = family(address.is_ipv6()) as u8;
    bytes[..2].copy_from_slice(&if speaks_linux() {
        [family, 0]
    } else {
        [len(address) as u8, family]
    });
    bytes[2..4].copy_from_slice(&address.port().to_be_bytes());
    match address.ip() {
        IpAddr::V4(ip) => bytes[4..8].copy_from_slice(&ip.octets()),
        IpAddr::V6(ip) => bytes[8..24].copy_from_slice(&ip.octets()),
    }
    // SAFETY: the struct is all integers.
    unsafe { core::mem::transmute(bytes) }
}

/// `None` for a null pointer, and for an address without a family.
pub(super) unsafe fn optional(address: *const sockaddr) -> Result<Option<SocketAddr>> {
    let Some(&[first, second, high, low]) = address.cast::<[u8; 4]>().as_ref() else {
        return Ok(None);
    };
    let (family, families) =
        if second == 0 { (first, LINUX_FAMILIES) } else { (second, OWN_FAMILIES) };
    let start = address.cast::<u8>();
    let ip = match families.iter().position(|&known| known == c_int::from(family)) {
        _ if family == 0 => return Ok(None),
        Some(0) => IpAddr::from(*start.add(4).cast::<[u8; 4]>()),
        Some(_) => IpAddr::from(*start.add(8).cast::<[u8; 16]>()),
        None => return Err(Errno(libc::EAFNOSUPPORT)),
    };
    Ok(Some(SocketAddr::new(ip.to_canonical(), u16::from_be_bytes([high, low]))))
}

pub(super) unsafe fn from_c(address: *const sockaddr) -> Result<SocketAddr> {
    given(address)?;
    optional(address)?.ok_or(Errno(libc::EAFNOSUPPORT))
}
