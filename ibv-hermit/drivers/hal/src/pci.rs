//! A PCI function, as a driver sees it.

use core::ptr::NonNull;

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

    /// The configuration-space offsets of its vendor-specific capabilities.
    fn vendor_capabilities(&self) -> impl Iterator<Item = u16>;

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
}
