//! Both products, with each of the faults that Linux survives.

use std::rc::Rc;
use std::time::Duration;

use connectx_model::{Product, Variant};
use connectx_rig::Kind::Mlx5;
use connectx_rig::{World, run_pair, succeed};
use hermit_perftest_common::Patience;
use hermit_perftest_sim::Side;
use hermit_perftest_sim::programs::Outcome;

use crate::programs::{ETHERNET_ONLY, OTHER_TRANSPORTS, RC};

const FAULTS: [&str; 8] = [
    "slow-link:1500",
    "flap:200",
    "slow-firmware:1",
    "refuse-optional",
    "syndrome:5",
    "refuse-pages:5",
    "no-mac",
    "no-write-combining",
];

fn world_with(product: Product, variant: Variant, sides: &[Side], fault: &str) -> Rc<World> {
    let world = World::new(variant, |side, config| {
        config.product = product;
        config
            .faults
            .extend((sides.contains(&side) && !fault.is_empty()).then(|| fault.parse().unwrap()));
    });
    // A link takes seconds to settle, which is slow to simulate in fine steps.
    if fault.starts_with("slow-link") || fault.starts_with("flap") {
        world.fineness.set(8);
    }
    // As the image has it on a card.
    world.patience.set(Patience { with_silence: Duration::from_secs(60), ..Patience::default() });
    world
}

/// As `succeed`, but the card may log the refusals that it was told to make.
#[track_caller]
fn pass(world: &Rc<World>, fault: &str, line: &str) -> [Outcome; 2] {
    if !fault.starts_with("refuse") {
        return succeed(world, [Mlx5; 2], line);
    }
    let ends =
        run_pair(world, [(Mlx5, line), (Mlx5, &format!("{line} {}", Side::Server.endpoint().ip))]);
    assert!(ends.iter().all(|end| end.status == 0), "{fault}: {line}: {ends:#?}");
    assert_eq!(Side::BOTH.map(|side| world.leftovers(side).len()), [0; 2], "{fault}: {line}");
    ends
}

fn pass_on_every_card(faults: &[&str], lines: &[&str]) {
    for product in [Product::Cx4, Product::Cx6dx] {
        for variant in [Variant::Ethernet, Variant::EthernetVf] {
            for (fault, line) in
                faults.iter().flat_map(|fault| lines.iter().map(move |line| (fault, line)))
            {
                println!("{product:?}, {variant:?}, {fault}: {line}");
                let [_, client] =
                    pass(&world_with(product, variant, &Side::BOTH, fault), fault, line);
                assert_eq!(client.rows().len(), 1, "{}", client.output);
            }
        }
    }
}

#[test]
fn each_card_passes_the_matrix() {
    pass_on_every_card(&[""], &[&RC[..], &OTHER_TRANSPORTS, &ETHERNET_ONLY].concat());
}

#[test]
fn a_connectx_6_dx_passes_a_test_with_each_fault() {
    for fault in FAULTS {
        let world = world_with(Product::Cx6dx, Variant::Ethernet, &[Side::Client], fault);
        let [_, client] = pass(&world, fault, "ib_send_bw -s 3000 -n 30 --data_validation");
        assert_eq!(client.rows().len(), 1, "{fault}: {}", client.output);
    }
}

/// Raw Ethernet has no handshake in which a client could wait for its server.
#[test]
#[ignore = "slow: 600 tests, many of which wait for a link"]
fn each_card_passes_the_matrix_with_each_fault() {
    let mut lines = [&RC[..], &OTHER_TRANSPORTS, &ETHERNET_ONLY].concat();
    lines.retain(|line| !line.starts_with("raw"));
    pass_on_every_card(&FAULTS, &lines);
}

#[test]
fn a_client_outwaits_a_server_whose_link_takes_most_of_a_minute() {
    let world = world_with(Product::Cx6dx, Variant::Ethernet, &[Side::Server], "slow-link:45000");
    let [_, client] = succeed(&world, [Mlx5; 2], "ib_write_lat -n 20");
    assert!(client.ended > 45.0 && client.rows().len() == 1, "{client:#?}");
}

#[test]
fn a_health_report_that_linux_only_logs_is_a_note_beside_the_result() {
    let world = world_with(Product::Cx6dx, Variant::Ethernet, &[Side::Client], "syndrome:5");
    let [_, client] = succeed(&world, [Mlx5; 2], "ib_write_lat -n 20 --latency_gap 100000");
    assert!(
        client.remarks.contains("note: ") && client.remarks.contains("syndrome 0x"),
        "{client:#?}"
    );
}

#[test]
fn an_infiniband_port_answers_the_subnet_manager_and_becomes_active() {
    let world = world_with(Product::Cx4, Variant::Infiniband, &Side::BOTH, "unconfigured");
    world.has_ipoib.set(true);
    let [_, client] = succeed(&world, [Mlx5; 2], "ib_write_lat -n 20");
    assert!(client.output.contains("remote address: LID 0x01"), "{client:#?}");
}
