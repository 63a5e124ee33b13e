//! A QP's states. Each command carries the fields that Linux's carries for the same move.

use ibv_hermit::ethernet::max_frame_len;
use ibv_hermit::{Access, Error, Mtu, Peer, QpState, Result, Retries, Transition};

use super::send::{ATOMICS, READS, SENDS, WRITES};
use super::{ATOMICS_IN_HOST_ORDER, Engine, Qp, Service};
use crate::Bus;
use crate::address::Route;
use crate::firmware::Command;
use crate::hca::{Hca, check_port};
use crate::layout::contexts::{ads, atomic_caps, cmd_hca_cap, qpc};
use crate::layout::messages::{
    init2init_qp_in, init2rtr_qp_in, qp_2err_in, qp_2rst_in, query_qp_in, query_qp_out,
    rst2init_qp_in, rtr2rts_qp_in,
};
use crate::layout::{Bits, op};

/// Optional parameters.
const READS_AND_ATOMICS_ENABLED: u32 = 0b0110;
const WRITES_ENABLED: u32 = 0b1000;
const Q_KEY: u32 = 1 << 5;

/// The states of the card in which nothing more is sent.
const ERROR_STATES: [u32; 2] = [4, 6];
/// A long message asks for an ACK every 256 packets.
const LOG_ACK_INTERVAL: u8 = 8;
const DATAGRAM_MTU: Mtu = Mtu::ALL[4];
const MANAGEMENT_MTU: Mtu = Mtu::ALL[0];
const PSN_MASK: u32 = 0xff_ffff;

fn log_of(count: u8) -> u32 {
    u32::from(count).next_power_of_two().ilog2()
}

impl<B: Bus> Hca<B> {
    /// Asks the card, which moves a QP to the error state by itself.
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

