//! The `rdma_*` calls. One manager serves every identifier, and its events are sorted into the
//! program's channels.

mod address;
mod channel;
mod connect;
mod endpoint;
mod events;
mod identifier;
mod multicast;
mod own_qp;
mod queues;
mod socket_address;
mod verbs;

use alloc::collections::{BTreeMap, BTreeSet};

use ibv_hermit::platform::Cycles;
use ibv_hermit_cm::{Id, Manager};

pub use self::{
    address::*, channel::*, connect::*, endpoint::*, identifier::*, multicast::*, own_qp::*,
    queues::*, verbs::*,
};
use crate::errno::*;
use crate::lock::Lock;
use crate::*;

const PORT: u8 = 1;
#[cfg(target_os = "hermit")]
const STACK_LEN: usize = 256 << 10;

/// The connection manager's state. This lock also guards every identifier.
static CM: Lock<Option<Cm>> = Lock::new(None);

struct Cm {
    manager: Manager<Device>,

    verbs: *mut ibv_context,
    /// The default protection domain, for queue pairs that are created without one.
    pd: *mut ibv_pd,
    identifiers: BTreeMap<Id, *mut rdma_cm_id>,
    /// For each port in use, whether it is bound to every address.
    bound: BTreeMap<(rdma_port_space::Type, u16), bool>,
    /// The pending `TIMEWAIT_EXIT` events, ordered by when they are due.
    timewait: BTreeSet<(Cycles, Id)>,
}

impl Cm {
    /// Starts on the first device that can be opened. If the program has one open, that is the one.
    unsafe fn start() -> Result<Self> {
        let list = ibv_get_device_list(core::ptr::null_mut());
        let devices = (0..).map(|index| *list.add(index)).take_while(|device| !device.is_null());
        let verbs = devices.map(|device| ibv_open_device(device)).find(|verbs| !verbs.is_null());
        ibv_free_device_list(list);
        let verbs = verbs.ok_or(Errno(libc::ENODEV))?;
        let start = |context: &Context| {
            let gid_index = find_gid(context, PORT, |gid| gid.to_ipv4().is_some());
            let gid_index = gid_index.map_err(|_| Errno(libc::ENODEV))?;
            let mut manager = Manager::new(context, PORT, gid_index)?;
            manager.use_both_ip_versions()?;
            Ok(manager)
        };
        let manager =
            context_of(verbs).and_then(start).inspect_err(|_| _ = ibv_close_device(verbs))?;
        #[cfg(target_os = "hermit")]
        hermit_abi::spawn2(serve, 0, hermit_abi::NORMAL_PRIO.into(), STACK_LEN, -1);
        Ok(Self {
            manager,
            verbs,
            pd: ibv_alloc_pd(verbs),
            identifiers: BTreeMap::new(),
            bound: BTreeMap::new(),
            timewait: BTreeSet::new(),
        })
    }

    unsafe fn context<'a>(&self) -> Result<&'a Context> {
        context_of(self.verbs)
    }
}

unsafe fn with_cm<T>(call: impl FnOnce(&mut Cm) -> Result<T>) -> Result<T> {
    let mut cm = CM.lock();
    match &mut *cm {
        Some(cm) => call(cm),
        none => call(none.insert(Cm::start()?)),
    }
}

/// Answers peers while the program is busy elsewhere, well within the time that they wait.
#[cfg(target_os = "hermit")]
extern "C" fn serve(_: usize) {
    const INTERVAL_MICROS: u64 = 20_000;
    loop {
        // SAFETY: sleeping has no conditions.
        unsafe { hermit_abi::usleep(INTERVAL_MICROS) };
        advance();
    }
}

/// Lets the manager answer and retransmit messages, if it has been started and is not locked.
pub(crate) fn advance() {
    if let Some(mut cm) = CM.try_lock()
        && let Some(cm) = &mut *cm
    {
        // SAFETY: an identifier leaves the table before it is freed. A failure shows again in
        // `rdma_get_cm_event`, which can report it.
        unsafe { cm.sort_events().ok() };
    }
}

/// Returns a null-terminated list with the one context that identifiers use.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn rdma_get_devices(num_devices: *mut c_int) -> *mut *mut ibv_context {
    give(num_devices, 0).ok();
    or_null(|| with_cm(|cm| Ok(object::create_list(&[cm.verbs], num_devices))))
}

/// Frees a list of contexts, which stay open.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn rdma_free_devices(list: *mut *mut ibv_context) {
    object::destroy_list(list);
}
