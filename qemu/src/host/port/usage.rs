//! Finds out whether the host is using a port.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::net::IpAddr;
use std::os::unix::fs::MetadataExt;

use anyhow::Result;
use serde_json::Value;

use super::link::{Link, plain};
use super::routes::{Route, routes_of};
use super::tool::{Tool, values_of};
use super::vlans::vlans_on;
use crate::host::sysfs::{Function, names_in, path, text};

/// The modules that have QPs on every RDMA device, used or not.
const RDMA_STACK: [&str; 3] = ["[ib_core]", "[mlx5_ib]", "[ib_ipoib]"];
/// The kinds of interface that a container is given on top of the host's.
const STACKED_KINDS: [&str; 7] =
    ["ipoib", "ipvlan", "ipvtap", "macsec", "macvlan", "macvtap", "vlan"];
const MOST_NAMED: usize = 3;

/// One way in which the host depends on a port.
pub struct Use {
    /// The text that follows the function's address in a message, such as "carries ...".
    pub what: String,
    pub fix: &'static str,
}

/// Lists the first few names, and counts the rest.
fn some_of(names: BTreeSet<String>) -> Option<String> {
    let rest = names.len().saturating_sub(MOST_NAMED);
    let named = Vec::from_iter(names.into_iter().take(MOST_NAMED)).join(", ");
    let list = if rest == 0 { named } else { format!("{named} and {rest} more") };
    Some(list).filter(|list| !list.is_empty())
}

/// A routed fabric has a table for each port, which only that port's own traffic looks up. Such traffic
/// shows among the connections.
fn is_own_table(link: &Link, route: &Route) -> bool {
    let rules =
        Tool::Ip.query(&[route.family, "rule", "show", "table", route.table()]).unwrap_or_default();
    let is_own = |rule: &str| {
        let has_own_source =
            values_of(rule, "from").flat_map(str::parse).any(|it| link.has_address(it));
        !rule.contains("not ")
            && (has_own_source || values_of(rule, "oif").any(|it| it == link.ifname))
    };
    !rules.is_empty() && rules.lines().all(is_own)
}

fn default_routes(link: &Link) -> Result<Option<Use>> {
    let routes = routes_of(link)?;
    let defaults = routes
        .iter()
        .filter(|it| it.is_default() && it.is_over_interface && !is_own_table(link, it));
    Ok(some_of(defaults.map(|route| route.table().into()).collect()).map(|tables| Use {
        what: format!("carries a default route, through {} (table {tables})", link.ifname),
        fix: "move the route",
    }))
}

/// Reads `10.0.0.1:22`, `[::ffff:10.0.0.1]:22` or `[fe80::1]%eth0:22`, with the interface if it has one.
fn endpoint(text: &str) -> Option<(IpAddr, Option<&str>)> {
    let mut parts = text.rsplit_once(':')?.0.split('%').map(|part| part.trim_matches(['[', ']']));
    Some((parts.next()?.parse::<IpAddr>().ok()?.to_canonical(), parts.next()))
}

/// The TCP connections and the mounts that have one of the interface's addresses, or are routed over it.
fn connections(link: &Link) -> Result<Option<Use>> {
    let mut users = BTreeSet::new();
    // Keyed by how `ip route get`'s answer starts: the peer, then our own address if it is known.
    let mut routed = BTreeMap::new();
    let sockets =
        Tool::Ss.run(&["--no-header", "--numeric", "--tcp", "-p", "state", "established"])?;
    for line in sockets.lines() {
        let [_, _, local, peer, ..] = line.split_whitespace().collect::<Vec<_>>()[..] else {
            continue;
        };
        let Some(((source, bound_to), (target, _))) = endpoint(local).zip(endpoint(peer)) else {
            continue;
        };
        let program = line.split('"').nth(1).unwrap_or("TCP");
        let user = format!("{program} from {local} to {peer}");
        if link.has_address(source) || bound_to == Some(&link.ifname) {
            users.insert(user);
        } else if bound_to.is_none() {
            routed.insert(format!("{target} from {source}"), user);
        }
    }
    // NFS closes its connection when it is idle.
    for line in text(path("proc/self/mounts")).lines() {
        let [_, folder, _, options, ..] = line.split(' ').collect::<Vec<_>>()[..] else { continue };
        let servers = options.split(',').filter_map(|option| option.strip_prefix("addr="));
        for server in servers.flat_map(str::parse::<IpAddr>) {
            routed.insert(server.to_string(), format!("the mount {folder}"));
        }
    }
    let questions: String = routed.keys().map(|key| format!("route get {key}\n")).collect();
    for answer in Tool::Ip.batch(&questions)?.lines() {
        if values_of(answer, "dev").any(|device| device == link.ifname) {
            let words: Vec<_> = answer.split(' ').take(3).collect();
            let keys = [words.join(" "), words[0].into()];
            users.extend(keys.iter().filter_map(|key| routed.get(key).cloned()));
        }
    }
    Ok(some_of(users).map(|users| Use {
        what: format!("carries connections, through {} ({users})", link.ifname),
        fix: "end them, and log in by another address if one is your own",
    }))
}

