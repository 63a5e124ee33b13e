//! From a frame on the link to a receive.

use super::frame::{HEADER_LEN, Headers, TAG, TCP, sum, word};
use super::queues::{ERROR, READY};
use crate::completions::{Opcode, Reporter, Syndrome};
use crate::firmware::counters::Direction;
use crate::hca::Hca;
use crate::keys::total_length;
use crate::layout::segments::cqe;
use crate::layout::{Field, rqc, wq};

const L2_OK: u32 = 1;
const L3_OK: u32 = 2;
const L4_OK: u32 = 4;

/// The CQE fields that describe a frame's protocols and checksums.
fn findings(frame: &[u8], headers: &Headers) -> Vec<(Field, u32)> {
    let Some(ip) = &headers.ip else { return vec![(cqe::checks_passed, L2_OK)] };
    let network_ok = !ip.is_v4 || sum(&[&frame[ip.header.clone()]]) == 0xffff;
    let (transport_type, transport_ok) = match ip.transport() {
        None => (0, false),
        Some(TCP) => (1, ip.transport_sum(frame) == 0xffff),
        Some(_) => (2, word(frame, ip.payload.start + 6) == 0 || ip.transport_sum(frame) == 0xffff),
    };
    vec![
        (
            cqe::checks_passed,
            L2_OK | (L3_OK * u32::from(network_ok)) | (L4_OK * u32::from(transport_ok)),
        ),
        (cqe::l3_type, if ip.is_v4 { 2 } else { 1 }),
        (cqe::l4_type, transport_type),
        (cqe::check_sum, sum(&[&frame[ip.header.start..ip.payload.end]]).into()),
    ]
}

impl Hca {
    pub fn receive_ethernet(&mut self, frame: &[u8]) {
        if frame.len() < HEADER_LEN || self.config.is_infiniband() {
            return;
        }
        self.counters.count_frame(Direction::Received, frame);
        let headers = Headers::parse(frame);
        for (tir, tag) in self.steer(&headers.match_key(frame)) {
            let (rq, mut fields) = self.spread(tir, frame, &headers);
            fields.extend(findings(frame, &headers));
            self.deliver_frame(rq, tag, frame, headers.vlan, fields);
        }
    }

    fn deliver_frame(
        &mut self,
        number: u32,
        tag: u32,
        frame: &[u8],
        vlan: Option<u16>,
        mut fields: Vec<(Field, u32)>,
    ) {
        let ready =
            self.ethernet.rqs.get_mut(&number).filter(|rq| rqc::state.get(&rq.context) == READY);
        let Some(rq) = ready else { return };
        let mut frame = frame.to_vec();
        if let Some(control) = vlan.filter(|_| !rqc::vsd.is_set(&rq.context)) {
            frame.drain(TAG);
            fields.extend([(cqe::vlan_stripped, 1), (cqe::vlan_info, control.into())]);
        }
        let to = rq.reporter;
        let rmp = rqc::rmpn.get(&rq.context);
        let (pd, taken) = match &mut rq.ring {
            Some(ring) => (wq::pd.get(rqc::wq.of(&rq.context)), ring.take(&self.bus)),
            None => (self.srqs[&rmp].pd, self.take_shared_receive(rmp)),
        };
        let receive = match taken {
            Ok(Some(receive)) => receive,
            Ok(None) => return,
            Err(why) => {
                self.violation(format!("RQ {number:#x}: {why}"));
                return self.move_rq(number, ERROR);
            }
        };
        let len = frame.len() as u64;
        let room = total_length(&receive.list);
        let (syndrome, why) = if len > room {
            (Syndrome::LocalLength, format!("{len} bytes came for its {room}"))
        } else if let Err(why) = self.keys.scatter(pd, &receive.list, 0, &frame) {
            (Syndrome::LocalProtection, why)
        } else {
            fields.push((cqe::byte_count, len as u32));
            // The entry's flow tag stands where a QP's number would.
            return self.complete(
                Reporter { queue: tag, ..to },
                Opcode::Send,
                receive.counter,
                &fields,
            );
        };
        self.violation(format!("a receive of RQ {number:#x} ends in {syndrome:?}: {why}"));
        self.complete_in_error(to, Opcode::ReceiveError, receive.counter, syndrome);
        self.move_rq(number, ERROR);
    }
}
