//! Shared receive queues. Receives complete in any order, so the free WQEs form a linked list.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::ptr::NonNull;

use ibv_hermit::provider::SrqSpec;
use ibv_hermit::{Error, PostError, QueueSize, ReceiveRequest, Result};
use ibv_hermit_hal::Platform;
use spin::mutex::SpinMutex;

use super::receive::scatter;
use super::scatter::ScatterLists;
use super::tracker::{Tracker, table};
use super::{Cq, Ring, SEGMENT, Segment};
use crate::Bus;
use crate::firmware::{Command, Kind};
use crate::hca::Hca;
use crate::layout::contexts::{cmd_hca_cap, rmpc, wq, xrc_srqc};
use crate::layout::messages::{arm_xrc_srq_in, create_rmp_in, create_xrc_srq_in, modify_rmp_in};
use crate::layout::{Bits, op};

const READY: u8 = 1;
/// In `MODIFY_RMP` it selects the limit, and in `ARM_XRC_SRQ` the kind of queue.
const LIMIT: u8 = 1;

struct List {
    ring: Ring,
    size: QueueSize,
    /// The number of segments in a WQE: one for the next WQE's index, then the scatter list.
    stride: usize,
    /// For each WQE: its request ID, and a copy of its link that the card cannot touch.
    entries: Box<[(u64, u16)]>,
    /// The first and the last free WQE. At least one WQE is always free.
    head: u16,
    tail: u16,
    outstanding: u32,
    count: u16,
}

impl List {
    fn entry(&self, index: u16) -> NonNull<Segment> {
        self.ring.at(usize::from(index) * self.stride * SEGMENT).cast()
    }

    fn append(&mut self, index: u16) {
        self.entries[usize::from(self.tail)].1 = index;
        // SAFETY: the driver owns the last free WQE.
        unsafe { self.entry(self.tail).write([u32::from(index).to_be().into(), 0]) };
        self.tail = index;
    }

    #[inline]
    fn write(&mut self, request: &ReceiveRequest<'_>) -> Result<()> {
        if self.outstanding >= self.size.depth {
            return Err(Error::QueueFull);
        }
        // SAFETY: the WQE is free, and its scatter list follows its first segment.
        unsafe {
            let list = (self.entry(self.head).add(1), self.stride - 1);
            scatter(list, &request.payload, self.size.max_sge)?;
        }
        let (id, next) = &mut self.entries[usize::from(self.head)];
        *id = request.id;
        self.head = *next;
        self.outstanding += 1;
        self.count = self.count.wrapping_add(1);
        Ok(())
    }
}

pub struct SharedQueue(SpinMutex<List>);

impl SharedQueue {
    /// Frees a WQE that has completed, and returns its request ID.
    #[inline]
    pub fn finish(&self, platform: &impl Platform, index: u16) -> u64 {
        let mut list = platform.lock(&self.0);
        let index = index & (list.entries.len() - 1) as u16;
        list.append(index);
        list.outstanding = list.outstanding.saturating_sub(1);
        list.entries[usize::from(index)].0
    }
}

/// A shared receive queue of an [`Mlx5`](crate::Mlx5).
pub struct Srq {
    pub(crate) number: u32,
    pub(super) queue: Arc<SharedQueue>,
    pub(super) lists: ScatterLists,
    /// For an XRC SRQ, which has CQEs of its own: its user index, its tracker and its CQ.
    xrc: Option<(u32, Arc<Tracker>, Cq)>,
}

/// Placeholder objects, which an XRC QP's context must name even if the QP never uses them.
pub struct XrcStandIn {
    pub domain: u32,
    pub cq: Cq,
    pub srq: Srq,
}

