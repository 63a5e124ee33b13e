//! GIDs, partition keys and address handles.

use ibv_hermit::grh::Grh;
use ibv_hermit::{AddressHandle, Gid, LinkLayer, Path};

use crate::errno::*;
use crate::object::{self, handle, state, using};
use crate::*;

pub(crate) const DEFAULT_PARTITION: __be16 = 0xffff;

handle!(ibv_ah: AddressHandle<Device>);

pub(crate) unsafe fn path(context: &Context, attr: &ibv_ah_attr) -> Result<Path> {
    let is_global = attr.is_global != 0;
    require(is_global || context.port(attr.port_num)?.link_layer != LinkLayer::Ethernet, INVALID)?;
    let route = if is_global { attr.grh } else { Default::default() };
    Ok(Path {
        lid: attr.dlid,
        port: attr.port_num,
        service_level: attr.sl,
        hop_limit: route.hop_limit,
        traffic_class: route.traffic_class,
        flow_label: route.flow_label,
        ..Path::new(Gid(route.dgid.raw), route.sgid_index)
    })
}

pub(crate) fn ah_attr(path: &Path) -> ibv_ah_attr {
    let grh = ibv_global_route {
        dgid: ibv_gid { raw: path.gid.0 },
        flow_label: path.flow_label,
        sgid_index: path.source_gid_index,
        hop_limit: path.hop_limit,
        traffic_class: path.traffic_class,
    };
    let dlid = path.lid;
    let sl = path.service_level;
    let port_num = path.port;
    ibv_ah_attr { grh, dlid, sl, is_global: 1, port_num, ..Default::default() }
}

/// The index of a port's first GID that `fits`.
pub(crate) fn find_gid(context: &Context, port: u8, fits: impl Fn(Gid) -> bool) -> Result<u8> {
    let fits = |&index: &u8| context.gid(port, index).ok().flatten().is_some_and(&fits);
    (0..context.port(port)?.gid_table_len).find(fits).ok_or(Errno(libc::ENOENT))
}

/// An entry of a port's GID table. An empty one is all zeros.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_query_gid(
    context: *mut ibv_context,
    port_num: u8,
    index: c_int,
    gid: *mut ibv_gid,
) -> c_int {
    or_minus_one(|| {
        let found = context_of(context)?.gid(port_num, index.try_into()?)?;
        give(gid, ibv_gid { raw: found.unwrap_or_default().0 })
    })
}

/// An entry of a port's GID table, with its type. An empty one gives `ENODATA`.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_query_gid_ex(
    context: *mut ibv_context,
    port_num: u32,
    gid_index: u32,
    entry: *mut ibv_gid_entry,
    flags: u32,
) -> c_int {
    or_errno(|| {
        require(flags == 0, INVALID)?;
        let context = context_of(context)?;
        let port = port_num.try_into()?;
        let Gid(raw) = context.gid(port, gid_index.try_into()?)?.ok_or(Errno(libc::ENODATA))?;
        let gid_type = match context.port(port)?.link_layer {
            LinkLayer::Ethernet => IBV_GID_TYPE_ROCE_V2,
            LinkLayer::InfiniBand => IBV_GID_TYPE_IB,
        };
        let gid = ibv_gid { raw };
        give(entry, ibv_gid_entry { gid, gid_index, port_num, gid_type, ndev_ifindex: 0 })
    })
}

/// [`ibv_query_gid_ex`] as the header calls it, with the size of its struct.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn _ibv_query_gid_ex(
    context: *mut ibv_context,
    port_num: u32,
    gid_index: u32,
    entry: *mut ibv_gid_entry,
    flags: u32,
    entry_size: usize,
) -> c_int {
    context_table::fill(entry, entry_size, |entry| {
        ibv_query_gid_ex(context, port_num, gid_index, entry, flags)
    })
}

