//! `doctor`: what this host has and lacks.

use std::fs::File;

use anyhow::{Context, Result, anyhow};
use hermit_perftest_common::FAILED;

use super::guests::Emulator;
use crate::host::{self, vfio};
use crate::image::{IMAGE, iso};
use crate::link::tap::has_vhost_net;
use crate::linux::{self, OwnLinux, Recipe};
use crate::session::accelerator::Trial;
use crate::session::link_trial;
use crate::spec::Accelerator;
use crate::terminal::streams::print;
use crate::vm::{Feature, Qemu};

/// Prints one finding and returns whether it is good. `otherwise` explains what a failure means.
fn report(subject: &str, finding: Result<String>, otherwise: &str) -> bool {
    match &finding {
        Ok(text) => print(format!("ok       {subject:<14}{text}")),
        Err(error) => print(format!("lacking  {subject:<14}{error:#}\n{:23}{otherwise}", "")),
    }
    finding.is_ok()
}

/// Fails only if Hermit cannot run at all.
pub fn run(emulator: &Emulator) -> Result<u8> {
    let nothing_works = "run, pair, compare and smoke need it";
    let qemu = Qemu::select(emulator.qemu.as_deref());
    let found = qemu.as_ref().ok().copied();
    let boots = report("QEMU", qemu.map(Qemu::describe), nothing_works) && {
        let describe = |time: std::time::Duration| {
            format!(
                "{} KiB, first output after {:.2} s under emulation",
                IMAGE.len() >> 10,
                time.as_secs_f64()
            )
        };
        report("Hermit image", Trial::Hermit.boot(Accelerator::Tcg).map(describe), nothing_works)
    };
    let features = [
        Feature::VIRTIO_CARD,
        Feature::APP,
        Feature::SHARED_MEMORY,
        Feature::PASSTHROUGH,
        Feature::TAP,
    ];
    for lack in features.iter().filter_map(|feature| found?.check(feature).err()) {
        report("QEMU", Err(lack), "the rest works without it");
    }

    let mut recipe = None;
    let linux = if linux::needs_download() {
        Ok("will be made from apt's packages on first use".into())
    } else {
        Recipe::new(&OwnLinux::default(), false).map(|it| recipe.insert(it).origin.describe())
    };
    report("Linux guest", linux, "compare needs it, and so do pair and smoke with `linux`");

    let tries_kvm = boots && emulator.accel != Some(Accelerator::Tcg);
    let trials = [Trial::Hermit].into_iter().chain(recipe.as_ref().map(Trial::Linux));
    for trial in trials.filter(|_| tries_kvm) {
        report(
            &format!("KVM, {:?}", trial.kernel()),
            trial.check_kvm(true).map(|()| "a trial boot works".into()),
            "guests are emulated instead, so figures mostly time the emulator",
        );
    }

    if boots {
        let has_kvm = tries_kvm && Trial::Hermit.check_kvm(false).is_ok();
        let accelerator = if has_kvm { Accelerator::Kvm } else { Accelerator::Tcg };
        report(
            "Shared memory",
            link_trial::check(accelerator, true)
                .map(|()| "a trial boot works, so it is the link".into()),
            "the link is a socket, and `--link shared-memory` fetches a newer QEMU",
        );
    }

    let tap = File::options().read(true).write(true).open("/dev/net/tun");
    let tap = tap
        .map(|_| {
            format!(
                "/dev/net/tun opens, and vhost-net {}",
                if has_vhost_net() { "too" } else { "does not" }
            )
        })
        .context("cannot open /dev/net/tun (try `sudo modprobe tun`)");
    report("Tap links", tap, "only `run --net tap:NAME` needs them");

    let iso =
        iso::check_tools().map(|maker| format!("{} makes them for BIOS and UEFI", maker.display()));
    report("ISO images", iso, "only `image --format iso` needs that");

    let only_vfio = "only `run --vfio` needs one";
    let iommu = vfio::missing_iommu().map_or(Ok("on".into()), |problem| Err(anyhow!(problem)));
    report("IOMMU", iommu, only_vfio);
    let hcas = vfio::describe_hcas();
    if hcas.is_empty() {
        report("HCA", Err(anyhow!("this host has no ConnectX-4 or later")), only_vfio);
    }
    for hca in hcas {
        report("HCA", Ok(hca), "");
    }

    let cores = host::cores();
    let load = host::load();
    let policy = host::idle_policy(cores, || load, 2).name();
    report(
        "Cores",
        Ok(format!(
            "{cores} at a load of {load:.1}: a Hermit pair would {policy} when idle; spinning takes 4 spare ones"
        )),
        "",
    );
    Ok(if boots { 0 } else { FAILED })
}
