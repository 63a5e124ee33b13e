//! `--app`: a user's own program in the place of the benchmark, as a crate or as a file that `cc` has linked.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use hermit_image_builder::{Builder, Crate, cache_dir, is_checkout};
use hermit_perftest_outputs::WrongUsage;

use super::{assemble, c_library};
use crate::spec::{App, Kernel, Program, System};

const MOST_MIB: u64 = 1024;

/// What the user has said of a program.
pub struct AppSource<'a> {
    /// A crate's folder, or a program for Hermit.
    pub path: &'a Path,
    /// The same program for Linux.
    pub for_linux: Option<&'a Path>,
    /// Its environment, each as `NAME=VALUE`.
    pub variables: &'a [String],
    /// Whether its files are wanted.
    pub has_output_folder: bool,
}

/// The checkout that this program was built in, if it is still there.
pub(super) fn own_checkout() -> Option<&'static Path> {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().filter(|path| is_checkout(path))
}

/// Where this program was built, the kernel and the standard library are built already.
pub(super) fn builder_for(checkout: &Path) -> Result<Builder> {
    let own_scratch = Path::new(env!("GUEST_BUILD_FOLDER"));
    let is_installed =
        !env::current_exe()?.starts_with(own_scratch.parent().unwrap_or(own_scratch));
    let is_own = Some(checkout) == own_checkout() && !is_installed;
    Builder::new(
        checkout,
        &if is_own { PathBuf::from(own_scratch) } else { cache_dir()?.join("apps") },
    )
}

fn read(path: &Path) -> Result<Vec<u8>> {
    let found = path.metadata()?;
    ensure!(found.is_file(), "it is not a file");
    ensure!(found.len() <= MOST_MIB << 20, "it is over the limit of {MOST_MIB} MiB");
    Ok(fs::read(path)?)
}

fn refusal(option: &str, path: &Path) -> impl Fn(anyhow::Error) -> WrongUsage {
    move |error| WrongUsage(format!("{option}: cannot use {path:?}: {error:#}"))
}

impl AppSource<'_> {
    /// Builds or reads the program for these systems. Cargo's output goes to standard error.
    pub fn load(&self, systems: &[System]) -> Result<Arc<App>> {
        let usage = |message: &str| WrongUsage(message.into());
        let is_crate = self.path.is_dir();
        let has =
            |kernel, program| systems.iter().any(|it| (it.kernel, it.program) == (kernel, program));
        let on_hermit = systems.iter().any(|system| system.kernel == Kernel::Hermit);
        let is_native = has(Kernel::Linux, Program::Ours);
        ensure!(
            !systems.iter().any(|it| it.uses_vfio() || is_crate && it.program == Program::Stock),
            usage(
                "the Linux build of an app is `linux-native`; `linux` has the distribution's programs, and `linux-same-stack` only ours"
            )
        );
        ensure!(
            is_crate || !is_native || self.for_linux.is_some(),
            usage("`linux-native` needs the program's build for Linux; give it with --linux-app")
        );
        let needs_linux = is_native || has(Kernel::Linux, Program::App);
        let mut app = App {
            variables: self.variables.into(),
            has_output_folder: self.has_output_folder,
            ..App::default()
        };
        if let Some(path) = self.for_linux.filter(|_| needs_linux) {
            app.linux_program = read(path).map_err(refusal("--linux-app", path))?;
            ensure!(
                assemble::image_of(&app.linux_program).is_err(),
                usage("--linux-app names a program for Hermit; build it with the host's compiler")
            );
        }
        if is_crate {
            self.build(&mut app, on_hermit, needs_linux && self.for_linux.is_none())?;
        } else {
            app.name = self.path.file_name().unwrap_or_default().to_string_lossy().into();
            app.hermit_program = read(self.path).map_err(refusal("--app", self.path))?;
        }
        if !app.hermit_program.is_empty() {
            app.image =
                assemble::image_of(&app.hermit_program).map_err(refusal("--app", self.path))?;
            app.size_mib = (app.image.len() as u64)
                .saturating_add(assemble::end_in_memory(&app.hermit_program)?)
                >> 20;
        }
        Ok(Arc::new(app))
    }

    fn build(&self, app: &mut App, for_hermit: bool, for_linux: bool) -> Result<()> {
        let source =
            Crate::read(self.path).map_err(|error| WrongUsage(format!("--app: {error:#}")))?;
        let checkout = source.checkout.as_deref().or(own_checkout()).context(
            "the kernel's source comes with ibv-hermit; add ibv-hermit-system to the crate's dependencies",
        )?;
        let c = (source.has_c && for_hermit).then(c_library::for_crate).transpose()?;
        let builder = builder_for(checkout)?;
        app.name.clone_from(&source.program);
        if for_hermit {
            app.hermit_program = builder.app_for_hermit(&source, c)?;
        }
        if for_linux {
            app.linux_program = builder.app_for_linux(&source)?;
        }
        Ok(())
    }
}
