//! Doorbell and BlueFlame registers, through which send queues announce new WQEs.

use alloc::vec::Vec;
use core::arch::x86_64::__m128i;
use core::mem::transmute;
use core::ptr::NonNull;

use super::{SEGMENT, WQEBB_SIZE};
use crate::bus::{Bus, Mmio, store_fence};
use crate::firmware::Uar;
use crate::hca::Hca;
use crate::layout::contexts::cmd_hca_cap;

const FIRST_REGISTER: usize = 0x800;
/// A UAR's other two registers are for a mode that needs more care.
const REGISTERS_PER_UAR: usize = 2;
/// The card can spare write-combining buffers for this many UARs. Further QPs share a plain
/// doorbell.
const MAX_BLUEFLAME_UARS: usize = 8;

/// A QP's doorbell register. A BlueFlame register takes a whole WQE, so the card need not fetch it.
/// Each BlueFlame register belongs to one QP, so it needs no lock of its own.
pub struct Doorbell<W> {
    pub uar: Uar<W>,
    /// BlueFlame alternates between the register's halves.
    offset: usize,
    /// Half the size of the BlueFlame register, or 0 for a plain doorbell.
    half: usize,
}

impl<W: Mmio> Doorbell<W> {
    /// Rings the doorbell for all WQEs up to the one at `request`. If that is the only new WQE,
    /// `whole` is its length, and BlueFlame may carry it.
    ///
    /// # Safety
    /// The doorbell record counts them already, and whole WQEBBs can be read at `request`.
    #[inline(always)]
    pub unsafe fn ring(&mut self, request: NonNull<u8>, whole: Option<usize>) {
        let offset = self.offset;
        let half = self.half;
        store_fence();
        // SAFETY: the writes stay within one half of a register of this UAR.
        unsafe {
            match whole {
                Some(len) if len <= half => {
                    let mut block = 0;
                    loop {
                        for part in [0, 1, 2, 3].map(|segment| block + segment * SEGMENT) {
                            let bytes: [u8; SEGMENT] = request.add(part).cast().read();
                            self.uar.window.write(offset + part, bytes);
                        }
                        block += WQEBB_SIZE;
                        if block >= len {
                            break;
                        }
                    }
                }
                _ => self.uar.window.write(offset, request.cast::<[u8; 8]>().read()),
            }
        }
        // Without this fence, the stores would wait in the CPU's write-combining buffer.
        store_fence();
        self.offset = offset ^ half;
    }

    /// The same for a single new WQE of one WQEBB, which the caller has at hand.
    ///
    /// # Safety
    /// The doorbell record counts it already.
    #[inline(always)]
    pub unsafe fn ring_with(&mut self, block: [__m128i; 4]) {
        let Self { offset, half, .. } = *self;
        let window = self.uar.window.clone();
        store_fence();
        // SAFETY: the writes stay within one half of a register of this UAR, and any bits are bytes.
        unsafe {
            if half == 0 {
                window.write(offset, transmute::<__m128i, [[u8; 8]; 2]>(block[0])[0]);
            } else {
                for (index, segment) in block.into_iter().enumerate() {
                    window.write(
                        offset + index * SEGMENT,
                        transmute::<__m128i, [u8; SEGMENT]>(segment),
                    );
                }
            }
        }
        store_fence();
        self.offset = offset ^ half;
    }
}

/// The pool of BlueFlame registers that no QP is using.
pub struct Doorbells<W> {
    spare: Vec<Doorbell<W>>,
    uars: usize,
}

impl<W> Default for Doorbells<W> {
    fn default() -> Self {
        Self { spare: Vec::new(), uars: 0 }
    }
}

impl<B: Bus> Hca<B> {
    pub(super) fn plain_doorbell(&self) -> Doorbell<B::Mmio> {
        Doorbell { uar: self.uar.clone(), offset: FIRST_REGISTER, half: 0 }
    }

    /// A BlueFlame register if one is available, or else the plain doorbell.
    pub(super) fn best_doorbell(&self) -> Doorbell<B::Mmio> {
        let size = self.capabilities.limit(cmd_hca_cap::log_bf_reg_size) as usize;
        let is_usable = self.capabilities.has(cmd_hca_cap::bf)
            && (2 * WQEBB_SIZE..=FIRST_REGISTER / REGISTERS_PER_UAR).contains(&size);
        let doorbells = &mut *self.lock(&self.doorbells);
        if is_usable && doorbells.spare.is_empty() && doorbells.uars < MAX_BLUEFLAME_UARS {
            doorbells.uars += 1;
            // A virtual function may have few UARs, and the plain doorbell always works.
            match self.firmware().create_uar(B::map_write_combining) {
                Ok(Some(uar)) => {
                    doorbells.spare.extend((0..REGISTERS_PER_UAR).rev().map(|index| Doorbell {
                        uar: uar.clone(),
                        offset: FIRST_REGISTER + index * size,
                        half: size / 2,
                    }))
                }
                _ => doorbells.uars = MAX_BLUEFLAME_UARS,
            }
        }
        doorbells.spare.pop().unwrap_or_else(|| self.plain_doorbell())
    }

    pub fn has_blueflame(&self) -> bool {
        let mut doorbell = self.best_doorbell();
        let is_blueflame = doorbell.half > 0;
        self.give_back(&mut doorbell);
        is_blueflame
    }

    /// Gives every later QP the plain doorbell.
    pub(super) fn give_up_blueflame(&self) {
        *self.lock(&self.doorbells) = Doorbells { spare: Vec::new(), uars: MAX_BLUEFLAME_UARS };
    }

    pub(super) fn give_back(&self, doorbell: &mut Doorbell<B::Mmio>) {
        if doorbell.half > 0 {
            let own = core::mem::replace(doorbell, self.plain_doorbell());
            self.lock(&self.doorbells).spare.push(own);
        }
    }
}
