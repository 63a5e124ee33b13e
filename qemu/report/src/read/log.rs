//! Reads what the programs print, line by line. One run's output is:
//!
//! ```text
//! [command line] [Waiting for client] [title, settings, rule] heading rows [rule] [Exact lines]
//! ```
//!
//! Lines of any other kind may stand between these, and are passed over.

use std::borrow::Cow;

use hermit_perftest_common::Setting;
use hermit_perftest_tools::NO_WAKE_UP;

use super::banner::{self, MACHINE_SETTINGS, OWN_FLAG_SETTINGS};
use super::exact::Exact;
use super::table::{Line, Number, Table};
use super::{Run, tool_text};

/// The command of a table that has neither a banner nor a command line.
pub const UNNAMED: &str = "perftest";
const WAITING: &str = "* Waiting for client to connect... *";
/// How stock perftest's fatal errors start.
const FAILURES: [&str; 5] =
    ["Failed", "Completion with error", "Couldn't", "Unable to", "Did not get Message"];
/// The note after which our programs print only perftest's row, which may be wrong.
const NO_EXACT_FIGURE: &str = "note: there is no exact figure";
/// What an image prints when a command has ended. Later lines, such as a boot's, are not of that run.
const COMMAND_ENDS: [&str; 2] = ["[exit status ", "[interrupted]"];
/// No line of a benchmark is longer.
const LONGEST_LINE: usize = 4096;

/// A line that only a benchmark prints, so that whatever stands before it is a prefix.
pub enum Marker {
    Waiting,
    Title(String),
    Tool(&'static str),
    Heading,
}

/// Where a marker starts in `line`.
pub fn find_marker(line: &str) -> Option<(usize, Marker)> {
    let line = Some(line.trim_end()).filter(|line| line.len() <= LONGEST_LINE)?;
    let waiting = line.strip_suffix(WAITING).map(|prefix| (prefix.len(), Marker::Waiting));
    waiting
        .or_else(|| banner::find_title(line).map(|(start, title)| (start, Marker::Title(title))))
        .or_else(|| tool_text::find_title(line).map(|(start, tool)| (start, Marker::Tool(tool))))
        .or_else(|| Table::find_heading(line).map(|start| (start, Marker::Heading)))
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    #[default]
    Banner,
    BeforeTable,
    Rows,
    /// After the rule under the rows. If a title follows, that rule opens the next banner instead.
    LastRule,
    AfterTable,
}

/// A run whose output has not ended yet.
#[derive(Default)]
struct Draft {
    run: Run,
    stage: Stage,
    table: Option<Table>,
    /// The samples of `-U` or `-H`, which come before their row.
    listing: Option<Vec<f64>>,
    exact: Exact,
    /// Whether the table has a rule above it, so that a whole one has another below.
    is_ruled: bool,
    is_tool: bool,
    /// Whether the next row is of one direction, which `--report-both` adds after their sum.
    skips_row: bool,
    typed: Vec<String>,
    /// The line number of the last row; 0 before the first.
    last_line: u32,
}

/// The output of one source.
#[derive(Default)]
pub struct Log {
    runs: Vec<Run>,
    draft: Option<Draft>,
    /// The command line for the next run.
    typed: Vec<String>,
    awaits_client: bool,
}

/// Ansible shows each line as a string of a JSON list.
fn unquoted(line: &str) -> Cow<'_, str> {
    let quoted = Some(line.trim().trim_end_matches(',')).filter(|it| it.starts_with('"'));
    let text = quoted.and_then(|quoted| serde_json::from_str::<String>(quoted).ok());
    text.map_or(line.into(), |text| (text + "\n").into())
}

impl Log {
    /// `line` includes its newline, unless the file ends without one.
    pub fn read_line(&mut self, number: u32, line: &str) {
        if line.len() > LONGEST_LINE {
            return;
        }
        let line = unquoted(line);
        match find_marker(&line) {
            Some((_, Marker::Waiting)) => match &mut self.draft {
                // sample_stream prints its banner first.
                Some(draft) if draft.run.title == "sample_stream" && !draft.run.has_figures() => {
                    draft.run.is_server = true;
                }
                _ => self.awaits_client = true,
            },
            Some((_, Marker::Title(title))) => {
                if let Some(draft) = self.draft.as_mut().filter(|it| it.stage == Stage::LastRule) {
                    draft.stage = Stage::Rows;
                }
                self.begin(number, title).run.set(Setting::Events, "false");
            }
            Some((start, Marker::Tool(tool))) => {
                let draft = self.begin(number, tool.into());
                draft.is_tool = true;
                draft.run.set(Setting::Title, line[start + tool.len() + 1..].trim());
            }
            Some((start, Marker::Heading)) => self.read_heading(number, &line[start..]),
            None => self.read_other(number, &line),
        }
    }

