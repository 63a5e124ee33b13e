//! Stops a card that the last command used, however that command ended.

use crate::clock::Clock;
use crate::{paging, ports, terminal};

const ADDRESS_PORT: u16 = 0xcf8;
const DATA_PORT: u16 = 0xcfc;

const COMMAND: u8 = 0x04;
const BUS_MASTER: u32 = 1 << 2;
const FIRST_CAPABILITY: u8 = 0x34;
/// The cache line size, the six BARs and the ROM's address.
const SET_BY_FIRMWARE: [u8; 8] = [0x0c, 0x10, 0x14, 0x18, 0x1c, 0x20, 0x24, 0x30];
const MAX_CAPABILITIES: usize = 48;

const EXPRESS: u8 = 0x10;
const DEVICE_CAPABILITIES: u8 = 0x04;
const CAN_RESET: u32 = 1 << 28;
const DEVICE_CONTROL: u8 = 0x08;
const RESET: u32 = 1 << 15;
const TRANSACTIONS_PENDING: u32 = 1 << 21;
/// The PCIe registers Device Control, Link Control and Device Control 2.
const EXPRESS_CONTROLS: [u8; 3] = [DEVICE_CONTROL, 0x10, 0x28];

/// The time that the specification allows for a reset, and our timeout for a slower card.
const RESET_MS: u64 = 100;
const RESET_TIMEOUT_MS: u64 = 60_000;

/// In segment 0 the bus, device and function numbers, in 8, 5 and 3 bits. In any other, the physical
/// address of its configuration space.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Function(pub u64);

impl Function {
    /// Returns the register's address if it is in memory, and otherwise selects it for the data port.
    fn select(self, offset: u8) -> Option<*mut u32> {
        let Ok(id) = u16::try_from(self.0) else {
            return Some(paging::map_register(self.0 + u64::from(offset)));
        };
        ports::write_word(ADDRESS_PORT, 1 << 31 | u32::from(id) << 8 | u32::from(offset));
        None
    }

    fn read(self, offset: u8) -> u32 {
        // SAFETY: `select` has mapped the register.
        self.select(offset)
            .map_or_else(|| ports::read_word(DATA_PORT), |it| unsafe { it.read_volatile() })
    }

    /// Reads a control register without the status bits in its upper half, because writing those
    /// back would clear them.
    fn read_control(self, offset: u8) -> u32 {
        self.read(offset) & 0xffff
    }

    fn write(self, offset: u8, value: u32) {
        match self.select(offset) {
            // SAFETY: as in `read`.
            Some(register) => unsafe { register.write_volatile(value) },
            None => ports::write_word(DATA_PORT, value),
        }
    }

    fn capability(self, id: u8) -> Option<u8> {
        let pointer = |word: u32| Some(word as u8 & !3).filter(|&offset| offset != 0);
        let first = pointer(self.read(FIRST_CAPABILITY));
        core::iter::successors(first, |&offset| pointer(self.read(offset) >> 8))
            .take(MAX_CAPABILITIES)
            .find(|&offset| self.read(offset) as u8 == id)
    }

    /// Stops the function's DMA and, if it supports that, resets it, as VFIO does between two
    /// guests. Without the reset, an HCA's firmware would still rely on memory that the next
    /// command reuses.
    pub fn stop(self, clock: Clock) {
        let command = self.read_control(COMMAND) & !BUS_MASTER;
        self.write(COMMAND, command);
        let can_reset = |express: &u8| self.read(express + DEVICE_CAPABILITIES) & CAN_RESET != 0;
        let Some(express) = self.capability(EXPRESS).filter(can_reset) else { return };

        let header = SET_BY_FIRMWARE.map(|offset| (offset, self.read(offset)));
        let controls =
            EXPRESS_CONTROLS.map(|offset| (express + offset, self.read_control(express + offset)));
        let control = express + DEVICE_CONTROL;
        clock.wait(RESET_MS, || self.read(control) & TRANSACTIONS_PENDING == 0);
        self.write(control, self.read_control(control) | RESET);
        clock.wait(RESET_MS, || false);
        if !clock.wait(RESET_TIMEOUT_MS, || self.read(COMMAND) != u32::MAX) {
            terminal::write(b"error: a card does not come back from its reset; type reboot\n");
        }
        for (offset, value) in controls.into_iter().chain(header).chain([(COMMAND, command)]) {
            self.write(offset, value);
        }
    }
}
