//! Guests on this host's switch.

use std::net::Ipv4Addr;

use anyhow::Result;
use hermit_perftest_launch::{Cidr, Settings};
use hermit_perftest_report::Condition;
use hermit_perftest_switch::Switch;

use super::Machines;
use crate::experiment::{crowding, describe_hermit};
use crate::host;
use crate::link::{Link, Plug, Wiring};
use crate::linux::{self, Recipe};
use crate::node::{Guest, LinuxSoftware, Node, NodeSpec};
use crate::session::Timeouts;
use crate::spec::{Accelerator, Idle, Machine, Sink, Stack, System, mac_for};

pub struct LocalRack {
    pub guests: usize,
    pub machine: Machine,
    pub wiring: Wiring,
    pub switch: Switch,
    pub settings: Settings,
    /// `None` if no system is Linux.
    pub recipe: Option<Recipe>,
    /// The heap that a node needs at most.
    pub heap_mib: u64,
}

/// That of the guest of this index.
pub fn local_address(guest: usize) -> Ipv4Addr {
    (Cidr::SERVER.address.to_bits() + guest as u32).into()
}

impl Machines for LocalRack {
    fn describe(&self) -> (Vec<Condition>, Vec<String>) {
        let Machine { accelerator, card, cpus, .. } = self.machine;
        let (cores, load) = (host::cores(), host::load());
        let own = [
            ("Host", format!("{}, {cores} cores, load {load:.1} at the start", host::cpu_model())),
            ("Guests", format!("{}, {cpus} vCPU each, device {}", accelerator.name(), card.name())),
            ("Link", self.wiring.describe()),
            ("Hermit", describe_hermit()),
        ];
        let all = own.into_iter().chain(self.recipe.iter().flat_map(Recipe::describe));
        let mut caveats = crowding("The host", cores, load, self.guests * usize::from(cpus));
        caveats.extend((accelerator == Accelerator::Tcg).then(|| {
            "The guests are emulated, so it is mostly the emulator that is timed.".into()
        }));
        (all.map(|(name, value)| Condition { name: name.into(), value }).collect(), caveats)
    }

    fn is_on_cards(&self) -> bool {
        self.machine.card.model_variant().is_some()
    }

    fn timeouts(&self) -> Timeouts {
        // They all boot at once, and share the cores.
        let crowd = self.guests.div_ceil(2 * host::cores()) as u32;
        Timeouts {
            node_boot: Timeouts::LOCAL.node_boot * crowd,
            hermit_boot: Timeouts::LOCAL.hermit_boot * crowd,
            ..Timeouts::LOCAL
        }
    }

    fn create(&mut self, guest: usize, system: System, sink: Sink) -> Result<Box<dyn Node>> {
        self.switch.set_guests_halt(system.stack != Stack::Linux && system.idle == Idle::Halt);
        let address = local_address(guest);
        let plug = Plug {
            link: Link::Switch(self.switch.clone(), self.wiring.protocol),
            mac: mac_for(address),
            capture: None,
        };
        let settings =
            Settings { ip: Some(Cidr { address, ..Cidr::SERVER }), ..self.settings.clone() };
        let mut guest = Guest::new(self.machine, settings, Some(plug));
        guest.stays_up_with_mib = Some(self.heap_mib);
        let linux =
            |recipe| LinuxSoftware { recipe, program: linux::OWN_PROGRAM, heap_mib: self.heap_mib };
        NodeSpec::of_guest(system, guest, self.recipe.as_ref().map(linux))?.create(sink)
    }

    fn address(&self, guest: usize) -> Ipv4Addr {
        local_address(guest)
    }
}
