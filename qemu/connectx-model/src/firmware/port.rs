//! The port: its registers, its state and its RoCE addresses.

use std::collections::BTreeMap;

use ibv_hermit::{Gid, Mac};

use super::capabilities::ROCE_ADDRESSES;
use super::infiniband::guid;
use super::lifecycle::Stage;
use super::link::Link;
use super::op_mod;
use super::qos::{PFCC, QCAM, QPDPM, QPTS};
use crate::hca::Hca;

use crate::layout::{modify_nic_vport_field_select as select, nic_vport_context as vport, *};
use crate::refusal::Outcome;
use crate::{Config, Fault};

/// What a port's MTU counts besides the payload: the header, a VLAN tag and the checksum.
pub const FRAME_OVERHEAD: u32 = 22;
const CHECKSUM: usize = 4;
const MAX_MTU: u32 = 10000;
pub const INFINIBAND_MTU: u32 = 4096;
const INLINE_L2: u32 = 1;
const UNICAST_LIST: u32 = 0;
const MULTICAST_LIST: u32 = 1;
const ROCE_V1: u32 = 0;
const ROCE_V2: u32 = 2;
const UP: u32 = 1;
const DOWN: u32 = 2;

const PMTU: u32 = 0x5003;
const PTYS: u32 = 0x5004;
const PAOS: u32 = 0x5006;
const PPCNT: u32 = 0x5008;
const PVLC: u32 = 0x500f;
const NODE_DESCRIPTION: u32 = 0x6001;
const HOST_ENDIANNESS: u32 = 0x7004;
/// The registers for port capabilities and the module. Linux uses them, and they read as zero.
const BLANK_REGISTERS: [u32; 2] = [0x5001, 0x5012];

/// An entry of the table of RoCE addresses.
#[derive(Clone, Copy)]
pub struct RoceAddress {
    pub mac: Mac,
    pub gid: Gid,
    pub vlan: Option<u16>,
    pub is_v2: bool,
}

pub struct Port {
    pub link: Link,
    /// False while an InfiniBand port waits for its subnet manager.
    pub has_lid: bool,
    pub mtu: u32,
    vport_mtu: u32,
    pub mac: Mac,
    pub roce_enabled: bool,
    pub promiscuous: [u32; 3],
    /// The function's lists of addresses.
    pub unicast: Vec<Mac>,
    pub groups: Vec<Mac>,
    /// The unicast addresses that the port gives to this host.
    pub l2_table: BTreeMap<u32, Mac>,
    pub addresses: BTreeMap<u32, RoceAddress>,
    pub description: [u8; 64],
}

impl Port {
    pub fn new(config: &Config) -> Self {
        let payload = if config.is_infiniband() { MAX_MTU } else { config.mtu.into() };
        let mut description = [0; 64];
        description[..14].copy_from_slice(b"ConnectX model");
        Self {
            link: Link::new(config),
            has_lid: !(config.is_infiniband() && config.has(&Fault::Unconfigured)),
            mtu: payload + FRAME_OVERHEAD,
            vport_mtu: payload + FRAME_OVERHEAD,
            mac: if config.has(&Fault::NoMac) { Mac::default() } else { config.mac },
            roce_enabled: false,
            promiscuous: [0; 3],
            unicast: Vec::new(),
            groups: Vec::new(),
            l2_table: BTreeMap::new(),
            addresses: BTreeMap::new(),
            description,
        }
    }

    pub fn is_up(&self) -> bool {
        self.link.is_up && self.has_lid
    }

    pub fn carries(&self, frame_len: usize) -> bool {
        self.is_up() && frame_len + CHECKSUM <= self.mtu as usize
    }
}

pub fn check_port(number: u32) -> Outcome {
    require!(number == 1, BadParameter, "the only port is 1, not {number}");
    Ok(())
}

const PROMISCUOUS: [Field; 3] = [vport::promisc_uc, vport::promisc_mc, vport::promisc_all];

