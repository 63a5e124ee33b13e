//! What the options ask to measure, and what an earlier run has measured of it.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use encoding_rs::UTF_8;
use hermit_perftest_fabric::{Flow, Pattern, Plan, Results};

use super::site::Site;
use super::{Fabric, PatternName, usage};
use crate::cli::checks::check_for_pair;
use crate::experiment::{Case, Suite};
use crate::fabric::with_our_program;
use crate::spec::{Idle, Kernel, Place, Role, System, Workload};

const USUAL_LOAD: &str = "ib_write_bw";
/// Timed, so that the clients overlap for all of the measurement.
const USUAL_INCAST: &str = "ib_write_bw -D 4";

impl Fabric {
    pub(super) fn pattern(&self, site: &Site) -> Result<Pattern> {
        let pair =
            self.pair.iter().map(|name| site.index_of("pair", name)).collect::<Result<Vec<_>>>()?;
        ensure!(
            self.pattern != PatternName::Loaded || site.names.len() >= 4,
            usage("--pattern loaded takes at least 4 nodes")
        );
        Ok(match (self.pattern, &pair[..]) {
            (PatternName::Pairs, _) => Pattern::Pairs,
            (PatternName::Incast, _) => Pattern::Incast {
                target: self.target.as_ref().map_or(Ok(0), |name| site.index_of("target", name))?,
            },
            (PatternName::Loaded, []) => Pattern::Loaded { pair: None },
            (PatternName::Loaded, &[client, server]) if client != server => {
                Pattern::Loaded { pair: Some(Flow { client, server }) }
            }
            _ => bail!(usage("--pair takes two different nodes")),
        })
    }

    /// The software, before it is known how each can wait.
    pub(super) fn software(&self, site: &Site) -> Result<Vec<System>> {
        let has_cards = !self.host_options.vfio.is_empty();
        let mut systems = match (&self.systems[..], &site.login) {
            ([], None) => vec![System::HERMIT],
            ([], Some(_)) if has_cards => vec![System::HERMIT, System::LINUX_STOCK],
            ([], Some(_)) => vec![System::LINUX_STOCK],
            (chosen, _) => chosen.into(),
        };
        ensure!(
            (1..systems.len()).all(|it| !systems[..it].contains(&systems[it])),
            usage("--systems names one system twice")
        );
        if site.login.is_some() {
            let needs_cards =
                systems.iter().any(|system| system.kernel == Kernel::Hermit || system.uses_vfio());
            ensure!(
                has_cards || !needs_cards,
                usage("our drivers take each host's card from Linux; name it with --vfio")
            );
            ensure!(
                needs_cards || !has_cards,
                usage(
                    "Linux alone keeps its cards; leave out --vfio, and give the program -d if a host has several"
                )
            );
            systems
                .iter_mut()
                .filter(|system| system.kernel == Kernel::Linux)
                .for_each(|system| system.place = Place::Host);
        }
        Ok(systems)
    }

    pub(super) fn case(&self, is_on_hosts: bool) -> Result<Case> {
        if !self.command.is_empty() {
            return Case::new(self.command.clone());
        }
        let mut quick = Case::of_suites(&[Suite::Quick], is_on_hosts);
        match self.pattern {
            PatternName::Loaded => Ok(quick.remove(0)),
            PatternName::Pairs => Ok(quick.remove(1)),
            PatternName::Incast => Case::new(Workload::from_line(USUAL_INCAST).words),
        }
    }

    /// The command line of the load; empty if there is none.
    pub(super) fn load(&self) -> Result<Vec<String>> {
        if self.pattern != PatternName::Loaded {
            return Ok(Vec::new());
        }
        let mut words = shell_words::split(self.load.as_deref().unwrap_or(USUAL_LOAD))
            .map_err(|error| usage(format!("--load: {error}")))?;
        let is_stream =
            words.first().is_some_and(|name| name.starts_with("ib_") && name.ends_with("_bw"));
        ensure!(is_stream, usage("--load takes a bandwidth test, such as \"ib_read_bw -s 4096\""));
        words.push("--run_infinitely".into());
        check_for_pair(&Workload::new(words.clone()), &[System::HERMIT]).context("--load")?;
        Ok(words)
    }

