//! One real host, whose card goes to its own Linux, to a Linux guest and to Hermit in turn.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::ValueEnum;
use hermit_perftest_bench::FAILED;
use hermit_perftest_launch::{Cidr, Settings};
use hermit_perftest_report::{Kind, System};

use super::interface::Interface;
use super::native::Process;
use super::protocol::{Address, Facts, Stage, Wishes};
use crate::accelerator::{self, Accelerator};
use crate::compare::idle_policy;
use crate::linux::{self, LinuxGuest, Recipe};
use crate::machine::{Launch, Machine, qemu_version};
use crate::pair::{Os, Role};
use crate::vfio::{Function, Loan, Passthrough, Pin, Pinning};
use crate::vm::{Event, Sink, Vm};
use crate::workload::Workload;
use crate::{hermit, host};

/// What Linux lends to a ConnectX card's firmware, and takes for its queues.
const LINUX_DRIVER_MIB: u64 = 512;

/// Who is using the card. Each ends when it is dropped.
enum User {
    Process { _process: Process },
    Linux(LinuxGuest),
    Hermit { _vm: Vm },
}

pub struct Station {
    function: Function,
    interface: Interface,
    machine: Machine,
    linux_mib: u64,
    pinning: Pinning,
    equipment: Option<(Address, Recipe)>,
    user: Option<User>,
    loans: Vec<Loan>,
    is_changed: bool,
}

/// Our programs for Linux lie beside this one, in the session's own folder.
fn own_program() -> Result<String> {
    Ok(std::env::current_exe()?.with_file_name("native").to_string_lossy().into())
}

impl Station {
    /// Finds every obstacle that it can, and changes nothing.
    pub fn survey(wishes: Wishes) -> Result<(Self, Facts)> {
        let (load, qemu) = (host::load(), qemu_version()?);
        let function: Function = wishes.function.parse().map_err(anyhow::Error::msg)?;
        let wanted = wishes.accelerator.and_then(|name| Accelerator::from_str(&name, false).ok());
        let accelerator = accelerator::choose(wanted, &[Os::Hermit])?;
        let machine =
            Machine { cpus: wishes.cpus, memory: wishes.memory, ..Machine::plain(accelerator) };
        let linux_mib = linux::memory_mib(&machine, wishes.heap_mib, LINUX_DRIVER_MIB)?;
        let passthrough = Passthrough::new(vec![function], linux_mib, machine.memory.is_some())?;
        let problems = passthrough.problems(true);
        ensure!(problems.is_empty(), problems.join("\n  "));
        let interface = Interface::of(function)?;

        let mut perftest = String::new();
        for program in &wishes.programs {
            let output = Command::new(program).arg("--version").output();
            let output = output.with_context(|| {
                format!("the native runs need {program}; `apt install perftest`")
            })?;
            perftest = String::from_utf8_lossy(&output.stdout)
                .trim()
                .replace("Version:", ", perftest's protocol");
        }
        let pinning = Pinning::choose(&Pin::Auto, machine.cpus.into(), passthrough.numa_node())?;
        let (cores, model) = (host::cores(), function.connectx_model());
        let description = format!(
            "{}, {cores} cores, load {load:.1} at the start; Linux {}{perftest}; {} at {function} as {}; \
             QEMU {qemu}, {}, {} vCPU; pinned to CPU {}",
            host::cpu_model(),
            rustix::system::uname().release().to_string_lossy(),
            model.as_deref().unwrap_or("a card"),
            interface.name(),
            accelerator.name(),
            machine.cpus,
            pinning.list().unwrap_or("none".into()),
        );
        let (is_emulated, is_connectx) = (accelerator == Accelerator::Tcg, model.is_some());
        let (address, mtu) = (interface.address(), interface.mtu());
        let facts = Facts { description, cores, load, is_emulated, is_connectx, address, mtu };
        let (equipment, user, loans, is_changed) = (None, None, Vec::new(), false);
        Ok((
            Self {
                function,
                interface,
                machine,
                linux_mib,
                pinning,
                equipment,
                user,
                loans,
                is_changed,
            },
            facts,
        ))
    }

