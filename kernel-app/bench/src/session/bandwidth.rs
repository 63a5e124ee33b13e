//! A bandwidth test's steps, and which end's figures each row takes.

use alloc::format;
use alloc::string::String;

use ibv_hermit::Device;

use super::Session;
use crate::failure::{Failure, Result};
use crate::handshake::Total;
use crate::loops::{CpuLoad, Figures, Team, measure, patterns};
use crate::options::Options;
use crate::program::Verb;
use crate::report::Report;
use crate::results::{Bandwidth, Counts, Direction, Directions, Row};
use crate::step::Step;
use crate::threads::Fork;

/// A sender's count equals the messages delivered only if the transport is reliable.
fn counts_of_a_sender(options: &Options) -> Counts {
    if options.connection.is_reliable() { Counts::Delivered } else { Counts::Sent }
}

impl<D: Device> Session<'_, D> {
    /// `fork` starts the other threads, if there are any.
    pub(super) fn measure_bandwidth(
        &self,
        fork: Option<Fork<'_, D>>,
        report: &mut Report<'_>,
    ) -> Result<()> {
        let team = Team::new(self.endpoint, self.options)?;
        let Some(fork) = fork else { return self.lead(&team, report) };
        let mut outcome = Ok(());
        let forked = fork(&team, &mut || {
            outcome = self.control.beside_threads(|| self.lead(&team, report));
            team.dismiss();
        });
        forked.map_err(|cause| Failure::Usage(format!("--threads: {cause}"))).and(outcome)
    }

    fn lead<'s>(&'s self, team: &Team<'s, D>, report: &mut Report<'_>) -> Result<()> {
        let options = self.options;
        self.await_start()?;
        report.open_bandwidth_table();
        let cpu_load = CpuLoad::from_now(self.endpoint.context.device());
        let mut last = None;
        if team.takes_part() {
            team.stand_by();
            for size in options.sizes() {
                last = Some(self.measure_size(team, size, report)?);
            }
            team.rest();
        }
        if options.has_passive_target() {
            self.barrier(if options.is_client { Step::Results } else { Step::Run })?;
            match last.filter(|_| options.is_client) {
                Some(figures) => self.tell_the_target(&figures)?,
                None => report.bandwidth(&self.hear_the_sender(cpu_load, report)?),
            }
        } else if options.has_unseen_writes() {
            self.confirm_writes(options.size)?;
        }
        self.barrier(Step::Close)?;
        report.validated(&team.validated());
        Ok(())
    }

    fn tell_the_target(&self, figures: &Figures) -> Result<()> {
        let options = self.options;
        if let Some((table, exact)) = figures.table.local.zip(figures.exact.local) {
            self.control.send_result(&table, options, options.bandwidth_unit())?;
            if options.peer_swaps_totals() {
                self.control.send_total(Total::of(&exact))?;
            }
        }
        if options.has_unseen_writes() { self.confirm_writes(options.size) } else { Ok(()) }
    }

    /// Receives the sender's results, which a passive target reports as its own row.
    fn hear_the_sender(&self, cpu_load: CpuLoad, report: &Report<'_>) -> Result<Figures> {
        let options = self.options;
        let cpu_percent = cpu_load.percent(self.endpoint.context.device());
        let table = self.control.exchange_results(None, options, options.bandwidth_unit())?;
        let size = table.total.size;
        if size != options.size {
            report.note(&format!(
                "-s is {} here and {size} at the peer, whose result this is",
                options.size
            ));
        }
        let exact = if options.peer_swaps_totals() {
            let total = self.control.receive_total()?;
            let mut row = total.row(size, Direction::Remote, counts_of_a_sender(options));
            row.total.peak_bytes_per_second = table.total.peak_bytes_per_second;
            Ok(row)
        } else {
            self.trust(table)
        };
        if options.has_unseen_writes() {
            self.confirm_writes(size)?;
        }
        let remote = |remote| Directions { local: None, remote };
        Ok(Figures {
            table: remote(Some(table)),
            exact: remote(exact.clone().ok()),
            cpu_percent,
            lack: exact.err(),
            of_threads: Default::default(),
        })
    }

    /// Accepts stock perftest's row as exact, unless too many completions may have missed its
    /// window.
    fn trust(&self, mut row: Row) -> core::result::Result<Row, String> {
        let options = self.options;
        let Bandwidth { messages, messages_per_second, .. } = row.total;
        let unsure = u64::from(options.qps) * u64::from(options.perftest_cq_moderation());
        if messages_per_second == 0.0 {
            return Err("it has not timed any".into());
        } else if options.duration.is_some() && messages < unsure * 20 {
            return Err(format!(
                "its count of {messages} may be off by {unsure}; raise -D, or give it -Q 1"
            ));
        }
        row.total.counts = Some(counts_of_a_sender(options));
        Ok(row)
    }

    /// Plain UC writes are neither acknowledged nor counted, but the target's memory shows whether
    /// any arrived. A hermit-perftest target tells the sender.
    fn confirm_writes(&self, size: u32) -> Result<()> {
        let options = self.options;
        let has_arrived =
            !options.is_target() || patterns::was_written(self.endpoint, options, size);
        let has_arrived_there = !options.peer_swaps_totals()
            || self.control.exchange(Step::Results, [has_arrived.into()])? != [0];
        if has_arrived && has_arrived_there { Ok(()) } else { Err(Failure::NothingArrived) }
    }

    /// An endless run reports each of its windows, and returns only with an error.
    fn measure_size<'s>(
        &'s self,
        team: &Team<'s, D>,
        size: u32,
        report: &mut Report<'_>,
    ) -> Result<Figures> {
        let options = self.options;
        let control = &self.control;
        if options.warm_up {
            team.warm_up(size, &mut control.watch_run())?;
        }
        let synchronised = options.uses_receives() || (options.bidirectional && !options.endless);
        if synchronised {
            self.barrier(Step::Start)?;
        }
        let mut watchdog = control.watch_run();
        team.begin(size)?;
        let mut figures = measure(team, size, Some(control), &mut watchdog)?;
        if options.endless {
            loop {
                report.bandwidth(&figures);
                figures = measure(team, size, Some(control), &mut watchdog)?;
            }
        }

        let swaps_results =
            options.bidirectional && !(options.uses_receives() && options.duration.is_some());
        let barrier_between_sizes = options.all_sizes && synchronised;
        let barrier_comes_last = options.program.verb == Verb::Send;
        let swapped = (|| {
            if barrier_between_sizes && !barrier_comes_last {
                self.barrier(Step::Results)?;
            }
            let ours = figures.table.local.as_ref();
            swaps_results
                .then(|| control.exchange_results(ours, options, options.bandwidth_unit()))
                .transpose()
        })();
        // A row that was measured is printed even if the peer has gone since.
        if let Ok(Some(theirs)) = swapped {
            figures.table.remote = Some(theirs);
            let counts_arrivals = options.uses_receives() && !options.connection.is_reliable();
            if !options.peer_swaps_totals() && !counts_arrivals {
                match self.trust(theirs) {
                    Ok(row) => figures.exact.remote = Some(row),
                    Err(cause) => figures.lack = figures.exact.remote.is_none().then_some(cause),
                }
            }
        }
        // A validating target is still the passive one: its row comes from the peer.
        if options.is_client || !options.has_passive_target() {
            report.bandwidth(&figures);
        }
        if let Some(theirs) = swapped?.map(|theirs| theirs.total.size).filter(|&it| it != size) {
            return Err(Failure::Mismatch(format!("-s is {size} here and {theirs} at the peer")));
        }
        if barrier_between_sizes && barrier_comes_last {
            self.barrier(Step::Results)?;
        }
        Ok(figures)
    }
}
