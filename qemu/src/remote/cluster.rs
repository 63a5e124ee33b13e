//! Some hosts with their agents, and the addresses with which their cards reach each other.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, ToSocketAddrs};

use anyhow::{Result, ensure};
use hermit_perftest_bench::options::Options;
use hermit_perftest_common::Setting;
use hermit_perftest_launch::Cidr;
use hermit_perftest_report::read_own_json;

use super::Login;
use super::agents::Agents;
use super::protocol::{Address, Card, Facts, LinuxGuest, Order, Reply, Requirements, Survey};
use crate::linux::Recipe;
use crate::node::Node;
use crate::session::Transcript;
use crate::spec::{Sink, System};
use crate::terminal::progress;

/// A host, and what is wanted of it.
pub struct HostSpec {
    /// As ssh or Slurm knows it.
    pub name: String,
    pub requirements: Requirements,
}

struct Member {
    name: String,
    survey: Survey,
    /// Its card's own, or a temporary one.
    address: Option<Address>,
    /// `None` if all cards are in one network.
    gateway: Option<Ipv4Addr>,
}

/// The hosts, by their index. One that has an obstacle takes no part.
pub struct Cluster {
    members: Vec<Member>,
    agents: Agents,
    /// Whether the hosts' cards move between systems. If not, nothing on the hosts changes.
    lends_cards: bool,
}

fn network((address, length): Address) -> (u64, u8) {
    (u64::from(address.to_bits()) >> 32u8.saturating_sub(length), length)
}

