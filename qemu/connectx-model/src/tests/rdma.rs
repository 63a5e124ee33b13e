use super::queues::{Cq, Queue, low_half, mac_at, of_key, of_qp, segment};
use super::rig::{PAGE, Rig, at, build};
use crate::Fault;
use crate::completions::Syndrome::{self, *};
use crate::layout::segments::{av, cq_doorbell, cqe, ctrl, eq_doorbell, eqe, raddr};
use crate::layout::*;

const WRITE: u64 = 0x08;
const SEND_IMMEDIATE: u64 = 0x0b;
const READ: u64 = 0x10;

pub fn remote(key: u64, address: u64) -> Vec<u8> {
    build(raddr::LAYOUT, &[(raddr::address, address), (raddr::rkey, key)])
}

/// A QP that is its own peer, a key to all memory, and a page to work in.
pub fn connected() -> (Rig, Cq, Queue, u64, u64) {
    let mut rig = Rig::with_port(|_| {});
    let cq = rig.cq();
    let qp = rig.qp(&cq, 4, &[]);
    let key = rig.physical_key();
    let page = rig.allocate(&[]);
    (rig, cq, qp, key, page)
}

#[test]
fn data_follows_a_keys_page_list_and_stays_within_its_bounds_and_rights() {
    let (mut rig, mut cq, mut qp, all, _) = connected();
    let message: Vec<u8> = (0..5000u32).map(|index| (index % 251) as u8).collect();
    let source = rig.allocate(&message);
    let [second, first] = [(); 2].map(|()| rig.allocate(&[]));
    let start = 0x7000_0000 + 3000;
    let region = [
        (of_key(mkc::access_mode_1_0), 1),
        (of_key(mkc::log_page_size), 12),
        (of_key(mkc::start_addr), start),
        (of_key(mkc::len), 5000),
        (of_key(mkc::translations_octword_size), 1),
        (create_mkey_in::translations_octword_actual_size, 1),
        (of_key(mkc::rr), 0),
    ];
    let key = rig.key(&region, &[first, second]);
    rig.post(
        &mut qp,
        WRITE,
        &[&remote(key, start), &segment(all, source, 100), &segment(all, source + 100, 4900)],
    );
    assert_eq!(rig.endings(&mut cq), [0]);
    assert_eq!([rig.read(first + 3000, 1096), rig.read(second, 3904)].concat(), message);

    // Five packets and an ACK, each both sent and received.
    let counters = rig.call(&super::rig::input("QUERY_VPORT_COUNTER", &[], &[]));
    let fields = [
        query_vport_counter_out::received_ib_unicast,
        query_vport_counter_out::transmitted_ib_unicast,
    ];
    assert_eq!(fields.map(|field| traffic_counter::packets.get64(field.of(&counters))), [6, 6]);

    let other_pd = rig.ok("ALLOC_PD", &[]);
    let foreign = rig.key(&[(of_key(mkc::length64), 1), (of_key(mkc::pd), other_pd)], &[]);
    for (opcode, target, local, syndrome, words) in [
        (WRITE, remote(key, start + 1), segment(all, source, 5000), RemoteAccess, "does not cover"),
        (WRITE, remote(key, start - 1), segment(all, source, 1), RemoteAccess, "does not cover"),
        (WRITE, remote(key + 1, start), segment(all, source, 1), RemoteAccess, "there is no key"),
        (READ, remote(key, start), segment(all, source, 1), RemoteAccess, "lacks"),
        (WRITE, remote(key, start), segment(foreign, source, 1), LocalProtection, "is of PD"),
        (WRITE, remote(key, start), segment(all, source, 0), LocalLength, "2147483648 bytes"),
    ] {
        // The peer is a QP of its own, since it fails too.
        let mut pair = [(); 2].map(|()| rig.qp(&cq, 2, &[]));
        for (own, other) in [(0, 1), (1, 0)] {
            for name in ["INIT2RTR_QP", "RTR2RTS_QP"] {
                rig.call(&rig.qp_input(
                    name,
                    (&pair[own], &cq),
                    &[(of_qp(qpc::remote_qpn), pair[other].number)],
                ));
            }
        }
        (0..2).for_each(|_| rig.post(&mut pair[0], opcode, &[&target, &local]));
        assert_eq!(rig.endings(&mut cq), [syndrome as u32, Flushed as u32], "{words}");
        rig.logged(words);
    }
    assert_eq!(rig.events().iter().filter(|event| eqe::event_type.get(event) == 0x11).count(), 4);
}

#[test]
fn a_malformed_request_fails_and_flushes_both_queues() {
    for (control, words) in [
        ((ctrl::opcode, 0x26), "no opcode 0x26"),
        ((ctrl::ds, 1), "before its raddr"),
        ((ctrl::opmod, 1), "opmod"),
        ((Field { offset: 0x40, ..ctrl::solicited }, 1), "ctrl bit 0x40"),
        ((ctrl::wqe_index, 5), "calls itself WQE 0x5"),
    ] {
        let (mut rig, mut cq, mut qp, key, page) = connected();
        rig.post_receive(&mut qp, &segment(key, page, 8));
        rig.write_request(&mut qp, &[(ctrl::opcode, WRITE), control], &[&remote(key, page)]);
        rig.post(&mut qp, 0, &[]);
        rig.logged(words);
        assert_eq!(rig.endings(&mut cq), [LocalOperation, Flushed, Flushed].map(|end| end as u32));
        rig.post_receive(&mut qp, &segment(key, page, 8));
        rig.wait();
        assert_eq!(rig.endings(&mut cq), [Flushed as u32]);
    }
}

