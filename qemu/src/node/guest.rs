//! The virtual machine of one node, with its cards and its addresses.

use std::sync::Arc;

use anyhow::Result;
use hermit_perftest_launch::Settings;

use crate::host;
use crate::host::pinning::Pinning;
use crate::host::sysfs::Function;
use crate::host::vfio::Passthrough;
use crate::link::Plug;
use crate::spec::{Accelerator, Event, Machine, Sink};
use crate::vm::{Feature, Launch, Qemu, Vm, model};

/// What a Hermit guest and a Linux guest have in common.
pub struct Guest {
    /// Its CPUs, its memory and the kind of its emulated card.
    pub machine: Machine,
    /// Its addresses.
    pub settings: Settings,
    /// The link of its emulated card, if it has one. The first boot consumes it, unless it is a switch.
    pub plug: Option<Plug>,
    /// The link of a second ConnectX model, which a test on two ports gets.
    pub second_plug: Option<Plug>,
    /// Arguments for the ConnectX model, in place of those from the environment.
    pub model_options: Option<model::Options>,
    /// The host's PCI functions that it gets. VFIO must have them by the time that it boots.
    pub functions: Vec<Function>,
    /// The other members of their IOMMU groups, which VFIO must have too.
    pub companions: Vec<Function>,
    /// Whether Linux leaves its cards to our drivers.
    pub uses_vfio: bool,
    /// If Hermit is to stay up between runs, as Linux does: the heap that the largest one needs.
    pub stays_up_with_mib: Option<u64>,
    /// Whether Hermit waits for a debugger.
    pub awaits_gdb: bool,
    pub(crate) pinning: Arc<Pinning>,
}

impl Guest {
    /// A guest with no passed-through function, and no pinning.
    pub fn new(machine: Machine, settings: Settings, plug: Option<Plug>) -> Self {
        // The other emulated cards tell their driver the link's MTU.
        let ethernet_mtu = machine.card.is_intel().then_some(machine.ethernet_mtu);
        Self {
            machine,
            settings: Settings { ethernet_mtu: settings.ethernet_mtu.or(ethernet_mtu), ..settings },
            plug,
            second_plug: None,
            model_options: None,
            functions: Vec::new(),
            companions: Vec::new(),
            uses_vfio: false,
            stays_up_with_mib: None,
            awaits_gdb: false,
            pinning: Arc::default(),
        }
    }

    /// `None` if it gets no function of the host.
    pub(crate) fn passthrough(&self, memory_mib: u64) -> Result<Option<Passthrough>> {
        let pass = || {
            Qemu::selected()?.check(&Feature::PASSTHROUGH)?;
            let planned = Passthrough::new(
                self.functions.clone(),
                memory_mib,
                self.machine.memory.is_some(),
            )?;
            Ok(planned.with_companions(self.companions.clone()))
        };
        (!self.functions.is_empty()).then(pass).transpose()
    }

    /// Returns QEMU's command without the kernel, and the conditions that a report should list.
    pub(super) fn launch(&mut self, memory_mib: u64) -> Result<(Launch, Vec<(String, String)>)> {
        let passthrough = self.passthrough(memory_mib)?;
        let memory_mib = passthrough.as_ref().map_or(memory_mib, Passthrough::memory_mib);
        let plug = self.plug.take();
        self.plug = plug.as_ref().and_then(Plug::for_next_boot);
        let shares_memory = plug.as_ref().is_some_and(|plug| plug.link.shares_memory());
        let mut launch = self.machine.launch(memory_mib, plug)?;
        launch.command.args(passthrough.iter().flat_map(Passthrough::qemu_arguments));
        launch.command.args(self.pinning.qemu_arguments());
        if let Some((model, options)) = launch.models.first_mut().zip(self.model_options.take()) {
            model.options = options;
        }

        let mut conditions = vec![
            ("accelerator".into(), self.machine.accelerator.name().into()),
            ("guest_cpus".into(), self.machine.cpus.to_string()),
            ("host_cores".into(), host::cores().to_string()),
        ];
        conditions.extend(shares_memory.then(|| ("link".into(), "shared-memory".into())));
        if self.machine.accelerator == Accelerator::Kvm {
            conditions.extend(host::kvm_halt_poll_ns().map(|ns| ("halt_poll_ns".into(), ns)));
        }
        conditions.extend(passthrough.iter().flat_map(Passthrough::conditions));
        Ok((launch, conditions))
    }

    /// Boots the guest. `unmarked` turns a serial line that has no record mark into an event.
    pub(super) fn boot(
        &self,
        launch: Launch,
        unmarked: fn(String) -> Event,
        sink: Sink,
    ) -> Result<Vm> {
        let vm = Vm::start(launch, unmarked, sink)?;
        self.pinning.apply(vm.id(), &vm.model_ids(), self.machine.has_housekeeping_cpu.into())?;
        Ok(vm)
    }
}
