//! The two event queues: one for the firmware's requests and for errors, one for completions.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::sync::Arc;
use core::sync::atomic::Ordering::{Acquire, Relaxed};
use core::sync::atomic::{AtomicBool, AtomicU32, fence};

use ibv_hermit::{AsyncEvent, Error, Result};
use ibv_hermit_hal::dma::DmaBuffer;

use super::{Command, Firmware, Kind};
use crate::bus::{Bus, Mmio};
use crate::layout::contexts::eqc;
use crate::layout::messages::create_eq_in;
use crate::layout::{Bits, address_list, op};

const LOG_ENTRIES: u32 = 12;
/// An armed CQ raises only one event, so this many CQs cannot overflow the event queue.
pub const MAX_CQS_WITH_CHANNELS: usize = 1 << (LOG_ENTRIES - 1);
/// Limits the queued asynchronous events, since the program may never read them.
const MAX_UNREAD: usize = 1024;
const ENTRY_LEN: usize = 64;
const OWNER: usize = 63;

/// The offsets of the two EQ doorbells in a UAR.
const UPDATE_AND_ARM: usize = 0x40;
const UPDATE: usize = 0x48;

const COMPLETION: u8 = 0x00;
const CQ_ERROR: u8 = 0x04;
const QP_FATAL: u8 = 0x05;
const PORT_CHANGE: u8 = 0x09;
const PAGE_REQUEST: u8 = 0x0b;
const QP_INVALID_REQUEST: u8 = 0x10;
const QP_ACCESS_ERROR: u8 = 0x11;
const SRQ_LIMIT: u8 = 0x14;
const DCT_DRAINED: u8 = 0x1c;
const SUBSCRIBED: [u8; 7] =
    [CQ_ERROR, QP_FATAL, PORT_CHANGE, PAGE_REQUEST, QP_INVALID_REQUEST, QP_ACCESS_ERROR, SRQ_LIMIT];
const PORT_DOWN: u8 = 1;
const PORT_ACTIVE: u8 = 4;

pub struct EventQueue<W> {
    pub number: u32,
    entries: DmaBuffer,
    uar: W,
    taken: u32,
    is_armed: bool,
}

impl<W: Mmio> EventQueue<W> {
    fn take(&mut self) -> Option<[u8; ENTRY_LEN]> {
        let start = self.taken as usize % (1 << LOG_ENTRIES) * ENTRY_LEN;
        if (u32::from(self.entries.byte(start + OWNER)) ^ self.taken >> LOG_ENTRIES) & 1 != 0 {
            return None;
        }
        fence(Acquire);
        let mut entry = [0; ENTRY_LEN];
        self.entries.read(start, &mut entry);
        self.taken = self.taken.wrapping_add(1);
        self.is_armed = false;
        self.ring(UPDATE);
        Some(entry)
    }

    /// Requests an interrupt. The card interrupts at once if there are unconsumed EQEs.
    fn arm(&mut self) {
        if !core::mem::replace(&mut self.is_armed, true) {
            self.ring(UPDATE_AND_ARM);
        }
    }

    fn ring(&self, doorbell: usize) {
        // SAFETY: the write only returns consumed EQEs of this queue to the card.
        unsafe {
            self.uar.write(doorbell, (self.number << 24 | self.taken & 0xff_ffff).to_be_bytes())
        }
    }
}

/// The state of a CQ that the event handler updates.
#[derive(Default)]
pub struct CqEventState {
    /// The number of completion events seen. The card honours a request to arm the CQ only if its
    /// sequence number shows that all earlier events were seen.
    pub events: AtomicU32,
    pub has_overflowed: AtomicBool,
}

/// Where events go.
#[derive(Default)]
pub struct Listeners {
    /// By CQ number: the CQ's event state and its completion channel, if any.
    pub cqs: BTreeMap<u32, (Arc<CqEventState>, Option<u32>)>,
    pub channels: BTreeMap<u32, VecDeque<u32>>,
    pub unread: VecDeque<AsyncEvent>,
    /// The DC target whose "drained" event the driver is waiting for.
    pub(super) draining: Option<u32>,
    /// `PortUp` is reported only once this is set, so that the first link-up raises no event.
    port_went_down: bool,
}

impl Listeners {
    pub fn report(&mut self, event: AsyncEvent) {
        if self.unread.len() < MAX_UNREAD {
            self.unread.push_back(event);
        }
    }

    fn complete(&mut self, cq: u32) {
        let Some((event_state, channel)) = self.cqs.get(&cq) else { return };
        event_state.events.fetch_add(1, Relaxed);
        if let Some(events) = channel.and_then(|channel| self.channels.get_mut(&channel)) {
            events.push_back(cq);
        }
    }
}

