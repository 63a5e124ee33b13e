//! A JSON reader that keeps the line number of every key and value, for error messages.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::fmt;
use core::net::SocketAddrV4;
use core::ops::RangeInclusive;

use serde::Deserializer;
use serde::de::{MapAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

use super::ConfigError;
use crate::{Named, named};

type Result<T> = core::result::Result<T, ConfigError>;

/// The longest value that a message quotes.
const QUOTED_CHARS: usize = 60;

/// A value, and the keys that lead to it.
#[derive(Clone)]
pub struct Entry<'a> {
    file: &'a str,
    raw: &'a RawValue,
    pub key: String,
    /// The keys from the root, joined by dots, such as `in.max_wrs`.
    pub path: String,
    /// Where in the file the key is.
    name: &'a RawValue,
}

struct Members;

impl<'a> Visitor<'a> for Members {
    type Value = Vec<(&'a RawValue, &'a RawValue)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(
        self,
        mut map: A,
    ) -> core::result::Result<Self::Value, A::Error> {
        core::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}

impl<'a> Entry<'a> {
    pub fn root(file: &'a str) -> Result<Self> {
        let raw = serde_json::from_str(file).map_err(|error| {
            let text = error.to_string();
            let cause = text.split(" at line ").next().unwrap_or_default();
            let problem = format!("{cause} in column {}", error.column());
            ConfigError { line: error.line(), problem }
        })?;
        Ok(Self { file, raw, key: String::new(), path: String::new(), name: raw })
    }

    fn line_of(&self, part: &RawValue) -> usize {
        let offset = part.get().as_ptr().addr() - self.file.as_ptr().addr();
        1 + self.file[..offset].matches('\n').count()
    }

    /// An error about the key.
    pub fn error(&self, problem: String) -> ConfigError {
        ConfigError { line: self.line_of(self.name), problem }
    }

    /// An error about the value.
    pub fn wrong(&self, expectation: &str) -> ConfigError {
        let first_line = self.raw.get().lines().next().unwrap_or_default();
        let quoted: String =
            first_line.chars().filter(|letter| !letter.is_control()).take(QUOTED_CHARS).collect();
        let subject = if self.path.is_empty() { "the file" } else { &self.path };
        ConfigError {
            line: self.line_of(self.raw),
            problem: format!("{subject} is {quoted}: {expectation}"),
        }
    }

    pub fn members(&self) -> Result<Vec<Self>> {
        let pairs = serde_json::Deserializer::from_str(self.raw.get()).deserialize_map(Members);
        let (mut members, mut names) = (Vec::new(), BTreeMap::new());
        for (name, raw) in pairs.map_err(|_| self.wrong("expected an object"))? {
            let key =
                serde_json::from_str::<String>(name.get()).unwrap_or_else(|_| name.get().into());
            let shown = key.escape_debug();
            let path = if self.path.is_empty() {
                shown.to_string()
            } else {
                format!("{}.{shown}", self.path)
            };
            let member = Self { file: self.file, raw, key, path, name };
            if let Some(first) = names.insert(member.key.clone(), name) {
                return Err(member.error(format!(
                    "{} is given in line {} already",
                    member.path,
                    self.line_of(first)
                )));
            }
            members.push(member);
        }
        Ok(members)
    }

    pub fn value(&self) -> Value {
        serde_json::from_str(self.raw.get()).unwrap_or_default()
    }

    /// A string's contents, or any other value as it is written.
    pub fn text(&self) -> String {
        self.value().as_str().unwrap_or(self.raw.get()).trim().into()
    }

    pub fn number(&self, range: RangeInclusive<u32>) -> Result<u32> {
        // Some JSON writers have no integer type, and write 128 as 128.0.
        let text = self.text();
        let whole = text.strip_suffix(".0").unwrap_or(&text).parse().ok();
        whole.filter(|number| range.contains(number)).ok_or_else(|| {
            self.wrong(&format!(
                "expected a whole number from {} to {}",
                range.start(),
                range.end()
            ))
        })
    }

    pub fn boolean(&self) -> Result<bool> {
        match self.text().to_ascii_lowercase().as_str() {
            "true" | "1" => Ok(true),
            "false" | "0" => Ok(false),
            _ => Err(self.wrong("expected true or false")),
        }
    }

    pub fn choice<T: Named>(&self) -> Result<T> {
        named(&self.text()).map_err(|expectation| self.wrong(&expectation))
    }

    pub fn address(&self) -> Result<SocketAddrV4> {
        let address = self.text().parse().ok().filter(|address: &SocketAddrV4| address.port() != 0);
        address.ok_or_else(|| {
            self.wrong("expected an IPv4 address and a port, such as \"192.0.2.1:1337\"")
        })
    }
}
