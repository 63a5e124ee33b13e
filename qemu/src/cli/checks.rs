//! Finds a wrong command line before anything boots.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use hermit_perftest_launch::Job;
use hermit_perftest_outputs::{self as outputs, Kind, WrongUsage};
use hermit_perftest_tools::Command;

use crate::spec::{Program, Role, Stack, System, Workload};
use crate::terminal::streams;

const NO_PEER: &str = "this program needs no peer; use `run`";

/// Checks a command that both ends will run. Returns the text to print if it asks for one, such as
/// the help, instead of a test.
pub fn check_for_pair(workload: &Workload, systems: &[System]) -> Result<Option<String>> {
    let usage = |message: &str| WrongUsage(message.into());
    let program =
        workload.words.first().and_then(|name| hermit_perftest_bench::Program::named(name));
    if let Some(program) = program {
        ensure!(program.has_peer(), usage(NO_PEER));
        ensure!(
            !(program.is_raw() && systems.iter().any(|system| system.stack == Stack::Linux)),
            usage("Linux's soft-RoCE has no raw Ethernet QPs")
        );
    }
    ensure!(
        !(workload.for_role(Role::Server).job().is_some_and(Job::has_two_ports)
            && systems.iter().any(|system| system.uses_vfio())),
        usage("a `linux-same-stack` guest has one port; leave out -O")
    );
    let is_stock = |system: &System| system.program == Program::Stock;
    ensure!(
        !(workload.names_a_tool() && systems.iter().any(is_stock)),
        usage("`linux` is stock perftest, which has no such program; use `linux-native`")
    );
    // If both ends are stock perftest, they check the flags themselves.
    if program.is_some() && systems.iter().all(is_stock) {
        let has_threads = workload.for_role(Role::Server).threads() > 1;
        ensure!(!has_threads, usage("stock perftest has no --threads; use `linux-native`"));
        return Ok(None);
    }
    for role in Role::BOTH {
        let workload = workload.for_role(role);
        workload.check()?;
        match workload.job() {
            Some(Job::Print(text)) => return Ok(Some(text.clone())),
            Some(job) if !job.has_peer() => bail!(usage(NO_PEER)),
            Some(job) if role == Role::Server && job.server().is_some() => {
                bail!(usage("leave out the server's address: the client gets it by itself"));
            }
            _ => {}
        }
    }
    Ok(None)
}

/// A guest never sees a configuration file, so the launcher must report what is wrong with one.
pub fn review_config(workload: &Workload) -> Result<()> {
    if workload.names_a_tool() {
        workload.check()?;
    }
    if let Some(note) = workload.tool().and_then(Command::unread_config) {
        streams::eprint(format_args!("note: {note}"));
    }
    Ok(())
}

/// Checks the files that a workload reads and writes, together with the command's own.
pub fn check_files(
    workload: &Workload,
    own_inputs: &[&Path],
    own_outputs: &[(&Path, Kind)],
) -> Result<()> {
    let inputs = Vec::from_iter(own_inputs.iter().copied().chain(workload.config_file()));
    let result = workload.json_file().map(|path| (Path::new(path), Kind::Result));
    let mut written = Vec::from_iter(own_outputs.iter().copied().chain(result));
    // Only the app knows what its shared file should contain, so that is not checked.
    let shared = workload.shared_file.as_deref().filter(|_| workload.tool().is_some());
    written.extend(shared.map(|path| (path, Kind::SharedMemory)));
    outputs::check(&inputs, &written)
}
