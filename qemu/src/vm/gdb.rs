//! `--gdb`: a guest that waits for a debugger. Its socket and its files are reached through the
//! launcher's folder in /proc, so nothing is left behind.

use std::os::fd::{IntoRawFd, OwnedFd};

use anyhow::{Context, Result};

use super::Launch;
use super::backtrace::Program;
use super::launch::memory_file;
use crate::link;
use crate::terminal::streams::eprint;

/// A path to a descriptor that stays open from now on.
fn publish(descriptor: OwnedFd) -> String {
    format!("/proc/{}/fd/{}", std::process::id(), descriptor.into_raw_fd())
}

/// Has the guest stop before its first instruction, and says how to go on. `base` is where the
/// loader will put `program`.
pub fn attach(launch: &mut Launch, program: &[u8], base: u64) -> Result<()> {
    let (listener, handle) = link::nameless_listener()?;
    let socket = format!("socket,id=gdb,server=on,wait=off,fd={}", launch.inherit(listener.into()));
    launch.command.args(["-chardev", &socket, "-gdb", "chardev:gdb", "-S"]);
    let symbols = Program::parse(program).context("cannot read the program's ELF file")?;
    let place = |address: u64| format!("*{:#x}", base.wrapping_add(address));
    let (entry, main) = (place(symbols.entry()), symbols.rust_main().map_or("main".into(), place));
    // The loader would overwrite an ordinary breakpoint, which under KVM is an instruction. And gdb
    // reads a function's code to find where its body starts, so the program must be loaded first.
    let script = format!(
        "symbol-file -o {base:#x} {}\ntarget remote {}\n\
         thbreak {entry}\ncontinue\ntbreak {main}\ncontinue\n",
        publish(memory_file(program)?),
        publish(handle)
    );
    eprint(format_args!(
        "The guest waits for a debugger. Run: gdb -x {}",
        publish(memory_file(script.as_bytes())?)
    ));
    Ok(())
}
