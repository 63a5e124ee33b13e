//! The few figures that answer the question, and the pair of systems that they are judged on.

use std::collections::HashMap;

use crate::quantity::show;
use crate::statistics::median;
use crate::{Comparison, Contrast, Figure, Method, Quantity, Ratio, Stack, Test, Unit};

/// With this many sizes of one quantity, a test is summed up and not listed.
const LEAST_SWEEP: usize = 3;

/// A figure, or one that sums up a sweep.
pub struct Row {
    /// Such as `write 2 B median latency`.
    pub name: String,
    /// `None` for a size in bytes, which is neither fast nor slow.
    pub measure: Option<(Quantity, Unit)>,
    /// For each system, the value of each run.
    pub runs: Vec<Vec<f64>>,
}

impl Row {
    /// Its name and its unit.
    pub fn label(&self) -> String {
        format!("{}, {}", self.name, self.measure.map_or("B", |(_, unit)| unit.name()))
    }

    /// A system's median, or a dash.
    pub fn cell(&self, system: usize) -> String {
        median(&self.runs[system]).map_or("-".into(), show)
    }

    pub fn ratio(&self, contrast: &Contrast, method: Method) -> Option<Ratio> {
        let (quantity, _) = self.measure?;
        method.judge(&self.runs[contrast.system], &self.runs[contrast.baseline], quantity.is_cost())
    }

    fn of(subject: &str, figure: &Figure) -> Self {
        let name = format!("{subject} {}", figure.name());
        Self { name, measure: Some((figure.quantity, figure.unit)), runs: figure.runs.clone() }
    }
}

/// Tests that differ only in their size and their count.
pub struct Sweep<'a> {
    /// Their command without those two.
    pub command: String,
    pub tests: Vec<&'a Test>,
}

pub fn sweeps(comparison: &Comparison) -> Vec<Sweep<'_>> {
    let mut sweeps = Vec::new();
    let mut places = HashMap::new();
    for test in &comparison.tests {
        let mut words = test.command.split(' ');
        let mut kept = Vec::new();
        while let Some(word) = words.next() {
            match word {
                "-s" | "-n" => _ = words.next(),
                _ => kept.push(word),
            }
        }
        let index = *places.entry(kept.join(" ")).or_insert_with_key(|command| {
            sweeps.push(Sweep { command: command.clone(), tests: Vec::new() });
            sweeps.len() - 1
        });
        sweeps[index].tests.push(test);
    }
    sweeps
}

impl<'a> Sweep<'a> {
    /// The figures of one quantity, by size.
    pub fn figures(&self, quantity: Quantity) -> Vec<&'a Figure> {
        let all = self.tests.iter().flat_map(|test| &test.figures);
        let mut figures: Vec<_> = all.filter(|figure| figure.quantity == quantity).collect();
        figures.sort_by_key(|figure| figure.size);
        figures
    }

    /// `write` for `ib_write_bw`.
    fn verb(&self) -> &'a str {
        let program = self.tests[0].program();
        let verb = program.strip_prefix("ib_").and_then(|rest| rest.rsplit_once('_'));
        verb.map_or(program, |(verb, _)| verb)
    }

    fn rows(&self, subject: &str) -> Vec<Row> {
        let mut rows = Vec::new();
        for quantity in Quantity::ALL {
            let figures = self.figures(quantity);
            match (quantity, &figures[..]) {
                (_, few) if few.len() < LEAST_SWEEP => {
                    rows.extend(few.iter().map(|figure| Row::of(subject, figure)));
                }
                (Quantity::Bandwidth | Quantity::SentBandwidth, all) => {
                    rows.extend(peak_and_half(subject, all));
                }
                (Quantity::MessageRate | Quantity::SentMessageRate, [least, ..]) => {
                    rows.push(Row::of(subject, least));
                }
                (_, all) => rows.extend([0, all.len() - 1].map(|end| Row::of(subject, all[end]))),
            }
        }
        rows
    }
}

