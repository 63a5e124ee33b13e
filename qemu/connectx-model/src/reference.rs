//! What stock Linux asks of the card, for comparison with what another driver does.
//!
//! `linux.txt` was recorded from Debian's kernel and perftest. A test in `tests/guests` checks that
//! it is still what they do.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use crate::firmware::objects::Kind;
use crate::{Fields, Record};

/// A command or a request, as [`Record::essence`] gives it.
pub type Step = (String, Fields);

/// The steps of each test, by its role and command line: `client ib_write_lat -n 20`.
pub type Tests = BTreeMap<String, Vec<Step>>;

const COMMANDS: [&str; 14] = [
    "CREATE_MKEY",
    "CREATE_QP",
    "RST2INIT_QP",
    "INIT2RTR_QP",
    "RTR2RTS_QP",
    "CREATE_DCT",
    "CREATE_RMP",
    "CREATE_XRC_SRQ",
    "CREATE_SQ",
    "MODIFY_SQ",
    "CREATE_RQ",
    "MODIFY_RQ",
    "SET_PP_RATE_LIMIT",
    "ATTACH_TO_MCG",
];

/// The Ethernet send queue that was used first, which is that of the IP stack.
pub fn ip_queue(records: &[Record]) -> Option<u32> {
    records.iter().find_map(|record| match record {
        Record::Wqe { name, queue, .. } if name == "SEND" => {
            Some(*queue).filter(|queue| Kind::Sq.numbers().contains(queue))
        }
        _ => None,
    })
}

/// The commands that set up keys and queues, in their order, and then the requests. Duplicate steps appear
/// once. The requests on the queue `ignored`, such as the one for TCP, are left out.
pub fn steps(records: &[Record], ignored: Option<u32>) -> Vec<Step> {
    let mut commands = Vec::new();
    let mut requests = BTreeSet::new();
    for record in records {
        match (record, record.essence()) {
            (Record::Wqe { queue, .. }, step) if Some(*queue) != ignored => requests.extend(step),
            (Record::Command { name, .. }, Some(step))
                if COMMANDS.contains(&name.as_str()) && !commands.contains(&step) =>
            {
                commands.push(step);
            }
            _ => {}
        }
    }
    commands.into_iter().chain(requests).collect()
}

/// Linux's steps.
pub fn of_linux() -> Tests {
    parse(include_str!("../linux.txt"))
}

/// Reads what [`to_text`] writes.
pub fn parse(text: &str) -> Tests {
    let test = |text: &str| {
        let (title, steps) = text.split_once('\n').unwrap_or((text, ""));
        (title.into(), steps.lines().filter_map(parse_step).collect())
    };
    text.split("# ").skip(1).map(test).collect()
}

fn parse_step(line: &str) -> Option<Step> {
    let mut words = line.split_whitespace();
    let name = words.next()?.into();
    let fields = words.filter_map(|word| word.split_once('='));
    Some((name, fields.map(|(field, value)| (field.into(), value.into())).collect()))
}

/// The form of `linux.txt`.
pub fn to_text(tests: &Tests) -> String {
    let mut text = String::new();
    for (title, steps) in tests {
        _ = writeln!(text, "# {title}");
        for (name, fields) in steps.iter().cloned() {
            _ = writeln!(text, "{}", Record::Command { name, fields });
        }
    }
    text
}
