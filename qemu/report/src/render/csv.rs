//! A comparison as one long table.

use serde::Serialize;

use super::printable;
use crate::{Comparison, Quantity, Unit, Verdict};

/// One system's figure, beside one of its baselines if it has any.
#[derive(Serialize)]
struct Row {
    test: String,
    size: u64,
    quantity: Quantity,
    unit: Unit,
    system: String,
    runs: usize,
    median: f64,
    min: f64,
    max: f64,
    baseline: Option<String>,
    ratio: Option<f64>,
    ratio_low: Option<f64>,
    ratio_high: Option<f64>,
    within_noise: Option<bool>,
    verdict: Option<Verdict>,
}

/// Escapes a cell that starts like a formula, which a spreadsheet would run.
pub fn inert(text: &str) -> String {
    let text = printable(text);
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@']);
    format!("{}{text}", if is_formula { "'" } else { "" })
}

/// A heading, and a row for each figure, system and baseline.
pub fn csv(comparison: &Comparison) -> String {
    let mut writer = ::csv::Writer::from_writer(Vec::new());
    for (test, figure) in comparison.figures() {
        for (system, runs) in figure.runs.iter().enumerate() {
            let Some(median) = figure.median(system) else { continue };
            let own = comparison.contrasts.iter().filter(|contrast| contrast.system == system);
            let rated =
                own.filter_map(|it| Some((it.baseline, figure.ratio(it, comparison.method)?)));
            let mut ratios: Vec<_> = rated.map(Some).collect();
            ratios.resize(ratios.len().max(1), None);
            for (baseline, ratio) in ratios.into_iter().map(Option::unzip) {
                let interval = ratio.and_then(|ratio| ratio.interval);
                let row = Row {
                    test: inert(&test.command),
                    size: figure.size,
                    quantity: figure.quantity,
                    unit: figure.unit,
                    system: inert(&comparison.systems[system].name),
                    runs: runs.len(),
                    median,
                    min: runs.iter().copied().fold(median, f64::min),
                    max: runs.iter().copied().fold(median, f64::max),
                    baseline: baseline.map(|index| inert(&comparison.systems[index].name)),
                    ratio: ratio.map(|ratio| ratio.ratio),
                    ratio_low: interval.map(|[low, _]| low),
                    ratio_high: interval.map(|[_, high]| high),
                    within_noise: ratio.and_then(|ratio| ratio.within_noise),
                    verdict: ratio.map(|ratio| ratio.verdict),
                };
                writer.serialize(row).expect("a row is flat, and goes to memory");
            }
        }
    }
    String::from_utf8_lossy(&writer.into_inner().expect("it goes to memory")).into()
}
