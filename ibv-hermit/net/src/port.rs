//! What moves frames between a card and a stack.

use ibv_hermit::Result;
use ibv_hermit::ethernet::Nic;
use ibv_hermit::platform::{Clock, Cycles};

use crate::{IpConfig, Stack};

/// No more than the stack's inbox holds.
const RECEIVE_BATCH: u32 = 8;

/// A card, a stack, and whatever else shares the card with it.
pub trait Port {
    /// The stack.
    fn stack(&mut self) -> &mut Stack;

    /// Does the work that is due. Some output may wait for the next call.
    fn progress(&mut self, now: Cycles);

    /// As [`progress`](Self::progress), but no output waits.
    fn progress_wholly(&mut self, now: Cycles) {
        self.progress(now);
    }

    /// Whether anything has happened since the last call that a waiting program may not have seen.
    fn take_activity(&mut self) -> bool;

    /// Asks for an interrupt and returns when to wake without one, unless there is work to do.
    fn prepare_to_halt(&mut self, deadline: Cycles, now: Cycles) -> Option<Cycles>;

    /// Whether every queued frame has left.
    fn drained(&mut self) -> bool;

    /// As [`Nic::shut_down`].
    fn shut_down(&mut self) {}
}

/// A stack that has a card to itself.
pub struct PlainPort<N> {
    nic: N,
    stack: Stack,
    activity: bool,
}

impl<N: Nic> PlainPort<N> {
    /// Puts a stack with these settings on `nic`.
    pub fn new(nic: N, ip: IpConfig, clock: &impl Clock) -> Result<Self> {
        let stack = Stack::new(ip, nic.mac(), nic.mtu(), clock.now(), clock.hz())?;
        Ok(Self { nic, stack, activity: false })
    }
}

impl<N: Nic> Port for PlainPort<N> {
    fn stack(&mut self) -> &mut Stack {
        &mut self.stack
    }

    fn progress(&mut self, now: Cycles) {
        let deliver = |_| self.nic.receive(|frame| self.stack.deliver(frame));
        self.activity |= (0..RECEIVE_BATCH).map_while(deliver).count() > 0;
        if now >= self.stack.due() && self.nic.buffer().is_some() {
            self.stack.poll(&mut self.nic, now);
            self.activity = true;
        }
        self.nic.flush();
    }

    fn take_activity(&mut self) -> bool {
        core::mem::take(&mut self.activity)
    }

    fn prepare_to_halt(&mut self, deadline: Cycles, now: Cycles) -> Option<Cycles> {
        let is_blocked = now >= self.stack.due();
        let until = if is_blocked { deadline } else { deadline.min(self.stack.due()) };
        (until > now && self.nic.arm(is_blocked)).then_some(until)
    }

    fn drained(&mut self) -> bool {
        self.nic.drained()
    }

    fn shut_down(&mut self) {
        self.nic.shut_down();
    }
}
