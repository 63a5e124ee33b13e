//! One of two kinds of device, chosen at run time and still dispatched statically.

use alloc::string::String;
use alloc::vec::Vec;
use core::ptr::NonNull;

use super::{Provider, QpSpec, SrqSpec, WqeTemplate};
use crate::dmabuf::DmaBufRange;
use crate::fallible::reserved;
use crate::platform::{Clock, Cycles};
use crate::{
    Access, AsyncEvent, Completion, Counters, DeviceAttributes, DeviceClock, DeviceDetails, Error,
    Features, FlowRule, Gid, LinkRate, MemoryKeys, Notify, Path, PortAttributes, PostError,
    QpState, RateLimit, ReceiveRequest, Result, SendRequest, SequenceNumbers, Transition,
    WindowType,
};

/// One of two kinds of device, or a queue of such a device. Each call costs one predictable branch.
#[derive(Clone, Copy, Debug)]
pub enum Either<A, B> {
    /// The first kind.
    First(A),
    /// The second kind.
    Second(B),
}

/// Evaluates `$body` for whichever device `$either` holds. In the body, `$own!(queue)` unwraps a
/// queue to that device's handle, and `$wrap` wraps such a handle in an `Either`.
macro_rules! with_device {
    ($either:expr, |$device:ident, $own:ident, $wrap:ident| $body:expr) => {
        match $either {
            Either::First($device) => with_device!(@arm First, $own, $wrap, $body),
            Either::Second($device) => with_device!(@arm Second, $own, $wrap, $body),
        }
    };
    (@arm $side:ident, $own:ident, $wrap:ident, $body:expr) => {{
        #[allow(unused_macros, reason = "not every call has a queue")]
        macro_rules! $own {
            ($queue:expr) => {
                match $queue {
                    Either::$side(queue) => queue,
                    _ => unreachable!("a queue of another device"),
                }
            };
        }
        #[allow(unused_imports, reason = "not every call makes a queue")]
        use Either::$side as $wrap;
        $body
    }};
}

/// Methods that pass their arguments on. An argument in brackets is a queue.
macro_rules! forward {
    ($(fn $name:ident($($argument:ident: $kind:ty),*) $(-> $result:ty)?;)*) => {$(
        #[inline(always)]
        fn $name(&self, $($argument: $kind),*) $(-> $result)? {
            with_device!(self, |device, own, Wrap| device.$name($($argument),*))
        }
    )*};
    ($(unsafe fn $name:ident $(<$life:lifetime>)? ($([$queue:ident: $handle:ty])? $($argument:ident: $kind:ty),*) $(-> $result:ty)?;)*) => {$(
        #[inline(always)]
        unsafe fn $name $(<$life>)? (&self, $($queue: $handle,)? $($argument: $kind),*) $(-> $result)? {
            // SAFETY: the caller's promise.
            unsafe { with_device!(self, |device, own, Wrap| device.$name($(own!($queue),)? $($argument),*)) }
        }
    )*};
}

impl<A: Clock, B: Clock> Clock for Either<A, B> {
    forward! {
        fn now() -> Cycles;
        fn hz() -> u64;
    }
}

/// `Either` has no [connection service](Provider::connection_service), even if its devices have
/// one.
// SAFETY: every call is forwarded to the same device, which upholds the contract.
unsafe impl<A: Provider, B: Provider> Provider for Either<A, B> {
    type Cq = Either<A::Cq, B::Cq>;
    type Qp = Either<A::Qp, B::Qp>;
    type Srq = Either<A::Srq, B::Srq>;

    forward! {
        fn attributes() -> DeviceAttributes;
        fn details() -> Result<DeviceDetails>;
        fn link_rate(port: u8) -> Result<Option<LinkRate>>;
        fn features() -> Features;
        fn device_clock() -> Result<DeviceClock>;
        fn port(port: u8) -> Result<PortAttributes>;
        fn gid(port: u8, index: u8) -> Result<Option<Gid>>;
        fn counters() -> Option<Counters>;
        fn port_counters(port: u8) -> Vec<(String, u64)>;
        fn warnings() -> Vec<String>;
        fn async_event() -> Option<AsyncEvent>;
        fn failure() -> Option<Error>;
        fn create_pd() -> Result<u32>;
        fn create_xrc_domain() -> Result<u32>;
        fn create_channel() -> Result<u32>;
        fn progress();
        fn idle(deadline: Cycles);
        fn polls_per_idle() -> u32;
        fn halted_cycles() -> Option<Cycles>;
    }

