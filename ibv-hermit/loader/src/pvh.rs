//! What the hypervisor hands to a PVH guest.

use core::ffi::CStr;
use core::ops::Range;
use core::slice;

const MAGIC: u32 = 0x336e_c578;
const TYPE_RAM: u32 = 1;
const PAGE: u64 = 4096;

#[repr(C)]
pub struct StartInfo {
    magic: u32,
    version: u32,
    _flags: u32,
    _module_count: u32,
    _modules: u64,
    command_line: u64,
    _rsdp: u64,
    memory_map: u64,
    memory_map_len: u32,
}

#[repr(C)]
struct MemoryMapEntry {
    start: u64,
    len: u64,
    kind: u32,
}

impl StartInfo {
    pub fn has_memory_map(&self) -> bool {
        self.magic == MAGIC && self.version >= 1
    }

    pub fn command_line(&self) -> &CStr {
        match self.command_line {
            0 => c"",
            // SAFETY: the hypervisor put a C string there, in identity-mapped memory.
            address => unsafe { CStr::from_ptr(address as *const _) },
        }
    }

    /// The whole pages of each range of RAM.
    pub fn ram(&self) -> impl Iterator<Item = Range<u64>> {
        let first = self.memory_map as *const MemoryMapEntry;
        // SAFETY: the hypervisor put that many entries there, in identity-mapped memory.
        let entries = unsafe { slice::from_raw_parts(first, self.memory_map_len as usize) };
        entries
            .iter()
            .filter(|entry| entry.kind == TYPE_RAM)
            .map(|entry| {
                entry.start.next_multiple_of(PAGE)..(entry.start + entry.len) / PAGE * PAGE
            })
            .filter(|range| !range.is_empty())
    }
}
