//! Puts the program in memory and enters its kernel.

use core::ffi::CStr;
use core::num::NonZero;
use core::slice;

use heapless::Vec;
use hermit_entry::boot_info::{BootInfo, HardwareInfo, PlatformInfo, RawBootInfo};
use hermit_entry::elf::KernelObject;

use crate::device_tree::{self, Facts};
use crate::handover::{Handover, MAX_COMMAND_LINE};
use crate::memory::{KernelRanges, MIB};
use crate::{built_in, paging, terminal};

/// Below this the kernel finds no room for its heap and its stacks.
const MIN_MEMORY_MIB: u64 = 32;
const SPARE_FOR_STACKS: u64 = 4 * MIB;
const MAX_JOINED_LINE: usize = built_in::MAX_LINE + 2 * MAX_COMMAND_LINE;

#[repr(C, align(8))]
struct Aligned<T: ?Sized>(T);

unsafe extern "C" {
    /// The length of the program's file, which follows it.
    static program: usize;
    fn enter_kernel(boot_info: *const RawBootInfo, entry_point: u64) -> i32;
}

pub struct Program<'a> {
    object: KernelObject<'static>,
    ram: KernelRanges,
    rsdp: Option<&'a [u8]>,
}

impl<'a> Program<'a> {
    pub fn place(handover: &'a Handover) -> Self {
        // Round up, because the firmware reserves a part of the first and of the last MiB.
        let memory_mib = handover.ram.total().div_ceil(MIB);
        assert!(
            memory_mib >= MIN_MEMORY_MIB,
            "the guest has {memory_mib} MiB of memory and needs at least {MIN_MEMORY_MIB}; raise --memory"
        );
        // SAFETY: the launcher has put that many bytes there.
        let file =
            unsafe { slice::from_raw_parts((&raw const program).add(1).cast::<u8>(), program) };
        let object = KernelObject::parse(file).expect("the built-in program is a Hermit ELF");
        let ram = handover.ram.for_kernel(file.as_ptr_range().end as u64, object.mem_size() as u64);
        let ram = ram.expect("the program does not fit; raise --memory");
        Self { object, ram, rsdp: handover.rsdp.as_ref().map(|rsdp| &rsdp[..]) }
    }

    pub fn memory_mib(&self) -> u64 {
        self.ram.iter().map(|range| range.end - range.start).sum::<u64>() / MIB
    }

    /// Starts a fresh copy of the program, with `parts` concatenated as its command line. Returns
    /// its exit status, which happens only if the kernel leaves through the services at `monitor`.
    pub fn run(&self, parts: &[&[u8]], tsc_khz: Option<u32>, monitor: Option<u64>) -> i32 {
        let line: Vec<u8, MAX_JOINED_LINE> =
            parts.iter().copied().flatten().copied().chain([0]).collect();
        let command_line = CStr::from_bytes_until_nul(&line).expect("the line has an end");
        let mut tree = Aligned([0; MAX_JOINED_LINE + 1024]);
        let facts = Facts { command_line, ram: &self.ram, rsdp: self.rsdp, tsc_khz, monitor };
        device_tree::write(&mut tree.0, facts);

        paging::reset();
        let base = self.ram[0].start;
        // SAFETY: this is identity-mapped RAM beyond the loader, which nothing else uses.
        let memory = unsafe { slice::from_raw_parts_mut(base as *mut _, self.object.mem_size()) };
        let loaded = self.object.load_kernel(memory, base);

        let boot_info = RawBootInfo::from(BootInfo {
            hardware_info: HardwareInfo {
                // The kernel withholds from its heap as much memory as this range has below the
                // program. Starting the range lower thus leaves memory for the stacks.
                phys_addr_range: base.saturating_sub(SPARE_FOR_STACKS)
                    ..self.ram[self.ram.len() - 1].end,
                serial_port_base: NonZero::new(terminal::FIRST_SERIAL_PORT),
                device_tree: NonZero::new(&raw const tree as u64),
            },
            load_info: loaded.load_info,
            platform_info: PlatformInfo::Fdt,
        });
        // SAFETY: the kernel is loaded, and the boot info and the tree outlive it in this frame.
        unsafe { enter_kernel(&boot_info, loaded.entry_point) }
    }
}
