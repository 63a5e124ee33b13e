//! The clock, the link, and the scheduler that lets two blocking programs share one thread.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::net::Ipv4Addr;
use std::ops::Range;
use std::ptr;
use std::rc::Rc;
use std::time::Duration;

use corosensei::{Coroutine, CoroutineResult, Yielder};
use hermit_perftest_switch::{Bridge, Impairments};
use ibv_hermit::Mac;
use ibv_hermit::platform::NEVER;
use ibv_hermit_roce::crc::Crc;
use ibv_hermit_roce::wire::{Endpoint, Packet};

use crate::allocations::{self, charging};

/// Reading the clock takes this long, so a loop that spins still moves time on.
const CLOCK_READING: u64 = 20;
const TIME_SLICE: u64 = 2000;
const SEND_RING: usize = 256;

/// One of the two machines. They have the addresses of the recorded captures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Side {
    Server,
    Client,
}

impl Side {
    /// In the order of their indices.
    pub const BOTH: [Self; 2] = [Self::Server, Self::Client];

    /// The machine at the other end.
    pub fn other(self) -> Self {
        Self::BOTH[1 - self as usize]
    }

    /// Its addresses.
    pub fn endpoint(self) -> Endpoint {
        Endpoint {
            mac: Mac([2, 0, 0, 0, 0, self as u8 + 1]),
            ip: Ipv4Addr::new(10, 77, 0, self as u8 + 1),
        }
    }
}

/// The chance of each mishap for a frame.
#[derive(Clone, Copy, Debug, Default)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Faults {
    pub loss: f64,
    pub reordering: f64,
    pub duplication: f64,
    pub corruption: f64,
}

/// A frame as its sender queued it.
#[derive(Clone, Debug)]
pub struct Frame {
    /// Counts the frames of both sides.
    pub number: u64,
    /// The sender.
    pub from: Side,
    /// When.
    pub time: u64,
    /// The sender's heap allocations until then.
    pub allocations: u64,
    /// The contents.
    pub bytes: Vec<u8>,
}

impl Frame {
    /// The RoCE packet in it.
    pub fn packet(&self) -> Option<Packet<'_>> {
        Packet::parse(&self.bytes, Crc::Table).ok()
    }
}

#[derive(Default)]
struct Port {
    /// When each frame in the send ring will have left.
    leaving: VecDeque<u64>,
    wakes_for_room: bool,
    halted_until: Option<u64>,
    halted_for: u64,
    /// The machine does nothing in this time.
    paused: Range<u64>,
}

type Filter = Box<dyn FnMut(&mut Frame) -> bool>;
type Observer = Box<dyn FnMut(u64, u64)>;

/// Two machines and the cable between them.
pub struct World {
    /// The link's MTU, for devices created from now on.
    pub ethernet_mtu: Cell<u16>,
    /// Nanoseconds from one end to the other.
    pub latency: Cell<u64>,
    /// Nanoseconds that the link takes for each byte of a frame.
    pub time_per_byte: Cell<u64>,
    /// They befall RoCE packets and every other frame alike.
    pub faults: Cell<Faults>,
    now: Cell<u64>,
    random: RefCell<fastrand::Rng>,
    ports: [RefCell<Port>; 2],
    frames_sent: Cell<u64>,
    /// The launcher's own, with a port for each side. A frame's tag is its [`Frame::number`].
    bridge: RefCell<Bridge<u64>>,
    observer: RefCell<Option<Observer>>,
    filter: RefCell<Option<Filter>>,
    /// Of the running program; null outside `run`.
    yielder: Cell<*const Yielder<(), ()>>,
    slice_end: Cell<u64>,
}

impl World {
    /// A faultless link of 8 Gb/s and 5 us.
    pub fn new(seed: u64) -> Rc<Self> {
        let mut bridge = Bridge::new(Impairments::default(), seed);
        assert_eq!(Side::BOTH.map(|_| bridge.add_port()), Side::BOTH.map(|side| side as usize));
        Rc::new(Self {
            ethernet_mtu: 1500.into(),
            latency: 5000.into(),
            time_per_byte: 1.into(),
            faults: Cell::default(),
            now: (seed % 1000 + 1).into(),
            random: fastrand::Rng::with_seed(seed).into(),
            ports: Default::default(),
            frames_sent: 0.into(),
            bridge: bridge.into(),
            observer: None.into(),
            filter: None.into(),
            yielder: ptr::null::<Yielder<(), ()>>().into(),
            slice_end: NEVER.into(),
        })
    }

