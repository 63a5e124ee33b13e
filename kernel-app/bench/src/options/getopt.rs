//! Splits a command line as `getopt_long` does, and applies each flag.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use super::flag::{Action, Flag};
use super::{Options, help};
use crate::handshake::PROTOCOL_VERSION;

/// Returns the text to print, if a flag asks for one instead of a test.
pub fn read(options: &mut Options, words: &[String]) -> Result<Option<String>, String> {
    let mut words = words.iter().map(String::as_str);
    let mut operands = Vec::new();
    while let Some(word) = words.next() {
        let mut found = Vec::new();
        if word == "--" {
            operands.extend(&mut words);
        } else if let Some(long) = word.strip_prefix("--") {
            let (name, attached) =
                long.split_once('=').map_or((long, None), |(name, value)| (name, Some(value)));
            found.push((find_long(name, options)?, attached));
        } else if let Some(cluster) = word.strip_prefix('-').filter(|cluster| !cluster.is_empty()) {
            split_cluster(cluster, options, &mut found)?;
        } else {
            operands.push(word);
        }
        for (flag, attached) in found {
            if let Some(text) = apply(flag, attached, &mut words, options)? {
                return Ok(Some(text));
            }
        }
    }
    options.server = match operands[..] {
        [] => None,
        [server] => Some(server.parse().map_err(|_| {
            format!("{server:?} is not a server address: give an IPv4 address, since a guest cannot look up names")
        })?),
        [first, second, ..] => return Err(format!("expected one server address, but found {first:?} and {second:?}")),
    };
    Ok(None)
}

fn unknown(spelling: &str, options: &Options) -> String {
    format!("unknown flag {spelling:?}; `{} --help` lists the flags", options.program)
}

fn find_long(name: &str, options: &Options) -> Result<&'static Flag, String> {
    if let Some(exact) = Flag::all().find(|flag| flag.long == name) {
        return Ok(exact);
    }
    let mut candidates: Vec<_> =
        Flag::all().filter(|flag| !name.is_empty() && flag.long.starts_with(name)).collect();
    // perftest's help spells this flag in one way and its parser in another; they are one flag.
    candidates.dedup_by(|second, first| {
        (first.long, second.long) == ("report-histogram", "report-histogrm")
    });
    match candidates[..] {
        [] => Err(unknown(&format!("--{name}"), options)),
        [only] => Ok(only),
        _ => {
            let names: Vec<_> = candidates.iter().map(|flag| flag.long).collect();
            Err(format!("--{name} is ambiguous: it could be --{}", names.join(", --")))
        }
    }
}

/// The rest of the cluster is the value of the first flag that takes one.
fn split_cluster<'a>(
    cluster: &'a str,
    options: &Options,
    found: &mut Vec<(&'static Flag, Option<&'a str>)>,
) -> Result<(), String> {
    let mut letters = cluster.chars();
    while let Some(letter) = letters.next() {
        let flag = Flag::all().find(|flag| flag.short == Some(letter));
        let flag = flag.ok_or_else(|| unknown(&format!("-{letter}"), options))?;
        if matches!(flag.action, Action::Value(..) | Action::Refuse) {
            found.push((flag, Some(letters.as_str()).filter(|rest| !rest.is_empty())));
            break;
        }
        found.push((flag, None));
    }
    Ok(())
}

fn apply<'a>(
    flag: &'static Flag,
    attached: Option<&'a str>,
    later_words: &mut impl Iterator<Item = &'a str>,
    options: &mut Options,
) -> Result<Option<String>, String> {
    let (name, program) = (flag.name(), options.program);
    let value = match (flag.action, attached) {
        (Action::Refuse, _) => return Err(format!("{name} is not supported: {}", flag.help)),
        (Action::Value(..), _) => {
            attached.or_else(|| later_words.next()).ok_or(format!("{name} needs a value"))?
        }
        (_, Some(_)) => return Err(format!("{name} takes no value")),
        (_, None) => "",
    };

    let applies = flag.programs.contains(program);
    if !applies && flag.exclusive {
        return Err(format!("{name} does not apply to {program}, only to {}", flag.programs));
    }
    // A flag without effect still has its value checked.
    let target = if applies { &mut *options } else { &mut options.clone() };
    match flag.action {
        Action::Switch(set) => set(target),
        Action::Value(_, set) => {
            set(target, value).map_err(|problem| format!("{name} {value:?}: {problem}"))?
        }
        Action::Help => return Ok(Some(help::usage(program))),
        Action::Version => return Ok(Some(format!("Version: {PROTOCOL_VERSION}"))),
        Action::Moot | Action::Refuse => {
            target.notes.push(format!("{name} has no effect: {}", flag.help))
        }
    }
    if applies {
        options.given.push(flag.long);
    } else {
        options.notes.push(format!("{name} has no effect on {program}"));
    }
    Ok(None)
}
