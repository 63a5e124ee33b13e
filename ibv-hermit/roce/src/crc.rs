//! CRC-32, three ways. Which is fastest depends on the CPU, and above all on whether it is emulated.

use crate::short_crc;

/// A way to compute the zlib CRC-32.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Crc {
    /// The `crc32fast` crate, which uses PCLMULQDQ where the CPU has it.
    CarrylessMultiply,
    /// Eight table look-ups for each word.
    Table,
    /// Shifts and exclusive-ors in registers, which an emulator runs at nearly native speed.
    Shift,
}

impl Crc {
    /// Every routine.
    pub const ALL: [Self; 3] = [Self::CarrylessMultiply, Self::Table, Self::Shift];

    /// The routine that takes the fewest cycles over a packet, as `now` counts them.
    pub fn fastest(now: impl Fn() -> u64) -> Self {
        let packet = [0xa5; 1024];
        let time = |routine: Self| {
            let start = now();
            core::hint::black_box(routine.update(0, core::hint::black_box(&packet)));
            now() - start
        };
        // The best of many tries is the one that nothing interrupted.
        let best_time = |routine: &Self| (0..32).map(|_| time(*routine)).min();
        Self::ALL.into_iter().min_by_key(best_time).unwrap_or(Self::Table)
    }

    /// A name for reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::CarrylessMultiply => "crc32fast",
            Self::Table => "table",
            Self::Shift => "shift-xor",
        }
    }

    /// Runs five little-endian words and then `tail` through a register of zero.
    #[inline(always)]
    pub(crate) fn of_packet(self, head: [u64; 5], tail: &[u8]) -> u32 {
        if self == Self::CarrylessMultiply {
            let (near, far) =
                if tail.len() <= short_crc::MAX_TAIL { (tail, &[][..]) } else { (&[][..], tail) };
            if let Some(register) = short_crc::of(head, near) {
                return if far.is_empty() { register } else { self.update(register, far) };
            }
        }
        self.update(head.into_iter().fold(0, update_word), tail)
    }

    /// Runs `bytes` through the CRC register, with no inversion before or after.
    #[inline]
    pub fn update(self, register: u32, bytes: &[u8]) -> u32 {
        match self {
            Self::CarrylessMultiply if bytes.len() >= 128 => {
                let mut hasher = crc32fast::Hasher::new_with_initial(!register);
                hasher.update(bytes);
                !hasher.finalize()
            }
            Self::Shift if bytes.len() >= 64 => by_shifts(register, bytes),
            _ => by_table(register, bytes),
        }
    }
}

pub(crate) const POLYNOMIAL: u32 = 0xedb8_8320;

/// `TABLES[n][byte]` is the register after `byte` and `n` zero bytes.
static TABLES: [[u32; 256]; 8] = {
    let mut tables = [[0; 256]; 8];
    let mut byte = 0;
    while byte < 256 {
        let (mut register, mut bits) = (byte as u32, 0);
        while bits < 64 {
            register = (register >> 1) ^ (POLYNOMIAL * (register & 1));
            tables[bits / 8][byte] = register;
            bits += 1;
        }
        byte += 1;
    }
    tables
};

/// Runs eight bytes, read as a little-endian word, through the register.
#[inline]
pub(crate) fn update_word(register: u32, word: u64) -> u32 {
    let bytes = (word ^ u64::from(register)).to_le_bytes();
    (0..8).fold(0, |sum, index| sum ^ TABLES[7 - index][usize::from(bytes[index])])
}

#[inline]
fn by_table(register: u32, bytes: &[u8]) -> u32 {
    let (words, rest) = bytes.as_chunks();
    let register =
        words.iter().fold(register, |sum, word| update_word(sum, u64::from_le_bytes(*word)));
    rest.iter().fold(register, |sum, byte| (sum >> 8) ^ TABLES[0][usize::from(sum as u8 ^ byte)])
}

/// x^300 + x^155 + x^117 + x^89 + 1 is a multiple of the CRC's polynomial. So a set bit can be
/// cleared, and the bits 145, 183, 211 and 300 places later flipped, without changing the CRC.
/// That pushes the whole message into its last five words, which the table finishes.
fn by_shifts(register: u32, bytes: &[u8]) -> u32 {
    let (words, rest) = bytes.as_chunks();
    let Some((body, last)) = words.split_last_chunk::<5>() else {
        return by_table(register, bytes);
    };
    let flips = body.iter().fold([register.into(), 0, 0, 0, 0], |flips: [u64; 5], word| {
        let bits = u64::from_le_bytes(*word) ^ flips[0];
        [
            flips[1],
            flips[2] ^ (bits << 17) ^ (bits << 55),
            flips[3] ^ (bits >> 47) ^ (bits >> 9) ^ (bits << 19),
            flips[4] ^ (bits >> 45) ^ (bits << 44),
            bits >> 20,
        ]
    });
    let finish =
        |sum, (word, flip): (&[u8; 8], u64)| update_word(sum, u64::from_le_bytes(*word) ^ flip);
    by_table(last.iter().zip(flips).fold(0, finish), rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_routine_gives_the_standard_check_value() {
        for routine in Crc::ALL {
            assert_eq!(!routine.update(!0, b"123456789"), 0xcbf4_3926);
        }
    }

    #[test]
    fn every_routine_agrees_with_crc32fast_at_every_length() {
        let mut bytes = [0; 4200];
        fastrand::Rng::with_seed(1).fill(&mut bytes);
        for len in 0..bytes.len() {
            for routine in Crc::ALL {
                let expected = crc32fast::hash(&bytes[..len]);
                assert_eq!(
                    !routine.update(!0, &bytes[..len]),
                    expected,
                    "{routine:?}, {len} bytes"
                );
            }
        }
    }
}
