//! Posted receives, of one queue pair or shared.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use ibv_hermit::fallible::reserved;
use ibv_hermit::{Error, Payload, QueueSize, ReceiveRequest, Result, Sge};

use crate::limits;

pub fn check_size(size: QueueSize) -> Result<()> {
    Error::check_limit("queue depth", size.depth.into(), limits::QUEUE_DEPTH.into())?;
    Error::check_limit("scatter/gather list length", size.max_sge.into(), limits::SGES.into())
}

pub struct ReceiveQueue {
    /// Each request's ID and its number of entries in `sges`.
    requests: VecDeque<(u64, usize)>,
    sges: VecDeque<Sge>,
    pub size: QueueSize,
}

impl ReceiveQueue {
    pub fn new(size: QueueSize) -> Result<Self> {
        check_size(size)?;
        Ok(Self {
            requests: reserved(size.depth as usize)?.into(),
            sges: reserved((size.depth * size.max_sge) as usize)?.into(),
            size,
        })
    }

    #[inline]
    pub fn push(&mut self, request: &ReceiveRequest<'_>) -> Result<()> {
        if matches!(request.payload, Payload::Inline(_)) {
            return Err(Error::Invalid("a receive cannot be inline"));
        }
        let sges = request.payload.sges();
        Error::check_limit("scatter list length", sges.len() as u64, self.size.max_sge.into())?;
        if self.requests.len() == self.size.depth as usize {
            return Err(Error::QueueFull);
        }
        self.requests.push_back((request.id, sges.len()));
        sges.iter().for_each(|&sge| self.sges.push_back(sge));
        Ok(())
    }

    /// Removes the oldest receive, puts its scatter list in `sges`, and returns its ID.
    #[inline]
    pub fn pop(&mut self, sges: &mut Vec<Sge>) -> Option<u64> {
        let (id, count) = self.requests.pop_front()?;
        sges.clear();
        sges.extend((0..count).filter_map(|_| self.sges.pop_front()));
        Some(id)
    }

    pub fn len(&self) -> usize {
        self.requests.len()
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.requests.is_empty()
    }

    pub fn clear(&mut self) {
        self.requests.clear();
        self.sges.clear();
    }
}

pub struct SharedQueue {
    pub queue: ReceiveQueue,
    pub pd: u32,
    /// For an XRC SRQ: its XRC domain and its CQ.
    pub xrc: Option<(u32, u32)>,
    /// An event comes, once, when fewer receives than this are left.
    pub limit: u32,
}
