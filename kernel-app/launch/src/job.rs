//! A command line for any program in the image.

use alloc::boxed::Box;
use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::net::IpAddr;

use hermit_perftest_bench::options::{self, Options};
use hermit_perftest_bench::{Program, memory_needed};
use hermit_perftest_tools as tools;

/// What `PROGRAM FLAGS [SERVER]` asks for.
#[derive(Clone)]
pub enum Job {
    /// One of perftest's programs.
    Perftest(Box<Options>),
    /// One of the tools.
    Tool(Box<tools::Command>),
    /// This text, such as the help, and nothing else.
    Print(String),
}

/// Whether this is the name of a tool, which stock perftest lacks.
pub fn is_tool(name: &str) -> bool {
    tools::NAMES.contains(&name)
}

/// The names of perftest's programs, and then of the tools.
pub fn program_names() -> impl Iterator<Item = &'static str> {
    Program::ALL.into_iter().map(|program| program.name).chain(tools::NAMES)
}

/// Replaces the server's host name by its address, since a guest cannot look up names.
///
/// `resolve` gives all addresses of a name. The first of the handshake's IP version is taken.
pub fn resolve_server(
    words: &[String],
    resolve: impl FnOnce(&str) -> Result<Vec<IpAddr>, String>,
) -> Result<Vec<String>, String> {
    let mut words = words.to_vec();
    let Some((program, arguments)) = words.split_first_mut() else { return Ok(words) };
    let position = match Program::named(program) {
        Some(_) => options::server_position(arguments),
        None => tools::server_position(program, arguments),
    };
    let Some(position) = position.filter(|&at| arguments[at].parse::<IpAddr>().is_err()) else {
        return Ok(words);
    };
    let name = words.remove(position + 1);
    let wants_ipv6 = match options::parse(&words) {
        Ok(options::Request::Run(options)) => options.handshake_is_ipv6(),
        Ok(options::Request::Print(_)) => return Ok(words),
        Err(_) => false,
    };
    let addresses =
        resolve(&name).map_err(|cause| format!("cannot find the server {name:?}: {cause}"))?;
    let address = addresses.iter().find(|address| address.is_ipv6() == wants_ipv6);
    let address = address.ok_or_else(|| match wants_ipv6 {
        true => format!("the server {name:?} has no IPv6 address; leave out --ipv6-addr"),
        false => format!("the server {name:?} has no IPv4 address; add --ipv6-addr at both ends"),
    })?;
    words.insert(position + 1, address.to_string());
    Ok(words)
}

impl Job {
    /// The error is the message for a wrong usage. `read_file` gives a configuration file.
    pub fn parse(
        words: &[String],
        read_file: impl FnOnce(&str) -> Result<Vec<u8>, String>,
    ) -> Result<Self, String> {
        let name = words.first().map_or("", String::as_str);
        if is_tool(name) {
            return tools::parse(words, read_file).map(|request| match request {
                tools::Request::Run(command) => Self::Tool(command),
                tools::Request::Print(text) => Self::Print(text),
            });
        }
        match options::parse(words) {
            Ok(options::Request::Run(options)) => Ok(Self::Perftest(options)),
            Ok(options::Request::Print(text)) => Ok(Self::Print(text)),
            Err(names) if Program::named(name).is_none() => {
                Err(format!("{names}, {}", tools::NAMES.join(", ")))
            }
            Err(message) => Err(message),
        }
    }

    fn either<'a, T: Default>(
        &'a self,
        perftest: fn(&'a Options) -> T,
        tool: fn(&'a tools::Command) -> T,
    ) -> T {
        match self {
            Self::Perftest(options) => perftest(options),
            Self::Tool(command) => tool(command),
            Self::Print(_) => T::default(),
        }
    }

    /// Whether it talks to another machine.
    pub fn has_peer(&self) -> bool {
        self.either(|options| options.program().has_peer(), tools::Command::has_peer)
    }

    /// Whether it wants a second port.
    pub fn has_two_ports(&self) -> bool {
        self.either(Options::has_two_ports, |_| false)
    }

    /// The address that it connects to.
    pub fn server(&self) -> Option<IpAddr> {
        self.either(Options::server, |tool| tool.server().map(IpAddr::V4))
    }

    /// The verbs device that it names.
    pub fn device(&self) -> Option<&str> {
        self.either(Options::device, tools::Command::device)
    }

    /// The result file that it asks for.
    pub fn json_file(&self) -> Option<&str> {
        self.either(Options::json_file, tools::Command::json_file)
    }

    /// An upper bound on the job's heap use, in bytes.
    pub fn memory_needed(&self) -> u64 {
        self.either(memory_needed, tools::Command::memory_needed)
    }

    /// `--threads`.
    pub fn threads(&self) -> usize {
        self.either(Options::threads, |_| 1).max(1)
    }
}
