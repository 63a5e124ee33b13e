//! The PCI memory that `mr_reg` registers: an ivshmem device, whose BAR is a file of the host.

use std::fs::File;
use std::os::fd::AsRawFd;

use anyhow::{Context, Result, ensure};
use rustix::fs::{MemfdFlags, memfd_create};

use crate::spec::Workload;
use crate::vm::{Feature, Launch};
use hermit_perftest_outputs::WrongUsage;

const SMALLEST_BAR: u64 = 1 << 20;
const LARGEST_BAR: u64 = 1 << 30;

/// Gives the guest the device if its workload asks for such memory.
pub fn attach(launch: &mut Launch, workload: &Workload) -> Result<()> {
    let wanted = workload.tool().and_then(|tool| tool.pci_memory()).map(|(_, len)| len as u64);
    let wanted = wanted.or(workload.app().and(workload.shared_file.as_ref()).map(|_| 0));
    let Some(len) = wanted else {
        let unused = || {
            WrongUsage("--shared-file is for --app, and for mr_reg with -m device or shared".into())
        };
        ensure!(workload.shared_file.is_none(), unused());
        return Ok(());
    };
    launch.qemu.check(&Feature::SHARED_MEMORY)?;
    let file = match &workload.shared_file {
        Some(path) => File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .open(path)
            .with_context(|| format!("cannot open {path:?}"))?,
        None => memfd_create("shared", MemfdFlags::CLOEXEC)?.into(),
    };
    // A BAR's size is a power of two. The file only ever grows.
    let len = len.max(file.metadata()?.len());
    ensure!(
        len <= LARGEST_BAR,
        WrongUsage(format!("{len} bytes of PCI memory are over the limit of {LARGEST_BAR}"))
    );
    let size = len.max(SMALLEST_BAR).next_power_of_two();
    file.set_len(size).context("cannot extend the shared file")?;
    let backend = format!(
        "memory-backend-file,id=shared,share=on,size={size},mem-path=/proc/self/fd/{}",
        file.as_raw_fd()
    );
    launch.command.args(["-object", &backend, "-device", "ivshmem-plain,memdev=shared"]);
    launch.inherited.push(file.into());
    Ok(())
}
