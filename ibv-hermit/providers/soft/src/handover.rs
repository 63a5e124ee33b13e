//! Several devices on one card, each on its own pair of queues and its own core.
//!
//! The launcher's switch puts each frame in the queue of the device that it is for, and then the
//! devices share nothing. Any other link chooses as it likes, so a device hands over the frames that
//! are not its own.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use crossbeam_utils::CachePadded;
use ibv_hermit::{Mac, Result};
use ibv_hermit_hal::ethernet::{FrameSink, Nic};
use ibv_hermit_net::FrameQueue;
use ibv_hermit_roce::steering;
use spin::mutex::SpinMutex;

struct Inbox {
    has_frames: AtomicBool,
    frames: SpinMutex<FrameQueue>,
}

/// What the devices of one card have in common.
pub struct Inboxes {
    inboxes: Vec<CachePadded<Inbox>>,
    wake: Box<dyn Fn(usize) + Send + Sync>,
}

impl Inboxes {
    /// One inbox for each of `queues` devices. `wake` ends the halt of a device's core.
    pub fn new(
        queues: usize,
        mtu: u16,
        wake: impl Fn(usize) + Send + Sync + 'static,
    ) -> Result<Arc<Self>> {
        let inbox = |_| {
            let frames = FrameQueue::new(mtu)?.into();
            Ok(Inbox { has_frames: false.into(), frames }.into())
        };
        let inboxes = (0..queues).map(inbox).collect::<Result<_>>()?;
        Ok(Arc::new(Self { inboxes, wake: Box::new(wake) }))
    }

    /// Returns whether the inbox has room for another frame.
    #[cold]
    fn put(&self, queue: usize, frame: &[u8]) -> bool {
        let inbox = &self.inboxes[queue];
        let mut frames = inbox.frames.lock();
        frames.push(frame);
        if !inbox.has_frames.swap(true, SeqCst) {
            (self.wake)(queue);
        }
        !frames.is_full()
    }
}

struct Siblings {
    all: Arc<Inboxes>,
    own: usize,
    /// The frames taken from the inbox, so that its lock is not held while they are handled.
    taken: FrameQueue,
    /// The queue whose inbox is full. Until that has room, frames stay in the card.
    blocked_by: Option<usize>,
}

impl Siblings {
    fn has_frames(&self) -> bool {
        self.all.inboxes[self.own].has_frames.load(SeqCst) || !self.taken.is_empty()
    }

    /// Finds this device's next frame, and passes it to `consume`.
    #[inline(never)]
    fn receive(&mut self, card: &mut impl Nic, consume: &mut dyn FnMut(&mut [u8])) {
        let Self { all, own, taken, blocked_by } = self;
        let inbox = &all.inboxes[*own];
        if taken.is_empty() && inbox.has_frames.load(Relaxed) {
            let mut frames = inbox.frames.lock();
            core::mem::swap(&mut *frames, taken);
            inbox.has_frames.store(false, SeqCst);
        }
        if let Some(frame) = taken.pop() {
            return consume(frame);
        }
        blocked_by.take_if(|&mut queue| !all.inboxes[queue].frames.lock().is_full());
        let mut is_found = false;
        while !is_found && blocked_by.is_none() {
            let sorted = card.receive(|frame| {
                // The first device has the IP stack.
                let owner =
                    steering::owner(frame).filter(|&it| it < all.inboxes.len()).unwrap_or(0);
                is_found = owner == *own;
                if is_found {
                    consume(frame);
                } else if !all.put(owner, frame) {
                    *blocked_by = Some(owner);
                }
            });
            if sorted.is_none() {
                return;
            }
        }
    }
}

/// One pair of a card's queues, from which only this device's frames come.
pub struct Handover<N> {
    card: N,
    siblings: Option<Box<Siblings>>,
}

impl<N: Nic> Handover<N> {
    pub fn new(card: N) -> Self {
        Self { card, siblings: None }
    }

    pub fn join(&mut self, all: Arc<Inboxes>, own: usize) -> Result<()> {
        let taken = FrameQueue::new(self.card.mtu())?;
        self.siblings = Some(Box::new(Siblings { all, own, taken, blocked_by: None }));
        Ok(())
    }
}

impl<N: Nic> FrameSink for Handover<N> {
    #[inline(always)]
    fn buffer(&mut self) -> Option<&mut [u8]> {
        self.card.buffer()
    }

    #[inline(always)]
    fn commit(&mut self, len: usize) {
        self.card.commit(len);
    }
}

impl<N: Nic> Nic for Handover<N> {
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
        let Some(siblings) = &mut self.siblings else { return self.card.receive(consume) };
        let mut consume = Some(consume);
        let mut result = None;
        siblings.receive(&mut self.card, &mut |frame| result = consume.take().map(|it| it(frame)));
        result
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
        let is_busy = |it: &Siblings| it.blocked_by.is_some() || it.has_frames();
        !self.siblings.as_deref().is_some_and(is_busy) && self.card.arm(for_room)
    }

    fn disarm(&mut self) {
        self.card.disarm();
    }

    fn shut_down(&mut self) {
        self.card.shut_down();
    }
}
