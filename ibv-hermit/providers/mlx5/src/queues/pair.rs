//! Creates and destroys queue pairs.

use alloc::sync::Arc;
use alloc::vec::Vec;

use ibv_hermit::provider::QpSpec;
use ibv_hermit::{Access, Error, Features, QpState, QueueSize, Result};
use spin::mutex::SpinMutex;

use super::receive::{ReceiveQueue, ReceiveShape};
use super::scatter::{SCATTER_32_BYTES, ScatterLists};
use super::send::{SendQueue, SendShape};
use super::tracker::Tracker;
use super::windows::LONGEST_UMR;
use super::{Cq, Ring, SEGMENT, Service, Srq, WQEBB_SIZE};
use crate::Bus;
use crate::ethernet::RawQueues;
use crate::firmware::{Command, Kind, time_stamp_format};
use crate::hca::Hca;
use crate::layout::contexts::{cmd_hca_cap, qpc, roce_cap};
use crate::layout::messages::create_qp_in;
use crate::layout::{Bits, op};

const OWN_RECEIVES: u8 = 0;
const SHARED_RECEIVES: u8 = 1;
const NO_RECEIVES: u8 = 3;

/// The object in the card that implements a QP.
#[derive(Clone, Copy)]
pub enum Engine {
    Qp(u32),
    Raw(RawQueues),
    /// A DC target on this shared receive queue.
    Target {
        srq: u32,
    },
}

/// The QP's settings, as the driver last set them.
#[derive(Clone, Copy)]
pub(super) struct Settings {
    pub state: QpState,
    pub access: Access,
    /// A DC target's number, from RTR on.
    pub target: Option<u32>,
    /// A raw QP's index in the table of rates, once it has been given a limit.
    pub pacing: Option<u16>,
}

/// A queue pair of an [`Mlx5`](crate::Mlx5).
pub struct Qp<B: Bus> {
    pub(super) send: SpinMutex<SendQueue<B::Mmio>>,
    pub(super) receive: SpinMutex<ReceiveQueue>,
    pub(crate) service: Service,
    pub(crate) engine: Engine,
    pub(super) pd: u32,
    pub(super) settings: SpinMutex<Settings>,
    /// For sends and for receives.
    pub(super) cqs: [Cq; 2],
    pub(super) index: u32,
    pub(super) tracker: Arc<Tracker>,
    pub(super) rings: Vec<Ring>,
}

impl<B: Bus> Qp<B> {
    pub(crate) fn number(&self) -> u32 {
        match self.engine {
            Engine::Target { .. } => self.settings.lock().target.unwrap_or(0),
            _ => self.tracker.qp_number,
        }
    }

    /// The state that the driver last set. The card may have moved the QP to the error state since.
    pub(super) fn known_state(&self) -> QpState {
        self.settings.lock().state
    }
}

impl<B: Bus> Hca<B> {
    fn send_shape(
        &self,
        service: Service,
        size: QueueSize,
        max_inline: u32,
        features: Features,
    ) -> Result<SendShape> {
        let QueueSize { depth, max_sge } = size;
        let has_masked_atomics =
            service.asks_reliably() && features.contains(Features::MASKED_ATOMICS);
        let has_windows =
            matches!(service, Service::Rc | Service::Uc) && features.contains(Features::WINDOWS);
        // The fewest payload segments: enough for the longest atomic's operands and its buffer.
        let least = 1 + usize::from(service.is_reliable()) + usize::from(has_masked_atomics);
        if service == Service::DcInitiator {
            let room = self.capabilities.get(cmd_hca_cap::max_wqe_sz_sq_dc) as usize;
            let room = room.saturating_sub(service.overhead()) as u64;
            Error::check_limit("inline size on DC", max_inline.into(), room.saturating_sub(4))?;
            Error::check_limit("SGE count on DC", max_sge.into(), room / SEGMENT as u64)?;
        }
        let payload = (least.max(max_sge as usize) * SEGMENT).max(4 + max_inline as usize);
        let longest = (service.overhead() + payload).next_multiple_of(WQEBB_SIZE);
        let longest = if has_windows { longest.max(LONGEST_UMR) } else { longest };
        let most = self.capabilities.limit(cmd_hca_cap::log_max_qp_sz).min(1 << 15);
        let each = (longest / WQEBB_SIZE) as u32;
        let what = if each == 1 { "queue depth" } else { "queue depth, for requests this long," };
        Error::check_limit(what, depth.into(), (most / each).into())?;
        let wqebbs = if depth == 0 { 0 } else { (depth * each).next_power_of_two() };
        Ok(SendShape {
            depth,
            max_sge,
            max_inline,
            has_masked_atomics,
            has_windows,
            wqebbs,
            longest,
        })
    }

