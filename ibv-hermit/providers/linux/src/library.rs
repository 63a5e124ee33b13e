//! Loads the two libraries, and turns their failures into errors.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_int, c_uint, c_void};
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::{Mutex, PoisonError};

use ibv_hermit::{Error, Result};
use ibv_hermit_abi::*;
use libc::sockaddr;

macro_rules! library {
    ($name:ident, $get:ident, $file:literal, $missing:literal, $(fn $call:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        pub struct $name {
            $(pub $call: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
            #[allow(dead_code, reason = "it keeps the library loaded")]
            loaded: libloading::Library,
        }

        pub fn $get() -> Result<&'static $name> {
            // SAFETY: loading it has no conditions, and the signatures are those of its header.
            static LOADED: std::sync::LazyLock<Option<$name>> = std::sync::LazyLock::new(|| unsafe {
                let loaded = libloading::Library::new($file).ok()?;
                Some($name { $($call: *loaded.get(stringify!($call).as_bytes()).ok()?,)* loaded })
            });
            let call = concat!("loading ", $file);
            LOADED.as_ref().ok_or(Error::System { call, errno: libc::ENOENT, reason: $missing })
        }
    };
}

pub(crate) use library;

library! {
    Verbs, verbs, "libibverbs.so.1",
    "install rdma-core 32 or later (Debian: `apt install libibverbs1 ibverbs-providers`)",
    fn ibv_get_device_list(*mut c_int) -> *mut *mut ibv_device;
    fn ibv_free_device_list(*mut *mut ibv_device);
    fn ibv_open_device(*mut ibv_device) -> *mut ibv_context;
    fn ibv_close_device(*mut ibv_context) -> c_int;
    fn ibv_query_device(*mut ibv_context, *mut ibv_device_attr) -> c_int;
    fn ibv_query_port(*mut ibv_context, u8, *mut ibv_port_attr) -> c_int;
    fn _ibv_query_gid_ex(*mut ibv_context, u32, u32, *mut ibv_gid_entry, u32, usize) -> c_int;
    fn ibv_get_async_event(*mut ibv_context, *mut AsyncRecord) -> c_int;
    fn ibv_ack_async_event(*mut AsyncRecord);
    fn ibv_alloc_pd(*mut ibv_context) -> *mut ibv_pd;
    fn ibv_dealloc_pd(*mut ibv_pd) -> c_int;
    fn ibv_reg_mr_iova2(*mut ibv_pd, *mut c_void, usize, u64, c_uint) -> *mut ibv_mr;
    fn ibv_dereg_mr(*mut ibv_mr) -> c_int;
    fn ibv_create_ah(*mut ibv_pd, *mut ibv_ah_attr) -> *mut ibv_ah;
    fn ibv_destroy_ah(*mut ibv_ah) -> c_int;
    fn ibv_create_comp_channel(*mut ibv_context) -> *mut ibv_comp_channel;
    fn ibv_destroy_comp_channel(*mut ibv_comp_channel) -> c_int;
    fn ibv_get_cq_event(*mut ibv_comp_channel, *mut *mut ibv_cq, *mut *mut c_void) -> c_int;
    fn ibv_ack_cq_events(*mut ibv_cq, c_uint);
    fn ibv_create_cq(*mut ibv_context, c_int, *mut c_void, *mut ibv_comp_channel, c_int) -> *mut ibv_cq;
    fn ibv_destroy_cq(*mut ibv_cq) -> c_int;
    fn ibv_create_srq(*mut ibv_pd, *mut ibv_srq_init_attr) -> *mut ibv_srq;
    fn ibv_destroy_srq(*mut ibv_srq) -> c_int;
    fn ibv_create_qp(*mut ibv_pd, *mut ibv_qp_init_attr) -> *mut ibv_qp;
    fn ibv_modify_qp(*mut ibv_qp, *mut ibv_qp_attr, c_uint) -> c_int;
    fn ibv_query_qp(*mut ibv_qp, *mut ibv_qp_attr, c_uint, *mut ibv_qp_init_attr) -> c_int;
    fn ibv_destroy_qp(*mut ibv_qp) -> c_int;
    fn ibv_attach_mcast(*mut ibv_qp, *const ibv_gid, u16) -> c_int;
    fn ibv_detach_mcast(*mut ibv_qp, *const ibv_gid, u16) -> c_int;
}

type RegisterDmabuf =
    unsafe extern "C" fn(*mut ibv_pd, u64, usize, u64, c_int, c_uint) -> *mut ibv_mr;

impl Verbs {
    /// Only dma-bufs need this call, so an rdma-core without it does for the rest.
    pub fn ibv_reg_dmabuf_mr(&self) -> Result<RegisterDmabuf> {
        let (call, reason) = ("ibv_reg_dmabuf_mr", "it takes rdma-core 34 or later");
        // SAFETY: the signature is that of its header, and the library is never unloaded.
        let found = unsafe { self.loaded.get(call.as_bytes()) };
        found.map(|symbol| *symbol).map_err(|_| Error::System { call, errno: libc::ENOSYS, reason })
    }
}

library! {
    Cm, cm, "librdmacm.so.1",
    "install rdma-core 32 or later (Debian: `apt install librdmacm1`)",
    fn rdma_create_event_channel() -> *mut rdma_event_channel;
    fn rdma_destroy_event_channel(*mut rdma_event_channel);
    fn rdma_create_id(*mut rdma_event_channel, *mut *mut rdma_cm_id, *mut c_void, rdma_port_space::Type) -> c_int;
    fn rdma_migrate_id(*mut rdma_cm_id, *mut rdma_event_channel) -> c_int;
    fn rdma_destroy_id(*mut rdma_cm_id) -> c_int;
    fn rdma_set_option(*mut rdma_cm_id, c_int, c_int, *mut u8, usize) -> c_int;
    fn rdma_bind_addr(*mut rdma_cm_id, *const sockaddr) -> c_int;
    fn rdma_listen(*mut rdma_cm_id, c_int) -> c_int;
    fn rdma_resolve_addr(*mut rdma_cm_id, *const sockaddr, *const sockaddr, c_int) -> c_int;
    fn rdma_resolve_route(*mut rdma_cm_id, c_int) -> c_int;
    fn rdma_init_qp_attr(*mut rdma_cm_id, *mut ibv_qp_attr, *mut c_int) -> c_int;
    fn rdma_connect(*mut rdma_cm_id, *mut rdma_conn_param) -> c_int;
    fn rdma_establish(*mut rdma_cm_id) -> c_int;
    fn rdma_accept(*mut rdma_cm_id, *mut rdma_conn_param) -> c_int;
    fn rdma_reject(*mut rdma_cm_id, *const u8, u8) -> c_int;
    fn rdma_disconnect(*mut rdma_cm_id) -> c_int;
    fn rdma_get_cm_event(*mut rdma_event_channel, *mut *mut rdma_cm_event) -> c_int;
    fn rdma_ack_cm_event(*mut rdma_cm_event) -> c_int;
}

/// An `ibv_async_event` whose kind may be one that is newer than our enum.
#[derive(Default)]
#[repr(C)]
pub struct AsyncRecord {
    pub element: ibv_async_event_element_t,
    pub kind: u32,
}

/// A pointer to an object of libibverbs or librdmacm, whose calls are thread-safe. Dropping this
/// does not destroy the object; its owner must.
pub struct Object<T>(NonNull<T>);

// SAFETY: both libraries do their own locking.
unsafe impl<T> Send for Object<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Object<T> {}

impl<T> Object<T> {
    /// Wraps the pointer that `call` has just returned, or reports `errno` if it is null.
    ///
    /// # Safety
    /// It is null, or stays valid while the object is used.
    pub unsafe fn created(call: &'static str, pointer: *mut T) -> Result<Self> {
        NonNull::new(pointer).map(Self).ok_or_else(|| failure(call, errno()))
    }

    #[inline]
    pub fn raw(&self) -> *mut T {
        self.0.as_ptr()
    }
}

impl<T> Deref for Object<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: the promise at its creation.
        unsafe { self.0.as_ref() }
    }
}

