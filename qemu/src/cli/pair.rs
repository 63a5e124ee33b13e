//! `pair`: two guests on one link.

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use hermit_perftest_common::{FAILED, WRONG_USAGE};
use hermit_perftest_outputs::{Kind, WrongUsage};

use super::app::Ends;
use super::checks::{check_files, check_for_pair, review_config};
use super::guests::{Guests, Linux, PairPinning};
use super::relay::{Relay, ServerLines};
use super::values::system_parser;

use crate::link::capture::Capture;
use crate::linux;
use crate::node::LinuxSoftware;
use crate::output_folder::OutputFolder;
use crate::session::{LocalPair, Timeouts, Transcript, failure};
use crate::spec::{Kernel, Program, Role, Stack, System};
use crate::terminal::streams::{eprint, print};

const MESSAGE_STARTS: [&str; 4] = ["note:", "warning:", "error:", "connectx-model:"];

#[derive(Args)]
pub struct Pair {
    /// What the server runs
    #[arg(long, value_name = "OS", default_value = "hermit", value_parser = system_parser())]
    pub server: System,
    /// What the client runs
    #[arg(long, value_name = "OS", default_value = "hermit", value_parser = system_parser())]
    pub client: System,
    /// Record the link in this file
    #[arg(long, value_name = "FILE")]
    pub pcap: Option<PathBuf>,
    #[command(flatten)]
    ends: Ends,
    /// The server's program, if it is not that of --app
    #[arg(long, value_name = "DIR|FILE", requires = "app")]
    server_app: Option<PathBuf>,
    /// Let --app write files in its working directory, and put them in DIR/server and DIR/client
    #[arg(long, value_name = "DIR", requires = "app")]
    output_dir: Option<PathBuf>,
    /// Print the server's output too, each line after "server: "
    #[arg(long)]
    show_server: bool,
    /// Have this end wait for gdb, and print the command that attaches it
    #[arg(long, value_name = "END", num_args = 0..=1, require_equals = true, default_missing_value = "client")]
    gdb: Option<Role>,
    #[command(flatten)]
    linux: Linux,
    #[command(flatten)]
    pub guests: Guests,
    #[command(flatten)]
    pinning: PairPinning,
    /// The program and its flags, for both ends
    #[arg(value_name = "PROGRAM", required_unless_present = "app", trailing_var_arg = true)]
    pub command: Vec<String>,
}

