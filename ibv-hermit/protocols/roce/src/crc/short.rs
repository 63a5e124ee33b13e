//! The CRC of a short packet by PCLMULQDQ. Each word is multiplied independently, so there is no
//! dependency chain as there is with a table. crc32fast pays off only from 128 bytes on.

use core::arch::x86_64::{
    __m128i, _mm_and_si128, _mm_clmulepi64_si128, _mm_cvtsi128_si32, _mm_set_epi64x,
    _mm_srli_si128, _mm_xor_si128,
};

use super::{HEAD_LEN, Head, POLYNOMIAL};

/// The longest packet that this routine handles.
pub const MAX_LEN: usize = HEAD_LEN + 128;
/// The commonest lengths over IPv4. The first is also that of a send of up to 4 bytes.
const ACK_LEN: usize = HEAD_LEN + 4;
const SHORTEST_WRITE_LEN: usize = HEAD_LEN + 16 + 4;

cpufeatures::new!(pclmulqdq, "pclmulqdq");

/// `FACTORS[n]` moves each half of a block past the 4 n bytes that follow the block. For the second
/// half that is x^(32 n + 31), modulo the polynomial.
static FACTORS: [[u64; 2]; MAX_LEN / 4] = {
    let mut factors = [[0; 2]; _];
    let mut power = 1;
    let mut exponent = 0;
    while exponent < 32 * (factors.len() + 2) {
        let quarters = exponent / 32;
        if exponent % 32 == 0 && quarters >= 2 {
            factors[quarters - 2][0] = power as u64;
        }
        if exponent % 32 == 0 && quarters < factors.len() {
            factors[quarters][1] = power as u64;
        }
        power = (power >> 1) ^ (POLYNOMIAL * (power & 1));
        exponent += 1;
    }
    factors
};

/// `LAST_QUARTERS[n]` keeps the last 4 n bytes of a block.
static LAST_QUARTERS: [[u64; 2]; 4] = [[0, 0], [0, !0 << 32], [0, !0], [!0 << 32, !0]];

/// The polynomial, including its leading term.
const WHOLE_POLYNOMIAL: u64 = (POLYNOMIAL as u64) << 1 | 1;
/// The polynomial's inverse modulo x^64, with which Barrett's reduction finds the quotient.
const INVERSE: u64 = {
    let mut inverse = 0;
    let mut rest = 1;
    let mut bit = 0;
    while bit < 64 {
        if rest >> bit & 1 == 1 {
            inverse |= 1 << bit;
            rest ^= WHOLE_POLYNOMIAL << bit;
        }
        bit += 1;
    }
    inverse
};

/// As [`Crc::of_packet`](super::Crc::of_packet). `None` if the CPU lacks the instruction, or
/// the packet is too long or not of whole 32-bit words.
#[inline(always)]
pub fn of<H: Head>(packet: &[u8]) -> Option<u32> {
    let len = packet.len();
    let suits = (HEAD_LEN..=MAX_LEN).contains(&len) && len.is_multiple_of(4) && pclmulqdq::get();
    // SAFETY: the CPU has the instruction.
    suits.then(|| unsafe {
        match len {
            HEAD_LEN => multiply_exactly::<H, HEAD_LEN>(packet),
            ACK_LEN => multiply_exactly::<H, ACK_LEN>(packet),
            SHORTEST_WRITE_LEN => multiply_exactly::<H, SHORTEST_WRITE_LEN>(packet),
            _ => multiply_any::<H>(packet),
        }
    })
}

/// With its length known, the routine has no loop and no table of factors.
#[inline]
#[target_feature(enable = "pclmulqdq")]
fn multiply_exactly<H: Head, const LEN: usize>(packet: &[u8]) -> u32 {
    // SAFETY: this function is compiled for the instruction.
    unsafe { multiply::<H>(&packet[..LEN]) }
}

#[inline]
#[target_feature(enable = "pclmulqdq")]
fn multiply_any<H: Head>(packet: &[u8]) -> u32 {
    // SAFETY: this function is compiled for the instruction.
    unsafe { multiply::<H>(packet) }
}

/// # Safety
/// The CPU has PCLMULQDQ.
#[inline(always)]
#[expect(unsafe_op_in_unsafe_fn, reason = "every intrinsic here needs only that instruction")]
unsafe fn multiply<H: Head>(packet: &[u8]) -> u32 {
    assert!((HEAD_LEN..=MAX_LEN).contains(&packet.len()));
    let pair = |[low, high]: [u64; 2]| _mm_set_epi64x(high as i64, low as i64);
    let load = |block: &[u8; 16]| {
        let bits = u128::from_le_bytes(*block);
        pair([bits as u64, (bits >> 64) as u64])
    };
    let moved = |block: __m128i, quarters: usize| {
        let factors = pair(FACTORS[quarters]);
        _mm_xor_si128(
            _mm_clmulepi64_si128::<0x00>(block, factors),
            _mm_clmulepi64_si128::<0x11>(block, factors),
        )
    };
    let ([a, b, c, d, e], tail) = H::split(packet);
    let quarters = tail.len() / 4;
    let mut sum =
        _mm_xor_si128(moved(pair([a, b]), quarters + 6), moved(pair([c, d]), quarters + 2));
    sum = _mm_xor_si128(sum, _mm_clmulepi64_si128::<0x10>(pair([e, 0]), pair(FACTORS[quarters])));
    let mut rest = tail;
    while let Some((block, later)) = rest.split_first_chunk() {
        rest = later;
        sum = _mm_xor_si128(sum, moved(load(block), rest.len() / 4));
    }
    let last = load(packet.last_chunk().expect("the head is longer"));
    let last = _mm_and_si128(last, pair(LAST_QUARTERS[quarters % 4]));
    // The second half of `last` is in place already, and needs no multiplication.
    sum = _mm_xor_si128(sum, _mm_srli_si128::<8>(last));
    sum = _mm_xor_si128(sum, _mm_clmulepi64_si128::<0x00>(last, pair(FACTORS[0])));

    let constants = pair([INVERSE, WHOLE_POLYNOMIAL]);
    let quotient = _mm_clmulepi64_si128::<0x00>(sum, constants);
    let remainder = _mm_xor_si128(sum, _mm_clmulepi64_si128::<0x10>(quotient, constants));
    _mm_cvtsi128_si32(_mm_srli_si128::<8>(remainder)) as u32
}
