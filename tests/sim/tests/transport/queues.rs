//! What the queues accept, keep and forget.

use hermit_perftest_sim::Side;
use hermit_perftest_sim::rig::{QKEY, Terms, path_to};
use ibv_hermit::provider::QpSpec;
use ibv_hermit::*;
use ibv_hermit_roce::wire::Syndrome;

use crate::random_bytes;
use crate::solo::{FAR, Solo, config, op, parse, peer_of};

fn with_send_queue(send: QueueSize, max_inline: u32) -> Solo {
    let mut solo = Solo::without_qp();
    let terms = Terms { mtu: Mtu::ALL[0], ..Terms::default() };
    solo.add(QpSpec { send, max_inline, ..solo.spec(Transport::Rc) }, terms);
    solo
}

#[test]
fn waiting_requests_keep_their_own_lists_and_inline_bytes() {
    let mut solo = with_send_queue(QueueSize { depth: 3, max_sge: 2 }, 300);
    let data = random_bytes(1, 400);
    solo.store(0, &data);
    // Each round fills the queue. A message has two packets.
    for (round, inline) in (0..).zip([true, false, true, false]) {
        let starts = [1, 2, 3].map(|index| 10 * round + index);
        for start in starts {
            let list = [solo.sge(start as u64, 100), solo.sge(start as u64 + 100, 200)];
            let payload =
                if inline { Payload::Inline(&data[start..][..300]) } else { Payload::List(&list) };
            solo.post([SendRequest::new(0, Operation::Send, payload)]);
        }
        let sent =
            Vec::from_iter(solo.frames(9).iter().flat_map(|frame| parse(frame).payload).copied());
        assert_eq!(sent, starts.map(|start| &data[start..][..300]).concat());
        solo.hear_answer(Syndrome::Ack, 105 + 6 * round as u32);
    }
}

#[test]
fn a_check_foretells_what_a_post_would_say_and_posts_nothing() {
    let solo = Solo::without_qp();
    let send = |payload| SendRequest::new(0, Operation::Send, payload);
    let list = [solo.sge(0, 1); 3];
    let good = send(Payload::Inline(&[0; 4]));
    let cases = [
        (2, vec![good, send(Payload::List(&list[..2])), good], None),
        (2, vec![good; 4], Some(3)),
        (2, vec![good, send(Payload::Inline(&[0; 5]))], Some(1)),
        (2, vec![send(Payload::List(&list))], Some(0)),
        (2, vec![good.to(Destination::Xrc(1))], Some(0)),
        (0, vec![good, send(list[0].into())], Some(1)),
    ];
    for (max_sge, requests, refused) in cases {
        let mut solo = with_send_queue(QueueSize { depth: 5, max_sge }, 4);
        solo.post([good; 2]);
        let foretold = solo.engine.check_send(solo.qp, requests.clone());
        assert_eq!(foretold.err().map(|refusal| refusal.index), refused);
        assert_eq!(solo.sent_psns().len(), 2);
        assert_eq!(solo.engine.post_send(solo.qp, requests), foretold);
    }
}

#[test]
fn each_transport_accepts_only_what_it_can_carry() {
    use Operation::{FetchAdd, Read, Send, SendWithImmediate, Write};
    use Transport::{RawPacket, Rc, Uc, Ud, XrcSend};

    let mut solo = Solo::without_qp();
    let other_pd = solo.engine.create_domain().unwrap();
    let path = path_to(Side::Client);
    let foreign = solo.engine.create_ah(other_pd, &path, Mac::default()).unwrap();
    let [own, destroyed] = [0; 2].map(|_| solo.create_ah(&path));
    solo.engine.destroy_ah(destroyed);
    let [own, foreign, destroyed] = [own, foreign, destroyed].map(|handle| Destination::Datagram {
        handle,
        qp_number: 9,
        qkey: QKEY,
    });
    let peer = Destination::Implied;
    let cases = [
        (Rc, peer, Send, 1 << 30, true),
        (Rc, peer, Send, (1 << 30) + 1, false),
        (Rc, peer, FetchAdd(FAR, 1), 8, true),
        (Rc, peer, FetchAdd(FAR, 1), 4, false),
        (Rc, own, Send, 8, false),
        (Uc, peer, Write(FAR), 8, true),
        (Uc, peer, Read(FAR), 8, false),
        (Ud, own, Send, 1024, true),
        (Ud, own, Send, 1025, false),
        (Ud, own, Write(FAR), 8, false),
        (Ud, foreign, Send, 8, false),
        (Ud, destroyed, Send, 8, false),
        (Ud, peer, Send, 8, false),
        (XrcSend, Destination::Xrc(1), Read(FAR), 8, true),
        (XrcSend, peer, Send, 8, false),
        (RawPacket, peer, Send, 13, false),
        (RawPacket, peer, Send, 14, true),
        (RawPacket, peer, Send, 1518, true),
        (RawPacket, peer, Send, 1519, false),
        (RawPacket, peer, SendWithImmediate(1), 60, false),
    ];
    for (transport, destination, operation, len, expected) in cases {
        let qp = solo.add(solo.spec(transport), Terms::default());
        let posted = solo.engine.post_send(qp, [solo.request(0, operation, len).to(destination)]);
        assert_eq!(posted.is_ok(), expected, "{transport:?} {destination:?} {operation:?} {len}");
    }
}

