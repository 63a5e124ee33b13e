//! The time-stamp counter (TSC), as on Hermit, and waits whose deadlines are TSC values.

use std::arch::x86_64::{_mm_lfence, _rdtsc};
use std::os::fd::BorrowedFd;
use std::sync::LazyLock;
use std::thread;
use std::time::{Duration, Instant};

use ibv_hermit::platform::Cycles;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::time::{ClockId, clock_gettime};

/// Cycles in a second, measured against the system's clock.
pub static HZ: LazyLock<u64> = LazyLock::new(|| {
    // Read the system clock between two TSC readings, and keep the try in which those are closest,
    // since it was not preempted.
    let reading = || {
        let tries = (0..32).map(|_| (now(), Instant::now(), now()));
        let best = tries.min_by_key(|(before, _, after)| after.wrapping_sub(*before));
        best.map(|(before, time, after)| (before.midpoint(after), time)).expect("there are tries")
    };
    let (first, start) = reading();
    thread::sleep(Duration::from_millis(30));
    let (last, end) = reading();
    (last.wrapping_sub(first) as f64 / (end - start).as_secs_f64()) as u64
});

/// The rate of the time-stamp counter. The first call measures it, which takes 30 ms.
pub fn cycles_per_second() -> u64 {
    *HZ
}

/// The counter's rate and its source, for a report.
pub fn describe_clock() -> String {
    format!("TSC at {:.3} MHz, measured against the system's clock", *HZ as f64 / 1e6)
}

/// Reads the TSC. The fence keeps the read from overtaking the work that it is meant to time.
#[inline]
pub fn now() -> Cycles {
    // SAFETY: every x86-64 CPU has both instructions, and neither touches memory.
    unsafe {
        _mm_lfence();
        _rdtsc()
    }
}

/// The cycles in which the calling thread did not run. Only differences have a meaning.
pub fn cycles_off_cpu() -> Cycles {
    let hz = *HZ as f64;
    let ran = Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
    now().saturating_sub((ran.as_secs_f64() * hz) as Cycles)
}

/// Sleeps until the descriptor is ready, a signal comes, or the deadline.
pub fn sleep_on(descriptor: BorrowedFd<'_>, events: PollFlags, deadline: Cycles) {
    let left = Duration::from_secs_f64(deadline.saturating_sub(now()) as f64 / *HZ as f64);
    // Callers check their condition again whatever the result.
    _ = poll(&mut [PollFd::new(&descriptor, events)], Timespec::try_from(left).ok().as_ref());
}
