//! The PCI side of a virtio device: its register blocks and its start-up (sections 3.1 and 4.1.4).

use alloc::vec::Vec;
use core::time::Duration;

use ibv_hermit_hal::Platform;
use ibv_hermit_hal::dma::ContiguousBuffer;
use ibv_hermit_hal::pci::{PciFunction, Registers, VENDOR_CAPABILITY, capabilities};
use spin::mutex::SpinMutex;

use crate::VirtioError;
use crate::queue::{DmaMemory, Queue};

const COMMON_BLOCK: u8 = 1;
const DOORBELL_BLOCK: u8 = 2;
const DEVICE_BLOCK: u8 = 4;

mod common {
    pub const DEVICE_FEATURE_SELECT: usize = 0;
    pub const DEVICE_FEATURE: usize = 4;
    pub const DRIVER_FEATURE_SELECT: usize = 8;
    pub const DRIVER_FEATURE: usize = 12;
    pub const STATUS: usize = 20;
    pub const CONFIG_GENERATION: usize = 21;
    pub const QUEUE_SELECT: usize = 22;
    pub const QUEUE_SIZE: usize = 24;
    pub const QUEUE_VECTOR: usize = 26;
    pub const QUEUE_ENABLE: usize = 28;
    pub const QUEUE_DOORBELL: usize = 30;
    /// The descriptor table, the available ring and the used ring, 64 bits each.
    pub const QUEUE_ADDRESSES: usize = 32;
    pub const LEN: usize = 56;
}

const ACKNOWLEDGE: u8 = 1;
const DRIVER: u8 = 2;
const DRIVER_OK: u8 = 4;
const FEATURES_OK: u8 = 8;
const FAILED: u8 = 128;

const EVENT_INDEX: u64 = 1 << 29;
const VERSION_1: u64 = 1 << 32;
/// Bus addresses are physical either way: an IOMMU, if there is one, maps each page to itself.
const ACCESS_PLATFORM: u64 = 1 << 33;
/// On x86 the fences that order memory for another core order it for a device too.
const ORDER_PLATFORM: u64 = 1 << 36;

const MAX_QUEUE_SIZE: u16 = 1024;
/// Limits the total size of a queue's buffers. It shortens the queue only if frames are larger than
/// the usual jumbo size.
const MAX_QUEUE_BYTES: usize = 10 << 20;
const CONFIG_READ_TRIES: usize = 8;
/// About a second's worth, for where there is no clock.
const RESET_READS: usize = 1 << 20;

/// The register that tells the device about new buffers in one queue.
pub struct Doorbell {
    block: Registers,
    offset: usize,
    queue: u16,
}

impl Doorbell {
    #[inline]
    pub fn ring(&self) {
        // SAFETY: the device follows only the queue's descriptors, which name its own buffers.
        unsafe { self.block.write(self.offset, self.queue) }
    }
}

/// Dropping it resets the device and frees the memory of its queues.
pub struct Transport {
    common: Registers,
    doorbells: Registers,
    doorbell_stride: usize,
    pub device: Registers,
    pub features: u64,
    memory: SpinMutex<Vec<ContiguousBuffer>>,
}

/// Finds and maps a register block. Also returns its capability's offset in configuration space.
fn find_block(function: &impl PciFunction, kind: u8) -> Result<(u16, Registers), VirtioError> {
    let mut capabilities = capabilities(|offset| function.read_config(offset), VENDOR_CAPABILITY);
    let found = capabilities.find_map(|capability| {
        let word = |index: u16| function.read_config(capability + 4 * index);
        let map = || function.map_bar(word(1) as u8, word(2).into(), word(3) as usize);
        Some((capability, ((word(0) >> 24) as u8 == kind).then(map)??))
    });
    found.ok_or(VirtioError::LegacyOnly)
}

impl Transport {
    /// Resets the device, and negotiates whichever of the `wanted` features it offers.
    pub fn open(
        function: &impl PciFunction,
        platform: &impl Platform,
        wanted: u64,
    ) -> Result<Self, VirtioError> {
        let (_, common) = find_block(function, COMMON_BLOCK)?;
        let (capability, doorbells) = find_block(function, DOORBELL_BLOCK)?;
        let (_, device) = find_block(function, DEVICE_BLOCK)?;
        if common.size() < common::LEN {
            return Err(VirtioError::Faulty("has too few registers"));
        }
        if !function.enable_interrupt(0) {
            return Err(VirtioError::NoInterrupt);
        }
        let doorbell_stride = function.read_config(capability + 16) as usize;
        let memory = SpinMutex::default();
        let mut transport =
            Self { common, doorbells, doorbell_stride, device, features: 0, memory };

        transport.set_status(0);
        let deadline = platform.after(Duration::from_secs(1));
        while transport.status() != 0 {
            if platform.now() > deadline {
                return Err(VirtioError::Faulty("does not finish its reset"));
            }
        }
        transport.add_status(ACKNOWLEDGE);
        transport.add_status(DRIVER);
        let always = EVENT_INDEX | VERSION_1 | ACCESS_PLATFORM | ORDER_PLATFORM;
        transport.negotiate(wanted | always).inspect_err(|_| transport.give_up())?;
        Ok(transport)
    }

