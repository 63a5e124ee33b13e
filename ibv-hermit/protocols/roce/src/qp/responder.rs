//! Executes the requests that arrive on a connected queue pair.

use ibv_hermit::{Access, AsyncEvent, CompletionKind, Peer, RemoteAddress, Result, Status};

use super::Qp;
use super::responses::{Response, Responses};
use crate::limits;
use crate::memory::Denied;
use crate::shared::Shared;
use crate::wire::{Header, Kind, Nak, Packet, Psn, Syndrome};

/// A send or write of which more packets must follow.
#[derive(Clone, Copy)]
struct Message {
    kind: Kind,
    received: u32,
    /// Writes only.
    target: RemoteAddress,
    length: u32,
}

/// Why a request was not executed.
enum Refusal {
    NoReceive,
    Invalid,
    Access,
    /// The posted receive is at fault, and completes with this status.
    Receive(Status),
}

impl From<Denied> for Refusal {
    fn from(Denied: Denied) -> Self {
        Self::Access
    }
}

fn valid(condition: bool) -> Result<(), Refusal> {
    if condition { Ok(()) } else { Err(Refusal::Invalid) }
}

#[derive(Default)]
pub struct Responder {
    pub expected: Psn,
    pub msn: u32,
    message: Option<Message>,
    /// A NAK has asked the requester to retransmit, so later packets still in flight are ignored.
    awaiting_retry: bool,
    rnr_delay_code: u8,
    /// The pending ACK or NAK, which covers everything so far. It is sent after `responses`.
    pub acknowledgement: Option<Syndrome>,
    pub responses: Responses,
}

impl Responder {
    pub fn new(expected: Psn, peer: &Peer) -> Result<Self> {
        let responses = Responses::new(peer.max_incoming_reads)?;
        Ok(Self { expected, responses, rnr_delay_code: peer.min_rnr_timer, ..Self::default() })
    }

    #[inline]
    pub fn has_output(&self) -> bool {
        self.acknowledgement.is_some() || !self.responses.is_empty()
    }

    #[inline]
    pub fn has_urgent_output(&self) -> bool {
        !self.responses.is_empty() || self.acknowledgement.is_some_and(|due| due != Syndrome::Ack)
    }
}

impl Qp {
    #[inline(always)]
    pub(super) fn receive_request(&mut self, packet: &Packet<'_>, shared: &mut Shared) {
        let header = &packet.header;
        let ahead = header.psn - self.responder.expected;
        if ahead < 0 {
            return self.answer_duplicate(&{ *header }, shared);
        }
        if ahead > 0 {
            shared.counters.out_of_sequence += 1;
            if !core::mem::replace(&mut self.responder.awaiting_retry, true) {
                self.responder.acknowledgement = Some(Syndrome::Nak(Nak::Sequence));
            }
            return;
        }
        match self.execute(packet, shared) {
            Ok(()) => {
                let responder = &mut self.responder;
                responder.awaiting_retry = false;
                // A read or atomic response acknowledges all earlier packets, so it needs no ACK. A
                // NAK that has not been sent yet is now obsolete.
                let due = matches!(header.opcode.kind(), Kind::Send | Kind::Write)
                    && (header.ack_request || responder.acknowledgement.is_some());
                responder.acknowledgement = due.then_some(Syndrome::Ack);
            }
            Err(refusal) => self.refuse(refusal, shared),
        }
    }

    #[cold]
    fn refuse(&mut self, refusal: Refusal, shared: &mut Shared) {
        let nak = match refusal {
            Refusal::NoReceive => {
                shared.counters.rnr_naks += 1;
                self.responder.awaiting_retry = true;
                self.responder.acknowledgement =
                    Some(Syndrome::NotReady(self.responder.rnr_delay_code));
                return;
            }
            Refusal::Invalid => {
                shared.completions.raise(AsyncEvent::QpInvalidRequest(self.number));
                Nak::InvalidRequest
            }
            Refusal::Access => {
                shared.completions.raise(AsyncEvent::QpAccessError(self.number));
                Nak::RemoteAccess
            }
            Refusal::Receive(status) => {
                self.receives.fail(status, &mut shared.completions);
                if status == Status::LocalLength {
                    Nak::InvalidRequest
                } else {
                    Nak::RemoteOperation
                }
            }
        };
        self.responder.acknowledgement = Some(Syndrome::Nak(nak));
        self.fail(Status::Flushed, shared);
    }

    /// UC never answers: a message with a gap or a fault is dropped, and the next starts afresh.
    #[inline]
    pub(super) fn receive_unreliable(&mut self, packet: &Packet<'_>, shared: &mut Shared) -> bool {
        let header = &packet.header;
        if header.opcode.is_first() || header.psn != self.responder.expected {
            self.responder.message = None;
        }
        self.responder.expected = header.psn;
        let allowed = valid(matches!(header.opcode.kind(), Kind::Send | Kind::Write));
        let Err(refusal) = allowed.and_then(|()| self.execute(packet, shared)) else { return true };
        self.responder.message = None;
        if let Refusal::Receive(status) = refusal {
            self.receives.fail(status, &mut shared.completions);
            self.fail(Status::Flushed, shared);
        }
        false
    }

