//! The environment variables with which a launcher configures the program's device.

use alloc::format;
use core::ffi::{CStr, c_char};
use core::str::FromStr;

use ibv_hermit::platform::IdlePolicy;
use ibv_hermit_hal::qos::Qos;
use ibv_hermit_net::{IpConfig, Ipv6Config};

use super::{Address, Setup};
use crate::OpenError;

const DEFAULT_IP: &str = "192.0.2.1/24";

unsafe extern "C" {
    fn sys_program_variable(name: *const c_char, len: &mut usize) -> *const u8;
}

pub fn variable(name: &CStr) -> Option<&'static str> {
    let mut len = 0;
    // SAFETY: the name is a C string.
    let start = unsafe { sys_program_variable(name.as_ptr(), &mut len) };
    // SAFETY: the kernel never changes or frees its variables.
    let bytes = (!start.is_null()).then(|| unsafe { core::slice::from_raw_parts(start, len) })?;
    core::str::from_utf8(bytes).ok()
}

fn parsed<T>(
    name: &CStr,
    expected: &str,
    parse: impl FnOnce(Option<&str>) -> Option<T>,
) -> Result<T, OpenError> {
    let text = variable(name);
    parse(text).ok_or_else(|| {
        let name = name.to_string_lossy();
        let text = text.unwrap_or_default();
        OpenError::Failed(format!("{name} is {text:?}; expected {expected}"))
    })
}

fn optional<T: FromStr>(text: Option<&str>) -> Option<Option<T>> {
    text.map(str::parse).transpose().ok()
}

fn cidr<A: FromStr>(text: &str) -> Option<(A, u8)> {
    let (address, prefix_len) = text.split_once('/')?;
    Some((address.parse().ok()?, prefix_len.parse().ok()?))
}

pub fn setup() -> Result<Setup, OpenError> {
    let gateway = parsed(c"IBV_HERMIT_GATEWAY", "an IPv4 address", optional)?;
    let address = parsed(c"IBV_HERMIT_IP", "ADDRESS/PREFIX or dhcp", |text| {
        let text = text.unwrap_or(DEFAULT_IP);
        if text == "dhcp" {
            return Some(Address::Dhcp { gateway });
        }
        let (address, prefix_len) = cidr(text)?;
        Some(Address::Fixed(IpConfig { address, prefix_len, gateway }))
    })?;
    let gateway = parsed(c"IBV_HERMIT_GATEWAY6", "an IPv6 address", optional)?;
    let ipv6 = parsed(c"IBV_HERMIT_IP6", "an IPv6 ADDRESS/PREFIX", |text| match text {
        None => gateway.is_none().then_some(None),
        Some(text) => cidr(text)
            .map(|(address, prefix_len)| Some(Ipv6Config { address, prefix_len, gateway })),
    })?;
    let idle = parsed(c"IBV_HERMIT_IDLE", "spin or halt", |text| {
        let mut policies = [IdlePolicy::Halt, IdlePolicy::Spin].into_iter();
        policies.find(|policy| text.is_none_or(|text| text == policy.name()))
    })?;
    let ethernet_mtu = parsed(c"IBV_HERMIT_ETH_MTU", "a number of bytes", optional)?;
    let vlan = parsed(c"IBV_HERMIT_VLAN", "an ID from 1 to 4094", |text| {
        optional(text).filter(|id| id.is_none_or(|id: u16| (1..4095).contains(&id)))
    })?;
    let qos = Qos {
        trust: parsed(c"IBV_HERMIT_TRUST", "pcp or dscp", optional)?,
        pfc: parsed(c"IBV_HERMIT_PFC", "none, or priorities such as 3,4", optional)?,
        dscp_priorities: parsed(c"IBV_HERMIT_DSCP_PRIO", "pairs such as 26:3,48:6", optional)?,
    };
    Ok(Setup {
        vlan,
        qos,
        nic: parsed(c"IBV_HERMIT_NIC", "a MAC address", optional)?,
        ipoib: variable(c"IBV_HERMIT_IPOIB").is_some(),
        scatter_to_cqe: variable(c"MLX5_SCATTER_TO_CQE") != Some("0"),
        trace_hca: variable(c"IBV_HERMIT_TRACE_HCA").is_some(),
        ethernet_mtu,
        ipv6,
        ..Setup::new(address, idle)
    })
}
