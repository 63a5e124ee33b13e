//! Clocks, sleeps, and the timer behind `alarm`.

use core::ptr::null;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::SeqCst;
use core::time::Duration;

use ibv_hermit_system::runtime::{Mutex, uptime};
use linux_raw_sys::errno::{EAGAIN, EINVAL};
use linux_raw_sys::general::*;
use spin::Once;

use crate::{Outcome, futex, give, signals, threads};

/// The uptime at which the timer is due, and its interval from then on.
static TIMER: Mutex<Option<(Duration, Duration)>> = Mutex::new(None);
/// Counts the changes to it, for its thread to wait on.
static CHANGES: AtomicU32 = AtomicU32::new(0);

unsafe extern "C" {
    fn pthread_create(
        thread: *mut usize,
        settings: *const u8,
        body: unsafe extern "C" fn(usize) -> !,
        argument: usize,
    ) -> i32;
}

fn duration(seconds: i64, nanos: i64) -> Outcome<Duration> {
    let nanos = u32::try_from(nanos).ok().filter(|&nanos| nanos < 1_000_000_000);
    Ok(Duration::new(seconds.try_into().or(Err(EINVAL))?, nanos.ok_or(EINVAL)?))
}

/// A null pointer stands for no limit.
pub unsafe fn timeout(time: *const timespec) -> Outcome<Duration> {
    time.as_ref().map_or(Ok(Duration::MAX), |time| duration(time.tv_sec, time.tv_nsec))
}

pub fn from_timeval(time: &timeval) -> Outcome<Duration> {
    duration(time.tv_sec, time.tv_usec.saturating_mul(1000))
}

pub fn to_timeval(time: Duration) -> timeval {
    timeval { tv_sec: time.as_secs() as i64, tv_usec: time.subsec_micros().into() }
}

fn to_timespec(time: Duration) -> timespec {
    timespec { tv_sec: time.as_secs() as i64, tv_nsec: time.subsec_nanos().into() }
}

unsafe fn now(clock: u32) -> Outcome<Duration> {
    match clock {
        CLOCK_REALTIME | CLOCK_REALTIME_COARSE => {
            let mut time = hermit_abi::timespec::default();
            hermit_abi::clock_gettime(hermit_abi::CLOCK_REALTIME, &mut time);
            duration(time.tv_sec, time.tv_nsec.into())
        }
        CLOCK_MONOTONIC | CLOCK_MONOTONIC_RAW | CLOCK_MONOTONIC_COARSE | CLOCK_BOOTTIME => {
            Ok(uptime())
        }
        // The program has had the machine to itself since the boot.
        CLOCK_PROCESS_CPUTIME_ID => Ok(uptime()),
        _ => Err(EINVAL),
    }
}

pub unsafe fn read_clock(clock: u32, out: *mut timespec) -> Outcome {
    give(out, to_timespec(now(clock)?))
}

pub unsafe fn resolution(clock: u32, out: *mut timespec) -> Outcome {
    now(clock).and_then(|_| give(out, to_timespec(Duration::from_nanos(1))))
}

pub unsafe fn sleep(clock: u32, flags: u32, time: *const timespec, left: *mut timespec) -> Outcome {
    let origin = if flags & TIMER_ABSTIME != 0 { now(clock)? } else { Duration::ZERO };
    let deadline = uptime().saturating_add(timeout(time)?.saturating_sub(origin));
    let tell_rest = |_: &u32| _ = give(left, to_timespec(deadline.saturating_sub(uptime())));
    threads::sleep(deadline).inspect_err(tell_rest)
}

unsafe extern "C" fn run_timer(_: usize) -> ! {
    loop {
        let changes = CHANGES.load(SeqCst);
        let mut timer = TIMER.lock();
        let left = timer.map_or(Duration::MAX, |(due, _)| due.saturating_sub(uptime()));
        if left.is_zero() {
            // As on Linux, periods that were missed bring no signals of their own.
            let next = |(due, interval): (Duration, Duration)| {
                (due.saturating_add(interval).max(uptime() + interval / 2), interval)
            };
            *timer = timer.filter(|(_, interval)| !interval.is_zero()).map(next);
            drop(timer);
            _ = signals::send_to_process(0, SIGALRM as usize);
        } else {
            drop(timer);
            _ = futex::wait(&CHANGES, changes, left);
        }
    }
}

/// `setitimer`, or with a null `new` `getitimer`.
pub unsafe fn set_timer(which: u32, new: *const itimerval, old: *mut itimerval) -> Outcome {
    static THREAD: Once<i32> = Once::new();
    if which != ITIMER_REAL {
        return Err(EINVAL);
    }
    let (due, interval) = TIMER.lock().unwrap_or_default();
    if let Some(new) = new.as_ref() {
        let (delay, interval) = (from_timeval(&new.it_value)?, from_timeval(&new.it_interval)?);
        // It is one of musl's threads, since handlers call musl.
        if *THREAD.call_once(|| pthread_create(&mut 0, null(), run_timer, 0)) != 0 {
            return Err(EAGAIN);
        }
        *TIMER.lock() = (!delay.is_zero()).then(|| (uptime().saturating_add(delay), interval));
        CHANGES.fetch_add(1, SeqCst);
        futex::wake(&CHANGES, 1)?;
    }
    give(
        old,
        itimerval {
            it_value: to_timeval(due.saturating_sub(uptime())),
            it_interval: to_timeval(interval),
        },
    )
}
