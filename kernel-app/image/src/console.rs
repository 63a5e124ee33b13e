//! Where the program's words go: the serial line, or on Linux its two streams and a file.

use std::cell::{Cell, RefCell};
use std::io::{self, Write};

use hermit_perftest_bench::Console;
use hermit_perftest_launch::Record;

pub struct Terminal {
    /// A launcher reads the line, and wants each stream marked.
    records: bool,
    file: RefCell<Option<String>>,
    has_lost_file: Cell<bool>,
}

/// A reader that has gone must not end a test that its peer still takes part in.
fn print_line(line: impl std::fmt::Display) {
    _ = writeln!(io::stdout(), "{line}");
}

impl Terminal {
    pub fn new(records: bool) -> Self {
        Self { records, file: RefCell::default(), has_lost_file: Cell::default() }
    }

    /// Names the result file. It is written here only if there is a file system and no launcher.
    pub fn save_to(&self, file: Option<&str>) {
        *self.file.borrow_mut() =
            file.filter(|_| cfg!(target_os = "linux") && !self.records).map(String::from);
    }

    pub fn has_lost_file(&self) -> bool {
        self.has_lost_file.get()
    }

    /// Tells the launcher something that a person has no use for.
    pub fn mark(&self, record: Record<'_>) {
        if self.records {
            print_line(record);
        }
    }

    fn print<'a>(&self, text: &'a str, record: impl Fn(&'a str) -> Record<'a>) {
        for line in text.split('\n') {
            if self.records { print_line(record(line)) } else { print_line(line) }
        }
    }
}

impl Console for Terminal {
    fn output(&self, line: &str) {
        self.print(line, Record::Output);
    }

    fn remark(&self, line: &str) {
        if self.records {
            self.print(line, Record::Error)
        } else {
            _ = writeln!(io::stderr(), "{line}")
        }
    }

    fn save(&self, json: &str) {
        if let Some(file) = &*self.file.borrow() {
            let Err(error) = std::fs::write(file, format!("{json}\n")) else { return };
            self.remark(&format!("error: cannot write {file:?}: {error}; its contents follow"));
            self.has_lost_file.set(true);
        }
        self.print(json, Record::FileLine);
        self.mark(Record::FileEnd);
    }

    fn listening(&self) {
        self.mark(Record::Listening);
    }
}
