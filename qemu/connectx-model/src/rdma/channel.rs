//! One connection on the software transport.

use std::collections::{BTreeMap, VecDeque};
use std::net::{IpAddr, Ipv4Addr};

use ibv_hermit::provider::{QpSpec, SrqSpec};
use ibv_hermit::{
    Access, Counters, Destination, Features, Gid, Mac, Operation, Payload, Peer, QpState,
    QueueSize, ReceiveRequest, Result, Retries, SendFlags, SendRequest, Sge, Transition, Transport,
};
use ibv_hermit_hal::ethernet::{FrameSink, max_frame_len};
use ibv_hermit_roce::crc::Crc;
use ibv_hermit_roce::wire::{Endpoint, Kind, Packet};
use ibv_hermit_roce::{Config, Engine, limits};

use super::address::Way;
use super::view::{Buffer, Prelude, SIDE_CHANNEL, View};
use super::wqe::Ticket;
use crate::Nanoseconds;
use crate::completions::Reporter;
use crate::keys::total_length;
use crate::rings::Receive;

pub const CRC: Crc = Crc::Table;
/// Room for a path MTU of 4096. The port's own MTU is checked elsewhere.
const LINK_MTU: u16 = 4200;
/// The most requests in the transport at once. Each may have two preludes.
const IN_FLIGHT: usize = 64;
const DEPTH: u32 = 3 * IN_FLIGHT as u32;
/// Frames that a QP sends before the next has its turn.
pub const TURN: u32 = 16;
/// The key of the receive buffer. Send requests use higher keys.
pub const RECEIVE: u32 = 0;

/// One connection's engine, with a single QP and at most one posted receive. The model takes that
/// receive from the driver's queue only when a packet needs it.
pub struct Channel {
    pub engine: Engine,
    pub qp: u32,
    pub cq: u32,
    pub view: View,
    pub way: Way,
    pub peer_qp: u32,
    /// DC initiators only: the number that the target answers to, and its key.
    pub session: u32,
    pub dc_key: u64,
    transport: Transport,
    pub in_flight: VecDeque<(u32, Ticket)>,
    pub receive: Option<(Reporter, u16)>,
    /// XRC and DC: the engine's queue for each protection domain.
    srqs: BTreeMap<u32, u32>,
    last_key: u32,
    /// What the QP's counter set has been told.
    pub counted: Counters,
}

/// Frames as they are built.
pub struct Frames {
    next: Vec<u8>,
    pub built: Vec<Vec<u8>>,
}

impl FrameSink for Frames {
    fn buffer(&mut self) -> Option<&mut [u8]> {
        self.next.resize(max_frame_len(LINK_MTU), 0);
        Some(&mut self.next)
    }

    fn commit(&mut self, len: usize) {
        self.built.push(self.next[..len].into());
    }
}

impl Channel {
    /// Opens a channel whose QP is ready to receive.
    pub fn open(transport: Transport, pd: u32, way: Way, peer: Peer, view: View) -> Result<Self> {
        let ipv4 = Gid::from(way.local.ip).to_ipv4().unwrap_or(Ipv4Addr::UNSPECIFIED);
        let local = Endpoint { mac: way.local.mac, ip: ipv4 };
        let config = Config { local, ethernet_mtu: LINK_MTU, hz: 1_000_000_000, crc: CRC };
        let mut engine = Engine::new(config)?;
        if let IpAddr::V6(address) = way.local.ip {
            engine.set_ipv6(address);
        }
        engine.set_foreign_memory(Box::new(view.clone()));
        let cq = engine.completions().create(DEPTH + 1, None)?;
        let qp = engine.create_qp(&QpSpec {
            pd,
            transport,
            send_cq: &cq,
            receive_cq: &cq,
            send: QueueSize::new(DEPTH),
            receive: QueueSize::new(1),
            max_inline: Prelude::MAX_LEN,
            srq: None,
            xrc_domain: Some(0),
            features: Features::empty(),
        })?;
        // The view checks the QP's rights, which the driver may change at any time.
        let init = Transition::Init { port: 1, access: Access::all(), qkey: 0 };
        for transition in [init, Transition::ReadyToReceive(Some(peer))] {
            engine.modify_qp(qp, &transition, way.remote.mac)?;
        }
        Ok(Self {
            engine,
            qp,
            cq,
            view,
            way,
            peer_qp: peer.qp_number,
            session: 0,
            dc_key: 0,
            transport,
            in_flight: VecDeque::new(),
            receive: None,
            srqs: BTreeMap::new(),
            last_key: RECEIVE,
            counted: Counters::default(),
        })
    }

