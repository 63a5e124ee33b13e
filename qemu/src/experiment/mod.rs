//! A comparison: the same tests on Hermit and on Linux, in interleaved runs.

mod columns;
mod figures;
mod hosts;
mod local;
mod measure;
mod plan;
mod settings;
mod site;
mod store;

use std::time::SystemTime;

use anyhow::Result;
use hermit_perftest_report::{Comparison, Recorder};

pub use self::columns::{Choice, Columns};
pub use self::hosts::HostsSpec;
pub use self::local::Local;
use self::measure::{Measurement, schedule};
pub use self::plan::{Case, Suite};
pub use self::site::Site;
use self::store::Store;
use crate::presentation::Presentation;
use crate::terminal::progress;
use crate::terminal::streams::eprint;

/// What to measure, and where the results go.
pub struct Experiment {
    pub cases: Vec<Case>,
    pub columns: Columns,
    /// The number of runs of each test on each system.
    pub runs: u16,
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
        let Self { cases, columns, runs, seed, label, command, presentation } = self;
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
        comparison.note("Date", &humantime::format_rfc3339_seconds(SystemTime::now()).to_string());
        let mut recorder = Recorder::default();
        for case in &cases {
            recorder.test(&mut comparison, &case.command());
            let fault = case.stock_fault(site.traits().is_on_cards);
            if let Some(fault) =
                fault.filter(|_| columns.choices.is_empty() && !columns.is_self_check)
            {
                comparison
                    .warn(&format!("Stock perftest is left out of {}: {fault}.", case.command()));
            }
        }

        site.open()?;
        let steps = schedule(&cases, &systems, site.traits());
        let bar = progress::bar(steps.len() * usize::from(runs));
        let store = Store::new(comparison, presentation, bar.clone())?;
        let outcome = Measurement::new(site, &store, recorder).run(steps, runs, seed, &bar);
        let reported = store.finish(outcome);
        let closed = site.close();
        if let (Err(_), Err(error)) = (&reported, &closed) {
            eprint(format_args!("error: {error:#}"));
        }
        reported.and(closed)
    }
}
