//! The clock, the link, the cards on it, and the turns that two programs take.

use std::cell::{Cell, RefCell, RefMut};
use std::collections::VecDeque;
use std::mem::ManuallyDrop;
use std::ptr;
use std::rc::Rc;
use std::sync::Arc;

use connectx_model::{Card, Config, Host, Memory, Record, Unmapped, Variant};
use corosensei::{Coroutine, CoroutineResult, Yielder};
use hermit_perftest_common::Patience;
use hermit_perftest_sim::{SECOND, Side};
use ibv_hermit::Mac;
use ibv_hermit_mlx5::Options;

use crate::tampering::Tampering;

/// What a reading of the clock takes. It grows while nothing happens, so that timeouts pass quickly,
/// but ends at a card's next deadline.
const STEPS: std::ops::RangeInclusive<u64> = 50..=1_000_000;
const READINGS_PER_TURN: u32 = 16;
const TIME_LIMIT: u64 = 600 * SECOND;

/// A bus address is the CPU's with these bits flipped. So none is valid untranslated, and no two
/// neighbouring pages are neighbours on the bus.
pub(crate) const TRANSLATION: u64 = 1 << 50 | 1 << 12;

struct OwnMemory;

impl OwnMemory {
    /// Calls `copy` with the place and the range of each part that lies in one page.
    fn each_page(
        address: u64,
        len: usize,
        mut copy: impl FnMut(*mut u8, std::ops::Range<usize>),
    ) -> Result<(), Unmapped> {
        let mut done = 0;
        while done < len {
            let place = (address + done as u64) ^ TRANSLATION;
            let end = len.min(done + 4096 - place as usize % 4096);
            if place >> 47 != 0 {
                return Err(Unmapped);
            }
            copy(ptr::with_exposed_provenance_mut(place as usize), done..end);
            done = end;
        }
        Ok(())
    }
}

impl Memory for OwnMemory {
    fn read(&self, address: u64, out: &mut [u8]) -> Result<(), Unmapped> {
        // SAFETY: the driver under test has given the card this memory.
        Self::each_page(address, out.len(), |place, part| unsafe {
            place.copy_to(out[part.clone()].as_mut_ptr(), part.len());
        })
    }

    fn write(&self, address: u64, bytes: &[u8]) -> Result<(), Unmapped> {
        // SAFETY: as in `read`.
        Self::each_page(address, bytes.len(), |place, part| unsafe {
            place.copy_from(bytes[part.clone()].as_ptr(), part.len());
        })
    }
}

#[derive(Default)]
pub(crate) struct Surroundings {
    now: Rc<Cell<u64>>,
    pub has_interrupted: bool,
    sent: Vec<Vec<u8>>,
    records: Vec<Record>,
}

impl Host for Surroundings {
    fn now(&self) -> u64 {
        self.now.get()
    }

    fn interrupt(&mut self, vector: u16) {
        assert_eq!(vector, 0, "the platform has one vector");
        self.has_interrupted = true;
    }

    fn transmit(&mut self, frame: Vec<u8>) {
        self.sent.push(frame);
    }

    fn record(&mut self, record: Record) {
        self.records.push(record);
    }
}

pub(crate) struct Station {
    pub config: Config,
    pub card: Card<Surroundings>,
    pub tampering: Tampering,
    /// The frames that the model has not taken, for the plain card.
    pub inbox: VecDeque<Vec<u8>>,
    pub is_plugged_in: bool,
    pub trace: Vec<String>,
}

