//! The usual session: one server and one client.

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use hermit_perftest_launch::Settings;
use hermit_perftest_switch::{Protocol, Switch};

use super::{NodeId, Session, Timeouts, Transcript};
use crate::host::pinning::Pinning;
use crate::link::{Link, Plug};
use crate::node::{Guest, LinuxSoftware, NodeSpec};
use crate::spec::{
    Event, Idle, Kernel, Machine, Program, Role, RunSpec, Stack, System, Workload, mac_for,
};
use crate::terminal::progress;

/// Two nodes. Arrays of two are in the order of [`Role::BOTH`].
pub struct Pair {
    pub(crate) session: Session,
    pub(crate) nodes: [NodeId; 2],
    /// `None` is the server's usual address.
    pub(crate) server: Option<IpAddr>,
    /// The switch, if the two share their memory with one.
    pub(crate) switch: Option<Switch>,
}

impl Pair {
    /// Runs a command at both ends, as [`Session::run`] does. `observe` sees each end's events.
    pub fn run(
        &mut self,
        systems: [System; 2],
        workload: &Workload,
        silence: Duration,
        mut observe: impl FnMut(Role, &Event) -> Result<()>,
    ) -> Result<[Transcript; 2]> {
        if let Some(switch) = &self.switch {
            let uses_events = workload.for_role(Role::Server).options().is_some_and(|it| it.events);
            let halts = |system: &System| system.stack != Stack::Linux && system.idle == Idle::Halt;
            switch.set_guests_halt(uses_events || systems.iter().all(halts));
        }
        let runs = Role::BOTH.map(|role| {
            let workload = match self.server {
                Some(server) => workload.for_role_with(role, server),
                None => workload.for_role(role),
            };
            let system = systems[role as usize];
            let workload =
                if system.program == Program::Stock { workload.for_stock() } else { workload };
            (self.nodes[role as usize], RunSpec { system, role, workload })
        });
        let client = self.nodes[Role::Client as usize];
        let observe = |node, event: &Event| observe(Role::BOTH[usize::from(node == client)], event);
        let transcripts = self.session.run(&runs, silence, observe)?;
        Ok(transcripts.try_into().expect("there is one for each run"))
    }
}

/// Two guests on this machine, with a cable between them.
pub struct LocalPair<'a> {
    /// What each is to run.
    pub systems: [System; 2],
    /// The machine, which is the same for both guests.
    pub machine: Machine,
    /// The settings of both guests. Each also gets the address of its role.
    pub settings: &'a Settings,
    /// What each boots if it is Linux.
    pub linux: [Option<LinuxSoftware<'a>>; 2],
    /// The end that waits for a debugger.
    pub debugged: Option<Role>,
    /// Where to record the link.
    pub capture: Option<PathBuf>,
    /// The host's CPUs for each guest.
    pub pinning: [Arc<Pinning>; 2],
    /// Its ends. Only on a switch can a Hermit guest boot more than once.
    pub cable: [Link; 2],
    /// The ends for the second ports of `-O`.
    pub second_cable: [Link; 2],
    /// If Hermit is to stay up between runs: the heap that the largest one needs.
    pub stays_up_with_mib: Option<u64>,
    /// How long to wait for what.
    pub timeouts: Timeouts,
}

impl LocalPair<'_> {
    /// Returns once the Linux guests have booted.
    pub fn boot(mut self) -> Result<Pair> {
        let mut session = Session::new(self.timeouts);
        let mut nodes = Vec::new();
        let switch = match &self.cable[0] {
            Link::Switch(switch, Protocol::VhostUser) => Some(switch.clone()),
            _ => None,
        };
        let links = self.cable.into_iter().zip(self.second_cable);
        for (role, (link, second_link)) in Role::BOTH.into_iter().zip(links) {
            let address = role.address();
            let plug = Plug { link, mac: mac_for(address.address), capture: self.capture.take() };
            let settings = Settings { ip: Some(address), ..self.settings.clone() };
            let mut guest = Guest::new(self.machine, settings, Some(plug));
            guest.pinning = self.pinning[role as usize].clone();
            guest.second_plug = Some(Plug {
                link: second_link,
                mac: mac_for(address.second().address),
                capture: None,
            });
            guest.stays_up_with_mib = self.stays_up_with_mib;
            guest.awaits_gdb = self.debugged == Some(role);
            let spec =
                NodeSpec::of_guest(self.systems[role as usize], guest, self.linux[role as usize])?;
            nodes.push(session.add(format!("the {role}"), |sink| spec.create(sink))?);
        }
        let has_linux = self.systems.iter().any(|system| system.kernel == Kernel::Linux);
        let _progress = has_linux.then(|| progress::step("Booting Linux".into()));
        session.wait_until_ready()?;
        Ok(Pair { session, nodes: [nodes[0], nodes[1]], server: None, switch })
    }
}
