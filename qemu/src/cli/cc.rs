//! `cc`: a C compiler for Hermit.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;

use anyhow::{Context, Result, ensure};
use clap::Args;

use crate::image::c_library;

#[derive(Args)]
#[command(disable_help_flag = true)]
pub struct Cc {
    /// gcc's arguments, such as `-O2 -o program program.c -libverbs`
    #[arg(value_name = "ARGS", allow_hyphen_values = true, trailing_var_arg = true)]
    arguments: Vec<OsString>,
}

/// Becomes gcc, and so returns only with an error.
pub fn run(Cc { arguments }: Cc) -> Result<u8> {
    ensure!(
        which::which("gcc").is_ok(),
        "there is no gcc; install it (`apt install gcc` or `dnf install gcc`)"
    );
    Err(c_library::compiler()?.args(arguments).exec()).context("cannot run gcc")
}
