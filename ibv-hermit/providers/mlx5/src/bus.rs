//! How the driver reaches a card.

use core::arch::x86_64::{__m128i, _mm_sfence};

use ibv_hermit::provider::POLLS_PER_IDLE_OF_A_CARD;
use ibv_hermit_hal::Platform;
use ibv_hermit_hal::pci::{PciFunction, Registers};

pub(crate) const MELLANOX: u16 = 0x15b3;

/// The product's name, and whether the device ID is that of a virtual function.
pub fn product(vendor: u16, device: u16) -> Option<(&'static str, bool)> {
    Some(match device {
        _ if vendor != MELLANOX => return None,
        0x1013 => ("ConnectX-4", false),
        0x1014 => ("ConnectX-4", true),
        0x1015 => ("ConnectX-4 Lx", false),
        0x1016 => ("ConnectX-4 Lx", true),
        0x1017 => ("ConnectX-5", false),
        0x1018 => ("ConnectX-5", true),
        0x1019 => ("ConnectX-5 Ex", false),
        0x101a => ("ConnectX-5 Ex", true),
        0x101b => ("ConnectX-6", false),
        0x101c => ("ConnectX-6", true),
        0x101d => ("ConnectX-6 Dx", false),
        0x101e => ("ConnectX-6 Dx or later", true),
        0x101f => ("ConnectX-6 Lx", false),
        0x1021 => ("ConnectX-7", false),
        0x1023 => ("ConnectX-8", false),
        0x1025 => ("ConnectX-9", false),
        0xa2d2 => ("BlueField", false),
        0xa2d3 => ("BlueField", true),
        0xa2d6 => ("BlueField-2", false),
        0xa2dc => ("BlueField-3", false),
        0xa2df => ("BlueField-4", false),
        _ => return None,
    })
}

/// Whether a PCI vendor and device ID are those of a card that this driver knows.
pub fn is_connectx(vendor: u16, device: u16) -> bool {
    product(vendor, device).is_some()
}

/// A mapped part of BAR0. Bytes are in the order of their addresses.
///
/// # Safety
/// Writes reach the card's registers, unchanged and in order, and nothing else.
pub unsafe trait Mmio: Clone + Send + Sync {
    /// Reads an aligned word.
    fn read(&self, offset: usize) -> [u8; 4];

    /// Writes 4, 8 or 16 bytes. Up to 8 reach the card in one piece.
    ///
    /// # Safety
    /// The range is aligned and inside the window, and the write makes the card touch no memory
    /// but that which was set aside for it.
    unsafe fn write<const LEN: usize>(&self, offset: usize, bytes: [u8; LEN]);
}

/// One PCI function of a card, with bus mastering on, and the machine around it.
///
/// # Safety
/// As for [`PciFunction`]. The platform's bus addresses are those that this card uses.
pub unsafe trait Bus: Send + Sync + 'static {
    /// The machine.
    type Platform: Platform + Clone + Send + Sync;
    /// A mapping.
    type Mmio: Mmio;
    /// As [`Context::polls_per_idle`](ibv_hermit::Context::polls_per_idle).
    const POLLS_PER_IDLE: u32 = POLLS_PER_IDLE_OF_A_CARD;

    /// The machine.
    fn platform(&self) -> &Self::Platform;
    /// As [`PciFunction::read_config`].
    fn read_config(&self, offset: u16) -> u32;

    /// The function's device ID.
    fn device_id(&self) -> u16 {
        (self.read_config(0) >> 16) as u16
    }
    /// Maps a part of BAR0, uncached.
    fn map(&self, offset: u64, len: usize) -> Option<Self::Mmio>;
    /// Maps a part of BAR0 write-combining, if the machine can.
    fn map_write_combining(&self, offset: u64, len: usize) -> Option<Self::Mmio>;
    /// As [`PciFunction::enable_interrupt`], for entry 0.
    fn enable_interrupt(&self) -> bool;
    /// As [`PciFunction::stop_dma`].
    fn stop_dma(&self);
}

/// A function on a real PCI bus.
pub struct Pci<F, P> {
    function: F,
    platform: P,
}

impl<F, P> Pci<F, P> {
    /// # Safety
    /// `function` is a ConnectX of the machine that `platform` stands for.
    pub unsafe fn new(function: F, platform: P) -> Self {
        Self { function, platform }
    }
}

// SAFETY: the function keeps the same promises, and `new` has tied it to its platform.
unsafe impl<F, P> Bus for Pci<F, P>
where
    F: PciFunction + Send + Sync + 'static,
    P: Platform + Clone + Send + Sync + 'static,
{
    type Platform = P;
    type Mmio = Registers;

    fn platform(&self) -> &P {
        &self.platform
    }

    fn read_config(&self, offset: u16) -> u32 {
        self.function.read_config(offset)
    }

    fn map(&self, offset: u64, len: usize) -> Option<Registers> {
        self.function.map_bar(0, offset, len)
    }

    fn map_write_combining(&self, offset: u64, len: usize) -> Option<Registers> {
        self.function.map_bar_write_combining(0, offset, len)
    }

    fn enable_interrupt(&self) -> bool {
        self.function.enable_interrupt(0)
    }

    fn stop_dma(&self) {
        self.function.stop_dma();
    }
}

// SAFETY: `Registers` maps nothing but the card's registers, and the writes are volatile.
unsafe impl Mmio for Registers {
    fn read(&self, offset: usize) -> [u8; 4] {
        Registers::read::<u32>(self, offset).to_ne_bytes()
    }

    #[inline(always)]
    unsafe fn write<const LEN: usize>(&self, offset: usize, bytes: [u8; LEN]) {
        const { assert!(matches!(LEN, 4 | 8 | 16)) };
        debug_assert!(offset + LEN <= self.size() && offset.is_multiple_of(LEN));
        let source = bytes.as_ptr();
        // SAFETY: the caller answers for the range, and each type has `LEN` bytes.
        unsafe {
            let target = self.start().add(offset);
            match LEN {
                4 => target.cast().write_volatile(source.cast::<u32>().read_unaligned()),
                8 => target.cast().write_volatile(source.cast::<u64>().read_unaligned()),
                _ => target.cast().write_volatile(source.cast::<__m128i>().read_unaligned()),
            }
        }
    }
}

/// Keeps earlier stores ahead of later ones as the card sees them, write-combining ones included.
#[inline(always)]
pub(crate) fn store_fence() {
    // SAFETY: every x86-64 CPU has the instruction.
    unsafe { _mm_sfence() }
}
