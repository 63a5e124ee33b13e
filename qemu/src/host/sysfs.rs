//! What the host's `/sys` and `/proc` say about its PCI functions.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::{env, fmt, fs};

use anyhow::Context;
use serde::{Deserialize, Serialize};

/// Names a folder that stands in for `/`, so that tests touch no device.
pub const ROOT_VARIABLE: &str = "HERMIT_PERFTEST_ROOT";

/// The absolute form of a host path, under the stand-in root if one is set.
pub fn path(relative: impl AsRef<Path>) -> PathBuf {
    PathBuf::from(env::var_os(ROOT_VARIABLE).unwrap_or("/".into())).join(relative)
}

/// A file's text without the space around it; empty if it cannot be read.
pub fn text(file: impl AsRef<Path>) -> String {
    fs::read_to_string(file).unwrap_or_default().trim().into()
}

/// Writes a line to a file that exists.
pub fn write(file: &Path, line: &str) -> anyhow::Result<()> {
    let opened = File::options().write(true).truncate(true).open(file);
    opened
        .and_then(|mut opened| opened.write_all(format!("{line}\n").as_bytes()))
        .with_context(|| format!("cannot write {line:?} to {}", file.display()))
}

/// The sorted names in a folder; none if it cannot be read.
pub fn names_in(folder: impl AsRef<Path>) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> =
        entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    names
}

/// What follows `name` on its line of a file in `/proc/self`.
pub fn own_property(file: &str, name: &str) -> Option<String> {
    let lines = text(path("proc/self").join(file));
    lines.lines().find_map(|line| Some(line.strip_prefix(name)?.trim().into()))
}

/// A PCI function of the host, by its address. It need not exist.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Function {
    domain: u32,
    bus: u32,
    slot: u32,
    number: u32,
}

impl FromStr for Function {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let field = |digits: &str, most: u32| {
            let is_plain = digits.bytes().all(|digit| digit.is_ascii_hexdigit());
            u32::from_str_radix(digits, 16).ok().filter(|&value| is_plain && value <= most)
        };
        let parse = || {
            let (rest, number) = text.split_once('.')?;
            let (rest, slot) = rest.rsplit_once(':')?;
            let (domain, bus) = rest.split_once(':').unwrap_or(("0", rest));
            Some(Self {
                domain: field(domain, u32::MAX)?,
                bus: field(bus, 0xff)?,
                slot: field(slot, 0x1f)?,
                number: field(number, 7)?,
            })
        };
        parse().ok_or("expected a PCI address such as 0000:3b:00.0 or 3b:00.0; `doctor` lists them")
    }
}

impl fmt::Display for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04x}:{:02x}:{:02x}.{}", self.domain, self.bus, self.slot, self.number)
    }
}

/// A card as the user names it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CardName {
    /// By its PCI address.
    Address(Function),
    /// By its interface or its RDMA device, such as `ens1` or `mlx5_0`.
    Device(String),
}

impl FromStr for CardName {
    type Err = &'static str;

    /// Linux allows neither a colon nor a slash in the name of an interface.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.is_empty() || text.contains([':', '/']) {
            return text.parse().map(Self::Address);
        }
        Ok(Self::Device(text.into()))
    }
}

impl fmt::Display for CardName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address(function) => function.fmt(f),
            Self::Device(name) => f.write_str(name),
        }
    }
}

impl CardName {
    /// Its function on this host. An address is taken as it is.
    pub(crate) fn find(&self) -> anyhow::Result<Function> {
        let name = match self {
            Self::Address(function) => return Ok(*function),
            Self::Device(name) => name,
        };
        let has_name = |it: &Function| {
            it.interfaces().contains(name) || it.rdma_device().as_ref() == Some(name)
        };
        Function::all().into_iter().find(has_name).with_context(|| {
format!(
"no card of this host has the interface or RDMA device {name:?}; `doctor` lists them. \
A card that VFIO has goes by its PCI address, and a VLAN by its card and --vlan"
)
})
    }
}

