//! All the state of a card, and what its parts have in common.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem;
use std::sync::Arc;

use ibv_hermit::Mac;

use crate::completions::Cq;
use crate::doorbells::Uar;
use crate::ethernet::Ethernet;
use crate::events::Eq;
use crate::firmware::capabilities::Capabilities;
use crate::firmware::counters::Counters;
use crate::firmware::lifecycle::Stage;
use crate::firmware::objects::Objects;
use crate::firmware::pages::Pages;
use crate::firmware::port::Port;
use crate::firmware::qos::Qos;
use crate::firmware::queue::CommandQueue;
use crate::host::Bus;
use crate::keys::Keys;
use crate::pci::ConfigSpace;
use crate::rdma::Qp;
use crate::rdma::srq::Srq;
use crate::registers::{Illness, PCI_FETCH_ERROR};
use crate::{Config, Fault, Memory, NEVER, Nanoseconds, Record};

/// The EtherType of pause frames.
const MAC_CONTROL: [u8; 2] = [0x88, 0x08];

/// What is passed to the host when the current call returns.
#[derive(Default)]
pub struct Outbox {
    pub frames: Vec<Vec<u8>>,
    pub interrupts: Vec<u16>,
    pub records: Vec<Record>,
}

pub struct Hca {
    pub config: Config,
    pub bus: Bus,
    pub pci: ConfigSpace,
    pub now: Nanoseconds,
    pub outbox: Outbox,
    pub illness: Option<Illness>,

    pub commands: CommandQueue,
    pub stage: Stage,
    pub issi: u32,
    pub pages: Pages,
    pub capabilities: Capabilities,
    pub port: Port,
    pub qos: Qos,
    pub counters: Counters,

    pub objects: Objects,
    pub uars: BTreeMap<u32, Uar>,
    pub keys: Keys,
    pub eqs: BTreeMap<u32, Eq>,
    pub cqs: BTreeMap<u32, Cq>,
    pub qps: BTreeMap<u32, Box<Qp>>,
    pub srqs: BTreeMap<u32, Srq>,
    pub management_qp: Option<u32>,
    /// The DC initiator that began each connection.
    pub sessions: Vec<u32>,
    pub ethernet: Ethernet,

    /// The QPs and SQs that may have something to send, in turn.
    senders: VecDeque<u32>,
    /// The queues that wait for a timer, and a time before which none of them is due.
    sleepers: BTreeSet<u32>,
    pub deadline: Nanoseconds,
    /// Loopback packets, which this port's own QPs sent to it.
    pub looped: VecDeque<Vec<u8>>,
    /// How many send requests there have been, for the faults that strike at the Nth.
    pub requests: u64,
}

impl Hca {
    pub fn new(config: Config, memory: Arc<dyn Memory>) -> Self {
        Self {
            bus: Bus::new(memory.clone()),
            pci: ConfigSpace::new(&config),
            now: 0,
            outbox: Outbox::default(),
            illness: None,
            commands: CommandQueue::default(),
            stage: Stage::Disabled,
            issi: 0,
            pages: Pages::default(),
            capabilities: Capabilities::new(&config),
            port: Port::new(&config),
            qos: Qos::default(),
            counters: Counters::default(),
            objects: Objects::default(),
            uars: BTreeMap::new(),
            keys: Keys::new(memory, config.is_cx6dx()),
            eqs: BTreeMap::new(),
            cqs: BTreeMap::new(),
            qps: BTreeMap::new(),
            srqs: BTreeMap::new(),
            management_qp: None,
            sessions: Vec::new(),
            ethernet: Ethernet::default(),
            senders: VecDeque::new(),
            sleepers: BTreeSet::new(),
            deadline: NEVER,
            looped: VecDeque::new(),
            requests: 0,
            config,
        }
    }

    /// Forgets every object, and keeps what the driver has given to firmware.
    pub fn drop_objects(&mut self) {
        let fresh = Self::new(self.config.clone(), self.bus.memory.clone());
        let old = mem::replace(self, fresh);
        self.pci = old.pci;
        self.now = old.now;
        self.outbox = old.outbox;
        self.commands = old.commands;
        self.issi = old.issi;
        self.pages = old.pages;
        self.capabilities = old.capabilities;
        self.requests = old.requests;
        self.qos = old.qos;
        self.deadline = old.deadline;
    }

    pub fn violation(&mut self, reason: String) {
        self.outbox.records.push(Record::Violation { reason });
    }

    pub fn note(&mut self, text: String) {
        self.outbox.records.push(Record::Note { text });
    }

    pub fn trace(&mut self, record: impl FnOnce() -> Record) {
        if self.config.trace {
            self.outbox.records.push(record());
        }
    }

    /// Whether this fault is to be injected. It is then removed, so that it happens only once.
    pub fn strikes(&mut self, fault: &Fault) -> bool {
        let Some(index) = self.config.faults.iter().position(|other| other == fault) else {
            return false;
        };
        self.config.faults.remove(index);
        self.note(format!("injected the fault {fault:?}"));
        true
    }

    pub fn is_running(&self) -> bool {
        !self.is_dead() && self.pci.is_bus_master()
    }

    pub fn check_bus(&mut self) {
        if let Some(address) = self.bus.take_miss() {
            self.violation(format!("a queue or record at {address:#x} is not in memory"));
            self.die(PCI_FETCH_ERROR);
        }
    }

    pub fn receive(&mut self, frame: &[u8]) {
        let Some(&to) = frame.first_chunk().filter(|_| self.is_running() && self.port.is_up())
        else {
            return;
        };
        if frame.get(12..14) == Some(&MAC_CONTROL) {
            self.counters.pauses += 1;
        } else if !self.port.carries(frame.len()) {
            self.counters.discards += 1;
        } else if self.is_switched_here(Mac(to)) && !self.receive_roce(frame) {
            self.receive_ethernet(frame);
        }
    }

    /// Gives a QP or an SQ a turn to send.
    pub fn wake(&mut self, queue: u32) {
        if !self.senders.contains(&queue) {
            self.senders.push_back(queue);
        }
    }

    pub fn wake_at(&mut self, queue: u32, deadline: Nanoseconds) {
        if deadline != NEVER {
            self.sleepers.insert(queue);
            self.deadline = self.deadline.min(deadline);
        }
    }

    /// Once the deadline has passed, wakes all sleeping queues. Each sets its timer again in its
    /// turn.
    pub fn handle_timers(&mut self) {
        if self.deadline <= self.now {
            self.deadline = NEVER;
            self.update_link();
            self.run_delayed();
            for queue in mem::take(&mut self.sleepers) {
                self.with_qp(queue, Self::handle_timeouts);
                self.wake(queue);
            }
        }
    }

    /// Returns false if there was nothing to do.
    pub fn transmit_some(&mut self) -> bool {
        if !self.is_running() {
            return false;
        }
        if let Some(frame) = self.looped.pop_front() {
            self.receive_roce(&frame);
            return true;
        }
        let Some(queue) = self.senders.pop_front() else { return false };
        if self.with_qp(queue, Self::take_turn).is_none() {
            self.take_ethernet_turn(queue);
        }
        true
    }
}
