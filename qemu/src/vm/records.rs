//! Turns a guest's marked lines into events.

use std::io::{BufRead, BufReader, Read};
use std::mem;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hermit_perftest_launch::Record;

use crate::spec::{Event, FileChange};

/// Takes a stream in pieces of any size.
pub struct Decoder {
    /// Turns a line that has no record mark into an event.
    unmarked: fn(String) -> Event,
    line: Vec<u8>,
    file: String,
    /// The output file whose bytes are coming.
    output_file: String,
}

impl Decoder {
    pub fn new(unmarked: fn(String) -> Event) -> Self {
        Self { unmarked, line: Vec::new(), file: String::new(), output_file: String::new() }
    }

    /// Decodes all of a stream.
    pub fn relay(mut self, stream: impl Read, sink: &impl Fn(Event)) {
        let mut reader = BufReader::new(stream);
        while let Ok(1..) = reader.read_until(b'\n', &mut self.line) {
            self.end_line(sink);
        }
    }

    pub fn feed(&mut self, bytes: &[u8], sink: &impl Fn(Event)) {
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.line.extend(piece);
            if piece.ends_with(b"\n") {
                self.end_line(sink);
            }
        }
    }

    /// Passes on a last line that lacks its newline.
    pub fn finish(mut self, sink: &impl Fn(Event)) {
        if !self.line.is_empty() {
            self.end_line(sink);
        }
    }

    fn end_line(&mut self, sink: &impl Fn(Event)) {
        let line = mem::take(&mut self.line);
        let line = String::from_utf8_lossy(&line);
        let (text, record) = Record::parse(line.trim_end_matches(['\r', '\n']));
        if record.is_none() || !text.is_empty() {
            sink((self.unmarked)(text.into()));
        }
        let decoded = |text: &str, event: fn(Vec<u8>) -> Event| {
            BASE64_STANDARD.decode(text).map_or_else(|_| Event::Remark(text.into()), event)
        };
        let bytes = |text: &str| BASE64_STANDARD.decode(text).unwrap_or_default();
        let name = |text: &str| String::from_utf8_lossy(&bytes(text)).into_owned();
        match record {
            None => {}
            Some(Record::OutputFolder(text)) => {
                sink(Event::OutputFile(name(text), FileChange::MakeFolder))
            }
            Some(Record::OutputFile(text)) => {
                self.output_file = name(text);
                sink(Event::OutputFile(name(text), FileChange::Truncate));
            }
            Some(Record::OutputBytes(text)) => {
                sink(Event::OutputFile(self.output_file.clone(), FileChange::Append(bytes(text))))
            }
            Some(Record::Ready) => sink(Event::Ready),
            Some(Record::Output(text)) => sink(Event::Output(text.into())),
            Some(Record::Error(text)) => sink(Event::Remark(text.into())),
            Some(Record::RawOutput(text)) => sink(decoded(text, Event::RawOutput)),
            Some(Record::RawError(text)) => sink(decoded(text, Event::RawError)),
            Some(Record::FileLine(text)) => self.file.extend([text, "\n"]),
            Some(Record::FileEnd) => sink(Event::File(mem::take(&mut self.file))),
            Some(Record::Listening) => sink(Event::Listening),
            Some(Record::Status(status)) => sink(Event::Finished(status)),
        }
    }
}