impl Function {
    fn all_in(folder: PathBuf) -> Vec<Self> {
        names_in(folder).iter().filter_map(|name| name.parse().ok()).collect()
    }

    pub(crate) fn all() -> Vec<Self> {
        Self::all_in(path("sys/bus/pci/devices"))
    }

    pub(crate) fn folder(self) -> PathBuf {
        path("sys/bus/pci/devices").join(self.to_string())
    }

    pub(crate) fn attribute(self, name: &str) -> String {
        text(self.folder().join(name))
    }

    fn link(self, name: &str) -> Option<String> {
        Some(fs::read_link(self.folder().join(name)).ok()?.file_name()?.to_str()?.into())
    }

    pub(crate) fn ids(self) -> [u16; 2] {
        ["vendor", "device"].map(|name| {
            u16::from_str_radix(self.attribute(name).trim_start_matches("0x"), 16).unwrap_or(0)
        })
    }

    /// The card's model name, if the image's ConnectX driver supports it.
    pub(crate) fn connectx_model(self) -> Option<String> {
        let [vendor, device] = self.ids();
        let (name, is_virtual) = ibv_hermit_mlx5::product(vendor, device)?;
        Some(format!("{name}{}", if is_virtual { " VF" } else { "" }))
    }

    pub(crate) fn is_virtio(self) -> bool {
        let [vendor, device] = self.ids();
        ibv_hermit_virtio::is_virtio_net(vendor, device)
    }

    /// Whether the image has a driver for it.
    pub(crate) fn is_driven(self) -> bool {
        let [vendor, device] = self.ids();
        self.connectx_model().is_some()
            || self.is_virtio()
            || ibv_hermit_intel::is_intel_nic(vendor, device)
    }

    /// The other ports in its IOMMU group that the host drives. VFIO takes a group only as a whole.
    pub(crate) fn companions(self) -> Vec<Self> {
        let is_port =
            |other: &Self| *other != self && other.is_driven() && other.driver().is_some();
        self.group_members().into_iter().filter(is_port).collect()
    }

    pub(crate) fn driver(self) -> Option<String> {
        self.link("driver")
    }

    /// Some cards have a VFIO driver of their own, such as `mlx5_vfio_pci`.
    pub(crate) fn is_bound_to_vfio(self) -> bool {
        self.driver().is_some_and(|driver| driver.replace('-', "_").ends_with("vfio_pci"))
    }

    pub(crate) fn iommu_group(self) -> Option<String> {
        // VFIO's no-IOMMU mode has groups, but no protection and no translation.
        self.link("iommu_group").filter(|_| self.attribute("iommu_group/name") != "vfio-noiommu")
    }

    /// The members of its IOMMU group, itself among them.
    pub(crate) fn group_members(self) -> Vec<Self> {
        Self::all_in(self.folder().join("iommu_group/devices"))
    }

    pub(crate) fn numa_node(self) -> Option<u32> {
        self.attribute("numa_node").parse().ok()
    }

    pub(crate) fn physical_function(self) -> Option<Self> {
        self.link("physfn")?.parse().ok()
    }

    /// How many virtual functions it has now.
    pub(crate) fn virtual_functions(self) -> u32 {
        self.attribute("sriov_numvfs").parse().unwrap_or(0)
    }

    /// The name of its verbs device.
    pub(crate) fn rdma_device(self) -> Option<String> {
        names_in(self.folder().join("infiniband")).pop()
    }

    /// Its network interfaces. A virtio card has them one folder further down.
    pub(crate) fn interfaces(self) -> Vec<String> {
        let below = names_in(self.folder()).into_iter().filter(|name| name.starts_with("virtio"));
        let folders = below.chain([".".into()]);
        folders.flat_map(|folder| names_in(self.folder().join(folder).join("net"))).collect()
    }
}
