//! Which receive queue of a card a frame belongs in.
//!
//! On a card with several queues each has an engine of its own, and the top bits of a QP's number
//! name that queue. So whatever stands before the card can steer frames without any table.

use crate::wire::destination_qp;

/// The most queues that a card can have.
pub const MAX_QUEUES: usize = 16;
const QUEUE_SHIFT: u32 = 19;

/// The top bits of the numbers of a queue's QPs.
pub(crate) fn number_offset(queue: usize) -> u32 {
    assert!(queue < MAX_QUEUES);
    (queue as u32 + 1) << QUEUE_SHIFT
}

/// The queue whose engine has the QP that a frame is for, if that QP's number names one.
#[inline]
pub fn owner(frame: &[u8]) -> Option<usize> {
    let queue = (destination_qp(frame)? >> QUEUE_SHIFT).checked_sub(1)? as usize;
    (queue < MAX_QUEUES).then_some(queue)
}

/// The best of a card's `queues` for a frame. The QPs of other stacks, such as Linux's, are spread
/// by their numbers. All that is not RoCE goes to the first.
#[inline]
pub fn receive_queue(frame: &[u8], queues: usize) -> usize {
    owner(frame).or_else(|| Some(destination_qp(frame)? as usize)).unwrap_or(0) % queues
}
