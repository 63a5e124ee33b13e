//! Finds the cards and starts our drivers on them, on Hermit or in a Linux process.

mod connectx;
mod ethernet;
mod setup;

use alloc::string::{String, ToString};
use alloc::vec;
use alloc::vec::Vec;

use ibv_hermit::Context;
use ibv_hermit::platform::IdlePolicy;
use ibv_hermit::provider::Either;
use ibv_hermit_hal::ethernet::Nic;
use ibv_hermit_hal::pci::PciFunction;
use ibv_hermit_hal::qos::Qos;
use ibv_hermit_hal::tcp::Tcp;
use ibv_hermit_net::IpConfig;
use ibv_hermit_net::dhcp::Lease;
use ibv_hermit_soft::{DataPath, Floor, Inboxes, Roce, SoftDevice};
use ibv_hermit_virtio::VirtioError;

use self::ethernet::{Card, Started};
use self::setup::keep_lease;
pub use self::setup::{Address, Setup};
use crate::OpenError;
use crate::machine::{Machine, interrupt_cpu, pci, run_on_cpu};

const SOFT: &str = Roce::NAME;
/// The floor device sends the frames of `soft0` without any RDMA work. It is not an RDMA device, so
/// `device_names` leaves it out.
const FLOOR: &str = Floor::NAME;

