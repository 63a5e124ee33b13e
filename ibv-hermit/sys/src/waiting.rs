//! How the calls that take an event wait for one.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::time::Duration;

use ibv_hermit::platform::Cycles;

use crate::errno::*;
use crate::lock::Lock;
#[cfg(target_os = "hermit")]
use crate::system::Descriptor;
use crate::*;

/// The longest single sleep. It is bounded because another thread can consume a waiter's wake-up.
const LONGEST_SLEEP: Duration = Duration::from_millis(10);

/// The first sleep of a wait that no interrupt may end. Each is twice the one before.
pub const SHORTEST_SLEEP: Duration = Duration::from_micros(100);

/// Leaves the core to other threads, whatever the idle policy.
pub fn sleep(context: &Context, deadline: Cycles) {
    #[cfg(target_os = "hermit")]
    if let Some(left) = deadline.checked_sub(context.now()) {
        system::runtime::sleep(Duration::from_nanos(left * 1_000_000 / (context.hz() / 1000)));
    }
    #[cfg(not(target_os = "hermit"))]
    context.idle(deadline);
}

/// A stub for systems other than Hermit, where only the kernel can create descriptors.
#[cfg(not(target_os = "hermit"))]
struct Descriptor;

#[cfg(not(target_os = "hermit"))]
impl Descriptor {
    fn new(_is_readable: impl Fn() -> bool) -> Self {
        Self
    }

    fn fd(&self) -> c_int {
        -1
    }

    fn is_nonblocking(&self) -> bool {
        false
    }
}

/// The descriptor of a source of events, which `poll` and `O_NONBLOCK` work on.
#[derive(Clone)]
pub struct Waiter(Arc<Descriptor>);

impl Waiter {
    pub fn new(has_event: Box<dyn Fn() -> bool>) -> Self {
        let has_event = Lock::new(has_event);
        Self(Arc::new(Descriptor::new(move || has_event.lock()())))
    }

    pub fn fd(&self) -> c_int {
        self.0.fd()
    }

    /// Repeats `attempt` until it has a result. `attempt` may sleep until the deadline that it is
    /// passed, which is `slice` away at first.
    pub fn wait<T>(
        &self,
        context: &Context,
        mut slice: Duration,
        mut attempt: impl FnMut(Cycles) -> Option<T>,
    ) -> Result<T> {
        let may_sleep = !self.0.is_nonblocking();
        #[cfg(target_os = "hermit")]
        let mut signals = system::runtime::Wait::start();
        loop {
            // Elsewhere the connection manager has no thread.
            #[cfg(not(target_os = "hermit"))]
            cm::advance();
            match attempt(if may_sleep { context.after(slice) } else { 0 }) {
                Some(found) => return Ok(found),
                None => require(may_sleep, Errno(libc::EAGAIN))?,
            }
            slice = LONGEST_SLEEP.min(2 * slice);
            #[cfg(target_os = "hermit")]
            if let Err(errno) = signals.check() {
                // SAFETY: no lock is held, so the thread may end here.
                require(unsafe { ibv_hermit_libc::resumes_after_signal() }, Errno(errno))?;
                signals = system::runtime::Wait::start();
            }
        }
    }
}

/// A source of events that cannot be peeked at. `poll` has to take an event to see it, so that
/// event is kept for the next read.
pub struct Events<T> {
    source: Arc<Source<T>>,
    pub waiter: Waiter,
}

struct Source<T> {
    take: Box<dyn Fn(Cycles) -> Option<T>>,
    seen: Lock<Option<T>>,
}

impl<T: 'static> Events<T> {
    /// `take` may sleep until the time that it is given.
    pub fn new(take: impl Fn(Cycles) -> Option<T> + 'static) -> Self {
        let source = Arc::new(Source { take: Box::new(take), seen: Lock::new(None) });
        let watched = source.clone();
        let waiter = Waiter::new(Box::new(move || {
            let mut seen = watched.seen.lock();
            *seen = seen.take().or_else(|| (watched.take)(0));
            seen.is_some()
        }));
        Self { source, waiter }
    }

    /// Waits for the next event for which `translate` returns a value.
    pub fn next<U>(&self, context: &Context, translate: impl Fn(T) -> Option<U>) -> Result<U> {
        // A thread may still wait here when the source is destroyed. As on Linux, it goes on waiting.
        let (waiter, source, context) = (self.waiter.clone(), self.source.clone(), context.clone());
        waiter.wait(&context, LONGEST_SLEEP, |deadline| {
            let seen = source.seen.lock().take();
            translate(seen.or_else(|| (source.take)(deadline))?)
        })
    }
}
