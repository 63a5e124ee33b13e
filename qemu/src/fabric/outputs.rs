//! The forms in which a rack's results are shown, besides the JSON that holds them.

use std::path::{Path, PathBuf};

use anyhow::Result;
use hermit_perftest_common::FAILED;
use hermit_perftest_fabric::{Finding, Results, render};
use hermit_perftest_outputs::{self as outputs, Kind};

use crate::terminal::streams::{eprint, print};

/// The exit status if a node or a link is slow, failing or dead.
const FOUND_A_FAULT: u8 = 3;

type Rendering = fn(&Results) -> String;

#[derive(Clone)]
pub struct Outputs {
    pub html: Option<PathBuf>,
    pub csv: Option<PathBuf>,
    /// What goes to standard output.
    pub text: Rendering,
}

impl Outputs {
    fn files(&self) -> impl Iterator<Item = (&Path, Kind, Rendering)> {
        let all: [(_, _, Rendering); 2] =
            [(&self.html, Kind::Html, render::html), (&self.csv, Kind::Csv, render::csv)];
        all.into_iter().filter_map(|(path, kind, render)| Some((path.as_deref()?, kind, render)))
    }

    /// Refuses outputs that cannot be written, or would replace what they must not.
    pub fn check(&self, inputs: &[&Path], json: Option<&Path>) -> Result<()> {
        let files = self.files().map(|(path, kind, _)| (path, kind));
        outputs::check(inputs, &Vec::from_iter(files.chain(json.map(|path| (path, Kind::Fabric)))))
    }

    /// Writes every file, even after one has failed, prints the report, and returns the exit status.
    pub fn present(&self, results: &Results) -> u8 {
        // A run that has measured nothing replaces no file.
        let files = self.files().filter(|_| results.has_rounds());
        let errors = Vec::from_iter(
            files.filter_map(|(path, _, render)| outputs::write(path, render(results)).err()),
        );
        print((self.text)(results).trim_end());
        errors.iter().for_each(|error| eprint(format_args!("error: {error:#}")));
        match results.findings().iter().any(Finding::blames) {
            _ if !errors.is_empty() || results.error().is_some() => FAILED,
            true => FOUND_A_FAULT,
            false => 0,
        }
    }
}
