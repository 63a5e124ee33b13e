//! All of a comparison as plain text.

use comfy_table::presets::NOTHING;
use comfy_table::{CellAlignment, Table};

use super::{about_ratios, all_conditions, own_count, printable};
use crate::quantity::show;
use crate::{Column, Comparison, Contrast, Figure};

/// Pads each column to its widest cell. The first, and those from `text_from` on, are flush left.
/// A row of one cell is a heading, which may be wider.
pub fn align(rows: &[Vec<String>], text_from: usize) -> Vec<String> {
    let mut table = Table::new();
    let cells = rows.iter().filter(|row| row.len() > 1);
    table
        .load_preset(NOTHING)
        .add_rows(cells.map(|row| row.iter().map(|cell| printable(cell).replace('\n', " "))));
    for (index, column) in table.column_iter_mut().enumerate() {
        let is_text = index == 0 || index >= text_from;
        column.set_padding((0, 2));
        column.set_cell_alignment(if is_text { CellAlignment::Left } else { CellAlignment::Right });
    }
    let mut lines = table.lines();
    let line = |row: &Vec<String>| match &row[..] {
        [heading] => heading.clone(),
        _ => lines.next().unwrap_or_default().trim_end().into(),
    };
    rows.iter().map(line).collect()
}

fn most_runs(comparison: &Comparison) -> usize {
    comparison.run_counts().map_or(0, |[_, most]| most)
}

fn median(figure: &Figure, system: usize, most_runs: usize) -> String {
    let Some(median) = figure.median(system).map(show) else { return "-".into() };
    own_count(&figure.runs[system], most_runs)
        .map_or(median.clone(), |count| format!("{median} ({count})"))
}

/// The rows above a table's columns. `Linux, our loops (spin)` takes three, and `Linux (spin)` two.
pub fn headings(comparison: &Comparison) -> Vec<Vec<String>> {
    let parts = comparison.systems.iter().map(|Column { name, .. }| {
        let (rest, policy) =
            name.rfind(" (").map_or(("", &**name), |at| (&name[..at], &name[at + 1..]));
        let (first, middle) =
            rest.find(", ").map_or(("", rest), |at| (&rest[..=at], &rest[at + 2..]));
        [first, middle, policy]
    });
    let row = |index: usize| -> Vec<String> {
        [""].into_iter().chain(parts.clone().map(|it| it[index])).map(String::from).collect()
    };
    (0..3).map(row).filter(|row| row.iter().any(|cell| !cell.is_empty())).collect()
}

fn medians(comparison: &Comparison) -> Vec<String> {
    let most_runs = most_runs(comparison);
    let mut rows = headings(comparison);
    for test in comparison.tests.iter().filter(|test| !test.figures.is_empty()) {
        rows.push(vec![test.command.clone()]);
        rows.extend(test.rows().map(|figure| {
            let cells = (0..figure.runs.len()).map(|system| median(figure, system, most_runs));
            [format!("  {}", figure.label())].into_iter().chain(cells).collect()
        }));
    }
    align(&rows, usize::MAX)
}

fn ratios(comparison: &Comparison, contrast: &Contrast) -> Vec<String> {
    let Contrast { system, baseline, ref meaning } = *contrast;
    let [one, other] = [system, baseline].map(|index| &comparison.systems[index].name);
    let mut rows = vec![vec![format!("{one} / {other}: {meaning}")]];
    let most_runs = most_runs(comparison);
    let width = comparison.figures().map(|(test, _)| test.command.chars().count()).max();
    for (test, figure) in comparison.figures() {
        if figure.medians(contrast).is_none() {
            continue;
        }
        // A median of 0 has no ratio.
        let ratio = figure.ratio(contrast, comparison.method);
        let (factor, interval) = ratio.map(|ratio| ratio.words()).unwrap_or_default();
        let verdict = ratio.map(|ratio| match ratio.runs_to_decide {
            Some(runs) => format!("{}; needs about {runs} runs", ratio.verdict.name()),
            None => ratio.verdict.name().into(),
        });
        let padding = " ".repeat(width.unwrap_or(0) - test.command.chars().count());
        rows.push(vec![
            format!("  {}{padding}  {}", test.command, figure.label()),
            format!(
                "{} / {}",
                median(figure, system, most_runs),
                median(figure, baseline, most_runs)
            ),
            factor,
            interval.map(|interval| format!("({interval})")).unwrap_or_default(),
            verdict.unwrap_or_default(),
        ]);
    }
    align(&rows, 2)
}

fn with_first(table: Vec<String>, comparison: &Comparison) -> String {
    let mut sections = vec![table];
    sections.extend(comparison.measured_contrasts().map(|contrast| ratios(comparison, contrast)));
    let has_ratios = sections.len() > 1;
    let conditions =
        all_conditions(comparison).into_iter().map(|[name, value]| vec![name + ":", value]);
    sections.push(align(&conditions.collect::<Vec<_>>(), 0));
    let mut notes = comparison.caveats.clone();
    notes.splice(..0, has_ratios.then(|| about_ratios(comparison)));
    notes.extend(comparison.error.iter().map(|error| format!("Incomplete: {error}")));
    sections.push(notes);
    sections.retain(|lines| !lines.is_empty());
    printable(&sections.iter().map(|lines| lines.join("\n")).collect::<Vec<_>>().join("\n\n"))
}

/// The medians with a column for each system, the ratios, and the conditions.
pub fn details(comparison: &Comparison) -> String {
    with_first(medians(comparison), comparison)
}

/// The report without the table of medians, for when each figure is in exactly one ratio.
pub fn ratios_only(comparison: &Comparison) -> String {
    with_first(Vec::new(), comparison)
}
