//! The columns of a comparison, and the pairs of them whose ratio is reported.

use serde::{Deserialize, Serialize};

use crate::system::{Change, KINDS};
use crate::{Idle, Kernel, Place, Program, System};

/// One system in a comparison.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "StoredColumn", try_from = "StoredColumn")]
pub struct Column {
    /// Its heading.
    pub name: String,
    /// What ran the tests.
    pub system: System,
    /// Whether `system` is partly a guess, because the log it came from does not show all of it.
    pub guessed: bool,
}

#[derive(Serialize, Deserialize)]
struct StoredColumn {
    name: String,
    kind: String,
    idle: Idle,
    native: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    guessed: bool,
}

impl From<Column> for StoredColumn {
    fn from(Column { name, system, guessed }: Column) -> Self {
        let native = system.place == Place::Host;
        Self { name, kind: system.kind().stored.into(), idle: system.idle, native, guessed }
    }
}

impl TryFrom<StoredColumn> for Column {
    type Error = String;

    fn try_from(stored: StoredColumn) -> Result<Self, String> {
        let StoredColumn { name, kind, idle, native, guessed } = stored;
        let known = KINDS.iter().find(|known| known.stored == kind);
        let known = known.ok_or_else(|| format!("no system is of the kind {kind:?}"))?;
        let place = if native { Place::Host } else { Place::Guest };
        Ok(Self { name, system: System { place, idle, ..known.system }, guessed })
    }
}

impl From<System> for Column {
    fn from(system: System) -> Self {
        Self { name: system.name(), system, guessed: false }
    }
}

impl Column {
    /// One of two columns of the same system.
    pub fn twin(system: System, letter: char) -> Self {
        Self { name: format!("{letter}: {}", system.name()), ..system.into() }
    }

    /// A column whose system is partly guessed. `name` should claim no more than the log shows.
    pub(crate) fn guessed(name: &str, system: System) -> Self {
        Self { name: name.into(), system, guessed: true }
    }

    /// A sentence for a legend.
    pub(crate) fn description(&self) -> String {
        if self.guessed {
            return "Its log shows no more of the system than this.".into();
        }
        let waiting = match (self.system.idle, self.system.kernel) {
            _ if self.system.program == Program::App => "waits as it chooses",
            (Idle::Spin, _) => "polls",
            (Idle::Halt, Kernel::Linux) if self.system.uses_vfio() => "sleeps until an interrupt",
            (Idle::Halt, Kernel::Hermit) => "halts until an interrupt",
            (Idle::Halt, Kernel::Linux) => "sleeps on events (-e)",
        };
        let place = if self.system.place == Place::Host { ", on the host itself" } else { "" };
        format!("{}{place}; it {waiting}.", self.system.kind().description)
    }
}

/// Two columns whose ratio is reported.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Contrast {
    /// The index of the numerator.
    pub system: usize,
    /// The index of the denominator.
    pub baseline: usize,
    /// What the ratio shows.
    pub meaning: String,
}

impl Contrast {
    /// What differs between its two systems, if that is known.
    pub(crate) fn change(&self, systems: &[Column]) -> Option<Change> {
        let [one, other] = [self.system, self.baseline].map(|index| &systems[index]);
        let is_known = !one.guessed && !other.guessed && one.system != other.system;
        one.system.change_from(other.system).filter(|_| is_known)
    }

    /// The pairs worth comparing, those against the last system first. None mixes idle policies.
    pub(crate) fn among(systems: &[Column]) -> Vec<Self> {
        let count = systems.len();
        let pairs = (0..count).rev().flat_map(|base| (0..count).map(move |system| (system, base)));
        let contrast = |(system, baseline): (usize, usize)| {
            let one = &systems[system];
            let other = &systems[baseline];
            if one.guessed || other.guessed {
                let meaning = "two systems of one file".into();
                return (system < baseline).then_some(Self { system, baseline, meaning });
            }
            let [one, other] = [one.system, other.system];
            let meaning = match one == other {
                true => (system < baseline).then_some("the same system twice, so only noise")?,
                false => one.change_from(other)?.meaning(),
            };
            (one.idle == other.idle).then(|| Self { system, baseline, meaning: meaning.into() })
        };
        pairs.filter_map(contrast).collect()
    }
}
