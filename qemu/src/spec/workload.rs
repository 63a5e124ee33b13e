//! A guest's command line, and what the launcher needs to know about it.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::io::Read;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use hermit_perftest_bench::Program;
use hermit_perftest_bench::options::Options;
use hermit_perftest_launch::{Cidr, Cidr6, Job, SELF_TEST, is_tool, resolve_server};
use hermit_perftest_outputs::WrongUsage;
use hermit_perftest_tools::{Command, pair_server_flags};

use super::{Role, mac_for};
use crate::sync::locked;

const MAX_CONFIG_LEN: u64 = 1 << 20;
/// An app's needs are unknown, so this is generous.
const APP_HEAP_MIB: u64 = 200;

const SERVER_6: &str = "{server6}";

/// A user's program, built for the systems that will run it.
#[derive(Default)]
pub struct App {
    /// What it is called, without a folder.
    pub name: String,
    /// The build for Hermit, with its symbols; empty if no node runs that.
    pub hermit_program: Vec<u8>,
    /// The bootable image of that.
    pub image: Vec<u8>,
    /// The Linux build. If it is empty, Linux runs its own program of that name.
    pub linux_program: Vec<u8>,
    /// Its environment, each as `NAME=VALUE`.
    pub variables: Vec<String>,
    /// Whether it may write files, which then come to the launcher.
    pub has_output_folder: bool,
    /// The MiB that it and its image take before it allocates anything.
    pub size_mib: u64,
}

#[derive(Clone)]
enum Meaning {
    Job(Job),
    /// Our programs refuse the command line with this message. Stock perftest may still accept it.
    Refused(String),
    App(Arc<App>),
}

/// `PROGRAM FLAGS [SERVER]`, or the arguments of a user's program.
#[derive(Clone)]
pub struct Workload {
    /// As typed.
    pub words: Vec<String>,
    /// The file behind the PCI memory that it asks for, if not an anonymous one.
    pub shared_file: Option<PathBuf>,
    /// More words for each end of a pair, in the order of [`Role::BOTH`].
    pub words_of_ends: [Vec<String>; 2],
    /// What its end of a pair gets, if a word of either end names the server by IPv6.
    ipv6_of_app: Option<Cidr6>,
    /// The server's program in a pair, if it is not the client's.
    pub server_app: Option<Arc<App>>,
    config_file: Option<PathBuf>,
    meaning: Meaning,
}

/// Reads a configuration file once and caches it. Each side's command line is parsed separately,
/// and a pipe can be read only once.
fn read_config(name: &str) -> Result<Vec<u8>, String> {
    static READ: Mutex<BTreeMap<String, Result<Vec<u8>, String>>> = Mutex::new(BTreeMap::new());
    let read = || {
        let mut contents = Vec::new();
        let read = File::open(name)
            .and_then(|file| file.take(MAX_CONFIG_LEN + 1).read_to_end(&mut contents));
        match read.map_err(|error| error.to_string())? as u64 {
            ..=MAX_CONFIG_LEN => Ok(contents),
            _ => Err(format!("it is over the limit of {MAX_CONFIG_LEN} bytes")),
        }
    };
    locked(&READ).entry(name.into()).or_insert_with(read).clone()
}

impl Workload {
    /// Parses a command line. This never fails, since stock perftest may accept one that we refuse.
    pub fn new(words: Vec<String>) -> Self {
        let mut config_file = None;
        let job = Job::parse(&words, |name| {
            config_file = Some(name.into());
            read_config(name)
        });
        let meaning = job.map_or_else(Meaning::Refused, Meaning::Job);
        Self { config_file, ..Self::meaning(words, meaning) }
    }

    fn meaning(words: Vec<String>, meaning: Meaning) -> Self {
        Self {
            words,
            shared_file: None,
            words_of_ends: Default::default(),
            ipv6_of_app: None,
            server_app: None,
            config_file: None,
            meaning,
        }
    }

    /// Parses a command line after resolving the server's name, which a guest cannot look up.
    pub fn resolved(words: &[String]) -> anyhow::Result<Self> {
        let look_up = |name: &str| match (name, 0).to_socket_addrs() {
            Ok(found) => Ok(found.map(|address| address.ip()).collect()),
            Err(error) => Err(error.to_string()),
        };
        resolve_server(words, look_up).map(Self::new).map_err(anyhow::Error::msg)
    }

