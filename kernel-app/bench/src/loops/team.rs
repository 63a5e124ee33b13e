//! The streams of all threads, driven as one.
//!
//! The first thread leads: it alone talks to the peer, and between two drives it may touch every
//! stream. During a drive each thread has its stream to itself, and only reports how far it has come,
//! once in each slice of time.

use alloc::vec::Vec;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU32};
use core::time::Duration;

use crossbeam_utils::CachePadded;
use ibv_hermit::platform::Cycles;
use ibv_hermit::{Context, Device};
use spin::mutex::{SpinMutex, SpinMutexGuard};

use super::sender::Sender;
use super::stream::{Counts, Ending, Goal, Stream};
use crate::endpoint::Endpoint;
use crate::failure::{Failure, Result};
use crate::options::Options;
use crate::step::Step;
use crate::watchdog::Watchdog;

/// A drive ends up to three slices late. That is in no figure, since those end at a completion.
const SLICE: Duration = Duration::from_micros(250);

/// How far one thread has come in a drive.
#[derive(Clone, Copy, Default)]
struct Status {
    has_sent_all: bool,
    received: u64,
    last_progress: Cycles,
}

impl Status {
    fn of<D: Device>(stream: &Stream<'_, D>) -> Self {
        Self {
            has_sent_all: stream.sender.as_ref().is_none_or(Sender::is_done),
            received: stream.counts.arrivals.seen,
            last_progress: stream.last_progress,
        }
    }

    fn plus(self, other: Self) -> Self {
        Self {
            has_sent_all: self.has_sent_all && other.has_sent_all,
            received: self.received + other.received,
            last_progress: self.last_progress.max(other.last_progress),
        }
    }
}

struct Member<'a, D: Device> {
    stream: CachePadded<SpinMutex<Stream<'a, D>>>,
    status: SpinMutex<Status>,
    /// The number of the last order that it has carried out.
    obeyed: AtomicU32,
}

/// What the leader wants of the other threads.
#[derive(Clone, Copy)]
enum Order {
    /// Leave the CPU to others, but for what the device needs.
    Rest,
    /// Spin, so that the next drive starts on all cores at once.
    StandBy,
    Drive(Goal),
    End,
}

pub struct Team<'a, D: Device> {
    pub(super) endpoint: &'a Endpoint<D>,
    pub(super) options: &'a Options,
    members: Vec<Member<'a, D>>,
    order: SpinMutex<Order>,
    orders_given: AtomicU32,
    drive_has_ended: AtomicBool,
    failure: SpinMutex<Option<Failure>>,
}

impl<'a, D: Device> Team<'a, D> {
    /// Allocates all memory and posts the receives.
    pub fn new(endpoint: &'a Endpoint<D>, options: &'a Options) -> Result<Self> {
        let member = |thread| {
            let stream = SpinMutex::new(Stream::new(endpoint, options, thread)?).into();
            Ok(Member { stream, status: SpinMutex::default(), obeyed: 0.into() })
        };
        Ok(Self {
            endpoint,
            options,
            members: (0..options.threads()).map(member).collect::<Result<_>>()?,
            order: Order::Rest.into(),
            orders_given: 0.into(),
            drive_has_ended: false.into(),
            failure: None.into(),
        })
    }

    /// The leader's own stream.
    pub fn first(&self) -> SpinMutexGuard<'_, Stream<'a, D>> {
        self.members[0].stream.lock()
    }

    pub(super) fn streams(&self) -> impl Iterator<Item = SpinMutexGuard<'_, Stream<'a, D>>> {
        self.members.iter().map(|member| member.stream.lock())
    }

    /// Applies `act` to each thread's sender, if this side sends.
    pub(super) fn each_sender<T>(
        &self,
        mut act: impl FnMut(&mut Sender<'a, D>) -> T,
    ) -> impl Iterator<Item = T> {
        self.streams().filter_map(move |mut stream| stream.sender.as_mut().map(&mut act))
    }

    /// What all threads have counted together.
    pub(super) fn counts(&self) -> Counts {
        self.streams().map(|stream| stream.counts).reduce(Counts::plus).unwrap_or_default()
    }

    pub(super) fn sends(&self) -> bool {
        self.first().sender.is_some()
    }

    pub(super) fn receives(&self) -> bool {
        self.first().receiver.is_some()
    }

    /// Whether this side has anything to do in a run.
    pub fn takes_part(&self) -> bool {
        self.sends() || self.receives()
    }

    /// Readies both directions for messages of `size`.
    pub fn begin(&self, size: u32) -> Result<()> {
        self.streams().try_for_each(|mut stream| stream.begin(size))
    }

    /// Fills each send queue once, and waits for it to empty.
    pub fn warm_up(&self, size: u32, watchdog: &mut Watchdog<'_, D>) -> Result<()> {
        if !self.sends() {
            return Ok(());
        }
        let list = self.options.post_list;
        let fill = |sender: &mut Sender<'a, D>| {
            sender.begin(size);
            sender.send((self.options.tx_depth / list * list).into());
        };
        self.each_sender(fill).for_each(drop);
        self.streams().for_each(|mut stream| stream.restart_counts(None));
        self.drive(Goal::SENT, watchdog).map(drop)
    }

