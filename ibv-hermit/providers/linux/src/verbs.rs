//! The verbs of a Linux device.
//!
//! Every unsafe block here hands the library objects that it made and that still live, as the
//! callers of a `Provider` promise, and a new object is used only until its own `destroy`.
#![expect(clippy::undocumented_unsafe_blocks, reason = "they share the reason above")]

use std::mem::MaybeUninit;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::Relaxed;

use ibv_hermit::dmabuf::DmaBufRange;
use ibv_hermit::platform::Cycles;
use ibv_hermit::provider::{
    ConnectionService, POLLS_PER_IDLE_OF_A_CARD, Provider, QpSpec, SrqSpec,
};
use ibv_hermit::{
    Access, AsyncEvent, Completion, Counters, DeviceAttributes, DeviceDetails, Error, Features,
    FlowRule, Gid, LinkRate, MemoryKeys, Notify, Path, PortAttributes, PostError, QpState,
    RateLimit, ReceiveRequest, Result, SendRequest, SequenceNumbers, Transition,
};
use ibv_hermit_abi::*;
use rustix::event::PollFlags;

use crate::cm::SystemManager;
use crate::device::{descriptor, never_block};
use crate::extended::extended;
use crate::library::{Object, check};
use crate::queue_pair::{address_vector, on_the_way_to};
use crate::requests::Queue;
use crate::{LinuxDevice, clock};

// SAFETY: the kernel and the card check every key. Inline data is read during the post.
unsafe impl Provider for LinuxDevice {
    type Cq = Object<ibv_cq>;
    type Qp = Queue<ibv_qp>;
    type Srq = Queue<ibv_srq>;

    fn attributes(&self) -> DeviceAttributes {
        self.attributes
    }

    fn details(&self) -> Result<DeviceDetails> {
        self.query_details()
    }

    fn link_rate(&self, port: u8) -> Result<Option<LinkRate>> {
        let found = self.query_port_raw(port)?;
        Ok(Some(LinkRate { width: found.active_width, speed: found.active_speed }))
    }

    fn features(&self) -> Features {
        self.features
    }

    fn port(&self, port: u8) -> Result<PortAttributes> {
        self.query_port(port)
    }

    fn gid(&self, port: u8, index: u8) -> Result<Option<Gid>> {
        Ok(self.query_gid(port, index)?.map(|(gid, _)| gid))
    }

    fn counters(&self) -> Option<Counters> {
        None
    }

    fn port_counters(&self, port: u8) -> Vec<(String, u64)> {
        self.read_counters(port)
    }

    /// The kernel does soft-RoCE's work, so it needs no more calls than a card.
    fn polls_per_idle(&self) -> u32 {
        POLLS_PER_IDLE_OF_A_CARD
    }

    fn halted_cycles(&self) -> Option<Cycles> {
        Some(clock::cycles_off_cpu())
    }

    fn async_event(&self) -> Option<AsyncEvent> {
        self.next_async_event()
    }

    fn connection_service(
        &self,
        port: u8,
        gid_index: u8,
    ) -> Option<Result<Box<dyn ConnectionService<Self>>>> {
        Some(SystemManager::new(self, port, gid_index).map(|manager| Box::new(manager) as _))
    }

    fn create_pd(&self) -> Result<u32> {
        let pd = unsafe {
            Object::created("ibv_alloc_pd", (self.library.ibv_alloc_pd)(self.context.raw()))
        };
        Ok(self.pds.insert(pd?))
    }

    unsafe fn destroy_pd(&self, pd: u32) {
        unsafe { (self.library.ibv_dealloc_pd)(self.pds.remove(pd)) };
    }

