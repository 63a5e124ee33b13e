//! What a responder executes and answers, for each order in which requests may arrive.

use hermit_perftest_sim::rig::Terms;
use ibv_hermit::Status::Success;
use ibv_hermit::*;
use ibv_hermit_roce::wire::Syndrome::Ack;
use ibv_hermit_roce::wire::{Header, Nak, Syndrome};

use crate::random_bytes;
use crate::solo::{MEMORY, Solo, op, parse};

const GAP: Syndrome = Syndrome::Nak(Nak::Sequence);
const INVALID: Syndrome = Syndrome::Nak(Nak::InvalidRequest);
const DENIED: Syndrome = Syndrome::Nak(Nak::RemoteAccess);

fn answers(solo: &mut Solo) -> Vec<(Syndrome, u32)> {
    solo.sent(|header| (header.syndrome, header.psn.value()))
}

fn write(solo: &mut Solo, psn: u32, ack_request: bool) {
    solo.hear(Header { ack_request, ..solo.header(op::WRITE_ONLY, psn, 0) }, 0);
}

fn read(solo: &mut Solo, psn: u32, packets: u32) {
    solo.hear(solo.header(op::READ, psn, 1024 * packets), 0);
}

fn add_one(solo: &mut Solo, psn: u32) {
    solo.hear(Header { operand: 1, ..solo.header(op::FETCH_ADD, psn, 0) }, 0);
}

fn with_reads(outstanding_reads: u8) -> Solo {
    Solo::with(Transport::Rc, Terms { outstanding_reads, ..Terms::default() })
}

#[test]
fn an_ack_comes_when_asked_for_and_counts_the_whole_messages() {
    let mut solo = Solo::new(Transport::Rc);
    let acks = |solo: &mut Solo| solo.sent(|it| (it.opcode.0, it.psn.value(), it.msn));
    write(&mut solo, 100, false);
    assert_eq!(acks(&mut solo), []);
    write(&mut solo, 101, true);
    solo.hear(solo.header(op::WRITE_FIRST, 102, 2048), 1024);
    assert_eq!(acks(&mut solo), [(op::ACKNOWLEDGE, 102, 2)]);
    solo.hear(Header { ack_request: true, ..solo.header(op::WRITE_LAST, 103, 0) }, 1024);
    assert_eq!(acks(&mut solo), [(op::ACKNOWLEDGE, 103, 3)]);
    write(&mut solo, 104, true);
    solo.hear(Header { ack_request: true, ..solo.header(op::READ, 105, 8) }, 0);
    assert_eq!(acks(&mut solo), [(op::READ_ONLY, 105, 5)], "a response stands for the ACK");
    assert_eq!(solo.engine.expected_psn(solo.qp).value(), 106);
}

#[test]
fn each_gap_gets_one_nak_and_each_duplicate_an_ack() {
    let mut solo = Solo::new(Transport::Rc);
    let steps: [(&[u32], _); 7] = [
        (&[101], Some((GAP, 100))),
        (&[102], None),
        (&[100], None),
        (&[100], Some((Ack, 100))),
        (&[102, 100], Some((GAP, 101))),
        (&[101], None),
        (&[103, 102], Some((Ack, 102))),
    ];
    for (psns, expected) in steps {
        psns.iter().for_each(|&psn| write(&mut solo, psn, false));
        assert_eq!(answers(&mut solo), Vec::from_iter(expected), "after {psns:?}");
    }
    let counters = solo.engine.counters();
    assert_eq!((counters.out_of_sequence, counters.duplicates, counters.received), (4, 2, 9));
}

#[test]
fn a_missing_receive_gets_an_rnr_nak_and_what_follows_it_no_answer() {
    for opcode in [op::SEND_ONLY, op::WRITE_ONLY_IMMEDIATE] {
        let mut solo = Solo::new(Transport::Rc);
        let header = Header { ack_request: true, ..solo.header(opcode, 100, 1) };
        solo.hear(header, 1);
        write(&mut solo, 101, true);
        assert_eq!(answers(&mut solo), [(Syndrome::NotReady(12), 100)]);
        assert_eq!(solo.bytes(0, 1), [0]);
        solo.post_receive(1, 1);
        solo.hear(header, 1);
        assert_eq!((answers(&mut solo), solo.statuses()), (vec![(Ack, 100)], vec![(1, Success)]));
    }
}

