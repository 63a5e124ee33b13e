//! Completion queues.

use alloc::sync::Arc;
use core::cell::Cell;
use core::ptr::NonNull;
use core::sync::atomic::Ordering::{Acquire, Relaxed};
use core::sync::atomic::fence;

use ibv_hermit::{Error, Notify, Result};
use spin::mutex::SpinMutex;

use super::Ring;
use super::cqe::{Cqe, SEND_FAILED, SENT, UNUSED};
use super::ring::DoorbellRecord;
use super::tracker::{Tracker, TrackerTable};
use crate::bus::{Bus, Mmio, store_fence};
use crate::firmware::{Command, CqEventState, Kind, MAX_CQS_WITH_CHANNELS};
use crate::hca::Hca;
use crate::keys::Region;
use crate::layout::contexts::{cmd_hca_cap, cqc};
use crate::layout::messages::create_cq_in;
use crate::layout::{Bits, op};

/// The consumer index has 24 bits, and needs one bit above the ring index to count wraps.
pub const MAX_CQ_SIZE: u32 = 1 << 23;
const ARM_DOORBELL: usize = 0x20;
const ONLY_SOLICITED: u32 = 1 << 24;

pub struct CqConsumer {
    /// The oldest unconsumed CQE, and the owner bit that it has once the card has written it.
    next: NonNull<Cqe>,
    owner: u8,
    start: NonNull<Cqe>,
    end: NonNull<Cqe>,
    /// The number of CQEs, a power of two. `taken & size` flips each time the ring wraps.
    size: u32,
    /// The consumer index: the number of CQEs consumed, in 24 bits.
    taken: u32,
    record: DoorbellRecord,
    trackers: TrackerTable,
    /// Where the last message from a CQE went.
    pub last_region: Cell<Option<Arc<Region>>>,
}

// SAFETY: the pointers point into the ring, which the same `Queue` owns.
unsafe impl Send for CqConsumer {}

impl CqConsumer {
    fn new(ring: &Ring, size: u32, trackers: TrackerTable) -> Self {
        let start = ring.at(0).cast::<Cqe>();
        let record = ring.first_doorbell_record();
        // SAFETY: the CQEs lie in the ring, which the card does not have yet.
        let end = unsafe {
            (0..size as usize)
                .for_each(|index| start.add(index).as_mut().opcode_and_owner = UNUSED);
            start.add(size as usize)
        };
        Self {
            next: start,
            owner: 0,
            start,
            end,
            size,
            taken: 0,
            record,
            trackers,
            last_region: None.into(),
        }
    }

    /// The address of the CQE that is `offset` after the next one.
    fn at(&self, offset: u32) -> *mut Cqe {
        self.start.as_ptr().wrapping_add(((self.taken + offset) & (self.size - 1)) as usize)
    }

    fn is_written(&self, offset: u32) -> bool {
        // SAFETY: the CQE lies in the ring.
        let last_byte = unsafe { Cqe::last_byte(self.at(offset)) };
        (last_byte & 1 != 0) == ((self.taken + offset) & self.size != 0)
    }

    /// The next CQE and its opcode, once the card has written it.
    #[inline(always)]
    pub fn peek(&self) -> Option<(&Cqe, u8)> {
        // SAFETY: the CQE lies in the ring.
        let last_byte = unsafe { Cqe::last_byte(self.next.as_ptr()) };
        if (last_byte ^ self.owner) & 1 != 0 {
            return None;
        }
        fence(Acquire);
        // SAFETY: the card leaves the CQE alone until the doorbell record marks it as consumed.
        Some((unsafe { self.next.as_ref() }, last_byte >> 4))
    }

    /// The tracker of the queue that `cqe`, a CQE of this ring, belongs to.
    #[inline(always)]
    pub fn tracker_of(&self, cqe: &Cqe) -> Option<&Tracker> {
        // SAFETY: a tracker is removed only after its CQEs have been purged, under this lock.
        unsafe { self.trackers[usize::from(cqe.user_index)].load(Acquire).as_ref() }
    }

    /// Consumes the next CQE, which the card must have written.
    #[inline(always)]
    pub fn advance(&mut self) {
        // SAFETY: `next` is before `end`.
        self.next = unsafe { self.next.add(1) };
        self.taken += 1;
        if self.next == self.end {
            wrap();
            self.next = self.start;
            self.owner ^= 1;
            self.taken &= 0xff_ffff;
        }
    }

    /// Returns the consumed CQEs to the card by updating the doorbell record.
    #[inline(always)]
    pub fn release(&mut self) {
        // SAFETY: the consumed CQEs have been read.
        unsafe { self.record.publish(self.taken) }
    }
}

