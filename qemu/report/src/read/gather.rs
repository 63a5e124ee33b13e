//! Makes one comparison of all that a file holds.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::LazyLock;

use anyhow::{Result, ensure};
use hermit_perftest_common::Setting;
use regex_lite::Regex;

use super::identity::{self, END, Entry, VOLATILE};
use super::run::Form;
use super::{Latency, Run, banner, ends};
use crate::comparison::{MOST_SYSTEMS, entry};
use crate::{Column, Comparison, Condition, Contrast, Reading, Recorder, Test};

/// The most values shown for one condition. Any others are only counted.
const MOST_VALUES_SHOWN: usize = 4;
/// The conditions of `compare` that, if they differ, make it a different measurement.
const MACHINES: [&str; 8] =
    ["Host", "Server", "Client", "Guests", "Link", "Hermit", "Linux", "Linux guest"];
static LOAD: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r", load \S+ at the start").expect("it is valid"));

/// Each name's different values, in the order in which they came.
#[derive(Default)]
struct Conditions {
    values: Vec<(String, Vec<String>)>,
    places: HashMap<String, usize>,
    seen: HashSet<(usize, String)>,
}

impl Conditions {
    fn add(&mut self, name: &str, value: &str) {
        let place = *self.places.entry(name.into()).or_insert_with(|| {
            self.values.push((name.into(), Vec::new()));
            self.values.len() - 1
        });
        if self.seen.insert((place, value.into())) {
            self.values[place].1.push(value.into());
        }
    }

    fn into_list(self) -> Vec<Condition> {
        let condition = |(name, values): (String, Vec<String>)| {
            let value = match values.len() {
                ..=MOST_VALUES_SHOWN => values.join("; "),
                count => format!("{}; and {} other values", values[0], count - 1),
            };
            Condition { name, value }
        };
        self.values.into_iter().map(condition).collect()
    }
}

fn column(systems: &mut Vec<Column>, system: &Column) -> Result<usize> {
    let index = entry(systems, |known| known == system, || system.clone());
    ensure!(index < MOST_SYSTEMS, "it has more than {MOST_SYSTEMS} systems");
    Ok(index)
}

/// One test of a stored comparison, as a run for each of its columns.
fn entries_of(stored: &Comparison, test: &Test, columns: &[usize]) -> Vec<Entry> {
    let machines = stored.conditions.iter().filter(|it| MACHINES.contains(&it.name.as_str()));
    let mut circumstances: BTreeMap<_, _> =
        machines.map(|it| (it.name.clone(), LOAD.replace(&it.value, "").into_owned())).collect();
    for (system, settings) in stored.systems.iter().zip(&test.conditions) {
        let stable = settings.iter().filter(|it| !VOLATILE.contains(&it.name.as_str()));
        circumstances
            .extend(stable.map(|it| (format!("{} on {}", it.name, system.name), it.value.clone())));
    }
    let words: Vec<_> = test.command.split(' ').map(String::from).collect();
    let entry = |(index, &system): (usize, &usize)| {
        let others = test.figures.iter().flat_map(|figure| {
            let size = figure.size;
            let quantity = figure.quantity;
            let unit = figure.unit;
            figure.runs[index].iter().map(move |&value| Reading { size, quantity, unit, value })
        });
        let latencies = test.distributions.iter().flat_map(|spread| {
            let curves = spread.runs[index].iter().cloned();
            curves.map(|curve| Latency {
                size: spread.size,
                curve: Some(curve),
                ..Latency::default()
            })
        });
        let settings = test.conditions.get(index).into_iter().flatten();
        let run = Run {
            command: test.command.clone(),
            title: banner::title_of(&words),
            settings: settings.map(|it| (it.name.clone(), it.value.clone())).collect(),
            others: others.collect(),
            latencies: latencies.collect(),
            form: Form::Comparison,
            ..Run::default()
        };
        Entry { run, system, circumstances: Some(circumstances.clone()) }
    };
    columns.iter().enumerate().map(entry).filter(|entry| entry.run.has_figures()).collect()
}

