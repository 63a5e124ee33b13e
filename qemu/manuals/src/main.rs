//! `hermit-perftest-manuals DIR` writes man pages and completions below DIR, which stands for
//! `/usr/share`. Both come from the definitions that the programs parse with.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{Command, ValueHint};
use clap_complete::Shell;
use clap_mangen::roff::{Roff, roman};
use hermit_perftest::spec::Workload;
use hermit_perftest_launch::program_names;

const NATIVE: &str = "hermit-perftest-native";
const NATIVE_ABOUT: &str = "hermit-perftest's programs for Linux, on the devices of libibverbs";

fn write(path: PathBuf, contents: impl AsRef<[u8]>) -> Result<()> {
    fs::create_dir_all(path.parent().context("a file has a folder")?)?;
    fs::write(&path, contents).with_context(|| format!("cannot write {path:?}"))
}

fn write_completions(mut command: Command, share: &Path) -> Result<()> {
    let name = command.get_name().to_owned();
    for (shell, file) in [
        (Shell::Bash, format!("bash-completion/completions/{name}")),
        (Shell::Fish, format!("fish/vendor_completions.d/{name}.fish")),
        (Shell::Zsh, format!("zsh/vendor-completions/_{name}")),
    ] {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut command, &name, &mut script);
        // clap_complete spells a hyphen in the program's name in two ways, and bash then finds no flags.
        let [wrong, right] = ["__subcmd__", "__"].map(|hyphen| name.replace('-', hyphen));
        write(share.join(file), String::from_utf8(script)?.replace(&wrong, &right))?;
    }
    Ok(())
}

/// The programs have perftest's flags and not clap's, so their page is their help.
fn native_page() -> Result<String> {
    let mut page = Roff::new();
    page.control("TH", [NATIVE, "1"]);
    page.control("SH", ["NAME"]).text([roman(format!("{NATIVE} - {NATIVE_ABOUT}"))]);
    page.control("SH", ["SYNOPSIS"]).text([roman(format!("{NATIVE} PROGRAM [FLAGS] [SERVER]"))]);
    page.control("SH", ["DESCRIPTION"]).text([roman(
        "Through a link with a program's name it is that program. The folder \
         /usr/libexec/hermit-perftest/bin has such links; put it first on the PATH, and a script for \
         perftest runs these programs. hermit-perftest(1) boots them as a unikernel.",
    )]);
    for name in program_names() {
        let asked = Workload::from_line(&format!("{name} --help"));
        page.control("SH", [name]).control("nf", []);
        for line in asked.text_to_print().context("every program has a help")?.lines() {
            page.text([roman(line)]);
        }
        page.control("fi", []);
    }
    Ok(page.render())
}

fn main() -> Result<()> {
    let share = PathBuf::from(std::env::args_os().nth(1).context("name the folder to write to")?);
    let launcher = hermit_perftest::cli::definition();
    let pages = share.join("man/man1");
    write(pages.join(format!("{NATIVE}.1")), native_page()?)?;
    clap_mangen::generate_to(launcher.clone(), &pages)?;

    let flags = clap::Arg::new("flags").num_args(0..).value_hint(ValueHint::Hostname);
    let programs = program_names().map(|name| Command::new(name).arg(&flags));
    write_completions(
        Command::new(NATIVE).subcommands(programs).disable_help_subcommand(true),
        &share,
    )?;
    // A completion would offer the hidden commands too.
    let visible = launcher.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    write_completions(Command::new("hermit-perftest").version("").subcommands(visible), &share)
}
