//! A benchmark's command line.

mod apply;
mod derived;
mod features;
mod flag;
mod flags;
mod help;
pub(crate) mod limits;
mod raw_flags;
mod raw_rules;
mod refused;
mod rules;

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::net::IpAddr;
use core::time::Duration;

pub use help::flag_reference;
use ibv_hermit::{Gid, LinkLayer, Mac};

use crate::program::{Metric, Program, Verb};

/// The protocol version that we announce. It makes every perftest except protocol 6.28 skip its
/// negotiation.
pub const PROTOCOL_VERSION: &str = "6.06";

/// The largest size of `-a`.
const LARGEST_SWEPT_SIZE: u32 = 1 << 23;
const DEFAULT_CQ_MODERATION: u32 = 100;

/// What a command line asks for.
#[derive(Debug)]
pub enum Request {
    /// Run a test.
    Run(alloc::boxed::Box<Options>),
    /// Print this text and succeed.
    Print(String),
}

/// Reads `PROGRAM FLAGS [SERVER]`. An error is the message for a wrong usage.
pub fn parse(words: &[String]) -> Result<Request, String> {
    let (name, arguments) = words.split_first().map_or(("", words), |(name, rest)| (name, rest));
    let program = Program::named(name).ok_or_else(|| {
        let names = Program::ALL.map(|program| program.name).join(", ");
        format!("there is no program {name:?}; choose from {names}")
    })?;
    let mut options = Options::defaults(program, arguments);
    if let Some(text) = apply::read(&mut options, arguments)? {
        return Ok(Request::Print(text));
    }
    rules::apply(&mut options)?;
    Ok(Request::Run(options.into()))
}

/// The position of SERVER among the arguments of any of the programs.
pub fn server_position(arguments: &[String]) -> Option<usize> {
    hermit_perftest_common::getopt::server_position(flag::Flag::all(), arguments)
}

/// The transport, as `-c` names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names are the transports' own")]
pub enum Connection {
    Rc,
    Uc,
    Ud,
    Xrc,
    Dc,
    Raw,
}

impl Connection {
    /// As the banner prints it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Rc => "RC",
            Self::Uc => "UC",
            Self::Ud => "UD",
            Self::Xrc => "XRC",
            Self::Dc => "DC",
            Self::Raw => "RawEth",
        }
    }

    /// Whether the transport retransmits lost packets.
    pub fn is_reliable(self) -> bool {
        matches!(self, Self::Rc | Self::Xrc | Self::Dc)
    }

    /// Whether each QP only sends or only receives. Receiving then goes through an SRQ.
    pub fn is_one_way(self) -> bool {
        matches!(self, Self::Xrc | Self::Dc)
    }
}

/// What `--output` leaves of the report.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Output {
    Full,
    Bandwidth,
    MessageRate,
    Latency,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RateUnit {
    Mebibytes,
    Gigabits,
    Messages,
}

/// What enforces `--rate_limit`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limiter {
    /// `SW`: the benchmark pauses between bursts.
    Software,
    /// `HW`: the static rate of the QP's path.
    StaticRate,
    /// `PP`: the card's packet pacing.
    PacketPacing,
}

/// The pauses that a hermit-perftest peer has announced.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PeerPlan {
    pub latency_gap: Duration,
    pub longest_pause: Duration,
}

/// One end of a raw Ethernet flow.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Socket {
    pub ip: Option<IpAddr>,
    pub port: Option<u16>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct RawOptions {
    pub local_mac: Option<Mac>,
    pub remote_mac: Option<Mac>,
    pub local: Socket,
    pub remote: Socket,
    /// As `-J -K -j -k` name them; the rules move these to `local` and `remote`.
    pub server: Socket,
    pub client: Socket,
    pub ethertype: Option<u16>,
    pub vlan: bool,
    /// The VLAN priority. The value 8 cycles through all priorities.
    pub vlan_priority: u8,
    pub tcp: bool,
    pub ipv6: bool,
    pub multicast: bool,
    pub forward: bool,
    pub rss: bool,
    pub promiscuous: bool,
    pub sniffer: bool,
    pub flows: u32,
    pub flow_burst: u32,
    pub reply_every: u32,
}

