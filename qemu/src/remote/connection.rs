//! One ssh session or Slurm job step, which carries this program to a host and then talks to it there.

use std::collections::BTreeMap;
use std::io::Write;
use std::process::{ChildStdin, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result};

use super::AGENT_COMMAND;
use super::protocol::{self, HEARTBEAT, Order, Reply};
use crate::host::libraries::{self, LOADER};
use crate::host::process::{COPY_VARIABLE, Child, command_of};
use crate::sync::locked;

/// A host that has gone silent ends the session after a minute.
const SSH_OPTIONS: [&str; 7] =
    ["-T", "-o", "ConnectTimeout=20", "-o", "ServerAliveInterval=20", "-o", "RemoteCommand=none"];
/// One task with the whole node, beside whatever else the job runs there.
const SRUN_OPTIONS: [&str; 8] = [
    "--nodes=1",
    "--ntasks=1",
    "--ntasks-per-node=1",
    "--whole",
    "--overlap",
    "--mpi=none",
    "--unbuffered",
    "--quiet",
];
/// How long an agent gets to remove its files and exit.
const EXIT_TIMEOUT: Duration = Duration::from_secs(10);

/// The variable that has the login's PATH, which sudo replaces with its own.
pub const LOGIN_PATH: &str = "HERMIT_PERFTEST_LOGIN_PATH";

/// This program's name in the session's folder.
const PROGRAM: &str = "program";

/// How a host is reached.
#[derive(Clone)]
pub enum Login {
    /// By this ssh command and its arguments.
    Ssh(Vec<String>),
    /// By `srun`, within the allocation that this program runs in.
    Slurm,
}

impl Login {
    fn command(&self, host: &str, script: &str) -> Command {
        let shell = ["sh", "-c", script];
        let mut command;
        match self {
            Self::Ssh(ssh) => {
                command = command_of(ssh);
                command.args(SSH_OPTIONS).args(["--", host, &shell_words::join(shell)]);
            }
            Self::Slurm => {
                command = Command::new("srun");
                command.args(SRUN_OPTIONS).arg(format!("--nodelist={host}")).args(shell);
            }
        }
        command
    }

    /// What a message calls the connection.
    pub fn name(&self) -> &'static str {
        if let Self::Slurm = self { "job step" } else { "ssh session" }
    }
}

/// This program with its C library, and the script that starts it on a host.
pub struct Package {
    files: BTreeMap<String, Vec<u8>>,
    script: String,
}

impl Package {
    /// With `wants_root` the program runs under sudo, where that asks for no password.
    pub fn new(wants_root: bool) -> Result<Self> {
        let mut files = libraries::own()?;
        files.insert(
            PROGRAM.into(),
            fs::read("/proc/self/exe").context("cannot read this program, to copy it")?,
        );
        Ok(Self { script: script(&files, wants_root), files })
    }
}

/// What the host's shell runs. It cuts `files` from its input, and starts the agent on the C library
/// among them, so that the host's own does not matter. None of the user's text is in it; that all
/// goes as JSON.
fn script(files: &BTreeMap<String, Vec<u8>>, wants_root: bool) -> String {
    let total: usize = files.values().map(Vec::len).sum();
    let mut steps = vec![
        r#"folder=$(mktemp -d "${TMPDIR:-/var/tmp}/hermit-perftest.XXXXXX") || exit"#.into(),
        format!(r#"root=; if {wants_root} && [ "$(id -u)" -gt 0 ] && sudo -n true </dev/null 2>/dev/null; then root="sudo -n"; fi"#),
// Slurm kills all that is left of a step once its shell has ended, so the shell outwaits a signal.
"trap : HUP INT PIPE TERM".into(),
        r#"clean() { $root rm -rf "$folder"; }; trap clean EXIT"#.into(),
        // One `head` takes all, since some read ahead.
        format!(r#"head -c {total} >"$folder/all" || exit"#),
        r#"part() { tail -c "+$1" "$folder/all" | head -c "$2" >"$folder/$3" && chmod +x "$folder/$3" || exit; }"#.into(),
    ];
    let mut start = 1;
    for (name, contents) in files {
        steps.push(format!("part {start} {} {}", contents.len(), shell_words::quote(name)));
        start += contents.len();
    }
    steps.push(format!(
        r#"$root env {LOGIN_PATH}="$PATH" XDG_CACHE_HOME="$folder" {COPY_VARIABLE}="$folder/{PROGRAM}" "$folder/{LOADER}" --library-path '$ORIGIN' "$folder/{PROGRAM}" {AGENT_COMMAND}"#
    ));
    steps.join("; ")
}

pub struct Connection {
    process: Child,
    input: Option<Arc<Mutex<ChildStdin>>>,
}

fn send(input: &Mutex<ChildStdin>, order: &Order) -> std::io::Result<()> {
    protocol::send(&mut *locked(input), order)
}

impl Connection {
    /// Opens the session. The callback `hear` gets each reply, and `None` when the session ends.
    /// Send no order before [`Reply::Hello`], since the script's `head` might consume it.
    pub fn open(
        login: &Login,
        host: &str,
        package: &Package,
        hear: impl Fn(Option<Reply>) + Send + 'static,
    ) -> Result<Self> {
        let mut command = login.command(host, &package.script);
        let program = command.get_program().to_owned();
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        // If srun is killed, Slurm kills its step at once, and the host would be left without its card.
        let spawn = if let Login::Slurm = login { Child::spawn_untied } else { Child::spawn };
        let process = spawn(command)
            .with_context(|| format!("cannot run {}; install it", program.display()))?;
        let mut input = process.take_stdin().expect("it is a pipe");
        let output = process.take_stdout().expect("it is a pipe");
        thread::spawn(move || protocol::receive(output).map(Some).chain([None]).for_each(hear));
        // A write error is ignored: it shows as the end of the session.
        _ = package.files.values().try_for_each(|contents| input.write_all(contents));
        Ok(Self { process, input: Some(Arc::new(Mutex::new(input))) })
    }

    pub fn start_heartbeat(&self) {
        let input = self.input.as_ref().map(Arc::downgrade).unwrap_or_default();
        thread::spawn(move || {
            while input.upgrade().is_some_and(|input| send(&input, &Order::Heartbeat).is_ok()) {
                thread::sleep(HEARTBEAT);
            }
        });
    }

    /// Sends an order. A write error is ignored: it shows as the end of the session.
    pub fn send(&self, order: &Order) {
        self.input.iter().for_each(|input| _ = send(input, order));
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.input = None;
        self.process.finish_within(EXIT_TIMEOUT);
    }
}
