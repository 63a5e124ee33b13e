//! A short queue of frames.

use alloc::vec::Vec;

use ibv_hermit::ethernet::{HEADER_LEN, max_frame_len};
use ibv_hermit::{Result, filled};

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
    /// An empty queue for the frames of a link with this MTU.
    pub fn new(mtu: u16) -> Result<Self> {
        let bytes = filled(INBOX_FRAMES * max_frame_len(mtu), 0)?;
        Ok(Self { mtu, bytes, lengths: heapless::Deque::new(), oldest_slot: 0 })
    }

    pub(crate) fn mtu(&self) -> u16 {
        self.mtu
    }

    /// Whether it holds no frame.
    pub fn is_empty(&self) -> bool {
        self.lengths.is_empty()
    }

    /// Whether the next frame would be dropped.
    pub fn is_full(&self) -> bool {
        self.lengths.is_full()
    }

    fn slot(&mut self, slot: usize, len: usize) -> &mut [u8] {
        &mut self.bytes[slot % INBOX_FRAMES * max_frame_len(self.mtu)..][..len]
    }

    /// Appends a copy, unless the frame is too long or the queue full.
    pub fn push(&mut self, frame: &[u8]) {
        let slot = self.oldest_slot + self.lengths.len();
        if frame.len() <= HEADER_LEN + usize::from(self.mtu)
            && self.lengths.push_back(frame.len()).is_ok()
        {
            self.slot(slot, frame.len()).copy_from_slice(frame);
        }
    }

    /// Takes the oldest frame.
    pub fn pop(&mut self) -> Option<&[u8]> {
        let (len, slot) = (self.lengths.pop_front()?, self.oldest_slot);
        self.oldest_slot = (slot + 1) % INBOX_FRAMES;
        Some(self.slot(slot, len))
    }
}
