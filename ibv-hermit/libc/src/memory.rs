//! Anonymous mappings and private System V segments. Each is a block of Hermit's heap.

use alloc::alloc::{Layout, alloc_zeroed, dealloc};
use alloc::collections::BTreeMap;

use ibv_hermit_system::runtime::Mutex;
use linux_raw_sys::errno::{EINVAL, ENODEV, ENOMEM, ENOSYS};
use linux_raw_sys::general::{MADV_DONTNEED, MAP_ANONYMOUS, MAP_FIXED};

use crate::Outcome;

pub const PAGE: usize = 4096;
const IPC_PRIVATE: i32 = 0;
const IPC_RMID: u32 = 0;

/// Each mapping, by its address.
static MAPPINGS: Mutex<BTreeMap<usize, Layout>> = Mutex::new(BTreeMap::new());

pub unsafe fn map(len: usize, flags: u32) -> Outcome {
    if flags & MAP_ANONYMOUS == 0 {
        return Err(ENODEV);
    } else if flags & MAP_FIXED != 0 || len == 0 {
        return Err(EINVAL);
    }
    let layout = Layout::from_size_align(len, PAGE).or(Err(ENOMEM))?.pad_to_align();
    let start = Some(alloc_zeroed(layout) as usize).filter(|&start| start != 0).ok_or(ENOMEM)?;
    MAPPINGS.lock().insert(start, layout);
    Ok(start)
}

/// A block cannot be split, so a part of a mapping stays until the whole is unmapped.
pub unsafe fn unmap(start: usize, len: usize) -> Outcome {
    let mut mappings = MAPPINGS.lock();
    if let Some(&layout) = mappings.get(&start).filter(|layout| layout.size() - PAGE < len) {
        mappings.remove(&start);
        drop(mappings);
        dealloc(start as _, layout);
    }
    Ok(0)
}

/// The length of the mapping that holds an address.
pub fn len_around(address: usize) -> Option<usize> {
    let mappings = MAPPINGS.lock();
    let (start, layout) = mappings.range(..=address).next_back()?;
    (address - start < layout.size()).then_some(layout.size())
}

/// All advice is a hint but this one, after which Linux gives fresh pages.
pub unsafe fn advise(start: *mut u8, len: usize, advice: u32) -> Outcome {
    if advice == MADV_DONTNEED {
        start.write_bytes(0, len.next_multiple_of(PAGE));
    }
    Ok(0)
}

/// Programs ask for a segment to get huge pages, of which the heap is made. Its id is its page number.
pub unsafe fn create_segment(key: i32, len: usize) -> Outcome {
    if key == IPC_PRIVATE { Ok(map(len, MAP_ANONYMOUS)? / PAGE) } else { Err(ENOSYS) }
}

pub fn attach_segment(id: i32, wanted: usize) -> Outcome {
    let start = (id as usize).wrapping_mul(PAGE);
    Some(start).filter(|start| wanted == 0 && MAPPINGS.lock().contains_key(start)).ok_or(EINVAL)
}

/// Nobody else can attach a segment, so it always ends when it is detached.
pub fn control_segment(command: u32) -> Outcome {
    if command == IPC_RMID { Ok(0) } else { Err(EINVAL) }
}
