//! What a bad link does to frames.

use std::time::Duration;

use crate::Nanoseconds;

/// They befall frames in both directions.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Impairments {
    /// The chance that a frame is lost.
    pub loss: f64,
    /// The time that every frame takes.
    pub delay: Duration,
    /// The chance that a frame is held back, so that later ones overtake it.
    pub reordering: f64,
    /// A frame is held back for a random time up to this.
    pub longest_hold: Duration,
    /// They befall only the frames that have both of these addresses, which may be one and the same.
    pub only: Option<[[u8; 6]; 2]>,
}

impl Impairments {
    /// Whether the link is a faultless one.
    pub fn are_none(&self) -> bool {
        self.loss == 0.0 && self.delay.is_zero() && self.reordering == 0.0
    }

    /// How long the next frame between these addresses takes, or `None` if it is lost.
    #[inline]
    pub(crate) fn draw(
        &self,
        ends: [[u8; 6]; 2],
        random: &mut fastrand::Rng,
    ) -> Option<Nanoseconds> {
        if self.only.is_some_and(|only| !only.iter().all(|address| ends.contains(address))) {
            return Some(0);
        }
        if random.f64() < self.loss {
            return None;
        }
        let longest_hold = self.longest_hold.as_nanos() as u64;
        let hold = if random.f64() < self.reordering { random.u64(..=longest_hold) } else { 0 };
        Some(self.delay.as_nanos() as u64 + hold)
    }
}
