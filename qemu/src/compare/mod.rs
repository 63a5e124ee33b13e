//! `compare`: the same tests on Hermit and on Linux, in interleaved runs.

mod arguments;
mod keeper;
mod local;
mod plan;
mod site;

use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, bail};
use hermit_perftest_bench::Program;
use hermit_perftest_launch::Job;
use hermit_perftest_report::{Comparison, Idle, Kind, Run, System, Test, read_runs};
use ibv_hermit::platform::IdlePolicy;
use indicatif::ProgressBar;

pub(crate) use self::arguments::Compare;
use self::keeper::Keeper;
use self::local::Local;
pub(crate) use self::plan::Case;
pub(crate) use self::site::{Site, crowding, idle_policy};
use crate::commands::{check_for_pair, check_writable, print};
use crate::hosts::Hosts;
use crate::pair::{Hung, Os, Role, Transcript, failure};
use crate::workload::Workload;
use crate::{WrongUsage, progress};

/// Stock perftest now and then fails to measure its clock, or with `-e` misses an event.
const TRIES: usize = 3;
/// With `-e` it counts as hung after this, and some times what our loops took for the same test.
const LEAST_PATIENCE: Duration = Duration::from_secs(5);
const PATIENCE_FACTOR: u32 = 5;

pub fn run(arguments: Compare) -> Result<u8> {
    let cases = if arguments.command.is_empty() {
        Case::of_suites(&arguments.suites(), arguments.is_on_hosts())
    } else if let Some(text) = check(&arguments.command)? {
        return print(&text).map(|()| 0);
    } else {
        vec![Case::new(arguments.command.clone())?]
    };
    let files = [arguments.json.clone(), arguments.html.clone()];
    if files[0].is_some() && files[0] == files[1] {
        bail!(WrongUsage("--json and --html need a file each".into()));
    }
    files.iter().flatten().try_for_each(|path| check_writable(path))?;

    let heap_mib = cases.iter().map(|case| case.workload.heap_mib()).max().unwrap_or(0);
    let (mut site, policy, has_floor): (Box<dyn Site>, _, _) = if arguments.is_on_hosts() {
        let policy = arguments.guests.idle.unwrap_or(IdlePolicy::Spin);
        (Box::new(Hosts::new(&arguments, &cases, heap_mib)?), policy, false)
    } else {
        let local = Local::new(&arguments, heap_mib)?;
        let (policy, has_floor) = (local.settings.idle, local.is_soft());
        (Box::new(local), policy, has_floor)
    };
    let idle = if policy == IdlePolicy::Spin { Idle::Spin } else { Idle::Halt };
    let systems = plan::systems(&cases, idle, has_floor, arguments.is_on_hosts());

    let comparison = blank(&arguments, &cases, &systems, &*site)?;
    site.open()?;
    let steps = schedule(&cases, &systems, &*site);
    let bar = progress::bar(steps.len() * usize::from(arguments.runs));
    let keeper = Keeper::new(comparison, files, bar.clone())?;
    let outcome = measure(&mut *site, &steps, arguments.runs, &keeper, &bar);
    let (reported, closed) = (keeper.finish(outcome), site.close());
    if let (Err(_), Err(error)) = (&reported, &closed) {
        eprintln!("error: {error:#}");
    }
    reported.and(closed).map(|()| 0)
}

/// Finds a wrong command line before anything boots. Returns the text that it asks for instead of
/// a test, if it does.
fn check(words: &[String]) -> Result<Option<String>> {
    let workload = Workload::new(words.into());
    if Program::named(&words[0]).is_none() && workload.works_alone() {
        return Ok(None);
    }
    let text = check_for_pair(words, &[Os::Hermit, Os::LinuxNative])?;
    if !matches!(workload.job(), Ok(Job::Print(_))) {
        Role::Client.complete(words).review_config()?;
    }
    Ok(text)
}

/// All that is known before the first run.
fn blank(
    arguments: &Compare,
    cases: &[Case],
    systems: &[System],
    site: &dyn Site,
) -> Result<Comparison> {
    let mut comparison = Comparison::new(systems.into());
    comparison.command = Some(arguments.reproduction(site.flags()));
    comparison.tests.extend(cases.iter().map(|case| Test::new(shell_words::join(&case.words))));
    for warning in site.describe(&mut comparison)? {
        eprintln!("warning: {warning}");
        comparison.warn(&warning);
    }
    let runs = match arguments.runs {
        1 => "a single run".into(),
        runs => format!("median of {runs} interleaved runs"),
    };
    comparison.note("Method", &format!("{runs}; the client's table, by perftest's arithmetic"));
    comparison.note("Date", &humantime::format_rfc3339_seconds(SystemTime::now()).to_string());
    Ok(comparison)
}

