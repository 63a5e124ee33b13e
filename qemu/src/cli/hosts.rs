//! The options for real machines, which `compare` and `fabric` share.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use hermit_perftest_outputs::WrongUsage;

use super::guests::Guests;
use crate::experiment::Case;
use crate::host::pinning::Pin;
use crate::host::sysfs::CardName;
use crate::remote::protocol::Requirements;
use crate::remote::{HostSpec, Login};
use crate::spec::{Place, System};

#[derive(Args)]
pub struct HostOptions {
    /// The hosts' card by its PCI address, interface or RDMA device, or one for each host. It leaves its
    /// driver while ours run, and so do the other ports of its IOMMU group
    #[arg(long, value_name = "CARD", value_delimiter = ',')]
    pub vfio: Vec<CardName>,
    /// The command that reaches --hosts, such as "ssh -F FILE" [default: ssh]
    #[arg(long, value_name = "COMMAND", requires = "hosts")]
    ssh: Option<String>,
    /// The folder of stock perftest on the hosts, or one for each [default: the login's PATH]
    #[arg(long, value_name = "DIR", value_delimiter = ',')]
    perftest_dir: Vec<PathBuf>,
    /// Check the hosts, list what would change on each, and change nothing
    #[arg(long)]
    pub dry_run: bool,
}

/// What is to run on the hosts.
pub struct Demand<'a> {
    pub cases: &'a [Case],
    pub systems: &'a [System],
    pub guests: &'a Guests,
    /// One for all hosts, or one for each.
    pub pins: &'a [Pin],
    /// The heap that the largest test needs.
    pub heap_mib: u64,
}

/// The value of one host, from a list that has none, one for all, or one for each.
fn of_host<T: Clone>(values: &[T], host: usize) -> Option<T> {
    values.get(host).or(values.first()).cloned()
}

impl HostOptions {
    /// The ids of the options, for clap's rules.
    pub const ALL: [&str; 4] = ["vfio", "ssh", "perftest_dir", "dry_run"];

    pub fn ssh(&self) -> Result<Login> {
        let words = shell_words::split(self.ssh.as_deref().unwrap_or("ssh"))
            .ok()
            .filter(|words| !words.is_empty());
        Ok(Login::Ssh(
            words.ok_or(WrongUsage("--ssh takes a command, such as \"ssh -F FILE\"".into()))?,
        ))
    }

    /// What each of these hosts must have.
    pub fn specs(&self, names: &[String], demand: &Demand<'_>) -> Result<Vec<HostSpec>> {
        let &Demand { cases, systems, guests, pins, heap_mib } = demand;
        let usage = |message: &str| WrongUsage(message.into());
        let fits = |count: usize| count <= 1 || count == names.len();
        ensure!(
            fits(self.vfio.len()),
            usage("--vfio takes one card for all hosts, or one for each")
        );
        ensure!(
            fits(self.perftest_dir.len()),
            usage("--perftest-dir takes one folder for all hosts, or one for each")
        );
        let cards = BTreeSet::from_iter(
            names
                .iter()
                .enumerate()
                .map(|(host, name)| (name, of_host(&self.vfio, host).map(|it| it.to_string()))),
        );
        ensure!(
            cards.len() == names.len(),
            usage("a host is named twice, so two ends would have the same card")
        );
        ensure!(
            self.vfio.is_empty()
                || !cases.iter().any(|case| case.has_any(&["ib-dev", "gid-index"])),
            usage("leave out -d and -x: the card has another name and other GIDs in each system")
        );
        let has_stock = systems.iter().any(|system| system.has_software_of(System::LINUX_STOCK));
        let of_perftest = cases.iter().filter(|case| has_stock && !case.workload.names_a_tool());
        let programs =
            Vec::from_iter(BTreeSet::from_iter(of_perftest.map(|case| case.words[0].clone())));
        let spec = |(host, name): (usize, &String)| HostSpec {
            name: name.clone(),
            requirements: Requirements {
                card: of_host(&self.vfio, host),
                device: cases
                    .iter()
                    .find_map(|case| case.workload.job()?.device())
                    .map(String::from),
                vlan: guests.port.vlan,
                scatter_to_cqe: !guests.port.no_scatter_to_cqe,
                pin: of_host(pins, host).unwrap_or(Pin::Auto),
                qemu: guests.emulator.qemu.clone(),
                accelerator: guests.emulator.accel,
                cpus: guests.cpus,
                memory: guests.memory,
                has_iommu: systems
                    .iter()
                    .any(|system| system.uses_vfio() && system.place == Place::Guest),
                heap_mib,
                programs: programs.clone(),
                perftest_dir: of_host(&self.perftest_dir, host),
            },
        };
        Ok(names.iter().enumerate().map(spec).collect())
    }

    /// The options with a value that were given.
    pub fn given(&self) -> Vec<(&'static str, String)> {
        let list = |words: Vec<String>| (!words.is_empty()).then(|| words.join(","));
        let all = [
            ("vfio", list(self.vfio.iter().map(CardName::to_string).collect())),
            ("ssh", self.ssh.clone()),
            (
                "perftest-dir",
                list(self.perftest_dir.iter().map(|it| it.display().to_string()).collect()),
            ),
        ];
        all.into_iter().filter_map(|(flag, value)| Some((flag, value?))).collect()
    }
}
