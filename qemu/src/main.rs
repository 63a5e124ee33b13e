//! `hermit-perftest`. However it ends, its guests die with it.

use std::io;
use std::process::ExitCode;

use clap::Parser;
use hermit_perftest::WrongUsage;
use hermit_perftest::cli::Cli;
use hermit_perftest_bench::{FAILED, WRONG_USAGE};

fn main() -> ExitCode {
    ExitCode::from(hermit_perftest::execute(Cli::parse()).unwrap_or_else(|error| {
        // Whoever read the output, such as `head`, has had enough.
        if error
            .downcast_ref::<io::Error>()
            .is_none_or(|error| error.kind() != io::ErrorKind::BrokenPipe)
        {
            eprintln!("error: {error:#}");
        }
        if error.is::<WrongUsage>() { WRONG_USAGE } else { FAILED }
    }))
}