#[test]
fn a_packet_that_does_not_continue_its_message_is_an_invalid_request() {
    // The first packet announces 3072 bytes and brings 1024.
    let cases = [
        (op::SEND_FIRST, op::SEND_FIRST, 1024),
        (op::SEND_FIRST, op::SEND_ONLY, 8),
        (op::SEND_FIRST, op::WRITE_LAST, 8),
        (op::SEND_FIRST, op::READ, 0),
        (op::SEND_FIRST, op::SEND_MIDDLE, 1020),
        (op::SEND_FIRST, op::SEND_LAST, 0),
        (op::SEND_FIRST, op::SEND_LAST, 1028),
        (op::WRITE_FIRST, op::SEND_MIDDLE, 1024),
        (op::WRITE_FIRST, op::WRITE_FIRST, 1024),
        (op::WRITE_FIRST, op::WRITE_LAST, 1024),
    ];
    for (first, second, len) in cases {
        let mut solo = Solo::new(Transport::Rc);
        solo.post_receive(1, 4096);
        solo.hear(solo.header(first, 100, 3072), 1024);
        solo.hear(solo.header(second, 101, 3072), len);
        assert_eq!(answers(&mut solo), [(INVALID, 101)], "{first}, then {second} of {len}");
        assert_eq!(solo.bytes(1024, 1), [0]);
    }
}

#[test]
fn a_message_of_several_packets_arrives_whole() {
    let cases = [
        ([op::SEND_FIRST, op::SEND_MIDDLE, op::SEND_LAST], CompletionKind::Receive, None),
        ([op::SEND_FIRST, op::SEND_MIDDLE, 3], CompletionKind::Receive, Some(7)),
        ([op::WRITE_FIRST, op::WRITE_MIDDLE, 9], CompletionKind::ReceiveWrite, Some(7)),
    ];
    for (opcodes, kind, immediate) in cases {
        let mut solo = Solo::new(Transport::Rc);
        solo.post_receive(1, 2051);
        for ((psn, opcode), len) in (100..).zip(opcodes).zip([1024, 1024, 3]) {
            solo.hear(Header { immediate: 7, ..solo.header(opcode, psn, 2051) }, len);
        }
        let qp_number = solo.qp;
        let expected =
            Completion { id: 1, kind, length: 2051, immediate, qp_number, ..Completion::default() };
        assert_eq!(solo.completions(), [expected]);
        assert_eq!(solo.bytes(2047, 5), [0xff, 0xff, 0xff, 0xff, 0]);
    }
}

#[test]
fn a_write_beyond_its_region_is_refused_before_it_needs_a_receive() {
    let mut solo = Solo::new(Transport::Rc);
    let target = solo.place(MEMORY as u64 - 7);
    solo.hear(Header { target, ..solo.header(op::WRITE_ONLY_IMMEDIATE, 100, 8) }, 8);
    assert_eq!(answers(&mut solo), [(DENIED, 100)]);
}

#[test]
fn a_read_is_answered_in_packets_of_the_mtu() {
    let mut solo = Solo::new(Transport::Rc);
    let data = random_bytes(1, 2050);
    solo.store(0, &data);
    for (psn, length) in [(100, 0), (101, 1024), (102, 2050)] {
        solo.hear(solo.header(op::READ, psn, length), 0);
    }
    let frames = solo.frames(9);
    let packets = frames.iter().map(|frame| parse(frame));
    assert_eq!(
        Vec::from_iter(packets.map(|it| (it.header.opcode.0, it.header.psn.value(), it.payload))),
        [
            (op::READ_ONLY, 100, &data[..0]),
            (op::READ_ONLY, 101, &data[..1024]),
            (op::READ_FIRST, 102, &data[..1024]),
            (op::READ_MIDDLE, 103, &data[1024..2048]),
            (op::READ_LAST, 104, &data[2048..]),
        ]
    );
}

#[test]
fn a_repeated_read_takes_the_place_of_its_answer_and_of_no_other() {
    // Reads of 100-101, 102-104 and 105-106 wait for their answers.
    let cases: [(u32, u32, &[u32]); 6] = [
        (100, 2, &[100, 101, 102, 103, 104, 105, 106]),
        (102, 3, &[100, 101, 102, 103, 104, 105, 106]),
        (104, 1, &[100, 101, 104, 105, 106]),
        (106, 1, &[100, 101, 102, 103, 104, 106]),
        (101, 2, &[101, 102, 105, 106]),
        // It reaches beyond all that was ever asked for.
        (106, 2, &[100, 101, 102, 103, 104, 105, 106]),
    ];
    for (psn, packets, expected) in cases {
        let mut solo = Solo::new(Transport::Rc);
        for (psn, packets) in [(100, 2), (102, 3), (105, 2), (psn, packets)] {
            read(&mut solo, psn, packets);
        }
        assert_eq!(solo.sent_psns(), expected, "{packets} from {psn}");
    }
}

