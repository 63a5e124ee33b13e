//! What perftest's banner says of a test.

use std::sync::LazyLock;

use regex_lite::Regex;

use super::Run;

/// Each label in lower case, and where it differs the name in our JSON. A log's prefix may look
/// like any other label.
const LABELS: [(&str, &str); 22] = [
    ("device", ""),
    ("connection type", "connection"),
    ("number of qps", "qps"),
    ("mtu", ""),
    ("link type", ""),
    ("gid index", ""),
    ("tx depth", ""),
    ("rx depth", ""),
    ("post list", ""),
    ("recv post list", ""),
    ("cq moderation", ""),
    ("max inline data", "max_inline"),
    ("outstand reads", "outstanding_reads"),
    ("clock", ""),
    ("icrc routine", ""),
    ("idle policy", ""),
    ("system", ""),
    ("accelerator", ""),
    ("guest cpus", ""),
    ("host cores", ""),
    ("passthrough", ""),
    ("pinned to", ""),
];

static ENTRY: LazyLock<Regex> = LazyLock::new(|| {
    let labels = LABELS.map(|(label, _)| label).join("|");
    Regex::new(&format!(r"(?i)(?:^|\s)({labels}) +: (\S+(?: \S+)*)")).expect("it is valid")
});

/// The command as far as a title such as `RDMA_Write Bidirectional BW Test` tells it.
pub fn command_in(title: &str) -> Option<String> {
    let title = title.trim_end().replace('_', " ");
    let metric = match title.strip_suffix(" Test")? {
        rest if rest.contains(" BW") => "bw",
        rest if rest.contains(" Latency") => "lat",
        _ => return None,
    };
    let verb = ["Write", "Read", "Send", "Atomic"].into_iter().find(|verb| title.contains(verb))?;
    let flags = [
        ("Write imm", " --write_with_imm"),
        ("Send imm", " --send_with_imm"),
        ("CMP AND SWAP", " -A CMP_AND_SWAP"),
        ("Bidirectional", " -b"),
    ];
    let flags = flags.into_iter().filter(|(sign, _)| title.contains(sign)).map(|(_, flag)| flag);
    Some(format!("ib_{}_{metric}{}", verb.to_lowercase(), flags.collect::<String>()))
}

impl Run {
    /// Takes one entry of a banner, if it is a known one.
    pub(super) fn set_labelled(&mut self, label: &str, value: &str) {
        let label = label.to_lowercase().replace('_', " ");
        let Some((_, name)) = LABELS.iter().find(|(known, _)| *known == label) else { return };
        let name = if name.is_empty() { label.replace(' ', "_") } else { name.to_string() };
        self.is_ours |= name == "idle_policy";
        self.set(&name, value.trim_end_matches("[B]"));
    }

    pub(super) fn read_banner_line(&mut self, line: &str) {
        if line.contains("Test with events") {
            self.set("events", "true");
        }
        let mut rest = line;
        while let Some(entry) = ENTRY.captures(rest) {
            let value = entry.get(2).expect("the group is not optional");
            // Where tabs have become single spaces, the next entry seems part of this value.
            let others = [" Transport type", " Using SRQ"].into_iter();
            let end = others.filter_map(|label| value.as_str().find(label)).min();
            self.set_labelled(&entry[1], &value.as_str()[..end.unwrap_or(value.len())]);
            rest = &rest[value.end()..];
        }
    }

    /// Adds the flags that make it another test, and not a repeat of the same.
    pub(super) fn complete_command(&mut self) {
        if self.condition("connection") == Some("RawEth") {
            self.command = self.command.replace("ib_send", "raw_ethernet");
        }
        let flags = [("-c", "connection"), ("-q", "qps"), ("-l", "post_list")];
        for (flag, name) in flags {
            let value = self.condition(name).filter(|value| !["RC", "RawEth", "1"].contains(value));
            self.command += &value.map(|value| format!(" {flag} {value}")).unwrap_or_default();
        }
    }
}
