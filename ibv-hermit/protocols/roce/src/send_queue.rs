//! Posted sends, writes, reads and atomics, kept until they complete.

use alloc::vec::Vec;
use core::ops::Range;
use core::slice;

use ibv_hermit::fallible::filled;
use ibv_hermit::{
    Access, CompletionKind, Destination, Error, Operation, Payload, QueueSize, Result, SendFlags,
    SendRequest, Sge,
};

use crate::limits;
use crate::memory::{Denied, Domain, copy_slice, start_of};
use crate::receive_queue::check_size;
use crate::ring::Ring;

#[derive(Clone, Copy)]
pub struct Request {
    pub id: u64,
    pub operation: Operation,
    pub destination: Destination,
    pub flags: SendFlags,
    pub kind: CompletionKind,
    pub length: u32,
    /// The request's PSNs are `first..end`, without wrapping. A read uses one per response packet.
    pub first: u64,
    pub end: u64,
    bytes: Bytes,
}

/// A request's payload. `slot` is its place in the queue's store of lists, or of inline bytes.
#[derive(Clone, Copy)]
enum Bytes {
    Buffer(Sge),
    List { slot: u32, count: u8 },
    Inline { slot: u32 },
}

impl Request {
    const BLANK: Self = Self {
        id: 0,
        operation: Operation::Send,
        destination: Destination::Implied,
        flags: SendFlags::empty(),
        kind: CompletionKind::Send,
        length: 0,
        first: 0,
        end: 0,
        bytes: Bytes::Inline { slot: 0 },
    };

    /// Returns the same request to the connected peer, with its kind and destination as constants
    /// so that the compiler can specialise the transmit path.
    #[inline(always)]
    pub fn known_as(self, kind: CompletionKind) -> Self {
        Self { kind, destination: Destination::Implied, ..self }
    }

    /// Whether the responder answers with data, so that no plain ACK can complete it.
    #[inline]
    pub fn fetches(&self) -> bool {
        matches!(
            self.kind,
            CompletionKind::Read | CompletionKind::CompareSwap | CompletionKind::FetchAdd
        )
    }

    #[inline(always)]
    pub fn is_local(&self) -> bool {
        is_local(self.kind)
    }
}

#[inline]
pub fn kind_of(operation: &Operation) -> Result<CompletionKind> {
    Ok(match operation {
        Operation::Send | Operation::SendWithImmediate(_) | Operation::SendWithInvalidate(_) => {
            CompletionKind::Send
        }
        Operation::Write(_) | Operation::WriteWithImmediate(..) => CompletionKind::Write,
        Operation::Read(_) => CompletionKind::Read,
        Operation::FetchAdd(..) => CompletionKind::FetchAdd,
        Operation::CompareSwap { .. } => CompletionKind::CompareSwap,
        Operation::Bind(_) => CompletionKind::Bind,
        Operation::Invalidate(_) => CompletionKind::Invalidate,
        _ => return Err(Error::Unsupported("this operation")),
    })
}

/// Whether such a request sends no packet.
#[inline(always)]
pub fn is_local(kind: CompletionKind) -> bool {
    matches!(kind, CompletionKind::Bind | CompletionKind::Invalidate)
}

pub struct SendQueue {
    pub requests: Ring<Request>,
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
            requests: Ring::new(size.depth, Request::BLANK)?,
            sges: filled((size.depth * size.max_sge) as usize, Sge::default())?,
            inline: filled((size.depth * max_inline) as usize, 0)?,
            size,
            max_inline,
            next_slot: 0,
        })
    }

    /// What [`push`](Self::push) would return if `ahead` other requests were pushed first.
    pub fn check_push(&self, payload: &Payload<'_>, ahead: usize) -> Result<()> {
        match payload {
            _ if ahead >= self.requests.room() => Err(Error::QueueFull),
            Payload::Inline(bytes) => self.check_inline(bytes),
            _ => self.check_list(payload.sges()),
        }
    }

    #[inline(always)]
    fn check_inline(&self, bytes: &[u8]) -> Result<()> {
        Error::check_limit("inline length", bytes.len() as u64, self.max_inline.into())
    }

    fn check_list(&self, sges: &[Sge]) -> Result<()> {
        Error::check_limit("gather list length", sges.len() as u64, self.size.max_sge.into())
    }

    /// Queues a request whose length has been checked.
    #[inline(always)]
    pub fn push(
        &mut self,
        request: &SendRequest<'_>,
        kind: CompletionKind,
        length: u32,
        sequence: Range<u64>,
    ) -> Result<()> {
        if self.requests.is_full() {
            return Err(Error::QueueFull);
        }
        let bytes = match request.payload {
            Payload::Buffer(sge) if self.size.max_sge > 0 => Bytes::Buffer(sge),
            Payload::Inline(bytes) => self.store_inline(bytes)?,
            other => self.store_list(other.sges())?,
        };
        self.requests.push_back(Request {
            id: request.id,
            operation: request.operation,
            destination: request.destination,
            flags: request.flags,
            kind,
            length,
            first: sequence.start,
            end: sequence.end,
            bytes,
        });
        Ok(())
    }

    /// Takes the next slot in turn. It is free, because the queue holds fewer requests than slots.
    #[inline(always)]
    fn take_slot(&mut self) -> u32 {
        let slot = self.next_slot;
        self.next_slot = if slot + 1 == self.size.depth { 0 } else { slot + 1 };
        slot
    }

    #[inline(always)]
    fn store_inline(&mut self, bytes: &[u8]) -> Result<Bytes> {
        self.check_inline(bytes)?;
        let slot = self.take_slot();
        copy_slice(bytes, &mut self.inline[(slot * self.max_inline) as usize..][..bytes.len()]);
        Ok(Bytes::Inline { slot })
    }

    fn store_list(&mut self, sges: &[Sge]) -> Result<Bytes> {
        self.check_list(sges)?;
        let slot = self.take_slot();
        self.sges[(slot * self.size.max_sge) as usize..][..sges.len()].copy_from_slice(sges);
        Ok(Bytes::List { slot, count: sges.len() as u8 })
    }

    #[inline(always)]
    pub fn sges<'a>(&'a self, request: &'a Request) -> &'a [Sge] {
        match request.bytes {
            Bytes::Buffer(ref sge) => slice::from_ref(sge),
            Bytes::List { slot, count } => self.list(slot, count),
            Bytes::Inline { .. } => &[],
        }
    }

    fn list(&self, slot: u32, count: u8) -> &[Sge] {
        &self.sges[(slot * self.size.max_sge) as usize..][..count.into()]
    }

    /// Checks all of a request's buffers.
    #[inline(never)]
    pub fn check(
        &self,
        request: Request,
        domain: Domain<'_>,
        needed: Access,
    ) -> Result<(), Denied> {
        domain.check_list(self.sges(&request), needed)
    }

    /// Copies out a part of a request's payload, which starts at `offset`.
    #[inline(always)]
    pub fn gather(
        &self,
        request: &Request,
        domain: Domain<'_>,
        offset: u32,
        out: &mut [u8],
    ) -> Result<(), Denied> {
        match request.bytes {
            Bytes::Buffer(sge) => {
                domain.read(start_of(&sge).offset(offset.into()), out, Access::empty())
            }
            Bytes::Inline { slot } => {
                let start = (slot * self.max_inline + offset) as usize;
                copy_slice(&self.inline[start..][..out.len()], out);
                Ok(())
            }
            Bytes::List { slot, count } => domain.gather(self.list(slot, count), offset, out),
        }
    }
}
