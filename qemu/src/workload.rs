//! A perftest command line, and what the launcher needs to know about it.

use std::fmt;
use std::net::Ipv4Addr;

use hermit_perftest_bench::memory_needed;
use hermit_perftest_bench::options::{self, Options, Request};

/// `PROGRAM FLAGS [SERVER]`.
#[derive(Clone)]
pub struct Workload {
    /// As typed.
    pub words: Vec<String>,
    options: Option<Box<Options>>,
}

impl Workload {
    /// It may be one that only stock perftest takes, or none does.
    pub fn new(words: Vec<String>) -> Self {
        let options = match options::parse(&words) {
            Ok(Request::Run(options)) => Some(options),
            _ => None,
        };
        Self { words, options }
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
        self.options()?.server()
    }

    /// The file that it asks for.
    pub fn json_file(&self) -> Option<&str> {
        self.options()?.json_file()
    }

    /// The MiB of heap that it takes on Hermit.
    pub fn heap_mib(&self) -> u64 {
        self.options().map_or(0, memory_needed).div_ceil(1 << 20)
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&shell_words::join(&self.words))
    }
}
