//! Draws lines on a logarithmic scale, as SVG that the page's style sheet colours.

use super::escape;
use crate::quantity::show;

const WIDTH: f64 = 370.0;
const HEIGHT: f64 = 270.0;
/// The edges of the area for the lines.
const LEFT: f64 = 36.0;
const RIGHT: f64 = WIDTH - 24.0;
const TOP: f64 = 26.0;
const BOTTOM: f64 = HEIGHT - 40.0;
const MOST_GRID_LINES: usize = 9;

pub struct Point {
    pub x: f64,
    pub y: f64,
    /// The lowest and the highest run.
    pub range: Option<[f64; 2]>,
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
    /// From one end of the axis to the other.
    pub ticks: Vec<(f64, String)>,
    pub lines: Vec<Line>,
}

/// Round values from just below `low` to just above `high`.
fn grid(low: f64, high: f64) -> Vec<f64> {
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

fn grid_label(value: f64) -> String {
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
    /// `styles` are each system's name and CSS classes. `None` if there is nothing to draw.
    pub fn svg(&self, styles: &[(String, String)]) -> Option<String> {
        let is_drawable = |value: &f64| (1e-9..1e15).contains(value);
        let points = self.lines.iter().flat_map(|line| &line.points);
        let values = points.flat_map(|point| point.range.into_iter().flatten().chain([point.y]));
        let values = values.filter(is_drawable);
        let grid = grid(values.clone().reduce(f64::min)?, values.reduce(f64::max)?);
        let (low, high) = (grid[0], grid[grid.len() - 1]);
        let (first, last) = (self.ticks.first()?.0, self.ticks.last()?.0);
        let x = |value: f64| LEFT + (RIGHT - LEFT) * (value - first) / (last - first);
        let y = |value: f64| BOTTOM - (BOTTOM - TOP) * (value.max(low) / low).log(high / low);

        let mut svg = format!(
            r#"<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="{}"><text x="2" y="12">{}</text><text class="x" x="{}" y="{}">{}</text>"#,
            escape(&format!("{}: {}", self.title, self.command)),
            self.y_name,
            LEFT.midpoint(RIGHT),
            HEIGHT - 4.0,
            self.x_name
        );
        for &value in &grid {
            let (y, end, label) = (y(value), LEFT - 6.0, grid_label(value));
            svg += &format!(
                r#"<path class="grid" d="M{LEFT} {y:.1}H{RIGHT}"/><text class="y" x="{end}" y="{y:.1}" dy="4">{label}</text>"#
            );
        }
        for (value, label) in &self.ticks {
            let (x, below) = (x(*value), BOTTOM + 17.0);
            svg += &format!(
                r#"<path class="grid" d="M{x:.1} {TOP}V{BOTTOM}"/><text class="x" x="{x:.1}" y="{below}">{label}</text>"#
            );
        }
        // The first system is drawn last, and so on top.
        for Line { system, points } in self.lines.iter().rev() {
            let (name, class) = &styles[*system];
            let points = points.iter().filter(|point| is_drawable(&point.y));
            let path = points.clone().map(|point| format!("{:.1},{:.1} ", x(point.x), y(point.y)));
            svg +=
                &format!(r#"<g class="{class}"><polyline points="{}"/>"#, path.collect::<String>());
            for point in points {
                let (across, down) = (x(point.x), y(point.y));
                if let Some([from, to]) = point.range.map(|range| range.map(y)) {
                    svg += &format!(r#"<path class="range" d="M{across:.1} {from:.1}V{to:.1}"/>"#);
                }
                let hint = format!("{name}, {}: {} {}", point.label, show(point.y), self.y_name);
                svg += &format!(
                    r#"<circle cx="{across:.1}" cy="{down:.1}" r="2.6"><title>{}</title></circle>"#,
                    escape(&hint)
                );
            }
            svg += "</g>";
        }
        Some(svg + "</svg>")
    }
}
