//! The command line, and the configuration file beneath it.

use alloc::string::{String, ToString};
use alloc::vec::Vec;
use alloc::{format, vec};
use core::net::{Ipv4Addr, SocketAddrV4};
use core::time::Duration;

use hermit_perftest_common::values::{number, set};
use ibv_hermit_stream::config::{self, Choice};
use ibv_hermit_stream::{
    MAX_QUEUE, MAX_VALUES, Named, PollMode, PortSpace, Queue, Settings, Transfer, named,
};

use crate::flags::{self, Flag, Parsed, Tool, file_name, switch, value};

const DEFAULT_COUNT: u64 = 1000;
/// Longer streams keep a histogram of their round trips, and not each one.
pub const MOST_ROUND_TRIPS: u64 = 1_000_000;

#[derive(Clone, Debug)]
pub struct Options {
    pub node: Settings,
    /// Samples in a second; 0 for as many as the queue takes.
    pub rate: f64,
    pub count: Option<u64>,
    /// The number of streams. For a sink, 0 means no limit.
    pub streams: Option<u64>,
    /// Says what the file holds besides the node.
    pub unread_config: Option<String>,
    compact_config: String,
    config: Option<String>,
    node_name: Option<String>,
    port: Option<u16>,
    sink: bool,
    one_source: bool,
    reverse: bool,
    print: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            node: Settings::default(),
            rate: 1000.0,
            count: None,
            streams: None,
            unread_config: None,
            compact_config: String::new(),
            config: None,
            node_name: None,
            port: None,
            sink: false,
            one_source: false,
            reverse: false,
            print: false,
        }
    }
}

fn rate(text: &str) -> Result<f64, String> {
    let rate = text.parse().ok().filter(|rate| *rate == 0.0 || config::RATES.contains(rate));
    rate.ok_or_else(|| "expected 0, or a number from 0.001 to 1e9".into())
}

/// The settings that a flag can set, each with that flag.
const LABELS: [(&str, &str); 11] = [
    ("values", "--values"),
    ("mode", "-m/--mode"),
    ("index", "-x"),
    ("rdma_port_space", "--port_space"),
    ("in.vectorize", "-b/--batch"),
    ("out.vectorize", "-b/--batch"),
    ("in.max_wrs", "--queue_size"),
    ("out.max_wrs", "--queue_size"),
    ("in.cq_size", "--cq_size"),
    ("out.cq_size", "--cq_size"),
    ("out.max_inline_data", "-I/--inline_size"),
];

/// Sets one size of both directions.
fn set_both(
    options: &mut Options,
    text: &str,
    field: fn(&mut Queue) -> &mut u32,
) -> Result<(), String> {
    let size = number(text, 1..=MAX_QUEUE)?;
    *field(&mut options.node.input) = size;
    *field(&mut options.node.output) = size;
    Ok(())
}

impl Tool for Options {
    const NAME: &str = "sample_stream";
    const ABOUT: &str =
        "Streams samples from a source, the client, to a sink, which sends each one back.";
    const HAS_PEER: bool = true;

