//! Turns the send queue of a connected queue pair into packets.

use ibv_hermit::platform::Cycles;
use ibv_hermit::{
    Access, CompletionKind, Destination, Operation, Result, Retries, SendFlags, Status, Transport,
};
use ibv_hermit_hal::ethernet::FrameSink;

use super::retries::Recovery;
use super::{Qp, Step};
use crate::send_queue::Request;
use crate::shared::Shared;
use crate::wire::{Header, Kind, Opcode, Psn, Service};

/// The requester's state. Its sequence numbers never wrap, and each is one past the packet that it
/// describes: `acknowledged <= next <= sent <= posted`.
#[derive(Default)]
pub struct Requester {
    pub acknowledged: u64,
    /// The packet to send next. A retransmission moves it back below `sent`.
    pub next: u64,
    pub sent: u64,
    pub posted: u64,
    /// One past the last packet that asked for an ACK or a response.
    pub awaited: u64,
    /// The position in the send queue of the request that `next` belongs to.
    pub cursor: usize,
    /// The number of outstanding reads and atomics before the cursor.
    pub fetches: u8,
    pub max_fetches: u8,
    pub recovery: Recovery,
}

impl Requester {
    pub fn new(psn: u32, retries: &Retries, max_fetches: u8, hz: u64) -> Result<Self> {
        let start = psn.into();
        Ok(Self {
            acknowledged: start,
            next: start,
            sent: start,
            posted: start,
            awaited: start,
            max_fetches,
            recovery: Recovery::new(retries, hz)?,
            ..Self::default()
        })
    }

    #[inline(always)]
    fn may_send(&self, request: &Request) -> bool {
        let fenced = request.flags.contains(SendFlags::FENCE) && self.fetches > 0;
        let too_many_fetches = request.fetches() && self.fetches >= self.max_fetches;
        let window_full = self.next - self.acknowledged >= self.recovery.window;
        !(self.recovery.paused || window_full || fenced || too_many_fetches)
    }

    /// Whether the next packet should set AckReq. Each ACK costs the peer a frame, so one is
    /// requested only if something waits for it: a completion, the window, a retransmission, or the
    /// timer while other QPs take their turns.
    #[inline(always)]
    fn wants_ack(&self, request: &Request, yielding: bool) -> bool {
        let after = self.next + 1;
        let completes = request.flags.contains(SendFlags::SIGNALLED) || !self.recovery.has_timer();
        (after == request.end && completes)
            || yielding
            || after - self.awaited.max(self.acknowledged) >= self.recovery.window / 4
            || (self.next < self.sent && (self.next == self.acknowledged || after == self.sent))
    }
}

/// The header of the packet at `offset` in a request, without the destination and AckReq.
#[inline(always)]
pub fn request_header(service: Service, request: &Request, sequence: u64, offset: u32) -> Header {
    let mut header = Header::new(Opcode::default(), 0, Psn::new(sequence));
    let last = sequence + 1 == request.end;
    let part = |kind, immediate| Opcode::part(service, kind, offset == 0, last, immediate);
    header.length = request.length - offset;
    header.opcode = match request.operation {
        Operation::SendWithImmediate(immediate) => {
            header.immediate = immediate;
            part(Kind::Send, true)
        }
        Operation::SendWithInvalidate(key) if last => {
            header.immediate = key;
            Opcode::invalidating(service, offset == 0)
        }
        Operation::Write(target) => {
            header.target = target;
            part(Kind::Write, false)
        }
        Operation::WriteWithImmediate(target, immediate) => {
            header.target = target;
            header.immediate = immediate;
            part(Kind::Write, true)
        }
        Operation::Read(source) => {
            header.target = source.offset(offset.into());
            Opcode::single(service, Kind::ReadRequest)
        }
        Operation::FetchAdd(target, addend) => {
            header.target = target;
            header.operand = addend;
            Opcode::single(service, Kind::FetchAdd)
        }
        Operation::CompareSwap { target, expected, new } => {
            header.target = target;
            header.expected = expected;
            header.operand = new;
            Opcode::single(service, Kind::CompareSwap)
        }
        _ => part(Kind::Send, false),
    };
    header.solicited = request.flags.contains(SendFlags::SOLICITED)
        && last
        && (header.opcode.kind() == Kind::Send || header.opcode.has_immediate());
    header
}

