//! A comparison for people and for spreadsheets.

mod answer;
mod csv;
mod html;
mod intervals;
mod markdown;
mod plot;
mod plots;
mod sentences;
mod style;
mod svg;
mod terminal;

use crate::Comparison;

pub use self::answer::answer;
pub use self::csv::{csv, inert};
pub use self::html::{html, page};
pub use self::markdown::markdown;
pub use self::svg::figures;
pub use self::terminal::{align, details, ratios_only};
pub use crate::quantity::{show, show_size};

/// How to read the ratios.
fn about_ratios(comparison: &Comparison) -> String {
    let source = match comparison.method.paired {
        true => "from pairs of runs that were taken together",
        false => "that of two medians",
    };
    format!(
        "Each figure is the median of its runs. A ratio is {source}, and has its 95% confidence \
         interval. \"Equal\" means that all of the interval is within {}%.",
        comparison.method.margin_percent
    )
}

/// The conditions by name, with the count of runs and the command.
fn all_conditions(comparison: &Comparison) -> Vec<[String; 2]> {
    let known = comparison.conditions.iter().map(|it| [it.name.clone(), it.value.clone()]);
    let more = [("Runs", runs_in_words(comparison)), ("Command", comparison.command.clone())];
    known.chain(more.into_iter().filter_map(|(name, value)| Some([name.into(), value?]))).collect()
}

/// The text with a capital at its start.
fn capitalised(text: &str) -> String {
    let mut letters = text.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}

/// Replaces control characters, so that text from a file cannot control the terminal.
pub fn printable(text: &str) -> String {
    text.replace(|letter: char| letter.is_control() && letter != '\n', " ")
}

/// How many runs the medians are of. `None` without a figure.
fn runs_in_words(comparison: &Comparison) -> Option<String> {
    Some(match comparison.run_counts()? {
        [fewest, most] if fewest == most => format!("{most} of each figure"),
        [_, most] => format!("{most} of each figure, but for those that give their own count"),
    })
}

/// The number of runs in words, if it is below `most`.
fn own_count(runs: &[f64], most: usize) -> Option<String> {
    let count = runs.len();
    (count < most).then(|| format!("{count} {}", if count == 1 { "run" } else { "runs" }))
}