/// A checked command line. The fields follow the flags, which `--help` describes.
#[derive(Clone, Debug)]
pub struct Options {
    pub(crate) program: Program,
    pub(crate) arguments: Vec<String>,
    /// The long names of the flags that were given and apply.
    given: Vec<&'static str>,
    /// Settings that were changed or have no effect, for the user to see.
    pub(crate) notes: Vec<String>,

    pub(crate) server: Option<IpAddr>,
    pub(crate) ipv6_handshake: bool,
    /// In perftest's sense: the side that drives a one-way test. `--reversed` swaps it.
    pub(crate) is_client: bool,
    pub(crate) tcp_port: u16,
    pub(crate) source_ip: Option<IpAddr>,
    pub(crate) skip_preamble: bool,
    /// rdma_cm carries the handshake; with `cm_data` it connects the test's QPs too.
    pub(crate) cm_control: bool,
    pub(crate) cm_data: bool,
    pub(crate) negotiation_len: usize,

    pub(crate) device: Option<String>,
    pub(crate) port: u8,
    pub(crate) two_ports: bool,
    pub(crate) gid_index: Option<u8>,
    pub(crate) ipv6: bool,
    pub(crate) multicast: bool,
    /// The multicast group. Once the rules are applied, it is set exactly if `multicast` is.
    pub(crate) group: Option<Gid>,
    pub(crate) connectionless: bool,
    /// `-c`.
    pub connection: Connection,
    /// After the handshake, the path MTU that both ends have agreed on.
    pub(crate) mtu: Option<u32>,
    pub(crate) link_layer: Option<LinkLayer>,
    /// The peer's LID, or 0 to use the one that the peer announces.
    pub(crate) destination_lid: u16,
    pub(crate) ack_timeout: u8,
    pub(crate) retry_count: u8,
    pub(crate) service_level: u8,
    pub(crate) hop_limit: u8,
    pub(crate) traffic_class: u8,
    /// Never empty. The QPs take them in turn.
    pub(crate) flow_labels: Vec<u32>,

    /// `-s`; with `all_sizes`, the largest.
    pub size: u32,
    /// `-a`.
    pub all_sizes: bool,
    /// `-n`: the messages on each QP at each size.
    pub iterations: u64,
    /// The length of a timed run in seconds or, with `endless`, the time between rows.
    pub duration: Option<u32>,
    pub(crate) margin: u32,
    /// `--run_infinitely`.
    pub endless: bool,
    pub(crate) warm_up: bool,
    /// `-b`.
    pub bidirectional: bool,
    /// `--reversed`.
    pub reversed: bool,
    /// Whether messages carry immediate data.
    pub immediate: bool,
    pub(crate) compare_swap: bool,
    pub(crate) atomic_mask: Option<u64>,
    /// `-I`.
    pub inline: Option<u32>,
    pub(crate) outstanding_reads: Option<u8>,
    /// `--latency_gap`.
    pub latency_gap: Duration,
    /// `--rate_limit`, in `rate_unit`.
    pub rate_limit: Option<f64>,
    pub(crate) rate_unit: RateUnit,
    /// `--rate_limit_type`.
    pub limiter: Limiter,
    pub(crate) typical_packet: u16,
    /// The messages in a burst, or 0 to let [`burst_for`](Self::burst_for) choose.
    burst: u32,

    /// The number of QPs on all ports together.
    pub qps: u32,
    pub(crate) threads: u32,
    pub(crate) clients: u16,
    /// What the server of one of several clients calls while it waits.
    pub(crate) give_way: Option<fn()>,
    /// `-t`.
    pub tx_depth: u32,
    pub(crate) rx_depth: u32,
    /// `-Q`.
    pub cq_moderation: u32,
    pub(crate) post_list: u32,
    pub(crate) receive_post_list: u32,
    pub(crate) poll_batch: u32,
    pub(crate) srq: bool,
    /// `-e`.
    pub events: bool,
    pub(crate) vector: u32,
    pub(crate) region_per_qp: bool,
    pub(crate) huge_pages: bool,
    pub(crate) null_region: bool,
    pub(crate) strict_ordering: bool,
    pub(crate) credits: bool,
    pub(crate) validate: bool,
    pub(crate) validate_verbosely: bool,

