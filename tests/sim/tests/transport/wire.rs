//! Frames byte by byte, against the layouts of the InfiniBand architecture and its RoCEv2 annex.

use hermit_perftest_sim::Side;
use hermit_perftest_sim::rig::{forge, path_to};
use ibv_hermit::{Path, RemoteAddress};
use ibv_hermit_roce::crc::Crc;
use ibv_hermit_roce::wire::{
    Header, Nak, Opcode, Packet, Psn, Rejection, Route, Station, Syndrome, rnr_delay,
};

use crate::solo::{op, parse};

/// A side's link-local addresses.
pub fn over_ipv6(side: Side) -> Station {
    let mac = side.endpoint().mac;
    Station { mac, ip: mac.link_local().into() }
}

pub fn frame_between(from: Station, to: Station, header: &Header, payload: &[u8]) -> Vec<u8> {
    let route = Route::between(from, to, &path_to(Side::Server), 0).unwrap();
    emit(&route, header, payload, 1500)
}

fn emit(route: &Route, header: &Header, payload: &[u8], room: usize) -> Vec<u8> {
    let mut frame = vec![0xee; room];
    let fill = |out: &mut [u8]| {
        out.copy_from_slice(payload);
        Ok::<(), ()>(())
    };
    let len = route.emit(&mut frame, Crc::Table, header, payload.len(), fill).unwrap();
    frame.truncate(len);
    frame
}

fn hex(text: &str) -> Vec<u8> {
    let digits = text.replace(' ', "");
    let byte = |start| u8::from_str_radix(&digits[start..start + 2], 16).unwrap();
    (0..digits.len()).step_by(2).map(byte).collect()
}

#[derive(Clone, Copy, Debug)]
enum Ip {
    V4,
    V6,
}

impl Ip {
    /// A frame from the client around any transport bytes. `change` comes before the ICRC.
    fn frame(self, transport: &[u8], change: impl Fn(&mut [u8])) -> Vec<u8> {
        let udp_len = 8 + transport.len() + 4;
        let ip = match self {
            Self::V4 => {
                format!("0800 4500 {:04x} 0000 4000 4011 0000 0a4d0002 0a4d0001", 20 + udp_len)
            }
            Self::V6 => {
                let prefix = "fe80 0000 0000 0000 0000 00ff fe00";
                format!("86dd 60000000 {udp_len:04x} 1140 {prefix} 0002 {prefix} 0001")
            }
        };
        let mut frame =
            hex(&format!("020000000001 020000000002 {ip} c000 12b7 {udp_len:04x} 0000"));
        frame.extend(transport);
        change(&mut frame);
        self.sealed(frame)
    }

    /// Appends the ICRC, for which all that a router may change counts as ones.
    fn sealed(self, mut frame: Vec<u8>) -> Vec<u8> {
        let mut masked = frame.clone();
        let variant: &[usize] = match self {
            Self::V4 => &[15, 22, 24, 25, 40, 41, 46],
            Self::V6 => {
                masked[14] |= 0xf;
                &[15, 16, 17, 21, 60, 61, 66]
            }
        };
        variant.iter().for_each(|&offset| masked[offset] = 0xff);
        frame.extend(crc32fast::hash(&[&[0xff; 8], &masked[14..]].concat()).to_le_bytes());
        frame
    }
}

const EMPTY_SEND: [u8; 12] = [4, 0x40, 0xff, 0xff, 0, 0, 0, 0, 0, 0, 0, 0];

fn empty_send() -> Header {
    Header::new(Opcode(op::SEND_ONLY), 0, Psn::new(0))
}

