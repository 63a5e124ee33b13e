//! The verbs of a ConnectX card.

use alloc::collections::VecDeque;
use alloc::string::String;
use alloc::vec::Vec;
use core::ptr::NonNull;
use core::sync::atomic::Ordering::{Relaxed, Release};

use ibv_hermit::platform::Cycles;
use ibv_hermit::provider::{Provider, QpSpec, SrqSpec, WqeTemplate};
use ibv_hermit::{
    Access, AsyncEvent, Completion, Counters, DeviceAttributes, DeviceClock, DeviceDetails, Error,
    Features, FlowRule, Gid, LinkRate, MemoryKeys, Notify, Path, PortAttributes, PostError,
    QpState, RateLimit, ReceiveRequest, Result, SendRequest, SequenceNumbers, Transition,
    WindowType,
};
use ibv_hermit_hal::Platform;

use crate::firmware::Kind;
use crate::hca::{Link, check_port};
use crate::queues::Service;
use crate::{Bus, Cq, Mlx5, Qp, Srq};

/// `idle` polls the card's events only this often, so that a loop that spins on memory stays fast.
const IDLE_CALLS_PER_SERVICE: u8 = 64;

// SAFETY: the card checks every access against a key, which lists the pages of its region and no
// others. A key is destroyed before its memory is given back, or else the card's DMA is stopped.
unsafe impl<B: Bus> Provider for Mlx5<B> {
    type Cq = Cq;
    type Qp = Qp<B>;
    type Srq = Srq;

    fn attributes(&self) -> DeviceAttributes {
        self.hca.attributes()
    }

    fn details(&self) -> Result<DeviceDetails> {
        Ok(self.hca.details())
    }

    fn link_rate(&self, port: u8) -> Result<Option<LinkRate>> {
        check_port(port)?;
        self.hca.link_rate()
    }

    fn features(&self) -> Features {
        self.hca.capabilities.features()
    }

    fn port(&self, port: u8) -> Result<PortAttributes> {
        check_port(port)?;
        self.hca.port()
    }

    fn gid(&self, port: u8, index: u8) -> Result<Option<Gid>> {
        check_port(port)?;
        match &self.hca.link {
            Link::Ethernet(_) => {
                self.hca.require_roce()?;
                Ok(self.hca.roce_gid(index)?.map(|(gid, _)| gid))
            }
            Link::InfiniBand(_) => self.hca.infiniband_gid(index),
        }
    }

    fn counters(&self) -> Option<Counters> {
        self.hca.counters().ok()
    }

    fn port_counters(&self, _port: u8) -> Vec<(String, u64)> {
        self.hca.port_counters()
    }

    fn warnings(&self) -> Vec<String> {
        self.hca.base.take_warnings()
    }

    fn async_event(&self) -> Option<AsyncEvent> {
        self.serve();
        self.hca.firmware().listeners.unread.pop_front()
    }

    fn failure(&self) -> Option<Error> {
        self.hca.base.failure()
    }

    fn create_pd(&self) -> Result<u32> {
        self.hca.create_pd()
    }

    unsafe fn destroy_pd(&self, pd: u32) {
        self.hca.firmware().destroy(&Kind::PD, pd);
    }

    fn create_xrc_domain(&self) -> Result<u32> {
        self.hca.create_xrc_domain()
    }

    unsafe fn destroy_xrc_domain(&self, domain: u32) {
        self.hca.firmware().destroy(&Kind::XRC_DOMAIN, domain);
    }

    unsafe fn register(
        &self,
        pd: u32,
        memory: NonNull<[u8]>,
        iova: u64,
        access: Access,
    ) -> Result<MemoryKeys> {
        // SAFETY: the caller's promise.
        let key = unsafe { self.hca.register(pd, memory, iova, access)? };
        Ok(MemoryKeys { local: key, remote: key })
    }

    unsafe fn null_key(&self, _pd: u32) -> Result<u32> {
        self.hca.null_key()
    }

