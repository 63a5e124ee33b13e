//! An interface as `ip link` shows it.

use std::net::{IpAddr, Ipv4Addr};

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::addresses::Address;
use super::files;
use super::setting::{Command, Restore, Setting};
use super::tool::Tool;

/// Each key of the JSON, and the keyword of `ip link set` for it.
const ATTRIBUTES: [(&str, &str); 7] = [
    ("txqlen", "txqueuelen"),
    ("group", "group"),
    ("gso_max_size", "gso_max_size"),
    ("gso_max_segs", "gso_max_segs"),
    ("gro_max_size", "gro_max_size"),
    ("gso_ipv4_max_size", "gso_ipv4_max_size"),
    ("gro_ipv4_max_size", "gro_ipv4_max_size"),
];
/// Each flag, its keyword, and whether the flag means `on`.
const FLAGS: [(&str, &str, bool); 4] = [
    ("PROMISC", "promisc", true),
    ("ALLMULTI", "allmulticast", true),
    ("MULTICAST", "multicast", true),
    ("NOARP", "arp", false),
];

/// An interface with its addresses.
#[derive(Deserialize)]
pub struct Link {
    pub ifname: String,
    pub mtu: u32,
    flags: Vec<String>,
    #[serde(default)]
    altnames: Vec<String>,
    #[serde(default)]
    pub(super) addr_info: Vec<Address>,
    #[serde(flatten)]
    pub(super) details: Map<String, Value>,
}

impl Link {
    pub fn named(name: &str) -> Result<Self> {
        let mut links: Vec<Self> = Tool::Ip.json(&["-details", "address", "show", "dev", name])?;
        links.pop().with_context(|| format!("there is no {name}"))
    }

    pub fn is_infiniband(&self) -> bool {
        self.detail("link_type").as_deref() == Some("infiniband")
    }

    fn has_flag(&self, flag: &str) -> bool {
        self.flags.iter().any(|it| it == flag)
    }

    pub fn has_carrier(&self) -> bool {
        self.has_flag("LOWER_UP")
    }

    /// Whether it has a carrier, and no address still waits for duplicate detection.
    pub(super) fn is_settled(&self) -> bool {
        self.has_carrier() && !self.addr_info.iter().any(Address::is_tentative)
    }

    pub(super) fn has_address(&self, address: IpAddr) -> bool {
        self.addr_info.iter().any(|own| own.local == address)
    }

    /// The interface's first global IPv4 address, with its prefix length.
    pub fn first_ipv4_address(&self) -> Option<(Ipv4Addr, u8)> {
        self.addr_info.iter().filter(|it| it.is_global()).find_map(|address| match address.local {
            IpAddr::V4(local) => Some((local, address.prefixlen)),
            IpAddr::V6(_) => None,
        })
    }

    pub(super) fn detail(&self, key: &str) -> Option<String> {
        self.details.get(key).map(plain)
    }
}

/// A JSON value as it is typed on a command line.
pub fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

pub fn attributes(name: &str) -> Result<Vec<Setting>> {
    let link = Link::named(name)?;
    let set = |keyword: &str, value: String| {
        let command = Command::new(Tool::Ip, &["link", "set", "dev", name, keyword]);
        Setting::new(keyword, value, Restore::Set(command))
    };
    let mut settings = Vec::new();
    if link.is_infiniband() {
        // IPoIB's mode limits the MTU. Its address holds a QP number, which the driver chooses.
        settings.extend(files::of_interface(name, &["mode", "umcast"]));
    } else {
        let keys = ["address", "broadcast"];
        settings.extend(keys.iter().filter_map(|key| Some(set(key, link.detail(key)?))));
    }
    settings.push(set("mtu", link.mtu.to_string()));
    let others = ATTRIBUTES.iter();
    settings.extend(others.filter_map(|(key, keyword)| Some(set(keyword, link.detail(key)?))));
    settings.push(set("alias", link.detail("ifalias").unwrap_or_default()));
    for (flag, keyword, means_on) in FLAGS {
        settings
            .push(set(keyword, if link.has_flag(flag) == means_on { "on" } else { "off" }.into()));
    }
    for altname in &link.altnames {
        let command = |verb| {
            Command::new(Tool::Ip, &["link", "property", verb, "dev", name, "altname", altname])
        };
        let setting = Setting::run(format!("altname {altname}"), "", command("add"));
        settings.push(setting.undone_by(command("del")).removable(true));
    }
    if link.details.contains_key("xdp") {
        settings.push(Setting::impossible(format!("the XDP program on {name}")));
    }
    Ok(settings)
}

pub fn state(name: &str) -> Result<Vec<Setting>> {
    let state = if Link::named(name)?.has_flag("UP") { "up" } else { "down" };
    let command = Command::new(Tool::Ip, &["link", "set", "dev", name]);
    Ok(vec![Setting::new("state", state, Restore::Set(command))])
}
