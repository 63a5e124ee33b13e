//! A card's network interface, which loses its settings whenever the card leaves its driver.

use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::protocol::Address;
use crate::host;
use crate::linux::packages::output_of;
use crate::vfio::{Function, sysfs};

/// For a driver to name its interface, and for a link to train.
const PATIENCE: Duration = Duration::from_secs(40);

#[derive(Deserialize)]
struct Link {
    ifname: String,
    flags: Vec<String>,
    mtu: u16,
    address: String,
    master: Option<String>,
    addr_info: Vec<Assigned>,
}

#[derive(Deserialize)]
struct Assigned {
    local: String,
    prefixlen: u8,
    broadcast: Option<String>,
    valid_life_time: u32,
}

#[derive(Deserialize, PartialEq)]
struct Route {
    dst: String,
    gateway: Option<String>,
    protocol: Option<String>,
    prefsrc: Option<String>,
    metric: Option<u32>,
}

fn ip(arguments: &[&str]) -> Result<Vec<u8>> {
    // An ordinary user's PATH may lack it.
    let program = host::find_program("ip").unwrap_or("/sbin/ip".into());
    output_of(Command::new(program).args(arguments))
        .with_context(|| format!("ip {}", arguments.join(" ")))
}

fn query<T: DeserializeOwned>(arguments: &[&str]) -> Result<Vec<T>> {
    Ok(serde_json::from_slice(&ip(&[&["-json"], arguments].concat())?)?)
}

fn link(name: &str) -> Result<Link> {
    query(&["address", "show", "dev", name])?.pop().with_context(|| format!("there is no {name}"))
}

fn routes(name: &str) -> Result<Vec<Route>> {
    let mut routes: Vec<Route> = query(&["-4", "route", "show", "dev", name])?;
    routes.extend(query(&["-6", "route", "show", "dev", name])?);
    routes.retain(|route| !matches!(route.protocol.as_deref(), Some("kernel" | "ra")));
    // A gateway must be reachable first.
    routes.sort_by_key(|route| route.gateway.is_some());
    Ok(routes)
}

fn wait_for<T>(mut find: impl FnMut() -> Option<T>) -> Option<T> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match find() {
            None if Instant::now() < deadline => thread::sleep(Duration::from_millis(100)),
            found => return found,
        }
    }
}

/// An interface as it was found.
pub struct Interface {
    function: Function,
    link: Link,
    routes: Vec<Route>,
    /// The address that we gave it.
    added: Option<String>,
}

impl Interface {
    /// Refuses one that could not be restored, or that the host cannot do without.
    pub fn of(function: Function) -> Result<Self> {
        let [name] = &function.interfaces()[..] else {
            bail!(
                "{function} must have its Linux driver and one interface, for the native runs; `doctor` lists the cards"
            );
        };
        let found = Self { function, link: link(name)?, routes: routes(name)?, added: None };
        let port = found.port().with_context(|| {
            format!("{function} has no RDMA device; try `sudo modprobe mlx5_ib`")
        })?;
        ensure!(
            sysfs::text(port.join("link_layer")) == "Ethernet",
            "{function} is an InfiniBand port, and --hosts needs RoCE"
        );
        let entries = sysfs::names_in(sysfs::path("sys/class/net").join(name));
        let upper = entries.iter().find_map(|entry| entry.strip_prefix("upper_"));
        if let Some(upper) = found.link.master.as_deref().or(upper) {
            bail!("{upper} rests on {name}, and could not be restored; pass another port or a VF");
        }
        let session = env::var("SSH_CONNECTION").unwrap_or_default();
        let here = session.split(' ').nth(2);
        ensure!(
            found.link.addr_info.iter().all(|assigned| Some(&*assigned.local) != here),
            "this ssh session runs over {name}, and would end with it; name the host by another address"
        );
        Ok(found)
    }

    pub fn name(&self) -> &str {
        &self.link.ifname
    }

    pub fn mtu(&self) -> u16 {
        self.link.mtu
    }

    /// Its first IPv4 address.
    pub fn address(&self) -> Option<Address> {
        self.link.addr_info.iter().find_map(|it| Some((it.local.parse().ok()?, it.prefixlen)))
    }

    /// The name of its verbs device, which may change when the driver comes back.
    pub fn device(&self) -> Option<String> {
        sysfs::names_in(self.function.folder().join("infiniband")).pop()
    }

    fn port(&self) -> Option<std::path::PathBuf> {
        Some(self.function.folder().join("infiniband").join(self.device()?).join("ports/1"))
    }

    /// Gives it its old settings and `address`, and waits for its link.
    pub fn bring_up(&mut self, (address, prefix_len): Address) -> Result<()> {
        self.restore()?;
        ip(&["link", "set", "dev", self.name(), "up"])?;
        if self.address().is_none() {
            let added = format!("{address}/{prefix_len}");
            ip(&["address", "add", &added, "dev", self.name()])?;
            self.added = Some(added);
        }
        let is_active =
            || sysfs::text(self.port()?.join("state")).ends_with(" ACTIVE").then_some(());
        wait_for(is_active).with_context(|| format!("{} has no link; check its cable", self.name()))
    }

    /// Puts back whatever differs from how it was found.
    pub fn restore(&mut self) -> Result<()> {
        let (name, old) = (&self.link.ifname, &self.link);
        let now = wait_for(|| link(name).ok());
        let now =
            now.with_context(|| format!("{name} has not come back; see `dmesg` and `ip link`"))?;
        let set = |words: &[&str]| ip(&[&["link", "set", "dev", name], words].concat());
        let is_up = |link: &Link| link.flags.iter().any(|flag| flag == "UP");
        if (&now.address, now.mtu, is_up(&now)) != (&old.address, old.mtu, is_up(old)) {
            if now.address != old.address {
                set(&["address", &old.address])?;
            }
            set(&["mtu", &old.mtu.to_string(), if is_up(old) { "up" } else { "down" }])?;
        }
        let spelt = |assigned: &Assigned| format!("{}/{}", assigned.local, assigned.prefixlen);
        let present: Vec<_> = now.addr_info.iter().map(spelt).collect();
        if let Some(added) = self.added.take().filter(|added| present.contains(added)) {
            ip(&["address", "delete", &added, "dev", name])?;
        }
        // The kernel makes the link-local address by itself.
        let is_lost =
            |it: &&Assigned| !it.local.starts_with("fe80:") && !present.contains(&spelt(it));
        for lost in old.addr_info.iter().filter(is_lost) {
            let (address, life) = (spelt(lost), lost.valid_life_time.to_string());
            let mut words = vec!["address", "replace", &address, "dev", name];
            words.extend(lost.broadcast.iter().flat_map(|all| ["broadcast", all]));
            if lost.valid_life_time < u32::MAX {
                words.extend(["valid_lft", &life, "preferred_lft", &life]);
            }
            ip(&words)?;
        }
        let present = routes(name)?;
        for route in self.routes.iter().filter(|route| !present.contains(route)) {
            let metric = route.metric.map(|metric| metric.to_string());
            let parts = [
                ("via", &route.gateway),
                ("proto", &route.protocol),
                ("src", &route.prefsrc),
                ("metric", &metric),
            ];
            let mut words = vec!["route", "replace", &route.dst, "dev", name];
            words.extend(
                parts.iter().filter_map(|(key, value)| Some([key, value.as_deref()?])).flatten(),
            );
            ip(&words)?;
        }
        Ok(())
    }
}
