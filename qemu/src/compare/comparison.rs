//! What a comparison has measured: the document of `--json`, and the source of every rendering.

use ibv_hermit::platform::IdlePolicy;
use serde::Serialize;

use super::table::{Quantity, Reading};
use crate::pair::Os;

#[derive(Serialize)]
pub struct Comparison {
    format: &'static str,
    /// Adding a field does not change it.
    version: u32,
    /// The last is Linux, against which the others are rated.
    pub systems: Vec<System>,
    pub tests: Vec<Test>,
    pub conditions: Vec<Condition>,
    pub caveats: Vec<String>,
    /// Why it is incomplete.
    pub error: Option<String>,
}

#[derive(Clone, Serialize)]
pub struct System {
    pub name: String,
    #[serde(skip)]
    pub os: Os,
    #[serde(skip)]
    pub idle: IdlePolicy,
}

#[derive(Serialize)]
pub struct Condition {
    pub name: &'static str,
    pub value: String,
}

#[derive(Serialize)]
pub struct Test {
    pub command: String,
    pub figures: Vec<Figure>,
}

#[derive(Serialize)]
pub struct Figure {
    pub quantity: Quantity,
    pub size: u64,
    pub unit: &'static str,
    /// For each system, the value of each run.
    pub runs: Vec<Vec<f64>>,
}

impl System {
    pub fn new(os: Os, idle: IdlePolicy) -> Self {
        Self { name: format!("{os} ({})", idle.name()), os, idle }
    }
}

impl Test {
    pub fn new(command: String) -> Self {
        Self { command, figures: Vec::new() }
    }
}

impl Figure {
    pub fn median(&self, system: usize) -> Option<f64> {
        let mut runs = self.runs[system].clone();
        runs.sort_by(f64::total_cmp);
        Some(runs.get(runs.len().checked_sub(1)? / 2)?.midpoint(runs[runs.len() / 2]))
    }

    pub fn label(&self) -> String {
        format!("{} B {}, {}", self.size, self.quantity.name(), self.unit)
    }

    /// Each system's median, then each Hermit's ratio to Linux.
    pub fn cells(&self) -> Vec<String> {
        let linux = self.runs.len() - 1;
        let ratio = |system| {
            let (ours, theirs) = self
                .median(system)
                .zip(self.median(linux))
                .filter(|(ours, theirs)| ours * theirs > 0.0)?;
            Some(if ours < theirs {
                format!("{:.1}x lower", theirs / ours)
            } else {
                format!("{:.1}x higher", ours / theirs)
            })
        };
        let medians = (0..=linux).map(|system| self.median(system).map(show));
        medians
            .chain((0..linux).map(ratio))
            .map(|cell| cell.unwrap_or_else(|| "-".into()))
            .collect()
    }
}

/// About three significant digits, and never an exponent.
pub fn show(value: f64) -> String {
    let decimals = [100.0, 10.0, 1.0].iter().filter(|&&bound| value < bound).count();
    format!("{value:.decimals$}")
}

impl Comparison {
    pub fn new(
        systems: Vec<System>,
        conditions: Vec<(&'static str, String)>,
        mut caveats: Vec<String>,
    ) -> Self {
        if systems.len() > 2 {
            caveats.push("Stock perftest spins, so \"halt vs spin\" includes the gain from halting on a crowded host.".into());
        }
        let conditions =
            conditions.into_iter().map(|(name, value)| Condition { name, value }).collect();
        Self {
            format: "hermit-perftest-comparison",
            version: 1,
            systems,
            tests: Vec::new(),
            conditions,
            caveats,
            error: None,
        }
    }

    pub fn record(
        &mut self,
        test: usize,
        system: usize,
        Reading { size, quantity, unit, value }: Reading,
    ) {
        let figures = &mut self.tests[test].figures;
        let known =
            figures.iter().position(|figure| (figure.size, figure.quantity) == (size, quantity));
        let index = known.unwrap_or_else(|| {
            figures.push(Figure {
                quantity,
                size,
                unit,
                runs: vec![Vec::new(); self.systems.len()],
            });
            figures.len() - 1
        });
        figures[index].runs[system].push(value);
    }

    /// Takes the conditions that only a guest knows from the first report that has them.
    pub fn note_banner(&mut self, lines: &[String]) {
        let entry = |label: &str| {
            let mut entries = lines.iter().filter_map(|line| line.split_once(':'));
            entries
                .find(|(found, _)| found.trim() == label)
                .map(|(_, value)| value.trim().to_string())
        };
        let mentions =
            |text| lines.iter().any(|line| line.starts_with(" Exact") && line.contains(text));
        let spans =
            [("half round trips", "half of a round trip"), ("round trips", "a whole round trip")];
        let span = spans
            .into_iter()
            .find(|(sign, _)| mentions(*sign))
            .map(|(_, meaning)| meaning.to_string());
        let path_mtu = entry("Mtu").map(|mtu| mtu.replace("[B]", " bytes"));
        for (name, value) in [("Path MTU", path_mtu), ("Clock", entry("Clock")), ("Latency", span)]
        {
            let is_new = self.conditions.iter().all(|known| known.name != name);
            self.conditions.extend(value.filter(|_| is_new).map(|value| Condition { name, value }));
        }
    }

    /// The titles of the columns that [`Figure::cells`] fills.
    pub fn headings(&self) -> Vec<String> {
        let (linux, hermits) = self.systems.split_last().expect("there are systems");
        let ratios =
            hermits.iter().map(|hermit| format!("{} vs {}", hermit.idle.name(), linux.idle.name()));
        self.systems.iter().map(|system| system.name.clone()).chain(ratios).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cells_hold_medians_and_ratios_in_either_direction() {
        let runs = vec![vec![90.0, 80.0, 700.0], vec![1000.0, 1200.0], vec![], vec![550.0]];
        let figure = Figure { quantity: Quantity::MedianLatency, size: 2, unit: "us", runs };
        assert_eq!(figure.cells(), ["90.0", "1100", "-", "550", "6.1x lower", "2.0x higher", "-"]);
    }
}
