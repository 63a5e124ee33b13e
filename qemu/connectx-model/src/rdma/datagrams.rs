//! UD, QP0 and QP1, whose every message is one packet.

use ibv_hermit::{GRH_LEN, Gid, Operation, SendFlags};
use ibv_hermit_roce::wire::{
    self, Header, Kind, MAX_IPV6_OVERHEAD, MAX_OVERHEAD, Packet, Psn, Route,
};

use super::address::Destination;
use super::channel::CRC;
use super::wqe::{Flaw, Payload, Work, malformed};
use super::{Qp, Service};
use crate::completions::{Opcode, Syndrome};
use crate::firmware::infiniband::DEFAULT_PKEY;
use crate::firmware::objects::Kind::Qp as QP;
use crate::firmware::port::{FRAME_OVERHEAD, INFINIBAND_MTU};
use crate::hca::Hca;
use crate::keys::total_length;
use crate::layout::segments::{av, cqe};
use crate::layout::{Field, attach_to_mcg_in, detach_from_mcg_in, qpc};
use crate::refusal::Outcome;

const MANAGEMENT_QKEY: u32 = 0x8001_0000;
/// A request's Q_Key with this bit set stands for the QP's own.
const OWN_QKEY: u32 = 1 << 31;
/// On RoCE a completion has the kind of IP header in place of the service level.
const IPV6_HEADER: u32 = 1;
const IPV4_HEADER: u32 = 2;

impl Qp {
    fn qkey(&self) -> u32 {
        if self.service == Service::Qp1 { MANAGEMENT_QKEY } else { qpc::q_key.get(&self.context) }
    }
}

impl Hca {
    /// The largest path MTU that fits the port's.
    pub(super) fn active_mtu(&self) -> u32 {
        let room = self.port.mtu.saturating_sub(FRAME_OVERHEAD + MAX_OVERHEAD);
        room.checked_ilog2().map_or(0, |log| INFINIBAND_MTU.min(1 << log))
    }

    pub(super) fn send_datagram(&mut self, qp: &mut Qp, work: &Work) -> Result<(), Flaw> {
        if self.config.is_infiniband()
            && qp.service != Service::Ud
            && self.send_to_manager(qp, work)?
        {
            return Ok(());
        }
        let way = self.way_to(&Destination::of_vector(&work.vector)).or_else(malformed)?;
        let len = work.payload.length() as usize;
        let mtu = self.active_mtu();
        if len > mtu as usize {
            return Err((
                Syndrome::LocalLength,
                format!("its {len} bytes are over the MTU of {mtu}"),
            ));
        }
        let immediate = match work.operation {
            Operation::SendWithImmediate(value) => Some(value),
            _ => None,
        };
        let qkey = (av::key.get64(&work.vector) >> 32) as u32;
        let opcode =
            wire::Opcode::part(wire::Service::Ud, Kind::Send, true, true, immediate.is_some());
        let header = Header {
            solicited: work.flags.contains(SendFlags::SOLICITED),
            qkey: if qkey & OWN_QKEY == 0 { qkey } else { qp.qkey() },
            source_qp: if qp.service == Service::Qp1 { 1 } else { qp.number },
            immediate: immediate.unwrap_or(0),
            ..Header::new(opcode, av::dqp_dct.get(&work.vector), Psn::new(qp.next_psn.into()))
        };
        qp.next_psn = qp.next_psn.wrapping_add(1);

        let mut frame = vec![0; len + (FRAME_OVERHEAD + MAX_IPV6_OVERHEAD) as usize];
        let route =
            Route::between(way.local, way.remote, &way.path, 0).expect("a way has one IP version");
        let built = route.emit(&mut frame, CRC, &header, len, |out| match &work.payload {
            Payload::List(list) => self.keys.gather(qp.pd, list, 0, out),
            Payload::Inline(bytes) => {
                out.copy_from_slice(bytes);
                Ok(())
            }
        });
        frame.truncate(built.map_err(|why| (Syndrome::LocalProtection, why))?);
        qp.pacer.count(&frame, &way, self.now);
        if way.remote.ip.is_multicast() && !qpc::block_lb_mc.is_set(&qp.context) {
            self.looped.push_back(frame.clone());
        }
        self.send_packet(frame, &way);
        Ok(())
    }

