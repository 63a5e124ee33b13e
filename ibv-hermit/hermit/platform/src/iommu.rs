//! Turns off the IOMMUs that firmware has left on to protect the boot. They would block a card's DMA
//! and its interrupts.

use core::iter::successors;
use core::ptr::NonNull;

use ibv_hermit_hal::pci::Registers;

use crate::acpi::{number, tables};
use crate::kernel;

/// Both tables list their units from here on, each with its length at 2 and its address at 8.
const FIRST_UNIT: usize = 48;
const REGISTERS_LEN: usize = 4096;
/// Each read takes about a microsecond.
const MOST_READS: usize = 1_000_000;

/// Intel's VT-d, section 11.4.
const GLOBAL_COMMAND: usize = 0x18;
const GLOBAL_STATUS: usize = 0x1c;
const TRANSLATION: u32 = 1 << 31;
const INTERRUPT_REMAPPING: u32 = 1 << 25;
/// The bits of the status that a command must repeat. The others would start one-time actions.
const LASTING: u32 = 0x96ff_ffff;
const PROTECTED_MEMORY: usize = 0x64;
const IS_PROTECTING: u32 = 1;
/// AMD's IOMMU, section 3.4.1.
const CONTROL: usize = 0x18;
const ENABLED: u64 = 1;

/// The registers of each unit whose type is one of `kinds`.
fn units(signature: &[u8; 4], kinds: &[u8]) -> impl Iterator<Item = Registers> {
    let next = |unit: &&'static [u8]| unit.get((number(unit, 2, 2) as usize).max(4)..);
    let all = tables(signature).flat_map(move |table| successors(table.get(FIRST_UNIT..), next));
    all.filter(|unit| unit.first().is_some_and(|kind| kinds.contains(kind))).filter_map(|unit| {
        let address = Some(number(unit, 8, 8)).filter(|&address| address != 0)?;
        let start = NonNull::new(kernel::sys_driver_map_registers(address, REGISTERS_LEN))?;
        // SAFETY: firmware says that the unit's registers are there, and the kernel never unmaps them.
        Some(unsafe { Registers::new(start, REGISTERS_LEN) })
    })
}

pub fn turn_off() {
    for unit in units(b"DMAR", &[0]) {
        let is_set = |offset, bit| unit.read::<u32>(offset) & bit != 0;
        let clear = |(offset, value): (usize, u32), status, bit| {
            if is_set(status, bit) && unit.read::<u32>(status) != u32::MAX {
                // SAFETY: the unit touches no memory for this, and no driver has started yet.
                unsafe { unit.write(offset, value) };
                (0..MOST_READS).find(|_| !is_set(status, bit));
            }
        };
        for bit in [TRANSLATION, INTERRUPT_REMAPPING] {
            let command = unit.read::<u32>(GLOBAL_STATUS) & LASTING & !bit;
            clear((GLOBAL_COMMAND, command), GLOBAL_STATUS, bit);
        }
        clear((PROTECTED_MEMORY, 0), PROTECTED_MEMORY, IS_PROTECTING);
    }
    for unit in units(b"IVRS", &[0x10, 0x11, 0x40]) {
        // SAFETY: as above.
        unsafe { unit.write(CONTROL, unit.read::<u64>(CONTROL) & !ENABLED) };
    }
}
