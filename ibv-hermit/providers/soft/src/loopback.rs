//! Loops back the frames that a device sends to itself or its own groups, since no switch would.

use alloc::vec::Vec;

use ibv_hermit::{Mac, Result};
use ibv_hermit_hal::ethernet::{FrameSink, Nic};
use ibv_hermit_net::FrameQueue;

/// A card that, once enabled, receives what is sent to its own address.
pub struct Loopback<N> {
    pub card: N,
    /// The looped-back frames. The queue is shorter than a receive batch, so it cannot starve the
    /// NIC.
    own_frames: Option<FrameQueue>,
    /// The multicast addresses that are joined, with one element for each membership.
    groups: Vec<Mac>,
}

impl<N: Nic> Loopback<N> {
    pub fn new(card: N) -> Self {
        Self { card, own_frames: None, groups: Vec::new() }
    }

    /// Turns loopback on. Until then, sending does not spend time checking a frame's destination.
    pub fn enable(&mut self) -> Result<()> {
        if self.own_frames.is_none() {
            self.own_frames = Some(FrameQueue::new(self.card.mtu())?);
        }
        Ok(())
    }

    pub fn join(&mut self, group: Mac) {
        self.groups.push(group);
    }

    pub fn leave(&mut self, group: Mac) {
        if let Some(index) = self.groups.iter().position(|joined| *joined == group) {
            self.groups.swap_remove(index);
        }
    }

    /// Queues a copy of the frame if this device should receive it. Returns true if the frame is
    /// for this device alone.
    #[inline(never)]
    fn take_own(&mut self, len: usize) -> bool {
        let own = self.card.mac();
        let (Some(own_frames), Some(frame)) = (&mut self.own_frames, self.card.buffer()) else {
            return false;
        };
        let is_to = |mac: &Mac| frame.starts_with(&mac.0);
        if is_to(&own) || self.groups.iter().any(is_to) {
            own_frames.push(&frame[..len]);
        }
        is_to(&own)
    }
}

impl<N: Nic> FrameSink for Loopback<N> {
    #[inline(always)]
    fn buffer(&mut self) -> Option<&mut [u8]> {
        if self.own_frames.as_ref().is_some_and(FrameQueue::is_full) {
            None
        } else {
            self.card.buffer()
        }
    }

    #[inline(always)]
    fn commit(&mut self, len: usize) {
        if self.own_frames.is_none() || !self.take_own(len) {
            self.card.commit(len);
        }
    }
}

impl<N: Nic> Nic for Loopback<N> {
    fn mac(&self) -> Mac {
        self.card.mac()
    }

    fn mtu(&self) -> u16 {
        self.card.mtu()
    }

    fn link_up(&self) -> bool {
        self.card.link_up()
    }

    #[inline(always)]
    fn receive<R>(&mut self, consume: impl FnOnce(&mut [u8]) -> R) -> Option<R> {
        match self.own_frames.as_mut().and_then(FrameQueue::pop) {
            Some(frame) => Some(consume(frame)),
            None => self.card.receive(consume),
        }
    }

    #[inline(always)]
    fn flush(&mut self) {
        self.card.flush();
    }

    fn drained(&mut self) -> bool {
        self.card.drained()
    }

    #[inline]
    fn arm(&mut self, for_room: bool) -> bool {
        self.own_frames.as_ref().is_none_or(FrameQueue::is_empty) && self.card.arm(for_room)
    }

    fn disarm(&mut self) {
        self.card.disarm();
    }

    fn shut_down(&mut self) {
        self.card.shut_down();
    }
}
