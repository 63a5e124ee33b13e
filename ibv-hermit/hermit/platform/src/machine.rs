//! The platform trait on Hermit.

use core::arch::asm;
use core::arch::x86_64::{__cpuid, _mm_lfence, _rdtsc};
use core::time::Duration;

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

    /// How fast the calling core runs while it spins, with turbo. Guests as a rule cannot tell.
    pub fn core_hz(&self) -> Option<f64> {
        let (power_leaf, mperf, aperf) = (6, 0xe7, 0xe8);
        if __cpuid(0).eax < power_leaf || __cpuid(power_leaf).ecx & 1 == 0 {
            return None;
        }
        let read = |register: u32| {
            let (low, high): (u32, u32);
            // SAFETY: CPUID says that the register exists, and reading it has no effect.
            unsafe {
                asm!("rdmsr", in("ecx") register, out("eax") low, out("edx") high, options(nomem, nostack))
            };
            u64::from(high) << 32 | u64::from(low)
        };
        // MPERF counts at the TSC's rate, and APERF at the core's.
        let [nominal, actual] = [mperf, aperf].map(read);
        let end = self.after(Duration::from_millis(10));
        while self.now() < end {}
        let [nominal, actual] =
            [read(mperf).wrapping_sub(nominal), read(aperf).wrapping_sub(actual)];
        (nominal > 0).then(|| self.rate.hz as f64 * actual as f64 / nominal as f64)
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