/// Two machines, and a cable for each port between them.
pub struct World {
    now: Rc<Cell<u64>>,
    last_activity: Cell<u64>,
    /// A reading of the clock moves it on by the time since the last activity over this.
    pub fineness: Cell<u64>,
    readings: Cell<u32>,
    /// By port and side.
    ports: Vec<[RefCell<Station>; 2]>,
    /// Whether the machines can map registers write-combining.
    pub has_write_combining: Cell<bool>,
    /// Whether devices are opened with an IPv6 address besides their link-local one.
    pub has_ipv6: Cell<bool>,
    /// Whether InfiniBand ports carry the handshake themselves, in place of the plain cards.
    pub has_ipoib: Cell<bool>,
    /// How long a client waits for its server.
    pub patience: Cell<Patience>,
    /// Changes the options with which each card is started.
    pub options: Cell<fn(Side, &mut Options)>,
    /// Called where a thread may lose its CPU: at the clock, at a register write and at a busy lock.
    pub preempt: Cell<fn()>,
    /// Every frame that has crossed a cable, once this is `Some`.
    pub capture: RefCell<Option<Vec<Vec<u8>>>>,
    /// Of the running program; null outside `run`.
    yielder: Cell<*const Yielder<(), ()>>,
}

impl World {
    /// Both cards are of `variant`, want few pages, and are then changed by `adjust`.
    pub fn new(variant: Variant, adjust: impl Fn(Side, &mut Config)) -> Rc<Self> {
        Self::with_ports(1, variant, adjust)
    }

    /// The same with dual-port cards, which have a function for each port.
    pub fn with_two_ports(variant: Variant, adjust: impl Fn(Side, &mut Config)) -> Rc<Self> {
        Self::with_ports(2, variant, adjust)
    }

    fn with_ports(count: usize, variant: Variant, adjust: impl Fn(Side, &mut Config)) -> Rc<Self> {
        let now = Rc::new(Cell::new(1));
        let station = |port: usize, side: Side| {
            let Mac(mut mac) = side.endpoint().mac;
            mac[4] += port as u8;
            let mut config = Config::new(variant, Mac(mac));
            config.init_pages = 24;
            config.later_pages = 8;
            adjust(side, &mut config);
            let surroundings = Surroundings { now: now.clone(), ..Surroundings::default() };
            RefCell::new(Station {
                card: Card::new(config.clone(), Arc::new(OwnMemory), surroundings),
                config,
                tampering: Tampering::default(),
                inbox: VecDeque::new(),
                is_plugged_in: false,
                trace: Vec::new(),
            })
        };
        Rc::new(Self {
            ports: (0..count).map(|port| Side::BOTH.map(|side| station(port, side))).collect(),
            now,
            last_activity: 0.into(),
            fineness: 256.into(),
            readings: 0.into(),
            has_write_combining: true.into(),
            has_ipv6: false.into(),
            has_ipoib: false.into(),
            patience: Cell::default(),
            options: Cell::new(|_, _| {}),
            preempt: Cell::new(|| {}),
            capture: None.into(),
            yielder: ptr::null::<Yielder<(), ()>>().into(),
        })
    }

    /// Nanoseconds since the start.
    pub fn now(&self) -> u64 {
        self.now.get()
    }

    /// The ports of each card.
    pub fn ports(&self) -> usize {
        self.ports.len()
    }

