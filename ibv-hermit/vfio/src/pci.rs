//! The PCI functions that the process was given.

use std::fs::{self, File};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use ibv_hermit_hal::dma::PAGE;
use ibv_hermit_hal::pci::{PciFunction, Registers};
use rustix::mm::{MapFlags, ProtFlags, mmap};
use vfio_bindings::bindings::vfio::{VFIO_PCI_CONFIG_REGION_INDEX, VFIO_PCI_MSIX_IRQ_INDEX};
use vfio_ioctls::{VfioContainer, VfioDevice};
use vmm_sys_util::eventfd::EventFd;

use crate::cpus;

const DEVICES: &str = "/sys/bus/pci/devices";
const COMMAND: u16 = 0x04;
const CLASS: u16 = 0x08;

const MEMORY_ENABLE: u16 = 1 << 1;
const BUS_MASTER: u16 = 1 << 2;
/// One for each thread. VFIO cannot add more later.
const MOST_INTERRUPTS: u32 = 16;

static OPEN: OnceLock<Vec<Opened>> = OnceLock::new();

struct Opened {
    folder: PathBuf,
    device: VfioDevice,
    interrupts: Vec<EventFd>,
    is_claimed: AtomicBool,
}

/// A PCI function's identifiers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity {
    index: usize,
    /// Its vendor ID.
    pub vendor: u16,
    /// Its device ID.
    pub device: u16,
    /// Its base class and its subclass, such as 0x0200 for Ethernet.
    pub class: u16,
}

/// A PCI function that one driver has claimed for its exclusive use.
pub struct Function(&'static Opened);

/// The folder of the function with this address, which vfio-pci must have.
pub(crate) fn find(address: &str) -> Result<PathBuf, String> {
    let domain = if address.matches(':').count() == 1 { "0000:" } else { "" };
    let name = format!("{domain}{}", address.to_lowercase());
    let folder = Path::new(DEVICES).join(&name);
    if name.contains('/') || !folder.join("config").exists() {
        return Err(format!("there is no PCI function {address:?}; `lspci -D` lists them"));
    }
    if !fs::read_link(folder.join("driver")).is_ok_and(|driver| driver.ends_with("vfio-pci")) {
        return Err(format!(
            "{name} is not bound to vfio-pci; `driverctl --nosave set-override {name} vfio-pci` does that"
        ));
    }
    Ok(folder)
}

pub(crate) fn open_all(
    mut folders: Vec<PathBuf>,
    container: &Arc<VfioContainer>,
) -> Result<(), String> {
    folders.sort();
    folders.dedup();
    let open = |folder: PathBuf| {
        let failed = |error: &dyn std::fmt::Display| {
            format!(
                "cannot open {}: {error}; it must be free, with all of its IOMMU group on vfio-pci",
                folder.display()
            )
        };
        let device = VfioDevice::new(&folder, container.clone(), true).map_err(|it| failed(&it))?;
        let count = device.get_irq_info(VFIO_PCI_MSIX_IRQ_INDEX).map_or(0, |it| it.count);
        let interrupts = (0..count.min(MOST_INTERRUPTS)).map(|_| EventFd::new(0));
        let interrupts = interrupts.collect::<Result<Vec<_>, _>>().map_err(|it| failed(&it))?;
        if count > 0 {
            device.enable_msix(interrupts.iter().collect()).map_err(|it| failed(&it))?;
        }
        Ok(Opened { folder, device, interrupts, is_claimed: false.into() })
    };
    let opened = folders.into_iter().map(open).collect::<Result<_, String>>()?;
    OPEN.set(opened).map_err(|_| "VFIO is open already".into())
}

fn opened() -> &'static [Opened] {
    OPEN.get().map_or(&[], Vec::as_slice)
}

/// Every function, in address order.
pub fn functions() -> impl Iterator<Item = Identity> {
    opened().iter().enumerate().map(|(index, opened)| {
        let [id, class] = [0, CLASS].map(|offset| Function(opened).read_config(offset));
        Identity {
            index,
            vendor: id as u16,
            device: (id >> 16) as u16,
            class: (class >> 16) as u16,
        }
    })
}

/// Whether any function, claimed or not, has a vendor and device ID that satisfy `suits`.
pub fn is_present(suits: impl Fn(u16, u16) -> bool) -> bool {
    functions().any(|found| suits(found.vendor, found.device))
}

/// Claims the first unclaimed function whose vendor and device ID satisfy `suits`.
pub fn claim(suits: impl Fn(u16, u16) -> bool) -> Option<Function> {
    claim_where(|found| suits(found.vendor, found.device))
}