/// The interfaces in other network namespaces that rest on the one with this index.
fn uppers_elsewhere(index: &Value) -> Result<Vec<String>> {
    let named = names_in(path("run/netns")).into_iter().map(|name| path("run/netns").join(name));
    let processes =
        names_in(path("proc")).into_iter().map(|id| path("proc").join(id).join("ns/net"));
    let mut seen = HashSet::new();
    let mut uppers = Vec::new();
    for file in named.chain(processes) {
        if !file.metadata().is_ok_and(|metadata| seen.insert(metadata.ino())) {
            continue;
        }
        let option = format!("--net={}", file.display());
        // Its last process may have ended by now.
        let text = Tool::Nsenter.query(&[&option, "ip", "-json", "-details", "link", "show"])?;
        for link in serde_json::from_str::<Vec<Value>>(&text).unwrap_or_default() {
            let kind = plain(&link["linkinfo"]["info_kind"]);
            if link["link_index"] == *index && STACKED_KINDS.contains(&&*kind) {
                uppers.push(format!("{} in {}", plain(&link["ifname"]), file.display()));
            }
        }
    }
    Ok(uppers)
}

/// Finds the interface's bond, bridge or VRF, and the tunnels and software RDMA devices on it. The
/// interfaces `restored` do not count.
fn uppers(function: Function, link: &Link, restored: &[String]) -> Result<Option<Use>> {
    let name = &link.ifname;
    let mut uppers = BTreeSet::from_iter(link.detail("master"));
    for other in Tool::Ip.json::<Vec<Value>>(&["-details", "link", "show"])? {
        // A veth names its peer in the same field.
        let is_stacked = other["link"] == **name && other["linkinfo"]["info_kind"] != "veth";
        if is_stacked || other["linkinfo"]["info_data"]["link"] == **name {
            uppers.insert(plain(&other["ifname"]));
        }
    }
    uppers.retain(|upper| !restored.contains(upper));
    uppers.extend(uppers_elsewhere(&link.details["ifindex"])?);
    let devices = path("sys/class/infiniband");
    uppers.extend(names_in(&devices).into_iter().filter(|device| {
        let interface = text(devices.join(device).join("ports/1/gid_attrs/ndevs/0"));
        interface == *name && function.rdma_device().as_ref() != Some(device)
    }));
    Ok(some_of(uppers).map(|uppers| Use {
        what: format!("has other devices on top of {name} ({uppers})"),
        fix: "detach them",
    }))
}

/// Finds nftables rules that hold the interface's index or hook into it. They would no longer apply
/// after the interface is recreated.
fn firewall_rules(name: &str) -> Option<Use> {
    // A host without the tool has no such rules.
    let rules = Tool::Nft.query(&["--terse", "list", "ruleset"]).unwrap_or_default();
    let is_tied = |line: &&str| {
        let words: Vec<_> = line.split([' ', '\t', '"', ',']).collect();
        words.contains(&name)
            && ["iif", "oif", "device", "devices"].iter().any(|it| words.contains(it))
    };
    let tied = rules.lines().filter(is_tied).map(|line| format!("`{}`", line.trim()));
    some_of(tied.collect()).map(|rules| Use {
        what: format!("has nftables rules that would lose {name} ({rules})"),
        fix: "match it with iifname and oifname",
    })
}

/// The processes that have a protection domain, and the kernel's modules that have a QP. Some modules
/// make a protection domain on every device.
fn rdma_users(function: Function) -> Result<Option<Use>> {
    let Some(device) = function.rdma_device() else { return Ok(None) };
    let mut users = BTreeSet::new();
    for resource in ["pd", "qp"] {
        for line in Tool::Rdma.run(&["resource", "show", resource])?.lines() {
            // A line starts with `dev mlx5_0` or `link mlx5_0/1`.
            if line.split([' ', '/']).nth(1) != Some(&device) {
                continue;
            }
            let owner = values_of(line, "comm").next().unwrap_or("a process");
            match values_of(line, "pid").next() {
                Some(id) => users.extend([format!("{owner} with PID {id}")]),
                None if resource == "qp" && !RDMA_STACK.contains(&owner) => {
                    users.extend([format!("the kernel's {}", owner.trim_matches(['[', ']']))]);
                }
                None => {}
            }
        }
    }
    Ok(some_of(users).map(|users| Use {
        what: format!("has RDMA users on {device} ({users})"),
        fix: "stop them",
    }))
}

/// The outcome of each check that has found a use, or could not be made.
pub fn uses(function: Function) -> Vec<Result<Use>> {
    let mut checks = vec![rdma_users(function)];
    let mut names = function.interfaces();
    // If `ip` fails here, it does so again below.
    let vlans =
        Vec::from_iter(names.iter().flat_map(|name| vlans_on(name)).flatten().map(|it| it.name));
    names.extend(vlans);
    for name in &names {
        checks.push(Ok(firewall_rules(name)));
        match Link::named(name) {
            Ok(link) => {
                checks.extend([
                    default_routes(&link),
                    connections(&link),
                    uppers(function, &link, &names),
                ]);
            }
            Err(error) => checks.push(Err(error)),
        }
    }
    checks.into_iter().filter_map(Result::transpose).collect()
}
