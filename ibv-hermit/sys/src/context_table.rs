//! The tables through which the inline functions of rdma-core's header reach a driver. They fail with
//! `EOPNOTSUPP` where an entry is null.

use core::ptr::null_mut;

use crate::errno::*;
use crate::*;

/// Gives C a call whose Rust form returns an `Option`. `None` becomes null.
macro_rules! without_option {
    ($name:ident($($argument:ident: $type:ty),*) -> $result:ty) => {{
        unsafe extern "C" fn call($($argument: $type),*) -> *mut $result {
            $name($($argument),*).unwrap_or(null_mut())
        }
        Some(call)
    }};
}

/// Fills the program's struct of `len` bytes, which a later header has made longer than ours.
pub(crate) unsafe fn fill<T: Default>(
    out: *mut T,
    len: usize,
    ask: impl FnOnce(&mut T) -> c_int,
) -> c_int {
    let mut ours = T::default();
    let status = ask(&mut ours);
    or_errno(|| {
        require(status == 0, Errno(status)).and(given(out))?;
        out.cast::<u8>().write_bytes(0, len);
        out.cast::<u8>().copy_from((&raw const ours).cast(), len.min(size_of::<T>()));
        Ok(())
    })
}

unsafe extern "C" fn query_port(
    context: *mut ibv_context,
    port: u8,
    out: *mut ibv_port_attr,
    len: usize,
) -> c_int {
    fill(out, len, |attr| ___ibv_query_port(context, port, attr))
}

unsafe extern "C" fn query_device(
    context: *mut ibv_context,
    input: *const ibv_query_device_ex_input,
    out: *mut ibv_device_attr_ex,
    len: usize,
) -> c_int {
    fill(out, len, |attr| ibv_query_device_ex(context, input, attr))
}

/// `context` with both tables.
pub(crate) fn extend(context: ibv_context) -> verbs_context {
    let ops = ibv_context_ops {
        alloc_mw: without_option!(ibv_alloc_mw(pd: *mut ibv_pd, kind: ibv_mw_type::Type) -> ibv_mw),
        bind_mw: Some(ibv_bind_mw),
        dealloc_mw: Some(ibv_dealloc_mw),
        poll_cq: Some(ibv_poll_cq),
        req_notify_cq: Some(ibv_req_notify_cq),
        post_srq_recv: Some(ibv_post_srq_recv),
        post_send: Some(ibv_post_send),
        post_recv: Some(ibv_post_recv),
        ..Default::default()
    };
    verbs_context {
        query_port: Some(query_port),
        query_device_ex: Some(query_device),
        query_rt_values: Some(ibv_query_rt_values_ex),
        create_cq_ex: without_option!(ibv_create_cq_ex(it: *mut ibv_context, attr: *mut ibv_cq_init_attr_ex) -> ibv_cq_ex),
        create_qp_ex: without_option!(ibv_create_qp_ex(it: *mut ibv_context, attr: *mut ibv_qp_init_attr_ex) -> ibv_qp),
        create_srq_ex: without_option!(ibv_create_srq_ex(it: *mut ibv_context, attr: *mut ibv_srq_init_attr_ex) -> ibv_srq),
        get_srq_num: Some(ibv_get_srq_num),
        open_xrcd: without_option!(ibv_open_xrcd(it: *mut ibv_context, attr: *mut ibv_xrcd_init_attr) -> ibv_xrcd),
        close_xrcd: Some(ibv_close_xrcd),
        ibv_create_flow: without_option!(ibv_create_flow(qp: *mut ibv_qp, attr: *mut ibv_flow_attr) -> ibv_flow),
        ibv_destroy_flow: Some(ibv_destroy_flow),
        sz: size_of::<verbs_context>(),
        context: ibv_context {
            ops,
            abi_compat: core::ptr::without_provenance_mut(usize::MAX),
            ..context
        },
        ..Default::default()
    }
}
