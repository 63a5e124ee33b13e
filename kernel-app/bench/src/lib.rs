//! perftest's programs over any verbs device: its flags, its handshake, its loops and its tables.
//!
//! The crate depends on no particular device or operating system. All memory is allocated before
//! the clock starts; the timed loops never allocate.
#![no_std]
#![deny(unsafe_code)]

extern crate alloc;

mod endpoint;
mod failure;
mod gids;
pub mod handshake;
mod layout;
mod loops;
pub mod options;
mod program;
mod raw;
mod report;
pub mod results;
mod session;
mod stats;
mod step;
mod threads;

mod watchdog;

use alloc::format;

use hermit_perftest_common::{Environment, FAILED, WRONG_USAGE};
use ibv_hermit::{Context, Device};
use ibv_hermit_hal::tcp::TcpError;
pub use layout::{CLIENT_STACK_LEN, memory_needed};
pub use program::{Metric, Program, Verb};
pub use threads::{RunThreads, Threads};

use crate::endpoint::Settings;
use crate::failure::{Failure, Situation};
use crate::handshake::CmChannel;
use crate::loops::Team;
use crate::options::Options;
use crate::report::{Counts, Devices, Report};
use crate::threads::Others;

/// Runs one side of a test and returns its exit status. `-O` takes the device's own second port.
pub fn run<D: Device>(options: &Options, environment: &Environment<'_, D>) -> u8 {
    let has_second = options.two_ports && environment.context.attributes().ports > 1;
    run_on(options, environment, &Others::of_ports(has_second.then_some(environment.context)))
}

/// As [`run`], but `-O` takes the port of `second`: each port of a ConnectX is a device of its own.
pub fn run_on_two_ports<D: Device>(
    options: &Options,
    environment: &Environment<'_, D>,
    second: &Context<D>,
) -> u8 {
    run_on(options, environment, &Others::of_ports(options.two_ports.then_some(second)))
}

/// As [`run`], on as many threads as `--threads` asks for.
pub fn run_on_threads<D>(
    options: &Options,
    environment: &Environment<'_, D>,
    threads: &Threads<'_, D>,
) -> u8
where
    D: Device<Cq: Send + Sync, Qp: Send + Sync, Srq: Send + Sync> + Send + Sync,
{
    let &Threads { contexts, run, rest } = threads;
    let fork =
        |team: &Team<'_, D>, lead: &mut dyn FnMut()| run(&|thread| team.follow(thread, rest), lead);
    run_on(options, environment, &Others { contexts, fork: Some(&fork) })
}

fn run_on<D: Device>(
    options: &Options,
    environment: &Environment<'_, D>,
    others: &Others<'_, D>,
) -> u8 {
    let contexts = || others.contexts.iter().chain([environment.context]);
    let keep_alive = || contexts().for_each(Context::progress);
    let counters = || port_counters(environment.context, others.contexts, options.port);
    let warnings = || contexts().flat_map(Context::warnings).collect();
    let devices = Devices { keep_alive: &keep_alive, counters: &counters, warnings: &warnings };
    let mut report = Report::new(options, environment, devices);
    let mut situation = Situation::default();
    let outcome = if let Err(failure) = report.check_counters() {
        Err(failure)
    } else if options.program.is_raw() {
        raw::run(options.clone(), environment, &mut report)
    } else if options.threads() > 1 + others.fork.map_or(0, |_| others.contexts.len()) {
        Err(Failure::Usage("this system runs a test on one thread; leave out --threads".into()))
    } else if options.clients > 1 {
        Err(Failure::Usage("this system serves one client; leave out --clients".into()))
    } else if options.two_ports && others.contexts.is_empty() {
        let name = environment.context.attributes().name;
        Err(Failure::Usage(format!(
            "{name} has one port, and there is no second device; leave out -O"
        )))
    } else if options.connectionless {
        session::listen(options.clone(), environment.context, &mut report)
    } else {
        run_with_handshake(options, environment, others, &mut report, &mut situation)
    };
    situation.counters = environment.context.counters();

    // If a device has failed, report that: any other error is only a consequence.
    let outcome = outcome
        .map_err(|failure| contexts().find_map(Context::failure).map_or(failure, Failure::Verbs));
    let outcome = outcome.and_then(|()| report.check_limits());
    let message = outcome.as_ref().err().map(|failure| failure.explain(options, &situation));
    report.finish(message.clone());
    if let Some(message) = message {
        environment.console.remark(&format!("error: {message}"));
    }
    match outcome {
        Ok(()) => 0,
        Err(Failure::Usage(_)) => WRONG_USAGE,
        Err(_) => FAILED,
    }
}

/// Adds up the devices that count for themselves. On Linux, all threads' contexts are one card.
fn port_counters<D: Device>(first: &Context<D>, others: &[Context<D>], port: u8) -> Counts {
    let is_apart =
        |it: &&Context<D>| !core::ptr::eq(it.device(), first.device()) && it.counters().is_some();
    let mut sums = Counts::new();
    for (name, count) in
        others.iter().filter(is_apart).chain([first]).flat_map(|it| it.port_counters(port))
    {
        *sums.entry(name).or_default() += count;
    }
    sums
}

fn run_with_handshake<D: Device>(
    options: &Options,
    environment: &Environment<'_, D>,
    others: &Others<'_, D>,
    report: &mut Report<'_>,
    situation: &mut Situation,
) -> failure::Result<()> {
    let context = environment.context;
    let open_channel = || {
        // Reports what the device cannot do before any problem with an address.
        Settings::new(context, others.second_port(options), options)?;
        CmChannel::new(context, options)
    };
    let channel: failure::Result<_> = options.cm_control.then(open_channel).transpose();
    let channel = channel?;
    let tcp = channel.as_ref().map_or(environment.tcp, |channel| channel);
    let outcome = session::run(
        options.clone(),
        &Environment { tcp, ..*environment },
        others,
        channel.as_ref(),
        report,
        situation,
    );
    let outcome =
        outcome.map_err(|failure| channel.as_ref().and_then(CmChannel::failure).unwrap_or(failure));
    situation.peer_has_left = situation.peer.is_some() && tcp.pending().is_err();
    situation.peer_is_silent = situation.peer.is_some() && tcp.pending() == Err(TcpError::Silent);
    tcp.close();
    outcome
}
