//! The names of enum values, and conversions of rates. The names are those that Linux prints,
//! because logs and scripts match on them.

use core::ffi::CStr;

use crate::*;

fn name(names: &[&'static CStr], index: impl TryInto<usize>) -> *const c_char {
    index.try_into().ok().and_then(|index| names.get(index)).unwrap_or(&c"unknown").as_ptr()
}

/// Names a work request's opcode.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_wr_opcode_str(opcode: ibv_wr_opcode::Type) -> *const c_char {
    let names = [
        c"rdma-write",
        c"rdma-write-with-imm",
        c"send",
        c"send-with-imm",
        c"rdma-read",
        c"atomic-cmp-and-swp",
        c"atomic-fetch-and-add",
        c"local-inv",
        c"bind-mw",
        c"send-with-inv",
        c"tso",
        c"driver1",
        c"unknown",
        c"unknown",
        c"flush",
        c"atomic-write",
    ];
    name(&names, opcode)
}

/// Describes a completion's status.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_wc_status_str(status: ibv_wc_status::Type) -> *const c_char {
    let names = [
        c"success",
        c"local length error",
        c"local QP operation error",
        c"local EE context operation error",
        c"local protection error",
        c"Work Request Flushed Error",
        c"memory management operation error",
        c"bad response error",
        c"local access error",
        c"remote invalid request error",
        c"remote access error",
        c"remote operation error",
        c"transport retry counter exceeded",
        c"RNR retry counter exceeded",
        c"local RDD violation error",
        c"remote invalid RD request",
        c"aborted error",
        c"invalid EE context number",
        c"invalid EE context state",
        c"fatal error",
        c"response timeout error",
        c"general error",
        c"TM error",
        c"TM software rendezvous",
    ];
    name(&names, status)
}

/// Describes a kind of node.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_node_type_str(node_type: ibv_node_type::Type) -> *const c_char {
    let names = [
        c"unknown",
        c"InfiniBand channel adapter",
        c"InfiniBand switch",
        c"InfiniBand router",
        c"iWARP NIC",
        c"usNIC",
        c"usNIC UDP",
        c"unspecified",
    ];
    name(&names, node_type)
}

/// Describes a port's state.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_port_state_str(port_state: ibv_port_state::Type) -> *const c_char {
    name(
        &[c"no state change (NOP)", c"down", c"init", c"armed", c"active", c"active defer"],
        port_state,
    )
}

/// Describes an asynchronous event.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_event_type_str(event: ibv_event_type) -> *const c_char {
    let names = [
        c"CQ error",
        c"local work queue catastrophic error",
        c"invalid request local work queue error",
        c"local access violation work queue error",
        c"communication established",
        c"send queue drained",
        c"path migrated",
        c"path migration request error",
        c"local catastrophic error",
        c"port active",
        c"port error",
        c"LID change",
        c"P_Key change",
        c"SM change",
        c"SRQ catastrophic error",
        c"SRQ limit reached",
        c"last WQE reached",
        c"client reregistration",
        c"GID table change",
        c"WQ fatal",
    ];
    name(&names, event as usize)
}

/// The name of a connection manager's event.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn rdma_event_str(event: rdma_cm_event_type::Type) -> *const c_char {
    macro_rules! named {
        ($($name:ident)*) => {
            match event {
                $(rdma_cm_event_type::$name => concat!(stringify!($name), "\0"),)*
                _ => "UNKNOWN EVENT\0",
            }
        };
    }
    let name = named! {
        RDMA_CM_EVENT_ADDR_RESOLVED RDMA_CM_EVENT_ADDR_ERROR RDMA_CM_EVENT_ROUTE_RESOLVED
        RDMA_CM_EVENT_ROUTE_ERROR RDMA_CM_EVENT_CONNECT_REQUEST RDMA_CM_EVENT_CONNECT_RESPONSE
        RDMA_CM_EVENT_CONNECT_ERROR RDMA_CM_EVENT_UNREACHABLE RDMA_CM_EVENT_REJECTED
        RDMA_CM_EVENT_ESTABLISHED RDMA_CM_EVENT_DISCONNECTED RDMA_CM_EVENT_DEVICE_REMOVAL
        RDMA_CM_EVENT_MULTICAST_JOIN RDMA_CM_EVENT_MULTICAST_ERROR RDMA_CM_EVENT_ADDR_CHANGE
        RDMA_CM_EVENT_TIMEWAIT_EXIT
    };
    name.as_ptr().cast()
}

fn of_rate(table: [c_int; 23], rate: ibv_rate::Type) -> c_int {
    table.get(rate.wrapping_sub(ibv_rate::IBV_RATE_2_5_GBPS) as usize).copied().unwrap_or(-1)
}

/// A rate as a multiple of 2.5 Gb/s, or -1.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_rate_to_mult(rate: ibv_rate::Type) -> c_int {
    of_rate(
        [
            1, 4, 12, 2, 8, 16, 24, 32, 48, -1, -1, -1, -1, -1, -1, -1, -1, 11, 20, 160, 240, 320,
            480,
        ],
        rate,
    )
}

/// A rate in Mb/s, or -1.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_rate_to_mbps(rate: ibv_rate::Type) -> c_int {
    let rates = [
        2500, 10000, 30000, 5000, 20000, 40000, 60000, 80000, 120000, 14062, 56250, 112500, 168750,
        25781, 103125, 206250, 309375, 28125, 53125, 425000, 637500, 850000, 1275000,
    ];
    of_rate(rates, rate)
}

/// The rate that `convert` gives this figure for, or else `IBV_RATE_MAX`.
unsafe fn rate_of(
    figure: c_int,
    convert: unsafe extern "C" fn(ibv_rate::Type) -> c_int,
) -> ibv_rate::Type {
    let mut rates = ibv_rate::IBV_RATE_2_5_GBPS..=ibv_rate::IBV_RATE_1200_GBPS;
    rates.find(|&rate| figure > 0 && convert(rate) == figure).unwrap_or(ibv_rate::IBV_RATE_MAX)
}

/// The inverse of [`ibv_rate_to_mult`].
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn mult_to_ibv_rate(mult: c_int) -> ibv_rate::Type {
    rate_of(mult, ibv_rate_to_mult)
}

/// The inverse of [`ibv_rate_to_mbps`].
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn mbps_to_ibv_rate(mbps: c_int) -> ibv_rate::Type {
    rate_of(mbps, ibv_rate_to_mbps)
}
