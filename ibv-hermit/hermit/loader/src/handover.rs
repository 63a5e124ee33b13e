//! The boot information from PVH or Multiboot2, copied out of memory that the kernel will reuse.

use core::ffi::CStr;

use heapless::Vec;
use spin::mutex::SpinMutex;

use crate::memory::Ram;
use crate::terminal::Display;

pub const MAX_COMMAND_LINE: usize = 4096;
const MAX_LIST: usize = 32768;
const MAX_RSDP_LEN: usize = 36;

/// The list of commands that GRUB has loaded as a module. It is too long for the stack.
pub static LIST: SpinMutex<Option<Vec<u8, MAX_LIST>>> = SpinMutex::new(None);

#[derive(Default)]
pub struct Handover {
    pub command_line: Vec<u8, MAX_COMMAND_LINE>,
    pub ram: Ram,
    pub rsdp: Option<[u8; MAX_RSDP_LEN]>,
    pub display: Option<Display>,
}

impl Handover {
    pub fn set_command_line(&mut self, line: &CStr) {
        let Ok(line) = Vec::from_slice(line.to_bytes()) else {
            panic!("the command line is over the limit of {MAX_COMMAND_LINE} bytes")
        };
        self.command_line = line;
    }

    pub fn set_rsdp(&mut self, bytes: &[u8]) {
        self.rsdp = Some(core::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0)));
    }
}

pub fn set_list(text: &[u8]) {
    let copied = LIST.lock().insert(Vec::new()).extend_from_slice(text);
    assert!(copied.is_ok(), "the list of commands is over the limit of {MAX_LIST} bytes");
}
