//! Creates and destroys queue pairs.

use alloc::sync::Arc;
use alloc::vec::Vec;

use ibv_hermit::{Access, Error, QpSpec, QpState, QueueSize, Result, Transport};
use spin::mutex::SpinMutex;

use super::receive::{ReceiveQueue, ReceiveShape};
use super::send::{SendQueue, SendShape};
use super::tracker::Tracker;
use super::{BLOCK, Cq, MAX_INLINE_HEADERS, Ring, SEGMENT, Srq};
use crate::Bus;
use crate::ethernet::RawQueues;
use crate::firmware::{Command, Kind, time_stamp_format};
use crate::hca::Hca;
use crate::layout::contexts::{cmd_hca_cap, qpc, roce_cap};
use crate::layout::messages::create_qp_in;
use crate::layout::{Bits, op};

const MIGRATED: u8 = 3;
const OWN_RECEIVES: u8 = 0;
const SHARED_RECEIVES: u8 = 1;
const NO_RECEIVES: u8 = 3;

/// The transports of the API, and QP0.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Service {
    Rc,
    Uc,
    Ud,
    XrcSend,
    XrcReceive,
    Qp0,
    Qp1,
    Raw,
}

impl Service {
    /// What every command about a QP of this service starts from.
    pub(super) fn context(self) -> Bits {
        let code: u8 = match self {
            Self::Rc | Self::Raw => 0,
            Self::Uc => 1,
            Self::Ud => 2,
            Self::XrcSend | Self::XrcReceive => 3,
            Self::Qp0 => 7,
            Self::Qp1 => 8,
        };
        Bits::new(qpc::BITS).set(qpc::st, code).set(qpc::pm_state, MIGRATED)
    }

    pub fn is_reliable(self) -> bool {
        matches!(self, Self::Rc | Self::XrcSend | Self::XrcReceive)
    }

    pub fn answers_reliably(self) -> bool {
        matches!(self, Self::Rc | Self::XrcReceive)
    }

    pub fn is_connected(self) -> bool {
        self.is_reliable() || self == Self::Uc
    }

    /// The bytes of a request before its payload, an atomic's operands aside.
    fn overhead(self) -> usize {
        match self {
            Self::Rc | Self::Uc => 2 * SEGMENT,
            Self::XrcSend | Self::XrcReceive => 3 * SEGMENT,
            Self::Ud | Self::Qp0 | Self::Qp1 => 4 * SEGMENT,
            Self::Raw => 2 * SEGMENT + MAX_INLINE_HEADERS - 2,
        }
    }
}

/// What stands for a QP in the card.
#[derive(Clone, Copy)]
pub enum Engine {
    Qp(u32),
    Raw(RawQueues),
}

/// What the driver last set.
#[derive(Clone, Copy)]
pub(super) struct Settings {
    pub state: QpState,
    pub access: Access,
}

/// A queue pair of an [`Mlx5`](crate::Mlx5).
pub struct Qp<B: Bus> {
    pub(super) send: SpinMutex<SendQueue<B::Window>>,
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
        self.tracker.qp_number
    }

    /// The card may have moved it to the error state since.
    pub(super) fn known_state(&self) -> QpState {
        self.settings.lock().state
    }
}

impl<B: Bus> Hca<B> {
    pub fn service_for(&self, transport: Transport) -> Result<Service> {
        let (service, capability, name) = match transport {
            Transport::Rc => (Service::Rc, cmd_hca_cap::rc, "RC"),
            Transport::Uc => (Service::Uc, cmd_hca_cap::uc, "UC"),
            Transport::Ud => (Service::Ud, cmd_hca_cap::ud, "UD"),
            Transport::XrcSend => (Service::XrcSend, cmd_hca_cap::xrc, "XRC"),
            Transport::XrcReceive => (Service::XrcReceive, cmd_hca_cap::xrc, "XRC"),
            Transport::Management if self.capabilities.is_ethernet() => {
                (Service::Qp1, cmd_hca_cap::ud, "UD")
            }
            Transport::Management => return Err(self.base.lacks("rdma_cm on InfiniBand")),
            Transport::RawPacket => return self.ethernet().map(|_| Service::Raw),
            _ => return Err(self.base.lacks("this transport")),
        };
        if self.capabilities.is_ethernet() {
            self.require_roce()?;
        }
        self.require(capability, name).map(|()| service)
    }

