//! What the flags come to on one particular device.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use ibv_hermit::{Context, Device, DeviceAttributes, Gid, LinkLayer, Mtu, PortAttributes};

use crate::failure::{Failure, Result};
use crate::options::{Connection, Options};
use crate::program::{Metric, Verb};

/// A link trains for some seconds, and a subnet manager looks for new ports every ten.
const SUBNET_PATIENCE: Duration = Duration::from_secs(60);
const SUBNET_INTERVAL: Duration = Duration::from_millis(50);

pub struct Settings {
    pub device: DeviceAttributes,
    pub port: PortAttributes,
    pub gid_index: u8,
    /// All zeros on InfiniBand without `-x`, where the LID is enough.
    pub gid: Gid,
    /// This side's wish until the handshake, then what both have agreed.
    pub mtu: Mtu,
    pub inline: u32,
    /// What this side accepts from the peer.
    pub outstanding_reads: u8,
    pub notes: Vec<String>,
}

fn over_limit(flag: &str, asked: u32, limit: u32, device: &DeviceAttributes) -> Option<String> {
    (asked > limit)
        .then(|| format!("{flag} {asked} is over the limit of {}, which is {limit}", device.name))
}

fn check_limit(flag: &str, asked: u32, limit: u32, device: &DeviceAttributes) -> Result<()> {
    over_limit(flag, asked, limit, device).map(Failure::Usage).map_or(Ok(()), Err)
}

impl Settings {
    pub fn new<D: Device>(context: &Context<D>, options: &Options) -> Result<Self> {
        let device = context.attributes();
        let port = choose_port(context, options.device.as_deref(), options.port)
            .map_err(Failure::Usage)?;
        if port.link_layer == LinkLayer::InfiniBand && options.cm_control {
            let name = device.name;
            return Err(Failure::Usage(format!(
                "{name} does not support rdma_cm on InfiniBand; leave out -R and -z"
            )));
        }
        let port = await_subnet_manager(context, options.port, port)?;
        check_limit("-s", options.size, port.max_message, &device)?;
        check_limit("-q", options.qps, device.max_qp / options.qps_per_lane(), &device)?;
        check_limit("-t", options.tx_depth, device.max_queue_depth - 1, &device)?;
        check_limit("-r", options.rx_depth, device.max_queue_depth, &device)?;
        check_limit("-X", options.vector, device.completion_vectors - 1, &device)?;
        let most_reads = device.max_outstanding_reads;
        let outstanding_reads = options.outstanding_reads.unwrap_or(if options.program.fetches() {
            most_reads
        } else {
            1
        });
        check_limit("-o", outstanding_reads.into(), most_reads.into(), &device)?;

        let mut notes = Vec::new();
        let inline = choose_inline(options, &device, &mut notes)?;
        let wished_mtu =
            options.mtu.filter(|_| !options.program.is_raw()).and_then(Mtu::from_bytes);
        if wished_mtu > Some(port.active_mtu) {
            notes.push(format!(
                "the link carries a path MTU of only {}; raise --eth-mtu for more",
                port.active_mtu.bytes()
            ));
        }
        let mtu = wished_mtu.map_or(port.active_mtu, |wished| wished.min(port.active_mtu));
        let (gid_index, gid) = match options.gid_index {
            None if port.link_layer == LinkLayer::InfiniBand => (0, Gid::default()),
            None => choose_gid(context, options.port, None).map_err(Failure::Plain)?,
            index => choose_gid(context, options.port, index).map_err(Failure::Usage)?,
        };
        Ok(Self { device, port, gid_index, gid, mtu, inline, outstanding_reads, notes })
    }
}

