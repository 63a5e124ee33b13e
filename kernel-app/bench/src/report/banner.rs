//! perftest's description of the test, and on standard error the conditions that it leaves out.

use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;

use hermit_perftest_common::Setting;
use ibv_hermit::{Gid, LinkLayer, RateLimit};
use serde_json::Value;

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
        let device = settings.device.name;
        let connection = options.connection.name();
        let on_off = |on| if on { "ON" } else { "OFF" };
        let title = title(options);
        let qps = options.qps * options.qps_per_lane();
        let [dual_port, srq, rdma_cm, relaxed] =
            [options.two_ports, options.srq, options.cm_data, options.is_relaxed()].map(on_off);
        let method = if options.cm_control { "rdma_cm" } else { "Ethernet" };
        self.line(RULE);
        self.line(&format!("{:20}{title}", ""));
        if options.events {
            self.line(&format!(" Test with events. Using {device}_comp{}", options.vector));
            let using = format!("Using_{device}_comp{}", options.vector);
            self.perftest_json.describe("Test with events", using);
        }
        if options.multicast {
            self.line(" MultiCast runs on UD!");
            self.perftest_json.describe("MultiCast_runs", "on_UD");
        }
        self.line(&format!(" Dual-port       : {dual_port}\t\tDevice         : {device}"));
        self.line(&format!(" Number of qps   : {qps}\t\tTransport type : IB"));
        self.line(&format!(" Connection type : {connection}\t\tUsing SRQ      : {srq}"));
        self.line(&format!(" PCIe relax order: {relaxed}"));
        self.line(" ibv_wr* API     : OFF");
        self.perftest_json.describe("Number_of_qps", qps);
        for (key, value) in [
            ("test", title.replace(' ', "_").as_str()),
            ("Dual_port", dual_port),
            ("Device", device),
            ("Transport_type", "IB"),
            ("Connection_type", connection),
            ("Using_SRQ", srq),
            ("PCIe_relax_order", relaxed),
            ("ibv_wr_API", "OFF"),
            ("rdma_cm_QPs", rdma_cm),
            ("Use_ROCm_memory", "OFF"),
            ("Use_MUSA_memory", "OFF"),
            ("Data_ex_method", method),
        ] {
            self.perftest_json.describe(key, value);
        }

        let drives = options.is_client || options.bidirectional;
        let fetches = options.program.fetches();
        let receives = options.uses_receives() && (!options.is_client || options.bidirectional);
        let is_bandwidth = options.program.metric == Metric::Bandwidth;
        let link = if settings.port.link_layer == LinkLayer::Ethernet { "Ethernet" } else { "IB" };
        let has_gid = !options.program.is_raw() && settings.first.gid != Gid::default();
        let second = settings.second.unwrap_or(settings.first);
        #[rustfmt::skip]
        let entries: [(bool, &str, Setting, Value, &str); _] = [
            (drives, "TX depth", Setting::TxDepth, options.tx_depth.into(), ""),
            (options.post_list > 1, "Post List", Setting::PostList, options.post_list.into(), ""),
            (options.receive_post_list > 1, "Recv Post List", Setting::RecvPostList, options.receive_post_list.into(), ""),
            (receives, "RX depth", Setting::RxDepth, options.rx_depth.into(), ""),
            (is_bandwidth, "CQ Moderation", Setting::CqModeration, options.cq_moderation.into(), ""),
            (true, "Mtu", Setting::Mtu, mtu.into(), "[B]"),
            (true, "Link type", Setting::LinkType, link.into(), ""),
            (has_gid, "GID index", Setting::GidIndex, settings.first.gid_index.into(), ""),
            (has_gid && options.two_ports, "GID index2", Setting::GidIndex2, second.gid_index.into(), ""),
            (!fetches, "Max inline data", Setting::MaxInline, settings.inline.into(), "[B]"),
            (fetches, "Outstand reads", Setting::OutstandingReads, settings.outstanding_reads.into(), ""),
        ];
        for (_, label, name, value, unit) in entries.into_iter().filter(|(shown, ..)| *shown) {
            let text = value.as_str().map_or_else(|| value.to_string(), String::from);
            self.line(&format!(" {label:<16}: {text}{unit}"));
            self.condition(name, text);
            self.perftest_json.describe(&label.replace(' ', "_"), value);
        }
        self.line(&format!(" rdma_cm QPs\t : {rdma_cm}"));
        if options.was_given("tos") && options.cm_data {
            self.line(&format!(" Data ex. method : {method} \tTOS    : {}", options.traffic_class));
            self.perftest_json.describe("TOS", options.traffic_class);
        } else {
            self.line(&format!(" Data ex. method : {method}"));
        }

        let own_settings = [
            ("second_port", settings.second.map(|it| format!("{} port {}", it.device, it.port))),
            ("threads", (options.threads > 1).then(|| options.threads.to_string())),
            ("rate_limit", options.device_rate_limit().map(describe_limit)),
            ("null_region", options.null_region.then(|| "true".into())),
            ("atomic_mask", options.atomic_mask.map(|mask| format!("{mask:#018x}"))),
        ];
        let own_settings =
            own_settings.iter().filter_map(|(name, value)| Some((*name, value.as_ref()?)));
        let conditions = self.conditions.iter().map(|(name, value)| (name.as_str(), value));
        for (name, value) in own_settings.chain(conditions) {
            let mut label = name.replace('_', " ").replace("icrc", "ICRC").replace("cpu", "CPU");
            for name in ["CQE", "PCIe", "QoS", "VFIO", "VLAN"] {
                label = label.replace(&name.to_lowercase(), name);
            }
            label.get_mut(..1).map(str::make_ascii_uppercase);
            self.own_line(&format!(" {label:<16}: {value}"));
            self.results.conditions.insert(name.into(), value.clone());
        }
        self.line(RULE);

        self.condition(Setting::Device, device);
        self.condition(Setting::Connection, connection);
        self.condition(Setting::Qps, options.qps);
        self.condition(Setting::EthernetMtu, settings.port.ethernet_mtu);
        self.condition(Setting::Events, options.events);
        self.condition(Setting::RelaxedOrdering, relaxed);
        self.condition(Setting::RdmaCm, options.cm_data);
        if has_gid
            && settings.port.link_layer == LinkLayer::Ethernet
            && settings.first.gid.to_ipv4().is_none()
        {
            self.condition(Setting::IpVersion, 6);
        }
        if let Some(group) = options.joined_group() {
            self.condition(Setting::Group, group);
        }
        let has_vlan = self.results.conditions.contains_key(Setting::Vlan.name());
        if options.was_given("sl") && link == "Ethernet" && !has_vlan && !options.program.is_raw() {
            self.note("-S has no effect on Ethernet without a VLAN");
        }
        self.start_counting();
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
        self.own_line(&format!(" {description}"));
    }
}
