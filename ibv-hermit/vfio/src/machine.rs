//! The platform trait on Linux.

use ibv_hermit::platform::{Clock, Cycles};
use ibv_hermit::{Error, Result};
use ibv_hermit_hal::Platform;

use crate::{cpus, heap};

/// The machine that a Linux process runs on.
#[derive(Clone, Copy, Debug)]
pub struct Machine {
    hz: u64,
}

impl Machine {
    /// Calibrates the clock, which takes 30 ms the first time.
    pub fn calibrate() -> Self {
        Self { hz: ibv_hermit_linux::cycles_per_second() }
    }

    /// The clock's rate and its source.
    pub fn rate(&self) -> String {
        ibv_hermit_linux::describe_clock()
    }
}

impl Clock for Machine {
    #[inline]
    fn now(&self) -> Cycles {
        ibv_hermit_linux::now()
    }

    fn hz(&self) -> u64 {
        self.hz
    }
}

// SAFETY: the heap's pages are pinned and mapped until the process ends.
unsafe impl Platform for Machine {
    fn halt(&self, deadline: Cycles) {
        cpus::current().halt(self, deadline);
    }

    fn halted_cycles(&self) -> Cycles {
        ibv_hermit_linux::cycles_off_cpu()
    }

    #[cold]
    fn yield_now(&self) {
        std::thread::yield_now();
    }

    fn bus_address(&self, address: usize) -> Result<u64> {
        heap::bus_address(address).ok_or(Error::Unsupported("DMA to memory outside the heap"))
    }
}
