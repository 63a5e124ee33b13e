//! Completion queues.

use alloc::sync::Arc;
use core::ptr::NonNull;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::fence;

use ibv_hermit::{Completion, CompletionKind, Error, Notify, Result, Status};
use spin::mutex::SpinMutex;

use super::Ring;
use super::ring::Counter;
use super::tracker::Tracker;
use crate::bus::{Bus, Window, store_fence};
use crate::firmware::{Command, CqNews, Kind, MAX_CQS_WITH_CHANNELS};
use crate::hca::Hca;
use crate::layout::contexts::{cmd_hca_cap, cqc};
use crate::layout::messages::create_cq_in;
use crate::layout::{Bits, op};

const ARM_DOORBELL: usize = 0x20;
const ONLY_SOLICITED: u32 = 1 << 24;

const SENT: u8 = 0;
const RECEIVED_WRITE: u8 = 1;
const RECEIVED_WITH_IMMEDIATE: u8 = 3;
const RECEIVED_WITH_INVALIDATE: u8 = 4;
const SEND_FAILED: u8 = 13;
/// No opcode, and the card's for the first lap.
const UNUSED: u8 = 0xf1;

/// A completion entry. Its numbers are big-endian.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Entry {
    _offloads: [u8; 22],
    pub source_lid: u16,
    source_qp: u32,
    _headers: [u8; 6],
    user_index: u16,
    immediate: u32,
    _application: u32,
    length: u32,
    _time: [u8; 6],
    vendor_syndrome: u8,
    syndrome: u8,
    qp_number: u32,
    counter: u16,
    _signature: u8,
    opcode_and_owner: u8,
}

const _: () = assert!(size_of::<Entry>() == 64);

struct Reader {
    entries: NonNull<Entry>,
    /// A power of two. As a bit of `taken` it tells odd laps from even ones.
    size: u32,
    taken: u32,
    record: Counter,
}

// SAFETY: the pointers lead into the ring, which lives beside it.
unsafe impl Send for Reader {}

impl Reader {
    #[inline(always)]
    fn at(&self, count: u32) -> *mut Entry {
        self.entries.as_ptr().wrapping_add((count & (self.size - 1)) as usize)
    }

    /// The entry with this count, once the card has written it.
    #[inline(always)]
    fn written(&self, count: u32) -> Option<&Entry> {
        let entry = self.at(count);
        // SAFETY: the entry lies in the ring.
        let owner = unsafe { (&raw const (*entry).opcode_and_owner).read_volatile() };
        if (owner & 1 != 0) != (count & self.size != 0) {
            return None;
        }
        fence(Acquire);
        // SAFETY: the card leaves it alone until the record says that it was taken.
        Some(unsafe { &*entry })
    }

    #[inline(always)]
    fn release(&mut self, taken: u32) {
        self.taken = taken;
        // SAFETY: those entries have been read.
        unsafe { self.record.publish(taken & 0xff_ffff) }
    }
}

pub struct Queue {
    pub number: u32,
    reader: SpinMutex<Reader>,
    news: Arc<CqNews>,
    ring: Ring,
}

/// A completion queue of an [`Mlx5`](crate::Mlx5).
#[derive(Clone)]
pub struct Cq(pub(crate) Arc<Queue>);

fn status(syndrome: u8) -> Status {
    match syndrome {
        0x01 => Status::LocalLength,
        0x02 => Status::LocalQpOperation,
        0x04 => Status::LocalProtection,
        0x05 => Status::Flushed,
        0x10 => Status::BadResponse,
        0x11 => Status::LocalAccess,
        0x12 => Status::RemoteInvalidRequest,
        0x13 => Status::RemoteAccess,
        0x14 => Status::RemoteOperation,
        0x15 => Status::RetryExceeded,
        0x16 => Status::RnrRetryExceeded,
        0x22 => Status::RemoteAborted,
        _ => Status::General,
    }
}

impl Entry {
    #[inline(always)]
    fn opcode(&self) -> u8 {
        self.opcode_and_owner >> 4
    }

