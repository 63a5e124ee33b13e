//! Which frames reach a queue pair, and how the others are counted.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv6Addr};

use hermit_perftest_sim::Side;
use hermit_perftest_sim::rig::{QKEY, Terms, forge, path_to};
use ibv_hermit::Status::Success;
use ibv_hermit::provider::SrqSpec;
use ibv_hermit::*;
use ibv_hermit_roce::Verdict;
use ibv_hermit_roce::wire::{Header, Station};

use crate::solo::{CQ, Solo, op, parse, peer_of};
use crate::wire::{frame_between, over_ipv6};

const DATAGRAM: u8 = op::UD + op::SEND_ONLY;

/// The packets received, those of them dropped, and the damaged frames.
fn counts(solo: &Solo) -> [u64; 3] {
    let counters = solo.engine.counters();
    [counters.received, counters.dropped, counters.damaged]
}

#[test]
fn a_queue_pair_takes_only_the_opcodes_of_its_transport() {
    let cases: [(_, &[u8]); 6] = [
        (Transport::Rc, &[op::SEND_ONLY, op::ACKNOWLEDGE]),
        (Transport::Uc, &[op::UC + op::SEND_ONLY]),
        (Transport::Ud, &[DATAGRAM]),
        (Transport::XrcSend, &[op::XRC + op::ACKNOWLEDGE]),
        (Transport::XrcReceive, &[op::XRC + op::SEND_ONLY]),
        (Transport::RawPacket, &[]),
    ];
    for (transport, expected) in cases {
        let mut solo = Solo::without_qp();
        let is_taken = |&opcode: &u8| {
            solo.add(solo.spec(transport), Terms::default());
            if !matches!(transport, Transport::XrcSend | Transport::XrcReceive) {
                solo.post_receive(1, 100);
            }
            let dropped = solo.engine.counters().dropped;
            solo.hear(solo.header(opcode, 100, 0), 0);
            solo.engine.counters().dropped == dropped
        };
        let opcodes =
            (0..8).flat_map(|service| [op::SEND_ONLY, op::ACKNOWLEDGE].map(|it| service << 5 | it));
        assert_eq!(Vec::from_iter(opcodes.filter(is_taken)), expected, "{transport:?}");
    }
}

#[test]
fn a_queue_pair_takes_packets_from_rtr_on_until_it_fails() {
    let mut solo = Solo::without_qp();
    solo.qp = solo.engine.create_qp(&solo.spec(Transport::Ud)).unwrap();
    solo.modify(Transition::Init { port: 1, access: Access::empty(), qkey: QKEY }).unwrap();
    solo.post_receive(1, 100);
    solo.hear(solo.header(DATAGRAM, 0, 0), 8);
    assert_eq!(solo.statuses(), []);
    solo.modify(Transition::ReadyToReceive(None)).unwrap();
    solo.hear(solo.header(DATAGRAM, 0, 0), 8);
    assert_eq!(solo.statuses(), [(1, Success)]);

    let mut solo = Solo::new(Transport::Rc);
    solo.modify(Transition::Error).unwrap();
    solo.hear(solo.header(op::WRITE_ONLY, 100, 1), 1);
    assert_eq!((solo.bytes(0, 1), counts(&solo)), (vec![0], [1, 1, 0]));
}

#[test]
fn qp1_answers_to_its_number_alone_and_exists_once() {
    let mut solo = Solo::without_qp();
    let spec = solo.spec(Transport::Management);
    solo.qp = solo.engine.create_qp(&spec).unwrap();
    solo.start(Transport::Ud, Terms::default());
    solo.post_receive(1, 100);
    solo.hear(solo.header(DATAGRAM, 0, 0), 8);
    assert_eq!(solo.statuses(), []);
    solo.hear(Header { qp_number: 1, ..solo.header(DATAGRAM, 0, 0) }, 8);
    assert_eq!(solo.statuses(), [(1, Success)]);

    assert_eq!(solo.engine.create_qp(&spec), Err(Error::Invalid("the port has a QP1 already")));
    solo.engine.destroy_qp(solo.qp);
    assert!(solo.engine.create_qp(&spec).is_ok());
}

