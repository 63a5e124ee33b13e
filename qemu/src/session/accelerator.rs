//! KVM or emulation. `/dev/kvm` can open while guests hang under it, so only a boot decides.

use std::fs::{self, File};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use hermit_image_builder::cache_dir;
use hermit_perftest_launch::{Cidr, SELF_TEST, Settings};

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

    /// The file with a trial's failure, which is empty after a success. Hosts may share a home
    /// folder, so its name stands for the host, its kernel, the QEMU and the guest.
    fn verdict_file(self) -> Result<PathBuf> {
        let host = rustix::system::uname();
        let guest = if let Self::Linux(recipe) = self { recipe.describe() } else { String::new() };
        let subject = format!("{:?} {} {guest}", host.release(), Qemu::selected()?.describe());
        let name = format!(
            "kvm-{:?}-{}-{:08x}",
            self.kernel(),
            host.nodename().to_string_lossy(),
            crc32fast::hash(subject.as_bytes())
        );
        Ok(cache_dir()?.join(name.replace('/', "_")))
    }

    /// Checks that it runs under KVM here. Unless `afresh`, it reuses an earlier trial's success, or
    /// a recent one's failure.
    pub fn check_kvm(self, afresh: bool) -> Result<()> {
        open_kvm()?;
        let file = self.verdict_file()?;
        let age = file.metadata().ok().and_then(|it| it.modified().ok()?.elapsed().ok());
        let is_recent = age.is_some_and(|age| age < FAILURE_LIFETIME);
        let failure = match fs::read_to_string(&file) {
            Ok(remembered) if !afresh && (remembered.is_empty() || is_recent) => remembered,
            _ => {
                let _progress =
                    progress::step(format!("Trying whether {:?} boots under KVM", self.kernel()));
                let error = self.boot(Accelerator::Kvm).err();
                let failure = error.map(|error| format!("{error:#}")).unwrap_or_default();
                // Without a cache the trial just runs again next time.
                _ = fs::create_dir_all(cache_dir()?).and_then(|()| fs::write(file, &failure));
                failure
            }
        };
        if failure.is_empty() { Ok(()) } else { bail!(failure) }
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
