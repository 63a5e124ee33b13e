//! The device list, contexts, and their asynchronous events.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::ffi::CStr;
use core::ptr;
use core::sync::atomic::Ordering::Relaxed;

use ibv_hermit::{AsyncEvent, Gid, LinkLayer, Mac};

use crate::errno::*;
use crate::lock::Lock;
use crate::object;
use crate::waiting::Events;
use crate::*;

/// The devices. They are never freed, so that a context can outlive the list it was opened from.
static DEVICES: Lock<Vec<*mut ibv_device>> = Lock::new(Vec::new());
static QUEUES: Lock<BTreeMap<(&str, Queue), *mut c_void>> = Lock::new(BTreeMap::new());

impl object::Handle for ibv_context {
    type Visible = verbs_context;
    const OFFSET: usize = core::mem::offset_of!(verbs_context, context);
    type State = Opened;
}

pub(crate) struct Opened {
    context: Context,
    events: Events<AsyncEvent>,
}

#[inline]
pub(crate) unsafe fn context_of<'a>(context: *mut ibv_context) -> Result<&'a Context> {
    Ok(&object::state(context)?.context)
}

/// A CQ, QP or SRQ, identified by its number as in the device's events.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Queue {
    Completion(u32),
    Pair(u32),
    Shared(u32),
}

impl Queue {
    pub fn remember<T>(self, context: &Context, handle: *mut T) {
        QUEUES.lock().insert((context.attributes().name, self), handle.cast());
    }

    pub fn forget(self, context: &Context) {
        QUEUES.lock().remove(&(context.attributes().name, self));
    }

    pub fn find<T>(self, context: &Context) -> Option<*mut T> {
        QUEUES.lock().get(&(context.attributes().name, self)).map(|handle| handle.cast())
    }
}

pub(crate) fn text<const LEN: usize>(text: &str) -> [c_char; LEN] {
    let mut bytes = text.bytes().take(LEN - 1);
    core::array::from_fn(|_| bytes.next().unwrap_or(0) as c_char)
}

/// The first port's GUID, which on Ethernet is the EUI-64 of its address.
pub(crate) fn guid(context: &Context) -> Result<__be64> {
    let port = context.port(1)?;
    if port.link_layer == LinkLayer::InfiniBand {
        let Gid(gid) = context.gid(1, 0)?.unwrap_or_default();
        return Ok(u64::from_ne_bytes(core::array::from_fn(|index| gid[8 + index])));
    }
    let Mac([a, b, c, d, e, f]) = port.mac;
    Ok(u64::from_ne_bytes([a ^ 2, b, c, 0xff, 0xfe, d, e, f]))
}

unsafe fn open(device: *mut ibv_device) -> Result<Context> {
    let name = CStr::from_ptr(given(device)?.name.as_ptr()).to_str().map_err(|_| INVALID)?;
    system::open(Some(name)).map_err(|error| {
        // An error number cannot say what is wrong with the card or its settings.
        #[cfg(target_os = "hermit")]
        c::complain(&alloc::format!("ibv_open_device: {error}\n"));
        drop(error);
        Errno(libc::ENODEV)
    })
}

/// Returns a null-terminated list of the devices.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_get_device_list(num_devices: *mut c_int) -> *mut *mut ibv_device {
    let mut devices = DEVICES.lock();
    if devices.is_empty() {
        devices.extend(system::device_names().iter().map(|name| {
            Box::into_raw(Box::new(ibv_device {
                node_type: ibv_node_type::IBV_NODE_CA,
                transport_type: ibv_transport_type::IBV_TRANSPORT_IB,
                name: text(name),
                dev_name: text(name),
                ..Default::default()
            }))
        }));
    }
    object::create_list(&devices, num_devices)
}

pub use ibv_get_device_list as __ibv_get_device_list;

/// Frees a list of devices.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_free_device_list(list: *mut *mut ibv_device) {
    object::destroy_list(list);
}

/// A device's name.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_get_device_name(device: *mut ibv_device) -> *const c_char {
    device.as_ref().map_or(ptr::null(), |device| device.name.as_ptr())
}

