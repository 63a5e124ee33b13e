//! The waits for the peer's next message, which count what was lost.

use ibv_hermit::Device;
use ibv_hermit::platform::{Cycles, NEVER};

use super::{PONG_TIMEOUT, PingPong};
use crate::failure::Result;
use crate::loops::{LATE_ARRIVALS, Purpose, SILENCE_MEANS_LOST, Tag};
use crate::watchdog::Watchdog;

/// The outcome of a wait for the peer's message.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Heard {
    InStep,
    /// No message arrived in time, or the one that did may not answer the latest post.
    OutOfStep,
    EndOfRun,
}

impl<D: Device> PingPong<'_, D> {
    #[inline]
    pub(super) fn received(&self) -> u64 {
        self.receiver.as_ref().map_or(self.heard, |receiver| receiver.received)
    }

    /// Waits for the answer to the ping with the number `sent`.
    #[inline]
    pub(super) fn await_pong(
        &mut self,
        sent: u64,
        posted_at: Cycles,
        timeout: Cycles,
        end: Cycles,
        lost: &mut u64,
        watchdog: &mut Watchdog<'_, D>,
    ) -> Result<Heard> {
        let deadline = posted_at.saturating_add(timeout).min(end);
        let is_answered = self.wait_for(deadline, watchdog, |this| this.hear(Some(sent)))?;
        if is_answered {
            watchdog.note_progress();
            if self.receiver.is_none() || self.received() + *lost == sent {
                return Ok(Heard::InStep);
            }
        } else if self.endpoint.now() >= end {
            return Ok(Heard::EndOfRun);
        }
        if self.receiver.is_none() {
            // A write carries its number, so a late pong cannot be mistaken for the next one.
            *lost += 1;
        } else if is_answered || sent == self.options.iterations && end == NEVER {
            // Pongs carry no number, so this one may answer an earlier ping. If the missing pongs
            // were only late, they follow now. No other ping may be sent until that is known.
            let due = sent - *lost;
            let deadline = (self.endpoint.now() + self.timeout(PONG_TIMEOUT).max(timeout)).min(end);
            self.wait_for(deadline, watchdog, |this| this.received() >= due)?;
            self.heard = self.received();
            *lost = sent.saturating_sub(self.heard);
        }
        Ok(Heard::OutOfStep)
    }

    #[inline]
    pub(super) fn await_ping(
        &mut self,
        posted_at: Cycles,
        look_interval: Cycles,
        end: Cycles,
        lost: &mut u64,
        watchdog: &mut Watchdog<'_, D>,
    ) -> Result<Heard> {
        let heard_before = self.heard;
        let mut deadline = posted_at.saturating_add(look_interval).min(end);
        while !self.wait_for(deadline, watchdog, |this| this.hear(None))? {
            let now = self.endpoint.now();
            if now >= end {
                return Ok(Heard::EndOfRun);
            }
            if self.leader_is_done(now - posted_at)? {
                // The leader's "done" may have arrived together with its last ping.
                let late = self.endpoint.context.after(LATE_ARRIVALS);
                if self.wait_for(late, watchdog, |this| this.hear(None))? {
                    break;
                }
                if self.options.duration.is_none() {
                    *lost += self.options.iterations - self.heard;
                }
                return Ok(Heard::EndOfRun);
            }
            deadline = (now + look_interval).min(end);
        }
        watchdog.note_progress();
        *lost += self.heard - heard_before - 1;
        Ok(Heard::InStep)
    }

    /// Whether no more pings will come, after this much silence.
    #[cold]
    fn leader_is_done(&self, silence: Cycles) -> Result<bool> {
        let is_partner = self.partner().is_some();
        match self.control {
            // Stock perftest speaks first only if it connected, and on RC only after its last ping.
            Some(control) if is_partner || !control.speaks_first => {
                control.check_connection()?;
                Ok(control.peer_has_spoken()
                    && (is_partner || !self.options.connection.is_reliable()))
            }
            _ => Ok(self.heard > 0 && silence >= self.timeout(SILENCE_MEANS_LOST)),
        }
    }

    /// Consumes the peer's next message, and returns whether there was one. `answer_to` is the ping
    /// that it must answer.
    #[inline]
    fn hear(&mut self, answer_to: Option<u64>) -> bool {
        let arrivals = match &self.receiver {
            Some(receiver) => u64::from(receiver.received > self.heard),
            None => {
                let byte = self.region.byte(self.last_bytes[1]);
                match answer_to {
                    Some(ping) => u64::from(byte == ping as u8),
                    None if self.options.connection.is_reliable() => {
                        u64::from(byte == (self.heard + 1) as u8)
                    }
                    None => byte.wrapping_sub(self.heard as u8).into(),
                }
            }
        };
        self.heard += arrivals;
        arrivals > 0
    }

    /// Returns how many completions there were.
    #[inline]
    fn poll(&mut self) -> Result<usize> {
        let count = self.endpoint.first.cq.poll(&mut self.completions)?;
        for completion in &self.completions[..count] {
            let tag = Tag::of(completion, self.endpoint)?;
            match &mut self.receiver {
                Some(receiver) if tag.purpose != Purpose::Message => {
                    receiver.complete(tag, completion)?
                }
                _ => self.in_flight = false,
            }
        }
        Ok(count)
    }

    /// Polls until `done` returns true. Returns false if the deadline comes first.
    #[inline]
    pub(super) fn wait_for(
        &mut self,
        deadline: Cycles,
        watchdog: &mut Watchdog<'_, D>,
        mut done: impl FnMut(&mut Self) -> bool,
    ) -> Result<bool> {
        let mut is_overdue = false;
        loop {
            // As in perftest, a wait for a plain write looks at nothing but its last byte.
            let awaits_completions = self.in_flight || self.receiver.is_some();
            for _ in 0..self.polls_per_idle {
                if done(self) {
                    return Ok(true);
                } else if awaits_completions {
                    self.poll()?;
                }
            }
            if done(self) {
                return Ok(true);
            }
            let count = self.poll()?;
            if done(self) {
                return Ok(true);
            }
            let now = self.endpoint.now();
            if now >= deadline {
                // Polls once more: this side may have been stopped while the answer arrived.
                if core::mem::replace(&mut is_overdue, true) {
                    return Ok(false);
                }
                continue;
            }
            watchdog.tick(now)?;
            if count == 0 {
                self.endpoint.first.wait(watchdog.bound(deadline), false)?;
            }
        }
    }
}
