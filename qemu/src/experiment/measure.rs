//! Runs each test on each system. A failure loses only that one figure.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use fastrand::Rng;
use hermit_perftest_common::Setting;
use hermit_perftest_report::{Comparison, Recorder, Run};
use indicatif::ProgressBar;

use super::plan::NOT_RELAXED;
use super::site::Traits;
use super::store::Store;
use super::{Case, Site, figures};
use crate::session::{Hung, Transcript, failure};
use crate::spec::{Idle, Program, Role, System, Workload};
use crate::terminal::progress;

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

/// One test on one system.
pub struct Step<'a> {
    case: &'a Case,
    system: System,
    /// The indices of the test and of the system's column.
    test: usize,
    column: usize,
    words: Vec<String>,
    failures: u8,
}

impl Step<'_> {
    fn may_hang(&self) -> bool {
        self.system.program == Program::Stock
            && (self.system.idle == Idle::Halt || self.case.is_unreliable())
    }

    fn describe(&self) -> String {
        format!("{} on {}", self.case.command(), self.system.name())
    }
}

/// The steps of one run.
pub fn schedule<'a>(cases: &'a [Case], systems: &[System], site: Traits) -> Vec<Step<'a>> {
    let mut steps = Vec::new();
    for (test, case) in cases.iter().enumerate() {
        for (column, &system) in systems.iter().enumerate() {
            let words = case.words_on(system, site.is_on_cards);
            steps.extend(words.map(|words| Step {
                case,
                system,
                test,
                column,
                words,
                failures: 0,
            }));
        }
    }
    steps
}

/// Puts the steps in the order of one run. A test's systems follow one another at random, so that
/// they meet the same load and none always comes first.
fn shuffle(steps: &mut [Step<'_>], site: Traits, random: &mut Rng) {
    steps.sort_by_key(|step| (step.test, step.column));
    random.shuffle(steps);
    steps.sort_by_key(|step| step.test);
    if site.is_on_hosts {
        // Moving a card between systems is slow, so it moves only once to each in a run.
        let mut ranks = BTreeMap::new();
        let mut rank = |System { place, kernel, .. }| {
            *ranks.entry((place, kernel)).or_insert_with(|| random.u64(..))
        };
        steps.sort_by_cached_key(|step| rank(step.system));
    }
}

pub struct Measurement<'a> {
    site: &'a mut dyn Site,
    store: &'a Store,
    recorder: Recorder,
    /// For each test, its first run and that run's system.
    first_runs: HashMap<usize, (Run, String)>,
    /// For each test, the time that our loops on Linux took.
    control_times: HashMap<usize, Duration>,
}

impl<'a> Measurement<'a> {
    /// The comparison's tests must already have been added through `recorder`.
    pub fn new(site: &'a mut dyn Site, store: &'a Store, recorder: Recorder) -> Self {
        Self { site, store, recorder, first_runs: HashMap::new(), control_times: HashMap::new() }
    }

