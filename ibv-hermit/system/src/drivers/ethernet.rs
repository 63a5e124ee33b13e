//! Finds and starts the plain Ethernet card under the software device.

use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::time::Duration;

use ibv_hermit::platform::Clock;
use ibv_hermit::provider::Either;
use ibv_hermit_hal::ethernet::Nic;
use ibv_hermit_hal::{Platform, Vlan};
use ibv_hermit_intel::{IntelNic, is_intel_nic};
use ibv_hermit_virtio::{VirtioNet, is_virtio_net};

use super::{Conditions, SOFT, Setup, failed};
use crate::OpenError;
use crate::machine::Machine;
use crate::machine::pci::{self, Function};

/// Gigabit Ethernet negotiates for about three seconds.
const LINK_TIMEOUT: Duration = Duration::from_secs(8);
const LINK_INTERVAL: Duration = Duration::from_millis(50);

pub type Card = Vlan<Either<VirtioNet, IntelNic<Function>>>;

/// A card that has been started.
pub struct Started {
    /// One for each thread.
    pub queues: Vec<Card>,
    /// The function of a virtio card, whose further queues need their interrupts enabled.
    pub virtio: Option<Function>,
    pub conditions: Conditions,
}

pub fn is_present() -> bool {
    pci::is_present(|vendor, device| is_virtio_net(vendor, device) || is_intel_nic(vendor, device))
}

pub fn start(machine: Machine, setup: &Setup, threads: usize) -> Result<Started, OpenError> {
    let tagged = |card| Vlan::new(card, setup.vlan, setup.vlan_priority);
    let mut ports = Vec::new();
    while let Some(function) = pci::claim(is_virtio_net) {
        let pairs = VirtioNet::with_pairs(&function, &machine, threads as u16).map_err(failed)?;
        if setup.nic.is_some_and(|wanted| wanted != pairs[0].mac()) {
            ports.push(pairs[0].mac().to_string());
            continue;
        }
        if let Some(mtu) = setup.ethernet_mtu.filter(|&mtu| mtu != pairs[0].mtu()) {
            return Err(failed(format_args!(
                "the hypervisor gives the virtio-net card an MTU of {}, not {mtu}; set its host_mtu",
                pairs[0].mtu()
            )));
        }
        let queues = pairs.into_iter().map(Either::First).map(tagged).collect();
        return Ok(Started { queues, virtio: Some(function), conditions: Vec::new() });
    }
    let (card, conditions) = start_intel(machine, setup, ports)?;
    if threads > 1 {
        return Err(failed("an Intel card has one pair of queues here; leave out --threads"));
    }
    Ok(Started { queues: [tagged(Either::Second(card))].into(), virtio: None, conditions })
}

/// Starts every Intel port, and keeps the one that `setup` names or else the first with a link.
/// `others` describes the ports that were passed over.
fn start_intel(
    machine: Machine,
    setup: &Setup,
    mut others: Vec<String>,
) -> Result<(IntelNic<Function>, Conditions), OpenError> {
    let mut ports = Vec::new();
    let mut failure = None;
    while let Some(function) = pci::claim(is_intel_nic) {
        match IntelNic::new(function, &machine, setup.ethernet_mtu) {
            Ok(port) => ports.push(port),
            Err(error) => failure = Some(failed(error)),
        }
    }
    let is_wanted = |port: &IntelNic<_>| setup.nic.is_none_or(|wanted| wanted == port.mac());
    let is_ready = |port: &IntelNic<_>| is_wanted(port) && port.link_up();
    let deadline = machine.after(LINK_TIMEOUT);
    while ports.iter().any(is_wanted) && !ports.iter().any(is_ready) && machine.now() < deadline {
        machine.halt(machine.after(LINK_INTERVAL));
    }
    let chosen = ports.iter().position(is_ready).or(ports.iter().position(is_wanted));
    let chosen = chosen.map(|index| ports.remove(index));
    let link =
        |port: &IntelNic<_>| port.megabits().map_or("no link".into(), |it| format!("{it} Mb/s"));
    others.extend(ports.iter().map(|port| format!("{} ({})", port.mac(), link(port))));
    let others = others.join(", ");
    let Some(port) = chosen else {
        return Err(failure.unwrap_or_else(|| match setup.nic {
            Some(mac) => {
                failed(format_args!("no port has the address {mac}; this side has {others}"))
            }
            None => failed(format_args!("{SOFT} is in use already")),
        }));
    };
    let mut conditions =
        Vec::from([("card", format!("Intel {}, {}", port.product(), link(&port)))]);
    conditions.extend((!others.is_empty()).then_some(("other_ports", others)));
    Ok((port, conditions))
}