    /// Splits `line` at its spaces.
    pub fn from_line(line: &str) -> Self {
        Self::new(line.split_whitespace().map(String::from).collect())
    }

    /// The arguments of a user's own program.
    pub fn of_app(app: Arc<App>, words: Vec<String>) -> Self {
        Self::meaning(words, Meaning::App(app))
    }

    /// Returns the command line for one side of a pair, with its role and its peer's address added.
    pub fn for_role(&self, role: Role) -> Self {
        if self.handshake_is_ipv6() {
            self.for_role_with(role, Role::Server.ipv6_address().address.into())
        } else {
            self.for_role_with(role, Role::Server.address().address.into())
        }
    }

    /// Returns the command line for one side of a pair whose server has the address `server`.
    pub fn for_role_with(&self, role: Role, server: IpAddr) -> Self {
        let mut words = [&self.words[..], &self.words_of_ends[role as usize]].concat();
        let name = words.first().cloned().unwrap_or_default();
        let is_app = self.app().is_some();
        let mut names_an_end = false;
        let has_ipv6 = self
            .words
            .iter()
            .chain(self.words_of_ends.iter().flatten())
            .any(|word| word.contains(SERVER_6));
        for (mark, address) in [
            ("{server}", server),
            ("{client}", Role::Client.address().address.into()),
            (SERVER_6, Role::Server.ipv6_address().address.into()),
        ] {
            for word in words.iter_mut().filter(|word| is_app && word.contains(mark)) {
                *word = word.replace(mark, &address.to_string());
                names_an_end = true;
            }
        }
        // Our flags go first, so that the user's own override them.
        if !is_app && Program::named(&name).is_some_and(|program| program.is_raw()) {
            let peer = mac_for(role.other().address().address);
            words.splice(1..1, [format!("--{role}"), format!("--dest_mac={peer}")]);
        } else if role == Role::Client && !names_an_end {
            words.push(server.to_string());
        } else if !is_app && !words.is_empty() {
            words.splice(1..1, pair_server_flags(&name).iter().map(|&flag| flag.into()));
        }
        match (&self.meaning, self.server_app.as_ref().filter(|_| role == Role::Server)) {
            (_, Some(app)) | (Meaning::App(app), _) => Self {
                ipv6_of_app: has_ipv6.then(|| role.ipv6_address()),
                ..Self::of_app(app.clone(), words)
            },
            _ => Self::new(words),
        }
    }

    /// The user's program, if the workload is an app.
    pub fn app(&self) -> Option<&Arc<App>> {
        if let Meaning::App(app) = &self.meaning { Some(app) } else { None }
    }

    /// The parsed job, if our programs accept the command line.
    pub fn job(&self) -> Option<&Job> {
        if let Meaning::Job(job) = &self.meaning { Some(job) } else { None }
    }

    /// Fails if the command line is meant for our programs, and they refuse it.
    pub fn check(&self) -> Result<(), WrongUsage> {
        if let Meaning::Refused(message) = &self.meaning {
            Err(WrongUsage(message.clone()))
        } else {
            Ok(())
        }
    }

    /// The parsed options, if the command is one of perftest's programs and ours accepts its flags.
    pub fn options(&self) -> Option<&Options> {
        if let Job::Perftest(options) = self.job()? { Some(options) } else { None }
    }

    /// `--threads`.
    pub fn threads(&self) -> usize {
        self.options().map_or(1, Options::threads)
    }

    /// The same test for stock perftest, which has no threads and takes as many QPs with `-q`.
    pub fn for_stock(&self) -> Self {
        let Some(options) = self.options().filter(|it| it.was_given("threads")) else {
            return self.clone();
        };
        let mut words = vec![self.words[0].clone()];
        words.extend((!options.was_given("qp")).then(|| format!("--qp={}", options.qps)));
        let mut rest = self.words[1..].iter();
        while let Some(word) = rest.next() {
            // No other flag starts like this, so it covers every abbreviation.
            match word.strip_prefix("--th") {
                Some(ending) if ending.contains('=') => {}
                Some(_) => _ = rest.next(),
                None => words.push(word.clone()),
            }
        }
        Self::new(words)
    }