impl<B: Bus> Firmware<B> {
    /// Creates both event queues. They interrupt through MSI-X entry 0.
    pub(super) fn create_event_queues(
        &mut self,
        uar: u32,
        window: &B::Mmio,
        has_dc: bool,
    ) -> Result<()> {
        let subscribed = SUBSCRIBED.into_iter().chain(has_dc.then_some(DCT_DRAINED));
        for mask in [subscribed.map(|kind| 1 << kind).sum(), 0_u64] {
            let mut entries = DmaBuffer::new(self.base.platform(), ENTRY_LEN << LOG_ENTRIES)?;
            (0..1 << LOG_ENTRIES).for_each(|entry| entries.write(entry * ENTRY_LEN + OWNER, &[1]));
            let context =
                Bits::new(eqc::BITS).set(eqc::log_eq_size, LOG_ENTRIES).set(eqc::uar_page, uar);
            let command = Command::new(op::CREATE_EQ)
                .put(create_eq_in::eq_context_entry, context)
                .put(create_eq_in::event_bitmask, mask.to_be_bytes())
                .put(create_eq_in::pas, address_list(entries.pages()));
            let number = self.create(&Kind::EQ, command)?;
            let uar = window.clone();
            self.event_queues.push(EventQueue { number, entries, uar, taken: 0, is_armed: false });
        }
        Ok(())
    }

    /// The number of the event queue that receives completion events.
    pub fn completion_event_queue(&self) -> u32 {
        self.event_queues.last().map_or(0, |queue| queue.number)
    }

    /// Asks for an interrupt on the next event.
    pub fn arm(&mut self) {
        if self.base.is_working() {
            self.event_queues.iter_mut().for_each(EventQueue::arm);
        }
    }

    pub(super) fn handle_events(&mut self) -> Result<()> {
        while let Some(entry) = self.event_queues.iter_mut().find_map(EventQueue::take) {
            self.handle(&entry)?;
        }
        Ok(())
    }

    fn handle(&mut self, entry: &[u8; ENTRY_LEN]) -> Result<()> {
        let [_, kind, _, subtype, ..] = *entry;
        let data = |index: usize| u32::from_be_bytes(entry.as_chunks().0[8 + index]);
        let object = data(6) & 0xff_ffff;
        if kind == COMPLETION {
            self.listeners.complete(object);
            return Ok(());
        }
        let words: [u32; 7] = core::array::from_fn(data);
        self.base.trace(format_args!("event {kind:#x}.{subtype:x} {words:x?}"));
        let listeners = &mut self.listeners;
        let event = match (kind, subtype) {
            (PAGE_REQUEST, _) => {
                return match self.move_pages(data(0) as u16, data(1) as i32) {
                    // The firmware knows that it gets no pages, and fails the command that needed
                    // them.
                    Err(Error::OutOfMemory { .. }) => Ok(()),
                    outcome => self.base.optional("move firmware's pages", outcome).map(drop),
                };
            }
            (CQ_ERROR, _) => {
                let cq = data(0) & 0xff_ffff;
                let Some((event_state, _)) = listeners.cqs.get(&cq) else { return Ok(()) };
                event_state.has_overflowed.store(true, Relaxed);
                AsyncEvent::CqOverrun(cq)
            }
            (DCT_DRAINED, _) => {
                listeners.draining.take_if(|target| *target == object);
                return Ok(());
            }
            (SRQ_LIMIT, _) => AsyncEvent::SrqLimit(object),
            (QP_FATAL, _) => AsyncEvent::QpFatal(object),
            (QP_INVALID_REQUEST, _) => AsyncEvent::QpInvalidRequest(object),
            (QP_ACCESS_ERROR, _) => AsyncEvent::QpAccessError(object),
            (PORT_CHANGE, PORT_DOWN) => {
                listeners.port_went_down = true;
                AsyncEvent::PortDown(1)
            }
            (PORT_CHANGE, PORT_ACTIVE) if listeners.port_went_down => AsyncEvent::PortUp(1),
            _ => return Ok(()),
        };
        listeners.report(event);
        Ok(())
    }

    /// Drops what the port reported while it came up.
    pub fn forget_port_events(&mut self) {
        self.serve();
        self.listeners.port_went_down = false;
        let is_of_port =
            |event: &_| matches!(event, AsyncEvent::PortDown(_) | AsyncEvent::PortUp(_));
        self.listeners.unread.retain(|event| !is_of_port(event));
    }
}
