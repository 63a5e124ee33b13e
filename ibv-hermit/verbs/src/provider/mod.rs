//! What a device implements, and helpers for its author. Programs need none of this.

mod connection_service;
mod either;
mod handles;
pub mod memory;

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;
use core::ptr::NonNull;

pub use self::connection_service::ConnectionService;
pub use self::either::Either;
pub use self::handles::{HandleTable, NO_SUCH_ADDRESS_HANDLE};
use crate::dmabuf::{self, DmaBufRange};
use crate::platform::{Clock, Cycles};
use crate::{
    Access, AsyncEvent, Completion, Counters, DeviceAttributes, DeviceClock, DeviceDetails, Error,
    Features, FlowRule, Gid, LinkRate, MemoryKeys, Notify, Path, PortAttributes, PostError,
    QpState, QueueSize, RateLimit, ReceiveRequest, Result, SendRequest, SequenceNumbers,
    Transition, Transport, WindowType,
};

/// [`Provider::polls_per_idle`] of a card. That many polls take some microseconds.
pub const POLLS_PER_IDLE_OF_A_CARD: u32 = 4096;

/// A [`QpConfig`](crate::QpConfig) with each object replaced by the device's handle for it.
#[expect(missing_docs, reason = "the fields are those of QpConfig")]
#[derive(Debug)]
pub struct QpSpec<'a, Cq, Srq> {
    pub pd: u32,
    pub transport: Transport,
    pub send_cq: &'a Cq,
    pub receive_cq: &'a Cq,
    pub send: QueueSize,
    pub receive: QueueSize,
    pub max_inline: u32,
    pub srq: Option<&'a Srq>,
    pub xrc_domain: Option<u32>,
    pub features: Features,
}

/// The settings of a new shared receive queue.
#[derive(Debug)]
pub struct SrqSpec<'a, Cq> {
    /// The protection domain of its buffers.
    pub pd: u32,
    /// Its size.
    pub size: QueueSize,
    /// For XRC: the XRC domain, and the CQ that gets the SRQ's completions.
    pub xrc: Option<(u32, &'a Cq)>,
}

/// What a device keeps of a [`PreparedSend`](crate::PreparedSend).
#[derive(Clone, Copy, Debug)]
#[repr(C, align(16))]
pub struct WqeTemplate {
    /// The request in the card's format.
    pub wqe: [u8; 64],
    /// What a poll is to report for it.
    pub completion: Completion,
    /// The device's own code for the kind of operation. With 0 the template is empty.
    pub class: u8,
    /// Where `wqe` has the inline payload; 0 if it has none.
    pub inline_offset: u8,
}

impl Default for WqeTemplate {
    fn default() -> Self {
        Self { wqe: [0; 64], completion: Completion::default(), class: 0, inline_offset: 0 }
    }
}

/// The implementation of an RDMA device. Programs reach it through a [`Context`](crate::Context).
///
/// The queues on the data path are associated types, so that a driver can keep their rings in the
/// handle itself. Every other object is a number. `tests/conformance` checks each provider against
/// the rules that the methods state.
///
/// # Safety
/// The device touches only memory that is registered at that moment, and only as the region's
/// keys, bounds and access rights allow, whatever requests and packets it is given. Where the CPU
/// does that, it uses [`memory`].
///
/// The callers of the unsafe methods promise in turn:
/// - Every handle and number that they pass comes from this device and has not been destroyed.
///   Those inside a work request are the exception; the device checks them.
/// - An object is destroyed only after all that were made from it.
/// - A queue is never dropped: it goes to its `destroy` method, or is leaked.
#[expect(clippy::missing_safety_doc, reason = "the methods share the contract above")]
pub unsafe trait Provider: Clock {
    /// A completion queue.
    type Cq;
    /// A queue pair.
    type Qp;
    /// A shared receive queue.
    type Srq;

    /// The device's identity and limits.
    fn attributes(&self) -> DeviceAttributes;
    /// The device's vendor, and the limits that `attributes` leaves out.
    fn details(&self) -> Result<DeviceDetails>;
    /// The device's optional features.
    fn features(&self) -> Features;
    /// A port's state and limits.
    fn port(&self, port: u8) -> Result<PortAttributes>;
    /// The rate of a port's link, if it has one.
    fn link_rate(&self, _port: u8) -> Result<Option<LinkRate>> {
        Ok(None)
    }
    /// An entry of a port's GID table; `None` if it is empty.
    fn gid(&self, port: u8, index: u8) -> Result<Option<Gid>>;
    /// Packet counts, if the device keeps them.
    fn counters(&self) -> Option<Counters>;
    /// As [`Context::port_counters`](crate::Context::port_counters).
    fn port_counters(&self, _port: u8) -> Vec<(String, u64)> {
        let named = self.counters().into_iter().flat_map(Counters::named);
        named.map(|(name, count)| (name.into(), count)).collect()
    }
    /// As [`Context::warnings`](crate::Context::warnings).
    fn warnings(&self) -> Vec<String> {
        Vec::new()
    }
    /// Takes the oldest asynchronous event.
    fn async_event(&self) -> Option<AsyncEvent>;
    /// Why the device has failed as a whole, if it has.
    fn failure(&self) -> Option<Error> {
        None
    }
    /// The system's connection manager for a port's GID, if programs cannot have QP1 themselves.
    fn connection_service(
        &self,
        _port: u8,
        _gid_index: u8,
    ) -> Option<Result<Box<dyn ConnectionService<Self>>>>
    where
        Self: Sized,
    {
        None
    }