    /// Frees the request's place in its queue, and all places before it.
    #[inline(always)]
    fn finish_send(&self, tracker: &Tracker) -> Completion {
        // SAFETY: the card has completed the request, and `sends_done` has not passed it.
        let sent = unsafe { tracker.sent_at(u16::from_be(self.counter).into()).read() };
        tracker.sends_done.store(sent.count, Release);
        let (id, kind, length, qp_number) = (sent.id, sent.kind, sent.length, tracker.qp_number);
        Completion { id, kind, length, qp_number, ..Completion::default() }
    }
}

impl<B: Bus> Hca<B> {
    pub fn create_cq(&self, entries: u32, channel: Option<u32>) -> Result<Cq> {
        let most = self.capabilities.limit(cmd_hca_cap::log_max_cq_sz) - 1;
        Error::check_limit("completion queue size", entries.into(), most.into())?;
        // The card takes a full ring for one that has overflowed.
        let size = (entries.max(1) + 1).next_power_of_two();
        let ring = Ring::new(&self.platform, size as usize * size_of::<Entry>(), 0)?;
        let reader =
            Reader { entries: ring.at(0).cast(), size, taken: 0, record: ring.first_counter() };
        // SAFETY: the entries lie in the ring, which the card does not have yet.
        (0..size).for_each(|count| unsafe { (*reader.at(count)).opcode_and_owner = UNUSED });

        let mut firmware = self.firmware();
        if channel.is_some() {
            let others = firmware.listeners.cqs.values().filter(|(_, channel)| channel.is_some());
            let (count, most) = (others.count() as u64 + 1, MAX_CQS_WITH_CHANNELS as u64);
            Error::check_limit("number of completion queues with channels", count, most)?;
        }
        let context = Bits::new(cqc::BITS)
            .set(cqc::log_cq_size, size.ilog2())
            .set(cqc::uar_page, self.uar.number)
            .set(cqc::c_eqn_or_apu_element, firmware.completion_event_queue())
            .set(cqc::dbr_addr, ring.record_address());
        let command = Command::new(op::CREATE_CQ)
            .put(create_cq_in::cq_context, context)
            .put(create_cq_in::pas, ring.pages());
        let (number, news) = (firmware.create(&Kind::CQ, command)?, Arc::<CqNews>::default());
        firmware.listeners.cqs.insert(number, (news.clone(), channel));
        Ok(Cq(Arc::new(Queue { number, reader: reader.into(), news, ring })))
    }

    pub fn destroy_cq(&self, Cq(queue): &Cq) {
        let mut firmware = self.firmware();
        firmware.destroy(&Kind::CQ, queue.number);
        // Its number may be used again, so none of its events may be left.
        firmware.serve();
        firmware.listeners.cqs.remove(&queue.number);
        for events in firmware.listeners.channels.values_mut() {
            events.retain(|&number| number != queue.number);
        }
    }

    #[inline(always)]
    pub fn poll(&self, cq: &Cq, out: &mut [Completion]) -> Result<usize> {
        self.poll_entries(cq, out, |_| {})
    }

    /// As [`poll`](Self::poll), and shows each entry to `inspect`.
    #[inline(always)]
    pub fn poll_entries(
        &self,
        Cq(queue): &Cq,
        out: &mut [Completion],
        mut inspect: impl FnMut(&Entry),
    ) -> Result<usize> {
        let mut reader = self.lock(&queue.reader);
        let mut found = 0;
        while found < out.len()
            && let Some(entry) = reader.written(reader.taken.wrapping_add(found as u32))
        {
            // SAFETY: the queue is locked, and has this entry.
            let tracker = unsafe { self.trackers.get(u16::from_be(entry.user_index)) };
            match (tracker, entry.opcode()) {
                (Some(tracker), SENT) => out[found] = entry.finish_send(tracker),
                (Some(tracker), RECEIVED_WRITE..=RECEIVED_WITH_INVALIDATE) => {
                    out[found] = self.finish_receive(entry, tracker);
                }
                _ => self.finish_failure(entry, tracker, &mut out[found]),
            }
            inspect(entry);
            found += 1;
        }
        if found > 0 {
            let taken = reader.taken.wrapping_add(found as u32);
            reader.release(taken);
        } else if queue.news.has_overflowed.load(Relaxed) || !self.base.is_working() {
            return Err(self.base.failure().unwrap_or(Error::CqOverrun));
        }
        Ok(found)
    }

