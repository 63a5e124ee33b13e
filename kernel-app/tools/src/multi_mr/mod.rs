//! `multi_mr`: many separate regions at each side, and one RDMA write each way through every one.

mod messages;
mod ping_pong;

use alloc::string::String;
use alloc::vec::Vec;
use alloc::{format, vec};

use hermit_perftest_common::values::{number, set, size};
use hermit_perftest_common::{DEFAULT_PORT, Setting};
use ibv_hermit::Device;
use serde::Serialize;

use self::messages::Findings;
use self::ping_pong::{ALIGNMENT, PingPong};
use crate::control::Control;
use crate::failure::{Failure, Result};
use crate::flags::{Flag, Tool, switch, value};
use crate::report::{Port, Report};

/// A region's handle, both sides' keys and the device's record of it.
const BYTES_PER_REGION: u64 = 384;

#[derive(Clone, Debug)]
pub struct Options {
    count: u32,
    size: u32,
    verify: bool,
    verbose: bool,
    tcp_port: u16,
}

impl Default for Options {
    fn default() -> Self {
        Self { count: 2, size: 4096, verify: false, verbose: false, tcp_port: DEFAULT_PORT }
    }
}

impl Tool for Options {
    const NAME: &str = "multi_mr";
    const ABOUT: &str =
        "Registers many regions at each side, and plays one RDMA write each way through every one.";
    const HAS_PEER: bool = true;

    #[rustfmt::skip]
    fn flags() -> Vec<Flag<Self>> {
        vec![
            value("c count", "N", "Regions at each side (2)",
                |o, v| set(&mut o.count, number(v, 1..=1_000_000u32))),
            value("S size", "BYTES", "Size of each (4096)",
                |o, v| set(&mut o.size, size(v))),
            switch("v verify", "Write a pattern that differs for each region, and check it",
                |o| o.verify = true),
            switch("V verbose", "Print a line for each region",
                |o| o.verbose = true),
            value("p port", "PORT", "TCP port on which the keys are swapped (18515)",
                |o, v| set(&mut o.tcp_port, number(v, 1..=u16::MAX))),
        ]
    }
}

impl Options {
    pub fn memory_needed(&self) -> u64 {
        let each = u64::from(self.size).next_multiple_of(ALIGNMENT as u64) + BYTES_PER_REGION;
        (u64::from(self.count) + 1) * each
    }
}

#[derive(Serialize)]
struct Results<'a> {
    regions: u32,
    size: u32,
    verify: bool,
    seconds: f64,
    local: &'a Findings,
    remote: Option<&'a Findings>,
}

pub fn run<D: Device>(options: &Options, port: &Port, report: &mut Report<'_, D>) -> Result<()> {
    let Options { count, size, verify, .. } = options.clone();
    let clock = report.context().device();
    if size > port.attributes.max_message {
        let limit = port.attributes.max_message;
        return Err(Failure::Usage(format!("-S {size} is over the device's limit of {limit}")));
    }
    // Before the connection, so that neither side waits while the other registers.
    let mut game = PingPong::new(options, port, report)?;
    let control = Control::open(options.tcp_port, report)?;
    let peer = messages::agree(&control, options, &game.connection.address)?;
    report.condition(Setting::Peer, control.peer);
    report.condition(Setting::Mtu, game.connection.connect(&peer)?.bytes());
    report.banner(&format!("{count} regions of {size} bytes at each side"));
    // Whoever has the peer's keys knows that its queue pair is ready.
    let targets = messages::swap_keys(&control, game.addresses(), size)?;

    let start = clock.now();
    let played = game.run(&targets, &control, report);
    let seconds = report.seconds(clock.now() - start);
    if played.is_ok() {
        game.verify_all(control.is_client, report);
    }
    if let Err(failure) = &played {
        game.findings.gave_up = true;
        game.findings.problem = Some(failure.explain(options.memory_needed()));
    }
    let local = &game.findings;
    let sent = game.findings.send(&control);
    let outcome = played.and_then(|()| {
        if game.early_findings.is_none() {
            game.early_findings = Some(sent.and_then(|()| Findings::receive(&control))?);
        }
        Ok(())
    });
    let remote = game.early_findings.as_ref();
    if !control.is_client {
        control.linger();
    }

    // Prints only after the run, since the console would slow the round trips.
    if options.verbose {
        game.print_regions(&targets, report);
    }
    report.results(&Results { regions: count, size, verify, seconds, local, remote });
    let sides = [Some(("this side", local)), remote.map(|remote| ("the peer", remote))];
    for (side, findings) in sides.into_iter().flatten() {
        let Findings { remote_writes, damaged_regions, .. } = findings;
        let checked = match damaged_regions {
            _ if !verify => "contents not checked".into(),
            0 if !findings.gave_up => format!("{count} regions verified"),
            _ => format!("{damaged_regions} regions damaged"),
        };
        report.line(&format!("At {side}: {remote_writes} remote writes, {checked}"));
    }
    outcome?;
    report.line(&format!("{count} round trips in {:.3} msec", seconds * 1e3));
    let problems: Vec<_> = sides
        .into_iter()
        .flatten()
        .filter_map(|(side, findings)| problem(side, findings, count))
        .collect();
    if problems.is_empty() { Ok(()) } else { Err(problems.join("; ").into()) }
}

fn problem(side: &str, findings: &Findings, count: u32) -> Option<String> {
    let detail = findings.problem.as_deref().unwrap_or("it gave no details");
    match *findings {
        Findings { gave_up: true, .. } => Some(format!("{side} gave up: {detail}")),
        Findings { damaged_regions: damaged @ 1.., .. } => {
            Some(format!("{side} found {damaged} of {count} regions damaged: {detail}"))
        }
        Findings { remote_writes, .. } => (remote_writes != count)
            .then(|| format!("{side} counted {remote_writes} writes instead of {count}")),
    }
}
