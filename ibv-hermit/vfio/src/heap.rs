//! A heap of pinned huge pages, all of which the cards can reach, as they can Hermit's.
//!
//! The IOMMU maps each page at its physical address. So the same address also works for an emulated
//! virtio card, which bypasses the IOMMU.

use std::alloc::{GlobalAlloc, Layout, System};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ibv_hermit_hal::dma::PAGE;
use rustix::mm::{Advice, MapFlags, MprotectFlags, ProtFlags, madvise, mmap_anonymous, mprotect};
use talc::{OomHandler, Span, Talc};
use vfio_ioctls::VfioContainer;

const HUGE_PAGE: usize = 2 << 20;
/// VFIO allows 65535 mappings, and each huge page is one.
const MOST_PAGES: usize = 1 << 15;
/// The bits of a pagemap entry that hold the page's frame number.
const FRAME_MASK: u64 = (1 << 55) - 1;

const NO_ROOT: &str = "cannot read physical addresses from /proc/self/pagemap; run it as root";
const NO_HUGE_PAGE: &str = "Linux has no huge page to give; free some memory, and check that \
    /sys/kernel/mm/transparent_hugepage/enabled is madvise or always";
const NOT_MAPPED: &str = "VFIO cannot pin and map more memory; see dmesg and `ulimit -l`";
const FULL: &str = "the heap is at its limit of 64 GiB";

/// Null until the heap has started.
static START: AtomicPtr<u8> = AtomicPtr::new(ptr::null_mut());
/// Each huge page's physical address; 0 beyond the heap's end.
static PAGES: [AtomicU64; MOST_PAGES] = [const { AtomicU64::new(0) }; _];
static ALLOCATOR: Mutex<Option<Talc<Pages>>> = Mutex::new(None);

/// Adds pages to the heap. It runs inside the allocator, and so allocates nothing.
struct Pages {
    container: Arc<VfioContainer>,
    pagemap: File,
    start: *mut u8,
    count: usize,
    /// What the allocator has of them.
    span: Span,
}

// SAFETY: the pointers are to memory that is never unmapped, and belongs to no thread.
unsafe impl Send for Pages {}

impl Pages {
    fn physical_address(&self, page: *mut u8) -> Result<u64, &'static str> {
        let mut entries = [[0; 8]; HUGE_PAGE / PAGE];
        let offset = (page.addr() / PAGE * 8) as u64;
        self.pagemap.read_exact_at(entries.as_flattened_mut(), offset).map_err(|_| NO_ROOT)?;
        let frames = entries.map(|entry| u64::from_ne_bytes(entry) & FRAME_MASK);
        match frames[0] {
            0 => Err(NO_ROOT),
            first if (first..).zip(frames).all(|(next, frame)| next == frame) => {
                Ok(first * PAGE as u64)
            }
            _ => Err(NO_HUGE_PAGE),
        }
    }

    fn add_one(&mut self) -> Result<(), &'static str> {
        let slot = PAGES.get(self.count).ok_or(FULL)?;
        let page = self.start.wrapping_add(self.count * HUGE_PAGE);
        // SAFETY: the page is in the reserved range, and nothing uses it yet.
        unsafe {
            let access = MprotectFlags::READ | MprotectFlags::WRITE;
            mprotect(page.cast(), HUGE_PAGE, access).map_err(|_| NO_HUGE_PAGE)?;
            page.write_volatile(0);
        }
        loop {
            let address = self.physical_address(page)?;
            // SAFETY: the page is never unmapped, and a card writes only where its driver tells it.
            unsafe { self.container.vfio_dma_map(address, HUGE_PAGE, page) }
                .map_err(|_| NOT_MAPPED)?;
            // Linux may have moved the page before the mapping pinned it.
            if self.physical_address(page) == Ok(address) {
                slot.store(address, Relaxed);
                self.count += 1;
                return Ok(());
            }
            self.container.vfio_dma_unmap(address, HUGE_PAGE).map_err(|_| NOT_MAPPED)?;
        }
    }

    /// Returns all that is mapped then.
    fn add(&mut self, len: usize) -> Result<Span, &'static str> {
        let count = len.div_ceil(HUGE_PAGE);
        // Refuses at once what would end in the kernel's out-of-memory killer.
        let system = rustix::system::sysinfo();
        if (len as u64) > system.totalram * u64::from(system.mem_unit) / 4 * 3 {
            return Err(NO_HUGE_PAGE);
        }
        (0..count).try_for_each(|_| self.add_one())?;
        Ok(Span::from_base_size(self.start, self.count * HUGE_PAGE))
    }
}

