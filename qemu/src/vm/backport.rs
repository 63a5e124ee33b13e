//! A newer QEMU than the host's, for what that cannot do. It is unpacked into the cache on first use,
//! and nothing is installed.

use std::sync::OnceLock;

use anyhow::{Context, Result};

use super::{Feature, Qemu};
use crate::host::apt;

/// The first release whose backports have a QEMU with `vfio-user-pci`, which came with version 10.1.
const SUITES: [&str; 2] = ["trixie", "trixie-backports"];

/// Debian's backport.
pub fn qemu() -> Result<&'static Qemu> {
    static BACKPORT: OnceLock<Qemu> = OnceLock::new();
    if let Some(backport) = BACKPORT.get() {
        return Ok(backport);
    }
    let backport = Qemu::unpacked(&apt::unpacked("qemu", &SUITES, &["qemu-system-x86"])?)?;
    Ok(BACKPORT.get_or_init(|| backport))
}

/// The selected QEMU if it has what `feature` needs, or if the user has named it. Otherwise the
/// backport. `since` is the first version that has it.
pub fn with(feature: &Feature, since: &str) -> Result<&'static Qemu> {
    let selected = Qemu::selected()?;
    let qemu = if selected.is_named || selected.has(feature.parts) {
        selected
    } else {
        qemu().with_context(|| {
format!(
"the {} needs {}, which {} lacks. Install QEMU {since} or later, since Debian's could not be fetched",
feature.name,
feature.parts[0],
selected.describe()
)
})?
    };
    qemu.check(feature).map(|()| qemu)
}
