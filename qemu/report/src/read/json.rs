//! Finds the JSON documents in a text.

use std::sync::LazyLock;

use anyhow::{Context, Result, anyhow, ensure};
use regex_lite::Regex;
use serde_json::{Deserializer, Value};

use super::{Run, own_json, stock_json};
use crate::{Comparison, comparison};

/// Stock perftest 4.5 leaves out the quotes.
static FIRST_KEY: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"^\s*\{\s*("[^"\n]{0,80}"|test_info)\s*:"#).expect("it is valid")
});
/// Enough bytes to hold the first key, however the document is indented.
const OPENING_BYTES: usize = 256;

pub enum Document {
    Run(Box<Run>),
    Comparison(Box<Comparison>),
}

/// The document with which `text` starts, and its length. `None` for another program's JSON.
pub fn at_start_of(text: &str) -> Option<(Result<Document>, usize)> {
    if !text.trim_start().starts_with('{') {
        return None;
    }
    let opening = FIRST_KEY.captures(&text[..text.floor_char_boundary(OPENING_BYTES)])?;
    let mut values = Deserializer::from_str(text).into_iter::<Value>();
    let value = values.next()?;
    let stock = |length: usize| {
        (stock_json::read(&text[..length]).map(|run| Document::Run(run.into())), length)
    };
    let damaged =
        || (Err(anyhow!("the JSON that starts there is damaged or cut short")), opening[0].len());
    Some(match value {
        Ok(value) => match value["format"].as_str() {
            Some(format) if format.starts_with("hermit-perftest-") => {
                (read_own(format, &value), values.byte_offset())
            }
            _ if value["test_info"].is_object() => stock(values.byte_offset()),
            _ => return None,
        },
        Err(_) if opening[1].trim_matches('"') == "test_info" => {
            stock_json::length(text).map_or_else(damaged, stock)
        }
        // An indented object is part of a document, whose damage has been reported already.
        Err(_) if text.starts_with("  ") => return None,
        Err(_) => damaged(),
    })
}

fn read_own(format: &str, value: &Value) -> Result<Document> {
    let version = &value["version"];
    ensure!(version == 1, "it is version {version} of {format}, and this program reads version 1");
    let document = match format {
        comparison::FORMAT => Comparison::from_json(value).map(Box::new).map(Document::Comparison),
        _ => own_json::read(value).map(|run| Document::Run(run.into())),
    };
    document.with_context(|| format!("it is a damaged {format}"))
}
