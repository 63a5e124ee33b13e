//! Runs clippy on the crates that build only for the guest. Run it from the checkout's root.

use std::env;
use std::path::{Path, PathBuf};

fn main() -> anyhow::Result<()> {
    let target = env::var_os("CARGO_TARGET_DIR").map_or_else(|| "target".into(), PathBuf::from);
    hermit_image_builder::Builder::new(Path::new("."), &target.join("guest"))?.lint()
}
