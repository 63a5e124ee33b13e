//! Holds the results so far, so that no end of the comparison loses them.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;

use anyhow::{Context, Result};
use hermit_perftest_report::{Comparison, render};
use indicatif::ProgressBar;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

use crate::commands::print;

const INTERRUPTED: &str = "it was interrupted";

struct Kept {
    comparison: Comparison,
    json: Option<PathBuf>,
    html: Option<PathBuf>,
    progress: ProgressBar,
    has_ended: bool,
}

/// Swaps a plain file whole, so that a kill never leaves half of one. Returns whether it could.
fn replace(path: &Path, contents: &str) -> bool {
    let old = path.symlink_metadata().ok();
    let mut draft = path.as_os_str().to_owned();
    draft.push(format!(".{}.part", std::process::id()));
    let swap = || {
        fs::write(&draft, contents)?;
        old.iter().try_for_each(|old| fs::set_permissions(&draft, old.permissions()))?;
        fs::rename(&draft, path)
    };
    old.as_ref().is_none_or(|old| old.is_file())
        && swap().inspect_err(|_| _ = fs::remove_file(&draft)).is_ok()
}

impl Kept {
    /// A pipe or a device is written only `finally`.
    fn save(&self, finally: bool) -> Result<()> {
        let json = self.json.iter().map(|path| (path, self.comparison.to_json()));
        let html = self.html.iter().map(|path| (path, render::html(&self.comparison)));
        let write = |(path, contents): (&PathBuf, String)| {
            if !replace(path, &contents) && (finally || path.is_file()) {
                fs::write(path, contents).with_context(|| format!("cannot write {path:?}"))?;
            }
            Ok(())
        };
        // One file's failure must not cost the other.
        json.chain(html).map(write).fold(Ok(()), Result::and)
    }

    fn end(&mut self, error: Option<String>) -> Result<()> {
        self.progress.finish_and_clear();
        if std::mem::replace(&mut self.has_ended, true) || self.comparison.figures().count() == 0 {
            return Ok(());
        }
        self.comparison.error = error;
        self.save(true).and(print(&render::terminal(&self.comparison)))
    }
}

/// A comparison in the making, and its files.
#[derive(Clone)]
pub struct Keeper(Arc<Mutex<Kept>>);

impl Keeper {
    /// From now on a signal reports what there is before it ends the process.
    pub fn new(
        mut comparison: Comparison,
        [json, html]: [Option<PathBuf>; 2],
        progress: ProgressBar,
    ) -> Result<Self> {
        // That is what the files say if the process is killed.
        comparison.error = Some(INTERRUPTED.into());
        let kept = Kept { comparison, json, html, progress, has_ended: false };
        let keeper = Self(Arc::new(Mutex::new(kept)));
        let signals = [SIGINT, SIGTERM].into_iter().chain((!ignores_hang_ups()).then_some(SIGHUP));
        let (mut signals, shared) = (Signals::new(signals)?, keeper.clone());
        thread::spawn(move || {
            let Some(signal) = signals.forever().next() else { return };
            let mut kept = shared.lock();
            _ = kept
                .end(Some(INTERRUPTED.into()))
                .inspect_err(|error| eprintln!("error: {error:#}"));
            _ = emulate_default_handler(signal);
        });
        Ok(keeper)
    }

    fn lock(&self) -> MutexGuard<'_, Kept> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Changes the comparison, and brings its files up to date.
    pub fn update(&self, change: impl FnOnce(&mut Comparison)) -> Result<()> {
        let mut kept = self.lock();
        change(&mut kept.comparison);
        if kept.comparison.figures().count() == 0 { Ok(()) } else { kept.save(false) }
    }

    /// Writes and prints whatever has been measured, and passes `outcome` on.
    pub fn finish(&self, outcome: Result<()>) -> Result<()> {
        let reported = self.lock().end(outcome.as_ref().err().map(|error| format!("{error:#}")));
        outcome.and(reported)
    }
}

/// As under nohup.
fn ignores_hang_ups() -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let mask = mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> (SIGHUP - 1) & 1 == 1)
}
