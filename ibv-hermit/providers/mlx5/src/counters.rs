//! The counters of the function, of its QPs and of its port.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use ibv_hermit::{Counters, Result};

use crate::Bus;
use crate::ethernet::EthernetPort;
use crate::firmware::Command;
use crate::hca::Hca;
use crate::layout::contexts::{
    cmd_hca_cap, eth_802_3_cntrs_grp_data_layout as ieee_802_3,
    eth_2863_cntrs_grp_data_layout as rfc_2863, eth_per_prio_grp_data_layout as per_priority,
    ib_port_cntrs_grp_data_layout as infiniband, ppcnt_reg, traffic_counter,
};
use crate::layout::messages::{
    query_cong_statistics_out as congestion, query_q_counter_in, query_q_counter_out as of_qps,
    query_vport_counter_out as vport,
};
use crate::layout::{Bits, Field, op};

const PPCNT: u16 = 0x5008;
/// Its groups of counters.
const IEEE_802_3: u8 = 0;
const RFC_2863: u8 = 1;
const PER_PRIORITY: u8 = 0x10;
const INFINIBAND: u8 = 0x20;

type Table = &'static [(&'static str, Field)];

/// The header splits a counter of 64 bits into halves.
const fn whole(high: Field) -> Field {
    Field { width: 64, ..high }
}

const OF_QPS: Table = &[
    ("hw_counters/rx_write_requests", of_qps::rx_write_requests),
    ("hw_counters/rx_read_requests", of_qps::rx_read_requests),
    ("hw_counters/rx_atomic_requests", of_qps::rx_atomic_requests),
    ("hw_counters/out_of_buffer", of_qps::out_of_buffer),
    ("hw_counters/out_of_sequence", of_qps::out_of_sequence),
    ("hw_counters/duplicate_request", of_qps::duplicate_request),
    ("hw_counters/rnr_nak_retry_err", of_qps::rnr_nak_retry_err),
    ("hw_counters/packet_seq_err", of_qps::packet_seq_err),
    ("hw_counters/implied_nak_seq_err", of_qps::implied_nak_seq_err),
    ("hw_counters/local_ack_timeout_err", of_qps::local_ack_timeout_err),
    ("hw_counters/roce_adp_retrans", of_qps::roce_adp_retrans),
];
const OF_CONGESTION: Table = &[
    ("hw_counters/rp_cnp_ignored", whole(congestion::rp_cnp_ignored_high)),
    ("hw_counters/rp_cnp_handled", whole(congestion::rp_cnp_handled_high)),
    ("hw_counters/np_ecn_marked_roce_packets", whole(congestion::np_ecn_marked_roce_packets_high)),
    ("hw_counters/np_cnp_sent", whole(congestion::np_cnp_sent_high)),
];
const OF_IEEE_802_3: Table = &[
    ("ethtool/rx_pause_ctrl_phy", whole(ieee_802_3::a_pause_mac_ctrl_frames_received_high)),
    ("ethtool/tx_pause_ctrl_phy", whole(ieee_802_3::a_pause_mac_ctrl_frames_transmitted_high)),
    ("ethtool/rx_crc_errors_phy", whole(ieee_802_3::a_frame_check_sequence_errors_high)),
];
const OF_RFC_2863: Table = &[
    ("ethtool/rx_discards_phy", whole(rfc_2863::if_in_discards_high)),
    ("ethtool/tx_discards_phy", whole(rfc_2863::if_out_discards_high)),
];
const OF_INFINIBAND: Table = &[
    ("counters/symbol_error", infiniband::symbol_error_counter),
    ("counters/link_downed", infiniband::link_downed_counter),
    ("counters/port_rcv_errors", infiniband::port_rcv_errors),
    ("counters/port_xmit_discards", infiniband::port_xmit_discards),
    ("counters/port_xmit_wait", infiniband::port_xmit_wait),
];

/// One figure of the RDMA packets that were sent, and of those that were received.
fn rdma_traffic(traffic: &Bits, figure: Field) -> [u64; 2] {
    let directions = [
        [vport::transmitted_ib_unicast, vport::transmitted_ib_multicast],
        [vport::received_ib_unicast, vport::received_ib_multicast],
    ];
    directions.map(|kinds| kinds.iter().map(|&kind| traffic.part(kind).wide(figure)).sum())
}

