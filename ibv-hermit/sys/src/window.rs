//! Memory windows.

use core::ptr::null_mut;

use ibv_hermit::{Access, Binding, MemoryWindow, WindowType};
use ibv_mw_type::*;

use crate::errno::*;
use crate::object::{self, handle, state, using};
use crate::*;

handle!(ibv_mw: MemoryWindow<Device>);

fn window_type(kind: ibv_mw_type::Type) -> Result<WindowType> {
    match kind {
        IBV_MW_TYPE_1 => Ok(WindowType::One),
        IBV_MW_TYPE_2 => Ok(WindowType::Two),
        _ => Err(INVALID),
    }
}

/// Creates a window that is not bound.
pub unsafe fn ibv_alloc_mw(pd: *mut ibv_pd, type_: ibv_mw_type::Type) -> Option<*mut ibv_mw> {
    or_none(|| {
        let window = state(pd)?.create_window(window_type(type_)?)?;
        let rkey = window.first_key();
        Ok(object::create(
            ibv_mw { context: (*pd).context, pd, rkey, handle: rkey, type_ },
            window,
            [using(pd)],
        ))
    })
}

/// Destroys a window.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_dealloc_mw(mw: *mut ibv_mw) -> c_int {
    or_errno(|| object::destroy(mw).map(drop))
}

/// What a request with `IBV_WR_BIND_MW` asks for.
#[cold]
pub(crate) unsafe fn binding(&bind_mw_t { mw, rkey, bind_info }: &bind_mw_t) -> Result<Binding> {
    let window = given(mw)?;
    let is_zero_based = bind_info.mw_access_flags & ibv_access_flags::IBV_ACCESS_ZERO_BASED.0 != 0;
    require(!is_zero_based, UNSUPPORTED)?;
    Ok(Binding {
        kind: window_type(window.type_)?,
        old_key: window.rkey,
        // The program owns only the low byte.
        key: window.rkey & !0xff | rkey & 0xff,
        region: if bind_info.length == 0 { 0 } else { given(bind_info.mr)?.lkey },
        address: bind_info.addr,
        length: bind_info.length.try_into().or(Err(UNSUPPORTED))?,
        access: Access::from_bits_truncate(bind_info.mw_access_flags),
    })
}

/// Posts the binding of a window of type 1, and gives the window its next key.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_bind_mw(
    qp: *mut ibv_qp,
    mw: *mut ibv_mw,
    mw_bind: *mut ibv_mw_bind,
) -> c_int {
    or_errno(|| {
        let &ibv_mw_bind { wr_id, send_flags, bind_info } = given(mw_bind)?;
        require(given(mw)?.type_ == IBV_MW_TYPE_1, INVALID)?;
        let bind_mw = bind_mw_t { mw, rkey: ibv_inc_rkey((*mw).rkey), bind_info };
        let mut request = ibv_send_wr {
            wr_id,
            send_flags,
            opcode: ibv_wr_opcode::IBV_WR_BIND_MW,
            bind_mw_tso_union: bind_mw_tso_union_t { bind_mw },
            ..Default::default()
        };
        let status = ibv_post_send(qp, &mut request, null_mut());
        require(status == 0, Errno(status))?;
        (*mw).rkey = bind_mw.rkey;
        Ok(())
    })
}
