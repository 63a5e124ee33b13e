//! A comparison in one screen of text: the verdicts, a small table and the conditions.

use textwrap::Options;

use super::printable;
use super::sentences::{opening, other_steps, sentence, verdicts};
use super::terminal::{align, details, headings};
use crate::summary::{Row, Summary};
use crate::{Comparison, Condition, Ratio};

const WIDTH: usize = 100;
/// The conditions without which the figures mean nothing.
const MAIN_CONDITIONS: [&str; 7] = ["Label", "Host", "Server", "Client", "Guests", "Link", "Linux"];

fn table(comparison: &Comparison, summary: &Summary<'_>) -> Vec<String> {
    let mut rows = headings(comparison);
    rows.extend(summary.rows.iter().map(|row| {
        let cells = (0..comparison.systems.len()).map(|system| row.cell(system));
        [row.label()].into_iter().chain(cells).collect()
    }));
    align(&rows, usize::MAX)
}

fn advice(verdicts: &[(&Row, Ratio)]) -> String {
    let runs = verdicts.iter().filter_map(|(_, ratio)| ratio.runs_to_decide).max();
    let more = runs.map_or("`--suite verbs` measures more".into(), |runs| {
        format!("`--runs {runs}` may decide")
    });
    format!("Next: {more}, `--details` shows every ratio, and `--html FILE` plots them.")
}

/// The short report. Where there are no two systems to judge, it is the full one.
pub fn answer(comparison: &Comparison) -> String {
    let Some(summary) = Summary::of(comparison) else { return details(comparison) };
    let wrap = |text: &str, first: &str, rest: &str| {
        let options = Options::new(WIDTH).initial_indent(first).subsequent_indent(rest);
        textwrap::fill(
            &printable(text),
            options.word_splitter(textwrap::WordSplitter::NoHyphenation),
        )
    };
    let verdicts = verdicts(comparison, &summary, summary.headline);
    let mut lines = vec![wrap(&opening(comparison, &summary), "", "")];
    lines.extend(
        verdicts.iter().map(|(row, ratio)| wrap(&sentence(comparison, row, ratio), "  ", "    ")),
    );
    lines.extend(other_steps(comparison, &summary).iter().map(|step| wrap(step, "", "    ")));
    // In the ladder's table the first line is nearly blank anyway.
    lines.extend((!summary.is_ladder).then(String::new));
    lines.extend(table(comparison, &summary));
    lines.push(String::new());
    let conditions = comparison.conditions.iter().filter(|it| MAIN_CONDITIONS.contains(&&*it.name));
    let condition = |Condition { name, value }: &Condition| {
        wrap(value, &format!("{:8}", name.clone() + ":"), &" ".repeat(8))
    };
    lines.extend(conditions.map(condition));
    lines.extend(
        (!comparison.caveats.is_empty()).then(|| wrap(&comparison.caveats.join(" "), "", "")),
    );
    lines.extend(comparison.error.iter().map(|error| wrap(error, "Incomplete: ", "  ")));
    lines.push(advice(&verdicts));
    lines.join("\n")
}
