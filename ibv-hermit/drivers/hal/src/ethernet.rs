//! The trait between a network card and the software that makes its frames.

use ibv_hermit::Mac;
use ibv_hermit::provider::Either;

/// Bytes in an Ethernet header without a VLAN tag.
pub const HEADER_LEN: usize = 14;

/// Bytes in a VLAN tag.
pub const TAG_LEN: usize = 4;

/// The longest frame on a link of this MTU: a header, a VLAN tag and the payload.
pub const fn max_frame_len(mtu: u16) -> usize {
    HEADER_LEN + TAG_LEN + mtu as usize
}

/// The length of a card's send buffers, of which a [`Vlan`](crate::Vlan) keeps a tag's length.
pub const fn send_buffer_len(mtu: u16) -> usize {
    max_frame_len(mtu) + TAG_LEN
}

/// Takes frames that are built in place.
pub trait FrameSink {
    /// The buffer for the next frame, at least [`max_frame_len`] long; `None` while all are in use.
    /// Until a commit, every call gives the same buffer with its contents.
    fn buffer(&mut self) -> Option<&mut [u8]>;

    /// Queues the first `len` bytes of the buffer that was last handed out.
    fn commit(&mut self, len: usize);
}

/// An Ethernet card that receives every frame on its link.
pub trait Nic: FrameSink {
    /// Its address.
    fn mac(&self) -> Mac;

    /// The most bytes that follow the header of a frame.
    fn mtu(&self) -> u16;

    /// Whether the link is up.
    fn link_up(&self) -> bool;

    /// Passes the oldest received frame to `consume` and then recycles it; `None` if there is none.
    fn receive<R>(&mut self, consume: impl FnOnce(&mut [u8]) -> R) -> Option<R>;

    /// Tells the card about every frame queued and every buffer recycled, with at most one
    /// doorbell for each direction.
    fn flush(&mut self);

    /// Whether every queued frame has left.
    fn drained(&mut self) -> bool;

    /// Requests an interrupt for the next received frame and, with `for_room`, for when send
    /// buffers are free again. Returns false if such an event has already happened.
    fn arm(&mut self, for_room: bool) -> bool;

    /// Withdraws that request, if the card can do so cheaply.
    fn disarm(&mut self) {}

    /// Leaves the card as the next driver expects it, when the program ends.
    fn shut_down(&mut self);
}

macro_rules! on_either {
    ($either:expr, $card:ident => $call:expr) => {
        match $either {
            Either::First($card) => $call,
            Either::Second($card) => $call,
        }
    };
}

impl<A: FrameSink, B: FrameSink> FrameSink for Either<A, B> {
    #[inline(always)]
    fn buffer(&mut self) -> Option<&mut [u8]> {
        on_either!(self, card => card.buffer())
    }

    #[inline(always)]
    fn commit(&mut self, len: usize) {
        on_either!(self, card => card.commit(len));
    }
}

impl<A: Nic, B: Nic> Nic for Either<A, B> {
    fn mac(&self) -> Mac {
        on_either!(self, card => card.mac())
    }

    fn mtu(&self) -> u16 {
        on_either!(self, card => card.mtu())
    }

    fn link_up(&self) -> bool {
        on_either!(self, card => card.link_up())
    }

    #[inline(always)]
    fn receive<R>(&mut self, consume: impl FnOnce(&mut [u8]) -> R) -> Option<R> {
        on_either!(self, card => card.receive(consume))
    }

    #[inline(always)]
    fn flush(&mut self) {
        on_either!(self, card => card.flush());
    }

    fn drained(&mut self) -> bool {
        on_either!(self, card => card.drained())
    }

    #[inline]
    fn arm(&mut self, for_room: bool) -> bool {
        on_either!(self, card => card.arm(for_room))
    }

    fn disarm(&mut self) {
        on_either!(self, card => card.disarm());
    }

    fn shut_down(&mut self) {
        on_either!(self, card => card.shut_down());
    }
}
