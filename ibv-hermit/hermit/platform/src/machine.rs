//! The platform trait on Hermit.

use core::arch::x86_64::{_mm_lfence, _rdtsc};

use ibv_hermit::platform::{Clock, Cycles};
use ibv_hermit::{Error, Result};
use ibv_hermit_hal::Platform;

use crate::clock::{self, Rate};
use crate::{kernel, ports};

/// The machine that a Hermit program runs on.
#[derive(Clone, Copy, Debug)]
pub struct Machine {
    rate: Rate,
}

/// Reads the TSC. The fence keeps the CPU from reading it before the timed work has finished.
#[inline]
pub(crate) fn time_stamp() -> Cycles {
    // SAFETY: every x86-64 CPU has both instructions, and neither touches memory.
    unsafe {
        _mm_lfence();
        _rdtsc()
    }
}

impl Machine {
    /// Calibrates the clock, which takes about 20 ms.
    pub fn calibrate() -> Self {
        let port = kernel::sys_driver_pm_timer_port();
        // SAFETY: the firmware's tables name this port as the timer, and a read has no side effect.
        let timer = || unsafe { ports::read(port) };
        let measured = if port == 0 { None } else { clock::measure(time_stamp, timer) };
        let estimate = u64::from(kernel::sys_get_processor_frequency()) * 1_000_000;
        Self { rate: measured.unwrap_or(Rate { hz: estimate, error_ppm: None }) }
    }

    /// The clock's rate and its source.
    pub fn rate(&self) -> Rate {
        self.rate
    }
}

impl Clock for Machine {
    #[inline]
    fn now(&self) -> Cycles {
        time_stamp()
    }

    fn hz(&self) -> u64 {
        self.rate.hz
    }
}

// SAFETY: the kernel never moves its heap's pages, and sets up no IOMMU.
unsafe impl Platform for Machine {
    #[inline]
    fn halt(&self, deadline: Cycles) {
        kernel::sys_driver_halt(deadline);
    }

    fn halted_cycles(&self) -> Cycles {
        kernel::sys_driver_halted_cycles()
    }

    #[cold]
    fn yield_now(&self) {
        kernel::sys_yield();
    }

    fn bus_address(&self, address: usize) -> Result<u64> {
        match kernel::sys_driver_physical_address(address) {
            0 => Err(Error::Invalid("the memory is not mapped")),
            physical => Ok(physical),
        }
    }
}
