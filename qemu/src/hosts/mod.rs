//! `compare --hosts`: two real machines, reached over the user's ssh.

pub mod agent;
mod crew;
mod interface;
mod native;
mod protocol;
mod ssh;
mod station;

use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use clap::Args;
use hermit_perftest_launch::{Cidr, is_tool};
use hermit_perftest_report::{Comparison, Kind, System};

use self::crew::Crew;
use self::protocol::{Address, Facts, Order, Reply, Stage, Wishes};
use crate::compare::{Case, Compare, Site, crowding};
use crate::linux::{self, Recipe};
use crate::pair::{Role, Transcript};
use crate::vfio::Function;
use crate::vm::Event;
use crate::{WrongUsage, progress};

/// The hidden command that runs on each host.
pub const AGENT_COMMAND: &str = "agent";
/// What Linux keeps free in a frame for RoCE's headers.
const ROCE_HEADERS: u16 = 96;

/// The flags of `compare` for two real machines.
#[derive(Args)]
pub struct TwoHosts {
    /// Run on these two machines, the server and the client, as ssh names them
    #[arg(long, value_name = "A,B", value_delimiter = ',', requires = "vfio")]
    #[arg(conflicts_with_all = ["device", "eth_mtu", "gateway"])]
    pub hosts: Vec<String>,
    /// Their card's PCI address, or one for each. It leaves its driver while the guests run
    #[arg(long, value_name = "ADDRESS", value_delimiter = ',', requires = "hosts")]
    vfio: Vec<Function>,
    /// The command that reaches them, such as "ssh -F FILE" [default: ssh]
    #[arg(long, value_name = "COMMAND", requires = "hosts")]
    ssh: Option<String>,
}

pub struct Hosts {
    crew: Crew,
    flags: Vec<(&'static str, String)>,
    facts: Vec<Facts>,
    addresses: [Address; 2],
    recipe: Recipe,
    stage: Option<Stage>,
}

fn stage_of(system: &System) -> Stage {
    match system.kind {
        _ if system.native => Stage::Native,
        Kind::LinuxOwn | Kind::LinuxStock => Stage::LinuxGuest,
        Kind::Hermit | Kind::Floor => Stage::Hermit,
    }
}

/// The cards' own, since the network may know them, or else two for the time being.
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

impl Hosts {
    /// Checks both hosts, and changes neither.
    pub fn new(arguments: &Compare, cases: &[Case], heap_mib: u64) -> Result<Self> {
        let (TwoHosts { hosts, vfio, ssh }, guests) = (&arguments.hosts, &arguments.guests);
        let usage = |message: &str| WrongUsage(message.into());
        let is_name = |host: &String| !host.is_empty() && !host.starts_with('-');
        let pair =
            <[String; 2]>::try_from(hosts.clone()).ok().filter(|pair| pair.iter().all(is_name));
        let pair =
            pair.ok_or(usage("--hosts takes two names as ssh knows them, such as a,root@b"))?;
        ensure!(vfio.len() <= 2, usage("--vfio takes one address for both hosts, or one for each"));
        let functions = [vfio[0], vfio[vfio.len() - 1]].map(|function| function.to_string());
        ensure!(
            pair[0] != pair[1] || functions[0] != functions[1],
            usage("both ends would have the same card")
        );
        ensure!(
            !cases.iter().any(|case| case.has_any(&["ib-dev", "gid-index"])),
            usage("leave out -d and -x: the card has another name and other GIDs in each system")
        );
        let words = shell_words::split(ssh.as_deref().unwrap_or("ssh"))
            .ok()
            .filter(|words| !words.is_empty());
        let words = words.ok_or(usage("--ssh takes a command, such as \"ssh -F FILE\""))?;
        let files = linux::files()?;
        Recipe::new(&files, &arguments.linux, false)?;

        let mut crew = Crew::connect(&words, pair)?;
        let accelerator = guests.accel.map(|accelerator| accelerator.name().to_string());
        let programs = cases.iter().map(|case| case.words[0].clone()).filter(|name| !is_tool(name));
        for (role, function) in Role::BOTH.into_iter().zip(functions.clone()) {
            let (accelerator, programs) = (accelerator.clone(), programs.clone().collect());
            let (cpus, memory) = (guests.cpus, guests.memory);
            crew.send(
                role,
                &Order::Survey(Wishes { function, accelerator, cpus, memory, heap_mib, programs }),
            );
        }
        let facts = crew.gather(&Role::BOTH, |reply| {
            if let Reply::Facts(facts) = reply { Some(facts) } else { None }
        })?;
        let (one, other) = (&facts[0], &facts[1]);
        ensure!(
            one.mtu == other.mtu,
            "the cards' MTUs are {} and {}; make them equal",
            one.mtu,
            other.mtu
        );
        ensure!(one.is_connectx == other.is_connectx, "only one of the cards is a ConnectX");

        let mut flags = vec![("hosts", hosts.join(",")), ("vfio", functions.join(","))];
        let optional = [
            ("ssh", ssh.clone()),
            ("accel", accelerator),
            ("idle", guests.idle.map(|it| it.name().into())),
        ];
        flags.extend(optional.into_iter().filter_map(|(flag, value)| Some((flag, value?))));
        let (addresses, recipe) = (
            addresses([one.address, other.address])?,
            Recipe::new(&files, &arguments.linux, one.is_connectx)?,
        );
        Ok(Self { crew, flags, facts, addresses, recipe, stage: None })
    }

