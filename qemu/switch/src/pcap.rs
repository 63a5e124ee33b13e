//! The pcap file format.

use std::io::{self, Write};
use std::time::SystemTime;

use crate::framing::MAX_FRAME_LEN;

/// Microseconds, version 2.4, no time zone, whole frames, Ethernet.
const HEADER: [u32; 6] = [0xa1b2_c3d4, 4 << 16 | 2, 0, 0, MAX_FRAME_LEN as u32, 1];

/// Starts a capture.
pub fn write_header(file: &mut impl Write) -> io::Result<()> {
    file.write_all(HEADER.map(u32::to_le_bytes).as_flattened())
}

/// Adds a frame, with the present time.
pub fn write_frame(file: &mut impl Write, frame: &[u8]) -> io::Result<()> {
    let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let len = frame.len() as u32;
    let header = [time.as_secs() as u32, time.subsec_micros(), len, len].map(u32::to_le_bytes);
    file.write_all(&[header.as_flattened(), frame].concat())
}
