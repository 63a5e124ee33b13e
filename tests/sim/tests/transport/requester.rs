//! What a requester sends, and when, for each thing that its peer may answer.

use hermit_perftest_sim::rig::Terms;
use ibv_hermit::Status::Success;
use ibv_hermit::*;
use ibv_hermit_roce::wire::{Header, Nak, Syndrome};

use crate::solo::{FAR, MEMORY, Solo, op, parse};

/// 4.096 us times two to the default exponent.
const TIMEOUT: u64 = 4096 << 14;
const GAP: Syndrome = Syndrome::Nak(Nak::Sequence);
const WRITE: Operation = Operation::Write(FAR);
const READ: Operation = Operation::Read(FAR);

fn with_retries(retries: Retries) -> Solo {
    Solo::with(Transport::Rc, Terms { retries, ..Terms::default() })
}

/// One that has posted a write of 4096 packets.
fn with_long_write() -> Solo {
    let mut solo = Solo::with(Transport::Rc, Terms { mtu: Mtu::ALL[0], ..Terms::default() });
    solo.post([solo.request(1, WRITE, MEMORY as u32)]);
    solo
}

/// The PSN of each packet that is sent now, and whether it asks for an ACK.
fn sent(solo: &mut Solo) -> Vec<(u32, bool)> {
    solo.sent(|header| (header.psn.value(), header.ack_request))
}

fn asking(solo: &mut Solo) -> Vec<u32> {
    sent(solo).into_iter().filter_map(|(psn, asks)| asks.then_some(psn)).collect()
}

#[test]
fn a_message_is_cut_at_the_mtu_and_only_its_end_solicits_or_asks() {
    // The opcodes of first, middle, last and only, and whether it consumes a receive.
    let operations = [
        (Operation::Send, [0, 1, 2, 4], true),
        (Operation::SendWithImmediate(7), [0, 1, 3, 5], true),
        (WRITE, [6, 7, 8, 10], false),
        (Operation::WriteWithImmediate(FAR, 7), [6, 7, 9, 11], true),
    ];
    let services = [
        (Transport::Rc, 0, Destination::Implied),
        (Transport::Uc, op::UC, Destination::Implied),
        (Transport::XrcSend, op::XRC, Destination::Xrc(5)),
    ];
    for (transport, service, destination) in services {
        let mut solo = Solo::new(transport);
        for (operation, [first, middle, last, only], is_received) in operations {
            let cuts: [(u32, bool, &[_]); 4] = [
                (0, true, &[(only, 0)]),
                (1024, false, &[(only, 1024)]),
                (1025, false, &[(first, 1024), (last, 1)]),
                (3072, true, &[(first, 1024), (middle, 1024), (last, 1024)]),
            ];
            for (len, solicited, packets) in cuts {
                let mut request = solo.request(1, operation, len).to(destination);
                request.flags.set(SendFlags::SOLICITED, solicited);
                solo.post([request]);
                let frames = solo.frames(9);
                assert_eq!(frames.len(), packets.len());
                for (frame, &(opcode, len)) in frames.iter().zip(packets) {
                    let packet = parse(frame);
                    let ends = opcode == last || opcode == only;
                    assert_eq!(
                        (packet.header.opcode.0, packet.payload.len()),
                        (service + opcode, len)
                    );
                    assert_eq!(packet.header.solicited, ends && solicited && is_received);
                    assert_eq!(packet.header.ack_request, ends && transport != Transport::Uc);
                }
            }
        }
    }
}

