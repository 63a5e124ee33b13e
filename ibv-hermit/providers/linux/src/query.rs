//! Queries of a device and its ports.

use std::ffi::CStr;
use std::fs;

use ibv_hermit::provider::{Provider, QpSpec};
use ibv_hermit::{
    AsyncEvent, Context, DeviceAttributes, DeviceDetails, Error, Features, Gid, LinkLayer, Mtu,
    PortAttributes, QueueSize, Result, Transport,
};
use ibv_hermit_abi::*;

use crate::LinuxDevice;
use crate::extended::extended;
use crate::library::{AsyncRecord, Object, Verbs, check};

/// No query gives the limit on inline data, so these are tried in turn.
const INLINE_SIZES: [u32; 9] = [828, 512, 256, 236, 220, 188, 128, 64, 32];

pub fn attributes(
    library: &Verbs,
    context: &Object<ibv_context>,
    name: &str,
) -> Result<DeviceAttributes> {
    let mut found = ibv_device_attr::default();
    // SAFETY: the context is open.
    check("ibv_query_device", unsafe { (library.ibv_query_device)(context.raw(), &mut found) })?;
    Ok(DeviceAttributes {
        name: String::leak(name.into()),
        ports: found.phys_port_cnt,
        max_qp: found.max_qp as u32,
        max_queue_depth: found.max_qp_wr as u32,
        max_sge: found.max_sge as u32,
        max_inline: 0,
        max_cqe: found.max_cqe as u32,
        max_outstanding_reads: found.max_qp_rd_atom.min(found.max_qp_init_rd_atom).min(255) as u8,
        completion_vectors: context.num_comp_vectors as u32,
    })
}

impl LinuxDevice {
    pub(crate) fn probe_max_inline(&self) -> Result<u32> {
        let pd = self.create_pd()?;
        // SAFETY: all handles are made here, and each is destroyed after its children.
        unsafe {
            let cq = self.create_cq(2, None, 0)?;
            let fits = |&max_inline: &u32| {
                let spec = QpSpec {
                    pd,
                    transport: Transport::Rc,
                    send_cq: &cq,
                    receive_cq: &cq,
                    send: QueueSize::new(1),
                    receive: QueueSize::new(1),
                    max_inline,
                    srq: None,
                    xrc_domain: None,
                    features: Features::empty(),
                };
                self.create_qp(&spec).map(|qp| self.destroy_qp(qp)).is_ok()
            };
            let most = INLINE_SIZES.into_iter().find(fits).unwrap_or(0);
            self.destroy_cq(cq);
            self.destroy_pd(pd);
            Ok(most)
        }
    }

    /// Finds the device's features. DC and masked atomics are never among them, since libibverbs
    /// has no calls for those.
    pub(crate) fn query_features(&self) -> Result<Features> {
        let context = self.context.raw();
        let mut found = ibv_device_attr_ex::default();
        // SAFETY: the context is open, and the answer has room for that many bytes.
        unsafe {
            // A driver without the extended query has no packet pacing.
            if let Ok(query) = extended!(self, query_device_ex, "the extended query") {
                query(context, std::ptr::null(), &mut found, size_of_val(&found));
            }
            check(
                "ibv_query_device",
                (self.library.ibv_query_device)(context, &mut found.orig_attr),
            )?;
        }
        let mut features = Features::empty();
        features.set(Features::MULTICAST, found.orig_attr.max_mcast_grp > 0);
        features.set(Features::PACKET_PACING, found.packet_pacing_caps.qp_rate_limit_max > 0);
        let is_infiniband =
            self.query_port(1).is_ok_and(|port| port.link_layer == LinkLayer::InfiniBand);
        features.set(Features::STATIC_RATE, is_infiniband);
        Ok(features)
    }

    /// Reads a sysfs file of the network interface behind an Ethernet port.
    pub(crate) fn about_interface(&self, port: u8, file: &str) -> Option<String> {
        let device = self.attributes.name;
        let name = fs::read_to_string(format!(
            "/sys/class/infiniband/{device}/ports/{port}/gid_attrs/ndevs/0"
        ))
        .ok()?;
        fs::read_to_string(format!("/sys/class/net/{}/{file}", name.trim())).ok()
    }

    pub(crate) fn read_counters(&self, port: u8) -> Vec<(String, u64)> {
        let root = format!("/sys/class/infiniband/{}/ports/{port}", self.attributes.name);
        let mut found = Vec::new();
        for folder in ["counters", "hw_counters"] {
            for file in fs::read_dir(format!("{root}/{folder}")).into_iter().flatten().flatten() {
                let count =
                    fs::read_to_string(file.path()).ok().and_then(|it| it.trim().parse().ok());
                let name = format!("{folder}/{}", file.file_name().display());
                found.extend(count.map(|count: u64| (name, count)));
            }
        }
        found.sort();
        found
    }

