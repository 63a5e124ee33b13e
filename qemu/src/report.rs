//! `report`: renders a stored result, or compares two.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use hermit_perftest_bench::FAILED;
use hermit_perftest_report::{Comparison, Difference, render};

use crate::WrongUsage;
use crate::commands::print;

const MOST_MIB: u64 = 256;
const STANDARD_STREAM: &str = "-";

#[derive(Args)]
pub struct Report {
    /// A, and to compare with it B: the JSON of `compare` or --out_json, or saved output of ours
    /// or of stock perftest; - is standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Print CSV in place of the table, or write it to FILE
    #[arg(long, value_name = "FILE", num_args = 0..=1, require_equals = true)]
    csv: Option<Option<PathBuf>>,
    /// Also write the report as one web page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Also write it in the format of `compare --json`
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Leave out the systems whose name lacks this text, such as Hermit
    #[arg(long, value_name = "TEXT")]
    only: Option<String>,
    /// Fail if a median of B is slower than A's by more than this, or if B lacks it
    #[arg(long, value_name = "PCT", value_parser = parse_percent, allow_negative_numbers = true)]
    fail_if_slower: Option<f64>,
}

fn parse_percent(text: &str) -> Result<f64, &'static str> {
    let percent = text.trim_end_matches('%').parse().ok();
    percent
        .filter(|percent| (0.0..f64::INFINITY).contains(percent))
        .ok_or("expected a percentage such as 5 or 2.5")
}

fn load(path: &Path, only: Option<&str>) -> Result<Comparison> {
    let source: Box<dyn Read> =
        if path == STANDARD_STREAM { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut bytes = Vec::new();
    let length = source.take((MOST_MIB << 20) + 1).read_to_end(&mut bytes)?;
    ensure!(length as u64 <= MOST_MIB << 20, "it is over the limit of {MOST_MIB} MiB");
    let comparison = hermit_perftest_report::read(&bytes)?;
    match only {
        Some(text) => comparison.only(text),
        None => Ok(comparison),
    }
}

impl Report {
    /// `--csv out.csv` has no `=`, but no result is ever read from such a file.
    fn claim_csv_file(&mut self) {
        let is_csv =
            |path: &PathBuf| path.extension().is_some_and(|it| it.eq_ignore_ascii_case("csv"));
        if let (Some(file @ None), Some(index)) =
            (&mut self.csv, self.files.iter().position(is_csv))
        {
            *file = Some(self.files.remove(index));
        }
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
        let identity = |path: &PathBuf| {
            path.metadata().ok().filter(|it| it.is_file()).map(|it| (it.dev(), it.ino()))
        };
        let inputs: Vec<_> = self.files.iter().filter_map(identity).collect();
        let outputs = self.csv.iter().flatten().chain(&self.html).chain(&self.json);
        ensure!(
            outputs.filter_map(identity).all(|output| !inputs.contains(&output)),
            usage("that would overwrite a result that it reads; name another file")
        );
        Ok(())
    }
}

pub fn run(mut arguments: Report) -> Result<u8> {
    arguments.claim_csv_file();
    arguments.check()?;
    let Report { files, csv, html, json, only, fail_if_slower } = arguments;
    let load = |path: &PathBuf| {
        load(path, only.as_deref()).with_context(|| format!("cannot read {path:?}"))
    };
    let results = files.iter().map(load).collect::<Result<Vec<_>>>()?;
    let names: Vec<_> = files.iter().map(|path| path.to_string_lossy()).collect();
    let difference = match &results[..] {
        [a, b] => Some(Difference::new([a, b], [&names[0], &names[1]])?),
        _ => None,
    };
    let comparison = difference.as_ref().map_or(&results[0], |it| &it.comparison);

    type Rendering = fn(&Comparison) -> String;
    let outputs: [(_, Rendering); 3] =
        [(csv.clone().flatten(), render::csv), (html, render::html), (json, Comparison::to_json)];
    for (path, render) in outputs.into_iter().filter_map(|(path, render)| Some((path?, render))) {
        fs::write(&path, render(comparison)).with_context(|| format!("cannot write {path:?}"))?;
    }
    if csv == Some(None) {
        // The table would have said so.
        for error in results.iter().filter_map(|result| result.error.as_ref()) {
            eprintln!("warning: incomplete: {}", error.escape_debug());
        }
        print(render::csv(comparison).trim_end())?;
    } else if difference.is_some() {
        print(&render::ratios_only(comparison))?;
    } else {
        print(&render::terminal(comparison))?;
    }

    let Some((difference, percent)) = difference.zip(fail_if_slower) else { return Ok(0) };
    let regressions = difference.regressions(percent);
    for regression in &regressions {
        eprintln!("error: {}", regression.replace(char::is_control, " "));
    }
    if regressions.is_empty() {
        eprintln!("Nothing is slower by more than {percent}%.");
    }
    Ok(if regressions.is_empty() { 0 } else { FAILED })
}
