//! The queues that a program posts to and polls.
//!
//! Every unsafe block here calls a device with handles that an [`Owned`] keeps alive, and that
//! either are the device's own or have passed [`Owned::handle_on`]. A new handle goes straight into
//! an `Owned`, with its parents.
#![expect(clippy::undocumented_unsafe_blocks, reason = "they share the reason above")]

use alloc::sync::Arc;
use alloc::vec::Vec;

use crate::owned::{Numbered, Owned, shared_handles};
use crate::platform::Cycles;
use crate::provider::{Provider, QpSpec, SrqSpec};
use crate::{
    Completion, Context, Device, Error, Features, FlowRule, Gid, Notify, PostError,
    ProtectionDomain, QpConfig, QpState, QueueSize, RateLimit, ReceiveRequest, Result, Retries,
    SendRequest, SequenceNumbers, Transition, Transport, XrcDomain,
};

type OwnedCq<D> = Arc<Owned<D, <D as Provider>::Cq, Option<Numbered<D>>>>;
type XrcParents<D> = Option<(Numbered<D>, OwnedCq<D>)>;
type OwnedSrq<D> = Arc<Owned<D, <D as Provider>::Srq, (Numbered<D>, XrcParents<D>)>>;
type OwnedQp<D> = Arc<Owned<D, <D as Provider>::Qp, QpParents<D>>>;

pub(crate) struct QpParents<D: Device> {
    srq: Option<OwnedSrq<D>>,
    _cqs: [OwnedCq<D>; 2],
    _pd: Numbered<D>,
    _xrc_domain: Option<Numbered<D>>,
}

/// Lets a program sleep until a completion queue raises an event.
pub struct CompletionChannel<D: Device>(Numbered<D>);

/// Where finished work requests are reported.
///
/// ```
/// # use ibv_hermit::*;
/// # let rig = hermit_perftest_sim::rig::Rig::new(0, 64);
/// # let [_peer, qp] = rig.pair(Transport::Rc, Default::default());
/// # let (context, cq) = (&rig.client.context, &rig.client.cq);
/// let deadline = context.after(core::time::Duration::from_millis(1));
/// assert_eq!(cq.wait(deadline), Err(Error::TimedOut));
///
/// // A failed request is an error of `wait`. `poll` leaves the status to the caller.
/// let no_region = Sge { address: 0, length: 8, key: 0 };
/// qp.post_send([SendRequest::new(7, Operation::Send, no_region.into())])?;
/// let failure = cq.wait(platform::NEVER);
/// assert!(matches!(failure, Err(Error::Completion { id: 7, status: Status::LocalProtection, .. })));
/// # Ok::<(), Error>(())
/// ```
pub struct CompletionQueue<D: Device>(OwnedCq<D>);

/// A receive queue that several queue pairs share.
pub struct SharedReceiveQueue<D: Device>(OwnedSrq<D>);

/// A send queue and a receive queue.
///
/// ```
/// # use ibv_hermit::*;
/// # let rig = hermit_perftest_sim::rig::Rig::new(0, 64);
/// # let [receiver, sender] = rig.pair(Transport::Rc, Default::default());
/// # let (region, receiver_cq) = (&rig.server.memory, &rig.server.cq);
/// receiver.post_receive([ReceiveRequest { id: 1, payload: region.sge(0, 64).into() }])?;
/// sender.post_send([SendRequest::new(2, Operation::Send, Payload::Inline(b"hello"))])?;
/// assert_eq!(receiver_cq.wait(platform::NEVER)?.length, 5);
/// # Ok::<(), Error>(())
/// ```
pub struct QueuePair<D: Device>(pub(crate) OwnedQp<D>);

/// A steering rule, in force until dropped.
pub struct Flow<D: Device>(Arc<Owned<D, u32, Vec<OwnedQp<D>>>>);

/// A queue pair's membership of a multicast group. Dropping it leaves the group.
pub struct Membership<D: Device>(Arc<Owned<D, u32, OwnedQp<D>>>);

shared_handles!(
    CompletionChannel,
    CompletionQueue(number),
    SharedReceiveQueue,
    QueuePair(number),
    Flow,
    Membership
);

impl<D: Device> Context<D> {
    /// Creates a completion queue that is only polled.
    pub fn create_cq(&self, entries: u32) -> Result<CompletionQueue<D>> {
        let cq = unsafe { self.device().create_cq(entries, None, 0)? };
        Ok(CompletionQueue(unsafe { Owned::new(self, cq, D::destroy_cq, None) }))
    }

    /// Creates a completion channel.
    pub fn create_channel(&self) -> Result<CompletionChannel<D>> {
        let number = self.device().create_channel()?;
        Ok(CompletionChannel(unsafe { Owned::new(self, number, D::destroy_channel, ()) }))
    }

