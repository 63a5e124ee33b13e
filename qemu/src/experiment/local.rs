//! Pairs of guests on this host.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use hermit_perftest_launch::Settings;
use hermit_perftest_report::Comparison;

use super::site::{Footprint, Seat, Site, Traits, crowding, describe_hermit};
use crate::host::pinning::Pinning;
use crate::link::Wiring;
use crate::linux::{self, Recipe};
use crate::node::LinuxSoftware;
use crate::session::{LocalPair, Pair, Timeouts, Transcript, failure};
use crate::spec::{
    Accelerator, App, Card, Event, Idle, Kernel, Machine, Place, Role, System, Workload,
};
use crate::vm::model;
use crate::{host, image};

/// The bounds of the search for the least memory.
const LEAST_TRIED_MIB: u64 = 4;
const MOST_TRIED_MIB: u64 = 1024;

pub struct Local {
    machine: Machine,
    wiring: Wiring,
    idle: Idle,
    settings: Settings,
    /// `None` if no column is Linux.
    recipe: Option<Recipe>,
    heap_mib: u64,
    pinning: [Arc<Pinning>; 2],
    /// The user's program, if that is what runs.
    pub app: Option<Arc<App>>,
    /// The guests stay up between their runs, and idle without a timer tick.
    pairs: BTreeMap<PairKey, Pair>,
}

type PairKey = ((Place, Kernel, bool), bool);

fn key(Seat { system, is_twin }: Seat) -> PairKey {
    (system.node_kind(), is_twin)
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
        Self {
            machine,
            wiring,
            idle,
            settings,
            recipe,
            heap_mib,
            pinning,
            app: None,
            pairs: BTreeMap::new(),
        }
    }

    fn is_soft(&self) -> bool {
        self.machine.card.model_variant().is_none()
    }

    fn linux(&self) -> Option<LinuxSoftware<'_>> {
        let recipe = self.recipe.as_ref()?;
        let program = self.app.as_ref().map_or(linux::OWN_PROGRAM, |app| &app.linux_program);
        Some(LinuxSoftware { recipe, program, heap_mib: self.heap_mib })
    }

    fn boot(&self, system: System, machine: Machine, timeouts: Timeouts) -> Result<Pair> {
        LocalPair {
            systems: [system; 2],
            machine,
            settings: &self.settings,
            linux: [self.linux(); 2],
            debugged: None,
            capture: None,
            pinning: self.pinning.clone(),
            cable: self.wiring.cable()?,
            second_cable: self.wiring.second_cable()?,
            stays_up_with_mib: self.app.is_none().then_some(self.heap_mib),
            timeouts,
        }
        .boot()
    }

    fn pair_for(&mut self, seat: Seat) -> Result<&mut Pair> {
        if !self.pairs.contains_key(&key(seat)) {
            let pair = self.boot(seat.system, self.machine, Timeouts::LOCAL)?;
            self.pairs.insert(key(seat), pair);
        }
        Ok(self.pairs.get_mut(&key(seat)).expect("it has just been booted"))
    }

    /// Boots a new pair and runs `workload`. Returns the time from the client's power-on to its table's
    /// first row. Linux boots at once and Hermit when its run starts, so both spans count.
    fn boot_and_run(
        &self,
        system: System,
        workload: &Workload,
        machine: Machine,
        limit: Duration,
    ) -> Result<Duration> {
        let timeouts = Timeouts { node_boot: limit, hermit_boot: limit, ..Timeouts::LOCAL };
        let power_on = Instant::now();
        let mut pair = self.boot(system, machine, timeouts)?;
        let boot_time = power_on.elapsed();
        let mut first_row = None;
        let ends = pair.run([system; 2], workload, limit, |role, event| {
            if let (Role::Client, Event::Output(line)) = (role, event)
                && line.trim_start().starts_with(|letter: char| letter.is_ascii_digit())
            {
                first_row.get_or_insert_with(Instant::now);
            }
            Ok(())
        })?;
        if let Some(complaint) = failure(&ends, &Role::BOTH) {
            bail!(complaint);
        }
        let span = first_row.zip(ends[Role::Client as usize].start).map(|(end, start)| end - start);
        Ok(boot_time + span.context("it printed no result")?)
    }
}

/// The least number above `fails` for which `works` holds, to within a tenth. It holds for `enough`.
fn least(mut fails: u64, mut enough: u64, mut works: impl FnMut(u64) -> bool) -> u64 {
    while enough > (fails + 1).max(fails * 11 / 10) {
        let middle = (fails * enough).isqrt().max(fails + 1);
        *(if works(middle) { &mut enough } else { &mut fails }) = middle;
    }
    enough
}

impl Site for Local {
    fn traits(&self) -> Traits {
        Traits {
            idle: self.idle,
            // The floor recovers from no loss and no reordering.
            has_floor: self.is_soft()
                && self.wiring.impairments.loss + self.wiring.impairments.reordering == 0.0,
            is_on_hosts: false,
            is_on_cards: !self.is_soft(),
        }
    }

