//! Chooses the port and the GID that `-d`, `-i` and `-x` name.

use alloc::format;
use alloc::string::String;
use core::time::Duration;

use ibv_hermit::{Context, Device, DeviceAttributes, Gid, LinkLayer, PortAttributes};

/// A link trains for some seconds, and a subnet manager looks for new ports every ten.
const SUBNET_TIMEOUT: Duration = Duration::from_secs(60);
const LINK_INTERVAL: Duration = Duration::from_millis(50);

/// Waits until a port is active or `timeout` has passed, and returns its state.
pub fn await_link<D: Device>(
    context: &Context<D>,
    number: u8,
    timeout: Duration,
) -> ibv_hermit::Result<PortAttributes> {
    let deadline = context.after(timeout);
    let mut port = context.port(number)?;
    while !port.active && context.now() < deadline {
        let next_look = context.after(LINK_INTERVAL);
        while context.now() < next_look {
            context.idle(next_look);
        }
        port = context.port(number)?;
        // Discards the events that the port raised while it came up.
        while context.async_event().is_some() {}
    }
    Ok(port)
}

/// Waits for an InfiniBand port to become active, because it has no LID or MTU until then.
pub fn await_subnet_manager<D: Device>(
    context: &Context<D>,
    number: u8,
    port: PortAttributes,
) -> Result<PortAttributes, String> {
    if port.active || port.link_layer != LinkLayer::InfiniBand {
        return Ok(port);
    }
    let port = await_link(context, number, SUBNET_TIMEOUT);
    let port = port.map_err(|error| format!("the device refused: {error}"))?;
    port.active.then_some(port).ok_or_else(|| {
        format!(
            "port {number} of {} is not active after {} s; check the cable, and that a subnet manager runs",
            context.attributes().name,
            SUBNET_TIMEOUT.as_secs()
        )
    })
}

/// The port that `-d` and `-i` name, or why there is none.
pub fn choose_port<D: Device>(
    context: &Context<D>,
    name: Option<&str>,
    port: u8,
) -> Result<PortAttributes, String> {
    let device = context.attributes();
    if let Some(name) = name.filter(|name| *name != device.name) {
        return Err(format!("there is no device {name:?}; this side has {}", device.name));
    }
    over_limit("-i", port.into(), device.ports.into(), &device).map_or(Ok(()), Err)?;
    context.port(port).map_err(|error| format!("the device refused: {error}"))
}

/// Returns an error message if a flag asks for more than the device's limit.
pub fn over_limit(flag: &str, asked: u32, limit: u32, device: &DeviceAttributes) -> Option<String> {
    (asked > limit)
        .then(|| format!("{flag} {asked} is over the limit of {}, which is {limit}", device.name))
}

/// Each GID that the port has, with its index.
pub fn gid_table<D: Device>(context: &Context<D>, port: u8) -> impl Iterator<Item = (u8, Gid)> {
    let table_len = context.port(port).map_or(0, |port| port.gid_table_len);
    (0..table_len).filter_map(move |index| Some((index, context.gid(port, index).ok()??)))
}

/// In `fe80::/10` or `169.254.0.0/16`, which no router forwards.
pub fn is_link_local(gid: Gid) -> bool {
    gid.to_ipv4().map_or(gid.is_link_local(), |ip| ip.is_link_local())
}

/// The sort key of a GID; the lowest is preferred. As in perftest, a link-local GID comes last
/// within its IP version.
fn rank(gid: Gid) -> (bool, bool) {
    (gid.to_ipv4().is_none(), is_link_local(gid))
}

/// The GID that `-x` names, or else the best one, with its index; or why there is none.
pub fn choose_gid<D: Device>(
    context: &Context<D>,
    port: u8,
    index: Option<u8>,
) -> Result<(u8, Gid), String> {
    let best = gid_table(context, port).min_by_key(|(_, gid)| rank(*gid));
    let (best_index, best_gid) = best.ok_or("the port has no GID")?;
    let Some(index) = index else { return Ok((best_index, best_gid)) };
    gid_table(context, port).find(|(found, _)| *found == index).ok_or_else(|| {
        format!(
            "there is no GID at -x {index}; leave it out, or use -x {best_index} for {best_gid}"
        )
    })
}
#[cfg(test)]
mod tests {
    use core::net::IpAddr;

    use super::*;

    #[test]
    fn gids_rank_by_ip_version_and_then_by_scope() {
        let best_first = ["192.0.2.1", "169.254.1.1", "2001:db8::1", "fe80::1"];
        let ranks = best_first.map(|text| rank(text.parse::<IpAddr>().unwrap().into()));
        assert!(ranks.is_sorted_by(|better, worse| better < worse));
    }
}
