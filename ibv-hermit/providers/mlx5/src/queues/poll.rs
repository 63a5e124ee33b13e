//! Polling a completion queue.

use core::sync::atomic::Ordering::Relaxed;

use ibv_hermit::{Completion, Error, Result, Status};
use spin::mutex::SpinMutexGuard;

use super::completion::CqConsumer;
use super::cqe::{Cqe, RECEIVED_WITH_INVALIDATE, RECEIVED_WRITE, SEND_FAILED, SENT};
use super::tracker::Tracker;
use super::{Cq, apart};
use crate::hca::Hca;
use crate::{Bus, Mlx5};

impl<B: Bus> Mlx5<B> {
    /// The fast path of a poll, which makes no function call. It falls back to the slow path if the
    /// CQ is locked, or at an error CQE, an SRQ receive or a CQE that holds its message.
    #[inline(always)]
    pub(crate) fn take_completions(&self, cq: &Cq, out: &mut [Completion]) -> Result<usize> {
        let Some(mut consumer) = cq.0.consumer.try_lock() else {
            return apart(self.hca.poll(cq, out));
        };
        let mut found = 0;
        while found < out.len()
            && let Some((cqe, opcode)) = consumer.peek()
        {
            match (opcode, consumer.tracker_of(cqe)) {
                (SENT, Some(tracker)) => cqe.finish_send(tracker, &mut out[found]),
                (RECEIVED_WRITE..=RECEIVED_WITH_INVALIDATE, Some(tracker))
                    if tracker.shared.is_none() && !cqe.has_data() =>
                {
                    cqe.finish_own_receive(tracker, &mut out[found]);
                }
                _ => return apart(self.hca.poll_rest((cq, consumer), (out, found), |_| {})),
            }
            consumer.advance();
            found += 1;
        }
        self.hca.end_poll(cq, &mut consumer, found)
    }
}

impl<B: Bus> Hca<B> {
    #[inline(never)]
    pub fn poll(&self, cq: &Cq, out: &mut [Completion]) -> Result<usize> {
        self.poll_entries(cq, out, |_| {})
    }

    /// As [`poll`](Self::poll), but also passes each CQE to `inspect`.
    pub fn poll_entries(
        &self,
        cq: &Cq,
        out: &mut [Completion],
        inspect: impl FnMut(&Cqe),
    ) -> Result<usize> {
        self.poll_rest((cq, self.lock(&cq.0.consumer)), (out, 0), inspect)
    }

    /// The slow path: continues a poll after `found` completions, and handles every kind of CQE.
    #[inline(never)]
    fn poll_rest(
        &self,
        (cq, mut consumer): (&Cq, SpinMutexGuard<'_, CqConsumer>),
        (out, mut found): (&mut [Completion], usize),
        mut inspect: impl FnMut(&Cqe),
    ) -> Result<usize> {
        while let Some(out) = out.get_mut(found)
            && let Some((cqe, opcode)) = consumer.peek()
        {
            match (opcode, consumer.tracker_of(cqe)) {
                (SENT, Some(tracker)) => cqe.finish_send(tracker, out),
                (RECEIVED_WRITE..=RECEIVED_WITH_INVALIDATE, Some(tracker)) if cqe.has_data() => {
                    let status = self.deliver(cqe, tracker, &consumer);
                    self.finish_receive(cqe, tracker, out);
                    // The message has taken the place of the source's number.
                    (out.status, out.source_qp) = (status, 0);
                }
                (RECEIVED_WRITE..=RECEIVED_WITH_INVALIDATE, Some(tracker)) => {
                    self.finish_receive(cqe, tracker, out);
                }
                (_, tracker) => self.finish_failure(cqe, tracker, out),
            }
            inspect(cqe);
            consumer.advance();
            found += 1;
        }
        self.end_poll(cq, &mut consumer, found)
    }

    #[inline(always)]
    fn end_poll(&self, Cq(queue): &Cq, consumer: &mut CqConsumer, found: usize) -> Result<usize> {
        if found > 0 {
            consumer.release();
        } else if queue.event_state.has_overflowed.load(Relaxed) || !self.base.is_working() {
            return Err(self.base.failure().unwrap_or(Error::CqOverrun));
        }
        Ok(found)
    }

    #[inline(always)]
    fn finish_receive(&self, cqe: &Cqe, tracker: &Tracker, out: &mut Completion) {
        let Some(shared) = &tracker.shared else { return cqe.finish_own_receive(tracker, out) };
        out.qp_number = if tracker.serves_many { cqe.qp_number() } else { tracker.qp_number };
        out.id = shared.finish(&self.platform, cqe.wqe_counter());
        cqe.describe_receive(out);
    }

    /// Copies a CQE's message to its receive's buffers, before that WQE is freed.
    #[inline(always)]
    fn deliver(&self, cqe: &Cqe, tracker: &Tracker, consumer: &CqConsumer) -> Status {
        let Some((lists, message)) = tracker.scatter_lists.as_ref().zip(cqe.data()) else {
            return Status::General;
        };
        let index = match tracker.shared {
            Some(_) => cqe.wqe_counter().into(),
            None => tracker.receives_done.load(Relaxed) as usize,
        };
        self.scatter((lists, index), message, &consumer.last_region)
    }

    #[cold]
    fn finish_failure(&self, cqe: &Cqe, tracker: Option<&Tracker>, out: &mut Completion) {
        match tracker {
            Some(tracker) if cqe.opcode() == SEND_FAILED => cqe.finish_send(tracker, out),
            Some(tracker) => self.finish_receive(cqe, tracker, out),
            None => *out = Completion::default(),
        }
        out.status = cqe.status();
        if out.status != Status::Flushed {
            self.base.trace(format_args!(
                "error completion {} on QP {:#x}: syndrome {:#x}, vendor syndrome {:#x}",
                cqe.opcode(),
                out.qp_number,
                cqe.syndrome,
                cqe.vendor_syndrome
            ));
        }
    }
}
