//! Our structs against the headers with which `cc` compiles.

use std::mem::offset_of;

use crate::{Row, assert_agree};

#[allow(warnings, clippy::all)]
mod reference {
    include!(concat!(env!("OUT_DIR"), "/newer_headers.rs"));
}

/// These have grown at their ends. The first is filled up with zeros. The second has one more call, which a
/// program may make only if `ibv_create_qp_ex` has granted it.
const LONGER: [&str; 2] = ["ibv_port_attr", "ibv_qp_ex"];

macro_rules! offset {
    ($name:ident, $field:ident) => {
        row!(stringify!($name.$field), |lib| offset_of!(lib::$name, $field))
    };
}

#[test]
fn every_field_is_where_a_c_program_has_it() {
    let rows: &[fn() -> Row] = include!(concat!(env!("OUT_DIR"), "/layouts.rs"));
    assert_agree(rows.iter().map(|row| row()).filter(|row| !LONGER.contains(&&*row.0)), 600);
}
