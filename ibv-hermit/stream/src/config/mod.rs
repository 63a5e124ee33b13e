//! Reads VILLASnode's `infiniband` nodes from libconfig or JSON: a bare node, or a whole configuration.
//!
//! A key of such a node is honoured, refused, or listed as unread. Values may have any letter case.

mod generator;
mod json;
mod syntax;

use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::time::Duration;

pub use self::generator::{Generator, RATES};
use serde_json::Value;

use self::json::Entry;
use crate::{MAX_QUEUE, PortSpace, Queue, Settings};

/// The maximum length of a configuration file, in bytes.
pub const MAX_LEN: usize = 1 << 20;

/// Keys of every kind of node that change nothing of a stream.
const UNREAD_KEYS: [&str; 3] = ["format", "signals", "uuid"];
const NODE_KEYS: &str = "type, rdma_transport_mode, rdma_port_space, vectorize, in and out";
const IN_KEYS: &str = "address, max_wrs, cq_size, vectorize, buffer_subtraction and poll_mode";
const OUT_KEYS: &str = "address, resolution_timeout, max_wrs, cq_size, vectorize, send_inline, \
                        max_inline_data, periodic_signaling and use_fallback";

/// What is wrong with a file.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {problem}")]
pub struct ConfigError {
    /// The line of the error, counted from 1.
    pub line: usize,
    /// A message that names the key and says what was expected.
    pub problem: String,
}

type Result<T> = core::result::Result<T, ConfigError>;

/// Which node to take from a configuration with several.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Choice<'a> {
    /// The node with this name.
    Named(&'a str),
    /// The node with an `out.address`.
    Source,
    /// The node without an `out.address`.
    Sink,
}

/// A node from a file.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Config {
    /// Its name. A bare node has none.
    pub name: Option<String>,
    /// The node's settings, with VILLASnode's defaults for the keys that the file omits.
    pub settings: Settings,
    /// The generator that feeds it, or the source that sends to it. `settings` has its count of values.
    pub generator: Option<Generator>,
    /// The rest of the file, such as `logging` and `nodes.other`, which was not read.
    pub unread: Vec<String>,
    /// A one-line configuration that holds only this node and that generator.
    pub compact: String,
}

/// Reads one node from the contents of a file.
pub fn read(bytes: &[u8], choice: Choice<'_>) -> Result<Config> {
    if bytes.len() > MAX_LEN {
        return Err(ConfigError {
            line: 1,
            problem: format!("the file is longer than {MAX_LEN} bytes"),
        });
    }
    let text = syntax::to_json(bytes)?;
    let root = Entry::root(&text)?;
    let sections = root.members()?;
    let Some(nodes) = member(&sections, "nodes") else {
        if let Choice::Named(name) = choice {
            return Err(root.error(format!("there is no node {name:?}: the file has no \"nodes\"")));
        }
        let mut unread = Vec::new();
        let settings = read_node(&root, &mut unread)?;
        let compact = root.value().to_string();
        return Ok(Config { name: None, settings, generator: None, unread, compact });
    };

    let all = nodes.members()?;
    let mut node = choose(nodes, &all, choice)?.clone();
    let own_path = core::mem::take(&mut node.path);
    let mut unread = Vec::new();
    let mut settings = read_node(&node, &mut unread)?;
    let generator = generator_of(&node, &all, member(&sections, "paths"))?;
    let is_read = |entry: &Entry<'_>| match &generator {
        _ if entry.path == nodes.path || entry.path == own_path => true,
        Some(generator) => {
            entry.path == "paths" || entry.path != entry.key && entry.key == generator.name
        }
        None => false,
    };
    unread.extend(
        sections.iter().chain(&all).filter(|entry| !is_read(entry)).map(|entry| entry.path.clone()),
    );
    let mut compact = serde_json::json!({ "nodes": { &node.key: node.value() } });
    if let Some(generator) = &generator {
        settings.values = generator.values;
        compact["nodes"][&generator.name] = generator.to_json();
    }
    Ok(Config { settings, name: Some(node.key), generator, unread, compact: compact.to_string() })
}

