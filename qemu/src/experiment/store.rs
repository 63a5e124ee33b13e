//! Holds the results so far, so that they survive however the comparison ends.

use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::{Result, anyhow};
use hermit_perftest_report::Comparison;
use indicatif::ProgressBar;

use crate::host::signals::on_interruption;
use crate::presentation::Presentation;
use crate::sync::locked;
use crate::terminal::streams;

const INTERRUPTED: &str = "it was interrupted";

struct State {
    comparison: Comparison,
    presentation: Presentation,
    progress: ProgressBar,
    /// Why runs have failed so far.
    failures: Vec<String>,
    has_ended: bool,
}

impl State {
    /// Joins the failures so far and `ending`, the reason for an early end, into one message.
    fn error(&self, ending: Option<&str>) -> Option<String> {
        let causes: Vec<_> = self.failures.iter().map(String::as_str).chain(ending).collect();
        (!causes.is_empty()).then(|| causes.join("\n"))
    }

    /// Returns why files could not be written.
    fn end(&mut self, ending: Option<&str>) -> Vec<String> {
        self.progress.finish_and_clear();
        if std::mem::replace(&mut self.has_ended, true) || self.comparison.figures().count() == 0 {
            return Vec::new();
        }
        self.comparison.error = self.error(ending);
        let unsaved = self.presentation.save(&self.comparison);
        streams::print((self.presentation.text)(&self.comparison));
        unsaved
    }
}

/// A comparison in the making, and its files.
#[derive(Clone)]
pub struct Store(Arc<Mutex<State>>);

impl Store {
    /// Creates the store, and a signal handler that reports the results so far before the process
    /// ends.
    pub fn new(
        comparison: Comparison,
        presentation: Presentation,
        progress: ProgressBar,
    ) -> Result<Self> {
        let state =
            State { comparison, presentation, progress, failures: Vec::new(), has_ended: false };
        let store = Self(Arc::new(Mutex::new(state)));
        let shared = store.clone();
        on_interruption(move |end_process| {
            let mut state = shared.lock();
            for error in state.end(Some(INTERRUPTED)) {
                streams::eprint(format_args!("error: {error}"));
            }
            end_process();
        })?;
        Ok(store)
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        locked(&self.0)
    }

    /// Changes the comparison, and brings its files up to date.
    pub fn update(&self, change: impl FnOnce(&mut Comparison)) -> Result<()> {
        let state = &mut *self.lock();
        change(&mut state.comparison);
        state.presentation.adjust(&mut state.comparison);
        // The files say "interrupted" until the end, in case the process is killed.
        state.comparison.error = state.error(Some(INTERRUPTED));
        if state.comparison.figures().count() == 0 {
            Ok(())
        } else {
            state.presentation.save_so_far(&state.comparison)
        }
    }

    /// Notes why a run has failed, once.
    pub fn add_failure(&self, failure: String) -> Result<()> {
        let mut state = self.lock();
        if !state.failures.contains(&failure) {
            state.failures.push(failure);
        }
        drop(state);
        self.update(|_| {})
    }

    /// Writes and prints whatever has been measured. Fails, with every cause, if any is missing.
    pub fn finish(&self, outcome: Result<()>) -> Result<()> {
        let mut state = self.lock();
        let ending = outcome.err().map(|error| format!("{error:#}"));
        let unsaved = state.end(ending.as_deref());
        state.failures.extend(unsaved.into_iter().filter(|error| Some(error) != ending.as_ref()));
        state.error(ending.as_deref()).map_or(Ok(()), |error| Err(anyhow!(error)))
    }
}