impl<B: Bus> Hca<B> {
    pub fn create_srq(&self, spec: &SrqSpec<'_, Cq>) -> Result<Srq> {
        let size = spec.size;
        let most = self.capabilities.limit(cmd_hca_cap::log_max_srq_sz).min(1 << 16) - 1;
        Error::check_limit("queue depth", size.depth.into(), most.into())?;
        Error::check_limit("SGE count", size.max_sge.into(), self.attributes().max_sge.into())?;
        let entries = (size.depth.max(1) + 1).next_power_of_two() as usize;
        let stride = (size.max_sge.max(1) as usize + 1).next_power_of_two();
        let ring = Ring::new(&self.platform, entries * stride * SEGMENT, 0)?;
        let pages = ring.pages();
        let record = ring.record_address();
        let lists = ScatterLists {
            start: ring.at(SEGMENT).cast(),
            entries,
            stride,
            len: stride - 1,
            pd: spec.pd,
        };
        let mut list = List {
            ring,
            size,
            stride,
            entries: table(entries, Default::default)?,
            head: 0,
            tail: 0,
            outstanding: 0,
            count: 0,
        };
        (1..entries).for_each(|index| list.append(index as u16));
        let queue = Arc::new(SharedQueue(list.into()));

        let Some((domain, cq)) = spec.xrc else {
            let ring = Bits::new(wq::BITS)
                .set(wq::pd, spec.pd)
                .set(wq::dbr_addr, record)
                .set(wq::log_wq_stride, (stride * SEGMENT).ilog2())
                .set(wq::log_wq_sz, entries.ilog2())
                .put(wq::pas, pages);
            let context = Bits::new(rmpc::BITS).set(rmpc::state, READY).put(rmpc::wq, ring);
            let command = Command::new(op::CREATE_RMP).put(create_rmp_in::ctx, context);
            return Ok(Srq {
                number: self.firmware().create(&Kind::SRQ, command)?,
                queue,
                lists,
                xrc: None,
            });
        };
        self.with_new_index(|index| {
            let tracker = Tracker::new(0, 0, Some(queue.clone()))?.of_qp(0, true);
            let context = Bits::new(xrc_srqc::BITS)
                .set(xrc_srqc::log_xrc_srq_size, entries.ilog2())
                .set(xrc_srqc::log_rq_stride, stride.ilog2())
                .set(xrc_srqc::xrcd, domain)
                .set(xrc_srqc::cqn, cq.0.number)
                .set(xrc_srqc::user_index, index)
                .set(xrc_srqc::pd, spec.pd)
                .put(xrc_srqc::db_record_addr_h, record.to_be_bytes());
            let command = Command::new(op::CREATE_XRC_SRQ)
                .put(create_xrc_srq_in::xrc_srq_context_entry, context)
                .put(create_xrc_srq_in::pas, pages);
            let number = self.firmware().create(&Kind::XRC_SRQ, command)?;
            Ok(Srq {
                number,
                queue,
                lists,
                xrc: Some((index, self.track(index, tracker), cq.clone())),
            })
        })
    }

    pub fn set_srq_limit(&self, srq: &Srq, limit: u32) -> Result<()> {
        Error::check_limit("SRQ limit", limit.into(), self.lock(&srq.queue.0).size.depth.into())?;
        let command = if srq.xrc.is_some() {
            Command::new(op::ARM_XRC_SRQ)
                .set(arm_xrc_srq_in::op_mod, LIMIT)
                .set(arm_xrc_srq_in::xrc_srqn, srq.number)
                .set(arm_xrc_srq_in::lwm, limit)
        } else {
            let ring = Bits::new(wq::BITS).set(wq::lwm, limit);
            Command::new(op::MODIFY_RMP)
                .set(modify_rmp_in::rmp_state, READY)
                .set(modify_rmp_in::rmpn, srq.number)
                .set(modify_rmp_in::bitmask, LIMIT)
                .put(
                    modify_rmp_in::ctx,
                    Bits::new(rmpc::BITS).set(rmpc::state, READY).put(rmpc::wq, ring),
                )
        };
        self.firmware().execute(command).map(drop)
    }

    pub fn destroy_srq(&self, srq: &Srq) {
        let Some((index, tracker, cq)) = &srq.xrc else {
            return self.firmware().destroy(&Kind::SRQ, srq.number);
        };
        self.firmware().destroy(&Kind::XRC_SRQ, srq.number);
        self.purge(cq, *index, tracker);
        self.untrack(*index);
    }

    #[inline]
    pub fn post_srq_receive<'a>(
        &self,
        srq: &Srq,
        requests: impl IntoIterator<Item = ReceiveRequest<'a>>,
    ) -> Result<(), PostError> {
        let mut list = self.lock(&srq.queue.0);
        let outcome = PostError::post_each(requests, |request| list.write(&request));
        // SAFETY: the posted WQEs have been written, and the card checks their keys.
        unsafe { list.ring.first_doorbell_record().publish(list.count.into()) };
        outcome
    }

    pub fn create_xrc_domain(&self) -> Result<u32> {
        self.require(cmd_hca_cap::xrc, "XRC")?;
        self.firmware().create(&Kind::XRC_DOMAIN, Command::new(op::ALLOC_XRCD))
    }

    /// The placeholder SRQ that a DC initiator names, as on Linux, although it receives nothing.
    /// The SRQ lasts until the shutdown.
    pub(super) fn dc_stand_in(&self) -> Result<&Srq> {
        let spec = SrqSpec { pd: self.own_pd, size: QueueSize::new(1), xrc: None };
        self.dc_stand_in.try_call_once(|| self.create_srq(&spec))
    }

    /// The XRC placeholders, which are created for the first XRC QP and last until the shutdown.
    pub(super) fn xrc_stand_in(&self) -> Result<&XrcStandIn> {
        self.xrc_stand_in.try_call_once(|| {
            let domain = self.create_xrc_domain()?;
            let pd = self.create_pd()?;
            let cq = self.create_cq(1, None)?;
            let spec = SrqSpec { pd, size: QueueSize::new(1), xrc: Some((domain, &cq)) };
            let srq = self.create_srq(&spec).inspect_err(|_| self.destroy_cq(&cq))?;
            Ok(XrcStandIn { domain, cq, srq })
        })
    }
}
