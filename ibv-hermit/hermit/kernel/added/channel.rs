//! The channel to the launcher, for the program's output, its files and its exit status.
//!
//! It is port 1 of a virtio-serial device, which takes a whole buffer at a time where the serial
//! port takes a byte. The kernel frames all that is written, so no output can pass for a message of
//! its own. `qemu/src/vm/channel.rs` has the other end. The image builder adds this file to the
//! kernel as `syscalls::channel`.
#![deny(clippy::all, unused)]

use core::hint::spin_loop;
use core::ptr;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::fence;

use hermit_sync::{InterruptTicketMutex, OnceCell};
use x86_64::instructions::port::Port;

use crate::arch::kernel::apic::monitor;
use crate::arch::mm::paging;

/// Set by the launcher. Without it a virtio-serial device is somebody else's.
const VARIABLE: &str = "IBV_HERMIT_CHANNEL";

/// A frame is one of these bytes, the payload's length in 16 bits, and the payload.
#[derive(Clone, Copy)]
pub(crate) enum Frame {
    Stdout = 1,
    Stderr = 2,
    Listening = 3,
    Exit = 4,
    File = 5,
    Stack = 6,
}
const HEADER_LEN: usize = 3;
const MAX_FRAME_LEN: usize = 2048;

const PCI_ADDRESS_PORT: u16 = 0xcf8;
const PCI_DATA_PORT: u16 = 0xcfc;
/// The device is 00:1e.0.
const PCI_ADDRESS: u32 = 1 << 31 | 0x1e << 11;
const PCI_COMMAND: u32 = 0x04;
const PCI_BAR0: u32 = 0x10;
/// I/O ports and DMA on, interrupt off.
const PCI_ENABLE: u32 = 1 | 1 << 2 | 1 << 10;
const VIRTIO_SERIAL_ID: u32 = 0x1003_1af4;

// The registers of virtio's legacy interface, which needs no mapping.
const DRIVER_FEATURES: u16 = 4;
const QUEUE_PAGE: u16 = 8;
const QUEUE_SIZE: u16 = 12;
const QUEUE_SELECT: u16 = 14;
const QUEUE_NOTIFY: u16 = 16;
const DEVICE_STATUS: u16 = 18;
const DRIVER_FOUND: u8 = 1 | 2;
const DRIVER_OK: u8 = 4;
const MULTIPORT: u32 = 1 << 1;
/// Port 1's. Port 0 is a console, whose output QEMU drops when the reader is slow.
const TRANSMIT_QUEUE: u16 = 5;
const NO_INTERRUPT: u16 = 1;
const PAGE_SIZE: usize = 4096;

#[repr(C)]
struct Descriptor {
    address: u64,
    len: u32,
    flags: u16,
    next: u16,
}

/// The start of the available ring, and of the used ring.
#[repr(C)]
struct Ring {
    flags: u16,
    index: u16,
}

/// A split virtqueue with one buffer. Every entry of the available ring is 0, the only descriptor.
struct Channel {
    ports: u16,
    descriptor: *mut Descriptor,
    available: *mut Ring,
    used: *mut Ring,
    buffer: *mut u8,
}

// SAFETY: the queue belongs to the channel alone.
unsafe impl Send for Channel {}

static CHANNEL: OnceCell<InterruptTicketMutex<Channel>> = OnceCell::new();

