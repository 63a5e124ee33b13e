//! Threads in the place of Hermit's CPUs. CPU n is the nth of those that the process may use.

use std::cell::Cell;
use std::os::fd::AsFd;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{io, thread};

use ibv_hermit::platform::{Clock, Cycles, NEVER};
use rustix::event::epoll::{self, Event, EventData, EventFlags};
use rustix::event::{EventfdFlags, eventfd};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};

const INTERRUPT: u64 = 0;
const TIMER: u64 = 1;

/// Linux's number of each CPU, and its state once a thread has used it.
static CPUS: OnceLock<Vec<(usize, OnceLock<Cpu>)>> = OnceLock::new();

thread_local! {
    static CURRENT: Cell<usize> = const { Cell::new(0) };
}

/// What the thread on one CPU sleeps on. All is edge-triggered, so a halt is one system call, with no
/// read after it.
pub struct Cpu {
    epoll: OwnedFd,
    timer: OwnedFd,
    /// When the timer fires; `NEVER` if it is off.
    timer_due: AtomicU64,
    wake_up: OwnedFd,
}

impl Cpu {
    fn new() -> io::Result<Self> {
        let cpu = Self {
            epoll: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            timer: timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?,
            timer_due: NEVER.into(),
            wake_up: eventfd(0, EventfdFlags::CLOEXEC)?,
        };
        cpu.watch(cpu.timer.as_fd(), TIMER)?;
        cpu.wake_on(cpu.wake_up.as_fd())?;
        Ok(cpu)
    }

    fn watch(&self, source: BorrowedFd<'_>, tag: u64) -> io::Result<()> {
        let flags = EventFlags::IN | EventFlags::ET;
        Ok(epoll::add(&self.epoll, source, EventData::new_u64(tag), flags)?)
    }

    /// Makes this eventfd end a halt.
    pub fn wake_on(&self, source: BorrowedFd<'_>) -> io::Result<()> {
        self.watch(source, INTERRUPT)
    }

    pub fn halt(&self, clock: &impl Clock, deadline: Cycles) {
        // As on Hermit: setting the timer is slow in a guest, and an earlier wake-up does no harm.
        if deadline < self.timer_due.load(Relaxed) {
            let seconds = deadline.saturating_sub(clock.now()) as f64 / clock.hz() as f64;
            // Zero would turn the timer off.
            let left = Duration::from_secs_f64(seconds).max(Duration::from_nanos(1));
            let it_value = left.try_into().expect("2^64 cycles fit a timespec");
            let once = Itimerspec { it_value, it_interval: Timespec::default() };
            timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &once).expect("it is valid");
            self.timer_due.store(deadline, Relaxed);
        }
        let mut events = [Event { flags: EventFlags::empty(), data: EventData::new_u64(0) }; 4];
        // A signal only ends the halt early.
        let count = epoll::wait(&self.epoll, &mut events[..], None).unwrap_or(0);
        if events[..count].iter().any(|event| { event.data }.u64() == TIMER) {
            self.timer_due.store(NEVER, Relaxed);
        }
    }
}

fn all() -> &'static [(usize, OnceLock<Cpu>)] {
    CPUS.get().expect("`open` comes first")
}

fn state_of(cpu: usize) -> &'static Cpu {
    all()[cpu].1.get_or_init(|| Cpu::new().expect("there are three more descriptors"))
}

pub fn start() -> io::Result<()> {
    let allowed = sched_getaffinity(None)?;
    let numbers = (0..CpuSet::MAX_CPU).filter(|&number| allowed.is_set(number));
    _ = CPUS.set(numbers.map(|number| (number, OnceLock::new())).collect());
    _ = all()[0].1.set(Cpu::new()?);
    Ok(())
}

pub fn current() -> &'static Cpu {
    state_of(CURRENT.get())
}

fn check(cpu: usize) -> Result<(), String> {
    match all().len() {
        count if cpu < count => Ok(()),
        count => {
            Err(format!("there is no CPU {cpu}: this process may use {count}, numbered from 0"))
        }
    }
}

fn move_to(cpu: usize) {
    let mut only = CpuSet::new();
    only.set(all()[cpu].0);
    sched_setaffinity(None, &only).expect("the process may use this CPU");
    CURRENT.set(cpu);
}

/// Runs `work` on each of `cpus`, with that CPU's index among them, while the caller runs `own` on
/// its own CPU. Returns when all are done.
pub fn run_beside<T>(
    cpus: &[usize],
    work: &(dyn Fn(usize) + Sync),
    own: impl FnOnce() -> T,
) -> Result<T, String> {
    cpus.iter().copied().try_for_each(check)?;
    move_to(CURRENT.get());
    Ok(thread::scope(|scope| {
        for (index, &cpu) in cpus.iter().enumerate() {
            scope.spawn(move || {
                move_to(cpu);
                work(index);
            });
        }
        own()
    }))
}

/// Runs `work` on this CPU. A device that `work` opens has its interrupts there.
pub fn run_on_cpu<T: Send>(cpu: usize, work: impl FnOnce() -> T + Send) -> Result<T, String> {
    check(cpu)?;
    let earlier = CURRENT.get();
    move_to(cpu);
    let result = work();
    move_to(earlier);
    Ok(result)
}

/// Ends a CPU's halt, as a device's interrupt does.
///
/// # Panics
/// If there is no such CPU.
pub fn interrupt_cpu(cpu: usize) {
    rustix::io::write(&state_of(cpu).wake_up, &1u64.to_ne_bytes()).expect("an eventfd takes it");
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Machine;

    #[test]
    fn a_halt_ends_at_its_deadline_and_at_an_earlier_interrupt() {
        let (cpu, clock) = (Cpu::new().unwrap(), Machine::calibrate());
        rustix::io::write(&cpu.wake_up, &1u64.to_ne_bytes()).unwrap();
        cpu.halt(&clock, clock.after(Duration::from_secs(3600)));
        for wait in [0, 2, 1].map(Duration::from_millis) {
            let deadline = clock.after(wait);
            let mut halts = 0;
            while halts == 0 || clock.now() < deadline {
                cpu.halt(&clock, deadline);
                halts += 1;
            }
            // The two clocks may disagree a little, but a halt that did not sleep would loop far more.
            assert!(halts < 10, "{halts}");
        }
    }
}