    /// Refuses a test that cannot run among many nodes. Returns the heap that a node needs at most.
    pub(super) fn check_test(&self, case: &Case, load: &[String], nodes: usize) -> Result<u64> {
        let is_raw = case.workload.options().is_some_and(|options| options.program().is_raw());
        ensure!(
            !is_raw && !case.has_any(&["ipv6-addr", "mcg", "clients"]),
            usage(
                "fabric reaches a node by its IPv4 address, so it takes no raw Ethernet test, and none of --ipv6-addr, -g and --clients"
            )
        );
        let mut largest = vec![case.workload.clone(), Workload::new(load.into())];
        if self.pattern == PatternName::Incast {
            let is_fit = !case.workload.names_a_tool()
                && !case.has_any(&["port", "rdma_cm", "comm_rdma_cm", "threads"]);
            ensure!(
                is_fit,
                usage(
                    "an incast's target serves perftest's programs on ports of its own, on one core; leave out -p, -R, -z and --threads"
                )
            );
            largest.push(Workload::new(
                [&case.words[..], &[format!("--clients={}", nodes - 1)]].concat(),
            ));
        }
        Ok(largest
            .iter()
            .map(|workload| workload.for_role(Role::Server).heap_mib())
            .max()
            .unwrap_or(0))
    }

    /// Gives each system an idle policy with which it can run the test.
    pub(super) fn systems(
        &self,
        software: &[System],
        case: &Case,
        preferred: Idle,
        is_on_cards: bool,
    ) -> Result<Vec<System>> {
        let choose = |&system: &System| {
            let is_ours = system.kernel == Kernel::Hermit || system.uses_vfio();
            let policies = match self.guests.idle.filter(|_| is_ours) {
                Some(idle) => [idle; 2],
                None if is_ours && !is_on_cards && preferred == Idle::Halt => {
                    [Idle::Halt, Idle::Spin]
                }
                None => [Idle::Spin, Idle::Halt],
            };
            let runs = |system: System| case.words_on(system, is_on_cards).is_some();
            let mut candidates = policies.into_iter().map(|idle| system.with_idle(idle));
            let found = candidates.find(|&it| {
                runs(it) && (self.pattern != PatternName::Incast || runs(with_our_program(it)))
            });
            let cause = case
                .stock_fault(is_on_cards)
                .filter(|_| !is_ours)
                .map(|fault| format!(": {fault}"))
                .unwrap_or_default();
            found.ok_or_else(|| {
                usage(format!(
                    "{} cannot run this test{cause}; choose other --systems",
                    system.with_idle(policies[0]).name()
                ))
            })
        };
        Ok(software.iter().map(choose).collect::<Result<_, _>>()?)
    }

    /// What `file` holds, if the measurement goes on from it.
    pub(super) fn earlier_results(&self, file: &Path, plan: &Plan) -> Result<Option<Results>> {
        if fs::metadata(file).ok().is_none_or(|metadata| metadata.len() == 0) {
            return Ok(None);
        }
        let results = fs::read(file)
            .map_err(Into::into)
            .and_then(|bytes| Results::from_json(&UTF_8.decode(&bytes).0))
            .with_context(|| format!("cannot read {file:?}"))?;
        if !self.resume {
            ensure!(
                results.error().is_none(),
                usage(format!(
                    "{file:?} has an unfinished measurement; add --resume, or name another file"
                ))
            );
            return Ok(None);
        }
        let earlier = &results.head.plan;
        let differences = [
            ("nodes", earlier.nodes != plan.nodes),
            ("--systems", earlier.systems != plan.systems),
            ("pattern", (earlier.pattern, &earlier.load) != (plan.pattern, &plan.load)),
            ("test", earlier.test != plan.test),
            ("--margin", earlier.margin_percent != plan.margin_percent),
        ];
        match differences.iter().find(|(_, differs)| *differs) {
            Some((part, _)) => bail!(usage(format!(
                "{file:?} differs in its {part}; it is from `{}`, on {}",
                results.head.command,
                earlier.nodes.join(",")
            ))),
            None => Ok(Some(results)),
        }
    }
}
