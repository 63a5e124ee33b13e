//! The ACPI tables that the kernel keeps for drivers.

use core::slice;

use crate::kernel;

/// Each whole table with this signature.
pub fn tables(signature: &[u8; 4]) -> impl Iterator<Item = &'static [u8]> {
    let starts = (0..).map(|index| kernel::sys_driver_acpi_table(index));
    // SAFETY: a table has its length after its signature, and the kernel never unmaps it.
    let whole = |start: *const u8| unsafe {
        slice::from_raw_parts(start, start.add(4).cast::<u32>().read_unaligned() as usize)
    };
    starts.take_while(|start| !start.is_null()).map(whole).filter(|it| it.starts_with(signature))
}

/// The little-endian number of `len` bytes at `offset`, or zero beyond the end.
pub fn number(bytes: &[u8], offset: usize, len: usize) -> u64 {
    let field = bytes.get(offset..offset + len).unwrap_or_default();
    field.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte))
}