    pub(crate) fn query_details(&self) -> Result<DeviceDetails> {
        let mut found = ibv_device_attr::default();
        // SAFETY: the context is open.
        check("ibv_query_device", unsafe {
            (self.library.ibv_query_device)(self.context.raw(), &mut found)
        })?;
        let firmware = found.fw_ver.map(|character| character as u8);
        let firmware = CStr::from_bytes_until_nul(&firmware).unwrap_or_default();
        Ok(DeviceDetails {
            vendor_id: found.vendor_id,
            part_id: found.vendor_part_id,
            firmware: firmware.to_string_lossy().into(),
            max_region_size: found.max_mr_size,
            max_regions: found.max_mr as u32,
            max_pds: found.max_pd as u32,
            max_cqs: found.max_cq as u32,
            max_srqs: found.max_srq as u32,
            max_address_handles: found.max_ah as u32,
            max_groups: found.max_mcast_grp as u32,
            max_group_members: found.max_mcast_qp_attach as u32,
            has_xrc: found.device_cap_flags & ibv_device_cap_flags::IBV_DEVICE_XRC.0 != 0,
            has_atomics: found.atomic_cap != ibv_atomic_cap::IBV_ATOMIC_NONE,
        })
    }

    pub(crate) fn query_port_raw(&self, port: u8) -> Result<ibv_port_attr> {
        let mut found = ibv_port_attr::default();
        // SAFETY: the context is open.
        check("ibv_query_port", unsafe {
            (self.library.ibv_query_port)(self.context.raw(), port, &mut found)
        })?;
        Ok(found)
    }

    pub(crate) fn query_port(&self, port: u8) -> Result<PortAttributes> {
        let found = self.query_port_raw(port)?;
        let is_ethernet = found.link_layer == IBV_LINK_LAYER_ETHERNET;
        let about_interface = |file| self.about_interface(port, file);
        Ok(PortAttributes {
            active: found.state == ibv_port_state::IBV_PORT_ACTIVE,
            link_layer: if is_ethernet { LinkLayer::Ethernet } else { LinkLayer::InfiniBand },
            active_mtu: Mtu::from_code(found.active_mtu as u8)
                .ok_or(Error::Unsupported("any known path MTU"))?,
            max_message: found.max_msg_sz,
            gid_table_len: found.gid_tbl_len.min(255) as u8,
            lid: found.lid,
            mac: about_interface("address")
                .and_then(|text| text.trim().parse().ok())
                .unwrap_or_default(),
            ethernet_mtu: about_interface("mtu")
                .and_then(|text| text.trim().parse().ok())
                .unwrap_or(0),
        })
    }

    /// A GID, and the index of its network interface. RoCEv1's entries count as empty: they
    /// duplicate RoCEv2's, and Hermit does not speak RoCEv1.
    pub(crate) fn query_gid(&self, port: u8, index: u8) -> Result<Option<(Gid, u32)>> {
        let mut entry = ibv_gid_entry::default();
        let len = size_of::<ibv_gid_entry>();
        // SAFETY: the context is open, the entry has that length, and any bits are a GID.
        let (status, gid) = unsafe {
            let query = self.library._ibv_query_gid_ex;
            (
                query(self.context.raw(), port.into(), index.into(), &mut entry, 0, len),
                entry.gid.raw,
            )
        };
        if status == libc::ENODATA {
            return Ok(None);
        }
        check("ibv_query_gid_ex", status)?;
        Ok((entry.gid_type != IBV_GID_TYPE_ROCE_V1).then_some((Gid(gid), entry.ndev_ifindex)))
    }

    /// Skips the events that the verbs API has no name for.
    pub(crate) fn next_async_event(&self) -> Option<AsyncEvent> {
        use ibv_event_type::*;
        let mut record = AsyncRecord::default();
        // SAFETY: the kind says what the element is, and that lives until the acknowledgement.
        unsafe {
            while (self.library.ibv_get_async_event)(self.context.raw(), &mut record) == 0 {
                let is = |kind| record.kind == kind as u32;
                let element = record.element;
                let event = match () {
                    _ if is(IBV_EVENT_CQ_ERR) => {
                        Some(AsyncEvent::CqOverrun((*element.cq).cq_context.addr() as u32))
                    }
                    _ if is(IBV_EVENT_QP_FATAL) => Some(AsyncEvent::QpFatal((*element.qp).qp_num)),
                    _ if is(IBV_EVENT_QP_REQ_ERR) => {
                        Some(AsyncEvent::QpInvalidRequest((*element.qp).qp_num))
                    }
                    _ if is(IBV_EVENT_QP_ACCESS_ERR) => {
                        Some(AsyncEvent::QpAccessError((*element.qp).qp_num))
                    }
                    _ if is(IBV_EVENT_PORT_ERR) => {
                        Some(AsyncEvent::PortDown(element.port_num as u8))
                    }
                    _ if is(IBV_EVENT_PORT_ACTIVE) => {
                        Some(AsyncEvent::PortUp(element.port_num as u8))
                    }
                    _ => is(IBV_EVENT_DEVICE_FATAL).then_some(AsyncEvent::DeviceFatal),
                };
                (self.library.ibv_ack_async_event)(&mut record);
                if event.is_some() {
                    return event;
                }
            }
        }
        None
    }

    /// The first IPv4 address of the device's first port.
    pub fn ip_address(context: &Context<Self>) -> Option<std::net::Ipv4Addr> {
        (0..context.port(1).ok()?.gid_table_len)
            .find_map(|index| context.gid(1, index).ok()??.to_ipv4())
    }
}
