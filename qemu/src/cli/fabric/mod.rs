//! `fabric`: every link among a set of nodes.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, ValueEnum, value_parser};
use encoding_rs::UTF_8;
use hermit_perftest_fabric::{Flow, Head, Pattern, Plan, Results, Store, measure, render};
use hermit_perftest_outputs::{self as outputs, WrongUsage};
use hermit_perftest_report::Condition;
use hermit_perftest_switch::Core;

use super::checks::check_for_pair;
use super::guests::{Guests, Linux};
use super::hosts::{Demand, HostOptions};
use super::node_list;
use super::values::{parse_percent, system_parser};
use crate::experiment::{Case, Suite};
use crate::fabric::{LocalRack, Machines, Nodes, Outputs, Work, local_address, with_our_program};
use crate::host::pinning::Pin;
use crate::host::{self, signals};
use crate::remote::{Cluster, Login};
use crate::spec::{Idle, Kernel, Place, Role, System, Workload, mac_for};
use crate::terminal::progress;
use crate::terminal::streams::{eprint, print};

const USUAL_GUESTS: u8 = 4;
const SLURM_NODES: &str = "SLURM_JOB_NODELIST";
const USUAL_LOAD: &str = "ib_write_bw";
/// Timed, so that the clients overlap for all of the measurement.
const USUAL_INCAST: &str = "ib_write_bw -D 4";

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum PatternName {
    /// Every pair once, in rounds of disjoint pairs
    Pairs,
    /// All nodes at once to one
    Incast,
    /// One pair at a time, while the others carry traffic
    Loaded,
}

#[derive(Args)]
pub struct Fabric {
    /// Who talks to whom
    #[arg(long, default_value = "pairs")]
    pattern: PatternName,
    /// The one node of an incast [default: the first]
    #[arg(long, value_name = "NODE")]
    target: Option<String>,
    /// The one pair that is measured under load, the client first [default: each node with the next]
    #[arg(long, value_name = "NODE,NODE", value_delimiter = ',')]
    pair: Vec<String>,
    /// What the other nodes run meanwhile [default: ib_write_bw]
    #[arg(long, value_name = "COMMAND")]
    load: Option<String>,
    /// What the nodes run; several with commas [default: hermit; on hosts linux, and with --vfio both]
    #[arg(long, value_name = "OS", value_delimiter = ',', value_parser = system_parser())]
    systems: Vec<System>,
    /// Boot so many guests on this machine [default: 4, unless this runs in a Slurm allocation]
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(2..=64), conflicts_with = "hosts")]
    local: Option<u8>,
    /// Measure these machines over ssh, such as a,b or node[01-16]
    #[arg(long, value_name = "LIST")]
    hosts: Option<String>,
    /// Blame only what is surely slower than the others by more than this
    #[arg(long, value_name = "PCT", default_value = "10", value_parser = parse_percent, allow_negative_numbers = true)]
    margin: f64,
    /// Stop a test that has printed nothing for so long, beyond its own -D
    #[arg(long, value_name = "SECONDS", default_value = "300", value_parser = value_parser!(u32).range(1..))]
    timeout: u32,
    /// Save the results in this file after each round [default: fabric-DATE.json]
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Measure only what that file lacks, if it exists
    #[arg(long, requires = "json")]
    resume: bool,
    /// Also write the findings and the heat map as one web page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Also write every run as a table
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
    /// Let --loss, --delay and --reorder befall only this guest, or the link between these two
    #[arg(long, value_name = "NODE[,NODE]", value_delimiter = ',')]
    impair: Vec<String>,
    /// With --vfio: the host CPUs for each guest's virtual CPUs [default: auto]
    #[arg(long, value_name = "CPUS|auto|none", requires = "vfio")]
    pin: Option<Pin>,
    #[command(flatten)]
    host_options: HostOptions,
    #[command(flatten)]
    linux: Linux,
    #[command(flatten)]
    pub guests: Guests,
    /// The ids of the options that were given.
    #[arg(skip)]
    pub given: Vec<String>,
    /// The test and its flags [default: ib_write_bw; under load ib_write_lat]
    #[arg(value_name = "PROGRAM", trailing_var_arg = true)]
    command: Vec<String>,
}

