//! A host on which only its own Linux runs. Nothing on it changes, so it needs no root.

use std::fs;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};

use super::agent::Host;
use super::perftest::Perftest;
use super::protocol::{Address, Card, Facts, Requirements, Survey};
use crate::host::port::{Fabric, Link};
use crate::host::process::output_of;
use crate::host::{self, libraries, sysfs};
use crate::linux::{self, Recipe};
use crate::node::{HostCard, HostPrograms, Node, NodeSpec};
use crate::spec::{Event, Sink, System};

const DEVICES: &str = "sys/class/infiniband";

/// The words that start our programs for Linux, which it puts in the agent's own folder. They load the
/// host's libibverbs, so they take the host's C library unless that is older than they need.
pub fn own_command() -> Result<Vec<PathBuf>> {
    let program = std::env::current_exe()?.with_file_name("native");
    if !program.exists() {
        fs::write(&program, linux::OWN_PROGRAM)?;
        fs::set_permissions(&program, PermissionsExt::from_mode(0o755))?;
    }
    let starts = output_of(Command::new(&program).arg("--version")).is_ok();
    Ok(if starts { vec![program] } else { libraries::on_copy_beside(&program) })
}

/// Notes a failed check, so that the others can go on.
pub fn check<T>(survey: &mut Survey, outcome: Result<T>) -> Option<T> {
    outcome.inspect_err(|error| survey.obstacles.push(format!("{error:#}"))).ok()
}

/// The device of this name, or else the only one whose port is active.
fn active_device(wanted: Option<&str>) -> Result<String> {
    let mut active = sysfs::names_in(sysfs::path(DEVICES));
    active.retain(|name| {
        sysfs::text(sysfs::path(DEVICES).join(name).join("ports/1/state")).ends_with(" ACTIVE")
    });
    match (wanted, &active[..]) {
        (Some(name), _) if active.iter().any(|it| it == name) => Ok(name.into()),
        (Some(name), _) => {
            bail!("it has no RDMA device {name} with an active port; `rdma link` lists them")
        }
        (None, [only]) => Ok(only.clone()),
        (None, []) => {
            bail!("it has no RDMA device with an active port; check its driver and its cable")
        }
        (None, _) => bail!(
            "it has the active devices {}; give the program -d with one of them",
            active.join(", ")
        ),
    }
}

/// The index and the address of the first RoCE v2 GID over IPv4.
fn roce_address(port: &Path) -> Option<(u8, Ipv4Addr)> {
    (0..=u8::MAX).find_map(|index| {
        let address = sysfs::text(port.join(format!("gids/{index}")))
            .parse::<Ipv6Addr>()
            .ok()?
            .to_ipv4_mapped()?;
        let is_routable = sysfs::text(port.join(format!("gid_attrs/types/{index}"))) == "RoCE v2";
        (is_routable && !address.is_link_local()).then_some((index, address))
    })
}

pub struct NativeHost {
    device: String,
    gid_index: Option<u8>,
    scatter_to_cqe: bool,
    perftest: Perftest,
    node: Option<Box<dyn Node>>,
}

impl NativeHost {
    pub fn find(requirements: &Requirements, survey: &mut Survey) -> Option<Self> {
        let perftest = check(survey, Perftest::find(requirements));
        let device = check(survey, active_device(requirements.device.as_deref()))?;
        let folder = sysfs::path(DEVICES).join(&device);
        let (gid_index, address) = roce_address(&folder.join("ports/1")).unzip();
        let of_ipoib = || {
            sysfs::names_in(folder.join("device/net"))
                .iter()
                .find_map(|name| Link::named(name).ok()?.first_ipv4_address())
        };
        survey.card = Some(Card {
            is_connectx: sysfs::text(folder.join("device/vendor")) == "0x15b3",
            address: address.map(|address| (address, 0)).or_else(of_ipoib),
            interface: device.clone(),
            vlan: None,
            fabric: Fabric::default(),
        });
        let (cores, perftest) = (host::cores(), perftest?);
        let release = rustix::system::uname().release().to_string_lossy().into_owned();
        let parts = [format!("{}, {cores} cores; Linux {release}", host::cpu_model())]
            .into_iter()
            .chain(perftest.describe());
        let description = format!("{}; {device}", Vec::from_iter(parts).join(", "));
        survey.facts = Some(Facts { description, cores, load: host::load(), is_emulated: false });
        Some(Self {
            device,
            gid_index,
            scatter_to_cqe: requirements.scatter_to_cqe,
            perftest,
            node: None,
        })
    }
}

impl Host for NativeHost {
    fn equip(&mut self, _: Address, _: Option<Ipv4Addr>, _: Option<Recipe>) {}

    fn create_node(&mut self, _: System, sink: Sink) -> Result<()> {
        let card = HostCard::Linux {
            device: self.device.clone(),
            gid_index: self.gid_index,
            scatter_to_cqe: self.scatter_to_cqe,
        };
        let programs = HostPrograms {
            ours: own_command()?,
            stock: self.perftest.paths.clone(),
            card,
            cpus: None,
        };
        self.node = Some(NodeSpec::Process(programs).create(sink.clone())?);
        sink(Event::Ready);
        Ok(())
    }

    fn node(&mut self) -> Result<&mut Box<dyn Node>> {
        self.node.as_mut().context("it has no node")
    }

    fn restore(&mut self) -> Result<()> {
        self.node = None;
        Ok(())
    }
}
