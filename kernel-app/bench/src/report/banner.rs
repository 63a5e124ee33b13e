//! perftest's description of the test, followed by the conditions that it leaves out.

use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;

use ibv_hermit::{Gid, LinkLayer, RateLimit};

use super::{RULE, Report};
use crate::endpoint::Settings;
use crate::handshake::Key;
use crate::options::Options;
use crate::program::{Metric, Verb};

fn title(options: &Options) -> String {
    let verb = match (options.program.verb, options.immediate) {
        (Verb::Write, false) => "RDMA_Write",
        (Verb::Write, true) => "RDMA_Write_imm",
        (Verb::Read, _) => "RDMA_Read",
        (Verb::Send | Verb::RawEthernet, false) => "Send",
        (Verb::Send | Verb::RawEthernet, true) => "Send_imm",
        (Verb::Atomic, _) if options.compare_swap => "Atomic CMP_AND_SWAP",
        (Verb::Atomic, _) => "Atomic FETCH_AND_ADD",
    };
    let metric = options.program.metric;
    let words = [
        (options.atomic_mask.is_some(), "Masked"),
        (true, verb),
        (options.bidirectional, "Bidirectional"),
        (metric == Metric::Bandwidth && options.post_list > 1, "Post List"),
        (metric == Metric::Bandwidth, "BW"),
        (metric == Metric::Latency, "Latency"),
        (options.raw.forward, "forwarding"),
        (options.multicast, "Multicast"),
        (true, "Test"),
    ];
    words.iter().filter(|(shown, _)| *shown).map(|(_, word)| *word).collect::<Vec<_>>().join(" ")
}

fn describe_limit(limit: RateLimit) -> String {
    match limit {
        RateLimit::Static(rate) => format!("HW, {} kb/s on each QP", rate.kbps()),
        RateLimit::Paced { kbps, .. } => format!("PP, {kbps} kb/s on each QP"),
        other => format!("{other:?}"),
    }
}

/// C's `%#0Nx`, which prints zero without a prefix.
fn hex(value: u64, width: usize) -> String {
    if value == 0 { "0".repeat(width) } else { format!("{value:#0width$x}") }
}

