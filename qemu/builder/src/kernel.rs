//! Turns `hermit-kernel` from the registry into one object file that a program can link.

use std::collections::BTreeMap;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};
use diffy::patch_set::{FileOperation, ParseOptions, PatchSet};

use crate::Builder;
use crate::toolchain::{Target, run};

/// The folder in the kernel for a file of `ibv-hermit/hermit/kernel/added`.
fn folder_for(added: &Path) -> &'static str {
    match added.to_str() {
        Some("build.rs") => ".",
        Some("monitor.rs") => "src/arch/x86_64/kernel/apic",
        _ => "src/syscalls",
    }
}

/// The system calls that a program may define itself, to have sockets and files. The
/// kernel's versions are then available with the prefix `sys_kernel_`.
const REPLACEABLE_CALLS: [&str; 17] = [
    "close", "dup", "exit", "fcntl", "fstat", "ioctl", "lseek", "lstat", "mkdir", "open", "poll",
    "read", "readv", "stat", "unlink", "write", "writev",
];

const PATCH_SECTION: &str = "\n[patch.crates-io]\nhermit-kernel.path = \"hermit-kernel\"\n";

impl Builder {
    /// Returns a linker script that brings in the kernel.
    pub(crate) fn kernel_object(&self) -> Result<PathBuf> {
        self.stage_kernel()?;
        run(&mut self.kernel_cargo("build"))?;

        // Cargo does not watch a linker's inputs, so the object's name includes a hash of it.
        let library = self.output(Target::Bare, "libkernel.a");
        let mut contents = DefaultHasher::new();
        (fs::read(&library)?, REPLACEABLE_CALLS).hash(&mut contents);
        let name = format!("kernel-{:016x}.o", contents.finish());
        let object = self.scratch.join(&name);
        let script = object.with_extension("ld");
        if !script.exists() {
            // Only the ABI stays global, or the kernel's `core` and `alloc` would clash with std's.
            let roots = ["-flavor", "gnu", "-r", "--undefined=_start", "--undefined-glob=sys_*"];
            run(self
                .toolchain
                .llvm_tool("rust-lld")
                .args(roots)
                .arg(library)
                .arg("-o")
                .arg(&object))?;
            let exports =
                ["--wildcard", "--keep-global-symbol=_start", "--keep-global-symbol=sys_*"];
            let renamed = REPLACEABLE_CALLS
                .map(|call| format!("--redefine-sym=sys_{call}=sys_kernel_{call}"));
            run(self.toolchain.llvm_tool("rust-objcopy").args(exports).args(renamed).arg(&object))?;
            let defaults =
                REPLACEABLE_CALLS.map(|call| format!("PROVIDE(sys_{call} = sys_kernel_{call});\n"));
            fs::write(&script, format!("INPUT({name})\n{}", defaults.concat()))?;
        }
        Ok(script)
    }

    pub(crate) fn kernel_cargo(&self, subcommand: &str) -> Command {
        let mut cargo = self.cargo(subcommand, Target::Bare, self.scratch.join("kernel"));
        cargo.env("HERMIT_LOG_LEVEL_FILTER", "error").env("NO_COLOR", "1");
        cargo.env("RUST_LLD", self.toolchain.llvm_tool_path("rust-lld"));
        cargo
    }

    /// Lays out a copy of `ibv-hermit/hermit/kernel` around a patched copy of the kernel, because a
    /// `[patch]` rewrites the lock file.
    fn stage_kernel(&self) -> Result<()> {
        let ours = self.checkout.join("ibv-hermit/hermit/kernel");
        let read = |path: &Path| {
            fs::read_to_string(ours.join(path)).with_context(|| format!("cannot read {path:?}"))
        };
        let mut files =
            vec![(PathBuf::from("Cargo.toml"), read("Cargo.toml".as_ref())? + PATCH_SECTION)];
        for path in ["Cargo.lock", "src/lib.rs"].map(Path::new) {
            files.push((path.into(), read(path)?));
        }
        for entry in fs::read_dir(ours.join("added"))? {
            let name = PathBuf::from(entry?.file_name());
            let path = Path::new("hermit-kernel").join(folder_for(&name)).join(&name);
            files.push((path, read(&Path::new("added").join(name))?));
        }
        files.sort();
        let mut patches = BTreeMap::new();
        for entry in fs::read_dir(ours.join("patches"))? {
            let path = entry?.path();
            let text = read(&path)?;
            patches.insert(path, text);
        }

        let mut inputs = DefaultHasher::new();
        (&files, &patches).hash(&mut inputs);
        let stage = self.scratch.join("kernel");
        let stamp = stage.join(format!("staged-{:016x}", inputs.finish()));
        if stamp.exists() {
            return Ok(());
        }
        if stage.exists() {
            fs::remove_dir_all(&stage)?;
        }
        let kernel = stage.join("hermit-kernel");
        copy_tree(&self.registry_source(&ours)?, &kernel)?;
        for (path, text) in files {
            let path = stage.join(path);
            fs::create_dir_all(path.parent().context("a file has a folder")?)?;
            fs::write(path, text)?;
        }
        for (path, text) in patches {
            apply(&text, &kernel).with_context(|| format!("{path:?} does not fit the kernel"))?;
        }
        Ok(fs::write(stamp, "")?)
    }

    /// Makes cargo download the kernel, and returns its folder.
    fn registry_source(&self, dependent: &Path) -> Result<PathBuf> {
        let packages = self.toolchain.metadata(dependent, Target::Bare, &["--locked"])?.packages;
        let kernel = packages.iter().find(|package| package.name == "hermit-kernel");
        let folder = kernel.and_then(|kernel| kernel.manifest_path.parent());
        Ok(folder.context("cargo metadata does not list hermit-kernel")?.into())
    }
}

/// Applies a patch in git's format, which only changes files that exist.
fn apply(patch: &str, tree: &Path) -> Result<()> {
    for change in PatchSet::parse(patch, ParseOptions::gitdiff()) {
        let change = change?;
        let (FileOperation::Modify { modified, .. }, Some(hunks)) =
            (change.operation().strip_prefix(1), change.patch().as_text())
        else {
            bail!("a new file belongs in the folder `added`");
        };
        let path = tree.join(&*modified);
        fs::write(&path, diffy::apply(&fs::read_to_string(&path)?, hunks)?)?;
    }
    Ok(())
}

fn copy_tree(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let target = to.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            copy_tree(&entry.path(), &target)?;
        } else {
            fs::write(target, fs::read(entry.path())?)?;
        }
    }
    Ok(())
}
