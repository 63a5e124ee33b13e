//! The cards that the driver knows.

const INTEL: u16 = 0x8086;

/// Cards that are driven alike.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Family {
    /// e1000e on a card or a chip of its own.
    E1000e,
    /// e1000e inside the chipset. It shares its PHY with the management engine, so it is never reset.
    Chipset,
    Igb,
}

pub fn identify(vendor: u16, device: u16) -> Option<(&'static str, Family)> {
    Some(match device {
        _ if vendor != INTEL => return None,
        0x105e => ("82571", Family::E1000e),
        0x107d | 0x10b9 => ("82572", Family::E1000e),
        0x10d3 | 0x10f6 => ("82574", Family::E1000e),
        0x150c => ("82583", Family::E1000e),
        0x1502 | 0x1503 => ("82579", Family::Chipset),
        0x153a | 0x153b => ("I217", Family::Chipset),
        0x1559 | 0x155a | 0x15a0..=0x15a3 => ("I218", Family::Chipset),
        0x0d4c..=0x0d4f | 0x0d53 | 0x0d55 | 0x0dc5..=0x0dc8 => ("I219", Family::Chipset),
        0x156f | 0x1570 | 0x15b7..=0x15b9 | 0x15bb..=0x15be => ("I219", Family::Chipset),
        0x15d6..=0x15d8 | 0x15df..=0x15e3 | 0x15f4 | 0x15f5 => ("I219", Family::Chipset),
        0x15f9..=0x15fc | 0x1a1c..=0x1a1f | 0x550a..=0x5511 => ("I219", Family::Chipset),
        0x10c9 | 0x10e8 | 0x150a | 0x1526 => ("82576", Family::Igb),
        0x150e | 0x1516 => ("82580", Family::Igb),
        0x1521 => ("I350", Family::Igb),
        0x1533 | 0x157b => ("I210", Family::Igb),
        0x1539 => ("I211", Family::Igb),
        _ => return None,
    })
}

/// The name of the card with this PCI vendor and device ID, if the driver knows it.
pub fn product(vendor: u16, device: u16) -> Option<&'static str> {
    identify(vendor, device).map(|(name, _)| name)
}

/// Whether a PCI vendor and device ID are those of a card that the driver knows.
pub fn is_intel_nic(vendor: u16, device: u16) -> bool {
    identify(vendor, device).is_some()
}
