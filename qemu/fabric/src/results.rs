//! The document of `fabric --json`.

use anyhow::{Context, Result, ensure};
use hermit_perftest_outputs::FABRIC_START;
use hermit_perftest_report::{Condition, Quantity, Reading, Unit};
use serde::{Deserialize, Serialize};

use crate::{Flow, Outcome, Pattern};

/// The most nodes in a rack.
pub const MAX_NODES: usize = 2048;
pub(crate) const INTERRUPTED: &str = "it was interrupted";
const FORMAT: &str = "hermit-perftest-fabric";

/// What is measured. Results go on only under the same plan.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    /// The nodes' names.
    pub nodes: Vec<String>,
    /// The systems' names.
    pub systems: Vec<String>,
    /// Who talks to whom.
    pub pattern: Pattern,
    /// The test's command line.
    pub test: String,
    /// The command line of the load, if the pattern has one.
    pub load: Option<String>,
    /// What is slower than the others by no more than this is not slow.
    pub margin_percent: f64,
}

/// What is known before the first round.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the types say it")]
pub struct Head {
    #[serde(flatten)]
    pub plan: Plan,
    pub command: String,
    pub conditions: Vec<Condition>,
    pub caveats: Vec<String>,
}

/// What a value measures.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Figure {
    pub size: u64,
    pub quantity: Quantity,
    pub unit: Unit,
}

/// One run of the test.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Cell {
    pub client: usize,
    pub server: usize,
    /// One for each of the round's figures. Single precision halves the file.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<Option<f32>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// One round's results.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Record {
    pub system: usize,
    /// Whether the round served to measure suspects again.
    pub is_retest: bool,
    pub figures: Vec<Figure>,
    pub cells: Vec<Cell>,
}

impl Cell {
    pub fn flow(&self) -> Flow {
        Flow { client: self.client, server: self.server }
    }
}

impl Record {
    pub fn new(
        system: usize,
        is_retest: bool,
        outcomes: impl Iterator<Item = (Flow, Outcome)>,
    ) -> Self {
        let mut record = Self { system, is_retest, figures: Vec::new(), cells: Vec::new() };
        for (Flow { client, server }, outcome) in outcomes {
            let (values, error) = match outcome {
                Outcome::Measured(readings) => (record.values_of(&readings), None),
                Outcome::Failed(error) => (Vec::new(), Some(error)),
                Outcome::Lost => continue,
            };
            record.cells.push(Cell { client, server, values, error });
        }
        record
    }

    fn values_of(&mut self, readings: &[Reading]) -> Vec<Option<f32>> {
        let mut values = Vec::with_capacity(readings.len());
        for &Reading { size, quantity, unit, value } in readings {
            let figure = Figure { size, quantity, unit };
            let index = self
                .figures
                .iter()
                .position(|known| *known == figure)
                .unwrap_or(self.figures.len());
            self.figures.extend((index == self.figures.len()).then_some(figure));
            values.resize(values.len().max(index + 1), None);
            values[index] = Some(value as f32);
        }
        values
    }

    /// Each flow with its value of `figure`, or else why it has none.
    pub fn values(
        &self,
        figure: Option<Figure>,
    ) -> impl Iterator<Item = (Flow, Result<f64, &str>)> {
        let index = self.figures.iter().position(|known| Some(*known) == figure);
        self.cells.iter().map(move |cell| {
            let value = index
                .and_then(|index| *cell.values.get(index)?)
                .filter(|value| value.is_normal() && *value > 0.0);
            (
                cell.flow(),
                value
                    .map(f64::from)
                    .ok_or(cell.error.as_deref().unwrap_or("it gave no figure above zero")),
            )
        })
    }
}

/// One end of a flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(missing_docs, reason = "the names say it")]
pub enum Role {
    Client,
    Server,
}

/// What a finding is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "subject", rename_all = "snake_case")]
pub enum Subject {
    /// A node, whatever its peer.
    Node {
        /// Its index.
        node: usize,
        /// Its role, if the fault shows only in one.
        role: Option<Role>,
    },
    /// The path between two nodes.
    Link(Flow),
}

impl Subject {
    pub(crate) fn nodes(self) -> [usize; 2] {
        match self {
            Self::Node { node, .. } => [node; 2],
            Self::Link(flow) => flow.ends(),
        }
    }
}

/// What is wrong with a node or a link.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "fault", rename_all = "snake_case")]
pub enum Fault {
    /// It was slower than the others when it was measured again.
    Slow {
        /// Whether the whole interval is beyond the margin. If not, it is not blamed.
        is_sure: bool,
        /// The median of those runs.
        value: f64,
        /// That of the other pairs in the same rounds.
        others: f64,
        /// The one over the other.
        ratio: f64,
        /// The ratio's 95% confidence interval.
        interval: Option<[f64; 2]>,
        /// How many runs those were.
        runs: usize,
    },
    /// Its tests failed again when they were repeated.
    Failing {
        /// The latest error.
        reason: String,
    },
    /// It could not be used, or ended in mid-run.
    Dead {
        /// What happened.
        reason: String,
    },
}

