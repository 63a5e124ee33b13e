//! The recordings in `tests/captures`: stock perftest between two Linux guests.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use pcap_file::pcap::PcapReader;
use smoltcp::wire::{EthernetFrame, EthernetProtocol, IpProtocol, Ipv4Packet, TcpPacket};

use crate::Side;

/// The path of a file among the captures.
pub fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../captures").join(name)
}

/// The name of every recording.
pub fn names() -> Vec<String> {
    let files = fs::read_dir(path(""))
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap());
    files.filter_map(|file| file.strip_suffix(".pcap").map(String::from)).collect()
}

/// Every frame of a recording.
pub fn frames(name: &str) -> Vec<Vec<u8>> {
    let mut reader = PcapReader::new(File::open(path(&format!("{name}.pcap"))).unwrap()).unwrap();
    std::iter::from_fn(|| Some(reader.next_packet()?.unwrap().data.into_owned())).collect()
}

/// The handshake messages that one side sent, without the `done` that nobody reads.
pub fn messages(name: &str, side: Side) -> Vec<Vec<u8>> {
    let segment = |frame: &Vec<u8>| {
        let frame = EthernetFrame::new_checked(frame)
            .ok()
            .filter(|frame| frame.ethertype() == EthernetProtocol::Ipv4)?;
        let ip = Ipv4Packet::new_checked(frame.payload()).ok()?;
        let tcp = TcpPacket::new_checked(ip.payload())
            .ok()
            .filter(|_| ip.next_header() == IpProtocol::Tcp)?;
        let message = tcp.payload().strip_suffix(b"done\0").unwrap_or(tcp.payload());
        (ip.src_addr() == side.endpoint().ip && !message.is_empty())
            .then(|| (tcp.seq_number(), message.to_vec()))
    };
    let mut segments: Vec<_> = frames(name).iter().filter_map(segment).collect();
    segments.dedup_by_key(|(sequence, _)| *sequence);
    segments.into_iter().map(|(_, message)| message).collect()
}