    fn send_shape(&self, service: Service, size: QueueSize, max_inline: u32) -> Result<SendShape> {
        let QueueSize { depth, max_sge } = size;
        let operands = if service.is_reliable() { 2 * SEGMENT } else { SEGMENT };
        let payload = (max_sge as usize * SEGMENT).max(4 + max_inline as usize).max(operands);
        let longest = (service.overhead() + payload).next_multiple_of(BLOCK);
        let most = self.capabilities.limit(cmd_hca_cap::log_max_qp_sz).min(1 << 15);
        let each = (longest / BLOCK) as u32;
        let what = if each == 1 { "queue depth" } else { "queue depth, for requests this long," };
        Error::check_limit(what, depth.into(), (most / each).into())?;
        let blocks = if depth == 0 { 0 } else { (depth * each).next_power_of_two() };
        Ok(SendShape { depth, max_sge, max_inline, blocks, longest })
    }

    pub fn create_qp(&self, service: Service, spec: &QpSpec<'_, Cq, Srq>) -> Result<Qp<B>> {
        let is_xrc = matches!(service, Service::XrcSend | Service::XrcReceive);
        if spec.srq.is_some() && (is_xrc || service == Service::Raw) {
            return Err(Error::Invalid("only RC, UC and UD take a shared receive queue"));
        }
        let unless = |unused, size| if unused { QueueSize::default() } else { size };
        let send = unless(service == Service::XrcReceive, spec.send);
        let receive = unless(is_xrc || spec.srq.is_some(), spec.receive);
        let limits = self.attributes();
        Error::check_limit("queue depth", receive.depth.into(), limits.max_queue_depth.into())?;
        Error::check_limit(
            "SGE count",
            send.max_sge.max(receive.max_sge).into(),
            limits.max_sge.into(),
        )?;
        Error::check_limit("inline size", spec.max_inline.into(), limits.max_inline.into())?;
        let shapes = (self.send_shape(service, send, spec.max_inline)?, ReceiveShape::new(receive));
        self.with_new_index(|index| self.assemble(service, spec, shapes, index))
    }

    fn assemble(
        &self,
        service: Service,
        spec: &QpSpec<'_, Cq, Srq>,
        (send, receive): (SendShape, ReceiveShape),
        index: u32,
    ) -> Result<Qp<B>> {
        let tracker =
            Tracker::new(send.blocks, receive.entries, spec.srq.map(|srq| srq.queue.clone()))?;
        // A QP's send queue follows its receive queue. Raw queues are objects of their own.
        let mut rings = Vec::new();
        let send_offset = if service == Service::Raw {
            rings.push(Ring::new(&self.platform, receive.bytes(), 0)?);
            0
        } else {
            receive.bytes()
        };
        let len = send_offset + send.blocks as usize * BLOCK;
        rings.push(Ring::new(&self.platform, len, send.longest)?);
        let (receive_ring, send_ring) = (&rings[0], &rings[rings.len() - 1]);

        let is_own = matches!(service, Service::Qp0 | Service::Qp1) || spec.pd == self.own_pd;
        let mut doorbell =
            if is_own || send.depth == 0 { self.plain_doorbell() } else { self.best_doorbell() };
        let uar = doorbell.uar.number;
        let engine = match service {
            Service::Raw => self
                .create_raw_queues(
                    spec,
                    index,
                    (send_ring, send.blocks, uar),
                    (receive_ring, receive),
                )
                .map(Engine::Raw),
            _ => self.creation_context(service, spec, (send, receive)).and_then(|context| {
                let context = context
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
        };
        let tracker = self.track(index, Tracker { qp_number, ..tracker });
        let send =
            SendQueue::new((send_ring, send_offset), send, doorbell, tracker.clone(), sender);
        Ok(Qp {
            send: send.into(),
            receive: ReceiveQueue::new(receive_ring, receive, tracker.clone()).into(),
            service,
            engine,
            pd: spec.pd,
            settings: Settings { state: QpState::Reset, access: Access::empty() }.into(),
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
        let context = match send.blocks {
            0 => context.set(qpc::no_sq, true),
            blocks => context.set(qpc::log_sq_size, blocks.ilog2()),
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
            (_, Some(srq)) => sharing(context, srq),
            _ if receive.entries == 0 => context.set(qpc::rq_type, NO_RECEIVES),
            _ => context
                .set(qpc::rq_type, OWN_RECEIVES)
                .set(qpc::log_rq_size, receive.entries.ilog2())
                .set(qpc::log_rq_stride, receive.stride.ilog2()),
        })
    }

    pub fn destroy_qp(&self, qp: &Qp<B>) {
        match qp.engine {
            Engine::Qp(number) => {
                let mut firmware = self.firmware();
                firmware.undo(op::TO_RST_QP, number);
                firmware.destroy(&Kind::QP, number);
            }
            Engine::Raw(queues) => {
                // If this fails, destroying them still stops them.
                _ = self.move_raw_queues(queues, qp.known_state(), QpState::Reset);
                self.destroy_raw_queues(queues);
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