pub fn errno() -> i32 {
    std::io::Error::last_os_error().raw_os_error().unwrap_or(libc::EIO)
}

/// Sets the calling thread's `errno`.
pub fn set_errno(errno: i32) {
    // SAFETY: the C library returns the place of this thread's own variable.
    unsafe { libc::__errno_location().write(errno) }
}

/// Converts the status of a call that returns 0 on success, and -1 or an error number on failure.
#[inline]
pub fn check(call: &'static str, status: c_int) -> Result<()> {
    match status {
        0 => Ok(()),
        -1 => Err(failure(call, errno())),
        _ => Err(failure(call, status.saturating_abs())),
    }
}

/// The C library's text for an error number. An `Error` holds only static text, so each is kept.
fn describe(errno: i32) -> &'static str {
    static TEXTS: Mutex<BTreeMap<i32, &str>> = Mutex::new(BTreeMap::new());
    TEXTS.lock().unwrap_or_else(PoisonError::into_inner).entry(errno).or_insert_with(|| {
        let mut text = [0_u8; 128];
        // SAFETY: it writes no more than the length, which leaves the last zero.
        unsafe { libc::strerror_r(errno, text.as_mut_ptr().cast(), text.len() - 1) };
        let text = CStr::from_bytes_until_nul(&text).unwrap_or_default();
        text.to_string_lossy().into_owned().leak()
    })
}

#[cold]
pub fn failure(call: &'static str, errno: i32) -> Error {
    let reason = match (call, errno) {
        ("ibv_reg_dmabuf_mr", libc::EOPNOTSUPP | libc::EPROTONOSUPPORT) => {
            "this device's Linux driver takes no dma-bufs (soft-RoCE's does not; mlx5's does from Linux 5.12)"
        }
        ("ibv_reg_mr" | "ibv_create_cq" | "ibv_create_qp", libc::ENOMEM) => {
            "out of memory, or over the limit on locked memory; raise `ulimit -l`"
        }
        ("ibv_create_qp", libc::EPERM) => "raw Ethernet needs root, or CAP_NET_RAW",
        ("rdma_create_event_channel", libc::ENODEV | libc::ENOENT) => {
            "there is no /dev/infiniband/rdma_cm; run `sudo modprobe rdma_ucm`"
        }
        _ => describe(errno),
    };
    Error::System { call, errno, reason }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_has_the_c_librarys_text() {
        assert_eq!(failure("call", libc::EINVAL).to_string(), "call failed: Invalid argument");
        assert!(std::ptr::eq(describe(libc::EBUSY), describe(libc::EBUSY)));
    }
}