    /// Runs all steps, and fails only if it cannot go on. Failures of single steps go to the store.
    pub fn run(
        mut self,
        mut steps: Vec<Step<'_>>,
        runs: u16,
        seed: u64,
        bar: &ProgressBar,
    ) -> Result<()> {
        let mut random = Rng::with_seed(seed);
        for run in 1..=runs {
            shuffle(&mut steps, self.site.traits(), &mut random);
            if run == 1 {
                // Their timeout comes from the time that our loops take on Linux.
                let is_alike = |a: &Step<'_>, b: &Step<'_>| {
                    (a.test, a.system.place) == (b.test, b.system.place)
                };
                steps.chunk_by_mut(is_alike).for_each(|steps| steps.sort_by_key(Step::may_hang));
            }
            progress::announce(bar, &format!("Run {run} of {runs}"));
            for step in &mut steps {
                if step.failures < MOST_FAILURES {
                    bar.set_message(format!("Run {run} of {runs}: {}", step.describe()));
                    self.take(step)?;
                }
                bar.inc(1);
            }
        }
        Ok(())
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
            if step.system.has_software_of(System::LINUX_OWN) {
                self.control_times.insert(step.test, start.elapsed());
            }
            step.failures = 0;
            return Ok(());
        };
        let error = format!("{} failed: {error}", step.describe());
        if is_hung && step.system.idle == Idle::Halt && !step.case.uses_events() {
            // A known fault of stock perftest's -e, which the user did not ask for: only warn.
            return self.store.update(|comparison| comparison.warn(&format!("A run of {error}")));
        }
        step.failures += 1;
        if is_broken && !self.site.recover(step.system) {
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
            let outcome = self.site.run(step.system, &Workload::new(step.words.clone()), limit);
            let is_spoilt = match &outcome {
                // A perftest that was built without relaxed ordering lacks the flag too.
                Ok(transcripts) if transcripts.iter().any(refuses_ordering_flag) => {
                    step.words.retain(|word| word != NOT_RELAXED);
                    true
                }
                Ok(transcripts) => transcripts.iter().any(Transcript::lost_its_clock),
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
        let roles = if step.case.has_peer() { &Role::BOTH[..] } else { &[Role::Server] };
        let complaint = failure(transcripts, roles);
        let run = figures::of(step.case, step.system, transcripts).and_then(|run| {
            let first = self.first_runs.get(&step.test);
            first
                .map_or(Ok(()), |(first, name)| figures::check_alike(&run, first, name))
                .map(|()| run)
        });
        let run = match run {
            Ok(run) if run.has_figures() => run,
            Ok(run) => return Ok(complaint.or(run.error).or(Some("it printed no result".into()))),
            Err(error) => return Ok(complaint.or(Some(format!("{error:#}")))),
        };
        let (first, _) =
            self.first_runs.entry(step.test).or_insert_with(|| (run.clone(), step.system.name()));
        let mtus = first.setting(Setting::Mtu).zip(run.setting(Setting::Mtu));
        self.store.update(|comparison| {
            if mtus.is_some_and(|(first, own)| first != own) {
                let command = step.case.command();
                comparison.warn(&format!("The systems ran {command} with different path MTUs."));
            }
            note_conditions(comparison, step, &run);
            let keep = |quantity| step.case.keeps(quantity);
            self.recorder.add_run(comparison, step.test, step.column, &run, keep);
        })?;
        Ok(complaint.or(run.error))
    }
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
    let is_new = comparison.conditions.iter().all(|known| known.name != "Clock");
    if let Some(clock) = run
        .setting(Setting::Clock)
        .filter(|_| is_new && step.system.has_software_of(System::HERMIT))
    {
        comparison.note("Clock", clock);
    }
    let name = &step.case.words[0];
    let is_half =
        hermit_perftest_bench::Program::named(name).is_some_and(|program| !program.fetches());
    if run.readings().any(|reading| reading.quantity.name().ends_with("latency")) {
        let span = if is_half { "half of a round trip" } else { "a whole round trip" };
        comparison.note("Latency", &format!("{span} in {name}"));
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::experiment::{Suite, plan};

    /// The tests and systems of 40 runs.
    fn orders(is_on_hosts: bool, seed: u64) -> Vec<Vec<(usize, System)>> {
        let site = Traits { idle: Idle::Spin, has_floor: false, is_on_hosts, is_on_cards: false };
        let cases = Case::of_suites(&[Suite::Quick], false);
        let mut steps = schedule(&cases, &plan::systems(&cases, site), site);
        let mut random = Rng::with_seed(seed);
        let run = |_| {
            shuffle(&mut steps, site, &mut random);
            steps.iter().map(|step| (step.test, step.system)).collect()
        };
        (0..40).map(run).collect()
    }

    #[test]
    fn the_seed_decides_the_order_and_every_system_comes_first_some_time() {
        for (is_on_hosts, systems) in [(false, 4), (true, 6)] {
            let runs = orders(is_on_hosts, 1);
            assert!(runs == orders(is_on_hosts, 1) && runs != orders(is_on_hosts, 2));
            assert_eq!(BTreeSet::from_iter(runs.iter().map(|run| run[0].1.name())).len(), systems);
        }
    }

    #[test]
    fn a_tests_systems_stay_together_unless_a_card_would_move_for_it() {
        assert!(orders(false, 1).iter().all(|run| run.is_sorted_by_key(|step| step.0)));
        for run in orders(true, 1) {
            let groups = run.chunk_by(|(_, a), (_, b)| (a.place, a.kernel) == (b.place, b.kernel));
            assert_eq!(groups.count(), 3);
        }
    }
}