impl Hca {
    pub fn access_register(&mut self, input: &[u8], output: &mut [u8]) -> Outcome {
        let register = access_register_in::register_id.get(input);
        let writes = op_mod(input) == 0;
        let given = access_register_in::register_data.of(input);
        let data = access_register_out::register_data.of_mut(output);
        let len = match register {
            PTYS => ptys_reg::LAYOUT.len(),
            NODE_DESCRIPTION => self.port.description.len(),
            QPTS => qpts_reg::LAYOUT.len(),
            QPDPM => qpdpm_reg::LAYOUT.len(),
            QCAM => qcam_reg::LAYOUT.len(),
            PFCC => pfcc_reg::LAYOUT.len(),
            PPCNT => ppcnt_reg::LAYOUT.len(),
            _ => 16,
        };
        require!(given.len() >= len, BadInputLength, "register {register:#x} has {len} bytes");
        require!(data.len() >= len, BadOutputLength, "register {register:#x} has {len} bytes");
        if matches!(register, PMTU | PTYS | PAOS | PVLC | QPTS | QPDPM | PFCC) {
            require!(self.stage == Stage::Running, BadSystemState, "INIT_HCA must come first");
            check_port(pmtu_reg::local_port.get(given))?;
            pmtu_reg::local_port.set(data, 1u8);
        }
        match register {
            PMTU => self.access_mtu(writes.then_some(given), data)?,
            PAOS => self.access_status(writes.then_some(given), data)?,
            QPTS | QPDPM | QCAM | PFCC => {
                self.access_qos(register, writes.then_some(given), data)?
            }
            PPCNT => self
                .counters
                .read_port(ppcnt_reg::grp.get(given), ppcnt_reg::counter_set.of_mut(data)),
            PTYS if !writes => self.read_speed(ptys_reg::proto_mask.get(given), data)?,
            PVLC if !writes => {
                let eight_lanes = 4;
                let four_lanes = 3;
                pvlc_reg::vl_hw_cap.set(data, eight_lanes as u8);
                set_all(
                    data,
                    &[pvlc_reg::vl_admin, pvlc_reg::vl_operational].map(|f| (f, four_lanes)),
                );
            }
            NODE_DESCRIPTION if writes => self.port.description.copy_from_slice(&given[..len]),
            NODE_DESCRIPTION => data[..len].copy_from_slice(&self.port.description),
            HOST_ENDIANNESS => {
                require!(!self.config.is_virtual(), BadOpcode, "only a physical function has it");
                require!(given[0] == 0, BadParameter, "only a little-endian host is modelled");
            }
            _ if BLANK_REGISTERS.contains(&register) => {}
            _ => return Err(refusal!(BadParameter, "register {register:#x} is not modelled so")),
        }
        Ok(())
    }

    /// On a ConnectX-4 a virtual function's writes have no effect. Later, each function has its own MTU.
    fn access_mtu(&mut self, written: Option<&[u8]>, data: &mut [u8]) -> Outcome {
        let infiniband = self.config.is_infiniband();
        if let Some(mtu) = written.map(|given| pmtu_reg::admin_mtu.get(given)) {
            require!((68..=MAX_MTU).contains(&mtu), BadParameter, "no port has an MTU of {mtu}");
            self.check_optional()?;
            if (self.config.is_cx6dx() || !self.config.is_virtual()) && !infiniband {
                self.port.mtu = mtu;
            }
        }
        let (most, mtu) =
            if infiniband { (INFINIBAND_MTU, INFINIBAND_MTU) } else { (MAX_MTU, self.port.mtu) };
        set_all(data, &[(pmtu_reg::max_mtu, most), (pmtu_reg::admin_mtu, mtu)]);
        pmtu_reg::oper_mtu.set(data, mtu);
        Ok(())
    }

    fn access_status(&mut self, written: Option<&[u8]>, data: &mut [u8]) -> Outcome {
        if let Some(given) = written.filter(|given| paos_reg::ase.is_set(given)) {
            let status = paos_reg::admin_status.get(given);
            require!(status == UP || status == DOWN, BadParameter, "admin_status is {status}");
            self.check_optional()?;
            if !self.config.is_virtual() {
                self.port.link.is_port_enabled = status == UP;
                self.update_link();
            }
        }
        paos_reg::admin_status.set(data, if self.port.link.is_port_enabled { UP } else { DOWN });
        paos_reg::oper_status.set(data, if self.port.is_up() { UP } else { DOWN });
        Ok(())
    }

    /// 25GBASE-CR, 100GBASE-CR4, or four lanes of EDR.
    fn read_speed(&self, protocol: u32, data: &mut [u8]) -> Outcome {
        use ptys_reg::*;
        let up = u32::from(self.port.is_up());
        let ethernet = if self.config.is_cx6dx() { 1 << 20 } else { 1 << 27 };
        let values: &[_] = match protocol {
            1 => &[
                (ib_link_width_capability, 4),
                (ib_proto_capability, 32),
                (ib_link_width_oper, 4),
                (ib_proto_oper, 32),
            ],
            4 => &[
                (eth_proto_capability, ethernet),
                (eth_proto_admin, ethernet),
                (eth_proto_oper, up * ethernet),
            ],
            _ => return Err(refusal!(BadParameter, "proto_mask is {protocol}, not 1 or 4")),
        };
        proto_mask.set(data, protocol);
        set_all(data, values);
        Ok(())
    }

