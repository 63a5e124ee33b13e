//! The forms in which a comparison is shown and saved.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hermit_perftest_outputs::{self as outputs, Kind};
use hermit_perftest_report::{Comparison, render};

pub type Rendering = fn(&Comparison) -> String;

/// What the user has asked for.
#[derive(Clone)]
pub struct Presentation {
    /// What goes to standard output.
    pub text: Rendering,
    pub files: Vec<(PathBuf, Kind, Rendering)>,
    /// The folder for the figures.
    pub svg: Option<PathBuf>,
    /// Replaces the comparison's own margin.
    pub margin_percent: Option<f64>,
    pub gigabits: bool,
}

impl Presentation {
    /// Refuses outputs that cannot be written, or would replace what they must not.
    pub fn check(&self, inputs: &[&Path]) -> Result<()> {
        let files = self.files.iter().map(|(path, kind, _)| (path.as_path(), *kind));
        let Some(folder) = &self.svg else { return outputs::check(inputs, &Vec::from_iter(files)) };
        fs::create_dir_all(folder)
            .with_context(|| format!("cannot create the folder {folder:?}"))?;
        // The other figures' names depend on the results.
        let first = folder.join("1-ratios.svg");
        outputs::check(inputs, &Vec::from_iter(files.chain([(first.as_path(), Kind::Svg)])))
    }

    /// Gives the comparison the margin and the unit that were asked for.
    pub fn adjust(&self, comparison: &mut Comparison) {
        if let Some(percent) = self.margin_percent {
            comparison.method.margin_percent = percent;
        }
        if self.gigabits {
            comparison.use_gigabits();
        }
    }

    /// Writes the files that a later call can replace, which a pipe or a device cannot be.
    pub fn save_so_far(&self, comparison: &Comparison) -> Result<()> {
        let files = self.files.iter().filter(|(path, ..)| !outputs::is_stream(path));
        files
            .map(|(path, _, render)| outputs::write(path, render(comparison)))
            .fold(Ok(()), Result::and)
    }

    /// Writes every file, even after one has failed. Returns why those failed.
    #[must_use]
    pub fn save(&self, comparison: &Comparison) -> Vec<String> {
        let mut outcomes = Vec::from_iter(
            self.files.iter().map(|(path, _, render)| outputs::write(path, render(comparison))),
        );
        if let Some(folder) = &self.svg {
            outcomes.extend(render::figures(comparison).into_iter().map(|(name, svg)| {
                let path = folder.join(name);
                outputs::check(&[], &[(&path, Kind::Svg)]).and_then(|()| outputs::write(&path, svg))
            }));
        }
        outcomes.into_iter().filter_map(|outcome| Some(format!("{:#}", outcome.err()?))).collect()
    }
}
