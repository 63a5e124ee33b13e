//! Finds PCI functions and hands them to drivers.

use core::arch::x86_64::__cpuid;
use core::ptr::NonNull;

use ibv_hermit_hal::pci::{Express, PciFunction, Registers, capabilities};
use pci_types::capability::{MsixCapability, PciCapability};
use pci_types::{
    Bar, CommandRegister, ConfigRegionAccess, EndpointHeader, MAX_BARS, PciAddress, PciHeader,
};
use spin::Once;
use spin::mutex::SpinMutex;

use crate::pci_bus::{self, ConfigSpace};
pub use crate::pci_bus::{Identity, functions};
use crate::{iommu, kernel};

const MSIX_ENTRY_LEN: usize = 16;
const MSI_CAPABILITY: u8 = 0x05;
/// Bits of that capability's first word.
const MSI_ENABLE: u32 = 1 << 16;
const MSI_VECTORS: u32 = 7 << 20;
const MSI_IS_64_BIT: u32 = 1 << 23;
const MSI_HAS_MASK: u32 = 1 << 24;
const APIC_MESSAGE_ADDRESS: u32 = 0xfee0_0000;

static CLAIMED: SpinMutex<alloc::vec::Vec<PciAddress>> = SpinMutex::new(alloc::vec::Vec::new());

/// A PCI function that one driver has claimed for its exclusive use.
pub struct Function {
    header: EndpointHeader,
    /// The address and the size of each memory BAR.
    bars: [Option<(u64, u64)>; MAX_BARS],
}

/// Claims the first unclaimed function, on any bus, whose vendor and device ID satisfy `suits`.
pub fn claim(suits: impl Fn(u16, u16) -> bool) -> Option<Function> {
    claim_where(|found| suits(found.vendor, found.device))
}

/// Whether any function, claimed or not, has a vendor and device ID that satisfy `suits`.
pub fn is_present(suits: impl Fn(u16, u16) -> bool) -> bool {
    functions().any(|found| suits(found.vendor, found.device))
}

/// Like [`claim`], but selects by PCI base class.
pub(crate) fn claim_class(suits: impl Fn(u8) -> bool) -> Option<Function> {
    claim_where(|found| suits((found.class >> 8) as u8))
}

/// Claims the first unclaimed function that satisfies `suits`.
pub fn claim_where(suits: impl Fn(&Identity) -> bool) -> Option<Function> {
    let mut claimed = CLAIMED.lock();
    let address =
        functions().find(|found| suits(found) && !claimed.contains(&found.address))?.address;
    claimed.push(address);

    let mut header = EndpointHeader::from_header(PciHeader::new(address), ConfigSpace)?;
    static IOMMUS: Once = Once::new();
    IOMMUS.call_once(iommu::turn_off);
    kernel::sys_driver_note_function(pci_bus::place(address));
    pci_bus::open_bridges_to(address);
    // Sizing a BAR briefly changes its address, so turn address decoding off meanwhile.
    header.update_command(ConfigSpace, |command| {
        command - CommandRegister::MEMORY_ENABLE - CommandRegister::IO_ENABLE
    });
    let mut bars = [None; MAX_BARS];
    let mut slot = 0;
    while slot < MAX_BARS {
        let bar = header.bar(slot as u8, ConfigSpace);
        bars[slot] = match bar {
            Some(Bar::Memory32 { address, size, .. }) => Some((address.into(), size.into())),
            Some(Bar::Memory64 { address, size, .. }) => Some((address, size)),
            _ => None,
        };
        slot += if matches!(bar, Some(Bar::Memory64 { .. })) { 2 } else { 1 };
    }
    let working = CommandRegister::MEMORY_ENABLE
        | CommandRegister::BUS_MASTER_ENABLE
        | CommandRegister::INTERRUPT_DISABLE;
    header.update_command(ConfigSpace, |command| command | working);
    let function = Function { header, bars };
    // As Linux does for each function. Firmware may leave them off.
    if let Some(express) = Express::read(|offset| function.read_config(offset))
        && express.offers_extended_tags()
    {
        function.write_config(
            express.control_offset,
            (express.control | Express::EXTENDED_TAGS).into(),
        );
    }
    Some(function)
}

