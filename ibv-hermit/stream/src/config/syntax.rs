//! Turns a file in either of VILLASnode's syntaxes into plain JSON, with every key in its own line.

use alloc::format;
use alloc::string::{String, ToString};
use core::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

use super::{ConfigError, Result};

/// The parser recurses, so this keeps a file from overflowing the stack.
const MOST_LEVELS: usize = 32;

pub fn to_json(bytes: &[u8]) -> Result<String> {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let mut bare = text.clone();
    // A comment or a string that is left open shows in either parser's own error.
    _ = json_strip_comments::strip(&mut bare);
    // It blanks the line ends within a comment too, and errors need the lines' numbers.
    text.match_indices('\n').for_each(|(at, end)| bare.replace_range(at..=at, end));
    if bare.trim_start().starts_with(|first: char| first.is_ascii_alphabetic() || first == '@') {
        from_libconfig(&text)
    } else {
        Ok(with_small_words(&bare))
    }
}

/// Lowers the case of everything outside strings, so that `True` parses.
fn with_small_words(text: &str) -> String {
    let mut in_string = false;
    let mut escaped = false;
    let lower_bare_words = |letter: char| {
        in_string ^= letter == '"' && !escaped;
        escaped = letter == '\\' && !escaped;
        if in_string { letter } else { letter.to_ascii_lowercase() }
    };
    text.chars().map(lower_bare_words).collect()
}

fn from_libconfig(text: &str) -> Result<String> {
    if let Some(index) = text.lines().position(|line| line.trim_start().starts_with("@include")) {
        let problem = "@include is not followed; put that file's text in its place".into();
        return Err(ConfigError { line: index + 1, problem });
    }
    // The parser tells an error's line only to a type that it makes by itself, and does not limit the depth.
    let mut writer = Writer { rest: text, json: String::new(), levels: 0 };
    let mut parser = libconfig::Deserializer::from_str(text);
    let Err(error) = (&mut writer).deserialize(&mut parser).and_then(|()| parser.end()) else {
        return Ok(writer.json);
    };
    let located = (writer.levels <= MOST_LEVELS).then(|| libconfig::from_str::<Value>(text).err());
    let line = located
        .flatten()
        .and_then(|error| error.line())
        .unwrap_or(1 + writer.json.matches('\n').count());
    Err(ConfigError { line, problem: format!("this is not valid libconfig: {error}") })
}

struct Writer<'a> {
    /// The file from the latest key on.
    rest: &'a str,
    json: String,
    levels: usize,
}

impl Writer<'_> {
    fn write<E>(&mut self, value: impl Into<Value>) -> core::result::Result<(), E> {
        self.json += &value.into().to_string();
        Ok(())
    }

    /// Goes on to the line of `part`, which is a slice of the file.
    fn advance_to(&mut self, part: &str) {
        let skipped;
        (skipped, self.rest) = self.rest.split_at(part.as_ptr().addr() - self.rest.as_ptr().addr());
        self.json.extend(skipped.matches('\n'));
    }

    /// Writes a group or a list. `next` writes one element, and returns false after the last.
    fn nest<E: Error>(
        &mut self,
        [open, close]: [char; 2],
        mut next: impl FnMut(&mut Self) -> core::result::Result<bool, E>,
    ) -> core::result::Result<(), E> {
        self.levels += 1;
        if self.levels > MOST_LEVELS {
            return Err(E::custom(format_args!("more than {MOST_LEVELS} levels of brackets")));
        }
        self.json.push(open);
        while next(self)? {
            self.json.push(',');
        }
        self.json.truncate(self.json.trim_end_matches(',').len());
        self.json.push(close);
        self.levels -= 1;
        Ok(())
    }
}

impl<'a> DeserializeSeed<'a> for &mut Writer<'a> {
    type Value = ();

    fn deserialize<D: Deserializer<'a>>(self, parser: D) -> core::result::Result<(), D::Error> {
        parser.deserialize_any(self)
    }
}

impl<'a> Visitor<'a> for &mut Writer<'a> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value")
    }

    fn visit_bool<E>(self, value: bool) -> core::result::Result<(), E> {
        self.write(value)
    }

    fn visit_i64<E>(self, value: i64) -> core::result::Result<(), E> {
        self.write(value)
    }

    fn visit_f64<E>(self, value: f64) -> core::result::Result<(), E> {
        self.write(value)
    }

    fn visit_str<E>(self, value: &str) -> core::result::Result<(), E> {
        self.write(value)
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut list: A) -> core::result::Result<(), A::Error> {
        self.nest(['[', ']'], |this| Ok(list.next_element_seed(this)?.is_some()))
    }

    fn visit_map<A: MapAccess<'a>>(self, mut group: A) -> core::result::Result<(), A::Error> {
        self.nest(['{', '}'], |this| {
            let Some(key) = group.next_key::<&str>()? else { return Ok(false) };
            this.advance_to(key);
            this.write(key)?;
            this.json.push(':');
            group.next_value_seed(this).map(|()| true)
        })
    }
}
