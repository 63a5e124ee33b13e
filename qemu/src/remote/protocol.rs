//! What the launcher and its agents say to each other, in a line of JSON each.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::host::pinning::Pin;
use crate::host::port::Fabric;
use crate::host::sysfs::CardName;
use crate::linux::{Origin, Recipe, Tuning};
use crate::spec::{Accelerator, Event, Role, System};

/// The interval between heartbeats. An agent restores its host when it has missed several.
pub const HEARTBEAT: Duration = Duration::from_secs(10);

/// An address and the length of its prefix.
pub type Address = (Ipv4Addr, u8);

/// The card and the guests, by the values of their flags.
#[derive(Clone, Serialize, Deserialize)]
pub struct Requirements {
    /// The card that moves between the systems. With `None` only the host's own Linux runs, and nothing changes.
    pub card: Option<CardName>,
    /// The RDMA device for that, if not the only active one.
    pub device: Option<String>,
    /// `None` takes the VLAN that has an address, if the port itself has none.
    pub vlan: Option<u16>,
    pub scatter_to_cqe: bool,
    pub pin: Pin,
    pub qemu: Option<PathBuf>,
    pub accelerator: Option<Accelerator>,
    pub cpus: u8,
    pub memory: Option<u64>,
    pub has_iommu: bool,
    /// The heap that the largest test needs.
    pub heap_mib: u64,
    /// The stock perftest programs that will run.
    pub programs: Vec<String>,
    /// Where they are, if not on the login's PATH.
    pub perftest_dir: Option<PathBuf>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Facts {
    /// The host, its card and its guests, in words.
    pub description: String,
    pub cores: usize,
    pub load: f64,
    pub is_emulated: bool,
}

/// A card's place in its fabric.
#[derive(Clone, Serialize, Deserialize)]
pub struct Card {
    pub is_connectx: bool,
    pub address: Option<Address>,
    /// The interface of the native runs: the card's own, or a VLAN that may not exist yet.
    pub interface: String,
    pub vlan: Option<u16>,
    pub fabric: Fabric,
}

/// What an agent has found on its host.
#[derive(Default, Serialize, Deserialize)]
pub struct Survey {
    /// What prevents a comparison, each with its fix. If empty, `card` and `facts` are both set.
    pub obstacles: Vec<String>,
    /// What a comparison would do to the host.
    pub changes: Vec<String>,
    pub card: Option<Card>,
    pub facts: Option<Facts>,
}

#[derive(Serialize, Deserialize)]
pub enum Order {
    /// Check everything and change nothing. The answer is [`Reply::Surveyed`].
    Survey(Requirements),
    /// Find the router to a peer in another network. The answer is [`Reply::Routed`].
    Route(Ipv4Addr),
    /// The address, the gateway, and the Linux guest if one will run. The answer is [`Reply::Equipped`].
    Equip(Address, Option<Ipv4Addr>, Option<LinuxGuest>),
    /// Give the card to a new node for this system. The number goes with the node's events, of which
    /// the first is [`Event::Ready`] or [`Event::Died`].
    Create(u64, System),
    /// [`Node::start`](crate::node::Node::start), with the whole command line.
    Start(System, Role, Vec<String>),
    /// [`Node::stop`](crate::node::Node::stop).
    Stop,
    /// The answer is [`Reply::Restored`].
    Restore,
    Heartbeat,
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    /// The agent has started.
    Hello,
    Surveyed(Box<Survey>),
    /// The gateway, or why there is none.
    Routed(Result<Ipv4Addr, String>),
    Equipped,
    /// The restore has ended, with the reason if it failed.
    Restored(Option<String>),
    Failed(String),
    /// An event, with the number of its node.
    Event(u64, Event),
}

#[derive(Serialize, Deserialize)]
pub struct LinuxGuest(#[serde(with = "PortableRecipe")] pub Recipe);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Recipe")]
struct PortableRecipe {
    #[serde(serialize_with = "to_base64", deserialize_with = "from_base64")]
    kernel: Vec<u8>,
    #[serde(serialize_with = "to_base64", deserialize_with = "from_base64")]
    initramfs: Vec<u8>,
    append: String,
    tuning: Tuning,
    is_connectx: bool,
    origin: Origin,
    advice: String,
}

fn to_base64<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
}

fn from_base64<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(D::Error::custom)
}

/// Sends one message. It starts with a newline, since a login script may have left a line open.
pub fn send(mut stream: impl Write, message: &impl Serialize) -> io::Result<()> {
    stream.write_all(format!("\n{}\n", serde_json::to_string(message)?).as_bytes())?;
    stream.flush()
}

/// Reads messages, and skips whatever else a login prints.
pub fn receive<T: DeserializeOwned>(stream: impl Read) -> impl Iterator<Item = T> {
    let lines = BufReader::new(stream).split(b'\n').map_while(Result::ok);
    lines.filter_map(|line| serde_json::from_slice(&line).ok())
}
