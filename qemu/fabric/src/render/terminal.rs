//! The findings, and then a matrix for each system.

use hermit_perftest_report::render::{align, printable, show};

use super::{Shade, axes, sentences};
use crate::matrix::{Entry, Matrix};
use crate::{Flow, Pattern, Results};

/// Up to these counts a matrix has numbers. Beyond them it has a symbol for each pair.
const MOST_NUMBERED: [usize; 2] = [64, 12];
/// Beyond this count a symbol stands for a block of pairs.
const MOST_SYMBOLS: usize = 64;
const MOST_FINDINGS: usize = 20;
const SYMBOLS: [char; 7] = [' ', '+', '.', 'o', 'O', '#', 'X'];

fn numbers(results: &Results, matrix: &Matrix, [rows, columns]: &[Vec<usize>; 2]) -> Vec<String> {
    let plan = &results.head.plan;
    let cell = |flow: Flow| match matrix.shown(flow) {
        Entry::Unmeasured => "- ".into(),
        Entry::Failed => "failed ".into(),
        Entry::Value(value) => {
            show(value.into())
                + if Shade::of(matrix, flow, plan.margin_percent) > Shade::Usual {
                    "*"
                } else {
                    " "
                }
        }
    };
    let label = |node: usize| format!("{} {}", node + 1, plan.nodes[node]);
    let heading =
        [String::new()].into_iter().chain(columns.iter().map(|node| format!("{} ", node + 1)));
    let row = |&client: &usize| {
        [label(client)]
            .into_iter()
            .chain(columns.iter().map(|&server| cell(Flow { client, server })))
            .collect()
    };
    let mut lines = align(
        &Vec::from_iter([heading.collect()].into_iter().chain(rows.iter().map(row))),
        usize::MAX,
    );
    lines.push(format!(
        "* over {}% slower than the median. {}",
        plan.margin_percent,
        sentences::about_axes(results)
    ));
    lines
}

fn symbols(results: &Results, matrix: &Matrix, [rows, columns]: &[Vec<usize>; 2]) -> Vec<String> {
    let plan = &results.head.plan;
    let block = rows.len().max(columns.len()).div_ceil(MOST_SYMBOLS);
    let row = |clients: &[usize]| {
        let symbol = |servers: &[usize]| {
            let flows = clients
                .iter()
                .flat_map(|&client| servers.iter().map(move |&server| Flow { client, server }));
            SYMBOLS[flows
                .map(|flow| Shade::of(matrix, flow, plan.margin_percent) as usize)
                .max()
                .unwrap_or(0)]
        };
        vec![
            plan.nodes[clients[0]].clone(),
            format!("|{}|", String::from_iter(columns.chunks(block).map(symbol))),
        ]
    };
    let mut lines = align(&Vec::from_iter(rows.chunks(block).map(row)), 0);
    let legend = Shade::ALL.iter().skip(1).map(|&shade| {
        format!("{} {}", SYMBOLS[shade as usize], shade.meaning(plan.margin_percent))
    });
    lines.push(Vec::from_iter(legend).join("   "));
    lines
        .extend((block > 1).then(|| format!("A symbol is the worst of {block} by {block} nodes.")));
    lines.push(sentences::about_axes(results).into());
    lines
}

/// All of the results as plain text.
pub fn text(results: &Results) -> String {
    let plan = &results.head.plan;
    let matrices =
        Vec::from_iter((0..plan.systems.len()).map(|system| Matrix::of(results, system)));
    let mut answer = Vec::from_iter(
        sentences::findings(results, MOST_FINDINGS).into_iter().map(|(text, _)| text),
    );
    answer.extend(
        matrices
            .iter()
            .enumerate()
            .flat_map(|(system, matrix)| sentences::remarks(results, system, matrix)),
    );
    answer.extend(sentences::contrasts(results, &matrices));

    let mut sections = vec![answer];
    for (system, matrix) in
        matrices.iter().enumerate().filter(|(_, matrix)| matrix.flows().next().is_some())
    {
        let axes = axes(matrix, plan.pattern == Pattern::Pairs);
        let fits = axes.iter().zip(MOST_NUMBERED).all(|(nodes, most)| nodes.len() <= most);
        let drawn =
            if fits { numbers(results, matrix, &axes) } else { symbols(results, matrix, &axes) };
        sections.push([vec![sentences::caption(results, system, matrix)], drawn].concat());
    }
    let conditions =
        sentences::conditions(results).into_iter().map(|[name, value]| vec![name + ":", value]);
    let mut last = align(&Vec::from_iter(conditions), 0);
    last.extend(
        results
            .head
            .caveats
            .iter()
            .cloned()
            .chain(results.error().map(|error| format!("Incomplete: {error}"))),
    );
    sections.push(last);
    printable(&Vec::from_iter(sections.iter().map(|lines| lines.join("\n"))).join("\n\n"))
}