    forward! {
        unsafe fn destroy_pd(pd: u32);
        unsafe fn destroy_xrc_domain(domain: u32);
        unsafe fn register(pd: u32, memory: NonNull<[u8]>, iova: u64, access: Access) -> Result<MemoryKeys>;
        unsafe fn register_dmabuf(pd: u32, range: DmaBufRange, iova: u64, access: Access) -> Result<MemoryKeys>;
        unsafe fn null_key(pd: u32) -> Result<u32>;
        unsafe fn deregister(keys: MemoryKeys);
        unsafe fn create_window(pd: u32, kind: WindowType) -> Result<u32>;
        unsafe fn destroy_window(key: u32);
        unsafe fn create_ah(pd: u32, path: &Path) -> Result<u32>;
        unsafe fn destroy_ah(handle: u32);
        unsafe fn destroy_channel(channel: u32);
        unsafe fn wait_for_event(channel: u32, deadline: Cycles) -> Option<u32>;
        unsafe fn destroy_cq([cq: Self::Cq]);
        unsafe fn cq_number([cq: &Self::Cq]) -> u32;
        unsafe fn poll([cq: &Self::Cq] out: &mut [Completion]) -> Result<usize>;
        unsafe fn request_notify([cq: &Self::Cq] notify: Notify) -> Result<()>;
        unsafe fn keep_timestamps([cq: &Self::Cq]) -> Result<()>;
        unsafe fn poll_with_timestamp([cq: &Self::Cq]) -> Result<Option<(Completion, u64)>>;
        unsafe fn destroy_srq([srq: Self::Srq]);
        unsafe fn set_srq_limit([srq: &Self::Srq] limit: u32) -> Result<()>;
        unsafe fn srq_number([srq: &Self::Srq]) -> u32;
        unsafe fn post_srq_receive<'a>([srq: &Self::Srq] requests: impl IntoIterator<Item = ReceiveRequest<'a>>) -> Result<(), PostError>;
        unsafe fn destroy_qp([qp: Self::Qp]);
        unsafe fn qp_number([qp: &Self::Qp]) -> u32;
        unsafe fn qp_state([qp: &Self::Qp]) -> QpState;
        unsafe fn sequence_numbers([qp: &Self::Qp]) -> Result<SequenceNumbers>;
        unsafe fn modify_qp([qp: &Self::Qp] transition: &Transition) -> Result<()>;
        unsafe fn limit_rate([qp: &Self::Qp] limit: RateLimit) -> Result<()>;
        unsafe fn post_send<'a>([qp: &Self::Qp] requests: impl IntoIterator<Item = SendRequest<'a>>) -> Result<(), PostError>;
        unsafe fn check_send<'a>([qp: &Self::Qp] requests: impl IntoIterator<Item = SendRequest<'a>>) -> Result<(), PostError>;
        unsafe fn post_receive<'a>([qp: &Self::Qp] requests: impl IntoIterator<Item = ReceiveRequest<'a>>) -> Result<(), PostError>;
        unsafe fn wqe_template([qp: &Self::Qp] request: &SendRequest<'_>) -> Option<WqeTemplate>;
        unsafe fn post_template([qp: &Self::Qp] template: &WqeTemplate) -> bool;
        unsafe fn destroy_flow(flow: u32);
        unsafe fn attach_multicast([qp: &Self::Qp] gid: Gid, lid: u16) -> Result<u32>;
        unsafe fn detach_multicast(membership: u32);
    }

    unsafe fn create_cq(
        &self,
        entries: u32,
        channel: Option<u32>,
        vector: u32,
    ) -> Result<Self::Cq> {
        with_device!(self, |device, own, Wrap| {
            // SAFETY: the caller's promise.
            unsafe { device.create_cq(entries, channel, vector).map(Wrap) }
        })
    }

    unsafe fn create_srq(&self, spec: &SrqSpec<'_, Self::Cq>) -> Result<Self::Srq> {
        with_device!(self, |device, own, Wrap| {
            let xrc = spec.xrc.map(|(domain, cq)| (domain, own!(cq)));
            // SAFETY: the caller's promise.
            unsafe { device.create_srq(&SrqSpec { pd: spec.pd, size: spec.size, xrc }).map(Wrap) }
        })
    }

    unsafe fn create_qp(&self, spec: &QpSpec<'_, Self::Cq, Self::Srq>) -> Result<Self::Qp> {
        with_device!(self, |device, own, Wrap| {
            let spec = QpSpec {
                pd: spec.pd,
                transport: spec.transport,
                send_cq: own!(spec.send_cq),
                receive_cq: own!(spec.receive_cq),
                send: spec.send,
                receive: spec.receive,
                max_inline: spec.max_inline,
                srq: spec.srq.map(|srq| own!(srq)),
                xrc_domain: spec.xrc_domain,
                features: spec.features,
            };
            // SAFETY: the caller's promise.
            unsafe { device.create_qp(&spec).map(Wrap) }
        })
    }

    unsafe fn create_flow(&self, qps: &[&Self::Qp], rule: &FlowRule) -> Result<u32> {
        with_device!(self, |device, own, Wrap| {
            let mut handles = reserved(qps.len())?;
            handles.extend(qps.iter().map(|&qp| own!(qp)));
            // SAFETY: the caller's promise.
            unsafe { device.create_flow(&handles, rule) }
        })
    }
}
