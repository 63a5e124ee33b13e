//! `-R`, `-z` and `-T`.

use hermit_perftest_bench::options::{self, Request};
use hermit_perftest_sim::programs::{Outcome, Part, run_parts, succeed};
use hermit_perftest_sim::{Faults, Frame, SECOND, Side, World, captures};
use ibv_hermit_roce::crc::Crc;
use ibv_hermit_roce::wire::Packet;
use ibv_hermit_soft::Ipv6Config;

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
        let world = World::new(0);
        let part = Part::new("ib_write_bw -R -s 2500 -n 5");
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
fn a_server_that_stalls_after_the_test_is_waited_for() {
    let line = "ib_write_bw -R -s 8 -n 5";
    let world = World::new(0);
    let log = world.record();
    succeed(&world, line);
    let is_write = |frame: &&Frame| frame.packet().is_some_and(|it| it.header.opcode.0 == 10);
    let last_write = log.borrow().iter().rfind(is_write).unwrap().time;
    let is_message = |frame: &&Frame| {
        frame.time > last_write
            && frame.from == Side::Client
            && frame.packet().is_some_and(|it| it.header.opcode.0 == RC_SEND_ONLY)
    };
    let stall = log.borrow().iter().find(is_message).unwrap().time;

    let world = World::new(0);
    world.pause(Side::Server, stall..stall + 5 * SECOND);
    let [_, client] = succeed(&world, line);
    assert!(client.ended > 5.0);
}

#[test]
fn a_link_that_fails_after_any_packet_gives_a_bounded_wait_and_names_the_step() {
    let line = "ib_send_bw -R -s 8 -q 2 -n 5";
    let world = World::new(0);
    let log = world.record();
    succeed(&world, line);
    let mut messages = String::new();
    for allowed in 0..log.borrow().len() {
        let world = World::new(0);
        let mut sent = 0..;
        world.filter(move |_| sent.next().unwrap() < allowed);
        let programs = Side::BOTH.map(|side| Part::new(line).program(&world, side));
        for outcome in world
            .run(programs, 25 * SECOND)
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
    let [_, client] = world.run(programs, SECOND);
    client.unwrap().assert_failed(1, &["connection refused", "-p, -R and -z"]);

    let [server, _] =
        run_parts(&World::new(0), [Part::new("ib_write_bw -R"), Part::new("ib_write_bw -z")], 5);
    server.assert_failed(1, &["-R is on here and off at the peer"]);
}

/// The client's link has jumbo frames, and the server's has not.
fn run_on_unequal_links(line: &str) -> [Outcome; 2] {
    let world = World::new(0);
    let log = world.record();
    let programs = [(Side::Server, 1500), (Side::Client, 9000)].map(|(side, mtu)| {
        let program = Part::new(line).program(&world, side);
        let world = world.clone();
        Box::new(move || {
            world.ethernet_mtu.set(mtu);
            program()
        }) as Box<dyn FnOnce() -> Outcome>
    });
    let outcomes = world.run(programs, 20 * SECOND).map(Option::unwrap);
    assert!(log.borrow().iter().all(|frame| frame.bytes.len() <= 1514), "{line}");
    outcomes
}

#[test]
fn a_client_with_a_larger_mtu_is_served() {
    // Without the exchange of MTUs, our client asks for its link's, as stock perftest always does.
    for flags in ["-z -s 5000", "-R -s 5000", "-R -s 1024 --dont_xchg_versions"] {
        for outcome in run_on_unequal_links(&format!("ib_write_bw -n 20 {flags}")) {
            assert_eq!(outcome.status, 0, "{flags}: {}", outcome.remarks);
        }
    }
}

#[test]
fn an_mtu_that_cannot_work_is_named_at_both_ends() {
    for outcome in run_on_unequal_links("ib_write_bw -n 20 -R -s 1025 --dont_xchg_versions") {
        outcome.assert_failed(1, &["path MTU of 4096", "only 1024", "--eth-mtu"]);
    }
}

#[test]
fn the_handshake_and_the_connections_run_over_ipv6() {
    const GLOBAL: [&str; 2] = ["2001:db8::1", "2001:db8::2"];
    const LINK_LOCAL: [&str; 2] = ["fe80::ff:fe00:1", "fe80::ff:fe00:2"];
    let lines = ["ib_read_bw -R -s 3000 -q 2", "ib_send_lat -R -c UD", "ib_write_lat -z --ipv6"];
    for (line, addresses) in lines.into_iter().flat_map(|line| [(line, GLOBAL), (line, LINK_LOCAL)])
    {
        let world = World::new(0);
        let log = world.record();
        let programs = Side::BOTH.map(|side| {
            let part = Part::new(&format!("{line} -n 20 --ipv6-addr"));
            part.program_with(&world, side, move |words, environment| {
                let address = GLOBAL[side as usize].parse().unwrap();
                let config = Ipv6Config { address, prefix_len: 64, gateway: None };
                environment.context.device().set_ipv6(config).unwrap();
                let server = Side::Server.endpoint().ip.to_string();
                let words: Vec<_> =
                    words.iter().map(|word| word.replace(&server, addresses[0])).collect();
                let Ok(Request::Run(options)) = options::parse(&words) else { panic!("{words:?}") };
                hermit_perftest_bench::run(&options, environment)
            })
        });
        for outcome in world.run(programs, 20 * SECOND).map(Option::unwrap) {
            assert_eq!(outcome.status, 0, "{line} {addresses:?}: {}", outcome.remarks);
        }
        for frame in log.borrow().iter() {
            assert_eq!(frame.bytes[12..14], [0x86, 0xdd], "{line}");
            if frame.packet().is_some() && line.contains("-R") {
                let own: std::net::Ipv6Addr = addresses[frame.from as usize].parse().unwrap();
                assert_eq!(frame.bytes[22..38], own.octets(), "{line}");
            }
        }
    }
}
