//! What a host has set on its port for the fabric, and a guest must therefore set too.

use anyhow::Result;
use hermit_perftest_launch::Settings;
use hermit_perftest_launch::qos::{DscpMap, Priorities, Qos, Trust};
use serde::{Deserialize, Serialize};

use super::files;
use super::link::Link;
use super::qos::dcb_value;
use super::tool::Tool;
use crate::host::sysfs::Function;

/// A port's settings.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fabric {
    /// `None` on InfiniBand, where the subnet manager sets it.
    pub ethernet_mtu: Option<u16>,
    /// The lossless priorities, with a bit for each. `None` if this function cannot set any QoS.
    pfc: Option<u8>,
    /// Each DSCP that has an entry, and its priority. With any, the port trusts the DSCP.
    dscp_priorities: Vec<(u8, u8)>,
    /// Whether it has plain pause frames.
    pauses: Option<bool>,
    /// The traffic class that NVIDIA's driver forces on every QP.
    pub traffic_class: Option<u8>,
    /// The type of service that rdma_cm gives to a connection.
    pub cm_tos: Option<u8>,
}

fn pair(entry: &str) -> Option<(u8, &str)> {
    let (key, value) = entry.split_once(':')?;
    Some((key.parse().ok()?, value))
}

impl Fabric {
    /// `interface` is the function's own, or a VLAN on it.
    pub fn read(function: Function, interface: &str) -> Result<Self> {
        let link = Link::named(interface)?;
        if link.is_infiniband() {
            return Ok(Self::default());
        }
        let plain = Self { ethernet_mtu: Some(link.mtu.try_into()?), ..Self::default() };
        let Some(port) =
            function.interfaces().pop().filter(|_| function.connectx_model().is_some())
        else {
            return Ok(plain);
        };
        let pfc = Tool::Dcb.query(&["pfc", "show", "dev", &port])?;
        let switches = dcb_value(&pfc, "prio-pfc").into_iter().filter_map(pair);
        let bits = switches.map(|(priority, state)| u8::from(state == "on") << (priority & 7));
        let entries = Tool::Dcb.query(&["-N", "app", "show", "dev", &port, "dscp-prio"])?;
        let entries = dcb_value(&entries, "dscp-prio").into_iter().filter_map(pair);
        let pauses = Tool::Ethtool.query(&["--show-pause", &port])?;
        let is_on = |line: &str| {
            ["RX:", "TX:"].iter().any(|it| line.starts_with(it)) && line.ends_with("on")
        };
        let rdma = files::rdma(function)?;
        let number = |name| {
            rdma.iter().find_map(|it| it.value_if_named(name)?.parse().ok()).filter(|&it| it > 0)
        };
        Ok(Self {
            pfc: bits.reduce(|all, bit| all | bit),
            dscp_priorities: entries
                .filter_map(|(dscp, it)| Some((dscp & 63, it.parse().ok()?)))
                .collect(),
            pauses: (!pauses.is_empty()).then(|| pauses.lines().any(is_on)),
            traffic_class: number("RDMA traffic_class"),
            cm_tos: number("rdma_cm default_roce_tos"),
            ..plain
        })
    }

    fn trust(&self) -> Trust {
        if self.dscp_priorities.is_empty() { Trust::Pcp } else { Trust::Dscp }
    }

    fn qos(&self) -> Qos {
        let Some(pfc) = self.pfc else { return Qos::default() };
        let mut map = [None; 64];
        // The others are as the card has them by itself.
        for &(dscp, priority) in self.dscp_priorities.iter().filter(|(dscp, it)| dscp / 8 != *it) {
            map[usize::from(dscp)] = Some(priority);
        }
        Qos {
            trust: Some(self.trust()),
            pfc: Some(Priorities(pfc)),
            dscp_priorities: (map != [None; 64]).then_some(DscpMap(map)),
        }
    }

    /// Fills in what `settings` leave to the port.
    pub fn complete(&self, settings: Settings) -> Settings {
        let (given, own) = (settings.qos, self.qos());
        let by_dscp = if given.wanted_trust().is_some() { given } else { own };
        let qos = Qos { pfc: given.pfc.or(own.pfc), ..by_dscp };
        Settings { ethernet_mtu: settings.ethernet_mtu.or(self.ethernet_mtu), qos, ..settings }
    }

    /// Its QoS, in the words of our driver's banner.
    pub fn describe_qos(&self) -> Vec<String> {
        let parts = [
            self.pfc.map(|_| format!("trust {}", self.trust())),
            self.pfc.map(|pfc| format!("PFC {}", Priorities(pfc))),
            self.pauses.map(|is_on| format!("pause {}", if is_on { "on" } else { "off" })),
        ];
        parts.into_iter().flatten().collect()
    }
}
