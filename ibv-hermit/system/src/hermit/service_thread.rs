//! The program's one device, and the thread that serves it while the program is busy elsewhere.

use alloc::format;

use ibv_hermit::Context;
use ibv_hermit_net::Host;
use spin::Once;

use super::{Device, PolledDevice, descriptors, environment};
use crate::OpenError;

const STACK_LEN: usize = 256 << 10;

static OPEN: Once<Result<PolledDevice, OpenError>> = Once::new();

unsafe extern "C" {
    safe fn sys_program_share_cpu() -> u32;
    safe fn sys_program_await_service(deadline: u64);
}

extern "C" fn serve(_: usize) {
    let Some(host) = host_if_open() else { return };
    loop {
        sys_program_await_service(host.service());
    }
}

/// Identifies the calling thread by the address of its `errno`, which is unique to each thread.
fn current_thread() -> usize {
    super::sys_errno_location().addr()
}

fn start(name: Option<&str>) -> Result<&'static PolledDevice, OpenError> {
    let mut is_first = false;
    let device = OPEN.call_once(|| {
        is_first = true;
        PolledDevice::open(name, &environment::setup()?)
    });
    if is_first && let Ok(device) = device {
        device.host().track_threads(current_thread);
        ibv_hermit_cm::set_listen_hook(descriptors::announce_listener);
        // Run the thread on the core that started the card, since the card's interrupts go there.
        let core = sys_program_share_cpu() as isize;
        // SAFETY: the function needs no argument, and the core exists.
        unsafe { hermit_abi::spawn2(serve, 0, hermit_abi::HIGH_PRIO.into(), STACK_LEN, core) };
    }
    device.as_ref().map_err(OpenError::clone)
}

pub fn open(name: &str) -> Result<Context<Device>, OpenError> {
    let context = &start(Some(name))?.context;
    match context.attributes().name {
        open if open == name => Ok(context.clone()),
        open => Err(OpenError::Failed(format!(
            "{open} is open already, and a Hermit program has one device; open {name} first"
        ))),
    }
}

/// The device that carries sockets: the one that is open, or else the first, which this starts.
pub fn host() -> Result<&'static dyn Host, OpenError> {
    start(None).map(PolledDevice::host)
}

pub fn host_if_open() -> Option<&'static dyn Host> {
    Some(OPEN.get()?.as_ref().ok()?.host())
}