    fn create_xrc_domain(&self) -> Result<u32> {
        let fields = ibv_xrcd_init_attr_mask::IBV_XRCD_INIT_ATTR_FD
            | ibv_xrcd_init_attr_mask::IBV_XRCD_INIT_ATTR_OFLAGS;
        let mut init = ibv_xrcd_init_attr { comp_mask: fields.0, fd: -1, oflags: libc::O_CREAT };
        let domain = unsafe {
            Object::created(
                "ibv_open_xrcd",
                extended!(self, open_xrcd, "XRC")?(self.context.raw(), &mut init),
            )
        };
        match domain {
            Err(Error::System { errno: libc::EOPNOTSUPP | libc::ENOSYS, .. }) => {
                Err(Error::Lacks { device: self.attributes.name, feature: "XRC" })
            }
            domain => Ok(self.xrc_domains.insert(domain?)),
        }
    }

    unsafe fn destroy_xrc_domain(&self, domain: u32) {
        _ = unsafe {
            extended!(self, close_xrcd, "XRC").map(|close| close(self.xrc_domains.remove(domain)))
        };
    }

    unsafe fn register(
        &self,
        pd: u32,
        memory: NonNull<[u8]>,
        iova: u64,
        access: Access,
    ) -> Result<MemoryKeys> {
        let pd = self.pds.get(pd);
        let register = self.library.ibv_reg_mr_iova2;
        let region = unsafe {
            Object::created(
                "ibv_reg_mr",
                register(pd, memory.as_ptr().cast(), memory.len(), iova, access.bits()),
            )
        };
        Ok(self.keep_region(region?))
    }

    unsafe fn register_dmabuf(
        &self,
        pd: u32,
        range: DmaBufRange,
        iova: u64,
        access: Access,
    ) -> Result<MemoryKeys> {
        if range.handle == crate::dmabuf::NO_UDMABUF {
            let reason = "/dev/udmabuf does not open, so the memory has no dma-buf; that takes a kernel with \
CONFIG_UDMABUF and the group kvm, or else register it by its address";
            return Err(Error::System { call: "ibv_reg_dmabuf_mr", errno: libc::EBADF, reason });
        }
        let pd = self.pds.get(pd);
        let register = self.library.ibv_reg_dmabuf_mr()?;
        let region = unsafe {
            Object::created(
                "ibv_reg_dmabuf_mr",
                register(pd, range.offset, range.len, iova, range.handle, access.bits()),
            )
        };
        Ok(self.keep_region(region?))
    }

    /// Only mlx5 has null regions. Their key is the card's own, and outlasts the region.
    unsafe fn null_key(&self, pd: u32) -> Result<u32> {
        let lack = Error::Lacks { device: self.attributes.name, feature: "null regions" };
        unsafe {
            let allocate = extended!(self, alloc_null_mr, "null regions")?;
            let region = Object::created("ibv_alloc_null_mr", allocate(self.pds.get(pd)));
            let region = region.map_err(|_| lack)?;
            let key = region.lkey;
            (self.library.ibv_dereg_mr)(region.raw());
            Ok(key)
        }
    }

    unsafe fn deregister(&self, keys: MemoryKeys) {
        if let Some(region) = self.take_region(keys) {
            unsafe { (self.library.ibv_dereg_mr)(region.raw()) };
        }
    }

    unsafe fn create_ah(&self, pd: u32, path: &Path) -> Result<u32> {
        self.address_handles().next_number()?;
        let handle = unsafe {
            Object::created(
                "ibv_create_ah",
                (self.library.ibv_create_ah)(self.pds.get(pd), &mut address_vector(path)),
            )
        };
        let handle = handle.map_err(|error| on_the_way_to(path.gid, error))?;
        self.address_handles().insert(handle)
    }

    unsafe fn destroy_ah(&self, handle: u32) {
        if let Some(handle) = self.address_handles().remove(handle) {
            unsafe { (self.library.ibv_destroy_ah)(handle.raw()) };
        }
    }

    fn create_channel(&self) -> Result<u32> {
        let create = self.library.ibv_create_comp_channel;
        let channel =
            unsafe { Object::created("ibv_create_comp_channel", create(self.context.raw()))? };
        never_block(descriptor(&channel, channel.fd))?;
        Ok(self.channels.insert(channel))
    }

    unsafe fn destroy_channel(&self, channel: u32) {
        unsafe { (self.library.ibv_destroy_comp_channel)(self.channels.remove(channel)) };
    }