    /// The parsed command, if it is one of the tools and that accepts its flags.
    pub fn tool(&self) -> Option<&Command> {
        if let Job::Tool(command) = self.job()? { Some(command) } else { None }
    }

    /// Whether it names one of the tools, whatever its flags.
    pub fn names_a_tool(&self) -> bool {
        self.app().is_none() && self.words.first().is_some_and(|name| is_tool(name))
    }

    /// Whether the guest will get as far as its device.
    pub fn is_runnable(&self) -> bool {
        self.app().is_some() || self.options().is_some() || self.tool().is_some()
    }

    /// Whether it is `selftest devices` or `selftest card`.
    pub fn examines_devices(&self) -> bool {
        self.app().is_none()
            && matches!(&self.words[..], [name, part, ..] if name == SELF_TEST && ["devices", "card"].contains(&&**part))
    }

    /// Whether the command needs a device, but perhaps no peer.
    pub fn works_alone(&self) -> bool {
        self.is_runnable() && !self.job().is_some_and(Job::has_peer)
    }

    /// The address that it connects to.
    pub fn server(&self) -> Option<IpAddr> {
        if self.app().is_some() {
            let last = self.words.last()?;
            return last
                .parse()
                .or_else(|_| last.parse::<SocketAddr>().map(|address| address.ip()))
                .ok();
        }
        self.job()?.server()
    }

    /// The address that it expects the guest to have, unless `--ip` gives one.
    pub fn own_address(&self) -> Option<Cidr> {
        if self.options().is_some_and(|options| options.was_given("client")) {
            return Some(Cidr::CLIENT);
        }
        Some(Cidr { address: self.tool()?.local_address()?, ..Cidr::SERVER })
    }

    /// Whether it meets its peer over IPv6.
    pub fn handshake_is_ipv6(&self) -> bool {
        match &self.meaning {
            Meaning::App(_) => false,
            Meaning::Job(Job::Perftest(options)) => options.handshake_is_ipv6(),
            Meaning::Job(job) => job.server().is_some_and(|server| server.is_ipv6()),
            // Stock perftest may take a command line that we do not.
            Meaning::Refused(_) => self.words.iter().any(|word| word == "--ipv6-addr"),
        }
    }

    /// The IPv6 address that it needs the guest to have, unless `--ip6` gives one.
    pub fn own_ipv6_address(&self) -> Option<Cidr6> {
        let client = Role::Client.ipv6_address();
        let is_client = self.server().is_some_and(|server| server != client.address);
        let own = if is_client { client } else { Role::Server.ipv6_address() };
        self.ipv6_of_app.or(self.handshake_is_ipv6().then_some(own))
    }

    /// The text that it asks for in place of a test, such as the help.
    pub fn text_to_print(&self) -> Option<&str> {
        if let Job::Print(text) = self.job()? { Some(text) } else { None }
    }

    /// Whether it may print until it is stopped.
    pub fn may_be_endless(&self) -> bool {
        self.app().is_some() || self.options().is_some_and(|options| options.endless)
    }

    /// The configuration file that the command reads.
    pub fn config_file(&self) -> Option<&Path> {
        self.config_file.as_deref()
    }

    /// The result file that the command asks for.
    pub fn json_file(&self) -> Option<&str> {
        self.job()?.json_file()
    }

    /// The MiB of heap that it takes on Hermit.
    pub fn heap_mib(&self) -> u64 {
        match self.app() {
            Some(app) => APP_HEAP_MIB + app.size_mib,
            None => self.job().map_or(0, Job::memory_needed).div_ceil(1 << 20),
        }
    }

    /// The arguments for a guest. It has no files, so the chosen node replaces a configuration
    /// file's name.
    pub fn guest_words(&self) -> Vec<String> {
        self.tool().map_or_else(|| self.words.clone(), Command::portable_words)
    }
}

/// The [guest's words](Workload::guest_words), quoted for a shell.
impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&shell_words::join(self.guest_words()))
    }
}