/// A node or a link that is named.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the types say it")]
pub struct Finding {
    pub system: usize,
    #[serde(flatten)]
    pub subject: Subject,
    #[serde(flatten)]
    pub fault: Fault,
}

impl Finding {
    /// Whether it fails an acceptance test.
    pub fn blames(&self) -> bool {
        !matches!(self.fault, Fault::Slow { is_sure: false, .. })
    }
}

/// What follows the rounds in the file, and so may change.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Tail {
    pub findings: Vec<Finding>,
    /// For each system that has been judged, the suspects that were too many to measure again.
    pub unchecked: Vec<Option<usize>>,
    /// Why it is incomplete.
    pub error: Option<String>,
}

/// All that has been measured.
#[derive(Debug, Deserialize)]
pub struct Results {
    /// The plan and the conditions.
    #[serde(flatten)]
    pub head: Head,
    pub(crate) rounds: Vec<Record>,
    #[serde(flatten)]
    pub(crate) tail: Tail,
}

fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("it has only plain fields")
}

impl Results {
    /// Results without a round.
    pub fn new(head: Head) -> Self {
        let tail = Tail { error: Some(INTERRUPTED.into()), ..Tail::default() };
        Self { head, rounds: Vec::new(), tail }
    }

    /// The nodes and links that are named, the worst of each kind first.
    pub fn findings(&self) -> &[Finding] {
        &self.tail.findings
    }

    /// Why it is incomplete.
    pub fn error(&self) -> Option<&str> {
        self.tail.error.as_deref()
    }

    /// Whether any test has run.
    pub fn has_rounds(&self) -> bool {
        self.rounds.iter().any(|round| !round.cells.is_empty())
    }

    /// The figure by which nodes are judged: the bandwidth at the largest size, or the typical latency at
    /// the smallest, or else the test's first.
    pub(crate) fn figure(&self) -> Option<Figure> {
        let figures = &self.rounds.iter().find(|round| !round.figures.is_empty())?.figures;
        let of = |quantity| figures.iter().filter(move |figure| figure.quantity == quantity);
        let latency =
            of(Quantity::MedianLatency).chain(of(Quantity::MeanLatency)).min_by_key(|it| it.size);
        of(Quantity::Bandwidth).max_by_key(|it| it.size).or(latency).or(figures.first()).copied()
    }

    /// The line of the file that has this round.
    pub(crate) fn line_of(&self, round: usize) -> String {
        format!("{}{}\n", if round == 0 { "" } else { "," }, json(&self.rounds[round]))
    }

    /// The line that ends the file.
    pub(crate) fn last_line(&self) -> String {
        format!("],{}\n", &json(&self.tail)[1..])
    }

    /// One JSON document. Each round has a line of its own, so that the next can be added in place.
    pub fn to_json(&self) -> String {
        let head = json(&self.head);
        let mut text =
            format!("{FABRIC_START},\"version\":1,{},\"rounds\":[\n", &head[1..head.len() - 1]);
        text.extend((0..self.rounds.len()).map(|round| self.line_of(round)));
        text + &self.last_line()
    }

    /// Whether a text claims to be such a document, in any layout.
    pub fn is_in(text: &str) -> bool {
        text.trim_start().starts_with('{') && text.contains(&format!("\"{FORMAT}\""))
    }

    /// Reads a document. One that a crash has cut short gives its whole rounds.
    pub fn from_json(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Version {
            format: String,
            version: u64,
        }
        let mended;
        let mut text = text;
        let version = match serde_json::from_str::<Version>(text) {
            Err(_) if text.starts_with(FABRIC_START) => {
                let is_whole = |line: &&str| {
                    serde_json::from_str::<Record>(line.trim_start_matches(',')).is_ok()
                };
                let mut lines = text.lines();
                let whole =
                    String::from_iter(lines.next().into_iter().chain(lines.take_while(is_whole)));
                mended = format!("{whole}],\"error\":\"{INTERRUPTED}\"}}");
                text = &mended;
                serde_json::from_str(text)
            }
            other => other,
        };
        let Version { format, version } = version.context("it is not the JSON of `fabric`")?;
        ensure!(format == FORMAT, "it is not the JSON of `fabric`");
        ensure!(
            version == 1,
            "it is version {version} of {FORMAT}, and this program reads version 1"
        );
        let results: Self =
            serde_json::from_str(text).with_context(|| format!("it is a damaged {FORMAT}"))?;
        ensure!(
            results.is_consistent(),
            "it is a damaged {FORMAT}: it refers to a node or a system that it lacks"
        );
        Ok(results)
    }

    fn is_consistent(&self) -> bool {
        let Plan { nodes, systems, pattern, .. } = &self.head.plan;
        let is_known = |system: usize, ends: [usize; 2]| {
            system < systems.len() && ends.iter().all(|&end| end < nodes.len())
        };
        (2..=MAX_NODES).contains(&nodes.len())
            && systems.len() <= 8
            && pattern.flows(nodes.len(), 0).iter().all(|flow| is_known(0, flow.ends()))
            && self.rounds.iter().all(|round| {
                round.cells.iter().all(|cell| is_known(round.system, cell.flow().ends()))
            })
            && self
                .findings()
                .iter()
                .all(|finding| is_known(finding.system, finding.subject.nodes()))
    }
}