    /// Creates a protection domain.
    fn create_pd(&self) -> Result<u32>;
    /// Destroys a protection domain.
    unsafe fn destroy_pd(&self, pd: u32);
    /// Creates an XRC domain.
    fn create_xrc_domain(&self) -> Result<u32>;
    /// Destroys an XRC domain.
    unsafe fn destroy_xrc_domain(&self, domain: u32);

    /// Registers memory. Requests and packets address its first byte as `iova`.
    ///
    /// # Safety
    /// Also, the memory stays valid, and no Rust reference points into it, until it is deregistered.
    unsafe fn register(
        &self,
        pd: u32,
        memory: NonNull<[u8]>,
        iova: u64,
        access: Access,
    ) -> Result<MemoryKeys>;
    /// Registers a range of a [dma-buf](crate::dmabuf).
    ///
    /// # Safety
    /// Also, the dma-buf lives, and no Rust reference points into the range, until it is deregistered.
    unsafe fn register_dmabuf(
        &self,
        pd: u32,
        range: DmaBufRange,
        iova: u64,
        access: Access,
    ) -> Result<MemoryKeys> {
        let memory = dmabuf::exported(range.handle, range.offset, range.len)?;
        // SAFETY: the caller's promise.
        unsafe { self.register(pd, memory, iova, access) }
    }
    /// As [`ProtectionDomain::null_key`](crate::ProtectionDomain::null_key).
    unsafe fn null_key(&self, _pd: u32) -> Result<u32> {
        Err(Error::Lacks { device: self.attributes().name, feature: "null regions" })
    }
    /// Ends all access through these keys.
    unsafe fn deregister(&self, keys: MemoryKeys);

    /// Creates a window and returns its key. The device has [`Features::WINDOWS`].
    unsafe fn create_window(&self, _pd: u32, _kind: WindowType) -> Result<u32> {
        Err(Features::WINDOWS.lacking_in(self.attributes().name))
    }

    /// Destroys the window that had this key at first.
    unsafe fn destroy_window(&self, _key: u32) {}

    /// Creates an address handle, which may wait for address resolution. Its number is never given
    /// out again, since programs can keep it; see [`HandleTable`].
    unsafe fn create_ah(&self, pd: u32, path: &Path) -> Result<u32>;
    /// Destroys an address handle.
    unsafe fn destroy_ah(&self, handle: u32);

    /// Creates a completion channel.
    fn create_channel(&self) -> Result<u32>;
    /// Destroys a completion channel.
    unsafe fn destroy_channel(&self, channel: u32);
    /// Halts the CPU until the channel has an event, and returns the number of the completion
    /// queue that raised it; or `None` at the deadline.
    unsafe fn wait_for_event(&self, channel: u32, deadline: Cycles) -> Option<u32>;

    /// Creates a completion queue, whose events go to a channel through an interrupt vector.
    unsafe fn create_cq(&self, entries: u32, channel: Option<u32>, vector: u32)
    -> Result<Self::Cq>;
    /// Destroys a completion queue.
    unsafe fn destroy_cq(&self, cq: Self::Cq);
    /// The number that identifies the CQ in completion events.
    unsafe fn cq_number(&self, cq: &Self::Cq) -> u32;
    /// Moves completions into `out` and returns how many.
    unsafe fn poll(&self, cq: &Self::Cq, out: &mut [Completion]) -> Result<usize>;
    /// Reads the clock of timestamps.
    fn device_clock(&self) -> Result<DeviceClock> {
        Err(Error::Lacks { device: self.attributes().name, feature: "timestamps" })
    }

    /// Has a CQ keep the time of each later completion.
    unsafe fn keep_timestamps(&self, _cq: &Self::Cq) -> Result<()> {
        self.device_clock().map(drop)
    }

    /// Takes the next completion of such a CQ, with its time.
    unsafe fn poll_with_timestamp(&self, _cq: &Self::Cq) -> Result<Option<(Completion, u64)>> {
        self.device_clock().map(|_| None)
    }

    /// Arms the CQ to raise one completion event.
    unsafe fn request_notify(&self, cq: &Self::Cq, notify: Notify) -> Result<()>;

