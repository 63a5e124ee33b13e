//! Hermit: our own drivers, and what the kernel lacks for programs that use them.

mod descriptors;
mod environment;
mod memory;
mod service_thread;
mod sockets;
mod watched;

pub use memory::allocate;
pub use service_thread::open;
pub use watched::Descriptor;

pub use crate::drivers::{Address, Device, PolledDevice, Setup, device_names, no_device};

unsafe extern "C" {
    safe fn sys_errno_location() -> *mut i32;
}

pub fn write_error(text: &str) {
    _ = descriptors::write_error(text.as_bytes());
}

pub fn set_errno(errno: i32) {
    // SAFETY: the kernel returns the address of this thread's own `errno`.
    unsafe { sys_errno_location().write(errno) }
}
