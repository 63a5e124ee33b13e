//! Ports, which move frames between a NIC and an IP stack.

use ibv_hermit::Result;
use ibv_hermit::platform::{Clock, Cycles};
use ibv_hermit_hal::ethernet::Nic;

use crate::{Activity, IpConfig, Stack};

/// The most frames received in one call: fewer than the stack can queue replies for.
const RECEIVE_BATCH: u32 = 8;

/// A NIC with its IP stack, and anything else that shares the NIC.
pub trait Port {
    /// The stack.
    fn stack(&mut self) -> &mut Stack;

    /// Does the work that is due. Some output may wait for the next call.
    fn progress(&mut self, now: Cycles);

    /// As [`progress`](Self::progress), but holds no output back.
    fn poll_and_flush(&mut self, now: Cycles) {
        self.progress(now);
    }

    /// The record of traffic that a waiting program may not have seen.
    fn activity(&mut self) -> &mut Activity;

    /// Arms the interrupt and returns when to wake if none comes. Returns `None` if there is work
    /// to do now.
    fn prepare_to_halt(&mut self, deadline: Cycles, now: Cycles) -> Option<Cycles>;

    /// Arms the interrupt for the next frame. Returns false if one has come already.
    fn arm_for_frames(&mut self) -> bool;

    /// Has the service thread woken by the next frame, since the program may now be busy elsewhere.
    #[inline]
    fn hand_over_to_service(&mut self, now: impl Fn() -> Cycles) {
        // Under a flood this gives up, and leaves the rest to the service thread's timer.
        for _ in 0..RECEIVE_BATCH {
            if self.arm_for_frames() {
                break;
            }
            self.progress(now());
        }
    }

    /// Whether every queued frame has left.
    fn drained(&mut self) -> bool;

    /// As [`Nic::shut_down`].
    fn shut_down(&mut self);
}

/// A stack that has a card to itself.
pub struct PlainPort<N> {
    nic: N,
    stack: Stack,
    activity: Activity,
}

impl<N: Nic> PlainPort<N> {
    /// Puts a stack with these settings on `nic`.
    pub fn new(nic: N, ip: IpConfig, clock: &impl Clock) -> Result<Self> {
        let stack = Stack::new(ip, nic.mac(), nic.mtu(), clock.now(), clock.hz())?;
        Ok(Self { nic, stack, activity: Activity::default() })
    }
}

impl<N: Nic> Port for PlainPort<N> {
    fn stack(&mut self) -> &mut Stack {
        &mut self.stack
    }

    fn progress(&mut self, now: Cycles) {
        let deliver = |_| self.nic.receive(|frame| self.stack.deliver(frame, now));
        let received = (0..RECEIVE_BATCH).map_while(deliver).count();
        self.activity.note(received > 0);
        if now >= self.stack.due() && self.nic.buffer().is_some() {
            self.stack.poll(&mut self.nic, now);
            self.activity.note(true);
        }
        self.nic.flush();
    }

    fn activity(&mut self) -> &mut Activity {
        &mut self.activity
    }

    fn prepare_to_halt(&mut self, deadline: Cycles, now: Cycles) -> Option<Cycles> {
        let is_blocked = now >= self.stack.due();
        let until = if is_blocked { deadline } else { deadline.min(self.stack.due()) };
        (until > now && self.nic.arm(is_blocked)).then_some(until)
    }

    fn arm_for_frames(&mut self) -> bool {
        self.nic.arm(false)
    }

    fn drained(&mut self) -> bool {
        self.nic.drained()
    }

    fn shut_down(&mut self) {
        self.nic.shut_down();
    }
}
