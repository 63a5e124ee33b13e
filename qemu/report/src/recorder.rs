//! Adds results to a comparison, in a time that does not grow with the comparison's size.

use std::collections::HashMap;

use crate::{Comparison, Condition, Curve, Figure, Quantity, Reading, Run, Spread, Test, Unit};

/// An index into one comparison. All its tests and figures must have been added through this index.
#[derive(Default)]
pub struct Recorder {
    tests: HashMap<String, usize>,
    figures: HashMap<(usize, u64, Quantity), usize>,
    spreads: HashMap<(usize, u64), usize>,
}

fn push<T>(list: &mut Vec<T>, item: T) -> usize {
    list.push(item);
    list.len() - 1
}

impl Recorder {
    /// The index of the test with this command, which is added if it is new.
    pub fn test(&mut self, comparison: &mut Comparison, command: &str) -> usize {
        let new =
            || push(&mut comparison.tests, Test { command: command.into(), ..Test::default() });
        *self.tests.entry(command.into()).or_insert_with(new)
    }

    /// Adds one run's value of one figure.
    pub fn add_reading(
        &mut self,
        comparison: &mut Comparison,
        test: usize,
        system: usize,
        Reading { size, quantity, unit, value }: Reading,
    ) {
        let figures = &mut comparison.tests[test].figures;
        let index = *self.figures.entry((test, size, quantity)).or_insert_with(|| {
            let runs = vec![Vec::new(); comparison.systems.len()];
            push(figures, Figure { quantity, size, unit, runs, ratios: Vec::new() })
        });
        let figure = &mut figures[index];
        figure.runs[system].push(value * (unit.worth() / figure.unit.worth()));
    }

    /// Adds the CPU time of one run.
    pub fn add_cpu_time(comparison: &mut Comparison, test: usize, system: usize, seconds: f64) {
        let figure = comparison.tests[test].cpu_time.get_or_insert_with(|| Figure {
            quantity: Quantity::CpuTime,
            size: 0,
            unit: Unit::Seconds,
            runs: vec![Vec::new(); comparison.systems.len()],
            ratios: Vec::new(),
        });
        figure.runs[system].push(seconds);
    }

    /// The curves of one system at one size.
    pub(crate) fn curves<'a>(
        &mut self,
        comparison: &'a mut Comparison,
        test: usize,
        system: usize,
        size: u64,
    ) -> &'a mut Vec<Curve> {
        let spreads = &mut comparison.tests[test].distributions;
        let index = *self.spreads.entry((test, size)).or_insert_with(|| {
            push(spreads, Spread { size, runs: vec![Vec::new(); comparison.systems.len()] })
        });
        &mut spreads[index].runs[system]
    }

    /// Adds one run of the test and the system with these indices, with the quantities to `keep`.
    pub fn add_run(
        &mut self,
        comparison: &mut Comparison,
        test: usize,
        system: usize,
        run: &Run,
        keep: impl Fn(Quantity) -> bool,
    ) {
        for reading in run.readings().filter(|reading| keep(reading.quantity)) {
            self.add_reading(comparison, test, system, reading);
        }
        for latency in &run.latencies {
            if let Some(curve) = &latency.curve {
                self.curves(comparison, test, system, latency.size).push(curve.clone());
            }
        }
        let condition = |(name, value): (&String, &String)| Condition {
            name: name.clone(),
            value: value.clone(),
        };
        let conditions = &mut comparison.tests[test].conditions;
        conditions.resize(comparison.systems.len(), Vec::new());
        conditions[system] = run.settings.iter().map(condition).collect();
    }
}
