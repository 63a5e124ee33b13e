//! Posted sends, writes, reads and atomics, kept until they complete.

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::ops::Range;

use ibv_hermit::{
    CompletionKind, Destination, Error, Operation, Payload, QueueSize, Result, SendFlags,
    SendRequest, Sge, filled, reserved,
};

use crate::limits;
use crate::memory::{Denied, Domain};
use crate::receive_queue::check_size;

#[derive(Clone, Copy)]
pub struct Request {
    pub id: u64,
    pub operation: Operation,
    pub destination: Destination,
    pub flags: SendFlags,
    pub kind: CompletionKind,
    pub length: u32,
    /// Its sequence numbers, counted without wrapping. A read takes one for each response.
    pub first: u64,
    pub end: u64,
    /// Its place in the queue's stores of lists and inline bytes.
    slot: u32,
    sge_count: u8,
    inline: bool,
}

impl Request {
    /// Whether the responder answers with data, so that no plain ACK can complete it.
    #[inline]
    pub fn fetches(&self) -> bool {
        !matches!(self.kind, CompletionKind::Send | CompletionKind::Write)
    }
}

#[inline]
pub fn kind_of(operation: &Operation) -> Result<CompletionKind> {
    Ok(match operation {
        Operation::Send | Operation::SendWithImmediate(_) => CompletionKind::Send,
        Operation::Write(_) | Operation::WriteWithImmediate(..) => CompletionKind::Write,
        Operation::Read(_) => CompletionKind::Read,
        Operation::FetchAdd(..) => CompletionKind::FetchAdd,
        Operation::CompareSwap { .. } => CompletionKind::CompareSwap,
        _ => return Err(Error::Unsupported("this operation")),
    })
}

pub struct SendQueue {
    pub requests: VecDeque<Request>,
    sges: Vec<Sge>,
    inline: Vec<u8>,
    size: QueueSize,
    max_inline: u32,
    next_slot: u32,
}

impl SendQueue {
    pub fn new(size: QueueSize, max_inline: u32) -> Result<Self> {
        check_size(size)?;
        Error::check_limit("inline size", max_inline.into(), limits::INLINE.into())?;
        Ok(Self {
            requests: reserved(size.depth as usize)?.into(),
            sges: filled((size.depth * size.max_sge) as usize, Sge::default())?,
            inline: filled((size.depth * max_inline) as usize, 0)?,
            size,
            max_inline,
            next_slot: 0,
        })
    }

    /// Queues a request whose length has been checked.
    #[inline]
    pub fn push(
        &mut self,
        request: &SendRequest<'_>,
        kind: CompletionKind,
        sequence: Range<u64>,
    ) -> Result<()> {
        if self.requests.len() == self.size.depth as usize {
            return Err(Error::QueueFull);
        }
        let (slot, sges) = (self.next_slot, request.payload.sges());
        if let Payload::Inline(bytes) = request.payload {
            Error::check_limit("inline length", bytes.len() as u64, self.max_inline.into())?;
            self.inline[(slot * self.max_inline) as usize..][..bytes.len()].copy_from_slice(bytes);
        } else {
            Error::check_limit("gather list length", sges.len() as u64, self.size.max_sge.into())?;
            let store = &mut self.sges[(slot * self.size.max_sge) as usize..];
            // A copy of unknown length is a call, which costs more than the usual single entry.
            match sges {
                [only] => store[0] = *only,
                _ => store[..sges.len()].copy_from_slice(sges),
            }
        }
        self.next_slot = if slot + 1 == self.size.depth { 0 } else { slot + 1 };
        self.requests.push_back(Request {
            id: request.id,
            operation: request.operation,
            destination: request.destination,
            flags: request.flags,
            kind,
            length: request.payload.length() as u32,
            first: sequence.start,
            end: sequence.end,
            slot,
            sge_count: sges.len() as u8,
            inline: matches!(request.payload, Payload::Inline(_)),
        });
        Ok(())
    }

    #[inline]
    pub fn sges(&self, request: &Request) -> &[Sge] {
        &self.sges[(request.slot * self.size.max_sge) as usize..][..request.sge_count.into()]
    }

    /// Copies out the part of a request's payload that starts at `offset`.
    #[inline]
    pub fn gather(
        &self,
        request: &Request,
        domain: Domain<'_>,
        offset: u32,
        out: &mut [u8],
    ) -> Result<(), Denied> {
        if request.inline {
            let start = (request.slot * self.max_inline + offset) as usize;
            out.copy_from_slice(&self.inline[start..][..out.len()]);
            return Ok(());
        }
        domain.gather(self.sges(request), offset, out)
    }
}
