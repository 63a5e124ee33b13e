//! Queue pairs. Connections run on the software transport, with one engine for each.

pub mod address;
mod channel;
mod create;
mod datagrams;
mod dynamic;
mod masked;
mod receive;
mod send;
pub mod srq;
mod subnet;
mod transitions;
mod view;
pub mod wqe;

use std::collections::VecDeque;

use ibv_hermit::Gid;

use self::address::Pacer;
use self::channel::Channel;
use self::wqe::Request;
use crate::Nanoseconds;
use crate::completions::{Opcode, Reporter, Syndrome};
use crate::events::Event;
use crate::firmware::objects::Kind;
use crate::hca::Hca;
use crate::layout::segments::eqe;
use crate::refusal::Outcome;
use crate::rings::{ReceiveRing, SendRing};

/// Receives have no doorbell, so a QP in the error state polls this often for more to flush.
const FLUSH_PERIOD: u64 = 10_000_000;

/// The values of `qpc.st`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    Rc = 0,
    Uc = 1,
    Ud = 2,
    Xrc = 3,
    Dci = 5,
    Dct = 6,
    Qp0 = 7,
    Qp1 = 8,
    /// Linux registers memory through such a queue pair, if `Config::umr` lets it.
    Umr = 0xc,
}

impl Service {
    fn is_connected(self) -> bool {
        matches!(self, Self::Rc | Self::Uc | Self::Xrc)
    }

    fn is_datagram(self) -> bool {
        matches!(self, Self::Ud | Self::Qp0 | Self::Qp1)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Reset = 0,
    Init = 1,
    Rtr = 2,
    Rts = 3,
    Error = 6,
}

/// Where receives come from.
enum Source {
    Own(ReceiveRing),
    Shared(u32),
    /// Each request names an SRQ of this domain.
    XrcDomain(u32),
    Nothing,
}

/// A QP, or a DC target.
pub struct Qp {
    number: u32,
    service: Service,
    state: State,
    /// A `qpc` with all that the driver has set; for a DC target a `dctc`.
    context: Vec<u8>,
    pd: u32,
    send_ring: Option<SendRing>,
    pub sends: Reporter,
    source: Source,
    receives: Reporter,
    /// Requests that are fetched and not yet started.
    backlog: VecDeque<Request>,
    /// One for a connected QP from RTR on, and one for each peer on DC.
    channels: Vec<Channel>,
    has_heard_peer: bool,
    pacer: Pacer,
    /// When a DC target finishes draining.
    drained_at: Option<Nanoseconds>,
    /// UD: the sequence number of the next packet, and the multicast groups.
    next_psn: u32,
    groups: Vec<Gid>,
}

impl Qp {
    fn new(number: u32, service: Service, context: &[u8], pd: u32, source: Source) -> Self {
        Self {
            number,
            service,
            state: State::Reset,
            context: context.into(),
            pd,
            send_ring: None,
            sends: Reporter::default(),
            source,
            receives: Reporter::default(),
            backlog: VecDeque::new(),
            channels: Vec::new(),
            has_heard_peer: false,
            pacer: Pacer::default(),
            drained_at: None,
            next_psn: 0,
            groups: Vec::new(),
        }
    }

    /// The QP's send queue, if its state allows a doorbell.
    pub fn send_ring(&mut self) -> Result<&mut SendRing, String> {
        match self.state {
            State::Rts | State::Error => self.send_ring.as_mut().ok_or("the QP has none".into()),
            state => Err(format!("the QP is in state {state:?}")),
        }
    }
}

impl Hca {
    /// Calls `act` with mutable access to both a QP and the rest of the card.
    pub fn with_qp<R>(
        &mut self,
        number: u32,
        act: impl FnOnce(&mut Self, &mut Qp) -> R,
    ) -> Option<R> {
        let mut qp = self.qps.remove(&number)?;
        let outcome = act(self, &mut qp);
        self.qps.insert(number, qp);
        Some(outcome)
    }

    /// As `with_qp`, but for a command, which fails unless the object exists and is of this kind.
    fn on_qp(
        &mut self,
        (kind, number): (Kind, u32),
        act: impl FnOnce(&mut Self, &mut Qp) -> Outcome,
    ) -> Outcome {
        self.objects.find(kind, number)?;
        self.with_qp(number, act).unwrap_or(Ok(()))
    }

    fn raise_for_qp(&mut self, event: Event, qp: u32) {
        self.raise(event, &[(eqe::number, qp)]);
    }

    fn enter_error(&mut self, qp: &mut Qp) {
        if std::mem::replace(&mut qp.state, State::Error) == State::Error {
            return;
        }
        qp.channels.iter_mut().for_each(Channel::fail);
        self.collect_completions(qp);
        self.flush(qp);
        if matches!(qp.source, Source::Shared(_)) && qp.service != Service::Dct {
            self.raise_for_qp(Event::LastWqe, qp.number);
        }
    }

    fn flush(&mut self, qp: &mut Qp) {
        while let Some(request) = qp.backlog.pop_front() {
            self.complete_request(qp.sends, &request.ticket, Err(Syndrome::Flushed));
        }
        let Source::Own(ring) = &mut qp.source else { return };
        while let Ok(Some(receive)) = ring.take(&self.bus) {
            let opcode = Opcode::ReceiveError;
            let why = Syndrome::Flushed;
            self.complete_in_error(qp.receives, opcode, receive.counter, why);
        }
        self.wake_at(qp.number, self.now + FLUSH_PERIOD);
    }
}