    fn enter(&mut self, stage: Stage) -> Result<()> {
        if self.stage.replace(stage) == Some(stage) {
            return Ok(());
        }
        Role::BOTH.into_iter().for_each(|role| self.crew.send(role, &Order::Enter(stage)));
        let mut log = String::new();
        let entered = self.crew.gather(&Role::BOTH, |reply| match reply {
            Reply::Done => (stage != Stage::LinuxGuest).then_some(()),
            Reply::Event(Event::Ready(_)) => Some(()),
            Reply::Event(Event::Output(line)) => {
                log.extend(["\n", &line]);
                None
            }
            _ => None,
        });
        let advice = if stage == Stage::LinuxGuest { &*self.recipe.advice } else { "" };
        entered.map(drop).map_err(|error| anyhow!("{error:#}{log}{advice}"))
    }
}

impl Site for Hosts {
    fn flags(&self) -> Vec<(&'static str, String)> {
        self.flags.clone()
    }

    fn describe(&self, comparison: &mut Comparison) -> Result<Vec<String>> {
        let mut warnings = Vec::new();
        for ((name, host), facts) in
            ["Server", "Client"].iter().zip(&self.crew.hosts).zip(&self.facts)
        {
            comparison.note(name, &format!("{host}: {}", facts.description));
            warnings.extend(crowding(host, facts.cores, facts.load, 1));
            warnings.extend(facts.is_emulated.then(|| {
                format!(
                    "The guests on {host} are emulated, so it is mostly the emulator that is timed."
                )
            }));
        }
        comparison
            .note("Link", &format!("RoCE between the cards, Ethernet MTU {}", self.facts[0].mtu));
        comparison.note("Hermit", &format!("hermit-perftest {}", env!("CARGO_PKG_VERSION")));
        comparison.note("Linux", &format!("in the guests, {}", self.recipe.describe()));
        comparison
            .warn("Native Linux is each host's own, with its own kernel, settings and perftest.");
        Ok(warnings)
    }

    fn open(&mut self) -> Result<()> {
        let _progress = progress::step("Copying the Linux guest to both hosts".into());
        for (role, address) in Role::BOTH.into_iter().zip(self.addresses) {
            self.crew.send(role, &Order::Equip(address, self.recipe.clone()));
        }
        self.crew.gather(&Role::BOTH, |reply| matches!(reply, Reply::Done).then_some(())).map(drop)
    }

    fn stage(&self, system: &System) -> u8 {
        stage_of(system) as u8
    }

    fn run(
        &mut self,
        system: &System,
        words: &[String],
        limit: Duration,
    ) -> Result<[Transcript; 2]> {
        self.enter(stage_of(system))?;
        let mut words = words.to_vec();
        // Hermit does not know the host's MTU, and all systems must have the same.
        if Role::Server.complete(&words).options().is_some_and(|options| !options.was_given("mtu"))
        {
            let fitting = self.facts[0].mtu.saturating_sub(ROCE_HEADERS).clamp(256, 4096);
            words.insert(1, format!("--mtu={}", 1 << fitting.ilog2()));
        }
        let server = self.addresses[0].0;
        self.crew.run(
            system,
            Role::BOTH.map(|role| role.complete_for(&words, server).guest_words()),
            limit,
        )
    }

    fn close(&mut self) -> Result<()> {
        self.crew.restore()
    }
}
