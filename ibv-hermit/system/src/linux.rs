//! Linux: the devices of libibverbs.

use alloc::collections::BTreeMap;
use alloc::string::{String, ToString};
use alloc::vec::Vec;

use ibv_hermit::Context;
pub use ibv_hermit_linux::{LinuxDevice as Device, allocate_dmabuf as allocate, set_errno};
use spin::mutex::SpinMutex;

use crate::OpenError;

static OPEN: SpinMutex<BTreeMap<String, Context<Device>>> = SpinMutex::new(BTreeMap::new());

pub fn device_names() -> Vec<String> {
    ibv_hermit_linux::device_names().unwrap_or_default()
}

pub fn no_device() -> OpenError {
    match ibv_hermit_linux::device_names() {
        Err(error) => OpenError::Failed(error.to_string()),
        Ok(_) => OpenError::NoDevice(
            "libibverbs finds no RDMA device; for soft-RoCE install ibverbs-providers, and run \
             `sudo rdma link add rxe0 type rxe netdev INTERFACE`",
        ),
    }
}

pub fn open(name: &str) -> Result<Context<Device>, OpenError> {
    let mut open = OPEN.lock();
    if !open.contains_key(name) {
        let device = Device::open(name).map_err(|error| OpenError::Failed(error.to_string()))?;
        open.insert(name.into(), Context::new(device));
    }
    Ok(open[name].clone())
}

#[cfg(feature = "vfio")]
pub fn write_error(text: &str) {
    extern crate std;
    _ = std::io::Write::write_all(&mut std::io::stderr(), text.as_bytes());
}
