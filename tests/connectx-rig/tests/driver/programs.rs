//! The image's programs, against a second model and against the software device.

use connectx_model::{Record, Variant};
use connectx_rig::Kind::{Mlx5, Soft};
use connectx_rig::{Kind, World, run_pair, succeed};
use hermit_perftest_sim::Side;

pub const RC: [&str; 10] = [
    "ib_write_bw -s 5000 -n 300 --data_validation",
    "ib_read_bw -s 5000 -n 300 -o 16 --data_validation",
    "ib_send_bw -s 5000 -n 300 --data_validation",
    "ib_atomic_bw -n 300 -o 16",
    "ib_atomic_lat -A CMP_AND_SWAP -n 50 -o 16",
    "ib_write_lat -n 50",
    "ib_write_lat -s 200 -n 50",
    "ib_read_lat -n 50 -o 16",
    "ib_send_lat -n 50 -e",
    "ib_write_bw -s 100 -I 100 -n 600 -q 3 -b -l 4 -t 12",
];
pub const OTHER_TRANSPORTS: [&str; 9] = [
    "ib_write_bw -c UC -s 3000 -n 100",
    "ib_send_lat -c UC -n 50",
    "ib_send_lat -c UD -n 50",
    "ib_send_bw -c UD -s 1024 -n 100",
    "ib_send_bw --use-srq -q 3 -s 2000 -n 700 -r 64",
    "ib_send_lat -c UD --use-srq -n 50",
    "ib_send_bw -c XRC -q 2 -s 2000 -n 100",
    "ib_write_lat -c XRC -n 50",
    "ib_read_bw -c XRC -s 2000 -n 100 -o 16",
];
pub const ETHERNET_ONLY: [&str; 6] = [
    "ib_write_bw -R -s 2000 -n 100",
    "ib_send_lat -R -c UD -n 50",
    "ib_read_lat -z -n 50 -o 16",
    "raw_ethernet_lat -n 50",
    "raw_ethernet_lat -n 50 -s 1000",
    "ib_write_lat -x 1 -n 50 --tclass 96 --flow_label 77",
];

fn pass(variant: Variant, kinds: [Kind; 2], lines: &[&str]) {
    for line in lines {
        let [_, client] = succeed(&World::new(variant, |_, _| {}), kinds, line);
        assert_eq!(client.rows().len(), 1, "{line}\n{}", client.output);
    }
}

#[test]
fn every_transport_works_on_a_physical_function() {
    pass(Variant::Ethernet, [Mlx5; 2], &[&RC[..], &OTHER_TRANSPORTS, &ETHERNET_ONLY].concat());
}

#[test]
fn every_transport_works_on_a_virtual_function() {
    pass(Variant::EthernetVf, [Mlx5; 2], &[&RC[..], &OTHER_TRANSPORTS, &ETHERNET_ONLY].concat());
}

#[test]
fn every_transport_works_on_infiniband() {
    pass(Variant::Infiniband, [Mlx5; 2], &[&RC[..], &OTHER_TRANSPORTS].concat());
}

#[test]
fn the_software_device_can_be_either_end() {
    for kinds in [[Mlx5, Soft], [Soft, Mlx5]] {
        pass(Variant::Ethernet, kinds, &[&RC[..], &OTHER_TRANSPORTS, &ETHERNET_ONLY].concat());
    }
}

#[test]
fn infiniband_goes_by_lid_unless_a_gid_is_asked_for() {
    for (ib_virt, flags) in [(true, ""), (false, ""), (true, "-x 0"), (false, "-x 0")] {
        let world = World::new(Variant::Infiniband, |_, config| {
            config.ib_virt = ib_virt;
            config.trace = true;
        });
        let [_, client] = succeed(&world, [Mlx5; 2], &format!("ib_write_lat -n 20 {flags}"));
        assert!(client.output.contains("remote address: LID 0x01"), "{}", client.output);
        assert_eq!(client.output.contains("GID"), !flags.is_empty(), "{}", client.output);
        let has_grh = |record: &Record| record.to_string().contains("primary_address_path.grh=0x1");
        assert_eq!(world.records(Side::Client).iter().any(has_grh), !flags.is_empty());
    }
}

#[test]
fn a_lone_request_goes_by_blueflame_where_the_machine_can_combine_writes() {
    for (can_combine, line, expected) in [
        (true, "ib_write_lat -n 50", 50),
        (true, "ib_write_lat -n 50 -s 220", 50),
        (true, "ib_write_lat -n 50 -s 300 -I 300", 0),
        (true, "ib_write_bw -n 50 -s 8 -l 5", 0),
        (false, "ib_write_lat -n 50", 0),
    ] {
        let world = World::new(Variant::Ethernet, |_, config| config.trace = true);
        world.has_write_combining.set(can_combine);
        succeed(&world, [Mlx5; 2], line);
        let records = world.records(Side::Client);
        let flames = records.iter().filter(|record| matches!(record, Record::BlueFlame { .. }));
        // One more is the driver's own test of the mapping.
        assert_eq!(flames.count(), expected + usize::from(can_combine), "{line}");
    }
}

#[test]
fn a_real_cards_pages_are_given_and_taken_back_and_more_follow_on_request() {
    let world = World::new(Variant::Ethernet, |_, config| {
        config.init_pages = 12868;
        config.later_pages = 256;
        config.trace = true;
    });
    succeed(&world, [Mlx5; 2], "ib_write_bw -s 64 -n 5 -q 300");
    let requests = world.trace(Side::Client).into_iter().filter(|line| line.contains("event 0xb."));
    assert_eq!(requests.count(), 2);
}

#[test]
fn the_four_tools_work() {
    for variant in [Variant::Ethernet, Variant::Infiniband] {
        let world = || World::new(variant, |_, _| {});
        let [_, client] = succeed(&world(), [Mlx5; 2], "multi_mr -c 100 -v");
        assert!(client.output.contains("100 regions verified"), "{}", client.output);
        for line in ["mr_reg -m malloc", "mr_reg -m device -S 3M", "mr_reg_time -s 1M"] {
            let world = world();
            let [alone, _] = run_pair(&world, [(Mlx5, line), (Mlx5, "")]);
            assert_eq!(alone.status, 0, "{line}: {}", alone.remarks);
            world.assert_clean();
        }
    }
    succeed(&World::new(Variant::Ethernet, |_, _| {}), [Mlx5; 2], "sample_stream --count 200");
}