    pub fn query_vport_state(&mut self, _: &[u8], output: &mut [u8]) -> Outcome {
        query_vport_state_out::admin_state.set(output, UP);
        query_vport_state_out::state.set(output, self.port.is_up());
        Ok(())
    }

    pub fn query_nic_vport(&mut self, _: &[u8], output: &mut [u8]) -> Outcome {
        let context = query_nic_vport_context_out::nic_vport_context.of_mut(output);
        set_all(
            context,
            &[(vport::min_wqe_inline_mode, INLINE_L2), (vport::mtu, self.port.vport_mtu)],
        );
        vport::roce_en.set(context, self.port.roce_enabled);
        for field in [vport::system_image_guid, vport::port_guid, vport::node_guid] {
            field.set(context, guid(self.config.lid()));
        }
        PROMISCUOUS.iter().zip(self.port.promiscuous).for_each(|(f, on)| f.set(context, on));
        vport::permanent_address.of_mut(context)[2..8].copy_from_slice(&self.port.mac.0);
        Ok(())
    }

    pub fn modify_nic_vport(&mut self, input: &[u8], _: &mut [u8]) -> Outcome {
        let selected = modify_nic_vport_context_in::field_select.of(input);
        let context = modify_nic_vport_context_in::nic_vport_context.of(input);
        if select::addresses_list.is_set(selected) || select::mtu.is_set(selected) {
            self.check_optional()?;
        }
        if select::addresses_list.is_set(selected) {
            let count = vport::allowed_list_size.get(context) as usize;
            let room = (context.len() - vport::LAYOUT.len()) / 8;
            require!(count <= room, BadInputLength, "it ends before its {count} addresses do");
            let entries = context[vport::LAYOUT.len()..].as_chunks::<8>().0.iter().take(count);
            let list = entries.map(|&[_, _, mac @ ..]| Mac(mac)).collect();
            match vport::allowed_list_type.get(context) {
                UNICAST_LIST => self.port.unicast = list,
                MULTICAST_LIST => self.port.groups = list,
                _ => {}
            }
        }
        if select::mtu.is_set(selected) {
            self.port.vport_mtu = vport::mtu.get(context).min(self.port.mtu);
        }
        if select::roce_en.is_set(selected) {
            self.port.roce_enabled = vport::roce_en.is_set(context);
        }
        if select::promisc.is_set(selected) {
            self.port.promiscuous = PROMISCUOUS.map(|field| field.get(context));
        }
        if select::permanent_address.is_set(selected) {
            let [_, _, mac @ ..] = vport::permanent_address.array::<8>(context);
            self.port.mac = Mac(mac);
        }
        Ok(())
    }

    pub fn set_roce_address(&mut self, input: &[u8], _: &mut [u8]) -> Outcome {
        use roce_addr_layout::*;
        let index = set_roce_address_in::roce_address_index.get(input);
        let entry = set_roce_address_in::roce_address.of(input);
        require!(index < ROCE_ADDRESSES, BadIndex, "the table has no entry {index}");
        check_port(set_roce_address_in::vhca_port_num.get(input).max(1))?;
        let gid = Gid(source_l3_address.array(entry));
        if gid == Gid::default() {
            self.port.addresses.remove(&index);
            return Ok(());
        }
        let version = roce_version.get(entry);
        let is_v2 = version == ROCE_V2;
        let is_offered = is_v2 || version == ROCE_V1 && self.config.is_cx6dx();
        require!(is_offered, BadParameter, "the card has no roce_version {version}");
        require!(
            !is_v2 || roce_l3_type.get(entry) == u32::from(gid.to_ipv4().is_none()),
            BadParameter,
            "roce_l3_type does not suit {gid}"
        );
        let vlan = vlan_valid.is_set(entry).then(|| vlan_id.get(entry) as u16);
        let mac = Mac(source_mac_47_32.array(entry));
        self.port.addresses.insert(index, RoceAddress { mac, gid, vlan, is_v2 });
        Ok(())
    }
}
