//! Tells tests apart. Runs are of one test if they have the same command and the same settings.

use std::collections::{BTreeMap, HashMap, HashSet};

use hermit_perftest_common::Setting;

use super::Run;
use super::banner::{MACHINE_SETTINGS, TYPED_FLAGS};
use super::log::UNNAMED;
use super::run::Form;

/// Settings that change from one run of a test to the next.
pub const VOLATILE: [&str; 4] = ["clock", "cpu_clock", "icrc_routine", "lost"];
/// Settings that make it a different test on any system. Others, such as the device, are expected
/// to differ between systems.
const WORKLOAD: [&str; 10] = [
    Setting::Mtu.name(),
    Setting::TxDepth.name(),
    Setting::RxDepth.name(),
    Setting::RecvPostList.name(),
    Setting::CqModeration.name(),
    Setting::MaxInline.name(),
    Setting::OutstandingReads.name(),
    Setting::RdmaCm.name(),
    TYPED_FLAGS,
    END,
];
/// The setting that says which end printed the table.
pub const END: &str = Setting::End.name();
/// If more commands than this have the same title and sizes, a log is matched to none of them.
const MOST_CANDIDATES: usize = 64;

const UNNAMED_TABLES: &str = "Tables without a banner or a command line are kept apart, since \
    nothing shows that they are of one test.";
const LOG_AS_COMMAND: &str = "A log does not show its command line. It counts as a run of the one \
    command in the file that has its settings and sizes.";

/// A run on its way into a comparison.
pub struct Entry {
    pub run: Run,
    /// Its column.
    pub system: usize,
    /// For a run of a stored comparison, the settings of all its columns, which stay together.
    pub circumstances: Option<BTreeMap<String, String>>,
}

impl Entry {
    fn settings(&self) -> impl Iterator<Item = (&str, &str)> {
        let all = self.circumstances.as_ref().unwrap_or(&self.run.settings);
        let all = all.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        all.filter(|(name, _)| !VOLATILE.contains(name))
    }

    /// Whether it has its whole command line.
    fn is_stated(&self) -> bool {
        matches!(self.run.form, Form::OwnJson | Form::Comparison)
    }

    /// The key shared by runs that might be of the same test.
    fn family(&self) -> (&str, bool) {
        (&self.run.command, self.is_stated())
    }

    /// The key shared by runs whose banners would have the same lines if they were of the same
    /// test.
    fn class(&self) -> (&str, Form, usize, bool) {
        (&self.run.command, self.run.form, self.system, self.run.is_server)
    }

    fn outline(&self) -> (&str, usize, Vec<u64>) {
        let mut sizes: Vec<_> = self.run.readings().map(|reading| reading.size).collect();
        sizes.sort_unstable();
        sizes.dedup();
        (&self.run.title, self.system, sizes)
    }

    fn contradicts(&self, other: &Self) -> bool {
        let differs =
            |(name, value)| other.run.settings.get(name).is_some_and(|other| other != value);
        self.settings().any(differs)
    }
}

/// The settings that differ within each family.
fn differences(entries: &[Entry]) -> HashSet<((&str, bool), &str)> {
    let mut differing = HashSet::new();
    let mut first_values = HashMap::new();
    let mut class_sizes: HashMap<_, usize> = HashMap::new();
    let mut holders: HashMap<_, usize> = HashMap::new();
    for entry in entries {
        *class_sizes.entry(entry.class()).or_default() += 1;
        for (name, value) in entry.settings() {
            let is_global = WORKLOAD.contains(&name) || entry.circumstances.is_some();
            let scope = (entry.family(), name, (!is_global).then_some(entry.system));
            if *first_values.entry(scope).or_insert(value) != value {
                differing.insert((entry.family(), name));
            }
            // A banner has some lines only if their flag was given.
            if !entry.is_stated() && name != TYPED_FLAGS && !MACHINE_SETTINGS.contains(&name) {
                *holders.entry((entry.class(), name)).or_default() += 1;
            }
        }
    }
    let partial = holders.into_iter().filter(|((class, _), count)| *count < class_sizes[class]);
    differing.extend(partial.map(|(((command, ..), name), _)| ((command, false), name)));
    differing
}

/// Each entry's test: its command, and in brackets the settings that set it apart from others.
/// Also returns a sentence for each thing that it had to assume.
pub fn tests_of(entries: &[Entry]) -> (Vec<String>, Vec<&'static str>) {
    let differing = differences(entries);
    let has_unnamed = entries.iter().filter(|entry| entry.run.title == UNNAMED).count() > 1;
    let mut caveats = Vec::from_iter(has_unnamed.then_some(UNNAMED_TABLES));
    let name = |entry: &Entry| {
        let own = entry.settings().filter(|(name, _)| differing.contains(&(entry.family(), name)));
        let mut marks: Vec<_> = own.map(|(name, value)| format!("{name} {value}")).collect();
        if has_unnamed && entry.run.title == UNNAMED {
            marks.push(format!("line {}", entry.run.line));
        }
        match marks.is_empty() {
            true => entry.run.command.clone(),
            false => format!("{} [{}]", entry.run.command, marks.join(", ")),
        }
    };
    let names: Vec<_> = entries.iter().map(name).collect();

    let mut stated: HashMap<_, BTreeMap<&str, &Entry>> = HashMap::new();
    for (entry, name) in entries.iter().zip(&names).filter(|(entry, _)| entry.is_stated()) {
        stated.entry(entry.outline()).or_default().insert(name, entry);
    }
    let taken: HashSet<_> = stated.values().flat_map(BTreeMap::keys).collect();
    let mut settle = |(entry, name): (&Entry, &String)| {
        if entry.is_stated() || stated.is_empty() {
            return name.clone();
        }
        let candidates = stated.get(&entry.outline()).filter(|all| all.len() <= MOST_CANDIDATES);
        let mut fitting = candidates.into_iter().flatten().filter(|(_, it)| !entry.contradicts(it));
        match (fitting.next(), fitting.next()) {
            (Some((name, _)), None) => {
                caveats.extend((!caveats.contains(&LOG_AS_COMMAND)).then_some(LOG_AS_COMMAND));
                name.to_string()
            }
            // The name must differ, or the run would be pooled with a command that it does not fit.
            _ if taken.contains(&name.as_str()) => format!("{name} [from its banner]"),
            _ => name.clone(),
        }
    };
    let tests = entries.iter().zip(&names).map(&mut settle).collect();
    (tests, caveats)
}
