//! One virtqueue in a guest's memory. All that the guest has written there is untrusted: `vm-memory`
//! checks every address, and `virtio-queue` every index and the length of every chain.

use std::fs::File;
use std::io::{self, Write};
use std::sync::atomic::Ordering::Acquire;

use virtio_queue::{DescriptorChain, Queue, QueueOwnedT, QueueT};
use vm_memory::{Bytes, GuestAddress, GuestMemoryMmap};

use crate::framing::MAX_FRAME_LEN;

/// The virtio-net header before every frame. It asks for no offload, and counts one buffer.
const HEADER: [u8; 12] = [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0];
/// A frame has a few descriptors. The limit keeps a guest from making one take long.
const MAX_DESCRIPTORS: usize = 32;
const ENDLESS_CHAIN: &str = "a chain of its descriptors has no end";

fn fault(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what)
}

fn bad_ring(error: virtio_queue::Error) -> io::Error {
    fault(&format!("its ring is corrupt: {error}"))
}

fn bad_buffer(_: vm_memory::GuestMemoryError) -> io::Error {
    fault("a buffer lies outside its memory")
}

/// A virtqueue that QEMU has started.
pub struct Ring {
    queue: Queue,
    /// The eventfd that the guest's doorbell writes.
    pub doorbell: File,
    has_news: bool,
    wants_doorbell: bool,
}

impl Ring {
    pub fn new(queue: Queue, doorbell: File, memory: &GuestMemoryMmap) -> io::Result<Self> {
        let mut ring = Self { queue, doorbell, has_news: false, wants_doorbell: true };
        ring.queue.set_next_used(ring.queue.used_idx(memory, Acquire).map_err(bad_ring)?.0);
        Ok(ring)
    }

    /// The index in the available ring at which work would go on.
    pub fn position(&self) -> u16 {
        self.queue.next_avail()
    }

    #[inline]
    fn next_chain<'a>(
        &mut self,
        memory: &'a GuestMemoryMmap,
    ) -> io::Result<Option<DescriptorChain<&'a GuestMemoryMmap>>> {
        let chain = self.queue.iter(memory).map_err(bad_ring)?.next();
        if chain.is_some() && std::mem::take(&mut self.wants_doorbell) {
            self.queue.disable_notification(memory).map_err(bad_ring)?;
        }
        Ok(chain)
    }

    #[inline]
    fn give_back(&mut self, memory: &GuestMemoryMmap, head: u16, len: usize) -> io::Result<bool> {
        self.has_news = true;
        self.queue.add_used(memory, head, len as u32).map_err(bad_ring).map(|()| true)
    }

    /// Copies the next frame of a transmit queue into `frame`. Returns false if there is none.
    #[inline]
    pub fn read(&mut self, memory: &GuestMemoryMmap, frame: &mut Vec<u8>) -> io::Result<bool> {
        let Some(chain) = self.next_chain(memory)? else { return Ok(false) };
        let head = chain.head_index();
        let mut header_left = HEADER.len();
        let mut len = 0;
        let mut is_whole = false;
        for descriptor in chain.take(MAX_DESCRIPTORS) {
            let skipped = header_left.min(descriptor.len() as usize);
            header_left -= skipped;
            let end = len + descriptor.len() as usize - skipped;
            if end > MAX_FRAME_LEN {
                return Err(fault("it sent a frame that is too long"));
            } else if end > len {
                frame.resize(end, 0);
                let start = descriptor.addr().0.wrapping_add(skipped as u64);
                memory.read_slice(&mut frame[len..], GuestAddress(start)).map_err(bad_buffer)?;
            }
            len = end;
            is_whole = !descriptor.has_next();
        }
        if !is_whole {
            return Err(fault(ENDLESS_CHAIN));
        }
        frame.truncate(len);
        self.give_back(memory, head, 0)
    }

    /// Copies a frame into the next buffer of a receive queue. Returns false if there is none. A frame
    /// that is too long for the buffer is lost, as on a card.
    #[inline]
    pub fn write(&mut self, memory: &GuestMemoryMmap, frame: &[u8]) -> io::Result<bool> {
        let Some(chain) = self.next_chain(memory)? else { return Ok(false) };
        let head = chain.head_index();
        let mut parts = [&HEADER[..], frame];
        let mut is_whole = false;
        for descriptor in chain.take(MAX_DESCRIPTORS) {
            if !descriptor.is_write_only() {
                return Err(fault("it offered a receive buffer that is read-only"));
            }
            let mut address = descriptor.addr();
            let mut room = descriptor.len() as usize;
            for part in parts.iter_mut().filter(|part| !part.is_empty()) {
                let (now, later) = part.split_at(room.min(part.len()));
                memory.write_slice(now, address).map_err(bad_buffer)?;
                address.0 = address.0.wrapping_add(now.len() as u64);
                room -= now.len();
                *part = later;
            }
            if parts[1].is_empty() {
                return self.give_back(memory, head, HEADER.len() + frame.len());
            }
            is_whole = !descriptor.has_next();
        }
        if !is_whole {
            return Err(fault(ENDLESS_CHAIN));
        }
        self.queue.go_to_previous_position();
        Ok(true)
    }

    /// Interrupts the guest through this eventfd, if it has asked to hear of the buffers given back.
    #[inline]
    pub fn notify(&mut self, memory: &GuestMemoryMmap, interrupt: Option<&File>) -> io::Result<()> {
        if std::mem::take(&mut self.has_news)
            && self.queue.needs_notification(memory).map_err(bad_ring)?
            && let Some(mut interrupt) = interrupt
        {
            _ = interrupt.write(&1u64.to_ne_bytes());
        }
        Ok(())
    }

    /// Asks for the doorbell with the next buffer. Returns false if one has come already.
    pub fn ask_for_doorbell(&mut self, memory: &GuestMemoryMmap) -> io::Result<bool> {
        self.wants_doorbell = true;
        self.queue.enable_notification(memory).map(|has_buffers| !has_buffers).map_err(bad_ring)
    }
}
