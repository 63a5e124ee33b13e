//! Reads results: ours and stock perftest's, as JSON or as saved output.
//!
//! Every file takes the same steps:
//!
//! 1. [`sources`] sorts its lines by their prefix, such as a host's name, and takes that off.
//! 2. Each source's text is a series of JSON documents ([`json`]) and lines of output ([`log`]).
//!    Both give [`Run`]s.
//! 3. [`ends`] joins the accounts of one run: its log and its JSON, its server's and its client's.
//! 4. [`gather`] pools the runs of each test, which [`identity`] tells by their settings.

mod app;
mod banner;
mod ends;
mod exact;
mod gather;
mod identity;
mod json;
mod log;
mod own_json;
mod run;
mod sources;
mod stock_json;
mod table;
mod tool_text;

pub use self::app::read_app_output;

use anyhow::{Result, bail};

use self::json::Document;
use self::log::Log;
pub use self::run::{Latency, Run, Transfer};
use crate::Comparison;
use crate::render::printable;

const NOTHING: &str = "it holds no result; expected the JSON of `compare --json` or `--out_json`, \
    or saved output with its table, from the `#bytes` heading on";

/// What a file holds, in its order.
#[derive(Default)]
struct Contents {
    runs: Vec<Run>,
    comparisons: Vec<Comparison>,
}

fn parse(text: &str) -> Contents {
    let mut contents = Contents::default();
    for source in sources::sort(text) {
        let mut log = Log::default();
        let mut rest = source.text.as_str();
        let mut index = 0;
        while let Some(line) = rest.split_inclusive('\n').next() {
            let number = source.line_numbers[index];
            let (document, length) = json::at_start_of(rest).unzip();
            match document {
                None => log.read_line(number, line),
                Some(Ok(Document::Run(run))) => log.insert(number, *run),
                Some(Ok(Document::Comparison(comparison))) => {
                    contents.comparisons.push(*comparison)
                }
                Some(Err(error)) => {
                    log.insert(number, Run::failed(format!("line {number}: {error:#}")));
                }
            }
            let (taken, left) = rest.split_at(length.unwrap_or(line.len()));
            index += taken.matches('\n').count();
            rest = left;
        }
        let runs = log.finish().into_iter();
        contents.runs.extend(runs.map(|run| Run { source: source.name.clone(), ..run }));
    }
    contents.runs.sort_by_key(|run| run.line);
    contents
}

/// Reads a file in any of the formats. UTF-16 needs its byte order mark.
pub fn read(bytes: &[u8]) -> Result<Comparison> {
    let Contents { runs, mut comparisons } = parse(&encoding_rs::UTF_8.decode(bytes).0);
    let comparison = match (runs.len(), comparisons.len()) {
        (0, 1) => comparisons.remove(0),
        _ => gather::gather(runs, comparisons)?,
    };
    let is_empty = comparison.figures().next().is_none();
    match &comparison.error {
        Some(error) if is_empty => bail!("it holds no result: {}", printable(error)),
        _ if is_empty => bail!(NOTHING),
        _ => Ok(comparison),
    }
}

/// Reads the `--out_json` of one of our programs.
pub fn read_own_json(text: &str) -> Result<Run> {
    own_json::read(&serde_json::from_str(text)?)
}

/// Reads what stock perftest printed in one run.
pub fn read_stock_output(text: &str) -> Option<Run> {
    parse(text).runs.pop()
}