#[test]
fn a_completion_tells_the_kind_and_the_length_of_its_request() {
    let swap = Operation::CompareSwap { target: FAR, expected: 1, new: 2 };
    let cases = [
        (Operation::Send, 5, op::ACKNOWLEDGE, 0, CompletionKind::Send),
        (WRITE, 6, op::ACKNOWLEDGE, 0, CompletionKind::Write),
        (READ, 7, op::READ_ONLY, 7, CompletionKind::Read),
        (Operation::FetchAdd(FAR, 1), 8, op::ATOMIC_ACKNOWLEDGE, 0, CompletionKind::FetchAdd),
        (swap, 8, op::ATOMIC_ACKNOWLEDGE, 0, CompletionKind::CompareSwap),
    ];
    let mut solo = Solo::new(Transport::Rc);
    for (psn, (operation, length, answer, answer_len, kind)) in (100..).zip(cases) {
        solo.post([solo.request(9, operation, length)]);
        assert_eq!(solo.engine.next_psn(solo.qp).value(), psn);
        assert_eq!(sent(&mut solo), [(psn, true)]);
        solo.hear(solo.header(answer, psn, 0), answer_len);
        let expected =
            Completion { id: 9, kind, length, qp_number: solo.qp, ..Completion::default() };
        assert_eq!(solo.completions(), [expected]);
    }
}

#[test]
fn an_unsignalled_request_asks_for_an_ack_only_if_no_timer_would() {
    for (timeout, expected) in [(14, vec![102]), (0, vec![101, 102])] {
        let mut solo = with_retries(Retries { timeout, ..Retries::default() });
        let requests = [solo.request(1, WRITE, 2048), solo.request(2, READ, 8)];
        solo.post(requests.map(|request| request.signalled(false)));
        assert_eq!(asking(&mut solo), expected);
        assert_eq!(solo.timer(), (timeout != 0).then_some(TIMEOUT));
    }
}

#[test]
fn the_window_holds_512_packets_and_each_quarter_asks_for_an_ack() {
    let mut solo = with_long_write();
    assert_eq!(asking(&mut solo), [227, 355, 483, 611]);
    solo.hear_answer(Syndrome::Ack, 102);
    assert_eq!(solo.sent_psns(), [612, 613, 614]);
}

#[test]
fn each_loss_halves_the_window_down_to_16_and_progress_widens_it() {
    let mut solo = with_long_write();
    solo.frames(1);
    solo.hear_answer(Syndrome::NotReady(1), 100);
    for window in [256, 128, 64, 32, 16, 16] {
        let time = solo.timer().unwrap();
        solo.wait(time);
        assert_eq!(solo.frames(1000).len(), window);
    }
    solo.hear_answer(Syndrome::Ack, 115);
    assert_eq!(solo.frames(1000).len(), 16 + 16 / 4);
}

#[test]
fn a_retransmission_asks_for_an_ack_at_its_start_and_its_end() {
    let mut solo = Solo::new(Transport::Rc);
    let write = solo.request(1, WRITE, 5 * 1024).signalled(false);
    solo.post([write]);
    assert!(asking(&mut solo).is_empty());
    solo.hear_answer(GAP, 101);
    solo.post([SendRequest { payload: Payload::Inline(&[]), ..write }]);
    assert_eq!(
        sent(&mut solo),
        [(101, true), (102, false), (103, false), (104, true), (105, false)]
    );
    assert_eq!(solo.engine.counters().retransmitted, 4);
}

#[test]
fn a_gap_is_retransmitted_once_however_often_it_is_reported() {
    let mut solo = Solo::new(Transport::Rc);
    solo.post([1, 2, 3].map(|id| solo.request(id, WRITE, 8)));
    solo.sent_psns();
    for (missing, expected) in [(101, vec![101, 102]), (101, vec![]), (102, vec![102])] {
        solo.hear_answer(GAP, missing);
        assert_eq!(solo.sent_psns(), expected);
    }
    assert_eq!(solo.statuses(), [(1, Success), (2, Success)]);
}

#[test]
fn an_answer_to_no_packet_in_flight_is_ignored() {
    let mut solo = Solo::new(Transport::Rc);
    solo.post([1, 2].map(|id| solo.request(id, WRITE, 8)));
    solo.frames(1);
    for psn in [99, 101, 100 + (1 << 23)] {
        solo.hear_answer(Syndrome::Ack, psn);
        solo.hear_answer(Syndrome::Nak(Nak::RemoteAccess), psn);
    }
    assert_eq!((solo.statuses(), solo.sent_psns()), (vec![], vec![101]));
}

