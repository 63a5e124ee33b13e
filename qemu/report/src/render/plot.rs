//! Draws lines as SVG that a style sheet colours.

use maud::{Markup, html};

use super::style::Style;
use crate::quantity::show;

pub const WIDTH: f64 = 370.0;
pub const HEIGHT: f64 = 270.0;
/// The edges of the area for the lines.
const LEFT: f64 = 42.0;
const RIGHT: f64 = WIDTH - 24.0;
const TOP: f64 = 26.0;
const BOTTOM: f64 = HEIGHT - 40.0;
const MOST_GRID_LINES: usize = 9;

pub struct Point {
    pub x: f64,
    pub y: f64,
    /// The value of each run, of which `y` is the median.
    pub runs: Vec<f64>,
    /// What `x` stands for.
    pub label: String,
}

/// One system's line.
pub struct Line {
    pub system: usize,
    pub points: Vec<Point>,
}

pub struct Plot {
    pub title: String,
    pub command: String,
    pub x_name: &'static str,
    pub y_name: &'static str,
    /// Whether the y axis is linear from zero, and not logarithmic.
    pub is_linear: bool,
    pub ticks: Vec<(f64, String)>,
    pub lines: Vec<Line>,
}

/// Even steps from zero to `high` or just above.
fn linear_grid(high: f64) -> Vec<f64> {
    let decade = 10f64.powf(high.log10().floor());
    let steps = [0.2, 0.5, 1.0, 2.0].map(|step| step * decade);
    let step =
        steps.into_iter().find(|step| high / step < MOST_GRID_LINES as f64 - 1.0).unwrap_or(decade);
    (0..=(high / step).ceil() as u32).map(|index| f64::from(index) * step).collect()
}

/// Round values from just below `low` to just above `high`.
fn logarithmic_grid(low: f64, high: f64) -> Vec<f64> {
    let decades = low.log10().floor() as i32 - 1..=high.log10().ceil() as i32 + 1;
    let with = |steps: &[f64]| {
        let all = decades
            .clone()
            .flat_map(|power| steps.iter().map(move |step| step * 10f64.powi(power)));
        let all: Vec<_> = all.collect();
        let first = all.iter().rposition(|&value| value < low).unwrap_or(0);
        let last = all.iter().position(|&value| value > high).unwrap_or(all.len() - 1);
        all[first..=last].to_vec()
    };
    let choices = [&[1.0, 1.5, 2.0, 3.0, 5.0, 7.0][..], &[1.0, 2.0, 5.0], &[1.0, 3.0]];
    let fitting = choices.into_iter().map(with).find(|grid| grid.len() <= MOST_GRID_LINES);
    fitting.unwrap_or_else(|| with(&[1.0]))
}

/// Short enough to fit left of the axis.
fn grid_label(value: f64) -> String {
    if value > 0.0 && !(0.01..1e9).contains(&value) {
        return format!("{value:.1e}").replace(".0e", "e");
    }
    let (factor, suffix) = [(1e6, "M"), (1e3, "k")]
        .into_iter()
        .find(|(factor, _)| value >= *factor)
        .unwrap_or((1.0, ""));
    let digits = show(value / factor);
    let short = if digits.contains('.') {
        digits.trim_end_matches('0').trim_end_matches('.')
    } else {
        &digits
    };
    format!("{short}{suffix}")
}

impl Plot {
    /// The systems that have a line.
    pub fn drawn_systems(&self) -> impl Iterator<Item = usize> {
        self.lines.iter().filter(|line| !line.points.is_empty()).map(|line| line.system)
    }

    /// The inside of an `svg` element of [`WIDTH`] by [`HEIGHT`]. `None` if there is nothing to draw.
    pub fn draw(&self, styles: &[Style<'_>]) -> Option<Markup> {
        let is_drawable = |value: &f64| (1e-9..1e15).contains(value);
        let points = self.lines.iter().flat_map(|line| &line.points);
        let values = points.flat_map(|point| point.runs.iter().copied().chain([point.y]));
        let values = values.filter(is_drawable);
        let [least, most] = [values.clone().reduce(f64::min)?, values.reduce(f64::max)?];
        let grid = if self.is_linear { linear_grid(most) } else { logarithmic_grid(least, most) };
        let low = grid[0];
        let high = grid[grid.len() - 1];
        let ticks = self.ticks.iter().map(|tick| tick.0);
        let places =
            self.lines.iter().flat_map(|line| &line.points).map(|point| point.x).chain(ticks);
        let first = places.clone().reduce(f64::min)?;
        let last = places.reduce(f64::max)?;
        let x = |value: f64| LEFT + (RIGHT - LEFT) * (value - first) / (last - first);
        let share = |value: f64| match self.is_linear {
            true => value / high,
            false => (value.max(low) / low).log(high / low),
        };
        let y = |value: f64| BOTTOM - (BOTTOM - TOP) * share(value);

        let round = |coordinate: f64| format!("{coordinate:.1}");
        let place = |point: &Point| format!("{:.1},{:.1} ", x(point.x), y(point.y));

        Some(html! {
            text x="2" y="12" { (self.y_name) }
            text.x x=(LEFT.midpoint(RIGHT)) y=(HEIGHT - 4.0) { (self.x_name) }
            @for &value in &grid {
                path.grid d={ "M" (LEFT) " " (round(y(value))) "H" (RIGHT) } {}
                text.y x=(LEFT - 8.0) y=(round(y(value))) dy="4" { (grid_label(value)) }
            }
            @for (value, label) in &self.ticks {
                path.grid d={ "M" (round(x(*value))) " " (TOP) "V" (BOTTOM) } {}
                text.x x=(round(x(*value))) y=(BOTTOM + 17.0) { (label) }
            }
            // The first system is drawn last, and so on top.
            @for line in self.lines.iter().rev() {
                @let style = &styles[line.system];
                @let points = line.points.iter().filter(|point| is_drawable(&point.y));
                g class=(style.class) {
                    polyline points=(points.clone().map(place).collect::<String>()) stroke-dasharray=(style.dashes) {}
                    @for point in points {
                        @for &run in &point.runs {
                            circle.run cx=(round(x(point.x))) cy=(round(y(run))) r="1.5" {}
                        }
                        path.marker d={ "M" (place(point)) (style.marker) } {
                            title { (style.name) ", " (point.label) ": " (show(point.y)) " " (self.y_name) }
                        }
                    }
                }
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_grid_covers_its_values_with_short_labels() {
        let labels = |grid: Vec<f64>| Vec::from_iter(grid.into_iter().map(grid_label)).join(" ");
        assert_eq!(labels(linear_grid(10.4)), "0 2 4 6 8 10 12");
        assert_eq!(labels(linear_grid(9500.0)), "0 2k 4k 6k 8k 10k");
        assert_eq!(labels(logarithmic_grid(2e-5, 2.0)), "1e-5 1e-4 1e-3 0.01 0.1 1 10");
    }
}
