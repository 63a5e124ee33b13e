//! A short queue of frames.

use alloc::vec::Vec;

use ibv_hermit::Result;
use ibv_hermit::fallible::filled;
use ibv_hermit_hal::ethernet::{FrameSink, HEADER_LEN, max_frame_len};

const CAPACITY: usize = 16;

/// Frames in buffers that are allocated once.
pub struct FrameQueue {
    mtu: u16,
    bytes: Vec<u8>,
    lengths: heapless::Deque<usize, CAPACITY>,
    oldest_slot: usize,
}

impl FrameQueue {
    /// An empty queue for the frames of a link with this MTU.
    pub fn new(mtu: u16) -> Result<Self> {
        let bytes = filled(CAPACITY * max_frame_len(mtu), 0)?;
        Ok(Self { mtu, bytes, lengths: heapless::Deque::new(), oldest_slot: 0 })
    }

    /// Whether it holds no frame.
    pub fn is_empty(&self) -> bool {
        self.lengths.is_empty()
    }

    /// Whether the next frame would be dropped.
    pub fn is_full(&self) -> bool {
        self.lengths.is_full()
    }

    fn slot(&mut self, slot: usize) -> &mut [u8] {
        let len = max_frame_len(self.mtu);
        &mut self.bytes[slot % CAPACITY * len..][..len]
    }

    /// Appends a copy, unless the frame is too long or the queue full.
    pub fn push(&mut self, frame: &[u8]) {
        if frame.len() <= HEADER_LEN + usize::from(self.mtu)
            && let Some(buffer) = self.buffer()
        {
            buffer[..frame.len()].copy_from_slice(frame);
            self.commit(frame.len());
        }
    }

    /// Takes the oldest frame.
    pub fn pop(&mut self) -> Option<&mut [u8]> {
        let len = self.lengths.pop_front()?;
        let slot = self.oldest_slot;
        self.oldest_slot = (slot + 1) % CAPACITY;
        Some(&mut self.slot(slot)[..len])
    }

    /// Moves as many frames as `sink` has room for.
    pub(crate) fn move_to(&mut self, sink: &mut impl FrameSink) {
        while let Some(buffer) = sink.buffer()
            && let Some(frame) = self.pop()
        {
            buffer[..frame.len()].copy_from_slice(frame);
            sink.commit(frame.len());
        }
    }
}

impl FrameSink for FrameQueue {
    fn buffer(&mut self) -> Option<&mut [u8]> {
        (!self.is_full()).then(|| self.slot(self.oldest_slot + self.lengths.len()))
    }

    fn commit(&mut self, len: usize) {
        self.lengths.push_back(len).expect("a buffer was handed out");
    }
}