    /// How many messages this side has checked on each lane.
    pub fn validated(&self) -> Vec<u64> {
        let of_own_lanes = |stream: SpinMutexGuard<'_, Stream<'a, D>>| {
            stream.validated().get(stream.share.lanes.clone()).unwrap_or_default().to_vec()
        };
        self.streams().flat_map(of_own_lanes).collect()
    }

    /// Returns once the other threads spin, ready for a drive.
    pub fn stand_by(&self) {
        self.give(Order::StandBy);
        self.await_obedience();
    }

    /// Lets the other threads sleep again.
    pub fn rest(&self) {
        self.give(Order::Rest);
    }

    /// Makes [`follow`](Self::follow) return on every thread.
    pub fn dismiss(&self) {
        self.give(Order::End);
    }

    fn give(&self, order: Order) {
        // The count changes under the lock, so that nobody takes a new order for an old one.
        let mut current = self.order.lock();
        *current = order;
        self.orders_given.fetch_add(1, Release);
    }

    fn await_obedience(&self) {
        let given = self.orders_given.load(Relaxed);
        while !self.members[1..].iter().all(|member| member.obeyed.load(Acquire) == given) {
            let context = &self.endpoint.context;
            context.idle(context.after(SLICE));
        }
    }

    /// Posts and polls on every thread until the goal is reached or one of its timeouts expires.
    pub(super) fn drive(&self, goal: Goal, watchdog: &mut Watchdog<'_, D>) -> Result<Ending> {
        if self.members.len() == 1 {
            return self.first().drive(goal, watchdog);
        }
        for member in &self.members {
            *member.status.lock() = Status::of(&member.stream.lock());
        }
        self.drive_has_ended.store(false, Relaxed);
        self.give(Order::Drive(goal));
        let ending = self.lead(goal, watchdog);
        self.drive_has_ended.store(true, Relaxed);
        self.await_obedience();
        self.failure.lock().take().map_or(ending, Err)
    }

    fn lead(&self, goal: Goal, watchdog: &mut Watchdog<'_, D>) -> Result<Ending> {
        let mut last_progress = self.endpoint.now();
        loop {
            let now = self.drive_a_slice(0, goal, watchdog)?;
            let statuses = self.members.iter().map(|member| *member.status.lock());
            let all = statuses.reduce(Status::plus).unwrap_or_default();
            if all.last_progress > last_progress {
                last_progress = all.last_progress;
                watchdog.note_progress();
            }
            if (all.has_sent_all || !goal.sent) && all.received >= goal.received {
                return Ok(Ending::Reached);
            } else if now >= goal.deadline || self.drive_has_ended.load(Relaxed) {
                return Ok(Ending::Deadline);
            } else if now.saturating_sub(last_progress) >= goal.silence {
                return Ok(Ending::Silence);
            }
            watchdog.tick(now)?;
        }
    }

    /// A thread that has sent all goes on until the drive ends, since its peer may need receives or
    /// credits. Returns the time.
    fn drive_a_slice(
        &self,
        thread: usize,
        goal: Goal,
        watchdog: &mut Watchdog<'_, D>,
    ) -> Result<Cycles> {
        let member = &self.members[thread];
        let mut stream = member.stream.lock();
        let deadline = goal.deadline.min(self.endpoint.context.after(SLICE));
        let is_sending = goal.sent && !Status::of(&stream).has_sent_all;
        let slice = if is_sending { Goal { deadline, ..Goal::SENT } } else { Goal::time(deadline) };
        stream.drive(slice, watchdog)?;
        *member.status.lock() = Status::of(&stream);
        Ok(self.endpoint.now())
    }

    /// The whole work of a thread other than the first. It calls `rest` while there is none.
    pub fn follow(&self, thread: usize, rest: fn(&Context<D>)) {
        let member = &self.members[thread];
        let context = self.endpoint.context_of_thread(thread);
        // Only the leader can tell whether the test as a whole has stalled.
        let mut watchdog = Watchdog::new(context, Step::Run, None, Duration::MAX);
        loop {
            let current = self.order.lock();
            let (order, number) = (*current, self.orders_given.load(Acquire));
            drop(current);
            match order {
                Order::Drive(goal) => self.drive_along(thread, goal, &mut watchdog),
                Order::End => return,
                Order::Rest | Order::StandBy => {}
            }
            member.obeyed.store(number, Release);
            while self.orders_given.load(Relaxed) == number {
                if let Order::Rest = order { rest(context) } else { context.progress() }
            }
        }
    }

    fn drive_along(&self, thread: usize, goal: Goal, watchdog: &mut Watchdog<'_, D>) {
        while !self.drive_has_ended.load(Relaxed) {
            match self.drive_a_slice(thread, goal, watchdog) {
                Ok(now) if now < goal.deadline => {}
                Ok(_) => return,
                Err(failure) => {
                    self.failure.lock().get_or_insert(failure);
                    self.drive_has_ended.store(true, Relaxed);
                }
            }
        }
    }
}