    #[rustfmt::skip]
    fn flags() -> Vec<Flag<Self>> {
        vec![
            value("n count", "N", "Samples in a stream (1000). A sink that has it ends after so many",
                |o, v| set(&mut o.count, number(v, 1..=u64::MAX))),
            value("r rate", "HZ", "Samples in a second; 0 for no limit (1000)",
                |o, v| set(&mut o.rate, rate(v))),
            value("values", "N", "Doubles in a sample (8)",
                |o, v| set(&mut o.node.values, number(v, 0..=MAX_VALUES))),
            value("b batch", "N", "Samples that are posted or read at once (1)",
                |o, v| set_both(o, v, |queue| &mut queue.vectorize)),
            value("m mode", "MODE", "send (the default), or write for RDMA writes",
                |o, v| set(&mut o.node.transfer, named::<Transfer>(v))),
            value("poll_mode", "MODE", "BUSY (the default) or EVENT",
                |o, v| set(&mut o.node.poll_mode, named::<PollMode>(v))),
            value("queue_size", "N", "Work requests in each queue (128)",
                |o, v| set_both(o, v, |queue| &mut queue.max_wrs)),
            value("cq_size", "N", "Entries in each completion queue (128)",
                |o, v| set_both(o, v, |queue| &mut queue.cq_size)),
            value("I inline_size", "BYTES", "Longest message that goes inline (0)",
                |o, v| number(v, 0..=u32::MAX).map(|most| (o.node.max_inline_data, o.node.send_inline) = (most, true))),
            value("port_space", "SPACE", "TCP for a reliable connection (the default), or UDP for datagrams",
                |o, v| set(&mut o.node.port_space, named::<PortSpace>(v))),
            value("p port", "PORT", "The sink's rdma_cm port (1337)",
                |o, v| set(&mut o.port, number(v, 1..=u16::MAX))),
            value("resolution_timeout", "MSEC", "The source's first wait for an answer; each silence doubles it (1000)",
                |o, v| set(&mut o.node.resolution_timeout, number(v, 1..=u32::MAX.into()).map(Duration::from_millis))),
            value("connect_timeout", "SEC", "How long the source tries to reach the sink; 0 for ever (60)",
                |o, v| set(&mut o.node.connect_timeout, number(v, 0..=u32::MAX.into()).map(|limit| (limit > 0).then(|| Duration::from_secs(limit))))),
            value("streams", "N", "The source sends so many streams (1). The sink ends after so many; 0 never (0, or as --count says)",
                |o, v| set(&mut o.streams, number(v, 0..=u64::MAX))),
            value("config", "FILE", "A VILLASnode file in libconfig or JSON, or the JSON itself; flags prevail",
                |o, v| set(&mut o.config, file_name(v))),
            value("node", "NAME", "Which of the file's nodes (the only one, or the one for this role)",
                |o, v| set(&mut o.node_name, Ok(String::from(v)))),
            switch("sink", "Listen, even if the file's node has an out.address",
                |o| o.sink = true),
            switch("one_source", "The sink ends with its source: after --streams, or else after one",
                |o| o.one_source = true),
            switch("reverse", "Swap the ends: the file's two addresses, or else who streams",
                |o| o.reverse = true),
            switch("print", "Show the settings in force, and end",
                |o| o.print = true),
        ]
    }
}

pub fn parse(
    arguments: &[String],
    read_file: impl FnOnce(&str) -> Result<Vec<u8>, String>,
) -> Result<Parsed<Options>, String> {
    let mut parsed = flags::parse::<Options>(arguments)?;
    if let Parsed::Run(common, Options { config: Some(file), node_name, .. }) = &parsed {
        let by_role = if common.server.is_some() { Choice::Source } else { Choice::Sink };
        let choice = node_name.as_deref().map_or(by_role, Choice::Named);
        let (file, bytes) = if file.trim_start().starts_with('{') {
            ("--config", file.as_bytes().into())
        } else {
            (
                file.as_str(),
                read_file(file).map_err(|problem| format!("--config {file}: {problem}"))?,
            )
        };
        let config = config::read(&bytes, choice).map_err(|error| format!("{file}, {error}"))?;
        let unread_config = (!config.unread.is_empty()).then(|| {
            let name = config.name.map(|name| format!(" {name:?}")).unwrap_or_default();
            let used = match &config.generator {
                Some(generator) => {
                    format!("the node{name} and the generator {:?} are", generator.name)
                }
                None => format!("the node{name} is"),
            };
            format!("of {file} only {used} used, and not {}", config.unread.join(", "))
        });
        let from_file = Options {
            node: config.settings,
            rate: config
                .generator
                .as_ref()
                .map_or(Options::default().rate, |generator| generator.rate),
            count: config.generator.and_then(|generator| generator.count),
            unread_config,
            compact_config: config.compact,
            ..Options::default()
        };
        parsed = flags::parse_over(from_file, arguments)?;
    }
    let Parsed::Run(common, mut options) = parsed else { return Ok(parsed) };
    options.settle_addresses(common.server)?;
    if options.one_source {
        options.streams = Some(options.streams.unwrap_or(1).max(1));
    }
    options.node.all_addresses = common.gid_index.is_none();
    // Messages name a setting from a file by its key, and any other by its flag.
    let is_from_file = |key: &str, flag: &str| {
        options.config.is_some()
            && (key.contains('.') || key == "rdma_port_space")
            && !common.given.iter().any(|long| flag.ends_with(&format!("--{long}")))
    };
    options.node.labels =
        LABELS.into_iter().filter(|(key, flag)| !is_from_file(key, flag)).collect();
    options.node.check()?;
    Ok(if options.print { Parsed::Print(options.describe()) } else { Parsed::Run(common, options) })
}

