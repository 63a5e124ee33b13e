//! A comparison in one screen of text: the verdicts, a small table and the conditions.

use textwrap::Options;

use super::terminal::{align, details};
use super::{capitalised, printable};
use crate::summary::{Row, Summary};
use crate::{Comparison, Condition, Ratio};

const WIDTH: usize = 100;
/// The conditions without which the figures mean nothing.
const MAIN_CONDITIONS: [&str; 7] = ["Label", "Host", "Server", "Client", "Guests", "Link", "Linux"];

/// Which systems the verdicts are about.
pub(super) fn question(comparison: &Comparison, summary: &Summary<'_>) -> String {
    let contrast = summary.headline;
    let [system, baseline] =
        [contrast.system, contrast.baseline].map(|it| &comparison.systems[it].name);
    let runs = match comparison.run_counts().unwrap_or_default() {
        [_, 1] => "1 run".into(),
        [fewest, most] if fewest == most => format!("{most} runs"),
        [fewest, most] => format!("{fewest} to {most} runs"),
    };
    format!("{system} beside {baseline}, from {runs} with 95% intervals:")
}

/// The rows that have a verdict on the headline's pair of systems.
pub(super) fn verdicts<'a>(
    comparison: &Comparison,
    summary: &'a Summary<'_>,
) -> Vec<(&'a Row, Ratio)> {
    let judged = |row: &'a Row| Some((row, row.ratio(summary.headline, comparison.method)?));
    summary.rows.iter().filter_map(judged).collect()
}

pub(super) fn sentence(comparison: &Comparison, row: &Row, ratio: &Ratio) -> String {
    let verdict = capitalised(ratio.verdict.name());
    format!("{verdict} in {}: {}.", row.name, ratio.evidence(comparison.method))
}

/// A heading takes two lines, with the idle policy in the second.
fn table(comparison: &Comparison, summary: &Summary<'_>) -> Vec<String> {
    let halves = comparison.systems.iter().map(|system| match system.name.rfind(" (") {
        Some(space) => [&system.name[..space], &system.name[space + 1..]],
        None => ["", &system.name],
    });
    let heading = |half: usize| {
        [""].into_iter().chain(halves.clone().map(|it| it[half])).map(String::from).collect()
    };
    let mut rows: Vec<Vec<String>> = vec![heading(0), heading(1)];
    rows.retain(|row| row.iter().any(|cell| !cell.is_empty()));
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
    let verdicts = verdicts(comparison, &summary);
    let mut lines = vec![wrap(&question(comparison, &summary), "", "")];
    lines.extend(
        verdicts.iter().map(|(row, ratio)| wrap(&sentence(comparison, row, ratio), "  ", "    ")),
    );
    lines.push(String::new());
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