/// Fills in every GID of every port. Returns their count, or a negative error number.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn _ibv_query_gid_table(
    context: *mut ibv_context,
    entries: *mut ibv_gid_entry,
    max_entries: usize,
    flags: u32,
    entry_size: usize,
) -> isize {
    let mut count = 0;
    let status = or_errno(|| {
        let device = context_of(context)?;
        for port in 1..=device.attributes().ports {
            let is_set = |&index: &u8| device.gid(port, index).is_ok_and(|gid| gid.is_some());
            for index in (0..device.port(port)?.gid_table_len).filter(is_set) {
                require(count < max_entries, INVALID)?;
                let entry = entries.byte_add(count * entry_size);
                let status =
                    _ibv_query_gid_ex(context, port.into(), index.into(), entry, flags, entry_size);
                require(status == 0, Errno(status))?;
                count += 1;
            }
        }
        Ok(())
    });
    if status == 0 { count as isize } else { -status as isize }
}

/// Sets `kind` to 1 on RoCEv2 and to 0 on InfiniBand. rdma-core's own tools call it.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_query_gid_type(
    context: *mut ibv_context,
    port_num: u8,
    _index: c_uint,
    kind: *mut c_uint,
) -> c_int {
    or_minus_one(|| {
        give(kind, (context_of(context)?.port(port_num)?.link_layer == LinkLayer::Ethernet).into())
    })
}

/// Returns a port's only partition key, the default one.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_query_pkey(
    context: *mut ibv_context,
    port_num: u8,
    index: c_int,
    pkey: *mut __be16,
) -> c_int {
    or_minus_one(|| {
        context_of(context)?.port(port_num)?;
        require(index == 0, INVALID)?;
        give(pkey, DEFAULT_PARTITION)
    })
}

/// The index of a partition key, or -1.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_get_pkey_index(
    context: *mut ibv_context,
    port_num: u8,
    pkey: __be16,
) -> c_int {
    or_minus_one(|| {
        context_of(context)?.port(port_num)?;
        require(pkey == DEFAULT_PARTITION, Errno(libc::ENOENT))
    })
}

/// Creates an address handle. This may wait for ARP.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_create_ah(pd: *mut ibv_pd, attr: *mut ibv_ah_attr) -> *mut ibv_ah {
    or_null(|| {
        let domain = state(pd)?;
        let context = (*pd).context;
        let handle = domain.create_ah(&path(context_of(context)?, given(attr)?)?)?;
        Ok(object::create(ibv_ah { context, pd, handle: 0 }, handle, [using(pd)]))
    })
}

/// Destroys an address handle.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_destroy_ah(ah: *mut ibv_ah) -> c_int {
    or_errno(|| object::destroy(ah).map(drop))
}

/// The path back to the sender of a datagram.
unsafe fn way_back(
    context: *mut ibv_context,
    port: u8,
    wc: *mut ibv_wc,
    grh: *mut ibv_grh,
) -> Result<ibv_ah_attr> {
    let context = context_of(context)?;
    let wc = given(wc)?;
    require(wc.wc_flags & ibv_wc_flags::IBV_WC_GRH.0 != 0, INVALID)?;
    // A receive buffer need not be aligned.
    let header = given(grh.cast::<[u8; 40]>())?;
    let Grh { source, destination, traffic_class, flow_label } =
        Grh::parse(header).ok_or(Errno(libc::EPROTONOSUPPORT))?;
    let direct = Path::new(source, find_gid(context, port, |gid| gid == destination)?);
    let lid = wc.slid;
    let service_level = wc.sl;
    Ok(ah_attr(&Path {
        port,
        lid,
        service_level,
        traffic_class,
        flow_label,
        hop_limit: 255,
        ..direct
    }))
}

/// Fills in `ah_attr` with the path back to the sender of a datagram.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_init_ah_from_wc(
    context: *mut ibv_context,
    port_num: u8,
    wc: *mut ibv_wc,
    grh: *mut ibv_grh,
    ah_attr: *mut ibv_ah_attr,
) -> c_int {
    or_minus_one(|| give(ah_attr, way_back(context, port_num, wc, grh)?))
}

/// Creates an address handle for the sender of a datagram.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_create_ah_from_wc(
    pd: *mut ibv_pd,
    wc: *mut ibv_wc,
    grh: *mut ibv_grh,
    port_num: u8,
) -> *mut ibv_ah {
    or_null(|| Ok(ibv_create_ah(pd, &mut way_back(given(pd)?.context, port_num, wc, grh)?)))
}
