//! A Hermit guest's channel: a virtio-serial port on which its kernel frames the program's output.
//!
//! `ibv-hermit/hermit/kernel/added/channel.rs` has the other end.

use std::io::{BufReader, Read};
use std::os::unix::net::UnixStream;

use anyhow::Result;

use super::backtrace;
use super::records::Decoder;
use crate::spec::{Event, FileChange};
use crate::vm::Launch;

/// Tells the kernel to open the channel. It goes first on the kernel's command line.
pub const KERNEL_WORD: &str = "env=IBV_HERMIT_CHANNEL=1";

/// Without `ioeventfd` QEMU writes a frame at once, and needs no second thread for it.
const DEVICE: &str =
    "virtio-serial-pci,addr=0x1e,max_ports=2,vectors=0,disable-modern=on,ioeventfd=off";

// A frame is one of these bytes, the payload's length in 16 bits, and the payload.
const STDOUT: u8 = 1;
const STDERR: u8 = 2;
const LISTENING: u8 = 3;
const EXIT: u8 = 4;
const FILE: u8 = 5;
const STACK: u8 = 6;

/// More than the kernel sends.
const MOST_STACK_BYTES: usize = 1 << 20;

/// The launcher's end.
pub struct Channel {
    socket: UnixStream,
    is_app: bool,
    /// The ELF file that a backtrace takes its names from.
    program: Vec<u8>,
}

impl Channel {
    /// Gives a guest the device.
    pub fn attach(launch: &mut Launch, is_app: bool, program: &[u8]) -> Result<()> {
        let socket = launch.socket_chardev("channel")?;
        launch.command.args(["-device", DEVICE, "-device", "virtserialport,nr=1,chardev=channel"]);
        launch.channel = Some(Self { socket, is_app, program: program.into() });
        Ok(())
    }

    /// Passes on events until QEMU ends. Returns the program's exit status, if it got that far.
    pub(super) fn relay(self, sink: &impl Fn(Event)) -> Option<u8> {
        let mut reader = BufReader::new(self.socket);
        let [mut stdout, mut stderr] = [(); 2].map(|()| Decoder::new(Event::Remark));
        let mut status = None;
        let mut stack = Vec::new();
        // Our programs write lines with the marks of `--records`, and a user's program anything.
        let is_app = self.is_app;
        while let Some((kind, payload)) = read_frame(&mut reader) {
            match (kind, is_app) {
                (STDOUT, false) => stdout.feed(&payload, sink),
                (STDERR, false) => stderr.feed(&payload, sink),
                (STDOUT, true) => sink(Event::RawOutput(payload)),
                (STDERR, true) => sink(Event::RawError(payload)),
                (FILE, _) => file_change(&payload).into_iter().for_each(sink),
                (STACK, _) if stack.len() < MOST_STACK_BYTES => stack.extend(payload),
                (LISTENING, _) => sink(Event::Listening),
                (EXIT, _) => status = status.or(payload.first().copied()),
                _ => {}
            }
        }
        stdout.finish(sink);
        stderr.finish(sink);
        for line in backtrace::describe(&self.program, &stack) {
            sink(if is_app { Event::RawError((line + "\n").into()) } else { Event::Remark(line) });
        }
        status
    }
}

fn read_frame(reader: &mut impl Read) -> Option<(u8, Vec<u8>)> {
    let mut header = [0; 3];
    reader.read_exact(&mut header).ok()?;
    let [kind, low, high] = header;
    let mut payload = vec![0; u16::from_le_bytes([low, high]).into()];
    reader.read_exact(&mut payload).ok()?;
    Some((kind, payload))
}

/// `ibv-hermit/system/src/hermit/files/output.rs` has the format.
fn file_change(payload: &[u8]) -> Option<Event> {
    let (&[kind, ref offset @ .., name_len], rest) = payload.split_first_chunk::<10>()?;
    let (name, data) = rest.split_at_checked(name_len.into())?;
    let change = match kind {
        1 => FileChange::Truncate,
        2 => FileChange::Touch,
        3 => FileChange::CreateNew,
        4 => FileChange::Write(u64::from_le_bytes(*offset), data.into()),
        5 => FileChange::Append(data.into()),
        6 => FileChange::Remove,
        7 => FileChange::MakeFolder,
        8 => FileChange::Rename(String::from_utf8_lossy(data).into()),
        _ => return None,
    };
    Some(Event::OutputFile(String::from_utf8_lossy(name).into(), change))
}
