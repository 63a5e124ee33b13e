//! Send queues. Each WQE is built directly in the ring from which the card reads it.

use alloc::sync::Arc;
use core::arch::x86_64::{__m128i, _mm_cvtsi32_si128, _mm_or_si128};
use core::ptr::NonNull;
use core::sync::atomic::Ordering::{Acquire, Relaxed};

use ibv_hermit::provider::{WqeTemplate, memory};
use ibv_hermit::{Error, Operation, Payload, RemoteAddress, Result, SendFlags, SendRequest};

use super::doorbell::Doorbell;
use super::operations::{
    ATOMICS, INVALIDATING_SENDS, MASKED_ATOMICS, SENDS, WINDOWS, WRITES, classify,
};
use super::ring::{DoorbellRecord, Ring};
use super::tracker::{Sent, Tracker};
use super::{SEGMENT, Segment, WQEBB_SIZE, data_segment};
use crate::address::AddressVector;
use crate::bus::Mmio;

const INLINE: u32 = 1 << 31;
const SIGNALLED: u32 = 0x08;
/// The WQE waits until the card has carried out earlier UMR requests.
const SMALL_FENCE: u8 = 0x20;

/// A send queue's dimensions. The ring holds `depth` WQEs of the longest size.
#[derive(Clone, Copy)]
pub struct SendShape {
    pub depth: u32,
    pub max_sge: u32,
    pub max_inline: u32,
    pub has_masked_atomics: bool,
    pub has_windows: bool,
    /// The ring's size in WQEBBs: a power of two, or 0.
    pub wqebbs: u32,
    /// The size of the longest WQE in bytes.
    pub longest: usize,
}

/// A WQE that is being written. It may run past the ring's end, into the slack.
pub struct WqeBuilder {
    start: NonNull<Segment>,
    /// The queue's WQEBB and request counts before this WQE. `block` indexes its first WQEBB.
    wqebbs: u16,
    count: u32,
    block: usize,
    segments: usize,
}

impl WqeBuilder {
    /// # Safety
    /// The WQE stays within the longest that its queue was made for.
    #[inline(always)]
    pub unsafe fn push(&mut self, segment: Segment) {
        // SAFETY: the caller's promise.
        unsafe { self.start.add(self.segments).write(segment) };
        self.segments += 1;
    }

    /// Appends `head` and `rest` as one run, padded to a whole segment.
    ///
    /// # Safety
    /// As for [`push`](Self::push).
    #[inline(always)]
    pub unsafe fn push_bytes<const HEAD: usize>(&mut self, head: [u8; HEAD], rest: &[u8]) {
        // SAFETY: the caller's promise.
        unsafe {
            let target = self.start.add(self.segments).cast::<u8>();
            target.cast().write(head);
            memory::copy(rest.as_ptr(), target.add(HEAD).as_ptr(), rest.len());
        }
        self.segments += (HEAD + rest.len()).div_ceil(SEGMENT);
    }
}

pub struct SendQueue<W> {
    ring: NonNull<u8>,
    /// The tracker's table of prepared completions, indexed by WQEBB.
    sent: *mut Sent,
    record: DoorbellRecord,
    pub shape: SendShape,
    /// The number of WQEBBs in the ring minus one, used as an index mask.
    last_wqebb: usize,
    pub doorbell: Doorbell<W>,
    tracker: Arc<Tracker>,
    /// The queue's number, already shifted and byte-swapped for the control segment.
    number: u32,
    pub max_message: u32,
    /// The operations that the transport and the state allow.
    pub allowed: u8,
    /// The operations that the fast path may post: `allowed` on RC and UC, and none otherwise.
    pub direct: u8,
    /// Whether the newest WQE is a UMR request. The fast path is then closed.
    follows_umr: bool,
    /// The card's code for the static rate of its paths.
    pub static_rate: u8,
    /// The address of the latest request, with its handle and the count of destroyed handles then.
    pub last_address: Option<((u32, u64), AddressVector)>,
    /// The numbers of WQEBBs and of requests posted so far.
    wqebbs: u16,
    count: u32,
    /// The `count` at which the queue is full. This is cached, and recomputed only when reached.
    full_at: u32,
}

// SAFETY: the pointers point into the ring and the tracker, which the same `Qp` keeps alive.
unsafe impl<W: Send> Send for SendQueue<W> {}

/// The newest WQE, for which the doorbell is rung.
pub struct Posted {
    start: NonNull<u8>,
    len: usize,
    /// The number of WQEBBs posted so far, including this WQE's.
    wqebbs: u16,
}

