//! The driver's QP contexts and requests, against those of stock Linux in the same tests.

use std::collections::{BTreeMap, BTreeSet};

use connectx_model::reference::{self, Step};
use connectx_model::{Product, Record, Variant};
use connectx_rig::Kind::Mlx5;
use connectx_rig::{World, succeed};
use hermit_perftest_sim::Side;

const MANUAL: &str = include_str!("../../../../docs/design/connectx-driver.md");

/// Every value that each field has in each kind of step. A field that is left out is zero.
fn values(steps: &[Step], name: &str, field: &str) -> BTreeSet<String> {
    let named = steps.iter().filter(|step| step.0 == name);
    named.map(|(_, fields)| fields.get(field).cloned().unwrap_or("0".into())).collect()
}

fn our_steps(title: &str) -> Vec<Step> {
    let (role, line) = title.split_once(' ').unwrap();
    let on_infiniband = line.strip_prefix("on InfiniBand ");
    let variant = if on_infiniband.is_some() { Variant::Infiniband } else { Variant::Ethernet };
    let on_cx6dx = line.strip_prefix("on a ConnectX-6 Dx ");
    let world = World::new(variant, |_, config| {
        config.trace = true;
        config.product = if on_cx6dx.is_some() { Product::Cx6dx } else { Product::Cx4 };
    });
    // The driver would test the mapping with a queue of its own, which Linux does when it loads.
    world.options.set(|_, options| options.tests_write_combining = false);
    world.has_ipv6.set(line.contains("-x 2"));
    succeed(&world, [Mlx5; 2], on_infiniband.or(on_cx6dx).unwrap_or(line));

    let records = world.records(if role == "server" { Side::Server } else { Side::Client });
    // The first protection domain is that of the driver's own queues, and the second the program's.
    let is_domain = |record: &Record| record.essence().is_some_and(|(name, _)| name == "ALLOC_PD");
    let start = (0..records.len()).filter(|&index| is_domain(&records[index])).nth(1).unwrap();
    let for_tcp = reference::ip_queue(&records);
    reference::steps(&records[start..], for_tcp.filter(|_| !line.starts_with("raw")))
}

/// The manual's table has a row for each field that differs, and for no other.
#[test]
fn each_difference_from_linux_is_explained_in_the_manual() {
    let mut differences = BTreeMap::<String, Vec<String>>::new();
    let tests = reference::of_linux();
    assert!(tests.len() > 40);
    for (title, theirs) in tests {
        let ours = our_steps(&title);
        for (name, fields) in ours.iter().chain(&theirs) {
            let has = |steps: &[Step]| steps.iter().any(|step| step.0 == *name);
            if !(has(&ours) && has(&theirs)) {
                differences
                    .entry(name.clone())
                    .or_default()
                    .push(format!("{title}: ours {}", has(&ours)));
                continue;
            }
            for field in fields.keys() {
                let [ours, theirs] = [&ours, &theirs].map(|steps| values(steps, name, field));
                if ours != theirs {
                    let case = format!("{title}: {name} has {ours:?}, and on Linux {theirs:?}");
                    differences.entry(field.clone()).or_default().push(case);
                }
            }
        }
    }
    let section = MANUAL.split("\n## ").find(|section| section.starts_with("Differences")).unwrap();
    let first_cells = section.lines().filter_map(|row| row.split('|').nth(1));
    let explained: BTreeSet<_> =
        first_cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).collect();
    differences.values_mut().for_each(Vec::dedup);
    assert_eq!(
        BTreeSet::from_iter(differences.keys().map(String::as_str)),
        explained,
        "{differences:#?}"
    );
}
