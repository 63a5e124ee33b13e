//! One real host, whose card goes to its own Linux, to a Linux guest and to Hermit in turn.

use std::net::Ipv4Addr;

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use hermit_perftest_launch::{Cidr, Settings};

use super::agent::Host;
use super::card;
use super::native::{check, own_command};
use super::perftest::Perftest;
use super::protocol::{Address, Card, Facts, Requirements, Survey};
use crate::host::pinning::Pinning;

use crate::host;
use crate::host::sysfs::{CardName, Function};
use crate::host::vfio::{Loan, Passthrough};
use crate::linux::{self, Recipe};
use crate::node::{Guest, HostCard, HostPrograms, LinuxSoftware, Node, NodeSpec};
use crate::session::accelerator::{self, Trial};
use crate::spec::{Accelerator, Event, Machine, Place, Sink, System};
use crate::vm::{Feature, Qemu};

pub struct LendingHost {
    function: Function,
    /// The other ports of its IOMMU group.
    companions: Vec<Function>,
    card: Card,
    scatter_to_cqe: bool,
    perftest: Perftest,
    machine: Machine,
    /// The heap that the largest test needs.
    heap_mib: u64,
    pinning: Arc<Pinning>,
    /// Its address, its gateway and any Linux guest.
    equipment: Option<(Address, Option<Ipv4Addr>, Option<Recipe>)>,
    /// The node that currently owns the card.
    node: Option<Box<dyn Node>>,
    /// Dropped after `node`, since the card can be given back only when the node has ended.
    loan: Option<Loan>,
    /// Whether VFIO has the card.
    is_lent: bool,
    /// Why a restore has failed. After that the host is left alone.
    damage: Option<String>,
}

fn guest_on(function: Function, machine: Machine, settings: Settings) -> Guest {
    let mut guest = Guest::new(machine, settings, None);
    guest.functions.push(function);
    guest
}

impl LendingHost {
    /// Checks the host without changing it.
    pub fn find(card: &CardName, requirements: &Requirements, survey: &mut Survey) -> Option<Self> {
        let Requirements { cpus, memory, heap_mib, has_iommu, scatter_to_cqe, .. } = *requirements;
        let function = check(survey, card.find())?;
        let companions = function.companions();
        let load = host::load();
        let qemu = check(survey, Qemu::select(requirements.qemu.as_deref()));
        let chosen = qemu.and_then(|qemu| {
            check(survey, qemu.check(&Feature::PASSTHROUGH));
            has_iommu.then(|| check(survey, qemu.check(&Feature::IOMMU)));
            check(survey, accelerator::choose(requirements.accelerator, &[Trial::Hermit]))
        });
        // Falls back to TCG, since the other checks do not depend on the accelerator.
        let machine = Machine {
            cpus,
            memory,
            has_iommu,
            ..Machine::plain(chosen.unwrap_or(Accelerator::Tcg))
        };
        let linux_mib = check(
            survey,
            guest_on(function, machine, Settings::default()).linux_memory_mib(heap_mib),
        );
        let passthrough =
            Passthrough::new(vec![function], linux_mib.unwrap_or(0), memory.is_some());
        let passthrough = check(survey, passthrough)?.with_companions(companions.clone());
        survey.obstacles.extend(passthrough.problems(true));
        survey.changes = passthrough.changes();
        if function.folder().exists() {
            survey.card = check(survey, card::describe(function, requirements.vlan));
        }
        let perftest = check(survey, Perftest::find(requirements));
        let pinning =
            check(survey, Pinning::choose(&requirements.pin, cpus.into(), passthrough.numa_node()));

        let found = Self {
            function,
            companions,
            card: survey.card.clone()?,
            scatter_to_cqe,
            perftest: perftest?,
            machine,
            heap_mib,
            pinning: Arc::new(pinning?),
            equipment: None,
            node: None,
            loan: None,
            is_lent: false,
            damage: None,
        };
        survey.facts = Some(found.facts(&qemu?.version, load));
        Some(found)
    }