    pub(super) fn receive_datagram(&mut self, qp: &mut Qp, packet: &Packet<'_>) {
        let Packet { header, payload, .. } = *packet;
        let opcode = header.opcode;
        let is_datagram = opcode.is_of(wire::Service::Ud) && opcode.kind() == Kind::Send;
        if !(is_datagram && opcode.is_first() && opcode.is_last() && header.qkey == qp.qkey()) {
            return;
        }
        let (grh, lid, level) = if self.config.is_infiniband() {
            let origin = self.origin_of(packet);
            (origin.grh, origin.lid.into(), origin.service_level.into())
        } else {
            (
                Some(packet.grh()),
                0,
                if packet.source().is_ipv4() { IPV4_HEADER } else { IPV6_HEADER },
            )
        };

        let (opcode, word) = match opcode.has_immediate() {
            true => (Opcode::SendWithImmediate, header.immediate),
            false if qp.service == Service::Qp1 => (Opcode::Send, DEFAULT_PKEY.into()),
            false => (Opcode::Send, 0),
        };
        let fields = [
            (cqe::immediate, word),
            (cqe::rqpn, header.source_qp),
            (cqe::slid, lid),
            (cqe::sl, level),
            (cqe::solicited, header.solicited.into()),
        ];
        self.deliver_datagram(qp, (grh, payload), opcode, &fields);
    }

    /// Stores a datagram in the QP's next receive. `fields` say where it came from.
    pub(super) fn deliver_datagram(
        &mut self,
        qp: &mut Qp,
        (grh, payload): (Option<[u8; GRH_LEN]>, &[u8]),
        opcode: Opcode,
        fields: &[(Field, u32)],
    ) {
        let Some((pd, to)) = self.owner_of_receives(qp, 0) else { return };
        let Some(receive) = self.take_receive(qp, 0) else { return };
        let len = GRH_LEN + payload.len();
        let room = total_length(&receive.list);
        let store = |offset, bytes| self.keys.scatter(pd, &receive.list, offset, bytes);
        let stored = if len as u64 > room {
            Err((Syndrome::LocalLength, format!("{len} bytes came for its {room}")))
        } else {
            let stored = store(0, grh.as_slice().as_flattened());
            let stored = stored.and_then(|()| store(GRH_LEN as u64, payload));
            stored.map_err(|why| (Syndrome::LocalProtection, why))
        };
        if let Err((syndrome, why)) = stored {
            self.violation(format!("a receive of QP {:#x} ends in {syndrome:?}: {why}", qp.number));
            self.complete_in_error(to, Opcode::ReceiveError, receive.counter, syndrome);
            return self.enter_error(qp);
        }
        let own = [(cqe::byte_count, len as u32), (cqe::grh, grh.is_some().into())];
        self.complete(to, opcode, receive.counter, &[&own, fields].concat());
    }

    pub fn attach_to_group(&mut self, input: &[u8], _: &mut [u8]) -> Outcome {
        let group = Gid(attach_to_mcg_in::multicast_gid.array(input));
        self.on_qp((QP, attach_to_mcg_in::qpn.get(input)), |_, qp| {
            require!(qp.service == Service::Ud, BadParameter, "only a UD QP joins groups");
            require!(group.is_multicast(), BadParameter, "{group} is no multicast address");
            qp.groups.retain(|&other| other != group);
            qp.groups.push(group);
            Ok(())
        })
    }

    pub fn detach_from_group(&mut self, input: &[u8], _: &mut [u8]) -> Outcome {
        let group = Gid(detach_from_mcg_in::multicast_gid.array(input));
        self.on_qp((QP, detach_from_mcg_in::qpn.get(input)), |_, qp| {
            require!(qp.groups.contains(&group), BadResource, "the QP is not in that group");
            qp.groups.retain(|&other| other != group);
            Ok(())
        })
    }
}
