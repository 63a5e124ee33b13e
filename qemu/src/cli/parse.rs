//! The parsing that clap does not do: the arguments from PROGRAM on.

use anyhow::{Result, bail, ensure};
use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{ArgMatches, CommandFactory, FromArgMatches};

use super::guests::{Guests, MAX_CPUS};
use super::{Cli, Command};
use crate::spec::{Role, Workload};
use crate::terminal::streams;
use hermit_perftest_outputs::WrongUsage;

impl Cli {
    /// Reads this process's arguments. Returns `None` if they ask for the help or the version,
    /// which it prints. An error of clap's own ends the process.
    pub fn from_process() -> Result<Option<Self>> {
        let matches = match Self::command().try_get_matches() {
            Ok(matches) => matches,
            Err(error) if !error.use_stderr() => {
                streams::write_stdout(error.to_string().as_bytes());
                return Ok(None);
            }
            Err(error) => {
                if error.kind() == ErrorKind::MissingRequiredArgument
                    && let Ok(matches) = Self::command().ignore_errors(true).try_get_matches()
                {
                    refuse_misplaced_options(&matches)?;
                }
                // A program's messages advise `PROGRAM --help`.
                let words = std::env::args_os().skip(1).map(|word| word.display().to_string());
                if error.kind() == ErrorKind::InvalidSubcommand
                    && let Some(text) = Workload::new(words.collect()).text_to_print()
                {
                    streams::print(text);
                    return Ok(None);
                }
                error.exit()
            }
        };
        refuse_misplaced_options(&matches)?;
        let mut cli = Self::from_arg_matches(&matches)?;
        if let Some((_, arguments)) = matches.subcommand()
            && let Some(guests) = cli.guests()
            && arguments.value_source("cpus") == Some(ValueSource::DefaultValue)
        {
            guests.cpus = cpus_needed(&program_words(arguments))?;
        }
        if let (Some(Command::Fabric(fabric)), Some((_, arguments))) =
            (&mut cli.command, matches.subcommand())
        {
            let is_given = |id: &&clap::Id| {
                arguments.value_source(id.as_str()) == Some(ValueSource::CommandLine)
            };
            fabric.given = arguments.ids().filter(is_given).map(ToString::to_string).collect();
        }
        Ok(Some(cli))
    }

    fn guests(&mut self) -> Option<&mut Guests> {
        match self.command.as_mut()? {
            Command::Run(run) => Some(&mut run.guests),
            Command::Pair(pair) => Some(&mut pair.guests),
            Command::Compare(compare) => Some(&mut compare.guests),
            Command::Fabric(fabric) => Some(&mut fabric.guests),
            _ => None,
        }
    }
}

/// PROGRAM and its arguments. Empty with `--app`, whose arguments may be anything.
fn program_words(arguments: &ArgMatches) -> Vec<String> {
    if arguments.try_contains_id("app").unwrap_or(false) {
        return Vec::new();
    }
    let words = arguments.try_get_many::<String>("command").ok().flatten();
    words.into_iter().flatten().cloned().collect()
}

fn cpus_needed(words: &[String]) -> Result<u8> {
    // The server's name, if there is one, is not resolved yet.
    let without_last = &words[..words.len().saturating_sub(1)];
    let workloads = [
        Workload::new(words.into()),
        Workload::new(words.into()).for_role(Role::Server),
        Workload::new(without_last.into()),
    ];
    let options = workloads.iter().find_map(Workload::options);
    let highest = options.and_then(|options| options.pinned_cpus().last().copied()).unwrap_or(0);
    ensure!(
        highest < MAX_CPUS.into(),
        WrongUsage(format!(
            "--pin_cores names CPU {highest}, and a guest has at most CPUs 0 to {}; `run --pin` chooses among the host's",
            MAX_CPUS - 1
        ))
    );
    Ok((highest + 1).max(options.map_or(1, |options| options.threads())) as u8)
}

/// Refuses a launcher option that comes after PROGRAM. It would go to the program, which could only
/// report it as unknown.
fn refuse_misplaced_options(matches: &ArgMatches) -> Result<()> {
    let Some((name, arguments)) = matches.subcommand() else { return Ok(()) };
    let words = program_words(arguments);
    let Some((program, flags)) = words.split_first() else { return Ok(()) };
    if Workload::new(words.clone()).job().is_some() {
        return Ok(());
    }
    let help = Workload::new(vec![program.clone(), "--help".into()]);
    let help = help.text_to_print().unwrap_or_default();
    let is_the_programs = |flag: &str| help.split([' ', '=', ',', '\n']).any(|word| word == flag);

    let cli = Cli::command();
    let options = cli.find_subcommand(name).into_iter().flat_map(clap::Command::get_arguments);
    for option in options.filter_map(|option| Some(format!("--{}", option.get_long()?))) {
        let is_given = flags.iter().any(|flag| flag.split('=').next() == Some(&option));
        if is_given && !is_the_programs(&option) {
            bail!(WrongUsage(format!(
                "{option} is an option of `{name}`, so it goes before the program: `{name} {option} ... {program} ...`"
            )));
        }
    }
    Ok(())
}
