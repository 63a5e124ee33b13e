//! Pairs of guests on this host.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use hermit_perftest_launch::Settings;
use hermit_perftest_report::Comparison;

use super::site::{Site, Traits, crowding};
use crate::host;
use crate::host::pinning::Pinning;
use crate::link::Wiring;
use crate::linux::{self, Recipe};
use crate::node::LinuxSoftware;
use crate::session::{LocalPair, Pair, Transcript};
use crate::spec::{Accelerator, Card, Idle, Kernel, Machine, System, Workload};
use crate::vm::model;

pub struct Local {
    machine: Machine,
    wiring: Wiring,
    idle: Idle,
    settings: Settings,
    /// `None` if no column is Linux.
    recipe: Option<Recipe>,
    heap_mib: u64,
    pinning: [Arc<Pinning>; 2],
    /// The Linux guests stay up between their runs, and idle without a timer tick.
    linux: Option<Pair>,
}

impl Local {
    /// `heap_mib` is the heap that the largest test needs.
    pub fn new(
        machine: Machine,
        wiring: Wiring,
        idle: Idle,
        settings: Settings,
        recipe: Option<Recipe>,
        heap_mib: u64,
        pinning: [Arc<Pinning>; 2],
    ) -> Self {
        Self { machine, wiring, idle, settings, recipe, heap_mib, pinning, linux: None }
    }

    fn is_soft(&self) -> bool {
        self.machine.card.model_variant().is_none()
    }

    fn boot(&self, kernel: Kernel) -> Result<Pair> {
        let Self { machine, settings, recipe, heap_mib, .. } = self;
        let linux = recipe.as_ref().map(|recipe| LinuxSoftware {
            recipe,
            program: linux::OWN_PROGRAM,
            heap_mib: *heap_mib,
        });
        let (pinning, cable) = (self.pinning.clone(), self.wiring.cable()?);
        LocalPair {
            kernels: [kernel; 2],
            machine: *machine,
            settings,
            linux,
            capture: None,
            pinning,
            cable,
        }
        .boot()
    }
}

impl Site for Local {
    fn traits(&self) -> Traits {
        Traits {
            idle: self.idle,
            // The floor recovers from no loss and no reordering.
            has_floor: self.is_soft()
                && self.wiring.impairments.loss + self.wiring.impairments.reordering == 0.0,
            is_on_hosts: false,
            is_on_cards: false,
        }
    }

    fn describe(&self, comparison: &mut Comparison) -> Result<Vec<String>> {
        let Machine { accelerator, cpus, memory, card, ethernet_mtu, .. } = self.machine;
        let model = host::cpu_model();
        let cores = host::cores();
        let load = host::load();
        let memory = memory.map(|mib| format!(" and {mib} MiB")).unwrap_or_default();
        let kind = if card == Card::SoftTransitional { "transitional" } else { "modern" };
        let device = if self.is_soft() { "soft0" } else { card.name() };
        let mut version = self.machine.qemu()?.version.clone();
        if !self.is_soft() && model::qemu()?.version != version {
            version += &format!(" for Linux and {} for Hermit", model::qemu()?.version);
        }
        for (name, value) in [
            ("Host", format!("{model}, {cores} cores, load {load:.1} at the start")),
            ("Guests", format!("QEMU {version}, {}, {cpus} vCPU{memory} each", accelerator.name())),
            (
                "Link",
                format!(
                    "{kind} virtio-net over {}, Ethernet MTU {ethernet_mtu}",
                    self.wiring.describe()
                ),
            ),
            ("Hermit", format!("hermit-perftest {} on {device}", env!("CARGO_PKG_VERSION"))),
        ] {
            comparison.note(name, &value);
        }
        if let Some(recipe) = &self.recipe {
            comparison.note("Linux", &recipe.describe());
        }
        comparison
            .note("Governor", &host::governors().unwrap_or("none that the host shows".into()));
        if let [Some(server), Some(client)] = self.pinning.each_ref().map(|it| it.describe()) {
            comparison.note("Pinning", &format!("the server's {server}; the client's {client}"));
        } else if accelerator == Accelerator::Kvm {
            comparison.note("Pinning", "none");
        }
        if let Some(ns) = host::kvm_halt_poll_ns().filter(|_| accelerator == Accelerator::Kvm) {
            comparison.note(
                "Halting",
                &format!("KVM polls for up to {ns} ns before a halted CPU sleeps"),
            );
        }
        let has = |kernel| comparison.systems.iter().any(|column| column.system.kernel == kernel);
        comparison.warn(match (has(Kernel::Hermit) && has(Kernel::Linux), self.is_soft()) {
            (true, true) => {
                "This sets our software RoCE against Linux's; on a card a tie is likely."
            }
            (true, false) => {
                "Hermit drives a model of a card and Linux soft-RoCE; neither is a hardware figure."
            }
            (false, _) => "These are no hardware figures.",
        });
        if accelerator == Accelerator::Tcg {
            comparison.warn("Under TCG it is mostly the emulator that is timed.");
        }
        Ok(crowding("The host", cores, load, 2 * usize::from(cpus)))
    }

    fn open(&mut self) -> Result<()> {
        self.linux = self.recipe.as_ref().map(|_| self.boot(Kernel::Linux)).transpose()?;
        Ok(())
    }

    fn run(
        &mut self,
        system: System,
        workload: &Workload,
        silence: Duration,
    ) -> Result<[Transcript; 2]> {
        let pair = match (system.kernel, &mut self.linux) {
            (Kernel::Hermit, _) => &mut self.boot(Kernel::Hermit)?,
            (Kernel::Linux, Some(pair)) => pair,
            (Kernel::Linux, None) => self.linux.insert(self.boot(Kernel::Linux)?),
        };
        pair.run([system; 2], workload, silence, |_| Ok(()))
    }

    /// Drops the Linux guests after a failure, so that their next run boots them again.
    fn recover(&mut self, system: System) -> bool {
        self.linux.take_if(|_| system.kernel == Kernel::Linux);
        true
    }
}
