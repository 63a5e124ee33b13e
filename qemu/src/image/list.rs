//! A list of commands for the loader's monitor, checked here since a rack is slow to reboot.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use hermit_perftest_launch::{SELF_TEST, Settings};
use hermit_perftest_outputs::WrongUsage;

use crate::spec::Workload;

/// The loader has 32 KiB, which a built-in list shares with the help and the settings.
const MAX_LEN: usize = 24 * 1024;
const MAX_FILE_LEN: u64 = 1 << 20;
/// The monitor's own word, before a command or at the end of the list.
pub const REPEAT: &str = "repeat";

/// Checks a command of our programs, and returns it with its server's address in place of a name.
fn settle(words: &[String]) -> Result<String> {
    let (_, program) = Settings::parse(words).map_err(WrongUsage)?;
    let settings = shell_words::join(&words[..words.len() - program.len()]);
    let workload = Workload::resolved(program)?;
    if program.first().is_none_or(|name| name != SELF_TEST) {
        workload.check()?;
    }
    Ok(format!("{settings} {workload}").trim_start().into())
}

/// One line as the monitor takes it; empty for a comment. An app's arguments are its own.
pub fn line(words: &[String], is_app: bool) -> Result<String> {
    let command = |words| if is_app { Ok(shell_words::join(words)) } else { settle(words) };
    let Some((first, rest)) = words.split_first() else { return Ok(String::new()) };
    match (first.as_str(), rest) {
        (REPEAT | "reboot" | "help", []) => Ok(first.clone()),
        (REPEAT, _) => Ok(format!("{REPEAT} {}", command(rest)?)),
        ("set", _) => {
            let others = if is_app { &[] } else { Settings::parse(rest).map_err(WrongUsage)?.1 };
            ensure!(
                others.is_empty(),
                WrongUsage("`set` takes only settings, such as --vlan 7".into())
            );
            Ok(shell_words::join(words))
        }
        _ => command(words),
    }
}

fn parse(text: &str, is_app: bool) -> Result<String> {
    ensure!(!text.contains('\0'), "it is not plain text; save it as UTF-8");
    let mut list = String::new();
    let mut has_ended = false;
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\u{a0}', " ");
    for (text, number) in text.split(['\n', '\r']).zip(1..) {
        let settled =
            shell_words::split(text).map_err(Into::into).and_then(|words| line(&words, is_app));
        let settled = settled.with_context(|| format!("line {number}"))?;
        if settled.is_empty() {
            continue;
        }
        ensure!(
            !has_ended,
            "line {number} comes after a `repeat` or `reboot`, and would never run"
        );
        has_ended = settled.starts_with(REPEAT) || settled == "reboot";
        list.extend([&settled, "\n"]);
        ensure!(
            list.len() <= MAX_LEN,
            "from line {number} on it is over the limit of {MAX_LEN} bytes"
        );
    }
    if ["", "repeat\n"].contains(&&*list) {
        bail!("it has no command");
    }
    Ok(list)
}

/// The checked list in a file, without its comments.
pub fn read(path: &Path, is_app: bool) -> Result<String> {
    let read = || {
        let mut bytes = Vec::new();
        File::open(path)?.take(MAX_FILE_LEN + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= MAX_FILE_LEN, "it is over the limit of {MAX_FILE_LEN} bytes");
        parse(&String::from_utf8_lossy(&bytes), is_app)
    };
    read().map_err(|error| WrongUsage(format!("--commands: {}: {error:#}", path.display())).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_as_editors_save_it_is_the_clean_one() {
        let clean = "set --vlan 7\n--idle halt ib_write_bw -s 4K 192.0.2.1\nrepeat ib_read_lat\n";
        let saved = "\u{feff}# Gr\u{fffd}n\r\nset  --vlan 7\r\n\r\n\t--idle halt ib_write_bw -s\u{a0}4K 192.0.2.1 # why\r repeat ib_read_lat";
        assert_eq!([parse(clean, false).unwrap(), parse(saved, false).unwrap()], [clean; 2]);
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        for (text, words) in [
            ("ib_write_bw\n\nib_write_bw --sise 8", "line 3: unknown flag"),
            ("--vlan 5000 ib_write_bw", "line 1: --vlan"),
            ("ib_write_bw 'open", "line 1: missing closing quote"),
            ("set ib_write_bw", "only settings"),
            ("repeat ib_write_bw\nib_read_bw", "line 2 comes after"),
            ("# nothing\nrepeat", "no command"),
            ("i\0b\0", "save it as UTF-8"),
            (&"ib_write_bw\n".repeat(3000), "line 2049 on it is over"),
        ] {
            let error = format!("{:#}", parse(text, false).unwrap_err());
            assert!(error.contains(words), "{error}");
        }
    }
}