fn caveats_of<'a>(run: &Run) -> impl Iterator<Item = &'a str> {
    let is_soft = |name: &str| ["soft", "rxe", "siw"].iter().any(|soft| name.starts_with(soft));
    let caveats = [
        (
            run.setting(Setting::Device).is_some_and(is_soft),
            "These are figures of a software RDMA stack, not hardware figures.",
        ),
        (
            run.setting(Setting::Accelerator) == Some("tcg"),
            "Under TCG it is mostly the emulator that is timed.",
        ),
        (
            run.transfers.iter().any(|transfer| transfer.is_sent),
            "A figure called \"sent\" counts messages that may never have arrived. \
             Where the receiver counts them, add its log to the file.",
        ),
    ];
    caveats.into_iter().filter_map(|(applies, caveat)| applies.then_some(caveat))
}

pub fn gather(runs: Vec<Run>, stored: Vec<Comparison>) -> Result<Comparison> {
    let (runs, joinings) = ends::join(runs);
    let mut errors =
        stored.iter().map(|it| &it.error).chain(runs.iter().map(|it| &it.error)).flatten();
    let error = errors.next().map(|first| match errors.count() {
        0 => first.clone(),
        others => format!("{first} (further runs that are incomplete: {others})"),
    });

    let mut systems = Vec::new();
    let mut entries = Vec::new();
    let mut conditions = Conditions::default();
    let mut caveats = Vec::new();
    let mut contrasts = Vec::new();
    for comparison in &stored {
        let columns = comparison.systems.iter().map(|system| column(&mut systems, system));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        entries.extend(
            comparison.tests.iter().flat_map(|test| entries_of(comparison, test, &columns)),
        );
        comparison.conditions.iter().for_each(|it| conditions.add(&it.name, &it.value));
        caveats.extend(comparison.caveats.iter().map(String::as_str));
        contrasts.extend(comparison.contrasts.iter().map(|contrast| Contrast {
            system: columns[contrast.system],
            baseline: columns[contrast.baseline],
            meaning: contrast.meaning.clone(),
        }));
    }
    let has_sources = runs.iter().any(|run| run.source != runs[0].source);
    for mut run in runs.into_iter().filter(Run::has_figures) {
        run.set(Setting::End, if run.is_server { "server" } else { "client" });
        for (name, value) in run.settings.iter().filter(|(name, _)| run.is_server || *name != END) {
            conditions.add(name, value);
        }
        if has_sources && !run.source.is_empty() {
            conditions.add("prefix", &run.source);
        }
        caveats.extend(caveats_of(&run));
        entries.push(Entry {
            system: column(&mut systems, &run.system())?,
            run,
            circumstances: None,
        });
    }

    let (tests, assumptions) = identity::tests_of(&entries);
    let mut comparison = Comparison::new(systems);
    let mut recorder = Recorder::default();
    for (Entry { run, system, .. }, command) in entries.iter().zip(tests) {
        let test = recorder.test(&mut comparison, &command);
        recorder.add_run(&mut comparison, test, *system, run, |_| true);
    }
    let mut pairs = HashSet::new();
    contrasts.append(&mut comparison.contrasts);
    contrasts.retain(|contrast| pairs.insert((contrast.system, contrast.baseline)));
    comparison.contrasts = contrasts;
    let mut said = HashSet::new();
    let caveats = caveats.into_iter().chain(joinings).chain(assumptions);
    comparison.caveats = caveats.filter(|caveat| said.insert(*caveat)).map(String::from).collect();
    comparison.conditions = conditions.into_list();
    comparison.command = stored.first().and_then(|first| {
        first.command.clone().filter(|_| stored.iter().all(|other| other.command == first.command))
    });
    comparison.error = error;
    Ok(comparison)
}
