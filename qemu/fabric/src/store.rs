//! Keeps the results in a file that is valid JSON after every round. A round costs only its own bytes.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use hermit_perftest_outputs as outputs;

use crate::Results;
use crate::results::{Record, Tail};

/// How much a power failure may cost.
const SYNC_INTERVAL: Duration = Duration::from_secs(1);

struct OpenFile {
    file: File,
    /// Where its last line starts.
    end_of_rounds: u64,
    last_sync: Instant,
}

struct State {
    results: Results,
    /// `None` before the first round, so that a run which measures nothing replaces no file.
    file: Option<OpenFile>,
}

/// Results and their file. Any thread may look at them.
pub struct Store {
    path: PathBuf,
    state: Mutex<State>,
}

impl Store {
    /// `path` must be an ordinary file, or none yet.
    pub fn new(results: Results, path: &Path) -> Self {
        Self { path: path.into(), state: Mutex::new(State { results, file: None }) }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Calls `look` with the results, which do not change meanwhile.
    pub fn with<T>(&self, look: impl FnOnce(&Results) -> T) -> T {
        look(&self.lock().results)
    }

    pub(crate) fn add(&self, round: Record) -> Result<()> {
        let state = &mut *self.lock();
        state.results.rounds.push(round);
        let line = state.results.line_of(state.results.rounds.len() - 1);
        self.save(state, &line, false)
    }

    pub(crate) fn change_tail(&self, change: impl FnOnce(&mut Tail)) -> Result<()> {
        let state = &mut *self.lock();
        change(&mut state.results.tail);
        self.save(state, "", true)
    }

    /// Puts `line` before the file's last line, and writes that anew.
    fn save(&self, State { results, file }: &mut State, line: &str, must_sync: bool) -> Result<()> {
        let cannot = || format!("cannot write {:?}", self.path);
        let last_line = results.last_line();
        let Some(open) = file else {
            if results.has_rounds() {
                let text = results.to_json();
                outputs::write(&self.path, &text)?;
                let end_of_rounds = (text.len() - last_line.len()) as u64;
                let opened = File::options().write(true).open(&self.path).with_context(cannot)?;
                *file = Some(OpenFile { file: opened, end_of_rounds, last_sync: Instant::now() });
            }
            return Ok(());
        };
        open.file
            .write_all_at([line, &last_line].concat().as_bytes(), open.end_of_rounds)
            .with_context(cannot)?;
        open.end_of_rounds += line.len() as u64;
        open.file.set_len(open.end_of_rounds + last_line.len() as u64).with_context(cannot)?;
        if must_sync || open.last_sync.elapsed() > SYNC_INTERVAL {
            open.file.sync_data().with_context(cannot)?;
            open.last_sync = Instant::now();
        }
        Ok(())
    }
}
