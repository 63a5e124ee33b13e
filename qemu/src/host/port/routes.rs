//! The routes, next hops and rules that depend on an interface.
//!
//! `ip route save` would store the interface's index, which changes when the interface returns. So
//! they are kept as the text that `ip` prints, which is nearly what it accepts as arguments.

use std::collections::{HashMap, HashSet};

use anyhow::Result;

use super::link::Link;
use super::setting::{Command, Setting};
use super::tool::{Tool, values_of};
use crate::host::sysfs::path;

/// State flags that `ip` prints but does not accept as arguments.
const STATE_FLAGS: [&str; 10] = [
    "dead",
    "linkdown",
    "notify",
    "offload",
    "rt_offload",
    "rt_offload_failed",
    "rt_trap",
    "trap",
    "unresolved",
    "[detached]",
];
const ROUTE_TYPES: [&str; 9] = [
    "anycast",
    "blackhole",
    "broadcast",
    "local",
    "multicast",
    "nat",
    "prohibit",
    "throw",
    "unreachable",
];

/// A line without its state: the flags, and each of `keywords` with its value.
fn without(line: &str, keywords: &[&str]) -> String {
    let mut words = line.split_whitespace().map(|word| word.trim_end_matches('\\'));
    let mut kept = Vec::new();
    while let Some(word) = words.next() {
        if keywords.contains(&word) {
            words.next();
        } else if !word.is_empty() && !STATE_FLAGS.contains(&word) {
            kept.push(word);
        }
    }
    kept.join(" ")
}

fn has_word(line: &str, word: &str) -> bool {
    line.split_whitespace().any(|it| it == word)
}

/// The families that the kernel has, as options of `ip`.
fn families() -> &'static [&'static str] {
    if path("proc/sys/net/ipv6").exists() { &["-4", "-6"] } else { &["-4"] }
}

/// A nexthop object that leads over the interface, or a group with such a member.
struct NextHop {
    id: String,
    family: Option<&'static str>,
    text: String,
}

fn next_hops_over(name: &str) -> Result<Vec<NextHop>> {
    let next_hop = |family, line: &str| NextHop {
        id: values_of(line, "id").take(1).collect(),
        family,
        text: without(line, &["scope", "unbalanced_time"]),
    };
    let mut found = Vec::new();
    // Nexthop objects exist only since Linux 5.3.
    for &family in families() {
        let lines = Tool::Ip.query(&[family, "-oneline", "nexthop", "show", "dev", name])?;
        found.extend(lines.lines().map(|line| next_hop(Some(family), line)));
    }
    let ids: HashSet<_> = found.iter().map(|it| it.id.clone()).collect();
    for line in Tool::Ip.query(&["-oneline", "nexthop", "show", "groups"])?.lines() {
        // A group reads as `1,3/2`: its members, each perhaps with a weight.
        let mut members = values_of(line, "group").flat_map(|group| group.split('/'));
        if members.any(|member| member.split(',').next().is_some_and(|id| ids.contains(id))) {
            found.push(next_hop(None, line));
        }
    }
    Ok(found)
}

pub fn next_hops(name: &str) -> Result<Vec<Setting>> {
    let setting = |NextHop { family, text, .. }| {
        let name = format!("nexthop {text}");
        if has_word(&text, "encap") {
            return Setting::impossible(name);
        }
        let command = Command::new(Tool::Ip, family.as_slice()).with(["nexthop", "replace"]);
        Setting::run(name, "", command.with(text.split(' ')))
    };
    Ok(next_hops_over(name)?.into_iter().map(setting).collect())
}

/// A line of `ip route show`.
pub struct Route {
    /// As an option of `ip`.
    pub family: &'static str,
    line: String,
    /// Whether one of its hops is on the interface.
    pub is_over_interface: bool,
    /// Whether it shares its prefix, table and metric with others, and comes first.
    is_preferred: bool,
}

impl Route {
    fn value<'a>(&'a self, keyword: &'a str) -> Option<&'a str> {
        values_of(&self.line, keyword).next()
    }

    fn destination(&self) -> &str {
        self.line.split(' ').find(|word| !ROUTE_TYPES.contains(word)).unwrap_or_default()
    }

    pub fn is_default(&self) -> bool {
        self.destination() == "default"
    }

    pub fn table(&self) -> &str {
        self.value("table").unwrap_or("main")
    }

    /// Whether the kernel brings it back: with an address, or from a router's advertisement.
    fn is_automatic(&self) -> bool {
        match self.value("proto") {
            // Its place among equal ones may have to be restored.
            Some("kernel") if self.line.starts_with("broadcast ") => false,
            Some("kernel") => self.table() == "local" || self.value("expires").is_some(),
            protocol => protocol == Some("ra"),
        }
    }

