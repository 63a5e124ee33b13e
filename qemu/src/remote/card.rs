//! A host's card while its own Linux drives it.

use std::net::Ipv4Addr;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};

use super::protocol::{Address, Card};
use crate::host::port::{Fabric, Link, START_TIMEOUT, Tool, values_of, vlans_on};
use crate::host::sysfs::{self, Function};
use crate::host::wait_until;

fn link(function: Function) -> Result<Link> {
    Link::named(function.interfaces().first().with_context(|| {
        format!(
            "{function} must have its Linux driver and an interface (on InfiniBand, ib_ipoib's), \
             for the native runs; `doctor` lists the cards"
        )
    })?)
}

fn rdma_port(function: Function) -> Result<PathBuf> {
    let device = function.rdma_device();
    let device = device
        .with_context(|| format!("{function} has no RDMA device; try `sudo modprobe mlx5_ib`"))?;
    Ok(function.folder().join("infiniband").join(device).join("ports/1"))
}

/// The interface of the VLAN `wanted`, if it exists. With no `wanted`, that of the one VLAN with an
/// address, unless the port has an address itself.
fn find_vlan(port: &Link, wanted: Option<u16>) -> Result<Option<(u16, Link)>> {
    let mut found = Vec::new();
    for vlan in vlans_on(&port.ifname)? {
        let link = Link::named(&vlan.name)?;
        let is_used = port.first_ipv4_address().is_none() && link.first_ipv4_address().is_some();
        found.extend(wanted.map_or(is_used, |id| id == vlan.id).then_some((vlan.id, link)));
    }
    if let [(one, _), (other, _), ..] = found[..] {
        bail!(
            "{} has addresses in the VLANs {one} and {other}; choose one with --vlan",
            port.ifname
        );
    }
    Ok(found.pop())
}

/// Describes the card, or fails if the native runs cannot use it.
pub fn describe(function: Function, wanted_vlan: Option<u16>) -> Result<Card> {
    let port = link(function)?;
    rdma_port(function)?;
    ensure!(
        wanted_vlan.is_none() || !port.is_infiniband(),
        "{function} is an InfiniBand port; leave out --vlan"
    );
    let found = find_vlan(&port, wanted_vlan)?;
    let link = found.as_ref().map_or(&port, |(_, link)| link);
    let to_be_made = wanted_vlan.filter(|_| found.is_none());
    Ok(Card {
        is_connectx: function.connectx_model().is_some(),
        address: link.first_ipv4_address().filter(|_| to_be_made.is_none()),
        interface: to_be_made.map_or(link.ifname.clone(), |id| format!("perftest.{id}")),
        vlan: found.as_ref().map(|(id, _)| *id).or(wanted_vlan),
        fabric: Fabric::read(function, &link.ifname)?,
    })
}

/// The router through which the card's own address reaches `peer`.
pub fn gateway(card: &Card, peer: Ipv4Addr) -> Result<Ipv4Addr> {
    let (own, _) = card.address.context("the card has no address")?;
    let route = Tool::Ip.run(&["route", "get", &peer.to_string(), "from", &own.to_string()]);
    let route = route.unwrap_or_default();
    let is_over_card = values_of(&route, "dev").any(|device| device == card.interface);
    let gateway = values_of(&route, "via").find_map(|it| it.parse().ok()).filter(|_| is_over_card);
    gateway.with_context(|| {
        format!(
            "no route leads from {own} to {peer} through a router on {}; add one",
            card.interface
        )
    })
}

/// Brings the interface up, gives it `address` if it has none, and waits for its link.
pub fn bring_up(function: Function, card: &Card, (address, prefix_len): Address) -> Result<()> {
    let port = link(function)?.ifname;
    let name = &*card.interface;
    Tool::Ip.run(&["link", "set", "dev", &port, "up"])?;
    if let Some(id) = card.vlan.filter(|_| Link::named(name).is_err()) {
        Tool::Ip.run(&[
            "link",
            "add",
            "link",
            &port,
            "name",
            name,
            "type",
            "vlan",
            "id",
            &id.to_string(),
        ])?;
    }
    Tool::Ip.run(&["link", "set", "dev", name, "up"])?;
    if Link::named(name)?.first_ipv4_address().is_none() {
        Tool::Ip.run(&["address", "add", &format!("{address}/{prefix_len}"), "dev", name])?;
    }
    let state = rdma_port(function)?.join("state");
    let is_active = || {
        sysfs::text(&state).ends_with(" ACTIVE")
            && Link::named(name).is_ok_and(|it| it.has_carrier())
    };
    ensure!(wait_until(START_TIMEOUT, is_active), "{name} has no link; check its cable");
    Ok(())
}

/// The index of the RoCE v2 GID of `address`. Stock perftest would take the first IPv4 one, even of
/// another VLAN.
pub fn gid_index(function: Function, address: Ipv4Addr) -> Option<u8> {
    let port = rdma_port(function).ok()?;
    let is_wanted = |index: &u8| {
        sysfs::text(port.join(format!("gids/{index}"))).parse() == Ok(address.to_ipv6_mapped())
            && sysfs::text(port.join(format!("gid_attrs/types/{index}"))) == "RoCE v2"
    };
    (0..=u8::MAX).find(is_wanted)
}
