//! The options that set up a guest's port.

use anyhow::{Result, ensure};
use clap::{Args, value_parser};
use hermit_perftest_launch::qos::{DscpMap, Priorities, Qos, Trust};
use hermit_perftest_launch::{Settings, parse_vlan};
use hermit_perftest_outputs::WrongUsage;

#[derive(Args)]
pub struct PortOptions {
    /// The link's MTU; 4200 or more allows a path MTU of 4096 [default: 1500, but a real card keeps its own]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(576..=9600))]
    pub eth_mtu: Option<u16>,
    /// Put all traffic in this VLAN
    #[arg(long, value_name = "ID", value_parser = parse_vlan)]
    pub vlan: Option<u16>,
    /// The field from which a ConnectX takes a packet's priority [default: as the port has it]
    #[arg(long, value_name = "pcp|dscp")]
    trust: Option<Trust>,
    /// The priorities that a ConnectX keeps lossless, such as 3 or 3,4 [default: as the port has them]
    #[arg(long, value_name = "PRIORITIES|none")]
    pfc: Option<Priorities>,
    /// Have a ConnectX trust the DSCP, and give it these priorities, such as 26:3,48:6
    #[arg(long, value_name = "DSCP:PRIORITY,...")]
    dscp_prio: Option<DscpMap>,
    /// Keep a ConnectX from putting short messages in their CQEs, as MLX5_SCATTER_TO_CQE=0 does
    #[arg(long)]
    pub no_scatter_to_cqe: bool,
}

impl PortOptions {
    /// The ids of the options that `compare --hosts` takes from the hosts, for clap's rules.
    pub const OF_HOSTS: [&str; 4] = ["eth_mtu", "trust", "pfc", "dscp_prio"];

    fn qos(&self) -> Qos {
        Qos { trust: self.trust, pfc: self.pfc, dscp_priorities: self.dscp_prio }
    }

    /// Refuses what the card cannot act on. `card` is its `--device`, if that is known to be no ConnectX.
    pub fn check(&self, card: Option<&str>) -> Result<()> {
        ensure!(
            self.trust != Some(Trust::Pcp) || self.dscp_prio.is_none(),
            WrongUsage("--dscp-prio has no effect with --trust pcp".into())
        );
        let has_qos = self.qos() != Qos::default();
        if let Some(card) = card.filter(|_| has_qos || self.no_scatter_to_cqe) {
            let message = format!(
                "--trust, --pfc, --dscp-prio and --no-scatter-to-cqe are for a ConnectX, not for --device {card}"
            );
            return Err(WrongUsage(message).into());
        }
        Ok(())
    }

    /// Without the MTU, which an emulated card gets from its link.
    pub fn settings(&self) -> Settings {
        Settings {
            vlan: self.vlan,
            qos: self.qos(),
            scatter_to_cqe: !self.no_scatter_to_cqe,
            ..Settings::default()
        }
    }

    /// The options with a value that were given, except the MTU.
    pub fn given(&self) -> Vec<(&'static str, String)> {
        let all = [
            ("vlan", self.vlan.map(|id| id.to_string())),
            ("trust", self.trust.map(|trust| trust.to_string())),
            ("pfc", self.pfc.map(|pfc| pfc.to_string())),
            ("dscp-prio", self.dscp_prio.map(|map| map.to_string())),
        ];
        all.into_iter().filter_map(|(flag, value)| Some((flag, value?))).collect()
    }
}
