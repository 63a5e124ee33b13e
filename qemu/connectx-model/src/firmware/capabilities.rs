//! The capabilities that the card reports.
//!
//! The first list of each kind is what a ConnectX-4 Lx with firmware 14.12.1220 answered, less the
//! features that the model lacks. The second is where the model differs, and why. What a ConnectX-6 Dx
//! adds is taken from the branches of Linux's driver, and not from a card.

use std::collections::BTreeMap;

use super::lifecycle::Stage;
use super::op_mod;
use crate::Config;
use crate::hca::Hca;
use crate::layout::{self, Field, query_hca_cap_out, set_all, set_hca_cap_in};
use crate::refusal::Outcome;
use crate::registers::CLOCK_MHZ;

const GENERAL: u32 = 0;
const OFFLOADS: u32 = 1;
const ATOMIC: u32 = 3;
const ON_DEMAND_PAGING: u32 = 2;
const ROCE: u32 = 4;
const FLOW_TABLES: u32 = 7;
const SWITCH_TABLES: u32 = 8;
const SWITCH: u32 = 9;
const QOS: u32 = 0xc;
const PAGE: usize = 4096;

pub const LOG_MAX_READS: u32 = 4;
pub const ROCE_ADDRESSES: u32 = 256;
pub const FIRST_UDP_PORT: u32 = 0xc000;
pub const RATES: u32 = 128;
/// In kbit/s.
pub const MAX_RATE: u32 = 25_000_000;
/// In Mbit/s, by their codes in a path. 0 is no limit.
pub const STATIC_RATES: [u32; 16] = [
    0, 56_000, 25_000, 100_000, 200_000, 50_000, 400_000, 2_500, 10_000, 30_000, 5_000, 20_000,
    40_000, 60_000, 80_000, 120_000,
];

macro_rules! values {
    ($layout:ident: $($field:ident $value:expr),* $(,)?) => {
        &[$((layout::$layout::$field, $value)),*]
    };
}

type Values = &'static [(Field, u32)];

const GENERAL_OF_CARD: Values = values! { cmd_hca_cap:
    log_max_srq_sz 15, log_max_qp_sz 15, log_max_qp 14, log_max_srq 23, log_max_cq_sz 22,
    log_max_cq 24, log_max_eq_sz 22, log_max_mkey 24, log_max_eq 8, log_max_mrw_sz 64,
    log_max_klm_list_size 16, log_max_ra_req_dc LOG_MAX_READS, log_max_ra_res_dc LOG_MAX_READS,
    log_max_ra_req_qp LOG_MAX_READS, log_max_ra_res_qp LOG_MAX_READS, end_pad 1, vport_counters 1,
    max_qp_cnt 255, local_ca_ack_delay 16, num_ports 1, log_max_msg 30, stat_rate_support 1,
    cqe_version 1, compact_address_vector 1, atomic 1, cq_oi 1, cq_moderation 1, block_lb_mc 1,
    xrc 1, ud 1, uc 1, rc 1, uar_sz 5, log_pg_sz 12, bf 1, pad_tx_eth_packet 1, log_bf_reg_size 9,
    max_wqe_sz_sq 1024, max_wqe_sz_rq 512, max_wqe_sz_sq_dc 256, max_qp_mcg 48, log_max_mcg 21,
    log_max_transport_domain 16, log_max_pd 24, log_max_xrcd 24, log_max_rq 23, log_max_sq 23,
    log_max_tir 23, log_max_tis 23, basic_cyclic_rcv_wqe 1, log_max_rmp 23, log_max_rqt 16,
    log_max_rqt_size 9, log_max_stride_sz_rq 9, log_min_stride_sz_rq 4, log_max_stride_sz_sq 6,
    log_min_stride_sz_sq 6, log_max_wq_sz 15, log_max_vlan_list 12, log_max_current_mc_list 14,
    log_max_current_uc_list 10, log_max_l2_table 16, device_frequency_mhz CLOCK_MHZ,
};
const GENERAL_OF_MODEL: Values = values! { cmd_hca_cap:
    // Later firmware has these.
    device_frequency_khz CLOCK_MHZ * 1000, dct 1, imaicl 1,
};
const GENERAL_OF_ETHERNET: Values =
    values! { cmd_hca_cap: port_type 1, eth_net_offloads 1, nic_flow_table 1, roce 1, qos 1 };
const GENERAL_OF_CX6DX: Values = values! { cmd_hca_cap:
    relaxed_ordering_write 1, relaxed_ordering_read 1, dump_fill_mkey 1, cc_query_allowed 1,
    qcam_reg 1, out_of_seq_cnt 1, retransmission_q_counters 1, sctr_data_cqe 1, roce_rw_supported 1,
    sq_ts_format 2, rq_ts_format 2, num_vhca_ports 1, sw_owner_id 1,
};
const GENERAL_OF_SWITCH_MANAGER: Values =
    values! { cmd_hca_cap: eswitch_manager 1, vport_group_manager 1, uplink_follow 1 };
