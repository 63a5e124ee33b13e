//! Finds QEMU, and asks it what it has. Distributions leave devices out, so its version says little.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, OnceLock};

use anyhow::{Context, Result, ensure};
use hermit_perftest_outputs::WrongUsage;

use crate::host::libraries::LOADER;
use crate::host::process::output_of;
use crate::sync::locked;

/// QEMU's own name for the program.
pub const QEMU: &str = "qemu-system-x86_64";
/// Where to look, in order. RHEL and its rebuilds have only the last.
const NAMES: [&str; 3] = [QEMU, "qemu-kvm", "/usr/libexec/qemu-kvm"];
/// The kinds of netdev that a QEMU may lack.
const NETDEVS: [&str; 3] = ["stream", "tap", "vhost-user"];
const NOT_FOUND: &str = "there is no QEMU: install it (`apt install qemu-system-x86` or \
    `dnf install qemu-kvm-core`), or name it with --qemu";

static SELECTED: OnceLock<Qemu> = OnceLock::new();

/// One QEMU program.
pub struct Qemu {
    program: PathBuf,
    first_arguments: Vec<OsString>,
    /// The folder of its modules, if it is not installed.
    modules: Option<PathBuf>,
    /// Whether `--qemu` has named it.
    pub(crate) is_named: bool,
    /// For reports only.
    pub version: String,
    /// Whether it has each device or kind of netdev that it has been asked for.
    parts: Mutex<BTreeMap<String, bool>>,
}

impl Qemu {
    /// The QEMU of this process: `file`, or else the installed one. The first call decides.
    pub fn select(file: Option<&Path>) -> Result<&'static Self> {
        if let Some(selected) = SELECTED.get() {
            return Ok(selected);
        }
        let program = match file {
            Some(file) => which::which(file)
                .map_err(|_| WrongUsage(format!("--qemu: {file:?} is not a program")))?,
            None => NAMES.iter().find_map(|name| which::which(name).ok()).context(NOT_FOUND)?,
        };
        let qemu = Self { is_named: file.is_some(), ..Self::at(program) }.with_version()?;
        Ok(SELECTED.get_or_init(|| qemu))
    }

    /// The QEMU that [`select`](Self::select) has chosen, or else the installed one.
    pub fn selected() -> Result<&'static Self> {
        Self::select(None)
    }

    /// The QEMU in a tree of unpacked Debian packages. It runs on the tree's own C library.
    pub(super) fn unpacked(tree: &Path) -> Result<Self> {
        let libraries = tree.join("usr/lib/x86_64-linux-gnu");
        // The loader splits its path at colons, which the tree's own path may have.
        let search = "$ORIGIN/../lib/x86_64-linux-gnu";
        let mut first_arguments =
            vec!["--library-path".into(), search.into(), tree.join("usr/bin").join(QEMU).into()];
        for data in ["usr/share/qemu", "usr/share/seabios"] {
            first_arguments.extend(["-L".into(), tree.join(data).into()]);
        }
        let modules = Some(libraries.join("qemu"));
        Self { first_arguments, modules, ..Self::at(libraries.join(LOADER)) }.with_version()
    }

    fn at(program: PathBuf) -> Self {
        Self {
            program,
            first_arguments: Vec::new(),
            modules: None,
            is_named: false,
            version: String::new(),
            parts: Mutex::default(),
        }
    }

    fn answer(&self, question: &[&str]) -> Result<String> {
        Ok(String::from_utf8_lossy(&output_of(self.command().args(question))?).into())
    }

    fn with_version(mut self) -> Result<Self> {
        let answer = self.answer(&["--version"])?;
        let version = answer.split_once("QEMU emulator version ");
        let version = version.and_then(|(_, rest)| rest.split_whitespace().next());
        self.version = version
            .with_context(|| format!("{:?} is not QEMU; name one with --qemu", self.program))?
            .into();
        Ok(self)
    }

    /// Asks for one device at a time. Listing all would load every module, and a QEMU that was
    /// built by hand can crash on those of the installed one.
    fn ask_for(&self, part: &str) -> bool {
        if NETDEVS.contains(&part) {
            self.answer(&["-netdev", "help"]).is_ok_and(|list| list.lines().any(|it| it == part))
        } else {
            let help = self.answer(&["-device", &format!("{part},help")]);
            help.is_ok_and(|help| help.contains(&format!("{part} options")))
        }
    }

    /// A command that starts it.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.args(&self.first_arguments);
        command.envs(self.modules.iter().map(|folder| ("QEMU_MODULE_DIR", folder)));
        command
    }

    /// Its file and its version.
    pub fn describe(&self) -> String {
        format!("QEMU {} ({})", self.version, self.program.display())
    }

    /// Whether it has all of these devices or kinds of netdev.
    pub fn has(&self, parts: &[&str]) -> bool {
        let mut known = locked(&self.parts);
        parts.iter().all(|&part| *known.entry(part.into()).or_insert_with(|| self.ask_for(part)))
    }

    /// Fails unless it has all that `feature` needs.
    pub fn check(&self, feature: &Feature) -> Result<()> {
        let missing: Vec<_> = feature.parts.iter().copied().filter(|it| !self.has(&[it])).collect();
        ensure!(
            missing.is_empty(),
            "{} lacks {}, without which there is no {}; name another QEMU with --qemu",
            self.describe(),
            missing.join(" and "),
            feature.name
        );
        Ok(())
    }
}

/// Something that works only if QEMU has certain devices or kinds of netdev.
pub struct Feature {
    /// What messages call it.
    pub name: &'static str,
    /// QEMU's names for what it needs.
    pub parts: &'static [&'static str],
}

impl Feature {
    /// The card under the software device and under soft-RoCE.
    pub const VIRTIO_CARD: Self = Self { name: "software RoCE", parts: &["virtio-net-pci"] };
    /// Intel's cards, which may take its place.
    pub const E1000E: Self = Self { name: "Intel 82574L", parts: &["e1000e"] };
    /// Likewise.
    pub const IGB: Self = Self { name: "Intel 82576", parts: &["igb"] };
    /// The channel, which a user's program needs so that its output arrives unchanged.
    pub const APP: Self = Self { name: "--app", parts: &["virtio-serial-pci", "virtserialport"] };
    /// PCI memory that is a file of the host.
    pub const SHARED_MEMORY: Self =
        Self { name: "--shared-file, or mr_reg -m device or shared", parts: &["ivshmem-plain"] };
    /// A real card.
    pub const PASSTHROUGH: Self = Self { name: "--vfio", parts: &["vfio-pci", "pcie-root-port"] };
    /// What VFIO needs in a guest.
    pub const IOMMU: Self = Self { name: "linux-same-stack", parts: &["intel-iommu"] };
    /// The ConnectX model.
    pub const MODEL: Self = Self { name: "ConnectX model", parts: &["vfio-user-pci", "stream"] };
    /// A link through the launcher's switch.
    pub const VHOST_USER: Self = Self { name: "--link shared-memory", parts: &["vhost-user"] };
    /// A link to a tap interface.
    pub const TAP: Self = Self { name: "--net tap:NAME", parts: &["tap"] };
}