    unsafe fn wait_for_event(&self, channel: u32, deadline: Cycles) -> Option<u32> {
        let channel = self.channels.get(channel);
        let mut cq = ptr::null_mut();
        let mut number = ptr::null_mut();
        loop {
            clock::sleep_on(descriptor(self, unsafe { (*channel).fd }), PollFlags::IN, deadline);
            if unsafe { (self.library.ibv_get_cq_event)(channel, &mut cq, &mut number) } == 0 {
                unsafe { (self.library.ibv_ack_cq_events)(cq, 1) };
                return Some(number.addr() as u32);
            }
            if clock::now() >= deadline {
                return None;
            }
        }
    }

    unsafe fn create_cq(
        &self,
        entries: u32,
        channel: Option<u32>,
        vector: u32,
    ) -> Result<Self::Cq> {
        Error::check_limit(
            "completion queue size",
            entries.into(),
            self.attributes.max_cqe.into(),
        )?;
        let number =
            ptr::without_provenance_mut(self.last_cq_number.fetch_add(1, Relaxed) as usize);
        let channel = channel.map_or(ptr::null_mut(), |channel| self.channels.get(channel));
        let create = self.library.ibv_create_cq;
        unsafe {
            Object::created(
                "ibv_create_cq",
                create(self.context.raw(), entries as i32, number, channel, vector as i32),
            )
        }
    }

    unsafe fn destroy_cq(&self, cq: Self::Cq) {
        unsafe { (self.library.ibv_destroy_cq)(cq.raw()) };
    }

    unsafe fn cq_number(&self, cq: &Self::Cq) -> u32 {
        cq.cq_context.addr() as u32
    }

    #[inline]
    unsafe fn poll(&self, cq: &Self::Cq, out: &mut [Completion]) -> Result<usize> {
        self.take_completions(cq, out)
    }

    unsafe fn request_notify(&self, cq: &Self::Cq, notify: Notify) -> Result<()> {
        let request =
            self.context.ops.req_notify_cq.ok_or(Error::Unsupported("completion events"))?;
        check("ibv_req_notify_cq", unsafe {
            request(cq.raw(), (notify == Notify::Solicited).into())
        })
    }

    unsafe fn create_srq(&self, spec: &SrqSpec<'_, Self::Cq>) -> Result<Self::Srq> {
        type Mask = ibv_srq_init_attr_mask;
        let pd = self.pds.get(spec.pd);
        let attr =
            ibv_srq_attr { max_wr: spec.size.depth, max_sge: spec.size.max_sge, srq_limit: 0 };
        let Some((domain, cq)) = spec.xrc else {
            // Filled in place, so that its padding stays zero: rdma-core copies it over an
            // `ibv_srq_init_attr_ex`, where the padding becomes `comp_mask`.
            let mut zeroed = MaybeUninit::<ibv_srq_init_attr>::zeroed();
            let init = unsafe { zeroed.assume_init_mut() };
            init.attr = attr;
            let srq = unsafe {
                Object::created("ibv_create_srq", (self.library.ibv_create_srq)(pd, init))?
            };
            return Ok(Queue::shared(srq, &init.attr));
        };
        let fields = Mask::IBV_SRQ_INIT_ATTR_TYPE
            | Mask::IBV_SRQ_INIT_ATTR_PD
            | Mask::IBV_SRQ_INIT_ATTR_XRCD
            | Mask::IBV_SRQ_INIT_ATTR_CQ;
        let srq_type = ibv_srq_type::IBV_SRQT_XRC;
        let xrcd = self.xrc_domains.get(domain);
        let cq = cq.raw();
        let mut init = ibv_srq_init_attr_ex {
            attr,
            comp_mask: fields.0,
            srq_type,
            pd,
            xrcd,
            cq,
            ..Default::default()
        };
        let srq = unsafe {
            Object::created(
                "ibv_create_srq_ex",
                extended!(self, create_srq_ex, "XRC")?(self.context.raw(), &mut init),
            )?
        };
        Ok(Queue::shared(srq, &init.attr))
    }

