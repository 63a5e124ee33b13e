//! Moves frames between the card, the transport and the IP stack.

use ibv_hermit::Counters;
use ibv_hermit::platform::Cycles;
use ibv_hermit_hal::ethernet::{FrameSink, Nic};
use ibv_hermit_net::{Activity, Stack};
use ibv_hermit_roce::{Engine, Verdict};

use crate::DataPath;
use crate::handover::Handover;
use crate::loopback::Loopback;

/// The most frames received in one call. One ACK can cover them all.
const RECEIVE_BATCH: u32 = 64;
/// Frames for each doorbell: the card starts on a long message while the rest is built.
const DOORBELL_BATCH: u32 = 16;
const DOORBELLS_PER_CALL: u32 = 4;
/// Receive after this many posts, because a program that only posts must still answer its peer.
const POSTS_BETWEEN_RECEIVES: u32 = 32;
/// Timeouts wait for the receive ring to empty, since the ACK may be in it, but for no more than
/// this many batches.
const BATCHES_BEFORE_TIMERS: u32 = 16;

/// After this many empty polls a program counts as spinning, and needs no service thread.
const POLLS_BEFORE_DISARMING: u32 = 4;

/// Whether a frame for the engine's port has RoCEv1's EtherType, with or without a VLAN tag.
#[cold]
fn is_roce_v1(frame: &[u8], engine: &Engine) -> bool {
    frame.starts_with(&engine.config().local.mac.0)
        && matches!(frame.get(12..), Some([0x89, 0x15, ..] | [0x81, 0x00, _, _, 0x89, 0x15, ..]))
}

pub struct Port<N, T> {
    pub nic: Loopback<Handover<N>>,
    pub engine: Engine,
    pub data_path: T,
    pub stack: Stack,
    pub activity: Activity,
    /// In a program with threads: the polls that have found nothing since the interrupt was armed.
    pub empty_polls: u32,
    /// The threads that are halted until a completion or a write comes.
    pub halted_threads: u32,
    roce_v1_frames: u64,
    posts: u32,
    full_batches: u32,
}

impl<N: Nic, T: DataPath> Port<N, T> {
    pub fn new(nic: N, engine: Engine, stack: Stack) -> Self {
        Self {
            nic: Loopback::new(Handover::new(nic)),
            engine,
            data_path: T::default(),
            stack,
            activity: Activity::default(),
            empty_polls: 0,
            halted_threads: 0,
            roce_v1_frames: 0,
            posts: 0,
            full_batches: 0,
        }
    }

    #[inline]
    fn has_output(&self) -> bool {
        self.data_path.has_output(&self.engine)
    }

    #[inline]
    pub fn counters(&self) -> Counters {
        let mut counters = self.data_path.counters(&self.engine);
        counters.roce_v1 = self.roce_v1_frames;
        counters
    }

    /// Sends, receives and runs the timers. An ACK that becomes due is held for the next call. In a
    /// ping-pong that is the post of the reply, so the two share a doorbell and arrive together.
    pub fn progress(&mut self, now: Cycles) {
        self.posts = 0;
        self.engine.completions().now = now;
        // The IP stack goes first, or a saturated link would leave it no send buffer.
        self.poll_stack(now);
        if self.has_output() {
            self.transmit(now);
        }
        self.full_batches = if self.receive(now) { 0 } else { self.full_batches + 1 };
        if now >= self.engine.next_timeout()
            && self.full_batches.is_multiple_of(BATCHES_BEFORE_TIMERS)
        {
            self.engine.handle_timeouts(now);
            self.activity.note(true);
        }
        self.poll_stack(now);
        if self.data_path.has_urgent_output(&self.engine) {
            self.transmit(now);
        }
        self.nic.flush();
    }

    /// As [`progress`](Self::progress), but holds no ACK back.
    #[inline]
    pub fn poll_and_flush(&mut self, now: Cycles) {
        self.progress(now);
        if self.has_output() {
            self.transmit(now);
        }
    }

    #[inline]
    pub fn after_post(&mut self, now: Cycles) {
        self.posts += 1;
        if self.posts < POSTS_BETWEEN_RECEIVES { self.transmit(now) } else { self.progress(now) }
    }

    /// Turns the interrupt off while the program spins on a CQ. Each frame would otherwise take a
    /// detour through the service thread. A completion turns it on again.
    #[inline(never)]
    pub fn note_poll(&mut self, has_found: bool, now: impl Fn() -> Cycles) {
        if has_found && self.empty_polls >= POLLS_BEFORE_DISARMING {
            ibv_hermit_net::Port::hand_over_to_service(self, now);
        } else if !has_found && self.halted_threads == 0 {
            self.empty_polls = self.empty_polls.saturating_add(1);
            if self.empty_polls == POLLS_BEFORE_DISARMING {
                self.nic.disarm();
            }
        }
    }

    fn poll_stack(&mut self, now: Cycles) {
        if now >= self.stack.due() && self.nic.buffer().is_some() {
            self.stack.poll(&mut self.nic, now);
            if self.stack.addresses().ipv4().is_none() {
                self.engine.remove_ipv4();
            }
            self.activity.note(true);
        }
    }

    pub fn transmit(&mut self, now: Cycles) {
        self.engine.completions().now = now;
        let sent_before = self.counters().sent;
        for _ in 0..DOORBELLS_PER_CALL {
            self.data_path.transmit(&mut self.engine, &mut self.nic, now, DOORBELL_BATCH);
            self.nic.flush();
            if !self.has_output() || self.nic.buffer().is_none() {
                break;
            }
        }
        // Sending can produce completions, for unreliable requests and for local errors.
        self.activity.note(self.counters().sent != sent_before || !self.has_output());
    }

    /// Receives one batch of frames. Returns whether the receive ring is empty.
    #[inline]
    fn receive(&mut self, now: Cycles) -> bool {
        for _ in 0..RECEIVE_BATCH {
            let handled = self.nic.receive(
                #[inline(always)]
                |frame| {
                    let verdict = self.data_path.receive(&mut self.engine, frame, now);
                    if verdict == Verdict::Foreign {
                        self.roce_v1_frames += u64::from(is_roce_v1(frame, &self.engine));
                        self.stack.deliver(frame, now);
                    }
                    verdict
                },
            );
            let Some(verdict) = handled else { return true };
            self.activity.note(true);
            if verdict == Verdict::TookLastReceive {
                break;
            }
        }
        false
    }

    /// Arms the interrupt and returns when to wake if none comes. Returns `None` if there is work
    /// to do now.
    #[inline]
    pub fn prepare_to_halt(&mut self, deadline: Cycles, now: Cycles) -> Option<Cycles> {
        self.empty_polls = 0;
        let stack_is_blocked = now >= self.stack.due();
        let mut until = deadline.min(self.engine.next_timeout());
        if !stack_is_blocked {
            until = until.min(self.stack.due());
        }
        (until > now && self.nic.arm(stack_is_blocked || self.has_output())).then_some(until)
    }
}
