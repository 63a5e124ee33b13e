//! Plays QEMU and a guest's driver: sets up a card over vhost-user, and writes its rings by hand.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::thread;
use std::time::{Duration, Instant};

use hermit_perftest_switch::{Protocol, Switch};
use rustix::fs::{MemfdFlags, memfd_create};
use vhost::vhost_user::{Frontend, VhostUserFrontend, VhostUserProtocolFeatures};
use vhost::{VhostBackend, VhostUserMemoryRegionInfo, VringConfigData};
use vm_memory::{Bytes, FileOffset, GuestAddress, GuestMemoryMmap};
use vmm_sys_util::eventfd::{EFD_NONBLOCK, EventFd};

pub const RING_SIZE: u16 = 8;
pub const RECEIVE: usize = 0;
pub const TRANSMIT: usize = 1;
pub const HAS_NEXT: u16 = 1;
pub const WRITABLE: u16 = 2;
pub const BUFFER_LEN: u32 = 2048;
pub const MEMORY_LEN: u64 = 1 << 20;
/// The offsets of a queue's parts in its area of memory, which starts with the descriptors.
pub const AVAILABLE: u64 = 0x100;
pub const USED: u64 = 0x200;
const BUFFERS: u64 = 0x1000;
const HEADER_LEN: usize = 12;
/// Where QEMU says that it has the memory.
const QEMU_ADDRESS: u64 = 0x7000_0000;
const TIMEOUT: Duration = Duration::from_secs(60);

pub fn wait_for<T>(mut ready: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + TIMEOUT;
    loop {
        if let Some(value) = ready() {
            return value;
        }
        assert!(Instant::now() < deadline, "nothing has come");
        thread::sleep(Duration::from_micros(200));
    }
}

pub fn area(queue: usize) -> u64 {
    (queue as u64 + 1) << 16
}

struct Queue {
    doorbell: EventFd,
    interrupt: EventFd,
    offered: u16,
    taken: u16,
}

pub struct Guest {
    _qemu: Frontend,
    memory: GuestMemoryMmap,
    queues: Vec<Queue>,
}

impl Guest {
    /// It has offered no receive buffer yet.
    pub fn boot(switch: &Switch, pairs: usize) -> Self {
        let file = File::from(memfd_create("guest", MemfdFlags::CLOEXEC).unwrap());
        file.set_len(MEMORY_LEN).unwrap();
        let socket = switch.connect(Protocol::VhostUser).unwrap();
        let mut qemu = Frontend::from_stream(socket, 2 * pairs as u64);
        let features = qemu.get_features().unwrap();
        qemu.get_protocol_features().unwrap();
        qemu.set_protocol_features(VhostUserProtocolFeatures::MQ).unwrap();
        qemu.set_features(features).unwrap();
        let region = VhostUserMemoryRegionInfo {
            memory_size: MEMORY_LEN,
            userspace_addr: QEMU_ADDRESS,
            mmap_handle: file.as_raw_fd(),
            ..Default::default()
        };
        qemu.set_mem_table(&[region]).unwrap();
        let start_queue = |index| {
            let [doorbell, interrupt] = [(); 2].map(|()| EventFd::new(EFD_NONBLOCK).unwrap());
            let start = QEMU_ADDRESS + area(index);
            let layout = VringConfigData {
                queue_max_size: RING_SIZE,
                queue_size: RING_SIZE,
                desc_table_addr: start,
                avail_ring_addr: start + AVAILABLE,
                used_ring_addr: start + USED,
                ..Default::default()
            };
            qemu.set_vring_num(index, RING_SIZE).unwrap();
            qemu.set_vring_addr(index, &layout).unwrap();
            qemu.set_vring_call(index, &interrupt).unwrap();
            qemu.set_vring_kick(index, &doorbell).unwrap();
            qemu.set_vring_enable(index, true).unwrap();
            Queue { doorbell, interrupt, offered: 0, taken: 0 }
        };
        let queues = (0..2 * pairs).map(start_queue).collect();
        // The answer shows that all the requests before it have been handled.
        qemu.get_features().unwrap();
        let range = (GuestAddress(0), MEMORY_LEN as usize, Some(FileOffset::new(file, 0)));
        Self {
            _qemu: qemu,
            memory: GuestMemoryMmap::from_ranges_with_files([range]).unwrap(),
            queues,
        }
    }

    pub fn poke(&self, address: u64, bytes: &[u8]) {
        self.memory.write_slice(bytes, GuestAddress(address)).unwrap();
    }

    fn peek<T: vm_memory::ByteValued>(&self, address: u64) -> T {
        self.memory.read_obj(GuestAddress(address)).unwrap()
    }

    pub fn describe(
        &self,
        queue: usize,
        index: u16,
        (address, len): (u64, u32),
        flags: u16,
        next: u16,
    ) {
        let fields = [
            &address.to_le_bytes()[..],
            &len.to_le_bytes(),
            &flags.to_le_bytes(),
            &next.to_le_bytes(),
        ];
        self.poke(area(queue) + 16 * u64::from(index), &fields.concat());
    }

    pub fn buffer(queue: usize, index: u16) -> u64 {
        area(queue) + BUFFERS + u64::from(index) * u64::from(BUFFER_LEN)
    }

    pub fn offer(&mut self, queue: usize, head: u16) {
        let position = u64::from(self.queues[queue].offered % RING_SIZE);
        self.poke(area(queue) + AVAILABLE + 4 + 2 * position, &head.to_le_bytes());
        self.queues[queue].offered += 1;
        let index = GuestAddress(area(queue) + AVAILABLE + 2);
        self.memory
            .store(self.queues[queue].offered, index, std::sync::atomic::Ordering::SeqCst)
            .unwrap();
        self.ring(queue);
    }

    pub fn ring(&self, queue: usize) {
        self.queues[queue].doorbell.write(1).unwrap();
    }

    pub fn interrupts(&self, queue: usize) -> u64 {
        self.queues[queue].interrupt.read().unwrap_or(0)
    }

    fn used(&self, queue: usize) -> u16 {
        let index = GuestAddress(area(queue) + USED + 2);
        self.memory.load(index, std::sync::atomic::Ordering::Acquire).unwrap()
    }

    /// Waits for room in the first transmit queue.
    pub fn send(&mut self, frame: &[u8]) {
        let offered = self.queues[TRANSMIT].offered;
        wait_for(|| (offered - self.used(TRANSMIT) < RING_SIZE).then_some(()));
        let index = offered % RING_SIZE;
        let buffer = Self::buffer(TRANSMIT, index);
        self.poke(buffer + HEADER_LEN as u64, frame);
        self.describe(TRANSMIT, index, (buffer, (HEADER_LEN + frame.len()) as u32), 0, 0);
        self.offer(TRANSMIT, index);
    }

    /// Offers one buffer, and waits for its frame.
    pub fn receive(&mut self, queue: usize) -> Vec<u8> {
        let buffer = Self::buffer(queue, 0);
        self.describe(queue, 0, (buffer, BUFFER_LEN), WRITABLE, 0);
        self.offer(queue, 0);
        let taken = self.queues[queue].taken;
        wait_for(|| (self.used(queue) != taken).then_some(()));
        self.queues[queue].taken += 1;
        let len: u32 = self.peek(area(queue) + USED + 8 + 8 * u64::from(taken % RING_SIZE));
        (HEADER_LEN as u64..len.into()).map(|offset| self.peek(buffer + offset)).collect()
    }
}
