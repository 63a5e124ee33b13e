//! The firmware interface: commands, pages, events and health. One lock covers it all, and the data
//! path never takes that lock.

mod capabilities;
mod command;
mod events;
mod health;
mod lifecycle;
mod objects;
mod pages;
mod queue;

use alloc::format;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt;
use core::time::Duration;

use ibv_hermit::platform::{Clock, Cycles, NEVER};
use ibv_hermit::{AsyncEvent, Error, Result};
use ibv_hermit_hal::Platform;
use spin::Once;
use spin::mutex::SpinMutex;

pub use self::capabilities::{Capabilities, time_stamp_format};
pub use self::command::Command;
use self::command::dump;
pub use self::events::{CqEventState, MAX_CQS_WITH_CHANNELS};
use self::events::{EventQueue, Listeners};
use self::health::Health;
use self::lifecycle::Phase;
pub use self::lifecycle::Uar;
pub use self::objects::Kind;
use self::queue::{CommandQueue, Pending, Slot};
use crate::Trace;
use crate::bus::{Bus, Mmio};
use crate::layout::Bits;
use crate::layout::messages::access_register_out;

const TIMER: usize = 0x1000;

/// The same timeout as in Linux.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(60);

/// A program may never read its warnings.
const MAX_WARNINGS: usize = 64;

/// The state that every part of the driver may use without a lock.
pub struct Base<B> {
    pub bus: B,
    pub name: &'static str,
    trace: Option<Trace>,
    failure: Once<Error>,
    warnings: SpinMutex<Vec<String>>,
}

impl<B: Bus> Base<B> {
    pub fn new(bus: B, name: &'static str, trace: Option<Trace>) -> Self {
        Self { bus, name, trace, failure: Once::new(), warnings: Default::default() }
    }

    #[inline]
    pub fn platform(&self) -> &B::Platform {
        self.bus.platform()
    }

    pub fn trace(&self, text: fmt::Arguments<'_>) {
        if let Some(trace) = &self.trace {
            trace(&format!("{}: {text}", self.name));
        }
    }

    pub fn warn(&self, text: fmt::Arguments<'_>) {
        let warning = format!("{}: {text}", self.name);
        let mut warnings = self.platform().lock(&self.warnings);
        if warnings.len() < MAX_WARNINGS && !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }

    pub fn take_warnings(&self) -> Vec<String> {
        core::mem::take(&mut self.platform().lock(&self.warnings))
    }

    /// Turns firmware's refusal of a step into a warning, where Linux goes on without that step too.
    pub fn optional<T>(&self, step: &str, outcome: Result<T>) -> Result<Option<T>> {
        match outcome {
            Err(refusal @ Error::Firmware { .. }) => {
                self.warn(format_args!("cannot {step}, and goes on as Linux would: {refusal}"));
                Ok(None)
            }
            outcome => outcome.map(Some),
        }
    }

    pub fn lacks(&self, feature: &'static str) -> Error {
        Error::Lacks { device: self.name, feature }
    }

    #[inline]
    pub fn failure(&self) -> Option<Error> {
        self.failure.get().copied()
    }

    #[inline]
    pub fn is_working(&self) -> bool {
        !self.failure.is_completed()
    }

    /// Marks the card as failed and stops its DMA, after which any of its memory may be freed.
    pub fn fail(&self, error: Error) {
        self.bus.stop_dma();
        self.failure.call_once(|| error);
    }
}

pub struct Firmware<B: Bus> {
    base: Arc<Base<B>>,
    registers: B::Mmio,
    queue: CommandQueue<B::Mmio>,
    phase: Phase,
    pages: pages::Pages,
    undo_log: objects::UndoLog,
    event_queues: Vec<EventQueue<B::Mmio>>,
    pub listeners: Listeners,
    health: Health,
}

impl<B: Bus> Firmware<B> {
    /// Runs a command and returns its output.
    pub fn execute(&mut self, command: Command) -> Result<Bits> {
        self.execute_in(Slot::General, command)
    }

    fn execute_in(&mut self, slot: Slot, command: Command) -> Result<Bits> {
        self.base.failure().map_or(Ok(()), Err)?;
        let name = command.op.name;
        let is_traced = self.base.trace.is_some();
        if is_traced {
            self.base.trace(format_args!("> {name} {}", dump(&command.input)));
        }
        let pending = self.queue.submit(self.base.platform(), slot, &command)?;
        let outcome = self.await_outcome(slot, &pending, name);
        let (delivery, output) = outcome.inspect_err(|&error| self.give_up(error))?;
        if is_traced {
            self.base.trace(format_args!("< {name} delivery {delivery} {}", dump(&output)));
        }
        command.judge(delivery, output)
    }

    fn await_outcome(
        &mut self,
        slot: Slot,
        pending: &Pending,
        name: &'static str,
    ) -> Result<(u8, Bits)> {
        let since = self.base.platform().now();
        let deadline = self.base.platform().after(COMMAND_TIMEOUT);
        loop {
            let is_late = self.base.platform().now() >= deadline;
            match self.queue.outcome(pending) {
                Some(outcome) => return Ok(outcome),
                None if is_late => return Err(Error::FirmwareTimeout(name)),
                None if slot == Slot::General => self.handle_events()?,
                None => {}
            }
            // The firmware guarantees a heartbeat only once the function is initialised.
            if self.phase == Phase::Initialised {
                self.health.check(&self.registers, &self.base, Some(since))?;
            }
            self.base.platform().yield_now();
        }
    }

    /// Handles pending EQEs, and runs the health check if it is due.
    pub fn serve(&mut self) {
        if self.base.is_working()
            && let Err(error) = self
                .handle_events()
                .and_then(|()| self.health.check(&self.registers, &self.base, None))
        {
            self.give_up(error);
        }
    }

    /// When to [`serve`](Self::serve) again, even without an interrupt.
    pub fn due(&self) -> Cycles {
        if self.base.is_working() { self.health.due } else { NEVER }
    }

    fn give_up(&mut self, error: Error) {
        if self.base.is_working() {
            let report = health::REPORT.step_by(4).flat_map(|word| self.registers.read(word));
            self.base
                .trace(format_args!("{error}; health buffer {}", dump(&Bits(report.collect()))));
            self.base.fail(error);
            self.listeners.unread.push_front(AsyncEvent::DeviceFatal);
        }
    }

    /// Reads a port register. `query` names the port.
    /// The free-running timer, by which CQEs are stamped.
    pub fn timer(&self) -> u64 {
        let word = |offset| u64::from(u32::from_be_bytes(self.registers.read(offset)));
        let [high, low, later_high] = [TIMER, TIMER + 4, TIMER].map(word);
        later_high << 32 | if high == later_high { low } else { word(TIMER + 4) }
    }

    pub fn read_register(&mut self, register: u16, query: Bits) -> Result<Bits> {
        let reply = self.execute(Command::access_register(register, query).variant(1))?;
        Ok(reply.part(access_register_out::register_data))
    }

    pub fn write_register(&mut self, register: u16, contents: Bits) -> Result<()> {
        self.execute(Command::access_register(register, contents)).map(drop)
    }
}
