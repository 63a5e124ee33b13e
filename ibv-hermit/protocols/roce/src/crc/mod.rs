//! Three CRC-32 routines. Which is fastest depends on the CPU, and above all on whether it is
//! emulated.

#[expect(unsafe_code, reason = "it calls an instruction that the CPU was found to have")]
mod short;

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
        // Take the best of many tries, which is one that nothing interrupted.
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

    /// The CRC register after `packet`, starting from zero, with the head masked as `H` specifies.
    #[inline(always)]
    pub(crate) fn of_packet<H: Head>(self, packet: &[u8]) -> u32 {
        let short = if self == Self::CarrylessMultiply { short::of::<H>(packet) } else { None };
        short.unwrap_or_else(|| self.of_any_packet::<H>(packet))
    }

    #[inline(never)]
    fn of_any_packet<H: Head>(self, packet: &[u8]) -> u32 {
        let (head, tail) = H::split(packet);
        if self == Self::Shift {
            return by_shifts(head, tail);
        }
        // Long payloads push the tables out of the cache, so the head is multiplied where it can be.
        let multiplied =
            (self == Self::CarrylessMultiply).then(|| short::of::<H>(&packet[..HEAD_LEN]));
        self.update(
            multiplied.flatten().unwrap_or_else(|| head.into_iter().fold(0, update_word)),
            tail,
        )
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
            Self::Shift if bytes.len() >= 2 * HEAD_LEN => {
                let (mut head, tail) = split_head(bytes);
                head[0] ^= u64::from(register);
                by_shifts(head, tail)
            }
            _ => by_table(register, bytes),
        }
    }
}

const HEAD_WORDS: usize = 5;
pub(crate) const HEAD_LEN: usize = 8 * HEAD_WORDS;

/// Little-endian words.
type Words = [u64; HEAD_WORDS];

/// How the first bytes of a packet are masked for its CRC.
pub(crate) trait Head {
    /// The bits that count as ones, whatever their value in the packet.
    const ONES: Words;
    /// The CRC register's value before the packet.
    const START: u32;

    /// Splits a packet into its first [`HEAD_LEN`] bytes, as masked words, and the rest.
    #[inline(always)]
    fn split(packet: &[u8]) -> (Words, &[u8]) {
        let (words, tail) = split_head(packet);
        let mut head: Words = core::array::from_fn(|index| words[index] | Self::ONES[index]);
        head[0] ^= u64::from(Self::START);
        (head, tail)
    }
}

#[inline(always)]
fn words_of(bytes: &[u8; HEAD_LEN]) -> Words {
    core::array::from_fn(|index| u64::from_le_bytes(bytes.as_chunks().0[index]))
}

#[inline(always)]
fn split_head(bytes: &[u8]) -> (Words, &[u8]) {
    let (head, tail) = bytes.split_first_chunk().expect("the length was checked");
    (words_of(head), tail)
}

pub(crate) const POLYNOMIAL: u32 = 0xedb8_8320;

/// `TABLES[n][byte]` is the register after `byte` and `n` zero bytes.
static TABLES: [[u32; 256]; 8] = {
    let mut tables = [[0; 256]; 8];
    let mut byte = 0;
    while byte < 256 {
        let mut register = byte as u32;
        let mut bits = 0;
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
#[inline(always)]
pub(crate) fn update_word(register: u32, word: u64) -> u32 {
    let bytes = (word ^ u64::from(register)).to_le_bytes();
    (0..8).fold(0, |sum, index| sum ^ TABLES[7 - index][usize::from(bytes[index])])
}

#[inline(always)]
fn by_table(register: u32, bytes: &[u8]) -> u32 {
    let (words, rest) = bytes.as_chunks();
    let mut register =
        words.iter().fold(register, |sum, word| update_word(sum, u64::from_le_bytes(*word)));
    let (halves, rest) = rest.as_chunks();
    if let [half] = halves {
        let bytes = (u32::from_le_bytes(*half) ^ register).to_le_bytes();
        register = (0..4).fold(0, |sum, index| sum ^ TABLES[3 - index][usize::from(bytes[index])]);
    }
    rest.iter().fold(register, |sum, byte| (sum >> 8) ^ TABLES[0][usize::from(sum as u8 ^ byte)])
}

/// x^300 + x^155 + x^117 + x^89 + 1 is a multiple of the CRC's polynomial. So a set bit can be
/// cleared, and the bits 145, 183, 211 and 300 places later flipped, without changing the CRC.
/// This clears the first of five words, and takes in the one after them.
#[inline(always)]
fn push_on([bits, second, third, fourth, fifth]: Words, next: u64) -> Words {
    [
        second,
        third ^ (bits << 17) ^ (bits << 55),
        fourth ^ (bits >> 47) ^ (bits >> 9) ^ (bits << 19),
        fifth ^ (bits >> 45) ^ (bits << 44),
        next ^ (bits >> 20),
    ]
}

/// Folds the whole message into its last five words, then finishes those with the table.
#[inline(always)]
fn by_shifts(mut words: Words, tail: &[u8]) -> u32 {
    // In blocks, since each branch makes an emulator save and load its registers.
    let (blocks, rest) = tail.as_chunks();
    for block in blocks {
        for next in words_of(block) {
            words = push_on(words, next);
        }
    }
    let (others, rest) = rest.as_chunks();
    for next in others {
        words = push_on(words, u64::from_le_bytes(*next));
    }
    by_table(words.into_iter().fold(0, update_word), rest)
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

    struct Masked;

    impl Head for Masked {
        const ONES: Words = [1 << 8, 0, 0, 0, 0xff];
        const START: u32 = !0;
    }

    #[test]
    fn every_routine_reads_a_packet_with_its_head_changed() {
        let mut bytes = [0; 400];
        fastrand::Rng::with_seed(2).fill(&mut bytes);
        let mut changed = bytes;
        changed[1] = bytes[1] | 1;
        changed[32] = 0xff;
        for (len, routine) in (HEAD_LEN..400).flat_map(|len| Crc::ALL.map(|it| (len, it))) {
            let expected = crc32fast::hash(&changed[..len]);
            assert_eq!(!routine.of_packet::<Masked>(&bytes[..len]), expected, "{routine:?}, {len}");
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