    /// Steers frames to raw-packet queue pairs. With several QPs, a hash of the IP addresses and
    /// ports (RSS) picks one, so that all frames of a connection reach the same QP.
    pub fn create_flow(&self, qps: &[&QueuePair<D>], rule: &FlowRule) -> Result<Flow<D>> {
        let handles = qps.iter().map(|qp| qp.0.handle_on(self)).collect::<Result<Vec<_>>>()?;
        let number = unsafe { self.device().create_flow(&handles, rule)? };
        let targets = qps.iter().map(|qp| qp.0.clone()).collect();
        Ok(Flow(unsafe { Owned::new(self, number, D::destroy_flow, targets) }))
    }
}

impl<D: Device> CompletionChannel<D> {
    /// Creates a completion queue whose events come here, through the given interrupt vector.
    pub fn create_cq(&self, entries: u32, vector: u32) -> Result<CompletionQueue<D>> {
        let context = &self.0.context;
        let cq = unsafe { context.device().create_cq(entries, Some(*self.0.handle()), vector)? };
        Ok(CompletionQueue(unsafe { Owned::new(context, cq, D::destroy_cq, Some(self.0.clone())) }))
    }

    /// Halts the CPU until an event comes, and returns the [number](CompletionQueue::number) of
    /// the queue that raised it; or `None` at the deadline.
    pub fn wait(&self, deadline: Cycles) -> Option<u32> {
        unsafe { self.0.device().wait_for_event(*self.0.handle(), deadline) }
    }
}

impl<D: Device> CompletionQueue<D> {
    /// The number that identifies this CQ in completion events.
    pub fn number(&self) -> u32 {
        unsafe { self.0.device().cq_number(self.0.handle()) }
    }

    /// Moves completions into `out` and returns how many. Never waits.
    #[inline(always)]
    pub fn poll(&self, out: &mut [Completion]) -> Result<usize> {
        unsafe { self.0.device().poll(self.0.handle(), out) }
    }

    /// Has the device note when each later completion comes, on [its clock](Context::device_clock).
    pub fn keep_timestamps(&self) -> Result<()> {
        unsafe { self.0.device().keep_timestamps(self.0.handle()) }
    }

    /// Takes the next completion with that time, if there is one.
    pub fn poll_with_timestamp(&self) -> Result<Option<(Completion, u64)>> {
        unsafe { self.0.device().poll_with_timestamp(self.0.handle()) }
    }

    /// Waits for the next completion. It fails with [`Error::Completion`] if that reports an error,
    /// and with [`Error::TimedOut`] at the deadline.
    pub fn wait(&self, deadline: Cycles) -> Result<Completion> {
        let mut found = [Completion::default()];
        while self.poll(&mut found)? == 0 {
            if self.0.context.now() >= deadline {
                return Err(Error::TimedOut);
            }
            self.0.context.idle(deadline);
        }
        found[0].result()
    }

    /// Arms the CQ to raise one event on the next completion. Completions that are already in the
    /// CQ raise none, so poll once more before waiting.
    pub fn request_notify(&self, notify: Notify) -> Result<()> {
        unsafe { self.0.device().request_notify(self.0.handle(), notify) }
    }
}

impl<D: Device> ProtectionDomain<D> {
    /// Creates a queue pair in RESET.
    pub fn create_qp(&self, config: &QpConfig<'_, D>) -> Result<QueuePair<D>> {
        let context = &self.0.context;
        if matches!(config.transport, Transport::DcInitiator | Transport::DcTarget) {
            context.require(Features::DC)?;
        }
        context.require(config.features)?;
        let spec = QpSpec {
            pd: *self.0.handle(),
            transport: config.transport,
            send_cq: config.send_cq.0.handle_on(context)?,
            receive_cq: config.receive_cq.0.handle_on(context)?,
            send: config.send,
            receive: config.receive,
            max_inline: config.max_inline,
            srq: config.srq.map(|srq| srq.0.handle_on(context)).transpose()?,
            xrc_domain: config.xrc_domain.map(|xrc| xrc.0.handle_on(context)).transpose()?.copied(),
            features: config.features,
        };
        let qp = unsafe { context.device().create_qp(&spec)? };
        let parents = QpParents {
            srq: config.srq.map(|srq| srq.0.clone()),
            _cqs: [config.send_cq.0.clone(), config.receive_cq.0.clone()],
            _pd: self.0.clone(),
            _xrc_domain: config.xrc_domain.map(|domain| domain.0.clone()),
        };
        Ok(QueuePair(unsafe { Owned::new(context, qp, D::destroy_qp, parents) }))
    }

    /// Creates a shared receive queue for RC, UC and UD queue pairs and DC targets.
    pub fn create_srq(&self, size: QueueSize) -> Result<SharedReceiveQueue<D>> {
        self.create_any_srq(size, None)
    }

    /// Creates a shared receive queue that XRC senders reach by its number.
    pub fn create_xrc_srq(
        &self,
        size: QueueSize,
        domain: &XrcDomain<D>,
        cq: &CompletionQueue<D>,
    ) -> Result<SharedReceiveQueue<D>> {
        self.create_any_srq(size, Some((domain.0.clone(), cq.0.clone())))
    }

