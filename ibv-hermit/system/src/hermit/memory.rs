//! dma-bufs on Hermit: pinned RAM, and the memory BARs of PCI devices.

use alloc::format;
use alloc::string::{String, ToString};

use ibv_hermit::Buffer;
use ibv_hermit::dmabuf::{DmaBuf, MemoryKind};
use ibv_hermit_platform::pci_memory::{self, MemoryBar};

const IVSHMEM: (u16, u16) = (0x1af4, 0x1110);

pub fn allocate(kind: MemoryKind, len: usize) -> Result<DmaBuf, String> {
    match kind {
        MemoryKind::Host => {
            // The kernel never moves or swaps a page, so all of its heap is pinned.
            let buffer = Buffer::new(len).map_err(|error| error.to_string())?;
            // SAFETY: the buffer is the owner.
            Ok(unsafe { DmaBuf::export(buffer.memory(), buffer) })
        }
        MemoryKind::Device(number) => {
            let bars = pci_memory::find();
            let listed =
                bars.iter().enumerate().map(|(number, bar)| format!("\n  {number}: {bar}"));
            let listed: String = listed.collect();
            let bar = bars.get(number as usize).ok_or_else(|| match listed.as_str() {
                "" => "no PCI device here has memory; in QEMU add an ivshmem-plain device".into(),
                _ => {
                    format!("there is no PCI device {number} with memory; these have some:{listed}")
                }
            })?;
            export(bar, len)
        }
        MemoryKind::Shared => {
            let shared = pci_memory::find().iter().find(|bar| bar.id() == IVSHMEM);
            export(
                shared.ok_or(
                    "no memory is shared with the host; in QEMU add an ivshmem-plain device",
                )?,
                len,
            )
        }
        _ => Err(format!("Hermit has no memory of the kind {kind:?}")),
    }
}

fn export(bar: &'static MemoryBar, len: usize) -> Result<DmaBuf, String> {
    let mapping =
        bar.map(len).map_err(|problem| format!("cannot use {len} bytes of {bar}: {problem}"))?;
    // SAFETY: the mapping is the owner, and no other of this BAR exists while it lives.
    Ok(unsafe { DmaBuf::export(mapping.memory(), mapping) })
}
