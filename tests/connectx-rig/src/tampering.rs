//! Breaks a driver's sequence on its way to the model.

use hermit_perftest_sim::Side;

use crate::World;
use crate::world::TRANSLATION;

const QUEUE_ADDRESS: [u64; 2] = [0x10, 0x14];
const COMMAND_DOORBELL: u64 = 0x18;
const SIGNATURE: usize = 61;

/// What becomes of a command.
#[derive(Clone, Copy, Debug)]
pub enum Verdict {
    /// The model gets it.
    Pass,
    /// The model never sees it, and the driver sees it succeed.
    Skip,
    /// The model gets it with this bit of its input flipped.
    Flip(usize),
}

type Judge = Box<dyn FnMut(u16) -> Verdict>;

#[derive(Default)]
pub(crate) struct Tampering {
    queue: u64,
    judge: Option<Judge>,
}

impl World {
    /// Shows `judge` the opcode of each of a side's commands.
    pub fn tamper(&self, side: Side, judge: impl FnMut(u16) -> Verdict + 'static) {
        self.station(side, 0).tampering.judge = Some(Box::new(judge));
    }
}

/// # Safety
/// The driver has given the card `LEN` bytes at this bus address, and waits for it.
unsafe fn at<'a, const LEN: usize>(address: u64) -> &'a mut [u8; LEN] {
    // SAFETY: the caller's promise.
    unsafe { &mut *std::ptr::with_exposed_provenance_mut((address ^ TRANSLATION) as usize) }
}

impl Tampering {
    /// Whether a write to BAR0 goes on to the model.
    pub fn lets_pass(&mut self, offset: u64, bytes: &[u8]) -> bool {
        let word = u32::from_be_bytes(*bytes.first_chunk().expect("no write is shorter"));
        if QUEUE_ADDRESS.contains(&offset) {
            self.queue = self.queue << 32 | u64::from(word);
        }
        let Some(judge) = self.judge.as_mut().filter(|_| offset == COMMAND_DOORBELL) else {
            return true;
        };
        // SAFETY: the doorbell hands this entry over.
        let entry = unsafe { at::<64>(self.queue + 64 * u64::from(word.ilog2())) };
        let verdict = judge(u16::from_be_bytes([entry[16], entry[17]]));
        match verdict {
            Verdict::Pass => {}
            Verdict::Skip => entry[63] = 0,
            Verdict::Flip(bit @ ..128) => {
                [16 + bit / 8, SIGNATURE]
                    .into_iter()
                    .for_each(|byte| entry[byte] ^= 0x80 >> (bit % 8));
            }
            Verdict::Flip(bit) => {
                let mailbox =
                    u64::from_be_bytes(*entry[8..].first_chunk().expect("it has 64 bytes"));
                // SAFETY: the entry names the mailbox.
                let data = unsafe { at::<512>(mailbox) };
                data[bit / 8 - 16] ^= 0x80 >> (bit % 8);
            }
        }
        !matches!(verdict, Verdict::Skip)
    }
}