    fn begin(&mut self, line: u32, title: String) -> &mut Draft {
        self.end_run();
        let is_server = std::mem::take(&mut self.awaits_client);
        let run = Run { title, is_server, line, ..Run::default() };
        self.draft.insert(Draft { run, typed: std::mem::take(&mut self.typed), ..Draft::default() })
    }

    fn read_heading(&mut self, number: u32, heading: &str) {
        let draft = match &mut self.draft {
            Some(draft) if draft.skips_row => draft,
            Some(draft) if !draft.is_tool && (draft.table.is_none() || draft.listing.is_some()) => {
                draft
            }
            Some(draft)
                if draft.is_ruled && draft.stage == Stage::Rows && !draft.run.has_figures() =>
            {
                return draft.run.fail(format!(
                    "line {number} repeats a heading; if two programs wrote to this file at once, \
                     give each a file or a prefix of its own"
                ));
            }
            _ => self.begin(number, String::new()),
        };
        draft.stage = Stage::Rows;
        draft.table.insert(Table::default()).add_columns(heading);
        if heading.contains("[cycles]") {
            draft.run.fail("its times are in cycles; run it without -C".into());
        }
    }

    fn read_other(&mut self, number: u32, line: &str) {
        let text = line.trim();
        if COMMAND_ENDS.iter().any(|end| text.starts_with(end)) {
            if let Some(draft) = self.draft.as_mut().filter(|it| it.stage == Stage::LastRule) {
                draft.stage = Stage::AfterTable;
            }
            (self.typed, self.awaits_client) = (Vec::new(), false);
            return self.end_run();
        }
        if let Some(words) = banner::typed_command(text).filter(|_| !text.starts_with("error: ")) {
            self.typed = words;
        }
        match &mut self.draft {
            Some(draft) => draft.read_line(number, line),
            None if text.starts_with("Exact, ") => {
                self.begin(number, String::new()).read_line(number, line);
            }
            None => {}
        }
    }

    fn end_run(&mut self) {
        self.runs.extend(self.draft.take().and_then(Draft::finish));
    }

    /// Adds a run that came from JSON. Later lines may still belong to the output before it.
    pub fn insert(&mut self, line: u32, run: Run) {
        if let Some(draft) = self.draft.as_mut().filter(|it| it.stage == Stage::LastRule) {
            draft.stage = Stage::AfterTable;
        }
        self.runs.push(Run { line, ..run });
    }

    pub fn finish(mut self) -> Vec<Run> {
        self.end_run();
        self.runs
    }
}

impl Draft {
    fn read_line(&mut self, number: u32, line: &str) {
        let text = line.trim();
        if self.stage == Stage::LastRule && !text.is_empty() {
            self.stage = Stage::AfterTable;
        }
        let is_running = matches!(self.stage, Stage::Banner | Stage::BeforeTable | Stage::Rows);
        if text.len() >= 8 && text.bytes().all(|byte| byte == b'-') {
            self.read_rule(number);
        } else if let Some(error) = text.strip_prefix("error: ") {
            self.run.fail(error.into());
        } else if text.starts_with(NO_EXACT_FIGURE)
            || text.contains(NO_WAKE_UP)
            || is_running && FAILURES.iter().any(|start| text.starts_with(start))
        {
            self.run.fail(format!("line {number} says: {text}"));
        } else if Exact::is_one(text) {
            if self.exact.read_line(text).is_none() {
                self.run.fail(format!("the Exact line on line {number} is damaged or cut short"));
            }
        } else if text == "Local results:" || text == "Remote results:" {
            self.skips_row = true;
        } else if text == "#, usec" || text == "#, cycles" {
            self.listing = Some(Vec::new());
        } else if let Some((listing, sample)) = self.listing.as_mut().zip(sample_in(text)) {
            listing.push(sample);
        } else {
            self.read_settings(text);
            if self.is_tool {
                tool_text::read_line(text, &mut self.run, &mut self.listing);
            } else if self.stage == Stage::Rows {
                self.read_row(number, line);
            }
        }
    }

