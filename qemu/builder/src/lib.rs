//! Builds what a Hermit image is made of: a program with the kernel in it, and the loader.
#![deny(unsafe_code)]

mod app;
mod c_runtime;
mod kernel;
mod toolchain;

use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

pub use app::{CLibrary, Crate};
use toolchain::{Target, Toolchain, run};
pub use toolchain::{built_program, cache_dir};

/// The folders of the checkout that go into the image.
pub const SOURCE_FOLDERS: [&str; 2] = ["ibv-hermit", "kernel-app"];

const EXAMPLES_FOLDER: &str = "ibv-hermit/examples";
/// Cargo locks a target folder, so a build for Linux has its own, and can run beside the image's.
const LINUX_FOLDER: &str = "linux";
const PROGRAM: &str = "hermit-perftest-image";
const PROGRAM_FOLDER: &str = "kernel-app/image";

/// Whether this folder is a checkout of this project, judging by its kernel folder.
pub fn is_checkout(folder: &Path) -> bool {
    folder.join("ibv-hermit/hermit/kernel").exists()
}

/// The release of `hermit-kernel` that the image is built on.
pub fn kernel_version() -> &'static str {
    let manifest = include_str!("../../../ibv-hermit/hermit/kernel/Cargo.toml");
    let version = manifest.split_once("hermit-kernel = { version = \"=");
    version.and_then(|(_, rest)| rest.split('"').next()).expect("the manifest pins it")
}

/// Builds the guest's crates of one checkout.
pub struct Builder {
    toolchain: Toolchain,
    checkout: PathBuf,
    scratch: PathBuf,
    _lock: File,
}

impl Builder {
    /// Prepares to build in `scratch`, and waits for any other build there.
    pub fn new(checkout: &Path, scratch: &Path) -> Result<Self> {
        let toolchain = Toolchain::find()?;
        fs::create_dir_all(scratch).with_context(|| format!("cannot create {scratch:?}"))?;
        let lock = File::create(scratch.join("lock"))?;
        lock.lock()?;
        let checkout = checkout.canonicalize()?;
        let scratch = scratch.canonicalize()?;
        Ok(Self { toolchain, checkout, scratch, _lock: lock })
    }

    /// Builds the benchmark for Hermit and returns its path. Backtraces need its symbols.
    pub fn hermit_program(&self) -> Result<PathBuf> {
        run(self
            .program_cargo("rustc")
            .args(["--", "-Cstrip=debuginfo"])
            .arg(self.link_kernel()?))?;
        Ok(self.output(Target::Hermit, PROGRAM))
    }

    /// Builds the image's programs for Linux and returns the path.
    pub fn linux_program(&self) -> Result<PathBuf> {
        run(self.linux_cargo("build", &self.checkout.join(PROGRAM_FOLDER)).arg("--locked"))?;
        Ok(self.linux_output(PROGRAM))
    }

    fn link_kernel(&self) -> Result<OsString> {
        let mut argument = OsString::from("-Clink-arg=");
        argument.push(self.kernel_object()?);
        Ok(argument)
    }

    /// Builds the loader, without a program in it, and returns its path.
    pub fn loader(&self) -> Result<PathBuf> {
        // Cargo runs rustc in the loader's folder, where the linker finds the script.
        let placement = ["-Crelocation-model=static", "-Clink-arg=-Tlink.ld", "-Cstrip=symbols"];
        run(self.loader_cargo("rustc").arg("--").args(placement))?;
        Ok(self.output(Target::Bare, "ibv-hermit-loader"))
    }

    /// Runs clippy, with warnings denied, on the crates that build only for the guest.
    pub fn lint(&self) -> Result<()> {
        self.kernel_object()?;
        let deny = ["--", "-Dwarnings"];
        // The tests' apps and the runtime of C programs are in the image's workspace.
        run(self.program_cargo("clippy").arg("--workspace").args(deny))?;
        run(self.linux_cargo("clippy", &self.checkout.join(PROGRAM_FOLDER)).args(deny))?;
        // These libraries have code that a build for the host leaves out.
        let libraries =
            ["--locked", "-pibv-hermit-libc", "-pibv-hermit-system", "-pibv-hermit-sys"];
        // Uses the image's profile, under which the standard library has been checked already.
        let profile = ["codegen-units=1", "lto=true", "panic='abort'", "strip=true"]
            .map(|setting| format!("--config=profile.release.{setting}"));
        run(self
            .cargo("clippy", Target::Hermit, self.checkout.clone())
            .args(libraries)
            .args(profile)
            .args(deny))?;
        for example in fs::read_dir(self.checkout.join(EXAMPLES_FOLDER))? {
            let folder = example?.path();
            if folder.join("Cargo.toml").exists() {
                run(self.cargo("clippy", Target::Hermit, folder).arg("--locked").args(deny))?;
            }
        }
        run(self.loader_cargo("clippy").args(deny))?;
        run(self.kernel_cargo("clippy").arg("--no-deps").args(deny))?;
        // The kernel's own code is not ours to lint. The module that we add denies warnings itself.
        let only_ours = ["-phermit-kernel", "--", "-Awarnings", "-Aclippy::all"];
        run(self.kernel_cargo("clippy").args(only_ours))
    }

    fn program_cargo(&self, subcommand: &str) -> Command {
        let mut cargo = self.cargo(subcommand, Target::Hermit, self.checkout.join(PROGRAM_FOLDER));
        cargo.arg("--locked");
        cargo
    }

    fn loader_cargo(&self, subcommand: &str) -> Command {
        let mut cargo =
            self.cargo(subcommand, Target::Bare, self.checkout.join("ibv-hermit/hermit/loader"));
        cargo.arg("--locked");

        cargo
    }

    fn cargo(&self, subcommand: &str, target: Target, folder: PathBuf) -> Command {
        let mut cargo = self.toolchain.guest_cargo(subcommand, target);
        cargo.current_dir(folder).arg("--target-dir").arg(&self.scratch);
        cargo
    }

    fn linux_cargo(&self, subcommand: &str, folder: &Path) -> Command {
        let mut cargo = self.toolchain.cargo(subcommand);
        cargo.env("CARGO_ENCODED_RUSTFLAGS", "");
        cargo
            .current_dir(folder)
            .arg("--release")
            .arg("--target-dir")
            .arg(self.scratch.join(LINUX_FOLDER));
        cargo
    }

    fn linux_output(&self, name: &str) -> PathBuf {
        self.scratch.join(LINUX_FOLDER).join("release").join(name)
    }

    fn output(&self, target: Target, name: &str) -> PathBuf {
        self.scratch.join(target.triple()).join("release").join(name)
    }
}
