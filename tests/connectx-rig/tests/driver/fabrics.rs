//! VLANs, QoS, IPoIB, counters, and what stock perftest gets from a card by default.

use std::rc::Rc;

use connectx_model::{Product, Record, Variant};
use connectx_rig::Kind::Mlx5;
use connectx_rig::{Machine, World, run_pair, succeed};
use hermit_perftest_sim::Side;
use ibv_hermit_hal::qos::Qos;
use ibv_hermit_mlx5::Card;

use crate::programs::{ETHERNET_ONLY, OTHER_TRANSPORTS, RC};

fn cx6dx() -> Rc<World> {
    World::new(Variant::Ethernet, |_, config| {
        config.product = Product::Cx6dx;
        config.trace = true;
    })
}

fn has_logged(world: &World, side: Side, words: &str) -> bool {
    world.records(side).iter().map(Record::to_string).any(|line| line.contains(words))
}

#[test]
fn every_frame_of_a_vlan_has_its_tag_and_roce_has_the_service_level_as_its_priority() {
    for line in [&RC[..], &OTHER_TRANSPORTS, &ETHERNET_ONLY[..3]].concat() {
        let world = cx6dx();
        world.options.set(|_, options| options.vlan = Some(0x123));
        world.capture.replace(Some(Vec::new()));
        let level = if line.contains(" -R") || line.contains(" -z") { 0 } else { 5 };
        succeed(&world, [Mlx5; 2], &format!("{line} -S {level}"));
        for frame in world.capture.take().unwrap() {
            let is_roce = frame[16..18] == [8, 0]
                && frame[27] == 17
                && frame[40..42] == 4791_u16.to_be_bytes();
            let priority = if is_roce { level } else { 0 };
            assert_eq!(frame[12..16], [0x81, 0, priority << 5 | 1, 0x23], "{line}");
        }
    }
}

#[test]
fn a_server_in_another_vlan_is_not_heard() {
    let world = cx6dx();
    world.options.set(|side, options| options.vlan = Some(7 + side as u16));
    let client = format!("ib_write_lat {}", Side::Server.endpoint().ip);
    let [_, client] = run_pair(&world, [(Mlx5, "mr_reg"), (Mlx5, &client)]);
    client.assert_failed(1, &["no answer"]);
}

#[test]
fn qos_is_set_shown_and_taken_back() {
    let world = cx6dx();
    let machine = Machine::new(&world, Side::Server);
    let shown = |qos| {
        let mut options = machine.plug_in();
        options.qos = qos;
        let conditions = Card::start(machine.clone(), options).unwrap().conditions();
        conditions.into_iter().find(|(name, _)| *name == "qos").unwrap().1
    };
    let before = shown(Qos::default());
    assert!(before.starts_with("trust pcp; PFC none; pause on; ECN "), "{before}");
    let lossless =
        Qos { trust: None, pfc: "3,4".parse().ok(), dscp_priorities: "26:4".parse().ok() };
    assert!(shown(lossless).starts_with("trust dscp; PFC 3,4; pause off; "));
    assert_eq!(shown(Qos::default()), before);
    world.assert_clean();
}

#[test]
fn a_port_that_trusts_the_dscp_takes_the_priority_from_the_traffic_class() {
    let world = cx6dx();
    world.options.set(|_, options| {
        options.vlan = Some(9);
        options.qos.dscp_priorities = "26:4".parse().ok();
    });
    succeed(&world, [Mlx5; 2], "ib_write_lat -n 20 --tclass 106");
    assert!(has_logged(&world, Side::Client, "primary_address_path.dscp=0x1a"));
}

#[test]
fn the_handshake_runs_over_ipoib_in_both_versions_of_ip() {
    let world = || {
        let world = World::new(Variant::Infiniband, |_, _| {});
        world.has_ipoib.set(true);
        world
    };
    for line in [&RC[..], &OTHER_TRANSPORTS, &["multi_mr -c 300 -v"]].concat() {
        succeed(&world(), [Mlx5; 2], line);
    }
    let world = world();
    world.has_ipv6.set(true);
    let line = "ib_write_lat -n 20 --ipv6-addr";
    let server = Machine::new(&world, Side::Server).ipv6().address;
    let ends = run_pair(&world, [(Mlx5, line), (Mlx5, &format!("{line} {server}"))]);
    assert!(ends.iter().all(|end| end.status == 0), "{ends:#?}");
    world.assert_clean();
}

#[test]
fn regions_are_relaxed_as_perftests_are() {
    for (line, expected) in [
        ("ib_write_bw -n 20", true),
        ("ib_read_lat -n 20", true),
        ("ib_write_bw -n 20 --disable_pcie_relaxed", false),
        ("ib_write_lat -n 20", false),
    ] {
        let world = cx6dx();
        let [_, client] = succeed(&world, [Mlx5; 2], line);
        assert_eq!(client.output.contains("PCIe relax order: ON"), expected, "{line}");
        for kind in ["write", "read"] {
            let field = format!("relaxed_ordering_{kind}=0x1");
            assert_eq!(has_logged(&world, Side::Client, &field), expected, "{line}");
        }
    }
}

#[test]
fn short_messages_arrive_whole_with_and_without_scatter_to_cqe() {
    for (size, scatters) in [(1, true), (32, true), (33, true), (32, false)] {
        let world = cx6dx();
        if !scatters {
            world.options.set(|_, options| options.scatter_to_cqe = false);
        }
        succeed(&world, [Mlx5; 2], &format!("ib_send_bw -s {size} -n 700 --data_validation"));
        assert_eq!(has_logged(&world, Side::Server, "cs_res=0x1"), scatters);
    }
}

#[test]
fn the_null_region_stands_for_the_local_buffer() {
    for program in ["ib_write_bw", "ib_read_bw", "ib_read_lat"] {
        let [_, client] = succeed(&cx6dx(), [Mlx5; 2], &format!("{program} -n 20 --use-null-mr"));
        assert!(client.remarks.contains("Null region"), "{client:#?}");
    }
    let line = format!("ib_write_bw --use-null-mr {}", Side::Server.endpoint().ip);
    let ends = run_pair(&cx6dx(), [(Mlx5, ""), (connectx_rig::Kind::Soft, &line)]);
    ends[1].assert_failed(2, &["soft0", "leave out --use-null-mr"]);
}

#[test]
fn counters_follow_each_row_and_trouble_is_named() {
    let line = "ib_write_bw -s 2048 -n 50 -W counters/port_xmit_packets,hw_counters/out_of_buffer";
    let [_, client] = succeed(&cx6dx(), [Mlx5; 2], line);
    let counted = "\tcounters/port_xmit_packets=100\n\thw_counters/out_of_buffer=0\n";
    assert!(client.output.contains(counted) && !client.remarks.contains("rose"), "{client:#?}");

    let [_, client] = succeed(&cx6dx(), [Mlx5; 2], "ib_send_bw -s 64 -n 300 -r 2 --out_json");
    assert!(
        client.remarks.contains("Port counters that rose: ")
            && client.json.contains("hw_counters/rnr_nak_retry_err"),
        "{client:#?}"
    );

    let line = format!("ib_write_bw -W counters/none {}", Side::Server.endpoint().ip);
    let [_, client] = run_pair(&cx6dx(), [(Mlx5, ""), (Mlx5, &line)]);
    client.assert_failed(2, &["no counter \"counters/none\"", "ethtool/rx_pause_ctrl_phy"]);
}
