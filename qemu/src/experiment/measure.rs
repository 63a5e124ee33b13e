//! Runs each test on each system. A failure loses only that one figure.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use fastrand::Rng;
use hermit_perftest_common::Setting;
use hermit_perftest_report::{Comparison, Quantity, Reading, Recorder, Run, Unit};
use hermit_perftest_tools::NO_WAKE_UP;
use indicatif::ProgressBar;

use super::schedule::{Step, shuffle};
use super::site::Footprint;
use super::store::Store;
use super::{SampleFolder, Site, figures};
use crate::session::{Hung, Transcript, failure};
use crate::spec::{Idle, Role, System, Workload};
use crate::terminal::progress;

/// A perftest that was built without relaxed ordering lacks this flag, and needs none.
const NOT_RELAXED: &str = "--disable_pcie_relaxed";
/// How often a run is tried. Stock perftest sometimes fails to measure its clock, or waits for an
/// event or a datagram that it has missed.
const TRIES: usize = 3;
/// Stock perftest counts as hung after this, plus `TIMEOUT_FACTOR` times what our loops on Linux
/// took for the test.
const LEAST_TIMEOUT: Duration = Duration::from_secs(5);
const TIMEOUT_FACTOR: u32 = 5;
/// The time assumed for our loops on Linux if they have failed.
const UNKNOWN_TIME: Duration = Duration::from_secs(60);
/// A test that has failed this often in a row on a system is not run there again.
const MOST_FAILURES: u8 = 2;

pub struct Measurement<'a> {
    site: &'a mut dyn Site,
    store: &'a Store,
    recorder: Recorder,
    reboots: bool,
    samples: Option<SampleFolder>,
    /// The number of the current run, from 1 on.
    run: u16,
    /// For each test, its first run and that run's system.
    first_runs: HashMap<usize, (Run, String)>,
    /// For each test, the time that our loops on Linux took.
    control_times: HashMap<usize, Duration>,
}

impl<'a> Measurement<'a> {
    /// The comparison's tests must already have been added through `recorder`.
    pub fn new(
        site: &'a mut dyn Site,
        store: &'a Store,
        recorder: Recorder,
        reboots: bool,
        samples: Option<SampleFolder>,
    ) -> Self {
        Self {
            site,
            store,
            recorder,
            reboots,
            samples,
            run: 0,
            first_runs: HashMap::new(),
            control_times: HashMap::new(),
        }
    }

    /// Runs all steps, and fails only if it cannot go on. Failures of single steps go to the store.
    pub fn run(mut self, mut steps: Vec<Step<'_>>, seed: u64, bar: &ProgressBar) -> Result<()> {
        let mut random = Rng::with_seed(seed);
        let runs = steps.iter().map(|step| step.runs).max().unwrap_or(0);
        for run in 1..=runs {
            self.run = run;
            steps.retain(|step| run <= step.runs);
            shuffle(&mut steps, self.site.traits(), &mut random);
            if run == 1 {
                // Their timeout comes from the time that our loops take on Linux.
                let is_alike = |a: &Step<'_>, b: &Step<'_>| {
                    (a.test, a.seat.system.place) == (b.test, b.seat.system.place)
                };
                steps.chunk_by_mut(is_alike).for_each(|steps| steps.sort_by_key(Step::may_hang));
            }
            progress::announce(bar, &format!("Run {run} of {runs}"));
            for step in &mut steps {
                if step.failures < MOST_FAILURES {
                    bar.set_message(format!("Run {run} of {runs}: {}", step.describe()));
                    if step.case.is_boot { self.take_boot(step)? } else { self.take(step)? }
                }
                bar.inc((step.weight() / usize::from(step.runs)) as u64);
            }
        }
        Ok(())
    }

    /// The sizes are found in the first run only, since they have no noise.
    fn take_boot(&mut self, step: &mut Step<'_>) -> Result<()> {
        let (system, workload) = (step.seat.system, Workload::new(step.words.clone()));
        let mut figures = Vec::new();
        let outcome = self.site.time_boot(system, &workload).and_then(|time| {
            figures.push((Quantity::BootTime, Unit::Seconds, time.as_secs_f64()));
            if self.run == 1 {
                let Footprint { least_memory, image } =
                    self.site.footprint(system, &workload, time)?;
                figures.push((Quantity::LeastMemory, Unit::Size, least_memory as f64));
                figures.push((Quantity::ImageSize, Unit::Size, image));
            }
            Ok(())
        });
        self.store.update(|comparison| {
            for (quantity, unit, value) in figures {
                let reading = Reading { size: 0, quantity, unit, value };
                self.recorder.add_reading(comparison, step.test, step.column, reading);
            }
        })?;
        let Err(error) = outcome else { return Ok(()) };
        step.failures += 1;
        self.store.add_failure(format!("{} failed: {error:#}", step.describe()))
    }

    fn take(&mut self, step: &mut Step<'_>) -> Result<()> {
        let start = Instant::now();
        let outcome = self.run_programs(step);
        let is_hung = outcome.as_ref().is_err_and(|error| error.is::<Hung>());
        let is_broken = outcome.is_err() && !is_hung;
        let error = match outcome {
            Ok(transcripts) => self.record(step, &transcripts)?,
            Err(error) => Some(format!("{error:#}")),
        };
        let Some(error) = error else {
            if step.seat.system.has_software_of(System::LINUX_OWN) {
                self.control_times.insert(step.test, start.elapsed());
            }
            if self.reboots {
                self.site.reboot(step.seat);
            }
            step.failures = 0;
            return Ok(());
        };
        let error = format!("{} failed: {error}", step.describe());
        if is_hung && step.seat.system.idle == Idle::Halt && !step.case.uses_events() {
            // A known fault of stock perftest's -e, which the user did not ask for: only warn.
            return self.store.update(|comparison| comparison.warn(&format!("A run of {error}")));
        }
        step.failures += 1;
        if (is_broken || self.reboots) && !self.site.reboot(step.seat) {
            bail!(error);
        }
        self.store.add_failure(error)
    }