type Soft<T> = SoftDevice<Card, Machine, T>;
type Conditions = Vec<(&'static str, String)>;
/// Any device of our drivers.
pub type Device = Either<connectx::Device, Either<Soft<Roce>, Soft<Floor>>>;

/// A device without a service thread, so that nothing disturbs a measurement. Its software parts
/// make progress only while the program calls into it, and `std::net` does not work with it.
#[non_exhaustive]
pub struct PolledDevice {
    /// The device.
    pub context: Context<Device>,
    /// The IP settings of the device's interface.
    pub ip: IpConfig,
    /// Facts about the clock and the device for a report, as pairs of a snake-case name and a
    /// value.
    pub conditions: Vec<(&'static str, String)>,
    /// The device for each CPU but the first of [`open_for_cpus`](Self::open_for_cpus).
    pub for_other_cpus: Vec<Context<Device>>,
}

pub fn device_names() -> Vec<String> {
    let cards = connectx::functions().iter().map(|(name, _)| name.clone());
    cards.chain(ethernet::is_present().then(|| SOFT.into())).collect()
}

pub fn no_device() -> OpenError {
    OpenError::NoDevice(if cfg!(target_os = "hermit") {
        "no ConnectX, virtio-net card or Intel gigabit card found; give the guest a link with --net, or use `pair`"
    } else {
        "--vfio names no ConnectX, virtio-net card or Intel gigabit card"
    })
}

fn failed(error: impl ToString) -> OpenError {
    OpenError::Failed(error.to_string())
}

fn start_soft<T: DataPath>(
    card: Card,
    machine: Machine,
    (ip, lease): (IpConfig, Option<Lease>),
    setup: &Setup,
) -> Result<Soft<T>, OpenError> {
    let device = Soft::new(card, machine, ip, setup.idle).map_err(failed)?;
    keep_lease(&device, lease);
    setup.ipv6.map(|ipv6| device.set_ipv6(ipv6)).transpose().map_err(failed)?;
    Ok(device)
}

fn soft_of(context: &Context<Device>) -> &Soft<Roce> {
    let Either::Second(Either::First(device)) = context.device() else {
        panic!("it is not {SOFT}")
    };
    device
}

impl PolledDevice {
    /// Starts the device of this name, or the first. Each can be started once.
    pub fn open(name: Option<&str>, setup: &Setup) -> Result<Self, OpenError> {
        Self::open_for_cpus(name, setup, &[])
    }

    /// As [`open`](Self::open), for a thread on each of `cpus`, of which the first is the caller's.
    /// They share a ConnectX. On a virtio card each gets a device, with its own queues and interrupt.
    pub fn open_for_cpus(
        name: Option<&str>,
        setup: &Setup,
        cpus: &[usize],
    ) -> Result<Self, OpenError> {
        let threads = cpus.len().max(1);
        let is_floor = name == Some(FLOOR);
        let name =
            crate::choose(if is_floor { Some(SOFT) } else { name }, device_names(), no_device)?;
        let machine = Machine::calibrate();
        let mut conditions = vec![("clock", machine.rate().to_string())];
        #[cfg(target_os = "hermit")]
        conditions.extend(
            machine.core_hz().map(|hz| ("cpu_clock", alloc::format!("{:.0} MHz", hz / 1e6))),
        );
        conditions.extend(setup.vlan.map(|id| ("vlan", id.to_string())));
        if let Some(function) = connectx::functions().iter().find(|(card, _)| *card == name) {
            let (device, ip, card) = connectx::open(function, machine, setup)?;
            // A plain write raises no interrupt, so a wait for RDMA cannot halt.
            conditions.push(("idle_policy", IdlePolicy::Spin.name().into()));
            conditions.extend(card);
            let context = Context::new(Either::First(device));
            let for_other_cpus = vec![context.clone(); threads - 1];
            return Ok(Self { context, ip, conditions, for_other_cpus });
        } else if is_floor && threads > 1 {
            return Err(failed(format_args!("{FLOOR} has one queue pair, and so one thread")));
        } else if setup.qos != Qos::default() || setup.ipoib {
            return Err(failed(format_args!(
                "--trust, --pfc, --dscp-prio and --ipoib are for a ConnectX, and not for {name}"
            )));
        }
        let Started { mut queues, virtio, conditions: of_card } =
            ethernet::start(machine, setup, threads)?;
        conditions.extend(of_card);
        let mut card = queues.remove(0);
        let (ip, lease) = setup.address.settle(&mut card, machine)?;
        let (crc, device) = if is_floor {
            start_soft(card, machine, (ip, lease), setup).map(|it| (it.crc(), Either::Second(it)))
        } else {
            start_soft(card, machine, (ip, lease), setup).map(|it| (it.crc(), Either::First(it)))
        }?;
        conditions.push(("idle_policy", setup.idle.name().into()));
        conditions.push(("icrc_routine", crc.name().into()));
        let context = Context::new(Either::Second(device));
        let mut this = Self { context, ip, conditions, for_other_cpus: Vec::new() };
        if let Some(function) = virtio.filter(|_| threads > 1) {
            this.start_other_pairs(&function, queues, cpus, setup)?;
        }
        Ok(this)
    }

    /// Starts a device on each of a virtio card's further pairs of queues.
    fn start_other_pairs(
        &mut self,
        function: &pci::Function,
        pairs: Vec<Card>,
        cpus: &[usize],
        setup: &Setup,
    ) -> Result<(), OpenError> {
        let first = soft_of(&self.context);
        let to_wake = cpus.to_vec();
        let wake = move |queue: usize| interrupt_cpu(to_wake[queue]);
        let inboxes = Inboxes::new(cpus.len(), pairs[0].mtu(), wake).map_err(failed)?;
        first.serve_queue(0, inboxes.clone()).map_err(failed)?;
        for (queue, pair) in (1..).zip(pairs) {
            if !run_on_cpu(cpus[queue], || function.enable_interrupt(queue as u16))
                .map_err(failed)?
            {
                return Err(failed(VirtioError::NoInterrupt));
            }
            let mut device = start_soft(pair, *first.platform(), (self.ip, None), setup)?;
            device.serve_queue(queue, inboxes.clone()).map_err(failed)?;
            let context = self.context.clone();
            device.resolve_with(move |gid| soft_of(&context).first_hop(gid));
            self.for_other_cpus.push(Context::new(Either::Second(Either::First(device))));
        }
        Ok(())
    }

    /// Starts the next ConnectX function, if there is one. On a two-port card that is the second
    /// port. The new device has no TCP.
    pub fn open_next(&self, setup: &Setup) -> Result<Option<Context<Device>>, OpenError> {
        let own = self.context.attributes().name;
        let mut later = connectx::functions().iter().skip_while(|(name, _)| name != own).skip(1);
        let open = |function| connectx::open_second(function, Machine::calibrate(), setup);
        Ok(later.next().map(open).transpose()?.map(|device| Context::new(Either::First(device))))
    }

    /// Stops the card, as dropping the device does, and tells whether its firmware let go of everything.
    pub fn shut_down(self) -> ibv_hermit::Result<()> {
        match self.context.device() {
            Either::First(card) => card.shut_down_card(),
            Either::Second(_) => Ok(()),
        }
    }

    /// The TCP connection over which a program exchanges keys with its peer.
    pub fn tcp(&self) -> &dyn Tcp {
        self.context.device()
    }

    /// The same for a server with several clients. It stands for that client's connection until the next call.
    pub fn tcp_of_client(&self, client: usize) -> &dyn Tcp {
        ibv_hermit_net::Host::with_stack(self.context.device(), &mut |stack| {
            stack.select_connection(client)
        });
        self.tcp()
    }

    /// The card that has the IP stack.
    #[cfg(target_os = "hermit")]
    pub(crate) fn host(&self) -> &dyn ibv_hermit_net::Host {
        self.context.device()
    }
}
