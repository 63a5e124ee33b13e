//! The calls that need no device, against the system's libibverbs and librdmacm.

use std::ffi::CStr;
use std::mem::transmute;

use rdma_sys as reference;

use crate::assert_agree;

#[test]
fn names_and_rates_are_those_of_rdma_core() {
    let mut rows = Vec::new();
    for number in -1..30 {
        let code = number as u32;
        // SAFETY: these calls take any number and return static strings; the event is a valid one.
        unsafe {
            let text = CStr::from_ptr;
            rows.extend([
                row!(format!("status {number}"), |lib| text(lib::ibv_wc_status_str(code))),
                row!(format!("node {number}"), |lib| text(lib::ibv_node_type_str(number))),
                row!(format!("port {number}"), |lib| text(lib::ibv_port_state_str(code))),
                row!(format!("cm event {number}"), |lib| text(lib::rdma_event_str(code))),
                row!(format!("event {number}"), |lib| {
                    text(lib::ibv_event_type_str(transmute::<u32, lib::ibv_event_type>(code % 20)))
                }),
                row!(format!("multiple {number}"), |lib| lib::ibv_rate_to_mult(code)),
                row!(format!("rate {number}"), |lib| lib::ibv_rate_to_mbps(code)),
                row!(format!("key {number}"), |lib| lib::ibv_inc_rkey(0x12f0 + code % 32)),
            ]);
        }
    }
    assert_agree(rows, 240);
}