    fn facts(&self, qemu: &str, load: f64) -> Facts {
        let Self { function, machine, .. } = self;
        let cores = host::cores();
        let description = format!(
            "{}, {cores} cores; Linux {}{}; {} at {function} as {}; \
             QEMU {qemu}, {}, {} vCPU; pinned to CPU {}",
            host::cpu_model(),
            rustix::system::uname().release().to_string_lossy(),
            self.perftest.describe().map(|it| format!(", {it}")).unwrap_or_default(),
            function.connectx_model().as_deref().unwrap_or("a card"),
            function.interfaces().join(", "),
            machine.accelerator.name(),
            machine.cpus,
            self.pinning.list().unwrap_or("none".into()),
        );
        Facts { description, cores, load, is_emulated: machine.accelerator == Accelerator::Tcg }
    }
}

impl Host for LendingHost {
    fn equip(&mut self, address: Address, gateway: Option<Ipv4Addr>, recipe: Option<Recipe>) {
        self.equipment = Some((address, gateway, recipe));
    }

    fn create_node(&mut self, system: System, sink: Sink) -> Result<()> {
        self.node = None;
        let needs_driver = system.place == Place::Host && !system.uses_vfio();
        // All that use VFIO hand the card to each other, with no return to its driver between them.
        if needs_driver || !self.is_lent {
            self.restore()?;
        }
        let (address, gateway, recipe) =
            self.equipment.as_ref().context("it has no address yet")?;
        let ip = Some(Cidr { address: address.0, prefix_len: address.1 });
        let Self { card: Card { vlan, ref fabric, .. }, scatter_to_cqe, .. } = *self;
        let settings = fabric.complete(Settings {
            ip,
            gateway: *gateway,
            vlan,
            scatter_to_cqe,
            ..Settings::default()
        });
        let ethernet_mtu = settings.ethernet_mtu.unwrap_or(self.machine.ethernet_mtu);
        let machine = Machine { ethernet_mtu, ..self.machine };
        let mut guest = guest_on(self.function, machine, settings.clone());
        guest.pinning = self.pinning.clone();
        guest.companions = self.companions.clone();
        guest.stays_up_with_mib = Some(self.heap_mib);
        if needs_driver {
            self.loan.insert(Loan::take(&[self.function])?).save()?;
            card::bring_up(self.function, &self.card, *address)?;
        } else if !self.is_lent {
            let passthrough = guest.passthrough(guest.linux_memory_mib(self.heap_mib)?)?;
            self.loan = passthrough.map(|it| it.borrow(true)).transpose()?;
            self.is_lent = true;
        }
        let spec = if system.place == Place::Host {
            let card = if needs_driver {
                HostCard::Linux {
                    device: self
                        .function
                        .rdma_device()
                        .context("the card has lost its RDMA device")?,
                    gid_index: card::gid_index(self.function, address.0),
                    scatter_to_cqe,
                }
            } else {
                let vfio = vec![self.function.to_string()];
                HostCard::Vfio(Settings { vfio, records: true, ..settings }.into())
            };
            let stock = self.perftest.paths.clone();
            NodeSpec::Process(HostPrograms {
                ours: own_command()?,
                stock,
                card,
                cpus: self.pinning.list(),
            })
        } else {
            let linux = |recipe| LinuxSoftware {
                recipe,
                program: linux::OWN_PROGRAM,
                heap_mib: self.heap_mib,
            };
            NodeSpec::of_guest(system, guest, recipe.as_ref().map(linux))?
        };
        if !self.node.insert(spec.create(sink.clone())?).needs_to_boot() {
            sink(Event::Ready);
        }
        Ok(())
    }

    fn node(&mut self) -> Result<&mut Box<dyn Node>> {
        self.node.as_mut().context("it has no node")
    }

    fn restore(&mut self) -> Result<()> {
        self.node = None;
        self.is_lent = false;
        if let Some(Err(error)) = self.loan.take().as_mut().map(Loan::restore) {
            self.damage = Some(format!("{error:#}"));
        }
        self.damage.clone().map_or(Ok(()), |damage| bail!(damage))
    }
}
