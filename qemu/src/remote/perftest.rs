//! Stock perftest on a host.

use std::collections::BTreeMap;
use std::env;
use std::path::{self, PathBuf};

use anyhow::{Result, ensure};

use super::connection::LOGIN_PATH;
use super::protocol::Requirements;
use crate::linux::protocol_version;

pub struct Perftest {
    /// The full path of each program that will run.
    pub paths: BTreeMap<String, PathBuf>,
    /// The output of `--version`, which is perftest's protocol version.
    version: String,
}

impl Perftest {
    pub fn find(requirements: &Requirements) -> Result<Self> {
        let folders = match &requirements.perftest_dir {
            Some(folder) => env::join_paths([path::absolute(folder)?])?,
            None => env::var_os(LOGIN_PATH).unwrap_or_default(),
        };
        let mut found = Self { paths: BTreeMap::new(), version: String::new() };
        let mut missing = Vec::new();
        for program in &requirements.programs {
            match which::which_in(program, Some(&folders), ".") {
                Ok(file) => found.add(program, path::absolute(file)?)?,
                Err(_) => missing.push(&**program),
            }
        }
        ensure!(
            missing.is_empty(),
            "the native runs need {}, not found in {}; install the package perftest, \
             or name its folder with --perftest-dir",
            missing.join(", "),
            folders.display()
        );
        Ok(found)
    }

    fn add(&mut self, program: &str, file: PathBuf) -> Result<()> {
        self.version = protocol_version(&file)?;
        self.paths.insert(program.into(), file);
        Ok(())
    }

    /// For the report, if any of it will run.
    pub fn describe(&self) -> Option<String> {
        let paths: Vec<_> = self.paths.values().map(|path| path.to_string_lossy()).collect();
        let text = format!("perftest's protocol {} ({})", self.version, paths.join(", "));
        (!paths.is_empty()).then_some(text)
    }
}
