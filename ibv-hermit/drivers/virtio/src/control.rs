//! The control queue, through which a card is told how many pairs of queues to use (section 5.1.6.5).

use core::time::Duration;

use ibv_hermit_hal::Platform;

use crate::VirtioError;
use crate::queue::Queue;
use crate::transport::{Doorbell, Transport};

const MULTIQUEUE_CLASS: u8 = 4;
const SET_PAIRS: u8 = 0;
const SUCCESS: u8 = 0;
const BUFFER_LEN: usize = 64;
const TIMEOUT: Duration = Duration::from_secs(10);

pub struct ControlQueue(Queue, Doorbell);

impl ControlQueue {
    /// It comes after all the pairs that the card has.
    pub fn new(
        transport: &Transport,
        platform: &impl Platform,
        pairs: u16,
    ) -> Result<Self, VirtioError> {
        let index =
            pairs.checked_mul(2).ok_or(VirtioError::Faulty("has impossibly many queues"))?;
        match transport.create_queue((index, 0), platform, BUFFER_LEN, false)? {
            (queue, doorbell) if queue.size() >= 2 => Ok(Self(queue, doorbell)),
            _ => Err(VirtioError::Faulty("has no room in its control queue")),
        }
    }

    pub fn use_pairs(self, count: u16, platform: &impl Platform) -> Result<(), VirtioError> {
        let Self(mut queue, doorbell) = self;
        let [request, answer] = [0, 1];
        let [low, high] = count.to_le_bytes();
        let command = [MULTIQUEUE_CLASS, SET_PAIRS, low, high];
        queue.buffer(request)[..command.len()].copy_from_slice(&command);
        queue.buffer(answer)[0] = !SUCCESS;
        queue.chain(request, answer);
        queue.offer(request, command.len());
        queue.publish();
        doorbell.ring();

        let deadline = platform.after(TIMEOUT);
        while queue.take().is_none() {
            if platform.now() > deadline {
                return Err(VirtioError::Faulty("does not answer on its control queue"));
            }
        }
        let has_agreed = queue.buffer(answer)[0] == SUCCESS;
        has_agreed.then_some(()).ok_or(VirtioError::Faulty("refuses to use the queues that it has"))
    }
}