impl OomHandler for Pages {
    fn handle_oom(talc: &mut Talc<Self>, layout: Layout) -> Result<(), ()> {
        let wider = talc.oom_handler.add(layout.size() + layout.align()).map_err(drop)?;
        // SAFETY: the span is the allocator's own, followed by fresh pages.
        talc.oom_handler.span = unsafe { talc.extend(talc.oom_handler.span, wider) };
        Ok(())
    }
}

pub fn start(container: Arc<VfioContainer>, len: usize) -> Result<(), String> {
    let pagemap = File::open("/proc/self/pagemap").map_err(|_| NO_ROOT)?;
    let reserved = (MOST_PAGES + 1) * HUGE_PAGE;
    // SAFETY: a new mapping, which only reserves addresses.
    let start = unsafe {
        let flags = MapFlags::PRIVATE | MapFlags::NORESERVE;
        let range = mmap_anonymous(ptr::null_mut(), reserved, ProtFlags::empty(), flags)
            .map_err(|error| format!("cannot reserve addresses for the heap: {error}"))?;
        madvise(range, reserved, Advice::LinuxHugepage).map_err(|_| NO_HUGE_PAGE)?;
        range.cast::<u8>().map_addr(|address| address.next_multiple_of(HUGE_PAGE))
    };
    let mut talc = Talc::new(Pages { container, pagemap, start, count: 0, span: Span::empty() });
    let span = talc.oom_handler.add(len.max(1))?;
    // SAFETY: the pages are fresh, and are never unmapped.
    talc.oom_handler.span = unsafe { talc.claim(span) }.map_err(|()| NO_HUGE_PAGE)?;
    *allocator() = Some(talc);
    START.store(start, Release);
    Ok(())
}

fn allocator() -> MutexGuard<'static, Option<Talc<Pages>>> {
    ALLOCATOR.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn bus_address(address: usize) -> Option<u64> {
    let offset = address.checked_sub(NonNull::new(START.load(Acquire))?.addr().get())?;
    let page = PAGES.get(offset / HUGE_PAGE)?.load(Relaxed);
    (page != 0).then_some(page + (offset % HUGE_PAGE) as u64)
}

/// The global allocator: the system's until [`open`](crate::open), and pinned huge pages after it.
pub struct Heap;

// SAFETY: each block goes back to the allocator that its address shows it came from.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if START.load(Acquire).is_null() {
            // SAFETY: the caller's promise.
            return unsafe { System.alloc(layout) };
        }
        // SAFETY: likewise.
        let block = allocator().as_mut().and_then(|talc| unsafe { talc.malloc(layout) }.ok());
        block.map_or(ptr::null_mut(), NonNull::as_ptr)
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise, and the block has this size.
        unsafe {
            // The system leaves fresh pages untouched, which `mr_reg_time` relies on.
            if START.load(Acquire).is_null() {
                return System.alloc_zeroed(layout);
            }
            let block = NonNull::new(self.alloc(layout));
            block
                .inspect(|it| it.write_bytes(0, layout.size()))
                .map_or(ptr::null_mut(), NonNull::as_ptr)
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise. A block with a bus address is ours, and so is not null.
        unsafe {
            if bus_address(block.addr()).is_none() {
                System.dealloc(block, layout);
            } else if let Some(talc) = allocator().as_mut() {
                talc.free(NonNull::new_unchecked(block), layout);
            }
        }
    }
}
