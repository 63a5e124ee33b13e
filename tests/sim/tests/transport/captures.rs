//! Our wire formats against Linux's own packets.

use hermit_perftest_sim::rig::path_to;
use hermit_perftest_sim::{Side, captures};
use ibv_hermit_roce::crc::Crc;
use ibv_hermit_roce::wire::{Packet, Rejection, Route, Service};

fn linux_packets() -> Vec<Vec<u8>> {
    let frames = captures::names().into_iter().flat_map(|name| captures::frames(&name));
    frames
        .filter(|frame| {
            frame[12..14] == [8, 0] && frame[23] == 17 && frame[36..38] == 4791u16.to_be_bytes()
        })
        .collect()
}

#[test]
fn every_icrc_of_linux_is_right_by_every_routine() {
    let frames = linux_packets();
    assert!(frames.len() > 300, "{} packets", frames.len());
    for (frame, routine) in frames.iter().flat_map(|frame| Crc::ALL.map(|routine| (frame, routine)))
    {
        assert!(Packet::parse(frame, routine).is_ok(), "{routine:?}: {frame:02x?}");
    }
}

#[test]
fn the_icrc_covers_every_byte_but_those_that_routers_change() {
    let frame = linux_packets().into_iter().max_by_key(Vec::len).unwrap();
    let survives = |position: &usize| {
        let mut changed = frame.clone();
        changed[*position] ^= 0x10;
        Packet::parse(&changed, Crc::Shift).is_ok()
    };
    let tos = 15;
    let ttl = 22;
    let ip_checksum = 24;
    let udp_checksum = 40;
    let congestion = 46;
    let expected =
        [tos, ttl, ip_checksum, ip_checksum + 1, udp_checksum, udp_checksum + 1, congestion];
    assert_eq!((14..frame.len()).filter(survives).collect::<Vec<_>>(), expected);
    assert_eq!(
        Packet::parse(&frame[..frame.len() - 1], Crc::Table).unwrap_err(),
        Rejection::Damaged
    );
}

#[test]
fn we_would_have_sent_the_same_transport_bytes() {
    let route =
        Route::new(Side::Client.endpoint(), Side::Server.endpoint(), &path_to(Side::Server), 0);
    let mut opcodes = std::collections::BTreeSet::new();
    for frame in linux_packets() {
        let Packet { header, payload, .. } = Packet::parse(&frame, Crc::Table).unwrap();
        let mut ours = vec![0xee; 2000];
        let fill = |out: &mut [u8]| {
            out.copy_from_slice(payload);
            Ok::<(), ()>(())
        };
        let len = route.emit(&mut ours, Crc::Table, &header, payload.len(), fill).unwrap();
        // Soft-RoCE never sets MigReq. We set it on connected QPs, as cards do.
        ours[43] ^= if header.opcode.is_of(Service::Ud) { 0 } else { 0x40 };
        assert_eq!(ours[42..len - 4], frame[42..frame.len() - 4], "{header:?}");
        opcodes.insert(header.opcode.0);
    }
    assert!(opcodes.len() >= 20, "{opcodes:?}");
}
