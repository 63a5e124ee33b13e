//! What a driver needs from the machine: a way to wait, and DMA memory.

use ibv_hermit::platform::{Clock, Cycles};
use ibv_hermit::{Error, Result};
use spin::mutex::{SpinMutex, SpinMutexGuard};

/// The machine under a driver.
///
/// # Safety
/// [`bus_address`](Self::bus_address) tells the truth.
pub unsafe trait Platform: Clock {
    /// Halts the CPU until a device interrupts or the deadline comes; it may return earlier.
    /// An interrupt since the last call makes it return at once.
    fn halt(&self, deadline: Cycles);

    /// The cycles that the calling CPU has spent in [`halt`](Self::halt).
    fn halted_cycles(&self) -> Cycles {
        0
    }

    /// Lets other threads of this core run.
    fn yield_now(&self) {
        core::hint::spin_loop();
    }

    /// Takes a driver's lock. Its holder may be a thread that was preempted on this very core.
    #[inline]
    fn lock<'a, T>(&self, mutex: &'a SpinMutex<T>) -> SpinMutexGuard<'a, T>
    where
        Self: Sized,
    {
        loop {
            match mutex.try_lock() {
                Some(guard) => return guard,
                None => self.yield_now(),
            }
        }
    }

    /// Translates a CPU address in RAM or a BAR to a bus address. The translation holds to the end
    /// of the 4 KiB page, for as long as the memory is allocated.
    fn bus_address(&self, _address: usize) -> Result<u64> {
        Err(Error::Unsupported("DMA to memory that was not allocated for it"))
    }
}
