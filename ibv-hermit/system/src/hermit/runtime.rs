//! What the layers above need for their threads and their waits: the C library and the `ibv_*` calls.

use core::time::Duration;

use hermit_abi::errno::EINTR;
use spin::mutex::SpinMutex;
use spin::{Once, RelaxStrategy};

pub use super::descriptors::{announce_listener, redirect};
pub use super::files::rename;
use super::service_thread;
pub use super::sockets::look_up;

static INTERRUPTIONS: Once<fn() -> u32> = Once::new();

/// Gives the core to other threads, since a lock's holder may be one of them.
pub struct Yield;

impl RelaxStrategy for Yield {
    fn relax() {
        // SAFETY: the call has no conditions.
        unsafe { hermit_abi::yield_now() };
    }
}

/// A lock for threads of the same priority.
pub type Mutex<T> = SpinMutex<T, Yield>;

/// Lets waits end with `EINTR`. They do when `count` gives their thread another number than at first.
pub fn set_interruptions(count: fn() -> u32) {
    INTERRUPTIONS.call_once(|| count);
}

/// The start of a wait that a signal can end.
pub struct Wait(Option<u32>);

impl Wait {
    /// Signals count from now.
    #[inline]
    pub fn start() -> Self {
        Self(INTERRUPTIONS.get().map(|count| count()))
    }

    /// Fails with `EINTR` if one has come.
    #[inline]
    pub fn check(&self) -> Result<(), i32> {
        if Self::start().0 == self.0 { Ok(()) } else { Err(EINTR) }
    }
}

/// Leaves the core to other threads until the open device has traffic, or at most for this long.
pub fn sleep(longest: Duration) {
    service_thread::host_if_open().inspect(|host| host.sleep(host.after(longest)));
}

/// The time since the boot.
pub fn uptime() -> Duration {
    let mut time = hermit_abi::timespec::default();
    // SAFETY: there is room for the time.
    unsafe { hermit_abi::clock_gettime(hermit_abi::CLOCK_MONOTONIC, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
