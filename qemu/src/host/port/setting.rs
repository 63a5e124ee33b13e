//! One setting of a port, and how to bring it back.

use std::collections::HashMap;
use std::fmt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::files::ConfigFolder;
use super::tool::Tool;
use crate::host::sysfs::write;

#[derive(Clone, Serialize, Deserialize)]
enum Argument {
    Text(String),
    /// A lifetime, which keeps running while the port is away.
    SecondsUntil(SystemTime),
}

/// A call of one of the host's tools.
#[derive(Clone, Serialize, Deserialize)]
pub struct Command {
    tool: Tool,
    arguments: Vec<Argument>,
}

impl Command {
    pub fn new(tool: Tool, arguments: &[&str]) -> Self {
        Self { tool, arguments: Vec::new() }.with(arguments)
    }

    pub fn with(mut self, arguments: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.arguments.extend(arguments.into_iter().map(|it| Argument::Text(it.as_ref().into())));
        self
    }

    /// Adds `keyword` and a lifetime: what is left of `seconds` when the command runs.
    pub fn with_lifetime(self, keyword: &str, seconds: u32) -> Self {
        let mut command = self.with([keyword]);
        let end = SystemTime::now() + Duration::from_secs(seconds.into());
        command.arguments.push(Argument::SecondsUntil(end));
        command
    }

    fn run(&self) -> Result<()> {
        let spell = |argument: &Argument| match argument {
            Argument::Text(text) => text.clone(),
            Argument::SecondsUntil(end) => {
                end.duration_since(SystemTime::now()).unwrap_or_default().as_secs().to_string()
            }
        };
        self.tool.run(&Vec::from_iter(self.arguments.iter().map(spell))).map(drop)
    }
}

/// How a setting gets its old value back. For the first three variants, the file or command is
/// taken from the setting as read after the port returns, since names and numbers may have changed.
#[derive(Serialize, Deserialize)]
pub enum Restore {
    /// Write the value to this file.
    Write(PathBuf),
    /// Create this configfs folder, and write the value to the file that then appears.
    WriteInConfigfs(PathBuf, PathBuf),
    /// Run this with the value as its last argument.
    Set(Command),
    Run(Vec<Command>),
    /// The setting cannot be restored, so a port that has it is refused.
    Impossible,
}

#[derive(Serialize, Deserialize)]
pub struct Setting {
    /// Identifies the setting within its section.
    name: String,
    /// May be empty, as for an entry of a table.
    value: String,
    pub restore: Restore,
    /// A command to run before restoring, if the setting now has a different value.
    undo: Option<Command>,
    /// Whether `undo` also runs if the setting was not there before. Otherwise it is left to whoever
    /// made it, such as a DHCP client.
    is_removable: bool,
    /// After this time, the setting may be missing without that counting as a difference.
    expiry: Option<SystemTime>,
    /// Why the last try to restore it failed.
    failure: Option<String>,
}

impl Setting {
    pub fn new(name: impl Into<String>, value: impl Into<String>, restore: Restore) -> Self {
        Self {
            name: name.into(),
            value: value.into(),
            restore,
            undo: None,
            is_removable: false,
            expiry: None,
            failure: None,
        }
    }

    /// A setting that `command` restores.
    pub fn run(name: impl Into<String>, value: impl Into<String>, command: Command) -> Self {
        Self::new(name, value, Restore::Run(vec![command]))
    }

    pub fn impossible(name: impl Into<String>) -> Self {
        Self::new(name, "", Restore::Impossible)
    }

    pub fn undone_by(self, undo: Command) -> Self {
        Self { undo: Some(undo), ..self }
    }

    pub fn removable(self, is_removable: bool) -> Self {
        Self { is_removable, ..self }
    }

    pub fn expiring(self, seconds: Option<u32>) -> Self {
        // A lifetime is given in whole seconds, and the last one cannot be set.
        let end = |seconds: u32| Duration::from_secs(seconds.saturating_sub(2).into());
        Self { expiry: seconds.map(|seconds| SystemTime::now() + end(seconds)), ..self }
    }

    /// Marks a setting that the kernel shows only at times, so that it may be missing.
    pub fn optional(self) -> Self {
        self.expiring(Some(0))
    }

    /// Its value, if it has this name.
    pub fn value_if_named(&self, name: &str) -> Option<&str> {
        (self.name == name).then_some(&self.value)
    }

    /// Sets it apart from the same setting of another interface.
    pub fn of(self, interface: &str) -> Self {
        Self { name: format!("{interface}: {}", self.name), ..self }
    }

    fn has_expired(&self) -> bool {
        self.expiry.is_some_and(|expiry| expiry <= SystemTime::now())
    }

    fn apply(&self, current: Option<&Self>) -> Result<()> {
        if let Some(undo) = current.and_then(|current| current.undo.as_ref()) {
            undo.run()?;
        }
        if let Restore::Run(commands) = &self.restore {
            return commands.iter().try_for_each(Command::run);
        }
        match &current.context("the driver does not offer it")?.restore {
            Restore::Write(file) => write(file, &self.value),
            Restore::WriteInConfigfs(folder, file) => {
                let _folder = ConfigFolder::open(folder)?;
                write(file, &self.value)
            }
            Restore::Set(command) => command.clone().with([&self.value]).run(),
            Restore::Run(_) | Restore::Impossible => Ok(()),
        }
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(format!("{} {}", self.name, self.value).trim_end())
    }
}

fn by_name(settings: &[Setting]) -> HashMap<&str, &Setting> {
    settings.iter().map(|setting| (&*setting.name, setting)).collect()
}

/// The removable settings that exist now but were not saved.
fn surplus<'a>(saved: &[Setting], current: &'a [Setting]) -> Vec<&'a Setting> {
    let saved = by_name(saved);
    current.iter().filter(|it| it.is_removable && !saved.contains_key(&*it.name)).collect()
}

/// Changes `current` into `saved`, as far as it can.
pub fn restore(saved: &mut [Setting], current: &[Setting]) {
    for undo in surplus(saved, current).into_iter().flat_map(|setting| &setting.undo) {
        // If this fails, the later comparison reports the setting.
        _ = undo.run();
    }
    let current = by_name(current);
    for setting in saved {
        let current = current.get(&*setting.name).copied();
        if current.is_none_or(|current| current.value != setting.value) {
            setting.failure = setting.apply(current).err().map(|error| format!("{error:#}"));
        }
    }
}

/// A line for each difference.
pub fn differences(saved: &[Setting], current: &[Setting]) -> Vec<String> {
    let surplus = surplus(saved, current).into_iter().map(|setting| format!("{setting} is new"));
    let current = by_name(current);
    let describe = |setting: &Setting| {
        let Setting { name, value, failure, .. } = setting;
        let difference = match current.get(&**name) {
            None if setting.has_expired() => return None,
            None => format!("{setting} is missing"),
            Some(now) if now.value == *value => return None,
            Some(now) => format!("{name} was {value:?} and is {:?}", now.value),
        };
        Some(failure.iter().fold(difference, |line, failure| format!("{line}: {failure}")))
    };
    saved.iter().filter_map(describe).chain(surplus).collect()
}
