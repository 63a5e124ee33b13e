//! What GRUB hands over (Multiboot2 specification 2.0, section 3.6).

use core::ffi::CStr;
use core::{iter, slice};

use crate::handover::{self, Handover};
use crate::terminal::Display;

const END: u64 = 0;
const COMMAND_LINE: u64 = 1;
const MODULE: u64 = 3;
const MEMORY_MAP: u64 = 6;
const FRAMEBUFFER: u64 = 8;
const OLD_RSDP: u64 = 14;
const NEW_RSDP: u64 = 15;

/// The boot information, each tag and the memory map all start with a header of this length.
const HEADER_LEN: usize = 8;
const AVAILABLE_RAM: u64 = 1;
const DIRECT_COLOUR: u64 = 1;
const VGA_TEXT: u64 = 2;

/// The little-endian number of `len` bytes at `offset`, or zero beyond the end.
fn number(bytes: &[u8], offset: usize, len: usize) -> u64 {
    let field = bytes.get(offset..offset + len).unwrap_or_default();
    field.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte))
}

/// The type and the body of each tag.
fn tags(information: &[u8]) -> impl Iterator<Item = (u64, &[u8])> {
    let mut start = HEADER_LEN;
    iter::from_fn(move || {
        let kind = number(information, start, 4);
        let len = number(information, start + 4, 4);
        let body = information.get(start + HEADER_LEN..start + len as usize)?;
        start += (len as usize).next_multiple_of(8);
        (kind != END).then_some((kind, body))
    })
}

fn display(tag: &[u8]) -> Option<Display> {
    let [pitch, width, height] = [8, 12, 16].map(|offset| number(tag, offset, 4) as usize);
    let pixel_len = match number(tag, 21, 1) {
        DIRECT_COLOUR => Some(number(tag, 20, 1).div_ceil(8) as usize),
        VGA_TEXT => None,
        _ => return None,
    };
    Some(Display { address: number(tag, 0, 8), pitch, width, height, pixel_len })
}

/// # Safety
/// `information` is the boot information, which starts with its length.
pub unsafe fn read(information: *const u8) -> Handover {
    // SAFETY: the caller's promise.
    let information =
        unsafe { slice::from_raw_parts(information, information.cast::<u32>().read() as usize) };
    let mut handover = Handover::default();
    for (kind, body) in tags(information) {
        match kind {
            COMMAND_LINE => {
                handover.set_command_line(CStr::from_bytes_until_nul(body).unwrap_or_default());
            }
            MODULE => {
                let [start, end] = [0, 4].map(|offset| number(body, offset, 4) as usize);
                // SAFETY: GRUB has put the file there, in identity-mapped memory. An empty one may be at 0.
                handover::set_list(unsafe {
                    slice::from_raw_parts(start.max(1) as *const u8, end - start)
                });
            }
            MEMORY_MAP => {
                let entries = body[HEADER_LEN..].chunks_exact(number(body, 0, 4) as usize);
                for entry in entries.filter(|entry| number(entry, 16, 4) == AVAILABLE_RAM) {
                    handover.ram.add(number(entry, 0, 8), number(entry, 8, 8));
                }
            }
            FRAMEBUFFER => handover.display = display(body),
            OLD_RSDP if handover.rsdp.is_none() => handover.set_rsdp(body),
            NEW_RSDP => handover.set_rsdp(body),
            _ => {}
        }
    }
    handover
}
