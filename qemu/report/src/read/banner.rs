//! What a banner or a command line says of a test.

use std::net::IpAddr;
use std::sync::LazyLock;

use hermit_perftest_bench::Program;
use hermit_perftest_bench::options::{self, Request};
use hermit_perftest_common::Setting;
use regex_lite::Regex;

use super::Run;

static TITLE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?:Masked )?(?:RDMA.)?(Write|Read|Send|Atomic)[\w ]*[ _](BW|Latency)[\w ]*Test$")
        .expect("it is valid")
});

/// A word of a title, its flag, and that flag's long name.
const MODES: [(&str, &str, &str); 6] = [
    ("Write imm", " --write_with_imm", "write_with_imm"),
    ("Send imm", " --send_with_imm", "send_with_imm"),
    ("CMP AND SWAP", " -A CMP_AND_SWAP", "atomic_type"),
    ("Bidirectional", " -b", "bidirectional"),
    ("forwarding", " --mac_fwd", "mac_fwd"),
    ("Multicast", " -g", "mcg"),
];

/// The banner labels that have another name in our JSON.
const RENAMED: [(&str, &str); 5] = [
    ("connection_type", "connection"),
    ("number_of_qps", "qps"),
    ("max_inline_data", "max_inline"),
    ("outstand_reads", "outstanding_reads"),
    ("rdma_cm_qps", "rdma_cm"),
];

/// Settings that our programs print on standard error, so a log may have them anywhere, or lack
/// them.
pub const MACHINE_SETTINGS: [&str; 19] = [
    "clock",
    "cpu_clock",
    "machine",
    "card",
    "other_ports",
    "pcie",
    "qos",
    "write_combining",
    "scatter_to_cqe",
    "icrc_routine",
    "idle_policy",
    "system",
    "accelerator",
    "guest_cpus",
    "host_cores",
    "passthrough",
    "pinned_to",
    "main_thread_cpu",
    "halt_poll_ns",
];

/// More settings on standard error, each printed only if its flag was given.
pub const OWN_FLAG_SETTINGS: [&str; 5] =
    ["vlan", "null_region", "second_port", "rate_limit", "atomic_mask"];

/// The setting that holds the flags of a command line that a log shows before the banner.
pub const TYPED_FLAGS: &str = Setting::Flags.name();

/// A label is padded to this width, so only a longer one touches its colon.
const LABEL_WIDTH: usize = 16;
const LONGEST_LABEL: usize = 32;

/// Finds a title such as `RDMA_Write Bidirectional BW Test`. Returns where it starts, and the
/// command that it implies.
pub fn find_title(line: &str) -> Option<(usize, String)> {
    let line = line.trim_end();
    let found = line.ends_with("Test").then(|| TITLE.captures(line))??;
    let metric = if &found[2] == "BW" { "bw" } else { "lat" };
    let words = found[0].replace('_', " ");
    let flags = MODES.iter().filter(|(word, ..)| words.contains(word)).map(|(_, flag, _)| *flag);
    let command = format!("ib_{}_{metric}{}", found[1].to_lowercase(), flags.collect::<String>());
    Some((found.get(0)?.start(), command))
}

/// What [`find_title`] would give for this command line.
pub fn title_of(words: &[String]) -> String {
    let options = if let Ok(Request::Run(it)) = options::parse(words) { Some(it) } else { None };
    let swaps = words.iter().any(|word| word.ends_with("CMP_AND_SWAP"));
    let is_given = |long: &str| {
        options.as_ref().is_some_and(|it| it.was_given(long)) && (swaps || long != "atomic_type")
    };
    let flags = MODES.iter().filter(|(.., long)| is_given(long)).map(|(_, flag, _)| *flag);
    words.first().map(String::as_str).into_iter().chain(flags).collect()
}