/// One test on one system, each with its index.
struct Step<'a> {
    case: (usize, &'a Case),
    system: (usize, &'a System),
    words: Vec<String>,
}

/// The steps of one run.
fn schedule<'a>(cases: &'a [Case], systems: &'a [System], site: &dyn Site) -> Vec<Step<'a>> {
    let mut steps = Vec::new();
    for case in cases.iter().enumerate() {
        for system in systems.iter().enumerate() {
            let words = case.1.flags_on(system.1).map(|flags| case.1.with_flags(flags));
            steps.extend(words.map(|words| Step { case, system, words }));
        }
    }
    steps.sort_by_key(|step| site.stage(step.system.1));
    steps
}

fn measure(
    site: &mut dyn Site,
    steps: &[Step<'_>],
    runs: u16,
    keeper: &Keeper,
    bar: &ProgressBar,
) -> Result<()> {
    let mut control_took = Duration::ZERO;
    for run in 1..=runs {
        for Step { case: (test, case), system: (column, system), words } in steps {
            let what = format!("{} on {}", shell_words::join(&case.words), system.name);
            progress::announce(bar, format!("Run {run} of {runs}: {what}"));
            let may_hang = (system.kind, system.idle) == (Kind::LinuxStock, Idle::Halt);
            let patience = LEAST_PATIENCE + PATIENCE_FACTOR * control_took;
            let start = Instant::now();
            let outcome =
                run_once(site, system, words, if may_hang { patience } else { Duration::MAX });
            if system.kind == Kind::LinuxOwn {
                control_took = start.elapsed();
            }
            match outcome {
                Ok(mut found) => keeper.update(|comparison| {
                    found.readings.retain(|reading| case.keeps(reading.quantity));
                    note_conditions(comparison, system, &found);
                    comparison.record(*test, *column, found);
                })?,
                // Nobody asked for these columns, so they must not cost the others.
                Err(error)
                    if system.kind == Kind::Floor || (may_hang && !case.has_any(&["events"])) =>
                {
                    keeper.update(|comparison| {
                        comparison.warn(&format!("A run of {what} failed: {error:#}"));
                    })?
                }
                Err(error) => return Err(error.context(format!("{what} failed"))),
            }
            bar.inc(1);
        }
    }
    Ok(())
}

fn run_once(
    site: &mut dyn Site,
    system: &System,
    words: &[String],
    limit: Duration,
) -> Result<Run> {
    let is_spoilt = |outcome: &Result<[Transcript; 2]>| match outcome {
        Ok(transcripts) => transcripts.iter().any(Transcript::lost_its_clock),
        Err(error) => error.is::<Hung>(),
    };
    let mut outcome = site.run(system, words, limit);
    for _ in 1..TRIES {
        if is_spoilt(&outcome) {
            outcome = site.run(system, words, limit);
        }
    }
    let transcripts = outcome?;
    if transcripts.iter().any(Transcript::lost_its_clock) {
        bail!("stock perftest could not measure its clock in {TRIES} tries; the host is too busy");
    }
    // A program that needs no peer runs at the server's end alone.
    let works_alone = Workload::new(words.into()).works_alone();
    let roles = if works_alone { &[Role::Server][..] } else { &Role::BOTH };
    if let Some(complaint) = failure(&transcripts, roles) {
        bail!(complaint);
    }
    let output = transcripts[roles.len() - 1].output.join("\n");
    let found = read_runs(&output).pop().context("it printed no result")?;
    found.error.clone().map_or(Ok(found), |error| bail!(error))
}

/// Adds the conditions that only a program knows.
fn note_conditions(comparison: &mut Comparison, system: &System, run: &Run) {
    if let Some(mtu) = run.condition("mtu") {
        comparison.note("Path MTU", &format!("{mtu} bytes"));
    }
    let is_new = comparison.conditions.iter().all(|known| known.name != "Clock");
    if let Some(clock) = run.condition("clock").filter(|_| is_new && system.kind == Kind::Hermit) {
        comparison.note("Clock", clock);
    }
    let name = run.command.split(' ').next().unwrap_or_default();
    let is_half = Program::named(name).is_some_and(|program| !program.fetches());
    if run.readings.iter().any(|reading| reading.quantity.name().ends_with("latency")) {
        let span = if is_half { "half of a round trip" } else { "a whole round trip" };
        comparison.note("Latency", &format!("{span} in {name}"));
    }
}
