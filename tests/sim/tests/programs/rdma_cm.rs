//! `-R`, `-z` and `-T`.

use hermit_perftest_sim::programs::{Part, run_parts, succeed};
use hermit_perftest_sim::{Faults, Side, World, captures};
use ibv_hermit_roce::crc::Crc;
use ibv_hermit_roce::wire::Packet;

const RC_SEND_ONLY: u8 = 4;

#[test]
fn every_program_runs_without_tcp() {
    let lines = [
        "ib_write_bw -R -s 3000 -q 3 -b --data_validation",
        "ib_write_lat -R",
        "ib_read_bw -R -s 3000 -o 4",
        "ib_atomic_lat -R -e",
        "ib_send_bw -R -c UD -b -q 2",
        "ib_send_lat -R -c UD --use-srq",
        "ib_send_bw -R -s 8 -q 1026",
        "ib_write_bw -z -c UC -s 8",
        "ib_send_lat -z -c XRC",
    ];
    for line in lines {
        let world = World::new(0);
        let log = world.record();
        let [server, client] = succeed(&world, &format!("{line} -n 20"));
        assert!(
            client.rows().len() == 1 && client.output.contains("Data ex. method : rdma_cm"),
            "{line}"
        );
        assert!(
            log.borrow()
                .iter()
                .all(|frame| frame.packet().is_some() || frame.bytes[12..14] == [8, 6]),
            "{line}"
        );
        assert!(server.ended < 0.2, "{line} waited for a timeout: {} s", server.ended);
    }
}

#[test]
fn the_set_up_survives_loss() {
    for seed in 0..20 {
        let world = World::new(seed);
        world.faults.set(Faults { loss: 0.05, duplication: 0.1, ..Faults::default() });
        succeed(&world, "ib_send_bw -R -s 2000 -q 4 -n 20 -b");
    }
}

#[test]
fn the_type_of_service_marks_both_directions() {
    let world = World::new(0);
    let log = world.record();
    succeed(&world, "ib_write_lat -R -T 104 -s 77 -n 5");
    let log = log.borrow();
    let marks = log
        .iter()
        .filter(|frame| frame.packet().is_some_and(|packet| packet.payload.len() == 77))
        .map(|frame| frame.bytes[15]);
    assert_eq!(marks.collect::<Vec<_>>(), [104; 10]);
}

/// The lengths of one side's handshake messages. 6.29's block of settings is not for us.
fn message_lengths(frames: impl Iterator<Item = Vec<u8>>, side: Side) -> Vec<usize> {
    let message = |frame: Vec<u8>| {
        let packet = Packet::parse(&frame, Crc::Table)
            .ok()
            .filter(|packet| packet.source_ip() == side.endpoint().ip)?;
        (packet.header.opcode.0 == RC_SEND_ONLY && packet.payload.len() < 312)
            .then_some((packet.header.psn, packet.payload.len()))
    };
    let mut messages: Vec<_> = frames.filter_map(message).collect();
    messages.dedup();
    messages.into_iter().map(|(_, len)| len).collect()
}

#[test]
fn our_messages_have_the_order_and_the_lengths_of_the_recorded_ones() {
    for (name, version) in [("cm_write_bw", "6.06"), ("head_head_cm_write_bw", "6.29")] {
        let (world, part) = (World::new(0), Part::new("ib_write_bw -R -s 2500 -n 5"));
        // On the link, each end's announcement becomes that of stock perftest.
        let ours = std::rc::Rc::<std::cell::RefCell<Vec<Vec<u8>>>>::default();
        let kept = ours.clone();
        world.filter(move |frame| {
            if let Some(packet) =
                frame.packet().filter(|packet| packet.payload.starts_with(b"6.06"))
            {
                let announcement = [version.as_bytes(), &[0; 12]].concat();
                frame.bytes = hermit_perftest_sim::rig::forge(
                    frame.from.other(),
                    &packet.header,
                    &announcement,
                );
            }
            kept.borrow_mut().push(frame.bytes.clone());
            true
        });
        assert!(run_parts(&world, [part.clone(), part], 5).iter().all(|side| side.status == 0));
        for side in Side::BOTH {
            assert_eq!(
                message_lengths(ours.borrow().iter().cloned(), side),
                message_lengths(captures::frames(name).into_iter(), side),
                "{name}"
            );
        }
    }
}

#[test]
fn a_link_that_fails_after_any_packet_gives_a_bounded_wait_and_names_the_step() {
    let line = "ib_send_bw -R -s 8 -q 2 -n 5";
    let world = World::new(0);
    let log = world.record();
    succeed(&world, line);
    let mut messages = String::new();
    for allowed in 0..log.borrow().len() {
        let (world, mut sent) = (World::new(0), 0..);
        world.filter(move |_| sent.next().unwrap() < allowed);
        let programs = Side::BOTH.map(|side| Part::new(line).program(&world, side));
        for outcome in world
            .run(programs, 25 * hermit_perftest_sim::SECOND)
            .into_iter()
            .flatten()
            .filter(|outcome| outcome.status != 0)
        {
            outcome.assert_failed(1, &[]);
            messages += &outcome.remarks;
        }
    }
    for step in [
        "cannot connect",
        "versions",
        "MTUs",
        "by rdma_cm",
        "QP keys",
        "starting barrier",
        "closing barrier",
        "retries ran out",
    ] {
        assert!(messages.contains(step), "no {step:?} in\n{messages}");
    }
}

#[test]
fn ends_that_disagree_about_rdma_cm_say_so() {
    let world = World::new(0);
    let programs = [
        Part::new("ib_write_bw -R -p 9").program(&world, Side::Server),
        Part::new("ib_write_bw -R").program(&world, Side::Client),
    ];
    let [_, client] = world.run(programs, hermit_perftest_sim::SECOND);
    client.unwrap().assert_failed(1, &["connection refused", "-p, -R and -z"]);

    let [server, _] =
        run_parts(&World::new(0), [Part::new("ib_write_bw -R"), Part::new("ib_write_bw -z")], 5);
    server.assert_failed(1, &["-R is on here and off at the peer"]);
}
