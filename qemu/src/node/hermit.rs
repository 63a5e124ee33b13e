//! The Hermit guest: one boot for one run, unless it is to stay up.

use anyhow::{Result, ensure};
use hermit_perftest_launch::{Job, Settings};
use hermit_perftest_outputs::WrongUsage;

use super::{Guest, Node, Stopped};
use crate::image;
use crate::spec::{Event, RunSpec, Sink, Workload};
use crate::vm::channel::{self, Channel};
use crate::vm::{Feature, Launch, Vm, backtrace, gdb, shared_memory};

/// QEMU's PVH firmware has 4 KiB for the command line.
const MAX_COMMAND_LINE: usize = 4000;
/// The loader refuses to boot with less memory.
const LEAST_MEMORY_MIB: u64 = 32;
const USUAL_MEMORY_MIB: u64 = 64;
/// A ConnectX-4's firmware borrows 50 MiB to start. Later cards and more QPs make it ask for more.
const LEAST_FIRMWARE_MIB: u64 = 64;
const USUAL_FIRMWARE_MIB: u64 = 256;

impl Guest {
    /// The MiB that Hermit takes for `workload`.
    pub(crate) fn hermit_memory_mib(&self, workload: &Workload) -> Result<u64> {
        let cards = self.functions.len() as u64 + u64::from(self.has_second_model(workload));
        // The kernel takes about 16 MiB and a tenth of the rest, and each thread's rings up to 6 MiB.
        let rings = 6 * workload.threads() as u64;
        let heap_mib = self.stays_up_with_mib.unwrap_or(workload.heap_mib());
        let needed = 20 + rings + 2 * u64::from(self.machine.cpus) + heap_mib * 9 / 8;
        self.machine.memory_for(
            "Hermit",
            LEAST_MEMORY_MIB + cards * LEAST_FIRMWARE_MIB,
            USUAL_MEMORY_MIB.max(needed) + cards * USUAL_FIRMWARE_MIB,
        )
    }

    fn has_second_model(&self, workload: &Workload) -> bool {
        self.second_plug.is_some()
            && self.machine.card.model_variant().is_some()
            && workload.job().is_some_and(Job::has_two_ports)
    }

    /// Returns QEMU's command without the image, and the settings of every run. With `records` the
    /// program marks its lines for the launcher.
    fn plan_hermit(&mut self, workload: &Workload, records: bool) -> Result<(Launch, Settings)> {
        let memory_mib = self.hermit_memory_mib(workload)?;
        let has_second_model = self.has_second_model(workload);
        let (mut launch, mut conditions) = self.launch(memory_mib)?;
        // Only the launcher pins a guest.
        conditions.extend(self.pinning.conditions().filter(|_| records));
        if let Some(plug) = self.second_plug.take_if(|_| has_second_model) {
            launch.add_model(&self.machine, memory_mib, plug);
        }
        let stay_up = self.stays_up_with_mib.is_some();
        Ok((launch, Settings { conditions, records, stay_up, ..self.settings.clone() }))
    }

    /// The QEMU command with which a person could make this run, from the image in `image_file`.
    pub(crate) fn hermit_command(&mut self, run: &RunSpec, image_file: &str) -> Result<String> {
        let (Launch { mut command, .. }, settings) = self.plan_hermit(&run.workload, false)?;
        let command_line = kernel_command_line(&settings, run)?;
        command.args(["-kernel", image_file, "-append", &command_line]);
        let words = [command.get_program()].into_iter().chain(command.get_args());
        Ok(shell_words::join(words.map(|word| word.to_string_lossy())))
    }
}

fn kernel_command_line(settings: &Settings, run: &RunSpec) -> Result<String> {
    let workload = &run.workload;
    let line = format!("{} {workload}", image::prefix(&run.settings(settings), workload)?);
    ensure!(
        line.len() <= MAX_COMMAND_LINE,
        WrongUsage(format!(
            "the guest's command line is over the limit of {MAX_COMMAND_LINE} bytes"
        ))
    );
    Ok(line)
}

/// Boots the image for a run, unless it has stayed up from the last.
pub struct HermitNode {
    guest: Guest,
    sink: Sink,
    running: Option<(Vm, Stopped, Settings)>,
}

impl HermitNode {
    pub(super) fn new(guest: Guest, sink: Sink) -> Self {
        Self { guest, sink, running: None }
    }
}

impl Node for HermitNode {
    fn start(&mut self, run: &RunSpec) -> Result<()> {
        let workload = &run.workload;
        if let Some((vm, _, settings)) = &mut self.running
            && settings.stay_up
            && vm.is_running()
        {
            let words = [run.settings(settings).to_words(), workload.guest_words()].concat();
            return vm.type_line(&serde_json::to_string(&words)?);
        }
        // The previous guest must release a card before the next one takes it.
        self.running = None;
        let (mut launch, settings) = self.guest.plan_hermit(workload, true)?;
        let mut command_line = kernel_command_line(&settings, run)?;
        launch.file("-kernel", image::image_for(workload))?;
        shared_memory::attach(&mut launch, workload)?;
        // Without the channel our programs print on the serial port, and the exit device has their
        // status.
        let is_app = workload.app().is_some();
        if is_app || launch.qemu.has(Feature::APP.parts) || !launch.has_exit_device() {
            let name = if is_app { Feature::APP.name } else { "exit status from a guest" };
            launch.qemu.check(&Feature { name, ..Feature::APP })?;
            Channel::attach(&mut launch, is_app, image::program_for(workload))?;
            command_line = format!("{} {command_line}", channel::KERNEL_WORD);
        }
        if self.guest.awaits_gdb {
            gdb::attach(
                &mut launch,
                image::program_for(workload),
                image::load_address(image::image_for(workload))?,
            )?;
        }
        launch.command.args(["-append", &command_line]);

        let stopped = Stopped::default();
        // Unmarked lines on the serial port are the loader's and the kernel's.
        let unmarked = |line| Event::Remark(backtrace::name_address(image::PROGRAM, line));
        let vm = self.guest.boot(launch, unmarked, stopped.filter(self.sink.clone()))?;
        self.running = Some((vm, stopped, settings));
        Ok(())
    }

    fn stop(&mut self) -> Result<()> {
        self.running.take().inspect(|(_, stopped, _)| stopped.set());
        Ok(())
    }
}
