//! One side's machine, as the drivers see it.

use std::cell::RefMut;
use std::net::Ipv4Addr;
use std::rc::Rc;

use connectx_model::BAR_SIZE;
use hermit_perftest_sim::{SECOND, Side};
use ibv_hermit::platform::{Clock, Cycles, IdlePolicy};
use ibv_hermit::provider::Either;
use ibv_hermit::{Context, LinkLayer, Mac, Result};
use ibv_hermit_hal::Platform;
use ibv_hermit_hal::ethernet::{FrameSink, Nic};
use ibv_hermit_mlx5::{Bus, Card, Mlx5, Mmio, Options};
use ibv_hermit_net::{Host, IpConfig, Ipv6Config};
use ibv_hermit_soft::SoftDevice;

use crate::World;
use crate::world::{Station, TRANSLATION};

const COMMAND_REGISTER: usize = 4;
const MEMORY: u8 = 2;
const BUS_MASTER: u8 = 4;

/// As the image has it.
pub type Device = Either<Mlx5<Machine>, SoftDevice<PlainCard, Machine>>;

/// A machine with its model.
#[derive(Clone)]
pub struct Machine {
    world: Rc<World>,
    side: Side,
    /// Which function of its card it stands for, from 0.
    port: usize,
}

// SAFETY: a world and all that is made from it stay on the thread of their test.
unsafe impl Send for Machine {}
// SAFETY: as above.
unsafe impl Sync for Machine {}

/// A part of a model's BAR0.
#[derive(Clone)]
pub struct Bar(Machine, u64);

/// A network card that gets the frames that the model leaves.
pub struct PlainCard(Machine, Vec<u8>);

impl Machine {
    /// The machine of one side.
    pub fn new(world: &Rc<World>, side: Side) -> Self {
        Self { world: world.clone(), side, port: 0 }
    }

    /// The same machine with its card's other function, `mlx5_1`, if the card has two ports.
    pub fn second_port(&self) -> Option<Self> {
        (self.world.ports() > 1).then(|| Self { port: 1, ..self.clone() })
    }

    pub(crate) fn world(&self) -> &World {
        &self.world
    }

    fn station(&self) -> RefMut<'_, Station> {
        self.world.station(self.side, self.port)
    }

    /// Its address. Second ports are in 198.51.100.0/24.
    pub fn ip(&self) -> IpConfig {
        let first = self.side.endpoint().ip;
        let address = [first, Ipv4Addr::new(198, 51, 100, first.octets()[3])][self.port];
        IpConfig { address, prefix_len: 24, gateway: None }
    }

    /// The IPv6 address that [`World::has_ipv6`] gives it: its IPv4 address in 2001:db8::/64.
    pub fn ipv6(&self) -> Ipv6Config {
        let address = 0x2001_0db8 << 96 | u128::from(self.ip().address.to_bits());
        Ipv6Config { address: address.into(), prefix_len: 64, gateway: None }
    }

    /// Turns the model on, and gives the options under which the driver's trace is kept.
    pub fn plug_in(&self) -> Options {
        self.station().is_plugged_in = true;
        self.station().card.write_config(COMMAND_REGISTER, &[MEMORY | BUS_MASTER, 0]);
        let mut options = Options::new(["mlx5_0", "mlx5_1"][self.port]);
        options.ipv4 = Some(self.ip().address);
        self.world.options.get()(self.side, &mut options);
        let machine = self.clone();
        if self.station().config.trace {
            options.trace = Some(Box::new(move |line| machine.station().trace.push(line.into())));
        }
        options
    }

    /// Starts the driver on the model.
    pub fn open_mlx5(&self) -> Result<Context<Device>> {
        let card = Card::start(self.clone(), self.plug_in())?;
        let device = if card.link_layer() == LinkLayer::Ethernet {
            let queue = card.ethernet_queue()?;
            Mlx5::new(card, queue, self.ip(), IdlePolicy::Halt)?
        } else if self.world.has_ipoib.get() {
            let interface = card.ipoib(self.world.has_ipv6.get().then(|| self.ipv6().address))?;
            Mlx5::new(card, interface, self.ip(), IdlePolicy::Halt)?
        } else {
            Mlx5::new(card, self.plain_card(), self.ip(), IdlePolicy::Halt)?
        };
        if self.world.has_ipv6.get() && self.world.has_ipoib.get() {
            device.with_stack(&mut |stack| stack.set_ipv6(self.ipv6()).unwrap());
        } else if self.world.has_ipv6.get() {
            device.set_ipv6(self.ipv6())?;
        }
        Ok(Context::new(Either::First(device)))
    }

    /// Starts the software device on the plain card.
    pub fn open_soft(&self) -> Result<Context<Device>> {
        let device = SoftDevice::new(self.plain_card(), self.clone(), self.ip(), IdlePolicy::Halt)?;
        if self.world.has_ipv6.get() {
            device.set_ipv6(self.ipv6())?;
        }
        Ok(Context::new(Either::Second(device)))
    }

    fn plain_card(&self) -> PlainCard {
        PlainCard(self.clone(), vec![0; 10_000])
    }
}