/// The size at which a curve first reaches half of `peak`. Between two points it is a straight line
/// over the size's logarithm. `None` if the curve starts above that.
fn size_at_half(curve: &[(f64, f64)], peak: f64) -> Option<f64> {
    let index = curve.iter().position(|&(_, value)| value >= peak / 2.0)?;
    let [(small, below), (large, above)] = [curve[index.checked_sub(1)?], curve[index]];
    Some(small * (large / small).powf((peak / 2.0 - below) / (above - below)))
        .filter(|it| it.is_finite())
}

/// Each run's highest bandwidth, and its size at half of that. Only runs with every size count.
fn peak_and_half(subject: &str, figures: &[&Figure]) -> [Row; 2] {
    let Figure { quantity, unit, .. } = *figures[0];
    let mut rows = [
        (format!("{subject} peak {}", quantity.name()), Some((quantity, unit))),
        (format!("{subject} size at half of the peak"), None),
    ]
    .map(|(name, measure)| Row {
        name,
        measure,
        runs: vec![Vec::new(); figures[0].runs.len()],
    });
    for system in 0..figures[0].runs.len() {
        let point = |figure: &Figure, run: usize| {
            let value = figure.runs[system].get(run)?;
            Some((figure.size as f64, value * figure.unit.worth() / unit.worth()))
        };
        let curve =
            |run| figures.iter().map(|figure| point(figure, run)).collect::<Option<Vec<_>>>();
        for curve in (0..).map_while(curve) {
            let peak = curve.iter().map(|&(_, value)| value).fold(0.0, f64::max);
            rows[0].runs[system].push(peak);
            rows[1].runs[system].extend(size_at_half(&curve, peak));
        }
    }
    rows
}

/// What a comparison comes to.
pub struct Summary<'a> {
    pub rows: Vec<Row>,
    /// The pair of systems that the answer is about.
    pub headline: &'a Contrast,
    /// The headline, and every other pair with the same idle policy but for the floor's.
    pub steps: Vec<&'a Contrast>,
}

impl<'a> Summary<'a> {
    /// Returns `None` unless two systems with the same idle policy have a figure in common.
    pub fn of(comparison: &'a Comparison) -> Option<Self> {
        let sweeps = sweeps(comparison);
        let mut namesakes = HashMap::<_, usize>::new();
        sweeps
            .iter()
            .for_each(|sweep| *namesakes.entry(sweep.tests[0].program()).or_default() += 1);
        let rows_of = |sweep: &Sweep<'_>| match namesakes[sweep.tests[0].program()] {
            1 => sweep.rows(sweep.verb()),
            _ => sweep.rows(&sweep.command),
        };
        let rows: Vec<_> = sweeps.iter().flat_map(rows_of).collect();

        let system = |index: usize| comparison.systems[index].system;
        let coverage = |contrast: &Contrast| {
            rows.iter().filter(|row| row.ratio(contrast, comparison.method).is_some()).count()
        };
        let fair = comparison
            .contrasts
            .iter()
            .filter(|it| system(it.system).idle == system(it.baseline).idle);
        let fair: Vec<_> =
            fair.map(|it| (it, coverage(it))).filter(|&(_, count)| count > 0).collect();
        let is_floor = |contrast: &Contrast| system(contrast.baseline).stack == Stack::Floor;
        // The first of the best, since `max_by_key` takes the last.
        let (headline, _) =
            *fair.iter().rev().max_by_key(|&&(it, count)| (!is_floor(it), count))?;
        let is_step = |it: &&Contrast| {
            *it == headline
                || !is_floor(it) && system(it.system).idle == system(headline.system).idle
        };
        let mut steps: Vec<_> =
            fair.iter().map(|&(contrast, _)| contrast).filter(is_step).collect();
        steps.sort_by_key(|step| (*step != headline, step.system, step.baseline));
        Some(Self { rows, headline, steps })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn half_of_the_peak_lies_between_two_sizes() {
        let curve = [(2.0, 1.0), (8.0, 40.0), (32.0, 60.0), (128.0, 100.0)];
        assert_eq!(size_at_half(&curve, 100.0), Some(16.0));
        assert_eq!(size_at_half(&curve[2..], 100.0), None);
    }
}
