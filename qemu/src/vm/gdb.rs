//! `--gdb`: a guest that waits for a debugger. Its socket and its files are reached through the
//! launcher's folder in /proc, so nothing is left behind.

use std::os::fd::{IntoRawFd, OwnedFd};

use anyhow::Result;

use super::Launch;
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
    // The loader would overwrite an ordinary breakpoint, which under KVM is an instruction.
    let script = format!(
        "symbol-file -o {base:#x} {}\ntarget remote {}\nthbreak main\ncontinue\n",
        publish(memory_file(program)?),
        publish(handle)
    );
    eprint(format_args!(
        "The guest waits for a debugger. Run: gdb -x {}",
        publish(memory_file(script.as_bytes())?)
    ));
    Ok(())
}