impl Clock for Machine {
    fn now(&self) -> Cycles {
        self.world.preempt.get()();
        self.world.tick()
    }

    fn hz(&self) -> u64 {
        SECOND
    }
}

// SAFETY: the model's memory undoes this translation.
unsafe impl Platform for Machine {
    fn halt(&self, deadline: Cycles) {
        let is_woken = || {
            let interrupt = |mut station: RefMut<'_, Station>| {
                std::mem::take(&mut station.card.host().has_interrupted)
            };
            self.world.stations(self.side).map(interrupt).filter(|&raised| raised).count() > 0
                || !self.station().inbox.is_empty()
        };
        while !is_woken() && self.now() < deadline {}
    }

    fn yield_now(&self) {
        self.world.preempt.get()();
    }

    fn bus_address(&self, address: usize) -> Result<u64> {
        Ok(address as u64 ^ TRANSLATION)
    }
}

// SAFETY: the model does its DMA through this machine, and stops when told to.
unsafe impl Bus for Machine {
    type Platform = Self;
    type Mmio = Bar;
    /// Time passes only when the clock is read.
    const POLLS_PER_IDLE: u32 = 1;

    fn platform(&self) -> &Self {
        self
    }

    fn read_config(&self, offset: u16) -> u32 {
        let mut word = [0; 4];
        self.station().card.read_config(offset.into(), &mut word);
        u32::from_le_bytes(word)
    }

    fn map(&self, offset: u64, len: usize) -> Option<Bar> {
        (offset + len as u64 <= BAR_SIZE).then(|| Bar(self.clone(), offset))
    }

    fn map_write_combining(&self, offset: u64, len: usize) -> Option<Bar> {
        self.map(offset, len).filter(|_| self.world.has_write_combining.get())
    }

    fn enable_interrupt(&self) -> bool {
        true
    }

    fn stop_dma(&self) {
        self.station().card.write_config(COMMAND_REGISTER, &[MEMORY, 0]);
    }
}

// SAFETY: the model does its DMA through this machine, and stops when told to.
unsafe impl Mmio for Bar {
    fn read(&self, offset: usize) -> [u8; 4] {
        let mut word = [0xff; 4];
        let mut station = self.0.station();
        if station.is_plugged_in {
            station.card.read_bar(self.1 + offset as u64, &mut word);
        }
        word
    }

    unsafe fn write<const LEN: usize>(&self, offset: usize, bytes: [u8; LEN]) {
        self.0.world.preempt.get()();
        self.0.world.note_activity();
        let station = &mut *self.0.station();
        // As QEMU passes them on.
        for (offset, piece) in (self.1 + offset as u64..).step_by(8).zip(bytes.chunks(8)) {
            if station.tampering.lets_pass(offset, piece) {
                station.card.write_bar(offset, piece);
            }
        }
    }
}

impl FrameSink for PlainCard {
    fn buffer(&mut self) -> Option<&mut [u8]> {
        Some(&mut self.1)
    }

    fn commit(&mut self, len: usize) {
        self.0.world.send(self.0.side, self.0.port, self.1[..len].into());
    }
}

impl Nic for PlainCard {
    fn mac(&self) -> Mac {
        self.0.station().config.mac
    }

    fn mtu(&self) -> u16 {
        self.0.station().config.mtu
    }

    fn link_up(&self) -> bool {
        true
    }

    fn receive<R>(&mut self, consume: impl FnOnce(&mut [u8]) -> R) -> Option<R> {
        let mut frame = self.0.station().inbox.pop_front()?;
        Some(consume(&mut frame))
    }

    fn flush(&mut self) {}

    fn drained(&mut self) -> bool {
        true
    }

    fn arm(&mut self, _for_room: bool) -> bool {
        self.0.station().inbox.is_empty()
    }

    fn shut_down(&mut self) {}
}
