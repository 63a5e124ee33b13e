//! A machine and a network card in the simulated world.

use std::rc::Rc;

use ibv_hermit::platform::{Clock, Cycles, IdlePolicy};
use ibv_hermit::{Context, Mac};
use ibv_hermit_hal::Platform;
use ibv_hermit_hal::ethernet::{FrameSink, Nic, max_frame_len};
use ibv_hermit_soft::{IpConfig, SoftDevice};

use crate::{SECOND, Side, World};

/// The software device, as the image has it but for the card and the machine.
pub type SimDevice = SoftDevice<SimNic, SimPlatform>;

/// One side's machine.
pub struct SimPlatform(Rc<World>, Side);

/// One side's card.
pub struct SimNic {
    world: Rc<World>,
    side: Side,
    mtu: u16,
    buffer: Vec<u8>,
}

impl World {
    /// Opens the device of one side.
    pub fn open(self: &Rc<Self>, side: Side, idle: IdlePolicy) -> Context<SimDevice> {
        let mtu = self.ethernet_mtu.get();
        let nic = SimNic { world: self.clone(), side, mtu, buffer: vec![0; max_frame_len(mtu)] };
        let ip = IpConfig { address: side.endpoint().ip, prefix_len: 24, gateway: None };
        Context::new(
            SoftDevice::new(nic, SimPlatform(self.clone(), side), ip, idle)
                .expect("the settings are valid"),
        )
    }
}

impl Clock for SimPlatform {
    fn now(&self) -> Cycles {
        self.0.read_clock()
    }

    fn hz(&self) -> u64 {
        SECOND
    }
}

// SAFETY: it hands out no DMA memory.
unsafe impl Platform for SimPlatform {
    fn halt(&self, deadline: Cycles) {
        self.0.halt(self.1, deadline);
    }

    fn halted_cycles(&self) -> Cycles {
        self.0.time_halted(self.1)
    }
}

impl FrameSink for SimNic {
    fn buffer(&mut self) -> Option<&mut [u8]> {
        self.world.has_room(self.side).then_some(&mut self.buffer)
    }

    fn commit(&mut self, len: usize) {
        self.world.send(self.side, &self.buffer[..len]);
    }
}

impl Nic for SimNic {
    fn mac(&self) -> Mac {
        self.side.endpoint().mac
    }

    fn mtu(&self) -> u16 {
        self.mtu
    }

    fn link_up(&self) -> bool {
        true
    }

    fn receive<R>(&mut self, consume: impl FnOnce(&mut [u8]) -> R) -> Option<R> {
        self.world.receive(self.side).map(|mut frame| consume(&mut frame))
    }

    fn flush(&mut self) {}

    fn drained(&mut self) -> bool {
        self.world.queued(self.side) == 0
    }

    fn arm(&mut self, for_room: bool) -> bool {
        self.world.arm(self.side, for_room)
    }

    fn shut_down(&mut self) {}
}
