//! A running card.

use ibv_hermit::{Error, Mac};
use ibv_hermit_hal::Platform;
use ibv_hermit_hal::ethernet::{FrameSink, Nic, send_buffer_len};
use ibv_hermit_hal::pci::PciFunction;

use crate::products::{Family, identify};
use crate::registers::*;
use crate::ring::Ring;
use crate::{IntelError, start};

const STANDARD_MTU: u16 = 1500;
/// The least that the cards with jumbo frames have in common.
const MAX_MTU: u16 = 9000;
const SMALLEST_BUFFER: usize = 2048;
/// Bits of a receive descriptor's second word. The length is in the bits from 32 on.
const RECEIVE_DONE: u64 = 1;
const END_OF_FRAME: u64 = 2;
/// The same for a send: the end of the frame, append the CRC, and report when it is done.
const SEND_COMMAND: u64 = 0b1011 << 24;
const SEND_DONE: u64 = 1 << 32;
/// igb's advanced data descriptor, which repeats the length in the bits from 46 on.
const ADVANCED_DATA: u64 = 1 << 29 | 3 << 20;
/// Buffers go back to the card in batches, since a doorbell is slow.
const REFILL_BATCH: u8 = 16;

/// One port. It sets no filter, so it receives every frame on its link.
pub struct IntelNic<F: PciFunction> {
    function: F,
    bar: Bar,
    product: &'static str,
    is_igb: bool,
    incoming: Ring,
    outgoing: Ring,
    /// Whether the last descriptor held a part of a frame that is too long.
    is_discarding: bool,
    /// The causes that may interrupt.
    unmasked: u32,
    mac: Mac,
    mtu: u16,
}

impl<F: PciFunction> IntelNic<F> {
    /// Starts the card, without waiting for its link. The MTU is 1500 unless one is given.
    pub fn new(
        function: F,
        platform: &impl Platform,
        mtu: Option<u16>,
    ) -> Result<Self, IntelError> {
        let id = function.read_config(0);
        let (product, family) = identify(id as u16, (id >> 16) as u16)
            .ok_or(IntelError::Faulty("is of an unknown kind"))?;
        let mtu = mtu.unwrap_or(STANDARD_MTU);
        // Jumbo frames take changes to the chipset's PHY.
        let most = if family == Family::Chipset { STANDARD_MTU } else { MAX_MTU };
        Error::check_limit("Ethernet MTU", mtu.into(), most.into())?;
        let registers = function.map_bar(0, 0, LEN);
        let bar = Bar(registers.ok_or(IntelError::Faulty("has no address for its registers"))?);
        start::reset(bar, family, platform)?;
        if !function.enable_msi() {
            return Err(IntelError::Faulty("has no MSI"));
        }
        // A received frame may have a tag, and its CRC counts against the buffer.
        let buffer_len = send_buffer_len(mtu).next_power_of_two().max(SMALLEST_BUFFER);
        let mut this = Self {
            incoming: Ring::new(bar, RECEIVE_RING, platform, buffer_len)?,
            outgoing: Ring::new(bar, SEND_RING, platform, send_buffer_len(mtu))?,
            function,
            bar,
            product,
            is_igb: family == Family::Igb,
            is_discarding: false,
            unmasked: 0,
            mac: start::mac(bar),
            mtu,
        };
        start::enable_rings(bar, family, platform, buffer_len, mtu > STANDARD_MTU)?;
        while !this.incoming.is_full() {
            this.incoming.push(0);
        }
        this.incoming.publish();
        Ok(this)
    }

    /// The card's name, such as `82574`.
    pub fn product(&self) -> &'static str {
        self.product
    }

    /// The link's speed in Mb/s, if it is up.
    pub fn megabits(&self) -> Option<u32> {
        let status = self.bar.read(STATUS);
        (status & STATUS_LINK_UP != 0).then(|| [10, 100, 1000, 1000][(status >> 6 & 3) as usize])
    }

    fn reclaim(&mut self) {
        while self.outgoing.finished(SEND_DONE).is_some() {
            self.outgoing.oldest = self.outgoing.oldest.wrapping_add(1);
        }
    }
}

impl<F: PciFunction> FrameSink for IntelNic<F> {
    #[inline]
    fn buffer(&mut self) -> Option<&mut [u8]> {
        if self.outgoing.is_full() {
            self.reclaim();
        }
        let ring = &mut self.outgoing;
        // SAFETY: the card does not have the next descriptor.
        (!ring.is_full()).then(|| unsafe { ring.buffer(ring.next) })
    }

    #[inline]
    fn commit(&mut self, len: usize) {
        assert!(len <= send_buffer_len(self.mtu) && !self.outgoing.is_full());
        let len = len as u64;
        let advanced = if self.is_igb { ADVANCED_DATA | len << 46 } else { 0 };
        self.outgoing.push(SEND_COMMAND | advanced | len);
    }
}

impl<F: PciFunction> Nic for IntelNic<F> {
    fn mac(&self) -> Mac {
        self.mac
    }

    fn mtu(&self) -> u16 {
        self.mtu
    }

    fn link_up(&self) -> bool {
        self.megabits().is_some()
    }

    #[inline]
    fn receive<R>(&mut self, consume: impl FnOnce(&mut [u8]) -> R) -> Option<R> {
        let ring = &mut self.incoming;
        let word = ring.finished(RECEIVE_DONE)?;
        let is_last = word & END_OF_FRAME != 0;
        let is_whole = !core::mem::replace(&mut self.is_discarding, !is_last) && is_last;
        let len = if is_whole { usize::from((word >> 32) as u16) } else { 0 };
        // SAFETY: the card is done with the descriptor.
        let result =
            consume(unsafe { ring.buffer(ring.oldest) }.get_mut(..len).unwrap_or_default());
        ring.oldest = ring.oldest.wrapping_add(1);
        ring.push(0);
        Some(result)
    }

    #[inline]
    fn flush(&mut self) {
        self.outgoing.publish();
        if self.incoming.unpublished() >= REFILL_BATCH {
            self.incoming.publish();
        }
    }

    fn drained(&mut self) -> bool {
        self.reclaim();
        self.outgoing.oldest == self.outgoing.next
    }

    fn arm(&mut self, for_room: bool) -> bool {
        let wanted = if for_room { RECEIVED | SENT } else { RECEIVED };
        // The read clears the causes. Until then the card sends no further message.
        self.bar.read(ICR);
        if core::mem::replace(&mut self.unmasked, wanted) != wanted {
            self.bar.write(IMC, !wanted);
            self.bar.write(IMS, wanted);
        }
        self.reclaim();
        (!for_room || self.outgoing.is_full()) && self.incoming.finished(RECEIVE_DONE).is_none()
    }

    fn shut_down(&mut self) {
        start::quiesce(self.bar);
        self.bar.update(CTRL_EXT, CTRL_EXT_DRIVER_LOADED, 0);
    }
}

impl<F: PciFunction> Drop for IntelNic<F> {
    fn drop(&mut self) {
        self.shut_down();
        self.function.stop_dma();
    }
}
