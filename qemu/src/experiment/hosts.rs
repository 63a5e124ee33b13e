//! `compare --hosts`: two real machines, reached over the user's ssh.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hermit_perftest_report::Comparison;

use super::site::{Seat, Site, Traits, crowding, describe_hermit};
use crate::linux::{OwnLinux, Recipe};
use crate::remote::Cluster;
use crate::session::{Pair, Session, Timeouts, Transcript};
use crate::spec::{Idle, Kernel, Place, Role, System, Workload};
use crate::terminal::progress;

/// The hosts are in the order of [`Role::BOTH`].
pub struct Hosts {
    /// The nodes that currently own the cards, and their system. They are dropped before the cluster.
    current: Option<(System, Pair)>,
    cluster: Cluster,
    idle: Idle,
    recipe: Recipe,
}

impl Hosts {
    /// Fails if either host has an obstacle.
    pub fn new(cluster: Cluster, idle: Idle, linux: &OwnLinux) -> Result<Self> {
        cluster.check()?;
        Ok(Self {
            current: None,
            recipe: Recipe::new(linux, cluster.is_on_connectx())?,
            cluster,
            idle,
        })
    }

    /// Returns a pair of nodes that can run `system`, replacing the current pair if that cannot.
    fn pair_for(&mut self, system: System) -> Result<&mut Pair> {
        self.current.take_if(|(last, _)| last.node_kind() != system.node_kind());
        if self.current.is_none() {
            let boots_linux = (system.kernel, system.place) == (Kernel::Linux, Place::Guest);
            let advice = if boots_linux { &*self.recipe.advice } else { "" };
            let mut session = Session::new(Timeouts::REMOTE);
            let mut nodes = Vec::new();
            for (role, (host, _)) in Role::BOTH.into_iter().zip(self.cluster.facts()) {
                let create = |sink| {
                    self.cluster.node(role as usize, system, advice, sink).context(host.to_owned())
                };
                nodes.push(session.add(format!("the {role} on {host}"), create)?);
            }
            session.wait_until_ready()?;
            let server = Some(self.cluster.address(Role::Server as usize).into());
            self.current =
                Some((system, Pair { session, nodes: [nodes[0], nodes[1]], server, switch: None }));
        }
        Ok(&mut self.current.as_mut().expect("it has just been set").1)
    }
}

impl Site for Hosts {
    fn traits(&self) -> Traits {
        Traits {
            idle: self.idle,
            has_floor: false,
            is_on_hosts: true,
            is_on_cards: self.cluster.is_on_connectx(),
        }
    }

    fn describe(&self, comparison: &mut Comparison) -> Result<Vec<String>> {
        let mut warnings = Vec::new();
        for (name, (host, facts)) in ["Server", "Client"].iter().zip(self.cluster.facts()) {
            comparison.note(
                name,
                &format!("{host}, with load {:.1} at the start: {}", facts.load, facts.description),
            );
            warnings.extend(crowding(host, facts.cores, facts.load, 1));
            warnings.extend(facts.is_emulated.then(|| {
                format!(
                    "The guests on {host} are emulated, so it is mostly the emulator that is timed."
                )
            }));
        }
        let ports = Role::BOTH.map(|role| (role, self.cluster.describe_port(role as usize)));
        let ports = ports
            .iter()
            .filter(|(_, parts)| !parts.is_empty())
            .map(|(role, parts)| format!("; the {role} has {}", parts.join(", ")));
        comparison.note("Link", &(self.cluster.describe_link() + &String::from_iter(ports)));
        comparison.note("Hermit", &describe_hermit());
        for (name, value) in self.recipe.describe() {
            comparison.note(name, &value);
        }
        comparison.warn("Native Linux is each host's own, and not the one above.");
        Ok(warnings)
    }

    fn open(&mut self, _: &[Seat]) -> Result<()> {
        let _progress = progress::step("Copying the Linux guest to both hosts".into());
        self.cluster.equip(Some(&self.recipe));
        self.cluster.check()
    }

    fn run(
        &mut self,
        Seat { system, .. }: Seat,
        workload: &Workload,
        silence: Duration,
    ) -> Result<[Transcript; 2]> {
        let mut words = workload.words.clone();
        let as_server = workload.for_role(Role::Server);
        words
            .splice(1..1, as_server.options().and_then(|options| self.cluster.class_flag(options)));
        let ends =
            self.pair_for(system)?
                .run([system; 2], &Workload::new(words), silence, |_, _| Ok(()))?;
        ends.iter()
            .enumerate()
            .try_for_each(|(host, end)| self.cluster.check_qos(host, end))
            .map(|()| ends)
    }

    /// Returns false if the nodes could not be created at all, because another try would fail in the
    /// same way.
    fn reboot(&mut self, _: Seat) -> bool {
        self.current.take().is_some() && self.cluster.is_connected()
    }

    fn close(&mut self) -> Result<()> {
        self.current = None;
        let complaints = self.cluster.restore().concat();
        ensure!(complaints.is_empty(), complaints.join("\nerror: "));
        Ok(())
    }
}
