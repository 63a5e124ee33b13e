//! `compare --hosts`: two real machines, reached over the user's ssh.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use hermit_perftest_launch::Cidr;
use hermit_perftest_report::Comparison;

use super::Case;
use super::site::{Seat, Site, Traits, crowding, describe_hermit};
use crate::host::sysfs::Function;
use crate::linux::{OwnLinux, Recipe};
use crate::remote::Agents;
use crate::remote::protocol::{Address, Card, Facts, Order, Reply, Requirements, Survey};
use crate::session::{Pair, Session, Timeouts, Transcript};
use crate::spec::{Accelerator, Idle, Kernel, Place, Role, System, Workload};
use crate::terminal::progress;

/// What Linux keeps free in a frame for RoCE's headers.
const ROCE_HEADERS: u16 = 96;

/// The two machines, and the guests to run on them. Arrays are in the order of [`Role::BOTH`].
pub struct HostsSpec {
    /// The host names, as given to ssh.
    pub names: [String; 2],
    /// The ssh command and its arguments.
    pub ssh: Vec<String>,
    pub functions: [Function; 2],
    /// Where stock perftest is, if not on the login's PATH.
    pub perftest_dirs: [Option<PathBuf>; 2],
    /// The QEMU on both, if not the installed one.
    pub qemu: Option<PathBuf>,
    pub accelerator: Option<Accelerator>,
    pub cpus: u8,
    pub memory: Option<u64>,
    pub has_iommu: bool,
    pub idle: Idle,
}

/// Both hosts' surveys. Neither host has been changed yet.
pub struct Surveyed {
    spec: HostsSpec,
    agents: Agents,
    surveys: Vec<Survey>,
}

pub struct Hosts {
    /// The nodes that currently own the cards, and their system. They are dropped before the
    /// agents.
    current: Option<(System, Pair)>,
    spec: HostsSpec,
    agents: Agents,
    facts: Vec<Facts>,
    card: Card,
    addresses: [Address; 2],
    recipe: Recipe,
}

/// Uses the cards' own addresses, since the network may know them, or two temporary ones if neither
/// card has any.
fn addresses(found: [Option<Address>; 2]) -> Result<[Address; 2]> {
    let network = |(address, length): Address| {
        (u64::from(address.to_bits()) >> 32u8.saturating_sub(length), length)
    };
    match found {
        [None, None] => Ok([Cidr::SERVER, Cidr::CLIENT].map(|it| (it.address, it.prefix_len))),
        [Some(one), Some(other)] if one != other && network(one) == network(other) => {
            Ok([one, other])
        }
        _ => {
            let [one, other] =
                found.map(|it| it.map_or("none".into(), |(ip, length)| format!("{ip}/{length}")));
            bail!(
                "the cards' IPv4 addresses are {one} and {other}; give them two in one network, or none"
            )
        }
    }
}

impl HostsSpec {
    /// Logs in, and checks both hosts for these tests.
    pub fn survey(self, cases: &[Case], heap_mib: u64) -> Result<Surveyed> {
        let agents = Agents::connect(&self.ssh, &self.names)?;
        let of_perftest = cases.iter().filter(|case| !case.workload.names_a_tool());
        let programs: BTreeSet<_> = of_perftest.map(|case| &case.words[0]).collect();
        let order = |index: usize| {
            Order::Survey(Requirements {
                function: self.functions[index],
                qemu: self.qemu.clone(),
                accelerator: self.accelerator,
                cpus: self.cpus,
                memory: self.memory,
                has_iommu: self.has_iommu,
                heap_mib,
                programs: programs.iter().copied().cloned().collect(),
                perftest_dir: self.perftest_dirs[index].clone(),
            })
        };
        let surveys = agents.ask(order, |reply| {
            if let Reply::Surveyed(survey) = reply { Some(survey) } else { None }
        })?;
        Ok(Surveyed { spec: self, agents, surveys })
    }
}

impl Surveyed {
    fn cards(&self) -> Option<(Card, Card)> {
        self.surveys[0].card.zip(self.surveys[1].card)
    }

    /// Fails with the obstacles of each host, and then those of the two together.
    pub fn check(&self) -> Result<()> {
        let mut obstacles = Vec::new();
        for (host, survey) in self.spec.names.iter().zip(&self.surveys) {
            obstacles.extend(survey.obstacles.iter().map(|obstacle| format!("{host}: {obstacle}")));
        }
        if let Some((one, other)) = self.cards() {
            if one.mtu != other.mtu {
                obstacles.push(format!(
                    "the cards' MTUs are {} and {}; make them equal",
                    one.mtu, other.mtu
                ));
            }
            if one.is_connectx != other.is_connectx {
                obstacles.push("only one of the cards is a ConnectX".into());
            }
            obstacles
                .extend(addresses([one.address, other.address]).err().map(|it| it.to_string()));
        }
        ensure!(obstacles.is_empty(), obstacles.join("\nerror: "));
        Ok(())
    }

