//! A perftest command line, and what the launcher needs to know about it.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;

use hermit_perftest_bench::memory_needed;
use hermit_perftest_bench::options::{self, Options, Request};

use crate::app::{self, App};

/// `PROGRAM FLAGS [SERVER]`.
#[derive(Clone)]
pub struct Workload {
    /// As typed.
    pub words: Vec<String>,
    options: Option<Box<Options>>,
    app: Option<Arc<App>>,
}

impl Workload {
    /// It may be one that only stock perftest takes, or none does.
    pub fn new(words: Vec<String>) -> Self {
        let options = match options::parse(&words) {
            Ok(Request::Run(options)) => Some(options),
            _ => None,
        };
        Self { words, options, app: None }
    }

    /// The arguments of a user's own program.
    pub fn of_app(app: Arc<App>, words: Vec<String>) -> Self {
        Self { words, options: None, app: Some(app) }
    }

    /// The user's program, if it is for one.
    pub fn app(&self) -> Option<&App> {
        self.app.as_deref()
    }

    /// Whether the guest will get as far as its device.
    pub fn is_runnable(&self) -> bool {
        self.options.is_some() || self.app.is_some()
    }

    /// Whether it needs a device, but nobody at the other end.
    pub fn works_alone(&self) -> bool {
        self.app.is_some() || self.options().is_some_and(|options| !options.program().has_peer())
    }

    /// Splits `line` at its spaces.
    pub fn from_line(line: &str) -> Self {
        Self::new(line.split_whitespace().map(String::from).collect())
    }

    /// Its flags, if the image takes them.
    pub fn options(&self) -> Option<&Options> {
        self.options.as_deref()
    }

    /// The address that it connects to.
    pub fn server(&self) -> Option<Ipv4Addr> {
        if self.app.is_some() {
            let last = self.words.last()?;
            return last
                .parse()
                .or_else(|_| last.parse::<SocketAddrV4>().map(|address| *address.ip()))
                .ok();
        }
        self.options()?.server()
    }

    /// The file that it asks for.
    pub fn json_file(&self) -> Option<&str> {
        self.options()?.json_file()
    }

    /// The MiB of heap that it takes on Hermit.
    pub fn heap_mib(&self) -> u64 {
        if self.app.is_some() {
            return app::HEAP_MIB;
        }
        self.options().map_or(0, memory_needed).div_ceil(1 << 20)
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&shell_words::join(&self.words))
    }
}
