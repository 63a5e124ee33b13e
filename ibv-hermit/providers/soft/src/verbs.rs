//! The verbs of the software device.

use core::ptr::NonNull;
use core::sync::atomic::Ordering::Relaxed;

use ibv_hermit::platform::{Clock, Cycles, IdlePolicy};
use ibv_hermit::provider::{HandleTable, Provider, QpSpec, SrqSpec};
use ibv_hermit::{
    Access, AsyncEvent, Completion, Counters, DeviceAttributes, DeviceClock, DeviceDetails, Error,
    Features, FlowRule, Gid, LinkLayer, Mac, MemoryKeys, Notify, Path, PortAttributes, PostError,
    QpState, ReceiveRequest, Result, SendRequest, SequenceNumbers, Transition, WindowType,
};
use ibv_hermit_hal::Platform;
use ibv_hermit_hal::ethernet::Nic;
use ibv_hermit_roce::{Config, check_port, limits};

use crate::{DataPath, SoftDevice};

// SAFETY: only the engine touches registered memory, and it checks every access against the key.
unsafe impl<N: Nic, P: Platform, T: DataPath> Provider for SoftDevice<N, P, T> {
    type Cq = u32;
    type Qp = u32;
    type Srq = u32;

    fn attributes(&self) -> DeviceAttributes {
        DeviceAttributes {
            name: T::NAME,
            ports: 1,
            max_qp: limits::QUEUE_PAIRS,
            max_queue_depth: limits::QUEUE_DEPTH,
            max_sge: limits::SGES,
            max_inline: limits::INLINE,
            max_cqe: limits::COMPLETIONS,
            max_outstanding_reads: limits::OUTSTANDING_READS,
            completion_vectors: 1,
        }
    }

    fn details(&self) -> Result<DeviceDetails> {
        Ok(DeviceDetails {
            vendor_id: 0,
            part_id: 0,
            firmware: env!("CARGO_PKG_VERSION").into(),
            max_region_size: u64::MAX,
            max_regions: limits::REGIONS,
            max_pds: u32::MAX,
            max_cqs: u32::MAX,
            max_srqs: if T::HAS_ALL_TRANSPORTS { u32::MAX } else { 0 },
            max_address_handles: HandleTable::<()>::CAPACITY,
            max_groups: if T::HAS_ALL_TRANSPORTS { u32::MAX } else { 0 },
            max_group_members: if T::HAS_ALL_TRANSPORTS { limits::QUEUE_PAIRS } else { 0 },
            has_xrc: T::HAS_ALL_TRANSPORTS,
            has_atomics: true,
        })
    }

    fn port(&self, number: u8) -> Result<PortAttributes> {
        check_port(number)?;
        let port = self.lock();
        Ok(PortAttributes {
            active: port.nic.link_up(),
            link_layer: LinkLayer::Ethernet,
            active_mtu: port.engine.config().active_mtu()?,
            max_message: limits::MESSAGE,
            gid_table_len: Config::IPV6_GID_INDEX + 1,
            lid: 0,
            mac: port.nic.mac(),
            ethernet_mtu: port.nic.mtu(),
        })
    }

    fn gid(&self, port: u8, index: u8) -> Result<Option<Gid>> {
        check_port(port)?;
        Error::check_limit("GID index", index.into(), Config::IPV6_GID_INDEX.into())?;
        Ok(self.lock().engine.gid(index))
    }

    fn features(&self) -> Features {
        if T::HAS_ALL_TRANSPORTS {
            Features::MULTICAST | Features::WINDOWS
        } else {
            Features::empty()
        }
    }

    fn counters(&self) -> Option<Counters> {
        Some(self.lock().counters())
    }

    fn async_event(&self) -> Option<AsyncEvent> {
        self.lock().engine.completions().async_event()
    }

    fn create_pd(&self) -> Result<u32> {
        self.lock().engine.create_domain()
    }

    /// Nothing to free: a PD is only a number, which is never reused.
    unsafe fn destroy_pd(&self, _pd: u32) {}

    fn create_xrc_domain(&self) -> Result<u32> {
        self.create_pd()
    }

    unsafe fn destroy_xrc_domain(&self, _domain: u32) {}