/// An InfiniBand port has neither its LID nor its MTU before it is active.
fn await_subnet_manager<D: Device>(
    context: &Context<D>,
    number: u8,
    mut port: PortAttributes,
) -> Result<PortAttributes> {
    let (clock, deadline) = (context.device(), context.device().after(SUBNET_PATIENCE));
    while port.link_layer == LinkLayer::InfiniBand && !port.active {
        if clock.now() >= deadline {
            return Err(Failure::Plain(format!(
                "port {number} of {} is not active after {} s; check the cable, and that a subnet manager runs",
                context.attributes().name,
                SUBNET_PATIENCE.as_secs()
            )));
        }
        let next_look = clock.after(SUBNET_INTERVAL);
        while clock.now() < next_look {
            context.idle(next_look);
        }
        // That it came up is no news.
        while context.async_event().is_some() {}
        port = context.port(number)?;
    }
    Ok(port)
}

fn choose_inline(
    options: &Options,
    device: &DeviceAttributes,
    notes: &mut Vec<String>,
) -> Result<u32> {
    if let Some(explicit) = options.inline {
        return check_limit("-I", explicit, device.max_inline, device).map(|()| explicit);
    }
    let default = match (options.program.metric, options.program.verb) {
        (Metric::Latency, Verb::Write) => 220,
        (Metric::Latency, Verb::Send) if options.connection == Connection::Ud => 188,
        (Metric::Latency, Verb::Send | Verb::RawEthernet) => 236,
        _ => 0,
    };
    if default > device.max_inline {
        notes.push(format!(
            "the default inline size of {default} is cut to {}, the limit of {}",
            device.max_inline, device.name
        ));
    }
    Ok(default.min(device.max_inline))
}

/// The port that `-d` and `-i` name, or why there is none.
pub fn choose_port<D: Device>(
    context: &Context<D>,
    name: Option<&str>,
    port: u8,
) -> core::result::Result<PortAttributes, String> {
    let device = context.attributes();
    if let Some(name) = name.filter(|name| *name != device.name) {
        return Err(format!("there is no device {name:?}; this side has {}", device.name));
    }
    over_limit("-i", port.into(), device.ports.into(), &device).map_or(Ok(()), Err)?;
    context.port(port).map_err(|error| format!("the device refused: {error}"))
}

/// The GID that `-x` names, or else the first IPv4 one, with its index; or why there is none.
pub fn choose_gid<D: Device>(
    context: &Context<D>,
    port: u8,
    index: Option<u8>,
) -> core::result::Result<(u8, Gid), String> {
    let entry = |index| Some((index, context.gid(port, index).ok()??));
    let table_len = context.port(port).map_or(0, |port| port.gid_table_len);
    let table = || (0..table_len).filter_map(entry);
    let best = table().find(|(_, gid)| gid.to_ipv4().is_some()).or_else(|| table().next());
    let (best_index, best_gid) = best.ok_or("the port has no GID")?;
    let Some(index) = index else { return Ok((best_index, best_gid)) };
    entry(index).ok_or_else(|| {
        format!(
            "there is no GID at -x {index}; leave it out, or use -x {best_index} for {best_gid}"
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::options::{Request, parse};

    fn inline_on_a_small_device(line: &str) -> (Result<u32>, Vec<String>) {
        let words: Vec<_> = line.split(' ').map(String::from).collect();
        let Ok(Request::Run(options)) = parse(&words) else { panic!("{line}") };
        let device = DeviceAttributes {
            name: "small0",
            ports: 1,
            max_qp: 1,
            max_queue_depth: 1,
            max_sge: 1,
            max_inline: 96,
            max_cqe: 1,
            max_outstanding_reads: 1,
            completion_vectors: 1,
        };
        let mut notes = Vec::new();
        (choose_inline(&options, &device, &mut notes), notes)
    }

    #[test]
    fn a_default_inline_size_is_cut_with_a_note() {
        let (inline, notes) = inline_on_a_small_device("ib_write_lat");
        assert_eq!(inline.unwrap(), 96);
        assert_eq!(notes, ["the default inline size of 220 is cut to 96, the limit of small0"]);
    }

    #[test]
    fn an_explicit_inline_size_is_refused_with_the_limit() {
        let (Err(Failure::Usage(message)), _) = inline_on_a_small_device("ib_write_lat -I 97")
        else {
            panic!()
        };
        assert_eq!(message, "-I 97 is over the limit of small0, which is 96");
    }
}
