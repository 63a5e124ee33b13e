//! A guest has one serial line, so each line of its output says which stream it belongs to.

use core::fmt;

/// ASCII's record separator.
const MARK: char = '\x1e';

/// One line from a guest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Record<'a> {
    /// Standard output.
    Output(&'a str),
    /// Standard error.
    Error(&'a str),
    /// Bytes of a user's program's standard output, in Base64.
    RawOutput(&'a str),
    /// Bytes of its standard error, in Base64.
    RawError(&'a str),
    /// A line of the result file.
    FileLine(&'a str),
    /// The result file is whole, and replaces any earlier one.
    FileEnd,
    /// A folder that a user's program has made, by its name in Base64.
    OutputFolder(&'a str),
    /// A file that it has written, likewise.
    OutputFile(&'a str),
    /// More bytes of that file, in Base64.
    OutputBytes(&'a str),
    /// The server is ready for its client.
    Listening,
    /// The guest has booted.
    Ready,
    /// A guest that takes commands has finished one, with this status.
    Status(u8),
}

impl<'a> Record<'a> {
    /// Splits a line into the unmarked text at its start and the record after it.
    pub fn parse(line: &'a str) -> (&'a str, Option<Self>) {
        let Some((unmarked, marked)) = line.split_once(MARK) else { return (line, None) };
        let record = marked.split_at_checked(1).and_then(|(tag, text)| match tag {
            "o" => Some(Self::Output(text)),
            "e" => Some(Self::Error(text)),
            "O" => Some(Self::RawOutput(text)),
            "E" => Some(Self::RawError(text)),
            "F" => Some(Self::FileEnd),
            "f" => Some(Self::FileLine(text)),
            "D" => Some(Self::OutputFolder(text)),
            "N" => Some(Self::OutputFile(text)),
            "A" => Some(Self::OutputBytes(text)),
            "l" => Some(Self::Listening),
            "r" => Some(Self::Ready),
            "s" => text.parse().ok().map(Self::Status),
            _ => None,
        });
        record.map_or((line, None), |record| (unmarked, Some(record)))
    }
}

impl fmt::Display for Record<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Output(text) => write!(f, "{MARK}o{text}"),
            Self::Error(text) => write!(f, "{MARK}e{text}"),
            Self::RawOutput(text) => write!(f, "{MARK}O{text}"),
            Self::RawError(text) => write!(f, "{MARK}E{text}"),
            Self::FileEnd => write!(f, "{MARK}F"),
            Self::FileLine(text) => write!(f, "{MARK}f{text}"),
            Self::OutputFolder(text) => write!(f, "{MARK}D{text}"),
            Self::OutputFile(text) => write!(f, "{MARK}N{text}"),
            Self::OutputBytes(text) => write!(f, "{MARK}A{text}"),
            Self::Listening => write!(f, "{MARK}l"),
            Self::Ready => write!(f, "{MARK}r"),
            Self::Status(status) => write!(f, "{MARK}s{status}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use alloc::format;

    use super::*;

    #[test]
    fn text_that_looks_like_a_record_stays_text() {
        let line = format!("{}", Record::Error("\x1es0"));
        assert_eq!(Record::parse(&line), ("", Some(Record::Error("\x1es0"))));
    }

    #[test]
    fn a_record_may_follow_an_unfinished_line() {
        assert_eq!(Record::parse(" 65536\x1es17"), (" 65536", Some(Record::Status(17))));
        assert_eq!(Record::parse("\x1eé"), ("\x1eé", None));
    }
}
