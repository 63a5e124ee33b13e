//! `fabric`: every link among a set of nodes.

mod plan;
mod site;

use std::env;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum, value_parser};
use hermit_perftest_fabric::{Head, Plan, Results, Store, measure, render};
use hermit_perftest_outputs::{self as outputs, WrongUsage};
use hermit_perftest_report::Condition;

use super::checks::check_for_pair;
use super::guests::{Guests, Linux};
use super::hosts::{Demand, HostOptions};
use super::values::{parse_percent, system_parser};
use crate::fabric::{Machines, Nodes, Outputs, Work};
use crate::host::pinning::Pin;
use crate::host::signals;
use crate::remote::Cluster;
use crate::spec::{Idle, System, Workload};
use crate::terminal::progress;
use crate::terminal::streams::{eprint, print};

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
