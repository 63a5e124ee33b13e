//! A comparison as one web page that needs no other file and no script.

use maud::{Markup, PreEscaped, html};

use super::intervals::{self, Ladder};
use super::plots::plots;
use super::sentences::{opening, other_steps, subject, verdicts};
use super::style::{FOR_DRAWINGS, Style};
use super::{about_ratios, capitalised, own_count, plot, runs_in_words};
use crate::quantity::show;
use crate::summary::Summary;
use crate::{Comparison, Figure, Kernel, Ratio};

/// The launcher knows its own pages by these bytes, and replaces no other file.
const START: &str = "<!doctype html>\n<html lang=\"en\"><meta charset=\"utf-8\">";
const STYLE: &str = include_str!("page.css");

/// Replaces what stands for a symbol in a terminal.
fn typeset(text: &str) -> String {
    let symbols = [
        (", us", ", µs"),
        ("x lower", "× lower"),
        ("x higher", "× higher"),
        ("x to ", "× to "),
        ("x)", "×)"),
    ];
    symbols
        .into_iter()
        .fold(text.into(), |text: String, (plain, symbol)| text.replace(plain, symbol))
}

/// A ratio's verdict, and under it its factor and its interval.
fn verdict(ratio: &Ratio) -> Markup {
    let (factor, interval) = ratio.words();
    html! {
        b class=(ratio.verdict.name()) { (ratio.verdict.name()) }
        small { (typeset(&factor)) @if let Some(interval) = interval { " (" (interval) ")" } }
    }
}

struct Page<'a> {
    comparison: &'a Comparison,
    styles: Vec<Style<'a>>,
}

impl Page<'_> {
    fn key(&self, column: usize) -> Markup {
        let style = &self.styles[column];
        html! { span.key { svg width="28" height="12" aria-hidden="true" { (style.sample()) } (style.name) } }
    }

    fn answer(&self, summary: &Summary<'_>) -> Markup {
        html! {
            p { (opening(self.comparison, summary)) }
            ul.cards { @for (row, ratio) in verdicts(self.comparison, summary, summary.headline) { li {
                span { (capitalised(&row.name)) }
                b class=(ratio.verdict.name()) { (capitalised(ratio.verdict.name())) }
                span { (typeset(&capitalised(&ratio.evidence(self.comparison.method)))) }
                small {
                    (row.cell(summary.headline.system)) " against " (row.cell(summary.headline.baseline)) " "
                    @if let Some((_, unit)) = row.measure { (unit.name().replace("us", "µs")) }
                }
            } } }
            @for step in other_steps(self.comparison, summary) { p.step { (typeset(&step)) } }
        }
    }

    fn ladder(&self, summary: &Summary<'_>) -> Markup {
        let ladder = Ladder::new(self.comparison, summary);
        html! {
            h2 { "Where the difference comes from" }
            @for (row, steps) in &ladder.rows { div.ladder {
                b { (capitalised(&row.name)) }
                svg height=(intervals::HEIGHT) aria-hidden="true" { (ladder.axis()) }
                @for step in steps {
                    span title=(step.contrast.meaning) {
                        (subject(self.comparison, summary, step.contrast)) ": "
                        b class=(step.ratio.verdict.name()) { (step.ratio.verdict.name()) }
                    }
                    svg height=(intervals::HEIGHT) role="img" aria-label=(step.ratio.evidence(self.comparison.method)) {
                        (ladder.draw(step))
                    }
                }
            } }
            p.note {
                "A large point is a ratio and its line the 95% interval. "
                @if self.comparison.method.paired { "Each small point is one pair of runs. " }
                "The band is the margin of " (self.comparison.method.margin_percent) "%."
            }
        }
    }

    fn plots(&self) -> Option<Markup> {
        let drawn = plots(self.comparison)
            .into_iter()
            .filter_map(|plot| Some((plot.draw(&self.styles)?, plot)));
        let drawn = Vec::from_iter(drawn);
        (!drawn.is_empty()).then(|| html! {
            div.plots {
                @for (drawing, plot) in drawn {
                    figure {
                        figcaption { b { (plot.title) } " " code { (plot.command) } }
                        svg viewBox={ "0 0 " (plot::WIDTH) " " (plot::HEIGHT) } role="img"
                            aria-label={ (plot.title) ": " (plot.command) } { (drawing) }
                        div { @for system in plot.drawn_systems() { (self.key(system)) } }
                    }
                }
            }
            p.note { "All scales but a bandwidth's are logarithmic. A marker is the median of its runs, and by size each small point is a run." }
        })
    }

    /// A row for each figure, whose cells `cell` gives by their index.
    fn table(
        &self,
        headings: &[Markup],
        has_cpu_time: bool,
        cell: impl Fn(&Figure, usize) -> Option<Markup>,
    ) -> Markup {
        html! { div.scroll tabindex="0" { table {
            thead { tr { td {} @for heading in headings { th { (heading) } } } }
            @for test in &self.comparison.tests {
                @for (index, figure) in test.rows().take(test.figures.len() + usize::from(has_cpu_time)).enumerate() {
                    tr {
                        th scope="row" { @if index == 0 { code { (test.command) } } (typeset(&figure.label())) }
                        @for column in 0..headings.len() {
                            td { (cell(figure, column).unwrap_or(html! { "–" })) }
                        }
                    }
                }
            }
        } } }
    }

    fn medians(&self) -> Markup {
        let most_runs = self.comparison.run_counts().map_or(0, |[_, most]| most);
        let cell = |figure: &Figure, column: usize| {
            let median = figure.median(column)?;
            let runs = &figure.runs[column];
            let [low, high] =
                [f64::min, f64::max].map(|pick| runs.iter().copied().fold(median, pick));
            Some(html! {
                b { (show(median)) }
                @if runs.len() > 1 { small { (show(low)) " to " (show(high)) } }
                @if let Some(count) = own_count(runs, most_runs) { small { (count) } }
            })
        };
        let keys = Vec::from_iter((0..self.styles.len()).map(|column| self.key(column)));
        html! {
            h2 { "Figures" }
            p.note { "The median of the runs, and under it their range." }
            (self.table(&keys, true, cell))
            dl { @for (key, column) in keys.iter().zip(&self.comparison.systems) { dt { (key) } dd { (column.description()) } } }
        }
    }

    fn ratios(&self) -> Option<Markup> {
        let contrasts = Vec::from_iter(self.comparison.measured_contrasts());
        let headings = Vec::from_iter(contrasts.iter().map(|contrast| html! {
            (self.key(contrast.system)) small { "against" } (self.key(contrast.baseline)) small { (contrast.meaning) }
        }));
        let cell = |figure: &Figure, index: usize| {
            figure.ratio(contrasts[index], self.comparison.method).as_ref().map(verdict)
        };
        (!contrasts.is_empty()).then(|| {
            html! {
                h2 { "Ratios" }
                p.note { (about_ratios(self.comparison)) }
                (self.table(&headings, false, cell))
            }
        })
    }

    fn conditions(&self) -> Markup {
        html! {
            h2 { "Conditions" }
            dl {
                @for condition in &self.comparison.conditions { dt { (condition.name) } dd { (condition.value) } }
                @if let Some(runs) = runs_in_words(self.comparison) { dt { "Runs" } dd { (runs) } }
            }
            @if let Some(command) = &self.comparison.command { h2 { "Reproduce it" } pre { (command) } }
        }
    }
}