/// A sink needs the count of values too, so it takes the generator of the node that sends to it. Only
/// the source counts its samples.
fn generator_of(
    node: &Entry<'_>,
    all: &[Entry<'_>],
    paths: Option<&Entry<'_>>,
) -> Result<Option<Generator>> {
    let own = node.value();
    let is_source = !own["out"]["address"].is_null();
    let sends_to_it = |other: &&Entry<'_>| {
        !own["in"]["address"].is_null() && other.value()["out"]["address"] == own["in"]["address"]
    };
    let source = if is_source { node } else { all.iter().find(sends_to_it).unwrap_or(node) };
    let found = generator::feeding(&source.key, all, paths).map(Generator::read).transpose()?;
    Ok(found
        .map(|generator| Generator { count: generator.count.filter(|_| is_source), ..generator }))
}

fn member<'e, 'a>(members: &'e [Entry<'a>], key: &str) -> Option<&'e Entry<'a>> {
    members.iter().find(|member| member.key == key)
}

fn is_infiniband(kind: &Entry<'_>) -> bool {
    kind.text().eq_ignore_ascii_case("infiniband")
}

fn choose<'e, 'a>(
    nodes: &Entry<'a>,
    all: &'e [Entry<'a>],
    choice: Choice<'_>,
) -> Result<&'e Entry<'a>> {
    let mut candidates = Vec::new();
    for node in all {
        let members = node.members()?;
        let kind = member(&members, "type");
        if kind
            .map(is_infiniband)
            .ok_or_else(|| node.error(format!("{} has no type", node.path)))?
        {
            let out = member(&members, "out").map(Entry::members).transpose()?.unwrap_or_default();
            candidates.push((node, member(&out, "address").is_some()));
        }
    }
    let names =
        candidates.iter().map(|(node, _)| format!("{:?}", node.key)).collect::<Vec<_>>().join(", ");
    let fits = |&&(node, is_source): &&(&Entry<'_>, bool)| match choice {
        Choice::Named(name) => node.key == name,
        _ => candidates.len() == 1 || is_source == (choice == Choice::Source),
    };
    Err(nodes.error(match (&candidates.iter().filter(fits).collect::<Vec<_>>()[..], choice) {
        ([(only, _)], _) => return Ok(only),
        _ if candidates.is_empty() => "no node has the type \"infiniband\"".into(),
        (_, Choice::Named(name)) => format!("there is no infiniband node {name:?}, only {names}"),
        _ => format!("any of the infiniband nodes {names} could be meant; choose one by its name"),
    }))
}

fn read_node(node: &Entry<'_>, unread: &mut Vec<String>) -> Result<Settings> {
    let mut settings = Settings { use_fallback: true, ..Settings::default() };
    let members = node.members()?;
    let mut given = Vec::new();
    // Read the node's `vectorize` first, so that those of `in` and `out` override it in any order.
    if let Some(both) = member(&members, "vectorize") {
        settings.input.vectorize = both.number(1..=MAX_QUEUE)?;
        settings.output.vectorize = settings.input.vectorize;
    }
    let mut port_space = None;
    for entry in &members {
        match entry.key.as_str() {
            "type" if !is_infiniband(entry) => return Err(entry.wrong("expected \"infiniband\"")),
            "type" | "vectorize" => {}
            "rdma_transport_mode" | "rdma_port_space" => {
                settings.port_space = read_port_space(entry)?;
                if port_space
                    .replace(settings.port_space)
                    .is_some_and(|first| first != settings.port_space)
                {
                    return Err(entry.wrong("rdma_transport_mode and rdma_port_space must agree"));
                }
            }
            "in" | "out" => {
                let read_key = if entry.key == "in" { read_in } else { read_out };
                let keys = entry.members()?;
                keys.iter().try_for_each(|key| read_key(key, &mut settings))?;
                if let (Some(_), Some(alias)) =
                    (member(&keys, "resolution_timeout"), member(&keys, "timeout"))
                {
                    return Err(alias.error(
                        "out.timeout is another name of out.resolution_timeout; give one".into(),
                    ));
                }
                given.extend(keys);
            }
            _ => read_other(entry, NODE_KEYS)?,
        }
    }
    let is_unread = |entry: &&Entry<'_>| UNREAD_KEYS.contains(&&*entry.key);
    unread.extend(members.iter().chain(&given).filter(is_unread).map(|entry| entry.path.clone()));
    let Some((key, problem)) = settings.contradiction() else { return Ok(settings) };
    let culprit = given.iter().find(|entry| entry.path == key).or(member(&members, "vectorize"));
    Err(culprit.unwrap_or(node).error(problem))
}

