//! Runs `hermit-perftest`.

use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use hermit_perftest::host::process::tie_to_this_thread;
use hermit_perftest_sim::programs::Outcome;
use tempfile::TempDir;

/// Only so that a hang fails the test; nothing here measures time.
pub const TIMEOUT: Duration = Duration::from_secs(120);

/// A folder to work in, and the sole use of the host: guests that share two cores time out.
pub struct Bench {
    folder: TempDir,
    _turn: Option<MutexGuard<'static, ()>>,
}

impl Bench {
    pub fn new() -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        Self { folder: tempfile::tempdir().unwrap(), _turn: Some(turn) }
    }

    /// A second folder, within the same turn.
    pub fn another(&self) -> Self {
        Self { folder: tempfile::tempdir().unwrap(), _turn: None }
    }

    /// Ends the turn, and keeps the files.
    pub fn into_folder(self) -> TempDir {
        self.folder
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn read(&self, file: &str) -> String {
        std::fs::read_to_string(self.folder().join(file)).unwrap()
    }

    /// `line` is split as a shell would split it.
    pub fn command(&self, line: &str) -> Command {
        let mut words = shell_words::split(line).unwrap();
        let boots = ["run", "pair", "compare", "smoke", "doctor"].contains(&&*words[0])
            || words[0] == "fabric" && !line.contains("--hosts");
        if boots && !line.contains("--accel") {
            words.insert(1, "--accel=tcg".into());
        }
        let mut command = Command::new(env!("CARGO_BIN_EXE_launcher"));
        // A shell starts its background jobs with Ctrl-C ignored, and some tests send it.
        let heed_interrupts = || {
            // SAFETY: the default action is no handler.
            unsafe { libc::signal(libc::SIGINT, libc::SIG_DFL) };
            Ok(())
        };
        // SAFETY: the closure makes one system call, and neither allocates nor locks.
        unsafe { command.pre_exec(heed_interrupts) };
        tie_to_this_thread(&mut command).args(words).current_dir(self.folder());
        command
    }

    /// Runs a script that must succeed, with the launcher as `hermit-perftest` on its PATH and the checkout
    /// as `$CHECKOUT`. Returns its output.
    #[track_caller]
    pub fn shell(&self, script: &str) -> String {
        let programs = tempfile::tempdir().unwrap();
        symlink(env!("CARGO_BIN_EXE_launcher"), programs.path().join("hermit-perftest")).unwrap();
        let path = format!("{}:{}", programs.path().display(), std::env::var("PATH").unwrap());
        let mut command = Command::new("bash");
        tie_to_this_thread(&mut command).args(["-ec", script]).current_dir(self.folder());
        command.env("PATH", path).env("CHECKOUT", concat!(env!("CARGO_MANIFEST_DIR"), "/../.."));
        let mut running = Running::start(command);
        running.timeout *= 3;
        let outcome = running.finish();
        assert_eq!(outcome.status, 0, "{script}\n{}{}", outcome.output, outcome.remarks);
        outcome.output
    }

    pub fn start(&self, line: &str) -> Running {
        Running::start(self.command(line))
    }

    pub fn run(&self, line: &str) -> Outcome {
        self.start(line).finish()
    }

    #[track_caller]
    pub fn succeed(&self, line: &str) -> Outcome {
        let outcome = self.run(line);
        assert_eq!(outcome.status, 0, "{line}\n{}{}", outcome.output, outcome.remarks);
        outcome
    }
}

pub struct Running {
    process: Child,
    lines: Receiver<String>,
    remarks: Option<thread::JoinHandle<String>>,
    output: String,
    /// How long each wait may take.
    pub timeout: Duration,
}

impl Running {
    pub fn start(mut command: Command) -> Self {
        let mut process = command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let stdout = process.stdout.take().unwrap();
        let mut stderr = process.stderr.take().unwrap();
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            BufReader::new(stdout)
                .lines()
                .map_while(Result::ok)
                .try_for_each(|line| sender.send(line))
        });
        let remarks = thread::spawn(move || {
            let mut text = String::new();
            stderr.read_to_string(&mut text).unwrap();
            text
        });
        Self { process, lines, remarks: Some(remarks), output: String::new(), timeout: TIMEOUT }
    }

    pub fn id(&self) -> u32 {
        self.process.id()
    }

    /// Reads up to a line with `text`; returns false if the output ends first.
    fn read_until(&mut self, text: Option<&str>) -> bool {
        let deadline = Instant::now() + self.timeout;
        loop {
            match self.lines.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok(line) => {
                    self.output.extend([&line, "\n"]);
                    if text.is_some_and(|text| line.contains(text)) {
                        return true;
                    }
                }
                Err(mpsc::RecvTimeoutError::Disconnected) => return false,
                Err(mpsc::RecvTimeoutError::Timeout) => panic!("it hangs:\n{}", self.output),
            }
        }
    }

    #[track_caller]
    pub fn wait_for(mut self, text: &str) -> Self {
        if self.read_until(Some(text)) {
            self
        } else {
            panic!("no {text:?} in {:#?}", self.finish())
        }
    }

    /// A signal counts as status 128.
    pub fn finish(mut self) -> Outcome {
        self.read_until(None);
        let status = self.process.wait().unwrap().code().unwrap_or(128) as u8;
        let remarks = self.remarks.take().unwrap().join().unwrap();
        Outcome { status, output: std::mem::take(&mut self.output), remarks, ..Outcome::default() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}
