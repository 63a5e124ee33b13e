//! A queue pair: its states, and what its requester and responder share.

mod acknowledgements;
mod connectionless;
mod post;
mod receives;
mod requester;
mod responder;
mod responses;
mod retries;
mod windows;

use ibv_hermit::platform::Cycles;
use ibv_hermit::provider::QpSpec;
use ibv_hermit::{
    Access, AsyncEvent, Completion, Error, Mac, Peer, QpState, Result, SendFlags, Status,
    Transition, Transport,
};
use ibv_hermit_hal::ethernet::FrameSink;

use self::receives::Receives;
use self::requester::Requester;
use self::responder::Responder;
use crate::limits;
use crate::send_queue::SendQueue;
use crate::shared::Shared;
use crate::wire::{Packet, Psn, Route, Service};

/// The outcome of asking a QP to transmit one frame.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Step {
    Sent,
    NothingToSend,
    LinkFull,
}

pub struct Qp {
    number: u32,
    pd: u32,
    pub transport: Transport,
    pub state: QpState,
    access: Access,
    qkey: u32,
    send_cq: u32,
    /// Connected transports only, from RTR on.
    route: Option<Route>,
    peer_qp: u32,
    /// The path MTU in bytes: a power of two.
    mtu: u32,
    sends: SendQueue,
    pub receives: Receives,
    requester: Requester,
    responder: Responder,
    requests_turn: bool,
}

impl Qp {
    pub fn new(number: u32, spec: &QpSpec<'_, u32, u32>, shared: &Shared) -> Result<Self> {
        Ok(Self {
            number,
            pd: spec.pd,
            transport: spec.transport,
            state: QpState::Reset,
            access: Access::empty(),
            qkey: 0,
            send_cq: *spec.send_cq,
            route: None,
            peer_qp: 0,
            mtu: shared.config.active_mtu()?.bytes(),
            sends: SendQueue::new(spec.send, spec.max_inline)?,
            receives: Receives::new(number, spec, shared)?,
            requester: Requester::default(),
            responder: Responder::default(),
            requests_turn: false,
        })
    }

    #[inline]
    fn service(&self) -> Service {
        match self.transport {
            Transport::Uc => Service::Uc,
            Transport::Ud => Service::Ud,
            Transport::XrcSend | Transport::XrcReceive => Service::Xrc,
            _ => Service::Rc,
        }
    }

    #[inline]
    fn is_connected(&self) -> bool {
        !matches!(self.transport, Transport::Ud | Transport::RawPacket)
    }

    #[inline]
    fn takes_packets(&self) -> bool {
        matches!(self.state, QpState::ReadyToReceive | QpState::ReadyToSend)
    }

    pub fn expected_psn(&self) -> Psn {
        self.responder.expected
    }

    /// How many packets carry `length` bytes.
    #[inline]
    fn packets_for(&self, length: u32) -> u32 {
        (length.saturating_sub(1) >> self.mtu.trailing_zeros()) + 1
    }

    /// Applies a transition. `next_hop` is the MAC address of the first hop towards a new peer.
    pub fn modify(
        &mut self,
        transition: &Transition,
        next_hop: Mac,
        shared: &mut Shared,
    ) -> Result<()> {
        let state = self.state.after(transition)?;
        match *transition {
            Transition::Reset => self.reset(shared),
            Transition::Error => self.fail(Status::Flushed, shared),
            Transition::Init { port, access, qkey } => {
                crate::shared::check_port(port)?;
                self.access = access;
                self.qkey = qkey;
            }
            Transition::ReadyToReceive(peer) => match (peer, self.is_connected()) {
                (Some(peer), true) => self.connect(&peer, next_hop, shared)?,
                (None, false) => {}
                (None, true) => return Err(Error::Invalid("a connected queue pair needs a peer")),
                (Some(_), false) => return Err(Error::Invalid("this transport takes no peer")),
            },
            Transition::ReadyToSend { psn, retries, max_outstanding_reads } => {
                check_sequence(psn, max_outstanding_reads)?;
                self.requester =
                    Requester::new(psn, &retries, max_outstanding_reads, shared.config.hz)?;
            }
            _ => return Err(Error::Unsupported("this transition")),
        }
        self.state = state;
        Ok(())
    }

    fn connect(&mut self, peer: &Peer, next_hop: Mac, shared: &Shared) -> Result<()> {
        check_sequence(peer.psn, peer.max_incoming_reads)?;
        Error::check_limit("QP number", peer.qp_number.into(), 0xff_ffff)?;
        Error::check_limit("RNR timer code", peer.min_rnr_timer.into(), 31)?;
        let link_mtu = shared.config.active_mtu()?.bytes();
        Error::check_limit("path MTU", peer.mtu.bytes().into(), link_mtu.into())?;
        if peer.path.gid.is_multicast() {
            return Err(Error::Invalid("a connection cannot lead to a multicast group"));
        }
        let entropy = self.number.wrapping_mul(peer.qp_number | 1);
        self.route = Some(shared.route(&peer.path, peer.mtu, next_hop, entropy)?);
        self.responder = Responder::new(Psn::new(peer.psn.into()), peer)?;
        self.peer_qp = peer.qp_number;
        self.mtu = peer.mtu.bytes();
        Ok(())
    }

