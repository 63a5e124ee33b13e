//! `compare`: the same tests on Hermit and on Linux.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, ensure};
use clap::{ArgGroup, Parser, ValueEnum, value_parser};
use hermit_perftest_bench::Program;
use hermit_perftest_outputs::WrongUsage;
use hermit_perftest_report::render;

use super::app::Ends;
use super::checks::{check_for_pair, review_config};
use super::guests::{Guests, Linux, PairPinning};
use super::hosts::{Demand, HostOptions};
use super::link::LinkOptions;
use super::port::PortOptions;
use super::presentation::PresentationOptions;
use super::values::parse_choice;
use crate::experiment::{Case, Choice, Columns, Experiment, Hosts, Local, SampleFolder, Suite};
use crate::host::pinning::Pin;
use crate::link::Wiring;
use crate::linux::Recipe;
use crate::remote::Cluster;
use crate::spec::{App, Idle, Role, System, Workload};
use crate::terminal::streams::{eprint, print};

#[derive(Parser)]
#[command(group = ArgGroup::new("of_hosts").args(HostOptions::ALL).multiple(true).requires("hosts"))]
pub struct Compare {
    /// Runs of each test; the table has their median [default: 3; 12 of the quick suite on our software device]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=1000))]
    runs: Option<u16>,
    /// Boot fresh guests for every run of every test, and not once
    #[arg(long)]
    reboot: bool,
    /// Also write every latency sample, in a CSV file for each run, to this new folder
    #[arg(long, value_name = "DIR")]
    samples: Option<PathBuf>,
    /// The tests, if no PROGRAM is given; several with commas [default: quick; with --html or --svg also sizes; with --hosts verbs,sizes]
    #[arg(long, value_name = "NAME", value_delimiter = ',', conflicts_with = "command")]
    suite: Vec<Suite>,
    /// The columns: hermit, linux-same-stack, linux-native, linux, floor or linux-floor, each perhaps
    /// with :spin or :halt; several with commas [default: all but linux-floor]
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = parse_choice)]
    systems: Vec<Choice>,
    /// Measure Hermit, or the one of --systems, against itself, to show this host's noise
    #[arg(long)]
    self_check: bool,
    /// Your own name for this measurement, which the report lists among its conditions
    #[arg(long, value_name = "TEXT")]
    label: Option<String>,
    #[command(flatten)]
    ends: Ends,
    #[command(flatten)]
    presentation: PresentationOptions,
    #[command(flatten)]
    linux: Linux,
    /// Run on these two machines, the server and the client, as ssh names them
    #[arg(long, value_name = "A,B", value_delimiter = ',', requires = "vfio")]
    #[arg(conflicts_with_all = ["device", "model", "gateway"], conflicts_with_all = LinkOptions::ALL)]
    #[arg(conflicts_with_all = PortOptions::OF_HOSTS)]
    hosts: Vec<String>,
    #[command(flatten)]
    host_options: HostOptions,
    #[command(flatten)]
    pub guests: Guests,
    #[command(flatten)]
    pinning: PairPinning,
    /// The program and its flags, in place of a suite
    #[arg(value_name = "PROGRAM", trailing_var_arg = true)]
    command: Vec<String>,
}

pub fn run(mut arguments: Compare) -> Result<()> {
    arguments.check_app()?;
    let mut app = None;
    let mut cases = if arguments.ends.options.app.is_some() {
        let systems = [
            System::HERMIT_APP,
            if arguments.self_check { System::HERMIT_APP } else { System::LINUX_APP },
        ];
        let workload = arguments.ends.workload(&arguments.command, systems, None, false)?;
        app = workload.app().cloned();
        vec![Case::of_app(workload)?]
    } else if arguments.command.is_empty() {
        Case::of_suites(&arguments.suites(), arguments.is_on_hosts())
    } else if let Some(text) = check(&Workload::new(arguments.command.clone()))? {
        print(text);
        return Ok(());
    } else {
        vec![Case::new(arguments.command.clone())?]
    };
    arguments.check_files(&cases)?;
    for case in &mut cases {
        arguments.linux.check_tuning_for(&case.workload, arguments.guests.cpus)?;
        case.lists_samples = arguments.samples.is_some() && case.has_samples();
    }
    ensure!(
        arguments.samples.is_none() || cases.iter().any(|case| case.lists_samples),
        WrongUsage("--samples needs a test that has some: a latency test without -D, os_noise or irq_latency".into())
    );
    if arguments.is_on_hosts() && cases.extract_if(.., |case| case.is_boot).count() > 0 {
        eprint(
            "note: the boot is measured only without --hosts, since moving a card would be timed too",
        );
    }
    let seed = arguments.guests.link.claim_seed();
    let heap_mib = cases.iter().map(|case| case.workload.heap_mib()).max().unwrap_or(0);
    if arguments.is_on_hosts() {
        arguments.on_hosts(cases, heap_mib, seed)
    } else {
        arguments.on_this_host(cases, app, heap_mib, seed)
    }
}

