//! The checks for passing a function to a guest. Each problem comes with its fix.

use rustix::fs::{Access, access};

use crate::host::port::{self, Snapshot};
use crate::host::sysfs::{Function, names_in, path, text};

const BRIDGE_CLASS: &str = "0x0604";
/// A driver that only holds a function, so that no other driver binds to it.
const STUB_DRIVER: &str = "pci-stub";

/// Says why the host has no IOMMU groups, if it has none.
pub fn missing_iommu() -> Option<String> {
    let has_table = |name: &str| path("sys/firmware/acpi/tables").join(name).exists();
    let fix = if !names_in(path("sys/class/iommu")).is_empty() {
        return None;
    } else if has_table("DMAR") {
        "add `intel_iommu=on iommu=pt` to the kernel's command line and reboot"
    } else if has_table("IVRS") {
        "take `amd_iommu=off` and `iommu=off` from the kernel's command line and reboot"
    } else {
        "turn on VT-d or AMD-Vi in the firmware's set-up; in a virtual machine, add a virtual IOMMU"
    };
    Some(format!("the IOMMU is off; {fix}"))
}

/// Describes each way in which the host depends on the function.
fn uses(function: Function) -> Vec<String> {
    let describe = |found: anyhow::Result<port::Use>| match found {
        Ok(port::Use { what, fix }) => {
            format!("{function} {what}; {fix}, or pass another port or a VF")
        }
        Err(error) => format!("cannot tell whether this host uses {function}: {error:#}"),
    };
    port::uses(function).into_iter().map(describe).collect()
}

fn driver_problems(function: Function, may_bind: bool) -> Vec<String> {
    if function.is_bound_to_vfio() {
        return Vec::new();
    }
    let mut problems = uses(function);
    if may_bind {
        problems.extend(Snapshot::take(function).problems);
    } else if !problems.is_empty() {
        // The host uses the port, so following the advice below would cut it off.
        return problems;
    }
    if !path("sys/bus/pci/drivers/vfio-pci").exists() {
        problems.push("the driver vfio-pci is not loaded; run `sudo modprobe vfio-pci`".into());
    }
    if !may_bind {
        problems.push(format!(
            "{function} is bound to {}, not to vfio-pci; add --bind to rebind it for this run, \
             or run `sudo driverctl set-override {function} vfio-pci` to do so for good",
            function.driver().unwrap_or("no driver".into())
        ));
    } else if access(function.folder().join("driver_override"), Access::WRITE_OK).is_err() {
        problems.push(format!("--bind may not change the driver of {function}; run it as root"));
    }
    problems
}

/// The kernel gives out a group only when none of its members has a driver that does DMA.
fn group_problems(function: Function, group: &str, passed: &[Function]) -> Vec<String> {
    let is_harmless = |member: &Function| {
        passed.contains(member)
            || member.is_bound_to_vfio()
            || member.attribute("class").starts_with(BRIDGE_CLASS)
    };
    let in_the_way = function.group_members().into_iter().filter(|member| !is_harmless(member));
    let describe = |member: Function| {
        let driver = member.driver().filter(|driver| driver != STUB_DRIVER)?;
        let fix = match member.is_driven() {
            true => format!("pass it too with `--vfio {member}`"),
            false => "unbind that if the host can do without it".into(),
        };
        Some(format!(
            "{function} shares IOMMU group {group} with {member}, which is bound to {driver}; \
             {fix}, or turn on ACS in the firmware's set-up, or move the card to another slot"
        ))
    };
    in_the_way.filter_map(describe).collect()
}

/// Why QEMU could not open the group of a function that is bound to VFIO.
pub fn access_problem(function: Function) -> Option<String> {
    let node = path("dev/vfio").join(function.iommu_group()?);
    let error = access(&node, Access::READ_OK | Access::WRITE_OK).err()?;
    let fix = match node.exists() {
        true => format!("run `sudo chown $USER {}`, or run this as root", node.display()),
        false => "in a container, pass /dev/vfio into it".into(),
    };
    Some(format!("cannot use {}: {}; {fix}", node.display(), error.kind()))
}

/// All that keeps `function`, which is one of `passed`, from a guest.
pub fn problems(function: Function, passed: &[Function], may_bind: bool) -> Vec<String> {
    if text(function.folder().join("vendor")).is_empty() {
        return vec![format!("this host has no PCI function {function}; `doctor` lists its HCAs")];
    }
    let [vendor, device] = function.ids();
    if !function.is_driven() {
        return vec![format!(
            "{function} is a {vendor:04x}:{device:04x}, and the image drives only ConnectX-4 to 8, \
             BlueField, Intel's e1000e and igb, and virtio-net; `doctor` lists this host's HCAs"
        )];
    }
    let mut problems = match function.iommu_group() {
        Some(group) => group_problems(function, &group, passed),
        None => vec![missing_iommu().unwrap_or_else(|| {
            format!("{function} is behind none of this host's IOMMUs; move it to another slot")
        })],
    };
    problems.extend(driver_problems(function, may_bind));
    problems.extend(access_problem(function).filter(|_| function.is_bound_to_vfio()));
    problems
}