    fn run_programs(&mut self, step: &mut Step<'_>) -> Result<[Transcript; 2]> {
        let control_time = self.control_times.get(&step.test).copied().unwrap_or(UNKNOWN_TIME);
        let limit = if step.may_hang() {
            LEAST_TIMEOUT + TIMEOUT_FACTOR * control_time
        } else {
            Duration::MAX
        };
        let mut tries = 0;
        loop {
            tries += 1;
            let outcome = self.site.run(step.seat, &step.case.workload_of(&step.words), limit);
            let is_spoilt = match &outcome {
                Ok(transcripts) if transcripts.iter().any(refuses_ordering_flag) => {
                    step.words.retain(|word| word != NOT_RELAXED);
                    true
                }
                Ok(transcripts) => {
                    transcripts.iter().any(|end| end.lost_its_clock() || shared_a_core(end))
                }
                Err(error) => error.is::<Hung>(),
            };
            if !is_spoilt || tries == TRIES {
                return outcome;
            }
        }
    }

    /// Records the figures, including those that a failed run finished. Returns why it failed, if
    /// it did.
    fn record(&mut self, step: &Step<'_>, transcripts: &[Transcript; 2]) -> Result<Option<String>> {
        if transcripts.iter().any(Transcript::lost_its_clock) {
            return Ok(Some(format!(
                "stock perftest could not measure its clock in {TRIES} tries; the host is too busy"
            )));
        }
        if transcripts.iter().any(shared_a_core) {
            let warning = format!("In a run on {}, {NO_WAKE_UP}.", step.seat.system.name());
            return self.store.update(|comparison| comparison.warn(&warning)).map(|()| None);
        }
        let roles = if step.case.has_peer() { &Role::BOTH[..] } else { &[Role::Server] };
        let complaint = failure(transcripts, roles);
        let run = figures::of(step.case, step.seat.system, transcripts).and_then(|run| {
            let first = self.first_runs.get(&step.test);
            first
                .map_or(Ok(()), |(first, name)| {
                    figures::check_alike(&run, first, name, self.site.traits().is_on_cards)
                })
                .map(|()| run)
        });
        let run = match run {
            Ok(run) if run.has_figures() => run,
            Ok(run) => return Ok(complaint.or(run.error).or(Some("it printed no result".into()))),
            Err(error) => return Ok(complaint.or(Some(format!("{error:#}")))),
        };
        self.first_runs.entry(step.test).or_insert_with(|| (run.clone(), step.seat.system.name()));
        let started = transcripts.iter().filter(|end| end.start.is_some());
        let cpu_time = started.map(|end| end.cpu_time).sum::<Option<Duration>>();
        self.store.update(|comparison| {
            if let Some(time) = cpu_time {
                Recorder::add_cpu_time(comparison, step.test, step.column, time.as_secs_f64());
            }
            note_conditions(comparison, step, &run);
            let keep = |quantity| step.case.keeps(quantity);
            self.recorder.add_run(comparison, step.test, step.column, &run, keep);
        })?;
        if let Some(folder) = self.samples.as_ref().filter(|_| step.case.lists_samples) {
            let Step { test, column, case, seat, .. } = step;
            let title = format!(
                "{} {} {} {} run {}",
                test + 1,
                case.words[0],
                column + 1,
                seat.system.name(),
                self.run
            );
            folder.save(&title, &figures::listed(case, &run, transcripts))?;
        }
        Ok(complaint.or(run.error))
    }
}

fn shared_a_core(transcript: &Transcript) -> bool {
    transcript.remarks.iter().any(|line| line.contains(NO_WAKE_UP))
}

fn refuses_ordering_flag(transcript: &Transcript) -> bool {
    let is_refusal = |line: &String| line.contains("unrecognized") && line.contains(NOT_RELAXED);
    transcript.remarks.iter().any(is_refusal)
}

/// Adds the conditions that only a program knows.
fn note_conditions(comparison: &mut Comparison, step: &Step<'_>, run: &Run) {
    for (name, setting) in [("Path MTU", Setting::Mtu), ("Inline limit", Setting::MaxInline)] {
        if let Some(bytes) = run.setting(setting) {
            comparison.note(name, &format!("{bytes} bytes"));
        }
    }
    if let Some(qos) = run.setting(Setting::Qos) {
        comparison.note("QoS", qos);
    }
    let is_new = comparison.conditions.iter().all(|known| known.name != "Clock");
    if let Some(clock) = run
        .setting(Setting::Clock)
        .filter(|_| is_new && step.seat.system.has_software_of(System::HERMIT))
    {
        comparison.note("Clock", clock);
    }
    let name = &step.case.words[0];
    if run.readings().any(|reading| reading.quantity.name().ends_with("latency")) {
        let span = match hermit_perftest_bench::Program::named(name) {
            Some(program) if !program.fetches() => "half of a round trip",
            None if name == "irq_latency" => "what an interrupt adds to a round trip",
            _ => "a whole round trip",
        };
        comparison.note("Latency", &format!("{span} in {name}"));
    }
}
