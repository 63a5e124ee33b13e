//! From a packet to its QP, and the receive that it takes.

use ibv_hermit::Mac;
use ibv_hermit_roce::wire::{Kind, Packet, Rejection, Service as Wire};

use super::channel::CRC;
use super::{Qp, Service, Source, State};
use crate::completions::{DATA_IN_CQE, Reporter};
use crate::ethernet::frame::{TAG, VLAN};
use crate::events::Event;
use crate::firmware::counters::Direction;
use crate::hca::Hca;
use crate::layout::qpc;
use crate::layout::segments::cqe;
use crate::rings::Receive;

const MANAGEMENT_QP: u32 = 1;
const MULTICAST_QP: u32 = 0xff_ffff;

impl Hca {
    /// Returns false if the frame is not RoCE for this port.
    pub fn receive_roce(&mut self, frame: &[u8]) -> bool {
        let tag = frame.get(TAG).filter(|tag| tag.starts_with(&VLAN.to_be_bytes()));
        let vlan =
            tag.map(|tag| u16::from_be_bytes([tag[2], tag[3]]) & 0xfff).filter(|&id| id != 0);
        let untagged = tag.map(|_| [&frame[..TAG.start], &frame[TAG.end..]].concat());
        let packet = match Packet::parse(untagged.as_deref().unwrap_or(frame), CRC) {
            Ok(packet) => packet,
            Err(rejection) => return rejection == Rejection::Damaged && self.port.roce_enabled,
        };
        let to = packet.recipient();
        let number = packet.header.qp_number;
        let takers = match number {
            MULTICAST_QP if to.ip.is_multicast() => {
                let members = self.qps.values().filter(|qp| qp.groups.contains(&to.ip.into()));
                members.map(|qp| qp.number).collect()
            }
            _ if !self.owns(to) || self.vlan_of(to) != vlan => return false,
            MANAGEMENT_QP => Vec::from_iter(self.management_qp),
            _ => vec![self.initiator_of(number).unwrap_or(number)],
        };
        self.counters.count_packet(Direction::Received, frame, to.ip.is_multicast());
        let sender = Mac(std::array::from_fn(|index| frame[6 + index]));
        for number in takers {
            self.with_qp(number, |hca, qp| match qp.state {
                State::Rtr | State::Rts if qp.service.is_datagram() => {
                    hca.receive_datagram(qp, &packet)
                }
                State::Rtr | State::Rts => hca.receive_on_channel(qp, packet, sender),
                _ => {}
            });
        }
        true
    }

    fn receive_on_channel(&mut self, qp: &mut Qp, mut packet: Packet<'_>, sender: Mac) {
        let found = match qp.service {
            Service::Dct => self.accept_session(qp, &packet, sender),
            Service::Dci => qp.channels.iter().position(|c| c.session == packet.header.qp_number),
            _ => (!qp.channels.is_empty()).then_some(0),
        };
        let Some(index) = found else { return };
        let way = qp.channels[index].way;
        let wire = match qp.service {
            Service::Rc => Wire::Rc,
            Service::Uc => Wire::Uc,
            _ => Wire::Xrc,
        };
        let opcode = packet.header.opcode;
        if (packet.source(), packet.recipient()) != (way.remote.ip, way.local)
            || !opcode.is_of(wire)
        {
            return;
        }
        if qp.state == State::Rtr && !std::mem::replace(&mut qp.has_heard_peer, true) {
            self.raise_for_qp(Event::Established, qp.number);
        }

        let named = packet.header.srq_number;
        if !opcode.is_response() {
            let owner = self.owner_of_receives(qp, named);
            if let Some(owner) = owner
                && qp.channels[index].needs_receive(&packet)
                && let Some(receive) = self.take_receive(qp, named)
            {
                let is_short = opcode.kind() == Kind::Send
                    && opcode.is_last()
                    && (1..=DATA_IN_CQE).contains(&packet.payload.len());
                let is_for_cqe =
                    is_short && qp.service != Service::Dct && qpc::cs_res.is_set(&qp.context);
                qp.channels[index].lend_receive(receive, owner, is_for_cqe);
            }
            if wire == Wire::Xrc {
                // The transport refuses a request for a queue that it does not have.
                let srq = owner.map(|(pd, _)| qp.channels[index].srq_of(pd));
                packet.header.srq_number = srq.unwrap_or(u32::MAX);
            }
        }
        let channel = &mut qp.channels[index];
        packet.header.qp_number = channel.qp;
        channel.engine.receive_packet(&packet, self.now);
        let arrival =
            [(cqe::solicited, packet.header.solicited.into()), (cqe::rqpn, channel.peer_qp)];
        self.report_refusals(qp, index);
        self.collect_with(qp, &arrival);
        self.wake(qp.number);
    }

    /// The protection domain of a QP's receives, and where they complete. `named` is the SRQ that
    /// an XRC packet asks for.
    pub(super) fn owner_of_receives(&self, qp: &Qp, named: u32) -> Option<(u32, Reporter)> {
        match qp.source {
            Source::Own(_) | Source::Nothing => Some((qp.pd, qp.receives)),
            Source::Shared(number) => Some((self.srqs.get(&number)?.pd, qp.receives)),
            Source::XrcDomain(domain) => {
                let srq = self.srqs.get(&named)?;
                let (_, reporter) = srq.xrc.filter(|(its_domain, _)| *its_domain == domain)?;
                Some((srq.pd, Reporter { queue: qp.number, ..reporter }))
            }
        }
    }

    pub(super) fn take_receive(&mut self, qp: &mut Qp, named: u32) -> Option<Receive> {
        let taken = match &mut qp.source {
            Source::Own(ring) => ring.take(&self.bus),
            Source::Shared(number) => self.take_shared_receive(*number),
            Source::XrcDomain(_) => self.take_shared_receive(named),
            Source::Nothing => Ok(None),
        };
        taken.unwrap_or_else(|why| {
            self.violation(format!("the receive queue of QP {:#x}: {why}", qp.number));
            self.raise_for_qp(Event::QueueFailure, qp.number);
            self.enter_error(qp);
            None
        })
    }
}
