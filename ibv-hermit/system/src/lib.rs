//! All that an RDMA program needs, on Hermit and on Linux: the verbs of [`ibv_hermit`], rdma_cm as
//! [`cm`], and this system's devices.
//!
//! On Hermit the devices are the drivers of ibv-hermit, and linking the crate also makes
//! `std::net` work. On Linux they are those of libibverbs.
//!
//! ```no_run
//! let context = ibv_hermit_system::open(None)?;
//! println!("{}", context.attributes().name);
//! # Ok::<(), ibv_hermit_system::OpenError>(())
//! ```
//!
//! The example in [`cm`] continues from here to a first RDMA write.
#![no_std]

extern crate alloc;

#[cfg(any(target_os = "hermit", feature = "vfio"))]
mod drivers;
#[cfg_attr(target_os = "hermit", path = "hermit/mod.rs")]
#[cfg_attr(not(target_os = "hermit"), path = "linux.rs")]
mod os;

use alloc::string::String;
use alloc::vec::Vec;

#[cfg(any(target_os = "hermit", feature = "vfio"))]
pub use drivers::{Address, Device as DriverDevice, PolledDevice, Setup};
use ibv_hermit::dmabuf::{DmaBuf, MemoryKind, MemorySource};
pub use ibv_hermit::platform::NEVER;
pub use ibv_hermit::*;
pub use ibv_hermit_cm as cm;
#[cfg(target_os = "hermit")]
use ibv_hermit_platform as machine;
#[cfg(target_os = "hermit")]
pub use ibv_hermit_platform::run_on_cpu;
#[cfg(all(target_os = "linux", feature = "vfio"))]
use ibv_hermit_vfio as machine;
#[cfg(target_os = "hermit")]
pub use os::{Descriptor, runtime};

/// Any device of this system.
pub type SystemDevice = os::Device;

/// Why a device could not be opened.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum OpenError {
    /// The system has no RDMA device. The text says how to get one.
    #[error("{0}")]
    NoDevice(&'static str),
    /// The system has no device of this name.
    #[error("there is no device {name:?}; this side has {}", .present.join(", "))]
    NoSuchDevice {
        /// The name that was asked for.
        name: String,
        /// The names of the devices that exist.
        present: Vec<String>,
    },
    /// The device did not start, or its settings are wrong.
    #[error("{0}")]
    Failed(String),
}

/// The names of the devices, such as `soft0` or `mlx5_0`. The first is the default.
pub fn device_names() -> Vec<String> {
    os::device_names()
}

/// Opens the device of this name, or the first. Opening a device again returns the same context.
///
/// The device works whether or not the program calls into it: on Hermit a high-priority thread
/// serves it. On Hermit its address comes from the environment variables `IBV_HERMIT_IP` (a CIDR,
/// or `dhcp`) and `IBV_HERMIT_GATEWAY`, and for IPv6 from `IBV_HERMIT_IP6` and
/// `IBV_HERMIT_GATEWAY6`. `hermit-perftest run --app` sets them.
pub fn open(name: Option<&str>) -> Result<Context<SystemDevice>, OpenError> {
    os::open(&choose(name, device_names(), os::no_device)?)
}

fn choose(
    name: Option<&str>,
    present: Vec<String>,
    no_device: fn() -> OpenError,
) -> Result<String, OpenError> {
    let found = present.iter().find(|found| name.is_none_or(|name| name == *found)).cloned();
    found.ok_or_else(|| match name {
        Some(name) if !present.is_empty() => OpenError::NoSuchDevice { name: name.into(), present },
        _ => no_device(),
    })
}

/// Sets the calling thread's `errno`.
pub fn set_errno(errno: i32) {
    os::set_errno(errno);
}

/// This system's dma-bufs. On Hermit they are pinned RAM and the memory BARs of PCI devices; on
/// Linux they come from udmabuf, DRM devices and Level Zero.
#[derive(Clone, Copy, Debug, Default)]
pub struct SystemMemory;

impl MemorySource for SystemMemory {
    fn allocate(&self, kind: MemoryKind, len: usize) -> Result<DmaBuf, String> {
        os::allocate(kind, len)
    }

    #[cfg(target_os = "linux")]
    fn allocate_on_gpu(
        &self,
        request: dmabuf::GpuRequest,
    ) -> Result<(DmaBuf, alloc::boxed::Box<dyn dmabuf::GpuCopies>), String> {
        ibv_hermit_linux::allocate_on_gpu(request)
    }
}

// Checks at compile time that threads can share the handles, including a memory region.
const _: () = {
    const fn is_shared<T: Send + Sync + Clone>() {}
    is_shared::<(MemoryRegion<SystemDevice>, QueuePair<SystemDevice>, cm::Endpoint<SystemDevice>)>(
    );
};