#[test]
fn a_connection_takes_only_packets_from_its_peer_to_this_port() {
    let ipv4 = [Side::Client, Side::Server].map(|side| Station::from(side.endpoint()));
    let ipv6 = [Side::Client, Side::Server].map(over_ipv6);
    for (gid_index, [peer, own], other_version, stranger) in
        [(1, ipv4, ipv6, "10.77.0.9"), (0, ipv6, ipv4, "fe80::9")]
    {
        let mut solo = Solo::without_qp();
        solo.qp = solo.engine.create_qp(&solo.spec(Transport::Rc)).unwrap();
        let path = Path::new(peer.ip.into(), gid_index);
        let remote = Peer { path, ..peer_of(solo.qp, Terms::default()) };
        solo.modify(Transition::Init { port: 1, access: Access::all(), qkey: 0 }).unwrap();
        solo.modify(Transition::ReadyToReceive(Some(remote))).unwrap();
        let ip = stranger.parse().unwrap();
        let cases = [
            ([peer, Station { ip, ..own }], [0, 0, 0], 0),
            ([peer, Station { mac: Mac([2; 6]), ..own }], [0, 0, 0], 0),
            ([Station { ip, ..peer }, own], [1, 1, 0], 0),
            (other_version, [2, 2, 0], 0),
            ([peer, own], [3, 2, 0], 0xff),
        ];
        for ([from, to], expected, byte) in cases {
            solo.hear_frame(&frame_between(
                from,
                to,
                &solo.header(op::WRITE_ONLY, 100, 1),
                &[0xff],
            ));
            assert_eq!((counts(&solo), solo.bytes(0, 1)[0]), (expected, byte), "{from:?} {to:?}");
        }
    }
}

#[test]
fn a_damaged_packet_of_any_opcode_is_counted_and_has_no_effect() {
    let mut solo = Solo::new(Transport::Rc);
    for opcode in 0..=op::FETCH_ADD {
        let mut frame = forge(Side::Server, &solo.header(opcode, 100, 0), &[]);
        *frame.last_mut().unwrap() ^= 1;
        assert_eq!(solo.hear_frame(&frame), Verdict::Taken);
    }
    assert_eq!((counts(&solo), solo.sent_psns()), ([0, 0, 21], vec![]));
}

#[test]
fn a_datagram_is_one_send_of_at_most_the_mtu() {
    let mut solo = Solo::new(Transport::Ud);
    solo.post_receive(1, 2000);
    for (opcode, len) in
        [(op::SEND_FIRST, 1024), (op::SEND_LAST, 8), (op::WRITE_ONLY, 8), (op::SEND_ONLY, 1025)]
    {
        solo.hear(solo.header(op::UD + opcode, 0, 8), len);
        assert_eq!(solo.statuses(), [], "opcode {opcode}");
    }
    solo.hear(solo.header(DATAGRAM, 0, 0), 1024);
    assert_eq!((solo.statuses(), counts(&solo)), (vec![(1, Success)], [5, 4, 0]));
}

#[test]
fn a_q_key_with_the_top_bit_stands_for_the_queue_pairs_own() {
    let mut solo = Solo::new(Transport::Ud);
    let handle = solo.create_ah(&path_to(Side::Client));
    let send = solo.request(1, Operation::Send, 8);
    solo.post(
        [0x7fff_ffff, 0x8000_0000]
            .map(|qkey| send.to(Destination::Datagram { handle, qp_number: 9, qkey })),
    );
    assert_eq!(solo.engine.next_psn(solo.qp).value(), 100);
    assert_eq!(solo.sent(|it| (it.psn.value(), it.qkey)), [(100, 0x7fff_ffff), (101, QKEY)]);
    assert_eq!(solo.engine.next_psn(solo.qp).value(), 102);
}

#[test]
fn a_group_counts_each_member_that_cannot_take_its_datagram() {
    let mut solo = Solo::without_qp();
    let ip = IpAddr::from([239, 1, 2, 3]);
    for has_receive in [false, true, false] {
        let qp = solo.add(solo.spec(Transport::Ud), Terms::default());
        solo.engine.attach(qp, ip.into()).unwrap();
        if has_receive {
            solo.post_receive(1, 100);
        }
    }
    let group = Station { mac: Mac::of_group(ip), ip };
    for (opcode, expected) in [(op::SEND_ONLY, [1, 3, 0]), (DATAGRAM, [2, 5, 0])] {
        let header = Header { qp_number: MULTICAST_QPN, ..solo.header(opcode, 0, 0) };
        solo.hear_frame(&frame_between(Side::Client.endpoint().into(), group, &header, &[]));
        assert_eq!(counts(&solo), expected);
    }
    assert_eq!(solo.statuses(), [(1, Success)]);
}