#[test]
fn each_header_has_the_layout_of_the_specification() {
    let base = |opcode| Header::new(Opcode(opcode), 0x81_8283, Psn::new(0x91_9293));
    let target = RemoteAddress { address: 0xa1a2_a3a4_a5a6_a7a8, key: 0xb1b2_b3b4 };
    let cases: [(Header, &[u8], &str); 8] = [
        (Header { solicited: true, ..base(0x04) }, b"\x01", "04f0ffff 00818283 00919293 01000000"),
        (
            Header { ack_request: true, ..base(0x22) },
            b"\x01\x02",
            "2260ffff 00818283 80919293 01020000",
        ),
        (
            Header { qkey: 0xc1c2_c3c4, source_qp: 0xd1_d2d3, immediate: 7, ..base(0x65) },
            b"\x01\x02\x03",
            "6510ffff 00818283 00919293 c1c2c3c4 00d1d2d3 00000007 01020300",
        ),
        (
            Header { srq_number: 0xd1_d2d3, target, length: 9, immediate: 7, ..base(0xab) },
            b"",
            "ab40ffff 00818283 00919293 00d1d2d3 a1a2a3a4a5a6a7a8 b1b2b3b4 00000009 00000007",
        ),
        (
            Header { target, operand: 5, expected: 6, ..base(0x13) },
            b"",
            "1340ffff 00818283 00919293 a1a2a3a4a5a6a7a8 b1b2b3b4 0000000000000005 0000000000000006",
        ),
        (
            Header { msn: 0xe1_e2e3, operand: 5, ..base(0xb2) },
            b"",
            "b240ffff 00818283 00919293 1fe1e2e3 0000000000000005",
        ),
        (
            Header { syndrome: Syndrome::NotReady(14), msn: 1, ..base(0x11) },
            b"",
            "1140ffff 00818283 00919293 2e000001",
        ),
        (
            Header { syndrome: Syndrome::Nak(Nak::RemoteOperation), ..base(0x11) },
            b"",
            "1140ffff 00818283 00919293 63000000",
        ),
    ];
    let [from, to] = [Side::Client, Side::Server].map(over_ipv6);
    let route = Route::between(from, to, &path_to(Side::Server), 0).unwrap();
    for (header, payload, bytes) in cases {
        let frame = Ip::V6.frame(&hex(bytes), |_| {});
        for room in [frame.len(), 1500] {
            assert_eq!(emit(&route, &header, payload, room), frame, "{bytes}");
        }
        for frame in [frame, Ip::V4.frame(&hex(bytes), |_| {})] {
            assert_eq!((parse(&frame).header, parse(&frame).payload), (header, payload));
        }
    }
}

#[test]
fn reserved_bits_are_ignored_and_so_is_limited_membership() {
    let cases = [
        ("0400ffff 00000001 00000002", "04407fff ff000001 7f000002"),
        (
            "6400ffff 00000001 00000002 00000003 00000004",
            "6400ffff 00000001 00000002 00000003 ff000004",
        ),
        ("a400ffff 00000001 00000002 00000003", "a400ffff 00000001 00000002 ff000003"),
    ];
    for (plain, marked) in cases {
        let [plain, marked] =
            [plain, marked].map(|bytes| parse(&Ip::V4.frame(&hex(bytes), |_| {})).header);
        assert_eq!(plain, marked);
    }
}

#[test]
fn impossible_transport_headers_are_damage_even_with_a_right_icrc() {
    let cases = [
        ("version 1", "0401ffff 00000001 00000002"),
        ("version 8", "0408ffff 00000001 00000002"),
        ("another partition", "0400fffe 00000001 00000002"),
        ("half a BTH", "0400ffff 00000001"),
        ("no RETH", "0a00ffff 00000001 00000002"),
        ("padding without a payload", "0410ffff 00000001 00000002"),
        ("a part of a word", "0400ffff 00000001 00000002 0102"),
    ];
    for ((fault, bytes), ip) in cases.into_iter().flat_map(|case| [(case, Ip::V4), (case, Ip::V6)])
    {
        let frame = ip.frame(&hex(bytes), |_| {});
        assert_eq!(Packet::parse(&frame, Crc::Table).err(), Some(Rejection::Damaged), "{fault}");
    }
}

