//! Each plot as an SVG file of its own, for a paper.

use maud::{Markup, PreEscaped, html};

use super::intervals::{self, Ladder};
use super::plot::{self, Plot};
use super::plots::plots;
use super::sentences::subject;
use super::style::{FOR_DRAWINGS, Style};
use super::{capitalised, printable};
use crate::Comparison;
use crate::summary::Summary;

/// The launcher knows its own figures by these bytes, and replaces no other file.
const START: &str = r#"<svg class="hermit-perftest" xmlns="http://www.w3.org/2000/svg""#;
const LINE: usize = 16;
const LADDER_WIDTH: usize = 760;
/// These keep a file's name within what file systems allow.
const MOST_NAME_WORDS: usize = 12;
const LONGEST_WORD: usize = 16;

fn document(width: usize, height: usize, content: Markup) -> String {
    let body = html! {
        style { (PreEscaped(FOR_DRAWINGS)) }
        rect width="100%" height="100%" fill="#fff" {}
        (content)
    };
    // XML allows no control characters.
    let body = printable(&body.into_string());
    format!(
        "{START} width=\"{width}\" height=\"{height}\" viewBox=\"0 0 {width} {height}\">{body}</svg>\n"
    )
}

fn with_legend(plot: &Plot, styles: &[Style<'_>]) -> Option<String> {
    let drawn: Vec<_> = plot.drawn_systems().collect();
    let top = 2 * LINE + 6;
    let legend = top + plot::HEIGHT as usize + 8;
    let content = html! {
        text.title x="2" y=(LINE - 3) { (plot.title) }
        text x="2" y=(2 * LINE - 3) { (plot.command) }
        g transform={ "translate(0 " (top) ")" } { (plot.draw(styles)?) }
        @for (index, &system) in drawn.iter().enumerate() {
            g transform={ "translate(40 " (legend + index * LINE) ")" } {
                (styles[system].sample())
                text x="36" y="10" { (styles[system].name) }
            }
        }
    };
    Some(document(plot::WIDTH as usize, legend + drawn.len() * LINE + 4, content))
}

fn ratios(comparison: &Comparison, summary: &Summary<'_>) -> String {
    let ladder = Ladder::new(comparison, summary);
    let right_half = |drawing: Markup| html! { svg x="45%" width="55%" height=(intervals::HEIGHT) { (drawing) } };
    let mut lines = vec![right_half(ladder.axis())];
    for (row, steps) in &ladder.rows {
        lines.push(html! { text.title x="2" y="20" { (capitalised(&row.name)) } });
        lines.extend(steps.iter().map(|step| {
            html! {
                text x="10" y="17" {
                    (subject(comparison, summary, step.contrast)) ": " (step.ratio.verdict.name())
                }
                (right_half(ladder.draw(step)))
            }
        }));
    }
    let content = html! {
        @for (index, line) in lines.iter().enumerate() {
            g transform={ "translate(0 " (index * intervals::HEIGHT) ")" } { (line) }
        }
    };
    document(LADDER_WIDTH, lines.len() * intervals::HEIGHT + 4, content)
}

/// Each figure's file name and contents. No two have the same name.
pub fn figures(comparison: &Comparison) -> Vec<(String, String)> {
    let summary = Summary::of(comparison);
    let mut all =
        Vec::from_iter(summary.map(|summary| ("ratios".into(), ratios(comparison, &summary))));
    let styles = Style::of_each(&comparison.systems);
    for plot in plots(comparison) {
        all.extend(
            with_legend(&plot, &styles)
                .map(|svg| (format!("{} {}", plot.command, plot.title), svg)),
        );
    }
    let file = |(index, (title, svg)): (usize, (String, String))| {
        let words = title.split(|letter: char| !letter.is_ascii_alphanumeric());
        let words =
            words.filter(|word| (1..=LONGEST_WORD).contains(&word.len())).take(MOST_NAME_WORDS);
        (format!("{}-{}.svg", index + 1, words.collect::<Vec<_>>().join("-").to_lowercase()), svg)
    };
    all.into_iter().enumerate().map(file).collect()
}
