//! Picks the guest's files from a distribution's.

use anyhow::{Context, Result};

use super::index::{Index, LIBRARIES, PROGRAMS};
use super::{Archive, Files, Origin};
use crate::host::libraries::LOADER;

pub const NEEDED_PROGRAMS: [&str; 10] = [
    "ip",
    "rdma",
    "ib_write_bw",
    "ib_write_lat",
    "ib_read_bw",
    "ib_read_lat",
    "ib_send_bw",
    "ib_send_lat",
    "ib_atomic_bw",
    "ib_atomic_lat",
];
/// Only QoS needs `dcb`. The others are useful as peers.
pub const OPTIONAL_PROGRAMS: [&str; 15] = [
    "dcb",
    "ibv_devinfo",
    "ibv_rc_pingpong",
    "ibv_uc_pingpong",
    "ibv_ud_pingpong",
    "ibv_srq_pingpong",
    "cmtime",
    "mckey",
    "rdma_client",
    "rdma_server",
    "ucmatose",
    "rping",
    "udaddy",
    "raw_ethernet_bw",
    "raw_ethernet_lat",
];
/// What the guest's scripts call. Without busybox each is a program of its own.
pub const SHELL_TOOLS: [&str; 18] = [
    "sh", "base64", "cat", "chmod", "dd", "grep", "insmod", "mkfifo", "mount", "mv", "rm", "sed",
    "seq", "setsid", "sleep", "stty", "taskset", "unshare",
];
/// The modules to load. The CRC is listed because rxe asks for it by name, not as a dependency.
pub const MODULES: [&str; 5] =
    ["virtio_pci", "virtio_net", "crc32_generic", "rdma_rxe", "rdma_ucm"];
/// Those to load in their place, for our own drivers.
pub const VFIO_MODULES: [&str; 2] = ["vfio_pci", "vfio_iommu_type1"];
/// Those that `init` loads only where it needs them, each from a folder `modules-NAME`.
pub const OPTIONAL_MODULES: [&str; 4] = ["8021q", "e1000e", "igb", "ib_ipoib"];
/// The module that drives a ConnectX.
pub const CONNECTX_MODULE: &str = "mlx5_ib";
pub const RXE_PROVIDER: &str = "librxe-rdmav";
pub const MLX5_PROVIDER: &str = "libmlx5.so.1";
/// The C library loads this with `dlopen`, so it is not among any program's dependencies.
pub const UNWINDER: &str = "libgcc_s.so.1";

pub fn assemble(index: &Index, kernel: Vec<u8>, origin: Origin) -> Result<Files> {
    let mut base = Archive::default();
    ["dev", "proc", "sys", "tmp"].into_iter().for_each(|folder| base.add_folder(folder));
    // Each distribution's loader searches one of these three.
    base.add_link("lib64", LIBRARIES);
    base.add_link("usr/lib64", "lib");
    if index.has("busybox") {
        index.copy("busybox", "bin", &mut base)?;
        base.add_link("bin/sh", "busybox");
    } else {
        SHELL_TOOLS.iter().try_for_each(|name| index.copy(name, PROGRAMS, &mut base))?;
        base.add_link("bin/sh", "../usr/bin/sh");
    }
    let optional = OPTIONAL_PROGRAMS.into_iter().filter(|name| index.has(name));
    for name in NEEDED_PROGRAMS.into_iter().chain(optional) {
        index.copy(name, PROGRAMS, &mut base)?;
    }
    let provider = index.starting_with(RXE_PROVIDER).and_then(|path| path.file_name()?.to_str());
    let provider = provider.context("rdma-core has no provider for rxe")?;
    for name in [LOADER, UNWINDER, provider] {
        index.copy(name, LIBRARIES, &mut base)?;
    }
    base.add("etc/libibverbs.d/rxe.driver", "driver rxe\n");
    let mut loaded = Vec::new();
    for module in VFIO_MODULES {
        index.copy_module(module, "modules-vfio", &mut base, &mut loaded)?;
    }
    loaded.clear();
    for module in MODULES {
        index.copy_module(module, "modules", &mut base, &mut loaded)?;
    }

    index.copy_optional_modules("modules", &mut base, &loaded)?;
    let mut connectx = base.clone();
    if index.has(MLX5_PROVIDER) {
        index.copy(MLX5_PROVIDER, LIBRARIES, &mut connectx)?;
        // perftest links the provider too, and a second copy would be a second driver.
        let name = provider.replace("rxe", "mlx5");
        connectx.add_link(format!("{LIBRARIES}/{name}"), MLX5_PROVIDER);
        connectx.add("etc/libibverbs.d/mlx5.driver", "driver mlx5\n");
    }
    index.copy_module(CONNECTX_MODULE, "modules", &mut connectx, &mut loaded)?;
    Ok(Files { origin, kernel, initramfs: base.pack()?, connectx: connectx.without(&base).pack()? })
}