    unsafe fn deregister(&self, keys: MemoryKeys) {
        self.hca.deregister(keys.local);
    }

    unsafe fn create_window(&self, pd: u32, kind: WindowType) -> Result<u32> {
        self.hca.create_window(pd, kind)
    }

    unsafe fn destroy_window(&self, key: u32) {
        self.hca.deregister(key);
    }

    unsafe fn create_ah(&self, pd: u32, path: &Path) -> Result<u32> {
        self.hca.create_ah(pd, &self.route(path)?)
    }

    unsafe fn destroy_ah(&self, handle: u32) {
        self.hca.lock(&self.hca.addresses).remove(handle);
        self.hca.destroyed_addresses.fetch_add(1, Release);
    }

    fn create_channel(&self) -> Result<u32> {
        let channels = &mut self.hca.firmware().listeners.channels;
        let number = channels.last_key_value().map_or(0, |(last, _)| last + 1);
        channels.insert(number, VecDeque::new());
        Ok(number)
    }

    unsafe fn destroy_channel(&self, channel: u32) {
        self.hca.firmware().listeners.channels.remove(&channel);
    }

    unsafe fn wait_for_event(&self, channel: u32, deadline: Cycles) -> Option<u32> {
        self.halt_until(deadline, || {
            self.hca.firmware().listeners.channels.get_mut(&channel)?.pop_front()
        })
    }

    unsafe fn create_cq(&self, entries: u32, channel: Option<u32>, vector: u32) -> Result<Cq> {
        Error::check_limit("completion vector", vector.into(), 0)?;
        self.hca.create_cq(entries, channel)
    }

    unsafe fn destroy_cq(&self, cq: Cq) {
        self.hca.destroy_cq(&cq);
    }

    unsafe fn cq_number(&self, cq: &Cq) -> u32 {
        cq.0.number
    }

    #[inline(always)]
    unsafe fn poll(&self, cq: &Cq, out: &mut [Completion]) -> Result<usize> {
        self.take_completions(cq, out)
    }

    fn device_clock(&self) -> Result<DeviceClock> {
        self.hca.device_clock()
    }

    unsafe fn poll_with_timestamp(&self, cq: &Cq) -> Result<Option<(Completion, u64)>> {
        let (mut found, mut time) = ([Completion::default()], 0);
        let count = self.hca.poll_entries(cq, &mut found, |cqe| time = cqe.timestamp())?;
        Ok((count == 1).then_some((found[0], time)))
    }

    unsafe fn request_notify(&self, cq: &Cq, notify: Notify) -> Result<()> {
        let mut firmware = self.hca.firmware();
        firmware.serve();
        self.failure().map_or(Ok(()), Err)?;
        self.hca.arm_cq(cq, notify);
        Ok(())
    }

    unsafe fn create_srq(&self, spec: &SrqSpec<'_, Cq>) -> Result<Srq> {
        self.hca.create_srq(spec)
    }

    unsafe fn destroy_srq(&self, srq: Srq) {
        self.hca.destroy_srq(&srq);
    }

    unsafe fn set_srq_limit(&self, srq: &Srq, limit: u32) -> Result<()> {
        self.hca.set_srq_limit(srq, limit)
    }

    unsafe fn srq_number(&self, srq: &Srq) -> u32 {
        srq.number
    }

