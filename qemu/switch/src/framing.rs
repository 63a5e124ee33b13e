//! QEMU's framing on a stream socket: each frame follows its length, in 32 big-endian bits.

use std::io::{self, Read};

/// The size of QEMU's own buffer for a frame.
pub const MAX_FRAME_LEN: usize = 4096 + 65536;
pub(crate) const PREFIX_LEN: usize = 4;

/// Adds a frame to the bytes that are to be sent.
pub fn append(bytes: &mut Vec<u8>, frame: &[u8]) {
    bytes.extend((frame.len() as u32).to_be_bytes());
    bytes.extend(frame);
}

pub(crate) fn frame_len(prefix: [u8; PREFIX_LEN]) -> io::Result<usize> {
    match u32::from_be_bytes(prefix) as usize {
        len @ ..=MAX_FRAME_LEN => Ok(len),
        len => {
            let message = format!("it announced a frame of {len} bytes");
            Err(io::Error::new(io::ErrorKind::InvalidData, message))
        }
    }
}

/// Waits for the next frame.
pub fn read(stream: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut prefix = [0; PREFIX_LEN];
    stream.read_exact(&mut prefix)?;
    let mut frame = vec![0; frame_len(prefix)?];
    stream.read_exact(&mut frame).map(|()| frame)
}