#[test]
fn a_late_ack_spares_the_packets_that_were_about_to_be_sent_again() {
    let mut solo = Solo::new(Transport::Rc);
    solo.post([1, 2, 3].map(|id| solo.request(id, WRITE, 2048)));
    solo.sent_psns();
    solo.wait(TIMEOUT);
    solo.hear_answer(Syndrome::Ack, 102);
    assert_eq!((solo.statuses(), solo.sent_psns()), (vec![(1, Success)], vec![103, 104, 105]));
}

#[test]
fn a_read_with_a_gap_asks_for_the_rest_alone() {
    let mut solo = Solo::new(Transport::Rc);
    solo.post([solo.request(1, READ, 4000), solo.request(2, WRITE, 8)]);
    assert_eq!(solo.sent_psns(), [100, 104]);
    solo.hear(solo.header(op::READ_FIRST, 100, 0), 1024);
    solo.hear(solo.header(op::READ_MIDDLE, 101, 0), 1024);
    solo.hear(solo.header(op::READ_LAST, 103, 0), 928);
    assert_eq!(
        solo.sent(|header| (header.psn.value(), header.target, header.length)),
        [(102, FAR.offset(2048), 1952), (104, FAR, 8)]
    );
    solo.hear(solo.header(op::READ_FIRST, 102, 0), 1024);
    solo.hear(solo.header(op::READ_LAST, 103, 0), 928);
    assert_eq!((solo.statuses(), solo.bytes(3999, 2)), (vec![(1, Success)], vec![0xff, 0]));
}

#[test]
fn the_timer_runs_from_the_oldest_question_or_the_latest_progress() {
    let mut solo = Solo::new(Transport::Rc);
    for (signalled, left) in
        [(false, TIMEOUT), (false, TIMEOUT - 10), (true, TIMEOUT), (true, TIMEOUT - 10)]
    {
        solo.wait(10);
        solo.post([solo.request(1, WRITE, 8).signalled(signalled)]);
        solo.sent_psns();
        assert_eq!(solo.timer(), Some(left));
    }
    solo.hear_answer(Syndrome::Ack, 102);
    assert_eq!(solo.timer(), Some(TIMEOUT));
    solo.hear_answer(Syndrome::Ack, 103);
    assert_eq!(solo.timer(), None);
}

#[test]
fn timeouts_back_off_to_four_times_and_progress_restores_the_retries() {
    let mut solo = with_retries(Retries { count: 3, ..Retries::default() });
    solo.post([1, 2].map(|id| solo.request(id, WRITE, 8)));
    solo.sent_psns();
    let time_out = |solo: &mut Solo, factor: u64| {
        solo.wait(factor * TIMEOUT - 1);
        assert_eq!((solo.sent_psns(), solo.state()), (vec![], QpState::ReadyToSend));
        solo.wait(1);
        solo.sent_psns().len()
    };
    assert_eq!([1, 2, 4].map(|factor| time_out(&mut solo, factor)), [2, 2, 2]);
    solo.hear_answer(Syndrome::Ack, 100);
    assert_eq!([1, 2, 4, 4].map(|factor| time_out(&mut solo, factor)), [1, 1, 1, 0]);
    assert_eq!(solo.statuses(), [(1, Success), (2, Status::RetryExceeded)]);
}

#[test]
fn a_timeout_with_no_question_open_repeats_the_last_packet_and_costs_no_retry() {
    // The link stalls after so many packets of two messages.
    for (packets, expected) in [(4, vec![103]), (3, vec![102, 103]), (2, vec![101, 102, 103])] {
        let mut solo = with_retries(Retries { count: 0, ..Retries::default() });
        solo.post([solo.request(1, WRITE, 2048).signalled(false); 2]);
        solo.frames(packets);
        solo.wait(TIMEOUT);
        let again = sent(&mut solo);
        assert_eq!(again.iter().map(|(psn, _)| *psn).collect::<Vec<_>>(), expected);
        assert!(again[0].1, "the repeated packet asks for an ACK");
        solo.wait(TIMEOUT);
        assert_eq!(solo.statuses(), [(1, Status::RetryExceeded), (1, Status::Flushed)]);
    }
}

