//! `compare --hosts`: two real machines, reached over the user's ssh.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use hermit_perftest_bench::options::Options;
use hermit_perftest_common::Setting;
use hermit_perftest_launch::Cidr;
use hermit_perftest_report::{Comparison, read_own_json};

use super::Case;
use super::site::{Seat, Site, Traits, crowding, describe_hermit};
use crate::host::pinning::Pin;
use crate::host::sysfs::CardName;
use crate::linux::{OwnLinux, Recipe};
use crate::remote::Agents;
use crate::remote::protocol::{Address, Card, Facts, Order, Reply, Requirements, Survey};
use crate::session::{Pair, Session, Timeouts, Transcript};
use crate::spec::{Accelerator, Idle, Kernel, Place, Role, System, Workload};
use crate::terminal::progress;

/// The two machines, and the guests to run on them. Arrays are in the order of [`Role::BOTH`].
pub struct HostsSpec {
    /// The host names, as given to ssh.
    pub names: [String; 2],
    /// The ssh command and its arguments.
    pub ssh: Vec<String>,
    pub cards: [CardName; 2],
    pub vlan: Option<u16>,
    pub scatter_to_cqe: bool,
    pub pins: [Pin; 2],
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
    /// Each is `None` if the cards are in one network.
    gateways: [Option<Ipv4Addr>; 2],
}

pub struct Hosts {
    /// The nodes that currently own the cards, and their system. They are dropped before the
    /// agents.
    current: Option<(System, Pair)>,
    spec: HostsSpec,
    agents: Agents,
    facts: Vec<Facts>,
    cards: [Card; 2],
    addresses: [Address; 2],
    gateways: [Option<Ipv4Addr>; 2],
    recipe: Recipe,
}

fn network((address, length): Address) -> (u64, u8) {
    (u64::from(address.to_bits()) >> 32u8.saturating_sub(length), length)
}

/// Uses the cards' own addresses, since the network may know them, or two temporary ones if neither
/// card has any.
fn addresses([one, other]: [&Card; 2]) -> Result<[Address; 2]> {
    match [one.address, other.address] {
        [None, None] => Ok([Cidr::SERVER, Cidr::CLIENT].map(|it| (it.address, it.prefix_len))),
        [Some(one), Some(other)] if one.0 != other.0 => Ok([one, other]),
        found => {
            let [one, other] =
                found.map(|it| it.map_or("none".into(), |(ip, length)| format!("{ip}/{length}")));
            bail!(
                "the cards' IPv4 addresses are {one} and {other}; give them two different ones, or none"
            )
        }
    }
}

/// What must be equal at both ends and is not.
fn mismatches(cards: [&Card; 2]) -> Vec<String> {
    let shown =
        |number: Option<u16>, otherwise: &str| number.map_or(otherwise.into(), |it| it.to_string());
    let traits = |Card { fabric, is_connectx, .. }: &Card| {
        [
            ("MTUs", shown(fabric.ethernet_mtu, "InfiniBand's")),
            ("kinds", if *is_connectx { "a ConnectX" } else { "another" }.into()),
            ("forced traffic classes", shown(fabric.traffic_class.map(u16::from), "none")),
            ("default_roce_tos", shown(fabric.cm_tos.map(u16::from), "0")),
        ]
    };
    let pairs =
        traits(cards[0]).into_iter().zip(traits(cards[1])).filter(|(one, other)| one != other);
    pairs
        .map(|((name, one), (_, other))| {
            format!("the cards' {name} are {one} and {other}; make them equal")
        })
        .collect()
}

impl HostsSpec {
    /// Logs in, and checks both hosts for these tests.
    pub fn survey(self, cases: &[Case], heap_mib: u64) -> Result<Surveyed> {
        let agents = Agents::connect(&self.ssh, &self.names)?;
        let of_perftest = cases.iter().filter(|case| !case.workload.names_a_tool());
        let programs: BTreeSet<_> = of_perftest.map(|case| &case.words[0]).collect();
        let order = |index: usize| {
            Order::Survey(Requirements {
                card: self.cards[index].clone(),
                vlan: self.vlan,
                scatter_to_cqe: self.scatter_to_cqe,
                pin: self.pins[index].clone(),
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
            if let Reply::Surveyed(survey) = reply { Some(*survey) } else { None }
        })?;
        let mut surveyed = Surveyed { spec: self, agents, surveys, gateways: [None; 2] };
        surveyed.find_gateways().map(|()| surveyed)
    }
}

impl Surveyed {
    fn cards(&self) -> Option<[&Card; 2]> {
        Some([self.surveys[0].card.as_ref()?, self.surveys[1].card.as_ref()?])
    }

    /// A host without a route to its peer gains an obstacle.
    fn find_gateways(&mut self) -> Result<()> {
        let found = self.cards().and_then(|cards| addresses(cards).ok());
        let Some(ends) = found.filter(|&[one, other]| network(one) != network(other)) else {
            return Ok(());
        };
        let routes = self.agents.ask(
            |index| Order::Route(ends[1 - index].0),
            |reply| {
                if let Reply::Routed(route) = reply { Some(route) } else { None }
            },
        )?;
        for ((route, gateway), survey) in
            routes.into_iter().zip(&mut self.gateways).zip(&mut self.surveys)
        {
            *gateway = route.map_err(|obstacle| survey.obstacles.push(obstacle)).ok();
        }
        Ok(())
    }