/// Lets every function be claimed again.
///
/// # Safety
/// All drivers have been dropped, and no PCI memory is mapped.
pub unsafe fn release_all() {
    CLAIMED.lock().clear();
}

/// The address and the data of the message that interrupts the calling core.
fn interrupt_message() -> [u32; 2] {
    let apic_id = __cpuid(1).ebx >> 24;
    [APIC_MESSAGE_ADDRESS | apic_id << 12, kernel::sys_driver_interrupt_vector().into()]
}

impl Function {
    fn write_config(&self, offset: u16, value: u32) {
        // SAFETY: this file's writes direct no DMA but interrupt messages.
        unsafe { ConfigSpace.write(self.header.header().address(), offset, value) }
    }

    fn msix(&self) -> Option<MsixCapability> {
        self.header.capabilities(ConfigSpace).find_map(|capability| match capability {
            PciCapability::MsiX(msix) => Some(msix),
            _ => None,
        })
    }

    /// The address and the size of a memory BAR.
    pub(crate) fn bar(&self, slot: u8) -> Option<(u64, u64)> {
        *self.bars.get(usize::from(slot))?
    }

    fn map(
        &self,
        bar: u8,
        offset: u64,
        len: usize,
        mapper: extern "C" fn(u64, usize) -> *mut u8,
    ) -> Option<Registers> {
        let (address, size) = self.bar(bar)?;
        if address == 0 || len == 0 || offset.checked_add(len as u64)? > size {
            return None;
        }
        let start = NonNull::new(mapper(address + offset, len))?;
        // SAFETY: the range lies in this function's BAR, and the kernel never unmaps it.
        Some(unsafe { Registers::new(start, len) })
    }
}

// SAFETY: `map` keeps to the BARs, and a function without bus mastering does no DMA.
unsafe impl PciFunction for Function {
    fn read_config(&self, offset: u16) -> u32 {
        // SAFETY: the function exists.
        unsafe { ConfigSpace.read(self.header.header().address(), offset) }
    }

    fn map_bar(&self, bar: u8, offset: u64, len: usize) -> Option<Registers> {
        self.map(bar, offset, len, kernel::sys_driver_map_registers)
    }

    fn map_bar_write_combining(&self, bar: u8, offset: u64, len: usize) -> Option<Registers> {
        self.map(bar, offset, len, kernel::sys_driver_map_write_combining)
    }

    fn stop_dma(&self) {
        PciHeader::new(self.header.header().address())
            .update_command(ConfigSpace, |command| command - CommandRegister::BUS_MASTER_ENABLE);
    }

    fn enable_interrupt(&self, entry: u16) -> bool {
        let Some(mut msix) = self.msix().filter(|msix| entry < msix.table_size()) else {
            return false;
        };
        let offset = u64::from(msix.table_offset()) + u64::from(entry) * MSIX_ENTRY_LEN as u64;
        let Some(entry) = self.map_bar(msix.table_bar(), offset, MSIX_ENTRY_LEN) else {
            return false;
        };
        let [address, vector] = interrupt_message();
        let unmasked = 0;
        for (index, word) in [address, 0, vector, unmasked].into_iter().enumerate() {
            // SAFETY: the message goes to this core's interrupt controller, not to memory.
            unsafe { entry.write(4 * index, word) };
        }
        msix.set_function_mask(false, ConfigSpace);
        msix.set_enabled(true, ConfigSpace);
        true
    }

    fn enable_msi(&self) -> bool {
        let Some(start) = capabilities(|offset| self.read_config(offset), MSI_CAPABILITY).next()
        else {
            return false;
        };
        self.msix().iter_mut().for_each(|msix| msix.set_enabled(false, ConfigSpace));
        let control = self.read_config(start);
        let if_has = |bit| (control & bit != 0).then_some(0);
        let [address, vector] = interrupt_message().map(Some);
        let words = [address, if_has(MSI_IS_64_BIT), vector, if_has(MSI_HAS_MASK)];
        for (offset, word) in (start + 4..).step_by(4).zip(words.into_iter().flatten()) {
            self.write_config(offset, word);
        }
        self.write_config(start, control & !MSI_VECTORS | MSI_ENABLE);
        true
    }
}
