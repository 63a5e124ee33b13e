//! Chooses what to plot.

use super::capitalised;
use super::plot::{Line, Plot, Point};
use crate::quantity::show_size;
use crate::summary::sweeps;
use crate::{Comparison, Curve, Figure, Quantity, Spread, Unit};

const MOST_SIZE_TICKS: usize = 6;

/// Plots latency against percentile. Each further 9 takes the same width, and the maximum comes
/// last.
fn by_percentile(command: &str, spread: &Spread) -> Plot {
    let curves: Vec<_> = spread.runs.iter().map(|runs| Curve::typical(runs)).collect();
    let nines = |percent: f64| -(1.0 - percent / 100.0).log10().max(-9.0);
    let inner = curves.iter().flatten().filter(|[percent, _]| *percent < 100.0);
    let deepest = inner.map(|&[percent, _]| nines(percent)).fold(1.0, f64::max);
    let end = deepest + 0.5 + deepest / 20.0;
    let percents = [0.0, 50.0, 90.0, 99.0, 99.9, 99.99, 99.999].into_iter();
    let ticks = percents.map(|percent| (nines(percent), percent.to_string()));
    let point = |&[percent, y]: &[f64; 2]| match percent < 100.0 {
        true => {
            Point { x: nines(percent.max(0.0)), y, runs: Vec::new(), label: format!("p{percent}") }
        }
        false => Point { x: end, y, runs: Vec::new(), label: "max".into() },
    };
    let line = |(system, curve): (usize, &Vec<_>)| Line {
        system,
        points: curve.iter().map(point).collect(),
    };
    let size =
        if spread.size > 0 { format!(", {}", show_size(spread.size)) } else { String::new() };
    Plot {
        title: format!("Latency by percentile{size}"),
        command: command.into(),
        x_name: "percentile",
        y_name: "µs",
        is_linear: false,
        ticks: ticks.filter(|(x, _)| *x <= deepest + 1e-6).chain([(end, "max".into())]).collect(),
        lines: curves.iter().enumerate().map(line).collect(),
    }
}

/// Plots figures against their size. Returns `None` unless there are several sizes.
fn by_size(command: &str, mut figures: Vec<&Figure>) -> Option<Plot> {
    figures.retain(|figure| figure.size > 0);
    figures.dedup_by_key(|figure| figure.size);
    let [first, .., last] = figures[..] else { return None };
    let least = first.size.ilog2();
    let most = (last.size - 1).ilog2() + 1;
    let step = (most - least).div_ceil(MOST_SIZE_TICKS as u32 - 1).max(1);
    // Counted from the largest size, so that the axis ends where the lines do.
    let powers = (least..=most).rev().step_by(step as usize);
    let line = |system| {
        let point = |figure: &&Figure| {
            let factor = figure.unit.worth() / first.unit.worth();
            let y = figure.median(system)?;
            let runs = figure.runs[system].iter().map(|run| run * factor).collect();
            let label = show_size(figure.size);
            Some(Point { x: (figure.size as f64).log2(), y: y * factor, runs, label })
        };
        Line { system, points: figures.iter().filter_map(point).collect() }
    };
    Some(Plot {
        title: format!("{} by size", capitalised(first.quantity.name())),
        command: command.into(),
        x_name: "size",
        y_name: if first.unit == Unit::Microseconds { "µs" } else { first.unit.name() },
        // A logarithmic scale would squeeze the plateau into its top line.
        is_linear: matches!(first.unit, Unit::Mebibytes | Unit::Gigabits),
        ticks: powers.map(|power| (power.into(), show_size(1 << power.min(63)))).collect(),
        lines: (0..first.runs.len()).map(line).collect(),
    })
}

/// For each sweep the distribution at its least size, and its figures against the size.
pub fn plots(comparison: &Comparison) -> Vec<Plot> {
    let is_plotted =
        |quantity: &Quantity| !matches!(quantity, Quantity::P99Latency | Quantity::Loss);
    let mut plots = Vec::new();
    for sweep in sweeps(comparison) {
        let spreads = sweep.tests.iter().flat_map(|test| &test.distributions);
        plots.extend(
            spreads.min_by_key(|it| it.size).map(|spread| by_percentile(&sweep.command, spread)),
        );
        for quantity in Quantity::ALL.into_iter().filter(is_plotted) {
            plots.extend(by_size(&sweep.command, sweep.figures(quantity)));
        }
    }
    plots
}
