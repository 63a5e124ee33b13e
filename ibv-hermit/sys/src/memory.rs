//! Protection domains, XRC domains and memory regions.

use core::ptr::NonNull;

use ibv_hermit::{Access, Buffer, MemoryRegion, ProtectionDomain, XrcDomain, dmabuf};

use crate::errno::*;
use crate::lock::Lock;
use crate::object::{self, Use, handle, state, using};
use crate::*;

const PAGE: u64 = 4096;

handle!(ibv_pd: ProtectionDomain<Device>);
handle!(ibv_xrcd: XrcDomain<Device>);
handle!(ibv_mr: Lock<Region>);

/// The state behind an `ibv_mr`. `ibv_rereg_mr` replaces it as a whole.
pub(crate) struct Region {
    registered: MemoryRegion<Device>,
    start: *mut c_void,
    access: c_uint,
    _pd: Option<Use>,
}

/// Creates a protection domain.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_alloc_pd(context: *mut ibv_context) -> *mut ibv_pd {
    or_null(|| {
        let domain = context_of(context)?.create_pd()?;
        Ok(object::create(ibv_pd { context, handle: 0 }, domain, [using(context)]))
    })
}

/// Destroys a protection domain, or gives `EBUSY` while something uses it.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_dealloc_pd(pd: *mut ibv_pd) -> c_int {
    or_errno(|| object::destroy(pd).map(drop))
}

/// Creates an XRC domain. There is no other process to share it with, so `fd` must be -1.
pub unsafe fn ibv_open_xrcd(
    context: *mut ibv_context,
    xrcd_init_attr: *mut ibv_xrcd_init_attr,
) -> Option<*mut ibv_xrcd> {
    or_none(|| {
        require(given(xrcd_init_attr)?.fd == -1, UNSUPPORTED)?;
        let domain = context_of(context)?.create_xrc_domain()?;
        Ok(object::create(ibv_xrcd { context }, domain, [using(context)]))
    })
}

/// Destroys an XRC domain.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_close_xrcd(xrcd: *mut ibv_xrcd) -> c_int {
    or_errno(|| object::destroy(xrcd).map(drop))
}

fn rights(access: c_uint) -> Result<Access> {
    use ibv_access_flags as Flags;
    // These flags are hints, or are no part of `Access::all`.
    let moot = ib_uverbs_access_flags::IB_UVERBS_ACCESS_OPTIONAL_RANGE.0
        | (Flags::IBV_ACCESS_MW_BIND | Flags::IBV_ACCESS_HUGETLB).0;
    require(access & Flags::IBV_ACCESS_ON_DEMAND.0 == 0, UNSUPPORTED)?;
    let extras =
        Access::from_bits_retain(access) & (Access::RELAXED_ORDERING | Access::WINDOW_BIND);
    let rights = Access::from_bits(access & !moot & !Flags::IBV_ACCESS_ZERO_BASED.0);
    Ok(rights.ok_or(INVALID)? | extras)
}

unsafe fn register(
    pd: *mut ibv_pd,
    addr: *mut c_void,
    length: usize,
    iova: u64,
    access: c_uint,
) -> Result<(ibv_mr, Region)> {
    let start = NonNull::new(addr.cast::<u8>()).ok_or(Errno(libc::EFAULT))?;
    require(addr.addr().checked_add(length).is_some() && length <= isize::MAX as usize, INVALID)?;
    let iova = if access & ibv_access_flags::IBV_ACCESS_ZERO_BASED.0 == 0 { iova } else { 0 };
    let buffer = Buffer::borrowed(NonNull::slice_from_raw_parts(start, length));
    let registered = state(pd)?.register_at(buffer, iova, rights(access)?)?;
    let lkey = registered.keys().local;
    let rkey = registered.keys().remote;
    let visible = ibv_mr { context: (*pd).context, pd, addr, length, handle: lkey, lkey, rkey };
    Ok((visible, Region { registered, start: addr, access, _pd: using(pd) }))
}