/// The verdicts, the plots, the tables, the conditions and the command.
pub fn html(comparison: &Comparison) -> String {
    let Comparison { systems: columns, caveats, error, .. } = comparison;
    let page = Page { comparison, styles: Style::of_each(columns) };
    let summary = Summary::of(comparison);
    let label = comparison.conditions.iter().find(|condition| condition.name == "Label");
    let has = |kernel| columns.iter().any(|column| column.system.kernel == kernel);
    let title = match (has(Kernel::Hermit), has(Kernel::Linux)) {
        _ if columns.iter().any(|column| column.guessed) => "RDMA results",
        (true, true) => "RDMA on Hermit and on Linux",
        (true, false) => "RDMA on Hermit",
        (false, _) => "RDMA on Linux",
    };
    let body = html! {
        h1 { (title) @if let Some(label) = label { small { (label.value) } } }
        @if let Some(error) = error { p.error { "Incomplete: " (error) } }
        @if let Some(summary) = &summary { (page.answer(summary)) }
        @if !caveats.is_empty() { p.caveats { (caveats.join(" ")) } }
        @if let Some(summary) = &summary { (page.ladder(summary)) }
        (page.plots().unwrap_or_default())
        (page.medians())
        (page.ratios().unwrap_or_default())
        (page.conditions())
    };
    self::page(title, "", &body)
}

/// A whole page in our style, with the rules of `more_style` besides.
pub fn page(title: &str, more_style: &str, body: &Markup) -> String {
    let markup = html! {
        meta name="viewport" content="width=device-width, initial-scale=1";
        title { (title) }
        style { (PreEscaped(FOR_DRAWINGS)) (PreEscaped(STYLE)) (PreEscaped(more_style)) }
        (body)
    };
    format!("{START}\n{}\n</html>\n", markup.into_string())
}
