//! `--samples DIR`: every raw sample, in a file for each run.

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hermit_perftest_outputs::{self as outputs, WrongUsage};
use hermit_perftest_report::Latency;

pub struct SampleFolder(PathBuf);

impl SampleFolder {
    /// The folder must be new or empty, so that it holds the runs of one comparison only.
    pub fn create(path: &Path) -> Result<Self> {
        let entries = fs::create_dir_all(path).and_then(|()| path.read_dir());
        let mut entries = entries.with_context(|| format!("cannot create the folder {path:?}"))?;
        ensure!(
            entries.next().is_none(),
            WrongUsage(format!("--samples: {path:?} is not empty; name a new folder"))
        );
        Ok(Self(path.into()))
    }

    /// Writes one run's samples, to a file that is named after `title`.
    pub fn save(&self, title: &str, latencies: &[Latency]) -> Result<()> {
        let mut text = String::from("size,sample,usec\n");
        for Latency { size, samples, .. } in latencies {
            for (number, usec) in (1..).zip(samples) {
                writeln!(text, "{size},{number},{usec}")?;
            }
        }
        let words = title.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
        let name = Vec::from_iter(words.filter(|word| !word.is_empty())).join("-").to_lowercase();
        outputs::write(&self.0.join(name + ".csv"), text)
    }
}