impl<B: Bus> Hca<B> {
    fn traffic(&self) -> Result<Bits> {
        self.require(cmd_hca_cap::vport_counters, "counters")?;
        self.firmware().execute(Command::new(op::QUERY_VPORT_COUNTER))
    }

    fn qp_counters(&self) -> Option<Bits> {
        let command = Command::new(op::QUERY_Q_COUNTER);
        self.firmware()
            .execute(command.set(query_q_counter_in::counter_set_id, self.counter_set?))
            .ok()
    }

    fn physical_counters(&self, group: u8, priority: u8) -> Option<Bits> {
        let query = Bits::new(ppcnt_reg::BITS)
            .set(ppcnt_reg::local_port, 1_u8)
            .set(ppcnt_reg::grp, group)
            .set(ppcnt_reg::prio_tc, priority);
        Some(self.firmware().read_register(PPCNT, query).ok()?.part(ppcnt_reg::counter_set))
    }

    /// Reads the counters with up to two commands. The card counts neither corrupt packets nor
    /// retransmissions per function, so `retransmitted` counts ACK timeouts and sequence NAKs.
    pub fn counters(&self) -> Result<Counters> {
        let traffic = self.traffic()?;
        let mut counters = Counters::default();
        [counters.sent, counters.received] = rdma_traffic(&traffic, traffic_counter::packets);
        if self.ethernet().is_ok_and(EthernetPort::has_raw_users) {
            let frames = |kind| traffic.part(kind).wide(traffic_counter::packets);
            counters.sent += frames(vport::transmitted_eth_unicast);
            counters.received += frames(vport::received_eth_unicast);
        }
        if let Some(errors) = self.qp_counters() {
            counters.duplicates = errors.wide(of_qps::duplicate_request);
            counters.out_of_sequence = errors.wide(of_qps::out_of_sequence);
            counters.rnr_naks =
                errors.wide(of_qps::out_of_buffer) + errors.wide(of_qps::rnr_nak_retry_err);
            counters.retransmitted =
                errors.wide(of_qps::local_ack_timeout_err) + errors.wide(of_qps::packet_seq_err);
        }
        Ok(counters)
    }

    /// Leaves out what firmware does not give this function.
    pub fn port_counters(&self) -> Vec<(String, u64)> {
        let mut groups = Vec::from([(OF_QPS, self.qp_counters())]);
        let mut found = Vec::new();
        if self.capabilities.has(cmd_hca_cap::cc_query_allowed) {
            let reply = self.firmware().execute(Command::new(op::QUERY_CONG_STATISTICS));
            groups.push((OF_CONGESTION, reply.ok()));
        }
        if let Ok(port) = self.ethernet() {
            groups.push((OF_IEEE_802_3, self.physical_counters(IEEE_802_3, 0)));
            groups.push((OF_RFC_2863, self.physical_counters(RFC_2863, 0)));
            for priority in port.pfc.each() {
                let Some(counts) = self.physical_counters(PER_PRIORITY, priority) else { break };
                let pauses =
                    [("rx", per_priority::rx_pause_high), ("tx", per_priority::tx_pause_high)];
                found.extend(pauses.map(|(way, field)| {
                    (format!("ethtool/{way}_prio{priority}_pause"), counts.wide(whole(field)))
                }));
            }
        } else {
            groups.push((OF_INFINIBAND, self.physical_counters(INFINIBAND, 0)));
        }
        for (table, counts) in groups.into_iter().filter_map(|(table, it)| Some((table, it?))) {
            found.extend(table.iter().map(|&(name, field)| (name.into(), counts.wide(field))));
        }
        if let Ok(traffic) = self.traffic() {
            // InfiniBand counts data in words.
            let units =
                [("packets", traffic_counter::packets, 1), ("data", traffic_counter::octets, 4)];
            for (what, figure, unit) in units {
                let ways = ["xmit", "rcv"].into_iter().zip(rdma_traffic(&traffic, figure));
                found.extend(
                    ways.map(|(way, count)| (format!("counters/port_{way}_{what}"), count / unit)),
                );
            }
        }
        found.sort();
        found
    }
}
