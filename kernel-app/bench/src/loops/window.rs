//! The deadlines of a timed run, and the messages that perftest's table counts.

use ibv_hermit::platform::{Cycles, NEVER};

use crate::options::Options;

/// The part of a timed run in which messages count. A margin precedes and follows it.
#[derive(Clone, Copy)]
pub struct Window {
    margin: Cycles,
    pub length: Cycles,
    /// `NEVER` until the run has begun.
    pub opens: Cycles,
}

impl Window {
    /// `None` for a run that goes by count.
    pub fn of(options: &Options, hz: u64) -> Option<Self> {
        let length = u64::from(options.duration? - 2 * options.margin) * hz;
        Some(Self { margin: u64::from(options.margin) * hz, length, opens: NEVER })
    }

    /// Starts the first margin at `now`. Later calls have no effect.
    #[inline]
    pub fn begin(&mut self, now: Cycles) {
        self.opens = self.opens.min(now + self.margin);
    }

    #[inline]
    pub fn contains(&self, time: Cycles) -> bool {
        time >= self.opens && time - self.opens < self.length
    }

    #[inline]
    pub fn closes(&self) -> Cycles {
        self.opens.saturating_add(self.length)
    }

    #[inline]
    pub fn end_of_run(&self) -> Cycles {
        self.closes().saturating_add(self.margin)
    }
}

/// The messages of one direction that count.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    /// All messages so far, counted or not.
    pub seen: u64,
    pub counted: u64,
    /// When the first counted messages were polled, and how many that poll found.
    pub first: Option<(Cycles, u64)>,
    pub last: Cycles,
}

impl Tally {
    /// Counts the messages that come after the first `seen`.
    pub fn after(seen: u64) -> Self {
        Self { seen, ..Self::default() }
    }

    /// The messages of two threads together.
    pub fn plus(self, other: Self) -> Self {
        Self {
            seen: self.seen + other.seen,
            counted: self.counted + other.counted,
            first: self.first.into_iter().chain(other.first).min(),
            last: self.last.max(other.last),
        }
    }

    #[inline]
    pub fn update(&mut self, total: u64, now: Cycles, window: &Option<Window>) {
        let new = total - core::mem::replace(&mut self.seen, total);
        if new > 0 && window.is_none_or(|window| window.contains(now)) {
            self.counted += new;
            self.first.get_or_insert((now, new));
            self.last = now;
        }
    }
}