/// No header need be inline.
const OFFLOADS_OF_CX6DX: Values =
    values! { per_protocol_networking_offload_caps: wqe_inline_mode 2 };
const ATOMIC_OF_CX6DX: Values =
    values! { atomic_caps: atomic_size_qp 0b11_1100, atomic_size_dc 0b11_1100 };
/// Versions 1 and 2.
const ROCE_OF_CX6DX: Values = values! { roce_cap: roce_version 0b101, qp_ts_format 2 };
const ROCE_LIMITS_OF_CX6DX: Values = values! { roce_cap: sw_r_roce_src_udp_port 1 };
/// The fields that `SET_HCA_CAP` may change, and how far.
const GENERAL_LIMITS: Values = values! { cmd_hca_cap:
    log_max_qp 23, gid_table_size 4, pkey_table_size 5, log_uar_page_sz 8, cmdif_checksum 3, dct 1,
    log_max_current_uc_list 10,
};

const OFFLOADS_OF_CARD: Values = values! { per_protocol_networking_offload_caps:
    csum_cap 1, vlan_cap 1, max_lso_cap 18, wqe_inline_mode 1, rss_ind_tbl_cap 9,
};
const OFFLOADS_OF_MODEL: Values =
    values! { per_protocol_networking_offload_caps: self_lb_en_modifiable 1 };

const ATOMIC_OF_CARD: Values = values! { atomic_caps: atomic_operations 15 };
const ATOMIC_OF_MODEL: Values = values! { atomic_caps:
    // The real card also has operands of 16 and 32 bytes.
    atomic_size_qp 0b1100, atomic_size_dc 0b1100,
    // Later firmware has this, and Linux offers no atomics without it.
    supported_atomic_req_8B_endianness_mode_1 1,
};
const ATOMIC_LIMITS: Values = values! { atomic_caps: atomic_req_8B_endianness_mode 1 };

const ROCE_OF_CARD: Values = values! { roce_cap:
    l3_type 7, r_roce_dest_udp_port 4791, r_roce_max_src_udp_port 0xffff,
    r_roce_min_src_udp_port FIRST_UDP_PORT, roce_address_table_size ROCE_ADDRESSES,
};
/// The real card also supports RoCE versions before 2.
const ROCE_OF_MODEL: Values = values! { roce_cap: roce_version 4 };

const TABLES_OF_CARD: Values = values! { flow_table_prop_layout:
    ft_support 1, modify_root 1, log_max_ft_size 16, max_ft_level 255, log_max_ft_num 9,
    log_max_destination 10, log_max_flow 25,
};
/// Later firmware has these, and Linux lets no program steer frames without them.
const TABLES_OF_MODEL: Values = values! { flow_table_prop_layout:
    flow_modify_en 1, identified_miss_table_mode 1, flow_table_modify 1,
};

/// The real card's firmware had no packet pacing.
const QOS_OF_MODEL: Values = values! { qos_cap:
    packet_pacing 1, packet_pacing_burst_bound 1, packet_pacing_typical_size 1,
    packet_pacing_max_rate MAX_RATE, packet_pacing_min_rate 1, packet_pacing_rate_table_size RATES,
};

/// The current values, by their kind.
pub struct Capabilities(BTreeMap<u32, Vec<u8>>);

fn page(lists: &[Values]) -> Vec<u8> {
    let mut bytes = vec![0; PAGE];
    lists.iter().for_each(|values| set_all(&mut bytes, values));
    bytes
}

fn flow_tables() -> Vec<u8> {
    use layout::flow_table_prop_layout::{ft_field_bitmask_support, ft_field_support};
    let mut bytes = vec![0; PAGE];
    let receive = layout::flow_table_nic_cap::flow_table_properties_nic_receive.of_mut(&mut bytes);
    set_all(receive, &[TABLES_OF_CARD, TABLES_OF_MODEL].concat());
    for field in layout::flow_table_fields_supported::LAYOUT.fields {
        field.set(ft_field_support.of_mut(receive), true);
        field.set(ft_field_bitmask_support.of_mut(receive), true);
    }
    bytes
}

fn limits(kind: u32, config: &Config) -> Values {
    match kind {
        ROCE if config.is_cx6dx() => ROCE_LIMITS_OF_CX6DX,
        GENERAL => GENERAL_LIMITS,
        ATOMIC => ATOMIC_LIMITS,
        _ => &[],
    }
}

