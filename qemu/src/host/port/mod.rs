//! Saves and restores a port's settings. When a port leaves its driver, Linux removes its interface
//! and its RDMA device, and with them everything that was set on either.
//!
//! Each kind of setting has one function that reads it. Restoring reads again, and sets what
//! differs.

mod addresses;
mod device;
mod ethtool;
mod fabric;
mod files;
mod link;
mod qos;
mod routes;
mod setting;
mod tool;
mod usage;
mod vlans;

use std::time::Duration;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

pub use self::fabric::Fabric;
pub use self::link::Link;
use self::setting::{Restore, Setting};
pub use self::tool::{Tool, values_of};
pub use self::usage::{Use, uses};
pub use self::vlans::vlans_on;
use crate::host::sysfs::{Function, path};
use crate::host::wait_until;

/// How long a driver may take to create its interface, and a link to train.
pub const START_TIMEOUT: Duration = Duration::from_secs(40);
/// Setting one thing can reset another, or be refused until a later one is set.
const PASSES: usize = 3;

enum Reader {
    Function(fn(Function) -> Result<Vec<Setting>>),
    /// A reader whose argument is the name of the port's own interface.
    Port(fn(&str) -> Result<Vec<Setting>>),
    /// One that also reads each VLAN on that.
    Interface(fn(&str) -> Result<Vec<Setting>>),
}

/// A kind of setting.
struct Section {
    title: &'static str,
    read: Reader,
    /// Whether `--dry-run` lists each setting, and not only how many there are.
    is_listed: bool,
}

const fn listed(title: &'static str, read: Reader) -> Section {
    Section { title, read, is_listed: true }
}

const fn counted(title: &'static str, read: Reader) -> Section {
    Section { title, read, is_listed: false }
}

/// The kinds of setting, in the order in which they are restored.
const SECTIONS: [Section; 17] = [
    counted("devlink parameters", Reader::Function(device::devlink)),
    listed("names", Reader::Function(device::names)),
    listed("VLANs", Reader::Port(vlans::settings)),
    counted("link attributes", Reader::Interface(link::attributes)),
    counted("ethtool settings", Reader::Port(ethtool::settings)),
    counted("DCB settings", Reader::Port(qos::dcb)),
    counted("sysctls", Reader::Interface(files::sysctls)),
    listed("state", Reader::Interface(link::state)),
    listed("qdiscs", Reader::Interface(qos::qdiscs)),
    counted("sysfs attributes", Reader::Interface(files::interface_attributes)),
    counted("interrupt affinities", Reader::Function(files::interrupts)),
    counted("RDMA settings", Reader::Function(files::rdma)),
    listed("addresses", Reader::Interface(addresses::addresses)),
    listed("neighbours and groups", Reader::Interface(addresses::static_entries)),
    listed("next hops", Reader::Interface(routes::next_hops)),
    listed("routes", Reader::Interface(routes::routes)),
    listed("rules", Reader::Interface(routes::rules)),
];

impl Section {
    fn read(&self, function: Function, interface: Option<&str>) -> Result<Vec<Setting>> {
        match (&self.read, interface) {
            (Reader::Function(read), _) => read(function),
            (_, None) => Ok(Vec::new()),
            (Reader::Port(read), Some(name)) => read(name),
            (Reader::Interface(read), Some(name)) => {
                let mut settings = read(name)?;
                for vlan in vlans_on(name)? {
                    settings.extend(read(&vlan.name)?.into_iter().map(|it| it.of(&vlan.name)));
                }
                Ok(settings)
            }
        }
    }
}

/// A port's settings at one time.
#[derive(Serialize, Deserialize)]
pub struct Snapshot {
    function: Function,
    interface: Option<String>,
    has_rdma_device: bool,
    has_carrier: bool,
    /// In the order of [`SECTIONS`].
    sections: Vec<Vec<Setting>>,
    /// What could not be read, or could not be set again.
    pub problems: Vec<String>,
}

