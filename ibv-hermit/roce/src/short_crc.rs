//! The CRC of a few words by PCLMULQDQ. Each word is multiplied into place by itself, so none waits
//! for another as they do with a table. crc32fast pays off only from 128 bytes on.

use core::arch::x86_64::{
    _mm_clmulepi64_si128, _mm_cvtsi64_si128, _mm_cvtsi128_si64, _mm_setzero_si128,
    _mm_unpackhi_epi64, _mm_xor_si128,
};

use crate::crc::{POLYNOMIAL, update_word};

/// The most bytes that follow the head.
pub const MAX_TAIL: usize = 128;
const HEAD_WORDS: usize = 5;

cpufeatures::new!(pclmulqdq, "pclmulqdq");

/// `FACTORS[n]` moves a word past 4 n bytes: x^(32 n + 31), modulo the polynomial.
static FACTORS: [u64; MAX_TAIL / 4 + 2 * HEAD_WORDS] = {
    let (mut factors, mut power, mut exponent) = ([0; _], 1, 0);
    while exponent < 32 * factors.len() {
        if exponent % 32 == 0 {
            factors[exponent / 32] = power as u64;
        }
        power = (power >> 1) ^ (POLYNOMIAL * (power & 1));
        exponent += 1;
    }
    factors
};

/// The register after the little-endian words of `head`, and then `tail`. `None` if the CPU lacks
/// the instruction, or the tail is too long or not of whole 32-bit words.
#[inline]
pub fn of(head: [u64; HEAD_WORDS], tail: &[u8]) -> Option<u32> {
    let suits = tail.len() <= MAX_TAIL && tail.len().is_multiple_of(4) && pclmulqdq::get();
    // SAFETY: the CPU has the instruction.
    suits.then(|| unsafe { multiply(head, tail) })
}

#[inline]
#[target_feature(enable = "pclmulqdq")]
fn multiply(head: [u64; HEAD_WORDS], tail: &[u8]) -> u32 {
    let (mut sum, quarters) = (_mm_setzero_si128(), tail.len().min(MAX_TAIL) / 4);
    let mut add = |word: u64, following: usize| {
        let (word, factor) =
            (_mm_cvtsi64_si128(word as i64), _mm_cvtsi64_si128(FACTORS[following] as i64));
        sum = _mm_xor_si128(sum, _mm_clmulepi64_si128::<0>(word, factor));
    };
    for (index, word) in head.into_iter().enumerate() {
        add(word, quarters + 2 * (HEAD_WORDS - 1 - index));
    }
    let (words, odd) = tail.as_chunks();
    for (word, following) in words.iter().zip((0..quarters.saturating_sub(1)).rev().step_by(2)) {
        add(u64::from_le_bytes(*word), following);
    }
    if let Ok(piece) = odd.try_into() {
        add(u64::from(u32::from_le_bytes(piece)) << 32, 0);
    }
    let (low, high) = (_mm_cvtsi128_si64(sum), _mm_cvtsi128_si64(_mm_unpackhi_epi64(sum, sum)));
    update_word(0, low as u64) ^ high as u32
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::crc::Crc;

    #[test]
    fn it_agrees_with_the_table_at_every_length_that_it_takes() {
        let mut bytes = [0; 40 + MAX_TAIL + 4];
        fastrand::Rng::with_seed(1).fill(&mut bytes);
        let head = core::array::from_fn(|index| u64::from_le_bytes(bytes.as_chunks().0[index]));
        for len in 0..=MAX_TAIL + 4 {
            let expected =
                (len % 4 == 0 && len <= MAX_TAIL).then(|| Crc::Table.update(0, &bytes[..40 + len]));
            assert_eq!(of(head, &bytes[40..][..len]), expected, "{len} bytes");
        }
    }
}