impl Channel {
    /// # Safety
    /// Nothing else uses PCI yet.
    unsafe fn open() -> Self {
        // SAFETY: the device is identified before it is written to, and the queue is fresh memory,
        // which is contiguous in physical addresses too.
        unsafe {
            let config = |register| {
                Port::new(PCI_ADDRESS_PORT).write(PCI_ADDRESS | register);
                Port::<u32>::new(PCI_DATA_PORT)
            };
            assert_eq!(config(0).read(), VIRTIO_SERIAL_ID, "{VARIABLE} is set without its device");
            config(PCI_COMMAND).write(PCI_ENABLE);
            let ports = config(PCI_BAR0).read() as u16 & !3;

            Port::new(ports + DEVICE_STATUS).write(DRIVER_FOUND);
            Port::new(ports + DRIVER_FEATURES).write(MULTIPORT);
            Port::new(ports + QUEUE_SELECT).write(TRANSMIT_QUEUE);
            // On this interface the device dictates the size, and QEMU's releases differ in it.
            let size = usize::from(Port::<u16>::new(ports + QUEUE_SIZE).read());
            let available = size * size_of::<Descriptor>();
            let used = (available + 6 + 2 * size).next_multiple_of(PAGE_SIZE);
            let buffer = used + 6 + 8 * size;
            let len = (buffer + MAX_FRAME_LEN).next_multiple_of(PAGE_SIZE);

            let memory = crate::mm::allocate(len, true);
            let physical = paging::virtual_to_physical(memory).expect("it is mapped").as_u64();
            let start = memory.as_mut_ptr::<u8>();
            start.write_bytes(0, len);
            let channel = Self {
                ports,
                descriptor: start.cast(),
                available: start.add(available).cast(),
                used: start.add(used).cast(),
                buffer: start.add(buffer),
            };
            (*channel.descriptor).address = physical + buffer as u64;
            (*channel.available).flags = NO_INTERRUPT;

            Port::new(ports + QUEUE_PAGE).write((physical / PAGE_SIZE as u64) as u32);
            Port::new(ports + DEVICE_STATUS).write(DRIVER_FOUND | DRIVER_OK);
            channel
        }
    }

    /// Returns when QEMU has passed the frame on, so an exit loses nothing.
    fn send(&mut self, frame: &[u8]) {
        // SAFETY: the device reads the queue only between the notification and its used index.
        unsafe {
            let buffer = core::slice::from_raw_parts_mut(self.buffer, MAX_FRAME_LEN);
            buffer[..frame.len()].copy_from_slice(frame);
            (*self.descriptor).len = frame.len() as u32;
            let index = (*self.available).index.wrapping_add(1);
            fence(SeqCst);
            ptr::write_volatile(&raw mut (*self.available).index, index);
            Port::new(self.ports + QUEUE_NOTIFY).write(TRANSMIT_QUEUE);
            while ptr::read_volatile(&raw const (*self.used).index) != index {
                spin_loop();
            }
            fence(SeqCst);
        }
    }
}

/// Opens the channel if there is a launcher. It runs before the program.
pub(crate) fn init() {
    if crate::env::var(VARIABLE).is_some() {
        // SAFETY: the kernel has no PCI code, and the program has not started.
        CHANNEL.get_or_init(|| InterruptTicketMutex::new(unsafe { Channel::open() }));
    }
}

pub(crate) fn is_open() -> bool {
    CHANNEL.get().is_some()
}

/// Whether standard input is the serial port. Otherwise it is empty.
pub(crate) fn has_input() -> bool {
    !is_open() && !monitor::is_present()
}

/// Returns false if there is no launcher.
pub(crate) fn send(kind: Frame, payload: &[u8]) -> bool {
    let Some(channel) = CHANNEL.get() else { return false };
    // It is filled outside the lock, which the exit after a bad pointer needs.
    let mut frame = [0; MAX_FRAME_LEN];
    for piece in payload.chunks(MAX_FRAME_LEN - HEADER_LEN) {
        let [low, high] = (piece.len() as u16).to_le_bytes();
        let frame = &mut frame[..HEADER_LEN + piece.len()];
        frame[..HEADER_LEN].copy_from_slice(&[kind as u8, low, high]);
        frame[HEADER_LEN..].copy_from_slice(piece);
        channel.lock().send(frame);
    }
    true
}

/// Tells the launcher, if there is one, that the program is ready for a client.
#[unsafe(no_mangle)]
pub extern "C" fn sys_program_listening() {
    send(Frame::Listening, &[0]);
}

/// Tells the launcher of a change to a file, in one frame. Returns false if there is no launcher.
///
/// # Safety
/// `start` has `len` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sys_program_change_file(start: *const u8, len: usize) -> bool {
    // SAFETY: the caller's promise.
    send(Frame::File, unsafe { core::slice::from_raw_parts(start, len) })
}