impl<W: Mmio> SendQueue<W> {
    /// The queue's WQEBBs start at `offset` in `ring`, and are followed by slack for one WQE.
    pub fn new(
        (ring, offset): (&Ring, usize),
        shape: SendShape,
        doorbell: Doorbell<W>,
        tracker: Arc<Tracker>,
        number: u32,
    ) -> Self {
        Self {
            ring: ring.at(offset),
            sent: tracker.sent_at(0),
            last_wqebb: shape.wqebbs.saturating_sub(1) as usize,
            record: ring.second_doorbell_record(),
            shape,
            doorbell,
            tracker,
            number: (number << 8).to_be(),
            max_message: 0,
            allowed: 0,
            direct: 0,
            follows_umr: false,
            static_rate: 0,
            last_address: None,
            wqebbs: 0,
            count: 0,
            full_at: shape.depth,
        }
    }

    /// Empties the queue, after a move to RESET has made the card discard its WQEs.
    pub fn reset(&mut self) {
        self.wqebbs = 0;
        self.count = 0;
        self.follows_umr = false;
        self.full_at = self.shape.depth;
        self.tracker.sends_done.store(0, Relaxed);
        // SAFETY: a count of 0 hands the card no WQE.
        unsafe { self.record.publish(0) }
    }

    /// Runs `write`, then discards the WQEs that it wrote. `write` must not ring the doorbell.
    pub fn dry_run<T>(&mut self, write: impl FnOnce(&mut Self) -> T) -> T {
        let wqebbs = self.wqebbs;
        let count = self.count;
        let (direct, follows_umr) = (self.direct, self.follows_umr);
        let outcome = write(self);
        (self.direct, self.follows_umr) = (direct, follows_umr);
        self.wqebbs = wqebbs;
        self.count = count;
        outcome
    }

    /// Gives the WQE after a UMR request its fence. Call it for each WQE of the slow path.
    pub fn fence_after_umr(&mut self, posted: &Posted, is_umr: bool) {
        if self.follows_umr {
            // SAFETY: this is the byte of flags in a WQE that the card has not been told of.
            let flags = unsafe { posted.start.add(11).as_mut() };
            *flags |= if *flags < SMALL_FENCE { SMALL_FENCE } else { 0 };
        }
        if is_umr || self.follows_umr {
            self.direct = if is_umr { 0 } else { self.allowed & !WINDOWS };
            self.follows_umr = is_umr;
        }
    }

    /// Starts a WQE, leaving room for its control segment.
    #[inline(always)]
    pub fn wqe(&mut self) -> Result<WqeBuilder> {
        let wqebbs = self.wqebbs;
        let count = self.count;
        if count == self.full_at {
            self.full_at = self.tracker.sends_done.load(Acquire).wrapping_add(self.shape.depth);
            if count == self.full_at {
                return Err(Error::QueueFull);
            }
        }
        let block = usize::from(wqebbs) & self.last_wqebb;
        // SAFETY: the WQEBB lies in the ring.
        let start = unsafe { self.ring.add(block * WQEBB_SIZE).cast() };
        Ok(WqeBuilder { start, wqebbs, count, block, segments: 1 })
    }

    /// Checks the request's payload against the operation and the queue, and returns its length.
    #[inline(always)]
    pub fn measure(&self, request: &SendRequest<'_>) -> Result<u32> {
        let set = classify(&request.operation).0;
        // Match by value: `Payload::sges` borrows, which would force the request into memory.
        let (length, buffers) = match request.payload {
            Payload::Buffer(sge) => (sge.length.into(), 1),
            Payload::List(sges) => {
                Error::check_limit("SGE count", sges.len() as u64, self.shape.max_sge.into())?;
                (Payload::List(sges).length(), sges.len())
            }
            Payload::Inline(_) if set & (SENDS | INVALIDATING_SENDS | WRITES) == 0 => {
                return Err(Error::Invalid("a read or atomic cannot be inline"));
            }
            Payload::Inline(bytes) => {
                let length = bytes.len() as u64;
                Error::check_limit("inline length", length, self.shape.max_inline.into())?;
                (length, 0)
            }
        };
        Error::check_limit("message length", length, self.max_message.into())?;
        if set & (ATOMICS | MASKED_ATOMICS) != 0 && (length != 8 || buffers != 1) {
            return Err(Error::Invalid("an atomic needs one buffer of 8 bytes"));
        }
        Ok(length as u32)
    }

