//! The firmware's commands and structures, under the names that Linux's `mlx5_ifc.h` gives them.
//!
//! Offsets and widths count bits, from the most significant one of the first byte. The tables are
//! public so that a test can hold each entry against that header.
#![allow(non_upper_case_globals, reason = "the names are the header's")]

use alloc::vec;
use alloc::vec::Vec;

/// A field of a structure. A list at a structure's end has the width 0.
#[derive(Clone, Copy, Debug)]
pub struct Field {
    /// Its first bit.
    pub offset: usize,
    /// Its width in bits.
    pub width: usize,
}

/// A structure, with the fields that the driver uses.
#[derive(Clone, Copy, Debug)]
pub struct Structure {
    /// Its name between `mlx5_ifc_` and `_bits`.
    pub name: &'static str,
    /// Its size.
    pub bits: usize,
    /// Its fields, by name.
    pub fields: &'static [(&'static str, Field)],
}

/// A command.
#[derive(Clone, Copy, Debug)]
pub struct Op {
    /// Its name after `MLX5_CMD_OP_`.
    pub name: &'static str,
    /// Its opcode.
    pub code: u16,
    /// The name of its two structures, before `_in` and `_out`.
    pub structures: &'static str,
    /// Their sizes in bits.
    pub bits: [usize; 2],
}

macro_rules! structures {
    ($($name:ident[$bits:literal] { $($field:ident @ $offset:literal + $width:literal),* })*) => {
        $(pub(crate) mod $name {
            use crate::layout::Field;
            pub const BITS: usize = $bits;
            $(pub const $field: Field = Field { offset: $offset, width: $width };)*
        })*

        pub(super) const ALL: &[super::Structure] = &[$(super::Structure {
            name: stringify!($name),
            bits: $name::BITS,
            fields: &[$((stringify!($field), $name::$field)),*],
        }),*];
    };
}

macro_rules! commands {
    ($($constant:ident = $name:literal $code:literal $structures:ident $bits:tt)*) => {
        $(pub(crate) const $constant: &super::Op =
            &super::Op { name: $name, code: $code, structures: stringify!($structures), bits: $bits };)*

        pub(super) const ALL: &[&super::Op] = &[$($constant),*];
    };
}

pub(crate) mod contexts;
pub(crate) mod messages;
pub(crate) mod op;

/// Fields that Linux 6.1's header lacks, as 6.12's has them.
pub(crate) mod newer {
    use super::Field;

    /// Of `cmd_hca_cap`. Unlike the older bit of this name, it holds whatever PCIe's settings are.
    pub const relaxed_ordering_read: Field = Field { offset: 0x32a, width: 1 };
    /// Of `hca_vport_context`.
    pub const num_port_plane: Field = Field { offset: 0x108, width: 8 };
}

/// Every structure that the driver reads or writes.
pub fn structures() -> impl Iterator<Item = &'static Structure> {
    contexts::ALL.iter().chain(messages::ALL)
}

/// Every command that the driver gives.
pub fn commands() -> impl Iterator<Item = &'static Op> {
    op::ALL.iter().copied()
}

/// The contents of a structure.
#[derive(Clone)]
pub(crate) struct Bits(pub Vec<u8>);

impl Field {
    /// The bytes that the field covers, and the number of bits after the field in the last byte.
    fn span(self) -> (core::ops::Range<usize>, usize) {
        let end = self.offset + self.width;
        (self.offset / 8..end.div_ceil(8), end.next_multiple_of(8) - end)
    }
}

fn number(bytes: &[u8]) -> u128 {
    bytes.iter().fold(0, |number, &byte| number << 8 | u128::from(byte))
}

impl Bits {
    pub fn new(bits: usize) -> Self {
        Self(vec![0; bits / 8])
    }

    pub fn wide(&self, field: Field) -> u64 {
        let (bytes, shift) = field.span();
        (number(&self.0[bytes]) >> shift & ((1 << field.width) - 1)) as u64
    }

    pub fn get(&self, field: Field) -> u32 {
        debug_assert!(field.width <= 32);
        self.wide(field) as u32
    }

    pub fn has(&self, field: Field) -> bool {
        self.wide(field) != 0
    }

    /// Copies out a nested structure or, for a list, everything from the list's start.
    pub fn part(&self, field: Field) -> Self {
        let rest = &self.0[field.offset / 8..];
        Self(if field.width == 0 { rest } else { &rest[..field.width / 8] }.into())
    }

    pub fn set(mut self, field: Field, value: impl Into<u64>) -> Self {
        let value = u128::from(value.into());
        let mask = (1 << field.width) - 1;
        debug_assert!(value <= mask, "{value:#x} does not fit {field:?}");
        let (bytes, shift) = field.span();
        let bytes = &mut self.0[bytes];
        let merged = number(bytes) & !(mask << shift) | (value & mask) << shift;
        bytes.copy_from_slice(&merged.to_be_bytes()[16 - bytes.len()..]);
        self
    }

    /// Copies bytes to the start of a field. The structure grows if they run past its end, as a
    /// list does.
    pub fn put(mut self, field: Field, bytes: impl AsRef<[u8]>) -> Self {
        let start = field.offset / 8;
        let bytes = bytes.as_ref();
        self.0.resize(self.0.len().max(start + bytes.len()), 0);
        self.0[start..][..bytes.len()].copy_from_slice(bytes);
        self
    }
}

impl AsRef<[u8]> for Bits {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// A list of addresses, as commands carry it.
pub(crate) fn address_list(addresses: &[u64]) -> Vec<u8> {
    addresses.iter().flat_map(|address| address.to_be_bytes()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_starts_at_the_most_significant_bit_and_spares_its_neighbours() {
        let field = Field { offset: 5, width: 14 };
        let bits = Bits(vec![0xff; 4]).set(field, 0x1235_u32);
        assert_eq!(bits.0, [0b1111_1010, 0b0100_0110, 0b1011_1111, 0xff]);
        assert_eq!(bits.get(field), 0x1235);
    }
}
