//! A PCI function, as a driver sees it.

use alloc::format;
use alloc::string::String;
use core::ptr::NonNull;

const FIRST_CAPABILITY: u16 = 0x34;
/// As many as fit the configuration space. It ends the walk of a list that loops.
const MOST_CAPABILITIES: usize = 48;
/// The ID of a vendor-specific capability.
pub const VENDOR_CAPABILITY: u8 = 0x09;
const EXPRESS_CAPABILITY: u8 = 0x10;

/// The offsets of the capabilities with this ID. `read` gives a word of the configuration space.
pub fn capabilities(read: impl Fn(u16) -> u32 + Copy, id: u8) -> impl Iterator<Item = u16> {
    let pointer = |word: u32| Some(word as u16 & 0xfc).filter(|&offset| offset != 0);
    core::iter::successors(pointer(read(FIRST_CAPABILITY)), move |&at| pointer(read(at) >> 8))
        .take(MOST_CAPABILITIES)
        .filter(move |&at| read(at) as u8 == id)
}

/// The registers of a function's PCI Express capability that bear on its speed.
#[derive(Clone, Copy, Debug)]
pub struct Express {
    /// The offset of the Device Control register.
    pub control_offset: u16,
    /// Its value.
    pub control: u16,
    capabilities: u32,
    link_status: u16,
}

impl Express {
    /// The bit of Device Control that lets a function have 256 reads in flight, and not only 32.
    pub const EXTENDED_TAGS: u16 = 1 << 8;

    /// Reads them, if the function has the capability.
    pub fn read(read: impl Fn(u16) -> u32 + Copy) -> Option<Self> {
        let start = capabilities(read, EXPRESS_CAPABILITY).next()?;
        Some(Self {
            control_offset: start + 0x08,
            control: read(start + 0x08) as u16,
            capabilities: read(start + 0x04),
            link_status: (read(start + 0x10) >> 16) as u16,
        })
    }

    /// Whether the function supports extended tags.
    pub fn offers_extended_tags(self) -> bool {
        self.capabilities & 1 << 5 != 0
    }

    /// Whether the function may ask for relaxed ordering.
    pub fn allows_relaxed_ordering(self) -> bool {
        self.control & 1 << 4 != 0
    }

    /// The link and the settings, for a report.
    pub fn describe(self) -> String {
        let speeds = ["?", "2.5", "5", "8", "16", "32", "64"];
        let speed = speeds.get(usize::from(self.link_status & 0xf)).unwrap_or(&"?");
        // A virtual function has no link of its own.
        let link = match self.link_status >> 4 & 0x3f {
            0 => String::new(),
            lanes => format!("{speed} GT/s x{lanes}, "),
        };
        let [payload, request] = [5, 12].map(|shift| 128 << (self.control >> shift & 7));
        let tags = if self.control & Self::EXTENDED_TAGS == 0 { "off" } else { "on" };
        format!("{link}payload {payload} B, read requests {request} B, extended tags {tags}")
    }
}

/// A mapped range of a device's registers. An access beyond it, or a misaligned one, panics.
#[derive(Clone, Copy, Debug)]
pub struct Registers {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: the mapping belongs to no thread.
unsafe impl Send for Registers {}
// SAFETY: every access is one volatile instruction, which the device takes whole.
unsafe impl Sync for Registers {}

/// The widths in which registers are accessed.
pub trait Width: Copy + sealed::Integer {}

mod sealed {
    pub trait Integer {}
    impl Integer for u8 {}
    impl Integer for u16 {}
    impl Integer for u32 {}
    impl Integer for u64 {}
}

impl<T: Copy + sealed::Integer> Width for T {}

impl Registers {
    /// # Safety
    /// The range stays mapped for ever, and holds nothing but this device's registers.
    pub unsafe fn new(start: NonNull<u8>, len: usize) -> Self {
        Self { start, len }
    }

    /// The length in bytes.
    pub fn size(&self) -> usize {
        self.len
    }

    /// The first register, for a data path that has checked its offsets beforehand.
    #[inline]
    pub fn start(&self) -> NonNull<u8> {
        self.start
    }

    #[inline]
    fn at<T>(&self, offset: usize) -> *mut T {
        let register = self.start.as_ptr().wrapping_add(offset).cast::<T>();
        assert!(offset < self.len && size_of::<T>() <= self.len - offset && register.is_aligned());
        register
    }

    /// Reads a register.
    #[inline]
    pub fn read<T: Width>(&self, offset: usize) -> T {
        // SAFETY: `at` keeps the access inside the mapping, and any bits are an integer.
        unsafe { self.at::<T>(offset).read_volatile() }
    }

    /// Writes a register.
    ///
    /// # Safety
    /// The write makes the device touch no memory but that which was set aside for it.
    #[inline]
    pub unsafe fn write<T: Width>(&self, offset: usize, value: T) {
        // SAFETY: `at` keeps the access inside the mapping.
        unsafe { self.at::<T>(offset).write_volatile(value) }
    }
}

/// A PCI function that a driver has to itself, with memory access and bus mastering turned on.
///
/// # Safety
/// Mappings reach this function's own BARs. After [`stop_dma`](Self::stop_dma) the function touches
/// no memory, since its driver then frees the rings and buffers.
pub unsafe trait PciFunction {
    /// Reads an aligned word of its configuration space.
    fn read_config(&self, offset: u16) -> u32;

    /// Maps a part of a memory BAR; `None` if the BAR has no such part.
    fn map_bar(&self, bar: u8, offset: u64, len: usize) -> Option<Registers>;

    /// As [`map_bar`](Self::map_bar), but the CPU may gather stores and pass them on in any order
    /// until a store fence. `None` also if the machine cannot do that.
    fn map_bar_write_combining(&self, _bar: u8, _offset: u64, _len: usize) -> Option<Registers> {
        None
    }

    /// Turns bus mastering off, so that a device that has failed can touch no more memory.
    fn stop_dma(&self);

    /// Makes an MSI-X entry end a [halt](crate::Platform::halt) of the calling core.
    /// Returns false if the function has no such entry.
    fn enable_interrupt(&self, entry: u16) -> bool;

    /// The same for the function's one MSI message, in place of MSI-X.
    fn enable_msi(&self) -> bool;
}
