//! Looks up the addresses of a name.

use alloc::boxed::Box;
use alloc::vec;
use alloc::vec::Vec;
use core::ffi::{CStr, c_char};
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use core::ptr::null_mut;
use core::time::Duration;

use hermit_abi::errno::{EAGAIN, ENOENT};
use hermit_abi::{AF_INET, AF_INET6, EAI_AGAIN, EAI_NONAME, SOCK_STREAM, addrinfo, sockaddr_in6};
use ibv_hermit_net::dns::{PORT, Query};

use super::{Outcome, addresses, errno, remark, wait_for, with_stack};
use crate::os::{environment, runtime, service_thread};

const TRIES: usize = 3;
const TIMEOUT: Duration = Duration::from_millis(1500);

/// From `IBV_HERMIT_DNS`, or else from DHCP.
pub fn name_server() -> Option<IpAddr> {
    let Some(text) = environment::variable(c"IBV_HERMIT_DNS") else {
        service_thread::host().ok()?;
        return with_stack(|stack| Ok(stack.name_server())).ok()?.map(IpAddr::from);
    };
    text.parse()
        .inspect_err(|_| remark(format_args!("IBV_HERMIT_DNS is {text:?}; expected an IP address")))
        .ok()
}

fn ask(server: IpAddr, query: &Query) -> Outcome<Vec<IpAddr>> {
    let server = (server, PORT).into();
    let port = with_stack(|stack| stack.open_port(None, 0).map_err(errno))?;
    let answer = || {
        with_stack(|stack| {
            let mut replies =
                stack.unread_datagrams(port).drain(..).filter(|(sender, _)| *sender == server);
            replies.find_map(|(_, bytes)| query.addresses_in(&bytes)).ok_or(EAGAIN)
        })
    };
    let mut outcomes = (0..TRIES).map(|_| {
        with_stack(|stack| stack.send_datagram(port, server, query.bytes()).map_err(errno))?;
        wait_for(Some(TIMEOUT), answer)
    });
    let outcome = outcomes.find(|outcome| *outcome != Err(EAGAIN)).unwrap_or(Err(EAGAIN));
    with_stack(|stack| {
        stack.close_port(port);
        outcome
    })
}

/// The addresses of a name or of a numeric address, those of IPv4 first. The error is `ENOENT` if
/// there are none or there is no name server, and otherwise why the server gave no answer.
pub fn look_up(name: &str) -> Result<Vec<IpAddr>, i32> {
    if let Ok(address) = name.parse() {
        return Ok(vec![address]);
    } else if name == "localhost" {
        return Ok(vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]);
    }
    let server = service_thread::host().ok().and_then(|_| name_server()).ok_or(ENOENT)?;
    let ask_for = |is_ipv6| {
        let query = Query::new(runtime::uptime().subsec_nanos() as u16, name, is_ipv6);
        ask(server, &query.ok_or(ENOENT)?)
    };
    // Some servers refuse a question for addresses that they do not have.
    let has_ipv6 = environment::variable(c"IBV_HERMIT_IP6").is_some();
    let mut found = ask_for(false)?;
    found.extend(has_ipv6.then(|| ask_for(true)).and_then(Result::ok).unwrap_or_default());
    Some(found).filter(|found| !found.is_empty()).ok_or(ENOENT)
}

/// An entry of the answer, with the room for its address.
#[repr(C)]
struct Answer(addrinfo, sockaddr_in6);

/// Only `std` calls it, which names no service and gives the same hints each time.
#[unsafe(no_mangle)]
unsafe extern "C" fn sys_getaddrinfo(
    name: *const c_char,
    _service: *const c_char,
    _hints: *const addrinfo,
    out: *mut *mut addrinfo,
) -> i32 {
    // SAFETY: the caller gives a C string.
    let found = match look_up(&unsafe { CStr::from_ptr(name) }.to_string_lossy()) {
        Ok(found) => found,
        Err(ENOENT) => return EAI_NONAME,
        Err(_) => return EAI_AGAIN,
    };
    let link = |ai_next, ip: IpAddr| {
        let ai_family = if ip.is_ipv6() { AF_INET6 } else { AF_INET };
        let ai_addrlen = size_of::<sockaddr_in6>() as u32;
        let (ai_canonname, ai_addr) = (null_mut(), null_mut());
        let entry = addrinfo {
            ai_flags: 0,
            ai_family,
            ai_socktype: SOCK_STREAM,
            ai_protocol: 0,
            ai_addrlen,
            ai_canonname,
            ai_addr,
            ai_next,
        };
        let answer = Box::into_raw(Box::new(Answer(entry, sockaddr_in6::default())));
        // SAFETY: the answer is fresh, and has that much room.
        unsafe {
            (*answer).0.ai_addr = (&raw mut (*answer).1).cast();
            addresses::write(
                (ip, 0).into(),
                false,
                (*answer).0.ai_addr,
                &raw mut (*answer).0.ai_addrlen,
            );
        }
        answer.cast()
    };
    // SAFETY: the caller gives room.
    unsafe { out.write(found.into_iter().rev().fold(null_mut(), link)) };
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sys_freeaddrinfo(mut list: *mut addrinfo) {
    while !list.is_null() {
        // SAFETY: each entry came from `sys_getaddrinfo`.
        list = unsafe { Box::from_raw(list.cast::<Answer>()) }.0.ai_next;
    }
}