/// Checks the command. Returns the text to print if it asks for one instead of a test.
fn check(workload: &Workload) -> Result<Option<String>> {
    if Program::named(&workload.words[0]).is_none() && workload.works_alone() {
        return Ok(None);
    }
    let text = check_for_pair(workload, &[System::HERMIT, System::LINUX_OWN])?;
    if workload.text_to_print().is_none() {
        review_config(&workload.for_role(Role::Client))?;
    }
    Ok(text)
}

impl Compare {
    fn check_app(&self) -> Result<()> {
        let usage = |message: &str| WrongUsage(message.into());
        if self.ends.options.app.is_none() {
            ensure!(
                self.ends.given().is_empty(),
                usage(
                    "--server-args and --client-args need --app here; `pair` takes them for any program"
                )
            );
        } else {
            ensure!(
                self.suite.is_empty()
                    && self.systems.is_empty()
                    && self.guests.idle.is_none()
                    && !self.is_on_hosts(),
                usage(
                    "--app compares two guests of this host, and waits in its own way; leave out --suite, --systems, --idle and --hosts"
                )
            );
        }
        Ok(())
    }

    fn on_this_host(
        &self,
        cases: Vec<Case>,
        app: Option<Arc<App>>,
        heap_mib: u64,
        seed: u64,
    ) -> Result<()> {
        let is_model = self.guests.device.model_variant().is_some();
        if !is_model {
            cases.iter().try_for_each(Case::check_for_soft_roce)?;
        }
        let (mut machine, recipe) =
            self.guests.prepare(&self.columns().software(), &self.linux, is_model)?;
        let idle = self.guests.idle_among(2);
        let pinning = self.pinning.choose(&machine)?;
        let needs_queues = cases.iter().any(|case| case.workload.threads() > 1);
        let wiring = self.guests.link.choose(&mut machine, needs_queues, pinning[0].io_cpu())?;
        let mut settled = vec![
            ("accel", machine.accelerator.name().into()),
            ("idle", idle.name().into()),
            ("device", machine.card.name().into()),
            ("eth-mtu", machine.ethernet_mtu.to_string()),
            ("link", Wiring::name_of(wiring.protocol).into()),
        ];
        settled.retain(|(flag, _)| *flag != "idle" || app.is_none());
        settled.extend(wiring.impairment_flags().into_iter().filter(|(flag, _)| *flag != "seed"));
        let mut site =
            Local::new(machine, wiring, idle, self.guests.settings(), recipe, heap_mib, pinning);
        site.app = app;
        self.experiment(cases, seed, settled)?.run(&mut site)
    }

    fn on_hosts(&self, cases: Vec<Case>, heap_mib: u64, seed: u64) -> Result<()> {
        let is_name = |host: &String| !host.is_empty() && !host.starts_with('-');
        ensure!(
            self.hosts.len() == 2 && self.hosts.iter().all(is_name),
            WrongUsage("--hosts takes two names as ssh knows them, such as a,root@b".into())
        );
        let pins =
            self.pinning.pin.as_ref().unwrap_or(&Pin::Auto).for_two_hosts(self.guests.cpus.into());
        let demand = Demand {
            cases: &cases,
            systems: &self.columns().software(),
            guests: &self.guests,
            pins: &pins,
            heap_mib,
        };
        let (login, specs) =
            (self.host_options.ssh()?, self.host_options.specs(&self.hosts, &demand)?);
        if self.host_options.dry_run {
            let cluster = Cluster::survey(&login, &specs)?;
            cluster.changes().iter().for_each(print);
            return cluster.check();
        }
        // Checks --linux-kernel now, so that a mistake shows before the ssh logins.
        Recipe::new(&self.linux.own(), false)?;
        let mut settled = vec![("hosts", self.hosts.join(","))];
        settled.extend(self.host_options.given());
        settled.extend(
            self.guests.emulator.accel.map(|accelerator| ("accel", accelerator.name().into())),
        );
        settled.extend(self.guests.idle.map(|idle| ("idle", idle.name().into())));
        let idle = self.guests.idle.unwrap_or(Idle::Spin);
        let mut site = Hosts::new(Cluster::survey(&login, &specs)?, idle, &self.linux.own())?;
        self.experiment(cases, seed, settled)?.run(&mut site)
    }