pub fn run(arguments: Pair) -> Result<u8> {
    let idle = arguments.guests.idle_among(2);
    let systems = [arguments.server, arguments.client].map(|system| system.with_idle(idle));
    let has_our_drivers = systems.iter().any(|system| system.stack != Stack::Linux);
    let Pair { command, server_app, output_dir, gdb, .. } = &arguments;
    ensure!(
        gdb.is_none_or(|role| systems[role as usize].kernel == Kernel::Hermit),
        WrongUsage("--gdb is for an end that runs Hermit".into())
    );
    let workload =
        arguments.ends.workload(command, systems, server_app.as_ref(), output_dir.is_some())?;
    if workload.app().is_none()
        && let Some(text) = check_for_pair(&workload, &systems)?
    {
        print(text);
        return Ok(0);
    }
    let [server, client] = Role::BOTH.map(|role| workload.for_role(role));
    review_config(&client)?;
    check_files(
        &client,
        &arguments.linux.inputs(),
        arguments.pcap.as_deref().map(|path| (path, Kind::Pcap)).as_slice(),
    )?;
    if arguments.guests.idle.is_some() && !has_our_drivers {
        eprint("note: --idle has no effect on Linux's own stack");
    }

    arguments.linux.check_tuning_for(&server, arguments.guests.cpus)?;
    let (mut machine, recipe) = arguments.guests.prepare(&systems, &arguments.linux, false)?;
    let pinning = arguments.pinning.choose(&machine)?;
    let needs_queues = server.threads() > 1 && has_our_drivers;
    let wiring = arguments.guests.link.choose(&mut machine, needs_queues, pinning[0].io_cpu())?;
    let linux = [&server, &client].map(|end| {
        let program = end.app().map_or(linux::OWN_PROGRAM, |app| &app.linux_program);
        Some(LinuxSoftware {
            recipe: recipe.as_ref()?,
            program,
            heap_mib: client.heap_mib().max(server.heap_mib()),
        })
    });
    let capture = arguments.pcap.as_deref().map(Capture::start).transpose()?;
    let pipe = capture.as_ref().map(Capture::pipe_path).transpose()?;
    let [server_folder, client_folder] =
        Role::BOTH.map(|role| Some(output_dir.as_ref()?.join(role.to_string())));
    let mut server_folder = server_folder.map(OutputFolder::create).transpose()?;
    let mut server_lines = arguments.show_server.then(ServerLines::default);
    let mut relay = Relay::new(&client, client_folder)?;
    let observe = |role, event: &_| {
        if role == Role::Client {
            return relay.pass_on(event);
        }
        server_folder.iter_mut().for_each(|folder| folder.take(event));
        server_lines.iter_mut().for_each(|lines| lines.pass_on(event));
        Ok(())
    };
    let timeouts = match gdb {
        None => Timeouts::LOCAL,
        Some(Role::Client) => Timeouts::DEBUGGING,
        Some(Role::Server) => Timeouts { app_listen: Duration::MAX, ..Timeouts::DEBUGGING },
    };
    let transcripts = LocalPair {
        systems,
        machine,
        settings: &arguments.guests.settings(),
        linux,
        capture: pipe,
        pinning: pinning.clone(),
        cable: wiring.cable()?,
        second_cable: wiring.second_cable()?,
        stays_up_with_mib: None,
        timeouts,
        debugged: *gdb,
    }
    .boot()
    .and_then(|mut pair| pair.run(systems, &workload, Duration::MAX, observe));
    let mut files_are_whole =
        relay.finish() && server_folder.is_none_or(|folder| folder.is_whole());
    if let Some(Err(error)) = capture.map(Capture::finish) {
        eprint(format_args!("error: {error:#}"));
        files_are_whole = false;
    }

    let transcripts = transcripts?;
    let [server, client] = &transcripts;
    let is_app = workload.app().is_some();
    if server.status == Some(0) && !arguments.show_server {
        let is_shown = filter_for_server(client, arguments.client.program);
        for line in server.remarks.iter().filter(|line| is_app || is_shown(line)) {
            eprint(format_args!("server: {}", line.trim_start()));
        }
    }
    // The client's errors were relayed already, unless it had to be stopped.
    let roles = if client.status.is_some() { &[Role::Server][..] } else { &Role::BOTH };
    if let Some(complaint) = failure(&transcripts, roles) {
        eprint(format_args!("error: {complaint}"));
    }
    Ok(match [server.status, client.status] {
        [Some(0), Some(0)] if files_are_whole => 0,
        // An app defines its own exit statuses, so they are passed on, the client's first.
        [_, Some(status @ 1..)] | [Some(status @ 1..), _] if is_app => status,
        statuses if statuses.contains(&Some(WRONG_USAGE)) => WRONG_USAGE,
        _ => FAILED,
    })
}

/// Returns a filter for the server's standard error, which keeps the lines that add to what the
/// client has printed.
fn filter_for_server(client: &Transcript, client_program: Program) -> impl Fn(&str) -> bool {
    let is_exact = |line: &str| line.trim_start().starts_with("Exact");
    let says_sent = |line: &str| line.split([' ', ',', ':']).any(|word| word == "sent");
    // Stock perftest has no exact figures, and on an unreliable connection only the server knows
    // what arrived.
    let lacks_figures = client_program == Program::Stock
        || client.remarks.iter().any(|line| is_exact(line) && says_sent(line));
    let said: HashSet<_> = client.remarks.iter().map(String::as_str).collect();
    move |line| {
        let is_message = MESSAGE_STARTS.iter().any(|start| line.trim_start().starts_with(start));
        !said.contains(line) && (is_message || lacks_figures && is_exact(line))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_server_shows_its_messages_and_only_the_figures_that_the_client_lacks() {
        let exact = " Exact, 64 B, remote: 9 messages";
        let server = [exact, "note: both", "warning: 1 lost", " Conditions: halt"];
        let shown = |program, line: &str| {
            let remarks = vec!["note: both".into(), line.into()];
            let client = Transcript { remarks, ..Transcript::default() };
            let is_shown = filter_for_server(&client, program);
            Vec::from_iter(server.into_iter().filter(|line| is_shown(line)))
        };
        assert_eq!(shown(Program::Ours, " Exact, 64 B, local: 10 messages"), ["warning: 1 lost"]);
        assert_eq!(
            shown(Program::Ours, " Exact, 64 B, sent: 10 messages"),
            [exact, "warning: 1 lost"]
        );
        assert_eq!(shown(Program::Stock, ""), [exact, "warning: 1 lost"]);
    }
}
