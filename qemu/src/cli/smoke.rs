//! `smoke`: a line for each verb, and an exit status.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use hermit_perftest_common::FAILED;
use hermit_perftest_outputs::{self as outputs, Kind};

use super::guests::{Guests, Linux};
use super::values::system_parser;
use crate::smoke::{self, Outcome, junit};
use crate::spec::System;
use crate::terminal::streams::print;

#[derive(Args)]
pub struct Smoke {
    /// What the server runs [default: hermit; linux if an option describes one]
    #[arg(long, value_name = "OS", value_parser = system_parser())]
    server: Option<System>,
    /// Also write the checks to this file, as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    #[command(flatten)]
    linux: Linux,
    #[command(flatten)]
    guests: Guests,
}

pub fn run(Smoke { server, junit, linux, guests }: Smoke) -> Result<u8> {
    outputs::check(&linux.inputs(), junit.as_deref().map(|path| (path, Kind::Junit)).as_slice())?;
    let usual = if linux.given().is_empty() { System::HERMIT } else { System::LINUX_STOCK };
    let server = server.unwrap_or(usual);
    let (mut machine, recipe) = guests.prepare(&[server, System::HERMIT], &linux, false)?;
    let wiring = guests.link.choose(&mut machine, false, None)?;
    let (idle, settings) = (guests.idle_among(2), guests.settings());

    let mut outcomes = Vec::new();
    smoke::Smoke { server, idle, machine, wiring, settings, recipe: recipe.as_ref() }.run(
        |outcome| {
            let Outcome { name, time, failure } = &outcome;
            let verdict = if failure.is_some() { "FAILED" } else { "ok" };
            print(format_args!("{verdict:<7}{:5.1} s  {name}", time.as_secs_f64()));
            failure
                .iter()
                .flat_map(|it| it.lines())
                .for_each(|line| print(format_args!("{:16}{line}", "")));
            outcomes.push(outcome);
        },
    );
    let failed = outcomes.iter().filter(|outcome| outcome.failure.is_some()).count();
    print(format_args!("{} passed, {failed} failed", outcomes.len() - failed));
    junit.map(|path| outputs::write(&path, junit::render(&outcomes))).transpose()?;
    Ok(if failed == 0 { 0 } else { FAILED })
}
