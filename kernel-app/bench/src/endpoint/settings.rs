//! The settings that result from the flags on one particular device.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use hermit_perftest_common::port::{await_subnet_manager, choose_port, over_limit};
use ibv_hermit::{Context, Device, DeviceAttributes, Gid, LinkLayer, Mtu, PortAttributes};

use crate::failure::{Failure, Result};
use crate::gids::source_gid;
use crate::options::{Connection, Options};
use crate::program::{Metric, Verb};

/// IPv6, UDP, the longest transport headers of a packet with a payload, and the ICRC.
const IPV6_PACKET_OVERHEAD: u32 = 40 + 8 + 12 + 24 + 4;

/// The local port and address from which a lane sends.
#[derive(Clone, Copy)]
pub struct Source {
    pub device: &'static str,
    pub port: u8,
    pub lid: u16,
    pub gid_index: u8,
    /// All zeros on InfiniBand without `-x`, where the LID is enough.
    pub gid: Gid,
}

/// The settings in force. With two ports, the limits are those that both ports can meet.
pub struct Settings {
    pub device: DeviceAttributes,
    pub port: PortAttributes,
    pub first: Source,
    pub second: Option<Source>,
    /// The path MTU that this side proposes, and after the handshake the agreed one.
    pub mtu: Mtu,
    pub inline: u32,
    /// How many outstanding reads and atomics this side accepts from the peer.
    pub outstanding_reads: u8,
    pub notes: Vec<String>,
}

fn check_limit(flag: &str, asked: u32, limit: u32, device: &DeviceAttributes) -> Result<()> {
    over_limit(flag, asked, limit, device).map(Failure::Usage).map_or(Ok(()), Err)
}

impl Settings {
    /// `second` is the device of the second port. It is `context` again if that device has two
    /// ports.
    pub fn new<D: Device>(
        context: &Context<D>,
        second: Option<&Context<D>>,
        options: &Options,
    ) -> Result<Self> {
        let mut this = Self::of_port(context, options.device.as_deref(), options.port, options)?;
        if let Some(second) = second {
            let is_same_device =
                second.attributes().name == this.device.name && this.device.ports > 1;
            let other = Self::of_port(second, None, 1 + u8::from(is_same_device), options)?;
            if other.port.link_layer != this.port.link_layer {
                return Err(Failure::Usage(format!(
                    "-O needs two Ethernet or two InfiniBand ports, and {} and {} have one of each",
                    this.device.name, other.device.name
                )));
            }
            this.mtu = this.mtu.min(other.mtu);
            this.inline = this.inline.min(other.inline);
            this.outstanding_reads = this.outstanding_reads.min(other.outstanding_reads);
            this.second = Some(other.first);
            this.notes.extend(other.notes);
            this.notes.dedup();
        }
        Ok(this)
    }

    pub fn source(&self, options: &Options, lane: usize) -> Source {
        self.second.filter(|_| lane >= options.lanes_per_port() as usize).unwrap_or(self.first)
    }

    fn of_port<D: Device>(
        context: &Context<D>,
        name: Option<&str>,
        number: u8,
        options: &Options,
    ) -> Result<Self> {
        let device = context.attributes();
        let port = choose_port(context, name, number).map_err(Failure::Usage)?;
        check_features(context, &port, options)?;
        let port = await_subnet_manager(context, number, port).map_err(Failure::Plain)?;
        check_limit("-s", options.size, port.max_message, &device)?;
        check_limit(
            "-q",
            options.lanes_per_port(),
            device.max_qp / options.qps_per_lane(),
            &device,
        )?;
        check_limit("-t", options.tx_depth, device.max_queue_depth - 1, &device)?;
        check_limit("-r", options.rx_depth, device.max_queue_depth, &device)?;
        check_limit("-X", options.vector, device.completion_vectors - 1, &device)?;

        let mut notes = Vec::new();
        let most_reads = device.max_outstanding_reads;
        let default_reads = if options.program.fetches() { most_reads } else { 1 };
        let outstanding_reads = options.outstanding_reads.unwrap_or(default_reads).min(most_reads);
        if options.outstanding_reads > Some(most_reads) {
            notes.push(format!("-o is cut to {most_reads}, the limit of {}", device.name));
        }
        if port.link_layer == LinkLayer::Ethernet && options.destination_lid > 0 {
            notes.push("--dlid has no effect on Ethernet".into());
        }
        let inline = choose_inline(options, &device, &mut notes)?;
        let (gid_index, gid) = source_gid(context, number, &port, options)?;
        if port.link_layer == LinkLayer::InfiniBand
            && options.was_given("ipv6")
            && options.gid_index.is_none()
        {
            notes.push("--ipv6 has no effect on InfiniBand".into());
        }
        let requested_mtu =
            options.mtu.filter(|_| !options.program.is_raw()).and_then(Mtu::from_bytes);
        let largest = largest_mtu(&port, gid);
        if requested_mtu > Some(largest) {
            notes.push(format!(
                "the link carries a path MTU of only {}; raise --eth-mtu for more",
                largest.bytes()
            ));
        }
        let mtu = requested_mtu.map_or(largest, |requested| requested.min(largest));
        let first = Source { device: device.name, port: number, lid: port.lid, gid_index, gid };
        Ok(Self { device, port, first, second: None, mtu, inline, outstanding_reads, notes })
    }
}

fn check_features<D: Device>(
    context: &Context<D>,
    port: &PortAttributes,
    options: &Options,
) -> Result<()> {
    let name = context.attributes().name;
    let is_infiniband = port.link_layer == LinkLayer::InfiniBand;
    if options.link_layer.is_some_and(|wanted| wanted != port.link_layer) {
        let actual = if is_infiniband { "IB" } else { "Ethernet" };
        return Err(Failure::Usage(format!(
            "the link layer of {name} is {actual}; leave out --force-link"
        )));
    }
    if is_infiniband && options.cm_control {
        return Err(Failure::Usage(format!(
            "{name} does not support rdma_cm on InfiniBand; leave out -R and -z"
        )));
    }
    if is_infiniband && options.multicast {
        return Err(Failure::Usage(format!(
            "{name} does not support UD multicast on InfiniBand, where the subnet administrator must be asked for a group; leave out -g"
        )));
    }
    options.features().try_for_each(|(feature, flag)| {
        context.require(feature).map_err(|lack| Failure::Usage(format!("{lack}; leave out {flag}")))
    })
}

/// The largest path MTU for `gid`. The port's active MTU may leave room only for an IPv4 header, so
/// IPv6 can need a smaller one.
fn largest_mtu(port: &PortAttributes, gid: Gid) -> Mtu {
    if port.link_layer == LinkLayer::InfiniBand || gid.to_ipv4().is_some() {
        return port.active_mtu;
    }
    let fits = |mtu: &Mtu| mtu.bytes() + IPV6_PACKET_OVERHEAD <= port.ethernet_mtu.into();
    Mtu::ALL.into_iter().rfind(fits).map_or(port.active_mtu, |mtu| mtu.min(port.active_mtu))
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
        (Metric::Latency, Verb::Write | Verb::Send) if options.connection == Connection::Dc => 150,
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
