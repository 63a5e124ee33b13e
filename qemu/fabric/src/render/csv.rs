//! Every run as one long table.

use hermit_perftest_report::render::inert;

use crate::Results;

const HEADING: [&str; 9] =
    ["system", "client", "server", "is_retest", "size", "quantity", "unit", "value", "error"];

/// A heading, and a row for each figure of each run, or for its error.
pub fn csv(results: &Results) -> String {
    let plan = &results.head.plan;
    let [nodes, systems] = [&plan.nodes, &plan.systems]
        .map(|names| Vec::from_iter(names.iter().map(|name| inert(name))));
    let mut writer = ::csv::Writer::from_writer(Vec::new());
    writer.write_record(HEADING).expect("it goes to memory");
    for round in &results.rounds {
        for cell in &round.cells {
            let start =
                (&systems[round.system], &nodes[cell.client], &nodes[cell.server], round.is_retest);
            let figures = round
                .figures
                .iter()
                .zip(&cell.values)
                .filter_map(|(figure, value)| Some((figure, (*value)?)));
            let rows = figures.map(|(figure, value)| {
                (Some(figure.size), Some(figure.quantity), Some(figure.unit), Some(value), None)
            });
            let failure =
                cell.error.iter().map(|error| (None, None, None, None, Some(inert(error))));
            for row in rows.chain(failure) {
                writer.serialize((start, row)).expect("a row is flat, and goes to memory");
            }
        }
    }
    String::from_utf8_lossy(&writer.into_inner().expect("it goes to memory")).into()
}
