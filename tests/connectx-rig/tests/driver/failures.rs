//! What goes wrong with a card reaches the user in words.

use std::rc::Rc;

use connectx_model::Variant;
use connectx_rig::Kind::Mlx5;
use connectx_rig::{Device, Machine, World, run_pair};
use hermit_perftest_sim::programs::Outcome;
use hermit_perftest_sim::{SECOND, Side};
use ibv_hermit::*;
use ibv_hermit_hal::Platform;
use ibv_hermit_net::Host;

use crate::loopback::{Bench, in_world};

fn world_with(fault: &str) -> Rc<World> {
    World::new(Variant::Ethernet, |side, config| {
        config.trace = true;
        config.faults.extend((side == Side::Client).then(|| fault.parse().unwrap()));
    })
}

/// The client's card has the fault. With `has_server` it gets as far as to connect.
fn client_of(world: &Rc<World>, line: &str, has_server: bool) -> Outcome {
    let client = format!("{line} {}", Side::Server.endpoint().ip);
    let [_, client] =
        run_pair(world, [(Mlx5, if has_server { line } else { "" }), (Mlx5, &client)]);
    client
}

#[test]
fn a_command_that_is_refused_or_never_answered_is_named() {
    let world = world_with("fail:CREATE_QP");
    let words = [
        "firmware refused CREATE_QP",
        "internal error",
        "status 0x01",
        "syndrome 0x",
        "--trace-hca",
    ];
    client_of(&world, "ib_write_bw", false).assert_failed(1, &words);
    let trace = world.trace(Side::Client);
    assert!(trace[0].contains("device 1015, firmware 14."), "{}", trace[0]);
    assert!(
        trace
            .iter()
            .any(|line| line.starts_with("mlx5_0: < CREATE_QP delivery 0 [0x10] 0:01000000 4:"))
    );
    assert!(trace.last().unwrap().contains("< DISABLE_HCA"), "it still shuts down");

    for command in ["INIT_HCA", "CREATE_QP"] {
        let outcome = client_of(&world_with(&format!("stuck:{command}")), "ib_write_bw", false);
        outcome
            .assert_failed(1, &[&format!("firmware did not answer {command}"), "reset the card"]);
    }
    client_of(&world_with("initializing"), "ib_write_bw", false)
        .assert_failed(1, &["still starting"]);
}

#[test]
fn a_start_that_fails_at_any_command_leaves_nothing_behind() {
    let sound = world_with("health:1000");
    let opened = Machine::new(&sound, Side::Client).open_mlx5().unwrap();
    let trace = sound.trace(Side::Client);
    drop(opened);
    let mut commands: Vec<_> =
        trace.iter().filter_map(|line| line.split("> ").nth(1)?.split(' ').next()).collect();
    commands.sort_unstable();
    commands.dedup();
    // What the card refuses to destroy, it keeps.
    commands.retain(|name| !name.starts_with("DE"));
    assert!(commands.len() > 25);
    let mut optional = Vec::new();
    for command in commands {
        let world = world_with(&format!("fail:{command}"));
        match Machine::new(&world, Side::Client).open_mlx5() {
            Err(Error::Firmware { command: refused, .. }) => assert_eq!(refused, command),
            other => {
                assert!(other.is_ok(), "{command}");
                optional.push(command);
            }
        }
        assert_eq!(world.leftovers(Side::Client), [""; 0], "{command}");
        let complaints = world.complaints(Side::Client);
        assert!(complaints.iter().all(|it| it.contains(command)), "{command}: {complaints:?}");
    }
    // Linux too does without counters and address lists, and without its test of write combining.
    assert_eq!(
        optional,
        ["ALLOC_Q_COUNTER", "CREATE_CQ", "CREATE_SQ", "MODIFY_NIC_VPORT_CONTEXT", "MODIFY_SQ"]
    );
}

#[test]
fn an_error_completion_a_dead_firmware_and_a_lost_link_end_a_test_with_their_cause() {
    for line in ["ib_write_bw -s 64 -n 200", "ib_send_lat -n 200 -e"] {
        for (fault, words) in [
            ("error-cqe:30", &["local protection error on QP 0x"][..]),
            (
                "health:30",
                &["the card has failed", "internal error of its firmware", "syndrome 0x1"],
            ),
            ("stall:30", &["the card has failed", "its firmware has stopped"]),
            ("link-down:30", &["port 1 went down", "cable"]),
        ] {
            client_of(&world_with(fault), line, true).assert_failed(1, words);
        }
    }
}

