//! A QP's states, and what it may post in each.

use ibv_hermit::{Error, QpState, Result, Transition};
use ibv_hermit_hal::ethernet::max_frame_len;

use super::commands::{DATAGRAM_MTU, MANAGEMENT_MTU};
use super::operations::{
    ATOMICS, INVALIDATING_SENDS, MASKED_ATOMICS, READS, SENDS, WINDOWS, WRITES,
};
use super::send::SendShape;
use super::{Engine, Qp, Service};
use crate::Bus;
use crate::address::Route;
use crate::firmware::Command;
use crate::hca::{Hca, check_port};
use crate::layout::contexts::qpc;
use crate::layout::messages::{qp_2rst_in, query_qp_in, query_qp_out};
use crate::layout::op;

/// The values of `qpc::state` in which a QP has failed and sends nothing more.
const ERROR_STATES: [u32; 2] = [4, 6];

impl<B: Bus> Hca<B> {
    /// Returns the QP's state. In RTR and RTS this queries the card, which may have moved the QP to
    /// the error state by itself.
    pub fn qp_state(&self, qp: &Qp<B>) -> QpState {
        let state = self.lock(&qp.settings).state;
        let (Engine::Qp(number), QpState::ReadyToReceive | QpState::ReadyToSend) =
            (qp.engine, state)
        else {
            return state;
        };
        match self.firmware().execute(Command::new(op::QUERY_QP).set(query_qp_in::qpn, number)) {
            Ok(reply) if !ERROR_STATES.contains(&reply.part(query_qp_out::qpc).get(qpc::state)) => {
                state
            }
            _ => QpState::Error,
        }
    }

    /// Applies a transition. `route` is the path to the transition's peer or, on DC, the local half
    /// of a path.
    pub fn modify_qp(
        &self,
        qp: &Qp<B>,
        transition: &Transition,
        route: Option<&Route>,
    ) -> Result<()> {
        // These locks keep posts and other transitions out until this transition is done.
        let mut send = self.lock(&qp.send);
        let mut receive = self.lock(&qp.receive);
        let mut settings = *self.lock(&qp.settings);
        let state = settings.state.after(transition)?;
        if let Transition::Init { port, access, .. } = *transition {
            check_port(port)?;
            settings.access = access;
        }
        if let Transition::ReadyToReceive(peer) = transition
            && peer.is_some() != qp.service.is_connected()
        {
            return Err(Error::Invalid(
                "the connected transports need a peer, and no others take one",
            ));
        }
        if qp.service.is_dynamic() && matches!(transition, Transition::ReadyToReceive(_))
            || !qp.service.is_dynamic() && matches!(transition, Transition::ReadyForDc(_))
        {
            return Err(Error::Invalid("DC, and only DC, moves to RTR with DC's settings"));
        }
        match qp.engine {
            _ if state == settings.state && state != QpState::Init => return Ok(()),
            Engine::Raw(queues) => {
                self.move_raw_queues(queues, [settings.state, state], settings.pacing)?
            }
            Engine::Target { srq } => {
                self.move_target((qp, srq), &mut settings, transition, route)?
            }
            Engine::Qp(number) if state == QpState::Reset => {
                self.firmware().undo(op::TO_RST_QP, number)
            }
            Engine::Qp(number) => {
                let command = self.command((qp, number), settings, &send, transition, route)?;
                let mut firmware = self.firmware();
                firmware.execute(command)?;
                firmware.remember(number, Command::new(op::TO_RST_QP).set(qp_2rst_in::qpn, number));
            }
        }
        settings.state = state;
        *self.lock(&qp.settings) = settings;

        send.allowed = match *transition {
            Transition::ReadyToSend { max_outstanding_reads, .. } => {
                self.operations(qp.service, send.shape, max_outstanding_reads > 0)
            }
            Transition::Error => self.operations(qp.service, send.shape, true),
            _ => 0,
        };
        send.direct = if matches!(qp.service, Service::Rc | Service::Uc) {
            send.allowed & !WINDOWS
        } else {
            0
        };
        if state == QpState::Reset {
            self.purge_completions(qp);
            send.reset();
            receive.reset();
        } else {
            send.max_message = self.max_message_on(qp.service);
            receive.open();
        }
        Ok(())
    }

    fn operations(&self, service: Service, shape: SendShape, may_fetch: bool) -> u8 {
        let atomics = match (self.has_atomics(service), shape.has_masked_atomics) {
            (true, true) => ATOMICS | MASKED_ATOMICS,
            (true, false) => ATOMICS,
            (false, _) => 0,
        };
        let connected = SENDS | WRITES | if shape.has_windows { WINDOWS } else { 0 };
        match service {
            _ if !service.sends() => 0,
            _ if service.is_reliable() && may_fetch => {
                connected | INVALIDATING_SENDS | READS | atomics
            }
            _ if service.is_reliable() => connected | INVALIDATING_SENDS,
            Service::Uc => connected,
            _ => SENDS,
        }
    }

    fn max_message_on(&self, service: Service) -> u32 {
        match (service, self.ethernet()) {
            (Service::Raw, Ok(port)) => max_frame_len(port.mtu) as u32,
            (Service::Ud, Ok(port)) => port.path_mtu.bytes(),
            (Service::Ud, _) => DATAGRAM_MTU.bytes(),
            (Service::Qp0 | Service::Qp1, _) => MANAGEMENT_MTU.bytes(),
            _ => self.max_message(),
        }
    }
}