#[test]
fn the_envelope_must_be_plain_udp_to_port_4791_with_lengths_that_agree() {
    use Rejection::{Damaged, NotRoce};

    let cases = [
        (Ip::V4, "another ethertype", 13, 0x06, Some(NotRoce)),
        (Ip::V4, "IP options", 14, 0x46, Some(NotRoce)),
        (Ip::V4, "a first fragment", 20, 0x20, Some(NotRoce)),
        (Ip::V4, "a later fragment", 21, 1, Some(NotRoce)),
        (Ip::V4, "leave to fragment", 20, 0, None),
        (Ip::V4, "TCP", 23, 6, Some(NotRoce)),
        (Ip::V4, "another port", 37, 0xb8, Some(NotRoce)),
        (Ip::V4, "a longer IP packet", 17, 48, Some(Damaged)),
        (Ip::V4, "a shorter UDP packet", 39, 20, Some(Damaged)),
        (Ip::V6, "another ethertype", 13, 0xde, Some(NotRoce)),
        (Ip::V6, "another version", 14, 0x40, Some(NotRoce)),
        (Ip::V6, "a traffic class", 14, 0x6f, None),
        (Ip::V6, "an extension header", 20, 0, Some(NotRoce)),
        (Ip::V6, "another port", 57, 0xb8, Some(NotRoce)),
        (Ip::V6, "a longer IP packet", 19, 28, Some(Damaged)),
        (Ip::V6, "a longer UDP packet", 59, 28, Some(Damaged)),
    ];
    for (ip, what, offset, byte, expected) in cases {
        let frame = ip.frame(&EMPTY_SEND, |frame| frame[offset] = byte);
        assert_eq!(Packet::parse(&frame, Crc::Table).err(), expected, "{ip:?}: {what}");
    }

    for (ip, envelope) in [(Ip::V4, 42), (Ip::V6, 62)] {
        let mut frame = ip.frame(&EMPTY_SEND, |_| {});
        for len in 0..frame.len() {
            let expected = if len < envelope { NotRoce } else { Damaged };
            assert_eq!(Packet::parse(&frame[..len], Crc::Table).err(), Some(expected), "{len}");
        }
        frame.extend([0; 6]);
        assert!(parse(&frame).payload.is_empty(), "Ethernet's padding is no payload");
    }
}

#[test]
fn the_ipv4_checksum_is_right_however_its_sum_carries() {
    let [from, mut to] = [Side::Client, Side::Server].map(Side::endpoint);
    // The other words add up to 0x1_8f8c, so these pass the sum that carries twice.
    for low in (0x7060..0x7090).chain([0, 0xffff]) {
        to.ip = (0xc000_0000 + low).into();
        let frame = emit(&Route::new(from, to, &path_to(Side::Server), 0), &empty_send(), &[], 200);
        let words =
            frame[14..34].as_chunks().0.iter().map(|word| u32::from(u16::from_be_bytes(*word)));
        assert_eq!(words.sum::<u32>() % 0xffff, 0, "{}", to.ip);
    }
    let mut frame = forge(Side::Server, &empty_send(), &[]);
    frame[24..26].fill(0);
    assert_eq!(frame, Ip::V4.frame(&EMPTY_SEND, |_| {}));
}

#[test]
fn the_path_sets_the_ip_header_and_the_source_port() {
    // As in Linux, the port is the label's low 14 bits, xor its high 6, in the range from 0xc000.
    let cases = [(0x9_2345, 7, "6b892345", "e361"), (0, 0xfff0_c005, "6b800000", "c006")];
    for (flow_label, entropy, first_word, port) in cases {
        let path = Path { flow_label, traffic_class: 0xb8, hop_limit: 9, ..path_to(Side::Server) };
        let [from, to] = [Side::Client, Side::Server].map(over_ipv6);
        let route = Route::between(from, to, &path, entropy).unwrap();
        let frame = emit(&route, &empty_send(), &[], 200);
        assert_eq!(frame[14..22], hex(&format!("{first_word} 0018 11 09")));
        assert_eq!(frame[54..56], hex(port));
        assert_eq!(frame, Ip::V6.sealed(frame[..frame.len() - 4].to_vec()));
    }
}

#[test]
fn every_syndrome_and_rnr_delay_is_read_as_the_specification_lists_it() {
    let naks = [Nak::Sequence, Nak::InvalidRequest, Nak::RemoteAccess, Nak::RemoteOperation];
    for byte in 0..=u8::MAX {
        let expected = match (byte >> 5 & 3, byte % 32) {
            (0, _) => Syndrome::Ack,
            (1, code) => Syndrome::NotReady(code),
            (3, code @ ..4) => Syndrome::Nak(naks[usize::from(code)]),
            _ => Syndrome::Reserved,
        };
        assert_eq!(Syndrome::parse(byte), expected, "{byte:#x}");
    }
    let microseconds = [
        655_360, 10, 20, 30, 40, 60, 80, 120, 160, 240, 320, 480, 640, 960, 1280, 1920, 2560, 3840,
        5120, 7680, 10_240, 15_360, 20_480, 30_720, 40_960, 61_440, 81_920, 122_880, 163_840,
        245_760, 327_680, 491_520,
    ];
    assert_eq!(Vec::from_iter((0..32).map(|code| rnr_delay(code).as_micros())), microseconds);
}