/// Registers memory. Requests and packets address its first byte as `iova`.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_reg_mr_iova2(
    pd: *mut ibv_pd,
    addr: *mut c_void,
    length: usize,
    iova: u64,
    access: c_uint,
) -> *mut ibv_mr {
    or_null(|| {
        let (visible, region) = register(pd, addr, length, iova, access)?;
        Ok(object::create(visible, Lock::new(region), None))
    })
}

/// As [`ibv_reg_mr_iova2`].
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_reg_mr_iova(
    pd: *mut ibv_pd,
    addr: *mut c_void,
    length: usize,
    iova: u64,
    access: c_int,
) -> *mut ibv_mr {
    ibv_reg_mr_iova2(pd, addr, length, iova, access as c_uint)
}

/// Registers memory.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_reg_mr(
    pd: *mut ibv_pd,
    addr: *mut c_void,
    length: usize,
    access: c_int,
) -> *mut ibv_mr {
    ibv_reg_mr_iova(pd, addr, length, addr.addr() as u64, access)
}

/// As [`ibv_reg_mr`].
pub unsafe fn __ibv_reg_mr(
    pd: *mut ibv_pd,
    addr: *mut c_void,
    length: usize,
    access: c_uint,
    _is_access_const: c_int,
) -> *mut ibv_mr {
    ibv_reg_mr(pd, addr, length, access as c_int)
}

/// As [`ibv_reg_mr_iova2`].
pub unsafe fn __ibv_reg_mr_iova(
    pd: *mut ibv_pd,
    addr: *mut c_void,
    length: usize,
    iova: u64,
    access: c_uint,
    _is_access_const: c_int,
) -> *mut ibv_mr {
    ibv_reg_mr_iova2(pd, addr, length, iova, access)
}

/// Registers a range of a [dma-buf](ibv_hermit::dmabuf), which must outlive the region.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_reg_dmabuf_mr(
    pd: *mut ibv_pd,
    offset: u64,
    length: usize,
    iova: u64,
    fd: c_int,
    access: c_int,
) -> *mut ibv_mr {
    or_null(|| {
        dmabuf::exported(fd, 0, 0).map_err(|_| Errno(libc::EBADF))?;
        require(offset % PAGE == iova % PAGE, INVALID)?;
        let start = dmabuf::exported(fd, offset, length)?.as_ptr().cast();
        let (visible, region) = register(pd, start, length, iova, access as c_uint)?;
        let addr = core::ptr::without_provenance_mut(offset as usize);
        Ok(object::create(ibv_mr { addr, ..visible }, Lock::new(region), None))
    })
}

/// Changes a region, which gets new keys. After a failure the old keys still work.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_rereg_mr(
    mr: *mut ibv_mr,
    flags: c_int,
    pd: *mut ibv_pd,
    addr: *mut c_void,
    length: usize,
    access: c_int,
) -> c_int {
    use ibv_rereg_mr_flags as Flags;
    let changes = |part: Flags| flags as c_uint & part.0 != 0;
    // -1 is IBV_REREG_MR_ERR_INPUT.
    or_minus_one(|| {
        require(flags != 0 && !changes(Flags(!Flags::IBV_REREG_MR_FLAGS_SUPPORTED.0)), INVALID)?;
        let mut region = state(mr)?.lock();
        let pd = if changes(Flags::IBV_REREG_MR_CHANGE_PD) { pd } else { (*mr).pd };
        let access = if changes(Flags::IBV_REREG_MR_CHANGE_ACCESS) {
            access as c_uint
        } else {
            region.access
        };
        let (addr, length, iova) = if changes(Flags::IBV_REREG_MR_CHANGE_TRANSLATION) {
            (addr, length, addr.addr() as u64)
        } else {
            (region.start, (*mr).length, region.registered.remote_address(0).address)
        };
        (*mr, *region) = register(pd, addr, length, iova, access)?;
        Ok(())
    })
}

/// Ends a registration.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_dereg_mr(mr: *mut ibv_mr) -> c_int {
    or_errno(|| object::destroy(mr).map(drop))
}

/// Increments the low byte of `rkey`, which wraps without a carry.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_inc_rkey(rkey: u32) -> u32 {
    rkey & !0xff | rkey.wrapping_add(1) & 0xff
}
