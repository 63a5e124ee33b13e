//! The card's opcodes for send-queue operations.

use ibv_hermit::{CompletionKind, Operation};

/// Classes of operations, as bits that combine into a set.
pub const SENDS: u8 = 1;
pub const WRITES: u8 = 2;
pub const READS: u8 = 4;
pub const ATOMICS: u8 = 8;
pub const MASKED_ATOMICS: u8 = 16;
pub const INVALIDATING_SENDS: u8 = 32;
/// These never take the fast path.
pub const WINDOWS: u8 = 64;

/// The modifier of a masked atomic's opcode: extended, with operands of 8 bytes.
const EIGHT_BYTES: u32 = 9 << 24;

/// The operation's class, its opcode with the modifier, and the kind of its completion.
#[inline(always)]
pub fn classify(operation: &Operation) -> (u8, u32, CompletionKind) {
    match operation {
        Operation::Write(_) => (WRITES, 0x08, CompletionKind::Write),
        Operation::WriteWithImmediate(..) => (WRITES, 0x09, CompletionKind::Write),
        Operation::Send => (SENDS, 0x0a, CompletionKind::Send),
        Operation::SendWithImmediate(_) => (SENDS, 0x0b, CompletionKind::Send),
        Operation::Read(_) => (READS, 0x10, CompletionKind::Read),
        Operation::CompareSwap { .. } => (ATOMICS, 0x11, CompletionKind::CompareSwap),
        Operation::FetchAdd(..) => (ATOMICS, 0x12, CompletionKind::FetchAdd),
        Operation::MaskedCompareSwap { .. } => {
            (MASKED_ATOMICS, EIGHT_BYTES | 0x14, CompletionKind::MaskedCompareSwap)
        }
        Operation::MaskedFetchAdd { .. } => {
            (MASKED_ATOMICS, EIGHT_BYTES | 0x15, CompletionKind::MaskedFetchAdd)
        }
        Operation::SendWithInvalidate(_) => (INVALIDATING_SENDS, 0x01, CompletionKind::Send),
        Operation::Bind(_) => (WINDOWS, 0x25, CompletionKind::Bind),
        Operation::Invalidate(_) => (WINDOWS, 0x25, CompletionKind::Invalidate),
        _ => (0, 0, CompletionKind::Send),
    }
}