    /// Writes the segments of the operation and the payload, and last the control segment.
    ///
    /// # Safety
    /// The operation is one that the queue allows, and `wqe` has no more than the address that its
    /// transport needs.
    #[inline(always)]
    pub unsafe fn finish(&mut self, wqe: WqeBuilder, request: &SendRequest<'_>) -> Result<Posted> {
        let length = self.measure(request)?;
        // SAFETY: the caller's promise.
        Ok(unsafe { self.finish_measured(wqe, request, length) })
    }

    /// # Safety
    /// As for [`finish`](Self::finish), and [`measure`](Self::measure) has given `length`.
    #[inline(always)]
    pub unsafe fn finish_measured(
        &mut self,
        mut wqe: WqeBuilder,
        request: &SendRequest<'_>,
        length: u32,
    ) -> Posted {
        let (_, opcode, kind) = classify(&request.operation);
        let remote = |to: RemoteAddress| [to.address.to_be(), to.key.to_be().into()];
        let mut immediate = 0_u32;
        // SAFETY: the longest WQE has room for these segments and for a checked payload.
        unsafe {
            match request.operation {
                Operation::SendWithImmediate(data)
                | Operation::SendWithInvalidate(data)
                | Operation::Invalidate(data) => immediate = data,
                Operation::Bind(binding) => immediate = binding.old_key,
                Operation::Write(target) | Operation::Read(target) => wqe.push(remote(target)),
                Operation::WriteWithImmediate(target, data) => {
                    wqe.push(remote(target));
                    immediate = data;
                }
                Operation::FetchAdd(target, addend) => {
                    wqe.push(remote(target));
                    wqe.push([addend.to_be(), 0]);
                }
                Operation::CompareSwap { target, expected, new } => {
                    wqe.push(remote(target));
                    wqe.push([new.to_be(), expected.to_be()]);
                }
                Operation::MaskedFetchAdd { target, addend, boundaries } => {
                    wqe.push(remote(target));
                    wqe.push([addend.to_be(), boundaries.to_be()]);
                }
                Operation::MaskedCompareSwap { target, expected, compare_mask, new, swap_mask } => {
                    wqe.push(remote(target));
                    wqe.push([new.to_be(), expected.to_be()]);
                    wqe.push([swap_mask.to_be(), compare_mask.to_be()]);
                }
                _ => {}
            }
            // Skip empty SGEs, because the card reads a length of 0 as 2 GiB.
            match request.payload {
                Payload::Buffer(sge) if sge.length > 0 => wqe.push(data_segment(&sge)),
                Payload::Buffer(_) | Payload::Inline([]) => {}
                Payload::List(sges) => {
                    let filled = sges.iter().filter(|sge| sge.length > 0);
                    filled.for_each(|sge| wqe.push(data_segment(sge)));
                }
                Payload::Inline(bytes) => wqe.push_bytes((INLINE | length).to_be_bytes(), bytes),
            }
        }

        let flag = |flag, bits: u32| if request.flags.contains(flag) { bits } else { 0 };
        let flags = flag(SendFlags::SIGNALLED, SIGNALLED)
            | flag(SendFlags::SOLICITED, 0x02)
            | flag(SendFlags::FENCE, 0x80);
        let what = (u32::from(wqe.wqebbs) << 8 | opcode).to_be();
        let whose = self.number | (wqe.segments as u32).to_be();
        let len = wqe.segments * SEGMENT;
        let wqebbs = wqe.wqebbs.wrapping_add(len.div_ceil(WQEBB_SIZE) as u16);
        let count = wqe.count.wrapping_add(1);
        // SAFETY: the queue has room, so neither the card nor a poll still uses this slot.
        unsafe {
            wqe.start.cast().write([what, whose, flags.to_be(), immediate.to_be()]);
            let sent = &mut *self.sent.add(wqe.block);
            sent.id = request.id;
            sent.kind = kind;
            sent.length = length;
            sent.source_qp = count;
        }
        if len > WQEBB_SIZE {
            self.wrap(wqe.block * WQEBB_SIZE + len);
        }
        self.wqebbs = wqebbs;
        self.count = count;
        Posted { start: wqe.start.cast(), len, wqebbs }
    }

