//! The findings in words.

use hermit_perftest_report::render::{show, show_size};
use hermit_perftest_report::{Method, factor_in_words};

use crate::matrix::{Entry, Matrix};
use crate::{Fault, Finding, Pattern, Results, Role, Subject};

fn subject(results: &Results, subject: Subject) -> String {
    let plan = &results.head.plan;
    let [one, other] = subject.nodes().map(|node| &plan.nodes[node]);
    match subject {
        Subject::Node { role: None, .. } => one.clone(),
        Subject::Node { role: Some(Role::Client), .. } => format!("{one}, as the client,"),
        Subject::Node { role: Some(Role::Server), .. } => format!("{one}, as the server,"),
        Subject::Link(_) if matches!(plan.pattern, Pattern::Incast { .. }) => {
            format!("{one}, or its link to {other},")
        }
        Subject::Link(_) => format!("The link from {one} to {other}"),
    }
}

fn finding(results: &Results, finding: &Finding) -> String {
    let (name, system) =
        (subject(results, finding.subject), &results.head.plan.systems[finding.system]);
    match &finding.fault {
        Fault::Dead { reason } => format!("{name} is dead on {system}: {reason}"),
        Fault::Failing { reason } => format!("{name} fails on {system}: {reason}"),
        &Fault::Slow { is_sure, value, others, runs, .. } => format!(
            "{name} {} on {system}: {} {unit} against the others' {}, {} in {runs} more runs.{}",
            if is_sure { "is slow" } else { "may be slow" },
            show(value),
            show(others),
            factor_in_words(value / others),
            if is_sure { "" } else { " They differ too much to blame it." },
            unit = results.figure().map_or("", |figure| figure.unit.name()),
        ),
    }
}

/// The first `most` findings, each with whether it blames, and then a count of the rest.
pub fn findings(results: &Results, most: usize) -> Vec<(String, bool)> {
    let (first, rest) = results.findings().split_at(most.min(results.findings().len()));
    let more = (!rest.is_empty()).then(|| {
        (format!("The JSON names {} more.", rest.len()), rest.iter().any(Finding::blames))
    });
    first.iter().map(|it| (finding(results, it), it.blames())).chain(more).collect()
}

/// What a system's findings leave to say.
pub fn remarks(results: &Results, system: usize, matrix: &Matrix) -> Vec<String> {
    let plan = &results.head.plan;
    let name = &plan.systems[system];
    let Some(&Some(unchecked)) = results.tail.unchecked.get(system) else {
        return vec![format!("On {name} nothing has been judged yet; --resume goes on.")];
    };
    let mut lines = Vec::new();
    if matrix.flows().count() < 2 {
        lines.push(format!("On {name} there are no other pairs to compare with."));
    } else if results
        .findings()
        .iter()
        .all(|it| it.system != system || matches!(it.fault, Fault::Dead { .. }))
    {
        let scope = if unchecked > 0 { " that was measured again" } else { "" };
        lines.push(format!(
            "On {name} no node or link{scope} is over {}% slower than the others.",
            plan.margin_percent
        ));
    }
    if unchecked > 0 {
        lines.push(format!("On {name} {unchecked} more nodes and links look slow, if less so, and were not measured again."));
    }
    let cells =
        results.rounds.iter().filter(|round| round.system == system).flat_map(|round| &round.cells);
    let mut passing = cells
        .filter(|cell| matrix.get(cell.flow()) != Entry::Failed)
        .filter_map(|cell| cell.error.as_ref());
    if let Some(error) = passing.next() {
        lines.push(format!(
            "On {name} {} runs failed whose pairs passed at another time. The first: {error}",
            1 + passing.count()
        ));
    }
    lines
}

/// The first system against each other one, with the statistics of `compare` and the flows for its runs.
pub fn contrasts(results: &Results, matrices: &[Matrix]) -> Vec<String> {
    let names = &results.head.plan.systems;
    let contrast = |(baseline, name): (&Matrix, &String)| {
        let first = &matrices[0];
        let (own, other): (Vec<_>, Vec<_>) =
            first.flows().filter_map(|flow| first.value(flow).zip(baseline.value(flow))).unzip();
        let method = Method { paired: true, ..Method::default() };
        let ratio = method.judge(&own, &other, first.is_cost())?;
        Some(format!(
            "{} against {name}, over {} pairs: {}, {}.",
            names[0],
            own.len(),
            ratio.verdict.name(),
            ratio.evidence(method)
        ))
    };
    matrices.iter().zip(names).skip(1).filter_map(contrast).collect()
}

/// What a matrix shows, such as `Hermit: bandwidth of 64 KiB in MiB/s; the median is 201`.
pub fn caption(results: &Results, system: usize, matrix: &Matrix) -> String {
    let name = &results.head.plan.systems[system];
    let Some((figure, baseline)) = results.figure().zip(matrix.baseline) else {
        return name.clone();
    };
    let size =
        if figure.size > 0 { format!(" at {}", show_size(figure.size)) } else { String::new() };
    format!(
        "{name}: {}{size} in {}; the median is {}",
        figure.quantity.name(),
        figure.unit.name(),
        show(baseline)
    )
}

/// The plan and the conditions, by name.
pub fn conditions(results: &Results) -> Vec<[String; 2]> {
    let plan = &results.head.plan;
    let pattern = format!("{}, on {} nodes", plan.pattern.name(), plan.nodes.len());
    let own =
        [("Test", Some(&plan.test)), ("Pattern", Some(&pattern)), ("Load", plan.load.as_ref())];
    let own = own.into_iter().filter_map(|(name, value)| Some([name.into(), value?.clone()]));
    own.chain(results.head.conditions.iter().map(|it| [it.name.clone(), it.value.clone()]))
        .collect()
}

pub fn about_axes(results: &Results) -> &'static str {
    match results.head.plan.pattern {
        Pattern::Pairs => "Each pair is measured in one direction, and shown in both.",
        _ => "A row is a client, and a column a server.",
    }
}
