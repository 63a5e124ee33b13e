//! The PCI configuration space, and the functions in it.
//!
//! Segment 0 is reached through I/O ports, and any other through the memory that the MCFG table
//! names (ECAM).

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::fmt;
use core::ops::RangeInclusive;

use pci_types::{CommandRegister, ConfigRegionAccess, PciAddress, PciHeader, PciPciBridgeHeader};
use spin::Once;
use spin::mutex::SpinMutex;

use crate::acpi::{number, tables};
use crate::{kernel, ports};

const ADDRESS_PORT: u16 = 0xcf8;
const DATA_PORT: u16 = 0xcfc;
const NO_VENDORS: [u16; 2] = [0, 0xffff];
const FIRST_BAR: u16 = 0x10;
const FIRST_MCFG_ENTRY: usize = 44;
const MCFG_ENTRY_LEN: usize = 16;
const FUNCTION_LEN: u64 = 4096;

/// A configuration access takes two port operations, which must not interleave with another access.
static CONFIG_PORTS: SpinMutex<()> = SpinMutex::new(());

#[derive(Clone, Copy)]
pub(crate) struct ConfigSpace;

/// The bus, device and function numbers, in 8, 5 and 3 bits.
fn routing_id(address: PciAddress) -> u16 {
    u16::from_be_bytes([address.bus(), address.device() << 3 | address.function()])
}

/// Some buses of one segment.
struct Window {
    segment: u16,
    buses: RangeInclusive<u8>,
    /// Where bus 0 is, or would be, in ECAM.
    base: u64,
}

fn windows() -> &'static [Window] {
    static FOUND: Once<Vec<Window>> = Once::new();
    FOUND.call_once(|| {
        let lists = tables(b"MCFG").filter_map(|table| table.get(FIRST_MCFG_ENTRY..));
        let listed =
            lists.flat_map(|list| list.as_chunks::<MCFG_ENTRY_LEN>().0).map(|entry| Window {
                segment: number(entry, 8, 2) as u16,
                buses: entry[10]..=entry[11],
                base: number(entry, 0, 8),
            });
        let mut all = Vec::from_iter(listed.filter(|it| it.segment != 0 && it.base != 0));
        all.push(Window { segment: 0, buses: 0..=u8::MAX, base: 0 });
        all.sort_by_key(|window| (window.segment, *window.buses.start()));
        all
    })
}

/// A function's routing ID in segment 0, or else the physical address of its configuration space.
pub(crate) fn place(address: PciAddress) -> u64 {
    let has_it =
        |it: &&Window| it.segment == address.segment() && it.buses.contains(&address.bus());
    let base = windows().iter().find(has_it).expect("the function was found in a window").base;
    let id = u64::from(routing_id(address));
    if address.segment() == 0 { id } else { base + id * FUNCTION_LEN }
}

impl ConfigSpace {
    /// Maps functions one by one, since the page tables of whole segments would take megabytes.
    fn in_ecam(address: PciAddress, offset: u16) -> *mut u32 {
        static MAPPED: SpinMutex<BTreeMap<PciAddress, usize>> = SpinMutex::new(BTreeMap::new());
        let map = || kernel::sys_driver_map_registers(place(address), FUNCTION_LEN as usize);
        let start = *MAPPED.lock().entry(address).or_insert_with(|| map().expose_provenance());
        assert!(start != 0, "no address space is left for PCI");
        core::ptr::with_exposed_provenance_mut(start + usize::from(offset & 0xffc))
    }

    fn with_selected<T>(address: PciAddress, offset: u16, access: impl FnOnce() -> T) -> T {
        let register = 1 << 31 | u32::from(routing_id(address)) << 8 | u32::from(offset & 0xfc);
        let _exclusive = CONFIG_PORTS.lock();
        // SAFETY: selecting a register has no effect of its own.
        unsafe { ports::write(ADDRESS_PORT, register) };
        access()
    }
}

impl ConfigRegionAccess for ConfigSpace {
    unsafe fn read(&self, address: PciAddress, offset: u16) -> u32 {
        if address.segment() != 0 {
            // SAFETY: the register is mapped, and reading it has no effect on memory.
            return unsafe { Self::in_ecam(address, offset).read_volatile() };
        }
        // SAFETY: reading the configuration space has no effect on memory.
        Self::with_selected(address, offset, || unsafe { ports::read(DATA_PORT) })
    }

