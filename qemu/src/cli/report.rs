//! `report`: renders a stored result, or compares two.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use encoding_rs::UTF_8;
use hermit_perftest_common::FAILED;
use hermit_perftest_fabric::{self as fabric, Results};
use hermit_perftest_outputs::{Kind, WrongUsage};
use hermit_perftest_report::{Comparison, Difference, Regressions, render};

use super::presentation::PresentationOptions;
use super::values::parse_percent;
use crate::fabric::Outputs;
use crate::terminal::streams::{eprint, print};

const MOST_MIB: u64 = 256;
const STANDARD_STREAM: &str = "-";

#[derive(Args)]
pub struct Report {
    /// A, and to compare with it B: the JSON of `compare`, `fabric` or --out_json, or saved output of ours
    /// or of stock perftest; - is standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Print CSV in place of the table, or write it to FILE
    #[arg(long, value_name = "FILE", num_args = 0..=1, require_equals = true, conflicts_with_all = ["details", "markdown"])]
    csv: Option<Option<PathBuf>>,
    #[command(flatten)]
    presentation: PresentationOptions,
    /// Call the system of A this, and when given again that of B; a log may not show it
    #[arg(long, value_name = "NAME")]
    name: Vec<String>,
    /// Leave out the systems whose name lacks this text, such as Hermit
    #[arg(long, value_name = "TEXT")]
    only: Option<String>,
    /// Keep only the figures that have these words in their test or label, such as "write median";
    /// several with commas
    #[arg(long, value_name = "WORDS", value_delimiter = ',')]
    figures: Vec<String>,
    /// Fail if the runs show that B is slower than A by more than this, or if B lacks a figure
    #[arg(long, value_name = "PCT", value_parser = parse_percent, allow_negative_numbers = true)]
    fail_if_slower: Option<f64>,
}

fn read(path: &Path) -> Result<Vec<u8>> {
    let source: Box<dyn Read> =
        if path == STANDARD_STREAM { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut bytes = Vec::new();
    let length = source.take((MOST_MIB << 20) + 1).read_to_end(&mut bytes)?;
    ensure!(length as u64 <= MOST_MIB << 20, "it is over the limit of {MOST_MIB} MiB");
    Ok(bytes)
}

fn load(bytes: &[u8], name: Option<&String>, only: Option<&str>) -> Result<Comparison> {
    let mut comparison = hermit_perftest_report::read(bytes)?;
    if let Some(text) = only {
        comparison = comparison.only(text)?;
    }
    match (name, &mut comparison.systems[..]) {
        (None, _) => {}
        (Some(name), [system]) => system.name.clone_from(name),
        (Some(_), systems) => bail!(WrongUsage(format!(
            "--name is for a file of one system, and this has {}; choose one with --only",
            systems.len()
        ))),
    }
    Ok(comparison)
}

impl Report {
    /// Accepts `--csv out.csv` without the `=`, since a `.csv` file is never an input.
    fn claim_csv_file(&mut self) {
        let is_csv =
            |path: &PathBuf| path.extension().is_some_and(|it| it.eq_ignore_ascii_case("csv"));
        if let (Some(file @ None), Some(index)) =
            (&mut self.csv, self.files.iter().position(is_csv))
        {
            *file = Some(self.files.remove(index));
        }
    }

    /// Shows a result of `fabric`, and returns the status that it had.
    fn present_fabric(&self, text: &str) -> Result<u8> {
        let is_plain = self.files.len() == 1
            && self.name.is_empty()
            && self.only.is_none()
            && self.figures.is_empty();
        ensure!(
            is_plain && self.presentation.has_only_html(),
            WrongUsage(
                "a result of `fabric` is shown alone, and takes only --html and --csv".into()
            )
        );
        let results =
            Results::from_json(text).with_context(|| format!("cannot read {:?}", self.files[0]))?;
        let text = if self.csv == Some(None) { fabric::render::csv } else { fabric::render::text };
        Ok(Outputs { html: self.presentation.html.clone(), csv: self.csv.clone().flatten(), text }
            .present(&results))
    }

    fn check(&self) -> Result<()> {
        let usage = |message: &str| WrongUsage(message.into());
        ensure!(
            matches!(self.files.len(), 1 | 2),
            usage("report takes one result or two; join repeated runs into one file with cat")
        );
        ensure!(
            self.fail_if_slower.is_none() || self.files.len() == 2,
            usage("--fail-if-slower needs two results: the baseline, and then the new one")
        );
        ensure!(self.name.len() <= self.files.len(), usage("--name is given once for each file"));
        Ok(())
    }
}

pub fn run(mut arguments: Report) -> Result<u8> {
    arguments.claim_csv_file();
    arguments.check()?;
    let Report { files, csv, name, only, figures, fail_if_slower, .. } = &arguments;
    let usual = if files.len() == 2 { render::ratios_only } else { render::answer };
    let mut presentation = arguments.presentation.choose(usual);
    if let Some(Some(path)) = csv {
        presentation.files.push((path.clone(), Kind::Csv, render::csv));
    }
    presentation.check(&Vec::from_iter(files.iter().map(PathBuf::as_path)))?;

    let read = |path: &PathBuf| read(path).with_context(|| format!("cannot read {path:?}"));
    let contents = files.iter().map(read).collect::<Result<Vec<_>>>()?;
    if let Some(text) =
        contents.iter().map(|bytes| UTF_8.decode(bytes).0).find(|text| Results::is_in(text))
    {
        return arguments.present_fabric(&text);
    }
    let load = |(side, path): (usize, &PathBuf)| {
        let mut loaded = load(&contents[side], name.get(side), only.as_deref());
        if !figures.is_empty() {
            loaded = loaded.and_then(|comparison| comparison.only_figures(figures));
        }
        loaded.with_context(|| format!("cannot read {path:?}"))
    };
    let mut results = files.iter().enumerate().map(load).collect::<Result<Vec<_>>>()?;
    let names: Vec<_> = files.iter().map(|path| path.to_string_lossy()).collect();
    let mut difference = match &results[..] {
        [a, b] => Some(Difference::new([a, b], [&names[0], &names[1]])?),
        _ => None,
    };
    let comparison = difference.as_mut().map_or(&mut results[0], |it| &mut it.comparison);
    presentation.adjust(comparison);

    let mut errors = presentation.save(comparison);
    if *csv == Some(None) {
        // CSV has no place for the table's notes and warnings, so they go to standard error.
        let incomplete =
            comparison.error.iter().map(|error| format!("warning: incomplete: {error}"));
        let caveats = comparison.caveats.iter().map(|caveat| format!("note: {caveat}"));
        caveats.chain(incomplete).for_each(|line| eprint(render::printable(&line)));
        print(render::csv(comparison).trim_end());
    } else {
        print((presentation.text)(comparison));
    }

    if let Some((difference, percent)) = difference.zip(*fail_if_slower) {
        let Regressions { proven, unproven } = difference.regressions(percent);
        unproven.iter().for_each(|doubt| eprint(render::printable(&format!("warning: {doubt}"))));
        if proven.is_empty() {
            eprint(format_args!("The runs show nothing that is slower by more than {percent}%."));
        }
        errors.extend(proven);
    }
    errors.iter().for_each(|error| eprint(render::printable(&format!("error: {error}"))));
    Ok(if errors.is_empty() { 0 } else { FAILED })
}