    /// `route` leads to the peer that the transition names.
    pub fn modify_qp(
        &self,
        qp: &Qp<B>,
        transition: &Transition,
        route: Option<&Route>,
    ) -> Result<()> {
        // Posting waits meanwhile, and so does another transition.
        let (mut send, mut receive) = (self.lock(&qp.send), self.lock(&qp.receive));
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
        match qp.engine {
            _ if state == settings.state && state != QpState::Init => return Ok(()),
            Engine::Raw(queues) => self.move_raw_queues(queues, settings.state, state)?,
            Engine::Qp(number) if state == QpState::Reset => {
                self.firmware().undo(op::TO_RST_QP, number)
            }
            Engine::Qp(number) => {
                let command = self.command(qp, number, settings, transition, route)?;
                let mut firmware = self.firmware();
                firmware.execute(command)?;
                firmware.remember(number, Command::new(op::TO_RST_QP).set(qp_2rst_in::qpn, number));
            }
        }
        settings.state = state;
        *self.lock(&qp.settings) = settings;

        send.allowed = match *transition {
            Transition::ReadyToSend { max_outstanding_reads, .. } => {
                self.operations(qp.service, max_outstanding_reads > 0)
            }
            Transition::Error => self.operations(qp.service, true),
            _ => 0,
        };
        send.direct =
            if matches!(qp.service, Service::Rc | Service::Uc) { send.allowed } else { 0 };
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

    fn operations(&self, service: Service, may_fetch: bool) -> u8 {
        let atomics = if self.capabilities.has_atomics() { ATOMICS } else { 0 };
        match service {
            Service::Rc | Service::XrcSend if may_fetch => SENDS | WRITES | READS | atomics,
            Service::Rc | Service::XrcSend | Service::Uc => SENDS | WRITES,
            Service::XrcReceive => 0,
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

    fn command(
        &self,
        qp: &Qp<B>,
        number: u32,
        settings: super::pair::Settings,
        transition: &Transition,
        route: Option<&Route>,
    ) -> Result<Command> {
        let context = repeated_context(qp);
        Ok(match *transition {
            Transition::Init { port, access, qkey } => {
                let context = self.for_init(qp.service, context, port, access, qkey)?;
                if settings.state == QpState::Init {
                    let changed = if qp.service.is_connected() { WRITES_ENABLED } else { Q_KEY };
                    return Ok(Command::new(op::INIT2INIT_QP)
                        .set(init2init_qp_in::qpn, number)
                        .set(init2init_qp_in::opt_param_mask, changed)
                        .put(init2init_qp_in::qpc, context));
                }
                let context = context
                    .set(qpc::dbr_addr, qp.rings[0].record_address())
                    .set(qpc::counter_set_id, self.counter_set.unwrap_or(0));
                Command::new(op::RST2INIT_QP)
                    .set(rst2init_qp_in::qpn, number)
                    .put(rst2init_qp_in::qpc, context)
            }
            Transition::ReadyToReceive(peer) => {
                let context = match peer.zip(route) {
                    Some((peer, route)) => self
                        .for_peer(qp.service, context, &peer, settings.access)?
                        .put(qpc::primary_address_path, route.context([number, peer.qp_number])),
                    None => context,
                };
                let rights = READS_AND_ATOMICS_ENABLED | WRITES_ENABLED;
                Command::new(op::INIT2RTR_QP)
                    .set(init2rtr_qp_in::qpn, number)
                    .set(
                        init2rtr_qp_in::opt_param_mask,
                        if qp.service.answers_reliably() { rights } else { 0 },
                    )
                    .put(init2rtr_qp_in::qpc, context)
            }
            Transition::ReadyToSend { psn, retries, max_outstanding_reads } => {
                let mut context = context.set(qpc::next_send_psn, psn & PSN_MASK);
                if qp.service.is_reliable() {
                    context = self.for_retries(context, retries, max_outstanding_reads)?;
                }
                Command::new(op::RTR2RTS_QP)
                    .set(rtr2rts_qp_in::qpn, number)
                    .put(rtr2rts_qp_in::qpc, context)
            }
            Transition::Error => Command::new(op::TO_ERR_QP).set(qp_2err_in::qpn, number),
            _ => return Err(self.base.lacks("this transition")),
        })
    }

    fn for_init(
        &self,
        service: Service,
        context: Bits,
        port: u8,
        access: Access,
        qkey: u32,
    ) -> Result<Bits> {
        if service.is_reliable()
            && access.contains(Access::REMOTE_ATOMIC)
            && !self.capabilities.has_atomics()
        {
            return Err(self.base.lacks(ATOMICS_IN_HOST_ORDER));
        }
        let path = Bits::new(ads::BITS).set(ads::vhca_port_num, port);
        let context = context.put(qpc::primary_address_path, path);
        Ok(match service.is_connected() {
            true => context.set(qpc::rwe, access.contains(Access::REMOTE_WRITE)),
            false => context.set(qpc::q_key, qkey),
        })
    }

    fn for_peer(
        &self,
        service: Service,
        context: Bits,
        peer: &Peer,
        access: Access,
    ) -> Result<Bits> {
        Error::check_limit("QP number", peer.qp_number.into(), 0xff_ffff)?;
        if let Ok(port) = self.ethernet() {
            Error::check_limit("path MTU", peer.mtu.bytes().into(), port.path_mtu.bytes().into())?;
        }
        let context = context
            .set(qpc::mtu, peer.mtu.code())
            .set(qpc::log_msg_max, self.max_message().ilog2())
            .set(qpc::remote_qpn, peer.qp_number)
            .set(qpc::next_rcv_psn, peer.psn & PSN_MASK);
        if !service.answers_reliably() {
            return Ok(context);
        }
        let (reads, most) =
            (peer.max_incoming_reads, self.capabilities.limit(cmd_hca_cap::log_max_ra_res_qp));
        Error::check_limit("incoming reads", reads.into(), most.min(128).into())?;
        Error::check_limit("RNR timer", peer.min_rnr_timer.into(), 31)?;
        let allows = |right| reads > 0 && access.contains(right);
        let atomics = allows(Access::REMOTE_ATOMIC);
        Ok(context
            .set(qpc::log_rra_max, log_of(reads))
            .set(qpc::min_rnr_nak, peer.min_rnr_timer)
            .set(qpc::rwe, access.contains(Access::REMOTE_WRITE))
            .set(qpc::rre, allows(Access::REMOTE_READ))
            .set(qpc::rae, atomics)
            .set(qpc::atomic_mode, if atomics { self.atomic_mode() } else { 0 }))
    }

    /// InfiniBand's two atomics (1), or with the extended ones the logarithm of their largest size.
    fn atomic_mode(&self) -> u32 {
        let (atomic, extended) = (&self.capabilities.atomic, 0b1100);
        match atomic.get(atomic_caps::atomic_operations) & extended {
            0 => 1,
            _ => (atomic.get(atomic_caps::atomic_size_qp) & 0x1ff).ilog2(),
        }
    }

    fn for_retries(&self, context: Bits, retries: Retries, reads: u8) -> Result<Bits> {
        let most = self.capabilities.limit(cmd_hca_cap::log_max_ra_req_qp).min(128);
        Error::check_limit("outstanding reads", reads.into(), most.into())?;
        Error::check_limit("ACK timeout", retries.timeout.into(), 31)?;
        Error::check_limit("retry count", retries.count.max(retries.rnr_count).into(), 7)?;
        let path = Bits::new(ads::BITS).set(ads::ack_timeout, retries.timeout);
        Ok(context
            .put(qpc::primary_address_path, path)
            .set(qpc::retry_count, retries.count)
            .set(qpc::rnr_retry, retries.rnr_count)
            .set(qpc::log_sra_max, log_of(reads)))
    }
}

fn repeated_context<B: Bus>(qp: &Qp<B>) -> Bits {
    let [send_cq, receive_cq] = qp.cqs.each_ref().map(|cq| cq.0.number);
    let context =
        qp.service.context().set(qpc::pd, qp.pd).set(qpc::log_ack_req_freq, LOG_ACK_INTERVAL);
    let context = match qp.service {
        Service::XrcReceive => context,
        Service::XrcSend => context.set(qpc::cqn_snd, send_cq),
        _ => context.set(qpc::cqn_snd, send_cq).set(qpc::cqn_rcv, receive_cq),
    };
    let datagrams = |context: Bits, mtu: Mtu| {
        context.set(qpc::mtu, mtu.code()).set(qpc::log_msg_max, mtu.bytes().ilog2())
    };
    match qp.service {
        Service::Ud => datagrams(context, DATAGRAM_MTU),
        Service::Qp0 | Service::Qp1 => datagrams(context, MANAGEMENT_MTU)
            .put(qpc::primary_address_path, Bits::new(ads::BITS).set(ads::vhca_port_num, 1_u8)),
        _ => context,
    }
}