impl Qp {
    /// Sends the next request packet. RC writes and sends each get their own inlined copy of the
    /// transmit path, from which the compiler drops the other cases.
    #[inline(always)]
    pub(super) fn transmit_request(
        &mut self,
        sink: &mut impl FrameSink,
        shared: &mut Shared,
        now: Cycles,
        yielding: bool,
    ) -> Step {
        let Some(&request) = self.sends.requests.get(self.requester.cursor) else {
            return Step::NothingToSend;
        };

        match (self.transport, request.operation) {
            (Transport::Rc, Operation::Write(_)) => {
                let write = request.known_as(CompletionKind::Write);
                self.transmit_packet(Service::Rc, &write, sink, shared, now, yielding)
            }
            (Transport::Rc, Operation::Send) => {
                let send = request.known_as(CompletionKind::Send);
                self.transmit_packet(Service::Rc, &send, sink, shared, now, yielding)
            }
            _ => self.transmit_any_request(sink, shared, now, yielding),
        }
    }

    #[inline(never)]
    pub(super) fn transmit_any_request(
        &mut self,
        sink: &mut impl FrameSink,
        shared: &mut Shared,
        now: Cycles,
        yielding: bool,
    ) -> Step {
        if self.sends.requests.get(self.requester.cursor).is_some_and(Request::is_local) {
            self.change_windows(shared);
        }
        match self.sends.requests.get(self.requester.cursor) {
            None => Step::NothingToSend,
            Some(request) if request.is_local() => Step::NothingToSend,
            Some(_) if !self.is_connected() => self.transmit_connectionless(sink, shared),
            Some(&request) => {
                self.transmit_packet(self.service(), &request, sink, shared, now, yielding)
            }
        }
    }

    /// Sends the next packet of `request`, which is the one at the cursor.
    #[inline(always)]
    fn transmit_packet(
        &mut self,
        service: Service,
        request: &Request,
        sink: &mut impl FrameSink,
        shared: &mut Shared,
        now: Cycles,
        yielding: bool,
    ) -> Step {
        let requester = &self.requester;
        let Some(route) = self.route.as_ref().filter(|_| requester.may_send(request)) else {
            return Step::NothingToSend;
        };
        let Some(frame) = sink.buffer() else { return Step::LinkFull };

        let reliable = service != Service::Uc;
        let fetches = request.fetches();
        let end = request.end;
        let offset = (requester.next - request.first) as u32 * self.mtu;
        let mut header = request_header(service, request, requester.next, offset);
        header.qp_number = self.peer_qp;
        header.ack_request = reliable && (fetches || requester.wants_ack(request, yielding));
        if let Destination::Xrc(srq_number) = request.destination {
            header.srq_number = srq_number;
        }

        let domain = shared.regions.of(self.pd);
        let payload_len = if fetches { 0 } else { (request.length - offset).min(self.mtu) };
        let built = route.emit(
            frame,
            shared.config.crc,
            &header,
            payload_len as usize,
            #[inline(always)]
            |payload| {
                if fetches {
                    return self.sends.check(*request, domain, Access::LOCAL_WRITE);
                }
                if offset == 0 && payload_len < request.length {
                    // Check all the buffers first, so that nothing is sent if a later part would
                    // fail.
                    self.sends.check(*request, domain, Access::empty())?;
                }
                self.sends.gather(request, domain, offset, payload)
            },
        );
        let Ok(len) = built else {
            // Completions keep their order, so the error waits for the requests before it.
            if requester.cursor == 0 {
                self.fail(Status::LocalProtection, shared);
            }
            return Step::NothingToSend;
        };
        sink.commit(len);

        let requester = &mut self.requester;
        shared.counters.retransmitted += u64::from(requester.next < requester.sent);
        requester.next = if fetches { end } else { requester.next + 1 };
        requester.sent = requester.sent.max(requester.next);
        if reliable {
            requester.fetches += u8::from(fetches);
            requester.cursor += usize::from(requester.next == end);
            let first_request = header.ack_request && requester.awaited <= requester.acknowledged;
            if header.ack_request {
                requester.awaited = requester.next;
            }
            requester.recovery.note_sent(first_request, now);
        } else {
            requester.acknowledged = requester.next;
            if requester.next == end {
                self.complete_oldest(Status::Success, shared);
            }
        }
        Step::Sent
    }
}