    pub fn reset(&mut self, shared: &mut Shared) {
        self.sends.requests.clear();
        self.receives.clear();
        shared.completions.purge(self.send_cq, self.number);
        shared.completions.purge(self.receives.cq, self.number);
        (self.requester, self.responder, self.route) = Default::default();
    }

    /// Moves the QP to the error state if it is connected over IPv4. Its pending responses are
    /// dropped too, since their source address is gone.
    pub fn lose_ipv4(&mut self, shared: &mut Shared) {
        if self.route.is_some_and(|route| route.is_ipv4()) {
            self.fail(Status::Flushed, shared);
            self.responder = Responder::default();
            shared.completions.raise(AsyncEvent::QpFatal(self.number));
        }
    }

    /// Enters the error state: the oldest request completes with `status`, and all others are
    /// flushed. Pending responses are still sent, or the peer would never learn why.
    #[cold]
    fn fail(&mut self, mut status: Status, shared: &mut Shared) {
        self.state = QpState::Error;
        self.requester = Requester::default();
        while !self.sends.requests.is_empty() {
            self.complete_oldest(status, shared);
            status = Status::Flushed;
        }
        self.receives.flush(&mut shared.completions);
    }

    #[inline(always)]
    fn complete_oldest(&mut self, status: Status, shared: &mut Shared) {
        let Some(request) = self.sends.requests.front() else { return };
        if request.flags.contains(SendFlags::SIGNALLED) || status != Status::Success {
            let id = request.id;
            let kind = request.kind;
            let length = request.length;
            let qp_number = self.number;
            let completion =
                Completion { id, status, kind, length, qp_number, ..Completion::default() };
            shared.completions.push(self.send_cq, completion, false);
        }
        self.sends.requests.pop_front();
    }

    /// Handles a packet addressed to this QP. Returns false if the QP drops it.
    #[inline(always)]
    pub fn receive(&mut self, packet: &Packet<'_>, shared: &mut Shared, now: Cycles) -> bool {
        let opcode = packet.header.opcode;
        if !self.takes_packets() || packet.header.qp_number != self.number {
            return false;
        }
        if opcode.is_of(Service::Ud) {
            return self.transport == Transport::Ud
                && !opcode.invalidates()
                && self.receive_datagram(packet, shared);
        }
        if !self.route.as_ref().is_some_and(|route| route.leads_to_source_of(packet)) {
            return false;
        }
        if opcode.is_of(Service::Uc) {
            let suits =
                self.transport == Transport::Uc && !opcode.is_response() && !opcode.invalidates();
            return suits && self.receive_unreliable(packet, shared);
        }
        let xrc_end = if opcode.is_response() { Transport::XrcSend } else { Transport::XrcReceive };
        let suits = (opcode.is_of(Service::Rc) && self.transport == Transport::Rc)
            || (opcode.is_of(Service::Xrc) && self.transport == xrc_end);
        if suits && opcode.is_response() {
            self.receive_response(packet, shared, now);
        } else if suits {
            self.receive_request(packet, shared);
        }
        suits
    }

    /// Sends one frame. A pending ACK goes before our own requests, since the peer is waiting for
    /// it. Read and atomic responses alternate with our requests, or two readers would starve each
    /// other. `yielding` means that other QPs get their turn after this frame.
    #[inline(always)]
    pub fn transmit(
        &mut self,
        sink: &mut impl FrameSink,
        shared: &mut Shared,
        now: Cycles,
        yielding: bool,
    ) -> Step {
        if !self.responder.responses.is_empty() {
            self.requests_turn ^= true;
            if self.requests_turn
                && self.transmit_any_request(sink, shared, now, yielding) == Step::Sent
            {
                return Step::Sent;
            }
            self.transmit_response(sink, shared)
        } else if self.responder.acknowledgement.is_some() {
            self.transmit_acknowledgement(sink, shared)
        } else {
            self.transmit_request(sink, shared, now, yielding)
        }
    }

    /// Whether there may be more to send than a plain ACK.
    #[inline]
    pub fn has_urgent_output(&self) -> bool {
        self.requester.cursor < self.sends.requests.len() || self.responder.has_urgent_output()
    }

    #[inline]
    pub fn owes_acknowledgement(&self) -> bool {
        self.responder.acknowledgement.is_some()
    }

    #[inline]
    pub fn has_output(&self) -> bool {
        self.requester.cursor < self.sends.requests.len() || self.responder.has_output()
    }
}

fn check_sequence(psn: u32, outstanding_reads: u8) -> Result<()> {
    Error::check_limit("PSN", psn.into(), 0xff_ffff)?;
    Error::check_limit(
        "outstanding read count",
        outstanding_reads.into(),
        limits::OUTSTANDING_READS.into(),
    )
}
