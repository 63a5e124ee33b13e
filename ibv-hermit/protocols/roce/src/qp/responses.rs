//! What the responder sends: read data, atomic results and acknowledgements.

use alloc::collections::VecDeque;
use core::convert::Infallible;

use ibv_hermit::fallible::reserved;
use ibv_hermit::{Access, AsyncEvent, RemoteAddress, Result, Status, Transport};
use ibv_hermit_hal::ethernet::FrameSink;

use super::{Qp, Step};
use crate::shared::Shared;
use crate::wire::{Header, Kind, Nak, Opcode, Psn, Service, Syndrome};

#[derive(Clone, Copy)]
enum Content {
    /// The data is fetched as each packet leaves.
    Read {
        source: RemoteAddress,
        length: u32,
        pd: u32,
    },
    Atomic {
        earlier: u64,
    },
}

#[derive(Clone, Copy)]
pub struct Response {
    psn: Psn,
    pub packets: u32,
    sent: u32,
    content: Content,
    repeated: bool,
}

impl Response {
    pub fn read(request: &Header, packets: u32, pd: u32) -> Self {
        let content = Content::Read { source: request.target, length: request.length, pd };
        Self { psn: request.psn, packets, sent: 0, content, repeated: false }
    }

    fn atomic(psn: Psn, earlier: u64) -> Self {
        Self { psn, packets: 1, sent: 0, content: Content::Atomic { earlier }, repeated: false }
    }

    fn overlaps(&self, other: &Self) -> bool {
        let ahead = other.psn - self.psn;
        -(other.packets as i32) < ahead && ahead < self.packets as i32
    }
}

/// The reads and atomics that are still to be answered, in sequence.
#[derive(Default)]
pub struct Responses {
    queue: VecDeque<Response>,
    /// The number of queued responses that answer duplicates. They do not count against `limit`.
    repeated: usize,
    /// The results of the latest atomics, kept so that a duplicate is answered without running
    /// twice.
    atomics: VecDeque<(Psn, u64)>,
    limit: usize,
}

impl Responses {
    pub fn new(max_incoming: u8) -> Result<Self> {
        // Linux and ConnectX requesters round their own limit up to a power of two.
        let limit =
            if max_incoming == 0 { 0 } else { usize::from(max_incoming).next_power_of_two() };
        Ok(Self {
            queue: reserved(2 * limit)?.into(),
            repeated: 0,
            atomics: reserved(limit)?.into(),
            limit,
        })
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub fn has_room(&self) -> bool {
        self.queue.len() - self.repeated < self.limit
    }

    pub fn push(&mut self, response: Response) {
        self.queue.push_back(response);
    }

    pub fn push_atomic(&mut self, psn: Psn, earlier: u64) {
        if self.atomics.len() == self.limit {
            self.atomics.pop_front();
        }
        self.atomics.push_back((psn, earlier));
        self.push(Response::atomic(psn, earlier));
    }

    /// Answers a request again, in place of whatever is left of its earlier answer.
    pub fn repeat(&mut self, response: Response) {
        self.queue.retain(|queued| !queued.overlaps(&response));
        self.repeated = self.queue.iter().filter(|queued| queued.repeated).count();
        if self.repeated < self.limit {
            let position = self.queue.partition_point(|queued| queued.psn - response.psn < 0);
            self.queue.insert(position, Response { repeated: true, ..response });
            self.repeated += 1;
        }
    }

    pub fn repeat_atomic(&mut self, psn: Psn) {
        if let Some(&(_, earlier)) = self.atomics.iter().rfind(|(executed, _)| *executed == psn) {
            self.repeat(Response::atomic(psn, earlier));
        }
    }

    fn note_packet_sent(&mut self) {
        let Some(oldest) = self.queue.front_mut() else { return };
        oldest.sent += 1;
        if oldest.sent == oldest.packets {
            self.repeated -= usize::from(oldest.repeated);
            self.queue.pop_front();
        }
    }
}

impl Qp {
    #[inline(always)]
    pub(super) fn transmit_acknowledgement(
        &mut self,
        sink: &mut impl FrameSink,
        shared: &Shared,
    ) -> Step {
        let service = if self.transport == Transport::Rc { Service::Rc } else { Service::Xrc };
        let opcode = Opcode::single(service, Kind::Acknowledge);
        let (Some(route), responder) = (&self.route, &mut self.responder) else {
            return Step::NothingToSend;
        };
        let Some(frame) = sink.buffer() else { return Step::LinkFull };
        let syndrome = responder.acknowledgement.take().unwrap_or_default();
        let expected = responder.expected;
        let psn = if syndrome == Syndrome::Ack { expected.previous() } else { expected };
        let header =
            Header { syndrome, msn: responder.msn, ..Header::new(opcode, self.peer_qp, psn) };
        let Ok(len) = route.emit(frame, shared.config.crc, &header, 0, |_| Ok::<_, Infallible>(()));
        sink.commit(len);
        Step::Sent
    }

    /// Sends one packet of the oldest read or atomic that is still to be answered.
    #[inline(never)]
    pub(super) fn transmit_response(
        &mut self,
        sink: &mut impl FrameSink,
        shared: &mut Shared,
    ) -> Step {
        let service = self.service();
        let responder = &mut self.responder;
        let (Some(route), Some(&Response { psn, packets, sent, content, .. })) =
            (&self.route, responder.responses.queue.front())
        else {
            return Step::NothingToSend;
        };
        let Some(frame) = sink.buffer() else { return Step::LinkFull };
        responder.responses.note_packet_sent();

        let mut header = Header::new(Opcode::default(), self.peer_qp, psn + sent);
        header.msn = responder.msn;
        let (data, data_len, data_pd) = match content {
            Content::Read { source, length, pd } => {
                let first = sent == 0;
                let last = sent + 1 == packets;
                let offset = sent * self.mtu;
                header.opcode = Opcode::part(service, Kind::ReadResponse, first, last, false);
                (source.offset(offset.into()), self.mtu.min(length - offset), pd)
            }
            Content::Atomic { earlier } => {
                header.opcode = Opcode::single(service, Kind::AtomicAcknowledge);
                header.operand = earlier;
                (RemoteAddress::default(), 0, self.pd)
            }
        };
        let domain = shared.regions.through(self.number, data_pd);
        let fill = |payload: &mut [u8]| domain.read(data, payload, Access::REMOTE_READ);
        let Ok(len) = route.emit(frame, shared.config.crc, &header, data_len as usize, fill) else {
            return self.abandon_read(header.psn, sink, shared);
        };
        sink.commit(len);
        Step::Sent
    }

    /// Ends a read with a NAK, because its region was deregistered during the response.
    #[cold]
    fn abandon_read(&mut self, psn: Psn, sink: &mut impl FrameSink, shared: &mut Shared) -> Step {
        let responder = &mut self.responder;
        responder.responses.queue.clear();
        responder.expected = psn;
        responder.acknowledgement = Some(Syndrome::Nak(Nak::RemoteAccess));
        shared.completions.raise(AsyncEvent::QpAccessError(self.number));
        self.fail(Status::Flushed, shared);
        self.transmit_acknowledgement(sink, shared)
    }
}
