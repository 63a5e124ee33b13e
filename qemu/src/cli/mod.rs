//! The commands: one file for each, with its arguments and what it prints.

mod app;
mod cache;
mod cc;
mod checks;
mod compare;
mod doctor;
mod fabric;
mod guests;
mod hosts;
mod image;
mod link;
mod node_list;
mod pair;
mod parse;
mod port;
mod presentation;
mod relay;
mod report;
mod run;
mod smoke;
mod values;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};
use hermit_perftest_common::{FAILED, WRONG_USAGE};
use hermit_perftest_outputs::WrongUsage;

use crate::host::vfio::{self, GUARDIAN_COMMAND};
use crate::remote::{AGENT_COMMAND, agent};
use crate::terminal::streams;

/// An RDMA benchmark that boots as a Hermit unikernel. With no command it runs `compare`.
///
/// PROGRAM and its FLAGS are perftest's, typed as on Linux: `ib_write_lat -s 8 -n 5000`.
/// `run PROGRAM --help` lists them.
#[derive(Parser)]
#[command(name = "hermit-perftest", version)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Boot one Hermit guest, relay its output and exit with its status
    Run(run::Run),
    /// Boot a server and a client on one link, and print the client's output
    Pair(pair::Pair),
    /// Run the same tests on a Hermit pair and a Linux pair, side by side
    Compare(Box<compare::Compare>),
    /// Measure every link among a set of nodes, and name the slow ones
    Fabric(Box<fabric::Fabric>),
    /// Check each verb between two guests, with data validation, for a CI system
    Smoke(smoke::Smoke),
    /// Render a stored result or a saved log, or compare two
    Report(report::Report),
    /// Write an image that boots by itself, in a hypervisor or on bare metal
    Image(image::Image),
    /// Compile and link C for Hermit, as in `make CC="hermit-perftest cc"`; --app takes the result
    Cc(cc::Cc),
    /// Say what this host has and lacks for each command
    Doctor(guests::Emulator),
    /// Show what has been downloaded and built, or delete it
    Cache(cache::Cache),
    #[command(name = AGENT_COMMAND, hide = true)]
    Agent,
    #[command(name = GUARDIAN_COMMAND, hide = true)]
    RestoreDriver { functions: Vec<String> },
}

impl Cli {
    /// Returns the exit status.
    fn execute(self) -> Result<u8> {
        match self.command.unwrap_or_else(|| Command::Compare(Parser::parse_from(["compare"]))) {
            Command::Run(arguments) => run::run(arguments),
            Command::Pair(arguments) => pair::run(arguments),
            Command::Compare(arguments) => compare::run(*arguments).map(|()| 0),
            Command::Fabric(arguments) => fabric::run(*arguments),
            Command::Report(arguments) => report::run(arguments),
            Command::Image(arguments) => image::run(arguments),
            Command::Cc(arguments) => cc::run(arguments),
            Command::Smoke(arguments) => smoke::run(arguments),
            Command::Doctor(emulator) => doctor::run(&emulator),
            Command::Cache(arguments) => cache::run(&arguments).map(|()| 0),
            Command::Agent => agent::run().map(|()| 0),
            Command::RestoreDriver { functions } => {
                vfio::restore_when_input_ends(&functions).map(|()| 0)
            }
        }
    }
}

/// The definition of the command line, for the man pages and the completions.
pub fn definition() -> clap::Command {
    <Cli as clap::CommandFactory>::command()
}

/// Carries out this process's command line.
pub fn main() -> ExitCode {
    let outcome = Cli::from_process().and_then(|cli| cli.map_or(Ok(0), Cli::execute));
    let mut status = outcome.unwrap_or_else(|error| {
        if !error.is::<streams::Unread>() {
            streams::eprint(format_args!("error: {error:#}"));
        }
        if error.is::<WrongUsage>() { WRONG_USAGE } else { FAILED }
    });
    if let Err(error) = streams::check() {
        streams::eprint(format_args!("error: {error}"));
        status = status.max(FAILED);
    }
    ExitCode::from(status)
}
