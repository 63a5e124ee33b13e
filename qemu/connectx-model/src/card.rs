//! The card's public interface.

use std::sync::Arc;

use crate::hca::Hca;
use crate::pci::ConfigSpace;
use crate::rdma::address::is_infiniband_frame;
use crate::{Config, Fault, Host, Memory, Nanoseconds};

/// One PCI function. Each call does all the work that it makes possible before it returns.
pub struct Card<H> {
    hca: Hca,
    host: H,
}

impl<H: Host> Card<H> {
    /// A card whose power has just come on.
    pub fn new(config: Config, memory: Arc<dyn Memory>, host: H) -> Self {
        Self { hca: Hca::new(config, memory), host }
    }

    /// The card's host.
    pub fn host(&mut self) -> &mut H {
        &mut self.host
    }

    /// A function-level reset.
    pub fn reset(&mut self) {
        let qos = self.hca.qos.clone();
        self.hca = Hca::new(self.hca.config.clone(), self.hca.bus.memory.clone());
        self.hca.qos = qos;
    }

    /// Adds to the faults of its configuration. Requests are counted from the card's start.
    pub fn inject(&mut self, fault: Fault) {
        self.hca.config.faults.push(fault);
    }

    /// Reads the configuration space.
    pub fn read_config(&self, offset: usize, out: &mut [u8]) {
        self.hca.pci.read(offset, out);
    }

    /// Writes the configuration space. The card does nothing until bus mastering is on.
    pub fn write_config(&mut self, offset: usize, bytes: &[u8]) {
        self.hca.pci.write(offset, bytes);
        if ConfigSpace::starts_reset(offset, bytes) {
            self.reset();
        }
    }

    /// Reads BAR0. The bytes are in the order of their addresses.
    pub fn read_bar(&mut self, offset: u64, out: &mut [u8]) {
        self.run(|hca| hca.read_register(offset, out));
    }

    /// Writes BAR0, as one store.
    pub fn write_bar(&mut self, offset: u64, bytes: &[u8]) {
        self.run(|hca| hca.write_register(offset, bytes));
    }

    /// Takes a frame from the link. Returns false for one that belongs to another card on the same
    /// link, as any Ethernet frame does when the port is InfiniBand.
    pub fn receive(&mut self, frame: &[u8]) -> bool {
        let ours = self.hca.config.is_infiniband() == is_infiniband_frame(frame);
        if ours {
            self.run(|hca| hca.receive(frame));
        }
        ours
    }

    /// When [`advance`](Self::advance) is next due.
    pub fn next_deadline(&self) -> Nanoseconds {
        self.hca.deadline
    }

    /// Handles expired timers, and sends the frames that the link had no room for.
    pub fn advance(&mut self) {
        self.run(Hca::handle_timers);
    }

    /// The pages that firmware holds and the objects that exist, in words. A driver that has shut
    /// down cleanly leaves none.
    pub fn leftovers(&self) -> Vec<String> {
        let pages = self.hca.pages.held();
        let pages = (pages > 0).then(|| format!("{pages} firmware pages"));
        pages.into_iter().chain(self.hca.objects.census()).collect()
    }

    fn run(&mut self, action: impl FnOnce(&mut Hca)) {
        let hca = &mut self.hca;
        let host = &mut self.host;
        hca.now = host.now();
        action(hca);
        loop {
            hca.outbox.frames.drain(..).for_each(|frame| host.transmit(frame));
            if !(host.link_has_room() && hca.transmit_some()) {
                break;
            }
        }
        hca.check_bus();
        hca.outbox.records.drain(..).for_each(|record| host.record(record));
        hca.outbox.interrupts.drain(..).for_each(|vector| host.interrupt(vector));
    }
}