#[test]
fn a_sniffer_copies_a_packet_and_a_matching_flow_takes_it_away() {
    let mut solo = Solo::new(Transport::Ud);
    (0..2).for_each(|_| solo.post_receive(1, 200));
    let [from, to] = [Side::Client, Side::Server].map(over_ipv6);
    let frame = frame_between(from, to, &solo.header(DATAGRAM, 0, 0), &[]);
    let raw = solo.add(solo.spec(Transport::RawPacket), Terms::default());

    let sniffer = solo.engine.create_flow(vec![raw], &FlowRule::Sniffer).unwrap();
    solo.post_receive(2, 200);
    solo.hear_frame(&frame);
    assert_eq!((solo.statuses(), counts(&solo)), (vec![(2, Success), (1, Success)], [2, 0, 0]));

    solo.engine.destroy_flow(sniffer);
    let fields = FlowMatch {
        source_ip: Some(from.ip),
        destination_ip: Some(to.ip),
        destination_port: Some(4791),
        ..FlowMatch::default()
    };
    solo.engine.create_flow(vec![raw], &FlowRule::Matching(fields)).unwrap();
    solo.post_receive(3, 200);
    (0..2).for_each(|_| _ = solo.hear_frame(&frame));
    assert_eq!((solo.statuses(), counts(&solo)), (vec![(3, Success)], [4, 1, 0]));
}

#[test]
fn losing_the_ipv4_address_fails_what_used_it_and_nothing_else() {
    let mut solo = Solo::new(Transport::Rc);
    let connected = solo.qp;
    solo.hear(solo.header(op::READ, 100, 8), 0);
    solo.add(solo.spec(Transport::Ud), Terms::default());
    let ipv6: Ipv6Addr = "fe80::9".parse().unwrap();
    let handles =
        [Path::new(ipv6.into(), 0), path_to(Side::Client)].map(|path| solo.create_ah(&path));
    solo.post([0, 1].map(|id| {
        let to = Destination::Datagram { handle: handles[id], qp_number: 9, qkey: QKEY };
        solo.request(id as u64, Operation::Send, 8).to(to)
    }));

    solo.engine.remove_ipv4();

    assert_eq!((solo.engine.gid(1), solo.engine.qp_state(connected)), (None, QpState::Error));
    let events = [0; 2].map(|_| solo.engine.completions().async_event());
    assert_eq!(events, [Some(AsyncEvent::QpFatal(connected)), None]);
    let [frame] = &solo.frames(9)[..] else { panic!() };
    assert_eq!(parse(frame).recipient().ip, ipv6);
    assert_eq!(solo.statuses(), [(0, Success), (1, Status::LocalProtection)]);
}

#[test]
fn an_xrc_message_ends_if_its_queue_is_destroyed_and_only_then() {
    for destroys_its_own in [false, true] {
        let mut solo = Solo::new(Transport::XrcReceive);
        let spec = SrqSpec { pd: solo.pd, size: QueueSize::new(1), xrc: Some((solo.pd, &CQ)) };
        let [other, srq_number] = [0; 2].map(|_| solo.engine.create_srq(&spec).unwrap());
        let receive = ReceiveRequest { id: 1, payload: solo.sge(0, 2048).into() };
        solo.engine.post_srq_receive(srq_number, [receive]).unwrap();
        solo.hear(Header { srq_number, ..solo.header(op::XRC + op::SEND_FIRST, 100, 0) }, 1024);
        solo.engine.destroy_srq(if destroys_its_own { srq_number } else { other });
        solo.hear(Header { srq_number, ..solo.header(op::XRC + op::SEND_LAST, 101, 0) }, 1024);
        assert_eq!(solo.statuses(), Vec::from_iter((!destroys_its_own).then_some((1, Success))));
        assert_eq!(solo.state() == QpState::Error, destroys_its_own);
    }
}

#[test]
fn each_connection_keeps_a_source_port_of_its_own_for_switches_to_spread() {
    let mut solo = Solo::without_qp();
    let ports = (0..8).map(|_| {
        solo.add(solo.spec(Transport::Rc), Terms::default());
        solo.post([solo.request(1, Operation::Send, 1025)]);
        let [first, last] = &solo.frames(9)[..] else { panic!() };
        assert_eq!(first[34..36], last[34..36]);
        [first[34], first[35]]
    });
    assert_eq!(BTreeSet::from_iter(ports).len(), 8);
}

#[test]
fn a_flow_spreads_ipv6_senders_by_either_half_of_their_addresses() {
    let mut solo = Solo::without_qp();
    let qps = [0; 2].map(|_| solo.add(solo.spec(Transport::RawPacket), Terms::default()));
    solo.engine.create_flow(qps.to_vec(), &FlowRule::Promiscuous).unwrap();
    let [from, to] = [Side::Client, Side::Server].map(over_ipv6);
    for shift in [0, 64] {
        let takers = (0..16).map(|host: u128| {
            let ip = Ipv6Addr::from_bits(0xfd << 120 | host << shift).into();
            for qp in qps {
                solo.qp = qp;
                solo.modify(Transition::Reset).unwrap();
                solo.start(Transport::RawPacket, Terms::default());
                solo.post_receive(1, 200);
            }
            solo.hear_frame(&frame_between(Station { ip, ..from }, to, &Header::default(), &[]));
            solo.completions()[0].qp_number
        });
        assert_eq!(BTreeSet::from_iter(takers), qps.into());
    }
}
