//! Real machines.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use anyhow::{Result, ensure};
use hermit_perftest_bench::options::Options;
use hermit_perftest_report::Condition;

use super::Machines;
use crate::experiment::describe_hermit;
use crate::node::Node;
use crate::remote::Cluster;
use crate::session::{Timeouts, Transcript};
use crate::spec::{Sink, System};
use crate::terminal::streams;

/// How many busy hosts a caveat names.
const MOST_NAMED: usize = 8;

impl Machines for Cluster {
    fn describe(&self) -> (Vec<Condition>, Vec<String>) {
        let mut kinds = BTreeMap::<_, Vec<_>>::new();
        self.facts()
            .for_each(|(name, facts)| kinds.entry(&facts.description).or_default().push(name));
        let kind = |(description, hosts): (&String, Vec<&str>)| match hosts[..] {
            [only] => (only.into(), description.clone()),
            _ => (format!("{} and {} more", hosts[0], hosts.len() - 1), description.clone()),
        };
        let own = [("Link".into(), self.describe_link()), ("Hermit".into(), describe_hermit())];
        let conditions =
            kinds.into_iter().map(kind).chain(own).map(|(name, value)| Condition { name, value });

        let busy = Vec::from_iter(
            self.facts()
                .filter(|(_, facts)| facts.load >= facts.cores as f64 / 2.0)
                .map(|(name, _)| name),
        );
        let more = if busy.len() > MOST_NAMED { ", and more" } else { "" };
        let caveats = [
            (!busy.is_empty()).then(|| {
                format!(
                    "These hosts were busy at the start: {}{more}.",
                    busy[..busy.len().min(MOST_NAMED)].join(", ")
                )
            }),
            self.facts()
                .any(|(_, facts)| facts.is_emulated)
                .then(|| "Guests are emulated, so it is mostly the emulator that is timed.".into()),
        ];
        (conditions.collect(), caveats.into_iter().flatten().collect())
    }

    fn is_on_cards(&self) -> bool {
        self.is_on_connectx()
    }

    fn timeouts(&self) -> Timeouts {
        Timeouts::REMOTE
    }

    fn create(&mut self, host: usize, system: System, sink: Sink) -> Result<Box<dyn Node>> {
        self.node(host, system, "", sink)
    }

    fn address(&self, host: usize) -> Ipv4Addr {
        Cluster::address(self, host)
    }

    fn flag_for(&self, options: &Options) -> Option<String> {
        self.class_flag(options)
    }

    fn check(&self, host: usize, end: &Transcript) -> Result<()> {
        self.check_qos(host, end)
    }

    /// A host that is out of reach has been named as dead already.
    fn close(&mut self) -> Result<()> {
        let [failures, doubts] = self.restore();
        doubts.iter().for_each(|doubt| streams::eprint(format_args!("warning: {doubt}")));
        ensure!(failures.is_empty(), failures.join("\nerror: "));
        Ok(())
    }
}
