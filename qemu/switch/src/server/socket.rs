//! A port whose frames cross a stream socket. It never blocks.

use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;

use crate::framing::{self, MAX_FRAME_LEN, PREFIX_LEN};

/// The port counts as full while this much is unsent.
const MAX_UNSENT: usize = 1 << 16;

pub struct Socket {
    stream: UnixStream,
    incoming: Box<[u8]>,
    /// The part of `incoming` that has been received and not yet taken.
    unread: std::ops::Range<usize>,
    unsent: Vec<u8>,
    failure: Option<io::Error>,
}

impl Socket {
    pub fn new(stream: UnixStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        let incoming = vec![0; 2 * MAX_FRAME_LEN].into();
        Ok(Self { stream, incoming, unread: 0..0, unsent: Vec::new(), failure: None })
    }

    pub fn receive(&mut self, frame: &mut Vec<u8>) -> bool {
        let outcome = self.read_frame(frame);
        let has_frame = outcome.is_ok();
        self.failure = outcome.err().filter(|error| error.kind() != ErrorKind::WouldBlock);
        has_frame
    }

    fn read_frame(&mut self, frame: &mut Vec<u8>) -> io::Result<()> {
        loop {
            if let Some((prefix, rest)) = self.incoming[self.unread.clone()].split_first_chunk()
                && let Some(bytes) = rest.get(..framing::frame_len(*prefix)?)
            {
                bytes.clone_into(frame);
                self.unread.start += PREFIX_LEN + bytes.len();
                return Ok(());
            }
            self.incoming.copy_within(self.unread.clone(), 0);
            self.unread = 0..self.unread.len();
            match self.stream.read(&mut self.incoming[self.unread.end..])? {
                0 => return Err(ErrorKind::UnexpectedEof.into()),
                len => self.unread.end += len,
            }
        }
    }

    pub fn send(&mut self, frame: &[u8]) -> bool {
        let has_room = self.unsent.len() < MAX_UNSENT;
        if has_room {
            framing::append(&mut self.unsent, frame);
        }
        has_room
    }

    /// Returns whether anything was written. Fails once the guest's last frame has been taken.
    pub fn flush(&mut self) -> io::Result<bool> {
        if let Some(failure) = self.failure.take() {
            return Err(failure);
        } else if self.unsent.is_empty() {
            return Ok(false);
        }
        let len = match self.stream.write(&self.unsent) {
            Ok(len) => len,
            Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
            // The guest has gone, but frames that it sent may be left to read.
            Err(_) => self.unsent.len(),
        };
        self.unsent.drain(..len);
        Ok(len > 0)
    }
}