    /// Creates a shared receive queue.
    unsafe fn create_srq(&self, spec: &SrqSpec<'_, Self::Cq>) -> Result<Self::Srq>;
    /// Destroys a shared receive queue.
    unsafe fn destroy_srq(&self, srq: Self::Srq);
    /// The number by which XRC senders name the queue.
    unsafe fn srq_number(&self, srq: &Self::Srq) -> u32;
    /// As [`SharedReceiveQueue::set_limit`](crate::SharedReceiveQueue::set_limit).
    unsafe fn set_srq_limit(&self, _srq: &Self::Srq, _limit: u32) -> Result<()> {
        Err(Error::Lacks { device: self.attributes().name, feature: "SRQ limits" })
    }

    /// Posts to a shared receive queue.
    unsafe fn post_srq_receive<'a>(
        &self,
        srq: &Self::Srq,
        requests: impl IntoIterator<Item = ReceiveRequest<'a>>,
    ) -> Result<(), PostError>;

    /// Creates a queue pair in RESET. The device has the features that `spec` names.
    unsafe fn create_qp(&self, spec: &QpSpec<'_, Self::Cq, Self::Srq>) -> Result<Self::Qp>;
    /// Destroys a queue pair.
    unsafe fn destroy_qp(&self, qp: Self::Qp);
    /// The QP number, by which packets address the queue pair.
    unsafe fn qp_number(&self, qp: &Self::Qp) -> u32;
    /// The queue pair's state.
    unsafe fn qp_state(&self, qp: &Self::Qp) -> QpState;
    /// The queue pair's current packet sequence numbers.
    unsafe fn sequence_numbers(&self, qp: &Self::Qp) -> Result<SequenceNumbers>;
    /// Moves the queue pair to another state. This may wait for address resolution.
    unsafe fn modify_qp(&self, qp: &Self::Qp, transition: &Transition) -> Result<()>;
    /// Limits the rate at which the queue pair sends.
    unsafe fn limit_rate(&self, _qp: &Self::Qp, limit: RateLimit) -> Result<()> {
        Err(limit.feature().lacking_in(self.attributes().name))
    }
    /// Posts to the send queue, with one doorbell for the whole list. It refuses a request whose
    /// address handle has been destroyed, or belongs to another protection domain.
    unsafe fn post_send<'a>(
        &self,
        qp: &Self::Qp,
        requests: impl IntoIterator<Item = SendRequest<'a>>,
    ) -> Result<(), PostError>;
    /// Returns the result that [`post_send`](Self::post_send) would give now, but posts nothing.
    unsafe fn check_send<'a>(
        &self,
        qp: &Self::Qp,
        requests: impl IntoIterator<Item = SendRequest<'a>>,
    ) -> Result<(), PostError>;
    /// Encodes a request for [`post_template`](Self::post_template), if the device has such a way.
    unsafe fn wqe_template(
        &self,
        _qp: &Self::Qp,
        _request: &SendRequest<'_>,
    ) -> Option<WqeTemplate> {
        None
    }
    /// Posts a copy of the template. Returns false if the request must go through
    /// [`post_send`](Self::post_send) instead, which also names any error.
    ///
    /// # Safety
    /// Also, the template is empty, or was made for this queue pair and has at most another payload.
    #[inline(always)]
    unsafe fn post_template(&self, _qp: &Self::Qp, _template: &WqeTemplate) -> bool {
        false
    }
    /// Posts to the receive queue.
    unsafe fn post_receive<'a>(
        &self,
        qp: &Self::Qp,
        requests: impl IntoIterator<Item = ReceiveRequest<'a>>,
    ) -> Result<(), PostError>;

    /// Steers frames to raw-packet queue pairs, spread over them by a hash of their addresses.
    unsafe fn create_flow(&self, qps: &[&Self::Qp], rule: &FlowRule) -> Result<u32>;
    /// Destroys a flow.
    unsafe fn destroy_flow(&self, flow: u32);

    /// Lets a UD queue pair receive a group's datagrams, and returns a number for that membership.
    /// The GID [is a group's](Gid::is_multicast).
    unsafe fn attach_multicast(&self, qp: &Self::Qp, gid: Gid, lid: u16) -> Result<u32>;
    /// Ends a membership.
    unsafe fn detach_multicast(&self, membership: u32);

    /// Does all pending work, without blocking. For a hardware device that is only ARP, TCP and the
    /// requests of its firmware.
    fn progress(&self);
    /// Returns when a completion or a remote write may have arrived since the last call, or at the
    /// deadline, or earlier. A hardware device returns at once, because a plain RDMA write raises
    /// no interrupt.
    fn idle(&self, deadline: Cycles);
    /// As [`Context::polls_per_idle`](crate::Context::polls_per_idle).
    fn polls_per_idle(&self) -> u32 {
        0
    }
    /// The cycles for which the calling CPU has not run the program, if the system knows them.
    fn halted_cycles(&self) -> Option<Cycles>;
}
