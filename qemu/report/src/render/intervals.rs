//! Draws a ratio with its interval, and each pair of runs as a point. Positions are percentages, so
//! the drawing fills any width and its text keeps its size.

use maud::{Markup, html};

use crate::summary::{Row, Summary};
use crate::{Comparison, Contrast, Method, Ratio};

/// The height of one ratio's drawing, and of the axis.
pub const HEIGHT: usize = 26;
/// Round factors for the ends of the axis. The ticks are at the middle of each half, too.
const LIMITS: [[f64; 2]; 7] =
    [[1.1, 1.21], [1.2, 1.44], [1.5, 2.25], [2.0, 4.0], [3.0, 9.0], [5.0, 25.0], [10.0, 100.0]];
/// The share of the width on each side of the middle, which leaves room for the outer labels.
const REACH: f64 = 44.0;

/// One pair of systems in one row.
pub struct Step<'a> {
    pub contrast: &'a Contrast,
    pub ratio: Ratio,
    /// The ratio of each pair of runs.
    runs: Vec<f64>,
    is_cost: bool,
}

/// Every row's steps, on one logarithmic axis with the faster side at the right.
pub struct Ladder<'a> {
    pub rows: Vec<(&'a Row, Vec<Step<'a>>)>,
    ticks: [f64; 2],
    method: Method,
}

impl<'a> Ladder<'a> {
    pub fn new(comparison: &Comparison, summary: &'a Summary<'_>) -> Self {
        let method = comparison.method;
        let step = |row: &Row, contrast: &'a Contrast| {
            let [runs, baseline] = [contrast.system, contrast.baseline].map(|it| &row.runs[it]);
            let pairs = runs.iter().zip(baseline).filter(|_| method.paired);
            let runs =
                pairs.map(|(run, baseline)| run / baseline).filter(|it| it.is_normal()).collect();
            Some(Step {
                contrast,
                ratio: row.ratio(contrast, method)?,
                runs,
                is_cost: row.measure?.0.is_cost(),
            })
        };
        let steps_of =
            |row| (row, summary.steps.iter().filter_map(|contrast| step(row, contrast)).collect());
        let mut rows: Vec<(_, Vec<_>)> = summary.rows.iter().map(steps_of).collect();
        rows.retain(|(_, steps)| !steps.is_empty());

        // An interval may leave the axis, but no point should.
        let steps = rows.iter().flat_map(|(_, steps)| steps);
        let points = steps.flat_map(|step| step.runs.iter().copied().chain([step.ratio.ratio]));
        let widest = points.map(|ratio| ratio.max(ratio.recip())).fold(1.0, f64::max);
        let ticks = LIMITS.into_iter().find(|ticks| ticks[1] >= widest * 1.05);
        Self { rows, ticks: ticks.unwrap_or([100.0, 1e4]), method }
    }

    /// The position of a speed-up, in percent of the width.
    fn position(&self, speedup: f64) -> f64 {
        50.0 + (REACH * speedup.log(self.ticks[1])).clamp(-50.0, 50.0)
    }

    fn x(&self, speedup: f64) -> String {
        format!("{:.2}%", self.position(speedup))
    }

    fn ticks(&self) -> [f64; 5] {
        let [middle, end] = self.ticks;
        [end.recip(), middle.recip(), 1.0, middle, end]
    }

    /// The labels, to stand above the steps.
    pub fn axis(&self) -> Markup {
        html! {
            text.y x="48%" y="10" { "← slower" }
            text x="52%" y="10" { "faster →" }
            @for tick in self.ticks() {
                text.x x=(self.x(tick)) y=(HEIGHT - 2) { ((tick.max(tick.recip()) * 100.0).round() / 100.0) "×" }
            }
        }
    }

    pub fn draw(&self, step: &Step<'_>) -> Markup {
        let x = |ratio: f64| self.x(if step.is_cost { ratio.recip() } else { ratio });
        let margin = 1.0 + self.method.margin_percent / 100.0;
        let band = self.position(margin) - self.position(margin.recip());
        let middle = HEIGHT / 2;
        html! {
            rect.margin x=(self.x(margin.recip())) width={ (format!("{band:.2}%")) } height=(HEIGHT) {}
            @for tick in self.ticks() {
                line.grid.unity[tick == 1.0] x1=(self.x(tick)) x2=(self.x(tick)) y2=(HEIGHT) {}
            }
            g class=(step.ratio.verdict.name()) {
                @if let Some([low, high]) = step.ratio.interval {
                    line.interval x1=(x(low)) x2=(x(high)) y1=(middle) y2=(middle) {}
                }
                @for &run in &step.runs { circle.run cx=(x(run)) cy=(middle + 7) r="2" {} }
                circle.estimate cx=(x(step.ratio.ratio)) cy=(middle) r="4.5" {}
            }
        }
    }
}
