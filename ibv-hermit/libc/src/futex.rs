//! Futexes, on which musl builds its mutexes, condition variables and semaphores.

use core::sync::atomic::AtomicU32;
use core::time::Duration;

use ibv_hermit_system::runtime::{Wait, uptime};
use linux_raw_sys::errno::{EINTR, ENOSYS, ETIMEDOUT};
use linux_raw_sys::general::{FUTEX_PRIVATE_FLAG, FUTEX_REQUEUE, FUTEX_WAIT, FUTEX_WAKE, timespec};

use crate::{Outcome, checked, threads, time};

/// A signal cannot wake a thread that waits on a word of the program's, so that looks this often.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(100);
/// Hermit counts a timeout in microseconds from the boot, which must not overflow.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(3600);

/// Returns when it is woken, at once unless `word` is `expected`, and with `ETIMEDOUT` after at most `longest`.
pub fn wait(word: &AtomicU32, expected: u32, longest: Duration) -> Outcome {
    let longest = longest.min(LONGEST_TIMEOUT) + Duration::from_nanos(999);
    let timeout = hermit_abi::timespec {
        tv_sec: longest.as_secs() as i64,
        tv_nsec: longest.subsec_nanos() as i32,
    };
    // SAFETY: both pointers are references.
    checked(unsafe {
        hermit_abi::futex_wait(
            word.as_ptr(),
            expected,
            &timeout,
            hermit_abi::FUTEX_RELATIVE_TIMEOUT,
        )
    })
}

pub fn wake(word: *const AtomicU32, count: u32) -> Outcome {
    // SAFETY: the kernel uses only the address.
    checked(unsafe { hermit_abi::futex_wake(word as _, count.try_into().unwrap_or(i32::MAX)) })
}

/// `extra` is the timeout of a wait, or how many threads a requeue moves.
pub unsafe fn call(word: *const AtomicU32, operation: u32, value: u32, extra: usize) -> Outcome {
    let woken = match operation & !FUTEX_PRIVATE_FLAG {
        FUTEX_WAIT => {
            return wait_for_signal_too(&*word, value, time::timeout(extra as *const timespec)?);
        }
        FUTEX_WAKE => wake(word, value)?,
        // A thread that wakes early looks at its condition again, so waking it does for moving it.
        FUTEX_REQUEUE => wake(word, value.saturating_add(extra as u32))?,
        _ => return Err(ENOSYS),
    };
    // The waker may go on to poll, and would keep the core until the next tick.
    if woken > 0 {
        threads::yield_now()?;
    }
    Ok(woken)
}

fn wait_for_signal_too(word: &AtomicU32, expected: u32, timeout: Duration) -> Outcome {
    let (signals, deadline) = (Wait::start(), uptime().saturating_add(timeout));
    loop {
        match wait(word, expected, deadline.saturating_sub(uptime()).min(SIGNAL_INTERVAL)) {
            Err(ETIMEDOUT) if uptime() < deadline => signals.check().or(Err(EINTR))?,
            outcome => return outcome,
        }
    }
}
