//! Threads. Each is one of Hermit's, on Hermit's stack, which has a guard page. Its thread pointer is
//! musl's, whose block has a fresh copy of the kernel's and of Rust's thread-local variables too.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use core::cell::Cell;
use core::ptr::null;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64, AtomicUsize};
use core::time::Duration;

use ibv_hermit_system::runtime::{Mutex, uptime};
use linux_raw_sys::errno::{EAGAIN, EINTR, EINVAL, ESRCH};
use spin::Once;

use crate::{Outcome, entry, futex, memory};

/// The first thread's id, which is also the process's.
pub const MAIN: usize = 1;
/// musl's default of 128 KiB is too little for programs that were written for glibc.
const LEAST_STACK: usize = 512 << 10;
const ARCH_SET_FS: usize = 0x1002;

static THREADS: Mutex<BTreeMap<usize, Arc<Thread>>> = Mutex::new(BTreeMap::new());
static NEXT_ID: AtomicUsize = AtomicUsize::new(MAIN);
/// `pthread_testcancel`. It is a pointer so that a program without musl links.
pub static TEST_CANCEL: Once<unsafe extern "C" fn()> = Once::new();

/// Null on a thread that is not musl's.
#[thread_local]
static CURRENT: Cell<*const Thread> = Cell::new(null());

unsafe extern "C" {
    safe fn sys_get_processor_count() -> usize;
    safe fn sys_driver_current_core() -> u32;
    safe fn sys_program_has_room_for_stack(len: usize) -> bool;
    safe fn sys_thread_exit(status: i32) -> !;
}

#[derive(Default)]
pub struct Thread {
    pub id: usize,
    core: u32,
    /// The signals that it blocks.
    pub mask: AtomicU64,
    /// The count of signals that have interrupted it. A sleep waits on this word.
    interruptions: AtomicU32,
    /// Whether the latest of them has `SA_RESTART`.
    restarts: AtomicBool,
    /// Set by `pthread_cancel` until a wait has seen it.
    has_cancellation: AtomicBool,
    hermit_pointer: AtomicU64,
    /// The word that tells `pthread_join` of its end.
    cleared_at_exit: AtomicPtr<AtomicU32>,
}

impl Thread {
    pub fn core(&self) -> u32 {
        self.core
    }

    pub fn restarts(&self) -> bool {
        self.restarts.load(SeqCst)
    }

    /// Ends the wait that it is in.
    pub fn interrupt(&self, restarts: bool) {
        self.restarts.store(restarts, SeqCst);
        self.interruptions.fetch_add(1, SeqCst);
        _ = futex::wake(&self.interruptions, 1);
    }

    /// Ends that wait or the next. musl then finds its own note of the cancellation.
    pub fn cancel(&self) {
        self.has_cancellation.store(true, SeqCst);
        self.interrupt(false);
    }
}

// The compiler must not keep the address of `CURRENT` across a change of the thread pointer.
#[inline(never)]
fn set_current(thread: *const Thread) {
    CURRENT.set(thread);
}

#[inline(never)]
fn try_current() -> Option<&'static Thread> {
    // SAFETY: the table keeps a thread until it exits.
    unsafe { CURRENT.get().as_ref() }
}

pub fn current() -> &'static Thread {
    try_current().expect("only threads that C has started may call the C library")
}

pub fn find(id: usize) -> Outcome<Arc<Thread>> {
    THREADS.lock().get(&id).cloned().ok_or(ESRCH)
}

/// The count that waits watch. After a cancellation the next look finds it changed.
pub fn interruptions() -> u32 {
    try_current().map_or(0, |thread| {
        thread.interruptions.fetch_add(thread.has_cancellation.swap(false, SeqCst).into(), SeqCst)
    })
}

/// Call it when a signal has ended a wait that is no system call. Returns whether to wait again. A
/// thread that has been cancelled ends here.
pub unsafe fn resumes_after_signal() -> bool {
    TEST_CANCEL.get().inspect(|test| test());
    current().restarts()
}

/// Sleeps until the uptime is `deadline`, or until a signal.
pub fn sleep(deadline: Duration) -> Outcome {
    let count = interruptions();
    while current().interruptions.load(SeqCst) == count {
        match deadline.checked_sub(uptime()) {
            Some(left) => _ = futex::wait(&current().interruptions, count, left),
            None => return Ok(0),
        }
    }
    Err(EINTR)
}

type Start = (Arc<Thread>, Box<dyn FnOnce()>);

