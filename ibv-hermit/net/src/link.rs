//! Presents queued frames and a frame sink to smoltcp as one device.

use alloc::vec::Vec;

use ibv_hermit::ethernet::{FrameSink, HEADER_LEN, max_frame_len};
use ibv_hermit::{Result, filled};
use smoltcp::phy::{Device, DeviceCapabilities, RxToken, TxToken};
use smoltcp::time::Instant;

/// Control traffic is sparse, and its senders retry what a burst pushes out.
const INBOX_FRAMES: usize = 16;

/// Copies of received frames, so that the card has its buffers back at once.
pub struct Inbox {
    mtu: u16,
    bytes: Vec<u8>,
    lengths: heapless::Deque<usize, INBOX_FRAMES>,
    oldest_slot: usize,
}

impl Inbox {
    pub fn new(mtu: u16) -> Result<Self> {
        let bytes = filled(INBOX_FRAMES * max_frame_len(mtu), 0)?;
        Ok(Self { mtu, bytes, lengths: heapless::Deque::new(), oldest_slot: 0 })
    }

    pub fn is_empty(&self) -> bool {
        self.lengths.is_empty()
    }

    fn slot(&mut self, slot: usize, len: usize) -> &mut [u8] {
        &mut self.bytes[slot % INBOX_FRAMES * max_frame_len(self.mtu)..][..len]
    }

    pub fn push(&mut self, frame: &[u8]) {
        let slot = self.oldest_slot + self.lengths.len();
        if frame.len() <= HEADER_LEN + usize::from(self.mtu)
            && self.lengths.push_back(frame.len()).is_ok()
        {
            self.slot(slot, frame.len()).copy_from_slice(frame);
        }
    }

    fn pop(&mut self) -> Option<&[u8]> {
        let (len, slot) = (self.lengths.pop_front()?, self.oldest_slot);
        self.oldest_slot = (slot + 1) % INBOX_FRAMES;
        Some(self.slot(slot, len))
    }
}

/// A sink that never has room.
pub struct Unplugged;

impl FrameSink for Unplugged {
    fn buffer(&mut self) -> Option<&mut [u8]> {
        None
    }

    fn commit(&mut self, _len: usize) {}
}

pub struct Link<'a, S> {
    inbox: &'a mut Inbox,
    sink: &'a mut S,
}

impl<'a, S> Link<'a, S> {
    pub fn new(inbox: &'a mut Inbox, sink: &'a mut S) -> Self {
        Self { inbox, sink }
    }
}

pub struct Received<'a>(&'a [u8]);

/// A sink that is known to have room.
pub struct Room<'a, S>(&'a mut S);

impl<S: FrameSink> Device for Link<'_, S> {
    type RxToken<'a>
        = Received<'a>
    where
        Self: 'a;
    type TxToken<'a>
        = Room<'a, S>
    where
        Self: 'a;

    fn receive(&mut self, _now: Instant) -> Option<(Received<'_>, Room<'_, S>)> {
        self.sink.buffer()?;
        Some((Received(self.inbox.pop()?), Room(self.sink)))
    }

    fn transmit(&mut self, _now: Instant) -> Option<Room<'_, S>> {
        self.sink.buffer()?;
        Some(Room(self.sink))
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.max_transmission_unit = HEADER_LEN + usize::from(self.inbox.mtu);
        capabilities
    }
}

impl RxToken for Received<'_> {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(self.0)
    }
}

impl<S: FrameSink> TxToken for Room<'_, S> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, len: usize, write: F) -> R {
        let result = write(&mut self.0.buffer().expect("the sink had room")[..len]);
        self.0.commit(len);
        result
    }
}
