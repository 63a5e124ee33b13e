//! Which test runs on which system, how often, and in which order.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::Case;
use super::site::{Seat, Traits};
use crate::spec::{Idle, Program, Stack, System};

/// The fewest runs that give a verdict.
const USUAL_RUNS: u16 = 3;
/// For two systems with the same stack, which are likely to be close.
const MANY_RUNS: u16 = 12;
/// About how many times as long a run takes on Linux's stack as on ours.
const SLOW_WEIGHT: usize = 3;

/// One test on one system.
pub struct Step<'a> {
    pub case: &'a Case,
    pub seat: Seat,
    /// The indices of the test and of the system's column.
    pub test: usize,
    pub column: usize,
    pub words: Vec<String>,
    /// It takes part in so many runs, from the first on.
    pub runs: u16,
    pub failures: u8,
}

impl Step<'_> {
    pub fn may_hang(&self) -> bool {
        let System { program, idle, .. } = self.seat.system;
        program == Program::Stock && (idle == Idle::Halt || self.case.is_unreliable())
    }

    pub fn describe(&self) -> String {
        format!("{} on {}", self.case.command(), self.seat.system.name())
    }

    /// Its share of the progress bar, for all of its runs.
    pub fn weight(&self) -> usize {
        usize::from(self.runs)
            * if self.seat.system.stack == Stack::Linux { SLOW_WEIGHT } else { 1 }
    }
}

/// The steps of the first run.
pub fn schedule<'a>(
    cases: &'a [Case],
    systems: &[System],
    site: Traits,
    runs: Option<u16>,
) -> Vec<Step<'a>> {
    let mut steps = Vec::new();
    for (test, case) in cases.iter().enumerate() {
        for (column, &system) in systems.iter().enumerate() {
            let Some(words) = case.words_on(system, site.is_on_cards) else { continue };
            let is_cheap = case.is_quick
                && system.stack == Stack::Ours
                && !site.is_on_cards
                && !site.is_on_hosts;
            let runs = runs.unwrap_or(if is_cheap { MANY_RUNS } else { USUAL_RUNS });
            let seat = Seat { system, is_twin: systems[..column].contains(&system) };
            steps.push(Step { case, seat, test, column, words, runs, failures: 0 });
        }
    }
    steps
}

/// Puts the steps in the order of one run. A test's systems follow one another at random, so that
/// they meet the same load and none always comes first.
pub fn shuffle(steps: &mut [Step<'_>], site: Traits, random: &mut Rng) {
    steps.sort_by_key(|step| (step.test, step.column));
    random.shuffle(steps);
    steps.sort_by_key(|step| step.test);
    if site.is_on_hosts {
        // Moving a card between systems is slow, so it moves only once to each in a run.
        let mut ranks = BTreeMap::new();
        let mut rank =
            |system: System| *ranks.entry(system.node_kind()).or_insert_with(|| random.u64(..));
        steps.sort_by_cached_key(|step| rank(step.seat.system));
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::experiment::{Suite, plan};

    /// The tests and systems of 80 runs.
    fn orders(is_on_hosts: bool, seed: u64) -> Vec<Vec<(usize, System)>> {
        let site = Traits { idle: Idle::Spin, has_floor: false, is_on_hosts, is_on_cards: false };
        let cases = Case::of_suites(&[Suite::Quick], false);
        let mut steps = schedule(&cases, &plan::systems(&cases, site), site, None);
        let mut random = Rng::with_seed(seed);
        let run = |_| {
            shuffle(&mut steps, site, &mut random);
            steps.iter().map(|step| (step.test, step.seat.system)).collect()
        };
        (0..80).map(run).collect()
    }

    #[test]
    fn the_seed_decides_the_order_and_every_system_comes_first_some_time() {
        for (is_on_hosts, systems) in [(false, 6), (true, 10)] {
            let runs = orders(is_on_hosts, 1);
            assert!(runs == orders(is_on_hosts, 1) && runs != orders(is_on_hosts, 2));
            assert_eq!(BTreeSet::from_iter(runs.iter().map(|run| run[0].1.name())).len(), systems);
        }
    }

    #[test]
    fn a_tests_systems_stay_together_unless_a_card_would_move_for_it() {
        assert!(orders(false, 1).iter().all(|run| run.is_sorted_by_key(|step| step.0)));
        for run in orders(true, 1) {
            let groups = run.chunk_by(|(_, a), (_, b)| a.node_kind() == b.node_kind());
            assert_eq!(groups.count(), 5);
        }
    }

    #[test]
    fn by_default_the_close_question_gets_the_most_runs() {
        let site =
            Traits { idle: Idle::Halt, has_floor: true, is_on_hosts: false, is_on_cards: false };
        let cases = Case::of_suites(&[Suite::Verbs], false);
        let counts = |test, runs| {
            let steps = schedule(&cases, &plan::systems(&cases, site), site, runs);
            Vec::from_iter(steps.iter().filter(|step| step.test == test).map(|step| step.runs))
        };
        // Hermit twice, the floors, the same stack twice, our loops and stock perftest.
        assert_eq!(counts(0, None), [MANY_RUNS, MANY_RUNS, 3, 3, MANY_RUNS, MANY_RUNS, 3, 3]);
        assert_eq!(counts(0, Some(5)), [5; 8]);
        assert_eq!(counts(3, None), [3; 9]);
    }
}
