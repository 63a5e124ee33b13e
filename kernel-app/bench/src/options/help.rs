//! The table of flags as `--help` and as Markdown.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use super::flag::{Action, Flag};
use super::refused;
use crate::program::Program;

fn synopsis(flag: &Flag) -> String {
    let short = flag.short.map(|short| format!("-{short}, ")).unwrap_or_default();
    match flag.action {
        Action::Value(name, _) => format!("{short}--{}={name}", flag.long),
        _ => format!("{short}--{}", flag.long),
    }
}

fn description(flag: &Flag) -> String {
    match flag.action {
        Action::Moot => format!("No effect: {}", flag.help),
        _ => flag.help.into(),
    }
}

pub fn usage(program: Program) -> String {
    let mut lines = Vec::from(["Usage:".into()]);
    lines.extend(match (program.has_peer(), program.is_raw()) {
        (false, _) => [format!("  {program} [FLAGS]"), String::new()],
        (true, true) => [
            format!("  {program} --server [FLAGS]"),
            format!("  {program} --client -E MAC [FLAGS]\n"),
        ],
        (true, false) => [
            format!("  {program} [FLAGS]          wait for a client"),
            format!("  {program} [FLAGS] SERVER   connect to the server at this IPv4 address\n"),
        ],
    });
    lines.push("Flags, with their defaults in brackets:".into());
    for flag in Flag::all().filter(|flag| flag.programs.contains(program)) {
        let indent = if flag.short.is_some() { "" } else { "    " };
        lines.push(format!(
            "  {:<30} {}",
            format!("{indent}{}", synopsis(flag)),
            description(flag)
        ));
    }
    lines.join("\n")
}

/// Every flag, accepted or refused, as two Markdown tables.
pub fn flag_reference() -> String {
    let mut text = String::from("| Flag | Programs | Meaning (default) |\n|---|---|---|\n");
    for flag in Flag::all().filter(|flag| !matches!(flag.action, Action::Refuse)) {
        text +=
            &format!("| `{}` | `{}` | {} |\n", synopsis(flag), flag.programs, description(flag));
    }
    text += "\n| Refused | Because |\n|---|---|\n";
    for group in refused::FLAGS.chunk_by(|one, next| one.help == next.help) {
        let names: Vec<_> = group.iter().map(|flag| format!("`{}`", flag.name())).collect();
        text += &format!("| {} | {} |\n", names.join(", "), group[0].help);
    }
    text
}