    fn columns(&self) -> Columns {
        Columns {
            choices: self.systems.clone(),
            is_self_check: self.self_check,
            is_app: self.ends.options.app.is_some(),
        }
    }

    fn experiment(
        &self,
        cases: Vec<Case>,
        seed: u64,
        mut settled: Vec<(&str, String)>,
    ) -> Result<Experiment> {
        let mut presentation = self.presentation.choose(render::answer);
        presentation.gigabits |= cases.iter().any(|case| case.has_any(&["report_gbits"]));
        settled.push(("seed", seed.to_string()));
        Ok(Experiment {
            cases,
            columns: self.columns(),
            runs: self.runs,
            reboots: self.reboot,
            samples: self.samples.as_deref().map(SampleFolder::create).transpose()?,
            seed,
            label: self.label.clone(),
            command: self.reproduction(settled),
            presentation,
        })
    }

    fn check_files(&self, cases: &[Case]) -> Result<()> {
        let configs = cases.iter().filter_map(|case| case.workload.config_file());
        let inputs: Vec<_> = configs.chain(self.linux.inputs()).collect();
        self.presentation.choose(render::answer).check(&inputs)
    }

    fn is_on_hosts(&self) -> bool {
        !self.hosts.is_empty()
    }

    /// The suites to run if no PROGRAM is given. Plots need the sizes too.
    fn suites(&self) -> Vec<Suite> {
        match (&self.suite[..], self.presentation.html.as_ref().or(self.presentation.svg.as_ref()))
        {
            ([], _) if self.is_on_hosts() => vec![Suite::Verbs, Suite::Sizes],
            ([], None) => vec![Suite::Quick],
            ([], Some(_)) => vec![Suite::Quick, Suite::Sizes],
            (chosen, _) => chosen.into(),
        }
    }

    /// The command line for the same measurement. `settled` has the flags whose defaults depend on
    /// the host.
    fn reproduction(&self, settled: Vec<(&str, String)>) -> String {
        let Guests { memory, cpus, gateway, .. } = self.guests;
        let suites: Vec<_> = self
            .suites()
            .iter()
            .filter_map(Suite::to_possible_value)
            .map(|it| it.get_name().to_owned())
            .collect();
        let systems: Vec<_> = self.systems.iter().map(|choice| choice.name.as_str()).collect();
        let given = [
            ("runs", self.runs.map(|runs| runs.to_string())),
            (
                "suite",
                (self.command.is_empty() && self.ends.given().is_empty()).then(|| suites.join(",")),
            ),
            ("systems", (!systems.is_empty()).then(|| systems.join(","))),
            ("margin", self.presentation.margin.map(|percent| percent.to_string())),
            ("memory", memory.map(|mib| mib.to_string())),
            ("cpus", (cpus > 1).then(|| cpus.to_string())),
            ("qemu", self.guests.emulator.qemu.as_ref().map(|path| path.display().to_string())),
            ("pin", self.pinning.pin.as_ref().map(ToString::to_string)),
            ("gateway", gateway.map(|address| address.to_string())),
            ("model", self.guests.model.map(|product| product.name().into())),
        ];
        let given = given.into_iter().filter_map(|(flag, value)| Some((flag, value?)));
        let flags = given
            .chain(self.guests.port.given())
            .chain(self.linux.given())
            .chain(self.ends.given())
            .chain(settled)
            .flat_map(|(flag, value)| [format!("--{flag}"), value]);
        let start = ["hermit-perftest", "compare"]
            .into_iter()
            .chain(self.self_check.then_some("--self-check"))
            .chain(self.reboot.then_some("--reboot"))
            .chain(self.guests.port.no_scatter_to_cqe.then_some("--no-scatter-to-cqe"));
        let separator = self.ends.options.app.as_ref().map(|_| "--".into());
        shell_words::join(
            start
                .map(String::from)
                .chain(flags)
                .chain(separator)
                .chain(self.command.iter().cloned()),
        )
    }
}
