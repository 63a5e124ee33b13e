//! Which queue pairs have something to send or a timer running, so that idle ones cost nothing.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use ibv_hermit::platform::{Cycles, NEVER};

use crate::qp::Qp;

/// A set of queue-pair indices in order of arrival. An entry may outlive its queue pair.
#[derive(Default)]
pub struct Line {
    order: VecDeque<u32>,
    present: Vec<bool>,
}

impl Line {
    fn make_room_for(&mut self, index: usize) {
        self.present.resize(self.present.len().max(index + 1), false);
        self.order.reserve(self.present.len() - self.order.len());
    }

    #[inline]
    fn join(&mut self, index: usize) {
        if !core::mem::replace(&mut self.present[index], true) {
            self.order.push_back(index as u32);
        }
    }

    #[inline]
    pub fn first(&self) -> Option<usize> {
        self.order.front().map(|&index| index as usize)
    }

    #[inline]
    pub fn pop(&mut self) -> Option<usize> {
        let index = self.order.pop_front()? as usize;
        self.present[index] = false;
        Some(index)
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.order.len()
    }
}

pub struct Schedule {
    pub senders: Line,
    /// Frames that the first sender has sent in its turn.
    pub turn: u32,
    /// A sender may have more than a plain ACK.
    pub urgent: bool,
    pub timed: Line,
    /// No timer ends before this.
    pub earliest: Cycles,
}

impl Schedule {
    pub fn new() -> Self {
        Self {
            senders: Line::default(),
            turn: 0,
            urgent: false,
            timed: Line::default(),
            earliest: NEVER,
        }
    }

    pub fn make_room_for(&mut self, index: usize) {
        self.senders.make_room_for(index);
        self.timed.make_room_for(index);
    }

    #[inline]
    pub fn note_output(&mut self, index: usize, qp: &Qp) {
        if qp.has_output() {
            self.senders.join(index);
            self.urgent |= qp.has_urgent_output();
        }
    }

    #[inline]
    pub fn note_timer(&mut self, index: usize, qp: &Qp) {
        if qp.deadline() != NEVER {
            self.timed.join(index);
            self.earliest = self.earliest.min(qp.deadline());
        }
    }
}