    pub(crate) peak: bool,
    pub(crate) gigabits: bool,
    pub(crate) report_both: bool,
    pub(crate) report_per_port: bool,
    pub(crate) report_cycles: bool,
    pub(crate) list_sorted: bool,
    pub(crate) list_unsorted: bool,
    pub(crate) checksum: bool,
    pub(crate) output: Output,
    pub(crate) json_file: Option<String>,
    pub(crate) least_bandwidth: Option<f64>,
    pub(crate) least_message_rate: Option<f64>,

    pub(crate) cpu_util: bool,
    /// `-W`.
    pub(crate) counters: Vec<String>,
    pub(crate) pinned_cpus: Vec<usize>,
    pub(crate) numa_node: Option<u16>,
    pub(crate) wait_before_destroy: Duration,

    /// The handshake fills in these two.
    pub(crate) peer_is_stock: bool,
    pub(crate) peer_plan: Option<PeerPlan>,

    pub(crate) raw: RawOptions,
}

impl Options {
    fn defaults(program: Program, arguments: &[String]) -> Self {
        let streams = matches!(program.metric, Metric::Bandwidth | Metric::LatencyUnderLoad);
        Self {
            program,
            arguments: arguments.into(),
            given: Vec::new(),
            notes: Vec::new(),
            server: None,
            ipv6_handshake: false,
            is_client: false,
            tcp_port: hermit_perftest_common::DEFAULT_PORT,
            source_ip: None,
            skip_preamble: false,
            cm_control: false,
            cm_data: false,
            negotiation_len: 320,
            device: None,
            port: 1,
            two_ports: false,
            gid_index: None,
            ipv6: false,
            multicast: false,
            group: None,
            connectionless: false,
            connection: if program.is_raw() { Connection::Raw } else { Connection::Rc },
            mtu: None,
            link_layer: None,
            destination_lid: 0,
            ack_timeout: 14,
            retry_count: 7,
            service_level: 0,
            hop_limit: 64,
            traffic_class: 0,
            flow_labels: Vec::from([0]),
            size: match (program.verb, program.metric) {
                (Verb::Atomic, _) => 8,
                (_, Metric::Bandwidth) => 65536,
                _ => 2,
            },
            all_sizes: false,
            iterations: if (program.verb, program.metric) == (Verb::Write, Metric::Bandwidth) {
                5000
            } else {
                1000
            },
            duration: None,
            margin: 0,
            endless: false,
            warm_up: false,
            bidirectional: false,
            reversed: false,
            immediate: false,
            compare_swap: false,
            atomic_mask: None,
            inline: None,
            outstanding_reads: None,
            latency_gap: Duration::ZERO,
            rate_limit: None,
            rate_unit: RateUnit::Gigabits,
            limiter: Limiter::Software,
            typical_packet: 0,
            burst: 0,
            qps: 1,
            threads: 1,
            clients: 1,
            give_way: None,
            tx_depth: if streams { 128 } else { 1 },
            rx_depth: 512,
            cq_moderation: DEFAULT_CQ_MODERATION,
            post_list: 1,
            receive_post_list: 1,
            poll_batch: 16,
            srq: false,
            events: false,
            vector: 0,
            region_per_qp: false,
            huge_pages: false,
            null_region: false,
            strict_ordering: false,
            credits: false,
            validate: false,
            validate_verbosely: false,
            peak: program.metric == Metric::Bandwidth,
            gigabits: false,
            report_both: false,
            report_per_port: false,
            report_cycles: false,
            list_sorted: false,
            list_unsorted: false,
            checksum: false,
            output: Output::Full,
            json_file: None,
            least_bandwidth: None,
            least_message_rate: None,
            cpu_util: false,
            counters: Vec::new(),
            pinned_cpus: Vec::new(),
            numa_node: None,
            wait_before_destroy: Duration::ZERO,
            peer_is_stock: false,
            peer_plan: None,
            raw: RawOptions { flows: 1, flow_burst: 1, reply_every: 1, ..RawOptions::default() },
        }
    }
}
