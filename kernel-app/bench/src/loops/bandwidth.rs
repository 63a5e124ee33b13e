//! One row of a bandwidth test: perftest's figures, and the exact ones.
//!
//! An exact figure runs from a post into empty queues to the completion that empties them again, so
//! every message that it counts crossed the link inside its time, and no other did. A timed run
//! therefore has three phases: a margin, the window, and a margin.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use ibv_hermit::Device;
use ibv_hermit::platform::{Cycles, NEVER};

use super::stream::{Ending, Goal};
use super::window::Tally;
use super::{LATE_ARRIVALS, SILENCE_MEANS_LOST, Team, Window, arrivals};
use crate::failure::{Failure, Result};
use crate::handshake::{Control, Total};
use crate::options::limits::FRAME_CHECKSUM_LEN;
use crate::results::{Bandwidth, Counts, Direction, Directions, Row};
use crate::watchdog::{Watchdog, planned_pause};

/// After this much silence a receiver checks whether the peer has said that it is done. The check
/// is a system call on Linux, so a busy loop never makes it.
const FIRST_LOOK: Duration = Duration::from_millis(1);
const SLOWEST_LOOK: Duration = Duration::from_millis(100);
/// Stock perftest stops taking messages when its own -D is over.
const STOCK_RECEIVER_TIMEOUT: Duration = Duration::from_secs(1);

/// The results of one run.
pub struct Figures {
    /// The figures as perftest computes them.
    pub table: Directions,
    pub exact: Directions,
    pub cpu_percent: Option<f64>,
    /// Why the exact figure for the peer's messages is missing, if one was expected.
    pub lack: Option<String>,
    /// The messages that each thread sent, and those that it received, in the exact figures' time.
    pub of_threads: [Vec<u64>; 2],
}

/// What one direction moved in one phase.
#[derive(Clone, Copy, Default)]
struct Moved {
    total: Total,
    /// Known only where a receiver on an unreliable transport has counted.
    lost: Option<u64>,
}

impl Moved {
    /// Combines both ends' totals on an unreliable transport, using the longer of their times. The
    /// sender's time omits what was still queued below it, and the receiver's omits messages lost
    /// at the start or end.
    fn unreliably(sent: Total, arrived: Total) -> Self {
        let messages = arrived.messages.min(sent.messages);
        let total = Total { messages, seconds: sent.seconds.max(arrived.seconds), ..arrived };
        Self { total, lost: Some(sent.messages - messages) }
    }

    fn is_empty(&self) -> bool {
        self.total.messages + self.lost.unwrap_or(0) == 0
    }
}

/// One row's run.
struct Run<'r, 'a, D: Device> {
    team: &'r Team<'a, D>,
    /// The handshake's connection. Raw Ethernet has none.
    control: Option<&'r Control<'r, D>>,
    watchdog: &'r mut Watchdog<'a, D>,
    hz: u64,
    /// When this side began to send or, if it only receives, to wait.
    start: Cycles,
    /// What each thread has sent in the latest phase.
    sent_by_threads: Vec<u64>,
}

/// Measures one message size, for which the team must already have been prepared.
pub fn measure<'a, D: Device>(
    team: &Team<'a, D>,
    size: u32,
    control: Option<&Control<'_, D>>,
    watchdog: &mut Watchdog<'a, D>,
) -> Result<Figures> {
    let device = team.endpoint.context.device();
    let window = Window::of(team.options, device.hz());
    team.streams().for_each(|mut stream| stream.restart_counts(window));
    // With no handshake, the first frame is a server's sign to start.
    if control.is_none() && !team.options.is_client {
        team.drive(Goal::received(1), watchdog)?;
    }
    let sent_by_threads = Vec::with_capacity(team.options.threads());
    Run { start: device.now(), hz: device.hz(), team, control, watchdog, sent_by_threads }
        .measure(size)
}

