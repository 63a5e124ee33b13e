//! The options for a user's own program.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use hermit_perftest_outputs::WrongUsage;

use crate::image::AppSource;
use crate::spec::{Kernel, Program, Role, System, Workload};

/// What every command that takes a program has.
#[derive(Args)]
pub struct AppOptions {
    /// Run this in the benchmark's place: a crate's folder, or a file that `cc` has linked. The words that follow are its arguments
    #[arg(long, value_name = "DIR|FILE")]
    pub app: Option<PathBuf>,
    /// Give that program a variable; NAME alone passes this shell's on; may be repeated
    #[arg(long, value_name = "NAME=VALUE", requires = "app", value_parser = parse_variable)]
    pub env: Vec<String>,
}

/// What the commands with a server and a client have besides.
#[derive(Args)]
pub struct Ends {
    #[command(flatten)]
    pub options: AppOptions,
    /// The build of --app for Linux [default: a crate's own; for a file, the distribution's program of that name]
    #[arg(long, value_name = "FILE", requires = "app")]
    pub linux_app: Option<PathBuf>,
    /// More arguments for the server, split as a shell would. For --app, {server}, {client} and {server6} stand for the addresses
    #[arg(long, value_name = "WORDS", allow_hyphen_values = true)]
    pub server_args: Option<String>,
    /// The same for the client. It gets the server's address at the end, unless its words name an address in that way
    #[arg(long, value_name = "WORDS", allow_hyphen_values = true)]
    pub client_args: Option<String>,
}

fn parse_variable(text: &str) -> Result<String, &'static str> {
    let name = text.split('=').next().unwrap_or_default();
    let is_name = name.starts_with(|it: char| !it.is_ascii_digit())
        && name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_');
    match (is_name, std::env::var(name)) {
        (false, _) => Err("expected NAME=VALUE, with a name of letters, digits and _"),
        _ if text != name => Ok(text.into()),
        (_, Ok(value)) => Ok(format!("{name}={value}")),
        (_, Err(_)) => Err("this shell has no such variable; give NAME=VALUE"),
    }
}

impl AppOptions {
    /// `None` without `--app`.
    pub fn source(&self, has_output_folder: bool) -> Option<AppSource<'_>> {
        Some(AppSource {
            path: self.app.as_ref()?,
            for_linux: None,
            variables: &self.env,
            has_output_folder,
        })
    }
}

impl Ends {
    /// Builds the programs for the two `systems`. `server_app` is the server's own, if it has one.
    pub fn workload(
        &self,
        words: &[String],
        systems: [System; 2],
        server_app: Option<&PathBuf>,
        has_output_folder: bool,
    ) -> Result<Workload> {
        let takes_linux_app =
            |system: &System| system.kernel == Kernel::Linux && system.program != Program::Stock;
        ensure!(
            self.linux_app.is_none() || systems.iter().any(takes_linux_app),
            WrongUsage("--linux-app needs an end that is `linux-native`".into())
        );
        let mut workload = Workload::new(words.into());
        if let Some(source) = self.options.source(has_output_folder) {
            let source = AppSource { for_linux: self.linux_app.as_deref(), ..source };
            let (for_server, for_rest) = systems.split_at(server_app.is_some().into());
            workload = Workload::of_app(source.load(for_rest)?, words.into());
            workload.server_app =
                server_app.map(|path| AppSource { path, ..source }.load(for_server)).transpose()?;
        }
        for (role, text) in Role::BOTH.into_iter().zip([&self.server_args, &self.client_args]) {
            let words = shell_words::split(text.as_deref().unwrap_or_default());
            workload.words_of_ends[role as usize] =
                words.map_err(|error| WrongUsage(format!("--{role}-args: {error}")))?;
        }
        Ok(workload)
    }

    /// The options that were given, each with its value.
    pub fn given(&self) -> Vec<(&'static str, String)> {
        let shown = |path: &Option<PathBuf>| path.as_ref().map(|path| path.display().to_string());
        let all = [
            ("app", shown(&self.options.app)),
            ("linux-app", shown(&self.linux_app)),
            ("server-args", self.server_args.clone()),
            ("client-args", self.client_args.clone()),
        ];
        let given = all.into_iter().filter_map(|(flag, value)| Some((flag, value?)));
        given.chain(self.options.env.iter().map(|variable| ("env", variable.clone()))).collect()
    }
}
