//! `--app DIR`: a user's own crate in the place of the benchmark.

use std::env;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use hermit_image_builder::{Builder, Crate, cache_dir, is_checkout};
use hermit_perftest_outputs::WrongUsage;

use crate::spec::{App, Kernel, Program, System};

/// Builds the crate in `folder` for these systems. Cargo's output goes to standard error.
pub fn build_app(folder: &Path, systems: &[System]) -> Result<Arc<App>> {
    ensure!(
        systems.iter().all(|system| system.program == Program::Ours && !system.uses_vfio()),
        WrongUsage("the Linux build of an app is `linux-native`; `linux` is stock perftest, and `linux-same-stack` has only our programs".into())
    );
    let app = Crate::read(folder).map_err(|error| WrongUsage(format!("--app: {error:#}")))?;

    // Where this program was built, the kernel and the standard library are built already.
    let own_checkout =
        Path::new(env!("CARGO_MANIFEST_DIR")).parent().filter(|path| is_checkout(path));
    let checkout = app.checkout.as_deref().or(own_checkout).context(
        "the kernel's source comes with ibv-hermit; add ibv-hermit-system to the crate's dependencies",
    )?;
    let own_scratch = Path::new(env!("GUEST_BUILD_FOLDER"));
    let is_installed =
        !env::current_exe()?.starts_with(own_scratch.parent().unwrap_or(own_scratch));
    let scratch = if Some(checkout) == own_checkout && !is_installed {
        own_scratch.into()
    } else {
        cache_dir()?.join("apps")
    };
    let builder = Builder::new(checkout, &scratch)?;

    let build_for = |kernel, build: fn(&Builder, &Crate) -> Result<Vec<u8>>| {
        let is_wanted = systems.iter().any(|system| system.kernel == kernel);
        if is_wanted { build(&builder, &app) } else { Ok(Vec::new()) }
    };
    Ok(Arc::new(App {
        image: build_for(Kernel::Hermit, Builder::app_image)?,
        linux_program: build_for(Kernel::Linux, Builder::app_for_linux)?,
    }))
}
