//! Finds out whether the host's way to the world leads over a card.

use super::sysfs::{Function, names_in, path, text};

/// The interfaces of the default routes, for IPv4 and IPv6.
fn default_interfaces() -> Vec<String> {
    let is_zero = |field: &&str| field.bytes().all(|digit| digit == b'0');
    // Each file with the columns of its destination, its mask and its interface.
    let tables = [("proc/net/route", [1, 7], 0), ("proc/net/ipv6_route", [0, 1], 9)];
    let mut interfaces = Vec::new();
    for (file, destination, interface) in tables {
        for line in text(path(file)).lines() {
            let fields: Vec<_> = line.split_whitespace().collect();
            if destination.iter().all(|&column| fields.get(column).is_some_and(is_zero)) {
                interfaces.extend(fields.get(interface).map(|name| name.to_string()));
            }
        }
    }
    interfaces
}

fn resting_on(interface: &str) -> Vec<String> {
    let interfaces = path("sys/class/net");
    // Open vSwitch does not show which bridge has which card, so any virtual interface may.
    if interface == "ovs-system" {
        let is_virtual =
            |name: &String| name != "lo" && !interfaces.join(name).join("device").exists();
        return names_in(&interfaces).into_iter().filter(is_virtual).collect();
    }
    let entries = names_in(interfaces.join(interface));
    entries.iter().filter_map(|entry| Some(entry.strip_prefix("upper_")?.into())).collect()
}

/// The interface that has a default route and rests on `function`: its own, or a bond, a bridge or
/// a VLAN at any height above it.
pub fn default_route_over(function: Function) -> Option<String> {
    let defaults = default_interfaces();
    let mut dependents = function.interfaces();
    let mut next = 0;
    while let Some(interface) = dependents.get(next).cloned() {
        if defaults.contains(&interface) {
            return Some(interface);
        }
        for dependent in resting_on(&interface) {
            if !dependents.contains(&dependent) {
                dependents.push(dependent);
            }
        }
        next += 1;
    }
    None
}
