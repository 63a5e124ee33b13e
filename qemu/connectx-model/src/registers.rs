//! The initialization segment at the start of the BAR, and the card's health.

use crate::Nanoseconds;
use crate::doorbells::{FIRST_UAR, UAR_SIZE};
use crate::hca::Hca;

/// The firmware's major, minor and subminor version. The first is as in the real card's trace.
const CX4_FIRMWARE: [u32; 3] = [14, 12, 1220];
const CX6DX_FIRMWARE: [u32; 3] = [22, 39, 1002];
const INTERFACE_REVISION: u32 = 5;
/// 32 entries of 64 bytes.
const LOG_SIZE_AND_STRIDE: u32 = 0x56;
pub const CLOCK_MHZ: u32 = 275;

const FIRMWARE_REVISION: u64 = 0x00;
const INTERFACE: u64 = 0x04;
const QUEUE_HIGH: u64 = 0x10;
const QUEUE_LOW: u64 = 0x14;
const COMMAND_DOORBELL: u64 = 0x18;
const INITIALIZING: u64 = 0x1fc;
const HEALTH_FIRMWARE: u64 = 0x230;
const HEALTH_SEVERITY: u64 = 0x238;
const HEALTH_SYNDROME: u64 = 0x23c;
const TIMER_HIGH: u64 = 0x1000;
const TIMER_LOW: u64 = 0x1004;
const HEALTH_COUNTER: u64 = 0x1010;
/// The host keeps the MSI-X table and its pending bits.
const MSIX: std::ops::Range<u64> = 0x2000..0x4000;

pub const FIRMWARE_ERROR: u8 = 0x1;
pub const PCI_FETCH_ERROR: u8 = 0xa;
pub const EQ_OVERRUN: u8 = 0xc;
const EXTENDED_SYNDROME: u32 = 0x4d4f;
const RESET_REQUESTED: u32 = 1 << 31;
/// The flag for a valid severity, and the severity "error".
const SEVERITY_ERROR: u32 = 0xb << 24;

/// What the health buffer says until a reset. From `time` on the health counter stands still.
#[derive(Clone, Copy)]
pub struct Illness {
    time: Nanoseconds,
    syndrome: u8,
    is_fatal: bool,
}

impl Hca {
    pub fn die(&mut self, syndrome: u8) {
        if !self.is_dead() {
            self.illness = Some(Illness { time: self.now, syndrome, is_fatal: true });
        }
    }

    pub fn fall_ill(&mut self, syndrome: u8) {
        self.illness.get_or_insert(Illness { time: self.now, syndrome, is_fatal: false });
    }

    pub fn is_dead(&self) -> bool {
        self.illness.is_some_and(|illness| illness.is_fatal)
    }

    pub fn ticks(&self) -> u64 {
        (u128::from(self.now) * u128::from(CLOCK_MHZ) / 1000) as u64
    }

    pub fn read_register(&mut self, offset: u64, out: &mut [u8]) {
        let mut word = [0; 4];
        for (index, byte) in out.iter_mut().enumerate() {
            let address = offset.wrapping_add(index as u64);
            if index == 0 || address.is_multiple_of(4) {
                word = self.read_word(address & !3).to_be_bytes();
            }
            *byte = word[address as usize % 4];
        }
    }

    fn read_word(&mut self, offset: u64) -> u32 {
        let [major, minor, subminor] =
            if self.config.is_cx6dx() { CX6DX_FIRMWARE } else { CX4_FIRMWARE };
        let syndrome = self.illness.map_or(0, |illness| u32::from(illness.syndrome));
        match offset {
            FIRMWARE_REVISION => minor << 16 | major,
            INTERFACE => INTERFACE_REVISION << 16 | subminor,
            QUEUE_HIGH => (self.commands.address >> 32) as u32,
            QUEUE_LOW => self.commands.address as u32 | LOG_SIZE_AND_STRIDE,
            INITIALIZING => {
                u32::from(self.is_still_starting() || self.commands.poll_initializing()) << 31
            }
            HEALTH_SEVERITY if syndrome != 0 => {
                SEVERITY_ERROR | if self.is_dead() { RESET_REQUESTED } else { 0 }
            }
            HEALTH_FIRMWARE if syndrome != 0 => (major & 0xf) << 28 | minor << 16 | subminor,
            HEALTH_SYNDROME if syndrome != 0 => syndrome << 16 | EXTENDED_SYNDROME,
            TIMER_HIGH => (self.ticks() >> 32) as u32,
            TIMER_LOW => self.ticks() as u32,
            HEALTH_COUNTER => {
                (self.illness.map_or(self.now, |illness| illness.time) / 1_000_000) as u32
                    & 0xff_ffff
            }
            _ => 0,
        }
    }

    pub fn write_register(&mut self, offset: u64, bytes: &[u8]) {
        let word = <[u8; 4]>::try_from(bytes).map(u32::from_be_bytes);
        match (offset, word) {
            (QUEUE_HIGH, Ok(word)) => self.commands.address = u64::from(word) << 32,
            (QUEUE_LOW, Ok(word)) => self.place_command_queue(word),
            _ if self.is_dead() || MSIX.contains(&offset) => {}
            _ if !self.pci.is_bus_master() => {
                self.violation("a doorbell rang while bus mastering is off".into());
            }
            (COMMAND_DOORBELL, Ok(slots)) => self.ring_commands(slots),
            _ if offset / UAR_SIZE >= FIRST_UAR.into() => self.write_uar(offset, bytes),
            _ => self.violation(format!("no register of {} bytes is at {offset:#x}", bytes.len())),
        }
    }
}
