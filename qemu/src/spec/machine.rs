//! The virtual machine. Hermit and Linux get the same one.

use std::net::Ipv4Addr;

use ibv_hermit::Mac;
use serde::{Deserialize, Serialize};

/// How QEMU runs a guest.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Accelerator {
    /// The host's CPU runs the guest
    Kvm,
    /// QEMU emulates the CPU
    Tcg,
}

impl Accelerator {
    /// As QEMU names it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Kvm => "kvm",
            Self::Tcg => "tcg",
        }
    }
}

/// A guest's emulated card.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Card {
    /// Software RoCE on a modern virtio-net card
    Soft,
    /// The same on a transitional card, as Proxmox presents it
    SoftTransitional,
    /// Software RoCE on an Intel 82574L
    E1000e,
    /// Software RoCE on an Intel 82576
    Igb,
    /// A model of a ConnectX card
    ConnectxModel,
    /// The same as a virtual function
    ConnectxModelVf,
    /// The same with an InfiniBand port
    ConnectxModelIb,
}

impl Card {
    /// As `--device` names it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Soft => "soft",
            Self::SoftTransitional => "soft-transitional",
            Self::E1000e => "e1000e",
            Self::Igb => "igb",
            Self::ConnectxModel => "connectx-model",
            Self::ConnectxModelVf => "connectx-model-vf",
            Self::ConnectxModelIb => "connectx-model-ib",
        }
    }

    /// Whether it is an Intel card, whose name is also that of QEMU's device and of Linux's driver.
    pub fn is_intel(self) -> bool {
        matches!(self, Self::E1000e | Self::Igb)
    }

    /// The model's `--variant`, if this is the model.
    pub fn model_variant(self) -> Option<&'static str> {
        match self {
            Self::Soft | Self::SoftTransitional | Self::E1000e | Self::Igb => None,
            Self::ConnectxModel => Some("ethernet"),
            Self::ConnectxModelVf => Some("ethernet-vf"),
            Self::ConnectxModelIb => Some("infiniband"),
        }
    }
}

/// The card that the ConnectX model stands for.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Product {
    /// A ConnectX-4
    #[default]
    Cx4,
    /// A ConnectX-6 Dx
    Cx6dx,
}

impl Product {
    /// As `--model` names it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cx4 => "cx4",
            Self::Cx6dx => "cx6dx",
        }
    }
}

/// A guest's MAC address holds its IP address, so two guests never share one.
pub fn mac_for(address: Ipv4Addr) -> Mac {
    let [a, b, c, d] = address.octets();
    Mac([0x02, 0, a, b, c, d])
}

/// The hardware that guests share.
#[derive(Clone, Copy)]
pub struct Machine {
    /// How it is run.
    pub accelerator: Accelerator,
    /// Its virtual CPUs.
    pub cpus: u8,
    /// In MiB; `None` leaves it to each guest's needs.
    pub memory: Option<u64>,
    /// Its network card.
    pub card: Card,
    /// Which ConnectX that is, if it is the model.
    pub product: Product,
    /// The MTU that the card announces.
    pub ethernet_mtu: u16,
    /// Whether Debian's newer QEMU runs it, since the host's own cannot do its link.
    pub needs_backport: bool,
    /// Whether it has a virtual IOMMU, without which Debian's VFIO takes no card.
    pub has_iommu: bool,
    /// Whether it has one more CPU, numbered 0, on which Linux does all its own work.
    pub has_housekeeping_cpu: bool,
    /// Whether `memory` is tried even if it is known to be too little.
    pub is_memory_trial: bool,
}

impl Machine {
    /// One CPU and an ordinary link.
    pub fn plain(accelerator: Accelerator) -> Self {
        Self {
            accelerator,
            cpus: 1,
            memory: None,
            card: Card::Soft,
            product: Product::Cx4,
            ethernet_mtu: 1500,
            needs_backport: false,
            has_iommu: false,
            has_housekeeping_cpu: false,
            is_memory_trial: false,
        }
    }
}
