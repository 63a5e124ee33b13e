//! A program on the host's own Linux, which reports as a guest does.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use hermit_perftest_common::FAILED;
use hermit_perftest_launch::Settings;
use procfs::net::{TcpState, tcp, tcp6};
use procfs::process::{FDTarget, Process};

use super::Node;
use crate::host::process::{Child, command_of};
use crate::host::wait_until;
use crate::spec::{Event, Program, Role, RunSpec, SCATTER_VARIABLE, Sink};
use crate::vm::records::Decoder;

/// A stock server that listens by rdma_cm has no socket to detect, so it counts as ready after
/// this.
const CM_LISTEN_DELAY: Duration = Duration::from_secs(2);

/// A card of the host, by what drives it.
pub enum HostCard {
    /// Linux's driver.
    Linux {
        /// The RDMA device's name.
        device: String,
        /// The GID of the address under test, on RoCE.
        gid_index: Option<u8>,
        /// Whether the provider may put short messages in their CQEs.
        scatter_to_cqe: bool,
    },
    /// Our drivers, with these settings.
    Vfio(Box<Settings>),
}

/// What the host runs, and on what.
pub struct HostPrograms {
    /// The words that start our programs.
    pub ours: Vec<PathBuf>,
    /// The paths of stock perftest's programs, by name.
    pub stock: BTreeMap<String, PathBuf>,
    /// The card.
    pub card: HostCard,
    /// The CPUs that a guest would have, with commas between them.
    pub cpus: Option<String>,
}

/// Starts a process for each run.
pub struct ProcessNode {
    programs: HostPrograms,
    sink: Sink,
    running: Option<Arc<Child>>,
}

/// Whether the process has a listening TCP socket. Stock perftest's own message is no use: it comes
/// before the listen, and into a pipe only at exit.
fn listens(id: u32) -> bool {
    let sockets = [tcp(), tcp6()].into_iter().flatten().flatten();
    let listening: Vec<_> =
        sockets.filter(|it| it.state == TcpState::Listen).map(|it| it.inode).collect();
    let descriptors = Process::new(id as i32).and_then(|process| process.fd());
    let mut targets =
        descriptors.into_iter().flatten().flatten().map(|descriptor| descriptor.target);
    targets.any(|target| matches!(target, FDTarget::Socket(inode) if listening.contains(&inode)))
}

impl ProcessNode {
    pub(super) fn new(programs: HostPrograms, sink: Sink) -> Self {
        Self { programs, sink, running: None }
    }

    fn command(&self, run: &RunSpec) -> Result<Command> {
        let HostPrograms { ours, stock, card, cpus } = &self.programs;
        let words = run.workload.guest_words();
        let (name, arguments) = words.split_first().context("the command line is empty")?;
        let pinned = cpus.iter().flat_map(|cpus| ["taskset", "-c", cpus]);
        let mut start: Vec<_> = pinned.map(PathBuf::from).collect();
        match run.system.program {
            Program::Ours => {
                let settings = match card {
                    HostCard::Linux { .. } => vec!["--records".into()],
                    HostCard::Vfio(settings) => run.settings(settings).to_words(),
                };
                start.extend(ours.iter().cloned());
                start.extend(settings.iter().chain([name]).map(PathBuf::from));
            }
            Program::Stock | Program::App => {
                start.push(
                    stock.get(name).with_context(|| format!("{name} was not looked for"))?.clone(),
                );
            }
        }
        let mut command = command_of(&start);
        if let HostCard::Linux { device, gid_index, scatter_to_cqe } = card {
            let is_chosen = run.workload.job().is_some_and(|job| job.device().is_some());
            command.args((!is_chosen).then(|| format!("--ib-dev={device}")));
            // rdma_cm finds the GID by itself, and IPv6 has another.
            let takes_gid = run.workload.options().is_some_and(|it| {
                !it.program().is_raw()
                    && !["rdma_cm", "ipv6", "gid-index"].iter().any(|flag| it.was_given(flag))
            });
            command
                .args(gid_index.filter(|_| takes_gid).map(|index| format!("--gid-index={index}")));
            command.envs((!scatter_to_cqe).then_some((SCATTER_VARIABLE, "0")));
        }
        command.args(arguments);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        Ok(command)
    }
}

impl Node for ProcessNode {
    fn start(&mut self, run: &RunSpec) -> Result<()> {
        let command = self.command(run)?;
        let program = command.get_program().to_owned();
        let child =
            Child::spawn(command).with_context(|| format!("cannot run {}", program.display()))?;
        let child = self.running.insert(Arc::new(child)).clone();
        let output = child.take_stdout().expect("it is a pipe");
        let errors = child.take_stderr().expect("it is a pipe");
        // Our programs say by themselves when they listen.
        let is_watched = run.role == Role::Server && run.system.program == Program::Stock;
        let sink = self.sink.clone();
        thread::spawn(move || {
            let sink = &|event| sink(event);
            thread::scope(|scope| {
                let reader = scope.spawn(|| Decoder::new(Event::Output).relay(output, sink));
                scope.spawn(|| Decoder::new(Event::Remark).relay(errors, sink));
                if is_watched {
                    wait_until(CM_LISTEN_DELAY, || reader.is_finished() || listens(child.id()));
                    if !reader.is_finished() {
                        sink(Event::Listening);
                    }
                }
            });
            // Its output has ended, but it has not been waited for yet.
            child.cpu_time().inspect(|&time| sink(Event::CpuTime(time)));
            let code = child.wait().ok().and_then(|status| status.code());
            sink(Event::Finished(code.map_or(FAILED, |code| code as u8)));
        });
        Ok(())
    }

    fn stop(&mut self) -> Result<()> {
        self.running.take().inspect(|child| child.end());
        Ok(())
    }
}

impl Drop for ProcessNode {
    fn drop(&mut self) {
        _ = self.stop();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_owner_of_a_listening_socket_listens() {
        let _socket = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let mut other = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
        assert!(listens(std::process::id()) && !listens(other.id()));
        other.wait().unwrap();
    }
}