    fn negotiate(&mut self, wanted: u64) -> Result<(), VirtioError> {
        for half in 0..2u32 {
            // SAFETY: the feature registers start no DMA.
            unsafe {
                self.common.write(common::DEVICE_FEATURE_SELECT, half);
                let agreed = self.common.read::<u32>(common::DEVICE_FEATURE)
                    & (wanted >> (32 * half)) as u32;
                self.common.write(common::DRIVER_FEATURE_SELECT, half);
                self.common.write(common::DRIVER_FEATURE, agreed);
                self.features |= u64::from(agreed) << (32 * half);
            }
        }
        if self.features & VERSION_1 == 0 {
            return Err(VirtioError::LegacyOnly);
        }
        self.add_status(FEATURES_OK);
        if self.status() & FEATURES_OK == 0 {
            return Err(VirtioError::Faulty("refuses the features that it offered"));
        }
        Ok(())
    }

    /// Sets up a queue with a buffer of `buffer_len` bytes for each descriptor. `vector` is its MSI-X
    /// entry. The queue must not outlive the transport.
    pub fn create_queue(
        &self,
        (index, vector): (u16, u16),
        platform: &impl Platform,
        buffer_len: usize,
        device_writes: bool,
    ) -> Result<(Queue, Doorbell), VirtioError> {
        // SAFETY: selecting a queue starts no DMA.
        unsafe { self.common.write(common::QUEUE_SELECT, index) };
        let affordable = (MAX_QUEUE_BYTES / buffer_len).min(MAX_QUEUE_SIZE.into());
        let size = self.common.read::<u16>(common::QUEUE_SIZE).min(1 << affordable.ilog2());
        let offset =
            usize::from(self.common.read::<u16>(common::QUEUE_DOORBELL)) * self.doorbell_stride;
        if !size.is_power_of_two()
            || !offset.is_multiple_of(2)
            || offset + 2 > self.doorbells.size()
        {
            return Err(VirtioError::Faulty("describes an impossible queue"));
        }
        let allocate = |len| {
            let buffer = ContiguousBuffer::new(platform, len)?;
            let memory = DmaMemory { start: buffer.start(), bus_address: buffer.bus_address() };
            self.memory.lock().push(buffer);
            Ok(memory)
        };
        let event_index = self.features & EVENT_INDEX != 0;
        // SAFETY: the transport keeps the buffers, and each user of a queue keeps the transport.
        let queue = unsafe { Queue::new(allocate, size, buffer_len, device_writes, event_index)? };

        // SAFETY: the addresses are those of the queue's rings, which are freed only after a reset.
        unsafe {
            self.common.write(common::QUEUE_SIZE, size);
            self.common.write(common::QUEUE_VECTOR, vector);
            for (ring, address) in queue.bus_addresses().into_iter().enumerate() {
                self.common.write(common::QUEUE_ADDRESSES + 8 * ring, address as u32);
                self.common.write(common::QUEUE_ADDRESSES + 8 * ring + 4, (address >> 32) as u32);
            }
            self.common.write(common::QUEUE_ENABLE, 1u16);
        }
        if self.common.read::<u16>(common::QUEUE_VECTOR) != vector {
            return Err(VirtioError::NoInterrupt);
        }
        Ok((queue, Doorbell { block: self.doorbells, offset, queue: index }))
    }

    /// Reads the device-specific configuration, and retries if it changed meanwhile (section
    /// 2.5.1).
    pub fn read_config<T>(&self, read: impl Fn(Registers) -> T) -> Result<T, VirtioError> {
        let generation = || self.common.read::<u8>(common::CONFIG_GENERATION);
        let attempt = |_| {
            let before = generation();
            let value = read(self.device);
            (generation() == before).then_some(value)
        };
        let value = (0..CONFIG_READ_TRIES).find_map(attempt);
        value.ok_or(VirtioError::Faulty("keeps changing its configuration"))
    }

    pub fn start(&self) {
        self.add_status(DRIVER_OK);
    }

    /// Tells the device that initialisation has failed.
    pub fn give_up(&self) {
        self.add_status(FAILED);
    }

    fn add_status(&self, bit: u8) {
        self.set_status(self.status() | bit);
    }

    fn status(&self) -> u8 {
        self.common.read(common::STATUS)
    }

    fn set_status(&self, status: u8) {
        // SAFETY: a running device uses only the queues that `create_queue` gave it.
        unsafe { self.common.write(common::STATUS, status) }
    }
}

impl Drop for Transport {
    fn drop(&mut self) {
        self.set_status(0);
        if !(0..RESET_READS).any(|_| self.status() == 0) {
            // The device may still write to its buffers.
            core::mem::forget(core::mem::take(self.memory.get_mut()));
        }
    }
}