/// Removes the server and the JSON flags from a command line, since they differ between runs of one
/// test. Also returns whether there was a server.
pub fn test_in(mut words: &[String]) -> (Vec<String>, bool) {
    let mut kept = Vec::new();
    while let Some(word) = words.split_off_first() {
        match word.as_str() {
            "--out_json_file" => _ = words.split_off_first(),
            _ if word.starts_with("--out_json") => {}
            _ => kept.push(word.clone()),
        }
    }
    // The benchmark's parser lacks a tool's flags and some of stock perftest's, hence the fallback.
    let last = kept.len().checked_sub(1).filter(|&last| kept[last].parse::<IpAddr>().is_ok());
    let server = kept.get(1..).and_then(options::server_position).map(|at| at + 1).or(last);
    let has_server = server.map(|at| kept.remove(at)).is_some();
    (kept, has_server)
}

/// The command in a line such as `$ ib_write_bw -s 4K node-b | tee log`.
pub fn typed_command(line: &str) -> Option<Vec<String>> {
    if !line.contains("ib_") && !line.contains("raw_ethernet_") {
        return None;
    }
    let program = |word: &str| Program::named(word.rsplit('/').next()?);
    let mut words = line.split_whitespace();
    let name = words.find_map(program)?.to_string();
    let arguments = words.take_while(|word| !word.contains(['|', '>', '&', ';', '#']));
    let words: Vec<_> = [name].into_iter().chain(arguments.map(String::from)).collect();
    let (mut words, _) = test_in(&words);
    if !words.iter().any(|word| word.starts_with('-')) {
        words.truncate(1);
    }
    Some(words)
}

/// The labels and values of a line such as `Dual-port : OFF  Device : mlx5_0`.
pub fn entries(line: &str) -> Vec<(&str, &str)> {
    let Some((mut label, mut rest)) = line.trim().split_once(": ") else { return Vec::new() };
    let is_padded =
        label.ends_with([' ', '\t']) || label.len() >= LABEL_WIDTH && label.contains(' ');
    let is_label = label.starts_with(char::is_alphabetic)
        && label.len() <= LONGEST_LABEL
        && label.chars().all(|letter| letter.is_alphanumeric() || " \t_-*.".contains(letter));
    if !(is_padded && is_label) {
        return Vec::new();
    }
    let mut found = Vec::new();
    // Where another entry follows, the value is one word.
    while let Some((between, after)) = rest.split_once(" : ").or(rest.split_once("\t: "))
        && let Some((value, next)) = between.trim().split_once(char::is_whitespace)
    {
        found.push((label, value));
        label = next;
        rest = after;
    }
    found.push((label, rest.trim()));
    found
}

/// The name that our JSON gives to a label of a banner or of stock perftest's JSON.
pub fn name_of(label: &str) -> String {
    let label = label.to_lowercase().replace(". ", " ");
    let words = label.split([' ', '\t', '_', '-', '*']).filter(|word| !word.is_empty());
    let name = words.collect::<Vec<_>>().join("_");
    RENAMED.iter().find(|(old, _)| *old == name).map_or(name, |(_, new)| new.to_string())
}

impl Run {
    pub(super) fn set_labelled(&mut self, label: &str, value: &str) {
        let name = name_of(label);
        let value = match (name.as_str(), value) {
            ("rdma_cm", "ON") => "true",
            ("rdma_cm", "OFF") => "false",
            ("mtu", _) => value.trim_end_matches(['[', 'B', ']']),
            _ => value.trim_end_matches("[B]"),
        };
        self.settings.insert(name, value.into());
    }

    /// Works out what follows from the whole banner.
    pub(super) fn settle_banner(&mut self) {
        // Only a side that posts the test's messages prints a TX depth.
        let is_perftest = self.title.starts_with("ib_");
        self.is_server |= is_perftest
            && self.setting(Setting::Mtu).is_some()
            && self.setting(Setting::TxDepth).is_none();
        if self.setting(Setting::Connection) == Some("RawEth") {
            self.title = self.title.replace("ib_send", "raw_ethernet");
        }
        self.command = self.title.clone();
        for (flag, name) in
            [("-c", Setting::Connection), ("-q", Setting::Qps), ("-l", Setting::PostList)]
        {
            let value = self.setting(name).filter(|value| !["RC", "RawEth", "1"].contains(value));
            self.command += &value.map(|value| format!(" {flag} {value}")).unwrap_or_default();
        }
        let is_sent = self.table_counts_sent();
        self.transfers.iter_mut().for_each(|transfer| transfer.is_sent = is_sent);
    }
}