    /// What a comparison would do to the hosts, in lines for `--dry-run`.
    pub fn changes(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for ((host, survey), role) in self.spec.names.iter().zip(&self.surveys).zip(Role::BOTH) {
            let mut add = |change: &str| lines.push(format!("{host}: {change}"));
            add("this program and the Linux guest would be in a temporary folder");
            if let Some(Card { address: own, .. }) = survey.card {
                let added = own
                    .map_or(format!(", and have the address {}", role.address()), |_| {
                        String::new()
                    });
                add(&format!("for the native runs the card's interface would be up{added}"));
            }
            survey.changes.iter().for_each(|change| add(change));
        }
        lines
    }

    /// The site, unless there is an obstacle.
    pub fn into_site(self, linux: &OwnLinux) -> Result<Hosts> {
        self.check()?;
        let (card, other) = self.cards().context("a card is missing")?;
        Ok(Hosts {
            current: None,
            spec: self.spec,
            agents: self.agents,
            facts: self.surveys.into_iter().filter_map(|survey| survey.facts).collect(),
            card,
            addresses: addresses([card.address, other.address])?,
            recipe: Recipe::new(linux, card.is_connectx)?,
        })
    }
}

impl Hosts {
    /// Returns a pair of nodes that can run `system`, replacing the current pair if that cannot.
    fn pair_for(&mut self, system: System) -> Result<&mut Pair> {
        self.current.take_if(|(last, _)| last.node_kind() != system.node_kind());
        if self.current.is_none() {
            let boots_linux = (system.kernel, system.place) == (Kernel::Linux, Place::Guest);
            let advice = if boots_linux { &*self.recipe.advice } else { "" };
            let mut session = Session::new(Timeouts::REMOTE);
            let [server, client] = Role::BOTH.map(|role| {
                let name = format!("the {role} on {}", self.spec.names[role as usize]);
                session.add(name, |sink| self.agents.node(role as usize, system, advice, sink))
            });
            let nodes = [server?, client?];
            session.wait_until_ready()?;
            self.current = Some((
                system,
                Pair { session, nodes, server: Some(self.addresses[0].0.into()), switch: None },
            ));
        }
        Ok(&mut self.current.as_mut().expect("it has just been set").1)
    }
}

impl Site for Hosts {
    fn traits(&self) -> Traits {
        Traits {
            idle: self.spec.idle,
            has_floor: false,
            is_on_hosts: true,
            is_on_cards: self.card.is_connectx,
        }
    }

    fn describe(&self, comparison: &mut Comparison) -> Result<Vec<String>> {
        let mut warnings = Vec::new();
        for ((name, host), facts) in
            ["Server", "Client"].iter().zip(&self.spec.names).zip(&self.facts)
        {
            comparison.note(name, &format!("{host}: {}", facts.description));
            warnings.extend(crowding(host, facts.cores, facts.load, 1));
            warnings.extend(facts.is_emulated.then(|| {
                format!(
                    "The guests on {host} are emulated, so it is mostly the emulator that is timed."
                )
            }));
        }
        comparison.note("Link", &format!("RoCE between the cards, Ethernet MTU {}", self.card.mtu));
        comparison.note("Hermit", &describe_hermit());
        for (name, value) in self.recipe.describe() {
            comparison.note(name, &value);
        }
        comparison.warn("Native Linux is each host's own, and not the one above.");
        Ok(warnings)
    }

    fn open(&mut self, _: &[Seat]) -> Result<()> {
        let _progress = progress::step("Copying the Linux guest to both hosts".into());
        let order = |index: usize| Order::Equip(self.addresses[index], self.recipe.clone());
        self.agents.ask(order, |reply| matches!(reply, Reply::Equipped).then_some(())).map(drop)
    }

    fn run(
        &mut self,
        Seat { system, .. }: Seat,
        workload: &Workload,
        silence: Duration,
    ) -> Result<[Transcript; 2]> {
        let mut words = workload.words.clone();
        // Hermit does not know the host's MTU, and all systems must have the same.
        if workload
            .for_role(Role::Server)
            .options()
            .is_some_and(|options| !options.was_given("mtu"))
        {
            let fitting = self.card.mtu.saturating_sub(ROCE_HEADERS).clamp(256, 4096);
            words.insert(1, format!("--mtu={}", 1 << fitting.ilog2()));
        }
        self.pair_for(system)?.run([system; 2], &Workload::new(words), silence, |_| Ok(()))
    }

    /// Returns false if the nodes could not be created at all, because another try would fail in the
    /// same way.
    fn reboot(&mut self, _: Seat) -> bool {
        self.current.take().is_some() && self.agents.are_connected()
    }

    fn close(&mut self) -> Result<()> {
        self.current = None;
        self.agents.restore()
    }
}