impl Report<'_> {
    /// `mtu` is the path MTU, or the longest raw frame.
    pub fn banner(&mut self, settings: &Settings, mtu: u32) {
        let options = self.options;
        let (device, connection) = (settings.device.name, options.connection.name());
        let srq = if options.srq { "ON" } else { "OFF" };
        self.line(RULE);
        self.line(&format!("{:20}{}", "", title(options)));
        if options.events {
            self.line(&format!(" Test with events. Using {device}_comp{}", options.vector));
        }
        if options.multicast {
            self.line(" MultiCast runs on UD!");
        }
        let dual_port = if options.two_ports { "ON" } else { "OFF" };
        self.line(&format!(" Dual-port       : {dual_port}\t\tDevice         : {device}"));
        self.line(&format!(
            " Number of qps   : {}\t\tTransport type : IB",
            options.qps * options.qps_per_lane()
        ));
        self.line(&format!(" Connection type : {connection}\t\tUsing SRQ      : {srq}"));
        self.line(" PCIe relax order: OFF");
        self.line(" ibv_wr* API     : OFF");

        let (drives, fetches) =
            (options.is_client || options.bidirectional, options.program.fetches());
        let receives = options.uses_receives() && (!options.is_client || options.bidirectional);
        let link = if settings.port.link_layer == LinkLayer::Ethernet { "Ethernet" } else { "IB" };
        let has_gid = !options.program.is_raw() && settings.first.gid != Gid::default();
        let second = settings.second.unwrap_or(settings.first);
        let limit = options.device_rate_limit().map(describe_limit);
        let entries = [
            (drives, "TX depth", "tx_depth", options.tx_depth.to_string(), ""),
            (options.post_list > 1, "Post List", "post_list", options.post_list.to_string(), ""),
            (
                options.receive_post_list > 1,
                "Recv Post List",
                "recv_post_list",
                options.receive_post_list.to_string(),
                "",
            ),
            (receives, "RX depth", "rx_depth", options.rx_depth.to_string(), ""),
            (
                options.program.metric == Metric::Bandwidth,
                "CQ Moderation",
                "cq_moderation",
                options.cq_moderation.to_string(),
                "",
            ),
            (true, "Mtu", "mtu", mtu.to_string(), "[B]"),
            (true, "Link type", "link_type", link.into(), ""),
            (has_gid, "GID index", "gid_index", settings.first.gid_index.to_string(), ""),
            (
                has_gid && options.two_ports,
                "GID index2",
                "gid_index2",
                second.gid_index.to_string(),
                "",
            ),
            (
                options.two_ports,
                "Second port",
                "second_port",
                format!("{} port {}", second.device, second.port),
                "",
            ),
            (limit.is_some(), "Rate limit", "rate_limit", limit.unwrap_or_default(), ""),
            (
                options.atomic_mask.is_some(),
                "Atomic mask",
                "atomic_mask",
                format!("{:#018x}", options.atomic_mask.unwrap_or(0)),
                "",
            ),
            (!fetches, "Max inline data", "max_inline", settings.inline.to_string(), "[B]"),
            (
                fetches,
                "Outstand reads",
                "outstanding_reads",
                settings.outstanding_reads.to_string(),
                "",
            ),
        ];
        for (_, label, name, value, unit) in entries.into_iter().filter(|(shown, ..)| *shown) {
            self.line(&format!(" {label:<16}: {value}{unit}"));
            self.condition(name, value);
        }
        self.line(&format!(" rdma_cm QPs\t : {}", if options.cm_data { "ON" } else { "OFF" }));
        let method = if options.cm_control { "rdma_cm" } else { "Ethernet" };
        let tos = options.was_given("tos") && options.cm_data;
        let tos =
            if tos { format!(" \tTOS    : {}", options.traffic_class) } else { String::new() };
        self.line(&format!(" Data ex. method : {method}{tos}"));
        for (name, value) in self.conditions {
            let mut label = name.replace('_', " ").replace("icrc", "ICRC").replace("cpu", "CPU");
            label.get_mut(..1).map(str::make_ascii_uppercase);
            self.line(&format!(" {label:<16}: {value}"));
        }
        self.line(RULE);

        self.condition("device", device);
        self.condition("connection", connection);
        self.condition("qps", options.qps);
        self.condition("ethernet_mtu", settings.port.ethernet_mtu);
        self.condition("events", options.events);
        self.condition("rdma_cm", options.cm_data);
        if has_gid
            && settings.port.link_layer == LinkLayer::Ethernet
            && settings.first.gid.to_ipv4().is_none()
        {
            self.condition("ip_version", 6);
        }
        if let Some(group) = options.joined_group() {
            self.condition("group", group);
        }
    }

    /// `side` is `local` or `remote`.
    pub fn address(&self, side: &str, key: &Key) {
        let Key { lid, outstanding_reads, qp_number, psn, buffer, gid, srq_number } = *key;
        let verb = self.options.program.verb;
        let fields = [
            (true, "LID", lid.into(), 4),
            (true, "QPN", qp_number.into(), 6),
            (true, "PSN", psn.into(), 6),
            (verb == Verb::Read, "OUT", outstanding_reads.into(), 4),
            (matches!(verb, Verb::Read | Verb::Write), "RKey", buffer.key.into(), 8),
            (matches!(verb, Verb::Read | Verb::Write), "VAddr", buffer.address, 16),
            (self.options.connection.is_one_way(), "SRQn", srq_number.into(), 8),
        ];
        let shown = fields.into_iter().filter(|(shown, ..)| *shown);
        let fields: Vec<_> =
            shown.map(|(_, name, value, width)| format!("{name} {}", hex(value, width))).collect();
        self.line(&format!(" {side} address: {}", fields.join(" ")));
        if gid != Gid::default() {
            let label = if gid.is_multicast() { "MGID" } else { "GID" };
            self.line(&format!(" {label}: {}", gid.0.map(|byte| format!("{byte:02}")).join(":")));
        }
    }

    /// What stands in for the addresses in a raw Ethernet test.
    pub fn frames(&self, description: &str) {
        self.line(&format!(" {description}"));
    }
}
