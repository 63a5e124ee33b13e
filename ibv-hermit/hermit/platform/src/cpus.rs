//! Runs functions on chosen CPUs. A Hermit thread stays on the CPU where it starts.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Release};

use spin::mutex::SpinMutex;

use crate::kernel;
use crate::machine::time_stamp;

/// The same stack size as the main thread has.
const STACK_LEN: usize = 1 << 20;
const NORMAL_PRIORITY: u8 = 2;
/// How often the caller checks whether a job has started, and whether it is done.
const START_INTERVAL_US: u64 = 500;
const END_INTERVAL_US: u64 = 20_000;

struct Job<'a> {
    work: &'a (dyn Fn(usize) + Sync),
    index: usize,
    has_started: AtomicBool,
    is_done: AtomicBool,
}

/// # Safety
/// `job` is the address of a [`Job`] that lives until it is done.
unsafe extern "C" fn run_job(job: usize) {
    let job = job as *const Job<'_>;
    // This gives the CPU its timer and its write-combining.
    kernel::sys_driver_interrupt_vector();
    // SAFETY: the caller's promise.
    unsafe {
        (*job).has_started.store(true, Release);
        ((*job).work)((*job).index);
        (*job).is_done.store(true, Release);
    }
}

/// Polls instead of joining: a join enters the kernel's idle loop, whose MWAIT makes an emulated CPU
/// spin.
fn pause(microseconds: u64) {
    kernel::sys_yield();
    let cycles = microseconds * u64::from(kernel::sys_get_processor_frequency());
    kernel::sys_driver_halt(time_stamp() + cycles);
}

/// Runs `work` on each of `cpus`, with that CPU's index among them, while the caller runs `own`.
/// Returns when all are done.
pub fn run_beside<T>(
    cpus: &[usize],
    work: &(dyn Fn(usize) + Sync),
    own: impl FnOnce() -> T,
) -> Result<T, String> {
    let count = kernel::sys_get_processor_count();
    if let Some(cpu) = cpus.iter().find(|&&cpu| cpu >= count) {
        return Err(format!(
            "there is no CPU {cpu}: this guest has {count}, numbered from 0; give it more with --cpus"
        ));
    }
    let job = |index| Job { work, index, has_started: false.into(), is_done: false.into() };
    let jobs: Vec<_> = (0..cpus.len()).map(job).collect();
    for (job, &cpu) in jobs.iter().zip(cpus) {
        let address = (&raw const *job).expose_provenance();
        // SAFETY: the CPU exists. This function returns only when the job is done, and a panic on
        // Hermit does not unwind.
        unsafe { kernel::sys_spawn2(run_job, address, NORMAL_PRIORITY, STACK_LEN, cpu as isize) };
        while !job.has_started.load(Acquire) {
            // The kernel can miss the wake-up of a CPU that is just going idle.
            kernel::sys_driver_wake_core(cpu as u32);
            pause(START_INTERVAL_US);
        }
    }
    let result = own();
    while !jobs.iter().all(|job| job.is_done.load(Acquire)) {
        pause(END_INTERVAL_US);
    }
    Ok(result)
}

/// Runs `work` on this virtual CPU, and waits for its result. A device that `work` opens has its
/// interrupts, timers and write-combining on that CPU, so use it only there.
pub fn run_on_cpu<T: Send>(cpu: usize, work: impl FnOnce() -> T + Send) -> Result<T, String> {
    if cpu == kernel::sys_driver_current_core() as usize {
        return Ok(work());
    }
    let work = SpinMutex::<_>::new(Some(work));
    let result = SpinMutex::<_>::new(None);
    run_beside(&[cpu], &|_| *result.lock() = work.lock().take().map(|work| work()), || ())?;
    Ok(result.into_inner().expect("the job is done"))
}

/// Ends a CPU's halt, as a device's interrupt does.
///
/// # Panics
/// If there is no such CPU.
pub fn interrupt_cpu(cpu: usize) {
    kernel::sys_driver_interrupt_core(cpu as u32);
}