#[test]
fn doorbells_and_blueflame_have_their_rules() {
    let (mut rig, mut cq, mut qp, key, page) = connected();
    let write = |rig: &Rig, qp: &mut Queue| {
        rig.write_request(qp, &[(ctrl::opcode, WRITE)], &[&remote(key, page)])
    };
    let request = write(&rig, &mut qp);
    rig.ring(0x800, &request[..4]);
    rig.logged("one store of 64 bits");
    let other = rig.ok("ALLOC_UAR", &[]);
    rig.card.write_bar(other * PAGE + 0x800, &request[..8]);
    rig.logged("belongs to UAR 0x10");
    rig.write(qp.record + 4, &[0; 4]);
    rig.ring(0x800, &request[..8]);
    rig.logged("the record covers only");
    assert_eq!(rig.endings(&mut cq), []);

    let flame = |rig: &mut Rig, half: u64, request: &[u8]| {
        (0..).zip(request.chunks(8)).for_each(|(index, part)| rig.ring(half + 8 * index, part));
    };
    for (half, spoiled, words) in
        [(0x800, 0, ""), (0x900, 0, ""), (0x900, 0, "alternate"), (0x800, 1, "differs")]
    {
        let mut request = write(&rig, &mut qp);
        request[20] ^= spoiled;
        flame(&mut rig, half, &request);
        let log = rig.log();
        assert!(log.contains(words) && log.is_empty() == words.is_empty(), "{log}");
    }
    assert_eq!(rig.endings(&mut cq), [0; 5]);

    let mut early = rig.qp(&cq, 3, &[]);
    rig.post(&mut early, 0, &[]);
    rig.logged("in state Rtr");
}

#[test]
fn a_send_waits_for_its_receive_and_an_armed_cq_interrupts_once() {
    let mut rig = Rig::with_port(|_| {});
    let mut cq = rig.cq();
    let mut qp = rig.qp(&cq, 4, &[(of_qp(qpc::rnr_retry), 7), (of_qp(qpc::user_index), 77)]);
    let key = rig.physical_key();
    let page = rig.allocate(&[]);
    let events = rig.events().len() as u64;
    rig.ring(
        0x40,
        &build(eq_doorbell::LAYOUT, &[(eq_doorbell::eqn, rig.eq), (eq_doorbell::consumer, events)]),
    );
    let number = cq.number;
    let arm = |sequence, consumer| {
        let values = [
            (cq_doorbell::cqn, number),
            (cq_doorbell::sequence, sequence),
            (cq_doorbell::consumer, consumer),
        ];
        build(cq_doorbell::LAYOUT, &values)
    };
    rig.ring(0x20, &arm(0, 0));

    let control = [(ctrl::opcode, SEND_IMMEDIATE), (ctrl::immediate, 0x1234)];
    let request = rig.write_request(&mut qp, &control, &[&[0x80, 0, 0, 5], b"hello"]);
    rig.ring(0x800, &request[..8]);
    assert!(rig.wait() && rig.poll(&mut cq).is_none());
    rig.post_receive(&mut qp, &segment(key, page, 5));
    rig.wait();
    let entry = rig.poll(&mut cq).unwrap();
    let fields = [cqe::opcode, cqe::byte_count, cqe::immediate, cqe::user_index];
    assert_eq!(fields.map(|field| field.get(&entry)), [3, 5, 0x1234, 77]);
    assert_eq!((rig.read(page, 5), rig.endings(&mut cq)), (b"hello".into(), vec![0]));
    assert_eq!(rig.card.host().interrupts, [3]);

    let raised = rig.events().len();
    rig.ring(0x20, &arm(0, 1));
    assert_eq!(rig.events().len(), raised, "that arming has been answered");
    rig.ring(0x20, &arm(1, 1));
    assert_eq!(rig.events().len(), raised + 1, "the second completion has not been seen");
    // perftest arms before it polls, and takes each event for a new completion.
    rig.ring(0x20, &arm(2, 1));
    assert_eq!(rig.events().len(), raised + 1, "it has had its event");

    (0..65).for_each(|_| rig.post(&mut qp, 0, &[]));
    rig.logged("overflowed");
    assert_eq!(eqe::event_type.get(&rig.events().pop().unwrap()), 4);
}

