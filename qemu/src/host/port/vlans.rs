//! The VLAN interfaces on a port, which vanish with it.

use anyhow::Result;
use serde_json::Value;

use super::link::plain;
use super::setting::{Command, Setting};
use super::tool::Tool;

/// Each flag of the JSON, and the keyword of `ip link add` for it.
const FLAGS: [(&str, &str); 5] = [
    ("REORDER_HDR", "reorder_hdr"),
    ("GVRP", "gvrp"),
    ("MVRP", "mvrp"),
    ("LOOSE_BINDING", "loose_binding"),
    ("BRIDGE_BINDING", "bridge_binding"),
];

pub struct Vlan {
    pub name: String,
    pub id: u16,
    details: Value,
}

/// The VLANs on an interface, in this network namespace.
pub fn vlans_on(name: &str) -> Result<Vec<Vlan>> {
    let vlan = |link: Value| {
        let kind = &link["linkinfo"];
        (link["link"] == name && kind["info_kind"] == "vlan").then_some(())?;
        let details = kind["info_data"].clone();
        Some(Vlan { name: plain(&link["ifname"]), id: details["id"].as_u64()? as u16, details })
    };
    Ok(Tool::Ip
        .json::<Vec<Value>>(&["-details", "link", "show"])?
        .into_iter()
        .filter_map(vlan)
        .collect())
}

impl Vlan {
    /// What follows `type vlan` in the command that makes it.
    fn options(&self) -> String {
        let Self { id, details, .. } = self;
        let list = |key: &str| details[key].as_array().into_iter().flatten();
        let mut words = format!("protocol {} id {id}", plain(&details["protocol"]));
        for (flag, keyword) in FLAGS {
            let state = if list("flags").any(|it| it == flag) { "on" } else { "off" };
            words += &format!(" {keyword} {state}");
        }
        for direction in ["ingress", "egress"] {
            let pair = |entry: &Value| format!(" {}:{}", entry["from"], entry["to"]);
            let map: String = list(&format!("{direction}_qos")).map(pair).collect();
            if !map.is_empty() {
                words += &format!(" {direction}-qos-map{map}");
            }
        }
        words
    }
}

pub fn settings(name: &str) -> Result<Vec<Setting>> {
    let setting = |vlan: Vlan| {
        let options = vlan.options();
        let add = Command::new(Tool::Ip, &["link", "add", "link", name, "name", &vlan.name]);
        Setting::run(
            format!("VLAN {}", vlan.name),
            &*options,
            add.with(["type", "vlan"]).with(options.split(' ')),
        )
        .undone_by(Command::new(Tool::Ip, &["link", "delete", "dev", &vlan.name]))
        .removable(true)
    };
    Ok(vlans_on(name)?.into_iter().map(setting).collect())
}