    /// Fails with the obstacles of each host, and then those of the two together.
    pub fn check(&self) -> Result<()> {
        let mut obstacles = Vec::new();
        for (host, survey) in self.spec.names.iter().zip(&self.surveys) {
            obstacles.extend(survey.obstacles.iter().map(|obstacle| format!("{host}: {obstacle}")));
        }
        if let Some(cards) = self.cards() {
            obstacles.extend(mismatches(cards));
            obstacles.extend(addresses(cards).err().map(|it| it.to_string()));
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
            if let Some(Card { address: own, interface, .. }) = &survey.card {
                let added = own
                    .map_or(format!(", and have the address {}", role.address()), |_| {
                        String::new()
                    });
                add(&format!("for the native runs the interface {interface} would be up{added}"));
            }
            survey.changes.iter().for_each(|change| add(change));
        }
        lines
    }

    /// The site, unless there is an obstacle.
    pub fn into_site(self, linux: &OwnLinux) -> Result<Hosts> {
        self.check()?;
        let cards = self.cards().context("a card is missing")?.map(Card::clone);
        Ok(Hosts {
            current: None,
            spec: self.spec,
            agents: self.agents,
            facts: self.surveys.into_iter().filter_map(|survey| survey.facts).collect(),
            addresses: addresses(cards.each_ref())?,
            gateways: self.gateways,
            recipe: Recipe::new(linux, cards[0].is_connectx)?,
            cards,
        })
    }
}

impl Hosts {
    fn describe_link(&self) -> String {
        let Some(mtu) = self.cards[0].fabric.ethernet_mtu else {
            return "InfiniBand between the cards".into();
        };
        let mut text = format!("RoCE between the cards, Ethernet MTU {mtu}");
        for ((card, gateway), role) in self.cards.iter().zip(self.gateways).zip(Role::BOTH) {
            let vlan = card.vlan.map(|id| format!("VLAN {id}"));
            let place = vlan.into_iter().chain(gateway.map(|it| format!("router {it}")));
            let parts = Vec::from_iter(place.chain(card.fabric.describe_qos()));
            if !parts.is_empty() {
                text += &format!("; the {role} has {}", parts.join(", "));
            }
        }
        text
    }

    /// The flag that gives every column the traffic class that the hosts' own QPs get anyway.
    fn class_flag(&self, options: &Options) -> Option<String> {
        let fabric = &self.cards[0].fabric;
        let (flag, class) = match options.was_given("rdma_cm") {
            true => ("tos", fabric.traffic_class.or(fabric.cm_tos)?),
            false => ("tclass", fabric.traffic_class?),
        };
        (!options.was_given(flag) && !options.program().is_raw())
            .then(|| format!("--{flag}={class}"))
    }

    /// Fails if our driver found its port with another QoS than the host's own runs have.
    fn check_qos(&self, ends: &[Transcript; 2]) -> Result<()> {
        for ((end, card), host) in ends.iter().zip(&self.cards).zip(&self.spec.names) {
            let run = end.file.as_deref().and_then(|file| read_own_json(file).ok());
            let Some(found) = run.as_ref().and_then(|run| run.setting(Setting::Qos)) else {
                continue;
            };
            let own = card.fabric.describe_qos();
            ensure!(
                own.iter().all(|part| found.split("; ").any(|it| it == part)),
                "on {host} the card has {found} away from its driver, and {} with it; set the host's to match",
                own.join("; ")
            );
        }
        Ok(())
    }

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
            is_on_cards: self.cards[0].is_connectx,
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
        comparison.note("Link", &self.describe_link());
        comparison.note("Hermit", &describe_hermit());
        for (name, value) in self.recipe.describe() {
            comparison.note(name, &value);
        }
        comparison.warn("Native Linux is each host's own, and not the one above.");
        Ok(warnings)
    }

    fn open(&mut self, _: &[Seat]) -> Result<()> {
        let _progress = progress::step("Copying the Linux guest to both hosts".into());
        let order = |index: usize| {
            Order::Equip(self.addresses[index], self.gateways[index], self.recipe.clone())
        };
        self.agents.ask(order, |reply| matches!(reply, Reply::Equipped).then_some(())).map(drop)
    }

    fn run(
        &mut self,
        Seat { system, .. }: Seat,
        workload: &Workload,
        silence: Duration,
    ) -> Result<[Transcript; 2]> {
        let mut words = workload.words.clone();
        let as_server = workload.for_role(Role::Server);
        words.splice(1..1, as_server.options().and_then(|options| self.class_flag(options)));
        let ends =
            self.pair_for(system)?
                .run([system; 2], &Workload::new(words), silence, |_, _| Ok(()))?;
        self.check_qos(&ends).map(|()| ends)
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