#[test]
fn a_read_needs_a_buffer_and_an_allowance_but_is_flushed_without_one() {
    let mut solo = Solo::new(Transport::Rc);
    let read = solo.request(1, Operation::Read(FAR), 8);
    let inline = SendRequest { payload: Payload::Inline(&[0; 8]), ..read };
    assert!(solo.engine.post_send(solo.qp, [inline]).is_err());

    solo.add(solo.spec(Transport::Rc), Terms { outstanding_reads: 0, ..Terms::default() });
    assert!(solo.engine.post_send(solo.qp, [read]).is_err());
    solo.modify(Transition::Error).unwrap();
    solo.post([read]);
    solo.post_receive(2, 8);
    assert_eq!(solo.statuses(), [(1, Status::Flushed), (2, Status::Flushed)]);
}

#[test]
fn a_reset_forgets_requests_receives_and_completions() {
    let mut solo = Solo::new(Transport::Rc);
    (1..4).for_each(|id| solo.post_receive(id, 2048));
    solo.hear(solo.header(op::SEND_ONLY, 100, 0), 8);
    solo.hear(solo.header(op::SEND_FIRST, 101, 0), 1024);
    solo.post([solo.request(4, Operation::Send, 8)]);

    solo.modify(Transition::Reset).unwrap();
    solo.start(Transport::Rc, Terms::default());

    solo.post_receive(5, 8);
    solo.hear(solo.header(op::SEND_ONLY, 100, 0), 8);
    assert_eq!((solo.statuses(), solo.sent_psns()), (vec![(5, Status::Success)], vec![]));
}

#[test]
fn a_value_must_fit_its_field_and_the_devices_limits() {
    let mut solo = Solo::without_qp();
    let sizes = [(32768, 0, true), (32769, 0, false), (1, 16, true), (1, 17, false)];
    for (depth, max_sge, fits) in sizes {
        let spec = QpSpec { receive: QueueSize { depth, max_sge }, ..solo.spec(Transport::Rc) };
        assert_eq!(solo.engine.create_qp(&spec).is_ok(), fits, "{depth} of {max_sge}");
    }

    let peer = peer_of(0, Terms::default());
    let changes: [fn(&mut Peer, u8); 6] = [
        |peer, excess| peer.psn = 0xff_ffff + u32::from(excess),
        |peer, excess| peer.qp_number = 0xff_ffff + u32::from(excess),
        |peer, excess| peer.path.flow_label = 0xf_ffff + u32::from(excess),
        |peer, excess| peer.path.port = 1 + excess,
        |peer, excess| peer.max_incoming_reads = 128 + excess,
        |peer, excess| peer.min_rnr_timer = 31 + excess,
    ];
    for (change, excess) in changes.into_iter().flat_map(|change| [(change, 0), (change, 1)]) {
        let mut peer = peer;
        change(&mut peer, excess);
        solo.qp = solo.engine.create_qp(&solo.spec(Transport::Rc)).unwrap();
        solo.modify(Transition::Init { port: 1, access: Access::all(), qkey: 0 }).unwrap();
        let connected = solo.modify(Transition::ReadyToReceive(Some(peer)));
        assert_eq!(connected.is_ok(), excess == 0, "{peer:?}");
    }
}

#[test]
fn the_active_mtu_leaves_room_for_the_longest_headers() {
    // IPv4, UDP, BTH, XRCETH, RETH, immediate data and ICRC.
    let headers = 20 + 8 + 12 + 4 + 16 + 4 + 4;
    for (room, expected) in [(255, None), (256, Some(256)), (2047, Some(1024)), (2048, Some(2048))]
    {
        assert_eq!(config(room + headers).active_mtu().ok().map(Mtu::bytes), expected);
    }
}

#[test]
fn a_destroyed_completion_queue_takes_its_event_along() {
    let mut solo = Solo::without_qp();
    let completions = solo.engine.completions();
    let channel = completions.create_channel();
    let [destroyed, kept] = [0; 2].map(|_| {
        let cq = completions.create(1, Some(channel)).unwrap();
        completions.request_notify(cq, Notify::Any).unwrap();
        completions.push(cq, Completion::default(), false);
        cq
    });
    completions.destroy(destroyed);
    assert_eq!([0; 2].map(|_| completions.event(channel)), [Some(kept), None]);
}

#[test]
fn a_program_that_reads_no_events_finds_the_first_256() {
    let mut solo = Solo::without_qp();
    let completions = solo.engine.completions();
    let overruns = [0; 257].map(|_| {
        let cq = completions.create(1, None).unwrap();
        (0..3).for_each(|_| completions.push(cq, Completion::default(), false));
        AsyncEvent::CqOverrun(cq)
    });
    let events = Vec::from_iter(std::iter::from_fn(|| completions.async_event()));
    assert_eq!(events, overruns[..256]);
}

#[test]
fn an_xrc_receiver_says_that_it_cannot_send() {
    let mut solo = Solo::new(Transport::XrcReceive);
    let send = solo.request(1, Operation::Send, 8).to(Destination::Xrc(1));
    let refusal = solo.engine.post_send(solo.qp, [send]).unwrap_err();
    assert_eq!(refusal.error, Error::Invalid("an XRC receiver cannot send"));
}

#[test]
fn the_device_holds_65536_queue_pairs() {
    let mut solo = Solo::without_qp();
    let none = QueueSize::new(0);
    let spec = QpSpec { send: none, receive: none, ..solo.spec(Transport::Rc) };
    assert!((0..65536).all(|_| solo.engine.create_qp(&spec).is_ok()));
    assert!(matches!(solo.engine.create_qp(&spec), Err(Error::Limit { limit: 65536, .. })));
}
