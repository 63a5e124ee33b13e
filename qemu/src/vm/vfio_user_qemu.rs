//! A QEMU that has the device `vfio-user-pci`, which came with version 10.1.

use std::sync::OnceLock;

use anyhow::{Context, Result};

use super::{Feature, Qemu};
use crate::host::apt;

/// The first release whose backports have such a QEMU.
const SUITES: [&str; 2] = ["trixie", "trixie-backports"];

/// The selected QEMU if it will do, or if the user has named it. Otherwise Debian's backport, which
/// is unpacked into the cache on first use. Nothing is installed.
pub fn qemu() -> Result<&'static Qemu> {
    static BACKPORT: OnceLock<Qemu> = OnceLock::new();
    let selected = Qemu::selected()?;
    let qemu = if selected.is_named || selected.has(Feature::MODEL.parts) {
        selected
    } else if let Some(backport) = BACKPORT.get() {
        backport
    } else {
        let tree = apt::unpacked("qemu", &SUITES, &["qemu-system-x86"]);
        let backport = tree.and_then(|tree| Qemu::unpacked(&tree)).with_context(|| {
            format!(
                "the ConnectX model needs vfio-user-pci, which {} lacks. Install QEMU 10.1 or later, \
                 since Debian's could not be fetched",
                selected.describe()
            )
        })?;
        BACKPORT.get_or_init(|| backport)
    };
    qemu.check(&Feature::MODEL).map(|()| qemu)
}