#[test]
fn a_program_that_never_calls_in_has_its_card_watched_and_shut_down() {
    let world = World::new(Variant::Ethernet, |_, _| {});
    let context = Machine::new(&world, Side::Server).open_mlx5().unwrap();
    let pd = context.create_pd().unwrap();
    let cq = context.create_cq(4).unwrap();
    let qp = pd.create_qp(&QpConfig::new(Transport::RawPacket, &cq, 4)).unwrap();
    let _flow = context.create_flow(&[&qp], &FlowRule::Promiscuous).unwrap();
    let _connected = pd.create_qp(&QpConfig::new(Transport::XrcSend, &cq, 4)).unwrap();
    qp.limit_rate(RateLimit::paced(1000)).unwrap();
    let srq = pd.create_srq(QueueSize::new(1)).unwrap();
    let mut config = QpConfig::new(Transport::DcTarget, &cq, 0);
    config.srq = Some(&srq);
    let target = pd.create_qp(&config).unwrap();
    let path = Path::new(Gid::default(), 1);
    let settings = DcSettings { path, mtu: Mtu::ALL[0], key: 1, min_rnr_timer: 1 };
    target.modify(Transition::Init { port: 1, access: Access::empty(), qkey: 0 }).unwrap();
    target.modify(Transition::ReadyForDc(settings)).unwrap();
    context.device().shut_down();
    world.assert_clean();

    let machine = Machine::new(&world, Side::Client);
    let context = machine.open_mlx5().unwrap();
    let cq = context.create_cq(4).unwrap();
    world.unplug(Side::Client);
    while world.now() < 3 * SECOND {
        machine.halt(context.device().service().min(3 * SECOND));
    }
    let error = cq.poll(&mut [Completion::default()]).unwrap_err();
    assert!(error.to_string().contains("no longer answers on the PCI bus"), "{error}");
    assert_eq!(context.async_event(), Some(AsyncEvent::DeviceFatal));
}

#[test]
fn what_a_port_lacks_is_refused_with_the_devices_name() {
    let world = || World::new(Variant::Infiniband, |_, _| {});
    client_of(&world(), "ib_write_bw -R", false)
        .assert_failed(2, &["mlx5_0 does not support rdma_cm on InfiniBand"]);
    let [raw, _] =
        run_pair(&world(), [(Mlx5, "raw_ethernet_bw --client -E 2:0:0:0:0:9"), (Mlx5, "")]);
    raw.assert_failed(1, &["mlx5_0 does not support raw Ethernet"]);
}

#[test]
fn a_capability_that_the_card_lacks_is_named_with_the_device() {
    let refusal =
        |variant, hidden, attempt: &dyn Fn(&Bench, QpConfig<'_, Device>) -> Result<()>| {
            let mut words = String::new();
            in_world(&World::new(variant, |_, config| config.hidden = vec![hidden]), |bench| {
                let cq = bench.context.create_cq(4).unwrap();
                let config = QpConfig::new(Transport::Rc, &cq, 4);
                words = attempt(bench, config).expect_err(hidden).to_string();
            });
            words.strip_prefix("mlx5_0 does not support ").expect(&words).to_string()
        };
    let made = |transport, features| {
        move |bench: &Bench, mut config: QpConfig<'_, Device>| {
            config.transport = transport;
            config.features = features;
            let init = Transition::Init { port: 1, access: Access::all(), qkey: 0 };
            bench.pd.create_qp(&config)?.modify(init)
        }
    };
    let dc = made(Transport::DcInitiator, Features::DC);
    let masked = made(Transport::Rc, Features::MASKED_ATOMICS);
    assert_eq!(refusal(Variant::Ethernet, "dct", &dc), "DC");
    assert_eq!(refusal(Variant::Ethernet, "atomic_size_dc", &dc), "atomics on DC");
    assert_eq!(refusal(Variant::Ethernet, "atomic_operations", &masked), "masked atomics");

    let limited = |transport, limit| {
        move |bench: &Bench, mut config: QpConfig<'_, Device>| {
            config.transport = transport;
            bench.initialised(&config).limit_rate(limit)
        }
    };
    let fixed =
        |kbps| limited(Transport::Rc, RateLimit::Static(StaticRate::from_kbps(kbps).unwrap()));
    for (variant, hidden, kbps, feature) in [
        (Variant::Ethernet, "", 10_000_000, "static rate limits"),
        (Variant::Infiniband, "stat_rate_support", 10_000_000, "static rate limits"),
        (Variant::Infiniband, "", 14_000_000, "a static rate of this speed"),
        (Variant::Infiniband, "", 200_000_000, "a static rate of this speed"),
    ] {
        assert_eq!(refusal(variant, hidden, &fixed(kbps)), feature);
    }
    let paced = RateLimit::Paced { kbps: 9, burst_bytes: Some(9), typical_packet_bytes: Some(9) };
    for (transport, hidden, feature) in [
        (Transport::RawPacket, "qos", "packet pacing"),
        (Transport::RawPacket, "packet_pacing", "packet pacing"),
        (Transport::RawPacket, "packet_pacing_burst_bound", "a burst size in packet pacing"),
        (
            Transport::RawPacket,
            "packet_pacing_typical_size",
            "a typical packet size in packet pacing",
        ),
        (Transport::Rc, "", "packet pacing on other than raw Ethernet queues"),
    ] {
        assert_eq!(refusal(Variant::Ethernet, hidden, &limited(transport, paced)), feature);
    }
}
