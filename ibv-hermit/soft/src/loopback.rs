//! Returns the frames that a device sends to itself, which no switch would.

use ibv_hermit::ethernet::{FrameSink, Nic};
use ibv_hermit::{Mac, Result};
use ibv_hermit_net::Inbox;

/// A card that, once enabled, receives what is sent to its own address.
pub struct Loopback<N> {
    card: N,
    /// Shorter than a receive batch, so that it cannot starve the card.
    own_frames: Option<Inbox>,
}

impl<N: Nic> Loopback<N> {
    pub fn new(card: N) -> Self {
        Self { card, own_frames: None }
    }

    /// Until this call, no frame pays for a look at its destination.
    pub fn enable(&mut self) -> Result<()> {
        if self.own_frames.is_none() {
            self.own_frames = Some(Inbox::new(self.card.mtu())?);
        }
        Ok(())
    }
}

impl<N: Nic> FrameSink for Loopback<N> {
    #[inline]
    fn buffer(&mut self) -> Option<&mut [u8]> {
        if self.own_frames.as_ref().is_some_and(Inbox::is_full) { None } else { self.card.buffer() }
    }

    #[inline]
    fn commit(&mut self, len: usize) {
        if let Some(own_frames) = &mut self.own_frames
            && let Mac(own) = self.card.mac()
            && let Some(frame) = self.card.buffer().filter(|frame| frame.starts_with(&own))
        {
            own_frames.push(&frame[..len]);
        } else {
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

    #[inline]
    fn receive<R>(&mut self, consume: impl FnOnce(&[u8]) -> R) -> Option<R> {
        match self.own_frames.as_mut().and_then(Inbox::pop) {
            Some(frame) => Some(consume(frame)),
            None => self.card.receive(consume),
        }
    }

    #[inline]
    fn flush(&mut self) {
        self.card.flush();
    }

    fn drained(&mut self) -> bool {
        self.card.drained()
    }

    #[inline]
    fn arm(&mut self, for_room: bool) -> bool {
        self.own_frames.as_ref().is_none_or(Inbox::is_empty) && self.card.arm(for_room)
    }
}