    fn describe(&self, comparison: &mut Comparison) -> Result<Vec<String>> {
        let Machine { accelerator, cpus, memory, card, ethernet_mtu, .. } = self.machine;
        let model = host::cpu_model();
        let cores = host::cores();
        let load = host::load();
        let memory = memory.map(|mib| format!(" and {mib} MiB")).unwrap_or_default();
        let (link, qemu) = match card {
            Card::Soft => ("modern virtio-net", self.machine.qemu()?),
            Card::SoftTransitional => ("transitional virtio-net", self.machine.qemu()?),
            Card::E1000e | Card::Igb => (card.name(), self.machine.qemu()?),
            _ => (&*format!("{} ({})", card.name(), self.machine.product.name()), model::qemu()?),
        };
        let version = &qemu.version;
        let vlan = self.settings.vlan.map(|id| format!(", VLAN {id}")).unwrap_or_default();
        for (name, value) in [
            ("Host", format!("{model}, {cores} cores, load {load:.1} at the start")),
            ("Guests", format!("QEMU {version}, {}, {cpus} vCPU{memory} each", accelerator.name())),
            (
                "Link",
                format!(
                    "{link} over {}, Ethernet MTU {ethernet_mtu}{vlan}",
                    self.wiring.describe()
                ),
            ),
            ("Hermit", describe_hermit()),
        ] {
            comparison.note(name, &value);
        }
        for (name, value) in self.recipe.iter().flat_map(Recipe::describe) {
            comparison.note(name, &value);
        }
        comparison
            .note("Governor", &host::governors().unwrap_or("none that the host shows".into()));
        if let [Some(server), Some(client)] = self.pinning.each_ref().map(|it| it.describe()) {
            comparison.note("Pinning", &format!("the server's {server}; the client's {client}"));
        } else {
            comparison.note("Pinning", "none");
        }
        if let Some(ns) = host::kvm_halt_poll_ns().filter(|_| accelerator == Accelerator::Kvm) {
            comparison.note(
                "Halting",
                &format!("KVM polls for up to {ns} ns before a halted CPU sleeps"),
            );
        }
        if card.is_intel() && self.machine.has_iommu {
            comparison.warn("QEMU translates this card's addresses for the same stack on Linux, and not for Hermit.");
        }
        comparison.warn(match (self.is_soft(), accelerator) {
            (true, Accelerator::Tcg) => "This is software RoCE, and mostly the emulator is timed.",
            (true, Accelerator::Kvm) => {
                "This is software RoCE; on a card the stacks are likely to tie."
            }
            (false, _) => "The card is a model in software, so these are no hardware figures.",
        });
        Ok(crowding("The host", cores, load, 2 * usize::from(cpus)))
    }

    /// Boots Linux now, so that a guest that cannot boot ends the comparison before it starts.
    fn open(&mut self, seats: &[Seat]) -> Result<()> {
        let mut of_linux = seats.iter().filter(|seat| seat.system.kernel == Kernel::Linux);
        of_linux.try_for_each(|&seat| self.pair_for(seat).map(drop))
    }

    fn run(
        &mut self,
        seat: Seat,
        workload: &Workload,
        silence: Duration,
    ) -> Result<[Transcript; 2]> {
        let outcome = self.pair_for(seat)?.run([seat.system; 2], workload, silence, |_, _| Ok(()));
        // Hermit ends after a failure or a user's program, and its cable with it.
        let has_failed =
            !outcome.as_ref().is_ok_and(|ends| !ends.iter().any(Transcript::has_failed));
        if (has_failed || self.app.is_some()) && seat.system.kernel == Kernel::Hermit {
            self.reboot(seat);
        }
        outcome
    }

    fn reboot(&mut self, seat: Seat) -> bool {
        self.pairs.remove(&key(seat));
        true
    }

    fn time_boot(&mut self, system: System, workload: &Workload) -> Result<Duration> {
        // The other tests' heap would only give it more memory to set up.
        let heap_mib = mem::replace(&mut self.heap_mib, workload.for_role(Role::Server).heap_mib());
        let time = self.boot_and_run(system, workload, self.machine, Timeouts::LOCAL.node_boot);
        self.heap_mib = heap_mib;
        time
    }

    fn footprint(
        &mut self,
        system: System,
        workload: &Workload,
        boot_time: Duration,
    ) -> Result<Footprint> {
        let limit = 3 * boot_time + Duration::from_secs(5);
        let works = |mib| {
            let machine = Machine { memory: Some(mib), is_memory_trial: true, ..self.machine };
            self.boot_and_run(system, workload, machine, limit).is_ok()
        };
        let least_memory = least(LEAST_TRIED_MIB, MOST_TRIED_MIB, works);
        ensure!(
            least_memory < MOST_TRIED_MIB,
            "it works with no memory below {MOST_TRIED_MIB} MiB"
        );
        let bytes = match system.kernel {
            Kernel::Hermit => image::image_for(workload).len(),
            Kernel::Linux => self.linux().context("there is no Linux")?.size(),
        };
        Ok(Footprint { least_memory, image: bytes as f64 / f64::from(1 << 20) })
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_least_memory_is_found_to_a_tenth_in_a_few_boots() {
        for needed in [5, 6, 32, 33, 170, 900] {
            let mut boots = 0;
            let found = super::least(4, 1024, |mib| {
                boots += 1;
                mib >= needed
            });
            assert!(
                (needed..=needed * 11 / 10).contains(&found) && boots <= 8,
                "{needed}: {found}"
            );
        }
    }
}