/// What must be equal on all cards.
fn traits(Card { fabric, is_connectx, .. }: &Card) -> [(&'static str, String); 4] {
    let shown =
        |number: Option<u16>, otherwise: &str| number.map_or(otherwise.into(), |it| it.to_string());
    [
        ("MTUs", shown(fabric.ethernet_mtu, "InfiniBand's")),
        ("kinds", if *is_connectx { "a ConnectX" } else { "another" }.into()),
        ("forced traffic classes", shown(fabric.traffic_class.map(u16::from), "none")),
        ("default_roce_tos", shown(fabric.cm_tos.map(u16::from), "0")),
    ]
}

/// The address for the host of this index if no card has any. Both networks are reserved for tests.
fn temporary_address(index: usize, count: usize) -> Address {
    let (first, length) =
        if count < 255 { (Cidr::SERVER.address, 24) } else { (Ipv4Addr::new(198, 18, 0, 1), 15) };
    ((first.to_bits() + index as u32).into(), length)
}

/// The address that a host's name has here. On InfiniBand it can carry the handshake.
fn address_of_name(name: &str) -> Option<Address> {
    let mut found = (name.rsplit('@').next()?, 0).to_socket_addrs().ok()?;
    found.find_map(|it| if let IpAddr::V4(address) = it.ip() { Some((address, 0)) } else { None })
}

impl Cluster {
    /// Logs in, and checks each host. Nothing changes on them.
    pub fn survey(login: &Login, hosts: &[HostSpec]) -> Result<Self> {
        let names = Vec::from_iter(hosts.iter().map(|host| host.name.clone()));
        let lends_cards = hosts.iter().any(|host| host.requirements.card.is_some());
        let agents = Agents::connect(login, &names, lends_cards)?;
        let surveys = agents.ask(
            |index| Some(Order::Survey(hosts[index].requirements.clone())),
            |reply| if let Reply::Surveyed(survey) = reply { Some(*survey) } else { None },
        );
        let member = |(name, (_, survey)): (String, (_, Result<Survey, String>))| {
            let survey = survey
                .unwrap_or_else(|cause| Survey { obstacles: vec![cause], ..Survey::default() });
            Member {
                name,
                address: survey.card.as_ref().and_then(|card| card.address),
                survey,
                gateway: None,
            }
        };
        let mut cluster = Self {
            members: names.into_iter().zip(surveys).map(member).collect(),
            agents,
            lends_cards,
        };
        cluster.check_traits();
        cluster.settle_addresses();
        if lends_cards {
            cluster.find_gateways();
        }
        Ok(cluster)
    }

    /// A card that differs from most others gains an obstacle.
    fn check_traits(&mut self) {
        let all = Vec::from_iter(
            self.members.iter().filter_map(|member| member.survey.card.as_ref().map(traits)),
        );
        let Some(usual) =
            all.iter().rev().max_by_key(|&one| all.iter().filter(|&other| other == one).count())
        else {
            return;
        };
        for Survey { card, obstacles, .. } in
            self.members.iter_mut().map(|member| &mut member.survey)
        {
            let differing =
                usual.iter().zip(card.iter().flat_map(traits)).filter(|(usual, own)| *usual != own);
            obstacles.extend(differing.map(|((name, usual), (_, own))| {
                format!("the cards' {name} are {usual} and {own}; make them equal")
            }));
        }
    }

    /// Keeps the cards' own addresses, since the network may know them.
    fn settle_addresses(&mut self) {
        let (count, first) =
            (self.members.len(), self.members.iter().find_map(|member| member.address));
        let mut owners = BTreeMap::new();
        for (index, member) in
            self.members.iter_mut().enumerate().filter(|(_, member)| member.survey.card.is_some())
        {
            let obstacle = match (member.address, first) {
                (Some((address, _)), _) => {
                    owners.insert(address, member.name.clone()).map(|owner| {
                        format!("its card has the address {address}, as that of {owner} does")
                    })
                }
                _ if !self.lends_cards => {
                    member.address = address_of_name(&member.name);
                    member.address.is_none().then(|| {
                        "neither its card nor its name has an IPv4 address; give the card one"
                            .into()
                    })
                }
                (None, Some((address, length))) => Some(format!(
                    "the cards' IPv4 addresses are {address}/{length} and none; give one to each, or to none"
                )),
                (None, None) => {
                    member.address = Some(temporary_address(index, count));
                    None
                }
            };
            member.survey.obstacles.extend(obstacle);
        }
    }

    /// A host without a route to the other networks gains an obstacle.
    fn find_gateways(&mut self) {
        let addresses = || self.members.iter().filter_map(|member| member.address);
        let order = |index: usize| {
            let own = network(self.members[index].address?);
            Some(Order::Route(addresses().find(|&other| network(other) != own)?.0))
        };
        for (index, route) in self
            .agents
            .ask(order, |reply| if let Reply::Routed(route) = reply { Some(route) } else { None })
        {
            let member = &mut self.members[index];
            member.gateway =
                route.flatten().map_err(|obstacle| member.survey.obstacles.push(obstacle)).ok();
        }
    }

    /// Fails with every obstacle of every host.
    pub fn check(&self) -> Result<()> {
        let named = |Member { name, survey, .. }: &Member| {
            Vec::from_iter(survey.obstacles.iter().map(|obstacle| format!("{name}: {obstacle}")))
        };
        let obstacles = Vec::from_iter(self.members.iter().flat_map(named));
        ensure!(obstacles.is_empty(), obstacles.join("\nerror: "));
        Ok(())
    }

    /// What a measurement would do to the hosts, in lines for `--dry-run`.
    pub fn changes(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for Member { name, survey, address, .. } in &self.members {
            let mut add = |change: &str| lines.push(format!("{name}: {change}"));
            add("this program and its guests would be in a temporary folder");
            if let Some(Card { address: own, interface, .. }) =
                survey.card.as_ref().filter(|_| self.lends_cards)
            {
                let added = address
                    .filter(|_| own.is_none())
                    .map(|(address, length)| format!(", and have the address {address}/{length}"));
                add(&format!(
                    "for the native runs the interface {interface} would be up{}",
                    added.unwrap_or_default()
                ));
            }
            survey.changes.iter().for_each(|change| add(change));
        }
        lines
    }

    /// The names of the hosts that take part, each with what it has found.
    pub fn facts(&self) -> impl Iterator<Item = (&str, &Facts)> {
        self.usable().filter_map(|member| Some((&*member.name, member.survey.facts.as_ref()?)))
    }

    fn usable(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| member.survey.obstacles.is_empty())
    }

    /// A card of a host that takes part, for what is equal on all.
    fn any_card(&self) -> Option<&Card> {
        self.usable().find_map(|member| member.survey.card.as_ref())
    }

    pub fn is_on_connectx(&self) -> bool {
        self.any_card().is_some_and(|card| card.is_connectx)
    }

    /// The address of a host that takes part.
    pub fn address(&self, host: usize) -> Ipv4Addr {
        self.members[host].address.expect("a host without an address has an obstacle").0
    }

    /// The kind of the fabric, in words.
    pub fn describe_link(&self) -> String {
        match self.any_card().and_then(|card| card.fabric.ethernet_mtu) {
            _ if !self.lends_cards => "the hosts' own RDMA devices".into(),
            Some(mtu) => format!("RoCE between the cards, Ethernet MTU {mtu}"),
            None => "InfiniBand between the cards".into(),
        }
    }

    /// One host's VLAN, router and QoS, in words.
    pub fn describe_port(&self, host: usize) -> Vec<String> {
        let Member { survey: Survey { card: Some(card), .. }, gateway, .. } = &self.members[host]
        else {
            return Vec::new();
        };
        let place = card
            .vlan
            .map(|id| format!("VLAN {id}"))
            .into_iter()
            .chain(gateway.map(|it| format!("router {it}")));
        place.chain(card.fabric.describe_qos()).collect()
    }

    /// The flag that gives every system the traffic class that the hosts' own QPs get anyway.
    pub fn class_flag(&self, options: &Options) -> Option<String> {
        let fabric = &self.any_card()?.fabric;
        let (flag, class) = match options.was_given("rdma_cm") {
            true => ("tos", fabric.traffic_class.or(fabric.cm_tos)?),
            false => ("tclass", fabric.traffic_class?),
        };
        (!options.was_given(flag) && !options.program().is_raw())
            .then(|| format!("--{flag}={class}"))
    }

    /// Fails if our driver found a host's port with another QoS than the host's own runs have.
    pub fn check_qos(&self, host: usize, end: &Transcript) -> Result<()> {
        let Member { name, survey, .. } = &self.members[host];
        let run = end.file.as_deref().and_then(|file| read_own_json(file).ok());
        let Some((found, card)) =
            run.as_ref().and_then(|run| run.setting(Setting::Qos)).zip(survey.card.as_ref())
        else {
            return Ok(());
        };
        let own = card.fabric.describe_qos();
        ensure!(
            own.iter().all(|part| found.split("; ").any(|it| it == part)),
            "on {name} the card has {found} away from its driver, and {} with it; set the host's to match",
            own.join("; ")
        );
        Ok(())
    }

    /// Gives each host its address, and the Linux guest if one will run. A failure becomes its obstacle.
    pub fn equip(&mut self, recipe: Option<&Recipe>) {
        let order = |index: usize| {
            let member =
                Some(&self.members[index]).filter(|member| member.survey.obstacles.is_empty())?;
            Some(Order::Equip(member.address?, member.gateway, recipe.cloned().map(LinuxGuest)))
        };
        for (index, outcome) in
            self.agents.ask(order, |reply| matches!(reply, Reply::Equipped).then_some(()))
        {
            self.members[index].survey.obstacles.extend(outcome.err());
        }
    }

    /// A node for `system` on one host, in the place of that host's last one.
    pub fn node(
        &self,
        host: usize,
        system: System,
        boot_advice: &str,
        sink: Sink,
    ) -> Result<Box<dyn Node>> {
        let obstacles = &self.members[host].survey.obstacles;
        ensure!(obstacles.is_empty(), obstacles.join("; "));
        self.agents.node(host, system, boot_advice, sink)
    }

    /// Whether every connection is still open.
    pub fn is_connected(&self) -> bool {
        self.agents.are_connected()
    }

    /// Tells each host to restore itself, even if another has failed. Returns what is known to have failed,
    /// and then the hosts that did not answer.
    pub fn restore(&self) -> [Vec<String>; 2] {
        let _progress = self.lends_cards.then(|| progress::step("Restoring the hosts".into()));
        let order = |index: usize| {
            self.members[index].survey.obstacles.is_empty().then_some(Order::Restore)
        };
        let (mut failures, mut doubts) = (Vec::new(), Vec::new());
        for (index, answer) in self.agents.ask(order, |reply| {
            if let Reply::Restored(failure) = reply { Some(failure) } else { None }
        }) {
            let name = &self.members[index].name;
            match answer {
                Ok(failure) => failures.extend(failure.map(|failure| format!("{name}: {failure}"))),
                Err(_) => doubts.extend(self.lends_cards.then(|| format!("{name} is out of reach; it restores itself within two minutes, but check it"))),
            }
        }
        [failures, doubts]
    }
}