extern "C" fn begin(start: usize) {
    // SAFETY: `spawn` has made the box, and this is the start of a thread.
    unsafe {
        let (thread, body) = *Box::from_raw(start as *mut Start);
        entry::take_system_calls();
        thread.hermit_pointer.store(entry::thread_pointer(), SeqCst);
        set_current(&raw const *thread);
        drop(thread);
        body();
    }
}

/// Starts a thread. `prepare` sees it first. Threads take the cores in turn, from the first one's on.
pub fn spawn(
    stack_len: usize,
    prepare: impl FnOnce(&Thread),
    body: impl FnOnce() + 'static,
) -> Outcome {
    if !sys_program_has_room_for_stack(stack_len) {
        return Err(EAGAIN);
    }
    let id = NEXT_ID.fetch_add(1, SeqCst);
    let first_core = find(MAIN).map_or(sys_driver_current_core(), |main| main.core);
    let core = ((first_core as usize + id - MAIN) % sys_get_processor_count()) as u32;
    let thread = Arc::new(Thread { id, core, ..Thread::default() });
    prepare(&thread);
    THREADS.lock().insert(id, thread.clone());
    let start: *mut Start = Box::into_raw(Box::new((thread, Box::new(body))));
    // SAFETY: the function takes that box, and the core exists.
    unsafe {
        hermit_abi::spawn2(
            begin,
            start as usize,
            hermit_abi::NORMAL_PRIO.into(),
            stack_len,
            core as isize,
        )
    };
    Ok(id)
}

/// Takes the place of musl's. The stack that musl has mapped only holds `argument`, and gives the size.
#[unsafe(no_mangle)]
unsafe extern "C" fn __clone(
    function: unsafe extern "C" fn(usize) -> i32,
    stack: usize,
    _flags: i32,
    argument: usize,
    id: *mut i32,
    thread_pointer: u64,
    cleared_at_exit: *mut AtomicU32,
) -> i32 {
    let prepare = |thread: &Thread| {
        id.write(thread.id as i32);
        thread.cleared_at_exit.store(cleared_at_exit, SeqCst);
        thread.mask.store(current().mask.load(SeqCst), SeqCst);
    };
    let body = move || {
        _ = adopt_thread_pointer(ARCH_SET_FS, thread_pointer);
        function(argument);
        exit()
    };
    let stack_len = memory::len_around(stack).unwrap_or(0).max(LEAST_STACK);
    spawn(stack_len, prepare, body).map_or_else(|errno| -(errno as i32), |id| id as i32)
}

/// Takes the place of musl's, with which a detached thread frees its own block and ends.
#[unsafe(no_mangle)]
unsafe extern "C" fn __unmapself(start: usize, len: usize) -> ! {
    _ = adopt_thread_pointer(ARCH_SET_FS, current().hermit_pointer.load(SeqCst));
    _ = memory::unmap(start, len);
    exit()
}

pub unsafe fn adopt_thread_pointer(operation: usize, pointer: u64) -> Outcome {
    if operation != ARCH_SET_FS {
        return Err(EINVAL);
    }
    let thread = current();
    entry::set_thread_pointer(pointer);
    set_current(thread);
    Ok(0)
}

pub fn clear_at_exit(word: *mut AtomicU32) -> Outcome {
    current().cleared_at_exit.store(word, SeqCst);
    Ok(current().id)
}

pub unsafe fn exit() -> ! {
    // The thread that joins this one frees musl's block.
    _ = adopt_thread_pointer(ARCH_SET_FS, current().hermit_pointer.load(SeqCst));
    let (id, word) = (current().id, current().cleared_at_exit.load(SeqCst));
    THREADS.lock().remove(&id);
    if !word.is_null() {
        (*word).store(0, SeqCst);
        _ = futex::wake(word, 1);
    }
    sys_thread_exit(0)
}

pub fn yield_now() -> Outcome {
    // SAFETY: the call has no conditions.
    unsafe { hermit_abi::yield_now() };
    Ok(0)
}

/// Every core, since `sysconf` counts them by this.
pub unsafe fn affinity(out: *mut u8, room: usize) -> Outcome {
    let cores = sys_get_processor_count();
    let len = Some(cores.div_ceil(8)).filter(|&len| len <= room).ok_or(EINVAL)?;
    (0..len).for_each(|byte| *out.add(byte) = u8::MAX >> (8 * byte + 8).saturating_sub(cores));
    Ok(len)
}

/// A thread never moves, so this succeeds only if it is on one of the cores already.
pub fn set_affinity(id: usize, cores: &[u8]) -> Outcome {
    let core = if id == 0 { current().core } else { find(id)?.core } as usize;
    cores.get(core / 8).filter(|&byte| byte >> (core % 8) & 1 == 1).map(|_| 0).ok_or(EINVAL)
}
