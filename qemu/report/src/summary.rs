//! The few figures that answer the question, and the pair of systems that they are judged on.

use std::cmp::Reverse;
use std::collections::HashMap;

use crate::quantity::show;
use crate::statistics::median;
use crate::system::Change;
use crate::{
    Comparison, Contrast, Figure, Idle, Method, Place, Quantity, Ratio, Stack, Test, Unit,
};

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
        let (quantity, _) = self.measure.filter(|(quantity, _)| quantity.is_judged())?;
        method.judge(&self.runs[contrast.system], &self.runs[contrast.baseline], quantity.is_cost())
    }

    /// How many runs the contrast's ratio rests on; 0 if it has none.
    pub fn run_count(&self, contrast: &Contrast) -> usize {
        let is_judged = self.measure.is_some_and(|(quantity, _)| quantity.is_judged());
        usize::from(is_judged)
            * self.runs[contrast.system].len().min(self.runs[contrast.baseline].len())
    }

    /// The CPU time of one run of all tests, for each system that has run them all.
    fn cpu_time(comparison: &Comparison) -> Option<Self> {
        let figures = Vec::from_iter(comparison.tests.iter().filter_map(|it| it.cpu_time.as_ref()));
        let sum = |system| figures.iter().map(|figure| figure.median(system)).sum::<Option<f64>>();
        let runs = (0..figures.first()?.runs.len()).map(|system| Vec::from_iter(sum(system)));
        let measure = Some((Quantity::CpuTime, Unit::Seconds));
        Some(Self { name: "CPU time of all that".into(), measure, runs: runs.collect() })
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
    /// The headline, and then the ladder's other steps. Where the same stack has not run on Linux,
    /// they are all pairs with the headline's idle policy, but for the floor's.
    pub steps: Vec<&'a Contrast>,
    /// Whether the headline sets Hermit against the same stack on Linux.
    pub is_ladder: bool,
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
        let rows: Vec<_> =
            sweeps.iter().flat_map(rows_of).chain(Row::cpu_time(comparison)).collect();

        let system = |index: usize| comparison.systems[index].system;
        let change = |contrast: &Contrast| contrast.change(&comparison.systems);
        let coverage =
            |contrast: &Contrast| rows.iter().filter(|row| row.run_count(contrast) > 0).count();
        let is_fair =
            |it: &&Contrast| system(it.system).idle == system(it.baseline).idle && coverage(it) > 0;
        let mut steps: Vec<_> = comparison.contrasts.iter().filter(is_fair).collect();
        let is_floor = |contrast: &Contrast| system(contrast.baseline).stack == Stack::Floor;
        let rank = |it: &&Contrast| {
            let is_kernel = change(it) == Some(Change::Kernel);
            (!is_kernel, is_floor(it), Reverse(coverage(it)), is_kernel.then_some(it.system))
        };
        let headline = steps.iter().copied().min_by_key(rank)?;
        let is_ladder = change(headline) == Some(Change::Kernel);
        // Only polling has every column.
        let has_polling = steps.iter().any(|it| system(it.system).idle == Idle::Spin);
        let idle = if is_ladder && has_polling { Idle::Spin } else { system(headline.system).idle };
        steps.retain(|&it| match change(it) {
            _ if it == headline => true,
            Some(Change::Kernel) => true,
            _ if is_floor(it) || system(it.system).idle != idle => false,
            Some(Change::Stack | Change::Loops | Change::All) if is_ladder => {
                system(it.baseline).place == Place::Guest
            }
            _ => !is_ladder,
        });
        steps.sort_by_key(|&it| {
            (it != headline, change(it).filter(|_| is_ladder), it.system, it.baseline)
        });
        Some(Self { rows, headline, steps, is_ladder })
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
