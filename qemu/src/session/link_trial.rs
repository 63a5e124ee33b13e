//! Whether a QEMU can do the shared-memory link. Some have vhost-user and crash on it under
//! emulation, as soon as a card has MSI-X, so only a boot decides.

use std::time::Duration;

use anyhow::{Result, ensure};
use hermit_perftest_launch::{Cidr, Settings};
use hermit_perftest_switch::Protocol;

use super::verdict::Verdict;
use super::{Session, Timeouts};
use crate::link::{Link, Plug, Wiring};
use crate::node::{Guest, NodeSpec};
use crate::spec::{Accelerator, Machine, Role, RunSpec, System, Workload, mac_for};
use crate::vm::{Feature, Qemu};

/// Each crash lands in the host's log, but a trial may also have failed because the host was busy.
const FAILURE_LIFETIME: Duration = Duration::from_secs(3600);
/// The shortest command that starts the card.
const COMMAND: &str = "mr_reg";

/// Checks the selected QEMU. Unless `afresh`, it reuses an earlier trial.
pub fn check(accelerator: Accelerator, afresh: bool) -> Result<()> {
    Qemu::selected()?.check(&Feature::VHOST_USER)?;
    let verdict = Verdict::of(&format!("vhost-user-{}", accelerator.name()), "")?;
    verdict.get(afresh, FAILURE_LIFETIME, || {
        let link = Link::Switch(Wiring::default().switch()?, Protocol::VhostUser);
        let plug = Plug { link, mac: mac_for(Cidr::SERVER.address), capture: None };
        let guest = Guest::new(Machine::plain(accelerator), Settings::default(), Some(plug));
        let mut session = Session::new(Timeouts::LOCAL);
        let node =
            session.add("a trial guest".into(), |sink| NodeSpec::Hermit(guest).create(sink))?;
        let workload = Workload::from_line(COMMAND);
        let run = RunSpec { system: System::HERMIT, role: Role::Client, workload };
        let transcripts =
            session.run(&[(node, run)], Timeouts::LOCAL.hermit_boot, |_, _| Ok(()))?;
        ensure!(transcripts[0].status == Some(0), "a trial guest could not start its card");
        Ok(())
    })
}