    #[inline(always)]
    fn execute(&mut self, packet: &Packet<'_>, shared: &mut Shared) -> Result<(), Refusal> {
        let header = &packet.header;
        let opcode = header.opcode;
        let len = packet.payload.len() as u32;
        let pd = self.receives.pd_for(header, shared).ok_or(Refusal::Invalid)?;
        let mut message = match self.responder.message {
            None if opcode.is_first() => Message {
                kind: opcode.kind(),
                received: 0,
                target: header.target,
                length: header.length,
            },
            Some(open) if !opcode.is_first() && open.kind == opcode.kind() && len > 0 => open,
            _ => return Err(Refusal::Invalid),
        };
        valid(len == self.mtu || (len < self.mtu && opcode.is_last()))?;

        let mut packets = 1;
        match message.kind {
            Kind::Send => self.execute_send(packet, &message, pd, shared)?,
            Kind::Write => self.execute_write(packet, &message, pd, shared)?,
            Kind::ReadRequest => {
                valid(len == 0 && self.responder.responses.has_room())?;
                let response = self.read_response(header, pd, shared)?;
                packets = response.packets;
                self.responder.responses.push(response);
            }
            Kind::CompareSwap | Kind::FetchAdd => {
                valid(len == 0 && self.responder.responses.has_room())?;
                self.execute_atomic(header, pd, shared)?;
            }
            _ => return Err(Refusal::Invalid),
        }

        message.received += len;
        let responder = &mut self.responder;
        responder.message = (!opcode.is_last()).then_some(message);
        responder.msn = responder.msn.wrapping_add(opcode.is_last().into());
        responder.expected = responder.expected + packets;
        Ok(())
    }

    #[inline(always)]
    fn execute_send(
        &mut self,
        packet: &Packet<'_>,
        message: &Message,
        pd: u32,
        shared: &mut Shared,
    ) -> Result<(), Refusal> {
        let header = &packet.header;
        if header.opcode.is_first() && !self.receives.take(header.srq_number, shared) {
            return Err(Refusal::NoReceive);
        }
        if header.opcode.invalidates() {
            valid(shared.regions.invalidate(pd, header.immediate).is_ok())?;
        }
        self.receives
            .fill(message.received, packet.payload, &shared.regions)
            .map_err(Refusal::Receive)?;
        if header.opcode.is_last() {
            let length = message.received + packet.payload.len() as u32;
            self.receives.succeed(CompletionKind::Receive, length, header, &mut shared.completions);
        }
        Ok(())
    }

    #[inline(always)]
    fn execute_write(
        &mut self,
        packet: &Packet<'_>,
        message: &Message,
        pd: u32,
        shared: &mut Shared,
    ) -> Result<(), Refusal> {
        let header = &packet.header;
        let received = message.received + packet.payload.len() as u32;
        valid(self.access.contains(Access::REMOTE_WRITE) && message.length <= limits::MESSAGE)?;
        valid(if header.opcode.is_last() {
            received == message.length
        } else {
            received < message.length
        })?;
        // Check the whole range first, so that a write that overruns its region changes nothing and
        // consumes no receive.
        if (header.opcode.is_first() && !header.opcode.is_last()) || header.opcode.has_immediate() {
            shared.regions.through(self.number, pd).check(
                message.target,
                message.length,
                Access::REMOTE_WRITE,
            )?;
        }
        if header.opcode.has_immediate() && !self.receives.take(header.srq_number, shared) {
            return Err(Refusal::NoReceive);
        }
        let place = message.target.offset(message.received.into());
        shared.regions.through(self.number, pd).write(
            place,
            packet.payload,
            Access::REMOTE_WRITE,
        )?;
        if header.opcode.has_immediate() {
            self.receives.succeed(
                CompletionKind::ReceiveWrite,
                received,
                header,
                &mut shared.completions,
            );
        }
        Ok(())
    }

    fn read_response(
        &self,
        header: &Header,
        pd: u32,
        shared: &Shared,
    ) -> Result<Response, Refusal> {
        valid(self.access.contains(Access::REMOTE_READ) && header.length <= limits::MESSAGE)?;
        shared.regions.through(self.number, pd).check(
            header.target,
            header.length,
            Access::REMOTE_READ,
        )?;
        Ok(Response::read(header, self.packets_for(header.length), pd))
    }

    fn execute_atomic(&mut self, header: &Header, pd: u32, shared: &Shared) -> Result<(), Refusal> {
        valid(
            self.access.contains(Access::REMOTE_ATOMIC) && header.target.address.is_multiple_of(8),
        )?;
        let earlier = shared.regions.through(self.number, pd).update(header.target, |word| {
            match header.opcode.kind() {
                Kind::FetchAdd => word.wrapping_add(header.operand),
                _ if word == header.expected => header.operand,
                _ => word,
            }
        })?;
        self.responder.responses.push_atomic(header.psn, earlier);
        Ok(())
    }

    /// Answers a duplicate request. Only a read is executed again. An invalid duplicate is dropped
    /// without an error, since it may be very old.
    #[cold]
    fn answer_duplicate(&mut self, header: &Header, shared: &mut Shared) {
        shared.counters.duplicates += 1;
        match header.opcode.kind() {
            Kind::Send | Kind::Write => {
                self.responder.acknowledgement.get_or_insert(Syndrome::Ack);
            }
            Kind::ReadRequest => {
                if let Some(pd) = self.receives.pd_for(header, shared)
                    && let Ok(response) = self.read_response(header, pd, shared)
                    && response.packets as i32 <= self.responder.expected - header.psn
                {
                    self.responder.responses.repeat(response);
                }
            }
            Kind::CompareSwap | Kind::FetchAdd => {
                self.responder.responses.repeat_atomic(header.psn)
            }
            _ => {}
        }
    }
}
