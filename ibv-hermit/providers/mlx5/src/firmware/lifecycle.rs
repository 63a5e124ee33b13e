//! Starts and shuts down the card, in the same order of steps as Linux's `mlx5_core`.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::time::Duration;

use ibv_hermit::platform::Clock;
use ibv_hermit::{Error, Result};
use ibv_hermit_hal::Platform;
use ibv_hermit_hal::dma::PAGE;

use super::health::Health;
use super::pages::Stage;
use super::queue::CommandQueue;
use super::{Base, Capabilities, Command, Firmware, Kind};
use crate::bus::{Bus, Mmio};
use crate::layout::contexts::cmd_hca_cap;
use crate::layout::messages::{init_hca_in, query_issi_out, set_issi_in};
use crate::layout::{Bits, op};

/// The initialisation segment, and its registers.
const SEGMENT_LEN: usize = 2 * PAGE;
const VERSION: usize = 0;
const INTERFACE_AND_BUILD: usize = 4;
const INITIALIZING: usize = 0x1fc;

const INTERFACE_REVISION: u16 = 5;
/// The same timeout as in Linux.
const START_TIMEOUT: Duration = Duration::from_secs(120);
const HOST_ENDIANNESS: u16 = 0x7004;
const LITTLE_ENDIAN: [u8; 16] = [0; 16];

const UNMAPPED: Error =
    Error::Invalid("the card's BAR0 has no address or is too small; turn on above-4G decoding");

/// A user access region: a page of doorbells.
#[derive(Clone)]
pub struct Uar<W> {
    pub number: u32,
    pub window: W,
}

/// How far start-up has got, which decides what the shutdown must undo.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Disabled,
    Enabled,
    Initialised,
}

fn await_start(registers: &impl Mmio, platform: &impl Platform) -> Result<()> {
    let deadline = platform.after(START_TIMEOUT);
    while registers.read(INITIALIZING)[0] & 0x80 != 0 {
        if platform.now() >= deadline {
            let cause = match registers.read(VERSION) {
                [0xff, 0xff, 0xff, 0xff] => "it does not answer on the PCI bus",
                _ => "its firmware is still starting after 120 s",
            };
            return Err(Error::DeviceFailed { cause, syndrome: 0 });
        }
        platform.halt(platform.after(Duration::from_millis(2)));
    }
    Ok(())
}

impl<B: Bus> Firmware<B> {
    /// Sets up the command queue.
    pub fn reach(base: Arc<Base<B>>) -> Result<Self> {
        let registers = base.bus.map(0, SEGMENT_LEN).ok_or(UNMAPPED)?;
        await_start(&registers, base.platform())?;
        if registers.read(INTERFACE_AND_BUILD)[..2] != INTERFACE_REVISION.to_be_bytes() {
            return Err(base.lacks("revision 5 of the command interface"));
        }
        let queue = CommandQueue::new(registers.clone(), base.platform())?;
        await_start(&registers, base.platform())?;
        Ok(Self {
            health: Health::new(&registers, base.platform()),
            base,
            registers,
            queue,
            phase: Phase::Disabled,
            pages: Default::default(),
            undo_log: Default::default(),
            event_queues: Vec::new(),
            listeners: Default::default(),
        })
    }

    /// Major, minor and build.
    pub fn version(&self) -> [u16; 3] {
        let word = |offset| u32::from_be_bytes(self.registers.read(offset));
        [word(VERSION) as u16, (word(VERSION) >> 16) as u16, word(INTERFACE_AND_BUILD) as u16]
    }

    /// Enables and initialises the card. Returns its capabilities, and an uncached UAR for the
    /// event and completion queues.
    pub fn start(&mut self, is_virtual: bool) -> Result<(Capabilities, Uar<B::Mmio>)> {
        self.execute(Command::new(op::ENABLE_HCA))?;
        self.phase = Phase::Enabled;
        let steps = self.execute(Command::new(op::QUERY_ISSI))?;
        if steps.get(query_issi_out::supported_issi_dw0) & 1 << 1 == 0 {
            return Err(self.base.lacks("interface step 1; update its firmware"));
        }
        self.execute(Command::new(op::SET_ISSI).set(set_issi_in::current_issi, 1_u8))?;
        self.give_pages_for(Stage::Boot)?;
        if !is_virtual {
            self.write_register(HOST_ENDIANNESS, Bits(LITTLE_ENDIAN.into()))?;
        }
        let general = self.choose_capabilities()?;
        self.give_pages_for(Stage::Init)?;

        let mut init = Command::new(op::INIT_HCA);
        if general.has(cmd_hca_cap::sw_owner_id) {
            let unique = self.base.platform().now().to_be_bytes();
            init = init.put(init_hca_in::sw_owner_id, [*b"hermit\0\0", unique].as_flattened());
        }
        self.execute(init)?;
        self.phase = Phase::Initialised;

        let capabilities = self.capabilities()?;
        if capabilities.get(cmd_hca_cap::cqe_version) != 1 {
            return Err(self.base.lacks("version 1 of completion entries; update its firmware"));
        }
        if !self.base.bus.enable_interrupt() {
            return Err(self.base.lacks("MSI-X here; give the function at least one vector"));
        }
        let uar = self.create_uar(B::map)?.ok_or(UNMAPPED)?;
        self.create_event_queues(uar.number, &uar.window, capabilities.has(cmd_hca_cap::dct))?;
        Ok((capabilities, uar))
    }

    /// Allocates a UAR and maps it with `map`. Returns `None` if the mapping fails.
    pub fn create_uar(
        &mut self,
        map: impl FnOnce(&B, u64, usize) -> Option<B::Mmio>,
    ) -> Result<Option<Uar<B::Mmio>>> {
        let number = self.create(&Kind::UAR, Command::new(op::ALLOC_UAR))?;
        let window = map(&self.base.bus, u64::from(number) * PAGE as u64, PAGE);
        if window.is_none() {
            self.destroy(&Kind::UAR, number);
        }
        Ok(window.map(|window| Uar { number, window }))
    }

    /// Destroys whatever is left, takes the pages back, and leaves the card as it was found.
    pub fn try_shut_down(&mut self) -> Result<()> {
        let outcome = self.unwind();
        self.base.fail(outcome.err().unwrap_or(Error::Invalid("the card has been shut down")));
        outcome
    }

    /// The same where nobody could act on a failure. The card's DMA is stopped in any case.
    pub fn shut_down(&mut self) {
        _ = self.try_shut_down();
    }

    fn unwind(&mut self) -> Result<()> {
        // Destroyed event queues move here: their memory must stay allocated, but their doorbells
        // must not be rung again.
        let mut retired = Vec::new();
        for command in self.undo_log.take_all().into_iter().rev() {
            if command.op.code == Kind::EQ.0.code {
                retired.append(&mut self.event_queues);
            }
            self.carry_out(command).inspect_err(|&error| self.base.fail(error))?;
        }
        let phase = core::mem::replace(&mut self.phase, Phase::Disabled);
        if phase == Phase::Initialised {
            self.execute(Command::new(op::TEARDOWN_HCA))?;
        }
        if phase >= Phase::Enabled {
            self.take_all_pages()?;
            self.execute(Command::new(op::DISABLE_HCA))?;
        }
        Ok(())
    }
}

impl<B: Bus> Drop for Firmware<B> {
    fn drop(&mut self) {
        self.shut_down();
    }
}