    /// Ports count from 0 here.
    pub(crate) fn station(&self, side: Side, port: usize) -> RefMut<'_, Station> {
        self.ports[port][side as usize].borrow_mut()
    }

    pub(crate) fn stations(&self, side: Side) -> impl Iterator<Item = RefMut<'_, Station>> {
        (0..self.ports()).map(move |port| self.station(side, port))
    }

    /// What a card has logged, one function after the other.
    pub fn records(&self, side: Side) -> Vec<Record> {
        (0..self.ports()).flat_map(|port| self.records_of_port(side, port)).collect()
    }

    /// What one function has logged. Ports count from 0 here.
    pub fn records_of_port(&self, side: Side, port: usize) -> Vec<Record> {
        self.station(side, port).card.host().records.clone()
    }

    /// What a card has found wrong with its driver.
    pub fn complaints(&self, side: Side) -> Vec<String> {
        self.records(side)
            .iter()
            .filter(|record| record.is_complaint())
            .map(Record::to_string)
            .collect()
    }

    /// What a driver has traced.
    pub fn trace(&self, side: Side) -> Vec<String> {
        self.stations(side).flat_map(|station| station.trace.clone()).collect()
    }

    /// The pages and the objects that a card still has.
    pub fn leftovers(&self, side: Side) -> Vec<String> {
        self.stations(side).flat_map(|station| station.card.leftovers()).collect()
    }

    /// Takes a card off its PCI bus, where reads then give all ones.
    pub fn unplug(&self, side: Side) {
        self.stations(side).for_each(|mut station| station.is_plugged_in = false);
    }

    /// Asserts that neither card has complained, and that both were left as they were found.
    #[track_caller]
    pub fn assert_clean(&self) {
        for side in Side::BOTH {
            assert_eq!(self.complaints(side), [""; 0], "{side:?}");
            assert_eq!(self.leftovers(side), [""; 0], "{side:?}");
        }
    }

    pub(crate) fn note_activity(&self) {
        self.last_activity.set(self.now());
    }

    pub(crate) fn send(&self, from: Side, port: usize, frame: Vec<u8>) {
        self.note_activity();
        self.capture.borrow_mut().iter_mut().for_each(|frames| frames.push(frame.clone()));
        let mut station = self.station(from.other(), port);
        if !(station.is_plugged_in && station.card.receive(&frame)) {
            station.inbox.push_back(frame);
        }
    }

    /// Moves time on, and the frames with it. Now and then the other program gets its turn.
    pub(crate) fn tick(&self) -> u64 {
        let quiet = self.now() - self.last_activity.get();
        let deadlines = self.ports.iter().flatten().map(|it| it.borrow().card.next_deadline());
        let step = deadlines
            .map(|due| due.saturating_sub(self.now()))
            .fold(quiet / self.fineness.get(), u64::min);
        self.now.set(self.now() + step.clamp(*STEPS.start(), *STEPS.end()));
        assert!(self.now() < TIME_LIMIT, "the programs do not end");
        for (port, side) in (0..self.ports()).flat_map(|port| Side::BOTH.map(|side| (port, side))) {
            let mut station = self.station(side, port);
            if station.card.next_deadline() <= self.now() {
                station.card.advance();
            }
            let sent = std::mem::take(&mut station.card.host().sent);
            drop(station);
            sent.into_iter().for_each(|frame| self.send(side, port, frame));
        }
        let yielder = self.yielder.get();
        let readings = self.readings.get().wrapping_add(1);
        self.readings.set(readings);
        if !yielder.is_null()
            && readings.is_multiple_of(READINGS_PER_TURN)
            && !std::thread::panicking()
        {
            // SAFETY: only the program that set the pointer is running, and its yielder outlives it.
            unsafe { &*yielder }.suspend(());
            self.yielder.set(yielder);
        }
        self.now()
    }

    /// Runs the server's and the client's program in turns, until both have ended.
    pub fn run<T: 'static>(self: &Rc<Self>, programs: [Box<dyn FnOnce() -> T>; 2]) -> [T; 2] {
        let mut results = [None, None];
        // Unwinding an unfinished one would run its destructors, which wait.
        let mut coroutines = programs.map(|program| {
            let world = self.clone();
            ManuallyDrop::new(Coroutine::new(move |yielder: &Yielder<(), ()>, ()| {
                world.yielder.set(yielder);
                program()
            }))
        });
        while results.iter().any(Option::is_none) {
            for (result, coroutine) in results.iter_mut().zip(&mut coroutines) {
                if result.is_none()
                    && let CoroutineResult::Return(value) = coroutine.resume(())
                {
                    *result = Some(value);
                }
            }
        }
        self.yielder.set(ptr::null());
        drop(coroutines.map(ManuallyDrop::into_inner));
        results.map(Option::unwrap)
    }
}
