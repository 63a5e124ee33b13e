//! A guest from the kernel, the modules, rdma-core and perftest that are installed on the host.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use super::assemble::{
    MLX5_PROVIDER, NEEDED_PROGRAMS, OPTIONAL_PROGRAMS, RXE_PROVIDER, SHELL_TOOLS, UNWINDER,
    assemble,
};
use super::index::{Index, interpreter_of};
use super::{Files, Origin};
use crate::host::sysfs::{names_in, text};
use crate::host::{self, libraries};

const MODULE_FOLDERS: &str = "/lib/modules";
const INSTALL: &str = "install perftest, rdma-core's providers, iproute and kmod";

/// An installed kernel that has soft-RoCE, with its release. The running one is preferred, and then
/// the one that was installed last.
fn find_kernel(index: &mut Index) -> Result<(String, Vec<u8>)> {
    let running = rustix::system::uname().release().to_string_lossy().into_owned();
    let folder_of = |release: &str| Path::new(MODULE_FOLDERS).join(release);
    let mut releases = names_in(MODULE_FOLDERS);
    releases.sort_by_key(|release| {
        (*release == running, folder_of(release).metadata().and_then(|it| it.modified()).ok())
    });
    let mut problems = Vec::new();
    for release in releases.into_iter().rev() {
        let folder = folder_of(&release);
        let mut modules = Index::default();
        modules.add_tree(&folder)?;
        let has_rxe = modules.starting_with("rdma_rxe.ko").is_some()
            || text(folder.join("modules.builtin")).contains("/rdma_rxe.ko");
        let places = [folder.join("vmlinuz"), format!("/boot/vmlinuz-{release}").into()];
        match places.iter().find_map(|place| fs::read(place).ok()) {
            Some(image) if has_rxe => {
                *index = modules;
                return Ok((release, image));
            }
            Some(_) => {
                problems.push(format!("{release} lacks rdma_rxe (RHEL: kernel-modules-extra)"))
            }
            None => problems.push(format!("{release} has no vmlinuz that this user may read")),
        }
    }
    ensure!(!problems.is_empty(), "no kernel is installed in {MODULE_FOLDERS}");
    anyhow::bail!("the kernel {}", problems.join(", and "))
}

/// Adds a file and the libraries that it loads on this host. Returns those.
fn add_with_libraries(index: &mut Index, path: PathBuf) -> Vec<PathBuf> {
    // It fails on a script or a static program, which need none.
    let found = libraries::of(&path).unwrap_or_default();
    found.iter().cloned().chain([path]).for_each(|file| index.add_file(file));
    found
}

/// The programs that the guest gets, or the names of those that are missing.
fn find_programs() -> Result<Vec<PathBuf>> {
    let mut folders = env::var_os("PATH").unwrap_or_default();
    folders.push(":/usr/sbin:/sbin");
    let find = |name: &str| which::which_in(name, Some(&folders), "/").ok();
    let needed = NEEDED_PROGRAMS.into_iter().chain(SHELL_TOOLS);
    let missing: Vec<_> = needed.clone().filter(|name| find(name).is_none()).collect();
    ensure!(missing.is_empty(), "there is no {}; {INSTALL}", missing.join(", "));
    let mut programs: Vec<_> = needed.chain(OPTIONAL_PROGRAMS).filter_map(find).collect();
    let interpreter = |path: &PathBuf| find(interpreter_of(&fs::read(path).ok()?)?);
    programs.extend(Vec::from_iter(programs.iter().filter_map(interpreter)));
    Ok(programs)
}

/// Assembles the guest. It takes about a second, and is not cached, so that it follows upgrades.
pub fn collect() -> Result<Files> {
    let mut index = Index::default();
    let ((kernel, image), programs) = match (find_kernel(&mut index), find_programs()) {
        (Err(one), Err(other)) => anyhow::bail!("{one:#}; and {other:#}"),
        (kernel, programs) => (kernel?, programs?),
    };
    let perftest = programs.iter().find(|path| path.ends_with("ib_write_bw"));
    let perftest = perftest.context("there is no ib_write_bw")?.clone();
    for program in programs {
        add_with_libraries(&mut index, program);
    }
    let loaded = add_with_libraries(&mut index, perftest.clone());
    let verbs = loaded.iter().find(|path| path.ends_with("libibverbs.so.1"));
    let folder = verbs.and_then(|path| path.parent());
    let folder = folder.with_context(|| format!("{perftest:?} finds no libibverbs; {INSTALL}"))?;
    let unwinders = loaded.iter().map(|library| library.with_file_name(UNWINDER));
    unwinders.filter(|path| path.exists()).for_each(|path| index.add_file(path));
    for folder in [folder.to_owned(), folder.join("libibverbs")] {
        for name in names_in(&folder) {
            if name.starts_with(RXE_PROVIDER) || name == MLX5_PROVIDER {
                add_with_libraries(&mut index, folder.join(name));
            }
        }
    }
    let origin = Origin {
        source: format!("what is installed on {}", host::distribution()),
        kernel,
        perftest: format!("of protocol {}", protocol_version(&perftest)?),
    };
    assemble(&index, image, origin)
}

/// What a program of stock perftest prints for `--version`.
pub fn protocol_version(file: &Path) -> Result<String> {
    let output = Command::new(file).arg("--version").output();
    let output = output.with_context(|| format!("cannot run {}", file.display()))?;
    // The exit status is ignored, because perftest's is 1 even if all is well.
    let text = String::from_utf8_lossy(&output.stdout);
    let (_, version) = text.split_once("Version:").with_context(|| {
        let reason = String::from_utf8_lossy(&output.stderr);
        format!("{} does not print perftest's version: {}", file.display(), reason.trim())
    })?;
    Ok(version.trim().into())
}
