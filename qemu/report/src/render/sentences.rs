//! The verdicts in words, which every form of the report opens with.

use super::capitalised;
use crate::summary::{Row, Summary};
use crate::system::Change;
use crate::verdict::{WIDEST_SHOWN, show_factor};
use crate::{Comparison, Contrast, Idle, Ratio, Verdict};

/// The rows that have a verdict on this pair of systems.
pub fn verdicts<'a>(
    comparison: &Comparison,
    summary: &'a Summary<'_>,
    contrast: &Contrast,
) -> Vec<(&'a Row, Ratio)> {
    let judged = |row: &'a Row| Some((row, row.ratio(contrast, comparison.method)?));
    summary.rows.iter().filter_map(judged).collect()
}

pub fn sentence(comparison: &Comparison, row: &Row, ratio: &Ratio) -> String {
    let verdict = capitalised(ratio.verdict.name());
    format!("{verdict} in {}: {}.", row.name, ratio.evidence(comparison.method))
}

fn runs(summary: &Summary<'_>, contrast: &Contrast) -> String {
    let counts = summary.rows.iter().map(|row| row.run_count(contrast)).filter(|&count| count > 0);
    match [counts.clone().min(), counts.max()].map(Option::unwrap_or_default) {
        [_, 1] => "1 run".into(),
        [fewest, most] if fewest == most => format!("{most} runs"),
        [fewest, most] => format!("{fewest} to {most} runs"),
    }
}

/// The two systems of a step. In the ladder they are named by what differs.
pub fn subject(comparison: &Comparison, summary: &Summary<'_>, contrast: &Contrast) -> String {
    let [system, baseline] = [contrast.system, contrast.baseline].map(|it| &comparison.systems[it]);
    let waiting = if system.system.idle == Idle::Spin { "polling" } else { "halting" };
    match contrast.change(&comparison.systems).filter(|_| summary.is_ladder) {
        Some(Change::Kernel) => format!("Hermit beside the same stack on Linux, {waiting}"),
        Some(Change::Stack) => "Our stack beside Linux's".into(),
        Some(Change::Loops) => "Our loops beside stock perftest".into(),
        Some(Change::All) => "In all, Hermit beside stock perftest".into(),
        _ => format!("{} beside {}", system.name, baseline.name),
    }
}

/// How far these ratios, which share a verdict, are from 1.
fn extent(verdict: Verdict, ratios: &[Ratio]) -> Option<String> {
    let factor = |ratio: f64| ratio.max(ratio.recip());
    let factors = ratios.iter().map(|ratio| factor(ratio.ratio));
    let range = [factors.clone().reduce(f64::min)?, factors.reduce(f64::max)?].map(show_factor);
    match (verdict, range) {
        (Verdict::Equal, _) => None,
        (Verdict::Undecided, _) => {
            let bounds = ratios.iter().map(|ratio| ratio.interval).collect::<Option<Vec<_>>>()?;
            let widest = bounds.into_iter().flatten().map(factor).reduce(f64::max)?;
            (widest < WIDEST_SHOWN.sqrt()).then(|| format!("within {}x", show_factor(widest)))
        }
        (_, [least, most]) if least == most => Some(format!("{most}x")),
        (_, [least, most]) => Some(format!("{least}x to {most}x")),
    }
}

/// Such as `faster in 3 (1.20x to 1.41x), equal in 1`.
fn tally(verdicts: &[(&Row, Ratio)], has_extents: bool) -> String {
    let part = |verdict: Verdict| {
        let ratios =
            Vec::from_iter(verdicts.iter().map(|it| it.1).filter(|it| it.verdict == verdict));
        let count = match ratios.len() {
            0 => return None,
            1 if verdicts.len() == 1 => String::new(),
            all if all == verdicts.len() => format!(" in all {all}"),
            some => format!(" in {some}"),
        };
        let extent = extent(verdict, &ratios).filter(|_| has_extents).map(|it| format!(" ({it})"));
        Some(format!("{}{count}{}", verdict.name(), extent.unwrap_or_default()))
    };
    let all = [Verdict::Faster, Verdict::Slower, Verdict::Equal, Verdict::Undecided];
    let parts = Vec::from_iter(all.into_iter().filter_map(part));
    if parts.is_empty() { "no ratio".into() } else { parts.join(", ") }
}

/// The line above the headline's verdicts.
pub fn opening(comparison: &Comparison, summary: &Summary<'_>) -> String {
    let subject = subject(comparison, summary, summary.headline);
    let runs = runs(summary, summary.headline);
    if !summary.is_ladder {
        return format!("{subject}, from {runs} with 95% intervals:");
    }
    let tally = tally(&verdicts(comparison, summary, summary.headline), false);
    format!("{subject} ({runs}, 95%): {tally}.")
}

/// A sentence for each of the ladder's other steps.
pub fn other_steps(comparison: &Comparison, summary: &Summary<'_>) -> Vec<String> {
    let change = |step: &Contrast| step.change(&comparison.systems);
    let has_stack = summary.steps.iter().any(|step| change(step) == Some(Change::Stack));
    let steps = summary.steps[1..].iter().filter(|_| summary.is_ladder);
    let sentence = |step: &&Contrast| {
        let tally = tally(&verdicts(comparison, summary, step), true);
        match change(step) {
            Some(Change::All) if has_stack => None,
            Some(Change::Kernel) => {
                let is_polling = comparison.systems[step.system].system.idle == Idle::Spin;
                Some(format!("When both {}: {tally}.", if is_polling { "poll" } else { "halt" }))
            }
            _ => Some(format!("{}: {tally}.", subject(comparison, summary, step))),
        }
    };
    steps.filter_map(sentence).collect()
}