impl Capabilities {
    pub fn new(config: &Config) -> Self {
        let mut general = page(&[GENERAL_OF_CARD, GENERAL_OF_MODEL]);
        layout::cmd_hca_cap::umr_modify_entity_size_disabled.set(&mut general, !config.umr);
        let mut kinds = BTreeMap::from([(ATOMIC, page(&[ATOMIC_OF_CARD, ATOMIC_OF_MODEL]))]);
        if config.umr {
            // Linux takes a dma-buf only from a card that could fault pages in. No transport here can.
            layout::cmd_hca_cap::pg.set(&mut general, true);
            kinds.insert(ON_DEMAND_PAGING, page(&[]));
        }
        if config.is_infiniband() {
            layout::cmd_hca_cap::ib_virt.set(&mut general, config.ib_virt);
            let up_to_edr = (0..).zip(STATIC_RATES).filter(|&(_, mbps)| mbps <= 100_000);
            let offered: u32 = up_to_edr.map(|(code, _)| 1 << code).sum();
            layout::cmd_hca_cap::stat_rate_support.set(&mut general, offered);
        } else {
            set_all(&mut general, GENERAL_OF_ETHERNET);
            kinds.insert(OFFLOADS, page(&[OFFLOADS_OF_CARD, OFFLOADS_OF_MODEL]));
            kinds.insert(ROCE, page(&[ROCE_OF_CARD, ROCE_OF_MODEL]));
            kinds.insert(FLOW_TABLES, flow_tables());
            kinds.insert(QOS, page(&[QOS_OF_MODEL]));
        }
        if config.manages_switch() {
            set_all(&mut general, GENERAL_OF_SWITCH_MANAGER);
            kinds.extend([SWITCH_TABLES, SWITCH].map(|kind| (kind, page(&[]))));
        }
        kinds.insert(GENERAL, general);
        let newer = [
            (GENERAL, GENERAL_OF_CX6DX),
            (OFFLOADS, OFFLOADS_OF_CX6DX),
            (ATOMIC, ATOMIC_OF_CX6DX),
            (ROCE, ROCE_OF_CX6DX),
        ];
        for (kind, values) in newer.into_iter().filter(|_| config.is_cx6dx()) {
            kinds.entry(kind).and_modify(|page| set_all(page, values));
        }
        let layouts = [
            (GENERAL, layout::cmd_hca_cap::LAYOUT),
            (ATOMIC, layout::atomic_caps::LAYOUT),
            (ROCE, layout::roce_cap::LAYOUT),
            (QOS, layout::qos_cap::LAYOUT),
        ];
        for (kind, layout) in layouts {
            for field in layout.fields.iter().filter(|field| config.hidden.contains(&field.name)) {
                kinds.entry(kind).and_modify(|page| field.set(page, false));
            }
        }
        Self(kinds)
    }

    pub fn general(&self, field: Field) -> u32 {
        field.get(&self.0[&GENERAL])
    }

    /// Whether the result of an atomic of 8 bytes is stored in the host's byte order.
    pub fn atomics_in_host_order(&self) -> bool {
        layout::atomic_caps::atomic_req_8B_endianness_mode.is_set(&self.0[&ATOMIC])
    }

    fn of_kind(&mut self, kind: u32) -> Outcome<&mut Vec<u8>> {
        let missing = || refusal!(BadParameter, "the card has no capabilities of kind {kind}");
        self.0.get_mut(&kind).ok_or_else(missing)
    }
}

impl Hca {
    pub fn query_hca_cap(&mut self, input: &[u8], output: &mut [u8]) -> Outcome {
        let kind = op_mod(input) >> 1;
        let wants_current = op_mod(input) & 1 == 1;
        let answer = query_hca_cap_out::capability.of_mut(output);
        answer[..PAGE].copy_from_slice(self.capabilities.of_kind(kind)?);
        if !wants_current {
            let shown = limits(kind, &self.config)
                .iter()
                .filter(|(it, _)| !self.config.hidden.contains(&it.name));
            shown.for_each(|&(field, limit)| field.set(answer, limit));
        }
        Ok(())
    }

    pub fn set_hca_cap(&mut self, input: &[u8], _: &mut [u8]) -> Outcome {
        require!(self.stage == Stage::Enabled, BadSystemState, "it must come before INIT_HCA");
        let kind = op_mod(input) >> 1;
        let wanted = &set_hca_cap_in::capability.of(input)[..PAGE];
        let current = self.capabilities.of_kind(kind)?;
        let mut changed = current.clone();
        for &(field, limit) in limits(kind, &self.config) {
            let name = field.name;
            let value = field.get(wanted);
            require!(value <= limit, BadParameter, "{name} is {value}, over its maximum {limit}");
            field.set(&mut changed, value);
        }
        // A field that cannot be changed may be given with its current value, or as zero.
        if let Some(byte) = wanted.iter().zip(&changed).position(|(new, old)| new & !old != 0) {
            return Err(refusal!(BadParameter, "the capability in byte {byte:#x} cannot be set"));
        }
        if kind == GENERAL {
            use layout::cmd_hca_cap::{cmdif_checksum, log_uar_page_sz};
            require!(
                !log_uar_page_sz.is_set(wanted),
                BadParameter,
                "only UARs of 4 KiB are modelled"
            );
            require!(
                cmdif_checksum.get(wanted) == 0,
                BadParameter,
                "signed mailboxes are not modelled"
            );
        }
        *current = changed;
        Ok(())
    }
}
