//! Where a queue pair's receives come from, and the one that is being filled.

use alloc::vec::Vec;

use ibv_hermit::fallible::reserved;
use ibv_hermit::provider::QpSpec;
use ibv_hermit::{
    Access, AsyncEvent, Completion, CompletionKind, Error, ReceiveRequest, Result, Sge, Status,
    Transport,
};

use crate::completions::Completions;
use crate::limits;
use crate::memory::Regions;
use crate::receive_queue::ReceiveQueue;
use crate::shared::Shared;
use crate::wire::{Header, Service};

enum Source {
    Own(ReceiveQueue),
    Shared(u32),
    /// Each request names a shared receive queue of this domain.
    XrcDomain(u32),
    Nothing,
}

#[derive(Clone, Copy)]
struct Current {
    id: u64,
    srq: Option<u32>,
    pd: u32,
    cq: u32,
}

pub struct Receives {
    source: Source,
    qp_number: u32,
    pd: u32,
    pub cq: u32,
    /// The receive being filled. If an unreliable message is cut short, the next message reuses it.
    current: Option<Current>,
    sges: Vec<Sge>,
}

impl Receives {
    pub(super) fn new(
        qp_number: u32,
        spec: &QpSpec<'_, u32, u32>,
        shared: &Shared,
    ) -> Result<Self> {
        let source = match (spec.transport, spec.srq) {
            (Transport::XrcSend, None) => Source::Nothing,
            (Transport::XrcReceive, None) => Source::XrcDomain(
                spec.xrc_domain.ok_or(Error::Invalid("an XRC receiver needs an XRC domain"))?,
            ),
            (Transport::Rc | Transport::Uc | Transport::Ud | Transport::RawPacket, srq) => {
                match srq {
                    None => Source::Own(ReceiveQueue::new(spec.receive)?),
                    Some(&srq) if shared.srqs[srq as usize].xrc.is_none() => Source::Shared(srq),
                    Some(_) => return Err(Error::Invalid("an XRC queue serves only XRC senders")),
                }
            }
            (Transport::XrcSend | Transport::XrcReceive, Some(_)) => {
                return Err(Error::Invalid("an XRC queue pair has no receive queue to replace"));
            }
            _ => return Err(Error::Unsupported("this transport")),
        };
        let sges = reserved(limits::SGES as usize)?;
        Ok(Self { source, qp_number, pd: spec.pd, cq: *spec.receive_cq, current: None, sges })
    }

    #[inline]
    pub(super) fn post(&mut self, request: &ReceiveRequest<'_>) -> Result<()> {
        match &mut self.source {
            Source::Own(queue) => queue.push(request),
            _ => Err(Error::Invalid("the queue pair has no receive queue of its own")),
        }
    }

    /// The PD against which a request's keys are checked. On XRC this is the PD of the SRQ that the
    /// request names, or `None` if that SRQ is not in the XRC domain.
    #[inline(always)]
    pub(super) fn pd_for(&self, header: &Header, shared: &Shared) -> Option<u32> {
        let (true, &Source::XrcDomain(domain)) = (header.opcode.is_of(Service::Xrc), &self.source)
        else {
            return Some(self.pd);
        };
        let srq = shared.srqs.get(header.srq_number as usize)?;
        (srq.xrc?.0 == domain).then_some(srq.pd)
    }

    /// Makes a receive current, or returns false if none is posted.
    #[inline]
    pub(super) fn take(&mut self, xrc_srq: u32, shared: &mut Shared) -> bool {
        if self.current.is_some() {
            return true;
        }
        let (queue, srq, pd, cq) = match &mut self.source {
            Source::Own(queue) => (queue, None, self.pd, self.cq),
            Source::Nothing => return false,
            source => {
                let number = if let Source::Shared(number) = source { *number } else { xrc_srq };
                let srq = &mut shared.srqs[number as usize];
                if (1..=srq.limit as usize).contains(&srq.queue.len()) {
                    srq.limit = 0;
                    shared.completions.raise(AsyncEvent::SrqLimit(number));
                }
                (&mut srq.queue, Some(number), srq.pd, srq.xrc.map_or(self.cq, |(_, cq)| cq))
            }
        };
        self.current = queue.pop(&mut self.sges).map(|id| Current { id, srq, pd, cq });
        shared.receives_ran_out |= self.current.is_some() && queue.is_empty();
        self.current.is_some()
    }

    /// Copies into the current receive. It touches nothing unless `bytes` fit.
    #[inline]
    pub(super) fn fill(&self, offset: u32, bytes: &[u8], regions: &Regions) -> Result<(), Status> {
        let domain = regions.of(self.current.ok_or(Status::LocalProtection)?.pd);
        let room: u64 = self.sges.iter().map(|sge| u64::from(sge.length)).sum();
        if u64::from(offset) + bytes.len() as u64 > room.min(limits::MESSAGE.into()) {
            return Err(Status::LocalLength);
        }
        domain
            .check_list(&self.sges, Access::LOCAL_WRITE)
            .and_then(|()| domain.scatter(&self.sges, offset, bytes))
            .map_err(|_| Status::LocalProtection)
    }

    /// Completes the current receive with what the message's last packet says.
    #[inline(always)]
    pub(super) fn succeed(
        &mut self,
        kind: CompletionKind,
        length: u32,
        last: &Header,
        completions: &mut Completions,
    ) {
        let immediate =
            (last.opcode.has_immediate() || last.opcode.invalidates()).then_some(last.immediate);
        let kind = if last.opcode.invalidates() { CompletionKind::ReceiveInvalidate } else { kind };
        let completion = Completion {
            kind,
            length,
            immediate,
            source_qp: last.source_qp,
            ..Completion::default()
        };
        self.complete(completion, last.solicited, completions);
    }

    pub(super) fn fail(&mut self, status: Status, completions: &mut Completions) {
        let completion =
            Completion { status, kind: CompletionKind::Receive, ..Completion::default() };
        self.complete(completion, false, completions);
    }

    #[inline]
    fn complete(&mut self, completion: Completion, solicited: bool, completions: &mut Completions) {
        if let Some(Current { id, cq, .. }) = self.current.take() {
            completions.push(
                cq,
                Completion { id, qp_number: self.qp_number, ..completion },
                solicited,
            );
        }
    }

    /// Flushes the current receive and the QP's own queue. Receives in an SRQ stay there for the
    /// other QPs.
    pub(super) fn flush(&mut self, completions: &mut Completions) {
        self.fail(Status::Flushed, completions);
        while let Source::Own(queue) = &mut self.source
            && let Some(id) = queue.pop(&mut self.sges)
        {
            self.current = Some(Current { id, srq: None, pd: self.pd, cq: self.cq });
            self.fail(Status::Flushed, completions);
        }
    }

    pub(super) fn clear(&mut self) {
        self.current = None;
        if let Source::Own(queue) = &mut self.source {
            queue.clear();
        }
    }

    /// Drops the current receive if it came from `srq`. An XRC SRQ can be destroyed in the middle
    /// of a message, since no QP keeps it alive.
    pub fn forget_srq(&mut self, srq: u32) {
        self.current.take_if(|current| current.srq == Some(srq));
    }
}
