//! `compare`: the same tests on a Hermit pair and on a Linux pair, in interleaved runs.

mod comparison;
mod html;
mod table;
mod terminal;

use std::fs;

use anyhow::{Context, Result, bail};
use hermit_perftest_launch::Settings;
use ibv_hermit::platform::IdlePolicy;

use self::comparison::{Comparison, System, Test};
use self::table::{Quantity, read_rows};
use crate::accelerator::Accelerator;
use crate::cli::Compare;
use crate::commands::{check_for_pair, check_writable, print};
use crate::machine::{Card, Machine, qemu_version};
use crate::pair::{Os, Pair, Role, Transcript, failure};
use crate::workload::Workload;
use crate::{WrongUsage, host, linux, progress};

const SYSTEMS: [Os; 2] = [Os::Hermit, Os::Linux];
const TRIES_WITH_A_BAD_CLOCK: usize = 3;

/// Short enough for emulated Linux, which moves about 8 MiB and 5000 messages a second.
const DEFAULT_TESTS: [(&str, &[Quantity]); 3] = [
    ("ib_write_lat", &[Quantity::MedianLatency, Quantity::P99Latency]),
    ("ib_write_bw -n 500", &[Quantity::Bandwidth]),
    ("ib_write_bw -s 2 -n 20000", &[Quantity::MessageRate]),
];

pub fn run(arguments: Compare) -> Result<u8> {
    let plan: Vec<_> = if arguments.command.is_empty() {
        DEFAULT_TESTS.map(|(line, quantities)| (Workload::from_line(line), quantities)).into()
    } else if let Some(text) = check_for_pair(&arguments.command, &SYSTEMS)? {
        return print(&text).map(|()| 0);
    } else {
        vec![(comparable(Workload::new(arguments.command.clone()))?, &Quantity::ALL[..])]
    };
    [&arguments.json, &arguments.html]
        .into_iter()
        .flatten()
        .try_for_each(|path| check_writable(path))?;

    let (machine, settings) = (arguments.guests.machine(&SYSTEMS)?, arguments.guests.settings(2));
    let sleeps = plan[0].0.options().is_some_and(|options| options.was_given("events"));
    let mut comparison = Comparison::new(
        systems(settings.idle, sleeps),
        conditions(&machine, arguments.runs)?,
        caveats(&machine),
    );
    comparison.tests.extend(plan.iter().map(|(workload, _)| Test::new(workload.to_string())));

    // What was measured before a failure is still reported.
    let outcome = measure(&mut comparison, &plan, machine, &settings, arguments.runs);
    if comparison.tests.iter().any(|test| !test.figures.is_empty()) {
        comparison.error = outcome.as_ref().err().map(|error| format!("{error:#}"));
        let files = [
            (&arguments.json, serde_json::to_string_pretty(&comparison)? + "\n"),
            (&arguments.html, html::render(&comparison)),
        ];
        print(&terminal::render(&comparison))?;
        for (path, contents) in files {
            path.iter().try_for_each(|path| {
                fs::write(path, &contents).with_context(|| format!("cannot write {path:?}"))
            })?;
        }
    }
    outcome.map(|()| 0)
}

/// Both systems' figures are read from perftest's own table, so that must be there, and end.
fn comparable(workload: Workload) -> Result<Workload> {
    let spoilers =
        ["run_infinitely", "output", "report-cycles", "report-both", "out_json", "out_json_file"];
    if let Some(flag) = spoilers
        .iter()
        .find(|flag| workload.options().is_some_and(|options| options.was_given(flag)))
    {
        bail!(WrongUsage(format!(
            "compare makes its own report, so leave out --{flag}; `pair` takes it"
        )));
    }
    Ok(workload)
}