    fn create_any_srq(
        &self,
        size: QueueSize,
        xrc_parents: XrcParents<D>,
    ) -> Result<SharedReceiveQueue<D>> {
        let context = &self.0.context;
        let xrc = match &xrc_parents {
            Some((domain, cq)) => Some((*domain.handle_on(context)?, cq.handle_on(context)?)),
            None => None,
        };
        let srq =
            unsafe { context.device().create_srq(&SrqSpec { pd: *self.0.handle(), size, xrc })? };
        let parents = (self.0.clone(), xrc_parents);
        Ok(SharedReceiveQueue(unsafe { Owned::new(context, srq, D::destroy_srq, parents) }))
    }
}

impl<D: Device> SharedReceiveQueue<D> {
    /// The number by which XRC senders name this queue.
    pub fn number(&self) -> u32 {
        unsafe { self.0.device().srq_number(self.0.handle()) }
    }

    /// Asks for one [event](crate::AsyncEvent::SrqLimit) when a message leaves fewer than `limit`
    /// receives. 0 asks for none.
    pub fn set_limit(&self, limit: u32) -> Result<()> {
        unsafe { self.0.device().set_srq_limit(self.0.handle(), limit) }
    }

    /// Posts receives. The iterator must not call into the device.
    #[inline]
    pub fn post_receive<'a>(
        &self,
        requests: impl IntoIterator<Item = ReceiveRequest<'a>>,
    ) -> Result<(), PostError> {
        unsafe { self.0.device().post_srq_receive(self.0.handle(), requests) }
    }
}

impl<D: Device> QueuePair<D> {
    /// The QP number, by which packets address this queue pair.
    pub fn number(&self) -> u32 {
        unsafe { self.0.device().qp_number(self.0.handle()) }
    }

    /// The current state.
    pub fn state(&self) -> QpState {
        unsafe { self.0.device().qp_state(self.0.handle()) }
    }

    /// The queue pair's current packet sequence numbers.
    pub fn sequence_numbers(&self) -> Result<SequenceNumbers> {
        unsafe { self.0.device().sequence_numbers(self.0.handle()) }
    }

    /// Returns the result that [`post_send`](Self::post_send) would give now, so that a list can be
    /// posted whole or not at all. On Linux it cannot check whether the queue has room.
    pub fn check_send<'a>(
        &self,
        requests: impl IntoIterator<Item = SendRequest<'a>>,
    ) -> Result<(), PostError> {
        unsafe { self.0.device().check_send(self.0.handle(), requests) }
    }

    /// Whether its receives come from a shared queue.
    pub fn has_srq(&self) -> bool {
        self.0.parents.srq.is_some()
    }

    /// Moves to another state. The move to RTR may wait for address resolution.
    pub fn modify(&self, transition: Transition) -> Result<()> {
        unsafe { self.0.device().modify_qp(self.0.handle(), &transition) }
    }

    /// Takes a UD queue pair from INIT to RTS, unless it is there already.
    pub fn start_datagrams(&self) -> Result<()> {
        if self.state() == QpState::ReadyToSend {
            return Ok(());
        }
        self.modify(Transition::ReadyToReceive(None))?;
        self.modify(Transition::ReadyToSend {
            psn: 0,
            retries: Retries::default(),
            max_outstanding_reads: 0,
        })
    }

    /// Asks the device to limit the rate at which this queue pair sends. Call it in INIT; packet
    /// pacing can also be changed later.
    pub fn limit_rate(&self, limit: RateLimit) -> Result<()> {
        unsafe { self.0.device().limit_rate(self.0.handle(), limit) }
    }

    /// Joins this UD queue pair to a multicast group. `lid` is the group's LID on InfiniBand
    /// (0xc000 or above), and unused on Ethernet. Senders need not join: they put the group in a
    /// path, and send to [`MULTICAST_QPN`](crate::MULTICAST_QPN).
    pub fn join(&self, gid: Gid, lid: u16) -> Result<Membership<D>> {
        if !gid.is_multicast() {
            return Err(Error::Invalid("a group's GID is in ff00::/8 or ::ffff:224.0.0.0/100"));
        }
        let number = unsafe { self.0.device().attach_multicast(self.0.handle(), gid, lid)? };
        Ok(Membership(unsafe {
            Owned::new(&self.0.context, number, D::detach_multicast, self.0.clone())
        }))
    }

    /// Posts a list of requests with one doorbell. The iterator must not call into the device.
    ///
    /// An unsignalled request may occupy its slot in the send queue until the completion of a later
    /// signalled request has been polled. So signal at least one request per queue depth.
    #[inline(always)]
    pub fn post_send<'a>(
        &self,
        requests: impl IntoIterator<Item = SendRequest<'a>>,
    ) -> Result<(), PostError> {
        unsafe { self.0.device().post_send(self.0.handle(), requests) }
    }

    /// Posts receives. The iterator must not call into the device.
    #[inline]
    pub fn post_receive<'a>(
        &self,
        requests: impl IntoIterator<Item = ReceiveRequest<'a>>,
    ) -> Result<(), PostError> {
        unsafe { self.0.device().post_receive(self.0.handle(), requests) }
    }
}
