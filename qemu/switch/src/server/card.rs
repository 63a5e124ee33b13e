//! A port that is a guest's virtio-net card, with one or more pairs of queues.

use std::fs::File;
use std::io;

use ibv_hermit_roce::steering;
use vm_memory::GuestMemoryMmap;

use super::ring::Ring;

/// What QEMU has told about a virtqueue. Even ones receive, and odd ones transmit.
#[derive(Default)]
pub struct Slot {
    pub ring: Option<Ring>,
    /// The eventfd that interrupts the guest.
    pub interrupt: Option<File>,
    pub is_enabled: bool,
}

#[derive(Default)]
pub struct Card {
    pub memory: GuestMemoryMmap,
    slots: Vec<Slot>,
    /// The pair whose transmit queue is read next.
    turn: usize,
    /// The receive queue that last had no buffer.
    full_queue: usize,
    /// A card that has broken the rules takes and sends nothing more.
    is_cut_off: bool,
    unreported: Option<io::Error>,
}

impl Card {
    pub const MAX_PAIRS: usize = steering::MAX_QUEUES;
    /// QEMU's own limit.
    pub const MAX_RING_SIZE: u16 = 1024;

    pub fn slot(&mut self, index: usize) -> &mut Slot {
        self.slots.resize_with(self.slots.len().max((index | 1) + 1), Slot::default);
        &mut self.slots[index]
    }

    pub fn cut_off(&mut self, fault: io::Error) {
        if !std::mem::replace(&mut self.is_cut_off, true) {
            self.unreported = Some(fault);
        }
    }

    /// Returns `None` if the queue does not run, or has just failed.
    #[inline]
    fn with_ring<T>(
        &mut self,
        index: usize,
        act: impl FnOnce(&mut Ring, &GuestMemoryMmap, Option<&File>) -> io::Result<T>,
    ) -> Option<T> {
        let slot = self.slots.get_mut(index).filter(|slot| slot.is_enabled && !self.is_cut_off)?;
        let outcome = act(slot.ring.as_mut()?, &self.memory, slot.interrupt.as_ref());
        outcome.map_err(|fault| self.cut_off(fault)).ok()
    }

    #[inline]
    pub fn receive(&mut self, frame: &mut Vec<u8>) -> bool {
        let pairs = self.slots.len() / 2;
        (0..pairs).any(|_| {
            self.turn = if self.turn + 1 < pairs { self.turn + 1 } else { 0 };
            let read =
                self.with_ring(2 * self.turn + 1, |ring, memory, _| ring.read(memory, frame));
            read == Some(true)
        })
    }

    #[inline]
    pub fn send(&mut self, frame: &[u8]) -> bool {
        let is_running = |slot: &&Slot| slot.is_enabled && slot.ring.is_some();
        let pairs = self.slots.iter().step_by(2).take_while(is_running).count();
        let queue = if pairs > 1 { 2 * steering::receive_queue(frame, pairs) } else { 0 };
        let written = self.with_ring(queue, |ring, memory, _| ring.write(memory, frame));
        if written != Some(true) {
            self.full_queue = queue;
        }
        written.unwrap_or(self.is_cut_off)
    }

    /// Sends the interrupts that are due. Returns the fault, once, if the card has been cut off.
    #[inline]
    pub fn flush(&mut self) -> Option<io::Error> {
        for index in 0..self.slots.len() {
            self.with_ring(index, Ring::notify);
        }
        self.unreported.take()
    }

    /// Asks to be woken for new frames, and for room to deliver one. Returns false if there is no
    /// need to wait.
    pub fn ask_for_doorbells(&mut self, for_frames: bool, for_room: bool) -> bool {
        let transmit_queues = (1..self.slots.len()).step_by(2).filter(|_| for_frames);
        let mut queues = transmit_queues.chain(for_room.then_some(self.full_queue));
        let are_empty = queues.all(|index| {
            self.with_ring(index, |ring, memory, _| ring.ask_for_doorbell(memory)) != Some(false)
        });
        are_empty && self.unreported.is_none()
    }
}