    unsafe fn write(&self, address: PciAddress, offset: u16, value: u32) {
        if address.segment() != 0 {
            // SAFETY: the register is mapped, and the caller answers for the value.
            return unsafe { Self::in_ecam(address, offset).write_volatile(value) };
        }
        // SAFETY: the caller guarantees that the value is safe to write.
        Self::with_selected(address, offset, || unsafe { ports::write(DATA_PORT, value) });
    }
}

/// A PCI function's address and identifiers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Identity {
    /// Its PCI address.
    pub address: PciAddress,
    /// Its vendor ID.
    pub vendor: u16,
    /// Its device ID.
    pub device: u16,
    /// Its base class and its subclass, such as 0x0200 for Ethernet.
    pub class: u16,
}

impl Identity {
    fn at(address: PciAddress) -> Option<Self> {
        let header = PciHeader::new(address);
        let (vendor, device) = header.id(ConfigSpace);
        (!NO_VENDORS.contains(&vendor)).then(|| {
            let (_, base, sub, _) = header.revision_and_class(ConfigSpace);
            Self { address, vendor, device, class: u16::from_be_bytes([base, sub]) }
        })
    }

    /// The first 256 bytes of its configuration space.
    pub fn configuration(&self) -> [u32; 64] {
        // SAFETY: the function exists.
        core::array::from_fn(|index| unsafe { ConfigSpace.read(self.address, 4 * index as u16) })
    }

    /// The addresses that the firmware assigned to the memory BARs; 0 for a BAR that did not fit.
    pub fn bar_addresses(&self) -> impl Iterator<Item = u64> {
        let address = self.address;
        let is_io = 1;
        let is_wide = 4;
        // SAFETY: the function exists.
        let read =
            move |slot: u16| u64::from(unsafe { ConfigSpace.read(address, FIRST_BAR + 4 * slot) });
        let mut words = (0..6).map(read);
        core::iter::from_fn(move || {
            let low = words.find(|low| *low != 0 && low & is_io == 0)?;
            Some(low & !0xf | if low & is_wide == 0 { 0 } else { words.next()? << 32 })
        })
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { address, vendor, device, class } = self;
        if address.segment() != 0 {
            write!(f, "{:04x}:", address.segment())?;
        }
        let bus = address.bus();
        let slot = address.device();
        let function = address.function();
        write!(f, "{bus:02x}:{slot:02x}.{function} {class:04x} {vendor:04x}:{device:04x}")
    }
}

/// Every function, in address order. All bus numbers are probed, because a server has many root
/// buses, which no bridge leads to.
pub fn functions() -> impl Iterator<Item = Identity> {
    let buses = windows().iter().flat_map(|it| it.buses.clone().map(|bus| (it.segment, bus)));
    let slots = buses
        .flat_map(|(segment, bus)| (0..32).map(move |slot| PciAddress::new(segment, bus, slot, 0)));
    slots.filter(|&slot| Identity::at(slot).is_some()).flat_map(|slot| {
        let count = if PciHeader::new(slot).has_multiple_functions(ConfigSpace) { 8 } else { 1 };
        (0..count).filter_map(move |function| {
            Identity::at(PciAddress::new(slot.segment(), slot.bus(), slot.device(), function))
        })
    })
}

/// Enables memory decoding and bus mastering on the bridges above a function. UEFI does so only for the
/// devices that it has used itself.
pub(crate) fn open_bridges_to(address: PciAddress) {
    let (segment, bus) = (address.segment(), address.bus());
    let open = CommandRegister::MEMORY_ENABLE | CommandRegister::BUS_MASTER_ENABLE;
    let earlier =
        functions().take_while(|it| (it.address.segment(), it.address.bus()) < (segment, bus));
    for found in earlier.filter(|found| found.address.segment() == segment) {
        let header = PciHeader::new(found.address);
        if let Some(mut bridge) = PciPciBridgeHeader::from_header(header, ConfigSpace)
            && bridge.secondary_bus_number(ConfigSpace) <= bus
            && bus <= bridge.subordinate_bus_number(ConfigSpace)
        {
            bridge.update_command(ConfigSpace, |command| command | open);
        }
    }
}
