//! The registers and their bits, under the datasheets' names. Both families have them at one place.

use core::time::Duration;

use ibv_hermit_hal::Platform;
use ibv_hermit_hal::pci::Registers;

pub const LEN: usize = 0x6000;

pub const CTRL: usize = 0x0000;
pub const CTRL_GIO_MASTER_DISABLE: u32 = 1 << 2;
pub const CTRL_SET_LINK_UP: u32 = 1 << 6;
pub const CTRL_FORCE_SPEED_AND_DUPLEX: u32 = 0b11 << 11;
pub const CTRL_RESET: u32 = 1 << 26;
pub const CTRL_STRIP_VLAN: u32 = 1 << 30;
pub const STATUS: usize = 0x0008;
pub const STATUS_LINK_UP: u32 = 1 << 1;
pub const STATUS_GIO_MASTER: u32 = 1 << 19;
pub const CTRL_EXT: usize = 0x0018;
pub const CTRL_EXT_DRIVER_LOADED: u32 = 1 << 28;
pub const MDIC: usize = 0x0020;

pub const ICR: usize = 0x00c0;
pub const IMS: usize = 0x00d0;
pub const IMC: usize = 0x00d8;
/// Causes of an interrupt.
pub const SENT: u32 = 1 << 0;
pub const RECEIVED: u32 = 1 << 7;

pub const RCTL: usize = 0x0100;
pub const TCTL: usize = 0x0400;
/// In both.
pub const ENABLE: u32 = 1 << 1;
pub const RCTL_PROMISCUOUS: u32 = 0b11 << 3;
pub const RCTL_LONG_PACKETS: u32 = 1 << 5;
pub const RCTL_BROADCAST: u32 = 1 << 15;
pub const RCTL_LARGE_BUFFERS: u32 = 1 << 25;
pub const RCTL_STRIP_CRC: u32 = 1 << 26;
pub const TCTL_PAD_SHORT_PACKETS: u32 = 1 << 3;

/// The first register of each ring, and the offsets from there.
pub const RECEIVE_RING: usize = 0x2800;
pub const SEND_RING: usize = 0x3800;
pub const BASE_LOW: usize = 0x00;
pub const BASE_HIGH: usize = 0x04;
pub const RING_LEN: usize = 0x08;
pub const HEAD: usize = 0x10;
pub const TAIL: usize = 0x18;
pub const DCTL: usize = 0x28;
/// igb only.
pub const DCTL_ENABLE: u32 = 1 << 25;
pub const SRRCTL: usize = 0x280c;
pub const SRRCTL_ADVANCED_DESCRIPTORS: u32 = 1 << 25;
pub const RLPML: usize = 0x5004;
/// e1000e only.
pub const RDTR: usize = 0x2820;
pub const RFCTL: usize = 0x5008;
pub const RFCTL_EXTENDED_DESCRIPTORS: u32 = 1 << 15;
/// Each descriptor is written back at once. Bit 22 is reserved, and must be set.
pub const TXDCTL_OF_E1000E: u32 = 1 << 24 | 1 << 22 | 1 << 16;

pub const RAL: usize = 0x5400;
pub const RAH: usize = 0x5404;

/// The card's registers.
#[derive(Clone, Copy)]
pub struct Bar(pub Registers);

impl Bar {
    #[inline]
    pub fn read(self, offset: usize) -> u32 {
        self.0.read(offset)
    }

    #[inline]
    pub fn write(self, offset: usize, value: u32) {
        // SAFETY: the driver gives the card no memory but its rings and their buffers, and stops the
        // card before it frees them.
        unsafe { self.0.write(offset, value) }
    }

    pub fn update(self, offset: usize, clear: u32, set: u32) {
        self.write(offset, self.read(offset) & !clear | set);
    }

    /// Waits up to a second for a register's value to be `is_done`, and returns that value.
    pub fn await_value(
        self,
        platform: &impl Platform,
        offset: usize,
        is_done: impl Fn(u32) -> bool,
    ) -> Option<u32> {
        let deadline = platform.after(Duration::from_secs(1));
        loop {
            let is_late = platform.now() >= deadline;
            match self.read(offset) {
                value if is_done(value) => return Some(value),
                _ if is_late => return None,
                _ => platform.yield_now(),
            }
        }
    }
}