    unsafe fn register(
        &self,
        pd: u32,
        memory: NonNull<[u8]>,
        iova: u64,
        access: Access,
    ) -> Result<MemoryKeys> {
        // SAFETY: the caller promises what the engine asks.
        unsafe { self.lock().engine.register(pd, memory, iova, access) }
    }

    unsafe fn deregister(&self, keys: MemoryKeys) {
        self.lock().engine.deregister(keys);
    }

    unsafe fn create_window(&self, pd: u32, kind: WindowType) -> Result<u32> {
        self.lock().engine.create_window(pd, kind)
    }

    unsafe fn destroy_window(&self, key: u32) {
        self.lock().engine.deregister(MemoryKeys { local: key, remote: key });
    }

    unsafe fn create_ah(&self, pd: u32, path: &Path) -> Result<u32> {
        let next_hop = self.resolve(path)?;
        self.lock().engine.create_ah(pd, path, next_hop)
    }

    unsafe fn destroy_ah(&self, handle: u32) {
        self.lock().engine.destroy_ah(handle);
    }

    fn create_channel(&self) -> Result<u32> {
        Ok(self.lock().engine.completions().create_channel())
    }

    unsafe fn destroy_channel(&self, channel: u32) {
        self.lock().engine.completions().destroy_channel(channel);
    }

    unsafe fn wait_for_event(&self, channel: u32, deadline: Cycles) -> Option<u32> {
        self.count_as_halted(|| {
            self.run_until(deadline, IdlePolicy::Halt, |port| {
                port.engine.completions().event(channel)
            })
        })
    }

    unsafe fn create_cq(&self, entries: u32, channel: Option<u32>, vector: u32) -> Result<u32> {
        Error::check_limit("completion vector", vector.into(), 0)?;
        self.lock().engine.completions().create(entries, channel)
    }

    unsafe fn destroy_cq(&self, cq: u32) {
        self.lock().engine.completions().destroy(cq);
    }

    unsafe fn cq_number(&self, cq: &u32) -> u32 {
        *cq
    }

    #[inline]
    unsafe fn poll(&self, cq: &u32, out: &mut [Completion]) -> Result<usize> {
        let mut port = self.lock();
        let mut found = port.engine.completions().poll(*cq, out)?;
        if found == 0 {
            port.progress(self.now());
            found = port.engine.completions().poll(*cq, out)?;
        }
        if port.activity.has_threads() {
            port.note_poll(found > 0, || self.now());
        }
        Ok(found)
    }

    fn device_clock(&self) -> Result<DeviceClock> {
        Ok(DeviceClock { ticks: self.now(), khz: self.hz() / 1000 })
    }

    unsafe fn keep_timestamps(&self, cq: &u32) -> Result<()> {
        self.lock().engine.completions().keep_timestamps(*cq)
    }

    unsafe fn poll_with_timestamp(&self, cq: &u32) -> Result<Option<(Completion, u64)>> {
        // SAFETY: the caller's promise.
        unsafe { self.poll(cq, &mut [])? };
        self.lock().engine.completions().poll_with_timestamp(*cq)
    }

    unsafe fn request_notify(&self, cq: &u32, notify: Notify) -> Result<()> {
        self.lock().engine.completions().request_notify(*cq, notify)
    }

    unsafe fn create_srq(&self, spec: &SrqSpec<'_, u32>) -> Result<u32> {
        self.lock().engine.create_srq(spec)
    }

    unsafe fn destroy_srq(&self, srq: u32) {
        self.lock().engine.destroy_srq(srq);
    }

    unsafe fn set_srq_limit(&self, srq: &u32, limit: u32) -> Result<()> {
        self.lock().engine.set_srq_limit(*srq, limit)
    }

    unsafe fn srq_number(&self, srq: &u32) -> u32 {
        *srq
    }

