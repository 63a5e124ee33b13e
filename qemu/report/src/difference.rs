//! Two results beside each other: A, the earlier or the baseline, and B.

use anyhow::{Result, ensure};

use crate::comparison::entry;
use crate::{Comparison, Contrast, Figure, Reading, Spread, System, Test};

/// B against A, system by system.
pub struct Difference {
    /// Each of A's systems beside its counterpart, with the figures that both have.
    pub comparison: Comparison,
    /// A's figures that B lacks.
    missing: Vec<String>,
    /// Why B is incomplete.
    error: Option<String>,
}

/// The indices of each system of A and its counterpart: by name, or else the nearest in kind.
fn counterparts(a: &[System], b: &[System]) -> Vec<[usize; 2]> {
    let rules: [fn(&System, &System) -> bool; 3] =
        [|a, b| a.name == b.name, |a, b| a.kind == b.kind, |_, _| true];
    let all = || (0..a.len()).flat_map(|one| (0..b.len()).map(move |other| [one, other]));
    let by_rule =
        rules.map(|rule| all().filter(|&[one, other]| rule(&a[one], &b[other])).collect());
    by_rule.into_iter().find(|pairs: &Vec<_>| !pairs.is_empty()).unwrap_or_default()
}

/// The same figure in `b`. A log does not have its command line, so where no command is the same
/// the program's name will do, if it leaves no choice.
fn counterpart<'b>(
    (test, figure): (&Test, &Figure),
    [a, b]: [&'b Comparison; 2],
) -> Option<(&'b Test, &'b Figure)> {
    let alike = |side: &'b Comparison| -> Vec<_> {
        let key = (test.program(), figure.size, figure.quantity);
        side.figures().filter(|(test, it)| (test.program(), it.size, it.quantity) == key).collect()
    };
    let (rivals, candidates) = (alike(a), alike(b));
    let is_plain = rivals.len() == 1 && candidates.len() == 1;
    candidates.into_iter().find(|(other, _)| is_plain || other.command == test.command)
}

impl Difference {
    /// `names` say where each side is from.
    pub fn new(sides @ [a, b]: [&Comparison; 2], names: [&str; 2]) -> Result<Self> {
        let pairs = counterparts(&a.systems, &b.systems);
        let column = |side: usize, index: usize| {
            let system = &sides[side].systems[index];
            System { name: format!("{}: {}", ["A", "B"][side], system.name), ..system.clone() }
        };
        let columns = pairs.iter().flat_map(|&[one, other]| [column(0, one), column(1, other)]);
        let mut both = Comparison::new(columns.collect());
        let (count, meaning) = (both.systems.len(), format!("{} against {}", names[1], names[0]));
        let contrast =
            |baseline| Contrast { system: baseline + 1, baseline, meaning: meaning.clone() };
        both.contrasts = (0..count).step_by(2).map(contrast).collect();

        let mut missing = Vec::new();
        for ours @ (test, figure) in a.figures() {
            let theirs = counterpart(ours, sides);
            for (pair, &[one, other]) in pairs.iter().enumerate() {
                let theirs = theirs.filter(|(_, figure)| !figure.runs[other].is_empty());
                match theirs {
                    _ if figure.runs[one].is_empty() => {}
                    Some(theirs) => add(&mut both, 2 * pair, [(ours, one), (theirs, other)]),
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
        let added = b.figures().filter(|&theirs| counterpart(theirs, [b, a]).is_none()).count();
        for (count, side) in [(missing.len(), "A"), (added, "B")] {
            if count > 0 {
                both.warn(&format!(
                    "Figures that only {side} has, and that are left out: {count}."
                ));
            }
        }
        Ok(Self { comparison: both, missing, error: b.error.clone() })
    }

    /// A sentence for each of B's medians that is slower than A's by more than `percent`, and for
    /// whatever B failed to measure.
    pub fn regressions(&self, percent: f64) -> Vec<String> {
        let Comparison { contrasts, systems, .. } = &self.comparison;
        let mut found: Vec<_> =
            self.error.iter().map(|error| format!("B is incomplete: {error}")).collect();
        found.extend(self.missing.iter().map(|figure| format!("{figure} is missing from B")));
        for (test, figure) in self.comparison.figures() {
            for contrast in contrasts {
                let medians = figure.median(contrast.baseline).zip(figure.median(contrast.system));
                let Some((a, b)) = medians else { continue };
                let (change, direction) =
                    if figure.quantity.is_time() { (b - a, "higher") } else { (a - b, "lower") };
                // Rounding must not fail a figure that is exactly at the limit.
                if change * 100.0 > a * (percent + 1e-9) {
                    let is_noise = figure.ratio(contrast).and_then(|ratio| ratio.within_noise);
                    let doubt = if is_noise == Some(true) { ", but within noise" } else { "" };
                    let figure = describe(test, figure, &systems[contrast.system]);
                    found
                        .push(format!("{figure} is {:.1}% {direction}{doubt}", change / a * 100.0));
                }
            }
        }
        found
    }
}

fn describe(test: &Test, figure: &Figure, system: &System) -> String {
    format!("{} ({}) on {}", test.command, figure.label(), system.name)
}

/// Copies each side's figure of one system to the columns from `first` on.
fn add(both: &mut Comparison, first: usize, sides: [((&Test, &Figure), usize); 2]) {
    let [one, other] = sides.map(|((test, _), _)| &test.command);
    let command = if one == other { one.clone() } else { format!("{one} (B: {other})") };
    let index =
        entry(&mut both.tests, |test| test.command == command, || Test::new(command.clone()));
    let (merged, count) = (&mut both.tests[index], both.systems.len());
    for (column, ((test, figure), system)) in (first..).zip(sides) {
        let Figure { size, quantity, unit, .. } = *figure;
        let has_curves = |spread: &Spread| spread.size == size && !spread.runs[column].is_empty();
        if !merged.distributions.iter().any(has_curves) {
            let spreads = test.distributions.iter().filter(|spread| spread.size == size);
            for curve in spreads.flat_map(|spread| &spread.runs[system]) {
                merged.add_curve(column, count, size, curve.clone());
            }
        }
        for &value in &figure.runs[system] {
            merged.add_reading(column, count, Reading { size, quantity, unit, value });
        }
    }
}

/// A condition that differs is shown for each side.
fn add_circumstances(both: &mut Comparison, sides: [&Comparison; 2], names: [&str; 2]) {
    both.note("A", names[0]);
    both.note("B", names[1]);
    for (side, letter) in ["A", "B"].into_iter().enumerate() {
        let Comparison { conditions, caveats, error, .. } = sides[side];
        for condition in conditions {
            match sides[1 - side].conditions.contains(condition) {
                true => both.note(&condition.name, &condition.value),
                false => both.note(&format!("{} of {letter}", condition.name), &condition.value),
            }
        }
        caveats.iter().for_each(|caveat| both.warn(caveat));
        error.iter().for_each(|error| both.warn(&format!("{letter} is incomplete: {error}")));
    }
}
