//! Whose frame goes next, and which frames can wait.

use hermit_perftest_sim::rig::Terms;
use ibv_hermit::*;
use ibv_hermit_roce::Verdict;
use ibv_hermit_roce::wire::{Header, Syndrome};

use crate::solo::{FAR, Solo, op, peer_of};

fn post_writes(solo: &mut Solo, count: usize) {
    solo.post(vec![solo.request(0, Operation::Write(FAR), 0).signalled(false); count]);
}

#[test]
fn senders_take_turns_of_32_frames_and_ask_for_an_ack_as_they_yield() {
    let mut solo = Solo::without_qp();
    let [first, second, third] = [110, 40, 32].map(|count| {
        let qp = solo.add(solo.spec(Transport::Rc), Terms::default());
        post_writes(&mut solo, count);
        peer_of(qp, Terms::default()).qp_number
    });
    let sent = solo.sent(|header| (header.qp_number, header.ack_request));
    let turns = sent.chunk_by(|one, next| one.0 == next.0);
    assert_eq!(
        Vec::from_iter(turns.map(|turn| (turn[0].0, turn.len(), turn.iter().position(|it| it.1)))),
        [
            (first, 32, Some(31)),
            (second, 32, Some(31)),
            (third, 32, Some(31)),
            (first, 32, Some(31)),
            (second, 8, None),
            (first, 46, None),
        ]
    );
}

#[test]
fn the_engine_stops_at_its_budget_and_knows_when_it_is_done() {
    let mut solo = Solo::new(Transport::Rc);
    post_writes(&mut solo, 5);
    for (budget, more) in [(0, true), (3, true), (2, false)] {
        assert_eq!(solo.frames(budget).len(), budget as usize);
        assert_eq!((solo.engine.has_output(), solo.engine.has_urgent_output()), (more, more));
    }
}

#[test]
fn only_a_plain_ack_can_wait() {
    // A request, and whether there is then any output, and urgent output.
    let cases = [
        (op::WRITE_ONLY, 100, false, (false, false)),
        (op::WRITE_ONLY, 100, true, (true, false)),
        (op::WRITE_ONLY, 101, false, (true, true)),
        (op::SEND_ONLY, 100, false, (true, true)),
        (op::READ, 100, false, (true, true)),
    ];
    for (opcode, psn, ack_request, expected) in cases {
        let mut solo = Solo::new(Transport::Rc);
        solo.hear(Header { ack_request, ..solo.header(opcode, psn, 0) }, 0);
        let output = (solo.engine.has_output(), solo.engine.has_urgent_output());
        assert_eq!(output, expected, "opcode {opcode}, PSN {psn}");
        solo.frames(1);
        assert!(!solo.engine.has_output());
    }
}

#[test]
fn an_ack_goes_before_requests_and_responses_alternate_with_them() {
    let mut solo = Solo::new(Transport::Rc);
    post_writes(&mut solo, 1);
    solo.hear(Header { ack_request: true, ..solo.header(op::WRITE_ONLY, 100, 0) }, 0);
    assert_eq!(solo.sent(|header| header.opcode.0), [op::ACKNOWLEDGE, op::WRITE_ONLY]);

    post_writes(&mut solo, 2);
    solo.hear(solo.header(op::READ, 101, 4096), 0);
    let responses = solo.sent(|header| header.opcode.is_response());
    assert_eq!(responses, [false, true, false, true, true, true]);
}

#[test]
fn each_queue_pair_has_its_own_timer_and_a_destroyed_one_has_none() {
    let mut solo = Solo::without_qp();
    let qps = [3, 1, 2, 4].map(|timeout| {
        let retries = Retries { timeout, count: 0, ..Retries::default() };
        solo.add(solo.spec(Transport::Rc), Terms { retries, ..Terms::default() });
        solo.post([solo.request(timeout.into(), Operation::Send, 0)]);
        solo.qp
    });
    solo.sent_psns();
    solo.hear_answer(Syndrome::Ack, 100);
    solo.completions();
    solo.qp = qps[2];
    post_writes(&mut solo, 1);
    solo.engine.destroy_qp(qps[2]);
    assert!(solo.sent_psns().is_empty());
    for (id, time) in [(1, 8192), (3, 32768 - 8192)] {
        assert_eq!(solo.timer(), Some(time));
        solo.wait(time);
        assert_eq!(solo.statuses(), [(id, Status::RetryExceeded)]);
    }
    assert_eq!(solo.timer(), None);
}

#[test]
fn the_driver_learns_when_a_frame_took_the_last_receive() {
    let mut solo = Solo::new(Transport::Ud);
    (0..2).for_each(|id| solo.post_receive(id, 100));
    let verdicts = [0; 3].map(|psn| solo.hear(solo.header(op::UD + op::SEND_ONLY, psn, 0), 8));
    assert_eq!(verdicts, [Verdict::Taken, Verdict::TookLastReceive, Verdict::Taken]);
}
