//! Whether the switch polls the rings between frames, or sleeps until a doorbell.

use std::thread;
use std::time::{Duration, Instant};

use crate::Nanoseconds;

/// Polling ends this long after the last frame, so that guests that only wait cost no core.
const POLL_FOR: Nanoseconds = 100_000_000;
/// A yield takes this long only if another thread has used a whole time slice.
const LONG_YIELD: Duration = Duration::from_millis(1);
/// After this many in a row the core is not spare after all, and polling stops for a while.
const MAX_LONG_YIELDS: u32 = 3;
const BACK_OFF: Nanoseconds = 300_000_000;

/// The core that the switch can have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Core {
    /// It shares the guests' cores.
    Shared,
    /// One is spare: this CPU, or any.
    Spare(Option<usize>),
}

pub struct Polling {
    pub core: Core,
    /// Guests that halt leave their cores free in between, and the switch may poll there.
    pub guests_halt: bool,
    until: Nanoseconds,
    not_before: Nanoseconds,
    long_yields: u32,
}

impl Polling {
    pub fn new(core: Core) -> Self {
        Self { core, guests_halt: false, until: 0, not_before: 0, long_yields: 0 }
    }

    pub fn note_frames(&mut self, now: Nanoseconds) {
        self.until = now + POLL_FOR;
    }

    /// Passes a moment between two polls. Returns false if the switch should sleep instead.
    pub fn pause(&mut self, now: Nanoseconds) -> bool {
        if !(self.not_before..self.until).contains(&now) {
            return false;
        }
        match self.core {
            Core::Spare(_) => std::hint::spin_loop(),
            Core::Shared if self.guests_halt => {
                let start = Instant::now();
                thread::yield_now();
                self.note_yield(start.elapsed(), now);
            }
            Core::Shared => return false,
        }
        true
    }

    fn note_yield(&mut self, took: Duration, now: Nanoseconds) {
        self.long_yields = if took >= LONG_YIELD { self.long_yields + 1 } else { 0 };
        if self.long_yields == MAX_LONG_YIELDS {
            self.long_yields = 0;
            self.not_before = now + BACK_OFF;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_polls_after_frames_if_a_core_is_spare_or_the_guests_halt() {
        for (core, guests_halt, polls) in [
            (Core::Spare(None), false, true),
            (Core::Shared, true, true),
            (Core::Shared, false, false),
        ] {
            let mut polling = Polling { guests_halt, ..Polling::new(core) };
            assert!(!polling.pause(5));
            polling.note_frames(10);
            assert_eq!([polling.pause(20), polling.pause(10 + POLL_FOR)], [polls, false]);
        }
    }

    #[test]
    fn a_thread_that_keeps_the_core_ends_polling_for_a_while() {
        let mut polling = Polling { guests_halt: true, ..Polling::new(Core::Shared) };
        polling.note_frames(BACK_OFF);
        for took in [LONG_YIELD, LONG_YIELD, Duration::ZERO, LONG_YIELD, LONG_YIELD] {
            polling.note_yield(took, 0);
        }
        assert_eq!(polling.not_before, 0);
        polling.note_yield(LONG_YIELD, 0);
        assert_eq!([polling.pause(BACK_OFF - 1), polling.pause(BACK_OFF)], [false, true]);
    }
}