/// Claims the first unclaimed function that satisfies `suits`.
pub fn claim_where(suits: impl Fn(&Identity) -> bool) -> Option<Function> {
    let mut suitable = functions().filter(suits).map(|found| &opened()[found.index]);
    let function = Function(suitable.find(|it| !it.is_claimed.swap(true, Ordering::SeqCst))?);
    function.update_command(|command| command | MEMORY_ENABLE | BUS_MASTER);
    Some(function)
}

/// Whether a driver can map the first BAR of every function write-combining. VFIO itself cannot, and
/// Secure Boot closes the way through sysfs.
pub fn has_write_combining() -> bool {
    opened().iter().all(|opened| Function(opened).map_from_sysfs(0, "", 0, PAGE).is_some())
}

/// # Safety
/// The range of the file is a part of a BAR.
unsafe fn map(file: BorrowedFd<'_>, offset: u64, len: usize) -> Option<Registers> {
    let within_page = offset as usize % PAGE;
    let access = ProtFlags::READ | ProtFlags::WRITE;
    let first_page = offset - within_page as u64;
    // SAFETY: a new mapping, which is never removed.
    unsafe {
        let start =
            mmap(ptr::null_mut(), within_page + len, access, MapFlags::SHARED, file, first_page);
        Some(Registers::new(NonNull::new(start.ok()?.cast::<u8>())?.add(within_page), len))
    }
}

fn wake_on(interrupt: &'static EventFd) -> bool {
    // SAFETY: the eventfd is never closed.
    cpus::current().wake_on(unsafe { BorrowedFd::borrow_raw(interrupt.as_raw_fd()) }).is_ok()
}

impl Function {
    fn update_command(&self, change: impl FnOnce(u16) -> u16) {
        let command = change(self.read_config(COMMAND) as u16).to_le_bytes();
        self.0.device.region_write(VFIO_PCI_CONFIG_REGION_INDEX, &command, COMMAND.into());
    }

    fn has_range(&self, bar: u8, offset: u64, len: usize) -> bool {
        let is_inside = |end| end <= self.0.device.get_region_size(bar.into());
        bar < 6 && len > 0 && offset.checked_add(len as u64).is_some_and(is_inside)
    }

    fn map_from_sysfs(&self, bar: u8, suffix: &str, offset: u64, len: usize) -> Option<Registers> {
        let path = self.0.folder.join(format!("resource{bar}{suffix}"));
        let file = File::options().read(true).write(true).open(path).ok()?;
        // SAFETY: the file is the BAR, and the range is checked.
        self.has_range(bar, offset, len).then(|| unsafe { map(file.as_fd(), offset, len) })?
    }
}

// SAFETY: every mapping is checked against its BAR, and a function without bus mastering does no DMA.
unsafe impl PciFunction for Function {
    fn read_config(&self, offset: u16) -> u32 {
        let mut word = [0xff; 4];
        self.0.device.region_read(VFIO_PCI_CONFIG_REGION_INDEX, &mut word, offset.into());
        u32::from_le_bytes(word)
    }

    fn map_bar(&self, bar: u8, offset: u64, len: usize) -> Option<Registers> {
        // VFIO comes second, since its mapping takes the whole BAR and rules out write-combining.
        self.map_from_sysfs(bar, "", offset, len).or_else(|| {
            let device = &self.0.device;
            let offset_in_file = device.get_region_offset(bar.into()) + offset;
            // SAFETY: the device is never closed, and the range is checked.
            self.has_range(bar, offset, len).then(|| unsafe {
                map(BorrowedFd::borrow_raw(device.as_raw_fd()), offset_in_file, len)
            })?
        })
    }

    fn map_bar_write_combining(&self, bar: u8, offset: u64, len: usize) -> Option<Registers> {
        self.map_from_sysfs(bar, "_wc", offset, len)
    }

    fn stop_dma(&self) {
        self.update_command(|command| command & !BUS_MASTER);
    }

    fn enable_interrupt(&self, entry: u16) -> bool {
        self.0.interrupts.get(usize::from(entry)).is_some_and(wake_on)
    }

    fn enable_msi(&self) -> bool {
        let Ok(interrupt) = EventFd::new(0) else { return false };
        let interrupt = &*Box::leak(Box::new(interrupt));
        // This fails if the function has no MSI-X, which is as good.
        _ = self.0.device.disable_msix();
        self.0.device.enable_msi(vec![interrupt]).is_ok() && wake_on(interrupt)
    }
}
