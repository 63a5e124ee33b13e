//! The page tables, which the kernel inherits and fills.

use core::arch::asm;

const ENTRIES: usize = 512;
const PAGE: u64 = 4096;
const LARGE_PAGE: u64 = PAGE * ENTRIES as u64;
const PRESENT_WRITABLE: u64 = 0x3;
const UNCACHED: u64 = 0x10;
const LARGE: u64 = 0x80;

/// The kernel uses only the lower half of the address space, so the screen goes in the upper.
const SCREEN_SLOT: usize = ENTRIES / 2;
const SCREEN_WINDOW: u64 = 0xffff_8000_0000_0000;

#[repr(C, align(4096))]
struct Table([u64; ENTRIES]);

unsafe extern "C" {
    static mut level4: Table;
    static mut level3: Table;
    static mut level2: Table;
}

static mut LEVEL1: Table = Table([0; ENTRIES]);
static mut SCREEN_LEVEL3: Table = Table([0; ENTRIES]);
static mut SCREEN_LEVEL2: Table = Table([0; ENTRIES]);
static mut DEVICE_LEVEL2: Table = Table([0; ENTRIES]);

fn link(table: *mut Table) -> u64 {
    table as u64 | PRESENT_WRITABLE
}

/// Sets the entries for which `entry` has a value.
///
/// # Safety
/// `table` is one of this module's, and the loader stays mapped where it is.
unsafe fn fill(table: *mut Table, entry: impl Fn(usize) -> Option<u64>) {
    for (index, value) in (0..ENTRIES).filter_map(|index| Some((index, entry(index)?))) {
        // SAFETY: the entry lies in the table. Only the CPU itself reads it meanwhile.
        unsafe { table.cast::<u64>().add(index).write_volatile(value) };
    }
    // SAFETY: reloading CR3 with the same tables only flushes the TLB.
    unsafe { asm!("mov {0}, cr3", "mov cr3, {0}", out(reg) _) };
}

/// Removes an earlier kernel's mappings, and identity-maps the first GiB except its first MiB. The
/// kernel's ACPI scan maps that MiB itself, and panics if it is mapped already.
pub fn reset() {
    let only_first = |table| move |index| Some(if index == 0 { link(table) } else { 0 });
    let small_page = |index| match index as u64 * PAGE {
        ..0x10_0000 => 0,
        address => address | PRESENT_WRITABLE,
    };
    let large_page = |index| match index as u64 * LARGE_PAGE {
        0 => link(&raw mut LEVEL1),
        address => address | LARGE | PRESENT_WRITABLE,
    };
    // SAFETY: the loader lies above the first MiB and in the first GiB.
    unsafe {
        fill(&raw mut LEVEL1, |index| Some(small_page(index)));
        fill(&raw mut level2, |index| Some(large_page(index)));
        fill(&raw mut level3, only_first(&raw mut level2));
        let lower_half = only_first(&raw mut level3);
        fill(&raw mut level4, |index| lower_half(index).filter(|_| index != SCREEN_SLOT));
    }
}

/// Maps the screen's memory permanently, and returns its virtual address.
pub fn map_screen(physical: u64, len: usize) -> Option<usize> {
    let first = physical / LARGE_PAGE;
    let offset = physical % LARGE_PAGE;
    let pages = (offset + len as u64).div_ceil(LARGE_PAGE) as usize;
    let page = |index| ((first + index as u64) * LARGE_PAGE) | LARGE | UNCACHED | PRESENT_WRITABLE;
    let only = |slot, table| move |index| (index == slot).then_some(link(table));
    // SAFETY: nothing else lies in the upper half.
    unsafe {
        fill(&raw mut SCREEN_LEVEL2, |index| (index < pages).then(|| page(index)));
        fill(&raw mut SCREEN_LEVEL3, only(0, &raw mut SCREEN_LEVEL2));
        fill(&raw mut level4, only(SCREEN_SLOT, &raw mut SCREEN_LEVEL3));
    }
    (pages <= ENTRIES).then_some((SCREEN_WINDOW + offset) as usize)
}

/// Maps one device register beside the screen, until the next call.
pub fn map_register(physical: u64) -> *mut u32 {
    let page = physical & !(LARGE_PAGE - 1) | LARGE | UNCACHED | PRESENT_WRITABLE;
    let only = |slot, entry| move |index| (index == slot).then_some(entry);
    // SAFETY: these are the loader's own tables, and nothing else uses the second GiB of the window.
    unsafe {
        fill(&raw mut DEVICE_LEVEL2, only(0, page));
        fill(&raw mut SCREEN_LEVEL3, only(1, link(&raw mut DEVICE_LEVEL2)));
        fill(&raw mut level4, only(SCREEN_SLOT, link(&raw mut SCREEN_LEVEL3)));
    }
    (SCREEN_WINDOW + LARGE_PAGE * ENTRIES as u64 + physical % LARGE_PAGE) as *mut u32
}
