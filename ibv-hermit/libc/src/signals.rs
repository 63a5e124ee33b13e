//! Signals. Nothing can interrupt a thread's code, so a handler runs on the thread that raises the
//! signal, or that unblocks it. For `alarm` that is the timer's own thread.

use alloc::format;
use core::mem::{transmute, zeroed};
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::SeqCst;
use core::time::Duration;

use ibv_hermit_system::runtime::{Mutex, uptime};
use linux_raw_sys::errno::{EAGAIN, EINVAL, ESRCH};
use linux_raw_sys::general::*;

use crate::threads::{self, Thread};
use crate::{Outcome, complain, give, process, time};

const DEFAULT: usize = 0;
const IGNORE: usize = 1;
/// The signal by which musl cancels a thread.
const CANCEL: usize = 33;
const IGNORED_BY_DEFAULT: [u32; 4] = [SIGCHLD, SIGCONT, SIGURG, SIGWINCH];
/// How often `sigwait` looks.
const WAIT_INTERVAL: Duration = Duration::from_millis(10);

/// Linux's `struct sigaction`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Action {
    handler: usize,
    flags: u64,
    restorer: usize,
    mask: u64,
}

/// By signal, from 1.
static ACTIONS: Mutex<[Action; 64]> =
    Mutex::new([Action { handler: DEFAULT, flags: 0, restorer: 0, mask: 0 }; 64]);
/// The signals that were blocked when they came.
static PENDING: AtomicU64 = AtomicU64::new(0);

fn index(signal: usize) -> Outcome {
    signal.checked_sub(1).filter(|&index| index < 64).ok_or(EINVAL)
}

pub unsafe fn set_action(signal: usize, new: *const Action, old: *mut Action) -> Outcome {
    let action = &mut ACTIONS.lock()[index(signal)?];
    give(old, core::mem::replace(action, new.as_ref().copied().unwrap_or(*action)))
}

/// Takes one of these pending signals.
fn take_pending(wanted: u64) -> Option<usize> {
    let lowest = |pending: u64| (pending & wanted).trailing_zeros() as usize;
    let without = |pending: u64| (pending & wanted != 0).then(|| pending & !(1 << lowest(pending)));
    PENDING.fetch_update(SeqCst, SeqCst, without).ok().map(|pending| lowest(pending) + 1)
}

pub unsafe fn set_mask(how: u32, new: *const u64, old: *mut u64) -> Outcome {
    let mask = &threads::current().mask;
    let before = match (how, new.as_ref()) {
        (_, None) => mask.load(SeqCst),
        (SIG_BLOCK, Some(new)) => mask.fetch_or(*new, SeqCst),
        (SIG_UNBLOCK, Some(new)) => mask.fetch_and(!new, SeqCst),
        (SIG_SETMASK, Some(new)) => mask.swap(*new, SeqCst),
        _ => return Err(EINVAL),
    };
    while let Some(signal) = take_pending(before & !mask.load(SeqCst)) {
        handle(signal);
    }
    give(old, before)
}

/// Returns the action's flags, if it was a handler.
unsafe fn handle(signal: usize) -> Option<u32> {
    let action = ACTIONS.lock()[signal - 1];
    match action.handler {
        IGNORE => None,
        DEFAULT if IGNORED_BY_DEFAULT.contains(&(signal as u32)) => None,
        DEFAULT if signal as u32 == SIGABRT => {
            complain("error: the program has aborted\n");
            hermit_abi::abort()
        }
        DEFAULT => {
            complain(&format!("error: the program has no handler for signal {signal}\n"));
            process::exit(128 + signal as i32)
        }
        handler => {
            if action.flags as u32 & SA_RESETHAND != 0 {
                ACTIONS.lock()[signal - 1].handler = DEFAULT;
            }
            let handler: unsafe extern "C" fn(i32, *mut siginfo_t, usize) = transmute(handler);
            handler(signal as i32, &mut information(signal), 0);
            Some(action.flags as u32)
        }
    }
}

unsafe fn information(signal: usize) -> siginfo_t {
    let mut information: siginfo_t = zeroed();
    information.__bindgen_anon_1.__bindgen_anon_1.si_signo = signal as i32;
    information
}

unsafe fn send(thread: &Thread, signal: usize) -> Outcome {
    match signal {
        0 => {}
        CANCEL => thread.cancel(),
        _ if thread.mask.load(SeqCst) >> index(signal)? & 1 == 1 => {
            _ = PENDING.fetch_or(1 << (signal - 1), SeqCst)
        }
        _ => _ = handle(signal).inspect(|flags| thread.interrupt(flags & SA_RESTART != 0)),
    }
    Ok(0)
}

pub unsafe fn send_to_thread(id: usize, signal: usize) -> Outcome {
    send(&*threads::find(id)?, signal)
}

/// It goes to the first thread, or to the caller once that has ended.
pub unsafe fn send_to_process(id: i32, signal: usize) -> Outcome {
    if id.unsigned_abs() as usize > threads::MAIN {
        return Err(ESRCH);
    }
    send(threads::find(threads::MAIN).as_deref().unwrap_or(threads::current()), signal)
}

pub unsafe fn wait(wanted: u64, out: *mut siginfo_t, timeout: *const timespec) -> Outcome {
    let deadline = uptime().saturating_add(time::timeout(timeout)?);
    loop {
        match take_pending(wanted) {
            Some(signal) => return give(out, information(signal)).and(Ok(signal)),
            None if uptime() >= deadline => return Err(EAGAIN),
            None => threads::sleep(deadline.min(uptime() + WAIT_INTERVAL))?,
        };
    }
}
