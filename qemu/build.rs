//! Builds the loader, and our programs for Hermit and for Linux, which the launcher embeds.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, thread};

use anyhow::{Context, Result};
use hermit_image_builder::{Builder, SOURCE_FOLDERS};

/// What git prints, if this is its checkout. A source archive has no commit.
fn git(checkout: &Path, arguments: &[&str]) -> Option<String> {
    checkout.join(".git").exists().then_some(())?;
    let output = Command::new("git").current_dir(checkout).args(arguments).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().into())
}

fn main() -> Result<()> {
    let checkout = Path::new("..");
    for input in SOURCE_FOLDERS.into_iter().chain(["qemu", "Cargo.toml"]) {
        println!("cargo:rerun-if-changed={}", checkout.join(input).display());
    }
    if let Some(commit) =
        git(checkout, &["describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"])
    {
        println!("cargo:rustc-env=SOURCE_COMMIT={commit}");
        // It grows with every commit and every checkout.
        let log =
            git(checkout, &["rev-parse", "--git-path", "logs/HEAD"]).map(|it| checkout.join(it));
        log.filter(|log| log.exists())
            .inspect(|log| println!("cargo:rerun-if-changed={}", log.display()));
    }
    // OUT_DIR is TARGET/PROFILE/build/PACKAGE/out. All profiles share one build of the guest.
    let out = PathBuf::from(env::var_os("OUT_DIR").context("cargo sets OUT_DIR")?);
    let target = out.ancestors().nth(4).context("OUT_DIR lies in a target folder")?;
    let builder = Builder::new(checkout, &target.join("guest"))?;
    // Each build spends much of its time on one core. The image's is the longer, so the other one
    // only fills its gaps: on Linux a thread's niceness is its own, and its children's.
    let (hermit_program, linux_program) = thread::scope(|scope| {
        let linux_program = scope.spawn(|| {
            // SAFETY: the call takes no pointer.
            unsafe { libc::nice(10) };
            builder.linux_program()
        });
        (builder.hermit_program(), linux_program.join().expect("the builder does not panic"))
    });
    fs::copy(hermit_program?, out.join("hermit-program"))?;
    fs::copy(builder.loader()?, out.join("loader"))?;
    fs::copy(linux_program?, out.join("linux-program"))?;
    println!("cargo:rustc-env=GUEST_BUILD_FOLDER={}", target.join("guest").display());
    Ok(())
}