    pub fn create_qp(&self, service: Service, spec: &QpSpec<'_, Cq, Srq>) -> Result<Qp<B>> {
        self.require_features(spec.features)?;
        let never_receives =
            matches!(service, Service::XrcSend | Service::XrcReceive | Service::DcInitiator);
        if spec.srq.is_some() && (never_receives || service == Service::Raw) {
            return Err(Error::Invalid(
                "only RC, UC, UD and DC targets take a shared receive queue",
            ));
        }
        let unless = |unused, size| if unused { QueueSize::default() } else { size };
        let send = unless(!service.sends(), spec.send);
        let receive = unless(never_receives || spec.srq.is_some(), spec.receive);
        let limits = self.attributes();
        Error::check_limit("queue depth", receive.depth.into(), limits.max_queue_depth.into())?;
        Error::check_limit(
            "SGE count",
            send.max_sge.max(receive.max_sge).into(),
            limits.max_sge.into(),
        )?;
        Error::check_limit("inline size", spec.max_inline.into(), limits.max_inline.into())?;
        let send = self.send_shape(service, send, spec.max_inline, spec.features)?;
        let shapes = (send, ReceiveShape::new(receive));
        self.with_new_index(|index| self.assemble(service, spec, shapes, index))
    }

    fn assemble(
        &self,
        service: Service,
        spec: &QpSpec<'_, Cq, Srq>,
        (send, receive): (SendShape, ReceiveShape),
        index: u32,
    ) -> Result<Qp<B>> {
        let mut tracker =
            Tracker::new(send.wqebbs, receive.entries, spec.srq.map(|srq| srq.queue.clone()))?;
        // A QP has one buffer, with the send queue after the receive queue. A raw QP's queues are
        // separate objects, so each has its own ring.
        let mut rings = Vec::new();
        let send_offset = if service == Service::Raw {
            rings.push(Ring::new(&self.platform, receive.bytes(), 0)?);
            0
        } else {
            receive.bytes()
        };
        let len = send_offset + send.wqebbs as usize * WQEBB_SIZE;
        rings.push(Ring::new(&self.platform, len, send.longest)?);
        let receive_ring = &rings[0];
        let send_ring = &rings[rings.len() - 1];

        if self.scatters_to_cqe && matches!(service, Service::Rc | Service::Uc) {
            let ReceiveShape { entries, stride, .. } = receive;
            let (start, entries) = (receive_ring.at(0).cast(), entries as usize);
            let own = ScatterLists { start, entries, stride, len: stride, pd: spec.pd };
            tracker.scatter_lists = spec.srq.map(|srq| srq.lists).or((entries > 0).then_some(own));
        }
        let is_own = matches!(service, Service::Qp0 | Service::Qp1) || spec.pd == self.own_pd;
        let mut doorbell =
            if is_own || send.depth == 0 { self.plain_doorbell() } else { self.best_doorbell() };
        let uar = doorbell.uar.number;
        let engine = match service {
            Service::Raw => self
                .create_raw_queues(
                    spec,
                    index,
                    (send_ring, send.wqebbs, uar),
                    (receive_ring, receive),
                )
                .map(Engine::Raw),
            Service::DcTarget => spec
                .srq
                .map(|srq| Engine::Target { srq: srq.number })
                .ok_or(Error::Invalid("a DC target needs a shared receive queue")),
            _ => self.creation_context(service, spec, (send, receive)).and_then(|context| {
                let context = context
                    .set(qpc::cs_res, tracker.scatter_lists.map_or(0, |_| SCATTER_32_BYTES))
                    .set(qpc::uar_page, uar)
                    .set(qpc::user_index, index)
                    .set(qpc::dbr_addr, send_ring.record_address());
                let command = Command::new(op::CREATE_QP)
                    .put(create_qp_in::qpc, context)
                    .put(create_qp_in::pas, send_ring.pages());
                self.firmware().create(&Kind::QP, command).map(Engine::Qp)
            }),
        };
        let engine = engine.inspect_err(|_| self.give_back(&mut doorbell))?;
        let (qp_number, sender) = match engine {
            Engine::Qp(number) => (if service == Service::Qp1 { 1 } else { number }, number),
            Engine::Raw(queues) => (queues.number(), queues.send.unwrap_or(0)),
            Engine::Target { .. } => (0, 0),
        };
        let serves_many = service == Service::DcTarget;
        let tracker = self.track(index, tracker.of_qp(qp_number, serves_many));
        let state = QpState::Reset;
        let access = Access::empty();
        let send =
            SendQueue::new((send_ring, send_offset), send, doorbell, tracker.clone(), sender);
        Ok(Qp {
            send: send.into(),
            receive: ReceiveQueue::new(receive_ring, receive, tracker.clone()).into(),
            service,
            engine,
            pd: spec.pd,
            settings: Settings { state, access, target: None, pacing: None }.into(),
            cqs: [spec.send_cq.clone(), spec.receive_cq.clone()],
            index,
            tracker,
            rings,
        })
    }