#[test]
fn a_dc_target_takes_only_requests_with_its_key() {
    let (mut rig, mut cq, _, key, page) = connected();
    let srq = rig.queue();
    let of_queue = |field| at(create_rmp_in::ctx, at(rmpc::wq, field));
    let values = [
        (at(create_rmp_in::ctx, rmpc::state), 1),
        (of_queue(wq::pd), rig.pd),
        (of_queue(wq::dbr_addr), srq.record),
        (of_queue(wq::log_wq_stride), 5),
    ];
    let rmp = rig.create("CREATE_RMP", &values, &[srq.buffer]);
    let values = [
        (dctc::pd, rig.pd),
        (dctc::cqn, cq.number),
        (dctc::srqn_xrqn, rmp),
        (dctc::port, 1),
        (dctc::mtu, 3),
        (dctc::rwe, 1),
        (dctc::dc_access_key, 99),
    ];
    let target = rig.ok(
        "CREATE_DCT",
        &values.map(|(field, value)| (at(create_dct_in::dct_context_entry, field), value)),
    );
    let mut initiator = rig.qp(
        &cq,
        4,
        &[(of_qp(qpc::st), 5), (of_qp(qpc::rq_type), 3), (of_qp(qpc::log_sq_size), 6)],
    );
    // With no receive queue, its requests start the buffer.
    initiator.buffer -= PAGE;
    for (dc_key, byte, ending) in [(99, 1, 0), (99, 2, 0), (98, 3, RemoteAccess as u32)] {
        let vector = [
            (av::key, dc_key),
            (av::extended, 1),
            (av::dqp_dct, target),
            (av::rlid, 0xc000),
            mac_at(av::rmac),
            (low_half(av::rgid), 0xffff_c000_0201),
        ];
        rig.post(
            &mut initiator,
            WRITE,
            &[&build(av::LAYOUT, &vector), &remote(key, page), &[0x80, 0, 0, 1, byte]],
        );
        assert_eq!(
            (rig.endings(&mut cq), rig.read(page, 1)[0]),
            (vec![ending], byte.min(2)),
            "{}",
            rig.log()
        );
    }
}

#[test]
fn faults_strike_at_their_request() {
    let run = |fault: Fault| {
        let mut rig = Rig::with_port(|config| config.faults.push(fault));
        let mut cq = rig.cq();
        let mut qp = rig.qp(&cq, 4, &[]);
        (0..3).for_each(|_| rig.post(&mut qp, WRITE, &[&remote(0, 0)]));
        let before = rig.register(0x1010);
        rig.card.host().now += 1_000_000_000;
        let health = (rig.register(0x1010) != before, rig.register(0x23c) >> 16);
        (rig.endings(&mut cq), health, rig.events().pop().map(|event| event[1..4].to_vec()))
    };
    let [failed, flushed] = [LocalProtection, Flushed].map(|end: Syndrome| end as u32);
    let port_up = Some(vec![9, 0, 4]);
    let port_down = Some(vec![9, 0, 1]);
    assert_eq!(run(Fault::ErrorCqe(2)), (vec![0, failed, flushed], (true, 0), port_up.clone()));
    assert_eq!(run(Fault::Health(2)), (vec![0], (false, 1), port_up.clone()));
    assert_eq!(run(Fault::Stall(3)), (vec![0, 0], (false, 0), port_up));
    assert_eq!(run(Fault::LinkDown(1)).2, port_down);
}

#[test]
fn a_silent_peer_exhausts_the_retries_and_packets_bear_the_paths_port() {
    let mut rig = Rig::with_port(|_| {});
    let mut cq = rig.cq();
    let path = |field| of_qp(at(qpc::primary_address_path, field));
    let mut qp = rig.qp(&cq, 4, &[(path(ads::rmac_31_0), 9), (path(ads::udp_sport), 0xd234)]);
    rig.post(&mut qp, WRITE, &[&remote(0, 0)]);
    while rig.card.host().frames.len() < 3 || rig.poll(&mut cq).is_none() {
        assert!(rig.wait());
    }
    rig.logged("RetryExceeded");
    let ports: Vec<_> = rig.card.host().frames.iter().map(|frame| [frame[34], frame[35]]).collect();
    assert_eq!(ports, [[0xd2, 0x34]; 3]);
}

#[test]
fn no_request_makes_it_panic() {
    let (mut rig, mut cq, _, key, page) = connected();
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..1000 {
        let service = random.u64(..3);
        let mut qp = rig.qp(&cq, 4, &[(of_qp(qpc::st), service)]);
        rig.post_receive(&mut qp, &segment(key, page, random.u64(..100)));
        let segments: Vec<_> = (0..random.usize(..6))
            .map(|_| match random.u8(..4) {
                0 => remote(key, page + random.u64(..16)),
                1 => segment(key, page, [4, 8, 3000][random.usize(..3)]),
                2 => [vec![0x80, 0, 0, random.u8(..30)], vec![0; 12]].concat(),
                _ => random.u128(..).to_be_bytes().into(),
            })
            .collect();
        let control = [
            (ctrl::opcode, random.u64(8..0x16)),
            (ctrl::opmod, [0, 0, 0, 8, 9][random.usize(..5)]),
        ];
        let request = rig.write_request(&mut qp, &control, &[&segments.concat()]);
        rig.ring(0x800, &request[..8]);
        assert!(!rig.endings(&mut cq).is_empty(), "{request:x?}");
        rig.ok("DESTROY_QP", &[(destroy_qp_in::qpn, qp.number)]);
    }
}