    /// Writes a request that needs no address, and takes it back out as a template. There is none if
    /// the WQE is longer than one WQEBB.
    pub fn template(&mut self, request: &SendRequest<'_>) -> Option<WqeTemplate> {
        let class = classify(&request.operation).0 & self.direct;
        let wqe = self.wqe().ok().filter(|_| class != 0)?;
        let block = wqe.block;
        // SAFETY: the queue allows the operation.
        let posted = self.dry_run(|queue| unsafe { queue.finish(wqe, request) }).ok()?;
        let mut template = WqeTemplate { class, ..WqeTemplate::default() };
        let wqe = template.wqe.get_mut(..posted.len)?;
        // SAFETY: `finish` has just written both, and the card has not been told.
        unsafe {
            posted.start.as_ptr().copy_to(wqe.as_mut_ptr(), wqe.len());
            template.completion = self.sent.add(block).read();
        }
        // Each post puts the WQE's index here.
        template.wqe[1..3].fill(0);
        if let Payload::Inline(bytes @ [_, ..]) = request.payload {
            template.inline_offset =
                (posted.len - (4 + bytes.len()).next_multiple_of(SEGMENT) + 4) as u8;
        }
        Some(template)
    }

    /// Posts a copy of a template, and rings the doorbell. Returns false if the queue is full, or its
    /// state does not allow the operation.
    ///
    /// # Safety
    /// The template is empty or this queue's own.
    #[inline(always)]
    pub unsafe fn post_template(&mut self, template: &WqeTemplate) -> bool {
        if self.direct & template.class == 0 {
            return false;
        }
        let Ok(wqe) = self.wqe() else { return false };
        // SAFETY: the template is aligned, and every x86-64 CPU has the instructions. The queue has
        // room, so neither the card nor a poll still uses this slot.
        unsafe {
            let mut block = template.wqe.as_ptr().cast::<[__m128i; 4]>().read();
            block[0] = _mm_or_si128(
                block[0],
                _mm_cvtsi32_si128((u32::from(wqe.wqebbs) << 8).to_be() as i32),
            );
            let sent = self.sent.add(wqe.block);
            sent.copy_from_nonoverlapping(&template.completion, 1);
            (*sent).source_qp = wqe.count.wrapping_add(1);
            self.post_block(wqe, block, block);
        }
        true
    }

    /// Posts a NOP, whose copy in the ring and whose BlueFlame copy may differ in being signalled.
    pub fn post_nop(&mut self, signalled: [bool; 2]) -> Result<()> {
        let wqe = self.wqe()?;
        let [in_ring, in_register] = signalled.map(|signalled| {
            let flags = if signalled { SIGNALLED } else { 0 };
            let mut words = [0; 16];
            words[..3].copy_from_slice(&[
                (u32::from(wqe.wqebbs) << 8).to_be(),
                self.number | 1_u32.to_be(),
                flags.to_be(),
            ]);
            // SAFETY: any bits are a vector.
            unsafe { core::mem::transmute::<[u32; 16], [__m128i; 4]>(words) }
        });
        // SAFETY: a NOP touches no memory.
        unsafe { self.post_block(wqe, in_ring, in_register) };
        Ok(())
    }

    /// # Safety
    /// Both copies are WQEs of one WQEBB, with the index of `wqe`.
    #[inline(always)]
    unsafe fn post_block(
        &mut self,
        wqe: WqeBuilder,
        in_ring: [__m128i; 4],
        in_register: [__m128i; 4],
    ) {
        self.wqebbs = wqe.wqebbs.wrapping_add(1);
        self.count = wqe.count.wrapping_add(1);
        // SAFETY: the caller's promise.
        unsafe {
            wqe.start.cast().write(in_ring);
            self.record.publish(self.wqebbs.into());
            self.doorbell.ring_with(in_register);
        }
    }

    /// If a WQE that ends at `end` ran into the slack, copies that part to the start of the ring.
    #[inline(always)]
    fn wrap(&mut self, end: usize) {
        let ring_len = self.shape.wqebbs as usize * WQEBB_SIZE;
        if end > ring_len {
            // SAFETY: the queue has room for the WQE, so the WQEBBs at the start are free.
            unsafe { self.ring.copy_from_nonoverlapping(self.ring.add(ring_len), end - ring_len) }
        }
    }

    /// Updates the doorbell record and rings the doorbell for all WQEs up to `last`.
    #[inline(always)]
    pub fn ring(&mut self, last: Posted, is_alone: bool) {
        // SAFETY: `finish` has written the WQEs, and the card checks their keys.
        unsafe {
            self.record.publish(last.wqebbs.into());
            self.doorbell.ring(last.start, is_alone.then_some(last.len));
        }
    }
}
