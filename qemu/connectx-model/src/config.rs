//! Which card the model is.

use ibv_hermit::Mac;

use crate::Fault;

/// The kind of PCI function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Variant {
    /// A physical function with an Ethernet port
    Ethernet,
    /// One of its virtual functions
    EthernetVf,
    /// A physical function whose InfiniBand port has been given a LID
    Infiniband,
}

/// The card that the model stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Product {
    /// A ConnectX-4 Lx, or with InfiniBand a ConnectX-4
    Cx4,
    /// A ConnectX-6 Dx, which has only Ethernet
    Cx6dx,
}

/// What a card is made with.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The kind of function.
    pub variant: Variant,
    /// The card.
    pub product: Product,
    /// Its permanent address. The GUIDs and the LID derive from it.
    pub mac: Mac,
    /// The link's MTU, which is also the port's until the driver sets another.
    pub mtu: u16,
    /// The pages that firmware wants before `INIT_HCA`. The real card wants 12868.
    pub init_pages: u32,
    /// The pages that firmware requests by event at the first QP, and again for every 256 more.
    pub later_pages: u32,
    /// Whether an InfiniBand port is queried by commands of its own, or only by `MAD_IFC`.
    pub ib_virt: bool,
    /// Whether Linux may register memory by UMR requests, and not only by command as our driver does.
    pub umr: bool,
    /// Capabilities that read as zero, by their names in `mlx5_ifc.h`, such as `dct`. The features
    /// themselves still work.
    pub hidden: Vec<&'static str>,
    /// Whether every command and work request is recorded, and not only what goes wrong.
    pub trace: bool,
    /// The faults to inject.
    pub faults: Vec<Fault>,
}

impl Config {
    /// A fault-free ConnectX-4 on an ordinary link.
    pub fn new(variant: Variant, mac: Mac) -> Self {
        Self {
            variant,
            product: Product::Cx4,
            mac,
            mtu: 1500,
            init_pages: 12868,
            later_pages: 256,
            ib_virt: true,
            umr: false,
            hidden: Vec::new(),
            trace: false,
            faults: Vec::new(),
        }
    }

    /// The LID of an InfiniBand port: the end of the MAC address, within the unicast range.
    pub fn lid(&self) -> u16 {
        (u16::from_be_bytes([self.mac.0[4], self.mac.0[5]]) & 0x7fff).max(1)
    }

    pub(crate) fn is_infiniband(&self) -> bool {
        self.variant == Variant::Infiniband
    }

    pub(crate) fn is_cx6dx(&self) -> bool {
        self.product == Product::Cx6dx
    }

    /// Whether the function manages the card's own switch, between the port and the functions.
    pub(crate) fn manages_switch(&self) -> bool {
        self.is_cx6dx() && !self.is_virtual()
    }

    pub(crate) fn has(&self, fault: &Fault) -> bool {
        self.faults.contains(fault)
    }

    pub(crate) fn is_virtual(&self) -> bool {
        self.variant == Variant::EthernetVf
    }
}
