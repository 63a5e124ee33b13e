//! KVM or emulation. `/dev/kvm` can open while guests hang under it, so only a boot decides.

use std::fs::File;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use hermit_perftest_launch::{Cidr, SELF_TEST, Settings};

use super::verdict::Verdict;
use super::{Session, Timeouts};
use crate::link::{Link, Plug};
use crate::linux::{self, Recipe};
use crate::node::{Guest, LinuxSoftware, NodeSpec};
use crate::spec::{Accelerator, Event, Kernel, Machine, Role, RunSpec, System, Workload, mac_for};
use crate::terminal::{progress, streams};
use crate::vm::{Feature, Qemu};

/// A trial may have failed only because the host was busy.
const FAILURE_LIFETIME: Duration = Duration::from_secs(600);

/// What a trial boots.
#[derive(Clone, Copy)]
pub enum Trial<'a> {
    /// Our image.
    Hermit,
    /// This Linux.
    Linux(&'a Recipe),
}

impl Trial<'_> {
    /// Its kernel.
    pub fn kernel(self) -> Kernel {
        if let Self::Hermit = self { Kernel::Hermit } else { Kernel::Linux }
    }

    /// Boots a guest that does nothing, and returns the time until its first output.
    pub fn boot(self, accelerator: Accelerator) -> Result<Duration> {
        let timeouts =
            if accelerator == Accelerator::Kvm { Timeouts::KVM_TRIAL } else { Timeouts::LOCAL };
        let [link, _other_end] = Link::cable()?;
        let plug = Plug { link, mac: mac_for(Cidr::SERVER.address), capture: None };
        let plug = Qemu::selected()?.has(Feature::VIRTIO_CARD.parts).then_some(plug);
        let guest = Guest::new(Machine::plain(accelerator), Settings::default(), plug);
        let spec = match self {
            Self::Hermit => NodeSpec::Hermit(guest),
            Self::Linux(recipe) => NodeSpec::Linux(
                guest,
                LinuxSoftware { recipe, program: linux::OWN_PROGRAM, heap_mib: 0 },
            ),
        };

        let start = Instant::now();
        let mut session = Session::new(timeouts);
        let name = format!("a trial guest of {:?}", self.kernel());
        let node = session.add(name, |sink| spec.create(sink))?;
        session.wait_until_ready()?;
        let mut boot_time = start.elapsed();
        if let Self::Hermit = self {
            let run = RunSpec {
                system: System::HERMIT,
                role: Role::Client,
                workload: Workload::from_line(SELF_TEST),
            };
            let transcripts = session.run(&[(node, run)], timeouts.hermit_boot, |_, event| {
                if *event == Event::Ready {
                    boot_time = start.elapsed();
                }
                Ok(())
            });
            ensure!(
                transcripts?[0].status == Some(0),
                "a trial guest of Hermit failed its self-test"
            );
        }
        Ok(boot_time)
    }

    /// Checks that it runs under KVM here. Unless `afresh`, it reuses an earlier trial's success, or
    /// a recent one's failure.
    pub fn check_kvm(self, afresh: bool) -> Result<()> {
        open_kvm()?;
        let guest = if let Self::Linux(recipe) = self {
            format!("{:?}", recipe.describe())
        } else {
            String::new()
        };
        Verdict::of(&format!("kvm-{:?}", self.kernel()), &guest)?.get(
            afresh,
            FAILURE_LIFETIME,
            || {
                let _progress =
                    progress::step(format!("Trying whether {:?} boots under KVM", self.kernel()));
                self.boot(Accelerator::Kvm).map(drop)
            },
        )
    }
}

fn open_kvm() -> Result<()> {
    match File::options().read(true).write(true).open("/dev/kvm") {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
            bail!("there is no /dev/kvm (turn virtualisation on in the firmware or the hypervisor)")
        }
        opened => opened.map(drop).context("cannot open /dev/kvm (join the group kvm)"),
    }
}

/// One accelerator for all guests. Unless one is `wanted`, that is KVM if each trial boots under it.
pub fn choose(wanted: Option<Accelerator>, trials: &[Trial<'_>]) -> Result<Accelerator> {
    match wanted {
        Some(Accelerator::Tcg) => Ok(Accelerator::Tcg),
        Some(Accelerator::Kvm) => open_kvm().map(|()| Accelerator::Kvm).context("--accel kvm"),
        None => match trials.iter().try_for_each(|trial| trial.check_kvm(false)) {
            Ok(()) => Ok(Accelerator::Kvm),
            Err(error) => {
                streams::eprint(format_args!(
                    "note: the guests are emulated, so figures mostly time the emulator. KVM failed: {error:#}"
                ));
                Ok(Accelerator::Tcg)
            }
        },
    }
}