impl Snapshot {
    /// Reads the port's settings, and changes nothing.
    pub fn take(function: Function) -> Self {
        let interfaces = function.interfaces();
        let mut problems = device::problems(function, &interfaces);
        let interface = interfaces.into_iter().next();
        let mut sections = Vec::new();
        for section in &SECTIONS {
            let settings = section.read(function, interface.as_deref()).unwrap_or_else(|error| {
                problems.push(format!("cannot save the settings of {function}: {error:#}"));
                Vec::new()
            });
            for setting in settings.iter().filter(|it| matches!(it.restore, Restore::Impossible)) {
                problems.push(format!(
                    "{function} would lose {setting}, which cannot be restored; \
                     remove it, or pass another port or a VF"
                ));
            }
            sections.push(settings);
        }
        let link = interface.as_deref().and_then(|name| Link::named(name).ok());
        Self {
            function,
            interface,
            has_rdma_device: function.rdma_device().is_some(),
            has_carrier: link.is_some_and(|link| link.has_carrier()),
            sections,
            problems,
        }
    }

    /// The port's function.
    pub fn function(&self) -> Function {
        self.function
    }

    /// What is saved, in lines for `--dry-run`.
    pub fn describe(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for (section, settings) in SECTIONS.iter().zip(&self.sections) {
            if section.is_listed {
                lines.extend(settings.iter().map(Setting::to_string));
            } else if !settings.is_empty() {
                lines.push(format!("{} {}", settings.len(), section.title));
            }
        }
        lines
    }

    /// Waits for the driver to create its devices, and for udev, which would overwrite what we set.
    fn wait_for_devices(&self) -> Result<()> {
        let function = self.function;
        let has_interface = || self.interface.is_none() || !function.interfaces().is_empty();
        let has_rdma_device = || !self.has_rdma_device || function.rdma_device().is_some();
        wait_until(START_TIMEOUT, || has_interface() && has_rdma_device());
        ensure!(has_interface(), "its interface has not come back; `dmesg` may say why");
        if path("run/udev/control").exists() {
            // A timeout is ignored: udev may just be busy with other devices.
            _ = Tool::Udevadm.run(&["settle", "--timeout=20"]);
        }
        Ok(())
    }

    /// A next hop needs a carrier, and a route's IPv6 source must have passed duplicate detection.
    fn wait_for_carrier(&self) {
        if let Some(name) = self.interface.as_ref().filter(|_| self.has_carrier) {
            wait_until(START_TIMEOUT, || Link::named(name).map_or(true, |link| link.is_settled()));
        }
    }

    /// Reads a section as it is now.
    fn read_again(&self, section: &Section) -> Result<Vec<Setting>> {
        let interface = self.function.interfaces().into_iter().next();
        // The saved commands have the old name, which may now be another interface's.
        ensure!(
            matches!(section.read, Reader::Function(_)) || interface == self.interface,
            "the interface lacks its old name"
        );
        section.read(self.function, interface.as_deref())
    }

    /// A section that cannot be read is left to [`Self::differences`].
    fn restore_section(&mut self, index: usize) {
        if let Ok(current) = self.read_again(&SECTIONS[index]) {
            setting::restore(&mut self.sections[index], &current);
        }
    }

    fn differences(&self) -> Vec<String> {
        let mut differences = Vec::new();
        for (section, saved) in SECTIONS.iter().zip(&self.sections) {
            match self.read_again(section) {
                Ok(current) => differences.extend(setting::differences(saved, &current)),
                Err(_) if saved.is_empty() => {}
                Err(error) => differences.push(format!("{}: {error:#}", section.title)),
            }
        }
        differences.iter().map(|difference| format!("{}: {difference}", self.function)).collect()
    }
}

/// Restores ports that are back with their drivers, and returns what still differs. The ports are
/// restored together, section by section, since a route may lead over several.
pub fn restore(mut snapshots: Vec<Snapshot>) -> Vec<String> {
    let mut failures = Vec::new();
    snapshots.retain(|snapshot| {
        let outcome = snapshot.wait_for_devices();
        outcome.map_err(|error| failures.push(format!("{}: {error:#}", snapshot.function))).is_ok()
    });
    for pass in 1..=PASSES {
        for index in 0..SECTIONS.len() {
            snapshots.iter_mut().for_each(|snapshot| snapshot.restore_section(index));
        }
        let differences: Vec<_> = snapshots.iter().flat_map(Snapshot::differences).collect();
        if differences.is_empty() || pass == PASSES {
            failures.extend(differences);
            break;
        }
        if pass == 1 {
            snapshots.iter().for_each(Snapshot::wait_for_carrier);
        }
    }
    failures
}