/// A device's place in the list.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_get_device_index(device: *mut ibv_device) -> c_int {
    DEVICES.lock().iter().position(|&known| known == device).map_or(-1, |index| index as c_int)
}

/// A device's GUID, or 0 if it does not start. This starts the device.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_get_device_guid(device: *mut ibv_device) -> __be64 {
    open(device).and_then(|context| guid(&context)).unwrap_or(0)
}

/// Opens a device.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_open_device(device: *mut ibv_device) -> *mut ibv_context {
    or_null(|| {
        let context = open(device)?;
        let source = context.clone();
        let events = Events::new(move |deadline| {
            source.async_event().or_else(|| {
                waiting::sleep(&source, deadline);
                source.async_event()
            })
        });
        let num_comp_vectors = context.attributes().completion_vectors as c_int;
        let visible = ibv_context {
            device,
            cmd_fd: -1,
            async_fd: events.waiter.fd(),
            num_comp_vectors,
            ..Default::default()
        };
        Ok(object::create(context_table::extend(visible), Opened { context, events }, None))
    })
}

/// Closes a context. As on Linux, it frees none of the objects that were made from it.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_close_device(context: *mut ibv_context) -> c_int {
    or_minus_one(|| match object::destroy(context) {
        Err(Errno(libc::EBUSY)) | Ok(_) => Ok(()),
        Err(other) => Err(other),
    })
}

/// Converts an event to its C form. Returns `None` if its queue has been destroyed since.
unsafe fn translate(context: &Context, event: AsyncEvent) -> Option<ibv_async_event> {
    use ibv_event_type::*;
    let qp = |number| Some(ibv_async_event_element_t { qp: Queue::Pair(number).find(context)? });
    let cq =
        |number| Some(ibv_async_event_element_t { cq: Queue::Completion(number).find(context)? });
    let port = |number: u8| ibv_async_event_element_t { port_num: number.into() };
    let (event_type, element) = match event {
        AsyncEvent::QpAccessError(number) => (IBV_EVENT_QP_ACCESS_ERR, qp(number)?),
        AsyncEvent::QpInvalidRequest(number) => (IBV_EVENT_QP_REQ_ERR, qp(number)?),
        AsyncEvent::QpFatal(number) => (IBV_EVENT_QP_FATAL, qp(number)?),
        AsyncEvent::CqOverrun(number) => (IBV_EVENT_CQ_ERR, cq(number)?),
        AsyncEvent::SrqLimit(number) => {
            let srq = Queue::Shared(number).find(context)?;
            object::state::<ibv_srq>(srq).ok()?.limit.store(0, Relaxed);
            (IBV_EVENT_SRQ_LIMIT_REACHED, ibv_async_event_element_t { srq })
        }
        AsyncEvent::PortDown(number) => (IBV_EVENT_PORT_ERR, port(number)),
        AsyncEvent::PortUp(number) => (IBV_EVENT_PORT_ACTIVE, port(number)),
        _ => (IBV_EVENT_DEVICE_FATAL, port(0)),
    };
    Some(ibv_async_event { element, event_type })
}

/// Waits for the device's next asynchronous event.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_get_async_event(
    context: *mut ibv_context,
    event: *mut ibv_async_event,
) -> c_int {
    or_minus_one(|| {
        let Opened { context, events } = object::state(context)?;
        give(event, events.next(context, |event| translate(context, event))?)
    })
}

/// Does nothing, since no call here waits for an event to be acknowledged.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_ack_async_event(_event: *mut ibv_async_event) {}

/// Succeeds: there is no `fork` to protect memory from.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_fork_init() -> c_int {
    0
}

/// Always [`IBV_FORK_UNNEEDED`].
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_is_fork_initialized() -> ibv_fork_status {
    IBV_FORK_UNNEEDED
}

/// Where Linux has its sysfs.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_get_sysfs_path() -> *const c_char {
    c"/sys".as_ptr()
}

/// Always fails with `ENOENT`: there is no sysfs.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_read_sysfs_file(
    _dir: *const c_char,
    _file: *const c_char,
    _buf: *mut c_char,
    _size: usize,
) -> c_int {
    or_minus_one(|| Err(Errno(libc::ENOENT)))
}
