//! The nodes that the options name: local guests, hosts over ssh, or Slurm's allocation.

use std::env;

use anyhow::{Result, bail, ensure};
use hermit_perftest_switch::Core;

use super::{Fabric, PatternName, usage};
use crate::cli::hosts::HostOptions;
use crate::cli::node_list;
use crate::experiment::Case;
use crate::fabric::{LocalRack, local_address};
use crate::host;
use crate::remote::Login;
use crate::spec::{Kernel, System, mac_for};

const USUAL_GUESTS: u8 = 4;
const SLURM_NODES: &str = "SLURM_JOB_NODELIST";

/// The nodes' names, and how they are reached unless they are local guests.
pub struct Site {
    pub names: Vec<String>,
    pub login: Option<Login>,
}

impl Site {
    pub fn index_of(&self, flag: &str, name: &str) -> Result<usize> {
        let (first, last) = (&self.names[0], &self.names[self.names.len() - 1]);
        let found = self.names.iter().position(|known| known == name.trim());
        Ok(found.ok_or(usage(format!(
            "--{flag}: there is no node {name:?}; they are named {first} to {last}"
        )))?)
    }
}

impl Fabric {
    pub(super) fn site(&self) -> Result<Site> {
        let listed = |source: &str, list: &str| {
            node_list::parse(list).map_err(|problem| usage(format!("{source}: {problem}")))
        };
        Ok(match (&self.hosts, env::var(SLURM_NODES).ok().filter(|_| self.local.is_none())) {
            (Some(list), _) => {
                Site { names: listed("--hosts", list)?, login: Some(self.host_options.ssh()?) }
            }
            (None, Some(list)) => {
                Site { names: listed("Slurm's allocation", &list)?, login: Some(Login::Slurm) }
            }
            (None, None) => Site {
                names: (1..=self.local.unwrap_or(USUAL_GUESTS))
                    .map(|number| format!("node{number}"))
                    .collect(),
                login: None,
            },
        })
    }

    /// Refuses the options that the site or the pattern has no use for.
    pub(super) fn check_options(&self, site: &Site) -> Result<()> {
        let of_local = [
            "impair",
            "device",
            "model",
            "gateway",
            "link",
            "loss",
            "delay",
            "reorder",
            "seed",
            "eth_mtu",
            "trust",
            "pfc",
            "dscp_prio",
            "linux_guest",
            "linux_kernel",
            "linux_tuning",
            "linux_append",
        ];
        let rules: [(bool, &[&str], &str); 5] = [
            (site.login.is_some(), &of_local, "--local"),
            (site.login.is_none(), &HostOptions::ALL, "--hosts or a Slurm allocation"),
            (
                site.login.is_some() && self.host_options.vfio.is_empty(),
                &["memory", "cpus", "accel", "qemu", "idle", "vlan"],
                "--vfio or --local",
            ),
            (self.pattern != PatternName::Incast, &["target"], "--pattern incast"),
            (self.pattern != PatternName::Loaded, &["pair", "load"], "--pattern loaded"),
        ];
        for (_, ids, need) in rules.into_iter().filter(|rule| rule.0) {
            if let Some(id) = self.given.iter().find(|id| ids.contains(&id.as_str())) {
                bail!(usage(format!("--{} needs {need}", id.replace('_', "-"))));
            }
        }
        Ok(())
    }

    pub(super) fn local_rack(
        &self,
        site: &Site,
        software: &[System],
        case: &Case,
        heap_mib: u64,
    ) -> Result<LocalRack> {
        let is_model = self.guests.device.model_variant().is_some();
        if !is_model
            && software.iter().any(|system| system.kernel == Kernel::Linux && !system.uses_vfio())
        {
            case.check_for_soft_roce()?;
        }
        self.linux.check_tuning_for(&case.workload, self.guests.cpus)?;
        let impaired = self
            .impair
            .iter()
            .map(|name| Ok(mac_for(local_address(site.index_of("impair", name)?)).0))
            .collect::<Result<Vec<_>>>()?;
        ensure!(
            impaired.is_empty()
                || impaired.len() <= 2 && !self.guests.link.impairments()?.are_none(),
            usage("--impair takes one node or two, and needs --loss, --delay or --reorder")
        );
        let (mut machine, recipe) = self.guests.prepare(software, &self.linux, is_model)?;
        let mut wiring =
            self.guests.link.choose(&mut machine, case.workload.threads() > 1, None)?;
        wiring.impairments.only =
            impaired.first().zip(impaired.last()).map(|(&one, &other)| [one, other]);
        let guests = site.names.len();
        if !host::has_spare_cores(guests * (usize::from(machine.cpus) + 1)) {
            wiring.core = Core::Shared;
        }
        Ok(LocalRack {
            guests,
            machine,
            wiring,
            switch: wiring.switch()?,
            settings: self.guests.settings(),
            recipe,
            heap_mib,
        })
    }
}
