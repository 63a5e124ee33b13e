//! The serial line.

use hermit_perftest_bench::Console;
use hermit_perftest_launch::Record;

pub struct Serial {
    /// A launcher reads the line, and wants each stream marked.
    pub records: bool,
}

impl Serial {
    /// Tells the launcher something that a person has no use for.
    pub fn mark(&self, record: Record<'_>) {
        if self.records {
            println!("{record}");
        }
    }

    fn print<'a>(&self, text: &'a str, record: impl Fn(&'a str) -> Record<'a>) {
        for line in text.split('\n') {
            if self.records { println!("{}", record(line)) } else { println!("{line}") }
        }
    }
}

impl Console for Serial {
    fn output(&self, line: &str) {
        self.print(line, Record::Output);
    }

    fn remark(&self, line: &str) {
        self.print(line, Record::Error);
    }

    fn save(&self, json: &str) {
        self.print(json, Record::FileLine);
        self.mark(Record::FileEnd);
    }

    fn listening(&self) {
        self.mark(Record::Listening);
    }
}
