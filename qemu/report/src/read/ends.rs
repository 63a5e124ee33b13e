//! Merges a file's several records of one run, so that the run counts once.

use std::collections::{HashMap, VecDeque};

use super::Run;
use super::run::Form;
use crate::{Reading, Unit};

const LOG_AND_JSON: &str =
    "A log and the JSON next to it count as one run where they have the same figures.";
const BOTH_ENDS: &str = "A server's table and its client's count as one run. The figures are the \
    client's, but on UC, UD and raw Ethernet those of the end that counted what arrived.";

impl Run {
    /// Replaces each row that counts only sent messages with what the peer received, and the loss.
    pub fn take_arrivals(&mut self, receiver: &Self) {
        let mut arrivals: HashMap<_, VecDeque<_>> = HashMap::new();
        for transfer in receiver.transfers.iter().filter(|transfer| !transfer.is_sent) {
            arrivals.entry(transfer.size).or_default().push_back(*transfer);
        }
        for transfer in &mut self.transfers {
            let arrived = arrivals.get_mut(&transfer.size).and_then(VecDeque::pop_front);
            let Some(mut arrived) = arrived.filter(|_| transfer.is_sent) else { continue };
            // A receiver's window starts with its first message, so a short run reads high there.
            // What arrived cannot have come faster than it was sent.
            let share = arrived.messages as f64 / transfer.messages.max(1) as f64;
            let factor = (transfer.rate * share / arrived.rate).min(1.0);
            arrived.bandwidth *= factor;
            arrived.rate *= factor;
            arrived.lost.get_or_insert(transfer.messages.saturating_sub(arrived.messages));
            *transfer = arrived;
        }
    }

    /// Whether this JSON has the last figures of `log`, as far as that prints them.
    fn repeats(&self, log: &Self) -> bool {
        let agree = |(one, other): (&Reading, &Reading)| {
            let value = other.value * other.unit.worth() / one.unit.worth();
            let rounding = match one.unit {
                Unit::Microseconds => 0.0051,
                Unit::PerSecond => 0.051,
                _ => 0.0,
            };
            (one.size, one.quantity) == (other.size, other.quantity)
                && (one.value - value).abs() <= rounding + 1e-4 * value
        };
        let [stored, printed] = [self, log].map(|run| {
            run.readings().filter(|reading| reading.unit != Unit::Percent).collect::<Vec<_>>()
        });
        (self.form != Form::Log && log.form == Form::Log)
            && (&self.title, self.is_server) == (&log.title, log.is_server)
            && (1..=printed.len()).contains(&stored.len())
            && stored.iter().rev().zip(printed.iter().rev()).all(agree)
    }

    /// The key by which the two ends of a test are matched. It uses the last size, because a
    /// passive server reports no other.
    fn connection(&self) -> (String, [Option<String>; 3], Option<u64>) {
        let settings = ["connection", "qps", "mtu"].map(|name| self.settings.get(name).cloned());
        (self.title.clone(), settings, self.readings().last().map(|reading| reading.size))
    }
}

/// Chooses between a run's JSON and its log. Our JSON has more digits than the log, while stock
/// perftest's has only the last row.
fn better_of(document: Run, log: Run) -> Run {
    let error = document.error.clone().or(log.error.clone());
    let run = if document.form == Form::OwnJson { document.with_samples_of(log) } else { log };
    Run { error, ..run }
}

fn join_documents(runs: Vec<Run>) -> Vec<Run> {
    let mut joined = Vec::new();
    let mut runs = runs.into_iter().peekable();
    while let Some(run) = runs.next() {
        joined.push(if let Some(document) = runs.next_if(|next| next.repeats(&run)) {
            better_of(document, run)
        } else if let Some(log) = runs.next_if(|next| run.repeats(next)) {
            better_of(run, log)
        } else {
            run
        });
    }
    joined
}

/// A test's first server goes with its first client, and so on.
fn join_ends(runs: Vec<Run>) -> Vec<Run> {
    let mut runs: Vec<_> = runs.into_iter().map(Some).collect();
    let mut ends: HashMap<_, [Vec<usize>; 2]> = HashMap::new();
    for (index, run) in runs.iter().flatten().enumerate().filter(|(_, run)| run.has_figures()) {
        ends.entry(run.connection()).or_default()[usize::from(run.is_server)].push(index);
    }
    for (client, server) in ends.values().flat_map(|[clients, servers]| clients.iter().zip(servers))
    {
        if let Some((server, client)) = runs[*server].take().zip(runs[*client].as_mut()) {
            client.take_arrivals(&server);
            client.error = client.error.take().or(server.error);
        }
    }
    runs.into_iter().flatten().collect()
}

/// Merges the records of each run. Also returns a caveat for each kind of merge that it made.
pub fn join(runs: Vec<Run>) -> (Vec<Run>, Vec<&'static str>) {
    let mut caveats = Vec::new();
    let count = runs.len();
    let runs = join_documents(runs);
    caveats.extend((runs.len() < count).then_some(LOG_AND_JSON));
    let count = runs.len();
    let runs = join_ends(runs);
    caveats.extend((runs.len() < count).then_some(BOTH_ENDS));
    (runs, caveats)
}