    #[inline(always)]
    fn finish_receive(&self, entry: &Entry, tracker: &Tracker) -> Completion {
        let id = match &tracker.shared {
            Some(shared) => shared.finish(&self.platform, u16::from_be(entry.counter)),
            None => {
                let done = tracker.receives_done.load(Relaxed);
                let id = tracker.receive_at(done).load(Relaxed);
                tracker.receives_done.store(done.wrapping_add(1), Release);
                id
            }
        };
        let (opcode, low_24) = (entry.opcode(), |word| u32::from_be(word) & 0xff_ffff);
        Completion {
            id,
            status: Status::Success,
            kind: if opcode == RECEIVED_WRITE {
                CompletionKind::ReceiveWrite
            } else {
                CompletionKind::Receive
            },
            length: u32::from_be(entry.length),
            immediate: matches!(opcode, RECEIVED_WRITE | RECEIVED_WITH_IMMEDIATE)
                .then_some(u32::from_be(entry.immediate)),
            qp_number: if tracker.serves_many {
                low_24(entry.qp_number)
            } else {
                tracker.qp_number
            },
            source_qp: low_24(entry.source_qp),
        }
    }

    #[cold]
    fn finish_failure(&self, entry: &Entry, tracker: Option<&Tracker>, out: &mut Completion) {
        let completion = match tracker {
            Some(tracker) if entry.opcode() == SEND_FAILED => entry.finish_send(tracker),
            Some(tracker) => self.finish_receive(entry, tracker),
            None => Completion::default(),
        };
        let Entry { syndrome, vendor_syndrome, .. } = *entry;
        if status(syndrome) != Status::Flushed {
            self.base.trace(format_args!(
                "error completion {} on QP {:#x}: syndrome {syndrome:#x}, vendor syndrome {vendor_syndrome:#x}",
                entry.opcode(),
                completion.qp_number
            ));
        }
        *out = Completion { status: status(syndrome), ..completion };
    }

    /// Whether a poll would find nothing.
    pub fn is_empty(&self, Cq(queue): &Cq) -> bool {
        let reader = self.lock(&queue.reader);
        reader.written(reader.taken).is_none()
    }

    /// The caller has just served the events, so that the queue's count of them is current.
    pub fn arm_cq(&self, Cq(queue): &Cq, notify: Notify) {
        let reader = self.lock(&queue.reader);
        let filter = if notify == Notify::Solicited { ONLY_SOLICITED } else { 0 };
        let request =
            (queue.news.events.load(Relaxed) & 3) << 28 | filter | reader.taken & 0xff_ffff;
        // SAFETY: neither write hands the card any memory.
        unsafe {
            queue.ring.second_counter().publish(request);
            store_fence();
            let doorbell = u64::from(request) << 32 | u64::from(queue.number);
            self.uar.window.write(ARM_DOORBELL, doorbell.to_be_bytes());
        }
    }

    /// Removes the entries of a queue that the card has stopped using, and closes the gaps.
    pub(super) fn purge(&self, Cq(queue): &Cq, index: u32, tracker: &Tracker) {
        let mut reader = self.lock(&queue.reader);
        let count = |offset: u32| reader.taken.wrapping_add(offset);
        let waiting =
            (0..reader.size).take_while(|&offset| reader.written(count(offset)).is_some());
        let mut removed = 0;
        for offset in (0..waiting.count() as u32).rev() {
            let (source, target) = (reader.at(count(offset)), reader.at(count(offset + removed)));
            // SAFETY: both entries have been written and not taken, so they are the driver's.
            let (entry, owner) = unsafe { (source.read(), (*target).opcode_and_owner & 1) };
            if u32::from(u16::from_be(entry.user_index)) != index {
                let opcode_and_owner = entry.opcode_and_owner & !1 | owner;
                // SAFETY: as above.
                unsafe { target.write(Entry { opcode_and_owner, ..entry }) };
                continue;
            }
            removed += 1;
            if let Some(shared) = &tracker.shared
                && !matches!(entry.opcode(), SENT | SEND_FAILED)
            {
                shared.finish(&self.platform, u16::from_be(entry.counter));
            }
        }
        let taken = count(removed);
        reader.release(taken);
    }
}
