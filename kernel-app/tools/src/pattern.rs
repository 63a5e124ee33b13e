//! The bytes that the tools write, and the search for the first that is wrong.

use core::fmt;

use ibv_hermit::{Device, MemoryRegion};
use serde::Serialize;

const BLOCK: usize = 1024;

/// The byte at `offset` of a region that `mr_reg` has proved. Every 8 bytes are `mreg` in ASCII and
/// their own index, as a big-endian 32-bit number.
pub fn mr_reg_pattern(offset: usize) -> u8 {
    let word = u64::from(u32::from_be_bytes(*b"mreg")) << 32 | (offset / 8) as u64;
    word.to_be_bytes()[offset % 8]
}

/// The first byte that is not what it should be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Difference {
    pub offset: usize,
    pub expected: u8,
    pub found: u8,
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { offset, expected, found } = self;
        write!(f, "byte {offset} is {found:#04x} instead of {expected:#04x}")
    }
}

/// Fills the first `len` bytes of a region.
pub fn fill<D: Device>(region: &MemoryRegion<D>, len: usize, pattern: impl Fn(usize) -> u8) {
    let mut block = [0; BLOCK];
    for start in (0..len).step_by(BLOCK) {
        let block = &mut block[..BLOCK.min(len - start)];
        block.iter_mut().zip(start..).for_each(|(byte, offset)| *byte = pattern(offset));
        region.write(start, block);
    }
}

/// Checks the first `len` bytes of a region.
pub fn check<D: Device>(
    region: &MemoryRegion<D>,
    len: usize,
    pattern: impl Fn(usize) -> u8,
) -> Option<Difference> {
    let mut block = [0; BLOCK];
    (0..len).step_by(BLOCK).find_map(|start| {
        let block = &mut block[..BLOCK.min(len - start)];
        region.read(start, block);
        first_difference(block, start, &pattern)
    })
}

/// Checks bytes that lie `start` bytes into the pattern.
pub fn first_difference(
    bytes: &[u8],
    start: usize,
    pattern: impl Fn(usize) -> u8,
) -> Option<Difference> {
    let (&found, offset) = bytes.iter().zip(start..).find(|&(&byte, at)| byte != pattern(at))?;
    Some(Difference { offset, expected: pattern(offset), found })
}
