//! What has been measured: the document of `compare --json`.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::quantity::show_size;
use crate::statistics::median;
use crate::{Column, Contrast, Curve, Method, Quantity, Ratio, Unit};

pub const FORMAT: &str = "hermit-perftest-comparison";
/// The document's version. Adding a field does not change it.
pub const VERSION: u32 = 1;
/// Limits the work, which grows with the square of the number of systems.
pub const MOST_SYSTEMS: usize = 64;

/// The results of a set of tests on a set of systems.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Comparison {
    format: String,
    version: u32,
    /// The command line that repeats the measurement.
    pub command: Option<String>,
    /// The columns. `compare` puts Hermit first and Linux last.
    pub systems: Vec<Column>,
    /// The pairs of columns whose ratios are reported.
    pub contrasts: Vec<Contrast>,
    /// How the ratios are judged.
    #[serde(default)]
    pub method: Method,
    /// What was run.
    pub tests: Vec<Test>,
    /// The machine, the link and the method.
    pub conditions: Vec<Condition>,
    /// What a reader must know before trusting the figures.
    pub caveats: Vec<String>,
    /// Why the comparison is incomplete, if it is.
    pub error: Option<String>,
}

/// A circumstance of the measurement.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[expect(missing_docs, reason = "both are free text")]
pub struct Condition {
    pub name: String,
    pub value: String,
}

/// One command line.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Test {
    /// The program and its flags.
    pub command: String,
    /// The figures, each of which is one row of the table.
    pub figures: Vec<Figure>,
    /// A latency test's distributions, one for each size.
    pub distributions: Vec<Spread>,
    /// For each system, the settings that its program reported.
    pub conditions: Vec<Vec<Condition>>,
    /// The host's CPU time for both ends of each run, with their set-up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpu_time: Option<Figure>,
}

/// One quantity at one size.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Figure {
    /// What it measures.
    pub quantity: Quantity,
    /// Bytes in a message or a region; 0 if unknown.
    pub size: u64,
    /// The unit of the values in `runs`.
    pub unit: Unit,
    /// For each system, the value of each run.
    pub runs: Vec<Vec<f64>>,
    /// The ratios, written only for other programs. Rendering recomputes them from the runs.
    #[serde(skip_deserializing)]
    pub ratios: Vec<Rating>,
}

/// A figure's ratio between two systems.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Rating {
    system: usize,
    baseline: usize,
    #[serde(flatten)]
    ratio: Ratio,
}

/// The latencies at one size.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spread {
    /// Bytes in a message.
    pub size: u64,
    /// For each system, the curve of each run.
    pub runs: Vec<Vec<Curve>>,
}

/// The index of the first element that `matches`. If there is none, `new` is appended.
pub fn entry<T>(list: &mut Vec<T>, matches: impl Fn(&T) -> bool, new: impl FnOnce() -> T) -> usize {
    list.iter().position(matches).unwrap_or_else(|| {
        list.push(new());
        list.len() - 1
    })
}

impl Test {
    /// The first word of its command.
    pub fn program(&self) -> &str {
        self.command.split(' ').next().unwrap_or_default()
    }

    /// What a table lists of it: its figures, and then its CPU time.
    pub(crate) fn rows(&self) -> impl Iterator<Item = &Figure> {
        self.figures.iter().chain(&self.cpu_time)
    }
}

impl Figure {
    /// The median of a system's runs, or `None` if it has no run.
    pub fn median(&self, system: usize) -> Option<f64> {
        median(&self.runs[system])
    }

    /// The medians of the contrast's system and of its baseline, if both have a run.
    pub(crate) fn medians(&self, contrast: &Contrast) -> Option<[f64; 2]> {
        Some([self.median(contrast.system)?, self.median(contrast.baseline)?])
    }

    /// The contrast's ratio, if the quantity is judged and both systems have a median above zero.
    pub fn ratio(&self, contrast: &Contrast, method: Method) -> Option<Ratio> {
        let [runs, baseline] = [contrast.system, contrast.baseline].map(|index| &self.runs[index]);
        method.judge(runs, baseline, self.quantity.is_cost()).filter(|_| self.quantity.is_judged())
    }

    /// Its size and quantity.
    pub(crate) fn name(&self) -> String {
        let size = if self.size > 0 { show_size(self.size) + " " } else { String::new() };
        size + self.quantity.name()
    }

    /// Its name and its unit.
    pub fn label(&self) -> String {
        format!("{}, {}", self.name(), self.unit.name())
    }
}

impl Comparison {
    /// Creates a comparison with no tests.
    pub fn new(systems: Vec<Column>) -> Self {
        Self {
            format: FORMAT.into(),
            version: VERSION,
            command: None,
            contrasts: Contrast::among(&systems),
            systems,
            method: Method::default(),
            tests: Vec::new(),
            conditions: Vec::new(),
            caveats: Vec::new(),
            error: None,
        }
    }

    /// Adds a condition, or appends another value to an existing one.
    pub fn note(&mut self, name: &str, value: &str) {
        let new = || Condition { name: name.into(), value: value.into() };
        let index = entry(&mut self.conditions, |known| known.name == name, new);
        let known = &mut self.conditions[index].value;
        if !format!("; {known}; ").contains(&format!("; {value}; ")) {
            known.extend(["; ", value]);
        }
    }