    fn creation_context(
        &self,
        service: Service,
        spec: &QpSpec<'_, Cq, Srq>,
        (send, receive): (SendShape, ReceiveShape),
    ) -> Result<Bits> {
        let clock = time_stamp_format(self.capabilities.roce.get(roce_cap::qp_ts_format));
        let context = service
            .context()
            .set(qpc::pd, spec.pd)
            .set(qpc::cqn_snd, spec.send_cq.0.number)
            .set(qpc::cqn_rcv, spec.receive_cq.0.number)
            .set(qpc::ts_format, clock);
        let context = match send.wqebbs {
            0 => context.set(qpc::no_sq, true),
            wqebbs => context.set(qpc::log_sq_size, wqebbs.ilog2()),
        };
        let sharing = |context: Bits, srq: &Srq| {
            context.set(qpc::rq_type, SHARED_RECEIVES).set(qpc::srqn_rmpn_xrqn, srq.number)
        };
        Ok(match (service, spec.srq) {
            (Service::XrcSend, _) => {
                let stand_in = self.xrc_stand_in()?;
                sharing(context, &stand_in.srq)
                    .set(qpc::xrcd, stand_in.domain)
                    .set(qpc::cqn_rcv, stand_in.cq.0.number)
            }
            (Service::XrcReceive, _) => {
                let domain =
                    spec.xrc_domain.ok_or(Error::Invalid("an XRC receiver needs a domain"))?;
                sharing(context, &self.xrc_stand_in()?.srq).set(qpc::xrcd, domain)
            }
            (Service::DcInitiator, _) => sharing(context, self.dc_stand_in()?),
            (_, Some(srq)) => sharing(context, srq),
            _ if receive.entries == 0 => context.set(qpc::rq_type, NO_RECEIVES),
            _ => context
                .set(qpc::rq_type, OWN_RECEIVES)
                .set(qpc::log_rq_size, receive.entries.ilog2())
                .set(qpc::log_rq_stride, receive.stride.ilog2()),
        })
    }

    pub fn destroy_qp(&self, qp: &Qp<B>) {
        let settings = *self.lock(&qp.settings);
        match qp.engine {
            Engine::Target { .. } => self.destroy_target(settings.target),
            Engine::Qp(number) => {
                let mut firmware = self.firmware();
                firmware.undo(op::TO_RST_QP, number);
                firmware.destroy(&Kind::QP, number);
            }
            Engine::Raw(queues) => {
                // If the reset fails, destroying the queues still stops them.
                _ = self.move_raw_queues(queues, [settings.state, QpState::Reset], None);
                self.destroy_raw_queues(queues);
                self.release_rate(settings.pacing.unwrap_or(0));
            }
        }
        self.purge_completions(qp);
        self.untrack(qp.index);
        self.give_back(&mut self.lock(&qp.send).doorbell);
    }

    pub(super) fn purge_completions(&self, qp: &Qp<B>) {
        qp.cqs.iter().for_each(|cq| self.purge(cq, qp.index, &qp.tracker));
    }
}