/// Marks the ring's wrap as cold, so that the compiler branches instead of computing both cases.
#[cold]
#[inline(always)]
fn wrap() {}

pub struct Queue {
    pub number: u32,
    pub(super) consumer: SpinMutex<CqConsumer>,
    pub(super) event_state: Arc<CqEventState>,
    ring: Ring,
}

/// A completion queue of an [`Mlx5`](crate::Mlx5).
#[derive(Clone)]
pub struct Cq(pub(crate) Arc<Queue>);

impl<B: Bus> Hca<B> {
    pub fn create_cq(&self, entries: u32, channel: Option<u32>) -> Result<Cq> {
        let most = self.capabilities.limit(cmd_hca_cap::log_max_cq_sz).min(MAX_CQ_SIZE) - 1;
        Error::check_limit("completion queue size", entries.into(), most.into())?;
        // The card treats a full ring as an overflow, so allocate at least one spare CQE.
        let size = (entries.max(1) + 1).next_power_of_two();
        let ring = Ring::new(&self.platform, size as usize * size_of::<Cqe>(), 0)?;
        let consumer = CqConsumer::new(&ring, size, self.trackers.by_index.clone());

        let mut firmware = self.firmware();
        if channel.is_some() {
            let others = firmware.listeners.cqs.values().filter(|(_, channel)| channel.is_some());
            let count = others.count() as u64 + 1;
            let most = MAX_CQS_WITH_CHANNELS as u64;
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
        let number = firmware.create(&Kind::CQ, command)?;
        let event_state = Arc::<CqEventState>::default();
        firmware.listeners.cqs.insert(number, (event_state.clone(), channel));
        Ok(Cq(Arc::new(Queue { number, consumer: consumer.into(), event_state, ring })))
    }

    pub fn destroy_cq(&self, Cq(queue): &Cq) {
        let mut firmware = self.firmware();
        firmware.destroy(&Kind::CQ, queue.number);
        // The CQ's number may be reused, so drain and discard all of its events.
        firmware.serve();
        firmware.listeners.cqs.remove(&queue.number);
        for events in firmware.listeners.channels.values_mut() {
            events.retain(|&number| number != queue.number);
        }
    }

    /// Whether a poll would find nothing.
    pub fn is_empty(&self, Cq(queue): &Cq) -> bool {
        let consumer = self.lock(&queue.consumer);
        consumer.peek().is_none()
    }

    /// Requests a completion event. The caller must have just handled pending EQEs, so that the
    /// CQ's event count is current.
    pub fn arm_cq(&self, Cq(queue): &Cq, notify: Notify) {
        let consumer = self.lock(&queue.consumer);
        let filter = if notify == Notify::Solicited { ONLY_SOLICITED } else { 0 };
        let request = (queue.event_state.events.load(Relaxed) & 3) << 28 | filter | consumer.taken;
        // SAFETY: neither write hands the card any memory.
        unsafe {
            queue.ring.second_doorbell_record().publish(request);
            store_fence();
            let doorbell = u64::from(request) << 32 | u64::from(queue.number);
            self.uar.window.write(ARM_DOORBELL, doorbell.to_be_bytes());
        }
    }

    /// Removes the CQEs of a queue that the card has stopped using, and closes the gaps.
    pub(super) fn purge(&self, Cq(queue): &Cq, index: u32, tracker: &Tracker) {
        let mut consumer = self.lock(&queue.consumer);
        let waiting = (0..consumer.size).take_while(|&offset| consumer.is_written(offset)).count();
        fence(Acquire);
        let mut removed = 0;
        for offset in (0..waiting as u32).rev() {
            let source = consumer.at(offset);
            let target = consumer.at(offset + removed);
            // SAFETY: both CQEs are written and not yet consumed, so the driver owns them.
            let (mut cqe, owner) = unsafe { (source.read(), (*target).opcode_and_owner & 1) };
            if u32::from(u16::from_be(cqe.user_index)) != index {
                cqe.opcode_and_owner = cqe.opcode_and_owner & !1 | owner;
                // SAFETY: as above.
                unsafe { target.write(cqe) };
                continue;
            }
            removed += 1;
            if let Some(shared) = &tracker.shared
                && !matches!(cqe.opcode(), SENT | SEND_FAILED)
            {
                shared.finish(&self.platform, cqe.wqe_counter());
            }
        }
        (0..removed).for_each(|_| consumer.advance());
        consumer.release();
    }
}