fn read_port_space(entry: &Entry<'_>) -> Result<PortSpace> {
    if ["UC", "RDMA_PS_IB"].iter().any(|name| name.eq_ignore_ascii_case(&entry.text())) {
        return Err(entry.wrong("rdma_cm cannot connect UC queue pairs; use RC or UD"));
    }
    entry.choice()
}

fn read_in(entry: &Entry<'_>, settings: &mut Settings) -> Result<()> {
    match entry.key.as_str() {
        "address" => settings.local = Some(entry.address()?),
        "buffer_subtraction" => settings.buffer_subtraction = Some(entry.number(0..=MAX_QUEUE)?),
        "poll_mode" => settings.poll_mode = entry.choice()?,
        _ => read_queue(entry, &mut settings.input, IN_KEYS)?,
    }
    Ok(())
}

fn read_out(entry: &Entry<'_>, settings: &mut Settings) -> Result<()> {
    match entry.key.as_str() {
        "address" => settings.remote = Some(entry.address()?),
        // VILLASnode's manual has had both names.
        "resolution_timeout" | "timeout" => {
            settings.resolution_timeout = Duration::from_millis(entry.number(1..=u32::MAX)?.into());
        }
        "send_inline" => settings.send_inline = entry.boolean()?,
        "max_inline_data" => settings.max_inline_data = entry.number(0..=u32::MAX)?,
        "use_fallback" => settings.use_fallback = entry.boolean()?,
        "periodic_signaling" => {
            settings.periodic_signaling =
                Some(entry.number(0..=MAX_QUEUE)?).filter(|&interval| interval > 0);
        }
        _ => read_queue(entry, &mut settings.output, OUT_KEYS)?,
    }
    Ok(())
}

fn read_queue(entry: &Entry<'_>, queue: &mut Queue, known: &str) -> Result<()> {
    let size = match entry.key.as_str() {
        "max_wrs" => &mut queue.max_wrs,
        "cq_size" => &mut queue.cq_size,
        "vectorize" => &mut queue.vectorize,
        _ => return read_other(entry, known),
    };
    entry.number(1..=MAX_QUEUE).map(|number| *size = number)
}

/// Handles the keys common to all VILLASnode nodes. They are accepted only with a value that changes
/// no sample.
fn read_other(entry: &Entry<'_>, known: &str) -> Result<()> {
    let reason = match entry.key.as_str() {
        "enabled" if entry.boolean()? => return Ok(()),
        "builtin" if !entry.boolean()? => return Ok(()),
        "hooks" if has_only_statistics(&entry.value()) => return Ok(()),
        key if UNREAD_KEYS.contains(&key) => return Ok(()),
        "enabled" => "a node always works in both directions",
        "hooks" | "builtin" => "the only hook is `stats`, whose figures are always kept",

        "netem" | "fwmark" => "RDMA traffic passes no queueing discipline",
        _ => {
            return Err(entry.error(format!("{} is not a known key; expected {known}", entry.path)));
        }
    };
    Err(entry.error(format!("{} is not supported: {reason}; remove it", entry.path)))
}

/// A hook is a name, or a group with a `type`.
fn has_only_statistics(hooks: &Value) -> bool {
    let is_statistics =
        |kind: &Value| kind.as_str().is_some_and(|kind| kind.trim().eq_ignore_ascii_case("stats"));
    let is_harmless = |hook: &Value| {
        is_statistics(hook) || is_statistics(&hook["type"]) || hook["enabled"] == false
    };
    hooks.as_array().is_some_and(|hooks| hooks.iter().all(is_harmless))
}