    fn read_rule(&mut self, number: u32) {
        match self.stage {
            Stage::Banner | Stage::BeforeTable if !self.is_tool => {
                self.stage = Stage::BeforeTable;
                self.is_ruled = true;
            }
            Stage::Rows if self.table.as_ref().is_some_and(Table::has_part) => {
                self.run.fail(format!("the row before line {number} does not fit its heading"));
            }
            Stage::Rows if self.run.has_figures() && self.listing.is_none() => {
                self.stage = Stage::LastRule;
            }
            _ => {}
        }
    }

    fn read_settings(&mut self, text: &str) {
        let is_in_banner = self.stage == Stage::Banner && !self.run.has_figures();
        if is_in_banner && text.starts_with("Test with events") {
            self.run.set(Setting::Events, "true");
        }
        for (label, value) in banner::entries(text) {
            let name = banner::name_of(label);
            if is_in_banner
                || MACHINE_SETTINGS.iter().chain(&OWN_FLAG_SETTINGS).any(|it| *it == name)
            {
                self.run.set_labelled(label, value);
            }
        }
    }

    fn read_row(&mut self, number: u32, line: &str) {
        let Some(table) = &mut self.table else { return };
        if Table::continues_heading(line.trim()) && (self.last_line == 0 || self.listing.is_some())
        {
            return table.add_columns(line);
        }
        let misfit = || format!("the row on line {number} does not fit its heading");
        let cells = match table.classify(line) {
            Line::Row(cells) => cells,
            Line::CutRow(cells) => {
                self.run.fail(format!("the row on line {number} is cut inside its last number"));
                cells
            }
            Line::DamagedRow => return self.run.fail(misfit()),
            Line::Part | Line::Other => return,
        };
        self.last_line = number;
        if std::mem::take(&mut self.skips_row) {
            return;
        }
        if table.add_row(&cells, &mut self.run, self.listing.take().unwrap_or_default()).is_none() {
            self.run.fail(misfit());
        }
    }

    /// `--run_infinitely` repeats its size, and has no end.
    fn is_endless(&self) -> bool {
        matches!(&self.run.transfers[..], [first, second, ..] if first.size == second.size)
    }

    /// Completes the run. Returns `None` if its title was only mentioned in some other text.
    fn finish(mut self) -> Option<Run> {
        let line = self.run.line;
        let is_cut = self.stage == Stage::Rows && self.is_ruled && !self.is_endless();
        let has_part = self.table.as_ref().is_some_and(Table::has_part);
        let has_banner = !self.run.title.is_empty();
        if has_banner && self.run.settings.len() == 1 && self.table.is_none() && !self.is_tool {
            return None;
        }
        let mut run = std::mem::take(&mut self.run);
        if has_banner {
            run.settle_banner();

            if self.typed.first().is_some_and(|name| run.title.split(' ').next() == Some(name)) {
                let flags = self.typed[1..].join(" ");
                run.set(Setting::Flags, if flags.is_empty() { "none".into() } else { flags });
            }
        } else if self.typed.is_empty() {
            run.title = UNNAMED.into();
            run.command = UNNAMED.into();
        } else {
            run.title = banner::title_of(&self.typed);
            run.command = self.typed.join(" ");
        }

        if !self.exact.correct(&mut run) {
            run.fail(format!(
                "Exact lines from line {line} on have no row in a table before them; \
                 save both streams in one file, with 2>&1"
            ));
        }
        if has_part {
            run.fail(format!("the last row of {} does not fit its heading", run.command));
        } else if !run.has_figures() && !run.is_server {
            run.fail(format!("{} on line {line} ends before its first row", run.command));
        } else if tool_text::lacks_rows(&run) {
            run.fail(format!("{} on line {line} lacks some of its rows", run.command));
        } else if is_cut && run.has_figures() {
            let last = self.last_line;
            run.fail(format!(
                "the table of {} stops at line {last}, without its last rule",
                run.command
            ));
        }
        Some(run)
    }
}

/// From a line such as `17, 2.31`. C prints a million as 1e+06.
fn sample_in(text: &str) -> Option<f64> {
    let (number, sample) = text.split_once(", ")?;
    Number::parse(number)?;
    sample.parse().ok().filter(|sample: &f64| sample.is_finite() && *sample >= 0.0)
}
