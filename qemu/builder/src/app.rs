//! Builds a user's own crate, for Hermit and for Linux.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};

use crate::toolchain::{Target, Toolchain, built_program, output};
use crate::{Builder, is_checkout};

/// A crate with a program.
pub struct Crate {
    folder: PathBuf,
    /// Its program's name.
    pub program: String,
    /// The checkout that the crate's `ibv-hermit` comes from. That checkout's kernel matches the
    /// library.
    pub checkout: Option<PathBuf>,
    /// Whether it compiles C for `ibv-hermit-sys`, and so needs the C library.
    pub has_c: bool,
}

/// What a crate with C in it is built with.
pub struct CLibrary {
    /// The C compiler's flags.
    pub flags: Vec<String>,
    /// `libc.a`.
    pub archive: PathBuf,
}

impl Crate {
    /// Reads the crate in `folder`.
    pub fn read(folder: &Path) -> Result<Self> {
        let manifest = folder.join("Cargo.toml").canonicalize();
        let manifest =
            manifest.with_context(|| format!("{folder:?} is no crate: it has no Cargo.toml"))?;
        let folder = manifest.parent().context("a file has a folder")?.to_owned();
        let metadata = Toolchain::find()?.metadata(&folder, Target::Hermit, &[]);
        let packages =
            metadata.with_context(|| format!("cargo cannot read {manifest:?}"))?.packages;
        let package = packages.iter().find(|package| package.manifest_path == manifest);
        let package = package.with_context(|| {
            format!("{folder:?} is a workspace; name the folder of one of its crates")
        })?;

        let programs = package.targets.iter().filter(|target| target.is_bin());
        let programs: Vec<_> = programs.map(|target| target.name.as_str()).collect();
        let program = match (package.default_run.as_deref(), &programs[..]) {
            (Some(program), _) | (None, &[program]) => program.into(),
            (None, []) => bail!("{folder:?} has no program; add a src/main.rs"),
            (None, _) => bail!(
                "{folder:?} has several programs; choose one with `default-run` in its Cargo.toml"
            ),
        };
        let library = packages.iter().find(|package| package.name == "ibv-hermit");
        let checkout =
            library.and_then(|library| library.manifest_path.ancestors().nth(3)).map(PathBuf::from);
        let has = |name: &str| packages.iter().any(|package| package.name == name);
        let has_c = has("ibv-hermit-sys") && has("cc");
        Ok(Self { folder, program, checkout: checkout.filter(|path| is_checkout(path)), has_c })
    }

    /// Runs a build and returns the program's path.
    fn build(
        &self,
        cargo: &mut Command,
        linker_arguments: &[std::ffi::OsString],
        system: &str,
    ) -> Result<PathBuf> {
        cargo.args(["--bin", &self.program, "--message-format=json-render-diagnostics", "--"]);
        let messages = output(cargo.args(linker_arguments))
            .with_context(|| format!("{:?} does not build for {system}", self.folder))?;
        built_program(messages.as_bytes()).context("cargo names no program")
    }
}

impl Builder {
    /// The crate's program for Hermit, with what a backtrace and a debugger need.
    pub fn app_for_hermit(&self, app: &Crate, c: Option<CLibrary>) -> Result<Vec<u8>> {
        let mut arguments =
            vec![self.link_kernel()?, "-Cstrip=none".into(), "-Cdebuginfo=2".into()];
        let mut cargo = self.cargo("rustc", Target::Hermit, app.folder.clone());
        if let Some(CLibrary { flags, archive }) = c {
            cargo.env("CFLAGS_x86_64_unknown_hermit", shell_words::join(flags));
            cargo.env("CC_SHELL_ESCAPED_FLAGS", "1");
            arguments.push(format!("-Clink-arg={}", archive.display()).into());
        }
        Ok(fs::read(app.build(&mut cargo, &arguments, "Hermit")?)?)
    }

    /// The crate's program for Linux.
    pub fn app_for_linux(&self, app: &Crate) -> Result<Vec<u8>> {
        let mut cargo = self.linux_cargo("rustc", &app.folder);
        Ok(fs::read(app.build(&mut cargo, &["-Cstrip=symbols".into()], "Linux")?)?)
    }
}