    pub fn equip(&mut self, address: Address, recipe: Recipe) -> Result<()> {
        fs::write(own_program()?, linux::OWN_PROGRAM)?;
        fs::set_permissions(own_program()?, PermissionsExt::from_mode(0o755))?;
        self.equipment = Some((address, recipe));
        Ok(())
    }

    fn equipment(&self) -> Result<&(Address, Recipe)> {
        self.equipment.as_ref().context("it has no guest yet")
    }

    fn settings(&self) -> Result<Settings> {
        let (address, prefix_len) = self.equipment()?.0;
        Ok(Settings { ip: Some(Cidr { address, prefix_len }), ..Settings::default() })
    }

    fn passthrough(&self, memory_mib: u64) -> Result<Passthrough> {
        Passthrough::new(vec![self.function], memory_mib, self.machine.memory.is_some())
    }

    fn launch(&self, passthrough: &Passthrough) -> Launch {
        let mut launch = self.machine.launch(passthrough.memory_mib(), None);
        launch.command.args(passthrough.qemu_arguments()).args(self.pinning.qemu_arguments());
        launch
    }

    /// A Linux guest tells `sink` when it is ready.
    pub fn enter(&mut self, stage: Stage, sink: Sink) -> Result<()> {
        (self.user, self.is_changed) = (None, true);
        if stage == Stage::Native {
            self.give_back()?;
            return self.interface.bring_up(self.equipment()?.0);
        }
        let passthrough = self.passthrough(self.linux_mib)?;
        if self.loans.is_empty() {
            self.loans = passthrough.borrow(true)?;
        }
        if stage == Stage::LinuxGuest {
            let ip = self.settings()?.ip_config(None).map_err(|error| anyhow!(error))?;
            let (launch, recipe) = (self.launch(&passthrough), &self.equipment()?.1);
            let guest = LinuxGuest::boot_on_card(launch, recipe, &ip, self.interface.mtu(), sink)?;
            self.pinning.apply(guest.id())?;
            self.user = Some(User::Linux(guest));
        }
        Ok(())
    }

    /// `new_sink` is not called if a Linux guest runs it.
    pub fn start(
        &mut self,
        system: &System,
        role: Role,
        mut words: Vec<String>,
        new_sink: impl FnOnce() -> Sink,
    ) -> Result<()> {
        let (workload, is_stock) = (Workload::new(words.clone()), system.kind == Kind::LinuxStock);
        if let Some(User::Linux(guest)) = &mut self.user {
            return match is_stock {
                true => guest.start(&workload, role),
                false => guest.start_native(&workload, role, &hermit::conditions(&self.machine)),
            };
        }
        let (sink, _) = (new_sink(), self.user.take());
        self.user = Some(if system.native {
            let device = self.interface.device().context("the card has lost its RDMA device")?;
            words.insert(1, format!("--ib-dev={device}"));
            words.splice(..0, (!is_stock).then(own_program).transpose()?);
            User::Process { _process: Process::start(&words, self.pinning.list(), role, sink)? }
        } else {
            let passthrough = self.passthrough(hermit::memory_mib(&self.machine, &workload, 1)?)?;
            let conditions = passthrough.conditions().into();
            let settings = Settings { idle: idle_policy(system), conditions, ..self.settings()? };
            let vm = hermit::start(
                self.launch(&passthrough),
                &self.machine,
                &settings,
                &workload,
                sink,
            )?;
            self.pinning.apply(vm.id())?;
            User::Hermit { _vm: vm }
        });
        Ok(())
    }

    /// Ends the program.
    pub fn stop(&mut self, new_sink: impl FnOnce() -> Sink) -> Result<()> {
        if let Some(User::Linux(guest)) = &mut self.user {
            return guest.interrupt();
        }
        new_sink()(Event::Finished(FAILED));
        self.user = None;
        Ok(())
    }

    fn give_back(&mut self) -> Result<()> {
        if !self.loans.drain(..).all(|mut loan| loan.give_back()) {
            bail!("{} is not back with its driver", self.function);
        }
        Ok(())
    }

    /// Leaves the host as it was found.
    pub fn restore(&mut self) -> Result<()> {
        self.user = None;
        if !std::mem::take(&mut self.is_changed) {
            return Ok(());
        }
        self.give_back()?;
        self.interface.restore()
    }
}

impl Drop for Station {
    fn drop(&mut self) {
        _ = self.restore();
    }
}
