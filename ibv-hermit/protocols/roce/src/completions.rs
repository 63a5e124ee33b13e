//! Completion queues, their events, and asynchronous errors.

use alloc::collections::VecDeque;

use ibv_hermit::fallible::reserved;
use ibv_hermit::platform::Cycles;
use ibv_hermit::{AsyncEvent, Completion, Error, Notify, Result, Status};
use slab::Slab;

use crate::limits;
use crate::ring::Ring;

/// If the program never reads its asynchronous events, any beyond this many are dropped.
const MAX_ASYNC_EVENTS: usize = 256;

struct Queue {
    entries: Ring<Completion>,
    overrun: bool,
    channel: Option<u32>,
    armed: Option<Notify>,
    /// If it keeps timestamps: those of its newest entries.
    times: Option<VecDeque<Cycles>>,
}

#[derive(Default)]
struct Channel {
    /// The CQs that have raised an event. Each appears at most once, so `queues` bounds the length.
    events: VecDeque<u32>,
    queues: usize,
}

/// Every completion queue and channel of an engine.
pub struct Completions {
    queues: Slab<Queue>,
    channels: Slab<Channel>,
    async_events: VecDeque<AsyncEvent>,
    /// The timestamp of the completions that come next.
    pub now: Cycles,
}

impl Completions {
    pub(crate) fn new() -> Self {
        let async_events = VecDeque::with_capacity(MAX_ASYNC_EVENTS);
        Self { queues: Slab::new(), channels: Slab::new(), async_events, now: 0 }
    }

    /// Creates a completion channel.
    pub fn create_channel(&mut self) -> u32 {
        self.channels.insert(Channel::default()) as u32
    }

    /// Destroys a channel that no queue uses.
    pub fn destroy_channel(&mut self, channel: u32) {
        self.channels.remove(channel as usize);
    }

    /// Creates a completion queue.
    pub fn create(&mut self, entries: u32, channel: Option<u32>) -> Result<u32> {
        Error::check_limit("completion queue size", entries.into(), limits::COMPLETIONS.into())?;
        let entries = Ring::new(entries, Completion::default())?;
        if let Some(channel) = channel {
            let channel = &mut self.channels[channel as usize];
            channel.queues += 1;
            channel.events.reserve(channel.queues);
        }
        Ok(self.queues.insert(Queue { entries, overrun: false, channel, armed: None, times: None })
            as u32)
    }

    /// Destroys a completion queue that no queue pair uses.
    pub fn destroy(&mut self, cq: u32) {
        if let Some(channel) = self.queues.remove(cq as usize).channel {
            let channel = &mut self.channels[channel as usize];
            channel.queues -= 1;
            channel.events.retain(|&raised| raised != cq);
        }
    }

    /// Moves completions into `out` and returns how many.
    #[inline]
    pub fn poll(&mut self, cq: u32, out: &mut [Completion]) -> Result<usize> {
        let queue = &mut self.queues[cq as usize];
        if queue.overrun {
            return Err(Error::CqOverrun);
        }
        let taken = core::iter::from_fn(|| queue.entries.pop_front());
        Ok(out.iter_mut().zip(taken).map(|(slot, completion)| *slot = completion).count())
    }

    /// Has an empty CQ keep the time of each completion.
    pub fn keep_timestamps(&mut self, cq: u32) -> Result<()> {
        let queue = &mut self.queues[cq as usize];
        queue.times = Some(reserved(queue.entries.len() + queue.entries.room())?.into());
        Ok(())
    }

    /// Takes the next completion with its time.
    pub fn poll_with_timestamp(&mut self, cq: u32) -> Result<Option<(Completion, Cycles)>> {
        let Queue { entries, times, .. } = &self.queues[cq as usize];
        let times =
            times.as_ref().ok_or(Error::Invalid("the completion queue keeps no timestamps"))?;
        let time =
            times.len().checked_sub(entries.len()).and_then(|index| times.get(index).copied());
        let mut found = [Completion::default()];
        Ok((self.poll(cq, &mut found)? == 1).then(|| (found[0], time.unwrap_or(0))))
    }

    /// Arms a CQ to raise one completion event.
    pub fn request_notify(&mut self, cq: u32, notify: Notify) -> Result<()> {
        let queue = &mut self.queues[cq as usize];
        queue.channel.ok_or(Error::Invalid("the completion queue has no channel"))?;
        if queue.armed != Some(Notify::Any) {
            queue.armed = Some(notify);
        }
        Ok(())
    }

    /// Takes a channel's oldest event: the number of the queue that raised it.
    pub fn event(&mut self, channel: u32) -> Option<u32> {
        self.channels[channel as usize].events.pop_front()
    }

    /// Takes the oldest asynchronous event.
    pub fn async_event(&mut self) -> Option<AsyncEvent> {
        self.async_events.pop_front()
    }

    #[cold]
    pub(crate) fn raise(&mut self, event: AsyncEvent) {
        if self.async_events.len() < MAX_ASYNC_EVENTS {
            self.async_events.push_back(event);
        }
    }

    /// Adds a completion to a queue, and raises any event that it is armed for.
    #[inline(always)]
    pub fn push(&mut self, cq: u32, completion: Completion, solicited: bool) {
        let queue = &mut self.queues[cq as usize];
        let needs_more = queue.armed.is_some() | queue.times.is_some();
        if !queue.entries.is_full() {
            queue.entries.push_back(completion);
        } else if !core::mem::replace(&mut queue.overrun, true) {
            self.raise(AsyncEvent::CqOverrun(cq));
        }
        if needs_more {
            self.notify(cq, solicited || completion.status != Status::Success);
        }
    }

    #[inline(never)]
    fn notify(&mut self, cq: u32, urgent: bool) {
        let queue = &mut self.queues[cq as usize];
        if let Some(times) = &mut queue.times {
            times.drain(..(times.len() + 1).saturating_sub(queue.entries.len().max(1)));
            times.push_back(self.now);
        }
        if queue.armed.take_if(|armed| urgent || *armed == Notify::Any).is_some()
            && let Some(channel) = queue.channel
        {
            let events = &mut self.channels[channel as usize].events;
            if !events.contains(&cq) {
                events.push_back(cq);
            }
        }
    }

    /// Drops the completions of a queue pair that was reset or destroyed.
    pub(crate) fn purge(&mut self, cq: u32, qp_number: u32) {
        let Queue { entries, times, .. } = &mut self.queues[cq as usize];
        let stays = |completion: &Completion| completion.qp_number != qp_number;
        if let Some(times) = times {
            let mut index = entries.len().wrapping_sub(times.len()).wrapping_sub(1);
            times.retain(|_| {
                index = index.wrapping_add(1);
                entries.get(index).is_some_and(stays)
            });
        }
        entries.retain(stays);
    }
}
