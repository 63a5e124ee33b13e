//! The Hermit guest: one boot for one command.

use std::time::Duration;

use anyhow::{Result, ensure};
use hermit_perftest_launch::Settings;

use crate::machine::{Machine, Plug};
use crate::vm::{Event, Sink, Vm};
use crate::workload::Workload;
use crate::{WrongUsage, app, host, shared_memory};

/// The bootable image: an ELF file for `qemu-system-x86_64 -kernel`.
pub static IMAGE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/image.elf"));

/// A guest that has said nothing by now never will. A boot takes well under a second.
pub const BOOT_PATIENCE: Duration = Duration::from_secs(30);

/// QEMU's PVH firmware has 4 KiB for the command line.
const MAX_COMMAND_LINE: usize = 4000;
/// The loader refuses less.
const LEAST_MEMORY_MIB: u64 = 32;
const USUAL_MEMORY_MIB: u64 = 64;

/// The kernel takes about 16 MiB and a tenth of the rest, and the card's rings up to 6 MiB.
fn memory_needed(machine: &Machine, workload: &Workload) -> u64 {
    USUAL_MEMORY_MIB.max(26 + 2 * u64::from(machine.cpus) + workload.heap_mib() * 9 / 8)
}

/// What only the launcher knows about a measurement.
pub(crate) fn conditions(machine: &Machine) -> Vec<(String, String)> {
    let conditions = [
        ("accelerator", machine.accelerator.name().to_string()),
        ("guest_cpus", machine.cpus.to_string()),
        ("host_cores", host::cores().to_string()),
    ];
    conditions.into_iter().map(|(name, value)| (name.into(), value)).collect()
}

/// Boots the image, which runs `workload` and ends.
pub fn boot(
    machine: &Machine,
    plug: Option<Plug>,
    settings: &Settings,
    workload: &Workload,
    sink: Sink,
) -> Result<Vm> {
    let conditions = conditions(machine);
    let settings = Settings { records: true, conditions, ..settings.clone() };
    // The kernel splits its command line as a shell does, and gives the program all after `--`.
    let command_line = match workload.app() {
        Some(_) => format!(
            "{} -- {workload}",
            shell_words::join(app::kernel_words(&settings, workload.server())?)
        ),
        None => format!("-- {} {workload}", shell_words::join(settings.to_words())),
    };
    let too_long = || {
        WrongUsage(format!(
            "the guest's command line is over the limit of {MAX_COMMAND_LINE} bytes"
        ))
    };
    ensure!(command_line.len() <= MAX_COMMAND_LINE, too_long());

    let memory =
        machine.memory_for("Hermit", LEAST_MEMORY_MIB, memory_needed(machine, workload))?;
    let mut launch = machine.launch(memory, plug);
    launch.file("-kernel", workload.app().map_or(IMAGE, |app| &app.image))?;
    shared_memory::attach(&mut launch, workload)?;
    launch.command.args(["-append", &command_line]);
    if workload.app().is_some() {
        // It need not print anything, so there is no boot to wait for.
        sink(Event::Ready(String::new()));
        return Vm::start(launch, Event::Output, sink);
    }
    // Only the kernel and the panic handler print without a mark.
    Vm::start(launch, Event::Remark, sink)
}
