//! Firmware commands, and descriptions of their status codes.

use alloc::string::String;
use core::fmt::Write;

use ibv_hermit::{Error, Result};

use crate::layout::messages::{access_register_in, nop_in, nop_out};
use crate::layout::{Bits, Field, Op, op};

/// The most words of one message that a trace shows. Only page lists are longer.
const TRACED_WORDS: usize = 96;

#[derive(Clone)]
pub struct Command {
    pub op: &'static Op,
    pub input: Bits,
    pub output_len: usize,
}

impl Command {
    pub fn new(op: &'static Op) -> Self {
        let input = Bits::new(op.bits[0]).set(nop_in::opcode, op.code);
        Self { op, input, output_len: op.bits[1] / 8 }
    }

    /// Writes a port register or, with the variant 1, reads it.
    pub fn access_register(register: u16, contents: Bits) -> Self {
        Self::new(op::ACCESS_REG)
            .set(access_register_in::register_id, register)
            .expecting(contents.0.len())
            .put(access_register_in::register_data, contents)
    }

    /// Sets the opcode's modifier.
    pub fn variant(self, modifier: u16) -> Self {
        self.set(nop_in::op_mod, modifier)
    }

    pub fn set(self, field: Field, value: impl Into<u64>) -> Self {
        Self { input: self.input.set(field, value), ..self }
    }

    pub fn put(self, field: Field, bytes: impl AsRef<[u8]>) -> Self {
        Self { input: self.input.put(field, bytes), ..self }
    }

    /// Makes room for a list at the end of the output.
    pub fn expecting(self, bytes: usize) -> Self {
        Self { output_len: self.output_len + bytes, ..self }
    }

    /// Returns the output if both the delivery status and the command's own status report success.
    pub fn judge(&self, delivery: u8, output: Bits) -> Result<Bits> {
        let (status, meaning) = match (delivery, output.get(nop_out::status) as u8) {
            (0, 0) => return Ok(output),
            (0, status) => (status, status_meaning(status)),
            _ => (delivery, delivery_meaning(delivery)),
        };
        let syndrome = output.get(nop_out::syndrome);
        Err(Error::Firmware { command: self.op.name, status, meaning, syndrome })
    }
}

fn status_meaning(status: u8) -> &'static str {
    match status {
        0x01 => "an internal error",
        0x02 => "it does not know the command",
        0x03 => "a parameter is wrong",
        0x04 => "it is not in a state for that",
        0x05 => "an object does not exist or belongs to another function",
        0x06 => "an object is in use",
        0x08 => "a limit is exceeded",
        0x09 | 0x10 => "an object is in the wrong state",
        0x0a => "an index is out of range",
        0x0f => "it has run out of resources",
        0x30 => "the management packet is malformed",
        0x50 => "the input has the wrong length",
        0x51 => "the output has the wrong length",
        _ => "an unknown status",
    }
}

fn delivery_meaning(status: u8) -> &'static str {
    match status {
        0x01 => "not delivered, for a wrong signature",
        0x02 | 0x03 => "not delivered, for a mailbox with a wrong token or number",
        0x04 | 0x05 => "not delivered, for a misaligned mailbox",
        0x06 => "not delivered, for an internal error",
        0x07 | 0x08 => "not delivered, for a wrong length",
        0x09 | 0x10 => "not delivered, for a malformed entry",
        _ => "not delivered",
    }
}

/// Formats a message for the trace: its length, then its non-zero words as `OFFSET:VALUE`.
pub fn dump(message: &Bits) -> String {
    let mut text = alloc::format!("[{:#x}]", message.0.len());
    let words = message.0.as_chunks().0.iter().map(|&word| u32::from_be_bytes(word));
    let mut words = words.enumerate().filter(|(_, word)| *word != 0);
    for (index, word) in words.by_ref().take(TRACED_WORDS) {
        _ = write!(text, " {:x}:{word:08x}", 4 * index);
    }
    if let more @ 1.. = words.count() {
        _ = write!(text, " and {more} more");
    }
    text
}
