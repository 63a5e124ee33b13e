//! A comparison as plain text.

use super::comparison::Comparison;

const GAP: usize = 2;

pub fn render(comparison: &Comparison) -> String {
    let mut rows = vec![(String::new(), comparison.headings())];
    for test in comparison.tests.iter().filter(|test| !test.figures.is_empty()) {
        rows.push((test.command.clone(), Vec::new()));
        rows.extend(
            test.figures.iter().map(|figure| (format!("  {}", figure.label()), figure.cells())),
        );
    }
    let label_width = rows
        .iter()
        .filter(|(_, cells)| !cells.is_empty())
        .map(|(label, _)| label.len())
        .max()
        .unwrap_or(0);
    let width = |column| {
        GAP + rows
            .iter()
            .filter_map(|(_, cells)| cells.get(column).map(String::len))
            .max()
            .unwrap_or(0)
    };
    let table = rows.iter().map(|(label, cells)| {
        let cells =
            cells.iter().enumerate().map(|(column, cell)| format!("{cell:>0$}", width(column)));
        format!("{label:label_width$}{}", cells.collect::<String>()).trim_end().to_string()
    });

    let conditions = comparison
        .conditions
        .iter()
        .map(|condition| format!("{:10}{}", format!("{}:", condition.name), condition.value));
    let sections: [Vec<_>; 3] = [table.collect(), conditions.collect(), comparison.caveats.clone()];
    sections.map(|lines| lines.join("\n")).join("\n\n")
}
