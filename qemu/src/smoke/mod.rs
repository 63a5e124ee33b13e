//! A quick check that each verb moves the right data between two guests.

pub mod junit;

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use hermit_perftest_launch::Settings;

use crate::link::Wiring;
use crate::linux::{self, Recipe};
use crate::node::LinuxSoftware;
use crate::session::{LocalPair, Pair, Timeouts, failure};
use crate::spec::{Idle, Machine, Program, Role, System, Workload};

/// A check that prints nothing for so long has hung.
const SILENCE: Duration = Duration::from_secs(30);
/// How often a check runs if stock perftest cannot measure its clock, as happens on a busy host.
const TRIES: usize = 3;

/// Each check's name, its command, and whether every stock perftest can be its server. The size of
/// 5000 bytes takes several packets, and ends in a short one.
const VERBS: [(&str, &str, bool); 9] = [
    ("write", "ib_write_bw -s 5000", true),
    ("write with immediate", "ib_write_bw -s 5000 --write_with_imm", false),
    ("read", "ib_read_bw -s 5000", true),
    ("send", "ib_send_bw -s 5000", true),
    ("send with immediate", "ib_send_bw -s 5000 --send_with_imm", false),
    ("fetch and add", "ib_atomic_bw -A FETCH_AND_ADD", true),
    ("compare and swap", "ib_atomic_bw -A CMP_AND_SWAP", true),
    ("UD send", "ib_send_bw -s 250 -c UD", false),
    ("write over rdma_cm", "ib_write_bw -s 5000 -R", false),
];

/// How one check has ended.
pub struct Outcome {
    pub name: String,
    pub time: Duration,
    /// What went wrong, if anything did.
    pub failure: Option<String>,
}

/// The two guests. The client is always Hermit.
pub struct Smoke<'a> {
    pub server: System,
    pub idle: Idle,
    pub machine: Machine,
    pub wiring: Wiring,
    pub settings: Settings,
    pub recipe: Option<&'a Recipe>,
}

impl Smoke<'_> {
    /// Runs every check, and reports each when it has ended. A server that does not boot is one
    /// failed check.
    pub fn run(&self, mut report: impl FnMut(Outcome)) {
        let mut timed = |name: String, check: &mut dyn FnMut() -> Result<()>| {
            let start = Instant::now();
            let failure = check().err().map(|error| format!("{error:#}"));
            let has_passed = failure.is_none();
            report(Outcome { name, time: start.elapsed(), failure });
            has_passed
        };
        let mut pair = None;
        if let Some(recipe) = self.recipe {
            let name = format!("boot of {}", recipe.origin.describe());
            if !timed(name, &mut || self.boot().map(|booted| pair = Some(booted))) {
                return;
            }
        }
        // Stock perftest cannot validate data with us, so our own programs do that on its Linux.
        let validator = System { program: Program::Ours, ..self.server };
        for (name, command, has_stock) in VERBS {
            let validated = format!("{command} -n 100 --data_validation");
            timed(format!("{name}, data validated"), &mut || {
                self.check(&mut pair, validator, &validated)
            });
            if has_stock && self.server.program == Program::Stock {
                let plain = format!("{command} -n 100 -F");
                timed(format!("{name}, against stock perftest"), &mut || {
                    self.check(&mut pair, self.server, &plain)
                });
            }
        }
    }

    fn boot(&self) -> Result<Pair> {
        LocalPair {
            systems: [self.server, System::HERMIT],
            stays_up_with_mib: None,
            timeouts: Timeouts::LOCAL,
            machine: self.machine,
            settings: &self.settings,
            linux: [self.recipe.map(|recipe| LinuxSoftware {
                recipe,
                program: linux::OWN_PROGRAM,
                heap_mib: 0,
            }); 2],
            debugged: None,
            capture: None,
            pinning: Default::default(),
            cable: if self.recipe.is_some() {
                self.wiring.switched_cable()?
            } else {
                self.wiring.cable()?
            },
            second_cable: self.wiring.second_cable()?,
        }
        .boot()
    }

    /// `kept` is the pair of the check before, if its Linux is still good.
    fn check(&self, kept: &mut Option<Pair>, server: System, command: &str) -> Result<()> {
        let systems = [server, System::HERMIT].map(|system| system.with_idle(self.idle));
        for tries_left in (0..TRIES).rev() {
            let mut pair = kept.take().map_or_else(|| self.boot(), Ok)?;
            let transcripts =
                pair.run(systems, &Workload::from_line(command), SILENCE, |_, _| Ok(()))?;
            *kept = self.recipe.map(|_| pair);
            match failure(&transcripts, &Role::BOTH) {
                Some(_) if tries_left > 0 && transcripts[0].lost_its_clock() => {}
                Some(complaint) => bail!("`{command}` failed\n{complaint}"),
                None => break,
            }
        }
        Ok(())
    }
}