#[test]
fn a_link_that_takes_no_more_frames_uses_up_the_retries() {
    let mut solo = with_retries(Retries { count: 1, ..Retries::default() });
    solo.post([solo.request(1, WRITE, 8)]);
    solo.sent_psns();
    solo.wait(TIMEOUT);
    solo.wait(2 * TIMEOUT);
    assert_eq!(solo.statuses(), [(1, Status::RetryExceeded)]);
}

#[test]
fn an_rnr_nak_pauses_for_its_delay_and_counts_once() {
    let mut solo = with_retries(Retries { count: 0, rnr_count: 2, ..Retries::default() });
    solo.post([1, 2].map(|id| solo.request(id, Operation::Send, 8)));
    solo.sent_psns();
    for (code, delay) in [(1, 10_000), (14, 1_280_000)] {
        for syndrome in [Syndrome::NotReady(code), Syndrome::NotReady(0), GAP] {
            solo.hear_answer(syndrome, 100);
        }
        assert_eq!((solo.sent_psns(), solo.timer()), (vec![], Some(delay)));
        solo.wait(delay);
        assert_eq!(solo.sent_psns(), [100, 101]);
    }
    solo.hear_answer(Syndrome::NotReady(1), 100);
    assert_eq!(solo.statuses(), [(1, Status::RnrRetryExceeded), (2, Status::Flushed)]);
    assert_eq!(solo.engine.counters().rnr_naks, 5);
}

#[test]
fn a_reserved_syndrome_is_a_bad_response() {
    let mut solo = Solo::new(Transport::Rc);
    solo.post([solo.request(1, WRITE, 8)]);
    solo.sent_psns();
    solo.hear(Header { syndrome: Syndrome::Reserved, ..solo.header(op::ACKNOWLEDGE, 100, 0) }, 0);
    assert_eq!(solo.statuses(), [(1, Status::BadResponse)]);
}

#[test]
fn nothing_is_sent_of_a_request_with_any_bad_buffer() {
    let mut solo = Solo::without_qp();
    let read_only = Sge { key: solo.register(Access::empty()).local, ..solo.sge(0, 8) };
    let unknown = Sge { key: 0, ..read_only };
    for (operation, second) in [(WRITE, unknown), (Operation::Send, unknown), (READ, read_only)] {
        solo.add(solo.spec(Transport::Rc), Terms::default());
        let list = [solo.sge(0, 1024), second];
        solo.post([SendRequest::new(1, operation, Payload::List(&list))]);
        assert!(solo.sent_psns().is_empty());
        assert_eq!(solo.statuses(), [(1, Status::LocalProtection)]);
    }
}

#[test]
fn an_atomic_carries_its_operands_and_stores_the_earlier_value() {
    let cases = [
        (Operation::FetchAdd(FAR, 5), (op::FETCH_ADD, FAR, 5, 0)),
        (
            Operation::CompareSwap { target: FAR, expected: 6, new: 7 },
            (op::COMPARE_SWAP, FAR, 7, 6),
        ),
    ];
    for (operation, expected) in cases {
        let mut solo = Solo::new(Transport::Rc);
        solo.post([solo.request(1, operation, 8)]);
        assert_eq!(solo.sent(|it| (it.opcode.0, it.target, it.operand, it.expected)), [expected]);
        solo.hear(Header { operand: 9, ..solo.header(op::ATOMIC_ACKNOWLEDGE, 100, 0) }, 0);
        assert_eq!(solo.bytes(0, 8), 9u64.to_ne_bytes());
    }
}

#[test]
fn a_timeout_with_no_question_open_lets_a_retransmission_go_on() {
    let mut solo = Solo::new(Transport::Rc);
    solo.post([solo.request(1, WRITE, 5 * 1024)]);
    solo.sent_psns();
    solo.hear_answer(GAP, 100);
    solo.frames(3);
    solo.hear_answer(Syndrome::Ack, 100);
    solo.wait(TIMEOUT);
    assert_eq!(sent(&mut solo), [(103, false), (104, true)]);
}