    /// Nanoseconds since the start.
    pub fn now(&self) -> u64 {
        self.now.get()
    }

    /// Shows `filter` every frame, which it may change, or drop by returning false.
    pub fn filter(&self, filter: impl FnMut(&mut Frame) -> bool + 'static) {
        self.filter.replace(Some(Box::new(filter)));
    }

    /// Keeps every frame from now on. It takes the filter's place.
    pub fn record(&self) -> Rc<RefCell<Vec<Frame>>> {
        let log = Rc::<RefCell<Vec<Frame>>>::default();
        let kept = log.clone();
        self.filter(move |frame| {
            kept.borrow_mut().push(frame.clone());
            true
        });
        log
    }

    /// Tells `observer` the number of each frame that a side's driver takes, and the time.
    pub fn on_delivery(&self, observer: impl FnMut(u64, u64) + 'static) {
        self.observer.replace(Some(Box::new(observer)));
    }

    /// Stops a side's machine for a while, as a busy host does. Frames wait for it.
    pub fn pause(&self, side: Side, time: Range<u64>) {
        self.ports[side as usize].borrow_mut().paused = time;
    }

    /// Has a frame arrive at once.
    pub fn inject(&self, to: Side, bytes: Vec<u8>) {
        self.bridge.borrow_mut().enqueue(to as usize, self.now(), u64::MAX, &bytes);
    }

    pub(crate) fn queued(&self, side: Side) -> usize {
        let leaving = &mut self.ports[side as usize].borrow_mut().leaving;
        while leaving.pop_front_if(|departure| *departure <= self.now()).is_some() {}
        leaving.len()
    }

    pub(crate) fn has_room(&self, side: Side) -> bool {
        self.queued(side) < SEND_RING
    }

    pub(crate) fn send(&self, from: Side, bytes: &[u8]) {
        let allocations = allocations::count(from);
        charging(None, || {
            let mut port = self.ports[from as usize].borrow_mut();
            let departure = port.leaving.back().map_or(self.now(), |&last| last.max(self.now()))
                + bytes.len() as u64 * self.time_per_byte.get();
            port.leaving.push_back(departure);
            drop(port);

            let number = self.frames_sent.replace(self.frames_sent.get() + 1);
            let mut frame =
                Frame { number, from, time: self.now(), allocations, bytes: bytes.into() };
            if self.filter.borrow_mut().as_mut().is_none_or(|filter| filter(&mut frame)) {
                self.carry(frame, departure);
            }
        });
    }

    fn carry(&self, frame: Frame, departure: u64) {
        let faults = self.faults.get();
        let random = &mut *self.random.borrow_mut();
        let bridge = &mut *self.bridge.borrow_mut();
        let delay = Duration::from_nanos(self.latency.get());
        let Faults { loss, reordering, .. } = faults;
        bridge.impairments =
            Impairments { loss, delay, reordering, longest_hold: 20 * delay, only: None };
        let copies = 1 + usize::from(random.f64() < faults.duplication);
        for mut bytes in std::iter::repeat_n(frame.bytes, copies) {
            if random.f64() < faults.corruption {
                let position = random.usize(..bytes.len());
                bytes[position] ^= 1 << random.u8(..8);
            }
            // Every frame waits in the bridge until its side's driver asks for it.
            let mut refuse = |_, _, _: &[u8]| false;
            bridge.forward(frame.from as usize, frame.number, &bytes, departure, &mut refuse);
        }
    }

    pub(crate) fn receive(&self, side: Side) -> Option<Vec<u8>> {
        let mut first = None;
        let mut take_one = |_, number, bytes: &[u8]| {
            let has_room = first.is_none();
            first.get_or_insert_with(|| (number, bytes.to_vec()));
            has_room
        };
        charging(None, || {
            self.bridge.borrow_mut().release(side as usize, self.now(), &mut take_one)
        });
        let (number, bytes) = first?;
        if let Some(observer) = &mut *self.observer.borrow_mut() {
            observer(number, self.now());
        }
        Some(bytes)
    }

    fn next_arrival_at(&self, side: Side) -> u64 {
        self.bridge.borrow().next_due(side as usize).unwrap_or(NEVER)
    }