    pub fn start(&mut self, psn: u32, retries: Retries, max_outstanding_reads: u8) -> Result<()> {
        let transition = Transition::ReadyToSend { psn, retries, max_outstanding_reads };
        self.engine.modify_qp(self.qp, &transition, Mac::default())
    }

    pub fn fail(&mut self) {
        let failed = self.engine.modify_qp(self.qp, &Transition::Error, Mac::default());
        failed.expect("every state leads to the error state");
    }

    pub fn has_failed(&self) -> bool {
        self.engine.qp_state(self.qp) == QpState::Error
    }

    pub fn has_room(&self) -> bool {
        self.in_flight.len() < IN_FLIGHT
    }

    /// Posts a request. Its preludes have the same id, and give a completion only if they fail.
    pub fn post(
        &mut self,
        ticket: Ticket,
        preludes: &[Prelude],
        (operation, flags, destination): (Operation, SendFlags, Destination),
        (buffer, length): (Buffer, u32),
    ) {
        self.last_key = self.last_key.checked_add(1).unwrap_or(RECEIVE + 1);
        let key = self.last_key;
        let id = self.last_key.into();
        self.view.state().buffers.insert(key, buffer);
        self.in_flight.push_back((key, ticket));
        let preludes: Vec<_> = preludes.iter().map(Prelude::to_bytes).collect();
        let before = preludes.iter().map(|bytes| {
            SendRequest::new(id, Operation::Write(SIDE_CHANNEL), Payload::Inline(bytes))
                .to(destination)
        });
        let payload = Payload::Buffer(Sge { address: 0, length, key });
        let flags = flags | SendFlags::SIGNALLED;
        let request = SendRequest { id, operation, payload, flags, destination };
        let posted = self.engine.post_send(self.qp, before.chain([request]));
        posted.expect("the request was checked against the transport when it was parsed");
    }

    /// Whether this packet will consume a receive, and none is posted.
    pub fn needs_receive(&self, packet: &Packet<'_>) -> bool {
        let opcode = packet.header.opcode;
        let takes_one = match opcode.kind() {
            Kind::Send => opcode.is_first(),
            _ => opcode.has_immediate(),
        };
        let in_turn = self.transport == Transport::Uc
            || packet.header.psn == self.engine.expected_psn(self.qp);
        takes_one && in_turn && self.receive.is_none() && !self.has_failed()
    }

    /// The SRQ number that an XRC packet must carry for its keys to be checked against `pd`.
    pub fn srq_of(&mut self, pd: u32) -> u32 {
        let spec = SrqSpec { pd, size: QueueSize::new(1), xrc: Some((0, &self.cq)) };
        let create = || self.engine.create_srq(&spec).expect("one entry is within the limits");
        *self.srqs.entry(pd).or_insert_with(create)
    }

    pub fn lend_receive(
        &mut self,
        Receive { counter, list }: Receive,
        (pd, to): (u32, Reporter),
        is_for_cqe: bool,
    ) {
        let length = total_length(&list).min(limits::MESSAGE.into()) as u32;
        let buffer =
            if is_for_cqe { Buffer::ForCqe(Vec::new()) } else { Buffer::List { pd, list } };
        self.view.state().buffers.insert(RECEIVE, buffer);
        self.receive = Some((to, counter));
        let payload = Payload::Buffer(Sge { address: 0, length, key: RECEIVE });
        let request = [ReceiveRequest { id: RECEIVE.into(), payload }];
        let posted = if self.transport == Transport::XrcReceive {
            let srq = self.srq_of(pd);
            self.engine.post_srq_receive(srq, request)
        } else {
            self.engine.post_receive(self.qp, request)
        };
        posted.expect("the transport has no other receive");
    }

    pub fn transmit(&mut self, now: Nanoseconds) -> Vec<Vec<u8>> {
        let mut frames = Frames { next: Vec::new(), built: Vec::new() };
        self.engine.transmit(&mut frames, now, if self.way.mbps == 0 { TURN } else { 1 });
        frames.built
    }
}
