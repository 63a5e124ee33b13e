//! Our crate against rdma-sys. An item that we lack does not compile.

use std::any::type_name;
use std::mem::offset_of;

use rdma_sys as reference;

use crate::{Row, assert_agree};

/// A type's name, without its crates and modules.
fn bare(name: &str) -> String {
    let words =
        name.split_inclusive(|letter: char| !letter.is_alphanumeric() && !"_:".contains(letter));
    words.map(|word| word.rsplit("::").next().unwrap()).collect()
}

fn type_of<T>(_: &T) -> String {
    bare(type_name::<T>())
}

fn type_of_field<Record, Field>(_: fn(*const Record) -> *const Field) -> (String, usize) {
    (bare(type_name::<Field>()), size_of::<Field>())
}

macro_rules! field {
    ($name:ident, $field:ident) => {
        row!(stringify!($name.$field), |lib| (
            offset_of!(lib::$name, $field),
            // SAFETY: it is never called.
            type_of_field(|record: *const lib::$name| unsafe { &raw const (*record).$field }),
        ))
    };
}

/// Compiles only if ours has no field besides these.
macro_rules! no_other_fields {
    ($name:ident, $($field:ident),*) => {{
        let _ = |ours::$name { $($field: _),* }| ();
        Row::default()
    }};
}

macro_rules! flags {
    ($name:ident) => {
        row!(stringify!($name), |lib| {
            let mut bits = (lib::$name(3) | lib::$name(6)) & lib::$name(13);
            bits |= lib::$name(9);
            bits &= lib::$name(12);
            (bits, type_of(&bits.0), size_of_val(&bits))
        })
    };
}

macro_rules! variant {
    ($name:ident, $variant:ident) => {
        row!(stringify!($variant), |lib| lib::$name::$variant as u32)
    };
}

macro_rules! alias {
    ($($name:ident)::+) => {
        row!(stringify!($($name)::+), |lib| bare(type_name::<lib::$($name)::+>()))
    };
}

macro_rules! constant {
    ($($name:ident)::+) => {
        row!(stringify!($($name)::+), |lib| (lib::$($name)::+, type_of(&lib::$($name)::+)))
    };
}

/// The types of a function's parameters and result, whatever its calling convention.
macro_rules! signature {
    ($function:path, ($($parameter:tt,)*)) => {
        signature!($function, [] $($parameter)*)
    };
    // Each step makes a variable of its own.
    ($function:path, [$($argument:ident)*] $_next:tt $($rest:tt)*) => {
        signature!($function, [$($argument)* argument] $($rest)*)
    };
    ($function:path, [$($argument:ident)*]) => {
        // SAFETY: it is never called.
        types_of_call(|($($argument,)*)| unsafe { $function($($argument),*) })
    };
}

fn types_of_call<Arguments, Output>(_: impl Fn(Arguments) -> Output) -> String {
    bare(type_name::<(Arguments, Output)>())
}

macro_rules! function {
    ($name:ident, $parameters:tt) => {
        row!(stringify!($name), |lib| signature!(lib::$name, $parameters))
    };
}

#[test]
fn every_type_field_constant_and_function_is_that_of_rdma_sys() {
    let rows: &[fn() -> Row] = include!(concat!(env!("OUT_DIR"), "/rust.rs"));
    assert_agree(rows.iter().map(|row| row()), 1500);
}