    #[inline]
    unsafe fn post_srq_receive<'a>(
        &self,
        srq: &Srq,
        requests: impl IntoIterator<Item = ReceiveRequest<'a>>,
    ) -> Result<(), PostError> {
        self.hca.post_srq_receive(srq, requests)
    }

    unsafe fn create_qp(&self, spec: &QpSpec<'_, Cq, Srq>) -> Result<Qp<B>> {
        let service = self.hca.service_for(spec.transport)?;
        if service == Service::Raw {
            self.hca.ethernet()?.note_raw_user();
        }
        self.hca.create_qp(service, spec)
    }

    unsafe fn destroy_qp(&self, qp: Qp<B>) {
        self.hca.destroy_qp(&qp);
    }

    unsafe fn qp_number(&self, qp: &Qp<B>) -> u32 {
        qp.number()
    }

    unsafe fn qp_state(&self, qp: &Qp<B>) -> QpState {
        self.hca.qp_state(qp)
    }

    unsafe fn sequence_numbers(&self, qp: &Qp<B>) -> Result<SequenceNumbers> {
        self.hca.sequence_numbers(qp)
    }

    unsafe fn check_send<'a>(
        &self,
        qp: &Qp<B>,
        requests: impl IntoIterator<Item = SendRequest<'a>>,
    ) -> Result<(), PostError> {
        self.hca.check_send(qp, requests)
    }

    unsafe fn modify_qp(&self, qp: &Qp<B>, transition: &Transition) -> Result<()> {
        let route = match transition {
            Transition::ReadyToReceive(Some(peer)) => Some(self.route(&peer.path)?),
            Transition::ReadyForDc(settings) => Some(self.hca.local_route(&settings.path)?),
            Transition::ReadyToSend { .. } if qp.service == Service::Raw => {
                self.await_link().map(|()| None)?
            }
            _ => None,
        };
        self.hca.modify_qp(qp, transition, route.as_ref())
    }

    unsafe fn limit_rate(&self, qp: &Qp<B>, limit: RateLimit) -> Result<()> {
        self.hca.limit_rate(qp, limit)
    }

    #[inline(always)]
    unsafe fn post_send<'a>(
        &self,
        qp: &Qp<B>,
        requests: impl IntoIterator<Item = SendRequest<'a>>,
    ) -> Result<(), PostError> {
        self.post(qp, requests)
    }

    unsafe fn wqe_template(&self, qp: &Qp<B>, request: &SendRequest<'_>) -> Option<WqeTemplate> {
        self.hca.wqe_template(qp, request)
    }

    #[inline(always)]
    unsafe fn post_template(&self, qp: &Qp<B>, template: &WqeTemplate) -> bool {
        // SAFETY: the caller's promise.
        unsafe { qp.post_template(template) }
    }

    #[inline(always)]
    unsafe fn post_receive<'a>(
        &self,
        qp: &Qp<B>,
        requests: impl IntoIterator<Item = ReceiveRequest<'a>>,
    ) -> Result<(), PostError> {
        self.hca.post_receive(qp, requests)
    }

    unsafe fn create_flow(&self, qps: &[&Qp<B>], rule: &FlowRule) -> Result<u32> {
        let flow = self.hca.create_flow(qps, rule)?;
        Ok(self.hca.lock(&self.flows).insert(flow))
    }

    unsafe fn destroy_flow(&self, number: u32) {
        let mut flows = self.hca.lock(&self.flows);
        flows.get_mut(number).into_iter().for_each(|flow| self.hca.destroy_flow(*flow));
        flows.remove(number);
    }

    unsafe fn attach_multicast(&self, qp: &Qp<B>, gid: Gid, lid: u16) -> Result<u32> {
        self.attach(qp, gid, lid)
    }

    unsafe fn detach_multicast(&self, membership: u32) {
        self.detach(membership);
    }

    fn progress(&self) {
        self.serve();
    }

    fn polls_per_idle(&self) -> u32 {
        B::POLLS_PER_IDLE
    }

    fn halted_cycles(&self) -> Option<Cycles> {
        Some(self.hca.platform.halted_cycles())
    }

    #[inline]
    fn idle(&self, _deadline: Cycles) {
        // Racing threads may lose an increment, which does no harm.
        let calls = self.idle_calls.load(Relaxed).wrapping_add(1);
        self.idle_calls.store(calls, Relaxed);
        if calls.is_multiple_of(IDLE_CALLS_PER_SERVICE) {
            self.serve();
        }
    }
}
