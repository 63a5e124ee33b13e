//! Two results beside each other: A, the earlier or the baseline, and B.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, ensure};

use crate::comparison::MOST_SYSTEMS;
use crate::statistics::Estimate;
use crate::verdict::LEAST_RUNS;
use crate::{
    Column, Comparison, Condition, Contrast, Figure, Quantity, Reading, Recorder, Spread, Test,
};

/// B against A, system by system.
pub struct Difference {
    /// Each of A's systems beside its counterpart, with the figures that both have.
    pub comparison: Comparison,
    /// A's figures that B lacks.
    missing: Vec<String>,
    /// Why B is incomplete.
    error: Option<String>,
}

/// The chance of a false alarm, for all figures together.
const FALSE_ALARMS: f64 = 0.05;

/// Where B is worse than A, each in a sentence.
#[derive(Debug, Default)]
pub struct Regressions {
    /// The slowdowns that the runs support, and whatever B failed to measure.
    pub proven: Vec<String>,
    /// The medians that are slower by as much, but might be so by chance.
    pub unproven: Vec<String>,
}

/// The indices of each system of A and its counterpart: by name, or else the nearest in kind.
fn counterparts(a: &[Column], b: &[Column]) -> Vec<[usize; 2]> {
    let rules: [fn(&Column, &Column) -> bool; 3] =
        [|a, b| a.name == b.name, |a, b| a.system.has_software_of(b.system), |_, _| true];
    let all = || (0..a.len()).flat_map(|one| (0..b.len()).map(move |other| [one, other]));
    let by_rule =
        rules.map(|rule| all().filter(|&[one, other]| rule(&a[one], &b[other])).collect());
    by_rule.into_iter().find(|pairs: &Vec<_>| !pairs.is_empty()).unwrap_or_default()
}

type Located<'a> = (&'a Test, &'a Figure);