impl Options {
    fn settle_addresses(&mut self, server: Option<Ipv4Addr>) -> Result<(), String> {
        let node = &mut self.node;
        if self.node_name.is_some() && self.config.is_none() {
            return Err("--node needs --config".into());
        }
        if self.sink && server.is_some() {
            return Err("--sink takes no server address".into());
        }
        let file_decides = server.is_none() && !self.sink && node.local.or(node.remote).is_some();
        if self.reverse && file_decides {
            node.swap_addresses();
        }
        node.reversed = self.reverse && !file_decides;

        let sink_port =
            self.port.or(node.remote.map(|remote| remote.port())).unwrap_or(node.port());
        if let Some(server) = server {
            // A node with only an `in.address` describes the sink.
            node.local = node.local.filter(|_| node.remote.is_some());
            node.remote = Some(SocketAddrV4::new(server, sink_port));
            node.use_fallback = false;
        }
        if self.sink {
            // A source with the same file calls the port of `out.address`.
            node.second_port = node.remote.take().map(|_| sink_port);
        }
        match (&mut node.remote, self.port) {
            (Some(remote), _) if remote.ip().is_unspecified() => {
                return Err(format!("{remote} names no sink; give its address"));
            }
            (None, Some(port)) => {
                node.local
                    .get_or_insert(SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, port))
                    .set_port(port);
            }
            _ => {}
        }
        node.remote.iter_mut().for_each(|remote| remote.set_port(sink_port));
        Ok(())
    }

    /// `arguments`, with the node itself in place of its file's name.
    pub fn portable(&self, arguments: &[String]) -> Vec<String> {
        // Shorter prefixes are ambiguous.
        let is_config = |flag: &str| flag.starts_with("--conf") && "--config".starts_with(flag);
        let carry = |(index, word): (usize, &String)| match word.split_once('=') {
            _ if index > 0 && is_config(&arguments[index - 1]) => self.compact_config.clone(),
            Some((flag, _)) if is_config(flag) => format!("{flag}={}", self.compact_config),
            _ => word.clone(),
        };
        arguments.iter().enumerate().map(carry).collect()
    }

    /// The samples of a stream that this side leads.
    pub fn samples(&self) -> u64 {
        self.count.unwrap_or(DEFAULT_COUNT)
    }

    pub fn memory_needed(&self) -> u64 {
        let batches = u64::from(self.node.input.vectorize + self.node.output.vectorize);
        let sample = 64 + 8 * u64::from(self.node.values);
        // Each sample has three times: its round trip, its post lateness and its echo lateness.
        let times = 3 * 8 * self.samples().min(MOST_ROUND_TRIPS);
        self.node.memory_needed() + batches * sample + times
    }

    /// The settings that VILLASnode has no key for.
    pub fn own_keys(&self) -> [(&'static str, String); 5] {
        let node = &self.node;
        [
            ("mode", node.transfer.name().into()),
            ("values", node.values.to_string()),
            ("rate", self.rate.to_string()),
            ("count", self.samples().to_string()),
            ("connect_timeout", node.connect_timeout.unwrap_or_default().as_secs().to_string()),
        ]
    }

    fn describe(&self) -> String {
        let role = match (self.node.remote.is_some(), self.node.reversed) {
            (true, false) => "source",
            (false, false) => "sink",
            (true, true) => "sink that connects",
            (false, true) => "source that listens",
        };
        let keys =
            [("role", role.into())].into_iter().chain(self.own_keys()).chain(self.node.keys());
        let notes = self.unread_config.iter().map(|note| format!("# {note}"));
        keys.map(|(key, value)| format!("{key} = {value}"))
            .chain(notes)
            .collect::<Vec<_>>()
            .join("\n")
    }
}
