//! The configuration space.

use crate::{Config, Variant};

/// The size of BAR0, the only one.
pub const BAR_SIZE: u64 = 32 << 20;
/// The size of the configuration space.
pub const CONFIG_SIZE: u64 = 4096;
/// The number of MSI-X vectors. Their table is at 0x2000 in the BAR.
pub const VECTORS: u16 = 16;

const MELLANOX: u32 = 0x15b3;
const COMMAND: usize = 0x04;
const BUS_MASTER: u8 = 4;
const EXPRESS: usize = 0x60;
const FUNCTION_LEVEL_RESET: u32 = 1 << 28;
const EXTENDED_TAGS: u32 = 1 << 5;
/// The top bit of the device control register.
const START_RESET: (usize, u8) = (EXPRESS + 0x09, 0x80);
const MSIX: usize = 0x9c;

pub struct ConfigSpace {
    bytes: Vec<u8>,
    writable: Vec<u8>,
}

impl ConfigSpace {
    pub fn new(config: &Config) -> Self {
        let (device, class) = match config.variant {
            Variant::Ethernet if config.is_cx6dx() => (0x101d, 0x0200),
            Variant::EthernetVf if config.is_cx6dx() => (0x101e, 0x0200),
            Variant::Ethernet => (0x1015, 0x0200),
            Variant::EthernetVf => (0x1016, 0x0200),
            Variant::Infiniband => (0x1013, 0x0207),
        };
        // Sixteen lanes of 16 GT/s, or eight of 8 GT/s.
        let link = if config.is_cx6dx() { 0x104 } else { 0x83 };
        // Each word's offset, its value, and the bits that can be written.
        let words: [(usize, u32, u32); _] = [
            (0x00, device << 16 | MELLANOX, 0),
            (COMMAND, 0x0010_0000, 0x0546),
            (0x08, class << 16, 0),
            // 64 bits, prefetchable.
            (0x10, 0xc, !(BAR_SIZE as u32 - 1)),
            (0x14, 0, !0),
            (0x2c, 1 << 16 | MELLANOX, 0),
            (0x34, EXPRESS as u32, 0),
            (EXPRESS, 2 << 16 | (MSIX as u32) << 8 | 0x10, 0),
            (EXPRESS + 0x04, FUNCTION_LEVEL_RESET | EXTENDED_TAGS, 0),
            // Read requests of 512 bytes and relaxed ordering, as after a reset.
            (EXPRESS + 0x08, 0x2010, 0x7fff),
            (EXPRESS + 0x0c, link, 0),
            (EXPRESS + 0x10, link << 16, 0),
            (EXPRESS + 0x2c, 0xe, 0),
            (MSIX, (u32::from(VECTORS) - 1) << 16 | 0x11, 0xc000_0000),
            (MSIX + 4, 0x2000, 0),
            (MSIX + 8, 0x3000, 0),
        ];
        let blank = vec![0; CONFIG_SIZE as usize];
        let mut space = Self { bytes: blank.clone(), writable: blank };
        for (offset, value, writable) in words {
            space.bytes[offset..][..4].copy_from_slice(&value.to_le_bytes());
            space.writable[offset..][..4].copy_from_slice(&writable.to_le_bytes());
        }
        space
    }

    pub fn read(&self, offset: usize, out: &mut [u8]) {
        for (index, byte) in out.iter_mut().enumerate() {
            *byte = self.bytes.get(offset.saturating_add(index)).copied().unwrap_or(0xff);
        }
    }

    pub fn write(&mut self, offset: usize, bytes: &[u8]) {
        let places = self.bytes.iter_mut().zip(&self.writable).skip(offset);
        for ((place, mask), byte) in places.zip(bytes) {
            *place = *place & !mask | byte & mask;
        }
    }

    pub fn starts_reset(offset: usize, bytes: &[u8]) -> bool {
        let (place, bit) = START_RESET;
        bytes.get(place.wrapping_sub(offset)).is_some_and(|byte| byte & bit != 0)
    }

    pub fn is_bus_master(&self) -> bool {
        self.bytes[COMMAND] & BUS_MASTER != 0
    }
}
