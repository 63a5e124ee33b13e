//! A comparison: the same tests on Hermit and on Linux, in interleaved runs.

mod columns;
pub mod figures;
mod hosts;
mod local;
mod measure;
mod plan;
mod samples;
mod schedule;
mod settings;
mod site;
mod store;

use std::time::SystemTime;

use anyhow::Result;
use hermit_perftest_report::{Comparison, Recorder};

pub use self::columns::{Choice, Columns};
pub use self::hosts::Hosts;
pub use self::local::Local;
use self::measure::Measurement;
pub use self::plan::{Case, Suite};
pub use self::samples::SampleFolder;
use self::schedule::{Step, schedule};
pub use self::site::{Site, crowding, describe_hermit};
use self::store::Store;
use crate::presentation::Presentation;
use crate::spec::Program;
use crate::terminal::progress;
use crate::terminal::streams::eprint;

/// What to measure, and where the results go.
pub struct Experiment {
    pub cases: Vec<Case>,
    pub columns: Columns,
    /// The number of runs of each test on each system; `None` for the usual ones.
    pub runs: Option<u16>,
    /// Whether every run gets fresh guests. Otherwise they stay up.
    pub reboots: bool,
    pub samples: Option<SampleFolder>,
    /// Decides the order of the systems in each run.
    pub seed: u64,
    pub label: Option<String>,
    /// The command line that repeats it.
    pub command: String,
    pub presentation: Presentation,
}

impl Experiment {
    /// Measures, prints the report and writes the files. It fails if any figure is missing.
    pub fn run(self, site: &mut dyn Site) -> Result<()> {
        let Self { cases, columns, runs, reboots, samples, seed, label, command, presentation } =
            self;
        let mut comparison = Comparison::new(columns.among(plan::systems(&cases, site.traits()))?);
        let systems: Vec<_> = comparison.systems.iter().map(|column| column.system).collect();
        comparison.command = Some(command);
        comparison.method.paired = true;
        if let Some(label) = label {
            comparison.note("Label", &label);
        }
        for warning in site.describe(&mut comparison)? {
            eprint(format_args!("warning: {warning}"));
            comparison.warn(&warning);
        }
        comparison.note(
            "Method",
            &format!(
                "the same settings on every system, in a random order in each run (seed {seed})"
            ),
        );
        comparison.note(
            "Boots",
            match (reboots, site.traits().is_on_hosts) {
                (true, _) => "fresh guests for every run of every test",
                (false, true) => "fresh guests whenever the cards move to another kernel or driver",
                (false, false) if columns.is_app => {
                    "Linux stays up, and Hermit boots for each run; a run time includes that boot"
                }
                (false, false) => {
                    "all guests stay up, and each run starts its program and its device anew"
                }
            },
        );
        comparison.note("Date", &humantime::format_rfc3339_seconds(SystemTime::now()).to_string());
        let mut recorder = Recorder::default();
        for case in &cases {
            recorder.test(&mut comparison, &case.command());
            let wants_stock = columns.software().iter().any(|it| it.program == Program::Stock);
            if let Some(fault) = case.stock_fault(site.traits().is_on_cards).filter(|_| wants_stock)
            {
                comparison
                    .warn(&format!("Stock perftest is left out of {}: {fault}.", case.command()));
            }
        }

        let steps = schedule(&cases, &systems, site.traits(), runs);
        let lasting = steps.iter().filter(|step| !step.case.is_boot && !reboots);
        site.open(&Vec::from_iter(lasting.map(|step| step.seat)))?;
        let bar = progress::bar(steps.iter().map(Step::weight).sum());
        let store = Store::new(comparison, presentation, bar.clone())?;
        let outcome =
            Measurement::new(site, &store, recorder, reboots, samples).run(steps, seed, &bar);
        let reported = store.finish(outcome);
        let closed = site.close();
        if let (Err(_), Err(error)) = (&reported, &closed) {
            eprint(format_args!("error: {error:#}"));
        }
        reported.and(closed)
    }
}
