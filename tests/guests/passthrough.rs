//! Handing a PCI device to the guest.