fn usage(message: impl Into<String>) -> WrongUsage {
    WrongUsage(message.into())
}

/// The nodes' names, and how they are reached unless they are local guests.
struct Site {
    names: Vec<String>,
    login: Option<Login>,
}

impl Site {
    fn index_of(&self, flag: &str, name: &str) -> Result<usize> {
        let (first, last) = (&self.names[0], &self.names[self.names.len() - 1]);
        let found = self.names.iter().position(|known| known == name.trim());
        Ok(found.ok_or(usage(format!(
            "--{flag}: there is no node {name:?}; they are named {first} to {last}"
        )))?)
    }
}

impl Fabric {
    fn site(&self) -> Result<Site> {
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
    fn check_options(&self, site: &Site) -> Result<()> {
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

    fn pattern(&self, site: &Site) -> Result<Pattern> {
        let pair =
            self.pair.iter().map(|name| site.index_of("pair", name)).collect::<Result<Vec<_>>>()?;
        ensure!(
            self.pattern != PatternName::Loaded || site.names.len() >= 4,
            usage("--pattern loaded takes at least 4 nodes")
        );
        Ok(match (self.pattern, &pair[..]) {
            (PatternName::Pairs, _) => Pattern::Pairs,
            (PatternName::Incast, _) => Pattern::Incast {
                target: self.target.as_ref().map_or(Ok(0), |name| site.index_of("target", name))?,
            },
            (PatternName::Loaded, []) => Pattern::Loaded { pair: None },
            (PatternName::Loaded, &[client, server]) if client != server => {
                Pattern::Loaded { pair: Some(Flow { client, server }) }
            }
            _ => bail!(usage("--pair takes two different nodes")),
        })
    }

    /// The software, before it is known how each can wait.
    fn software(&self, site: &Site) -> Result<Vec<System>> {
        let has_cards = !self.host_options.vfio.is_empty();
        let mut systems = match (&self.systems[..], &site.login) {
            ([], None) => vec![System::HERMIT],
            ([], Some(_)) if has_cards => vec![System::HERMIT, System::LINUX_STOCK],
            ([], Some(_)) => vec![System::LINUX_STOCK],
            (chosen, _) => chosen.into(),
        };
        ensure!(
            (1..systems.len()).all(|it| !systems[..it].contains(&systems[it])),
            usage("--systems names one system twice")
        );
        if site.login.is_some() {
            let needs_cards =
                systems.iter().any(|system| system.kernel == Kernel::Hermit || system.uses_vfio());
            ensure!(
                has_cards || !needs_cards,
                usage("our drivers take each host's card from Linux; name it with --vfio")
            );
            ensure!(
                needs_cards || !has_cards,
                usage(
                    "Linux alone keeps its cards; leave out --vfio, and give the program -d if a host has several"
                )
            );
            systems
                .iter_mut()
                .filter(|system| system.kernel == Kernel::Linux)
                .for_each(|system| system.place = Place::Host);
        }
        Ok(systems)
    }

    fn case(&self, is_on_hosts: bool) -> Result<Case> {
        if !self.command.is_empty() {
            return Case::new(self.command.clone());
        }
        let mut quick = Case::of_suites(&[Suite::Quick], is_on_hosts);
        match self.pattern {
            PatternName::Loaded => Ok(quick.remove(0)),
            PatternName::Pairs => Ok(quick.remove(1)),
            PatternName::Incast => Case::new(Workload::from_line(USUAL_INCAST).words),
        }
    }

    /// The command line of the load; empty if there is none.
    fn load(&self) -> Result<Vec<String>> {
        if self.pattern != PatternName::Loaded {
            return Ok(Vec::new());
        }
        let mut words = shell_words::split(self.load.as_deref().unwrap_or(USUAL_LOAD))
            .map_err(|error| usage(format!("--load: {error}")))?;
        let is_stream =
            words.first().is_some_and(|name| name.starts_with("ib_") && name.ends_with("_bw"));
        ensure!(is_stream, usage("--load takes a bandwidth test, such as \"ib_read_bw -s 4096\""));
        words.push("--run_infinitely".into());
        check_for_pair(&Workload::new(words.clone()), &[System::HERMIT]).context("--load")?;
        Ok(words)
    }

    /// Refuses a test that cannot run among many nodes. Returns the heap that a node needs at most.
    fn check_test(&self, case: &Case, load: &[String], nodes: usize) -> Result<u64> {
        let is_raw = case.workload.options().is_some_and(|options| options.program().is_raw());
        ensure!(
            !is_raw && !case.has_any(&["ipv6-addr", "mcg", "clients"]),
            usage(
                "fabric reaches a node by its IPv4 address, so it takes no raw Ethernet test, and none of --ipv6-addr, -g and --clients"
            )
        );
        let mut largest = vec![case.workload.clone(), Workload::new(load.into())];
        if self.pattern == PatternName::Incast {
            let is_fit = !case.workload.names_a_tool()
                && !case.has_any(&["port", "rdma_cm", "comm_rdma_cm", "threads"]);
            ensure!(
                is_fit,
                usage(
                    "an incast's target serves perftest's programs on ports of its own, on one core; leave out -p, -R, -z and --threads"
                )
            );
            largest.push(Workload::new(
                [&case.words[..], &[format!("--clients={}", nodes - 1)]].concat(),
            ));
        }
        Ok(largest
            .iter()
            .map(|workload| workload.for_role(Role::Server).heap_mib())
            .max()
            .unwrap_or(0))
    }

    /// Gives each system an idle policy with which it can run the test.
    fn systems(
        &self,
        software: &[System],
        case: &Case,
        preferred: Idle,
        is_on_cards: bool,
    ) -> Result<Vec<System>> {
        let choose = |&system: &System| {
            let is_ours = system.kernel == Kernel::Hermit || system.uses_vfio();
            let policies = match self.guests.idle.filter(|_| is_ours) {
                Some(idle) => [idle; 2],
                None if is_ours && !is_on_cards && preferred == Idle::Halt => {
                    [Idle::Halt, Idle::Spin]
                }
                None => [Idle::Spin, Idle::Halt],
            };
            let runs = |system: System| case.words_on(system, is_on_cards).is_some();
            let mut candidates = policies.into_iter().map(|idle| system.with_idle(idle));
            let found = candidates.find(|&it| {
                runs(it) && (self.pattern != PatternName::Incast || runs(with_our_program(it)))
            });
            let cause = case
                .stock_fault(is_on_cards)
                .filter(|_| !is_ours)
                .map(|fault| format!(": {fault}"))
                .unwrap_or_default();
            found.ok_or_else(|| {
                usage(format!(
                    "{} cannot run this test{cause}; choose other --systems",
                    system.with_idle(policies[0]).name()
                ))
            })
        };
        Ok(software.iter().map(choose).collect::<Result<_, _>>()?)
    }

    fn local_rack(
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

    /// What `file` holds, if the measurement goes on from it.
    fn earlier_results(&self, file: &Path, plan: &Plan) -> Result<Option<Results>> {
        if fs::metadata(file).ok().is_none_or(|metadata| metadata.len() == 0) {
            return Ok(None);
        }
        let results = fs::read(file)
            .map_err(Into::into)
            .and_then(|bytes| Results::from_json(&UTF_8.decode(&bytes).0))
            .with_context(|| format!("cannot read {file:?}"))?;
        if !self.resume {
            ensure!(
                results.error().is_none(),
                usage(format!(
                    "{file:?} has an unfinished measurement; add --resume, or name another file"
                ))
            );
            return Ok(None);
        }
        let earlier = &results.head.plan;
        let differences = [
            ("nodes", earlier.nodes != plan.nodes),
            ("--systems", earlier.systems != plan.systems),
            ("pattern", (earlier.pattern, &earlier.load) != (plan.pattern, &plan.load)),
            ("test", earlier.test != plan.test),
            ("--margin", earlier.margin_percent != plan.margin_percent),
        ];
        match differences.iter().find(|(_, differs)| *differs) {
            Some((part, _)) => bail!(usage(format!(
                "{file:?} differs in its {part}; it is from `{}`, on {}",
                results.head.command,
                earlier.nodes.join(",")
            ))),
            None => Ok(Some(results)),
        }
    }
}

pub fn run(arguments: Fabric) -> Result<u8> {
    let site = arguments.site()?;
    arguments.check_options(&site)?;
    let software = arguments.software(&site)?;
    if !arguments.command.is_empty()
        && let Some(text) = check_for_pair(
            &Workload::new(arguments.command.clone()),
            &[&software[..], &[System::HERMIT]].concat(),
        )?
    {
        print(text);
        return Ok(0);
    }
    let (case, load) = (arguments.case(site.login.is_some())?, arguments.load()?);
    let heap_mib = arguments.check_test(&case, &load, site.names.len())?;
    let plan = Plan {
        nodes: site.names.clone(),
        systems: software.iter().map(|system| system.heading().into()).collect(),
        pattern: arguments.pattern(&site)?,
        test: case.command(),
        load: (!load.is_empty()).then(|| shell_words::join(&load)),
        margin_percent: arguments.margin,
    };

    let date = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    let file = arguments
        .json
        .clone()
        .unwrap_or_else(|| format!("fabric-{}.json", date.replace(':', "")).into());
    let outputs =
        Outputs { html: arguments.html.clone(), csv: arguments.csv.clone(), text: render::text };
    outputs.check(
        &Vec::from_iter(arguments.linux.inputs().into_iter().chain(case.workload.config_file())),
        Some(&file),
    )?;
    ensure!(
        !outputs::is_stream(&file),
        usage("--json must be a file here, since it grows with each round")
    );
    let earlier = arguments.earlier_results(&file, &plan)?;

    let (mut machines, idle): (Box<dyn Machines>, _) = match &site.login {
        None => (
            Box::new(arguments.local_rack(&site, &software, &case, heap_mib)?),
            arguments.guests.idle_among(site.names.len()),
        ),
        Some(login) => {
            let demand = Demand {
                cases: std::slice::from_ref(&case),
                systems: &software,
                guests: &arguments.guests,
                pins: arguments.pin.as_slice(),
                heap_mib,
            };
            let mut cluster =
                Cluster::survey(login, &arguments.host_options.specs(&site.names, &demand)?)?;
            if arguments.host_options.dry_run || cluster.facts().count() < 2 {
                cluster.changes().iter().filter(|_| arguments.host_options.dry_run).for_each(print);
                return cluster.check().map(|()| 0);
            }
            cluster.equip(None);
            (Box::new(cluster), Idle::Spin)
        }
    };
    let systems = arguments.systems(&software, &case, idle, machines.is_on_cards())?;
    let results = earlier.unwrap_or_else(|| {
        let (mut conditions, caveats) = machines.describe();
        let names = Vec::from_iter(systems.iter().map(|system| system.name())).join("; ");
        conditions.extend(
            [("Systems", names), ("Date", date)]
                .map(|(name, value)| Condition { name: name.into(), value }),
        );
        let words = env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned());
        Results::new(Head {
            plan: plan.clone(),
            command: format!("hermit-perftest {}", shell_words::join(words)),
            conditions,
            caveats,
        })
    });
    let own_time = case.workload.options().and_then(|options| options.duration).unwrap_or_default();
    let work = Work {
        case,
        load,
        systems,
        silence: Duration::from_secs(arguments.timeout.saturating_add(own_time).into()),
    };
    eprint(format_args!("The results go to {file:?} after each round."));
    measure_and_present(&mut *machines, &plan, &work, Store::new(results, &file), outputs)
}

fn measure_and_present(
    machines: &mut dyn Machines,
    plan: &Plan,
    work: &Work,
    store: Store,
    outputs: Outputs,
) -> Result<u8> {
    let bar = progress::bar(plan.systems.len() * plan.pattern.round_count(plan.nodes.len()));
    let store = Arc::new(store);
    let shared = (store.clone(), outputs.clone(), bar.clone());
    signals::on_interruption(move |end_process| {
        let (store, outputs, bar) = shared;
        bar.finish_and_clear();
        store.with(|results| {
            outputs.present(results);
            end_process();
        });
    })?;
    let measured = measure(&mut Nodes::new(machines, plan, work, &bar), &store);
    bar.finish_and_clear();
    let status = store.with(|results| outputs.present(results));
    let closed = machines.close();
    if let (Err(_), Err(error)) = (&measured, &closed) {
        eprint(format_args!("error: {error:#}"));
    }
    measured.and(closed).map(|()| status)
}
