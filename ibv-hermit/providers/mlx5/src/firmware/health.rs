//! Watches the firmware's heartbeat and its error report.

use core::time::Duration;

use ibv_hermit::platform::{Clock, Cycles};
use ibv_hermit::{Error, Result};

use super::Base;
use crate::bus::{Bus, Mmio};

/// Registers of the initialisation segment.
pub const REPORT: core::ops::Range<usize> = 0x200..0x240;
const INTERFACE_STATE: usize = 0x14;
const SEVERITY: usize = 0x238;
const SYNDROME: usize = 0x23c;
const COUNTER: usize = 0x1010;

const INTERVAL: Duration = Duration::from_secs(1);
/// The counter has stopped after this many checks in a row find it unchanged. Checks are at least
/// `INTERVAL` apart.
const MISSED_BEATS: u32 = 6;
/// Firmware asks for a reset.
const RESET_REQUESTED: u8 = 1 << 7;
const DISABLED: u8 = 1;
const RESETTING: u8 = 7;

pub struct Health {
    pub due: Cycles,
    counter: [u8; 4],
    missed: u32,
    /// The last error report. That at start-up is ignored, since an earlier driver may have left it.
    old_report: [u8; 4],
}

impl Health {
    pub fn new(registers: &impl Mmio, clock: &impl Clock) -> Self {
        let counter = registers.read(COUNTER);
        let old_report = registers.read(SYNDROME);
        Self { due: clock.after(INTERVAL), counter, missed: 0, old_report }
    }

    /// Fails where Linux would reset the card, and warns where it only logs. `waiting_since` is when a
    /// command began that has no answer yet. The registers are read at most once per `INTERVAL`.
    pub fn check<B: Bus>(
        &mut self,
        registers: &B::Mmio,
        base: &Base<B>,
        waiting_since: Option<Cycles>,
    ) -> Result<()> {
        let clock = base.platform();
        let now = clock.now();
        if now < self.due {
            return Ok(());
        }
        self.due = now + clock.cycles(INTERVAL);
        let counter = registers.read(COUNTER);
        let report @ [_, class, ..] = registers.read(SYNDROME);
        let syndrome = u32::from_be_bytes(report) & 0xff_ffff;
        let is_new = core::mem::replace(&mut self.old_report, report) != report && class != 0;
        self.missed = if counter == self.counter { self.missed + 1 } else { 0 };
        self.counter = counter;
        let is_mute = |since| now - since >= clock.cycles(INTERVAL * MISSED_BEATS);
        let cause = if report == [0xff; 4] {
            "it no longer answers on the PCI bus"
        } else if is_new && registers.read(SEVERITY)[0] & RESET_REQUESTED != 0 {
            meaning(class)
        } else if matches!(registers.read(INTERFACE_STATE)[2] & 7, DISABLED | RESETTING) {
            "another driver has disabled it, or is resetting it"
        } else if self.missed >= MISSED_BEATS && waiting_since.is_some_and(is_mute) {
            "its firmware has stopped"
        } else {
            if is_new {
                let cause = meaning(class);
                base.warn(format_args!(
                    "the card works on after an error: {cause} (syndrome {syndrome:#x})"
                ));
            }
            if self.missed == MISSED_BEATS {
                base.warn(format_args!("firmware's health counter has stopped"));
            }
            return Ok(());
        };
        Err(Error::DeviceFailed { cause, syndrome })
    }
}

fn meaning(class: u8) -> &'static str {
    match class {
        0x01 => "an internal error of its firmware",
        0x07 => "one of its processors has stopped",
        0x08 => "a fatal hardware error",
        0x09 => "its firmware has a wrong checksum",
        0x0a | 0x0b => "it cannot reach the memory that it was given",
        0x0c..=0x0e => "an event queue has overflowed or is invalid",
        0x10 => "it is too hot",
        _ => "its firmware reports an error",
    }
}