    /// Returns whether there is nothing to do before an interrupt.
    pub(crate) fn arm(&self, side: Side, for_room: bool) -> bool {
        self.ports[side as usize].borrow_mut().wakes_for_room = for_room;
        self.next_interrupt(side) > self.now()
    }

    fn next_interrupt(&self, side: Side) -> u64 {
        let port = self.ports[side as usize].borrow();
        let arrival = self.next_arrival_at(side);
        let half_empty =
            port.leaving.len().checked_sub(SEND_RING / 2).map_or(0, |index| port.leaving[index]);
        arrival.min(if port.wakes_for_room { half_empty } else { NEVER })
    }

    /// When the next frame arrives anywhere.
    pub fn next_arrival(&self) -> u64 {
        self.next_arrival_at(Side::Server).min(self.next_arrival_at(Side::Client))
    }

    /// Moves the clock on to `time`, unless that has passed.
    pub fn advance_to(&self, time: u64) {
        self.now.set(self.now().max(time));
    }

    /// The nanoseconds that a side has spent halted.
    pub fn time_halted(&self, side: Side) -> u64 {
        self.ports[side as usize].borrow().halted_for
    }

    pub(crate) fn read_clock(&self) -> u64 {
        self.advance_to(self.now() + CLOCK_READING);
        if self.now() >= self.slice_end.get() {
            self.suspend();
        }
        self.now()
    }

    pub(crate) fn halt(&self, side: Side, deadline: u64) {
        let port = &self.ports[side as usize];
        let start = self.now();
        if self.yielder.get().is_null() {
            let wake = deadline.min(self.next_interrupt(side));
            assert_ne!(wake, NEVER, "{side:?} would sleep for ever");
            self.advance_to(wake);
        } else {
            port.borrow_mut().halted_until = Some(deadline);
            self.suspend();
        }
        port.borrow_mut().halted_for += self.now() - start;
    }

    fn suspend(&self) {
        let yielder = self.yielder.get();
        // SAFETY: only the program that set the pointer is running, and its yielder outlives it.
        unsafe { &*yielder }.suspend(());
        self.yielder.set(yielder);
    }

    /// Runs the server's and the client's program until both have ended, or neither can ever wake.
    /// `None` stands for one that is still waiting then.
    ///
    /// # Panics
    /// If they are still busy at `time_limit`.
    pub fn run<T: 'static>(
        self: &Rc<Self>,
        programs: [Box<dyn FnOnce() -> T>; 2],
        time_limit: u64,
    ) -> [Option<T>; 2] {
        let mut coroutines = programs.map(|program| {
            let world = self.clone();
            // Unwinding an unfinished one would run its destructors, which wait.
            std::mem::ManuallyDrop::new(Coroutine::new(move |yielder: &Yielder<(), ()>, ()| {
                world.yielder.set(yielder);
                program()
            }))
        });
        let mut results = [None, None];
        let mut side = Side::Client;
        loop {
            let ready = |side: Side| match (
                &results[side as usize],
                self.ports[side as usize].borrow().halted_until,
            ) {
                (Some(_), _) => NEVER,
                (None, None) => self.now(),
                (None, Some(deadline)) => deadline.min(self.next_interrupt(side)).max(self.now()),
            };
            let wake = |side: Side| {
                let time = ready(side);
                let paused = &self.ports[side as usize].borrow().paused;
                if paused.contains(&time) { paused.end } else { time }
            };
            side = if wake(side.other()) <= wake(side) { side.other() } else { side };
            let time = wake(side);
            if time == NEVER {
                break;
            }
            assert!(
                time < time_limit,
                "{side:?} is still busy after {} s",
                time_limit / crate::SECOND
            );
            self.advance_to(time);
            self.ports[side as usize].borrow_mut().halted_until = None;
            self.slice_end.set(time + TIME_SLICE);
            let coroutine = &mut coroutines[side as usize];
            if let CoroutineResult::Return(result) = charging(Some(side), || coroutine.resume(())) {
                results[side as usize] = Some(result);
            }
        }
        self.yielder.set(ptr::null());
        self.slice_end.set(NEVER);
        for coroutine in coroutines.into_iter().filter(|coroutine| coroutine.done()) {
            drop(std::mem::ManuallyDrop::into_inner(coroutine));
        }
        results
    }
}