    fn setting(&self, link: &Link) -> Setting {
        let mut text = without(&self.line, &["expires", "error"]);
        if self.value("nhid").is_some() {
            // The hops shown belong to the nexthop object, and are left out.
            let own_part = text.split(" nexthop ").next().unwrap_or_default();
            let own_part = own_part.replace(" via inet6 ", " via ").replace(" onlink", "");
            text = without(&own_part, &["via", "dev"]);
        }
        let name = format!("route {text}");
        if has_word(&text, "encap") {
            return Setting::impossible(name);
        }
        let has_other_hops = values_of(&self.line, "dev").any(|device| device != link.ifname);
        let verb = match self.family {
            // IPv6 keeps what is left of a route: its other hops, or all but its source.
            "-6" if has_other_hops => "replace",
            _ if self.is_preferred => "prepend",
            _ => "append",
        };
        let seconds = self.value("expires").and_then(|it| it.strip_suffix("sec")?.parse().ok());
        let mut add = Command::new(Tool::Ip, &[self.family, "route", verb]);
        if let Some(seconds) = seconds {
            add = add.with_lifetime("expires", seconds);
        }
        // An address brings its prefix route with it, wanted or not, and puts it last.
        let is_of_prefix =
            self.value("proto") == Some("kernel") && self.destination() != "fe80::/64";
        let is_leased = self.value("src").is_some_and(|source| {
            link.addr_info.iter().any(|it| source.parse() == Ok(it.local) && !it.is_static())
        });
        let delete =
            Command::new(Tool::Ip, &[self.family, "route", "delete"]).with(text.split(' '));
        let rank = if self.is_preferred { "(before others)" } else { "" };
        Setting::run(name, rank, add.with(text.split(' ')))
            .undone_by(delete)
            .removable(is_of_prefix && !is_leased)
            .expiring(seconds)
    }
}

/// The routes of every table that would go or change with the interface.
pub fn routes_of(link: &Link) -> Result<Vec<Route>> {
    let next_hops: HashSet<_> = next_hops_over(&link.ifname)?.into_iter().map(|it| it.id).collect();
    let mut routes = Vec::new();
    for &family in families() {
        let lines = Tool::Ip.run(&[family, "-oneline", "route", "show", "table", "all"])?;
        let route = |line: &str| Route {
            family,
            line: line.into(),
            is_over_interface: values_of(line, "dev").any(|device| device == link.ifname)
                || values_of(line, "nhid").any(|id| next_hops.contains(id)),
            is_preferred: false,
        };
        routes.extend(lines.lines().map(route));
    }
    mark_preferred(&mut routes);
    routes.retain(|route| {
        let source = route.value("src").and_then(|source| source.parse().ok());
        route.is_over_interface || source.is_some_and(|source| link.has_address(source))
    });
    Ok(routes)
}

/// Of equal IPv4 routes, as two cards in one network have, Linux uses the first.
fn mark_preferred(routes: &mut [Route]) {
    let mut firsts = HashMap::new();
    let mut preferred = Vec::new();
    for (index, route) in routes.iter().enumerate().filter(|(_, route)| route.family == "-4") {
        let key = (route.table(), route.destination(), route.value("tos"), route.value("metric"));
        let first = *firsts.entry(key).or_insert(index);
        preferred.extend((first != index).then_some(first));
    }
    preferred.into_iter().for_each(|index| routes[index].is_preferred = true);
}

pub fn routes(name: &str) -> Result<Vec<Setting>> {
    let link = Link::named(name)?;
    let mut routes = routes_of(&link)?;
    routes.retain(|route| !route.is_automatic());
    // A gateway must be reachable first.
    routes.sort_by_key(|route| route.value("via").is_some());
    Ok(routes.iter().map(|route| route.setting(&link)).collect())
}

/// The policy rules that depend on the interface. The kernel keeps rules, but a network manager
/// drops its own along with the interface.
pub fn rules(name: &str) -> Result<Vec<Setting>> {
    let link = Link::named(name)?;
    let routes = routes_of(&link)?;
    let mut tables: HashSet<_> = routes.iter().map(Route::table).collect();
    tables.retain(|table| !["local", "main", "default"].contains(table));
    let mut settings = Vec::new();
    for &family in families() {
        // A kernel without policy routing has none.
        for line in Tool::Ip.query(&[family, "rule", "show"])?.lines() {
            let is_affected = has_word(line, name)
                || values_of(line, "lookup").any(|table| tables.contains(table))
                || values_of(line, "from").flat_map(str::parse).any(|it| link.has_address(it));
            if is_affected {
                let text = without(&line.replacen(':', "", 1), &[]);
                let add = Command::new(Tool::Ip, &[family, "rule", "add", "priority"]);
                let name = format!("IPv{} rule {text}", &family[1..]);
                settings.push(Setting::run(name, "", add.with(text.split(' '))));
            }
        }
    }
    Ok(settings)
}
