//! Finds and starts the cards.

use alloc::string::{String, ToString};
use alloc::vec;
use alloc::vec::Vec;
use core::net::Ipv4Addr;

use ibv_hermit::Context;
use ibv_hermit::platform::IdlePolicy;
use ibv_hermit::tcp::Tcp;
use ibv_hermit_net::{Host, IpConfig, dhcp};
use ibv_hermit_platform::{Machine, SoftRoce, pci};
use ibv_hermit_soft::SoftDevice;
use ibv_hermit_virtio::{VirtioNet, is_virtio_net};

use crate::OpenError;

const SOFT: &str = "soft0";
/// No RDMA device, so it is in no list: the frames of `soft0` without the work.
const FLOOR: &str = "floor0";

pub type Device = SoftRoce;

/// Where an interface gets its address.
#[derive(Clone, Copy, Debug)]
pub enum Address {
    /// From the caller.
    Fixed(IpConfig),
    /// From a DHCP server, before the device starts.
    Dhcp {
        /// Takes the place of the server's.
        gateway: Option<Ipv4Addr>,
    },
}

/// How a device is started.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Setup {
    /// The address of its interface.
    pub address: Address,
    /// What the CPU does in [`Context::idle`].
    pub idle: IdlePolicy,
    /// Print every command to a card's firmware.
    pub trace_hca: bool,
}

impl Setup {
    /// With no tracing.
    pub fn new(address: Address, idle: IdlePolicy) -> Self {
        Self { address, idle, trace_hca: false }
    }
}

/// A device that has no thread, so that nothing disturbs a measurement. Its software parts advance
/// only while the program calls into it, and `std::net` does not work beside it.
#[non_exhaustive]
pub struct Attended {
    /// The device.
    pub context: Context<Device>,
    /// Its interface.
    pub ip: IpConfig,
    /// What a report should say of the clock and the device: names in snake case, and values.
    pub conditions: Vec<(&'static str, String)>,
}

pub fn device_names() -> Vec<String> {
    Vec::from_iter(pci::is_present(is_virtio_net).then(|| SOFT.into()))
}

pub fn no_device() -> OpenError {
    OpenError::NoDevice("no virtio-net card found; give the guest a link with --net, or use `pair`")
}

fn failed(error: impl ToString) -> OpenError {
    OpenError::Failed(error.to_string())
}

impl Attended {
    /// Starts the device of this name, or the first. Each can be started once.
    pub fn open(name: Option<&str>, setup: &Setup) -> Result<Self, OpenError> {
        let is_floor = name == Some(FLOOR);
        let name = crate::choose(if is_floor { Some(SOFT) } else { name })?;
        let machine = Machine::calibrate();
        let function = pci::claim(is_virtio_net)
            .ok_or_else(|| failed(format_args!("{name} is in use already")))?;
        let mut card = VirtioNet::new(&function, &machine).map_err(failed)?;
        let ip = match setup.address {
            Address::Fixed(ip) => ip,
            Address::Dhcp { gateway } => {
                let lease = dhcp::lease(&mut card, &machine).map_err(failed)?;
                IpConfig { gateway: gateway.or(lease.gateway), ..lease }
            }
        };
        let device = SoftDevice::new(card, machine, ip, setup.idle).map_err(failed)?;
        let device = if is_floor { device.into_floor() } else { device };
        let conditions = vec![
            ("clock", machine.rate().to_string()),
            ("idle_policy", setup.idle.name().into()),
            ("icrc_routine", device.crc().name().into()),
        ];
        Ok(Self { context: Context::new(device), ip, conditions })
    }

    /// The connection over which a program swaps its keys.
    pub fn tcp(&self) -> &dyn Tcp {
        self.context.device()
    }

    /// The card that has the IP stack.
    pub(super) fn host(&self) -> &dyn Host {
        self.context.device()
    }
}