    unsafe fn destroy_srq(&self, srq: Self::Srq) {
        unsafe { (self.library.ibv_destroy_srq)(srq.raw()) };
    }

    /// Only an XRC SRQ has a number.
    unsafe fn srq_number(&self, srq: &Self::Srq) -> u32 {
        let mut number = 0;
        _ = unsafe { extended!(self, get_srq_num, "XRC").map(|get| get(srq.raw(), &mut number)) };
        number
    }

    #[inline]
    unsafe fn post_srq_receive<'a>(
        &self,
        srq: &Self::Srq,
        requests: impl IntoIterator<Item = ReceiveRequest<'a>>,
    ) -> Result<(), PostError> {
        self.receive_shared(srq, requests.into_iter())
    }

    unsafe fn create_qp(&self, spec: &QpSpec<'_, Self::Cq, Self::Srq>) -> Result<Self::Qp> {
        self.new_qp(spec)
    }

    unsafe fn destroy_qp(&self, qp: Self::Qp) {
        self.rate_limits.set(&qp, None);
        unsafe { (self.library.ibv_destroy_qp)(qp.raw()) };
    }

    unsafe fn qp_number(&self, qp: &Self::Qp) -> u32 {
        qp.qp_num
    }

    unsafe fn qp_state(&self, qp: &Self::Qp) -> QpState {
        self.query_state(qp)
    }

    unsafe fn sequence_numbers(&self, qp: &Self::Qp) -> Result<SequenceNumbers> {
        let mask = ibv_qp_attr_mask::IBV_QP_SQ_PSN | ibv_qp_attr_mask::IBV_QP_RQ_PSN;
        let found = self.query_qp(qp, mask).ok_or(Error::Unsupported("ibv_query_qp"))?;
        Ok(SequenceNumbers { send: found.sq_psn, receive: found.rq_psn })
    }

    unsafe fn check_send<'a>(
        &self,
        qp: &Self::Qp,
        requests: impl IntoIterator<Item = SendRequest<'a>>,
    ) -> Result<(), PostError> {
        self.check_requests(qp, requests.into_iter())
    }

    unsafe fn modify_qp(&self, qp: &Self::Qp, transition: &Transition) -> Result<()> {
        self.move_qp(qp, transition)
    }

    unsafe fn limit_rate(&self, qp: &Self::Qp, limit: RateLimit) -> Result<()> {
        self.set_rate_limit(qp, limit)
    }

    unsafe fn attach_multicast(&self, qp: &Self::Qp, gid: Gid, lid: u16) -> Result<u32> {
        self.attach(qp, gid, lid)
    }

    unsafe fn detach_multicast(&self, attachment: u32) {
        self.detach(attachment);
    }

    #[inline]
    unsafe fn post_send<'a>(
        &self,
        qp: &Self::Qp,
        requests: impl IntoIterator<Item = SendRequest<'a>>,
    ) -> Result<(), PostError> {
        self.send(qp, requests.into_iter())
    }

    #[inline]
    unsafe fn post_receive<'a>(
        &self,
        qp: &Self::Qp,
        requests: impl IntoIterator<Item = ReceiveRequest<'a>>,
    ) -> Result<(), PostError> {
        self.receive(qp, requests.into_iter())
    }

    unsafe fn create_flow(&self, qps: &[&Self::Qp], rule: &FlowRule) -> Result<u32> {
        self.steer(&qps.iter().map(|qp| &***qp).collect::<Vec<_>>(), rule)
    }

    unsafe fn destroy_flow(&self, flow: u32) {
        _ = unsafe {
            extended!(self, ibv_destroy_flow, "flow steering")
                .map(|destroy| destroy(self.flows.remove(flow)))
        };
    }

    #[inline]
    fn progress(&self) {}

    /// Deliberately has no `pause` instruction: stock perftest has none, and `pause` makes an
    /// emulator leave its execution loop.
    #[inline]
    fn idle(&self, _deadline: Cycles) {}
}