#[test]
fn repeated_reads_have_a_limit_of_their_own() {
    let mut solo = with_reads(2);
    let mut serve = |psns: &[u32]| {
        psns.iter().for_each(|&psn| read(&mut solo, psn, 1));
        answers(&mut solo)
    };
    assert_eq!(serve(&[100, 101]), [(Ack, 100), (Ack, 101)]);
    assert_eq!(serve(&[102]), [(Ack, 102)]);
    assert_eq!(serve(&[101, 100, 102, 103, 104]), [100, 101, 103, 104].map(|psn| (Ack, psn)));
    assert_eq!(serve(&[105, 106, 107]), [(Ack, 105), (Ack, 106), (INVALID, 107)]);
}

#[test]
fn the_limit_on_reads_and_atomics_is_rounded_up_to_a_power_of_two() {
    for (agreed, served) in [(0, 0), (1, 1), (3, 4)] {
        let mut solo = with_reads(agreed);
        (100..=100 + served).for_each(|psn| add_one(&mut solo, psn));
        let expected = (100..100 + served).map(|psn| (Ack, psn)).chain([(INVALID, 100 + served)]);
        assert_eq!(answers(&mut solo), Vec::from_iter(expected));
    }
}

#[test]
fn a_repeated_atomic_gets_its_first_result_while_that_may_be_outstanding() {
    let mut solo = with_reads(2);
    let steps = [
        (100, Some(0)),
        (101, Some(1)),
        (102, Some(2)),
        (101, Some(1)),
        (102, Some(2)),
        (100, None),
    ];
    for (psn, earlier) in steps {
        add_one(&mut solo, psn);
        let expected = earlier.map(|earlier| (psn, earlier));
        assert_eq!(solo.sent(|it| (it.psn.value(), it.operand)), Vec::from_iter(expected));
    }
    assert_eq!(solo.bytes(0, 8), 3u64.to_ne_bytes());
}

#[test]
fn a_swap_happens_only_if_the_word_is_as_expected() {
    let mut solo = Solo::new(Transport::Rc);
    for (psn, expected, operand) in [(100, 0, 5), (101, 4, 6), (102, 5, 7)] {
        solo.hear(Header { expected, operand, ..solo.header(op::COMPARE_SWAP, psn, 0) }, 0);
    }
    assert_eq!(solo.sent(|header| header.operand), [0, 5, 5]);
    solo.hear(Header { operand: 1, ..solo.header(op::FETCH_ADD, 103, 0) }, 8);
    assert_eq!(answers(&mut solo), [(INVALID, 103)], "an atomic has no payload");
    assert_eq!(solo.bytes(0, 8), 7u64.to_ne_bytes());
}

#[test]
fn a_read_whose_region_goes_away_ends_with_a_nak() {
    let mut solo = Solo::new(Transport::Rc);
    read(&mut solo, 100, 3);
    read(&mut solo, 103, 1);
    solo.frames(1);
    solo.engine.deregister(solo.keys);
    assert_eq!((answers(&mut solo), solo.state()), (vec![(DENIED, 101)], QpState::Error));
    assert_eq!(solo.engine.completions().async_event(), Some(AsyncEvent::QpAccessError(solo.qp)));
}

#[test]
fn uc_drops_a_bad_message_in_silence_and_takes_the_next() {
    let bad_messages: [(&[(u8, u32)], u64); 4] = [
        (&[(op::SEND_FIRST, 100)], 0),
        (&[(op::SEND_FIRST, 100), (op::SEND_LAST, 102)], 1),
        (&[(op::SEND_FIRST, 100), (op::WRITE_MIDDLE, 101), (op::SEND_LAST, 101)], 2),
        (&[(op::SEND_LAST, 100)], 1),
    ];
    for (packets, dropped) in bad_messages {
        let mut solo = Solo::new(Transport::Uc);
        solo.post_receive(1, 4096);
        for &(opcode, psn) in packets {
            solo.hear(solo.header(op::UC + opcode, psn, 0), 1024);
        }
        assert_eq!(solo.statuses(), [], "{packets:?}");
        solo.hear(solo.header(op::UC + op::SEND_ONLY, 101, 0), 5);
        let [done] = solo.completions()[..] else { panic!("{packets:?}") };
        assert_eq!((done.status, done.length, solo.sent_psns()), (Success, 5, vec![]));
        assert_eq!(solo.engine.counters().dropped, dropped);
    }
}
