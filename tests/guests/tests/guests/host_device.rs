//! The software device in this process, on a Unix socket: the library without the image around it.

use std::io::{BufReader, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use hermit_perftest::spec::mac_for;
use hermit_perftest_launch::{Cidr, Settings};
use hermit_perftest_switch::framing;
use ibv_hermit::platform::{Clock, Cycles, IdlePolicy};
use ibv_hermit::{Context, Mac};
use ibv_hermit_hal::Platform;
use ibv_hermit_hal::ethernet::{FrameSink, Nic, max_frame_len};
use ibv_hermit_soft::SoftDevice;

const MTU: u16 = 1500;

pub type HostDevice = SoftDevice<SocketNic, HostPlatform>;

/// It has a client's address.
pub fn open(socket: &Path) -> Context<HostDevice> {
    let stream = UnixStream::connect(socket).unwrap();
    let (sender, frames) = mpsc::channel();
    let this_thread = thread::current();
    let mut reader = BufReader::new(stream.try_clone().unwrap());
    thread::spawn(move || {
        while framing::read(&mut reader).is_ok_and(|frame| sender.send(frame).is_ok()) {
            this_thread.unpark();
        }
    });
    let nic = SocketNic { stream, frames, buffer: vec![0; max_frame_len(MTU)] };
    let ip = Settings::default().ip_config(Some(Cidr::SERVER.address.into())).unwrap();
    Context::new(SoftDevice::new(nic, HostPlatform(Instant::now()), ip, IdlePolicy::Halt).unwrap())
}

pub struct HostPlatform(Instant);

impl Clock for HostPlatform {
    fn now(&self) -> Cycles {
        self.0.elapsed().as_nanos() as u64
    }

    fn hz(&self) -> u64 {
        1_000_000_000
    }
}

// SAFETY: it hands out no DMA memory.
unsafe impl Platform for HostPlatform {
    fn halt(&self, deadline: Cycles) {
        thread::park_timeout(Duration::from_nanos(deadline.saturating_sub(self.now())));
    }
}

pub struct SocketNic {
    stream: UnixStream,
    frames: Receiver<Vec<u8>>,
    buffer: Vec<u8>,
}

impl FrameSink for SocketNic {
    fn buffer(&mut self) -> Option<&mut [u8]> {
        Some(&mut self.buffer)
    }

    fn commit(&mut self, len: usize) {
        self.stream
            .write_all(&[&(len as u32).to_be_bytes(), &self.buffer[..len]].concat())
            .unwrap();
    }
}

impl Nic for SocketNic {
    fn mac(&self) -> Mac {
        mac_for(Cidr::CLIENT.address)
    }

    fn mtu(&self) -> u16 {
        MTU
    }

    fn link_up(&self) -> bool {
        true
    }

    fn receive<R>(&mut self, consume: impl FnOnce(&mut [u8]) -> R) -> Option<R> {
        self.frames.try_recv().ok().map(|mut frame| consume(&mut frame))
    }

    fn flush(&mut self) {}

    fn drained(&mut self) -> bool {
        true
    }

    /// A frame that has come since the last halt makes the next one return at once.
    fn arm(&mut self, for_room: bool) -> bool {
        !for_room
    }

    fn shut_down(&mut self) {}
}

impl Drop for SocketNic {
    fn drop(&mut self) {
        _ = self.stream.shutdown(Shutdown::Both);
    }
}