/// Unless it sleeps on events, stock perftest spins. Halting wins the tail on a crowded host by
/// itself, so a spinning Hermit is measured beside a halting one.
fn systems(idle: IdlePolicy, sleeps: bool) -> Vec<System> {
    let linux = if sleeps { IdlePolicy::Halt } else { IdlePolicy::Spin };
    let mut hermit = if sleeps { vec![IdlePolicy::Halt] } else { vec![idle, linux] };
    hermit.dedup();
    hermit
        .into_iter()
        .map(|idle| System::new(Os::Hermit, idle))
        .chain([System::new(Os::Linux, linux)])
        .collect()
}

fn conditions(machine: &Machine, runs: u16) -> Result<Vec<(&'static str, String)>> {
    let card = if machine.card == Card::SoftTransitional { "transitional" } else { "modern" };
    Ok(vec![
        (
            "Host",
            format!(
                "{}, {} cores, load {:.1} at the start",
                host::cpu_model(),
                host::cores(),
                host::load()
            ),
        ),
        (
            "Guests",
            format!(
                "QEMU {}, {}, {} vCPU each",
                qemu_version()?,
                machine.accelerator.name(),
                machine.cpus
            ),
        ),
        (
            "Link",
            format!("{card} virtio-net over a Unix socket, Ethernet MTU {}", machine.ethernet_mtu),
        ),
        ("Hermit", format!("hermit-perftest {} on soft0", env!("CARGO_PKG_VERSION"))),
        ("Linux", format!("{} on rdma_rxe; {}", linux::files()?.versions(), linux::TUNING)),
        (
            "Method",
            format!(
                "median of {runs} interleaved runs; the client's table, by perftest's arithmetic"
            ),
        ),
    ])
}

fn caveats(machine: &Machine) -> Vec<String> {
    let emulated = (machine.accelerator == Accelerator::Tcg)
        .then_some("Under TCG it is mostly the emulator that is timed.");
    ["These are two software RoCE stacks, not hardware figures."]
        .into_iter()
        .chain(emulated)
        .map(String::from)
        .collect()
}

fn measure(
    comparison: &mut Comparison,
    plan: &[(Workload, &[Quantity])],
    machine: Machine,
    settings: &Settings,
    runs: u16,
) -> Result<()> {
    // It stays up between its turns, and idles without a tick.
    let heap_mib = plan.iter().map(|(workload, _)| workload.heap_mib()).max().unwrap_or(0);
    let mut linux = Pair::new([Os::Linux; 2], machine, settings.clone(), heap_mib, None)?;
    for run in 1..=runs {
        for (test, (workload, quantities)) in plan.iter().enumerate() {
            for (column, system) in comparison.systems.clone().into_iter().enumerate() {
                let _progress =
                    progress::step(format!("Run {run} of {runs}: {workload} on {}", system.name));
                let client = match system.os {
                    Os::Linux | Os::LinuxNative => run_once(&mut linux, workload),
                    Os::Hermit => {
                        let settings = Settings { idle: system.idle, ..settings.clone() };
                        run_once(
                            &mut Pair::new([Os::Hermit; 2], machine, settings, heap_mib, None)?,
                            workload,
                        )
                    }
                };
                let client =
                    client.with_context(|| format!("{workload} failed on {}", system.os))?;
                let rows = read_rows(&client.output);
                if rows.is_empty() {
                    bail!("{workload} printed no result on {}", system.os);
                }
                let wanted =
                    rows.into_iter().filter(|reading| quantities.contains(&reading.quantity));
                wanted.for_each(|reading| comparison.record(test, column, reading));
                comparison.note_banner(&client.output);
            }
        }
    }
    Ok(())
}

fn run_once(pair: &mut Pair, workload: &Workload) -> Result<Transcript> {
    for _ in 0..TRIES_WITH_A_BAD_CLOCK {
        let transcripts = pair.run(&workload.words, |_| Ok(()))?;
        if !transcripts.iter().any(Transcript::lost_its_clock) {
            let complaint = failure(&transcripts, &Role::BOTH);
            let [_, client] = transcripts;
            return complaint.map_or(Ok(client), |complaint| bail!(complaint));
        }
    }
    bail!(
        "stock perftest could not measure its clock in {TRIES_WITH_A_BAD_CLOCK} tries; the host is too busy"
    )
}