/// One side's figures and distributions, for looking them up.
#[derive(Default)]
struct Index<'a> {
    by_command: HashMap<(&'a str, u64, Quantity), Located<'a>>,
    by_program: HashMap<(&'a str, u64, Quantity), Vec<Located<'a>>>,
    spreads: HashMap<(&'a str, u64), &'a Spread>,
}

impl<'a> Index<'a> {
    fn new(side: &'a Comparison) -> Self {
        let mut index = Self::default();
        for located @ (test, &Figure { size, quantity, .. }) in side.figures() {
            index.by_command.insert((&test.command, size, quantity), located);
            index.by_program.entry((test.program(), size, quantity)).or_default().push(located);
        }
        for test in &side.tests {
            let spreads = test.distributions.iter();
            index.spreads.extend(spreads.map(|it| ((test.command.as_str(), it.size), it)));
        }
        index
    }

    /// Finds the same figure in `other`. A log lacks its command line, so the program's name is
    /// enough if it is unambiguous on both sides. Otherwise the commands must be equal.
    fn counterpart(&self, (test, figure): Located<'a>, other: &Self) -> Option<Located<'a>> {
        let Figure { size, quantity, .. } = *figure;
        let key = (test.program(), size, quantity);
        match (&self.by_program[&key][..], &other.by_program.get(&key)?[..]) {
            ([_], [only]) => Some(*only),
            _ => other.by_command.get(&(test.command.as_str(), size, quantity)).copied(),
        }
    }
}

impl Difference {
    /// `names` say where each side is from.
    pub fn new(sides @ [a, b]: [&Comparison; 2], names: [&str; 2]) -> Result<Self> {
        let pairs = counterparts(&a.systems, &b.systems);
        ensure!(
            pairs.len() <= MOST_SYSTEMS,
            "their systems make more than {MOST_SYSTEMS} pairs; choose some with --only"
        );
        let column = |side: usize, index: usize| {
            let system = &sides[side].systems[index];
            Column { name: format!("{}: {}", ["A", "B"][side], system.name), ..system.clone() }
        };
        let columns = pairs.iter().flat_map(|&[one, other]| [column(0, one), column(1, other)]);
        let mut both = Comparison::new(columns.collect());
        let count = both.systems.len();
        let meaning = format!("{} against {}", names[1], names[0]);
        let contrast =
            |baseline| Contrast { system: baseline + 1, baseline, meaning: meaning.clone() };
        both.contrasts = (0..count).step_by(2).map(contrast).collect();

        let indices = sides.map(Index::new);
        let mut recorder = Recorder::default();
        let mut missing = Vec::new();
        for ours @ (test, figure) in a.figures() {
            let theirs = indices[0].counterpart(ours, &indices[1]);
            for (pair, &[one, other]) in pairs.iter().enumerate() {
                match theirs.filter(|(_, figure)| !figure.runs[other].is_empty()) {
                    _ if figure.runs[one].is_empty() => {}
                    Some(theirs) => {
                        let sides = [(&indices[0], ours, one), (&indices[1], theirs, other)];
                        add(&mut both, &mut recorder, 2 * pair, sides);
                    }
                    None if figure.quantity == Quantity::Loss => {}
                    None => missing.push(describe(test, figure, &a.systems[one])),
                }
            }
        }
        ensure!(
            !both.tests.is_empty(),
            "{} and {} have no program, size and figure in common",
            names[0],
            names[1]
        );
        add_circumstances(&mut both, sides, names);
        for (side, letter) in ["A", "B"].into_iter().enumerate() {
            for (index, system) in sides[side].systems.iter().enumerate() {
                if pairs.iter().all(|pair| pair[side] != index) {
                    both.warn(&format!("Only {letter} has {}, so that is left out.", system.name));
                }
            }
        }
        let is_added =
            |&theirs: &Located<'_>| indices[1].counterpart(theirs, &indices[0]).is_none();
        let added = b.figures().filter(is_added).count();
        for (count, side) in [(missing.len(), "A"), (added, "B")] {
            if count > 0 {
                both.warn(&format!(
                    "Figures that only {side} has, and that are left out: {count}."
                ));
            }
        }
        Ok(Self { comparison: both, missing, error: b.error.clone() })
    }

    /// Finds the figures in which B is slower than A by more than `percent` of A's.
    pub fn regressions(&self, percent: f64) -> Regressions {
        let Comparison { contrasts, systems, .. } = &self.comparison;
        let mut found = Regressions::default();
        found.proven.extend(self.error.iter().map(|error| format!("B is incomplete: {error}")));
        found
            .proven
            .extend(self.missing.iter().map(|figure| format!("{figure} is missing from B")));
        // Losses are skipped, since they already show in the bandwidth that arrived.
        let figures = self
            .comparison
            .figures()
            .filter(|(_, it)| it.quantity != Quantity::Loss && it.quantity.is_judged());
        let checks = figures.flat_map(|(test, figure)| {
            contrasts.iter().filter_map(move |it| Some((test, figure, it, figure.medians(it)?)))
        });
        let checks: Vec<_> = checks.collect();
        // Bonferroni's correction: with many figures, one would otherwise fail by chance.
        let tail = FALSE_ALARMS / checks.len() as f64;
        for (test, figure, contrast, [b, a]) in checks {
            let is_cost = figure.quantity.is_cost();
            let slowdown = |ratio: f64| 100.0 * if is_cost { ratio - 1.0 } else { 1.0 - ratio };
            // Rounding must not fail a figure that is exactly at the limit.
            let is_too_slow = |ratio: f64| slowdown(ratio) > percent + 1e-9;
            if !is_too_slow(b / a) {
                continue;
            }
            let name = describe(test, figure, &systems[contrast.system]);
            let direction = if is_cost { "higher" } else { "lower" };
            let text = format!("{name} is {:.1}% {direction}", slowdown(b / a));
            let [runs, baseline] = [contrast.system, contrast.baseline].map(|it| &figure.runs[it]);
            let estimate = Estimate::unpaired(runs, baseline);
            match estimate.and_then(|estimate| estimate.interval_with(tail)) {
                _ if runs.len().min(baseline.len()) < LEAST_RUNS => found
                    .unproven
                    .push(format!("{text}, but it takes {LEAST_RUNS} runs on each side to tell")),
                Some(bounds) if !bounds.into_iter().all(is_too_slow) => {
                    found
                        .unproven
                        .push(format!("{text}, which may be noise; more runs would tell"));
                }
                // A zero has no interval, and is no noise either.
                _ => found.proven.push(text),
            }
        }
        found
    }
}

fn describe(test: &Test, figure: &Figure, system: &Column) -> String {
    format!("{} ({}) on {}", test.command, figure.label(), system.name)
}

/// Copies each side's figure of one system to the columns from `first` on.
fn add(
    both: &mut Comparison,
    recorder: &mut Recorder,
    first: usize,
    sides: [(&Index<'_>, Located<'_>, usize); 2],
) {
    let [one, other] = sides.map(|(_, (test, _), _)| &test.command);
    let command = if one == other { one.clone() } else { format!("{one} (B: {other})") };
    let merged = recorder.test(both, &command);
    for (column, (index, (test, figure), system)) in (first..).zip(sides) {
        let Figure { size, quantity, unit, .. } = *figure;
        if let Some(spread) = index.spreads.get(&(test.command.as_str(), size)) {
            let curves = recorder.curves(both, merged, column, size);
            if curves.is_empty() {
                curves.clone_from(&spread.runs[system]);
            }
        }
        for &value in &figure.runs[system] {
            recorder.add_reading(both, merged, column, Reading { size, quantity, unit, value });
        }
    }
}

/// A condition that differs is shown for each side.
fn add_circumstances(both: &mut Comparison, sides: [&Comparison; 2], names: [&str; 2]) {
    both.note("A", names[0]);
    both.note("B", names[1]);
    let known = sides.map(|side| side.conditions.iter().collect::<HashSet<_>>());
    let mut said = HashSet::new();
    for (side, letter) in ["A", "B"].into_iter().enumerate() {
        let Comparison { conditions, caveats, error, .. } = sides[side];
        for condition @ Condition { name, value } in conditions {
            let name = match known[1 - side].contains(condition) {
                true if side == 1 => continue,
                true => name.clone(),
                false => format!("{name} of {letter}"),
            };
            both.conditions.push(Condition { name, value: value.clone() });
        }
        both.caveats.extend(caveats.iter().filter(|caveat| said.insert(*caveat)).cloned());
        both.caveats.extend(error.iter().map(|error| format!("{letter} is incomplete: {error}")));
    }
}
