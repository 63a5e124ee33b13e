//! The user's choice among the systems.

use anyhow::{Result, bail, ensure};
use hermit_perftest_outputs::WrongUsage;
use hermit_perftest_report::Column;

use crate::spec::{Idle, System};

/// A value of `--systems`.
#[derive(Clone)]
pub struct Choice {
    /// As typed.
    pub name: String,
    pub software: System,
    /// `None` takes either policy.
    pub idle: Option<Idle>,
}

impl Choice {
    fn takes(&self, system: System) -> bool {
        system.has_software_of(self.software) && self.idle.is_none_or(|idle| idle == system.idle)
    }
}

/// Which columns to measure.
pub struct Columns {
    /// An empty list takes all.
    pub choices: Vec<Choice>,
    /// Whether to measure one system twice.
    pub is_self_check: bool,
    /// Whether they run a user's program.
    pub is_app: bool,
}

impl Columns {
    /// The software that may run, before it is known what can.
    pub fn software(&self) -> Vec<System> {
        match &self.choices[..] {
            [] if self.is_self_check => vec![System::HERMIT],
            [] if self.is_app => vec![System::HERMIT_APP, System::LINUX_APP],
            [] => vec![System::HERMIT, System::SAME_STACK, System::LINUX_STOCK],
            choices => choices.iter().map(|choice| choice.software).collect(),
        }
    }

    /// Picks from the systems that can run the tests, and keeps their order.
    pub fn among(&self, mut possible: Vec<System>) -> Result<Vec<Column>> {
        if let Some(choice) =
            self.choices.iter().find(|it| !possible.iter().any(|&system| it.takes(system)))
        {
            let names = Vec::from_iter(possible.iter().map(|system| system.name())).join("; ");
            bail!(WrongUsage(format!(
                "{} cannot run this test here. These can: {names}",
                choice.name
            )));
        }
        possible.retain(|&system| match &self.choices[..] {
            // It only checks that the link is fair, so it runs on request.
            [] => !system.has_software_of(System::LINUX_FLOOR),
            choices => choices.iter().any(|it| it.takes(system)),
        });
        if !self.is_self_check {
            return Ok(possible.into_iter().map(Column::from).collect());
        }
        ensure!(self.choices.len() <= 1, WrongUsage("--self-check takes one of --systems".into()));
        Ok(['A', 'B'].map(|letter| Column::twin(possible[0], letter)).into())
    }
}
