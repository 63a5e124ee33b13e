//! A comparison as Markdown tables.

use super::sentences::{opening, other_steps, sentence, verdicts};
use super::{about_ratios, all_conditions, printable};
use crate::Comparison;
use crate::quantity::show;
use crate::summary::Summary;

/// Keeps the user's text from being read as markup or HTML.
fn escaped(text: &str) -> String {
    let escape = |letter: char| {
        r"\`*_[]<>|&~#$".contains(letter).then_some('\\').into_iter().chain([letter])
    };
    printable(text).replace('\n', " ").chars().flat_map(escape).collect()
}

/// The first row is the heading. The columns at which `is_number` holds are flush right.
fn table(rows: &[Vec<String>], is_number: impl Fn(usize) -> bool) -> String {
    let line = |cells: Vec<String>| format!("| {} |", cells.join(" | "));
    let mut lines: Vec<_> =
        rows.iter().map(|row| line(row.iter().map(|it| escaped(it)).collect())).collect();
    let rule = |column| if is_number(column) { "--:".into() } else { "---".into() };
    lines.insert(1, line((0..rows[0].len()).map(rule).collect()));
    lines.join("\n")
}

/// The verdicts, the medians, a table for each pair of systems, and the conditions.
pub fn markdown(comparison: &Comparison) -> String {
    let heading = |names: &[&str]| {
        vec![["Test", "Figure"].iter().chain(names).map(|&it| it.into()).collect()]
    };
    let mut parts = Vec::from_iter(
        comparison.error.iter().map(|it| format!("**Incomplete:** {}", escaped(it))),
    );
    if let Some(summary) = Summary::of(comparison) {
        parts.push(escaped(&opening(comparison, &summary)));
        let item = |(row, ratio)| format!("- {}", escaped(&sentence(comparison, row, &ratio)));
        parts.push(
            verdicts(comparison, &summary, summary.headline)
                .into_iter()
                .map(item)
                .collect::<Vec<_>>()
                .join("\n"),
        );
        parts.extend(other_steps(comparison, &summary).iter().map(|step| escaped(step)));
    }

    let names: Vec<_> = comparison.systems.iter().map(|system| system.name.as_str()).collect();
    let mut medians = heading(&names);
    let rows = comparison.tests.iter().flat_map(|test| test.rows().map(move |row| (test, row)));
    medians.extend(rows.map(|(test, figure)| {
        let cells =
            (0..names.len()).map(|system| figure.median(system).map(show).unwrap_or_default());
        [test.command.clone(), figure.label()].into_iter().chain(cells).collect()
    }));
    parts.push(table(&medians, |column| column >= 2));

    for contrast in comparison.measured_contrasts() {
        let [system, baseline] = [contrast.system, contrast.baseline].map(|index| names[index]);
        parts.push(escaped(&format!("{system} beside {baseline}: {}.", contrast.meaning)));
        let mut ratios = heading(&["Ratio", "95% interval", "Verdict"]);
        ratios.extend(comparison.figures().filter_map(|(test, figure)| {
            let ratio = figure.ratio(contrast, comparison.method)?;
            let (factor, interval) = ratio.words();
            let verdict = ratio.verdict.name().into();
            Some(vec![
                test.command.clone(),
                figure.label(),
                factor,
                interval.unwrap_or_default(),
                verdict,
            ])
        }));
        parts.push(table(&ratios, |_| false));
    }

    let conditions =
        [["Condition", "Value"].map(String::from)].into_iter().chain(all_conditions(comparison));
    parts.push(table(&conditions.map(Vec::from).collect::<Vec<_>>(), |_| false));
    parts.push(escaped(
        format!("{} {}", about_ratios(comparison), comparison.caveats.join(" ")).trim_end(),
    ));
    parts.join("\n\n")
}
