//! Access to registered memory, which a card or another thread may change at any moment.
//!
//! An ordinary copy would be a data race, and so undefined behaviour. These functions act as if
//! each byte were a relaxed atomic. They are written in assembly, which the compiler cannot look
//! into, because a loop over atomic bytes would be many times slower.

use core::arch::asm;
use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::Relaxed;

unsafe extern "C" {
    fn memcpy(
        target: *mut core::ffi::c_void,
        source: *const core::ffi::c_void,
        len: usize,
    ) -> *mut core::ffi::c_void;
}

/// Copies bytes, where either range may be registered memory.
///
/// # Safety
/// Both ranges are valid, and they do not overlap.
#[inline(always)]
pub unsafe fn copy(source: *const u8, target: *mut u8, len: usize) {
    // Copies between `$width` and twice `$width` bytes with two moves, which may overlap.
    macro_rules! both_ends {
        ($width:literal, $register:literal) => {
            asm!(
                concat!("mov {word", $register, "}, [{source}]"),
                concat!("mov [{target}], {word", $register, "}"),
                concat!("mov {word", $register, "}, [{source} + {len} - ", $width, "]"),
                concat!("mov [{target} + {len} - ", $width, "], {word", $register, "}"),
                source = in(reg) source,
                target = in(reg) target,
                len = in(reg) len,
                word = out(reg) _,
                options(nostack, preserves_flags),
            )
        };
    }
    // SAFETY: the caller's promise; no match arm accesses more than the `len` bytes.
    unsafe {
        match len {
            // Miri cannot run assembly, so it gets the equivalent loop over atomic bytes.
            _ if cfg!(miri) => (0..len).for_each(|offset| {
                AtomicU8::from_ptr(target.add(offset)).store(load_byte(source.add(offset)), Relaxed)
            }),
            // Calling `memcpy` would cost more than copying these few bytes.
            1 => both_ends!(1, ":l"),
            2..4 => both_ends!(2, ":x"),
            4..8 => both_ends!(4, ":e"),
            8..=16 => both_ends!(8, ""),
            17..=32 => asm!(
                "movups {first}, [{source}]",
                "movups {last}, [{source} + {len} - 16]",
                "movups [{target}], {first}",
                "movups [{target} + {len} - 16], {last}",
                source = in(reg) source,
                target = in(reg) target,
                len = in(reg) len,
                first = out(xmm_reg) _,
                last = out(xmm_reg) _,
                options(nostack, preserves_flags),
            ),
            _ => asm!(
                "call {memcpy}",
                memcpy = sym memcpy,
                in("rdi") target,
                in("rsi") source,
                in("rdx") len,
                clobber_abi("C"),
            ),
        }
    }
}

/// Reads one byte.
///
/// # Safety
/// The byte is valid.
#[inline(always)]
pub unsafe fn load_byte(source: *const u8) -> u8 {
    // SAFETY: the caller's promise.
    unsafe { (*source.cast::<AtomicU8>()).load(Relaxed) }
}

/// Reads eight bytes, in one piece if they are aligned.
///
/// # Safety
/// The bytes are valid.
#[inline(always)]
pub unsafe fn load_word(source: *const u8) -> u64 {
    let mut word = 0u64;
    // SAFETY: the caller's promise.
    unsafe {
        if cfg!(miri) {
            copy(source, (&raw mut word).cast(), 8);
        } else {
            asm!("mov {}, [{}]", out(reg) word, in(reg) source, options(nostack, preserves_flags));
        }
    }
    word
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_of_any_length_moves_its_bytes_and_no_others() {
        let source: [u8; 40] = core::array::from_fn(|index| index as u8 + 1);
        for len in 0..=38 {
            let mut target = [0; 40];
            // SAFETY: both arrays are long enough.
            unsafe { copy(source.as_ptr(), target[1..].as_mut_ptr(), len) };
            assert_eq!(target[1..=len], source[..len]);
            assert!(target[0] == 0 && target[len + 1..].iter().all(|&byte| byte == 0), "{len}");
        }
    }
}
