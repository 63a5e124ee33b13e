//! The QP under an IP interface, be it Ethernet's or IPoIB's.

use alloc::sync::Arc;

use ibv_hermit::{Completion, Notify, Result, Sge, Status};

use crate::Bus;
use crate::hca::Hca;
use crate::own::OwnQp;
use crate::queues::Service;

const SENDS: u32 = 64;
const RECEIVES: u32 = 128;

/// The QP and the LID that a datagram came from.
pub type Source = (u32, u16);

/// Dropping the queue shuts the card down.
pub struct IpQueue<B: Bus> {
    pub hca: Arc<Hca<B>>,
    pub own: OwnQp<B>,
    /// The number of packets queued so far, and the number of those that the card has sent.
    queued: u32,
    sent: u32,
}

impl<B: Bus> IpQueue<B> {
    pub fn new(hca: Arc<Hca<B>>, service: Service, buffer_len: usize, qkey: u32) -> Result<Self> {
        let own =
            OwnQp::new(&hca, service, [SENDS, RECEIVES], buffer_len.next_multiple_of(64), qkey)?;
        Ok(Self { hca, own, queued: 0, sent: 0 })
    }

    fn reclaim(&mut self) {
        let mut done = [Completion::default(); 16];
        while let Ok(count @ 1..) = self.hca.poll(&self.own.send_cq, &mut done) {
            self.sent = self.sent.wrapping_add(count as u32);
        }
    }

    fn is_full(&mut self) -> bool {
        self.reclaim();
        self.queued.wrapping_sub(self.sent) == SENDS
    }

    fn next_buffer(&self) -> usize {
        (RECEIVES + self.queued % SENDS) as usize
    }

    /// The buffer for the next packet, unless all are in use.
    pub fn buffer(&mut self) -> Option<&mut [u8]> {
        // SAFETY: the card has sent what this buffer last held.
        (!self.is_full()).then(|| unsafe { self.own.buffer(self.next_buffer()).as_mut() })
    }

    /// Has `post` post that buffer's `part`. If it fails, or the card has, the packet is dropped, as
    /// it might be on any link.
    pub fn send(
        &mut self,
        part: core::ops::Range<usize>,
        post: impl FnOnce(&Self, Sge) -> Result<()>,
    ) {
        if self.hca.base.is_working() && post(self, self.own.sge(self.next_buffer(), part)).is_ok()
        {
            self.queued = self.queued.wrapping_add(1);
        }
    }

    /// As `Nic::receive`. A packet that the card could not deliver is empty.
    pub fn receive<R>(&mut self, consume: impl FnOnce(&mut [u8], Source) -> R) -> Option<R> {
        let mut completion = [Completion::default()];
        let mut lid = 0;
        let cq = &self.own.receive_cq;
        let polled =
            self.hca.poll_entries(cq, &mut completion, |cqe| lid = u16::from_be(cqe.source_lid));
        polled.ok().filter(|&count| count == 1)?;
        let [Completion { id, status, length, source_qp, .. }] = completion;
        // SAFETY: the card is done with the buffer until it is offered again.
        let buffer = unsafe { self.own.buffer(id as usize).as_mut() };
        let packet = buffer.get_mut(..length as usize).filter(|_| status == Status::Success);
        let result = consume(packet.unwrap_or_default(), (source_qp, lid));
        if status != Status::Flushed {
            self.own.offer(&self.hca, id as usize).expect("its place in the queue is free");
        }
        Some(result)
    }

    pub fn drained(&mut self) -> bool {
        self.reclaim();
        self.queued == self.sent || !self.hca.base.is_working()
    }

    /// As `Nic::arm`.
    pub fn arm(&mut self, for_room: bool) -> bool {
        if for_room && !self.is_full() {
            return false;
        }
        let Some(mut firmware) = self.hca.serve() else { return false };
        if self.hca.base.is_working() {
            self.hca.arm_cq(&self.own.receive_cq, Notify::Any);
            if for_room {
                self.hca.arm_cq(&self.own.send_cq, Notify::Any);
            }
            firmware.arm();
        }
        self.hca.is_empty(&self.own.receive_cq)
    }
}

impl<B: Bus> Drop for IpQueue<B> {
    fn drop(&mut self) {
        self.hca.firmware().shut_down();
    }
}

/// The methods of `Nic` that only concern the field `queue`.
macro_rules! forward_to_queue {
    () => {
        fn link_up(&self) -> bool {
            self.queue.hca.port().is_ok_and(|port| port.active)
        }

        /// `commit` has already rung the doorbell for each frame, so this only handles firmware events.
        fn flush(&mut self) {
            self.queue.hca.serve();
        }

        fn drained(&mut self) -> bool {
            self.queue.drained()
        }

        fn arm(&mut self, for_room: bool) -> bool {
            self.queue.arm(for_room)
        }

        fn shut_down(&mut self) {
            self.queue.hca.firmware().shut_down();
        }
    };
}
pub(crate) use forward_to_queue;