    #[inline]
    unsafe fn post_srq_receive<'a>(
        &self,
        srq: &u32,
        requests: impl IntoIterator<Item = ReceiveRequest<'a>>,
    ) -> Result<(), PostError> {
        self.lock().engine.post_srq_receive(*srq, requests)
    }

    unsafe fn create_qp(&self, spec: &QpSpec<'_, u32, u32>) -> Result<u32> {
        let port = &mut *self.lock();
        port.data_path.create_qp(&mut port.engine, spec)
    }

    unsafe fn destroy_qp(&self, qp: u32) {
        let port = &mut *self.lock();
        // The peer may still be owed the ACK for what this queue pair received last.
        port.transmit(self.now());
        port.data_path.destroy_qp(&mut port.engine, qp);
    }

    unsafe fn qp_number(&self, qp: &u32) -> u32 {
        self.lock().engine.qp_number(*qp)
    }

    unsafe fn qp_state(&self, qp: &u32) -> QpState {
        self.lock().engine.qp_state(*qp)
    }

    unsafe fn sequence_numbers(&self, qp: &u32) -> Result<SequenceNumbers> {
        let engine = &self.lock().engine;
        Ok(SequenceNumbers {
            send: engine.next_psn(*qp).value(),
            receive: engine.expected_psn(*qp).value(),
        })
    }

    unsafe fn check_send<'a>(
        &self,
        qp: &u32,
        requests: impl IntoIterator<Item = SendRequest<'a>>,
    ) -> Result<(), PostError> {
        self.lock().engine.check_send(*qp, requests)
    }

    unsafe fn modify_qp(&self, qp: &u32, transition: &Transition) -> Result<()> {
        self.lock().engine.qp_state(*qp).after(transition)?;
        let next_hop = match transition {
            Transition::ReadyToReceive(Some(peer)) => self.resolve(&peer.path)?,
            _ => Mac::default(),
        };
        let mut port = self.lock();
        port.transmit(self.now());
        let own = port.nic.mac();
        if let Transition::ReadyToReceive(Some(peer)) = transition {
            port.data_path.connect(peer, own, next_hop);
        }
        port.engine.modify_qp(*qp, transition, next_hop)
    }

    #[inline]
    unsafe fn post_send<'a>(
        &self,
        qp: &u32,
        requests: impl IntoIterator<Item = SendRequest<'a>>,
    ) -> Result<(), PostError> {
        let port = &mut *self.lock();
        let posted = port.data_path.post_send(&mut port.engine, *qp, requests);
        port.after_post(self.now());
        posted
    }

    #[inline]
    unsafe fn post_receive<'a>(
        &self,
        qp: &u32,
        requests: impl IntoIterator<Item = ReceiveRequest<'a>>,
    ) -> Result<(), PostError> {
        let port = &mut *self.lock();
        port.data_path.post_receive(&mut port.engine, *qp, requests)
    }

    unsafe fn attach_multicast(&self, qp: &u32, gid: Gid, _lid: u16) -> Result<u32> {
        let mut port = self.lock();
        port.nic.enable()?;
        let membership = port.engine.attach(*qp, gid)?;
        port.nic.join(Mac::of_group(gid.to_ip()));
        port.stack.join(gid);
        // Send the membership report now, so that switches know before the peer starts to send.
        port.progress(self.now());
        Ok(membership)
    }

    unsafe fn detach_multicast(&self, membership: u32) {
        let mut port = self.lock();
        let gid = port.engine.detach(membership);
        port.nic.leave(Mac::of_group(gid.to_ip()));
        port.stack.leave(gid);
    }

    unsafe fn create_flow(&self, qps: &[&u32], rule: &FlowRule) -> Result<u32> {
        self.lock().engine.create_flow(qps.iter().map(|&&qp| qp).collect(), rule)
    }

    unsafe fn destroy_flow(&self, flow: u32) {
        self.lock().engine.destroy_flow(flow);
    }

    #[inline]
    fn progress(&self) {
        self.lock().poll_and_flush(self.now());
    }

    fn halted_cycles(&self) -> Option<Cycles> {
        Some(self.interface.platform().halted_cycles())
    }

    #[inline]
    fn idle(&self, deadline: Cycles) {
        if self.idle == IdlePolicy::Halt && self.has_threads.load(Relaxed) {
            self.count_as_halted(|| self.idle_until(deadline, IdlePolicy::Halt));
        } else {
            self.idle_until(deadline, self.idle);
        }
    }
}
