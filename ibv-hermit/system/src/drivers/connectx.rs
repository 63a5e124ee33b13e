//! Finds and starts ConnectX cards.

use alloc::boxed::Box;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::net::Ipv4Addr;

use ibv_hermit::LinkLayer;

use ibv_hermit_hal::ethernet::Nic;
use ibv_hermit_mlx5::{Card, Mlx5, Options, Pci, is_connectx};
use ibv_hermit_net::{Host, IpConfig};
use ibv_hermit_virtio::{VirtioNet, is_virtio_net};
use spin::Once;

use super::{Address, Conditions, Setup, failed, keep_lease};
use crate::machine::Machine;
use crate::machine::pci::{self, Function, Identity};
use crate::{OpenError, os};

const ETHERNET_CLASS: u16 = 0x0200;
const UNUSED_ADDRESS: IpConfig =
    IpConfig { address: Ipv4Addr::new(169, 254, 0, 1), prefix_len: 16, gateway: None };

type Bus = Pci<Function, Machine>;
pub type Device = Mlx5<Bus>;

/// The PCI functions of all ConnectX cards, with their device names, in order of PCI address.
pub fn functions() -> &'static [(String, Identity)] {
    static FOUND: Once<Vec<(String, Identity)>> = Once::new();
    FOUND.call_once(|| {
        let found = pci::functions().filter(|found| is_connectx(found.vendor, found.device));
        found.enumerate().map(|(index, found)| (format!("mlx5_{index}"), found)).collect()
    })
}

fn start(
    (name, identity): &'static (String, Identity),
    platform: Machine,
    setup: &Setup,
) -> Result<Card<Bus>, OpenError> {
    let function = pci::claim_where(|found| found == identity)
        .ok_or_else(|| failed(format_args!("{name} is in use already")))?;
    let mut options = Options::new(name);
    options.ethernet_mtu = setup.ethernet_mtu;
    options.vlan = setup.vlan;
    options.qos = setup.qos;
    options.scatter_to_cqe = setup.scatter_to_cqe;
    if let Address::Fixed(ip) = setup.address {
        options.ipv4 = Some(ip.address);
    }
    let Setup { trace_hca, trace_to, .. } = *setup;
    if trace_hca || trace_to.is_some() {
        options.trace = Some(Box::new(move |line| {
            trace_to.inspect(|take| take(line));
            if trace_hca {
                os::write_error(&format!("{line}\n"));
            }
        }));
    }
    // SAFETY: the function is a ConnectX of this machine.
    let bus = unsafe { Pci::new(function, platform) };
    Card::start(bus, options).map_err(|error| not_started(name, error))
}

fn not_started(name: &str, error: ibv_hermit::Error) -> OpenError {
    let advice = match error {
        ibv_hermit::Error::OutOfMemory { .. } => {
            "; a card's firmware takes 64 MiB, so raise --memory"
        }
        ibv_hermit::Error::Firmware { .. } => "; --trace-hca shows every command",
        _ => "",
    };
    failed(format_args!("{name} did not start: {error}{advice}"))
}

/// Returns the device, its interface, and what the card says of itself.
pub fn open(
    function: &'static (String, Identity),
    machine: Machine,
    setup: &Setup,
) -> Result<(Device, IpConfig, Conditions), OpenError> {
    if setup.nic.is_some() {
        return Err(failed(format_args!(
            "--nic chooses the port of soft0; add -d soft0, or leave it out"
        )));
    }
    let card = start(function, machine, setup)?;
    let conditions = card.conditions();
    let refused = |error| not_started(&function.0, error);
    let is_neighbour =
        |other: &&(String, Identity)| *other != function && other.1.class == ETHERNET_CLASS;
    let is_ethernet = card.link_layer() == LinkLayer::Ethernet;
    let ipv6 = setup.ipv6.map(|ipv6| ipv6.address);
    let (device, ip) = if is_ethernet && !setup.ipoib {
        let queue = card.ethernet_queue().map_err(refused)?;
        join(card, queue, machine, setup)?
    } else if !is_ethernet && !setup.has_peer {
        (Mlx5::without_network(card, UNUSED_ADDRESS).map_err(refused)?, UNUSED_ADDRESS)
    } else if let Some(virtio) = (!setup.ipoib).then(|| pci::claim(is_virtio_net)).flatten() {
        join(card, VirtioNet::new(&virtio, &machine).map_err(failed)?, machine, setup)?
    } else if let Some(neighbour) = functions().iter().find(is_neighbour).filter(|_| !setup.ipoib) {
        let refused = |error| not_started(&neighbour.0, error);
        let other = start(neighbour, machine, setup)?;
        let queue = other.ethernet_queue().map_err(refused)?;
        other.listen_for_ipv6(ipv6).map_err(refused)?;
        join(card, queue, machine, setup)?
    } else if let Address::Fixed(_) = setup.address {
        let interface = card.ipoib(ipv6).map_err(refused)?;
        join(card, interface, machine, setup)?
    } else {
        return Err(failed("IPoIB has no DHCP here; give the port an address with --ip CIDR"));
    };
    let mut outcome = Ok(());
    match setup.ipv6 {
        Some(ipv6) if is_ethernet => outcome = device.set_ipv6(ipv6),
        // An InfiniBand port has its own GIDs, so the address serves only TCP.
        Some(ipv6) => device.with_stack(&mut |stack| outcome = stack.set_ipv6(ipv6)),
        None => {}
    }
    outcome.map_err(failed)?;
    Ok((device, ip, conditions))
}

/// Opens a PCI function as a second port, beside one that is already open. No handshake runs over
/// it, so an InfiniBand port needs neither a network card nor an IP address.
pub fn open_second(
    function: &'static (String, Identity),
    machine: Machine,
    setup: &Setup,
) -> Result<Device, OpenError> {
    let card = start(function, machine, setup)?;
    let refused = |error| not_started(&function.0, error);
    if card.link_layer() == LinkLayer::InfiniBand {
        return Mlx5::without_network(card, UNUSED_ADDRESS).map_err(refused);
    }
    let queue = card.ethernet_queue().map_err(refused)?;
    join(card, queue, machine, setup).map(|(device, _)| device)
}

fn join(
    card: Card<Bus>,
    mut nic: impl Nic + Send + 'static,
    machine: Machine,
    setup: &Setup,
) -> Result<(Device, IpConfig), OpenError> {
    let (ip, lease) = setup.address.settle(&mut nic, machine)?;
    let device = Mlx5::new(card, nic, ip, setup.idle).map_err(failed)?;
    keep_lease(&device, lease);
    Ok((device, ip))
}
