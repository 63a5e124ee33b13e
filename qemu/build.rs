//! Builds the Hermit image and its Linux build, which the program embeds.

use std::path::{Path, PathBuf};
use std::{env, fs, thread};

use anyhow::{Context, Result};
use hermit_image_builder::{Builder, SOURCE_FOLDERS};

fn main() -> Result<()> {
    let checkout = Path::new("..");
    for input in SOURCE_FOLDERS.into_iter().chain(["Cargo.toml"]) {
        println!("cargo:rerun-if-changed={}", checkout.join(input).display());
    }
    // OUT_DIR is TARGET/PROFILE/build/PACKAGE/out. All profiles share one build of the guest.
    let out = PathBuf::from(env::var_os("OUT_DIR").context("cargo sets OUT_DIR")?);
    let target = out.ancestors().nth(4).context("OUT_DIR lies in a target folder")?;
    let builder = Builder::new(checkout, &target.join("guest"))?;
    // Each build spends much of its time on one core. The image's is the longer, so the other one
    // only fills its gaps: on Linux a thread's niceness is its own, and its children's.
    let (image, linux_program) = thread::scope(|scope| {
        let linux_program = scope.spawn(|| {
            // SAFETY: the call takes no pointer.
            unsafe { libc::nice(10) };
            builder.linux_program()
        });
        (builder.image(), linux_program.join().expect("the builder does not panic"))
    });
    fs::copy(image?, out.join("image.elf"))?;
    fs::copy(linux_program?, out.join("linux-program"))?;
    println!("cargo:rustc-env=GUEST_BUILD_FOLDER={}", target.join("guest").display());
    Ok(())
}
