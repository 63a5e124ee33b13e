//! What a device and its ports can do.

use ibv_hermit::{Features, LinkLayer};

use crate::errno::*;
use crate::*;

const PHYSICAL_STATE_DISABLED: u8 = 3;
const PHYSICAL_STATE_LINK_UP: u8 = 5;

/// A device's identity and limits.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_query_device(
    context: *mut ibv_context,
    device_attr: *mut ibv_device_attr,
) -> c_int {
    or_errno(|| {
        use ibv_device_cap_flags as Flags;
        let context = context_of(context)?;
        let limits = context.attributes();
        let guid = guid(context)?;
        let depth = limits.max_queue_depth as c_int;
        let sges = limits.max_sge as c_int;
        let qps = limits.max_qp as c_int;
        let reads = c_int::from(limits.max_outstanding_reads);
        let details = context.details()?;
        let count = |limit: u32| c_int::try_from(limit).unwrap_or(c_int::MAX);
        let mut flags = Flags::IBV_DEVICE_CURR_QP_STATE_MOD
            | Flags::IBV_DEVICE_RC_RNR_NAK_GEN
            | Flags::IBV_DEVICE_SYS_IMAGE_GUID;
        if details.has_xrc {
            flags |= Flags::IBV_DEVICE_XRC;
        }
        let has_windows = context.features().contains(Features::WINDOWS);
        if has_windows {
            flags |= Flags::IBV_DEVICE_MEM_WINDOW | Flags::IBV_DEVICE_MEM_WINDOW_TYPE_2B;
        }
        let attributes = ibv_device_attr {
            fw_ver: text(&details.firmware),
            vendor_id: details.vendor_id,
            vendor_part_id: details.part_id,
            node_guid: guid,
            sys_image_guid: guid,
            max_mr_size: details.max_region_size,
            page_size_cap: !0xfff,
            max_qp: qps,
            max_qp_wr: depth,
            device_cap_flags: flags.0,
            max_sge: sges,
            max_sge_rd: sges,
            max_cq: count(details.max_cqs),
            max_cqe: limits.max_cqe as c_int,
            max_mr: count(details.max_regions),
            max_pd: count(details.max_pds),
            max_mw: if has_windows { count(details.max_regions) } else { 0 },
            max_qp_rd_atom: reads,
            max_res_rd_atom: reads.saturating_mul(qps),
            max_qp_init_rd_atom: reads,
            atomic_cap: if details.has_atomics {
                ibv_atomic_cap::IBV_ATOMIC_HCA
            } else {
                ibv_atomic_cap::IBV_ATOMIC_NONE
            },
            max_mcast_grp: count(details.max_groups),
            max_mcast_qp_attach: count(details.max_group_members),
            max_total_mcast_qp_attach: count(
                details.max_groups.saturating_mul(details.max_group_members),
            ),
            max_ah: count(details.max_address_handles),
            max_srq: count(details.max_srqs),
            max_srq_wr: depth,
            max_srq_sge: sges,
            max_pkeys: 1,
            local_ca_ack_delay: 15,
            phys_port_cnt: limits.ports,
            ..Default::default()
        };
        give(device_attr, attributes)
    })
}

/// As [`ibv_query_device`]. Of the extended capabilities it has only the timestamps' clock.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_query_device_ex(
    context: *mut ibv_context,
    input: *const ibv_query_device_ex_input,
    attr: *mut ibv_device_attr_ex,
) -> c_int {
    or_errno(|| {
        require(input.as_ref().is_none_or(|input| input.comp_mask == 0), INVALID)?;
        let mut all = ibv_device_attr_ex::default();
        let status = ibv_query_device(context, &mut all.orig_attr);
        require(status == 0, Errno(status))?;
        all.device_cap_flags_ex = all.orig_attr.device_cap_flags.into();
        all.phys_port_cnt_ex = all.orig_attr.phys_port_cnt.into();
        if let Ok(clock) = context_of(context)?.device_clock() {
            (all.hca_core_clock, all.completion_timestamp_mask) = (clock.khz, u64::MAX >> 1);
        }
        give(attr, all)
    })
}

/// Reads the clock of completions' timestamps. As with mlx5, its ticks are in `tv_nsec`; on Hermit, where
/// that has 32 bits, the upper half is in its padding.
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_query_rt_values_ex(
    context: *mut ibv_context,
    values: *mut ibv_values_ex,
) -> c_int {
    or_errno(|| {
        let wanted = given(values)?.comp_mask;
        require(wanted < ibv_values_mask::IBV_VALUES_MASK_RESERVED.0, INVALID)?;
        if wanted != 0 {
            give(
                (&raw mut (*values).raw_clock).cast(),
                [0, context_of(context)?.device_clock()?.ticks],
            )?;
        }
        Ok(())
    })
}

/// A port's state and limits. `port_attr` points to an [`ibv_port_attr`].
#[cfg_attr(target_os = "hermit", unsafe(no_mangle))]
pub unsafe extern "C" fn ibv_query_port(
    context: *mut ibv_context,
    port_num: u8,
    port_attr: *mut _compat_ibv_port_attr,
) -> c_int {
    or_errno(|| {
        let context = context_of(context)?;
        let port = context.port(port_num)?;
        let rate = context.link_rate(port_num)?;
        let mut attributes = ibv_port_attr {
            state: ibv_port_state::IBV_PORT_DOWN,
            max_mtu: ibv_mtu::IBV_MTU_4096,
            active_mtu: port.active_mtu.code().into(),
            gid_tbl_len: port.gid_table_len.into(),
            port_cap_flags: ibv_port_cap_flags::IBV_PORT_CM_SUP.0,
            max_msg_sz: port.max_message,
            pkey_tbl_len: 1,
            lid: port.lid,
            max_vl_num: 1,
            active_width: rate.map_or(0, |rate| rate.width),
            active_speed: rate.map_or(0, |rate| rate.speed),
            phys_state: PHYSICAL_STATE_DISABLED,
            link_layer: IBV_LINK_LAYER_INFINIBAND,
            ..Default::default()
        };
        if port.active {
            attributes.state = ibv_port_state::IBV_PORT_ACTIVE;
            attributes.phys_state = PHYSICAL_STATE_LINK_UP;
        }
        if port.link_layer == LinkLayer::Ethernet {
            attributes.link_layer = IBV_LINK_LAYER_ETHERNET;
            attributes.flags = IBV_QPF_GRH_REQUIRED;
            attributes.port_cap_flags |= ibv_port_cap_flags::IBV_PORT_IP_BASED_GIDS.0;
        }
        give(port_attr.cast(), attributes)
    })
}

/// [`ibv_query_port`] with the type that it fills.
pub unsafe fn ___ibv_query_port(
    context: *mut ibv_context,
    port_num: u8,
    port_attr: *mut ibv_port_attr,
) -> c_int {
    ibv_query_port(context, port_num, port_attr.cast())
}
