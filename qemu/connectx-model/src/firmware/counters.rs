//! The vport's counts of packets and bytes, the port's of pauses and discards, and the QPs' of errors.

use std::collections::BTreeMap;

use super::objects::Kind;
use crate::hca::Hca;
use crate::layout::query_vport_counter_out::*;
use crate::layout::{
    eth_802_3_cntrs_grp_data_layout as ieee_802_3, eth_2863_cntrs_grp_data_layout as rfc_2863,
    query_q_counter_in, query_q_counter_out as errors, query_vport_counter_in, traffic_counter,
};
use crate::refusal::Outcome;

#[derive(Clone, Copy)]
pub enum Direction {
    Received,
    Transmitted,
}

/// Groups of the register PPCNT.
const IEEE_802_3: u32 = 0;
const RFC_2863: u32 = 1;

pub struct Counters {
    /// In the layout of the command's output, as is each counter set.
    vport: Vec<u8>,
    sets: BTreeMap<u32, Vec<u8>>,
    pub pauses: u32,
    pub discards: u32,
}

impl Default for Counters {
    fn default() -> Self {
        Self { vport: LAYOUT.zeroed(), sets: BTreeMap::new(), pauses: 0, discards: 0 }
    }
}

impl Counters {
    fn add(&mut self, fields: [crate::layout::Field; 2], direction: Direction, frame: &[u8]) {
        let counter = fields[direction as usize].of_mut(&mut self.vport);
        for (field, more) in [(traffic_counter::packets, 1), (traffic_counter::octets, frame.len())]
        {
            field.set(counter, field.get64(counter) + more as u64);
        }
    }

    /// Counts a RoCE or InfiniBand packet.
    pub fn count_packet(&mut self, direction: Direction, frame: &[u8], is_multicast: bool) {
        let fields = match is_multicast {
            true => [received_ib_multicast, transmitted_ib_multicast],
            false => [received_ib_unicast, transmitted_ib_unicast],
        };
        self.add(fields, direction, frame);
    }

    /// Adds what a connection's transport has counted since `before`. Each packet that is sent again
    /// counts as a timeout.
    pub fn count_errors(&mut self, set: u32, [before, now]: [ibv_hermit::Counters; 2]) {
        let counters = self.sets.entry(set).or_insert_with(|| errors::LAYOUT.zeroed());
        for (field, more) in [
            (errors::out_of_sequence, now.out_of_sequence - before.out_of_sequence),
            (errors::duplicate_request, now.duplicates - before.duplicates),
            (errors::rnr_nak_retry_err, now.rnr_naks - before.rnr_naks),
            (errors::local_ack_timeout_err, now.retransmitted - before.retransmitted),
        ] {
            if more > 0 {
                let sum = field.get64(counters) + more;
                field.set(counters, sum);
            }
        }
    }

    pub fn read_port(&self, group: u32, out: &mut [u8]) {
        match group {
            IEEE_802_3 => ieee_802_3::a_pause_mac_ctrl_frames_received_low.set(out, self.pauses),
            RFC_2863 => rfc_2863::if_in_discards_low.set(out, self.discards),
            _ => {}
        }
    }

    /// Counts any other frame.
    pub fn count_frame(&mut self, direction: Direction, frame: &[u8]) {
        let fields = match frame {
            [0xff, 0xff, 0xff, 0xff, 0xff, 0xff, ..] => {
                [received_eth_broadcast, transmitted_eth_broadcast]
            }
            [first, ..] if first & 1 == 1 => [received_eth_multicast, transmitted_eth_multicast],
            _ => [received_eth_unicast, transmitted_eth_unicast],
        };
        self.add(fields, direction, frame);
    }
}

impl Hca {
    pub fn query_counter(&mut self, input: &[u8], output: &mut [u8]) -> Outcome {
        let set =
            self.objects.find(Kind::Counter, query_q_counter_in::counter_set_id.get(input))?;
        let counted = self.counters.sets.get(&set).map_or(&[][..], Vec::as_slice);
        output[..counted.len()].copy_from_slice(counted);
        Ok(())
    }

    pub fn query_vport_counter(&mut self, input: &[u8], output: &mut [u8]) -> Outcome {
        output[..LAYOUT.len()].copy_from_slice(&self.counters.vport);
        if query_vport_counter_in::clear.is_set(input) {
            self.counters.vport.fill(0);
        }
        Ok(())
    }
}