    /// Adds a caveat, once.
    pub fn warn(&mut self, caveat: &str) {
        entry(&mut self.caveats, |known| known == caveat, || caveat.into());
    }

    /// The lowest and highest number of runs behind any median.
    pub(crate) fn run_counts(&self) -> Option<[usize; 2]> {
        let counts = || {
            let judged = self.figures().filter(|(_, figure)| figure.quantity.is_judged());
            let lists = judged.flat_map(|(_, figure)| &figure.runs);
            lists.map(Vec::len).filter(|&count| count > 0)
        };
        Some([counts().min()?, counts().max()?])
    }

    /// Every figure, with its test.
    pub fn figures(&self) -> impl Iterator<Item = (&Test, &Figure)> {
        self.tests.iter().flat_map(|test| test.figures.iter().map(move |figure| (test, figure)))
    }

    /// The contrasts for which at least one figure has both medians.
    pub(crate) fn measured_contrasts(&self) -> impl Iterator<Item = &Contrast> {
        let is_measured = |contrast: &&Contrast| {
            self.figures().any(|(_, figure)| figure.medians(contrast).is_some())
        };
        self.contrasts.iter().filter(is_measured)
    }

    /// Keeps only the systems whose name contains `text`, in any letter case.
    pub fn only(mut self, text: &str) -> Result<Self> {
        fn thin<T>(list: &mut Vec<T>, kept: &[bool]) {
            let mut kept = kept.iter();
            list.retain(|_| kept.next() == Some(&true));
        }
        let names: Vec<_> = self.systems.iter().map(|system| system.name.clone()).collect();
        let kept: Vec<_> =
            names.iter().map(|it| it.to_lowercase().contains(&text.to_lowercase())).collect();
        ensure!(kept.contains(&true), "none of its systems {names:?} has {text:?} in its name");
        thin(&mut self.systems, &kept);
        self.contrasts = Contrast::among(&self.systems);
        for test in &mut self.tests {
            thin(&mut test.conditions, &kept);
            test.distributions.iter_mut().for_each(|spread| thin(&mut spread.runs, &kept));
            let figures = test.figures.iter_mut().chain(&mut test.cpu_time);
            figures.for_each(|figure| thin(&mut figure.runs, &kept));
            test.figures.retain(|figure| figure.runs.iter().any(|runs| !runs.is_empty()));
        }
        Ok(self)
    }

    /// Keeps only the figures whose test and label, together, have every word of one of `choices`.
    pub fn only_figures(mut self, choices: &[String]) -> Result<Self> {
        let is_chosen = |choice: &String, command: &str, figure: &Figure| {
            let name = format!("{command} {}", figure.label()).to_lowercase();
            choice.to_lowercase().split_whitespace().all(|word| name.contains(word))
        };
        for choice in choices {
            ensure!(
                self.figures().any(|(test, figure)| is_chosen(choice, &test.command, figure)),
                "none of its figures has {choice:?} in its test or its label; `report --details` lists them"
            );
        }
        for Test { command, figures, .. } in &mut self.tests {
            figures
                .retain(|figure| choices.iter().any(|choice| is_chosen(choice, command, figure)));
        }
        self.tests.retain(|test| !test.figures.is_empty());
        Ok(self)
    }

    /// Converts every bandwidth to Gb/s.
    pub fn use_gigabits(&mut self) {
        let figures = self.tests.iter_mut().flat_map(|test| &mut test.figures);
        for figure in figures.filter(|figure| figure.unit == Unit::Mebibytes) {
            let factor = Unit::Mebibytes.worth() / Unit::Gigabits.worth();
            figure.runs.iter_mut().flatten().for_each(|value| *value *= factor);
            figure.unit = Unit::Gigabits;
        }
    }

    /// The document, with each figure's ratios.
    pub fn to_json(&self) -> String {
        let mut document = self.clone();
        for figure in document.tests.iter_mut().flat_map(|test| &mut test.figures) {
            let rate = |contrast @ &Contrast { system, baseline, .. }: &Contrast| {
                Some(Rating { system, baseline, ratio: figure.ratio(contrast, self.method)? })
            };
            figure.ratios = self.contrasts.iter().filter_map(rate).collect();
        }
        serde_json::to_string_pretty(&document).expect("it is plain data") + "\n"
    }

    /// Reads an untrusted document, and checks the invariants that the other methods rely on.
    pub(crate) fn from_json(document: &Value) -> Result<Self> {
        let this = Self::deserialize(document)?;
        let count = this.systems.len();
        ensure!(count <= MOST_SYSTEMS, "it has more than {MOST_SYSTEMS} systems");
        ensure!(this.method.margin_percent >= 0.0, "its margin is negative");
        let is_known = |contrast: &Contrast| contrast.system.max(contrast.baseline) < count;
        ensure!(this.contrasts.iter().all(is_known), "a contrast names a system that it lacks");
        for test @ Test { command, distributions, .. } in &this.tests {
            let spreads = distributions.iter().map(|spread| spread.runs.len());
            let mut lengths = test.rows().map(|figure| figure.runs.len()).chain(spreads);
            ensure!(
                lengths.all(|length| length == count),
                "the runs of {command:?} are not one list for each of its {count} systems"
            );
            let mut values = test.rows().flat_map(|figure| figure.runs.iter().flatten());
            ensure!(values.all(|&value| value >= 0.0), "{command:?} has a negative figure");
        }
        Ok(this)
    }
}