impl<'r, D: Device> Run<'r, '_, D> {
    fn now(&self) -> Cycles {
        self.team.endpoint.now()
    }

    fn cycles(&self, duration: Duration) -> Cycles {
        ibv_hermit::platform::cycles_in(duration, self.hz)
    }

    fn drive(&mut self, goal: Goal) -> Result<Ending> {
        self.team.drive(goal, self.watchdog)
    }

    /// The handshake's connection, if the peer takes part in this run and exchanges totals.
    fn partner(&self) -> Option<&'r Control<'r, D>> {
        let options = self.team.options;
        let peer_takes_part = !options.has_passive_target() || options.credits;
        self.control.filter(|_| options.peer_swaps_totals() && peer_takes_part)
    }

    fn measure(&mut self, size: u32) -> Result<Figures> {
        let options = self.team.options;
        let is_reliable = options.connection.is_reliable();
        let counting_partner = self.partner().filter(|_| !is_reliable && options.uses_receives());
        let phases = if options.duration.is_some() { 0..3 } else { 1..2 };
        let mut measured = [Moved::default(); 2];
        let mut sent_by_threads = Vec::with_capacity(options.threads());
        for phase in phases {
            let second_port_before = self.team.first().second_port_totals()[1];
            let total = self.send(phase)?;
            let moved = match counting_partner {
                Some(control) => self.count_with(control, total, second_port_before)?,
                None => [Moved { total, lost: None }, Moved::default()],
            };
            if phase < 2 && !moved[0].is_empty() {
                sent_by_threads.clone_from(&self.sent_by_threads);
            }
            // If the first margin's messages outlast the window, the margin's totals are used.
            for (kept, moved) in measured.iter_mut().zip(moved) {
                *kept = if phase < 2 && !moved.is_empty() { moved } else { *kept };
            }
        }
        let [local, mut remote] = measured;
        let mut lack = None;
        match self.partner() {
            Some(_) if counting_partner.is_some() => {}
            Some(control) => remote.total = self.swap_totals(control, local.total)?,
            None if self.team.receives() => match self.receive_alone(size) {
                // Senders come and go while an endless run listens.
                Err(Failure::CannotBeTimed(cause)) if options.endless => lack = Some(cause),
                moved => remote = moved?,
            },
            None => {}
        }

        let table = self.table(size)?;
        let row = |moved: Moved, size, direction, is_counted: bool| {
            let counts = if is_reliable || is_counted { Counts::Delivered } else { Counts::Sent };
            let mut row = moved.total.row(size, direction, counts);
            row.total.lost = moved.lost;
            (moved.total.messages > 0).then_some(row).ok_or(Failure::NothingArrived)
        };
        let mut exact = Directions::default();
        if let Some(table_row) = table.local {
            let mut row = row(local, size, Direction::Local, counting_partner.is_some())?;
            let peak = table_row.total.peak_bytes_per_second;
            row.total.peak_bytes_per_second = peak.filter(|_| counting_partner.is_none());
            exact.local = Some(row);
        }
        if (table.remote.is_some() && lack.is_none()) || !remote.is_empty() {
            let size = table.remote.map_or(size, |row| row.total.size);
            exact.remote = Some(row(remote, size, Direction::Remote, options.uses_receives())?);
        }
        let received = self.team.streams().map(|stream| stream.counts.received.counted).collect();
        let of_threads = [sent_by_threads, received];
        Ok(Figures { table, exact, cpu_percent: self.cpu_percent(), lack, of_threads })
    }

    /// The mean over the threads.
    fn cpu_percent(&self) -> Option<f64> {
        let device = self.team.endpoint.context.device();
        let loads = self.team.streams().map(|stream| stream.counts.cpu_load.percent(device));
        Some(loads.sum::<Option<f64>>()? / self.team.options.threads() as f64)
    }

    /// Sends `-n` messages or, in a timed run, until this phase ends. Then waits for the
    /// completions.
    fn send(&mut self, phase: usize) -> Result<Total> {
        let team = self.team;
        let options = team.options;
        let [second_port_before, _] = team.first().second_port_totals();
        self.sent_by_threads.clear();
        self.sent_by_threads.extend(team.each_sender(|sender| sender.completed));
        let window = team.counts().window;
        if !team.sends() || (window.is_some() && phase != 1 && options.margin == 0) {
            return Ok(Total::default());
        }
        let start = self.now();
        if let Some(mut window) = window {
            window.begin(start);
            team.streams().for_each(|mut stream| stream.counts.window = Some(window));
            let deadline = [window.opens, window.closes(), window.end_of_run()][phase];
            if start >= deadline {
                return Ok(Total::default());
            }
            team.each_sender(|sender| sender.send_until_stopped(&window)).for_each(drop);
            self.drive(Goal::time(deadline))?;
            team.each_sender(|sender| sender.stop()).for_each(drop);
        } else {
            self.start = start;
            team.each_sender(|sender| sender.send(options.iterations)).for_each(drop);
        }
        self.await_completions(phase)?;

        let completed = team.each_sender(|sender| sender.completed);
        self.sent_by_threads.iter_mut().zip(completed).for_each(|(sent, now)| *sent = now - *sent);
        let messages = self.sent_by_threads.iter().sum();
        // Without the pause after it, the last burst would lift the figure above the rate limit.
        let pauses = team.each_sender(|sender| sender.end_of_pause());
        let end = pauses.fold(start, Cycles::max).max(team.counts().last_completion);
        if options.duration.is_some() || options.all_sizes {
            self.drive(Goal::time(end))?;
        }
        Ok(Total {
            messages,
            on_second_port: self.team.first().second_port_totals()[0] - second_port_before,
            seconds: (end - start) as f64 / self.hz as f64,
        })
    }

    fn await_completions(&mut self, phase: usize) -> Result<()> {
        let options = self.team.options;
        let may_be_refused =
            options.uses_receives() && self.partner().is_none() && !options.endless;
        let Some(window) = self.team.counts().window.filter(|_| may_be_refused) else {
            return self.drive(Goal::SENT).map(drop);
        };
        let silence = self.cycles(STOCK_RECEIVER_TIMEOUT + planned_pause(options));
        while self.drive(Goal { silence, ..Goal::SENT })? == Ending::Silence {
            if self.now() < window.end_of_run() {
                continue;
            }
            // The peer refused the rest, except that unsignalled messages may have arrived.
            let unsure = u64::from(options.qps) * u64::from(options.cq_moderation - 1);
            if phase < 2 && unsure * 20 > self.team.counts().sent.counted {
                return Err(Failure::CannotBeTimed(format!(
                    "the peer's run ended with up to {unsure} of them unconfirmed; add -Q 1, or raise -D or the peer's -r"
                )));
            }
            break;
        }
        Ok(())
    }

    /// Receives until `goal` messages have arrived or the peer sends a handshake message. Without
    /// `limit`, only the watchdog bounds the silence.
    fn receive_until_peer_speaks(&mut self, goal: u64, limit: Option<Cycles>) -> Result<()> {
        let entered = self.now();
        let mut silence = self.cycles(FIRST_LOOK);
        while self.drive(Goal { silence, ..Goal::received(goal) })? == Ending::Silence {
            let arrivals = self.team.counts().arrivals;
            let silent_for = self.now() - arrivals.last.max(entered);
            let has_timed_out = arrivals.counted > 0 && limit.is_some_and(|it| silent_for > it);
            if has_timed_out || self.control.is_some_and(Control::peer_has_spoken) {
                break;
            }
            silence = silent_for.min(self.cycles(SLOWEST_LOOK));
        }
        Ok(())
    }

    /// Receives for a little longer, because the peer's handshake message can overtake its last
    /// data.
    fn receive_late_arrivals(&mut self, goal: u64) -> Result<()> {
        self.drive(Goal { silence: self.cycles(LATE_ARRIVALS), ..Goal::received(goal) }).map(drop)
    }

    /// How many messages this side should receive in a counted run.
    fn expected(&self) -> u64 {
        let options = self.team.options;
        let is_replies = self.team.first().round_trips.is_some();
        let reply_every = if is_replies { options.raw.reply_every } else { 1 };
        options.iterations * u64::from(options.qps) / u64::from(reply_every)
    }

    /// Sends this side's total to a hermit-perftest peer, and returns the peer's total.
    fn swap_totals(&mut self, control: &Control<'_, D>, sent: Total) -> Result<Total> {
        let options = self.team.options;
        if options.sends() {
            control.send_total(sent)?;
        }
        if !options.is_target() {
            return Ok(Total::default());
        }
        if self.team.receives() {
            match (options.duration, options.connection.is_reliable()) {
                (None, true) => _ = self.drive(Goal::received(self.expected()))?,
                (None, false) => self.receive_until_peer_speaks(self.expected(), None)?,
                (Some(_), _) => self.receive_until_peer_speaks(u64::MAX, None)?,
            }
        }
        self.watchdog.note_progress();
        control.receive_total()
    }

    /// Ends a phase on an unreliable transport: each receiver tells its sender what arrived.
    fn count_with(
        &mut self,
        control: &Control<'_, D>,
        sent: Total,
        second_port_before: u64,
    ) -> Result<[Moved; 2]> {
        let options = self.team.options;
        let peer_sent = self.swap_totals(control, sent)?;
        let mut moved = [Moved::default(); 2];
        if options.is_target() {
            let Tally { seen, counted, .. } = self.team.counts().arrivals;
            self.receive_late_arrivals(seen - counted + peer_sent.messages)?;
            let arrivals = self.team.counts().arrivals;
            for mut stream in self.team.streams() {
                stream.counts.arrivals = Tally::after(stream.counts.arrivals.seen);
            }
            let arrived = Total {
                messages: arrivals.counted,
                on_second_port: self.team.first().second_port_totals()[1] - second_port_before,
                seconds: arrivals::time_of_all(&arrivals) as f64 / self.hz as f64,
            };
            control.send_total(arrived)?;
            moved[1] = Moved::unreliably(peer_sent, arrived);
        }
        if options.sends() {
            moved[0] = Moved::unreliably(sent, control.receive_total()?);
        }
        self.watchdog.note_progress();
        Ok(moved)
    }

    /// Receives the rest of the run from a peer that reports no totals.
    fn receive_alone(&mut self, size: u32) -> Result<Moved> {
        let options = self.team.options;
        let is_split = options.mtu.is_some_and(|mtu| size > mtu) && !options.program.is_raw();
        let partial = if is_split { u64::from(options.qps) - 1 } else { 0 };
        let mut lost = None;
        let (messages, cycles) = if self.team.counts().window.is_some() {
            // The window may not begin until the first message arrives.
            if self.end_of_run() == NEVER {
                self.drive(Goal::received(self.team.counts().arrivals.seen + 1))?;
            }
            self.drive(Goal::time(self.end_of_run()))?;
            let mut stretches = self.team.streams().map(|stream| {
                let window = stream.counts.window.expect("the run is timed");
                arrivals::of_timed_run(&stream.counts, &window, partial)
            });
            let first = stretches.next().expect("there is a first thread")?;
            stretches
                .try_fold(first, |sum, next| next.map(|next| arrivals::side_by_side(sum, next)))?
        } else {
            let expected = self.expected();
            if options.connection.is_reliable() {
                self.drive(Goal::received(expected))?;
            } else {
                // The side that connected speaks first, so only it can say that it is done.
                let peer_can_speak = self.control.is_some_and(|control| !control.speaks_first);
                let limit = self.cycles(SILENCE_MEANS_LOST + planned_pause(options));
                self.receive_until_peer_speaks(expected, (!peer_can_speak).then_some(limit))?;
                self.receive_late_arrivals(expected)?;
                self.control.iter().try_for_each(|control| control.check_connection())?;
                lost = Some(expected.saturating_sub(self.team.counts().arrivals.counted));
            }
            let start = (self.control.is_some() || options.is_client).then_some(self.start);
            arrivals::of_counted_run(&self.team.counts().arrivals, partial, start, self.hz)?
        };
        let on_second_port = (messages as f64 * self.second_port_share(1) + 0.5) as u64;
        let seconds = cycles as f64 / self.hz as f64;
        Ok(Moved { total: Total { messages, on_second_port, seconds }, lost })
    }

    fn end_of_run(&self) -> Cycles {
        self.team.counts().window.map_or(NEVER, |window| window.end_of_run())
    }

    /// The second port's share of the messages sent (`direction` 0) or received (1).
    fn second_port_share(&self, direction: usize) -> f64 {
        let counts = self.team.counts();
        let all = [counts.sent, counts.received][direction].counted;
        counts.on_second_port[direction].counted as f64 / all.max(1) as f64
    }

    /// perftest times a sender from its first post, and a receiver from its first poll.
    fn table(&self, size: u32) -> Result<Directions> {
        let Team { endpoint, options, .. } = self.team;
        let counts = self.team.counts();
        let shares = [0, 1].map(|direction| self.second_port_share(direction));
        let first_stream = self.team.first();
        let row = |size, direction, tally: Tally, start: Cycles| {
            let cycles = counts.window.map_or(tally.last.saturating_sub(start), |it| it.length);
            let seconds = cycles as f64 / self.hz as f64;
            (tally.counted > 0).then(|| Bandwidth::new(size, direction, tally.counted, seconds))
        };
        let mut table = Directions::default();
        if let Some(sender) = &first_stream.sender {
            let timeline = sender.timeline.as_ref().filter(|_| options.peak);
            let least = timeline.and_then(|it| it.least_cycles_per_message(|| endpoint.progress()));
            let peak_bytes_per_second =
                least.map(|cycles| f64::from(size) * self.hz as f64 / cycles as f64);
            let row = row(size, Direction::Local, counts.sent, self.start);
            let total = Bandwidth { peak_bytes_per_second, ..row.ok_or(Failure::NothingMeasured)? };
            table.local = Some(Row { total, on_second_port: shares[0] });
        }
        if let Some(receiver) = &first_stream.receiver {
            // A raw receiver learns the sender's size only from the frames.
            let is_raw = options.program.is_raw();
            let size = if is_raw { receiver.last_len + FRAME_CHECKSUM_LEN } else { size };
            // If one poll found all the messages, the time since the start is used instead.
            let first = counts.received.first.filter(|&(first, _)| first < counts.received.last);
            let start = first.map_or(self.start, |(first, _)| first);
            let total = row(size, Direction::Remote, counts.received, start);
            let total = total.ok_or(Failure::NothingMeasured)?;
            table.remote = Some(Row { total, on_second_port: shares[1] });
        }
        Ok(table)
    }
}
